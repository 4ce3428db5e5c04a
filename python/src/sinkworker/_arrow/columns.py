"""The kinds of column, each with its two ways from JSON: from pyarrow's parser, and from a value of `json`."""

import sys
from collections.abc import Iterable
from typing import Any, TypedDict

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from .values import Members, Value, is_double, to_json

MAX_SHORT = 2**53
"""Up to here, a double holds every integer."""
NOT_FINITE = {"NaN": 1.0101e-307, "Infinity": 2.0202e-307, "-Infinity": 3.0303e-307}
"""Protobuf's words, each with a number that stands in for it in the parser. A row's own such number is JSON text."""

_STAND_INS = pa.array(NOT_FINITE.values())
_NOT_FINITE_NUMBERS = pa.array(map(float, NOT_FINITE))
_KEPT_DIGITS = pa.scalar(sys.float_info.dig, pa.int32())
_TINY = pa.scalar(1e-300)
"""Below this are the stand-ins, and the doubles that keep fewer digits."""


class MisfitError(Exception):
    """Some rows have more than pyarrow's parser can be trusted with, or than the columns were chosen for."""


class Column:
    type: pa.DataType
    parsed_as: pa.DataType
    """What pyarrow's parser is told to expect. It refuses all else, and a repeated name."""
    doubles: object = None
    """A type with which msgspec reads the doubles in here and skips the rest, if there are any."""
    width = 1

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.type)

    def from_parsed(self, array: pa.Array) -> pa.Array:
        return array

    def from_value(self, value: Any) -> object:
        """Convert a value that the column was chosen for, other than null, for `pyarrow.array`."""
        return value


class Boolean(Column):
    type = parsed_as = pa.bool_()


class Null(Column):
    type = pa.null()
    parsed_as = pa.bool_()  # The parser miscounts lists of its own null type.

    def from_parsed(self, array: pa.Array) -> pa.Array:
        _require(array.null_count == len(array))
        return pa.nulls(len(array))


class Integer(Column):
    type = parsed_as = pa.int64()

    def __init__(self, has_long: bool) -> None:
        self._has_long = has_long

    def from_parsed(self, array: pa.Array) -> pa.Array:
        _require(self._has_long or _magnitude(array) <= MAX_SHORT)
        return array

    def from_value(self, value: str) -> int:
        return int(value)


class Double(Column):
    type = parsed_as = pa.float64()
    doubles = Any

    def from_parsed(self, array: pa.Array) -> pa.Array:
        _require(_magnitude(array) < MAX_SHORT)  # Or it may be a rounded integer.
        return pc.coalesce(_NOT_FINITE_NUMBERS.take(pc.index_in(array, _STAND_INS)), array)

    def from_value(self, value: str) -> float:
        return float(value)


class Text(Column):
    type = parsed_as = pa.string()

    def __init__(self, has_words: bool) -> None:
        self._has_words = has_words

    def from_parsed(self, array: pa.Array) -> pa.Array:
        _require(self._has_words or set(array.unique().to_pylist()) <= {None, *NOT_FINITE})
        return array


class Json(Column):
    type = pa.string()
    parsed_as = pa.struct([])  # Protobuf's empty messages are common, and the parser can take them.

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.type, metadata={"encoding": "json"})

    def from_parsed(self, array: pa.Array) -> pa.Array:
        return pc.if_else(array.is_valid(), "{}", None)

    def from_value(self, value: Value) -> str:
        return to_json(value)


class List(Column):
    def __init__(self, item: Column) -> None:
        self._item = item
        self.type = pa.list_(item.field("element"))
        self.parsed_as = pa.list_(item.parsed_as)
        self.doubles = item.doubles and list[item.doubles] | None  # type: ignore[name-defined]
        self.width = item.width

    def from_parsed(self, array: pa.Array) -> pa.Array:
        items = self._item.from_parsed(array.values)
        return pa.ListArray.from_arrays(array.offsets, items, self.type, mask=array.is_null())

    def from_value(self, value: list[Value]) -> list[object]:
        return [None if item is None else self._item.from_value(item) for item in value]


