"""Aborts in a handler of SIGTERM, wherever the writer is: first many times over, and then while it waits."""

import sys

if "gevent" in sys.argv:
    from gevent import monkey

    monkey.patch_all()

import contextlib
import random
import signal

import sinkworker

RUN = "2024-06-02T04:05:06.789Z"
KEY = sinkworker.PartitionKey("google_ads", "1", "campaign_daily", "2024-06-01")
sink, chance = sinkworker.create_raw_sink(), random.Random(1)
signal.signal(signal.SIGTERM, lambda *_: writer.abort())
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGTERM))

for _ in range(50):
    with contextlib.suppress(sinkworker.WriterClosedError), sink.write_partition(KEY, RUN) as writer:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.001, 0.02))
        while True:
            writer.write_payload_row({"padding": " " * 5000})

print("waiting", flush=True)
with contextlib.suppress(sinkworker.WriterClosedError), sink.write_partition(KEY, RUN) as writer:
    writer.finalize({"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"})
    sys.exit("there is no worker to answer")
