"""Waits for partitions to be finalized. Events make that quick, and the store makes it sure."""

import asyncio
import collections
import contextlib
import logging

from ._background import in_thread
from ._broker import Broker, Listener
from ._errors import IncompleteError, UnavailableError
from ._events import Finalized, parse_event
from ._partition import PartitionID, PartitionKey
from ._reader import METADATA
from ._retry import Deadline
from ._store import Store

log = logging.getLogger("sinkworker")

_LOOKUPS_AT_ONCE = 16


async def wait(broker: Broker, store: Store, keys: list[PartitionKey], run_id: str, deadline: Deadline) -> None:
    missing = dict.fromkeys(keys)  # A set that keeps its order.
    pause = 2.0
    async with contextlib.aclosing(Listener(broker, f"partition.finalized.*.*.*.*.{run_id}")) as events:
        while missing:
            # Listening comes first, so that a partition is either in the store already or heard of later.
            try:
                await events.listen()
            except UnavailableError as error:
                log.warning("waiting without events, by looking in the store: %s", error)
            is_last_look = deadline.passed
            try:
                await _strike_stored(store, missing, run_id)
            except OSError as error:
                if is_last_look:
                    raise  # What is missing is not known.
                log.warning("waiting for events, since the store does not answer: %s", error)
            if missing and is_last_look:
                raise IncompleteError(run_id, list(missing))
            next_look = Deadline(deadline.cap(pause))
            while missing and (msg := await events.next(next_look)):
                if isinstance(event := parse_event(msg.data), Finalized):
                    missing.pop(event.key, None)
            pause = min(2 * pause, 30)


async def _strike_stored(store: Store, missing: dict[PartitionKey, None], run_id: str) -> None:
    """Remove the keys that the store has. After a failure, those that were found before it are gone."""
    unseen = collections.deque(missing)
    found: list[PartitionKey] = []

    def look() -> None:
        with contextlib.suppress(IndexError):
            while key := unseen.popleft():
                if _is_stored(store, PartitionID(key, run_id)):
                    found.append(key)

    try:
        await asyncio.gather(*(in_thread(look) for _ in range(min(len(missing), _LOOKUPS_AT_ONCE))))
    finally:
        unseen.clear()
        for key in found.copy():
            del missing[key]


def _is_stored(store: Store, partition: PartitionID) -> bool:
    try:
        store.open(f"{partition.path}/{METADATA}").close()
    except FileNotFoundError:
        return False
    return True
