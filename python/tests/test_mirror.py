"""`sink.mirror` without events, to both databases and to a target of the user's own."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rig import PATIENCE, eventually, store
from warehouses import RUNS, DuckDBWarehouse, LaidStore, swap_in_payload

from sinkworker import MirrorError, PartitionKey, SettingsError, UnavailableError, _mirror, create_raw_sink
from sinkworker.testing import MemoryRawSink

A, B, C = (PartitionKey("google_ads", customer, "campaign_daily", "2024-06-01") for customer in "123")
ONE, TWO, THREE = (['{"clicks":1}'], ['{"clicks":2}', '{"clicks":2}'], ['{"clicks":3}'])


class Plain:
    """The least that a target must be."""

    def __init__(self):
        self.runs = {}

    def holdings(self):
        return {key: run_id for key, (run_id, _) in self.runs.items()}

    def replace(self, key, run_id, reader):
        self.runs[key] = (run_id, b"".join(reader.iter_payload_blocks()).decode().splitlines())

    def remove(self, key):
        del self.runs[key]

    def target(self):
        return self

    def contents(self):
        return self.runs


@pytest.fixture
def laid(tmp_path):
    return LaidStore(tmp_path / "raw")


@pytest.fixture
def pg(postgres):
    return postgres.new_database()


@pytest.fixture
def duck(tmp_path):
    return DuckDBWarehouse(tmp_path / "ads.duckdb")


@pytest.fixture
def plain():
    return Plain()


@pytest.fixture(params=["pg", "duck"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pg", "duck", "plain"])
def warehouse(request):
    return request.getfixturevalue(request.param)


def mirror(laid, warehouse, sink=None, **selection):
    (sink or laid.sink).mirror("test", warehouse.target(), follow=False, **selection)
    return warehouse.contents()


def failures(laid, warehouse):
    with pytest.raises(MirrorError) as raised:
        mirror(laid, warehouse)
    return raised.value.failures


def after_first_call(sink, method, action):
    """Have something happen between two steps of a mirror."""

    def interposed(*args):
        delattr(sink, method)
        result = getattr(sink, method)(*args)
        action()
        return result

    setattr(sink, method, interposed)


def test_a_rerun_an_empty_rerun_and_deletions_leave_each_keys_latest_run(laid, warehouse):
    for key in (A, B, C):
        laid.lay(key, RUNS[0], ONE)
    assert mirror(laid, warehouse) == dict.fromkeys((A, B, C), (RUNS[0], ONE))
    laid.lay(A, RUNS[1], TWO)
    laid.lay(B, RUNS[1], [])
    assert mirror(laid, warehouse) == {A: (RUNS[1], TWO), B: (RUNS[1], []), C: (RUNS[0], ONE)}
    laid.delete(A, RUNS[1])
    laid.delete(C, RUNS[0])
    assert mirror(laid, warehouse) == {A: (RUNS[0], ONE), B: (RUNS[1], [])}


def test_a_key_whose_run_id_is_blanked_is_loaded_again_or_removed_if_it_was_deleted(laid, database):
    for key in (A, B):
        laid.lay(key, RUNS[0], ONE)
    mirror(laid, database)
    database.sql("UPDATE sinkworker_rows SET data = '{}'")
    database.sql("UPDATE sinkworker_partitions SET run_id = ''")
    laid.delete(B, RUNS[0])
    assert mirror(laid, database) == {A: (RUNS[0], ONE)}


def test_a_key_that_has_not_changed_is_not_read(laid, warehouse):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, warehouse)
    (laid.folder(A, RUNS[0]) / "payload.jsonl").unlink()
    assert mirror(laid, warehouse) == {A: (RUNS[0], ONE)}


def test_more_keys_and_rows_than_one_transaction_takes_all_arrive_in_order(laid, database):
    wanted = {dataclasses.replace(A, customer_id=str(n)): (RUNS[0], [f'{{"n":{n}}}']) for n in range(300)}
    wanted[B] = (RUNS[0], [f'{{"n":{n},"name":"{"é" * 40}"}}' for n in range(60_000)])
    for key, partition in wanted.items():
        laid.lay(key, *partition)
    assert mirror(laid, database) == wanted


def test_a_row_keeps_every_digit_and_character(laid, database):
    rows = [
        '{"id":123456789012345678901234567890,"rate":0.10000000000000000000000000010,"far":1e400,"zero":-0}',
        r'{"nul":"\u0000","escaped":"\u00e9\ud83d\ude00\/","path":"C:\\new\\table\t\n\\N","end":"\\."}',
        '{"name":1,"name":2,"b":1,"a":2}',
        '{ "spaced" :\t[ 1 , 2 ] }',
        '{"text":"夏 😀 é \u2028 \x85 \x7f %s $1 ? \', \\"); --"}',
        '{"deep":' + "[" * 999 + "]" * 999 + "}",
        '{"long":"' + "x" * (5 << 20) + '"}',
        "{}",
    ]
    key = PartitionKey("A-b_", "_0", "Q-1", "0001-01-01")
    laid.lay(key, RUNS[0], rows)
    assert mirror(laid, database) == {key: (RUNS[0], rows)}


def test_half_a_surrogate_pair_reaches_postgres_and_fails_only_its_partition_in_duckdb(laid, pg, duck):
    rows = ["{}", r'{"private":"\ud83d"}']
    for key, partition in {A: ONE, B: rows, C: THREE}.items():
        laid.lay(key, RUNS[0], partition)
    assert mirror(laid, pg)[B] == (RUNS[0], rows)
    (failure,) = failures(laid, duck)
    assert "customer_id=2" in failure and "surrogate" in failure and "private" not in failure
    assert duck.contents() == {A: (RUNS[0], ONE), C: (RUNS[0], THREE)}


def test_a_character_that_the_databases_encoding_lacks_fails_only_its_partition(laid, postgres):
    latin = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    laid.lay(A, RUNS[0], ['{"name":"Frühjahr"}'])
    laid.lay(B, RUNS[0], ["{}", '{"private":"夏"}'])
    (failure,) = failures(laid, latin)
    assert "customer_id=2" in failure and "LATIN1" in failure and "row_index 1" in failure and "private" not in failure
    assert latin.contents() == {A: (RUNS[0], ['{"name":"Frühjahr"}'])}


def test_a_damaged_run_leaves_the_one_before_and_stops_no_other(laid, warehouse):
    laid.lay(B, RUNS[0], ONE)
    mirror(laid, warehouse)
    for key in (A, B, C):
        laid.lay(key, RUNS[1], TWO)
    swap_in_payload(laid.folder(B, RUNS[1]), "2", "7")
    (failure,) = failures(laid, warehouse)
    assert "customer_id=2" in failure and "payload_sha256" in failure
    assert warehouse.contents() == {A: (RUNS[1], TWO), B: (RUNS[0], ONE), C: (RUNS[1], TWO)}


def test_a_deleted_run_goes_even_if_the_one_before_is_damaged(laid, warehouse):
    laid.lay(A, RUNS[0], ONE)
    laid.lay(A, RUNS[1], TWO)
    mirror(laid, warehouse)
    swap_in_payload(laid.folder(A, RUNS[0]), "1", "7")
    laid.delete(A, RUNS[1])
    assert len(failures(laid, warehouse)) == 1
    assert warehouse.contents() == {}


def test_a_deleted_run_goes_even_if_the_one_after_is_damaged_and_a_lost_one_stays(laid, warehouse):
    for key in (A, B):
        laid.lay(key, RUNS[0], ONE)
    mirror(laid, warehouse)
    for key in (A, B):
        laid.lay(key, RUNS[1], TWO)
        swap_in_payload(laid.folder(key, RUNS[1]), "2", "7")
    laid.delete(A, RUNS[0])
    laid.lose(B, RUNS[0])
    assert len(failures(laid, warehouse)) == 2
    assert warehouse.contents() == {B: (RUNS[0], ONE)}


@pytest.mark.parametrize("step", ["list_partitions", "open_partition"])
def test_a_partition_that_is_deleted_while_it_is_read_is_no_failure(laid, warehouse, step):
    laid.lay(A, RUNS[0], ONE)
    laid.lay(A, RUNS[1], TWO)
    after_first_call(laid.sink, step, lambda: laid.delete(A, RUNS[1]))
    assert mirror(laid, warehouse) == {A: (RUNS[0], ONE)}


@pytest.mark.parametrize(
    ("selection", "other"),
    [
        ({"source": "google_ads"}, {"source": "meta"}),
        ({"customer_id": "1"}, {"customer_id": "11"}),
        ({"query_name": "campaign_daily"}, {"query_name": "Campaign_daily2"}),
        ({"from_date": "2024-06-01"}, {"logical_date": "2024-05-31"}),
        ({"to_date": "2024-06-01"}, {"logical_date": "2024-06-02"}),
    ],
)
def test_no_key_outside_the_selection_is_touched(laid, pg, selection, other):
    outside = dataclasses.replace(A, **other)
    for key in (A, outside):
        laid.lay(key, RUNS[0], ONE)
    assert mirror(laid, pg, **selection) == {A: (RUNS[0], ONE)}
    mirror(laid, pg)
    for key in (A, outside):
        laid.delete(key, RUNS[0])
    assert mirror(laid, pg, **selection) == {outside: (RUNS[0], ONE)}


def test_another_store_is_refused_until_its_id_is_entered(laid, database, tmp_path):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, database)
    other, without_id = LaidStore(tmp_path / "other", "second"), LaidStore(tmp_path / "foreign", None)
    for wrong in (other, without_id):
        wrong.lay(B, RUNS[1], TWO)
        with pytest.raises(SettingsError, match="mirrors the store first"):
            mirror(wrong, database)
    assert database.contents() == {A: (RUNS[0], ONE)}
    database.sql("UPDATE sinkworker_mirror SET store_id = 'second'")
    assert len(failures(other, database)) == 1
    assert database.contents() == {A: (RUNS[0], ONE), B: (RUNS[1], TWO)}
    database.sql("UPDATE sinkworker_partitions SET run_id = ''")
    assert mirror(other, database) == {B: (RUNS[1], TWO)}


def test_an_older_copy_of_the_store_takes_no_run_away(laid, database, tmp_path):
    for key in (A, C):
        laid.lay(key, RUNS[0], ONE)
    shutil.copytree(laid.root, tmp_path / "backup")
    for key in (A, B, C):
        laid.lay(key, RUNS[1], TWO)
    current = mirror(laid, database)
    backup = LaidStore(tmp_path / "backup")
    (backup.folder(C, RUNS[0]) / "metadata.json").write_text("{")
    first, second, third = sorted(failures(backup, database))
    assert f"lacks its run {RUNS[1]}" in first and f"lacks its run {RUNS[1]}" in second and "damaged" in third
    assert database.contents() == current

    for key in (A, B, C):
        backup.lay(key, RUNS[2], THREE)
    assert mirror(backup, database) == dict.fromkeys((A, B, C), (RUNS[2], THREE))


@pytest.mark.parametrize("kind", ["deleted", "pruned"])
def test_a_list_of_deletions_takes_away_only_the_runs_that_it_names(laid, duck, kind):
    for key in (A, B, C):
        laid.lay(key, RUNS[0], ONE)
    mirror(laid, duck)
    folder = laid.root / "_sinkworker/endings/v1/deletions" / RUNS[0]
    folder.mkdir(parents=True)
    lines = (f"google_ads.{customer}/campaign_daily.2024-06-01.{RUNS[0]}\n" for customer in "13")
    (folder / f"1.3.{'0' * 32}.{kind}").write_text("".join(lines))
    for key in (A, B, C):
        laid.lose(key, RUNS[0])
    assert len(failures(laid, duck)) == 1
    assert duck.contents() == {B: (RUNS[0], ONE)}


def test_a_store_that_only_other_tools_write_is_followed_without_a_record_of_deletions(duck, tmp_path):
    foreign = LaidStore(tmp_path / "foreign", None)
    for key in (A, B):
        foreign.lay(key, RUNS[0], ONE)
    mirror(foreign, duck)
    foreign.lose(A, RUNS[0])
    assert mirror(foreign, duck) == {B: (RUNS[0], ONE)}


def test_a_bare_mount_point_empties_nothing(laid, warehouse):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, warehouse)
    shutil.rmtree(laid.root)
    laid.root.mkdir()
    with pytest.raises(OSError, match="there is no store"):
        mirror(laid, warehouse)
    assert warehouse.contents() == {A: (RUNS[0], ONE)}


def test_a_store_that_is_swapped_under_a_running_mirror_changes_nothing(laid, warehouse):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, warehouse)
    laid.delete(A, RUNS[0])
    after_first_call(laid.sink, "list_partitions", lambda: LaidStore(laid.root, "second"))
    with pytest.raises(SettingsError, match="was first and is now second"):
        mirror(laid, warehouse)
    assert warehouse.contents() == {A: (RUNS[0], ONE)}


def test_a_listing_that_leaves_keys_out_removes_none(laid, warehouse):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, warehouse)
    laid.sink.walk = lambda **selection: iter(())
    assert mirror(laid, warehouse) == {A: (RUNS[0], ONE)}


def test_a_folder_that_cannot_be_listed_keeps_its_rows_and_stops_no_other(laid, warehouse, tmp_path):
    for key in (A, B):
        laid.lay(key, RUNS[0], ONE)
    mirror(laid, warehouse)
    shutil.rmtree(laid.root / "google_ads/customer_id=1")
    (laid.root / "google_ads/customer_id=1").symlink_to(tmp_path / "unmounted")
    for key in (B, C):
        laid.lay(key, RUNS[1], TWO)
    assert all("leads nowhere" in failure for failure in failures(laid, warehouse))
    assert warehouse.contents() == {A: (RUNS[0], ONE), B: (RUNS[1], TWO), C: (RUNS[1], TWO)}


def test_a_store_that_goes_away_is_waited_for_but_not_for_ever(laid, plain, tmp_path, caplog, monkeypatch):
    laid.lay(A, RUNS[0], ONE)
    after_first_call(laid.sink, "list_partitions", lambda: laid.root.rename(tmp_path / "away"))
    with ThreadPoolExecutor() as threads:
        mirrored = threads.submit(mirror, laid, plain)
        eventually(lambda: "held up" in caplog.text)
        (tmp_path / "away").rename(laid.root)
        assert mirrored.result() == {A: (RUNS[0], ONE)}

    monkeypatch.setattr(_mirror, "DEFAULT_TIMEOUT", 0.1)
    laid.lay(A, RUNS[1], TWO)
    after_first_call(laid.sink, "list_partitions", lambda: laid.root.rename(tmp_path / "away"))
    with pytest.raises(UnavailableError, match="there is no store"):
        mirror(laid, plain)
    assert plain.contents() == {A: (RUNS[0], ONE)}


def test_a_database_that_restarts_during_a_load_is_waited_for(laid, postgres, pg, caplog):
    laid.lay(A, RUNS[0], ONE)
    after_first_call(laid.sink, "open_partition", postgres.stop)
    with ThreadPoolExecutor() as threads:
        mirrored = threads.submit(mirror, laid, pg)
        eventually(lambda: "held up" in caplog.text)
        postgres.start()
        assert mirrored.result() == {A: (RUNS[0], ONE)}


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
@pytest.mark.parametrize("stale_answer", ["an older run", "no run"])
def test_a_slow_mirror_never_commits_over_a_newer_answer(laid, pg, stale_answer, isolation):
    pg.sql(f"ALTER DATABASE {pg.url.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, pg)
    if stale_answer == "no run":
        laid.delete(A, RUNS[0])
    else:
        laid.lay(A, RUNS[1], TWO)

    with ThreadPoolExecutor() as threads:
        rivals = []

        def let_a_rival_overtake():
            laid.lay(A, RUNS[2], THREE)
            rivals.append(threads.submit(create_raw_sink(laid.env).mirror, "rival", pg.target(), follow=False))
            eventually(lambda: rivals[0].done() or pg.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))

        after_first_call(laid.sink, "list_partitions", let_a_rival_overtake)
        mirror(laid, pg)
        rivals[0].result(PATIENCE)
    assert pg.contents() == {A: (RUNS[2], THREE)}


def test_mirrors_that_start_at_once_create_the_tables_once(laid, pg):
    laid.lay(A, RUNS[0], ONE)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: mirror(laid, pg), range(4))) == [{A: (RUNS[0], ONE)}] * 4
    assert pg.sql("SELECT version, store_id FROM sinkworker_mirror") == [(1, "first")]


def test_after_one_large_partition_other_keys_load_without_reading_its_rows(laid, pg):
    laid.lay(A, RUNS[0], ONE * 5000)
    laid.sink.mirror("test", pg.target(), follow=False)
    pg.sql("ANALYZE")
    for key in (B, C):
        laid.lay(key, RUNS[0], ONE)
    laid.sink.mirror("test", pg.target(), follow=False)
    counts = "SELECT n_tup_ins, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'sinkworker_rows'"
    eventually(lambda: pg.sql(counts)[0][0] == 5002)
    assert pg.sql(counts)[0][1] == 0


def test_a_reader_sees_the_old_run_until_the_new_one_is_whole(laid, pg):
    laid.lay(A, RUNS[0], ONE)
    mirror(laid, pg)
    laid.lay(A, RUNS[1], TWO * 20_000)
    reader = laid.sink.open_partition(A, RUNS[1])
    blocks, meanwhile = list(reader.iter_payload_blocks(128 << 10)), []

    def read_slowly(size):
        for block in blocks:
            yield block
            meanwhile.append(pg.contents())

    reader.iter_payload_blocks = read_slowly
    pg.target().replace(A, RUNS[1], reader)
    assert meanwhile == [{A: (RUNS[0], ONE)}] * 4
    assert pg.contents() == {A: (RUNS[1], TWO * 20_000)}


@pytest.mark.parametrize("table", ["sinkworker_rows", "sinkworker_partitions", "sinkworker_mirror"])
def test_a_table_that_was_dropped_is_made_right_again(laid, database, table):
    for key, rows in {A: ONE, B: TWO, C: []}.items():
        laid.lay(key, RUNS[0], rows)
    mirror(laid, database)
    database.sql(f"DROP TABLE {table}")
    laid.delete(B, RUNS[0])
    assert mirror(laid, database) == {A: (RUNS[0], ONE), C: (RUNS[0], [])}


def test_tables_of_version_1_are_carried_on_and_later_ones_left_alone(laid, database):
    database.sql((Path(__file__).parent / "testdata/warehouse_v1.sql").read_text())
    laid.lay(A, RUNS[0], ["{}"])  # Its rows are not read again.
    laid.lay(B, RUNS[0], ONE)
    laid.delete(B, RUNS[0])
    laid.lay(C, RUNS[1], TWO)
    assert mirror(laid, database) == {A: (RUNS[0], ONE), C: (RUNS[1], TWO)}
    database.sql("UPDATE sinkworker_mirror SET version = 2")
    laid.delete(C, RUNS[1])
    with pytest.raises(SettingsError, match="version 2; upgrade"):
        mirror(laid, database)
    assert C in database.contents()


def test_a_plain_target_may_remember_its_store(laid, plain):
    calls = []
    plain.remember_store = calls.append
    mirror(laid, plain)
    assert calls == ["first"]


def test_a_target_can_be_tested_with_the_sink_in_memory(plain):
    sink = MemoryRawSink()
    store(sink, A, [{"clicks": 1}], RUNS[0])
    assert mirror(None, plain, sink) == {A: (RUNS[0], ONE)}
    with pytest.raises(TypeError, match="follow=False"):
        sink.mirror("test", plain)
