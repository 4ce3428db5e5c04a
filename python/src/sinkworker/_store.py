"""Where finalized partitions are read from. Names are relative to the store's root, with / between their parts."""

import io
from pathlib import Path
from typing import Protocol

from ._errors import SettingsError
from ._settings import BucketSettings, FolderSettings


class Store(Protocol):
    """Its failures are OSError. Only a missing file is FileNotFoundError."""

    def open(self, name: str) -> io.BufferedIOBase: ...

    def folders_with(self, parent: str, file: str) -> list[str]:
        """Return the names of the folders in `parent` that hold `file`."""


class Folder:
    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def open(self, name: str) -> io.BufferedIOBase:
        return (self._root / name).open("rb")

    def folders_with(self, parent: str, file: str) -> list[str]:
        try:
            entries = list((self._root / parent).iterdir())
        except FileNotFoundError:
            return []
        return [entry.name for entry in entries if _exists(entry / file)]


def _exists(path: Path) -> bool:
    """Unlike Path.exists, never take a folder that cannot be read for an empty one."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def open_store(settings: FolderSettings | BucketSettings) -> Store:
    if isinstance(settings, FolderSettings):
        return Folder(settings.root)
    try:
        from ._bucket import Bucket
    except ModuleNotFoundError as error:
        raise SettingsError("reading with RAW_SINK=object needs boto3; install sinkworker with its extra s3") from error
    return Bucket(settings)
