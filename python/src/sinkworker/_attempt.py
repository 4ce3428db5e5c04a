"""Turns one attempt's rows into messages: it numbers, batches, compresses and hashes them. It does no I/O."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

import zstandard

from ._encoding import about, encode_object
from ._errors import TooLargeError
from ._metadata import encode_end
from ._partition import PartitionID

MAX_ATTEMPT = 2**53 - 1
MAX_INFLATED = 16 << 20
_WORTH_COMPRESSING = 1 << 10


@dataclass(frozen=True)
class Message:
    partition: PartitionID
    kind: str
    headers: dict[str, str]
    body: bytes

    @property
    def subject(self) -> str:
        return f"raw.{self.partition.tokens}.{self.kind}"

    @property
    def attempt(self) -> int:
        return int(self.headers["Raw-Attempt"])

    @property
    def size(self) -> int:
        """What counts towards the broker's max_payload."""
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        return len(f"NATS/1.0\r\n{header_lines}\r\n".encode()) + len(self.body)


_last_attempt = 0


def next_attempt() -> int:
    """Return Unix milliseconds, but never the same twice. Only an event loop's thread calls it."""
    global _last_attempt
    _last_attempt = max(_last_attempt + 1, time.time_ns() // 1_000_000)
    return _last_attempt


class Attempt:
    """Rows gather in a batch. A full batch becomes the message `unsent`, until the caller has sent that."""

    def __init__(self, partition: PartitionID, number: int, max_payload: int, headers: Mapping[str, str]) -> None:
        self.partition = partition
        self.unsent: Message | None = None
        self._headers = {"Raw-Attempt": str(number), **headers}
        self._max_payload = max_payload
        self._batch_limit = min(max_payload // 2, MAX_INFLATED)
        self._batch: list[bytes] = []
        self._room = self._batch_limit
        # These three describe the rows before the batch.
        self._offset = 0
        self._size = 0
        self._sha256 = hashlib.sha256()

    @property
    def rows(self) -> int:
        return self._offset + len(self._batch)

    @property
    def digest(self) -> str:
        sha256 = self._sha256.copy()
        sha256.update(_join(self._batch))
        return sha256.hexdigest()

    def add(self, row: Mapping[str, object]) -> bool:
        """Add a row to the batch, or return False if the batch has to be sent first."""
        try:
            line = encode_object(row)
            if len(line) >= self._room:
                if self._batch:
                    return False
                self._rows_message(line + b"\n")  # It will travel alone. Refusing it now keeps the writer usable.
        except (TypeError, ValueError) as error:
            raise about(f"row {self.rows}", error) from None
        self._batch.append(line)
        self._room -= len(line) + 1
        return True

    def seal_batch(self) -> Message | None:
        """Return the next message of rows to send, if there is one. Set `unsent` to None once it is acknowledged."""
        if self.unsent is None and self._batch:
            lines = _join(self._batch)
            self.unsent = self._rows_message(lines)
            self._sha256.update(lines)
            self._size += len(lines)
            self._offset += len(self._batch)
            self._batch = []
            self._room = self._batch_limit
        return self.unsent

    def end_message(self, metadata: Mapping[str, object]) -> Message:
        """Check the metadata as a worker will, and add the count, size and digest of the rows."""
        size = self._size + self._batch_limit - self._room
        try:
            body = encode_end(self.partition, metadata, self.rows, size, self.digest)
            return self._message("end", body, {})
        except (TypeError, ValueError) as error:
            raise about("the metadata", error) from None

    def abort_message(self) -> Message:
        return self._message("abort", b"", {})

    def _rows_message(self, lines: bytes) -> Message:
        if len(lines) > MAX_INFLATED:
            raise TooLargeError(f"its {len(lines)} bytes are past the limit of {MAX_INFLATED >> 20} MiB")
        headers = {"Raw-Offset": str(self._offset)}
        if len(lines) >= _WORTH_COMPRESSING:
            compressed = zstandard.compress(lines, level=1)
            if len(compressed) + len("Content-Encoding: zstd\r\n") < len(lines):
                return self._message("rows", compressed, {**headers, "Content-Encoding": "zstd"})
        return self._message("rows", lines, headers)

    def _message(self, kind: str, body: bytes, headers: dict[str, str]) -> Message:
        message = Message(self.partition, kind, {**self._headers, **headers}, body)
        if message.size > self._max_payload:
            raise TooLargeError(
                f"a message of {message.size} bytes is past the broker's max_payload of {self._max_payload}; "
                "raise that, or shrink it"
            )
        return message


def _join(lines: list[bytes]) -> bytes:
    return b"\n".join([*lines, b""])
