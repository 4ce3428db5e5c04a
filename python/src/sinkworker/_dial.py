"""Opens a connection to NATS, with the credentials and TLS that the settings name."""

import base64
import importlib.util
import logging
import re
import ssl
from collections.abc import Callable
from pathlib import Path

import nats.errors
from nats.aio.client import Client as NATS

from ._errors import SettingsError, UnavailableError
from ._settings import BrokerSettings

log = logging.getLogger("sinkworker")


async def dial(settings: BrokerSettings) -> NATS:
    """Try each server. Once open, the connection is restored whenever it is lost."""
    if not settings.urls:
        raise SettingsError("NATS_URL is not set and NATS_EMBEDDED_ADDR is off; set NATS_URL, as nats://host:4222")
    nc = NATS()
    failures: list[Exception] = []
    opened = False

    async def on_error(error: Exception) -> None:
        if opened:
            log.log(logging.WARNING if nc.is_connected else logging.DEBUG, "the broker connection reports: %r", error)
        else:
            failures.append(error)

    async def on_reconnect() -> None:
        log.info("reconnected to the broker")

    jwt, sign = _credentials(settings.creds) if settings.creds else (None, None)
    seed = _read_secret("NATS_NKEY", settings.nkey, _SEED) if settings.nkey else None
    try:
        await nc.connect(
            settings.urls,
            name="sinkworker python client",
            user=settings.user,
            password=settings.password,
            token=settings.token,
            user_jwt_cb=jwt,
            signature_cb=sign,
            nkeys_seed_str=seed,
            tls=_tls_context(settings),
            tls_handshake_first=settings.tls_first,
            connect_timeout=2,
            flush_timeout=2,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            # A machine that vanishes sends no reset, so only pings notice.
            ping_interval=2,
            max_outstanding_pings=3,
            error_cb=on_error,
            reconnected_cb=on_reconnect,
        )
    except (nats.errors.Error, OSError):
        raise _explain(settings, failures) from None
    opened = True
    # Given to connect, these would have it wait for ever on a wrong address or password.
    nc.options.update(max_reconnect_attempts=-1, reconnect_time_wait=0.25)
    return nc


def _explain(settings: BrokerSettings, failures: list[Exception]) -> Exception:
    if not failures:
        return SettingsError("NATS_URL is not a list of URLs such as nats://host:4222, separated by commas")
    where = ",".join(url.rpartition("@")[2] for url in settings.urls)  # Without any password.
    for failure in failures:
        if "authorization violation" in str(failure).lower():
            return SettingsError(
                f"the broker at {where} refuses the credentials; "
                "check NATS_CREDS, NATS_NKEY, NATS_USER and NATS_PASSWORD, or NATS_TOKEN"
            )
        if isinstance(failure, ssl.SSLError | nats.errors.SecureConnWantedError):
            return SettingsError(
                f"TLS with the broker at {where} failed: {failure}; "
                "check NATS_CA, NATS_CERT, NATS_KEY and NATS_TLS_FIRST"
            )
    cause = str(failures[-1]) or "it is silent; if it expects TLS before its greeting, set NATS_TLS_FIRST=true"
    return UnavailableError(f"no NATS server answers at {where}: {cause}")


def _tls_context(settings: BrokerSettings) -> ssl.SSLContext | None:
    if not (settings.ca or settings.cert):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.cert:
            context.load_cert_chain(settings.cert, settings.key)
    except OSError as error:
        raise SettingsError(f"NATS_CA, NATS_CERT and NATS_KEY must name readable PEM files: {error}") from None
    return context


_SEED = ("a user's seed", r"SU[A-Z2-7]{56}")
_JWT = ("a user's JWT", r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


def _credentials(path: str) -> tuple[Callable[[], bytes], Callable[[str], bytes]]:
    """Return callbacks that read the file at each connection. nats-py's own never return from one without a JWT."""

    def jwt() -> bytes:
        return _read_secret("NATS_CREDS", path, _JWT).encode()

    def sign(nonce: str) -> bytes:
        import nkeys

        seed = _read_secret("NATS_CREDS", path, _SEED)
        return base64.b64encode(nkeys.from_seed(bytearray(seed.encode())).sign(nonce.encode()))

    _read_secret("NATS_CREDS", path, _JWT)
    _read_secret("NATS_CREDS", path, _SEED)
    return jwt, sign


class _UnreadableSecretError(SettingsError, nats.errors.Error):
    """nats-py goes on reconnecting only after an error of its own kind."""


def _read_secret(variable: str, path: str, secret: tuple[str, str]) -> str:
    if importlib.util.find_spec("nkeys") is None:
        raise SettingsError(f"{variable} needs the package nkeys; install sinkworker with its extra nkeys")
    what, pattern = secret
    try:
        found = re.search(pattern, Path(path).read_text("utf-8"))
    except (OSError, ValueError):
        found = None  # The error would repeat the path, which may be the secret itself.
    if not found:
        raise _UnreadableSecretError(f"{variable} must name a readable file that holds {what}")
    return found[0]
