"""The store's record of what was deleted. A deletion is in it before any file goes, and for good."""

from collections.abc import Iterable

from ._partition import PartitionID
from ._store import Store, Unreadable

_ROOT = "_sinkworker/endings/v1/deletions"


def not_deleted(store: Store, partitions: Iterable[PartitionID]) -> list[PartitionID]:
    """Return those of which it has no record. It lists each run once, and reads only the lists that may name one."""
    by_run: dict[str, dict[str, PartitionID]] = {}
    for partition in partitions:
        key = partition.key
        line = f"{key.source}.{key.customer_id}/{key.query_name}.{key.logical_date}.{partition.run_id}"
        by_run.setdefault(partition.run_id, {})[line] = partition
    for run_id, sought in by_run.items():
        for file in store.files(f"{_ROOT}/{run_id}"):
            if isinstance(file, Unreadable):
                raise file.error
            folder, _, name = file.removeprefix(f"{_ROOT}/{run_id}/").rpartition("/")
            match name.split("."):
                case [_, "deletion"]:
                    sought.pop(f"{folder}.{run_id}", None)
                case [first, last, _, "deleted" | "pruned"] if any(
                    first <= partition.key.customer_id <= last for partition in sought.values()
                ):
                    with store.open(file) as lines:
                        for line in lines.read().decode(errors="replace").splitlines():
                            sought.pop(line, None)
    return [partition for sought in by_run.values() for partition in sought.values()]
