"""A subscription's durable consumer of the events."""

import json
from typing import Any

from ._broker import Broker, RefusedError
from ._errors import SettingsError, UnavailableError
from ._events import STREAM
from ._subscription import Subscription

NANOSECONDS = 1_000_000_000

_NO_CONSUMER = 10014
_NO_STREAM = 10059
_CHECK = "loaders.check"
# The loader takes events on a subject of its own, and stores its own entries for those that it sets aside.
_DECLARED = {"sinkworker.loader": "1", "sinkworker.stores_set_aside": "1"}


class Consumer:
    """Is shared by a subscription's loaders. `filters` has a subject filter for each of its handlers."""

    def __init__(self, broker: Broker, subscription: Subscription, filters: list[str]) -> None:
        self.broker = broker
        self.subscription = subscription
        self.ack_wait: float | None = None
        """The consumer's, while it is known to exist."""
        self._filters = [*filters, f"partition.for.{subscription.name}"]

    async def attach(self) -> None:
        """Find or create the consumer, and give it the filters and declarations that it lacks."""
        name = self.subscription.name
        config = (await self._find_or_create())["config"]
        existing = config.get("filter_subjects") or [config.get("filter_subject") or ">"]
        for subject in existing:
            if subject not in self._filters and not subject.endswith(f".for.{name}"):
                raise SettingsError(
                    f"the subscription {name} exists with the filter {subject}, and dropping that would skip events; "
                    "subscribe as before, with the same handlers and selection, or use a new name"
                )
        lacking = [subject for subject in self._filters if subject not in existing]
        metadata = config.get("metadata") or {}
        if lacking or not _DECLARED.keys() <= metadata.keys():
            config.update(filter_subject="", filter_subjects=existing + lacking, metadata=metadata | _DECLARED)
            await self._put(config, "update")
        self.ack_wait = config.get("ack_wait", 30 * NANOSECONDS) / NANOSECONDS
        await self.broker.tell(_CHECK, b"")  # A worker then looks at once at what it is owed.

    async def is_idle(self) -> bool:
        """Ask a worker whether nothing is pending or owed, which only one can tell."""
        reply = await (await self.broker.connected()).request(_CHECK, self.subscription.name.encode())
        if not reply.data:
            raise UnavailableError("no worker answers")
        standings = json.loads(reply.data) or {}
        return bool(standings.get(self.subscription.name, {}).get("idle"))

    async def _find_or_create(self) -> dict[str, Any]:
        subscription = self.subscription
        try:
            return await self.broker.api(f"CONSUMER.INFO.{STREAM}.{subscription.name}")
        except RefusedError as error:
            if error.code == _NO_STREAM:
                raise UnavailableError(f"there is no stream {STREAM}; start a worker or run sinkworker init") from None
            if error.code != _NO_CONSUMER:
                raise
        config: dict[str, object] = {
            "durable_name": subscription.name,
            "filter_subjects": self._filters,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": int(subscription.ack_wait * NANOSECONDS),
            "max_ack_pending": -1,  # Events that keep failing must not hold up the others.
            "metadata": {**_DECLARED, "sinkworker.start": subscription.start},
        }
        if subscription.start != "all":
            # A sequence tells workers exactly which events it has passed over.
            last = (await self.broker.api(f"STREAM.INFO.{STREAM}"))["state"]["last_seq"]
            config.update(deliver_policy="by_start_sequence", opt_start_seq=last + 1)
        return await self._put(config, "create")

    async def _put(self, config: dict[str, object], action: str) -> dict[str, Any]:
        request: dict[str, object] = {"stream_name": STREAM, "config": config, "action": action}
        return await self.broker.api(f"CONSUMER.CREATE.{STREAM}.{self.subscription.name}", request)
