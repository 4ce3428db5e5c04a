"""A call is interrupted, as by Ctrl-C or a task's time limit, at each of its lines in turn."""

import asyncio
import itertools
import sys
import threading

import pytest
from rig import PATIENCE

from sinkworker._background import Background


def interrupt_at(line, call):
    """Report whether the call got as far as that many lines of the package."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename.endswith("_background.py") and next(lines) == line:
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
