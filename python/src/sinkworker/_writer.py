"""The contract's PartitionWriter."""

import threading
from collections.abc import Callable, Coroutine, Mapping
from types import TracebackType
from typing import TypeVar, final

from . import _async_writer
from ._background import background
from ._errors import WriterClosedError
from ._events import Finalized

T = TypeVar("T")


@final
class PartitionWriter:
    """Sends one attempt at one partition, and holds three batches at most in memory.

    Its methods wait while the broker is away or its stream is full. After UnavailableError nothing is lost or doubled,
    and the call can be repeated. As a context manager it aborts, unless it has been finalized.
    """

    def __init__(self, writer: _async_writer.PartitionWriter, sink: object) -> None:
        self._writer = writer
        self._try_write = writer.try_write
        self._sink = sink  # Its connection closes once nothing refers to it.
        self._background = background()
        self._lock = threading.RLock()
        self._is_in_use = False

    @property
    def record_count(self) -> int:
        """The number of rows written."""
        return self._writer.record_count

    def write_payload_row(self, row: Mapping[str, object]) -> None:
        """Append a row. After an error it has not been appended, and the writer is still usable."""
        # This repeats _in_turn, since a further call would slow every row by a tenth.
        if self._background.inherited:
            raise _inherited()
        with self._lock:
            if self._is_in_use:
                raise _interrupting()
            try:
                self._is_in_use = True
                while not self._try_write(row):
                    if self._writer.is_behind:
                        self._background.run(self._writer.catch_up())
                    self._writer.pass_on(self._background.call)
            finally:
                self._is_in_use = False

    def flush(self) -> None:
        """Return once the broker has stored the rows written so far."""
        self._in_turn(self._writer.flush)

    def finalize(self, metadata: Mapping[str, object]) -> Finalized:
        """Send the remaining rows and the metadata, and wait for a worker's verdict.

        On return the partition is durable with exactly these rows, schema_version, api_version, query_hash and
        query_signature, whether this attempt stored them or an earlier one did. That closes the writer, as does
        RejectedError. After any other exception it can be called again.
        """
        return self._in_turn(lambda: self._writer.finalize(metadata))

    def abort(self) -> None:
        """Have the unfinalized rows of this attempt and lower ones dropped. On a closed writer it does nothing.

        It waits for no other call, so a signal handler or another thread may make it at any time. A call that it cuts
        short raises WriterClosedError.
        """
        if self._background.inherited:
            raise _inherited()
        self._background.run(self._writer.abort())

    def __enter__(self) -> "PartitionWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._background.inherited:  # A forked child leaves the block, and the attempt is still its parent's.
            self._in_turn(lambda: self._writer.__aexit__(kind, error, traceback))

    def _in_turn(self, call: Callable[[], Coroutine[object, None, T]]) -> T:
        if self._background.inherited:
            raise _inherited()
        with self._lock:
            if self._is_in_use:
                raise _interrupting()
            try:
                self._is_in_use = True
                return self._background.run(call())
            finally:
                self._is_in_use = False


def _inherited() -> WriterClosedError:
    return WriterClosedError("the writer belongs to the process that opened it; call write_partition in this one")


def _interrupting() -> RuntimeError:
    return RuntimeError("another call of the writer has been interrupted, as by a signal; only abort can be called now")
