"""Runs a loader's handler on each event: as a coroutine, or on the caller's threads."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable

from ._background import background
from ._events import Delivery, partition_of
from ._loader import Loader
from ._tracing import process_span


async def serve_async(loaders: list[Loader], handler: Callable[[Delivery], Awaitable[object]]) -> None:
    """Run until cancelled, or until one of the loaders fails."""

    async def serve(loader: Loader) -> None:
        async with contextlib.aclosing(loader):
            while taken := await loader.take():
                failure = None
                try:
                    with process_span(partition_of(taken.event), taken.headers):
                        await handler(taken.event)
                except Exception as error:  # noqa: BLE001 - Settling logs it.
                    failure = error
                await loader.settle(taken, failure)

    tasks = [asyncio.create_task(serve(loader)) for loader in loaders]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        _stop(loaders)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


def serve_blocking(loaders: list[Loader], handler: Callable[[Delivery], object], stop: threading.Event) -> None:
    """Run the first loader on this thread, and each other on its own, until `stop` is set or one of them fails."""
    run = background().run

    def serve(loader: Loader) -> None:
        try:
            while not stop.is_set() and (taken := run(loader.take())):
                failure = None
                try:
                    with process_span(partition_of(taken.event), taken.headers):
                        _call(handler, taken.event)
                except Exception as error:  # noqa: BLE001 - Settling logs it.
                    failure = error
                run(loader.settle(taken, failure))
        finally:
            _stop(loaders)
            run(loader.aclose())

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
    stop_watching = background().submit(watch_stop())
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


def _call(handler: Callable[[Delivery], object], event: Delivery) -> None:
    result = handler(event)
    if asyncio.iscoroutine(result):  # Nothing was loaded, so the event must not be acknowledged.
        result.close()
        raise TypeError("the handler is asynchronous; pass it to sinkworker.aio.Client.subscribe")


def _stop(loaders: list[Loader]) -> None:
    for loader in loaders:
        loader.stopping = True
