"""subscribe and wait, as the shipped user `loader`."""

import asyncio
import contextlib
import dataclasses
import datetime
import enum
import json
import queue
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from rig import METADATA, PATIENCE, RUN, eventually, store

from sinkworker import IncompleteError, PermanentError, SettingsError, Subscription, aio, create_raw_sink


@pytest.fixture
def subscription(key):
    return Subscription(f"loader-{key.customer_id}", customer_id=key.customer_id, retry_delay=0.01)


@contextlib.contextmanager
def loading(sink, subscription, handler=lambda event: None):
    """Subscribe on a thread, and yield a function that returns the next event that the handler got."""
    events, stop = queue.Queue(), threading.Event()

    def handle(event):
        events.put(event)
        handler(event)

    with ThreadPoolExecutor() as threads:
        running = threads.submit(sink.subscribe, subscription, handle, stop=stop)
        try:
            yield lambda: events.get(timeout=PATIENCE)
        finally:
            stop.set()
            running.result()
    assert events.empty(), "the handler got more events than the test took"


def await_settled(rig, subscription):
    def is_settled():
        info = rig.request(f"$JS.API.CONSUMER.INFO.RAW_EVENTS.{subscription.name}")
        return (info.get("num_pending"), info.get("num_ack_pending")) == (0, 0)

    eventually(is_settled)


def on(key, day):
    return dataclasses.replace(key, logical_date=f"2024-07-{day:02}")


def fail_with(error):
    def handler(event):
        raise error

    return handler


def test_a_name_gets_its_partitions_once_and_remembers_them(shipped, extractor, loader, key, subscription):
    store(extractor, dataclasses.replace(key, customer_id="someone_else"), [])
    finalized = store(extractor, key, [{"n": 1}])
    with loading(loader, subscription) as next_event:
        assert vars(next_event()) == {**vars(finalized), "deliveries": 1}
    store(extractor, on(key, 1), [])
    with loading(loader, subscription) as next_event:
        assert next_event().key == on(key, 1)
    with pytest.raises(SettingsError, match="use a new name"):
        loader.subscribe(Subscription(subscription.name), print)


def test_members_of_an_enum_name_a_subscription_and_its_pipeline_by_their_values(key):
    name = enum.Enum("Name", {"NIGHTLY": f"nightly-{key.customer_id}"}, type=str).NIGHTLY
    subscription = Subscription(name, pipeline=name)
    assert f"{subscription.name} {subscription.pipeline}" == f"{name.value} {name.value}"


@contextlib.contextmanager
def slow_for_one_event(address, seconds):
    """Yield the address of a proxy for one connection, through which the first event takes that long."""

    def carry(source, target):
        pause = seconds / 20
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if b"partition.finalized" in data and b"payload_sha256" in data and pause:
                    for _ in range(20):
                        target.sendall(data[:1])
                        data = data[1:]
                        time.sleep(pause)
                    pause = 0
                target.sendall(data)

    def serve():
        host, port = address.split(":")
        with listener.accept()[0] as client, socket.create_connection((host, port)) as server:
            threading.Thread(target=carry, args=(server, client), daemon=True).start()
            carry(client, server)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_an_event_that_is_slow_to_arrive_keeps_its_only_try(shipped, extractor, key, subscription):
    store(extractor, key, [])
    with (
        slow_for_one_event(shipped.address, 6) as address,
        create_raw_sink(shipped.env("loader", NATS_URL=address)) as sink,
        loading(sink, dataclasses.replace(subscription, max_tries=1)) as next_event,
    ):
        assert next_event().deliveries == 1


def test_slow_handlers_run_side_by_side_and_keep_their_events(shipped, extractor, loader, key, subscription):
    together = threading.Barrier(2, timeout=PATIENCE)

    def handler(event):
        together.wait()
        time.sleep(2.5)  # Longer than the ack wait, while the third loader is free.

    with loading(loader, dataclasses.replace(subscription, concurrency=3, ack_wait=1.5), handler) as next_event:
        store(extractor, on(key, 1), [])
        store(extractor, on(key, 2), [])
        assert {next_event().key, next_event().key} == {on(key, 1), on(key, 2)}
        await_settled(shipped, subscription)


