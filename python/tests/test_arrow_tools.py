"""read_arrow between real producers and real consumers."""

import json
import random
import shutil
import subprocess
import sys

import duckdb
import json_values
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folder_store import FolderStore
from google.ads.googleads.client import GoogleAdsClient
from google.auth.credentials import AnonymousCredentials
from google.protobuf.json_format import MessageToDict, ParseDict
from rig import CLONE, PATIENCE, store
from test_arrow import IDENTITY, assert_holds, exactly

CONSUMERS = {
    "duckdb": lambda rows: duckdb.connect().from_arrow(rows).to_arrow_table(),
    "polars": lambda rows: polars.DataFrame(rows).to_arrow(),
    "pandas": lambda rows: pa.Table.from_pandas(rows.read_pandas(types_mapper=pandas.ArrowDtype)),
}


def assert_rows(schema, table, lines):
    fields = pa.struct([field for field in schema if field.name not in IDENTITY])
    for got, line in zip(table.to_pylist(), lines, strict=True):
        assert_holds(pa.field("row", fields), got, exactly(line))


def fill(message, chance, depth):
    """Set some fields of a message, at every depth, to awkward values."""
    for field in message.DESCRIPTOR.fields:
        if chance.random() > 0.8**depth:
            continue
        held = getattr(message, field.name)
        if field.message_type and field.message_type.name == "FieldMask":
            held.paths.append("campaign.target_cpa")
        elif field.message_type:
            for inner in [held.add() for _ in range(chance.randrange(3))] if field.is_repeated else [held]:
                inner.SetInParent()
                fill(inner, chance, depth + 1)
        elif field.is_repeated:
            held.extend(scalar(field, chance) for _ in range(2))
        else:
            setattr(message, field.name, scalar(field, chance))


def scalar(field, chance):
    if field.enum_type:
        return chance.choice(field.enum_type.values).number
    if field.type == field.TYPE_BYTES:
        return chance.randbytes(5)
    fractions = [0.0, 3.0, 1e-07, 1e22, chance.random(), float("nan"), float("inf"), float("-inf")]
    choices = {
        field.CPPTYPE_STRING: json_values.TEXTS,
        field.CPPTYPE_BOOL: [True, False],
        field.CPPTYPE_INT64: [0, 2**63 - 1, -(2**63)],
        field.CPPTYPE_DOUBLE: fractions,
        field.CPPTYPE_FLOAT: fractions,
    }
    return chance.choice(choices.get(field.cpp_type, [0, 2**31 - 1]))


@pytest.mark.parametrize("resource", ["campaign", "ad_group_ad", "change_event"])
def test_rows_of_google_ads_reach_parquet_unchanged(extractor, key, tmp_path, resource):
    ads = GoogleAdsClient(AnonymousCredentials(), "unused", use_proto_plus=False)  # It only makes types here.
    chance, rows = random.Random(resource), []
    for _ in range(60):
        row = ads.get_type("GoogleAdsRow")
        for part in (resource, "metrics", "segments"):
            fill(getattr(row, part), chance, 1)
        rows.append(MessageToDict(row))
    # An enum's value that this release does not know is a number among the names.
    rows.append(MessageToDict(ParseDict({"segments": {"device": 9999}}, ads.get_type("GoogleAdsRow"))))
    store(extractor, key, rows)

    reader = extractor.read_arrow(customer_id=key.customer_id)
    duckdb.connect().from_arrow(reader).write_parquet(str(tmp_path / "rows.parquet"))
    assert all(pa.types.is_struct(field.type) for field in reader.schema if field.name not in IDENTITY)
    assert_rows(reader.schema, pq.read_table(tmp_path / "rows.parquet"), list(map(json.dumps, rows)))


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_consumer_gets_every_value(tmp_path, consumer):
    deep = "[" * 14 + '{"a":' * 30 + "1" + "}" * 30 + "]" * 14
    lines = [
        '{"long":9007199254740993,"x":1.5,"none":null,"empty":{},"list":[],"case":{"a":1,"A":2},"text":"06-01-2024"}',
        f'{{"x":"NaN","list":[null],"mixed":[1,"a"],"half":"\\ud83d","deep":{deep},"inner":{{"none":null}}}}',
    ]
    folder = FolderStore(tmp_path)
    folder.add(lines)
    reader = folder.sink.read_arrow()
    assert_rows(reader.schema, CONSUMERS[consumer](reader), lines)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_failure_late_in_the_stream_reaches_the_consumer(tmp_path, consumer):
    folder = FolderStore(tmp_path)
    partitions = [folder.add([json.dumps({"text": "x" * 600_000})], f"{customer:02}") for customer in range(20)]
    reader = folder.sink.read_arrow()
    shutil.rmtree(partitions[-1])
    with pytest.raises(Exception, match=r"customer_id=19/.* is missing"):
        CONSUMERS[consumer](reader)


@pytest.mark.parametrize(
    "program",
    [
        "print(len(duckdb.from_arrow(sink.read_arrow()).limit(20).fetchall()))",
        "threading.Thread(target=lambda: threading.main_thread().join() or print(len(sink.read_arrow().read_all()))).start()",
    ],
    ids=["stops reading early", "reads after the main thread has returned"],
)
def test_a_program_ends_well_that(tmp_path, program):
    folder = FolderStore(tmp_path)
    for customer in range(20):
        folder.add([json.dumps({"text": "x" * 600_000})], str(customer))
    start = "import duckdb, sinkworker, threading; sink = sinkworker.create_raw_sink()\n"
    env = {"RAW_SINK_ROOT": str(tmp_path), "PYTHONPATH": str(CLONE / "python/src")}
    assert subprocess.check_output([sys.executable, "-Bc", start + program], env=env, timeout=PATIENCE) == b"20\n"
