"""Sends a run's plan, and compares it with the store. A plan travels and is stored as a partition is."""

import contextlib
import functools
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from ._async_writer import PartitionWriter
from ._errors import DamagedError, NoPlanError, RejectedError
from ._partition import (
    KEY_FIELDS,
    PLAN_KEY,
    KeyLike,
    PartitionID,
    PartitionKey,
    checked_part,
    is_valid_part,
    key_path,
    parts_of,
)
from ._reader import METADATA, PartitionReader
from ._sender import Sender
from ._store import Store, Unreadable, check_present

MAX_KEYS = 1_000_000
DEFAULT_PIPELINE = "default"
DEFAULT_DUE = timedelta(hours=6)

_TERMS = ("pipeline", "due_seconds", "every_seconds")
_DELETIONS = "_sinkworker/endings/v1/deletions"


@dataclass(frozen=True)
class Plan:
    """A plan that is ready to send. Its keys are sorted and distinct, so equal plans give equal bytes."""

    partition: PartitionID
    keys: list[tuple[str, ...]]
    terms: dict[str, str | float]

    @classmethod
    def checked(
        cls,
        run_id: str,
        keys: Iterable[KeyLike],
        pipeline: str,
        due: timedelta | float,
        every: timedelta | float | None,
    ) -> "Plan":
        partition = PartitionID(PLAN_KEY, checked_part("run_id", run_id))
        terms: dict[str, str | float] = {
            "pipeline": checked_part("pipeline", pipeline),
            "due_seconds": _seconds("due", due),
        }
        if every is not None:
            terms["every_seconds"] = _seconds("every", every)
        check = functools.cache(checked_part)  # That also keeps one copy of each value.
        distinct: set[tuple[str, ...]] = set()
        for key in keys:
            distinct.add(tuple(map(check, KEY_FIELDS, parts_of(key))))
            if len(distinct) > MAX_KEYS:
                raise ValueError(f"a plan has at most {MAX_KEYS:,} keys; divide them among several runs")
        if not distinct:
            raise ValueError("a plan needs at least one key; if they come from a generator, it may be used up")
        return cls(partition, sorted(distinct), terms)

    async def send(self, sender: Sender, timeout: float | None) -> None:
        """Return once the run has this plan, durably."""
        try:
            async with PartitionWriter(sender, self.partition, None, timeout) as writer:
                for key in self.keys:
                    await writer.write_payload_row(dict(zip(KEY_FIELDS, key, strict=True)))
                stored = (await writer.finalize(self.terms)).metadata
        except RejectedError as error:
            if error.reason != "already_finalized":
                raise
            other = "other keys"
        else:
            other = " and ".join(
                f"{name} {stored.get(name)}" for name in _TERMS if stored.get(name) != self.terms.get(name)
            )
        if other:
            detail = f"the run has a plan with {other}, which cannot change; give the same, or use a new run ID"
            raise RejectedError(self.partition.path, "already_finalized", detail, 0)


def _seconds(name: str, length: timedelta | float) -> float:
    if isinstance(length, bool) or not isinstance(length, timedelta | int | float):
        raise TypeError(f"{name} is of type {type(length).__name__}; pass a timedelta, or a number of seconds")
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if not 0.001 <= seconds <= timedelta(days=3650).total_seconds():
        raise ValueError(f"{name} is {length}; give from a millisecond to ten years")
    return round(seconds * 1000) / 1000


