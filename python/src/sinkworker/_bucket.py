"""A store in a bucket of S3, or of a service like it."""

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.response import StreamingBody
from urllib3.exceptions import HTTPError

from ._s3_client import new_client
from ._settings import BucketSettings
from ._store import NoStoreError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from types_boto3_s3 import S3Client
    from types_boto3_s3.type_defs import ListObjectsV2OutputTypeDef, ListObjectsV2RequestTypeDef

_BUFFER_BYTES = 256 << 10
_READ_TRIES = 4
_FAILURES = (BotoCoreError, HTTPError)  # botocore lets some of a download's through, such as those of TLS.
_KINDS: dict[str, type[OSError]] = {
    "NoSuchKey": FileNotFoundError,
    "AccessDenied": PermissionError,
    **dict.fromkeys(
        ("NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"), NoStoreError
    ),
}
_SHARED_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


class Bucket:
    def __init__(self, settings: BucketSettings) -> None:
        self._bucket = settings.bucket
        self._root = f"{settings.prefix}/" if settings.prefix else ""
        self.location = f"s3://{self._bucket}/{self._root}"
        self._settings = settings
        self._lock = threading.Lock()
        self._files = _read_shared_files()  # Before the client does, so that no change is missed.
        with _as_os_error(self._bucket, self._root):
            self._client = new_client(settings)

    def open(self, name: str) -> io.BufferedIOBase:
        return io.BufferedReader(_Download(self._s3, self._bucket, self._root + name), _BUFFER_BYTES)

    def folders(self, parent: str) -> list[str]:
        prefix = f"{self._root}{parent}/" if parent else self._root
        found = {item["Prefix"] for page in self._pages(prefix, "/") for item in page.get("CommonPrefixes", [])}
        return sorted(folder.removeprefix(prefix).removesuffix("/") for folder in found)

    def files(self, parent: str) -> Iterator[str]:
        previous: dict[str, None] = {}
        for page in self._pages(f"{self._root}{parent}/", ""):
            keys = dict.fromkeys(item["Key"] for item in page.get("Contents", []))
            yield from (key.removeprefix(self._root) for key in keys if key not in previous)  # Pages may overlap.
            previous = keys

    def _pages(self, prefix: str, delimiter: str) -> Iterator["ListObjectsV2OutputTypeDef"]:
        """Yield all pages of a listing. boto3's paginator takes one that breaks off for a whole one."""
        request: ListObjectsV2RequestTypeDef = {"Bucket": self._bucket, "Prefix": prefix}
        if delimiter:
            request["Delimiter"] = delimiter
        while True:
            with _as_os_error(self._bucket, prefix):
                page = self._s3().list_objects_v2(**request)
            yield page
            if page.get("IsTruncated") is False:
                return
            token = page.get("NextContinuationToken")
            if not token or token == request.get("ContinuationToken"):
                raise OSError(
                    f"s3://{self._bucket}/{prefix}: the listing is unfinished, and gives no way to reach the rest"
                )
            request["ContinuationToken"] = token

    def _s3(self) -> "S3Client":
        """Return a client with the current keys. boto3 reads its files once, and agents rewrite them."""
        with self._lock:
            files = self._files | _read_shared_files()
            if files != self._files:
                self._files = files
                with contextlib.suppress(BotoCoreError):  # The file is half written, and will change again.
                    self._client = new_client(self._settings)
            return self._client


def _read_shared_files() -> dict[str, bytes]:
    """Leave out a file that is missing or empty, as one is while it is replaced."""
    contents = {}
    for variable, default in _SHARED_FILES.items():
        with contextlib.suppress(OSError), open(os.path.expanduser(os.environ.get(variable) or default), "rb") as file:
            if content := file.read():
                contents[variable] = content
    return contents


class _Download(io.RawIOBase):
    """An object's content. It resumes where a connection broke, as one does while a loader is busy elsewhere."""

    def __init__(self, s3: Callable[[], "S3Client"], bucket: str, key: str) -> None:
        self._s3 = s3
        self._bucket = bucket
        self._key = key
        self._position = 0
        self._body: StreamingBody | None = None
        with _as_os_error(bucket, key):
            response = s3().get_object(Bucket=bucket, Key=key)
        self._body = response["Body"]
        self._size = response["ContentLength"]
        self._etag = response["ETag"]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        with _as_os_error(self._bucket, self._key):
            data = self._read_resuming(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._drop_body()
        super().close()

    def _read_resuming(self, limit: int) -> bytes:
        if self._position == self._size:
            return b""
        for _ in range(_READ_TRIES - 1):
            try:
                return self._read(limit)
            except _FAILURES:
                self._drop_body()
        return self._read(limit)

    def _read(self, limit: int) -> bytes:
        if self._body is None:
            rest = f"bytes={self._position}-"
            response = self._s3().get_object(Bucket=self._bucket, Key=self._key, Range=rest, IfMatch=self._etag)
            self._body = response["Body"]
        return self._body.read(limit)

    def _drop_body(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None


@contextlib.contextmanager
def _as_os_error(bucket: str, key: str) -> Iterator[None]:
    """Give callers the same exceptions from a bucket as from a disk."""
    try:
        yield
    except ClientError as error:
        kind = _KINDS.get(error.response.get("Error", {}).get("Code", ""), OSError)
        raise kind(f"s3://{bucket}/{key}: {error}") from error
    except _FAILURES as error:
        kind = NoStoreError if isinstance(error, NoCredentialsError) else OSError
        raise kind(f"s3://{bucket}/{key}: {error}") from error
