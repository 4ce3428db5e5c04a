"""Adds up the clicks of each finalized partition, until Ctrl-C."""

import contextlib

from sinkworker import Delivery, Subscription, create_raw_sink

sink = create_raw_sink()


def load(event: Delivery) -> None:
    rows = sink.open_partition(event.key, event.run_id).iter_payload_rows()
    clicks = sum(row["clicks"] for row in rows)
    print(f"loaded {clicks} clicks from {event.path}", flush=True)


with contextlib.suppress(KeyboardInterrupt):
    sink.subscribe(Subscription("python-loader", query_name="campaign_daily"), load)
