"""Keeps a target equal to the latest run of each selected key.

Listings and events only say which keys to look at. What a key becomes is decided in one place, `Mirror._commit`, which
asks the store while the target has that key locked. So the last to commit has seen the store last.
"""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Protocol, runtime_checkable

from ._deletions import not_deleted
from ._errors import DamagedError, Error, SettingsError, UnavailableError
from ._partition import PartitionID, PartitionKey, key_path
from ._reader import PartitionReader
from ._reading import Reading
from ._retry import DEFAULT_TIMEOUT, Deadline
from ._subscription import Subscription
from ._target import SharedTarget, SoleTarget, Target
from ._walk import Selection

log = logging.getLogger("sinkworker")

# Small partitions share a transaction, since its cost is many times theirs. A larger one has its own.
_KEYS_AT_ONCE = 256
_ROWS_AT_ONCE = 50_000
_EVENTS_AT_ONCE = 16

_SECONDS_BETWEEN_COMPARISONS = 3600
_SECONDS_BETWEEN_WARNINGS = 30
_SECONDS_BETWEEN_TRIES = 0.5
_POLL_SECONDS = 0.2

_LOST = (
    "the store lacks its run {} and has not deleted it, so the rows stay. If this is an older copy of the store, use "
    "the current one. Otherwise restore the run or send the key again, or to give the rows up, set their run ID to ''"
)

_Latest = dict[PartitionKey, str | None]
"""The latest run of some keys, or None for one that has no run."""