class StoredPlan:
    """A run's plan in the store, and the rule for what meets its keys."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store = store
        self._partition = PartitionID(PLAN_KEY, run_id)
        self.run_id = run_id

    def outcome(self) -> dict[str, Any]:
        """Return how the run has ended: with `completed_at` or with `withdrawn`. It is empty while the run is open."""
        name = f"{self._partition.path}/outcome.json"
        try:
            with self._store.open(name) as file:
                outcome = json.load(file)
        except FileNotFoundError:
            return {}
        except ValueError:
            outcome = None
        if not isinstance(outcome, dict) or not {"completed_at", "withdrawn"} & outcome.keys():
            raise DamagedError(f"{name} is damaged; restore it from a backup")
        return outcome

    def keys(self) -> Iterator[PartitionKey]:
        shared = functools.cache(str)
        for row in self._reader.iter_payload_rows():
            yield PartitionKey(*(shared(row.get(field)) for field in KEY_FIELDS))

    def met_by(self, key: PartitionKey) -> str | None:
        """Return the first run, from this one on, whose finalized partition meets the key."""
        runs = sorted(name.removeprefix("run_id=") for name in self._store.folders(key_path(key)))
        onward = (run for run in runs if run >= self.run_id and is_valid_part("run_id", run))
        return next((run for run in onward if self._meets(key, run)), None)

    def deleted_later(self) -> Iterator[PartitionKey]:
        """Yield the keys whose partitions of later runs have been deleted."""
        for run_id in self._store.folders(_DELETIONS):
            if run_id > self.run_id:
                yield from self.deleted(run_id)

    def deleted(self, run_id: str) -> Iterator[PartitionKey]:
        """Yield the keys whose partitions of a run have been deleted."""
        folder = f"{_DELETIONS}/{run_id}"
        for name in self._store.files(folder):
            if isinstance(name, Unreadable):
                raise name.error
            paths = [name.removeprefix(f"{folder}/")] if name.endswith(".deletion") else self._listed_in(name)
            for path in paths:
                if parts := re.match(r"([^./]+)\.(\w+)/([^./]+)\.([\d-]+)", path):
                    yield PartitionKey(*parts.groups())

    def _listed_in(self, name: str) -> list[str]:
        if not (named := re.search(r"\.([0-9a-f]{32})\.(deleted|pruned)$", name)):
            return []
        with self._store.open(name) as file:
            content = file.read()
        if not hashlib.sha256(content).hexdigest().startswith(named[1]):
            raise DamagedError(f"{name} is damaged; restore it from a backup")
        return content.decode().splitlines()

    def _meets(self, key: PartitionKey, run_id: str) -> bool:
        try:
            with self._store.open(f"{PartitionID(key, run_id).path}/{METADATA}") as file:
                metadata = b"" if run_id == self.run_id else file.read()
        except FileNotFoundError:
            return False
        # A later run counts only if its rows came after this one began. Otherwise one partition with a mistyped
        # year would meet its key in every plan until then.
        with contextlib.suppress(ValueError, KeyError, TypeError):
            fields = json.loads(metadata)
            came: str = fields["sink"]["cursor"]["time"] if "sink" in fields else fields["extracted_at"]
            return _in_order(came) >= min(_in_order(self.run_id), self._planned_at)
        return True

    @functools.cached_property
    def _planned_at(self) -> str:
        return _in_order(self._reader.read_metadata()["extracted_at"])

    @functools.cached_property
    def _reader(self) -> PartitionReader:
        try:
            return PartitionReader(_PlanFiles(self._store), self._partition)
        except FileNotFoundError:
            check_present(self._store)
            raise NoPlanError(f"run {self.run_id} has no plan") from None


def _in_order(instant: str) -> str:
    """Spell a UTC instant so that it sorts as text, whatever the length of its fraction."""
    seconds, _, fraction = instant.removesuffix("Z").partition(".")
    return f"{seconds}.{fraction:0<9}"


class _PlanFiles:
    """Shows a plan's files under the names that a partition's have."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.location = store.location

    def open(self, name: str) -> io.BufferedIOBase:
        folder, _, base = name.rpartition("/")
        return self._store.open(f"{folder}/plan.{base}" if "/plans/" in name else name)

    def folders(self, parent: str) -> Iterable[str]:
        return self._store.folders(parent)

    def files(self, parent: str) -> Iterable[str | Unreadable]:
        return self._store.files(parent)
