"""Requests to the broker. Each tries once, and raises UnavailableError if another try may help."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from ._dial import Dialer
from ._errors import Error, UnavailableError
from ._link import Link, Msg
from ._retry import Deadline, retry
from ._settings import BrokerSettings

log = logging.getLogger("sinkworker")

DEFAULT_MAX_PAYLOAD = 1 << 20
# A leaf node adds a header that names the account. Its hub closes the link if that passes max_payload.
_LEAF_HEADER = 256
_REDIAL_PAUSE = 0.25


class RefusedError(UnavailableError):
    """JetStream answered with an error."""

    def __init__(self, code: int, description: str) -> None:
        super().__init__(code, description)
        self.code = code

    def __str__(self) -> str:
        return f"{self.args[1]} (error {self.code})"


class Broker:
    """One connection, which opens when it is first needed, and again when it is needed after a loss."""

    def __init__(self, settings: BrokerSettings) -> None:
        self._settings = settings
        self._dialer = Dialer(settings)
        self._link: Link | None = None
        self._dialing: asyncio.Task[Link | Error] | None = None
        self._next_dial = Deadline(0)
        self._closed = False

    @property
    def max_payload(self) -> int:
        limit: int = self._link.info["max_payload"] if self._link else DEFAULT_MAX_PAYLOAD
        return limit - _LEAF_HEADER if self._settings.domain else limit

    async def reach(self, deadline: Deadline) -> None:
        """Open the connection. Until the broker has answered once, its address may be wrong, so that fails at once."""
        if self._link is None:
            await self.connected()
        else:
            await retry("connecting", deadline, self.connected)

    async def connected(self) -> Link:
        """Return the connection. All who find it lost share one try to open another."""
        self._check_open()
        if self._link and not self._link.lost:
            return self._link
        if self._dialing is None or self._dialing.done():
            self._dialing = asyncio.create_task(self._dial())
        dialing = self._dialing
        await asyncio.wait([dialing])
        self._check_open()
        outcome = dialing.result()
        if isinstance(outcome, Link):
            return outcome
        # Settings that have worked may work again, as when a server has restarted without its users.
        raise (UnavailableError if self._link else type(outcome))(str(outcome))

    async def close(self) -> None:
        self._closed = True
        if self._dialing:
            self._dialing.cancel()
            await asyncio.wait([self._dialing])
        if self._link:
            self._link.drop(ConnectionAbortedError("the client is closed"))
            await asyncio.sleep(0)  # The socket closes in the loop's next turn.

    async def tell(self, subject: str, body: bytes, headers: dict[str, str] | None = None, reply: str = "") -> None:
        """Publish without waiting for an answer."""
        (await self.connected()).publish(subject, body, headers, reply)

    async def request(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> bytes:
        reply = await (await self.connected()).request(subject, body, headers)
        if reply.headers.get("Status") == "503":
            raise UnavailableError("no stream answers; if there is none yet, start a worker or run sinkworker init")
        return reply.data

    def check_permitted(self, subject: str) -> None:
        """Raise if what was told to a subject went unanswered because it is forbidden."""
        if self._link:
            self._link.check_permitted(subject)

    async def ask(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        """Make a request that JetStream answers."""
        reply = await self.request(subject, body, headers)
        try:
            answer: dict[str, Any] = msgspec.json.decode(reply)
        except (msgspec.DecodeError, ValueError):
            raise UnavailableError(f"something other than JetStream answers on {subject}") from None
        if error := answer.get("error"):
            raise RefusedError(error.get("err_code", 0), error.get("description", ""))
        return answer

    async def api(self, endpoint: str, request: dict[str, object] | None = None) -> dict[str, Any]:
        return await self.ask(self.api_subject(endpoint), msgspec.json.encode(request) if request else b"")

    def api_subject(self, endpoint: str) -> str:
        domain = self._settings.domain
        return f"$JS.{domain}.API.{endpoint}" if domain else f"$JS.API.{endpoint}"

    async def _dial(self) -> Link | Error:
        await asyncio.sleep(self._next_dial.cap(_REDIAL_PAUSE))
        try:
            link = await self._dialer.dial()
        except Error as error:
            return error
        finally:
            self._next_dial = Deadline(_REDIAL_PAUSE)
        if self._link:
            log.info("reconnected to the broker (%s)", self._link.lost)
        self._link = link
        return link

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("the client is closed")


class Listener:
    """Collects the messages on a subject. It misses those that come while the connection is down."""

    def __init__(self, broker: Broker, subject: str) -> None:
        self.subject = subject
        self._broker = broker
        self._messages: collections.deque[Msg] = collections.deque()
        self._arrival = asyncio.Event()
        self._link: Link | None = None
        self._unsubscribe: Callable[[], None] = lambda: None

    async def listen(self) -> Link:
        """Subscribe, unless this connection already has, and return it."""
        link = await self._broker.connected()
        if link is not self._link:
            self._unsubscribe = link.subscribe(self.subject, self._deliver)
            self._link = link
        return link

    async def next(self, deadline: Deadline) -> Msg | None:
        """Return None if no message has come by the deadline. Meanwhile it restores a lost connection."""
        while not self._messages:
            if deadline.passed:
                return None
            self._arrival.clear()
            alarm = asyncio.get_running_loop().call_later(deadline.cap(1), self._arrival.set)
            try:
                await self._arrival.wait()
            finally:
                alarm.cancel()
            if not (self._messages or deadline.passed):
                with contextlib.suppress(UnavailableError):
                    await self.listen()
        return self._messages.popleft()

    async def aclose(self) -> None:
        self._unsubscribe()

    def _deliver(self, msg: Msg) -> None:
        self._messages.append(msg)
        self._arrival.set()
