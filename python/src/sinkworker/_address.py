"""Where a server is, by the rules of the Go client."""

import dataclasses
import ipaddress
from urllib.parse import unquote, urlsplit

from ._errors import SettingsError

_PORTS = {"ws": 80, "wss": 443}


@dataclasses.dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str
    tls_name: str
    """The name that the server's certificate must have."""
    login: dict[str, str] = dataclasses.field(repr=False, compare=False)
    """What the URL says of the user, as the server takes it."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_websocket(self) -> bool:
        return self.scheme in _PORTS

    def peer(self, host_and_port: str) -> "Address":
        """Return the address of another server of the cluster, which this one has named."""
        other = _parse(host_and_port, self.scheme)
        name = self.tls_name if _is_ip(other.host) else other.host
        return dataclasses.replace(self, host=other.host, port=other.port, tls_name=name)


def parse_addresses(urls: list[str]) -> list[Address]:
    if not urls:
        raise SettingsError("NATS_URL is not set and NATS_EMBEDDED_ADDR is off; set NATS_URL, as nats://host:4222")
    try:
        first = _parse(urls[0], "nats")
        return [_parse(url, first.scheme if first.is_websocket else "nats") for url in urls]
    except ValueError:  # Its text may repeat a password.
        raise SettingsError(
            "NATS_URL is not a list of URLs such as nats://host:4222, separated by commas; "
            "percent-encode any , / ? or # of a password or token"
        ) from None


def _parse(text: str, default_scheme: str) -> Address:
    url = urlsplit(text if "://" in text else f"{default_scheme}://{text}")
    if "@" in url.path + url.query + url.fragment and url.scheme not in _PORTS:
        raise ValueError("part of a secret with / ? or # in it would be taken for the host, looked up and shown")
    login = {}
    if url.password is not None:
        login = {"user": unquote(url.username or ""), "pass": unquote(url.password)}
    elif url.username:
        login = {"auth_token": unquote(url.username)}
    host = unquote(url.hostname or "localhost")
    host.encode("idna")  # The resolver would raise the same ValueError.
    path = f"{url.path}?{url.query}" if url.query else url.path
    return Address(url.scheme, host, url.port or _PORTS.get(url.scheme, 4222), path, host, login)


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
