"""A writer whose broker fails, or whose partition an operator has deleted."""

import asyncio
import contextlib
import dataclasses
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import propagate
from rig import METADATA, PATIENCE, RUN, eventually, rows_of, store

from sinkworker import NoVerdictError, RejectedError, UnavailableError, aio, create_raw_sink


def succeeds(call, *args):
    try:
        call(*args)
    except UnavailableError:
        return False
    return True


def test_a_writer_runs_two_batches_ahead_of_the_broker_and_loses_none_that_failed(rig, key):
    rows = [{"index": index, "noise": os.urandom(100_000).hex()} for index in range(10)]  # Two fill a batch.
    broker = rig.start_broker()
    sink = create_raw_sink(rig.env("extractor"), timeout=1)
    writer = sink.write_partition(key, RUN)
    broker.kill()
    broker.wait()

    for row in rows[:6]:
        writer.write_payload_row(row)
    with pytest.raises(UnavailableError):
        writer.write_payload_row(rows[6])
    assert writer.record_count == 6

    rig.start_broker()
    rig.start_worker()
    for row in rows[6:]:
        eventually(lambda row=row: succeeds(writer.write_payload_row, row))
    eventually(lambda: succeeds(writer.flush))
    with contextlib.suppress(NoVerdictError):
        eventually(lambda: succeeds(writer.finalize, METADATA))
    sink.wait([key], RUN, timeout=PATIENCE)
    assert rows_of(sink, key) == rows


def test_an_abort_drops_a_batch_that_is_still_on_its_way(sink, key):
    writer = sink.write_partition(key, RUN, attempt=9)
    for _ in range(3):
        writer.write_payload_row({"noise": os.urandom(100_000).hex()})
    writer.abort()
    assert store(sink, key, [{"n": 1}], attempt=1).attempt == 1


def test_attempts_keep_to_the_clock_however_many_writers_are_opened(shipped, extractor, key):
    async def open_many():
        async with aio.Client(shipped.env("extractor")) as client:
            for n in range(20_000):
                await client.write_partition(dataclasses.replace(key, query_name=f"query_{n}"), RUN)
            last = await client.write_partition(key, RUN)
            await last.write_payload_row({"first": True})
            await last.flush()

    asyncio.run(open_many())
    by_another_process = time.time_ns() // 1_000_000 + 1
    assert store(extractor, key, [], attempt=by_another_process).attempt == by_another_process


def test_a_line_break_in_a_traces_baggage_begins_no_header(extractor, key, monkeypatch):
    monkeypatch.setattr(propagate, "inject", lambda carrier, _: carrier.update(baggage="a\r\nRaw-Attempt: 99"))
    assert store(extractor, key, [{"n": 1}], attempt=1).attempt == 1


def test_a_rerun_of_a_deleted_partition_is_rejected(shipped, extractor, key):
    path = store(extractor, key, [{"n": 1}]).path
    shipped.sinkworker("delete", path, "--reason", "a test", "--yes")
    with pytest.raises(RejectedError) as raised:
        store(extractor, key, [{"n": 1}])
    assert raised.value.reason == "deleted"
    assert extractor.list_partitions(key) == []


def test_a_retry_judges_an_event_that_it_overhears_without_its_metadata(rig, key):
    rig.start_broker("include single.conf\nmax_payload: 4096")
    rig.sinkworker("init")
    first = {**METADATA, "query_signature": "é" * 1700}  # The end fits in a message, and the event would not.
    with create_raw_sink(rig.env("extractor"), timeout=PATIENCE) as sink, ThreadPoolExecutor() as pool:

        def queue(metadata):
            def queued():
                return rig.request("$JS.API.STREAM.INFO.RAW")["state"]["messages"]

            before = queued()
            verdict = pool.submit(sink.write_partition(key, RUN).finalize, metadata)
            eventually(lambda: queued() > before)
            return verdict

        stored, other = queue(first), queue({**first, "schema_version": "v2"})
        rig.start_worker()
        assert stored.result().metadata == {}
        with pytest.raises(RejectedError, match="another schema_version,"):
            other.result()
