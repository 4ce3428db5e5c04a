"""python -m sinkworker.mirror: its arguments, its exits, and following events."""

import dataclasses
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import PATIENCE, eventually, store
from warehouses import PASSWORD, RUNS, Command, DuckDBWarehouse, LaidStore, run_command, swap_in_payload

from sinkworker import PartitionKey, SettingsError

A, B = (PartitionKey("google_ads", customer, "campaign_daily", "2024-06-01") for customer in ("1234567890", "2"))
UP_TO_DATE = "the mirror is up to date"


@pytest.fixture
def laid(tmp_path):
    laid = LaidStore(tmp_path / "raw")
    for key in (A, B):
        laid.lay(key, RUNS[0], ['{"clicks":1}'])
    return laid


@pytest.fixture
def pg(postgres):
    return postgres.new_database()


@pytest.fixture
def duck(tmp_path):
    return DuckDBWarehouse(tmp_path / "ads.duckdb")


@pytest.fixture
def follow(shipped, key, tmp_path):
    """Starts a mirror of the customer of `key`."""
    return lambda warehouse, *flags: Command(
        tmp_path, shipped.env("loader"), warehouse.url, "--customer-id", key.customer_id, *flags
    )


def loader_line(rig, command):
    name = command.output.partition("as the loader ")[2].split()[0]
    (line,) = (
        line for line in map(json.loads, rig.sinkworker("loaders", "--json").splitlines()) if line["name"] == name
    )
    return line


def test_once_needs_no_broker_and_takes_the_hyphens_of_google_ads(laid, duck, tmp_path):
    flags = ["--once", "--customer-id", "123-456-7890", "--logical-date", A.logical_date]
    status, output = run_command(tmp_path, laid.env, "duckdb:ads.duckdb", *flags)
    assert status == 0 and "partitions=1 rows=1" in output
    assert duck.holdings() == {A: RUNS[0]}


def test_a_misspelled_selection_is_said_to_match_nothing(laid, tmp_path):
    status, output = run_command(tmp_path, laid.env, "duckdb:a", "--once", "--query-name", "campain_daily")
    assert status == 0 and "has no partition with query_name=campain_daily" in output
    status, output = run_command(tmp_path, laid.env, "duckdb:a", "--once", "--query-name", A.query_name)
    assert status == 0 and f"{UP_TO_DATE}: keys=2" in output and "WARNING" not in output


def test_a_new_user_is_told_what_to_be_granted_and_that_is_enough(laid, pg, tmp_path):
    def once_as(user):
        return run_command(tmp_path, laid.env, pg.url.replace("loader", user), "--once")

    for user in ("first", "second"):
        pg.sql(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    status, output = once_as("first")
    assert status == 2 and "grant the user CREATE on the schema, or SELECT, INSERT and DELETE" in output
    pg.sql("GRANT CREATE ON SCHEMA public TO first")
    assert once_as("first")[0] == 0
    laid.lay(A, RUNS[1], ['{"clicks":2}'])
    pg.sql("GRANT SELECT, INSERT, DELETE ON ALL TABLES IN SCHEMA public TO second")
    assert once_as("second")[0] == 0
    assert pg.holdings() == {A: RUNS[1], B: RUNS[0]}


def test_once_does_the_rest_and_exits_with_1_if_a_partition_fails(laid, pg, tmp_path):
    swap_in_payload(laid.folder(A, RUNS[0]), "1", "7")
    status, output = run_command(tmp_path, laid.env, pg.url, "--once")
    assert status == 1 and f"customer_id={A.customer_id}" in output and "damaged" in output
    assert pg.holdings() == {B: RUNS[0]}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["duckdb:a", "--customer-id", "1", "--customer-id", "2"], "given twice"),
        (["duckdb:a", "--customer-id", ""], "is empty"),
        (["duckdb:a", "--source", "meta", "--customer-id", "12-3"], "no hyphens"),
        (["duckdb:a", "--from-date", "2024-06-02", "--to-date", "2024-06-01"], "the earlier one first"),
        (["duckdb:a", "--to-date", "2024-06-31"], "to_date '2024-06-31' is invalid"),
        (["duckdb:a", "--logical-date", "2024-6-1"], "logical_date '2024-6-1' is invalid"),
        (["duckdb:///a"], "no // before the file"),
        (["duckdb::memory:"], "duckdb:FILE"),
        (["duckdb:rows.csv"], "is not a DuckDB database"),
        ([f"mysql://loader:{PASSWORD}@127.0.0.1/ads"], "the URL must be"),
        ([f"postgresql://127.0.0.1:{PASSWORD}/ads"], "the URL must be"),
        (["duckdb:a", f"postgresql://loader:{PASSWORD}@127.0.0.1/ads"], "unrecognized arguments"),
        (["duckdb:a", "--source", f"postgresql://loader:{PASSWORD}@127.0.0.1/ads"], "is invalid"),
    ],
)
def test_a_mistake_exits_with_2_and_says_what_to_do(laid, tmp_path, args, message):
    (tmp_path / "rows.csv").write_text("clicks\n1\n")
    status, output = run_command(tmp_path, laid.env, "--once", *args)
    assert status == 2 and message in output and PASSWORD not in output


@pytest.mark.parametrize("password", ["a@s3cr3t", "s3cr3t/a", "a/s3cr3t", "s3cr3t%zz", "1/a?s3cr3t", "s3cr3t%00"])
def test_a_password_that_breaks_its_url_is_not_quoted(password):
    from sinkworker.mirror.postgres import Postgres

    with pytest.raises(SettingsError, match="%40") as raised:
        Postgres(f"postgresql://loader:{password}@127.0.0.1/ads")
    assert PASSWORD not in str(raised.value) and raised.value.__context__ is None


