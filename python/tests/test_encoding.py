"""A row's bytes are those of `json`, as in every release, and so are the refusals."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import math
import random
import struct
import tracemalloc
import uuid

import json_values
import pytest

from sinkworker import TooLargeError
from sinkworker._encoding import encode_object

Level = enum.IntEnum("Level", "LOW")
Device = enum.Enum("Device", {"MOBILE": "mobile"}, type=str)
Colour = enum.Enum("Colour", "RED")
Point = collections.namedtuple("Point", "x y")


class Label(str, enum.Enum):
    """Its text is not its value."""

    def __new__(cls, text, code):
        member = str.__new__(cls, text)
        member._value_ = code
        return member

    FIRST = ("first", 1)


class Ratio(float):
    pass


SCALARS = [None, True, False, 0, -(2**63) - 1, 2**64, 10**400, Level.LOW, Device.MOBILE, Label.FIRST, Ratio(0.5)]
SCALARS += [0.0, -0.0, 1e-4, 1e-5, 1e-7, 5e-324, 1e15, 1e16, 1e22, math.nextafter(1e-4, 0), math.nextafter(1e16, 0)]
SCALARS += ["".join(map(chr, range(300))), "\u2028\uffff😀", "\ud83d", "\ud83d\ude00", Point(1, 2), (), (1.5, "a")]
SCALARS += [collections.OrderedDict(b=1, a=2), collections.Counter("aab")]
REFUSED = [math.nan, math.inf, -math.inf, Ratio("nan"), b"a", bytearray(), {1}, frozenset(), 1j, Colour.RED, object()]
REFUSED += [datetime.date.min, datetime.datetime.now(datetime.timezone.utc), datetime.time.min, datetime.timedelta()]
REFUSED += [decimal.Decimal(1), uuid.UUID(int=1), dataclasses.make_dataclass("Row", [])(), 10**5000]
NAMES = [*json_values.NAMES, *json_values.ODD_NAMES, Device.MOBILE, Label.FIRST]
ODD_NAMES = [7, 2.5, 1e20, None, True, math.nan, b"a", (1, 2), Colour.RED, datetime.date.min, uuid.UUID(int=1)]


def as_released(row):
    text = json.dumps(row, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")


def outcome(encode, row):
    try:
        return encode(row)
    except (TypeError, ValueError):
        return "refused"


def any_float(chance):
    return chance.choice(
        [
            struct.unpack("d", chance.randbytes(8))[0],
            chance.uniform(-1, 1) * 10 ** chance.randrange(-6, 18),
            round(chance.uniform(0, 1000), chance.randrange(6)),
            chance.randrange(2**53) / 2 ** chance.randrange(12),  # Two shortest spellings may be equally near.
            2.0 ** chance.randrange(-15, 55),
        ]
    )


def any_value(chance, depth):
    kind = chance.random()
    if kind < 0.2 and depth < 4:
        return any_object(chance, depth + 1)
    if kind < 0.3 and depth < 4:
        return [any_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind < 0.9:
        return chance.choice([any_float(chance), chance.choice(json_values.TEXTS), chance.getrandbits(70) - 2**69])
    return chance.choice(SCALARS if kind < 0.98 else REFUSED)


def any_object(chance, depth=0):
    names = (chance.choice(ODD_NAMES if chance.random() < 0.02 else NAMES) for _ in range(chance.randrange(4)))
    return {name: any_value(chance, depth) for name in names}


def test_seeded_rows_get_the_bytes_and_the_refusals_of_json():
    chance = random.Random(26)
    rows = [any_object(chance) for _ in range(20_000)] + [{"x": any_float(chance)} for _ in range(60_000)]
    rows += [{"x": value} for value in SCALARS + REFUSED] + [{name: 1} for name in NAMES + ODD_NAMES]
    expected = [outcome(as_released, row) for row in rows]
    assert 500 < expected.count("refused") < 5000
    for row, line in zip(rows, expected, strict=True):
        assert outcome(encode_object, row) == line


@pytest.mark.parametrize(
    ("row", "field"),
    [({1: 10, "1": 20}, "1"), ({"a": [{"null": 1, None: 2}]}, r"a\[0\]\.null"), ({True: 1, "true": 2}, "true")],
)
def test_two_names_that_json_would_make_one_are_refused(row, field):
    with pytest.raises(ValueError, match=f"field '{field}' is there twice"):
        encode_object(row)


def test_a_large_row_that_contains_itself_is_refused_in_little_memory():
    row = {"text": "x" * 100_000, "fields": dict.fromkeys(map(str, range(1000)))}
    row["rows"] = [row] * 1000
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match=r"contains itself, in field 'rows\[0\]'"):
            encode_object(row)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_value_may_be_in_a_row_twice():
    shared = [(1,)]
    assert encode_object({"a": shared, "b": shared}) == b'{"a":[[1]],"b":[[1]]}'
