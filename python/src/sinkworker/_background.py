"""The thread on which the synchronous API runs the asyncio one.

It answers the broker's pings while the caller blocks on something else. A forked child has no such thread, and starts
its own.
"""

import asyncio
import concurrent.futures
import os
import selectors
import threading
from collections.abc import Callable, Coroutine
from typing import Generic, TypeVar

T = TypeVar("T")


class Background:
    """An event loop on a daemon thread, which starts with its first job."""

    def __init__(self) -> None:
        self.inherited = False
        """Whether this is a forked child's copy, which has no thread."""
        self._starting = threading.Lock()
        self._selector: selectors.BaseSelector | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def started(self) -> bool:
        return self._loop is not None

    def submit(self, job: Coroutine[object, None, T]) -> concurrent.futures.Future[T]:
        """Start a job, which sees the caller's context variables."""
        return asyncio.run_coroutine_threadsafe(job, self._loop or self._start())

    def run(self, job: Coroutine[object, None, T]) -> T:
        future = self.submit(job)
        try:
            return future.result()
        finally:
            future.cancel()  # In case of Ctrl-C.

    def disown(self) -> None:
        """In a child, replace the parent's sockets, so that no finalizer can write to one or unregister it."""
        self.inherited = True
        if self._selector is not None:
            with open(os.devnull) as nothing:
                for key in self._selector.get_map().values():
                    os.dup2(nothing.fileno(), key.fd, inheritable=False)

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._selector = selectors.DefaultSelector()
                self._loop = asyncio.SelectorEventLoop(self._selector)
                threading.Thread(target=self._loop.run_forever, name="sinkworker", daemon=True).start()
            return self._loop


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
