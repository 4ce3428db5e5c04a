"""What the settings give to log in with, and to trust. Files are read for each connection, so they may be renewed."""

import base64
import re
import ssl
from pathlib import Path

from ._errors import SettingsError
from ._settings import BrokerSettings

_SEED = ("a user's seed", r"SU[A-Z2-7]{56}")
_JWT = ("a user's JWT", r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


class Credentials:
    def __init__(self, settings: BrokerSettings) -> None:
        self._settings = settings
        self._jwt = self._key = None
        if settings.creds:
            self._jwt = _read_secret("NATS_CREDS", settings.creds, _JWT)
            self._key = _Key("NATS_CREDS", settings.creds)
        elif settings.nkey:
            self._key = _Key("NATS_NKEY", settings.nkey)
        self._tls = _tls_context(settings) if settings.ca or settings.cert else None

    @property
    def tls(self) -> ssl.SSLContext:
        return self._tls or _tls_context(self._settings)

    def login(self, from_url: dict[str, str], nonce: str) -> dict[str, str]:
        """Return the fields with which a connection logs in. A URL's user takes the place of the variables'."""
        named = {"user": self._settings.user, "pass": self._settings.password, "auth_token": self._settings.token}
        fields = from_url or {name: value for name, value in named.items() if value}
        if self._key is None:
            return fields
        identity = {"jwt": self._jwt} if self._jwt else {"nkey": self._key.public}
        return {**fields, **identity, "sig": self._key.sign(nonce)}


class _Key:
    def __init__(self, variable: str, path: str) -> None:
        seed = _read_secret(variable, path, _SEED)
        try:
            import nkeys
        except ModuleNotFoundError:
            raise SettingsError(
                f"{variable} needs the package nkeys; install sinkworker with its extra nkeys"
            ) from None
        self._pair = nkeys.from_seed(bytearray(seed.encode()))
        self.public: str = self._pair.public_key.decode()

    def sign(self, nonce: str) -> str:
        return base64.urlsafe_b64encode(self._pair.sign(nonce.encode())).decode().rstrip("=")


def _read_secret(variable: str, path: str, secret: tuple[str, str]) -> str:
    what, pattern = secret
    try:
        found = re.search(pattern, Path(path).expanduser().read_text("latin-1"), re.ASCII)
    except (OSError, ValueError, RuntimeError):
        found = None  # The error would repeat the path, which may be the secret itself.
    if not found:
        raise SettingsError(f"{variable} must name a readable file that holds {what}")
    return found[0]


def _tls_context(settings: BrokerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.cert:
            context.load_cert_chain(settings.cert, settings.key, password="")  # None would ask at the terminal.
    except OSError as error:
        raise SettingsError(f"NATS_CA, NATS_CERT and NATS_KEY must name readable PEM files: {error}") from None
    # As in Go, and on every Python: any certificate of NATS_CA is trusted, whether it is a root or not, and an
    # authority need not list its key's uses.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    return context