def test_a_database_that_has_never_answered_fails_at_once_without_its_password(laid, pg, tmp_path):
    status, output = run_command(tmp_path, laid.env, pg.url.replace(PASSWORD, f"not{PASSWORD}"))
    assert status == 1 and "password authentication failed" in output and PASSWORD not in output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_load_that_waits_and_leaves_none_of_it(laid, pg, tmp_path, number):
    pg.target().remember_store("first")
    with pg.connect() as db, db.transaction():
        db.execute("LOCK sinkworker_partitions IN SHARE MODE")
        with Command(tmp_path, laid.env, pg.url, "--once") as command:
            command.until(lambda: pg.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            command.send_signal(number)
            assert command.wait(PATIENCE) == 1 and "Traceback" not in command.output
    assert pg.contents() == {}


def test_ctrl_c_in_a_statement_of_duckdb_is_not_taken_for_a_partitions_failure(duck):
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), duck.target()._transaction() as db:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            for _ in range(1000):  # DuckDB looks for signals only now and then, so each statement is short.
                db.execute("SELECT sum(n % 7) FROM range(10_000_000) AS numbers(n)")
    finally:
        signal.signal(signal.SIGALRM, handler)


@pytest.mark.parametrize("database", ["pg", "duck"])
def test_it_follows_runs_and_deletions_until_sigterm(follow, shipped, extractor, key, database, request):
    warehouse = request.getfixturevalue(database)
    store(extractor, key, [{"clicks": 1}], RUNS[0])
    with follow(warehouse, "--to-date", key.logical_date) as command:
        command.until_it_says(UP_TO_DATE)
        store(extractor, dataclasses.replace(key, logical_date="2024-06-02"), [{}], RUNS[1])
        bad = store(extractor, key, [{"clicks": 2}], RUNS[1])
        command.until(lambda: warehouse.contents() == {key: (RUNS[1], ['{"clicks":2}'])})
        shipped.sinkworker("delete", bad.path, "--reason", "a bad run", "--yes")
        command.until(lambda: warehouse.contents() == {key: (RUNS[0], ['{"clicks":1}'])})
        command.until(lambda: loader_line(shipped, command)["pending"] == 0)
        command.terminate()
        assert command.wait(PATIENCE) == 0 and PASSWORD not in command.output


def test_two_warehouses_never_share_a_name_and_one_keeps_its_own(follow, shipped, tmp_path):
    duck, names = DuckDBWarehouse(tmp_path / "ads.duckdb"), []
    for is_another in (False, False, True):
        if is_another:
            duck.path.unlink()
        with follow(duck) as command:
            command.until_it_says(UP_TO_DATE)
            names.append(loader_line(shipped, command)["name"])
    assert names[0] == names[1] != names[2]


def test_an_event_stays_pending_while_the_database_is_away(follow, shipped, extractor, key, postgres, pg):
    with follow(pg) as command:
        command.until_it_says(UP_TO_DATE)
        postgres.stop()
        try:
            store(extractor, key, [{}], RUNS[0])
            command.until_it_says("the mirror is held up")
            assert loader_line(shipped, command)["pending"] == 1
        finally:
            postgres.start()
        command.until(lambda: loader_line(shipped, command)["pending"] == 0)
        assert pg.holdings() == {key: RUNS[0]} and PASSWORD not in command.output


def test_a_reader_may_have_the_duckdb_file_and_is_waited_for(follow, extractor, key, duck):
    with follow(duck) as command:
        command.until_it_says(UP_TO_DATE)
        with duck.connect():
            store(extractor, key, [{}], RUNS[0])
            command.until_it_says("another process has")
        command.until(lambda: duck.holdings() == {key: RUNS[0]})


def test_a_partition_that_fails_is_tried_until_it_loads_and_stops_no_other(follow, shipped, extractor, key, pg):
    before, during, good = (dataclasses.replace(key, query_name=name) for name in ("before", "during", "good"))
    pg.target().remember_store(extractor.store_id())
    pg.sql("ALTER TABLE sinkworker_rows ADD CONSTRAINT picky CHECK (query_name = 'good')")
    store(extractor, before, [{}], RUNS[0])
    with follow(pg) as command:
        command.until_it_says('violates check constraint "picky"')
        for later in (during, good):
            store(extractor, later, [{}], RUNS[0])
        command.until(lambda: pg.holdings() == {good: RUNS[0]} and loader_line(shipped, command)["failing"] == 1)
        pg.sql("ALTER TABLE sinkworker_rows DROP CONSTRAINT picky")
        command.until(lambda: len(pg.holdings()) == 3)


def test_a_run_that_comes_just_after_the_first_comparison_is_not_missed(extractor, loader, key):
    class Recorder(dict):
        def holdings(self):
            return self

        def replace(self, key, run_id, reader):
            self[key] = run_id
            threads.add(threading.current_thread().name)

    def walk_and_then_write(**selection):
        yield from type(loader).walk(loader, **selection)
        store(extractor, key, [{}], RUNS[0])

    def subscribe_late(subscription, *handlers, stop, **more):
        eventually(lambda: stop.is_set() or extractor.list_partitions(key))
        type(loader).subscribe(loader, subscription, *handlers, stop=stop, **more)

    target, threads, stop = Recorder(), set(), threading.Event()
    loader.walk, loader.subscribe = walk_and_then_write, subscribe_late
    with ThreadPoolExecutor(1, "caller") as caller:
        mirrored = caller.submit(loader.mirror, "late", target, customer_id=key.customer_id, stop=stop)
        try:
            eventually(lambda: target or mirrored.done())
        finally:
            stop.set()
        mirrored.result()
    assert target == {key: RUNS[0]} and threads == {"caller_0"}