@pytest.mark.parametrize(("error", "tries"), [(PermanentError("no such\ncolumn"), 1), (KeyError("no such column"), 3)])
def test_an_event_is_set_aside_until_an_operator_retries_it(
    shipped, extractor, loader, key, subscription, error, tries
):
    store(extractor, key, [])
    with loading(loader, dataclasses.replace(subscription, max_tries=3), fail_with(error)) as next_event:
        assert [next_event().deliveries for _ in range(tries)] == list(range(1, tries + 1))
        eventually(lambda: "no such column" in shipped.sinkworker("loaders", "show", subscription.name))
    with loading(loader, subscription) as next_event:
        shipped.sinkworker("loaders", "retry", subscription.name)
        assert next_event().key == key


def test_a_name_that_is_removed_and_made_again_sets_the_same_event_aside_again(
    shipped, extractor, loader, key, subscription
):
    store(extractor, key, [])
    for _ in range(2):
        loader.subscribe(subscription, fail_with(PermanentError("no such column")), until_idle=True)
        assert "no such column" in shipped.sinkworker("loaders", "show", subscription.name)
        shipped.sinkworker("loaders", "rm", subscription.name)


def test_an_event_that_keeps_ending_the_program_is_set_aside_unhandled(shipped, extractor, loader, key, subscription):
    subscription = dataclasses.replace(subscription, max_tries=1)
    store(extractor, key, [])
    with pytest.raises(KeyboardInterrupt):
        loader.subscribe(subscription, fail_with(KeyboardInterrupt()))
    with loading(loader, subscription):
        eventually(lambda: "tries are used up" in shipped.sinkworker("loaders", "show", subscription.name))


# Release 84e4954 may have left a consumer with the second.
@pytest.mark.parametrize("direct", ["partition.for", "partition.rejected.for"])
def test_a_loader_starts_while_events_are_sent_to_it_alone(shipped, extractor, loader, key, subscription, direct):
    name = subscription.name
    filters = [f"partition.finalized.*.{key.customer_id}.*.*.>", f"{direct}.{name}"]
    config = {"durable_name": name, "ack_policy": "explicit", "filter_subjects": filters}
    shipped.request(f"$JS.API.CONSUMER.CREATE.RAW_EVENTS.{name}", {"stream_name": "RAW_EVENTS", "config": config})
    store(extractor, key, [])
    with loading(loader, subscription) as next_event:
        assert next_event().key == key


def test_deleted_partitions_and_stray_messages_are_passed_over(shipped, extractor, loader, key, subscription):
    def announce(kind, key):
        assert "seq" in shipped.request(f"partition.{kind}.{'.'.join(vars(key).values())}.{RUN}", {"type": "other"})

    store(extractor, on(key, 1), [])
    announce("deleted", on(key, 1))
    announce("finalized", on(key, 2))
    store(extractor, on(key, 3), [])

    def deleted_meanwhile(event):
        announce("deleted", event.key)
        raise PermanentError("the files are gone")

    with loading(loader, subscription, deleted_meanwhile) as next_event:
        assert next_event().key == on(key, 3)
        await_settled(shipped, subscription)
    assert "the files are gone" not in shipped.sinkworker("loaders", "show", subscription.name)


def drained(sink, subscription, **handlers):
    events = []
    sink.subscribe(subscription, events.append, until_idle=True, **handlers)
    return sorted(((event.key, event.run_id) for event in events), key=str)


