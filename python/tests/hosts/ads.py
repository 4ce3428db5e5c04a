"""A sink that is used as soon as it is imported, which a server may do before it forks and gevent patches."""

import os

import sinkworker

RUN = "2024-06-02T04:05:06.789Z"
sink = sinkworker.create_raw_sink()


def key(name):
    return sinkworker.PartitionKey("google_ads", os.environ["CUSTOMER"], name, "2024-06-01")


def store(name, count):
    with sink.write_partition(key(name), RUN) as writer:
        for n in range(count):
            writer.write_payload_row({"n": n, "padding": " " * 500})
        return writer.finalize({"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}).record_count


store("at_import", 1)
