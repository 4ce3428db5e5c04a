"""Write, read and await sinkworker's raw partitions.

Start with `create_raw_sink()`. `sinkworker.aio` has the client for asyncio, and `sinkworker.testing` a sink in memory.
"""

from ._errors import (
    DamagedError,
    Error,
    IncompleteError,
    NoPlanError,
    NoVerdictError,
    PermanentError,
    RejectedError,
    SettingsError,
    TooLargeError,
    UnavailableError,
    WithdrawnError,
    WriterClosedError,
)
from ._events import Completion, Deletion, Delivery, Finalized
from ._mirror import MirrorError
from ._partition import KeyLike, PartitionKey, new_run_id
from ._reader import PartitionReader
from ._sink import NatsRawSink, RawSink, create_raw_sink
from ._subscription import Subscription
from ._target import SharedTarget, Target
from ._writer import PartitionWriter

__all__ = [
    "Completion",
    "DamagedError",
    "Deletion",
    "Delivery",
    "Error",
    "Finalized",
    "IncompleteError",
    "KeyLike",
    "MirrorError",
    "NatsRawSink",
    "NoPlanError",
    "NoVerdictError",
    "PartitionKey",
    "PartitionReader",
    "PartitionWriter",
    "PermanentError",
    "RawSink",
    "RejectedError",
    "SettingsError",
    "SharedTarget",
    "Subscription",
    "Target",
    "TooLargeError",
    "UnavailableError",
    "WithdrawnError",
    "WriterClosedError",
    "create_raw_sink",
    "new_run_id",
]
