"""The variables. deploy/surroundings_test.go has the credentials, URLs and certificates that work for both clients."""

import os
import random
import socket
import threading

import pytest
from rig import METADATA, PATIENCE, RUN, Rig, eventually, free_address, store

from sinkworker import SettingsError, Subscription, TooLargeError, UnavailableError, create_raw_sink

SERVER = "listen: $BROKER_LISTEN\nhttp: $BROKER_MONITOR\n"


def connect(env, key):
    with create_raw_sink(env) as sink:
        sink.write_partition(key, RUN)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"RAW_SINK": "s3"}, "RAW_SINK is 's3'; it must be filesystem or object"),
        ({"RAW_SINK": "object", "RAW_SINK_BUCKET": ""}, "RAW_SINK_BUCKET is not set"),
        ({"RAW_SINK": "object", "RAW_SINK_BUCKET": "b", "RAW_SINK_ENDPOINT_URL": "http://a:Secret@h"}, "ENDPOINT_URL"),
        ({"RAW_SINK": "object", "RAW_SINK_BUCKET": "b", "RAW_SINK_SECRET_ACCESS_KEY": "Secret"}, "set both"),
        ({"NATS_PASSWORD": "Secret"}, "needs NATS_USER"),
        ({"NATS_TLS_FIRST": "perhaps"}, "NATS_TLS_FIRST"),
        ({"NATS_JS_DOMAIN": "a.b"}, "NATS_JS_DOMAIN"),
        ({"NATS_URL": "", "NATS_EMBEDDED_ADDR": "off"}, "NATS_URL is not set"),
        ({"NATS_URL": "nats://a:Secret@127.0.0.1:port"}, "NATS_URL is not a list"),
        ({"NATS_URL": "nats://127.0.0.1:1/Secret@127.0.0.1"}, "percent-encode"),
        ({"NATS_CA": os.devnull}, "NATS_CA"),
        ({"NATS_CREDS": os.devnull}, "NATS_CREDS must name"),
        ({"NATS_NKEY": "SUSecret"}, "NATS_NKEY must name"),
    ],
)
def test_a_bad_variable_is_named_and_no_secret_is_shown(key, env, message):
    with pytest.raises(SettingsError, match=message) as raised:
        connect({"NATS_URL": free_address(), "LOG_LEVEL": "trace", **env}, key)
    assert "Secret" not in str(raised.value)


def test_a_wrong_address_or_password_fails_at_once(shipped, key):
    with pytest.raises(UnavailableError, match=r"no NATS server answers at 127\.0\.0\.1"):
        connect({"NATS_URL": f"nats://a:Secret@{free_address()}"}, key)
    with pytest.raises(SettingsError, match="refuses the credentials"):
        connect(shipped.env("extractor", NATS_PASSWORD="wrong"), key)


def test_a_user_who_may_not_write_is_told_so(loader, key):
    with pytest.raises(SettingsError, match="does not let this user publish to raw"):
        loader.write_partition(key, RUN).finalize(METADATA)


def test_a_broker_without_streams_is_explained(rig, key):
    rig.start_broker()
    with pytest.raises(UnavailableError, match="sinkworker init"):
        create_raw_sink(rig.env("extractor"), timeout=0.1).write_partition(key, RUN).finalize(METADATA)


def test_connecting_and_retrying_leave_a_seeded_program_its_random_numbers(rig, key):
    rig.start_broker()
    state = random.getstate()
    with pytest.raises(UnavailableError):
        create_raw_sink(rig.env("extractor"), timeout=0.1).write_partition(key, RUN).finalize(METADATA)
    assert random.getstate() == state


def test_batches_fit_a_small_max_payload(rig, key):
    rig.start_broker("include single.conf\nmax_payload: 4096")
    rig.start_worker()
    rows = [{"noise": os.urandom(100).hex()} for _ in range(200)]
    assert store(create_raw_sink(rig.env("extractor")), key, rows).record_count == 200


def test_with_a_domain_a_message_leaves_room_for_the_header_of_a_leaf_node(rig, key):
    rig.start_broker(SERVER + "jetstream {store_dir: js, domain: hub}\nmax_payload: 4096")
    writer = create_raw_sink(rig.env(None, NATS_JS_DOMAIN="hub")).write_partition(key, RUN)
    with pytest.raises(TooLargeError, match="max_payload of 3840"):
        writer.write_payload_row({"noise": os.urandom(8192).hex()})


def test_a_client_moves_to_a_server_that_only_the_cluster_has_named(programs, rig, tmp_path_factory, key):
    other, route = rig.enter_context(Rig(programs, tmp_path_factory.mktemp("other"))), free_address()
    first = rig.start_broker(SERVER + f'cluster {{name: c, listen: "{route}"}}')
    other.start_broker(SERVER + f'cluster {{name: c, listen: "{free_address()}", routes: ["nats://{route}"]}}')

    def knows_the_other():
        host, port = rig.address.split(":")
        with socket.create_connection((host, port)) as connection:
            return other.address in connection.makefile().readline()

    eventually(knows_the_other)
    sink = create_raw_sink(rig.env(None), timeout=PATIENCE)
    sink.write_partition(key, RUN)
    first.kill()
    eventually(lambda: sink.write_partition(key, RUN) and other.connections())


def test_something_else_at_the_address_is_named(shipped, key):
    with pytest.raises(UnavailableError, match="does not speak NATS"):
        connect({"NATS_URL": f"ws://{shipped.address}"}, key)


def test_a_leaf_node_reaches_the_streams_of_its_hubs_domain(programs, rig, tmp_path_factory, key):
    leaves = free_address()
    rig.start_broker(SERVER + f'jetstream {{store_dir: js, domain: hub}}\nleafnodes {{listen: "{leaves}"}}')
    rig.start_worker(rig.env(None))
    leaf = rig.enter_context(Rig(programs, tmp_path_factory.mktemp("leaf")))
    # With a JetStream of its own, the leaf would itself answer a request that names no domain.
    leaf.start_broker(
        SERVER + f'jetstream {{store_dir: js, domain: edge}}\nleafnodes {{remotes: [{{url: "nats://{leaves}"}}]}}'
    )

    sink = create_raw_sink(leaf.env(None, NATS_JS_DOMAIN="hub"))
    store(sink, key, [{}])
    stop = threading.Event()
    threading.Thread(
        target=sink.subscribe, args=(Subscription("edge"), lambda _: stop.set()), kwargs={"stop": stop}, daemon=True
    ).start()
    eventually(stop.is_set)
    eventually(lambda: rig.request("$JS.API.CONSUMER.INFO.RAW_EVENTS.edge")["num_ack_pending"] == 0)
