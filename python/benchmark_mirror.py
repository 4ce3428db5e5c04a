"""Times the mirror against a bare COPY and dlt. docs/performance.md has the method.

It starts a PostgreSQL of its own, with the default settings, so `initdb` and `postgres` must be in PATH.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "src"), str(HERE / "tests")]

from warehouses import RUNS, DuckDBWarehouse, LaidStore, PostgresServer, Warehouse

from benchmark import DISTINCT_ROWS, KEY, make_row
from sinkworker import PartitionKey

ROWS, SMALL_PARTITIONS, SMALL_ROWS, UNCHANGED_KEYS = 2_000_000, 10_000, 20, 100_000

BARE_COPY = """
import sys, psycopg
with psycopg.connect(sys.argv[1]) as db, open(sys.argv[2], "rb") as lines:
    with db.cursor().copy("COPY sinkworker_rows FROM STDIN") as copy:
        while block := lines.read(1 << 17):
            copy.write(block)
"""

# In its fastest form for rows: in lists, with nothing to unnest, and through CSV and COPY.
DLT = """
import itertools, sys, tempfile, dlt
from dlt.common import json

@dlt.resource(name="sinkworker_rows", columns={"data": {"data_type": "json"}}, max_table_nesting=0)
def rows():
    identity = json.loads(sys.argv[3])
    with open(sys.argv[2], "rb") as file:
        lines = enumerate(file)
        while batch := list(itertools.islice(lines, 5000)):
            yield [{**identity, "row_index": index, "data": json.loadb(line)} for index, line in batch]

with tempfile.TemporaryDirectory() as folder:
    pipeline = dlt.pipeline("benchmark", folder, destination=dlt.destinations.postgres(sys.argv[1]), dataset_name="public")
    pipeline.run(rows(), loader_file_format="csv")
"""

Measure = tuple[float, float]
"""A process's seconds, and its peak memory in MiB."""


def measure(command: list[str | Path], env: dict[str, str]) -> Measure:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def mirror(store: LaidStore, warehouse: Warehouse) -> Measure:
    env = {**store.env, "PYTHONPATH": str(HERE / "src")}
    return measure([sys.executable, "-m", "sinkworker.mirror", warehouse.url, "--once"], env)


def endless_rows() -> Iterator[str]:
    rows = (make_row(index) for index in range(DISTINCT_ROWS))
    return itertools.cycle(json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)


