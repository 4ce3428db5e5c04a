"""Waits for partitions to be finalized. Events make that quick, and the store makes it sure."""

import asyncio
import contextlib
import logging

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
            missing = dict.fromkeys(await _absent(store, list(missing), run_id))
            if missing and is_last_look:
                raise IncompleteError(run_id, list(missing))
            next_look = Deadline(deadline.cap(pause))
            while missing and (msg := await events.next(next_look)):
                if isinstance(event := parse_event(msg.data), Finalized):
                    missing.pop(event.key, None)
            pause = min(2 * pause, 30)


async def _absent(store: Store, keys: list[PartitionKey], run_id: str) -> list[PartitionKey]:
    absent = []
    for start in range(0, len(keys), _LOOKUPS_AT_ONCE):
        some = keys[start : start + _LOOKUPS_AT_ONCE]
        found = await asyncio.gather(*(asyncio.to_thread(_is_stored, store, PartitionID(key, run_id)) for key in some))
        absent += [key for key, is_stored in zip(some, found, strict=True) if not is_stored]
    return absent


def _is_stored(store: Store, partition: PartitionID) -> bool:
    try:
        store.open(f"{partition.path}/{METADATA}").close()
    except FileNotFoundError:
        return False
    return True
