"""Gets an attempt's messages into the stream, and hears the verdict."""

import contextlib
import json
import logging
from typing import Protocol

from ._attempt import Message
from ._broker import Broker, Listener, RefusedError
from ._errors import NoVerdictError, TooLargeError, UnavailableError
from ._events import Finalized, Rejected, parse_event
from ._link import Msg
from ._partition import PLAN_KEY
from ._retry import Deadline, retry

log = logging.getLogger("sinkworker")

_STREAM_FULL = 10077
_MESSAGE_TOO_LARGE = 10054


class Sender(Protocol):
    """Where a writer's messages go. All of them are safe to repeat."""

    @property
    def max_payload(self) -> int: ...

    async def send(self, message: Message, deadline: Deadline) -> None:
        """Return once the message is stored."""

    async def send_end(self, end: Message, deadline: Deadline) -> Finalized | Rejected:
        """Return the event that answers the end."""


class StreamSender:
    """Sends to the stream RAW."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    @property
    def max_payload(self) -> int:
        return self._broker.max_payload

    async def send(self, message: Message, deadline: Deadline) -> None:
        await retry(f"sending to {message.partition.path}", deadline, lambda: self._send_once(message))

    async def send_end(self, end: Message, deadline: Deadline) -> Finalized | Rejected:
        path = end.partition.path
        verdicts = f"run.*.*.{end.partition.run_id}" if end.partition.is_plan else f"partition.*.{end.partition.tokens}"
        async with contextlib.aclosing(Listener(self._broker, verdicts)) as events:
            queued = await retry(f"sending the end of {path}", deadline, lambda: self._queue_end(end, events))
            if isinstance(queued, Finalized):
                return queued
            patience = 2.0
            while True:
                if verdict := await _hear_verdict(events, end.attempt, queued, Deadline(deadline.cap(patience))):
                    return verdict
                if deadline.passed:
                    raise NoVerdictError(
                        f"{path} is queued, but no worker has answered; "
                        "`sinkworker where` says whether it is parked because the store refuses it"
                    )
                if patience > 2:
                    log.warning("%s is queued, and waits for a worker", path)
                patience = min(2 * patience, 15)
                # A verdict is missed if it comes while the connection is down, so the end is sent again, which has a
                # worker repeat it. This does not wait for the stream, which may be full while the verdict is on its way.
                with contextlib.suppress(UnavailableError):
                    await events.listen()
                    await self._broker.tell(end.subject, end.body, end.headers)

    async def _queue_end(self, end: Message, events: Listener) -> int | Finalized:
        """Return the end's sequence or, as an acknowledgement may be lost and the stream then be full, its success."""
        try:
            await events.listen()
            return await self._send_once(end)
        except UnavailableError:
            while msg := await events.next(Deadline(0)):
                if isinstance(event := _parse_verdict(msg), Finalized):
                    return event
            raise

    async def _send_once(self, message: Message) -> int:
        if message.size > self.max_payload:
            raise TooLargeError(f"the broker's max_payload has shrunk to {self.max_payload}; write the partition again")
        try:
            return int((await self._broker.ask(message.subject, message.body, message.headers))["seq"])
        except RefusedError as error:
            if error.code == _STREAM_FULL:
                raise UnavailableError(f"the stream RAW is full until workers make room: {error}") from None
            if error.code == _MESSAGE_TOO_LARGE:
                raise TooLargeError(f"the stream RAW refuses a message of {message.size} bytes: {error}") from None
            raise


async def _hear_verdict(events: Listener, attempt: int, sequence: int, until: Deadline) -> Finalized | Rejected | None:
    """Return the event that answers the end that was first stored at `sequence`.

    Rejected rows are not the verdict, since a retry's may be rejected while its end succeeds. Nor is the rejection of
    another attempt's end, or of an earlier end of this one.
    """
    while msg := await events.next(until):
        event = _parse_verdict(msg)
        if isinstance(event, Finalized):
            return event
        if event and event.message == "end" and event.attempt == attempt and event.sequence >= sequence:
            return event
    return None


def _parse_verdict(msg: Msg) -> Finalized | Rejected | None:
    """Read the verdict on a plan as that on a partition, whose metadata has the plan's terms."""
    if msg.subject.startswith("run.planned."):
        plan = json.loads(msg.data)["data"]
        return Finalized(PLAN_KEY, plan["run_id"], 0, "", plan["planned"], 0, plan["keys_sha256"], "", "", plan)
    event = parse_event(msg.data.replace(b'"type":"run.rejected"', b'"type":"partition.rejected"', 1))
    return event if isinstance(event, Finalized | Rejected) else None
