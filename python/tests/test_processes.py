"""The sink inside programs that fork, block and forget to close."""

import asyncio
import dataclasses
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest
from rig import CLONE, METADATA, PATIENCE, RUN, Rig, eventually, rows_of, store

from sinkworker import RejectedError, aio, create_raw_sink

FORKING_PROGRAM = """
import gc, os, sys
from sinkworker import *

sink = create_raw_sink()
def key(query):
    return PartitionKey("google_ads", sys.argv[1], query, "2024-06-01")

with sink.write_partition(key("parent"), RUN) as inherited:
    inherited.write_payload_row({"n": 0})
    if os.fork() == 0:
        try:
            inherited.write_payload_row({"n": "the child's"})
            sys.exit("the child could use its parent's writer")
        except WriterClosedError:
            pass
        sink.write_partition(key("child"), RUN).finalize(METADATA)
        sink.close()
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
    inherited.write_payload_row({"n": 1})
    inherited.finalize(METADATA)
"""


FORKING_LOADER = """
import os, signal, sys, threading
from sinkworker import *

def handle(event):
    if os.fork() == 0:
        signal.alarm(30)
        sys.exit()
    print(os.wait()[1] or "", end="", file=sys.stderr)
    stop.set()

stop = threading.Event()
create_raw_sink().subscribe(Subscription(f"forks-{sys.argv[1]}", customer_id=sys.argv[1]), handle, stop=stop)
"""


def run_forking(program, rig, user, key):
    env = rig.env(user, PYTHONPATH=str(CLONE / "python/src"))
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, key.customer_id]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_that_a_handler_forks_can_exit(shipped, extractor, key):
    store(extractor, key, [])
    run_forking(FORKING_LOADER, shipped, "loader", key)


def test_a_forked_child_writes_its_own_partitions_and_leaves_its_parent_alone(shipped, extractor, key):
    run_forking(f"RUN, METADATA = {RUN!r}, {METADATA!r}\n{FORKING_PROGRAM}", shipped, "extractor", key)
    assert rows_of(extractor, dataclasses.replace(key, query_name="parent")) == [{"n": 0}, {"n": 1}]
    assert rows_of(extractor, dataclasses.replace(key, query_name="child")) == []


def test_a_sink_and_its_result_pass_through_a_process_pool(extractor, key):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(store, (extractor, key, [{"n": 1}])).record_count == 1


def test_the_connection_outlasts_a_caller_that_blocks(rig, key):
    rig.start_broker('include single.conf\nping_interval: "300ms"\nping_max: 3')
    rig.start_worker()
    writer = create_raw_sink(rig.env("extractor")).write_partition(key, RUN)
    before = rig.connections()
    time.sleep(2)  # A slow API, for longer than the broker bears silence.
    writer.finalize(METADATA)
    assert len(before) == 1
    assert rig.connections() == before


def test_a_writer_leaves_a_frozen_server_although_its_socket_is_full(programs, rig, tmp_path_factory, key):
    config = "include single.conf\nmax_payload: 32MB"
    other = rig.enter_context(Rig(programs, tmp_path_factory.mktemp("other")))
    frozen = rig.start_broker(config)
    sink = create_raw_sink(other.env("extractor", NATS_URL=f"{rig.address},{other.address}"), timeout=PATIENCE)
    sink.write_partition(key, RUN)
    frozen.send_signal(signal.SIGSTOP)
    other.start_broker(config)
    other.start_worker()
    rows = [{"noise": os.urandom(7 << 20).hex()}]
    store(sink, key, rows)
    assert rows_of(sink, key) == rows


def test_a_sink_that_is_dropped_closes_its_connection(shipped, key):
    others = shipped.connections()
    writer = create_raw_sink(shipped.env("extractor")).write_partition(key, RUN)
    gc.collect()
    writer.finalize(METADATA)
    assert shipped.connections() - others
    del writer
    gc.collect()
    eventually(lambda: not shipped.connections() - others)


def test_the_asyncio_client_writes_waits_and_is_rejected(shipped, extractor, key):
    rows = [{"n": n, "padding": " " * 100} for n in range(10_000)]

    async def write(client, rows):
        async with await client.write_partition(key, RUN) as writer:
            for row in rows:
                await writer.write_payload_row(row)
            await writer.finalize(METADATA)

    async def main():
        async with aio.Client(shipped.env("extractor")) as client:
            await asyncio.gather(client.wait([key], RUN, timeout=PATIENCE), write(client, rows))
            with pytest.raises(RejectedError, match="already_finalized"):
                await write(client, [])

    asyncio.run(main())
    assert rows_of(extractor, key) == rows
