"""The writer of one attempt, for asyncio."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable, Coroutine, Mapping
from types import TracebackType
from typing import TypeVar, final

from ._attempt import MAX_ATTEMPT, Attempt, Message, next_attempt
from ._errors import Error, NoVerdictError, RejectedError, WriterClosedError
from ._events import Finalized, Rejected
from ._metadata import difference
from ._partition import PartitionID
from ._retry import Deadline
from ._sender import Sender
from ._tracing import SendSpan

log = logging.getLogger("sinkworker")

T = TypeVar("T")

_CLEANUP_TIMEOUT = 5


@final
class PartitionWriter:
    """Sends one attempt at one partition. It serves one task at a time, and holds three batches at most in memory.

    Its methods wait while the broker is away or its stream is full. After UnavailableError nothing is lost or doubled,
    and the call can be repeated. As a context manager it aborts, unless it has been finalized.
    """

    def __init__(self, sender: Sender, partition: PartitionID, attempt: int | None, timeout: float | None) -> None:
        if attempt is None:
            attempt = next_attempt(partition)
        if type(attempt) is not int or not 0 <= attempt <= MAX_ATTEMPT:
            raise ValueError(f"attempt {attempt!r} is not an int from 0 to {MAX_ATTEMPT}")
        self._sender = sender
        self._timeout = timeout
        self._span = SendSpan(partition)
        self._attempt = Attempt(partition, attempt, sender.max_payload, self._span.headers)
        self.try_write = self._attempt.add
        """Append a row if that needs no waiting. Otherwise return False: pass the batch on, and try again."""
        self._first_tries: asyncio.Task[None] | None = None
        self._waiting: asyncio.Task[object] | None = None
        self._progress = asyncio.Event()
        self._end_is_queued = False
        self._is_aborting = False
        self._closed = False

    @property
    def record_count(self) -> int:
        """The number of rows written."""
        return self._attempt.rows

    async def write_payload_row(self, row: Mapping[str, object]) -> None:
        """Append a row. After any exception it has not been appended, and the writer is still usable."""
        while not self.try_write(row):
            if self.is_behind:
                await self.catch_up()
            self.pass_on(lambda start: start())

    @property
    def is_behind(self) -> bool:
        """Whether it has to catch up before it passes on a batch."""
        return len(self._attempt.unsent) > 1

    async def catch_up(self) -> None:
        """Return once the broker has stored all batches but the last."""
        await self._unless_aborted(self._send_all_but(1, Deadline(self._timeout)))

    def pass_on(self, on_loop: Callable[[Callable[[], None]], object]) -> None:
        """Start sending the rows written so far. Any thread may, if `on_loop` has the loop make a call before later ones.

        So one batch is compressed, and the one before it sent, while the caller encodes the next.
        """
        self._check_open()
        self._attempt.seal_batch(lambda: on_loop(self._start_sending))

    async def flush(self) -> None:
        """Return once the broker has stored the rows written so far."""
        self._check_open()
        await self._unless_aborted(self._flush())

    async def finalize(self, metadata: Mapping[str, object]) -> Finalized:
        """Send the remaining rows and the metadata, and wait for a worker's verdict.

        On return the partition is durable with exactly these rows, schema_version, api_version, query_hash and
        query_signature, whether this attempt stored them or an earlier one did. That closes the writer, as does
        RejectedError. After any other exception it can be called again.
        """
        self._check_open()
        end = self._attempt.end_message(metadata)
        self._attempt.rows_are_final = True
        await self._unless_aborted(self._flush())
        try:
            verdict = await self._unless_aborted(self._sender.send_end(end, Deadline(self._timeout)))
        except NoVerdictError:
            self._end_is_queued = True
            self._span.end("no_verdict")
            raise
        return self._conclude(end, verdict)

    async def abort(self) -> None:
        """Have the unfinalized rows of this attempt and lower ones dropped. On a closed writer it does nothing.

        A call that is waiting meanwhile raises WriterClosedError.
        """
        await self._abort(Deadline(self._timeout))

    async def __aenter__(self) -> "PartitionWriter":
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._closed or self._end_is_queued:
            return
        path = self._attempt.partition.path
        try:
            await self._abort(Deadline(_CLEANUP_TIMEOUT))
        except (Error, RuntimeError) as failure:  # It must not hide the block's own exception.
            log.warning("could not abort %s, whose rows stay until a higher attempt replaces them: %s", path, failure)
            self._close("aborted")
        if kind is None:
            raise RuntimeError(
                f"{path} was not finalized, so its rows are dropped; call finalize or abort in the block"
            )

    def _start_sending(self) -> None:
        if self._is_aborting:
            return
        # Compressing needs no GIL. It begins two turns of the loop from now, once the batch before is on its way.
        loop = asyncio.get_running_loop()
        for batch in self._attempt.unsent.copy():
            loop.call_soon(loop.call_soon, batch.message)
        if self._first_tries is None or self._first_tries.done():
            self._first_tries = asyncio.create_task(self._try_each_once())

    async def _flush(self) -> None:
        await self._send_all_but(1, Deadline(self._timeout))
        self._attempt.seal_batch()
        await self._send_all_but(0, Deadline(self._timeout))

    async def _send_all_but(self, count: int, deadline: Deadline) -> None:
        # One batch is in flight at a time. A later one that overtook an earlier one into a full stream would wait
        # behind the gap, and in the end be rejected.
        while len(self._attempt.unsent) > count:
            if self._first_tries and not self._first_tries.done():
                self._progress.clear()
                await self._progress.wait()
            else:
                await self._send_oldest(deadline)

    async def _try_each_once(self) -> None:
        """After a failure the batch stays unsent, so the call that next needs room sends it, and raises if need be."""
        try:
            await asyncio.sleep(0)
            with contextlib.suppress(Exception):
                while self._attempt.unsent:
                    await self._send_oldest(Deadline(0))
        finally:
            self._progress.set()

    async def _send_oldest(self, deadline: Deadline) -> None:
        await self._sender.send(self._attempt.unsent[0].message(), deadline)
        self._attempt.unsent.popleft()
        self._progress.set()

    async def _unless_aborted(self, job: Coroutine[object, None, T]) -> T:
        waiting = self._waiting = asyncio.create_task(job)
        if self._is_aborting:
            waiting.cancel()
        try:
            await asyncio.wait([waiting])
        finally:
            waiting.cancel()
            self._waiting = None
        if waiting.cancelled():
            raise WriterClosedError(f"the writer of {self._attempt.partition.path} has been aborted")
        return waiting.result()

    async def _abort(self, deadline: Deadline) -> None:
        if self._closed:
            return
        self._attempt.rows_are_final = self._is_aborting = True
        for sending in filter(None, (self._first_tries, self._waiting)):
            sending.cancel()  # Rows that came after the abort would stay.
        await self._sender.send(self._attempt.abort_message(), deadline)
        self._close("aborted")

    def _conclude(self, end: Message, verdict: Finalized | Rejected) -> Finalized:
        path = self._attempt.partition.path
        if isinstance(verdict, Rejected):
            error = RejectedError(path, verdict.reason, verdict.detail, verdict.next_offset)
        elif other := difference(verdict, json.loads(end.body)):
            detail = f"the partition is finalized with {other}, and cannot change; use a new run ID"
            error = RejectedError(path, "already_finalized", detail, verdict.record_count)
        else:
            self._close(None)
            return verdict
        self._close(error.reason)
        raise error

    def _check_open(self) -> None:
        if self._closed or self._is_aborting:
            raise WriterClosedError(f"the writer of {self._attempt.partition.path} is closed")

    def _close(self, failure: str | None) -> None:
        self._closed = True
        self._span.end(failure)
