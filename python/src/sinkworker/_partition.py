"""A partition's identity, and the path and subject that follow from it."""

import re
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Protocol

KEY_FIELDS = ("source", "customer_id", "query_name", "logical_date")
ID_FIELDS = (*KEY_FIELDS, "run_id")


class KeyLike(Protocol):
    """Any object with the four attributes of a key."""

    @property
    def source(self) -> str: ...
    @property
    def customer_id(self) -> str: ...
    @property
    def query_name(self) -> str: ...
    @property
    def logical_date(self) -> str: ...


@dataclass(frozen=True)
class PartitionKey:
    """Names a logical partition: one slice of data, whichever run fetched it."""

    source: str
    customer_id: str
    query_name: str
    logical_date: str


PLAN_KEY = PartitionKey("_plan", "_", "_", "_")
"""The key under which a run's plan travels. No partition can have it."""


def new_run_id() -> str:
    """Return the run ID for this instant, such as 2024-06-02T04:05:06.789Z."""
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class PartitionID:
    """A key and a run ID that are safe in a path and in a subject."""

    key: PartitionKey
    run_id: str

    @classmethod
    def checked(cls, key: KeyLike, run_id: str) -> "PartitionID":
        return cls(checked_key(key), checked_part("run_id", run_id))

    @property
    def fields(self) -> dict[str, str]:
        return {**vars(self.key), "run_id": self.run_id}

    @property
    def is_plan(self) -> bool:
        return self.key == PLAN_KEY

    @property
    def path(self) -> str:
        if self.is_plan:
            return f"_sinkworker/plans/v1/{self.run_id}"
        return f"{key_path(self.key)}/run_id={self.run_id}"

    @property
    def tokens(self) -> str:
        """The five parts, as subjects have them."""
        return ".".join(self.fields.values())


def checked_key(key: KeyLike) -> PartitionKey:
    return PartitionKey(*map(checked_part, KEY_FIELDS, parts_of(key)))


def parts_of(key: KeyLike) -> list[object]:
    try:
        return [getattr(key, field) for field in KEY_FIELDS]
    except AttributeError as error:
        advice = f"pass PartitionKey({', '.join(KEY_FIELDS)}), or an object with those attributes"
        raise TypeError(f"the key is of type {type(key).__name__}; {advice}") from error


def key_path(key: PartitionKey) -> str:
    return f"{key.source}/customer_id={key.customer_id}/query_name={key.query_name}/logical_date={key.logical_date}"


_NAME = (r"[A-Za-z0-9][\w-]{0,127}", "use 1 to 128 letters, digits, _ and -, starting with a letter or digit")
_DATE = (r"\d{4}-\d\d-\d\d", "write a real date as YYYY-MM-DD")
_RULES = {
    "source": _NAME,
    "customer_id": (r"\w{1,64}", "use 1 to 64 letters, digits and _, with no hyphens"),
    "query_name": _NAME,
    "pipeline": _NAME,
    "logical_date": _DATE,
    "from_date": _DATE,
    "to_date": _DATE,
    "run_id": (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", "write a real UTC instant as YYYY-MM-DDTHH:MM:SS.mmmZ"),
}


def checked_part(field: str, value: object) -> str:
    """Return one part of an identity as a plain string, or raise an error that names it."""
    if not isinstance(value, str):
        raise TypeError(f"{field} is of type {type(value).__name__}; pass a string")
    if not is_valid_part(field, value):
        raise ValueError(f"{field} {value[:140]!r} is invalid; {_RULES[field][1]}")
    return str.__str__(value)  # A member of an enum would be formatted as its name.


def is_valid_part(field: str, value: str) -> bool:
    if not re.fullmatch(_RULES[field][0], value, re.ASCII):
        return False
    return not field.endswith(("_date", "run_id")) or is_real_time(value)


def is_real_time(text: str) -> bool:
    """Report whether the calendar has the date, or date and time, with which an ISO 8601 text starts."""
    year, month, day, hour, minute, second = map(int, [*re.findall(r"\d+", text), 0, 0, 0][:6])
    try:
        datetime(year, month, day, hour, minute, second)
    except ValueError:
        return False
    return True
