"""Takes finalized events from a durable consumer, and tells the broker how loading each went."""

import asyncio
import contextlib
import json
import logging
from dataclasses import dataclass
from typing import Any

from ._broker import REQUEST_TIMEOUT, Broker, Listener, RefusedError
from ._errors import PermanentError, SettingsError, UnavailableError
from ._events import STREAM, Delivery, Finalized, parse_event, partition_of
from ._link import Msg, new_inbox
from ._retry import Deadline, retry
from ._subscription import Subscription, filter_subject

log = logging.getLogger("sinkworker")

_NANOSECONDS = 1_000_000_000
_PULL_SECONDS = 1
_LONGEST_RETRY_DELAY = 300
_NO_CONSUMER = 10014
_NO_STREAM = 10059


@dataclass(frozen=True)
class Taken:
    """An event that stays this loader's until it is settled."""

    event: Delivery
    headers: dict[str, str]
    reply: str


class Loader:
    """Holds one event at a time. It asks for the next only when it is free, so none waits while a replica is idle."""

    def __init__(self, broker: Broker, subscription: Subscription) -> None:
        self.stopping = False
        """Any thread may set this, and `take` then returns None within seconds."""
        self._broker = broker
        self._subscription = subscription
        self._ack_wait: float | None = None  # The consumer's, while it is known to exist.
        self._held: tuple[Taken, asyncio.Task[None]] | None = None
        self._may_look_for_deletions = True

    async def take(self) -> Taken | None:
        """Return the next event for the handler, outlasting any outage."""
        name, max_tries = self._subscription.name, self._subscription.max_tries
        while not self.stopping:
            msg = await retry(f"the subscription {name}", Deadline(None), self._pull)
            taken = await self._hold(msg) if msg else None
            if taken is None:
                continue
            if await self._was_deleted(taken.event):
                await self.settle(taken, None)
            elif max_tries and taken.event.deliveries > max_tries:
                # The event may be what makes the program crash.
                cause = f"its {max_tries} tries are used up, and the last ended without an answer"
                await self.settle(taken, PermanentError(cause))
            else:
                return taken
        return None

    async def settle(self, taken: Taken, error: Exception | None) -> None:
        """Answer the broker with the handler's outcome. If the answer is lost, the event comes again."""
        event, max_tries = taken.event, self._subscription.max_tries
        if error is None or await self._was_deleted(event):
            await self._answer("+ACK")
        elif self.stopping:
            await self._answer("-NAK")
        elif isinstance(error, PermanentError) or (max_tries and event.deliveries >= max_tries):
            log.error("loading %s failed, and its event is set aside", event.path, exc_info=error)
            await self._answer(f"+TERM {event.path}: {_one_line(error)}")
        else:
            delay = min(self._subscription.retry_delay * 2 ** min(event.deliveries - 1, 32), _LONGEST_RETRY_DELAY)
            log.warning("loading %s failed; retrying in %g s", event.path, delay, exc_info=error)
            await self._answer("-NAK " + json.dumps({"delay": int(delay * _NANOSECONDS)}))

    async def aclose(self) -> None:
        """Give back any event that is not settled, so that another replica may have it at once."""
        await self._answer("-NAK")

    async def _pull(self) -> Msg | None:
        """Return None if no event came for a while."""
        if self.stopping:
            return None
        if self._ack_wait is None:
            self._ack_wait = await self._attach()
        subject = self._broker.api_subject(f"CONSUMER.MSG.NEXT.{STREAM}.{self._subscription.name}")
        request = json.dumps({"batch": 1, "expires": _PULL_SECONDS * _NANOSECONDS}).encode()
        inbox = new_inbox()
        async with contextlib.aclosing(Listener(self._broker, inbox)) as replies:
            await replies.listen()
            await self._broker.tell(subject, request, reply=inbox)
            msg = await replies.next(Deadline(REQUEST_TIMEOUT))
        if msg and msg.reply:
            return msg
        status = msg.headers if msg else {}
        if status.get("Status") == "408":  # There is no event.
            return None
        self._ack_wait = None  # The consumer may have been deleted.
        self._broker.check_permitted(subject)
        raise UnavailableError(f"its consumer gave no event: {status.get('Description', 'it does not answer')}")

    async def _attach(self) -> float:
        """Find or create the consumer, and return its ack wait. One that exists is never changed."""
        name = self._subscription.name
        config = (await self._consumer())["config"]
        # While events are sent to this loader alone, its consumer has a filter for those too.
        filters = config.get("filter_subjects") or [config.get("filter_subject", ">")]
        own = " ".join(subject for subject in filters if not subject.endswith(f".for.{name}"))
        if own != filter_subject(self._subscription):
            raise SettingsError(
                f"the subscription {name} exists with the filter {own}, and changing that would skip events; "
                "use a new name"
            )
        return float(config.get("ack_wait", 30 * _NANOSECONDS) / _NANOSECONDS)

    async def _consumer(self) -> dict[str, Any]:
        name, subject = self._subscription.name, filter_subject(self._subscription)
        try:
            return await self._broker.api(f"CONSUMER.INFO.{STREAM}.{name}")
        except RefusedError as error:
            if error.code == _NO_STREAM:
                raise UnavailableError(f"there is no stream {STREAM}; start a worker or run sinkworker init") from None
            if error.code != _NO_CONSUMER:
                raise
        config = {
            "durable_name": name,
            "filter_subject": subject,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": int(self._subscription.ack_wait * _NANOSECONDS),
            "max_ack_pending": -1,  # Events that keep failing must not hold up the others.
            "metadata": {"sinkworker.loader": "1"},
        }
        request: dict[str, object] = {"stream_name": STREAM, "config": config, "action": "create"}
        return await self._broker.api(f"CONSUMER.CREATE.{STREAM}.{name}.{subject}", request)

    async def _hold(self, msg: Msg) -> Taken | None:
        event = parse_event(msg.data)
        if not isinstance(event, Finalized):
            log.error("skipping a message on %r that is no finalized event", msg.subject)
            with contextlib.suppress(UnavailableError):
                await self._broker.tell(msg.reply, b"+TERM it is no finalized event")
            return None
        taken = Taken(Delivery(**vars(event), deliveries=_deliveries(msg.reply)), msg.headers, msg.reply)
        self._held = (taken, asyncio.create_task(self._keep_alive(msg.reply)))
        return taken

    async def _keep_alive(self, reply: str) -> None:
        while self._ack_wait:
            await asyncio.sleep(self._ack_wait / 3)
            with contextlib.suppress(UnavailableError, SettingsError):  # The next may get through.
                await self._broker.tell(reply, b"+WPI")

    async def _answer(self, answer: str) -> None:
        if self._held is None:
            return
        taken, keeping_alive = self._held
        self._held = None
        keeping_alive.cancel()
        with contextlib.suppress(UnavailableError):
            await self._broker.request(taken.reply, answer.encode())

    async def _was_deleted(self, event: Finalized) -> bool:
        """In doubt a partition is loaded, and if that fails the question is asked again."""
        if not self._may_look_for_deletions:
            return False
        subject = f"partition.deleted.{partition_of(event).tokens}"
        try:
            await self._broker.api(f"STREAM.MSG.GET.{STREAM}", {"last_by_subj": subject})
        except UnavailableError:
            return False
        except SettingsError:
            self._may_look_for_deletions = False
            return False
        log.info("passing over %s, which has been deleted", event.path)
        return True


def _deliveries(reply: str) -> int:
    """Read the count from the subject of an acknowledgement, whose longer form also names a domain and an account."""
    tokens = reply.split(".")
    return int(tokens[4 if len(tokens) == 9 else 6])


def _one_line(error: Exception) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text.encode(errors="replace")[:500].decode(errors="ignore")
