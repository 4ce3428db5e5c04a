"""What can go wrong. A bad argument is a plain TypeError or ValueError.

A task queue rebuilds an exception from its `args`, which it may have kept as JSON. So those are strings, numbers and
lists.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple

from ._partition import PartitionKey, key_path


class Error(Exception):
    """The base of this package's exceptions."""


class SettingsError(Error):
    """A variable is wrong, or the broker refuses what it asks for. Trying again would not help."""


class MissingExtraError(SettingsError):
    """The package was installed without an extra that a call needs."""


class UnavailableError(Error):
    """The broker was away, or its stream full, until the timeout. Nothing is lost, and the call can be repeated."""


class NoVerdictError(Error):
    """The whole partition is queued, and the timeout came before a worker's answer. A worker will still take it up."""


class WriterClosedError(Error, RuntimeError):
    """The writer has been finalized or aborted, or belongs to another process."""


class TooLargeError(Error, ValueError):
    """A row or the metadata is past a limit."""


class DamagedError(Error):
    """A partition's files disagree with its metadata."""


class RejectedError(Error, RuntimeError):
    """A worker refused to finalize a partition, or to take a plan.

    `reason` is one of the protocol's, such as "already_finalized". `detail` names the cause and the remedy, and
    `next_offset` is the number of gapless rows that the worker holds.
    """

    def __init__(self, path: str, reason: str, detail: str, next_offset: int) -> None:
        super().__init__(path, reason, detail, next_offset)
        self.path = path
        self.reason = reason
        self.detail = detail
        self.next_offset = next_offset

    def __str__(self) -> str:
        if self.path.startswith("_"):
            return f"the plan of run {self.path.rpartition('/')[2]} was rejected ({self.reason}): {self.detail}"
        return f"partition {self.path} was rejected ({self.reason}): {self.detail}"


class IncompleteError(Error):
    """The timeout came before all the awaited partitions. `missing` has the keys of those that are not finalized."""

    def __init__(self, run_id: str, missing: Iterable[PartitionKey | Sequence[str]]) -> None:
        self.run_id = run_id
        self.missing = [key if isinstance(key, PartitionKey) else PartitionKey(*key) for key in missing]
        super().__init__(run_id, [astuple(key) for key in self.missing])

    def __str__(self) -> str:
        shown = ", ".join(key_path(key) for key in self.missing[:5])
        more = f", and {len(self.missing) - 5} more" if len(self.missing) > 5 else ""
        return f"run {self.run_id} lacks {shown}{more}"


class NoPlanError(Error, LookupError):
    """A run has no plan, or not yet."""


class WithdrawnError(Error):
    """A run's plan was given up, so it will never be complete."""


class PermanentError(Exception):
    """A loader's handler raises this if trying again will not help. The event is then set aside."""