def test_each_start_gets_what_it_is_owed_though_the_events_are_gone(rig, key, subscription):
    rig.start_broker()
    rig.start_worker()
    extractor, loader = (create_raw_sink(rig.env(user)) for user in ("extractor", "loader"))
    rerun, stopped = "2024-06-03T00:00:00.000Z", threading.Event()
    store(extractor, key, [])
    store(extractor, key, [], rerun)
    now = Subscription("now", start="now")
    stopped.set()
    loader.subscribe(now, fail_with(AssertionError()), stop=stopped)
    store(extractor, on(key, 1), [])
    extractor.plan(RUN, [on(key, 1)], pipeline="nightly")
    completions = []
    done, runs = threading.Event(), Subscription("runs", pipeline="nightly")
    loader.subscribe(runs, None, on_completed=lambda run: (completions.append(run), done.set()), stop=done)
    assert [(run.run_id, run.pipeline, run.planned) for run in completions] == [(RUN, "nightly", 1)]
    rig.request("$JS.API.STREAM.PURGE.RAW_EVENTS")
    assert drained(loader, now) == [(on(key, 1), RUN)]
    assert drained(loader, Subscription("latest", start="latest", concurrency=2)) == [(key, rerun), (on(key, 1), RUN)]
    assert drained(loader, subscription) == [(key, RUN), (key, rerun), (on(key, 1), RUN)]

    rig.sinkworker("delete", "--run-id", rerun, "--reason", "a bad run", "--yes")
    rig.request("$JS.API.STREAM.PURGE.RAW_EVENTS")
    deletions = []

    async def note(event):
        deletions.append((event.key, event.run_id, event.reason, event.latest_run_id, event.deleted_at.utcoffset()))

    async def main():
        async with aio.Client(rig.env("loader")) as client:
            await client.subscribe(subscription, note, on_deleted=note, until_idle=True)

    asyncio.run(main())
    assert deletions == [(key, rerun, "a bad run", RUN, datetime.timedelta(0))]
    with pytest.raises(SettingsError, match="subscribe as before"):
        drained(loader, subscription)


def test_a_handler_that_contains_yield_is_refused_and_a_wrapped_one_never_succeeds(
    extractor, loader, key, subscription
):
    def handler(event):
        yield event

    with pytest.raises(TypeError, match="yield"):
        loader.subscribe(subscription, handler)
    store(extractor, key, [])
    stop, deliveries = threading.Event(), []

    def wrapper(event):
        deliveries.append(event.deliveries)
        if event.deliveries == 2:
            stop.set()
        return handler(event)

    loader.subscribe(subscription, wrapper, stop=stop)
    assert deliveries == [1, 2]


@pytest.mark.parametrize("value", ["[" * 995 + "]" * 995, "9" * 5000], ids=["deep", "long"])
def test_metadata_that_python_cannot_parse_does_not_keep_an_event_back(shipped, loader, key, subscription, value):
    end = json.dumps({**METADATA, "record_count": 0})[:-1] + f', "odd": {value}}}'
    assert "seq" in shipped.request(f"raw.{'.'.join(vars(key).values())}.{RUN}.end", end.encode())
    with loading(loader, subscription) as next_event:
        assert next_event().key == key


def test_a_subscription_outlasts_its_broker_and_its_consumer(rig, key, subscription, caplog):
    broker = rig.start_broker()
    extractor = create_raw_sink(rig.env("extractor"))
    with loading(create_raw_sink(rig.env("loader")), subscription) as next_event:
        eventually(lambda: "is held up" in caplog.text)  # It has connected, and finds no stream.
        broker.kill()
        broker.wait()
        rig.start_broker()
        rig.start_worker()  # Only now is there a stream.
        store(extractor, key, [])
        assert next_event().key == key
        await_settled(rig, subscription)
        rig.request(f"$JS.API.CONSUMER.DELETE.RAW_EVENTS.{subscription.name}")
        assert next_event().key == key


def test_a_cancelled_asyncio_loader_gives_its_event_back(shipped, extractor, key, subscription):
    subscription = dataclasses.replace(subscription, ack_wait=10 * PATIENCE)
    store(extractor, key, [])

    async def take_and_cancel(client):
        events = asyncio.Queue()

        async def hang(event):
            await events.put(event)
            await asyncio.Event().wait()

        running = asyncio.create_task(client.subscribe(subscription, hang))
        event = await asyncio.wait_for(events.get(), PATIENCE)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        return event.deliveries

    async def main():
        async with aio.Client(shipped.env("loader")) as client:
            return [await take_and_cancel(client), await take_and_cancel(client)]

    assert asyncio.run(main()) == [1, 2]


def test_a_bare_name_or_an_async_handler_is_refused_at_once(loader, subscription):
    with pytest.raises(TypeError, match=r"pass Subscription\(name\)"):
        loader.subscribe("warehouse", print)
    with pytest.raises(TypeError, match=r"aio\.Client"):
        loader.subscribe(subscription, None, on_deleted=asyncio.sleep)


