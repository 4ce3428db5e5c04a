"""Opens a connection to one of the broker's servers."""

import asyncio
import socket
import ssl

from ._address import Address, parse_addresses
from ._background import in_thread
from ._credentials import Credentials
from ._errors import Error, SettingsError, UnavailableError
from ._link import PATIENCE, Link
from ._retry import chance
from ._settings import BrokerSettings

_CONNECT_TIMEOUT = 2
_HANDSHAKE_TIMEOUT = 5
_LONGEST_PATIENCE = 400
_CLIENT = {
    "name": "sinkworker python client",
    "lang": "python3",
    "protocol": 1,
    "verbose": False,
    "headers": True,
    "no_responders": True,
}
_REMEDIES = {
    "maximum subscriptions": "raise max_subscriptions of the server, the account or the user",
    "maximum connections": "raise the server's max_connections",
    "maximum account active": "raise the account's max_connections",
    "maximum control line": "raise the server's max_control_line to its default, 4096",
    "permissions violation": "allow the user that subject, as deploy/nats/users.conf does",
}


class Dialer:
    def __init__(self, settings: BrokerSettings) -> None:
        self._settings = settings
        self._last: tuple[Address, Link] | None = None

    async def dial(self) -> Link:
        """Try each server of the settings, and each that the last one named. That one has its turn last."""
        named = parse_addresses(self._settings.urls)
        credentials = Credentials(self._settings)
        addresses, patience = chance.sample(named, len(named)), PATIENCE
        if self._last:
            last, link = self._last
            addresses += map(last.peer, link.info.get("connect_urls", ()))
            addresses = [*dict.fromkeys(address for address in addresses if address != last), last]
            if link.stalled:  # A proxy may take a message at once, and then pass it on slowly.
                patience = min(2 * link.patience, _LONGEST_PATIENCE)
        failures: list[Exception] = []
        for address in addresses:
            try:
                link = await _connect(address, patience)
                await self._shake_hands(link, address, credentials, named)
            except (OSError, asyncio.TimeoutError) as failure:
                failures.append(failure)
            else:
                self._last = address, link
                return link
        raise _explain(",".join(map(str, named)), failures)

    async def _shake_hands(self, link: Link, address: Address, credentials: Credentials, named: list[Address]) -> None:
        settings = self._settings
        is_secure = bool(settings.ca or settings.cert or settings.tls_first)
        is_secure |= any(other.scheme in ("tls", "wss") for other in named)
        is_tls_first = is_secure and (settings.tls_first or address.is_websocket)

        async def steps() -> None:
            if is_tls_first:
                await link.start_tls(credentials.tls, address.tls_name)
            if address.is_websocket:
                from ._websocket import WebSocket

                link.websocket = WebSocket(f"{'wss' if is_secure else 'ws'}://{address}{address.path}")
            info = await link.greeting()
            if not (is_tls_first or address.is_websocket) and (is_secure or info.get("tls_required")):
                if not (info.get("tls_required") or info.get("tls_available")):
                    raise ssl.SSLError(0, "the server does not offer it")
                await link.start_tls(credentials.tls, address.tls_name)
            await link.log_in({**_CLIENT, **credentials.login(address.login, info.get("nonce", ""))})

        try:
            await asyncio.wait_for(steps(), _HANDSHAKE_TIMEOUT)
        except BaseException as error:
            link.drop(ConnectionAbortedError())
            if isinstance(error, UnavailableError) and link.lost:
                raise link.lost from None
            raise


async def _connect(address: Address, patience: int) -> Link:
    """Try each IP address of the host."""
    loop = asyncio.get_running_loop()
    found = await in_thread(lambda: socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
    failure: Exception = ConnectionError(f"{address.host} has no address")
    for *_, (ip, *_) in found:
        try:
            connecting = loop.create_connection(lambda: Link(patience), str(ip), address.port)
            return (await asyncio.wait_for(connecting, _CONNECT_TIMEOUT))[1]
        except asyncio.TimeoutError:
            failure = ConnectionError("it does not take the connection")
        except OSError as error:
            failure = error
    raise failure


def _explain(where: str, failures: list[Exception]) -> Error:
    for failure in failures:
        text = str(failure).lower()
        if "authorization violation" in text or "authentication" in text:
            return SettingsError(
                f"the broker at {where} refuses the credentials; "
                "check NATS_CREDS, NATS_NKEY, NATS_USER and NATS_PASSWORD, or NATS_TOKEN"
            )
        if isinstance(failure, ssl.SSLError):
            return SettingsError(
                f"TLS with the broker at {where} failed: {failure}; "
                "check NATS_CA, NATS_CERT, NATS_KEY and NATS_TLS_FIRST"
            )
        for complaint, remedy in _REMEDIES.items():
            if complaint in text:
                return UnavailableError(f"the broker at {where} refuses the connection ({failure}); {remedy}")
    cause = "it is silent; if it expects TLS before its greeting, set NATS_TLS_FIRST=true"
    if str(failures[-1]):
        cause = f"{failures[-1]}; start a worker with `sinkworker run`, or check NATS_URL"
    return UnavailableError(f"no NATS server answers at {where}: {cause}")
