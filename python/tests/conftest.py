"""Real brokers and workers, built from this clone with Go and started on free loopback ports."""

import itertools
import os

import pytest
from rig import Programs, Rig
from warehouses import PostgresServer

from sinkworker import PartitionKey, create_raw_sink
from sinkworker.testing import MemoryRawSink

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_customers = itertools.count(1)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs.build(tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="session")
def shipped(programs, tmp_path_factory):
    """The broker of deploy/nats and a worker, which tests share."""
    with Rig(programs, tmp_path_factory.mktemp("shipped")) as rig:
        rig.start_broker()
        rig.start_worker()
        yield rig


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def rig(programs, tmp_path):
    """A rig of the test's own, in which nothing runs yet."""
    with Rig(programs, tmp_path) as rig:
        yield rig


@pytest.fixture
def extractor(shipped):
    with create_raw_sink(shipped.env("extractor"), timeout=60) as sink:
        yield sink


@pytest.fixture
def loader(shipped):
    with create_raw_sink(shipped.env("loader")) as sink:
        yield sink


@pytest.fixture(params=["memory", "real"])
def sink(request):
    return MemoryRawSink() if request.param == "memory" else request.getfixturevalue("extractor")


@pytest.fixture
def key():
    """A key whose customer no other test has."""
    return PartitionKey("google_ads", str(next(_customers)), "campaign_daily", "2024-06-01")
