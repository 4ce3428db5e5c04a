"""Takes events from a durable consumer, and tells the broker how handling each went."""

import asyncio
import contextlib
import json
import logging
from dataclasses import dataclass
from datetime import datetime, timezone

from ._broker import Listener
from ._consumer import NANOSECONDS, Consumer
from ._errors import MissingExtraError, PermanentError, SettingsError, UnavailableError
from ._events import STREAM, Delivery, Event, name_of, parse_delivery, partition_of
from ._link import Link, Msg, new_inbox
from ._retry import Deadline, retry
from ._store import NoStoreError

log = logging.getLogger("sinkworker")

_PULL = json.dumps({"batch": 1, "expires": NANOSECONDS}).encode()
_PULL_PATIENCE = 2
_LONGEST_RETRY_DELAY = 300


@dataclass
class _Held:
    """A message that stays this loader's until it is answered. It has no event if it is for no handler."""

    reply: str
    event: Event | None
    deliveries: int
    sequence: int
    headers: dict[str, str]
    waits: int = 0
    keep_alive: asyncio.TimerHandle | None = None


class Loader:
    """Holds one event at a time. It asks for the next only when it is free, so none waits while a replica is idle."""

    def __init__(self, consumer: Consumer, *, until_idle: bool, checks_idle: bool) -> None:
        self.stopping = False
        """Any thread may set this, and `next` then returns None within seconds."""
        self._consumer = consumer
        self._broker = consumer.broker
        self._subscription = consumer.subscription
        self._until_idle = until_idle
        self._checks_idle = checks_idle
        self._replies = Listener(self._broker, new_inbox())
        self._held: _Held | None = None
        self._saying: asyncio.Task[None] | None = None  # The loop alone would not keep it.
        self._may_look_for_deletions = True
        self._next_warning = Deadline(0)

    async def next(self, failure: Exception | None) -> tuple[Event, dict[str, str]] | None:
        """Settle the last event with its handler's outcome, and return the next with its headers.

        It outlasts any outage. If an answer is lost, its event comes again.
        """
        if isinstance(failure, MissingExtraError):
            raise failure
        if isinstance(failure, NoStoreError) and (held := self._held) and held.event:
            # Every event would fail so. This one is kept, which uses up no try.
            if self._until_idle:
                raise failure
            await self._await_store(held, failure)
            if not (self.stopping or await self._is_moot(held.event)):
                return held.event, held.headers
        await self._settle(failure)
        name, max_tries = self._subscription.name, self._subscription.max_tries
        while not self.stopping:
            msg = await retry(f"the subscription {name}", Deadline(None), self._pull)
            if msg is None:
                if self._checks_idle and not self.stopping and await self._is_idle():
                    break
                continue
            held = self._hold(msg)
            if held.event is None:
                await self._settle(PermanentError("it is no event that this loader handles"))
            elif await self._is_moot(held.event):
                await self._settle(None)
            elif max_tries and held.deliveries > max_tries:
                # The event may be what makes the program crash.
                cause = f"its {max_tries} tries are used up, and the last ended without an answer"
                await self._settle(PermanentError(cause))
            else:
                return held.event, msg.headers
        return None

    async def aclose(self) -> None:
        """Give back any event that is not settled, so that another replica may have it at once."""
        self.stopping = True
        await self._answer("-NAK")
        await self._replies.aclose()

    async def _await_store(self, held: _Held, failure: NoStoreError) -> None:
        held.waits += 1
        delay = self._delay_after(held.waits)
        log.warning("%s waits for the store; retrying in %g s: %s", self._subscription.name, delay, failure)
        pause = Deadline(delay)
        while not (self.stopping or pause.passed):
            await asyncio.sleep(pause.cap(0.1))

    def _delay_after(self, failures: int) -> float:
        return min(self._subscription.retry_delay * 2.0 ** min(failures - 1, 32), _LONGEST_RETRY_DELAY)

    async def _pull(self) -> Msg | None:
        """Return None if no event came for a while."""
        if self.stopping:
            return None
        if self._consumer.ack_wait is None:
            await self._consumer.attach()
        subject = self._broker.api_subject(f"CONSUMER.MSG.NEXT.{STREAM}.{self._subscription.name}")
        link = await self._replies.listen()
        link.publish(subject, _PULL, reply=self._replies.subject)
        msg = await self._replies.next(Deadline(_PULL_PATIENCE)) or await self._late_reply(link)
        if msg and msg.reply:
            return msg
        status = msg.headers if msg else {}
        if status.get("Status") == "408":  # There is no event.
            return None
        self._consumer.ack_wait = None  # It may have been deleted.
        await self._replies.aclose()  # Or a late reply would pass for the next pull's.
        self._replies = Listener(self._broker, new_inbox())
        self._broker.check_permitted(subject)
        raise UnavailableError(f"its consumer gave no event: {status.get('Description', 'it does not answer')}")

    async def _late_reply(self, link: Link) -> Msg | None:
        """On a slow connection the pull or its event may still be on its way, and giving up would use one of its tries."""
        with contextlib.suppress(UnavailableError):
            await link.round_trip()
            if msg := await self._replies.next(Deadline(_PULL_PATIENCE)):
                return msg
            await link.round_trip()
        return await self._replies.next(Deadline(0))

    async def _is_idle(self) -> bool:
        try:
            return await self._consumer.is_idle()
        except UnavailableError as error:
            if self._next_warning.passed:
                log.warning("waiting for a worker to say that %s is owed nothing: %s", self._subscription.name, error)
                self._next_warning = Deadline(10)
            return False

    def _hold(self, msg: Msg) -> _Held:
        # The longer form of an acknowledgement's subject also names a domain and an account.
        tokens = msg.reply.split(".")
        deliveries, sequence = tokens[4:6] if len(tokens) == 9 else tokens[6:8]
        event = parse_delivery(msg.data, int(deliveries))
        self._held = _Held(msg.reply, event, int(deliveries), int(sequence), msg.headers)
        self._keep_alive(self._held)
        return self._held

    def _keep_alive(self, held: _Held) -> None:
        async def say_so() -> None:
            with contextlib.suppress(UnavailableError, SettingsError):  # The next may get through.
                await self._broker.tell(held.reply, b"+WPI")

        def again() -> None:
            self._saying = asyncio.create_task(say_so())
            self._keep_alive(held)

        pause = (self._consumer.ack_wait or self._subscription.ack_wait) / 3
        held.keep_alive = asyncio.get_running_loop().call_later(pause, again)

    async def _settle(self, error: Exception | None) -> None:
        held, max_tries = self._held, self._subscription.max_tries
        if held is None:
            return
        if error is None or await self._is_moot(held.event):
            await self._answer("+ACK")
            return
        if self.stopping:
            await self._answer("-NAK")
            return
        name = name_of(held.event) if held.event else f"message {held.sequence}"
        gives_up = isinstance(error, PermanentError) or (max_tries and held.deliveries >= max_tries)
        if gives_up and await self._set_aside(held, f"{name}: {_one_line(error)}"):
            log.error("loading %s failed, and its event is set aside", name, exc_info=error)
            await self._answer("+ACK")
            return
        delay = self._delay_after(held.deliveries)
        log.warning("loading %s failed; retrying in %g s", name, delay, exc_info=error)
        await self._answer("-NAK " + json.dumps({"delay": int(delay * NANOSECONDS)}))

    async def _set_aside(self, held: _Held, reason: str) -> bool:
        """Store the entry in the form of the broker's own advisory, which it would send only once."""
        name = self._subscription.name
        now = datetime.now(timezone.utc).isoformat()
        entry = {"timestamp": now, "stream_seq": held.sequence, "deliveries": held.deliveries, "reason": reason}
        subject = f"$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.{STREAM}.{name}"
        try:
            await self._broker.ask(subject, json.dumps(entry).encode())
        except (UnavailableError, SettingsError) as refusal:
            log.warning("RAW_SET_ASIDE does not take an entry of %s: %s", name, refusal)
            return False
        return True

    async def _answer(self, answer: str) -> None:
        held, self._held = self._held, None
        if held is None:
            return
        if held.keep_alive:
            held.keep_alive.cancel()
        with contextlib.suppress(UnavailableError):
            link = await self._broker.connected()
            if self.stopping:
                await link.request(held.reply, answer.encode())
            else:  # A pull follows, or the end of the subscription to its replies.
                link.publish_with_next(held.reply, answer.encode())

    async def _is_moot(self, event: Event | None) -> bool:
        """Tell whether a partition has been deleted. In doubt it is loaded, and if that fails this is asked again."""
        if not (isinstance(event, Delivery) and self._may_look_for_deletions):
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


def _one_line(error: Exception) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text.encode(errors="replace")[:500].decode(errors="ignore")
