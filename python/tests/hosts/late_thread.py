"""Does all its work on a thread, after the main one has returned."""

import threading

import sinkworker

RUN = "2024-06-02T04:05:06.789Z"
KEYS = [sinkworker.PartitionKey("google_ads", customer, "campaign_daily", "2024-06-01") for customer in "12"]


def work():
    threading.main_thread().join()
    sink, stop, loaded = sinkworker.create_raw_sink(), threading.Event(), set()
    sink.write_partition(KEYS[0], RUN).finalize({"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"})
    sink.wait(KEYS[:1], RUN, timeout=60)

    def load(event):
        loaded.add(event.key)
        print("loaded", event.key.customer_id, flush=True)
        if loaded == set(KEYS):
            stop.set()

    sink.subscribe(sinkworker.Subscription("late", concurrency=2), load, stop=stop)


threading.Thread(target=work).start()
