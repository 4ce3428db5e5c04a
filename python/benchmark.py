"""Times writing, reading and loading, against plain Python and another commit. docs/performance.md has the method.

It uses the worker and the store that the environment names, and leaves its partitions and subscriptions there.
"""

import argparse
import collections
import dataclasses
import itertools
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sinkworker import PartitionKey, Subscription, create_raw_sink, new_run_id

HERE = Path(__file__).resolve().parent
KEY = PartitionKey("benchmark", "1234567890", "keyword_daily", "2024-06-01")
METADATA = {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}
# Rows are made beforehand, so that making them is not timed. They repeat, but never within a message.
DISTINCT_ROWS = 20_000


@dataclasses.dataclass
class Job:
    rows: int
    events: int
    run_id: str
    """Of the one large partition."""
    source: str
    """Of the small ones, whose events are loaded."""
    file: str


def make_row(index: int) -> dict[str, object]:
    chance = random.Random(index)
    impressions = chance.randrange(1, 200_000)
    clicks = chance.randrange(impressions // 10 + 1)
    theme = chance.choice(["Brand", "Generic", "Competitor", "Remarketing", "Frühjahr", "夏のセール", '"Sale" & more'])
    return {
        "campaign_id": 20_000_000_000 + index // 500,
        "campaign_name": f"{theme} | {chance.choice(['US', 'DE', 'JP', 'UK & IE', 'LATAM', 'Nordics'])}",
        "campaign_status": chance.choice(["ENABLED", "ENABLED", "ENABLED", "PAUSED", "REMOVED"]),
        "ad_group_id": 140_000_000_000 + chance.randrange(9_000_000_000),
        "ad_group_criterion_id": 300_000_000 + index,
        "segments_device": chance.choice(["MOBILE", "DESKTOP", "TABLET", "CONNECTED_TV"]),
        "metrics_impressions": impressions,
        "metrics_clicks": clicks,
        "metrics_cost_micros": clicks * chance.randrange(10_000, 3_000_000),
        "metrics_conversions": round(chance.uniform(0, clicks / 8), 2),
        "metrics_ctr": clicks / impressions,
    }


def make_rows(count: int) -> Iterator[dict[str, object]]:
    return itertools.islice(itertools.cycle([make_row(index) for index in range(DISTINCT_ROWS)]), count)


def dumps(job: Job) -> float:
    rows = make_rows(job.rows)
    start = time.perf_counter()
    with open(job.file, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return job.rows / (time.perf_counter() - start)


def write(job: Job) -> float:
    rows = make_rows(job.rows)
    start = time.perf_counter()
    with create_raw_sink().write_partition(KEY, job.run_id) as writer:
        for row in rows:
            writer.write_payload_row(row)
        writer.finalize(METADATA)
    return job.rows / (time.perf_counter() - start)


def loads(job: Job) -> float:
    start = time.perf_counter()
    with open(job.file) as file:
        found = sum(1 for _ in map(json.loads, file))
    return found / (time.perf_counter() - start)


def read(job: Job) -> float:
    start = time.perf_counter()
    found = sum(1 for _ in create_raw_sink().open_partition(KEY, job.run_id).iter_payload_rows())
    if found != job.rows:
        raise RuntimeError(f"read {found} rows of {job.rows}")
    return found / (time.perf_counter() - start)


def load(job: Job) -> float:
    handled, stop = set(), threading.Event()

    def handle(path: str) -> None:
        handled.add(path)
        if len(handled) == job.events:
            stop.set()

    start = time.perf_counter()
    subscription = Subscription(f"benchmark-{time.time_ns()}", source=job.source)
    create_raw_sink().subscribe(subscription, lambda event: handle(event.path), stop=stop)
    return job.events / (time.perf_counter() - start)


TASKS: dict[str, Callable[[Job], float]] = {task.__name__: task for task in (dumps, write, loads, read, load)}
BASELINES = {"write": "dumps", "read": "loads"}


def make_events(job: Job) -> None:
    def finalize(customer: int) -> None:
        key = dataclasses.replace(KEY, source=job.source, customer_id=str(customer))
        sink.write_partition(key, job.run_id).finalize(METADATA)

    with create_raw_sink() as sink, ThreadPoolExecutor(64) as threads:
        list(threads.map(finalize, range(job.events)))


def measure(task: str, job: Job, package: Path) -> tuple[float, float]:
    """Run a task in a new process. Return its rate, and its peak memory in MiB."""
    os.sync()  # Or the worker's syncs would wait for what the task before has written.
    command = [sys.executable, __file__, "--job", json.dumps(vars(job)), task]
    rate, memory = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(package)}).split()
    return float(rate), int(memory) / (2**20 if sys.platform == "darwin" else 2**10)


def check_out(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=HERE)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def compare(options: argparse.Namespace, scratch: Path) -> None:
    packages = {"this": HERE / "src"}
    if options.against:
        packages[options.against] = check_out(options.against, scratch)
    job = Job(options.rows, options.events, new_run_id(), f"benchmark-{time.time_ns()}", str(scratch / "rows.jsonl"))
    if "load" in options.tasks:
        make_events(job)
    results = collections.defaultdict(list)
    for _, (name, package) in itertools.product(range(options.runs), packages.items()):
        job.run_id = new_run_id()
        for task in options.tasks:
            results[task, "json" if task in BASELINES.values() else name].append(measure(task, job, package))

    medians = {line: statistics.median(rate for rate, _ in runs) for line, runs in results.items()}
    for task, name in sorted(results, key=lambda line: options.tasks.index(line[0])):
        rates, memories = zip(*results[task, name], strict=True)
        line = f"{task:5} {name:8} {medians[task, name]:9,.0f} a second ({min(rates):,.0f} to {max(rates):,.0f})"
        others = [other for other in ((BASELINES.get(task), "json"), (task, options.against)) if other in medians]
        ratios = [
            f"{medians[task, name] / medians[other]:.2f} times {other[1]}" for other in others if other[1] != name
        ]
        print(", ".join([line, f"{max(memories):.0f} MiB", *ratios]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"some of {' '.join(TASKS)}, in this order")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--against", metavar="COMMIT", help="take turns with its package, whose needs are installed")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        rate = TASKS[options.tasks[0]](Job(**json.loads(options.job)))
        print(rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(options, Path(scratch))


if __name__ == "__main__":
    main()
