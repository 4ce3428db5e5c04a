"""The contract's RawSink."""

import abc
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import final

from . import aio
from ._background import PerProcess, background
from ._events import Completion, Deletion, Delivery
from ._mirror import Mirroring
from ._partition import KeyLike, PartitionKey
from ._plans import DEFAULT_DUE, DEFAULT_PIPELINE, Plan
from ._retry import DEFAULT_TIMEOUT, Deadline
from ._settings import store_settings
from ._store import Store, open_store
from ._subscribe import Handlers, loaders_of, serve_blocking
from ._subscription import Subscription
from ._wait import checked_keys, missing, wait
from ._writer import PartitionWriter


class RawSink(Mirroring):
    """Writes, opens and lists immutable partitions. It is safe across threads."""

    @abc.abstractmethod
    def write_partition(self, partition_key: KeyLike, run_id: str, *, attempt: int | None = None) -> PartitionWriter:
        """Begin a new attempt at a partition, which replaces the unfinalized rows of any earlier one.

        `attempt` must be higher than that of any earlier fetch. The default is the time in Unix milliseconds.
        """

    def plan(
        self,
        run_id: str,
        keys: Iterable[KeyLike],
        *,
        pipeline: str = DEFAULT_PIPELINE,
        due: timedelta | float = DEFAULT_DUE,
        every: timedelta | float | None = None,
    ) -> None:
        """Say which keys a run will hold, up to 1,000,000, and return once that is durable. It needs no store.

        The run is overdue if it is not complete `due` after this, and the pipeline is late if `every` passes without
        another plan. Each is a timedelta, or seconds. The plan may come before, during or after the partitions. A run
        has one: the same again succeeds, in any order of its keys, and another is RejectedError.
        """
        self._send_plan(Plan.checked(run_id, keys, pipeline, due, every))

    def missing(self, run_id: str) -> list[PartitionKey]:
        """Return the keys of a run's plan that are unmet, in order, or raise NoPlanError.

        A key is met by a finalized partition of that run or of a later one, or by its deletion.
        """
        return background().run(self._missing(run_id))

    def wait(self, partition_keys: Iterable[KeyLike] | None, run_id: str, *, timeout: float | None) -> None:
        """Return once each key is finalized under `run_id`, whether before this call or during it.

        With None it waits for the run's plan, and until that is met; a withdrawn one is WithdrawnError. After `timeout`
        seconds it raises IncompleteError, or NoPlanError. A rejection does not end the wait, since a retry may follow.
        """
        self._wait(checked_keys(partition_keys), run_id, timeout)

    @abc.abstractmethod
    def _send_plan(self, plan: Plan) -> None: ...

    async def _missing(self, run_id: str) -> list[PartitionKey]:
        return await missing(self._store(), run_id)

    def _wait(self, keys: list[PartitionKey] | None, run_id: str, timeout: float | None) -> None:
        background().run(wait(None, self._store(), keys, run_id, Deadline(timeout)))


@final
class NatsRawSink(RawSink):
    """Writes through the broker, and reads from the store. Get one from `create_raw_sink`.

    It reaches each when first needed, so a program that only writes needs no store, and one that only reads no broker.
    It may be used after a fork, and pickled; each process then has connections of its own.
    """

    def __init__(self, environ: Mapping[str, str], timeout: float | None) -> None:
        self._environ = {name: value for name, value in environ.items() if name.startswith(("NATS_", "RAW_SINK"))}
        self._timeout = timeout
        self._stores = PerProcess(functools.partial(open_store, store_settings(self._environ)))
        self._clients = PerProcess(functools.partial(aio.Client, self._environ, timeout=timeout))
        self._clients.get()  # It checks its variables.
        weakref.finalize(self, _close_soon, self._clients).atexit = False

    def write_partition(self, partition_key: KeyLike, run_id: str, *, attempt: int | None = None) -> PartitionWriter:
        writer = background().run(self._clients.get().write_partition(partition_key, run_id, attempt=attempt))
        return PartitionWriter(writer, self)

    def subscribe(
        self,
        subscription: Subscription,
        handler: Callable[[Delivery], object] | None,
        *,
        on_deleted: Callable[[Deletion], object] | None = None,
        on_completed: Callable[[Completion], object] | None = None,
        until_idle: bool = False,
        stop: threading.Event | None = None,
    ) -> None:
        """Call `handler` for each finalized partition until `stop` is set, then wait for the calls in progress.

        An event is acknowledged when the handler returns. If that raises, the event comes again, without end unless the
        exception is PermanentError or `max_tries` is reached. So the handler may be called more than once for one
        partition, and in any order, though not for one that has been deleted. With a concurrency of 1 it runs on the
        calling thread. Outages of the broker are waited out.

        `on_deleted` and `on_completed` are handlers for deletions and for runs that have met their plans. A name that
        has had a handler must go on having it. With `until_idle` it also returns once a worker says that nothing is
        pending or owed. If `stop` is set already, it only makes the name.
        """
        handlers, stop = Handlers(handler, on_deleted, on_completed), stop or threading.Event()
        handlers.check_blocking()
        stopped, filters = stop.is_set(), handlers.filters(subscription)
        consumer = background().run(self._clients.get()._consumer(subscription, filters, create=stopped))
        if not stopped:
            serve_blocking(loaders_of(consumer, until_idle=until_idle), handlers, stop)

    def close(self) -> None:
        """Close the connection now, rather than when the sink is collected. Its open writers can send no more."""
        if client := self._clients.take():
            background().run(client.close())

    def __enter__(self) -> "NatsRawSink":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["NatsRawSink"], tuple[dict[str, str], float | None]]:
        return NatsRawSink, (self._environ, self._timeout)

    def _send_plan(self, plan: Plan) -> None:
        background().run(self._clients.get()._send_plan(plan))

    async def _missing(self, run_id: str) -> list[PartitionKey]:
        # The client opens the store anew. Under gevent, the sockets of this sink's belong to the caller's thread.
        return await self._clients.get().missing(run_id)

    def _wait(self, keys: list[PartitionKey] | None, run_id: str, timeout: float | None) -> None:
        background().run(self._clients.get().wait(keys, run_id, timeout=timeout))

    def _store(self) -> Store:
        return self._stores.get()


def _close_soon(clients: PerProcess[aio.Client]) -> None:
    """The collector calls this on any thread, the background's too, so it must not wait."""
    client = clients.take()
    if client and background().started:
        background().submit(client.close())


def create_raw_sink(
    environ: Mapping[str, str] | None = None, *, timeout: float | None = DEFAULT_TIMEOUT
) -> NatsRawSink:
    """Return the sink that the variables name, as they do for the sinkworker command: NATS_URL, RAW_SINK and so on.

    `environ` takes the place of the process's variables. `timeout` is how many seconds a call of a writer waits for the
    broker or the verdict, and None means no limit.
    """
    if isinstance(environ, (str, os.PathLike)):
        raise TypeError('create_raw_sink takes variables, such as {"RAW_SINK_ROOT": folder} or {"NATS_URL": url}')
    return NatsRawSink(os.environ if environ is None else environ, timeout)
