"""The client for asyncio.

Reading a partition blocks, so do that with `sinkworker.create_raw_sink()` in `asyncio.to_thread`.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from typing import final

from ._async_writer import PartitionWriter
from ._background import in_thread
from ._broker import Broker
from ._consumer import Consumer
from ._events import Completion, Deletion, Delivery
from ._partition import KeyLike, PartitionID, PartitionKey
from ._plans import DEFAULT_DUE, DEFAULT_PIPELINE, Plan
from ._retry import DEFAULT_TIMEOUT, Deadline, retry
from ._sender import StreamSender
from ._settings import broker_settings, store_settings
from ._store import Store, open_store
from ._subscribe import Handlers, loaders_of, serve_async
from ._subscription import Subscription
from ._wait import checked_keys, missing, wait

__all__ = ["Client", "PartitionWriter"]


@final
class Client:
    """Talks to sinkworker through NATS, on one event loop. It connects when first used; close it, or use `async with`.

    `environ` takes the place of the process's variables. `timeout` is how many seconds a call of a writer waits for the
    broker or the verdict, and None means no limit.
    """

    def __init__(self, environ: Mapping[str, str] | None = None, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        self._environ = dict(os.environ if environ is None else environ)
        self._broker = Broker(broker_settings(self._environ))
        self._timeout = timeout

    async def write_partition(
        self, partition_key: KeyLike, run_id: str, *, attempt: int | None = None
    ) -> PartitionWriter:
        """Begin a new attempt at a partition, which replaces the unfinalized rows of any earlier one.

        `attempt` must be higher than that of any earlier fetch. The default is the time in Unix milliseconds.
        """
        partition = PartitionID.checked(partition_key, run_id)
        await self._broker.reach(Deadline(self._timeout))
        return PartitionWriter(StreamSender(self._broker), partition, attempt, self._timeout)

    async def subscribe(
        self,
        subscription: Subscription,
        handler: Callable[[Delivery], Awaitable[object]] | None,
        *,
        on_deleted: Callable[[Deletion], Awaitable[object]] | None = None,
        on_completed: Callable[[Completion], Awaitable[object]] | None = None,
        until_idle: bool = False,
    ) -> None:
        """Await a handler for each event, until cancelled. See `NatsRawSink.subscribe`."""
        handlers = Handlers(handler, on_deleted, on_completed)
        consumer = await self._consumer(subscription, handlers.filters(subscription))
        await serve_async(loaders_of(consumer, until_idle=until_idle), handlers)

    async def plan(
        self,
        run_id: str,
        keys: Iterable[KeyLike],
        *,
        pipeline: str = DEFAULT_PIPELINE,
        due: timedelta | float = DEFAULT_DUE,
        every: timedelta | float | None = None,
    ) -> None:
        """Say which keys a run will hold, and return once that is durable. See `RawSink.plan`."""
        await self._send_plan(Plan.checked(run_id, keys, pipeline, due, every))

    async def missing(self, run_id: str) -> list[PartitionKey]:
        """Return the keys of a run's plan that are unmet. See `RawSink.missing`."""
        return await missing(await self._open_store(), run_id)

    async def wait(self, partition_keys: Iterable[KeyLike] | None, run_id: str, *, timeout: float | None) -> None:
        """Return once each key is finalized under `run_id` or, with None, its plan is met. See `RawSink.wait`."""
        keys = checked_keys(partition_keys)
        await wait(self._broker, await self._open_store(), keys, run_id, Deadline(timeout))

    async def close(self) -> None:
        """Close the connection. Rows that a writer has not sent are dropped."""
        await self._broker.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send_plan(self, plan: Plan) -> None:
        await self._broker.reach(Deadline(self._timeout))
        await plan.send(StreamSender(self._broker), self._timeout)

    async def _open_store(self) -> Store:
        return await in_thread(lambda: open_store(store_settings(self._environ)))

    async def _consumer(self, subscription: Subscription, filters: list[str], *, create: bool = False) -> Consumer:
        deadline, consumer = Deadline(self._timeout), Consumer(self._broker, subscription, filters)
        await self._broker.reach(deadline)
        if create:
            await retry(f"the subscription {subscription.name}", deadline, consumer.attach)
        return consumer
