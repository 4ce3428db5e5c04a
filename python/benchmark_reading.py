"""Times each way of reading against its yardsticks, on partitions that it lays out in a temporary folder.

Each task runs in a process of its own, in turns, with the files in the cache. It needs pyarrow and duckdb.
"""

import argparse
import hashlib
import itertools
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmark import METADATA, make_rows
from sinkworker import NatsRawSink, create_raw_sink

RUN = "2024-06-02T04:05:06.789Z"
Task = Callable[[Path], int]


def lay_out(root: Path, rows: int, partitions: int) -> None:
    """Write the files that a worker would."""
    lines = itertools.cycle(
        json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode() + b"\n" for row in make_rows(20_000)
    )
    for customer in range(partitions):
        parts = {"customer_id": str(customer), "query_name": "keywords", "logical_date": "2024-06-01", "run_id": RUN}
        folder = root.joinpath("benchmark", *(f"{name}={part}" for name, part in parts.items()))
        folder.mkdir(parents=True)
        payload = b"".join(itertools.islice(lines, rows))
        (folder / "payload.jsonl").write_bytes(payload)
        facts = {"record_count": rows, "payload_sha256": hashlib.sha256(payload).hexdigest(), "sink": {"cursor": {}}}
        metadata = {"source": "benchmark", **parts, "extracted_at": RUN, **METADATA, **facts}
        (folder / "metadata.json").write_text(json.dumps(metadata))


def sink_on(root: Path) -> NatsRawSink:
    return create_raw_sink({"RAW_SINK_ROOT": str(root)})


def json_loads(root: Path) -> int:
    count = 0
    for path in root.rglob("payload.jsonl"):
        with path.open("rb") as lines:
            count += sum(1 for _ in map(json.loads, lines))
    return count


def iter_payload_rows(root: Path) -> int:
    sink = sink_on(root)
    return sum(1 for key, run_id in sink.walk() for _ in sink.open_partition(key, run_id).iter_payload_rows())


def read_json(root: Path, options: str) -> int:
    import duckdb

    rows: Any = duckdb.sql(f"FROM read_json('{root}/*/*/*/*/*/payload.jsonl', {options})")
    return sum(len(batch) for batch in rows.to_arrow_reader(100_000))


def duckdb_sampling(root: Path) -> int:
    """DuckDB's default, which takes the types from the first rows of a few files."""
    return read_json(root, "format = 'newline_delimited'")


def duckdb_all_rows(root: Path) -> int:
    """Takes the types from all rows, as read_arrow does."""
    return read_json(root, "format = 'newline_delimited', sample_size = -1, union_by_name = true")


def read_arrow(root: Path) -> int:
    return sum(len(batch) for batch in sink_on(root).read_arrow())


YARDSTICKS: dict[Task, list[Task]] = {iter_payload_rows: [json_loads], read_arrow: [duckdb_sampling, duckdb_all_rows]}


def measure(task: Task, root: Path, rows: int) -> tuple[float, float, float]:
    """Return the task's seconds, those of the processor, and this process's peak memory in MiB."""
    start, cpu_start = time.perf_counter(), time.process_time()
    if (found := task(root)) != rows:
        raise RuntimeError(f"{task.__name__} read {found} rows of {rows}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, time.process_time() - cpu_start, peak


def compare(task: Task, root: Path, rows: int, runs: int) -> None:
    results: dict[Task, list[tuple[float, float, float]]] = {each: [] for each in (*YARDSTICKS[task], task)}
    for _, each in itertools.product(range(runs), results):
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            results[each].append(fresh_process.apply(measure, (each, root, rows)))
    rates = {}
    for each, figures in results.items():
        seconds, cpu, peaks = zip(*figures, strict=True)
        rates[each] = rows / statistics.median(seconds)
        print(
            f"{each.__name__:17} {rates[each]:9,.0f} rows/s {statistics.median(cpu):5.1f} s CPU {max(peaks):4.0f} MiB"
        )
    for yardstick in YARDSTICKS[task]:
        print(f"{task.__name__} goes at {rates[task] / rates[yardstick]:.2f} times {yardstick.__name__}")


def main() -> None:
    tasks = {task.__name__: task for task in YARDSTICKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--rows", type=int, default=5000, help="in each partition")
    parser.add_argument("--partitions", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        # A new process starts with the peak memory of the one that made it.
        with multiprocessing.get_context("spawn").Pool(1) as other_process:
            other_process.apply(lay_out, (Path(root), options.rows, options.partitions))
        compare(tasks[options.task], Path(root), options.rows * options.partitions, options.runs)


if __name__ == "__main__":
    main()
