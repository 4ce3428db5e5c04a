"""The contract's PartitionReader."""

import contextlib
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

import zstandard

from ._errors import DamagedError
from ._metadata import check_stored
from ._partition import PartitionID
from ._store import Store

METADATA = "metadata.json"
PAYLOADS = ("payload.jsonl", "payload.jsonl.gz", "payload.jsonl.zst")


class PartitionReader:
    """Reads one finalized partition, however it is compressed. It needs no closing."""

    def __init__(self, store: Store, partition: PartitionID) -> None:
        self._store = store
        self._path = partition.path
        try:
            with store.open(f"{self._path}/{METADATA}") as file:
                self._metadata = file.read()
        except FileNotFoundError as error:
            raise FileNotFoundError(f"partition {self._path} is missing or unfinished") from error
        try:
            check_stored(partition, self.read_metadata())
        except (TypeError, ValueError) as error:
            raise self._damage(f"{METADATA}: {error}") from None

    def read_metadata(self) -> dict[str, Any]:
        """Return the content of metadata.json, in a copy of the caller's own."""
        metadata: dict[str, Any] = json.loads(self._metadata)
        return metadata

    def iter_payload_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows in the order they were written.

        The count, size and digest are checked after the last row, and a mismatch is DamagedError. So commit a load
        only once the loop has ended.
        """
        count = size = 0
        sha256 = hashlib.sha256()
        with self._open_payload() as lines:
            for line in lines:
                size += len(line)
                sha256.update(line)
                if not line.isspace():  # Other tools may leave blank lines.
                    yield self._parse(line, count)
                    count += 1
        metadata = self.read_metadata()
        for name, found in {"record_count": count, "payload_bytes": size, "payload_sha256": sha256.hexdigest()}.items():
            if name in metadata and str(metadata[name]).lower() != str(found):
                raise self._damage(f"{name} is {metadata[name]}, but the payload gives {found}")

    def _parse(self, line: bytes, index: int) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._damage(f"row {index} is not JSON: {error}") from None
        if not isinstance(row, dict):
            raise self._damage(f"row {index} is not a JSON object")
        return row

    @contextlib.contextmanager
    def _open_payload(self) -> Iterator[Iterable[bytes]]:
        name, file = self._find_payload()
        with file:
            try:
                yield _decompress(name, file)
            except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error, EOFError) as error:
                raise self._damage(f"{name} does not decompress: {error}") from None

    def _find_payload(self) -> tuple[str, io.BufferedIOBase]:
        """Open the payload that the metadata names or, failing that, any."""
        record = self.read_metadata().get("sink")
        named = record.get("payload") if isinstance(record, dict) else None
        for name in sorted(PAYLOADS, key=lambda name: name != named):
            with contextlib.suppress(FileNotFoundError):
                return name, self._store.open(f"{self._path}/{name}")
        raise self._damage(f"{PAYLOADS[0]} is missing")

    def _damage(self, what: str) -> DamagedError:
        return DamagedError(f"partition {self._path} is damaged: {what}")


def _decompress(name: str, file: io.BufferedIOBase) -> Iterable[bytes]:
    if name.endswith(".gz"):
        return gzip.GzipFile(fileobj=file, mode="rb")
    if name.endswith(".zst"):
        stream = zstandard.ZstdDecompressor().stream_reader(cast(IO[bytes], file), read_across_frames=True)
        return io.BufferedReader(cast(io.RawIOBase, stream))
    return file
