"""Waits for partitions to be finalized, or for a plan to be met. Events make that quick, and the store makes it sure."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Callable, Iterable

from ._background import in_thread
from ._broker import Broker, Listener
from ._errors import DamagedError, IncompleteError, NoPlanError, UnavailableError, WithdrawnError
from ._events import Finalized, parse_event
from ._partition import KeyLike, PartitionID, PartitionKey, checked_key, checked_part, key_path
from ._plans import StoredPlan
from ._reader import METADATA
from ._retry import Deadline
from ._store import Store, check_present

log = logging.getLogger("sinkworker")

_LOOKUPS_AT_ONCE = 16


class NamedGoal:
    """Some keys, each to be finalized under one run ID."""

    def __init__(self, store: Store, run_id: str, keys: Iterable[PartitionKey]) -> None:
        self._store = store
        self.run_id = run_id
        self.subject = f"partition.finalized.*.*.*.*.{run_id}"
        self.missing = dict.fromkeys(keys)  # A set that keeps its order.

    @property
    def is_met(self) -> bool:
        return not self.missing

    async def look(self) -> None:
        await _strike(self.missing, self._is_stored)
        if self.missing:
            await in_thread(lambda: check_present(self._store))

    def _is_stored(self, key: PartitionKey) -> bool:
        try:
            self._store.open(f"{PartitionID(key, self.run_id).path}/{METADATA}").close()
        except FileNotFoundError:
            return False
        return True


class PlanGoal:
    """A run's plan, which may be yet to come."""

    subject = "partition.finalized.>"

    def __init__(self, store: Store, run_id: str) -> None:
        self._plan = StoredPlan(store, run_id)
        self._is_known = False
        self._repaired: set[PartitionKey] = set()
        self.run_id = run_id
        self.missing: dict[PartitionKey, None] = {}

    @property
    def is_met(self) -> bool:
        return self._is_known and not self.missing

    async def look(self) -> None:
        outcome = await in_thread(self._plan.outcome)
        if withdrawn := outcome.get("withdrawn"):
            raise WithdrawnError(
                f"the plan of run {self.run_id} was withdrawn by {withdrawn['by']}: {withdrawn['reason']}"
            )
        await self.compare()
        if self.missing and "completed_at" in outcome:
            await self._drop(self._plan.deleted_later())  # It stays complete when a repair is deleted.
            if self.missing:
                raise DamagedError(
                    f"run {self.run_id} was complete, and the store has lost the files of {len(self.missing)} of its"
                    f" keys, such as {key_path(next(iter(self.missing)))}; restore them, or fetch them under a new"
                    " run ID"
                )

    async def compare(self) -> None:
        """Bring `missing` up to date with the store's partitions."""
        if not self._is_known:
            self._is_known, self.missing = True, await in_thread(lambda: dict.fromkeys(self._plan.keys()))
        # A repair may have been deleted since the last look.
        self.missing.update(dict.fromkeys(self._repaired))
        self._repaired.clear()
        await _strike(self.missing, self._is_met)
        # A deletion is recorded before its files go, so this order misses none.
        await self._drop(self._plan.deleted(self.run_id))

    async def _drop(self, keys: Iterable[PartitionKey]) -> None:
        for key in await in_thread(lambda: list(filter(self.missing.__contains__, keys))):
            self.missing.pop(key, None)

    def _is_met(self, key: PartitionKey) -> bool:
        run_id = self._plan.met_by(key)
        if run_id not in (None, self.run_id):
            self._repaired.add(key)
        return run_id is not None


def checked_keys(keys: Iterable[KeyLike] | None) -> list[PartitionKey] | None:
    checked = None if keys is None else [checked_key(key) for key in keys]
    if checked == []:
        raise ValueError("there are no keys to wait for; if they come from a generator, it may be used up")
    return checked


async def missing(store: Store, run_id: str) -> list[PartitionKey]:
    goal = PlanGoal(store, checked_part("run_id", run_id))
    if "completed_at" not in await in_thread(StoredPlan(store, run_id).outcome):
        await goal.compare()
    return list(goal.missing)


async def wait(
    broker: Broker | None, store: Store, keys: list[PartitionKey] | None, run_id: str, deadline: Deadline
) -> None:
    run_id = checked_part("run_id", run_id)
    goal = PlanGoal(store, run_id) if keys is None else NamedGoal(store, run_id, keys)
    if broker is None:
        while not await _look(goal, deadline.passed):
            await asyncio.sleep(deadline.cap(0.01))
        return
    pause = 0.5
    async with contextlib.aclosing(Listener(broker, goal.subject)) as events:
        while True:
            # Listening comes first, so that a partition is either in the store already or heard of later.
            try:
                await events.listen()
            except UnavailableError as error:
                log.warning("waiting without events, by looking in the store: %s", error)
            if await _look(goal, deadline.passed):
                return
            next_look = Deadline(deadline.cap(pause))
            while not goal.is_met and (msg := await events.next(next_look)):
                if isinstance(event := parse_event(msg.data), Finalized) and event.run_id == run_id:
                    goal.missing.pop(event.key, None)
                elif isinstance(event, Finalized) and event.run_id > run_id and event.key in goal.missing:
                    next_look = Deadline(next_look.cap(0.5))  # The store says whether a later run counts.
            pause = min(2 * pause, 30)


async def _look(goal: NamedGoal | PlanGoal, is_last: bool) -> bool:
    """Report whether the goal is met. Only the last look raises for what may yet pass."""
    try:
        await goal.look()
    except (OSError, NoPlanError) as error:
        if is_last:
            raise  # What is missing is not known.
        if isinstance(error, OSError):
            log.warning("waiting for events, since the store does not answer: %s", error)
    if is_last and not goal.is_met:
        raise IncompleteError(goal.run_id, list(goal.missing))
    return goal.is_met


async def _strike(missing: dict[PartitionKey, None], is_there: Callable[[PartitionKey], bool]) -> None:
    """Remove the keys that the store has. After a failure, those that were found before it are gone."""
    unseen = collections.deque(missing)
    found: list[PartitionKey] = []

    def look() -> None:
        with contextlib.suppress(IndexError):
            while key := unseen.popleft():
                if is_there(key):
                    found.append(key)

    try:
        await asyncio.gather(*(in_thread(look) for _ in range(min(len(missing), _LOOKUPS_AT_ONCE))))
    finally:
        unseen.clear()
        for key in found.copy():
            del missing[key]
