"""Finds the finalized partitions of a selection, and enters only the folders that can hold one."""

import contextlib
import functools
import itertools
from collections.abc import Iterator

from ._errors import DamagedError
from ._partition import ID_FIELDS, PartitionKey, checked_part, is_valid_part
from ._reader import METADATA, PAYLOADS
from ._store import Store, check_present

_OWN_FOLDERS = ("_sinkworker", "_staging")
_LABELS = ("", *(f"{field}=" for field in ID_FIELDS[1:]))
_DATE_LEVEL = ID_FIELDS.index("logical_date")


class Selection:
    """Picks keys by exact values and a range of dates. None picks all."""

    def __init__(
        self,
        source: str | None = None,
        customer_id: str | None = None,
        query_name: str | None = None,
        from_date: str | None = None,
        to_date: str | None = None,
    ) -> None:
        exact = {"source": source, "customer_id": customer_id, "query_name": query_name}
        self.exact = {
            ID_FIELDS.index(name): checked_part(name, part) for name, part in exact.items() if part is not None
        }
        self._first = "0" if from_date is None else checked_part("logical_date", from_date)
        self._last = "9999-12-31" if to_date is None else checked_part("logical_date", to_date)
        if self._first > self._last:
            raise ValueError(f"the dates run from {from_date} back to {to_date}; give the earlier one first")
        self.depth = _DATE_LEVEL if from_date or to_date else max(self.exact, default=0)
        """The last level of folders that it narrows."""

    def __contains__(self, key: PartitionKey) -> bool:
        return not any(itertools.starmap(self.rules_out, enumerate(vars(key).values())))

    def rules_out(self, level: int, part: str | None) -> bool:
        """Report whether it picks nothing with this part. None, for one that cannot be parsed, may be any."""
        if part is None:
            return False
        if level == _DATE_LEVEL:
            return not self._first <= part <= self._last
        return self.exact.get(level, part) != part


def walk(store: Store, selection: Selection, latest: bool) -> Iterator[tuple[PartitionKey, str]]:
    check_present(store)
    misnamed: list[str] = []
    for key, partitions in itertools.groupby(_finalized(store, selection, misnamed), lambda parts: parts[:-1]):
        run_ids = sorted(parts[-1] for parts in partitions)
        for run_id in run_ids[-1:] if latest else run_ids:
            yield PartitionKey(*key), run_id
    check_present(store)  # A volume that went away meanwhile made its folders look empty.
    if misnamed:
        raise DamagedError(
            f"{misnamed[0]!r} has a partition's files under a path that cannot be parsed; "
            "rename it, or move it out of the store. `sinkworker verify` names all such folders"
        )


def _finalized(store: Store, selection: Selection, misnamed: list[str]) -> Iterator[list[str]]:
    """Yield the five parts of each picked partition, and note the first misnamed folder that may be one."""
    for file in _files(store, selection, "", 0):
        *folders, name = file.split("/")
        if name != METADATA and name not in PAYLOADS:
            continue
        parts = list(map(_parse, range(len(ID_FIELDS)), folders))
        if any(map(selection.rules_out, range(selection.depth + 1), parts)):
            continue
        parsed = list(filter(None, parts))
        if len(parsed) < len(ID_FIELDS):
            misnamed[:] = misnamed or ["/".join(folders)]
        elif name == METADATA and len(folders) == len(ID_FIELDS):
            yield parsed


def _files(store: Store, selection: Selection, parent: str, level: int) -> Iterator[str]:
    """Yield the files below `parent` that the selection may pick, and perhaps others."""
    if level > selection.depth:
        yield from store.files(parent)
        return
    names = [_LABELS[level] + selection.exact[level]] if level in selection.exact else list(store.folders(parent))
    picked = [name for name in names if not selection.rules_out(level, _parse(level, name))]
    if level == _DATE_LEVEL and picked and 10 * len(picked) >= len(names):
        # On S3, one listing of all dates takes fewer requests than one for each.
        yield from store.files(parent)
        return
    for name in picked:
        folder = f"{parent}/{name}" if parent else name
        if _parse(level, name):
            yield from _files(store, selection, folder, level + 1)
        elif folder not in _OWN_FOLDERS:
            with contextlib.suppress(PermissionError):  # As for a volume's lost+found.
                yield from store.files(folder)


@functools.lru_cache(8192)
def _parse(level: int, folder: str) -> str | None:
    """Return the part of an identity that a folder's name holds, if it is one."""
    part = folder.removeprefix(_LABELS[level])
    return part if folder.startswith(_LABELS[level]) and is_valid_part(ID_FIELDS[level], part) else None
