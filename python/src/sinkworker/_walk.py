"""Finds the finalized partitions of a selection, and enters only the folders that can hold one."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ._errors import DamagedError
from ._partition import ID_FIELDS, KEY_FIELDS, PartitionKey, checked_part, is_valid_part
from ._reader import METADATA, PAYLOADS
from ._store import Store, Unreadable, check_present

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
        self._first = "0" if from_date is None else checked_part("from_date", from_date)
        self._last = "9999-12-31" if to_date is None else checked_part("to_date", to_date)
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


class _Sighting(NamedTuple):
    """A finalized partition or, with an error, a folder that may be or hold one."""

    parts: list[str]
    error: OSError | DamagedError | None = None


def walk(store: Store, selection: Selection, latest: bool) -> Iterator[tuple[PartitionKey, str]]:
    check_present(store)
    first_error = None
    for key, group in itertools.groupby(_sightings(store, selection), lambda seen: seen.parts[: len(KEY_FIELDS)]):
        sightings = list(group)
        error = next((seen.error for seen in sightings if seen.error), None)
        first_error = first_error or error
        run_ids = sorted(seen.parts[-1] for seen in sightings if not seen.error)
        if latest:
            run_ids = [] if error else run_ids[-1:]  # The folder at fault may be the latest run's.
        for run_id in run_ids:
            yield PartitionKey(*key), run_id
    check_present(store)  # A volume that went away meanwhile made its folders look empty.
    if first_error:
        raise first_error


def _sightings(store: Store, selection: Selection) -> Iterator[_Sighting]:
    for file in _files(store, selection, "", 0):
        if isinstance(file, Unreadable):
            folders, name = file.folder.split("/"), None
        else:
            *folders, name = file.split("/")
            if name != METADATA and name not in PAYLOADS:
                continue
        parts = list(map(_parse, range(len(ID_FIELDS)), folders))
        if any(map(selection.rules_out, range(selection.depth + 1), parts)):
            continue
        parsed = list(filter(None, parts))
        if isinstance(file, Unreadable):
            if len(parsed) == len(folders):  # Any other, such as a volume's lost+found, is not the store's.
                yield _Sighting(parsed, file.error)
        elif len(parsed) < len(ID_FIELDS):
            yield _Sighting(parsed, _misnamed("/".join(folders)))
        elif name == METADATA and len(folders) == len(ID_FIELDS):
            yield _Sighting(parsed)


def _misnamed(folder: str) -> DamagedError:
    return DamagedError(
        f"{folder!r} has a partition's files under a path that cannot be parsed; "
        "rename it, or move it out of the store. `sinkworker verify` names all such folders"
    )


def _files(store: Store, selection: Selection, parent: str, level: int) -> Iterator[str | Unreadable]:
    """Yield the files below `parent` that the selection may pick, and perhaps others."""
    if level > selection.depth:
        yield from store.files(parent)
        return
    try:
        names = [_LABELS[level] + selection.exact[level]] if level in selection.exact else list(store.folders(parent))
    except PermissionError as error:
        if not parent:
            raise
        yield Unreadable(parent, error)
        return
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
            yield from store.files(folder)


@functools.lru_cache(8192)
def _parse(level: int, folder: str) -> str | None:
    """Return the part of an identity that a folder's name holds, if it is one."""
    part = folder.removeprefix(_LABELS[level])
    return part if folder.startswith(_LABELS[level]) and is_valid_part(ID_FIELDS[level], part) else None
