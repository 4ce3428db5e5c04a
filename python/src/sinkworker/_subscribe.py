"""Runs a loader's handler on each event: as a coroutine, or on the caller's threads."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._background import background
from ._consumer import Consumer
from ._errors import PermanentError
from ._events import Completion, Deletion, Delivery, Event
from ._loader import Loader
from ._subscription import Subscription, partition_filter
from ._tracing import process_span

R = TypeVar("R")


@dataclass(frozen=True)
class Handlers(Generic[R]):
    """A subscription's handler for each type of event that it takes."""

    finalized: Callable[[Delivery], R] | None
    deleted: Callable[[Deletion], R] | None
    completed: Callable[[Completion], R] | None

    def __post_init__(self) -> None:
        handlers = (self.finalized, self.deleted, self.completed)
        if handlers == (None, None, None):
            raise ValueError("the subscription needs a handler")
        if any(inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler) for handler in handlers):
            raise TypeError(_YIELDS)

    def check_blocking(self) -> None:
        if any(map(inspect.iscoroutinefunction, (self.finalized, self.deleted, self.completed))):
            raise TypeError(_AWAITS)

    def filters(self, subscription: Subscription) -> list[str]:
        if not isinstance(subscription, Subscription):
            raise TypeError(f"the subscription is of type {type(subscription).__name__}; pass Subscription(name)")
        if subscription.pipeline and self.completed is None:
            raise ValueError("a pipeline picks completions and no partitions, so it needs on_completed")
        subjects = [
            (self.finalized, partition_filter(subscription, "finalized")),
            (self.deleted, partition_filter(subscription, "deleted")),
            (self.completed, f"run.completed.{subscription.pipeline or '*'}.>"),
        ]
        return [subject for handler, subject in subjects if handler is not None]

    def call(self, event: Event) -> R:
        if isinstance(event, Delivery) and self.finalized is not None:
            return self.finalized(event)
        if isinstance(event, Deletion) and self.deleted is not None:
            return self.deleted(event)
        if isinstance(event, Completion) and self.completed is not None:
            return self.completed(event)
        raise PermanentError("it is no event that this loader handles")


_YIELDS = "the handler contains yield, so calling it does not run it"
_AWAITS = "the handler returns a coroutine; only sinkworker.aio.Client.subscribe awaits one"


def loaders_of(consumer: Consumer, *, until_idle: bool) -> list[Loader]:
    """The first loader ends when the subscription is idle, and the others with it."""
    count = consumer.subscription.concurrency
    return [Loader(consumer, until_idle=until_idle, checks_idle=until_idle and i == 0) for i in range(count)]


async def serve_async(loaders: list[Loader], handlers: Handlers[Awaitable[object]]) -> None:
    """Run until cancelled, or until one of the loaders fails or ends."""

    async def serve(loader: Loader) -> None:
        async with contextlib.aclosing(loader):
            failure = None
            while taken := await loader.next(failure):
                failure = None
                try:
                    with process_span(*taken):
                        _check_ran(await handlers.call(taken[0]))
                except Exception as error:  # noqa: BLE001 - Settling logs it.
                    failure = error
            _stop(loaders)

    tasks = [asyncio.create_task(serve(loader)) for loader in loaders]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        _stop(loaders)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def serve_blocking(loaders: list[Loader], handlers: Handlers[object], stop: threading.Event) -> None:
    """Run the first loader on this thread, and each other on its own, until `stop` is set or one fails or ends."""
    thread = background()

    def serve(loader: Loader) -> None:
        try:
            failure = None
            while taken := thread.run(loader.next(failure)):
                failure = None
                try:
                    with process_span(*taken):
                        _check_ran(handlers.call(taken[0]))
                except Exception as error:  # noqa: BLE001 - Settling logs it.
                    failure = error
                if stop.is_set():
                    _stop(loaders)
        finally:
            _stop(loaders)
            if not thread.inherited:  # A child that a handler has forked leaves the event to its parent.
                thread.run(loader.aclose())

    async def watch_stop() -> None:
        while not stop.is_set():
            await asyncio.sleep(0.1)
        _stop(loaders)

    failures: list[BaseException] = []

    def serve_aside(loader: Loader) -> None:
        try:
            serve(loader)
        except BaseException as failure:  # noqa: BLE001 - The calling thread raises it.
            failures.append(failure)

    # An executor would refuse to start them once the main thread has returned.
    others = [
        threading.Thread(target=contextvars.copy_context().run, args=(serve_aside, loader), name="sinkworker-loader")
        for loader in loaders[1:]
    ]
    stop_watching = thread.submit(watch_stop())
    try:
        for other in others:
            other.start()
        serve(loaders[0])
    finally:
        _stop(loaders)
        stop_watching()
        for other in filter(threading.Thread.is_alive, others):
            other.join()
    if failures:
        raise failures[0]


def _check_ran(result: object) -> None:
    """Raise if a handler has only returned its work, for its event must not be acknowledged."""
    if result is None:
        return
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(_YIELDS)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(_AWAITS)


def _stop(loaders: list[Loader]) -> None:
    for loader in loaders:
        loader.stopping = True
