"""One connection to a NATS server, from its greeting until it is lost.

Nothing here is timed by the size of a message or the length of a queue, so a slow link is only slow. The connection is
lost when no byte has moved for some seconds. A request is given up when the server has answered several later pings,
which shows that it has read the request, and that no reply is on its way.
"""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from ._errors import SettingsError, UnavailableError

if TYPE_CHECKING:
    from ._websocket import WebSocket

log = logging.getLogger("sinkworker")

PATIENCE = 6
"""Seconds for which a connection may stand still."""
_PONGS_FOR_A_REPLY = 5
_MAX_IN_FLIGHT = 2 << 20
# What the system holds unsent looks sent from here, so it gets little at a time.
_MAX_UNSENT = 32 << 10


@dataclass(slots=True)
class Msg:
    subject: str
    reply: str
    headers: dict[str, str]
    """A status, such as 408, is under "Status", and its text under "Description"."""
    data: bytes


@dataclass(slots=True)
class _Request:
    subject: str
    size: int
    last_pong: int
    reply: "asyncio.Future[Msg | Exception]"


def new_inbox() -> str:
    return f"_INBOX.{os.urandom(12).hex()}"


def encode_headers(headers: Mapping[str, str]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"NATS/1.0\r\n{lines}\r\n".encode()


class Link(asyncio.BufferedProtocol):
    """`patience` takes the place of PATIENCE while requests are in flight."""

    _socket: asyncio.Transport
    _transport: asyncio.Transport  # The socket, or TLS on top of it.

    def __init__(self, patience: int) -> None:
        self.info: dict[str, Any] = {}
        """What the server has said of itself and, after the login, of the account's limits."""
        self.lost: Exception | None = None
        self.stalled = False
        """Whether it was given up with requests in flight."""
        self.patience = patience
        self.websocket: WebSocket | None = None
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(64 << 10))  # Or asyncio would allocate 256 KiB for each read.
        self._received = bytearray()
        self._held_back = b""
        self._news = asyncio.Event()  # Of the server, or of room for a request.
        self._numbers = itertools.count()
        self._subscribers: dict[bytes, Callable[[Msg], object]] = {}
        self._inbox = new_inbox()
        self._requests: dict[str, _Request] = {}
        self._in_flight = 0
        self._turn = asyncio.Lock()
        self._forbidden: set[str] = set()
        self._pings = self._pongs = 0
        self._still_for = 0
        self._backlog = self._written = 0  # At the last look, and since.
        self._watching: asyncio.TimerHandle | None = None

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        secure = await self._loop.start_tls(self._socket, self, context, server_hostname=name)
        self._transport = cast(asyncio.Transport, secure)

    async def greeting(self) -> dict[str, Any]:
        if self.websocket:
            self._transport.write(self.websocket.outgoing())
        await self._until(lambda: bool(self.info))
        return self.info

    async def log_in(self, options: Mapping[str, object]) -> None:
        self._write(b"CONNECT %b\r\n" % json.dumps(options).encode())
        await self.round_trip()
        self.subscribe(f"{self._inbox}.*", lambda msg: self._answer(msg.subject, msg))
        await self.round_trip()  # The account's limits follow the first pong.
        self._watching = self._loop.call_later(1, self._watch)

    def publish(self, subject: str, body: bytes, headers: Mapping[str, str] | None = None, reply: str = "") -> None:
        self._check()
        self._forbidden.discard(subject)
        route = f"{subject} {reply}".encode()
        if headers:
            head = encode_headers(headers)
            self._write(b"HPUB %b %d %d\r\n%b%b\r\n" % (route, len(head), len(head) + len(body), head, body))
        else:
            self._write(b"PUB %b %d\r\n%b\r\n" % (route, len(body), body))

    def publish_with_next(self, subject: str, body: bytes) -> None:
        """Save a system call, and the server a turn. The message leaves with the next, or with a ping in a second."""
        self._check()
        self._held_back += b"PUB %b %d\r\n%b\r\n" % (subject.encode(), len(body), body)

    async def request(self, subject: str, body: bytes, headers: Mapping[str, str] | None = None) -> Msg:
        """Requests take turns, and wait here while too many bytes are in flight."""
        size = len(subject) + len(body)
        async with self._turn:
            await self._until(lambda: not self._requests or self._in_flight + size <= _MAX_IN_FLIGHT)
            inbox = f"{self._inbox}.{next(self._numbers)}"
            self.publish(subject, body, headers, inbox)
            request = _Request(subject, size, self._pongs + _PONGS_FOR_A_REPLY, self._loop.create_future())
            self._requests[inbox] = request
            self._in_flight += size
        reply = await request.reply
        if isinstance(reply, Exception):
            raise reply
        return reply

    def subscribe(self, subject: str, deliver: Callable[[Msg], object]) -> Callable[[], None]:
        """Return a function that ends the subscription."""
        self._check()
        number = b"%d" % next(self._numbers)
        self._subscribers[number] = deliver
        self._write(b"SUB %b %b\r\n" % (subject.encode(), number))

        def unsubscribe() -> None:
            if self._subscribers.pop(number, None):
                self._write(b"UNSUB %b\r\n" % number)

        return unsubscribe

    async def round_trip(self) -> None:
        """Return once the server has read all that was sent, and all that it had sent by then is here."""
        self._ping()
        ping = self._pings
        await self._until(lambda: self._pongs >= ping)

    def check_permitted(self, subject: str) -> None:
        """Raise if the server has refused the last message to a subject, which it reports apart from any reply."""
        if subject in self._forbidden:
            raise _forbidden(subject)

    def drop(self, cause: Exception) -> None:
        if self.lost:
            return
        self.lost = cause
        if self._watching:
            self._watching.cancel()
        self._socket.abort()
        self._news.set()
        for inbox in list(self._requests):
            self._answer(inbox, self._loss())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = self._transport = cast(asyncio.Transport, transport)
        with contextlib.suppress(AttributeError, OSError):  # Not every system has the option.
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT)

    def connection_lost(self, error: Exception | None) -> None:
        self.drop(error or ConnectionError("the server hung up"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._still_for = 0
        data = bytes(self._buffer[:nbytes])
        try:
            if self.websocket:
                data = self.websocket.unwrap(data)
                self._transport.write(self.websocket.outgoing())
            self._received += data
            while not self.lost and self._take_one():
                pass
        except ValueError as error:
            self.drop(ConnectionError(f"it does not speak NATS: {error}"))

    def _take_one(self) -> bool:
        """Act on the first thing that the server has sent, if all of it is here."""
        start = self._received.find(b"\r\n") + 2
        if start < 2:
            return False
        verb, _, rest = bytes(self._received[: start - 2]).partition(b" ")
        if verb not in (b"MSG", b"HMSG"):
            del self._received[:start]
            self._obey(verb, rest.decode(errors="replace"))
            return True
        subject, number, *fields = rest.split()
        end = start + int(fields.pop())
        if len(self._received) < end + 2:
            return False
        body = start + int(fields.pop()) if verb == b"HMSG" else start
        headers, data = _parse_headers(self._received[start:body]), bytes(self._received[body:end])
        del self._received[: end + 2]
        if deliver := self._subscribers.get(number):
            deliver(Msg(subject.decode(errors="replace"), b"".join(fields).decode(errors="replace"), headers, data))
        return True

    def _obey(self, verb: bytes, text: str) -> None:
        if verb == b"PING":
            self._write(b"PONG\r\n")
        elif verb == b"PONG":
            self._pongs += 1
            for inbox in [inbox for inbox, request in self._requests.items() if request.last_pong <= self._pongs]:
                self._answer(inbox, UnavailableError("the broker does not answer"))
        elif verb == b"INFO":
            self.info = json.loads(text)
        elif verb == b"-ERR":
            self._hear_complaint(text.strip("' "))
        elif verb != b"+OK":
            raise ValueError(f"it sent {verb[:40]!r}")
        self._news.set()

    def _hear_complaint(self, complaint: str) -> None:
        if complaint.startswith("Permissions Violation for Publish to "):
            subject = complaint.split('"')[1]
            self._forbidden.add(subject)
            for inbox in [inbox for inbox, request in self._requests.items() if request.subject == subject]:
                self._answer(inbox, _forbidden(subject))
        elif self._watching and complaint.lower().startswith(("permissions violation", "maximum subscriptions")):
            log.warning("the broker reports: %s", complaint)
        else:
            self.drop(ConnectionError(complaint))

    def _answer(self, inbox: str, reply: Msg | Exception) -> None:
        """A request whose caller has gone stays in flight until now."""
        if request := self._requests.pop(inbox, None):
            self._in_flight -= request.size
            self._news.set()
            if not request.reply.cancelled():
                request.reply.set_result(reply)

    def _watch(self) -> None:
        """Run each second. Calls are counted, not time, since the process itself may have been held up."""
        backlog = sum(transport.get_write_buffer_size() for transport in {self._socket, self._transport})
        is_draining = self._backlog > 0 and backlog < self._backlog + self._written
        self._backlog, self._written = backlog, 0
        self._still_for = 0 if is_draining else self._still_for + 1
        if self._still_for > (self.patience if self._requests else PATIENCE):
            self.stalled = bool(self._requests)
            self.drop(TimeoutError(f"nothing has moved for {self._still_for - 1} s"))
            return
        if self._pongs >= self._pings:
            self._ping()
        self._watching = self._loop.call_later(1, self._watch)

    def _ping(self) -> None:
        self._pings += 1
        self._write(b"PING\r\n")

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._check()
            self._news.clear()
            await self._news.wait()

    def _write(self, data: bytes) -> None:
        if not self.lost:
            data, self._held_back = self._held_back + data, b""
            data = self.websocket.wrap(data) if self.websocket else data
            self._written += len(data)
            self._transport.write(data)

    def _check(self) -> None:
        if self.lost:
            raise self._loss()

    def _loss(self) -> UnavailableError:
        return UnavailableError(f"the connection to the broker is lost ({self.lost})")


def _forbidden(subject: str) -> SettingsError:
    return SettingsError(f"the broker does not let this user publish to {subject}; connect as one that may")


def _parse_headers(block: bytearray) -> dict[str, str]:
    if not block:
        return {}
    first, *lines = block.decode(errors="replace").split("\r\n")
    headers = dict(zip(("Status", "Description"), first.split(maxsplit=2)[1:], strict=False))
    for line in filter(None, lines):
        name, _, value = line.partition(":")
        headers[name] = value.strip()
    return headers
