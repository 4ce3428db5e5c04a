"""Listing a store: the whole answer, or an error."""

import itertools
import shutil

import pytest
from rig import RUN, store

from sinkworker import DamagedError, PartitionKey, create_raw_sink
from sinkworker.testing import MemoryRawSink

LATER = "2024-06-03T00:00:00.000Z"
DATES = [f"2024-06-{day:02}" for day in range(1, 13)]
KEYS = [PartitionKey(*parts) for parts in itertools.product(["ads", "ads-2"], ["1", "10"], ["a", "b"], DATES)]


def folder_of(key, run_id):
    return "{source}/customer_id={customer_id}/query_name={query_name}/logical_date={logical_date}/run_id={0}".format(
        run_id, **vars(key)
    )


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "raw"
    for key in KEYS:
        touch(root / folder_of(key, RUN) / "metadata.json")
        touch(root / folder_of(key, LATER) / "metadata.json")
        touch(root / folder_of(key, "2024-06-04T00:00:00.000Z") / "payload.jsonl")
    for stray in ("_staging/x/metadata.json", "ads/.DS_Store", "lost+found/1", "notes.txt"):
        touch(root / stray)
    return root


@pytest.fixture
def disk(root):
    return create_raw_sink({"RAW_SINK_ROOT": str(root)})


@pytest.fixture(scope="module")
def memory():
    sink = MemoryRawSink()
    for key, run_id in itertools.product(KEYS, (LATER, RUN)):
        store(sink, key, [], run_id)
    return sink


@pytest.mark.parametrize("kind", ["disk", "memory"])
def test_every_selection_yields_its_finalized_runs(request, kind):
    sink = request.getfixturevalue(kind)
    ranges = [(None, None), (DATES[3], None), (None, DATES[3]), (DATES[5], DATES[5]), ("2025-01-01", None)]
    for *parts, (first, last) in itertools.product([None, "ads"], [None, "1", "7"], [None, "b"], ranges):
        exact = dict(zip(("source", "customer_id", "query_name"), parts, strict=True))
        keys = [key for key in KEYS if all(part in (None, getattr(key, name)) for name, part in exact.items())]
        keys = [key for key in keys if (first or "0") <= key.logical_date <= (last or "9")]
        assert list(sink.walk(**exact, from_date=first, to_date=last)) == list(itertools.product(keys, (RUN, LATER)))
        assert list(sink.walk(**exact, from_date=first, to_date=last, latest=True)) == [(key, LATER) for key in keys]


@pytest.mark.parametrize(
    "selection",
    [{"customer_id": "1-2"}, {"source": ""}, {"from_date": "2024-6-1"}, {"from_date": DATES[1], "to_date": DATES[0]}],
)
def test_a_selection_that_can_match_nothing_is_refused_at_once(memory, selection):
    with pytest.raises(ValueError, match=r"is invalid|earlier one first"):
        memory.walk(**selection)


def test_the_root_may_be_a_path_and_alone_it_is_refused_with_what_to_write(root):
    assert len(list(create_raw_sink({"RAW_SINK_ROOT": root}).walk(latest=True))) == len(KEYS)
    for folder in (root, str(root)):
        with pytest.raises(TypeError, match="RAW_SINK_ROOT"):
            create_raw_sink(folder)


def test_a_volume_that_goes_away_during_a_walk_is_an_error(disk, root):
    walk = disk.walk()
    next(walk)
    shutil.rmtree(root)
    root.mkdir()
    with pytest.raises(OSError, match="there is no store in"):
        list(walk)


@pytest.mark.parametrize("selection", [{}, {"source": "linked", "customer_id": "1"}])
def test_a_link_to_a_volume_that_is_away_is_an_error(disk, root, selection):
    (root / "linked").symlink_to(root.parent / "unmounted")
    with pytest.raises(OSError, match="leads nowhere"):
        list(disk.walk(**selection))


def test_a_misnamed_partition_is_an_error_after_all_others(disk, root):
    touch(root / folder_of(KEYS[0], RUN.replace(":", "_")) / "metadata.json")
    walk = disk.walk(latest=True)
    assert [key for key, _ in itertools.islice(walk, len(KEYS) - 1)] == KEYS[1:]
    with pytest.raises(DamagedError, match="T04_05_06"):
        next(walk)
    assert len(list(disk.walk(from_date=DATES[1], latest=True))) == len(KEYS) - 8


def test_a_run_that_cannot_be_listed_hides_no_other_key_and_no_older_run_passes_for_it(disk, root):
    latest = root / folder_of(KEYS[0], LATER)
    shutil.rmtree(latest)
    latest.symlink_to(root.parent / "unmounted")
    walk = disk.walk(latest=True)
    assert [key for key, _ in itertools.islice(walk, len(KEYS) - 1)] == KEYS[1:]
    for ask in (lambda: next(walk), lambda: disk.list_partitions(KEYS[0])):
        with pytest.raises(OSError, match="leads nowhere"):
            ask()


def test_a_store_has_the_id_that_a_worker_gave_it(disk, root, memory):
    assert memory.store_id() == memory.store_id() != MemoryRawSink().store_id()
    assert disk.store_id() is None
    file = root / "_sinkworker/store.json"
    touch(file)
    with pytest.raises(DamagedError, match=r"store\.json"):
        disk.store_id()
    file.write_text('{"version":1,"id":"ABC"}')
    assert disk.store_id() == "ABC"
    shutil.rmtree(root)
    with pytest.raises(OSError, match="there is no store in"):
        disk.store_id()
