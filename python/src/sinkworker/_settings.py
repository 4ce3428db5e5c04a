"""Reads the variables of docs/configuration.md that a client needs. An empty variable counts as unset."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ._errors import SettingsError

_BUCKET_VARIABLES = (
    "RAW_SINK_BUCKET",
    "RAW_SINK_PREFIX",
    "RAW_SINK_ENDPOINT_URL",
    "RAW_SINK_REGION",
    "RAW_SINK_ACCESS_KEY_ID",
    "RAW_SINK_SECRET_ACCESS_KEY",
    "RAW_SINK_PATH_STYLE",
    "RAW_SINK_SSE",
    "RAW_SINK_SSE_KMS_KEY_ID",
    "RAW_SINK_STORAGE_CLASS",
    "RAW_SINK_CONDITIONAL_WRITES",
)


@dataclass(frozen=True, repr=False)
class BrokerSettings:
    urls: list[str]
    creds: str | None
    nkey: str | None
    user: str | None
    password: str | None
    token: str | None
    ca: str | None
    cert: str | None
    key: str | None
    tls_first: bool
    domain: str | None


@dataclass(frozen=True)
class FolderSettings:
    root: str


@dataclass(frozen=True)
class BucketSettings:
    bucket: str
    prefix: str
    endpoint: str | None
    region: str | None
    path_style: bool | None
    """None means true if there is an endpoint, here or in the AWS SDK's own settings."""
    access_key_id: str | None = field(repr=False)
    secret_access_key: str | None = field(repr=False)


def broker_settings(environ: Mapping[str, str]) -> BrokerSettings:
    env = _without_empty(environ)
    _check_pair(env, "NATS_CERT", "NATS_KEY")
    if "NATS_PASSWORD" in env and "NATS_USER" not in env:
        raise SettingsError("NATS_PASSWORD needs NATS_USER")
    domain = env.get("NATS_JS_DOMAIN")
    if domain and not is_token(domain):
        raise SettingsError(f"NATS_JS_DOMAIN is {domain!r}; it may not hold white space or any of . * > / \\")
    embedded = env.get("NATS_EMBEDDED_ADDR", "127.0.0.1:4222")
    urls = env.get("NATS_URL", "" if embedded == "off" else embedded)
    has_password = "NATS_PASSWORD" in env
    return BrokerSettings(
        urls=[url.strip() for url in urls.split(",") if url.strip()],
        creds=env.get("NATS_CREDS"),
        nkey=env.get("NATS_NKEY"),
        user=env.get("NATS_USER") if has_password else None,
        password=env.get("NATS_PASSWORD"),
        # As in the nats command-line tool, a user without a password is a token.
        token=None if has_password else env.get("NATS_TOKEN", env.get("NATS_USER")),
        ca=env.get("NATS_CA"),
        cert=env.get("NATS_CERT"),
        key=env.get("NATS_KEY"),
        tls_first=bool(_boolean(env, "NATS_TLS_FIRST")),
        domain=domain,
    )


def _folder_settings(root: str) -> FolderSettings:
    if "://" in root:
        raise SettingsError(
            "RAW_SINK_ROOT is a URL, and must be a folder's path; for a bucket, set RAW_SINK=object and RAW_SINK_BUCKET"
        )
    if root.startswith("~"):
        raise SettingsError("RAW_SINK_ROOT begins with ~, which only a shell expands; give the folder's whole path")
    return FolderSettings(os.path.abspath(root))


def store_settings(environ: Mapping[str, str]) -> FolderSettings | BucketSettings:
    env = _without_empty(environ)
    for name in _BUCKET_VARIABLES:
        if name in env and "RAW_SINK" not in env:
            raise SettingsError(
                f"{name} is set and RAW_SINK is not; "
                "set RAW_SINK=object for a bucket, or RAW_SINK=filesystem for a folder"
            )
    kind = env.get("RAW_SINK", "filesystem")
    if kind.lower() == "filesystem":
        return _folder_settings(env.get("RAW_SINK_ROOT", "data/raw"))
    if kind.lower() != "object":
        raise SettingsError(f"RAW_SINK is {kind!r}; it must be filesystem or object")
    if "RAW_SINK_BUCKET" not in env:
        raise SettingsError("RAW_SINK_BUCKET is not set; RAW_SINK=object needs the name of a bucket")
    _check_pair(env, "RAW_SINK_ACCESS_KEY_ID", "RAW_SINK_SECRET_ACCESS_KEY")
    endpoint = env.get("RAW_SINK_ENDPOINT_URL")
    if endpoint and not _is_endpoint(endpoint):
        raise SettingsError("RAW_SINK_ENDPOINT_URL must be like https://host:9000, with no user or password")
    return BucketSettings(
        bucket=env["RAW_SINK_BUCKET"],
        prefix=env.get("RAW_SINK_PREFIX", "raw").strip("/"),
        endpoint=endpoint,
        region=env.get("RAW_SINK_REGION"),
        path_style=_boolean(env, "RAW_SINK_PATH_STYLE"),
        access_key_id=env.get("RAW_SINK_ACCESS_KEY_ID"),
        secret_access_key=env.get("RAW_SINK_SECRET_ACCESS_KEY"),
    )


def is_token(name: str) -> bool:
    """Report whether the broker takes a name for a domain or a consumer."""
    return name != "" and name.isprintable() and not set(name) & set(" .*>/\\")


def _without_empty(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: os.fspath(value) for name, value in environ.items() if value}


def _check_pair(env: Mapping[str, str], first: str, second: str) -> None:
    if (first in env) != (second in env):
        raise SettingsError(f"set both {first} and {second}, or neither")


def _boolean(env: Mapping[str, str], name: str) -> bool | None:
    value = env.get(name)
    if value is None:
        return None
    if value.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise SettingsError(f"{name} is {value!r}; it must be true or false")
    return value.lower() in ("true", "t", "1")


def _is_endpoint(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.hostname) and url.username is None