class Struct(Column):
    def __init__(self, fields: dict[str, Column]) -> None:
        self._fields = fields
        self.type = pa.struct([column.field(name) for name, column in fields.items()])
        self.parsed_as = pa.struct({name: column.parsed_as for name, column in fields.items()})
        if doubles := {name: column.doubles for name, column in fields.items() if column.doubles}:
            self.doubles = TypedDict("Doubles", doubles, total=False) | None  # type: ignore[operator]
        self.width = 1 + sum(column.width for column in fields.values())

    def from_parsed(self, array: pa.Array) -> pa.Array:
        children = [column.from_parsed(array.field(name)) for name, column in self._fields.items()]
        return pa.StructArray.from_arrays(children, fields=list(self.type), mask=array.is_null())

    def from_value(self, value: Members) -> dict[str, object]:
        return {name: self._fields[name].from_value(item) for name, item in value if item is not None}


class Table:
    """The columns of whole rows. With `has_rest`, a last one has the members that can be in no other, as JSON."""

    def __init__(self, fields: dict[str, Column], has_rest: bool) -> None:
        self._fields = fields
        self._row = Struct(fields)
        self.has_rest = has_rest
        self.width = self._row.width
        self.own_fields: list[pa.Field] = list(self._row.type)

    def parse(self, lines: bytes, count: int) -> list[pa.Array]:
        """Convert `count` rows with pyarrow's parser, or raise MisfitError. It may round what `check` refuses."""
        try:
            parsed = self._read(lines)
        except MisfitError:
            _require(bool(self._row.doubles))
            for word, stand_in in NOT_FINITE.items():  # The parser refuses one that lands anywhere but in a double.
                lines = lines.replace(f'"{word}"'.encode(), repr(stand_in).encode())
            parsed = self._read(lines)
        _require(parsed.num_rows == count)
        arrays = [column.from_parsed(parsed[name].chunk(0)) for name, column in self._fields.items()]
        return [*arrays, pa.nulls(count, Json.type)] if self.has_rest else arrays

    def check(self, lines: bytes, count: int) -> None:
        """Raise MisfitError unless `parse` keeps all of these rows, to the last digit."""
        arrays = self.parse(lines, count)
        # Some releases of the parser take a line of null for a row.
        _require(any(array.null_count == 0 for array in arrays) or b"\nnull" not in lines)
        if not self._row.doubles:
            return
        numbers: list[str] = []
        try:
            msgspec.json.Decoder(self._row.doubles, float_hook=numbers.append).decode_lines(lines)
        except msgspec.DecodeError:
            raise MisfitError from None
        _require(all(map(fits_double, _doubtful(numbers))))

    def convert(self, rows: Iterable[Members]) -> list[pa.Array]:
        """Convert any rows that the columns were chosen for."""
        converted, rests = [], []
        for row in rows:
            placed: dict[str, Value] = {}
            rest = []
            for name, value in row:
                if name in self._fields and name not in placed:
                    placed[name] = value
                else:
                    rest.append((name, value))
            converted.append(self._row.from_value(tuple(placed.items())))
            rests.append(to_json(tuple(rest)) if rest else None)
        arrays: list[pa.Array] = pa.array(converted, self._row.type).flatten()
        return [*arrays, pa.array(rests, Json.type)] if self.has_rest else arrays

    def _read(self, lines: bytes) -> pa.Table:
        _require(lines.startswith(b"{"))  # Some releases of the parser crash if the first line is null.
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
        schema = pa.schema(self._row.parsed_as)
        parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        try:
            parsed = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
            parsed.validate(full=True)
        except (pa.ArrowInvalid, UnicodeDecodeError):  # The second is from a message that quotes part of a character.
            raise MisfitError from None
        return parsed


def fits_double(number: str) -> bool:
    return is_double(number) and float(number) not in NOT_FINITE.values()


def _doubtful(numbers: list[str]) -> list[str]:
    """Leave out finite numbers that surely fit a double: short ones, and those that are written as Arrow would."""
    texts = pa.array(numbers, pa.string())
    tiny = texts.filter(pc.less(pc.abs(texts.cast(pa.float64())), _TINY))
    long = texts.filter(pc.greater(pc.binary_length(texts), _KEPT_DIGITS))
    respelled = long.filter(pc.not_equal(long, long.cast(pa.float64()).cast(pa.string())))
    doubtful: list[str] = pa.concat_arrays([tiny, respelled]).unique().to_pylist()
    return doubtful


def _magnitude(numbers: pa.Array) -> float:
    return max(abs(bound or 0) for bound in pc.min_max(numbers).as_py().values())


def _require(fits: bool) -> None:
    if not fits:
        raise MisfitError
