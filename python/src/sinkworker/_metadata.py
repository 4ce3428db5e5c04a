"""The rules for a partition's metadata, as a worker applies them."""

import hashlib
import re
from collections.abc import Mapping

from ._encoding import encode_object
from ._errors import TooLargeError
from ._events import Finalized
from ._partition import ID_FIELDS, PartitionID, is_real_time

MAX_BYTES = 256 << 10

_PROVENANCE = ("schema_version", "api_version", "query_hash", "query_signature")
_TEXTS = (*ID_FIELDS, "extracted_at", *_PROVENANCE)
_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]00:00)", re.ASCII)


def encode_end(partition: PartitionID, metadata: Mapping[str, object], rows: int, size: int, digest: str) -> bytes:
    """Return the body of an end message: the extractor's metadata, with what is known of the rows."""
    facts = {"record_count": rows, "payload_bytes": size, "payload_sha256": digest}
    fields = {**facts, **metadata}
    _check_fields(partition, fields)
    for name, fact in facts.items():
        if str(fields[name]).lower() != str(fact):
            raise ValueError(f"{name} is {fields[name]}, but the rows that were written give {fact}")
    if "sink" in fields:
        raise ValueError("the field sink is reserved for the sink's own bookkeeping; rename it or leave it out")
    extracted_at = fields.get("extracted_at")
    if isinstance(extracted_at, str) and not (_UTC.fullmatch(extracted_at) and is_real_time(extracted_at)):
        raise ValueError(
            f"extracted_at {extracted_at[:80]!r} is not a UTC timestamp; "
            "write it like 2024-06-02T04:05:06.789Z, or leave it out"
        )
    body = encode_object({**metadata, **facts})
    if len(body) > MAX_BYTES:
        raise TooLargeError(f"its {len(body)} bytes are past the limit of {MAX_BYTES}; move the bulk into rows")
    return body


def difference(stored: Finalized, end: Mapping[str, object]) -> str | None:
    """Say how a finalized partition differs from the body of an end, if it does in what a retry must agree on."""
    if (stored.record_count, stored.payload_sha256) != (end["record_count"], end["payload_sha256"]):
        return "other rows"
    theirs, ours = _provenance(stored.metadata) or stored.provenance_sha256, _provenance(end)
    names = [name for name in _PROVENANCE if theirs and theirs.get(name) != ours.get(name)]
    return f"another {' and '.join(names)}" if names else None


def _provenance(metadata: Mapping[str, object]) -> dict[str, str]:
    # A worker stores half of a surrogate pair in these fields as U+FFFD.
    texts = {name: re.sub("[\ud800-\udfff]", "\ufffd", str(metadata[name])) for name in _PROVENANCE if name in metadata}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}


def check_stored(partition: PartitionID, metadata: object) -> None:
    """Raise an error unless the content of a metadata.json has all that the contract requires."""
    if not isinstance(metadata, dict):
        raise TypeError("it is not a JSON object")
    _check_fields(partition, metadata, also_required=(*ID_FIELDS, "extracted_at"))


def _check_fields(partition: PartitionID, fields: Mapping[str, object], also_required: tuple[str, ...] = ()) -> None:
    missing = [name for name in (*also_required, "record_count", "schema_version", "api_version") if name not in fields]
    if "query_hash" not in fields and "query_signature" not in fields:
        missing.append("query_hash or query_signature")
    if missing and not partition.is_plan:
        raise ValueError(f"it lacks {', '.join(missing)}")
    identity = partition.fields
    for name, value in fields.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of the field {name!r} must be a string")
        if name in _TEXTS and not (isinstance(value, str) and value):
            raise ValueError(f"{name} is {value!r:.80}; it must be a string that is not empty")
        if name in ("record_count", "payload_bytes") and not (type(value) is int and value >= 0):
            raise ValueError(f"{name} is {value!r:.80}; it must be an int from 0")
        if name == "payload_sha256" and not (isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{64}", value)):
            raise ValueError(f"{name} is {value!r:.80}; it must be a string of 64 hexadecimal digits")
        if name in identity and value != identity[name]:
            raise ValueError(f"{name} is {value!r:.140}, but {identity[name]!r} in the partition's name")
