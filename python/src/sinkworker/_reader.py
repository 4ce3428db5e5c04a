"""The contract's PartitionReader."""

import codecs
import contextlib
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

import msgspec
import zstandard

from ._errors import DamagedError
from ._metadata import check_stored
from ._partition import PartitionID
from ._store import Store, check_present

METADATA = "metadata.json"
PAYLOADS = ("payload.jsonl", "payload.jsonl.gz", "payload.jsonl.zst")
BLOCK_BYTES = 1 << 20
_PARSED_BYTES = 64 << 10  # So few rows at a time stay in the processor's cache.
_DECODER = msgspec.json.Decoder(dict[str, Any])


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
        record = self.read_metadata().get("sink")
        self._record = record if isinstance(record, dict) else {}
        """What a worker noted. Only a worker's has a cursor."""

    def read_metadata(self) -> dict[str, Any]:
        """Return the content of metadata.json, in a copy of the caller's own."""
        metadata: dict[str, Any] = json.loads(self._metadata)
        return metadata

    def iter_payload_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows in the order they were written.

        The count, size and digest are checked after the last row, and a mismatch is DamagedError. So commit a load
        only once the loop has ended.
        """
        for block, indexes in self._blocks(_PARSED_BYTES):
            yield from self._parse_block(block, indexes)

    def iter_payload_blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the rows unparsed, in blocks of about `size` bytes. Each line is a row, and ends with a newline.

        The payload is checked after the last block, as by `iter_payload_rows`. If it has no digest, each row is parsed.
        """
        if size < 1:
            raise ValueError(f"size is {size}; it must be at least 1")
        has_digest = "payload_sha256" in self.read_metadata()
        for block, indexes in self._blocks(size):
            if not has_digest:
                list(self._parse_block(block, indexes))
            yield block

    def _blocks(self, size: int) -> Iterator[tuple[bytes, range]]:
        """Yield blocks of rows, each with the indexes of its rows."""
        metadata = self.read_metadata()
        count = length = 0
        sha256 = hashlib.sha256()
        with self._open_payload() as payload:
            while block := payload.read(size) + payload.readline():
                sha256.update(block)
                rows = block if "cursor" in self._record else _tidy(block)
                length += len(block)
                indexes = range(count, count + occurrences(b"\n", rows))
                count = indexes.stop
                if indexes:
                    yield rows, indexes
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

    def _parse_block(self, block: bytes, indexes: range) -> Iterable[dict[str, Any]]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            if not _may_have_huge_number(block) and len(rows := _DECODER.decode_lines(block)) == len(indexes):
                return rows
        # json takes more than msgspec, such as half of a surrogate pair, and says which row is at fault.
        return map(self._parse, io.BytesIO(block), indexes)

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
        named = self._record.get("payload")
        for name in sorted(PAYLOADS, key=lambda name: name != named):
            with contextlib.suppress(FileNotFoundError):
                return name, self._store.open(f"{self._path}/{name}")
        self._fetch_metadata()  # A deletion is no damage.
        raise self._damage(f"{PAYLOADS[0]} is missing")

    def _damage(self, what: str) -> DamagedError:
        return damage(self._path, what)


def damage(path: str, what: str) -> DamagedError:
    return DamagedError(f"partition {path} is damaged: {what}")


def occurrences(byte: bytes, block: bytes) -> int:
    """Count a rare byte, in a third of the time that `bytes.count` takes."""
    return len(block) - len(block.replace(byte, b""))


def _may_have_huge_number(block: bytes) -> bool:
    """msgspec reads only five digits of an exponent, which matters to numbers of over 9,000 digits.

    Such a number covers two of these samples, and has one point at most.
    """
    return any(block[at : at + 64].isdigit() for at in range(0, len(block), 4096))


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
