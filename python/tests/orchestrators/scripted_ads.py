"""Takes the place of the recipes' ads.py, and asks the test for keys and rows."""

import json
import os
import urllib.request

from sinkworker import NatsRawSink, PartitionKey

METADATA = {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}


def keys(day):
    return [PartitionKey("google_ads", customer, "campaign_daily", day) for customer in _ask("customers", day=day)]


def fetch(key):
    yield {"campaign": "Brand"}
    yield _ask("figures", day=key.logical_date, customer=key.customer_id, pid=os.getpid())


def _ask(question, **arguments):
    with urllib.request.urlopen(f"{os.environ['ADS_URL']}/{question}", json.dumps(arguments).encode()) as answer:
        return json.load(answer)


def _plan_and_tell(sink, run_id, keys, *, plan=NatsRawSink.plan, **terms):
    """Lets the test kill a task between its plan and its return."""
    plan(sink, run_id, keys, **terms)
    _ask("planned", day=keys[0].logical_date, run_id=run_id, pid=os.getpid())


NatsRawSink.plan = _plan_and_tell
