"""The events that workers publish."""

import json
import logging
import re
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, TypeVar

from ._partition import KEY_FIELDS, PartitionID, PartitionKey

log = logging.getLogger("sinkworker")

STREAM = "RAW_EVENTS"


@dataclass(frozen=True)
class Finalized:
    """Announces a partition. The size and the digest are of the uncompressed payload."""

    key: PartitionKey
    run_id: str
    attempt: int
    path: str
    record_count: int
    payload_bytes: int
    payload_sha256: str
    payload_uri: str
    metadata_uri: str
    metadata: dict[str, Any]
    """The content of metadata.json, or empty if that is too large for an event or more than Python can parse."""
    provenance_sha256: dict[str, str] = field(default_factory=dict, kw_only=True)
    """If `metadata` is empty, the digests of those of its fields that a retry must agree on."""


@dataclass(frozen=True)
class Delivery(Finalized):
    """A finalized event as a loader gets it."""

    deliveries: int
    """How often it has been delivered, this time included."""


@dataclass(frozen=True)
class Deletion:
    """Announces that a partition is gone. It may never have been finalized."""

    key: PartitionKey
    run_id: str
    path: str
    reason: str
    deleted_by: str
    deleted_at: datetime
    latest_run_id: str | None
    """The latest run that its key had left when the event was sent."""
    pruned_for: str | None
    """If it was pruned, the run that had superseded it."""
    deliveries: int


@dataclass(frozen=True)
class Completion:
    """Announces that a run has met each of the `planned` keys: some perhaps by a later run, or by their deletion."""

    run_id: str
    pipeline: str
    planned: int
    repaired: int
    deleted: int
    rows: int
    planned_at: datetime
    completed_at: datetime
    deliveries: int


Event = Delivery | Deletion | Completion
"""What a loader's handlers get."""


@dataclass(frozen=True)
class Rejected:
    """Announces that a worker refused the message at `sequence`, which is of the kind `message`."""

    attempt: int
    reason: str
    detail: str
    next_offset: int
    message: str
    sequence: int


def partition_of(event: Finalized | Deletion) -> PartitionID:
    return PartitionID(event.key, event.run_id)


def subject_of(event: Event) -> str:
    if isinstance(event, Completion):
        return f"run.completed.{event.pipeline}.{event.run_id}"
    return f"partition.{'deleted' if isinstance(event, Deletion) else 'finalized'}.{partition_of(event).tokens}"


def name_of(event: Event) -> str:
    """Return what stands for an event in the log, and among those that are set aside."""
    return subject_of(event) if isinstance(event, Completion) else event.path


_Data = TypeVar("_Data", Finalized, Rejected, Delivery, Deletion, Completion)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
_FIELDS = {kind: [f.name for f in fields(kind)] for kind in (Finalized, Rejected, Delivery, Deletion, Completion)}


def parse_event(body: bytes) -> Finalized | Rejected | None:
    """Return None for any other message, since a later release may have more types of event."""
    try:
        kind, data = _load(body)
        if kind == "partition.finalized":
            return _make(Finalized, data)
        if kind in ("partition.rejected", "run.rejected"):
            return _make(Rejected, data)
    except _MALFORMED:
        pass
    return None


def parse_delivery(body: bytes, deliveries: int) -> Event | None:
    """Return None for a message that is for no handler."""
    try:
        kind, data = _load(body)
        data["deliveries"] = deliveries
        if kind == "partition.finalized":
            return _make(Delivery, data)
        if kind == "partition.deleted":
            return _make(Deletion, _with_times(data, "deleted_at"))
        if kind == "run.completed":
            return _make(Completion, _with_times(data, "planned_at", "completed_at"))
    except _MALFORMED:
        pass
    return None


def _load(body: bytes) -> tuple[str, dict[str, Any]]:
    """Return an event's type and its data, with the fields that it may leave out."""
    try:
        event = json.loads(body)
    except (ValueError, RecursionError) as error:
        # Metadata may nest deeper than Python's stack, or have longer numbers than its int reads. It comes last.
        event = json.loads(body.partition(b',"metadata":')[0] + b',"metadata":{}}}')
        log.warning("the event of %s comes without its metadata: %s", event["subject"], error)
    data = {"provenance_sha256": {}, "message": "", "latest_run_id": None, "pruned_for": None, **event["data"]}
    return event["type"], data


def _make(kind: type[_Data], data: dict[str, Any]) -> _Data:
    if "key" in _FIELDS[kind]:
        data["key"] = PartitionKey(*(data[name] for name in KEY_FIELDS))
    return kind(**{name: data[name] for name in _FIELDS[kind]})


def _with_times(data: dict[str, Any], *names: str) -> dict[str, Any]:
    for name in names:
        # Python 3.10 reads neither a Z, nor a fraction of other than three or six digits.
        text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], data[name])
        data[name] = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return data
