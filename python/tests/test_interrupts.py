"""A call is interrupted, as by Ctrl-C or a task's time limit, at each of its lines in turn."""

import asyncio
import dataclasses
import functools
import itertools
import sys
import threading

import pytest
from rig import METADATA, PATIENCE, RUN, rows_of, store

from sinkworker import WriterClosedError
from sinkworker._attempt import MAX_INFLATED
from sinkworker._background import Background, background
from sinkworker.testing import MemoryRawSink


def interrupt_at(line, call, files=("_background.py",)):
    """Report whether the call got as far as that many lines of the package."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename.endswith(files) and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("is_first_call", [True, False])
def test_an_interrupted_call_does_not_go_on_behind_its_caller_or_hang_the_next(is_first_call):
    """A batch that was sealed while its writer took more rows would lose one."""
    thread = Background()
    if not is_first_call:
        thread.run(asyncio.sleep(0))
    for line in itertools.count():
        thread = Background() if is_first_call else thread
        steps, served = [], threading.Event()

        async def job(steps=steps):
            await asyncio.sleep(0.01)
            steps.append("job")

        async def later(served=served):
            await asyncio.sleep(0.02)
            served.set()

        was_interrupted = interrupt_at(line, lambda thread=thread, job=job: thread.run(job()))
        steps.append("caller")
        thread.submit(later())
        assert served.wait(PATIENCE), f"after line {line} nothing runs"
        assert steps[-1] == "caller", f"after line {line} the job went on"
        if not was_interrupted:
            break
    assert line > 10


def test_a_writer_that_is_interrupted_as_it_passes_on_a_batch_loses_and_doubles_no_row(sink, key):
    first, too_long, short = {"text": "a" * 300_000}, {"text": "b" * 300_000}, {"text": "c"}
    for line in itertools.count():
        key = dataclasses.replace(key, query_name=f"line_{line}")
        writer = sink.write_partition(key, RUN)
        writer.write_payload_row(first)
        write = functools.partial(writer.write_payload_row, too_long)
        was_interrupted = interrupt_at(line, write, ("_attempt.py", "_async_writer.py", "_background.py"))
        rows = [first, too_long][: writer.record_count]
        writer.write_payload_row(short)
        writer.finalize(METADATA)
        assert rows_of(sink, key) == [*rows, short], f"after line {line}"
        if not was_interrupted:
            break
    assert line > 20


def test_a_writer_that_is_interrupted_as_it_takes_a_row_makes_no_batch_too_large(key):
    sink, largest, short = MemoryRawSink(), {"text": "a" * (MAX_INFLATED - 100)}, {"text": "b" * 100}
    for line in itertools.count():
        key = dataclasses.replace(key, query_name=f"line_{line}")
        writer = sink.write_partition(key, RUN)
        was_interrupted = interrupt_at(line, functools.partial(writer.write_payload_row, largest), ("_attempt.py",))
        count = writer.record_count
        writer.write_payload_row(short)
        assert writer.finalize(METADATA).record_count == count + 1, f"after line {line}"
        if not was_interrupted:
            break
    assert line > 10


def test_no_rows_follow_an_abort_that_comes_while_a_batch_is_passed_on(sink, key, monkeypatch):
    writer, call = sink.write_partition(key, RUN, attempt=9), background().call
    writer.write_payload_row({"text": "a" * 300_000})

    def abort_first(function):
        monkeypatch.undo()
        writer.abort()
        call(function)

    monkeypatch.setattr(background(), "call", abort_first)
    with pytest.raises(WriterClosedError):
        writer.write_payload_row({"text": "b" * 300_000})
    background().run(asyncio.sleep(0.01))  # The rows would leave within a few turns of the loop.
    assert store(sink, key, [{"n": 1}], attempt=1).attempt == 1
