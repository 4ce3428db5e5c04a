"""Eight nights of a pipeline with a lookback. After each, both databases are the store's latest runs, row for row."""

import asyncio
import contextlib
import datetime
import json
import os
import random
import shutil
import signal
import time

import boto3
import pytest
from rig import METADATA, eventually, free_address
from warehouses import Command, DuckDBWarehouse

from sinkworker import PartitionKey, aio

CUSTOMERS = [str(1_000_000_000 + n) for n in range(40)]
QUERIES = ["campaign_daily", "ad_group_daily", "keyword_daily", "search_term_daily"]
LOOKBACK = 7
CATCHING_UP_SECONDS = 300


def date(day):
    return str(datetime.date(2024, 6, 1) + datetime.timedelta(day))


def run_id(night, hour=4):
    return f"{date(night)}T{hour:02}:00:00.000Z"


def keys(customers, days):
    return [PartitionKey("google_ads", c, query, date(day)) for c in customers for query in QUERIES for day in days]


def start_minio(rig):
    address, user, password = free_address(), "sinkworker", "minioSecret"
    env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(rig.folder), "PATH": os.defpath}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    assert shutil.which("minio"), "minio is not in PATH"
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, "minio"]
    rig.start(command, env, f"http://{address}/minio/health/cluster")
    s3 = boto3.Session(user, password, region_name="us-east-1").client("s3", endpoint_url=f"http://{address}")
    s3.create_bucket(Bucket="ads")
    names = ("BUCKET", "ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
    values = ("ads", f"http://{address}", user, password)
    return {"RAW_SINK": "object", **{f"RAW_SINK_{name}": value for name, value in zip(names, values, strict=True)}}


class Pipeline:
    """Writes and deletes, and keeps its own account of what the store then has."""

    def __init__(self, rig, chance):
        self._rig = rig
        self._chance = chance
        self._runs = {}
        self.customers = list(CUSTOMERS)

    def latest(self):
        return {key: max(runs.items()) for key, runs in self._runs.items() if runs}

    def rows(self, key, run_id):
        return self._runs[key][run_id]

    def night(self, night):
        self.write(keys(self.customers, range(night - LOOKBACK, night)), run_id(night))

    def write(self, keys, run_id, most_rows=6):
        async def extract(client, waiting):
            for key in waiting:
                count = self._chance.randint(0, most_rows)
                rows = [{"name": 'Früh\\jahr "夏"', "micros": self._chance.getrandbits(70)} for _ in range(count)]
                async with await client.write_partition(key, run_id) as writer:
                    for row in rows:
                        await writer.write_payload_row(row)
                    await writer.finalize(METADATA)
                lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows]
                self._runs.setdefault(key, {})[run_id] = lines

        async def extract_all(waiting):
            async with aio.Client(self._rig.env("extractor")) as client:
                await asyncio.gather(*(extract(client, waiting) for _ in range(64)))

        asyncio.run(extract_all(iter(keys)))

    def delete(self, customer, run_id=None):
        only_run = ["--run-id", run_id] if run_id else []
        self._rig.sinkworker("delete", "--customer-id", customer, *only_run, "--reason", "asked for", "--yes")
        for key, runs in self._runs.items():
            if key.customer_id == customer:
                self._runs[key] = {run: rows for run, rows in runs.items() if run_id not in (None, run)}


