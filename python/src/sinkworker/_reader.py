"""The contract's PartitionReader."""

import codecs
import contextlib
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

import zstandard

from ._errors import DamagedError
from ._metadata import check_stored
from ._partition import PartitionID
from ._store import Store, check_present

METADATA = "metadata.json"
PAYLOADS = ("payload.jsonl", "payload.jsonl.gz", "payload.jsonl.zst")
BLOCK_BYTES = 1 << 20


class PartitionReader:
    """Reads one finalized partition, however it is compressed. It needs no closing."""

    def __init__(self, store: Store, partition: PartitionID) -> None:
        self._store = store
        self._path = partition.path
        self._metadata = self._fetch_metadata()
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
        lines = (line for block in self.iter_payload_blocks() for line in io.BytesIO(block))
        return (self._parse(line, index) for index, line in enumerate(lines))

    def iter_payload_blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the rows unparsed, in blocks of about `size` bytes. Each line is a row, and ends with a newline.

        The payload is checked after the last block, as by `iter_payload_rows`.
        """
        if size < 1:
            raise ValueError(f"size is {size}; it must be at least 1")
        metadata = self.read_metadata()
        count = length = 0
        sha256 = hashlib.sha256()
        with self._open_payload() as payload:
            while block := payload.read(size) + payload.readline():
                sha256.update(block)
                rows = block if "sink" in metadata else _tidy(block)
                length += len(block)
                count += rows.count(b"\n")
                if rows:
                    yield rows
        facts = {"record_count": count, "payload_bytes": length, "payload_sha256": sha256.hexdigest()}
        for name, found in facts.items():
            if name in metadata and str(metadata[name]).lower() != str(found):
                raise self._damage(f"{name} is {metadata[name]}, but the payload gives {found}")

    def _fetch_metadata(self) -> bytes:
        try:
            with self._store.open(f"{self._path}/{METADATA}") as file:
                return file.read()
        except FileNotFoundError as error:
            check_present(self._store)
            raise FileNotFoundError(f"partition {self._path} is missing or unfinished") from error

    def _parse(self, line: bytes, index: int) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._damage(f"row {index} is not JSON: {error}") from None
        if not isinstance(row, dict):
            raise self._damage(f"row {index} is not a JSON object")
        return row

    @contextlib.contextmanager
    def _open_payload(self) -> Iterator[io.BufferedIOBase]:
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
        self._fetch_metadata()  # A deletion is no damage.
        raise self._damage(f"{PAYLOADS[0]} is missing")

    def _damage(self, what: str) -> DamagedError:
        return DamagedError(f"partition {self._path} is damaged: {what}")


def _tidy(block: bytes) -> bytes:
    """Mend what only other tools write: a byte order mark, blank lines, CRLF and a last line without its end."""
    lines = (line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n") for line in io.BytesIO(block))
    return b"".join(line + b"\n" for line in lines if line)


def _decompress(name: str, file: io.BufferedIOBase) -> io.BufferedIOBase:
    if name.endswith(".gz"):
        return gzip.GzipFile(fileobj=file, mode="rb")
    if name.endswith(".zst"):
        stream = zstandard.ZstdDecompressor().stream_reader(cast(IO[bytes], file), read_across_frames=True)
        return io.BufferedReader(cast(io.RawIOBase, stream))
    return file
