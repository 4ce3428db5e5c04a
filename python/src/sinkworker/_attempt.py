"""Turns one attempt's rows into messages: it numbers, batches, compresses and hashes them. It does no I/O."""

import collections
import functools
import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import zstandard

from ._encoding import about, encode_object
from ._errors import TooLargeError, WriterClosedError
from ._link import encode_headers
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
        return len(encode_headers(self.headers)) + len(self.body)


class _Clock:
    """Numbers attempts by Unix milliseconds. It never goes back, and never gives one partition a number twice."""

    def __init__(self) -> None:
        self._now = 0
        self._given: dict[PartitionID, int] = {}  # The numbers that are not yet in the past.

    def next_attempt(self, partition: PartitionID) -> int:
        if (now := time.time_ns() // 1_000_000) > self._now:
            self._now = now
            self._given = {other: number for other, number in self._given.copy().items() if number >= now}
        number = self._given[partition] = max(self._now, self._given.get(partition, 0) + 1)
        return number


next_attempt = _Clock().next_attempt


class _Digest(Protocol):
    def copy(self) -> "_Digest": ...
    def update(self, data: bytes, /) -> None: ...
    def hexdigest(self) -> str: ...


@dataclass(frozen=True)
class _Tally:
    rows: int
    size: int
    sha256: _Digest

    def plus(self, rows: int, lines: bytes) -> "_Tally":
        sha256 = self.sha256.copy()
        sha256.update(lines)
        return _Tally(self.rows + rows, self.size + len(lines), sha256)


@dataclass(slots=True)
class _Filling:
    """The batch that takes rows, and the tally of those before it."""

    before: _Tally
    room: int
    rows: list[bytes] = field(default_factory=list)

    def lines(self) -> bytes:
        return b"\n".join([*self.rows, b""])


class Batch:
    """Rows that are numbered. They are compressed when their message is first asked for."""

    def __init__(self, make_message: Callable[[], Message]) -> None:
        self._content: Message | Callable[[], Message] = make_message

    def message(self) -> Message:
        if not isinstance(self._content, Message):
            self._content = self._content()
        return self._content


class Attempt:
    """Rows gather in a batch. Once sealed, that stays in `unsent` until the caller has sent it."""

    def __init__(self, partition: PartitionID, number: int, max_payload: int, headers: Mapping[str, str]) -> None:
        self.partition = partition
        self.unsent: collections.deque[Batch] = collections.deque()
        self.rows_are_final = False
        self._headers = {"Raw-Attempt": str(number), **headers}
        self._max_payload = max_payload
        self._batch_limit = min(max_payload // 2, MAX_INFLATED)
        self._filling = _Filling(_Tally(0, 0, hashlib.sha256()), self._batch_limit)

    @property
    def rows(self) -> int:
        return self._filling.before.rows + len(self._filling.rows)

    def add(self, row: Mapping[str, object]) -> bool:
        """Add a row to the batch, or return False if the batch has to be sent first."""
        if self.rows_are_final:
            raise WriterClosedError(f"the writer of {self.partition.path} takes no more rows")
        filling = self._filling
        try:
            line = encode_object(row)
            room = filling.room - len(line) - 1
            if room < 0:
                if filling.rows:
                    return False
                # It will travel alone. Refusing it now keeps the writer usable.
                self._rows_message(self.rows, line + b"\n")
        except (TypeError, ValueError) as error:
            raise about(f"row {self.rows}", error) from None
        filling.room = room  # First, so that an interruption can only leave a batch too small.
        filling.rows.append(line)
        return True

    def seal_batch(self, on_queued: Callable[[], object] = lambda: None) -> None:
        """If this is interrupted, the batch goes on taking rows. Some may then be sent twice, which does no harm."""
        filling = self._filling
        if filling.rows:
            lines = filling.lines()
            self.unsent.append(Batch(functools.partial(self._rows_message, filling.before.rows, lines)))
            on_queued()  # Hashing needs no GIL, so another thread can start on the batch meanwhile.
            self._filling = _Filling(filling.before.plus(len(filling.rows), lines), self._batch_limit)

    def end_message(self, metadata: Mapping[str, object]) -> Message:
        """Check the metadata as a worker will, and add the count, size and digest of the rows."""
        tally = self._filling.before.plus(len(self._filling.rows), self._filling.lines())
        try:
            body = encode_end(self.partition, metadata, tally.rows, tally.size, tally.sha256.hexdigest())
            return self._message("end", body, {})
        except (TypeError, ValueError) as error:
            raise about("the metadata", error) from None

    def abort_message(self) -> Message:
        return self._message("abort", b"", {})

    def _rows_message(self, offset: int, lines: bytes) -> Message:
        if len(lines) > MAX_INFLATED:
            raise TooLargeError(f"its {len(lines)} bytes are past the limit of {MAX_INFLATED >> 20} MiB")
        headers = {"Raw-Offset": str(offset)}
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
