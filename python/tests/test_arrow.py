"""read_arrow drops and rounds nothing, whatever the rows hold."""

import datetime
import functools
import io
import json
import math
import random
import shutil
from decimal import Decimal

import json_values
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folder_store import FolderStore
from rig import RUN, store

from sinkworker import DamagedError, PartitionKey
from sinkworker._arrow import columns, stream
from sinkworker.testing import MemoryRawSink

IDENTITY = ["_source", "_customer_id", "_query_name", "_logical_date", "_run_id"]
JSON = "JSON"


@pytest.fixture
def folder(tmp_path):
    return FolderStore(tmp_path)


@pytest.fixture(params=["together", "apart"])
def read(request, folder, monkeypatch):
    """Reads lines as one batch, or as a batch each, so that pyarrow's parser meets each after the ones before it."""
    if request.param == "apart":
        monkeypatch.setattr(stream, "_BATCH_CELLS", 0)

    def read(lines):
        folder.add(lines)
        return through_parquet(folder.sink.read_arrow())

    return read


def through_parquet(reader):
    table = reader.read_all()
    table.validate(full=True)
    file = io.BytesIO()
    pq.write_table(table, file)
    return pq.ParquetFile(file).read().drop_columns(IDENTITY)


def is_json(field):
    return (field.metadata or {}).get(b"encoding") == b"json"


def exactly(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal, object_pairs_hook=tuple)


def assert_holds(field, got, want):
    """Compare a value of a column with one of `exactly`. To Arrow, an absent field is a null one."""
    if want is None:
        assert got is None
    elif is_json(field):
        assert repr(exactly(got)) == repr(want)
    elif isinstance(want, tuple):
        members = dict(want)
        assert len(members) == len(want) and members.keys() <= got.keys()
        for child in field.type:
            assert_holds(child, got[child.name], members.get(child.name))
    elif isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            assert_holds(field.type.value_field, got_item, want_item)
    elif type(got) is float and not math.isfinite(got):
        assert json.dumps(got) == want
    elif type(got) in (int, float):
        assert isinstance(want, Decimal) and Decimal(repr(got)) == want
    else:
        assert (type(got), got) == (type(want), want)


def assert_unchanged(table, lines):
    rows = list(map(exactly, lines))
    names = {name for row in rows for name, _ in row}
    # The order of columns is that in which their names first show.
    placed = [
        name for name in dict.fromkeys(name for row in rows for name, _ in row) if name not in ("", "\0", "\ud83d")
    ]
    has_rest = table.num_columns > len(placed)
    assert has_rest == (len(placed) < len(names) or any(len(dict(row)) < len(row) for row in rows))
    for index, row in enumerate(rows):
        rest = list(row)
        for name, field, column in zip(placed, table.schema, table.columns, strict=False):
            assert field.name == name or (name in ("_source", "_rest") and field.name.endswith(name))
            first = next((place for place, member in enumerate(rest) if member[0] == name), None)
            assert_holds(field, column[index].as_py(), None if first is None else rest.pop(first)[1])
        if has_rest:
            assert_holds(table.field("_rest"), table["_rest"][index].as_py(), tuple(rest) or None)
    assert not placed or table.num_rows == len(lines)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "9223372036854775807", "-9223372036854775808", "null"], pa.int64()),
        (["1", "9223372036854775808"], JSON),
        (["1", "9" * 5000], JSON),
        (["0", "0.4", "9007199254740992", "1e22", "5e-324", "1.50"], pa.float64()),
        (["0.5", "9007199254740993"], JSON),
        (["1", "9007199254740993", "0.5"], JSON),
        (["0.5", "0.12345678901234567"], JSON),
        (["0.5", "1234567890.1234567890123"], JSON),
        (["0.5", "0.10000000000000001"], JSON),
        (["0.5", "9.000000000000001"], JSON),
        (["0.5", "12345678901234567e-17"], JSON),
        (["0.5", "0.30000000000000004", "3.0000000000000004E-1", "0.50000000000000000", "0.0"], pa.float64()),
        (["0.5", "-1.2345e-322"], JSON),
        (["0.5", "1e400"], JSON),
        (["0.5", "1e-400"], JSON),
        (["0.5", "9" * 309], JSON),
        *((["0.5", '"NaN"', repr(number).replace("e", "0E")], JSON) for number in columns.NOT_FINITE.values()),
        (["1", '"Infinity"', "-" + "9" * 400], JSON),
        (["1", '"Infinity"', "9007199254740993"], JSON),
        (["1.5", '"NaN"', '"Infinity"', '"-Infinity"'], pa.float64()),
        (['"NaN"', "1"], pa.float64()),
        (['"NaN"', '"Infinity"'], pa.string()),
        (['"NaN"', '"Nancy"', "1.5"], JSON),
        (["1.5", '"nan"'], JSON),
        (['"06-01-2024"', '"2024-06-01"'], pa.string()),
        (['"2024-06-01 10:11:12"', '"2024-06-01 10:11:12.123456"'], pa.string()),
        (['"007"', '"1e3"', '"NaN"', '""', '"\\u0000"'], pa.string()),
        (['"Sale"', '"Sale \\ud83d"'], JSON),
        (['"Sale"', '"\\ude00"'], JSON),
        (["1", '"1"', "true", "[1]", '{"a":1}'], JSON),
        (["true", "1"], JSON),
        (["null", "null"], pa.null()),
        (["null", "false"], pa.bool_()),
        (["{}", "null", "{ }"], JSON),
        (["{}", '{"a":1}', "null", "{}"], pa.struct({"a": pa.int64()})),
        (["[]", "[null,null]", "null"], pa.list_(pa.null())),
        (["[]", "[null,1]", "[0.5]"], pa.list_(pa.float64())),
        (['[{"a":[0.5]}]', '[{"a":[0.12345678901234567]}]', "[{}]"], pa.list_(pa.struct({"a": pa.list_(pa.string())}))),
        (['{"a":1}', '{"a":1,"a":2}'], JSON),
        (['{"id":1}', '{"ID":2}'], JSON),
        (['{"a":1}', '{"\\ud83d":2}'], JSON),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_column_has_the_type_that_holds_all_its_values(read, values, kind):
    lines = [f'{{"v":{value}}}' for value in values]
    table = read(lines)
    assert (JSON if is_json(table.field("v")) else table.field("v").type) == kind
    assert_unchanged(table, lines)


