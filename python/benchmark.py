"""Times writing and reading one large partition. docs/performance.md has the method.

It uses the worker and the store that the environment names, and leaves its partitions there.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator

from sinkworker import PartitionKey, create_raw_sink, new_run_id

KEY = PartitionKey("benchmark", "1234567890", "keyword_daily", "2024-06-01")
METADATA = {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}
# Rows are made beforehand, so that making them is not timed. They repeat, but never within a message.
DISTINCT_ROWS = 20_000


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


def dumps(count: int, run_id: str) -> float:
    rows = make_rows(count)
    start = time.perf_counter()
    for row in rows:
        json.dumps(row)
    return time.perf_counter() - start


def write(count: int, run_id: str) -> float:
    rows = make_rows(count)
    with create_raw_sink().write_partition(KEY, run_id) as writer:
        start = time.perf_counter()
        for row in rows:
            writer.write_payload_row(row)
        writer.finalize(METADATA)
        return time.perf_counter() - start


def read(count: int, run_id: str) -> float:
    start = time.perf_counter()
    found = sum(1 for _ in create_raw_sink().open_partition(KEY, run_id).iter_payload_rows())
    if found != count:
        raise RuntimeError(f"read {found} rows of {count}")
    return time.perf_counter() - start


def measure(task: Callable[[int, str], float], count: int, run_id: str) -> tuple[float, float]:
    """Return the task's seconds, and this process's peak memory in MiB."""
    seconds = task(count, run_id)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    results: dict[Callable[[int, str], float], list[tuple[float, float]]] = {dumps: [], write: [], read: []}
    for _ in range(options.runs):
        run_id = new_run_id()
        for task, runs in results.items():
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                runs.append(fresh_process.apply(measure, (task, options.rows, run_id)))

    medians = {task: statistics.median(seconds for seconds, _ in runs) for task, runs in results.items()}
    for task, runs in results.items():
        times = ", ".join(f"{seconds:.1f}" for seconds, _ in runs)
        peak = max(memory for _, memory in runs)
        print(f"{task.__name__:5} {options.rows / medians[task]:9,.0f} rows/s  {peak:3.0f} MiB  ({times} s)")
    print(f"Writing goes at {medians[dumps] / medians[write]:.2f} of the rate of json.dumps")


if __name__ == "__main__":
    main()
