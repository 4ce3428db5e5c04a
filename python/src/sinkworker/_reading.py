"""The half of a sink that reads. It needs a store, and no broker."""

import abc
import concurrent.futures.thread  # noqa: F401  pyarrow needs it later, and a thread that outlives the main one cannot import it.
import json
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._errors import DamagedError, MissingExtraError
from ._partition import KeyLike, PartitionID, PartitionKey, checked_key, is_valid_part, key_path
from ._reader import METADATA, PartitionReader
from ._store import ID_FILE, Store, Unreadable, check_present
from ._walk import Selection, walk

if TYPE_CHECKING:
    import pyarrow

log = logging.getLogger("sinkworker")


class Reading(abc.ABC):
    """Where there is no store, as on a bare mount point, these methods raise OSError rather than find nothing."""

    def open_partition(self, partition_key: KeyLike, run_id: str) -> PartitionReader:
        """Return a reader of a finalized partition. Only a missing or unfinished one is FileNotFoundError."""
        return PartitionReader(self._store(), PartitionID.checked(partition_key, run_id))

    def list_partitions(self, partition_key: KeyLike) -> list[str]:
        """Return the run IDs of a key's finalized partitions, oldest first."""
        folder = key_path(checked_key(partition_key))
        run_ids = []
        for file in self._store().files(folder):
            if isinstance(file, Unreadable):
                raise file.error
            run_id, _, name = file.removeprefix(f"{folder}/run_id=").partition("/")
            if name == METADATA and is_valid_part("run_id", run_id):
                run_ids.append(run_id)
        if not run_ids:
            check_present(self._store())
        return sorted(run_ids)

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
        It goes on past a folder that cannot be listed or is misnamed, and at the end raises OSError or DamagedError.
        """
        return walk(self._store(), Selection(source, customer_id, query_name, from_date, to_date), latest)

    def read_arrow(
        self,
        *,
        source: str | None = None,
        customer_id: str | None = None,
        query_name: str | None = None,
        from_date: str | None = None,
        to_date: str | None = None,
    ) -> "pyarrow.RecordBatchReader":
        """Return the rows of each selected key's latest run, as a stream that can be read once.

        This call reads and checks them all, to choose types that change no value. The stream reads them again, and
        fails if a partition has been deleted or damaged since. It needs the extra `arrow`.
        """
        try:
            from ._arrow.stream import read
        except ModuleNotFoundError as error:
            raise MissingExtraError("read_arrow needs pyarrow; install sinkworker with its extra arrow") from error
        parts = {
            "source": source,
            "customer_id": customer_id,
            "query_name": query_name,
            "from_date": from_date,
            "to_date": to_date,
        }
        partitions = [PartitionID(key, run_id) for key, run_id in walk(self._store(), Selection(**parts), latest=True)]
        if not partitions:
            selected = "".join(f" {name}={part}" for name, part in parts.items() if part)
            log.warning("%s has no partition%s", self._store().location, selected and f" with{selected}")
        return read(self._store(), partitions)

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
