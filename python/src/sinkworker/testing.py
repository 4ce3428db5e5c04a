"""A sink for the tests of extractors and loaders."""

import hashlib
import io
import json
import uuid
from dataclasses import dataclass, field

import zstandard

from . import _async_writer
from ._attempt import Message
from ._background import background
from ._broker import DEFAULT_MAX_PAYLOAD
from ._events import Finalized, Rejected
from ._partition import KeyLike, PartitionID, new_run_id
from ._plans import Plan
from ._reader import METADATA, PAYLOADS
from ._retry import Deadline
from ._sink import RawSink
from ._store import ID_FILE, Store
from ._writer import PartitionWriter

__all__ = ["MemoryRawSink"]


class MemoryRawSink(RawSink):
    """Keeps partitions and plans in this process, and needs no broker, worker or store.

    Its writers and readers are the real ones, so it refuses the same rows, metadata and retries.
    """

    def __init__(self) -> None:
        self._files = _Files()
        self._worker = _Worker(self._files)

    def write_partition(self, partition_key: KeyLike, run_id: str, *, attempt: int | None = None) -> PartitionWriter:
        partition = PartitionID.checked(partition_key, run_id)

        async def begin() -> _async_writer.PartitionWriter:
            return _async_writer.PartitionWriter(self._worker, partition, attempt, None)

        return PartitionWriter(background().run(begin()), self)

    def _send_plan(self, plan: Plan) -> None:
        background().run(plan.send(self._worker, None))

    def _store(self) -> Store:
        return self._files


class _Files(dict[str, bytes]):
    location = "memory:///"

    def __init__(self) -> None:
        super().__init__({ID_FILE: json.dumps({"version": 1, "id": uuid.uuid4().hex}).encode()})

    def open(self, name: str) -> io.BufferedIOBase:
        if name not in self:
            raise FileNotFoundError(name)
        return io.BytesIO(self[name])

    def folders(self, parent: str) -> list[str]:
        below = (name.removeprefix(parent).lstrip("/") for name in self.files(parent))
        return sorted({name.partition("/")[0] for name in below})

    def files(self, parent: str) -> list[str]:
        return sorted(name for name in list(self) if not parent or name.startswith(f"{parent}/"))


@dataclass
class _Unfinished:
    attempt: int
    rows: list[bytes] = field(default_factory=list)
    spoiled: bool = False


class _Worker:
    """Stands in for the broker and a worker. Only the background thread calls it."""

    max_payload = DEFAULT_MAX_PAYLOAD

    def __init__(self, files: _Files) -> None:
        self._files = files
        self._unfinished: dict[PartitionID, _Unfinished] = {}
        self._finalized: dict[PartitionID, Finalized] = {}

    async def send(self, message: Message, deadline: Deadline) -> None:
        held = self._highest_attempt(message)
        if message.attempt < held.attempt:
            return
        if message.kind == "abort":
            del self._unfinished[message.partition]
        elif (offset := int(message.headers["Raw-Offset"])) <= len(held.rows) and not held.spoiled:
            is_compressed = "Content-Encoding" in message.headers
            rows = (zstandard.decompress(message.body) if is_compressed else message.body).splitlines(True)
            earlier = held.rows[offset : offset + len(rows)]
            held.spoiled = earlier != rows[: len(earlier)]
            if not held.spoiled:
                held.rows += rows[len(earlier) :]

    async def send_end(self, end: Message, deadline: Deadline) -> Finalized | Rejected:
        if end.partition in self._finalized:
            return self._finalized[end.partition]
        held = self._highest_attempt(end)
        metadata = {**end.partition.fields, "extracted_at": new_run_id(), **json.loads(end.body)}
        if end.attempt < held.attempt:
            reason, detail = "stale_attempt", f"attempt {held.attempt} has begun"
        elif held.spoiled:
            reason, detail = "spoiled_attempt", f"two writers of attempt {held.attempt} sent different rows"
        elif len(held.rows) > metadata["record_count"]:
            reason, detail = "count_mismatch", "another writer of this attempt sent more rows"
        elif len(held.rows) < metadata["record_count"]:
            reason, detail = "missing_rows", "an abort dropped some rows"
        else:
            return self._finalize(end.partition, held, metadata)
        return Rejected(end.attempt, reason, detail, len(held.rows), "end", 0)

    def _highest_attempt(self, message: Message) -> _Unfinished:
        held = self._unfinished.get(message.partition)
        if held is None or held.attempt < message.attempt:
            held = self._unfinished[message.partition] = _Unfinished(message.attempt)
        return held

    def _finalize(self, partition: PartitionID, held: _Unfinished, metadata: dict[str, object]) -> Finalized:
        payload = b"".join(held.rows)
        prefix = f"{partition.path}/plan." if partition.is_plan else f"{partition.path}/"
        payload_name, metadata_name = prefix + PAYLOADS[0], prefix + METADATA
        metadata["sink"] = {"cursor": {"time": new_run_id()}}
        self._files[payload_name] = payload
        self._files[metadata_name] = json.dumps(metadata).encode()
        del self._unfinished[partition]
        self._finalized[partition] = Finalized(
            key=partition.key,
            run_id=partition.run_id,
            attempt=held.attempt,
            path=partition.path,
            record_count=len(held.rows),
            payload_bytes=len(payload),
            payload_sha256=hashlib.sha256(payload).hexdigest(),
            payload_uri=f"memory:///{payload_name}",
            metadata_uri=f"memory:///{metadata_name}",
            metadata=metadata,
        )
        return self._finalized[partition]
