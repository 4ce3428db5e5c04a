"""The half of a sink that reads. It needs a store, and no broker."""

import abc
import json
from collections.abc import Iterator

from ._errors import DamagedError
from ._partition import KeyLike, PartitionID, PartitionKey, checked_key, is_valid_part, key_path
from ._reader import METADATA, PartitionReader
from ._store import ID_FILE, Store, check_present
from ._walk import Selection, walk


class Reading(abc.ABC):
    """Where there is no store, as on a bare mount point, these methods raise OSError rather than find nothing."""

    def open_partition(self, partition_key: KeyLike, run_id: str) -> PartitionReader:
        """Return a reader of a finalized partition. Only a missing or unfinished one is FileNotFoundError."""
        return PartitionReader(self._store(), PartitionID.checked(partition_key, run_id))

    def list_partitions(self, partition_key: KeyLike) -> list[str]:
        """Return the run IDs of a key's finalized partitions, oldest first."""
        folder = key_path(checked_key(partition_key))
        names = (file.removeprefix(f"{folder}/run_id=").partition("/") for file in self._store().files(folder))
        run_ids = sorted(run_id for run_id, _, name in names if name == METADATA and is_valid_part("run_id", run_id))
        if not run_ids:
            check_present(self._store())
        return run_ids

    def walk(
        self,
        *,
        source: str | None = None,
        customer_id: str | None = None,
        query_name: str | None = None,
        from_date: str | None = None,
        to_date: str | None = None,
        latest: bool = False,
    ) -> Iterator[tuple[PartitionKey, str]]:
        """Yield the key and run ID of each selected finalized partition, a key's runs together and oldest first.

        The dates are the first and the last to include. With `latest`, it yields only each key's highest run ID.
        A listing that fails is OSError. After all else, a partition's files in a misnamed folder are DamagedError.
        """
        return walk(self._store(), Selection(source, customer_id, query_name, from_date, to_date), latest)

    def store_id(self) -> str | None:
        """Return the ID that the first worker gave the store, or None if only other tools have written to it."""
        try:
            with self._store().open(ID_FILE) as file:
                content = json.load(file)
        except FileNotFoundError:
            check_present(self._store())
            return None
        except ValueError:
            content = None
        match content:
            case {"id": str(store_id)} if store_id:
                return store_id
        raise DamagedError(f"{ID_FILE} in {self._store().location} is damaged; restore it, or start a worker there")

    @abc.abstractmethod
    def _store(self) -> Store: ...
