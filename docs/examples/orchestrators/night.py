"""A night's three tasks, for any orchestrator. Each may die anywhere and run again."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from datetime import datetime, timedelta, timezone

import ads
from sinkworker import PartitionKey, RawSink, create_raw_sink, new_run_id

PIPELINE = "google_ads"
RETRIES = 2
RETRY_SECONDS = float(os.environ.get("RETRY_SECONDS", "300"))
HOUR = timedelta(hours=1)

log = logging.getLogger(__name__)


def list_keys(day: str) -> list[list[str]]:
    """Return the day's keys, in a form that the orchestrator can keep.

    This is a task of its own so that every try of `plan` gets the same keys.
    """
    return [list(astuple(key)) for key in ads.keys(day)]


def plan(keys: list[list[str]], scheduled_for: datetime | None) -> str:
    """Plan a run, and return its ID. `scheduled_for` is None unless the schedule asked.

    The ID is from the clock, so that the rows become the latest whatever their date.
    If a try dies after planning, the rows of the next try's run meet its plan too.
    """
    now = datetime.now(timezone.utc)
    if scheduled_for and (hours_late := (now - scheduled_for) // HOUR) < 24:
        # A late start or a rerun does not put off the time when the next night is late.
        pipeline, every = PIPELINE, (25 - hours_late) * HOUR
    else:
        pipeline, every = f"{PIPELINE}_backfill", None

    run_id = new_run_id()
    planned = [PartitionKey(*key) for key in keys]
    with create_raw_sink() as sink:
        sink.plan(run_id, planned, pipeline=pipeline, due=3 * HOUR, every=every)
    return run_id


def extract(run_id: str) -> None:
    """Fetch what the run lacks, and raise IncompleteError unless that completes it."""
    with create_raw_sink() as sink, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: _send(sink, key, run_id), sink.missing(run_id)))
        sink.wait(None, run_id, timeout=0)


def _send(sink: RawSink, key: PartitionKey, run_id: str) -> None:
    try:
        with sink.write_partition(key, run_id) as writer:
            for row in ads.fetch(key):
                writer.write_payload_row(row)
            writer.finalize(ads.METADATA)
    except Exception:
        # One key stops no other, and the plan is the judge. This key may even be met,
        # by an earlier try that died before it heard its verdict.
        log.exception("this try did not store %s", key)
