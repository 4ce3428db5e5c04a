"""Celery tasks, with the queue and the results in the current folder. As a program it calls them."""

import os

from ads import RUN, key, sink, store
from celery import Celery

import sinkworker

app = Celery("tasks", broker="filesystem://", backend=f"file://{os.getcwd()}/results")
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}
extract = app.task(store, name="extract")


@app.task(name="wait")
def wait(*names):
    sink.wait(map(key, names), RUN, timeout=0)


def outcome(result):
    return result.get(timeout=60, interval=0.05, propagate=False)


if __name__ == "__main__":
    results = [extract.delay(f"query_{n}", 3000) for n in range(4)]
    assert [outcome(result) for result in results] == [3000] * 4
    rejected = outcome(extract.delay("query_0", 0))
    assert isinstance(rejected, sinkworker.RejectedError) and isinstance(rejected, RuntimeError), repr(rejected)
    incomplete = outcome(wait.delay("query_0", "never"))
    assert incomplete.missing == [key("never")]
    print(rejected, incomplete, sep="\n")