def test_a_coroutine_given_to_the_blocking_subscribe_is_never_taken_for_loaded(extractor, loader, key, subscription):
    stop, deliveries = threading.Event(), []

    def handler(event):
        deliveries.append(event.deliveries)
        if len(deliveries) == 2:
            stop.set()
        return asyncio.sleep(0)

    store(extractor, key, [])
    loader.subscribe(subscription, handler, stop=stop)
    assert deliveries == [1, 2]


@pytest.mark.parametrize(
    "settings",
    [{"name": ""}, {"name": "a.b"}, {"customer_id": "1-2"}, {"concurrency": 0}, {"max_tries": -1}, {"start": "x"}],
)
def test_a_bad_subscription_names_its_setting(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Subscription(**{"name": "loader", **settings})


def test_one_trace_runs_from_the_extractor_to_the_loader(extractor, loader, key, subscription):
    trace.set_tracer_provider(TracerProvider())
    with trace.get_tracer("test").start_as_current_span("extract") as root:
        store(extractor, key, [])
    spans = []
    with loading(loader, subscription, lambda event: spans.append(trace.get_current_span())) as next_event:
        next_event()
    assert spans[0].name == "process partition.finalized"
    assert spans[0].get_span_context().trace_id == root.get_span_context().trace_id


def test_wait_names_what_is_missing_and_returns_once_it_comes(extractor, loader, key):
    keys = [on(key, day) for day in range(1, 21)]
    for early in keys[:-2]:
        store(extractor, early, [])
    store(extractor, keys[-1], [], "2024-06-01T00:00:00.000Z")
    with pytest.raises(IncompleteError, match="2024-07-19") as raised:
        loader.wait(keys, RUN, timeout=0)
    assert raised.value.missing == keys[-2:]
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(loader.wait, keys, RUN, timeout=PATIENCE)
        for late in keys[-2:]:
            assert not waiting.done()
            store(extractor, late, [])
        waiting.result()


def test_wait_needs_only_the_events_or_only_the_store(shipped, rig, extractor, key):
    without_store = create_raw_sink(shipped.env("loader", RAW_SINK_ROOT=str(rig.root)))
    without_broker = create_raw_sink(shipped.env("loader", NATS_URL=rig.address))
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(sink.wait, [key], RUN, timeout=PATIENCE) for sink in (without_store, without_broker)]
        eventually(lambda: store(extractor, key, []) and waits[0].done())  # Each retry repeats the event.
        for waiting in waits:
            waiting.result()


def test_a_loader_in_the_wrong_folder_fails_as_a_batch_and_waits_as_a_follower(shipped, key, subscription, tmp_path):
    root, stop, deliveries = tmp_path / "raw", threading.Event(), []
    follower = dataclasses.replace(subscription, max_tries=1)
    batch = dataclasses.replace(follower, name=f"{follower.name}-batch", concurrency=2)
    with create_raw_sink(shipped.env("extractor")) as extractor:
        store(extractor, key, [])

    with create_raw_sink(shipped.env("loader", RAW_SINK_ROOT=str(root))) as sink:
        with pytest.raises(OSError, match="there is no store"):
            sink.subscribe(batch, lambda event: sink.open_partition(event.key, event.run_id), until_idle=True)

        def load(event):
            deliveries.append(event.deliveries)
            if len(deliveries) == 3:
                root.symlink_to(shipped.root)
            sink.open_partition(event.key, event.run_id)
            stop.set()

        giving_up = threading.Timer(PATIENCE, stop.set)
        giving_up.start()
        sink.subscribe(follower, load, stop=stop)
        giving_up.cancel()
    assert deliveries == [1, 1, 1]


def test_a_loader_that_lacks_an_extra_stops_at_its_first_event(shipped, key, subscription, monkeypatch):
    with create_raw_sink(shipped.env("extractor")) as extractor:
        store(extractor, key, [])
    monkeypatch.setitem(sys.modules, "sinkworker._bucket", None)
    once = dataclasses.replace(subscription, max_tries=1)
    env = shipped.env("loader", RAW_SINK="object", RAW_SINK_BUCKET="ads", RAW_SINK_ROOT="")
    with create_raw_sink(env) as sink, pytest.raises(SettingsError, match="needs boto3"):
        sink.subscribe(once, lambda event: sink.open_partition(event.key, event.run_id), until_idle=True)
