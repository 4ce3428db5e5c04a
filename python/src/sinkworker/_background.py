"""The thread on which the synchronous API runs the asyncio one.

It is a thread of the operating system even under gevent. So it answers the broker's pings whatever the caller blocks
on, and the caller never finds itself in an event loop. Handing it a job takes no lock and no executor, so that also
works in a signal handler, and after the main thread has returned. A forked child starts a thread of its own.
"""

import asyncio
import collections
import contextlib
import contextvars
import functools
import itertools
import logging
import os
import selectors
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Background:
    """An event loop on a daemon thread, which starts with its first job."""

    def __init__(self) -> None:
        self.inherited = False
        """Whether this is a forked child's copy, which has no thread."""
        self._calls: collections.deque[Callable[[], object]] = collections.deque()
        self._threads = itertools.count()
        self._selector: selectors.BaseSelector | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def started(self) -> bool:
        return self._loop is not None

    def submit(self, job: Coroutine[object, None, T]) -> Callable[[], None]:
        """Start a job whose outcome nobody needs, and return a function that cancels it."""
        running = _Job(job, lambda: None)
        self.call(running.begin)
        return functools.partial(self.call, running.cancel)

    def run(self, job: Coroutine[object, None, T]) -> T:
        """Return a job's result. If the caller is interrupted, as by Ctrl-C, the job is cancelled and awaited."""
        if self.inherited:
            job.close()
            raise RuntimeError("this call was begun by the parent of a forked process, which alone can go on with it")
        with _signal() as (wake, sleep):
            running = _Job(job, wake)
            try:
                self.call(running.begin)
                sleep()
            except BaseException:
                self.call(running.cancel)
                if not running.is_done:
                    sleep()
                raise
        return running.result()

    def call(self, function: Callable[[], object]) -> None:
        """Have the thread call a function, after those that it was given before, with the caller's context variables."""
        if self._loop is None:
            _start_system_thread(self._serve)
        self._calls.append(functools.partial(contextvars.copy_context().run, function))
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._make_calls)

    def disown(self) -> None:
        """In a child, replace the parent's sockets, so that no finalizer can write to one or unregister it."""
        self.inherited = True
        if self._selector is not None:
            with open(os.devnull) as nothing:
                for key in self._selector.get_map().values():
                    os.dup2(nothing.fileno(), key.fd, inheritable=False)

    def _serve(self) -> None:
        if next(self._threads) > 0:  # Each early caller starts one, since any of them may be interrupted.
            return
        while self._loop is None:
            try:
                self._selector = selectors.DefaultSelector()  # That of gevent belongs to the thread that makes it.
                self._loop = asyncio.SelectorEventLoop(self._selector)
            except OSError as error:
                logging.getLogger("sinkworker").warning("starting is held up; retrying: %s", error)
                time.sleep(1)
        self._loop.call_soon(self._make_calls)
        self._loop.run_forever()

    def _make_calls(self) -> None:
        while self._calls:
            self._calls.popleft()()


class _Job(Generic[T]):
    """`begin` and `cancel` are for the background thread."""

    def __init__(self, job: Coroutine[object, None, T], wake: Callable[[], object]) -> None:
        self.is_done = False
        self._job: Coroutine[object, None, T] | None = job
        self._wake = wake

    def begin(self) -> None:
        if self._job:
            self._task, self._job = asyncio.create_task(self._job), None
            self._task.add_done_callback(self._end)

    def cancel(self) -> None:
        self.begin()  # Its caller may have been interrupted before that. It then ends without taking a step.
        self._task.cancel()

    def result(self) -> T:
        try:
            return self._task.result()
        finally:
            del self._task  # An exception refers to the frames that refer to this.

    def _end(self, task: "asyncio.Task[T]") -> None:
        if not task.cancelled():
            task.exception()  # Or asyncio would log one that an interrupted caller has left.
        self.is_done = True
        self._wake()


def _start_system_thread(function: Callable[[], None]) -> None:
    if monkey := sys.modules.get("gevent.monkey"):
        monkey.get_original("_thread", "start_new_thread")(function, ())
    else:
        threading.Thread(target=function, name="sinkworker", daemon=True).start()


@contextlib.contextmanager
def _signal() -> Iterator[tuple[Callable[[], object], Callable[[], object]]]:
    """Yield a function for the background thread to wake the caller with, and one for the caller to sleep in."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("socket"):
        import gevent.event

        hub = gevent.get_hub()
        if gevent.getcurrent() is not hub:  # A signal handler may run in the hub, which cannot let others run.
            woken = gevent.event.Event()
            with hub.loop.async_() as expectation:  # A hub that expects nothing would report a deadlock.
                expectation.start(woken.set)
                yield functools.partial(hub.loop.run_callback_threadsafe, woken.set), woken.wait
            return
    lock = monkey.get_original("_thread", "allocate_lock")() if monkey else threading.Lock()
    lock.acquire()
    yield lock.release, lock.acquire


async def in_thread(function: Callable[[], T]) -> T:
    """Call a function that blocks. asyncio.to_thread would refuse once the main thread has returned."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def report(setter: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: outcome.cancelled() or setter())

    def call() -> None:
        try:
            report(functools.partial(outcome.set_result, function()))
        except Exception as error:  # noqa: BLE001 - The caller gets it.
            report(functools.partial(outcome.set_exception, error))

    threading.Thread(target=contextvars.copy_context().run, args=(call,), name="sinkworker", daemon=True).start()
    return await outcome


# The last is this process's. The others are its ancestors', kept so that their pending tasks are never collected.
_backgrounds = [Background()]


def background() -> Background:
    return _backgrounds[-1]


def _after_fork() -> None:
    parents = background()
    _backgrounds.append(Background())
    parents.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class PerProcess(Generic[T]):
    """A value that each process makes for itself, when it first needs it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[Background, T] = {}

    def get(self) -> T:
        process = background()
        if process not in self._values:
            self._values.setdefault(process, self._make())  # Of two threads that race, both get the first's.
        return self._values[process]

    def take(self) -> T | None:
        """Return this process's value, if it has made one, and forget it."""
        return self._values.pop(background(), None)
