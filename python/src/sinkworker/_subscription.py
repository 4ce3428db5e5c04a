"""A loader's settings."""

from dataclasses import KW_ONLY, dataclass

from ._partition import KEY_FIELDS, checked_part
from ._settings import is_token


@dataclass(frozen=True)
class Subscription:
    """A loader's durable interest in finalized partitions.

    Each of the four parts of a key that is given picks the partitions that have it. A name keeps the choice that it was
    first used with.
    """

    name: str
    """The broker remembers under it what has been handled. Replicas that use one name share the events, and a new name
    starts from the oldest event that is kept."""
    _: KW_ONLY
    source: str | None = None
    customer_id: str | None = None
    query_name: str | None = None
    logical_date: str | None = None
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
        filter_subject(self)


def filter_subject(subscription: Subscription) -> str:
    parts = {field: getattr(subscription, field) for field in KEY_FIELDS}
    tokens = ("*" if value is None else checked_part(field, value) for field, value in parts.items())
    return f"partition.finalized.{'.'.join(tokens)}.>"
