"""The Python client's part in the surroundings of deploy/surroundings_test.go."""

import base64
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import sinkworker

sink = sinkworker.create_raw_sink()


def write(writers, rows, noise):
    def write_one(customer):
        key = sinkworker.PartitionKey("google_ads", str(customer), f"q{os.urandom(8).hex()}", "2024-06-01")
        with sink.write_partition(key, "2024-06-02T04:05:06.789Z") as writer:
            for _ in range(rows):
                writer.write_payload_row({"noise": base64.b64encode(os.urandom(noise)).decode()})
            writer.finalize({"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"})

    with ThreadPoolExecutor(writers) as threads:
        list(threads.map(write_one, range(writers)))


def load():
    stop = threading.Event()
    sink.subscribe(sinkworker.Subscription("warehouse"), lambda _: stop.set(), stop=stop)


if __name__ == "__main__":
    {"write": write, "load": load}[sys.argv[1]](*map(int, sys.argv[2:]))