def lay_keys(root: Path, count: int, rows_each: int) -> LaidStore:
    """Each customer has 4 queries and 50 dates."""
    store, rows = LaidStore(root), endless_rows()
    for n in range(count):
        key = PartitionKey(
            "benchmark", str(n // 200), f"query_{n // 50 % 4}", f"2024-0{n % 50 // 25 + 1}-{n % 25 + 1:02}"
        )
        store.lay(key, RUNS[0], itertools.islice(rows, rows_each))
    return store


class Bench:
    def __init__(self, folder: Path, server: PostgresServer, options: argparse.Namespace) -> None:
        self.folder = folder
        self.server = server
        self.options = options

    def large(self) -> None:
        count = int(ROWS * self.options.scale)
        store = LaidStore(self.folder / "large")
        store.lay(KEY, RUNS[0], itertools.islice(endless_rows(), count))
        payload = store.folder(KEY, RUNS[0]) / "payload.jsonl"
        identity = {**vars(KEY), "run_id": RUNS[0]}
        alone, whole = self.folder / "alone.copy", self.folder / "whole.copy"
        with payload.open() as lines, alone.open("w") as alone_file, whole.open("w") as whole_file:
            for index, line in enumerate(lines):
                escaped = line.replace("\\", "\\\\")
                alone_file.write(escaped)
                whole_file.write("\t".join([*identity.values(), str(index), escaped]))

        def copy_to_the_same_table(warehouse: Warehouse) -> Measure:
            warehouse.target().remember_store("first")
            return measure([sys.executable, "-c", BARE_COPY, warehouse.url, whole], {})

        def copy_to_one_column(warehouse: Warehouse) -> Measure:
            warehouse.sql("CREATE TABLE sinkworker_rows (data json)")
            return measure([sys.executable, "-c", BARE_COPY, warehouse.url, alone], {})

        def dlt(warehouse: Warehouse) -> Measure:
            env = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(self.folder), "HOME": str(self.folder)}
            return measure([self.options.dlt, "-c", DLT, warehouse.url, payload, json.dumps(identity)], env)

        loads = {
            "mirror": lambda warehouse: mirror(store, warehouse),
            "COPY to the same table": copy_to_the_same_table,
            "COPY to one column, no index": copy_to_one_column,
            **({"dlt": dlt} if self.options.dlt else {}),
        }
        turns = [name for _ in range(self.options.runs) for name in random.sample(list(loads), len(loads))]
        results: dict[str, list[Measure]] = {name: [] for name in loads}
        for name in turns:
            results[name].append(self.into_postgres(loads[name], count))
        print(f"One partition of {count:,} rows")
        seconds = {name: report(name, count, "rows", measures) for name, measures in results.items()}
        report("mirror, to DuckDB", count, "rows", self.into_duckdb(store, count))
        for name in list(loads)[1:]:
            print(f"  The mirror goes at {seconds[name] / seconds['mirror']:.2f} of the rate of {name}")

    def small(self) -> None:
        count = int(SMALL_PARTITIONS * self.options.scale)
        store, rows = lay_keys(self.folder / "small", count, SMALL_ROWS), count * SMALL_ROWS
        print(f"{count:,} partitions of {SMALL_ROWS} rows")
        runs = [self.into_postgres(lambda warehouse: mirror(store, warehouse), rows) for _ in range(self.options.runs)]
        report("mirror", count, "partitions", runs)
        report("mirror, to DuckDB", count, "partitions", self.into_duckdb(store, rows))

    def unchanged(self) -> None:
        count = int(UNCHANGED_KEYS * self.options.scale)
        store, warehouse = lay_keys(self.folder / "unchanged", count, 1), self.server.new_database()
        mirror(store, warehouse)
        check_count(warehouse, count)
        print(f"{count:,} keys, of which none has changed")
        report("mirror", count, "keys", [mirror(store, warehouse) for _ in range(self.options.runs)])

    def into_postgres(self, load: Callable[[Warehouse], Measure], count: int) -> Measure:
        warehouse = self.server.new_database()
        warehouse.sql("CHECKPOINT")
        os.sync()
        result = load(warehouse)
        check_count(warehouse, count)
        warehouse.sql("DROP TABLE sinkworker_rows")
        return result

    def into_duckdb(self, store: LaidStore, count: int) -> list[Measure]:
        results = []
        for _ in range(self.options.runs):
            warehouse = DuckDBWarehouse(self.folder / "benchmark.duckdb")
            results.append(mirror(store, warehouse))
            # In another process, since a child's peak memory is at least that of its parent.
            query = f"import duckdb; assert duckdb.connect({str(warehouse.path)!r}).table('sinkworker_rows').shape[0] == {count}"
            subprocess.run([sys.executable, "-c", query], check=True)
            warehouse.path.unlink()
        return results


def check_count(warehouse: Warehouse, count: int) -> None:
    ((found,),) = warehouse.sql("SELECT count(*) FROM sinkworker_rows")
    if found != count:
        sys.exit(f"the table has {found} rows of {count}")


def report(name: str, count: int, unit: str, measures: list[Measure]) -> float:
    median = statistics.median(seconds for seconds, _ in measures)
    times = ", ".join(f"{seconds:.1f}" for seconds, _ in measures)
    print(f"  {name:30}{count / median:9,.0f} {unit}/s {max(peak for _, peak in measures):5.0f} MiB  ({times} s)")
    return median


def main() -> None:
    scenarios = ["large", "small", "unchanged"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=scenarios, action="append")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--dlt", metavar="PYTHON", help="a Python that has dlt[postgres]; without it dlt is left out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, PostgresServer(Path(folder), "fsync=on") as server:
        for scenario in options.scenario or scenarios:
            getattr(Bench(Path(folder), server, options), scenario)()


if __name__ == "__main__":
    main()
