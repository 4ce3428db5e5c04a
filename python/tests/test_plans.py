"""Plans, in memory and against a real worker."""

import asyncio
import itertools
import json
import threading
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from rig import eventually, store

from sinkworker import DamagedError, IncompleteError, NoPlanError, RejectedError, WithdrawnError, aio
from sinkworker._wait import PlanGoal

_hours = itertools.count()


def next_run():
    """A run ID in the past, later than those before."""
    instant = datetime(2025, 1, 1, tzinfo=timezone.utc) + timedelta(hours=next(_hours))
    return instant.strftime("%Y-%m-%dT%H:%M:%S.000Z")


def dates_of(key, count):
    return [replace(key, logical_date=f"2024-06-{day + 1:02}") for day in range(count)]


def test_a_night_is_repaired_under_a_new_run_id(sink, key):
    earlier, night, repair = next_run(), next_run(), next_run()
    first, second, third = keys = dates_of(key, 3)
    store(sink, second, [], earlier)
    store(sink, first, [{"n": 1}], night)
    with pytest.raises(NoPlanError):
        sink.missing(night)
    with pytest.raises(NoPlanError):
        sink.wait(None, night, timeout=0)
    sink.plan(night, reversed(keys), pipeline="nightly", due=timedelta(hours=3), every=86400)
    assert sink.missing(night) == [second, third]
    store(sink, second, [], repair)
    with pytest.raises(IncompleteError) as raised:
        sink.wait(None, night, timeout=0)
    assert raised.value.missing == [third]
    repairing = threading.Thread(target=store, args=(sink, third, [], repair))
    repairing.start()
    sink.wait(None, night, timeout=60)
    repairing.join()
    assert sink.missing(night) == []
    assert {run for _, run in sink.walk(customer_id=key.customer_id)} == {earlier, night, repair}


def test_a_run_has_one_plan(sink, key):
    run, keys = next_run(), dates_of(key, 3)
    sink.plan(run, keys, due=60)
    sink.plan(run, [*keys[::-1], keys[1]], due=timedelta(minutes=1))
    with pytest.raises(RejectedError, match="other keys"):
        sink.plan(run, keys[:2], due=60)
    with pytest.raises(RejectedError, match="pipeline default"):
        sink.plan(run, keys, due=60, pipeline="hourly")
    assert sink.missing(run) == keys


def test_bad_plans_are_refused_before_anything_is_sent(sink, key):
    run = next_run()
    for keys, options in [
        ([], {}),
        ([replace(key, customer_id="1-2")], {}),
        ([key], {"pipeline": "a b"}),
        ([key], {"due": 0}),
    ]:
        with pytest.raises(ValueError):
            sink.plan(run, keys, **options)
    with pytest.raises(TypeError, match="pass a timedelta"):
        sink.plan(run, [key], due="3h")
    with pytest.raises(NoPlanError):
        sink.missing(run)


def test_a_partition_with_a_mistyped_year_does_not_meet_the_plans_that_follow(sink, key):
    typed = store(sink, key, [], "2072-01-01T00:00:00.000Z")
    came = datetime.fromisoformat(typed.metadata["extracted_at"].replace("Z", "+00:00"))
    eventually(lambda: datetime.now(timezone.utc) > came + timedelta(milliseconds=5))
    tonight = datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    sink.plan(tonight, [key])
    assert sink.missing(tonight) == [key]


def test_the_command_and_python_agree_on_a_plan_of_many_messages(shipped, extractor, key):
    run = next_run()
    keys = [replace(key, query_name=f"q{n}{tail}") for n in range(4000) for tail in ("", "-a", "_b")]
    extractor.plan(run, keys, pipeline="big", due=0.7, every=timedelta(days=1))
    listing = shipped.folder / "keys.jsonl"
    listing.write_text("".join(json.dumps(vars(key)) + "\n" for key in reversed(keys)))
    shipped.sinkworker("plan", listing, "--run-id", run, "--pipeline", "big", "--due", "700ms", "--every", "24h")
    assert len(extractor.missing(run)) == len(keys)


def test_deletions_meet_keys_even_if_they_never_came(shipped, extractor, key):
    run, keys = next_run(), dates_of(key, 4)
    extractor.plan(run, keys)
    store(extractor, keys[0], [], run)
    erase = ["delete", "--customer-id", key.customer_id, "--reason", "closed", "--yes"]
    shipped.sinkworker(*erase, "--to-date", "2024-06-02")
    shipped.sinkworker(*erase, "--logical-date", "2024-06-03")
    assert extractor.missing(run) == keys[3:]


def test_an_erased_customer_whose_key_was_repaired_is_not_fetched_again(shipped, extractor, key):
    night, repair, other = next_run(), next_run(), replace(key, customer_id=f"{key.customer_id}_other")
    extractor.plan(night, [key, other])
    store(extractor, key, [], repair)
    shipped.sinkworker("delete", "--customer-id", key.customer_id, "--reason", "erasure", "--yes")
    assert extractor.missing(night) == [other]


def test_a_wait_does_not_count_a_repair_that_was_deleted_meanwhile(shipped, extractor, key):
    night, repair = next_run(), next_run()
    first, second = keys = dates_of(key, 2)
    extractor.plan(night, keys)
    store(extractor, first, [], repair)
    goal = PlanGoal(extractor._store(), night)
    asyncio.run(goal.look())
    assert list(goal.missing) == [second]
    shipped.sinkworker("delete", "--customer-id", key.customer_id, "--run-id", repair, "--reason", "bad", "--yes")
    store(extractor, second, [], night)
    asyncio.run(goal.look())
    assert list(goal.missing) == extractor.missing(night) == [first]


def test_a_complete_run_outlasts_a_deletion_and_a_wait_notices_lost_files(shipped, extractor, key):
    night, repair = next_run(), next_run()
    first, second = keys = dates_of(key, 2)
    extractor.plan(night, keys)
    own = store(extractor, first, [], night)
    store(extractor, second, [], repair)
    shipped.sinkworker("delete", "--customer-id", key.customer_id, "--run-id", repair, "--reason", "bad", "--yes")
    extractor.wait(None, night, timeout=0)
    metadata = Path(url2pathname(urlparse(own.metadata_uri).path))
    aside = metadata.rename(shipped.folder / "aside.json")
    with pytest.raises(DamagedError, match="lost the files of 1 of its keys"):
        extractor.wait(None, night, timeout=60)
    assert extractor.missing(night) == []
    aside.rename(metadata)


def test_a_withdrawal_ends_the_wait(shipped, key):
    run = next_run()

    async def night():
        async with aio.Client(shipped.env("extractor")) as client:
            waiting = asyncio.create_task(client.wait(None, run, timeout=60))
            await client.plan(run, [key])
            await asyncio.to_thread(shipped.sinkworker, "plan", "--withdraw", "--run-id", run, "--reason", "a holiday")
            with pytest.raises(WithdrawnError, match="a holiday"):
                await waiting
            with pytest.raises(RejectedError, match=r"withdrawn.*a holiday"):
                await client.plan(run, [key])
            assert await client.missing(run) == [key]

    asyncio.run(night())


def test_a_tuple_for_a_key_is_told_what_to_pass(sink, key):
    run, parts = next_run(), tuple(vars(key).values())
    for call in (
        lambda: sink.plan(run, [parts]),
        lambda: sink.wait([parts], run, timeout=0),
        lambda: sink.write_partition(parts, run),
        lambda: sink.open_partition(parts, run),
    ):
        with pytest.raises(TypeError, match="of type tuple; pass PartitionKey"):
            call()