@pytest.mark.parametrize("text", ['"NaN"', '"-Infinity"', '"say \\"NaN"', '"\\"Infinity\\""', '{"NaN":1}', '["NaN"]'])
def test_text_keeps_its_quotes_beside_a_number_that_is_not_finite(read, text):
    lines = [f'{{"x":{x},"text":{text}}}' for x in ("0.5", '"NaN"', '"-Infinity"')]
    assert_unchanged(read(lines), lines)


def test_numbers_that_are_not_finite_need_no_slow_parser(folder, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH_CELLS", 0)
    slowly, parse_row = [], stream.parse_row
    monkeypatch.setattr(stream, "parse_row", lambda line: slowly.append(line) or parse_row(line))
    lines = [f'{{"m":{{"x":{x},"all":[{x}]}}}}' for x in ("0.5", '"NaN"', '"Infinity"', '"-Infinity"')]
    folder.add(lines)
    assert_unchanged(through_parquet(folder.sink.read_arrow()), lines)
    assert slowly == [f"{lines[0]}\n".encode()]


@pytest.mark.parametrize("seed", range(100))
def test_seeded_json_reaches_parquet_unchanged(read, seed):
    chance = random.Random(seed)
    make = json_values.maker(chance, oddness=chance.choice([0, 0.02, 0.1]))
    lines = [make() for _ in range(12)]
    assert_unchanged(read(lines), lines)


def test_seeded_values_go_through_the_writer_unchanged(sink, key):
    chance = random.Random(1)
    makers = [json_values.maker(chance, oddness=0.01) for _ in range(40)]
    finite = functools.partial(json.loads, parse_float=lambda text: float(text) if math.isfinite(float(text)) else text)
    rows = [{f"c{index}": finite(make()) for index, make in enumerate(makers)} for _ in range(100)]
    store(sink, key, rows)
    assert_unchanged(through_parquet(sink.read_arrow(customer_id=key.customer_id)), list(map(json.dumps, rows)))


def test_no_field_of_a_row_is_overwritten(read):
    line = '{"_source":1,"__source":2,"customer_id":3,"id":4,"ID":5,"id":6,"":7,"_rest":8}'
    want = {"___source": 1, "__source": 2, "customer_id": 3, "id": 4, "ID": 5, "__rest": 8, "_rest": '{"id":6,"":7}'}
    assert read([line]).to_pylist() == [want]


@pytest.mark.parametrize("depth", [29, 30, 100, 101, 999, 20_000])
def test_what_is_too_deep_for_arrow_is_json_text(read, depth):
    deep = "[" * depth + '"]\\"",1e400' + "]" * depth
    [first, second] = read(['{"n":1}', f'{{"a":{deep},"n":2,"b":{deep}}}']).to_pylist()
    assert (first["n"], second["n"], second["a"]) == (1, 2, second["b"])
    value, levels = second["a"], 0
    while isinstance(value, list):
        value, levels = ",".join(value) if isinstance(value[0], str) else value[0], levels + 1
    assert "[" * levels + value + "]" * levels == deep


def test_names_that_are_data_cost_no_column_each(folder):
    rows = [{"by_id": {str(n): n}, f"n{n}": n} for n in range(2500)]
    folder.add(list(map(json.dumps, rows)))
    reader = folder.sink.read_arrow()
    found = []
    for batch in reader:
        assert batch.nbytes < 32 << 20
        found += zip(batch["by_id"].to_pylist(), batch["_rest"].to_pylist(), strict=True)
    assert reader.schema.names[5:] == ["by_id", *(f"n{n}" for n in range(1999)), "_rest"]
    assert found == [(f'{{"{n}":{n}}}', None if n < 1999 else f'{{"n{n}":{n}}}') for n in range(2500)]


def test_the_last_row_of_all_brings_a_field_and_a_fraction(folder):
    for customer in "123":
        folder.add([f'{{"n":{n},"pad":"{"x" * 200}"}}' for n in range(12_000)], customer)
    folder.add(['{"n":0.4,"late":"' + "y" * (3 << 20) + '"}'], "4")
    table = folder.sink.read_arrow().read_all()
    assert table["n"].to_pylist() == [*range(12_000)] * 3 + [0.4]
    assert table["_customer_id"].to_pylist() == [*"1" * 12_000, *"2" * 12_000, *"3" * 12_000, "4"]
    assert table["late"].drop_null().to_pylist() == ["y" * (3 << 20)]


def test_only_the_latest_run_of_each_selected_key_is_read():
    sink, later = MemoryRawSink(), "2024-06-03T00:00:00.000Z"
    keys = [PartitionKey("google_ads", "0042", "campaign_daily", f"2024-06-0{day}") for day in (1, 2, 3)]
    for key in keys:
        store(sink, key, [{"old": 1}])
    store(sink, keys[0], [{}, {}], later)
    store(sink, keys[1], [], later)
    identity = ["google_ads", "0042", "campaign_daily", datetime.date(2024, 6, 1), later]
    assert (
        sink.read_arrow(to_date="2024-06-02").read_all().to_pylist() == [dict(zip(IDENTITY, identity, strict=True))] * 2
    )
    assert sink.read_arrow(from_date="2024-06-02").read_all()["_run_id"].to_pylist() == [RUN]
    nothing = sink.read_arrow(query_name="other").read_all()
    assert (nothing.column_names, nothing.num_rows) == (IDENTITY, 0)


@pytest.mark.parametrize(
    "line", ['{"n":', "[1]", "null", '{"n":NaN}', '{"text":"a"NaN"b"}', '{"n":1}{"n":2}', '{"n":' + "[" * 200 + "}"]
)
def test_a_row_that_is_no_json_object_names_its_partition(folder, line):
    folder.add(['{"n":0.5,"text":"' + "x" * (1 << 20) + '"}'])  # So that pyarrow's parser gets the next.
    folder.add(['{"n":0.5}', line], "2")
    with pytest.raises(DamagedError, match=r"customer_id=2/.* a row is not a JSON object"):
        folder.sink.read_arrow()


def test_damage_is_found_before_any_row_is_given(folder):
    (folder.add(['{"n":1}']) / "payload.jsonl").write_text('{"n":2}\n')
    with pytest.raises(DamagedError, match="payload_sha256"):
        folder.sink.read_arrow()


@pytest.mark.parametrize(
    ("harm", "error"),
    [
        (shutil.rmtree, FileNotFoundError),
        (lambda partition: (partition / "payload.jsonl").write_text('{"n":2}\n'), DamagedError),
    ],
)
def test_what_happens_between_the_passes_fails_the_stream_for_good(folder, harm, error):
    partitions = [folder.add(['{"n":1}'], customer) for customer in "12"]
    reader = folder.sink.read_arrow()
    harm(partitions[1])
    for _ in range(2):
        with pytest.raises(error, match="customer_id=2"):
            reader.read_all()


def test_a_selection_that_matches_nothing_is_warned_of(key, caplog):
    sink = MemoryRawSink()
    store(sink, key, [{"n": 1}])
    assert sink.read_arrow(query_name=key.query_name).read_all().num_rows == 1
    assert not caplog.messages
    assert sink.read_arrow(query_name="campain").read_all().num_rows == 0
    assert caplog.messages == ["memory:/// has no partition with query_name=campain"]
