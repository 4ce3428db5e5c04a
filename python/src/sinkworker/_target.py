"""What a mirror asks of the place that it keeps equal to the store."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

from ._partition import PartitionKey
from ._reader import PartitionReader


class Target(Protocol):
    """Holds one run of each key. A mirror calls it only on the thread that called `mirror`."""

    def holdings(self) -> Mapping[PartitionKey, str]:
        """Return the run ID that it has of each key."""

    def replace(self, key: PartitionKey, run_id: str, reader: PartitionReader) -> None:
        """Make these the key's rows, or raise and change nothing. The reader raises for damage after its last row."""

    def remove(self, key: PartitionKey) -> None:
        """Drop the key and its rows."""


@runtime_checkable
class SharedTarget(Target, Protocol):
    """A target that knows its store, and that several mirrors may keep at once."""

    def remember_store(self, store_id: str) -> None:
        """Keep the first ID that it is given, and raise SettingsError for any other.

        Its runs are then known to be that store's, so a mirror takes one away only if the store records its deletion.
        """

    def lock_keys(self, keys: Sequence[PartitionKey]) -> contextlib.AbstractContextManager[Mapping[PartitionKey, str]]:
        """Keep other mirrors from these keys, and then give its holdings of them.

        The mirror looks in the store, and calls `replace` and `remove`, inside the block. Those may take effect
        together at its end.
        """


class SoleTarget:
    """Stands for a plain target. One mirror alone changes that, so its holdings need not be fetched for each event."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._held: dict[PartitionKey, str] = {}
        self._in_doubt = True

    def holdings(self) -> Mapping[PartitionKey, str]:
        self._held = dict(self._target.holdings())
        self._in_doubt = False
        return self._held

    def replace(self, key: PartitionKey, run_id: str, reader: PartitionReader) -> None:
        self._target.replace(key, run_id, reader)
        self._held[key] = run_id

    def remove(self, key: PartitionKey) -> None:
        self._target.remove(key)
        del self._held[key]

    def remember_store(self, store_id: str) -> None:
        if hasattr(self._target, "remember_store"):
            self._target.remember_store(store_id)

    @contextlib.contextmanager
    def lock_keys(self, keys: Sequence[PartitionKey]) -> Iterator[Mapping[PartitionKey, str]]:
        held = self.holdings() if self._in_doubt else self._held
        self._in_doubt = True  # A call that fails may have taken effect.
        yield held
        self._in_doubt = False
