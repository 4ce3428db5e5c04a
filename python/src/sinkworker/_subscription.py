"""A loader's settings."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from ._partition import KEY_FIELDS, checked_part
from ._settings import is_token


@dataclass(frozen=True)
class Subscription:
    """A loader's durable interest in events. It hears of each at least once, however long it has been away.

    Each of the four parts of a key that is given picks the partitions that have it. A name keeps the choice that it was
    first used with.
    """

    name: str
    """The broker remembers under it what has been handled. Programs that use one name share its events, so each
    destination needs a name of its own."""
    _: KW_ONLY
    source: str | None = None
    customer_id: str | None = None
    query_name: str | None = None
    logical_date: str | None = None
    pipeline: str | None = None
    """Picks the runs for `on_completed`. It has no bearing on partitions."""
    start: Literal["all", "latest", "now"] = "all"
    """Where a new name begins: with all that is stored, with each key's latest run, or with what comes from now on."""
    concurrency: int = 1
    """How many events this process handles at once."""
    ack_wait: float = 30
    """Seconds from a replica's death until its events go to another. It does not limit a handler's time, and is fixed
    when the name is first used."""
    retry_delay: float = 1
    """Seconds to wait after a handler's first failure. It doubles with each further one, up to five minutes."""
    max_tries: int | None = None
    """How many deliveries an event gets before it is set aside. One that a crash or a shutdown cut short counts too."""

    def __post_init__(self) -> None:
        if not is_token(self.name):
            raise ValueError(f"the name {self.name!r} is empty, or holds white space or one of . * > / \\")
        for setting in ("concurrency", "ack_wait", "retry_delay", "max_tries"):
            value = getattr(self, setting)
            if value is not None and value <= 0:
                raise ValueError(f"{setting} is {value}; it must be more than 0")
        if self.start not in ("all", "latest", "now"):
            raise ValueError(f"start is {self.start!r}; it must be 'all', 'latest' or 'now'")
        if self.pipeline is not None and not is_token(self.pipeline):
            raise ValueError(f"the pipeline {self.pipeline!r} is empty, or holds white space or one of . * > / \\")
        partition_filter(self, "finalized")
        for setting in ("name", "pipeline"):
            if text := getattr(self, setting):
                object.__setattr__(self, setting, str.__str__(text))  # An enum's member would be formatted as its name.


def partition_filter(subscription: Subscription, kind: str) -> str:
    parts = {field: getattr(subscription, field) for field in KEY_FIELDS}
    tokens = ("*" if value is None else checked_part(field, value) for field, value in parts.items())
    return f"partition.{kind}.{'.'.join(tokens)}.>"
