"""Makes a client of boto3 that takes its surroundings as the worker's AWS SDK does."""

import contextlib
import functools
import html
import ipaddress
import os
import re
import ssl
import urllib.request
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit, urlunsplit

import boto3
import botocore.exceptions
import botocore.session
import urllib3
from botocore.awsrequest import AWSPreparedRequest, AWSRequest, AWSResponse
from botocore.config import Config
from botocore.httpsession import ProxyConfiguration, get_cert_path
from botocore.utils import get_environ_proxies

from ._retry import chance
from ._settings import BucketSettings

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

_CONNECTIONS = 64
_TRIES = 8
_BUSY_TRIES = 150
_PAGE_BYTES = 64 << 10
_PAGE_CHARACTERS = 400
_MARKUP = re.compile(r"(?is)<script.*?(?:</script>|$)|<style.*?(?:</style>|$)|<[^<>]*>")
_ADDRESSING_STYLES: dict[bool | None, Literal["path", "virtual", "auto"]] = {
    True: "path",
    False: "virtual",
    None: "auto",
}
# For each setting of botocore: its name in a profile, its variables in the worker's order, and its default.
_CHAIN = {
    "profile": (None, ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"], None),
    "region": ("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1"),
    "ca_bundle": ("ca_bundle", ["AWS_CA_BUNDLE"], None),
    "config_file": (None, ["AWS_CONFIG_FILE"], "~/.aws/config"),
    "credentials_file": (None, ["AWS_SHARED_CREDENTIALS_FILE"], "~/.aws/credentials"),
}


def new_client(settings: BucketSettings) -> "S3Client":
    # botocore would take an empty variable for a value.
    chain = {name: (key, list(filter(os.getenv, names)), last, None) for name, (key, names, last) in _CHAIN.items()}
    core = botocore.session.Session(chain)
    pools = functools.cache(functools.partial(_new_pools, core.get_config_variable("ca_bundle")))

    def send(request: AWSPreparedRequest, **_: object) -> AWSResponse:
        try:
            return _send(pools(_proxy(request)), request)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise botocore.exceptions.ConnectionError(error=error) from error

    core.register("before-send", send)  # type: ignore[arg-type]  # It may return the response.
    session = boto3.Session(*_keys(settings), region_name=settings.region, botocore_session=core)
    config = Config(
        s3={"addressing_style": _ADDRESSING_STYLES[settings.path_style]},
        retries={"mode": "standard", "total_max_attempts": 1},
        response_checksum_validation="when_required",  # Stores disagree on those of a part of a file.
    )
    endpoint = settings.endpoint
    if not core.get_config_variable("ignore_configured_endpoint_urls"):
        endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    # boto3 refuses an underscore in a host's name, as in that of a Compose service. So it sees one only in requests.
    host = urlsplit(endpoint or "").netloc
    stand_in = host.replace("_", "x")

    def restore_host(request: AWSRequest, **_: object) -> None:
        request.url = str(request.url).replace(stand_in, host, 1)

    client = session.client("s3", endpoint_url=endpoint.replace(host, stand_in, 1) if endpoint else None, config=config)
    client.meta.events.register("before-sign.s3", restore_host)
    client.meta.events.register("after-call.s3", functools.partial(_quote_foreign_refusal, session))
    client.meta.events.register_last("needs-retry.s3", _pause)  # type: ignore[arg-type]  # It may return a pause.
    return client


def _keys(settings: BucketSettings) -> tuple[str | None, str | None, str | None]:
    """Return the ID, secret and token that variables give, under any of their names."""
    if settings.access_key_id:
        return settings.access_key_id, settings.secret_access_key, None
    key_id = os.getenv("AWS_ACCESS_KEY_ID") or os.getenv("AWS_ACCESS_KEY")
    secret = os.getenv("AWS_SECRET_ACCESS_KEY") or os.getenv("AWS_SECRET_KEY")
    return (key_id, secret, os.getenv("AWS_SESSION_TOKEN") or None) if key_id and secret else (None, None, None)


def _send(pools: urllib3.PoolManager, request: AWSPreparedRequest) -> AWSResponse:
    """Send a request in botocore's stead, which has no public way to take a TLS context."""
    url = urlsplit(request.url)
    is_for_proxy = pools.proxy and url.scheme == "http"
    # The manager's own urlopen would tidy the path, which is signed.
    raw = pools.connection_from_url(request.url).urlopen(
        request.method,
        request.url if is_for_proxy else urlunsplit(("", "", url.path or "/", url.query, "")),
        request.body,  # type: ignore[arg-type]
        dict(request.headers),
        retries=False,
        redirect=False,
        assert_same_host=False,
        timeout=urllib3.Timeout(connect=10, read=60),
        preload_content=False,
        decode_content=False,
        enforce_content_length=True,
    )
    response = AWSResponse(request.url, raw.status, raw.headers, raw)  # type: ignore[arg-type]
    if not request.stream_output or raw.status >= HTTPStatus.MULTIPLE_CHOICES:
        _ = response.content  # So a body that breaks off is tried again.
    return response


def _new_pools(ca_bundle: str | None, proxy: str | None) -> urllib3.PoolManager:
    # urllib3 loads `ca_certs` into the context, and only once a connection needs them.
    options: dict[str, Any] = {
        "maxsize": _CONNECTIONS,
        "ssl_context": _tls_context(ca_bundle),
        "ca_certs": ca_bundle or get_cert_path(True),
    }
    if not proxy:
        return urllib3.PoolManager(**options)
    headers = ProxyConfiguration().proxy_headers_for(proxy)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """Without `ca_bundle`, trust the system's certificates, where boto3 has only a list of its own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A trusted certificate need not be a root.
    if not ca_bundle:
        context.load_default_certs()
        folders = filter(None, os.getenv("SSL_CERT_DIR", "").split(os.pathsep))
        for file in (file for folder in folders for file in Path(folder).glob("*")):
            with contextlib.suppress(OSError):  # OpenSSL alone finds only files that are named by their hash.
                context.load_verify_locations(file)
    return context


def _proxy(request: AWSPreparedRequest) -> str | None:
    """Choose as boto3 does, but go directly to this machine, and to the ranges of addresses in NO_PROXY."""
    url = urlsplit(request.url)
    proxy = ProxyConfiguration(get_environ_proxies(request.url)).proxy_url_for(request.url)
    if not proxy or url.hostname == "localhost":
        return None
    for direct in ("127.0.0.0/8", "::1", *urllib.request.getproxies().get("no", "").split(",")):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(direct.strip(), strict=False):
                return None
    return proxy


def _pause(response: tuple[AWSResponse, object] | None, attempts: int, **_: object) -> float | None:
    """Return the seconds until the next try, if any. A store that asks for fewer requests gets over two minutes."""
    status = response[0].status_code if response else HTTPStatus.BAD_GATEWAY
    if status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS):
        tries = _BUSY_TRIES
    else:
        tries = _TRIES if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT else 1
    return min(attempts / 10, 1.0) * chance.uniform(0.5, 1.5) if attempts < tries else None


def _quote_foreign_refusal(
    session: boto3.Session, http_response: AWSResponse, parsed: dict[str, object], **_: object
) -> None:
    """Keep the words of a refusal that is not S3's XML, such as a proxy's page. boto3 drops them."""
    if http_response.status_code < HTTPStatus.MULTIPLE_CHOICES or b"<Code>" in http_response.content:
        return
    page = http_response.content[:_PAGE_BYTES].decode(errors="replace").strip()
    if page.startswith("<"):
        page = html.unescape(_MARKUP.sub(" ", page))
    if (keys := session.get_credentials()) and keys.token:  # A page may repeat the request's headers.
        page = page.replace(keys.token, "[secret]")
    if words := " ".join(page.split()):
        parsed["Error"] = {"Code": str(http_response.status_code), "Message": repr(words[:_PAGE_CHARACTERS])}