class MirrorError(Error):
    """A mirror has done all that it could. `failures` has a line for each key that still differs, with the cause."""

    def __init__(self, failures: list[str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        first, *others = self.failures
        return f"{first} (and {len(others)} more)" if others else first


class _Event(Protocol):
    @property
    def key(self) -> PartitionKey: ...


_Handler = Callable[[_Event], None]


@runtime_checkable
class _Subscriber(Protocol):
    def subscribe(
        self, subscription: Subscription, handler: _Handler, *, on_deleted: _Handler, stop: threading.Event
    ) -> None: ...


class Mirroring(Reading):
    def mirror(
        self,
        name: str,
        target: Target,
        follow: bool = True,
        *,
        source: str | None = None,
        customer_id: str | None = None,
        query_name: str | None = None,
        from_date: str | None = None,
        to_date: str | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Make `target` equal to the latest run of each selected key, and keep it so until Ctrl-C or `stop`.

        It subscribes under `name`, which no other target may use. A partition that fails is logged and tried again, and
        stops no other. Outages are waited out.

        Without `follow` it needs no broker. It returns once the two are equal, or raises MirrorError after doing the
        rest. It waits five minutes for a store or a target that has gone away.
        """
        exact = {"source": source, "customer_id": customer_id, "query_name": query_name}
        mirror = Mirror(self, target, {**exact, "from_date": from_date, "to_date": to_date}, stop or threading.Event())
        if follow:
            mirror.follow(name)
        else:
            mirror.once()


class Mirror:
    """One call of `mirror`. `parts` has each of the five arguments that select."""

    def __init__(self, sink: Reading, target: Target, parts: Mapping[str, str | None], stop: threading.Event) -> None:
        self._sink = sink
        self._target = target if isinstance(target, SharedTarget) else SoleTarget(target)
        self._parts = parts
        self._selection = Selection(**parts)
        self._stop = stop
        self._store_id = self._identify_store()
        self._holds_workers_runs = hasattr(target, "remember_store") and self._store_id != sink._store().location
        """Any other target may have runs from anywhere, and other tools record no deletions."""
        self._target_has_answered = False
        self._away_since: float | None = None
        self._failures: dict[PartitionKey | None, str] = {}
        """None stands for the keys that a listing left out."""
        self._hints = _Hints(self._selection)

    def introduce(self) -> None:
        """Return once the target has accepted the store."""
        self._outlast(DEFAULT_TIMEOUT, functools.partial(self._target.remember_store, self._store_id))

    def once(self) -> None:
        self._outlast(DEFAULT_TIMEOUT, self._compare)
        if self._failures:
            raise MirrorError(list(self._failures.values()))

    def follow(self, name: str) -> None:
        if not isinstance(self._sink, _Subscriber):
            raise TypeError("this sink has no events to follow; pass follow=False")
        subscription = Subscription(
            name,
            source=self._parts["source"],
            customer_id=self._parts["customer_id"],
            query_name=self._parts["query_name"],
            start="now",
            concurrency=_EVENTS_AT_ONCE,
        )
        subscribe = functools.partial(self._sink.subscribe, subscription, self._hints.give, on_deleted=self._hints.give)
        # This only creates the name, so that whatever the first comparison is too early for will come as an event.
        at_once = threading.Event()
        at_once.set()
        subscribe(stop=at_once)

        refusals: list[Exception] = []

        def listen() -> None:
            try:
                subscribe(stop=self._hints.closed)
            except Exception as error:  # noqa: BLE001 - The caller's thread raises it.
                refusals.append(error)
            finally:
                self._hints.closed.set()

        listener = threading.Thread(target=listen, name="sinkworker-mirror", daemon=True)
        listener.start()
        try:
            self._outlast(None, self._compare_and_follow)
        finally:
            self._hints.closed.set()
            listener.join()
        if refusals:
            raise refusals[0]

    @property
    def _stopping(self) -> bool:
        return self._stop.is_set() or self._hints.closed.is_set()

    def _outlast(self, patience: float | None, work: Callable[[], None]) -> None:
        """Begin `work` again while the store or the target is away. One that has never answered may be misspelled."""
        next_warning = Deadline(0)
        while not self._stopping:
            try:
                return work()
            except SettingsError:
                raise
            except Exception as error:
                if not (self._target_has_answered or isinstance(error, UnavailableError)):
                    raise
                self._away_since = self._away_since or time.monotonic()
                if patience is not None and time.monotonic() - self._away_since > patience:
                    raise UnavailableError(f"the mirror gave up after {patience:g} s: {error}") from error
                if next_warning.passed:
                    log.warning("the mirror is held up; retrying: %s", error)
                    next_warning = Deadline(_SECONDS_BETWEEN_WARNINGS)
            self._stop.wait(_SECONDS_BETWEEN_TRIES)

    def _compare_and_follow(self) -> None:
        """Later comparisons retry what has failed, and find what no event tells of, such as a restored database."""
        pause = 1
        while not self._stopping:
            self._compare()
            pause = min(2 * pause, _SECONDS_BETWEEN_COMPARISONS) if self._failures else 1
            next_comparison = Deadline(pause if self._failures else _SECONDS_BETWEEN_COMPARISONS)
            while not (self._stopping or next_comparison.passed):
                self._refresh(self._hints.take())
                if not self._stopping:
                    self._hints.answer(self._failures)

    def _compare(self) -> None:
        self._check_store()
        self._target.remember_store(self._store_id)
        unlisted = {key: run_id for key, run_id in self._target.holdings().items() if key in self._selection}
        self._target_has_answered = True
        self._failures = {}
        differing, listed = [], 0
        try:
            for key, run_id in self._sink.walk(**self._parts, latest=True):
                if self._stopping:
                    return
                listed += 1
                if unlisted.pop(key, None) != run_id:
                    differing.append(key)
        except (OSError, DamagedError) as error:
            self._check_store()
            self._fail(None, error)
        self._refresh([*differing, *unlisted])
        if not (self._failures or self._stopping):
            if not listed:
                selected = "".join(f" {name}={part}" for name, part in self._parts.items() if part)
                log.warning("%s has no partition%s", self._sink._store().location, selected and f" with{selected}")
            log.info("the mirror is up to date: keys=%d", listed)

    def _refresh(self, keys: Sequence[PartitionKey], failed_before: _Latest | None = None) -> None:
        """Make the keys equal, in as few transactions as will do. Only what no one key has caused is raised."""
        while keys and not self._stopping:
            seen: _Latest = {}
            error = self._try_commit(keys[:_KEYS_AT_ONCE], seen)
            taken, keys = keys[: len(seen)], keys[len(seen) :]
            if error is None:
                continue
            if half := len(taken) // 2:
                self._refresh(taken[:half])
                self._refresh(taken[half:])
            elif seen != failed_before:  # A connection may have broken, or the run been deleted while it was read.
                self._refresh(taken, seen)
            else:
                self._fail(taken[0], error)
                self._remove_if_deleted(taken[0], seen[taken[0]])

    def _try_commit(self, keys: Sequence[PartitionKey], seen: _Latest) -> Exception | None:
        try:
            self._commit(keys, seen)
        except Exception as error:
            if not seen or isinstance(error, (SettingsError, UnavailableError)):
                raise
            self._check_store()
            return error
        self._away_since = None
        return None

    def _commit(self, keys: Sequence[PartitionKey], seen: _Latest) -> None:
        """Make the first of the keys equal, and those after it that fit. `seen` gets each, even if this fails."""
        loads: dict[PartitionKey, tuple[str, PartitionReader]] = {}
        rows = 0
        with self._target.lock_keys(keys) as held:
            for key in keys:
                seen[key] = None
                seen[key] = latest = max(self._sink.list_partitions(key), default=None)
                if latest is None or latest == held.get(key):
                    continue
                reader = self._sink.open_partition(key, latest)
                count = reader.read_metadata()["record_count"]
                if loads and rows + count > _ROWS_AT_ONCE:
                    del seen[key]
                    break
                loads[key] = (latest, reader)
                rows += count
            lost = self._lost(held, seen)
            for key in lost.keys() & loads.keys():
                rows -= loads.pop(key)[1].read_metadata()["record_count"]
            removals = [key for key, latest in seen.items() if latest is None and key in held and key not in lost]
            if loads or removals or lost:
                self._check_store()
            for key in removals:
                self._target.remove(key)
            for key, load in loads.items():
                self._target.replace(key, *load)
        if loads or removals:
            log.info("mirrored: partitions=%d rows=%d removed=%d", len(loads), rows, len(removals))
        for key in seen:
            self._failures.pop(key, None)
        for key, run_id in lost.items():
            self._fail(key, DamagedError(_LOST.format(run_id)))

    def _lost(self, held: Mapping[PartitionKey, str], seen: _Latest) -> dict[PartitionKey, str]:
        """Return the held runs that are later than the store's, and were not deleted. They may be the last copies."""
        gone = [PartitionID(key, held[key]) for key, latest in seen.items() if held.get(key, "") > (latest or "")]
        lost = not_deleted(self._sink._store(), gone) if self._holds_workers_runs else []
        return {partition.key: partition.run_id for partition in lost}

    def _remove_if_deleted(self, key: PartitionKey, unloadable: str | None) -> None:
        """A deleted run must not stay because another cannot be loaded."""
        if unloadable is None:
            return
        # The key has failed already, and will be tried again.
        with contextlib.suppress(Exception), self._target.lock_keys([key]) as held:
            if not (run_id := held.get(key)) or run_id in self._sink.list_partitions(key):
                return
            needs_record = self._holds_workers_runs or run_id < unloadable
            if not (needs_record and not_deleted(self._sink._store(), [PartitionID(key, run_id)])):
                self._check_store()
                self._target.remove(key)

    def _fail(self, key: PartitionKey | None, error: Exception) -> None:
        what = f"{key_path(key)} is not mirrored" if key else "some keys may not be mirrored"
        is_expected = isinstance(error, (Error, OSError))
        self._failures[key] = f"{what}: {error}" if is_expected else f"{what}: {type(error).__name__}: {error}"
        log.error("%s", self._failures[key], exc_info=None if is_expected else error)

    def _identify_store(self) -> str:
        return self._sink.store_id() or self._sink._store().location

    def _check_store(self) -> None:
        """Raise unless the store is there, and is still the same."""
        if (found := self._identify_store()) != self._store_id:
            raise SettingsError(f"the store was {self._store_id} and is now {found}, so the mirror has stopped")


class _Hints:
    """Passes events' keys from the subscription's threads to the mirror's. Each event waits for its key's outcome."""

    def __init__(self, selection: Selection) -> None:
        self.closed = threading.Event()
        self._selection = selection
        self._given: queue.SimpleQueue[tuple[PartitionKey, Future[None]]] = queue.SimpleQueue()
        self._taken: list[tuple[PartitionKey, Future[None]]] = []

    def give(self, event: _Event) -> None:
        if event.key not in self._selection:
            return
        outcome: Future[None] = Future()
        self._given.put((event.key, outcome))
        while not wait([outcome], _POLL_SECONDS).done:
            if self.closed.is_set():
                raise UnavailableError("the mirror has stopped")
        outcome.result()

    def take(self) -> list[PartitionKey]:
        """Return the keys of all unanswered events, after a short wait if there are none."""
        try:
            while True:
                self._taken.append(self._given.get(block=not self._taken, timeout=_POLL_SECONDS))
        except queue.Empty:
            return list({key: None for key, _ in self._taken})

    def answer(self, failures: Mapping[PartitionKey | None, str]) -> None:
        for key, outcome in self._taken:
            if key in failures:
                outcome.set_exception(MirrorError([failures[key]]))
            else:
                outcome.set_result(None)
        self._taken = []
