"""Where finalized partitions are read from. Names are relative to the store's root, with / between their parts."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from ._errors import MissingExtraError
from ._settings import BucketSettings, FolderSettings

ID_FILE = "_sinkworker/store.json"


class NoStoreError(OSError):
    """The settings lead to no store: none is there, or it does not know the keys."""


class Unreadable(NamedTuple):
    """Stands in a listing for a folder that cannot be listed, while others may be."""

    folder: str
    error: OSError


class Store(Protocol):
    """Its failures are OSError. Only a missing file is FileNotFoundError, and a missing folder is an empty one."""

    location: str

    def open(self, name: str) -> io.BufferedIOBase: ...

    def folders(self, parent: str) -> Iterable[str]:
        """List the folders in `parent`, which is "" for the root, by their own names."""

    def files(self, parent: str) -> Iterable[str | Unreadable]:
        """List the files anywhere below `parent`, by their whole names. Those of a folder come together."""


class Folder:
    def __init__(self, root: str) -> None:
        self.location = root

    def open(self, name: str) -> io.BufferedIOBase:
        return open(f"{self.location}/{name}", "rb")

    def folders(self, parent: str) -> Iterable[str]:
        return [name for name, is_folder in self._entries(parent) if is_folder]

    def files(self, parent: str) -> Iterator[str | Unreadable]:
        try:
            entries = self._entries(parent)
        except OSError as error:
            yield Unreadable(parent, error)
            return
        for name, is_folder in entries:
            if is_folder:
                yield from self.files(f"{parent}/{name}")
            else:
                yield f"{parent}/{name}"

    def _entries(self, parent: str) -> list[tuple[str, bool]]:
        """Return a folder's names in order, each with whether it is a folder's. A broken link may be one."""
        try:
            with os.scandir(f"{self.location}/{parent}") as entries:
                return sorted((e.name, e.is_dir() or (e.is_symlink() and not e.is_file())) for e in entries)
        except FileNotFoundError:
            for above in (Path(parent), *Path(parent).parents):
                if (link := self.location / above).is_symlink() and not link.exists():
                    raise OSError(f"the link {link} leads nowhere; mount its volume, or remove it") from None
            return []


def check_present(store: Store) -> None:
    """Raise NoStoreError unless a worker has started on the store, or another tool has put partitions in it.

    A missing root, a bare mount point and a wrong prefix would otherwise pass for a store that lacks a partition.
    """
    with contextlib.suppress(FileNotFoundError, PermissionError):
        store.open(ID_FILE).close()
        return
    for source in store.folders(""):
        with contextlib.suppress(PermissionError):  # As for a volume's lost+found.
            if any(name.startswith("customer_id=") for name in store.folders(source)):
                return
    raise NoStoreError(
        f"there is no store in {store.location}; check RAW_SINK_ROOT or RAW_SINK_PREFIX, "
        "the current folder and the volume, or start a worker there"
    )


def open_store(settings: FolderSettings | BucketSettings) -> Store:
    if isinstance(settings, FolderSettings):
        return Folder(settings.root)
    try:
        from ._bucket import Bucket
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            "reading with RAW_SINK=object needs boto3; install sinkworker with its extra s3"
        ) from error
    return Bucket(settings)