class Mirrors(contextlib.ExitStack):
    """Two at once on PostgreSQL, and a batch job for DuckDB."""

    def __init__(self, rig, postgres, duckdb):
        super().__init__()
        self._rig = rig
        self._postgres = postgres
        self._duckdb = duckdb
        self.running = []

    def start(self, *flags):
        self.running = [self._launch(self._postgres.url, *flags) for _ in range(2)]

    def start_batch_job(self):
        return self._launch(self._duckdb.url, "--once")

    def _launch(self, *args):
        return self.enter_context(Command(self._rig.folder, self._rig.env("loader"), *args))

    def send(self, number):
        for command in self.running:
            command.send_signal(number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.running = []

    def kill_at_random(self, chance, *flags):
        """Start them, and kill them at some moment after one has begun to load. Do that twice."""
        for _ in range(2):
            self.start(*flags)
            self.running.append(self.start_batch_job())
            eventually(lambda: any("mirrored:" in c.output or "up to date" in c.output for c in self.running))
            time.sleep(chance.uniform(0, 0.3))
            self.kill()


@pytest.mark.parametrize("backend", ["disk", "minio"])
def test_after_each_of_eight_nights_both_databases_equal_the_store(rig, postgres, backend):
    seed = random.getrandbits(32)
    print("seed", seed)
    chance = random.Random(seed)
    if backend == "minio":
        bucket, env = start_minio(rig), rig.env
        rig.env = lambda user: env(user, **bucket)
    rig.start_broker()
    worker = rig.start_worker()
    pg, duck = postgres.new_database(), DuckDBWarehouse(rig.folder / "ads.duckdb")
    pipeline, mirrors = Pipeline(rig, chance), rig.enter_context(Mirrors(rig, pg, duck))

    def check():
        latest = pipeline.latest()
        run_ids = {key: run for key, (run, _) in latest.items()}
        assert mirrors.start_batch_job().wait(CATCHING_UP_SECONDS) == 0
        deadline = time.monotonic() + CATCHING_UP_SECONDS
        while mirrors.running and pg.holdings() != run_ids and time.monotonic() < deadline:
            assert [command.poll() for command in mirrors.running] == [None, None]
            time.sleep(0.5)
        assert pg.contents() == latest
        assert duck.contents() == latest

    def check_that_no_partition_is_half_there():
        for warehouse in (pg, duck):
            for key, (run, rows) in warehouse.contents().items():
                assert rows == pipeline.rows(key, run)

    def events():
        return rig.request("$JS.API.STREAM.INFO.RAW_EVENTS")

    def limit_events(**limits):
        assert "error" not in rig.request("$JS.API.STREAM.UPDATE.RAW_EVENTS", {**config, **limits})

    def stop_worker():
        worker.terminate()
        worker.wait()

    config = events()["config"]

    # 1. All goes well.
    mirrors.start()
    pipeline.night(1)
    check()

    # 2. The mirrors are killed at random.
    mirrors.kill()
    pipeline.night(2)
    mirrors.kill_at_random(chance)
    check_that_no_partition_is_half_there()
    mirrors.start()
    check()

    # 3. They are killed amid events. A rerun has no rows, and an older run comes late.
    pipeline.night(3)
    mirrors.kill()
    pipeline.write(keys(CUSTOMERS[:1], range(-4, 3)), run_id(3, hour=9), most_rows=0)
    pipeline.write(keys(CUSTOMERS[1:2], [2]), run_id(3, hour=1))
    check_that_no_partition_is_half_there()
    mirrors.start()
    check()

    # 4. They are away until the events, those of a repair too, have expired.
    mirrors.kill()
    pipeline.night(4)
    pipeline.write(keys(CUSTOMERS[:3], [3]), run_id(4, hour=9))
    stop_worker()
    limit_events(max_age=10**9, duplicate_window=10**9)
    eventually(lambda: events()["state"]["messages"] == 0)
    limit_events()
    worker = rig.start_worker()
    mirrors.start()
    check()

    # 5. They are frozen while the stream overflows, so no start compares the two.
    eventually(lambda: all("up to date" in command.output for command in mirrors.running))
    mirrors.send(signal.SIGSTOP)
    before = events()["state"]["last_seq"]
    limit_events(max_bytes=1 << 20)
    pipeline.night(5)
    assert events()["state"]["first_seq"] > before + 100
    limit_events()
    mirrors.send(signal.SIGCONT)
    check()

    # 6. A backfill. A customer's latest run is deleted, so its keys go back, or go.
    pipeline.night(6)
    pipeline.write(keys(CUSTOMERS[:4], range(-40, -30)), run_id(6, hour=9))
    pipeline.delete(CUSTOMERS[2], run_id(6))
    check()

    # 7. They are away while a customer is erased, and the stream is deleted.
    mirrors.kill()
    pipeline.delete(pipeline.customers.pop())
    pipeline.night(7)
    stop_worker()
    assert rig.request("$JS.API.STREAM.DELETE.RAW_EVENTS")["success"]
    worker = rig.start_worker()
    mirrors.start()
    check()

    # 8. They are batch jobs, which are killed at random too.
    mirrors.kill()
    pipeline.night(8)
    mirrors.kill_at_random(chance, "--once")
    check_that_no_partition_is_half_there()
    mirrors.start("--once")
    assert [command.wait(CATCHING_UP_SECONDS) for command in mirrors.running] == [0, 0]
    mirrors.kill()
    check()
