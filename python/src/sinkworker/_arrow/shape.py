"""Gathers what the values at each place of the rows are like, and chooses a column that holds them all."""

import enum
import re

from . import columns
from .values import Fraction, Integer, Members, Value, Verbatim

MAX_DEPTH = 30
"""Arrow's C interface and Parquet's readers refuse types that are much deeper."""
MAX_FIELDS = 2000
"""Each field takes memory in every row, so an object whose names are data, such as IDs, cannot be a struct."""

_INT64_CHARACTERS = len(str(-(2**63)))
_SURROGATE = re.compile("[\ud800-\udfff]")
_FIELD_NAME = re.compile("[^\0\ud800-\udfff]+")


class Kind(enum.IntEnum):
    BOOLEAN = enum.auto()
    SHORT_INTEGER = enum.auto()  # A double holds it too.
    LONG_INTEGER = enum.auto()
    DOUBLE = enum.auto()
    NOT_FINITE = enum.auto()  # One of protobuf's three texts.
    TEXT = enum.auto()
    LIST = enum.auto()
    OBJECT = enum.auto()
    OTHER = enum.auto()


class Shape:
    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._kinds: set[Kind] = set()
        self._item: Shape | None = None
        self._fields: dict[str, Shape] = {}

    def add(self, value: Value) -> None:
        if value is None or Kind.OTHER in self._kinds:
            return
        if isinstance(value, str | bool):
            self._kinds.add(_kind_of(value))
        elif self._depth == MAX_DEPTH:
            self._kinds.add(Kind.OTHER)
        elif isinstance(value, list):
            self._kinds.add(Kind.LIST)
            self._item = self._item or Shape(self._depth + 1)
            for item in value:
                self._item.add(item)
        else:
            self._kinds.add(Kind.OBJECT if self._add_members(value) else Kind.OTHER)

    def column(self) -> columns.Column:
        """Return the column for the values so far. It does not change with later ones, so threads may share it."""
        kinds = self._kinds
        if not kinds:
            return columns.Null()
        if kinds == {Kind.BOOLEAN}:
            return columns.Boolean()
        if kinds <= {Kind.SHORT_INTEGER, Kind.LONG_INTEGER}:
            return columns.Integer(has_long=Kind.LONG_INTEGER in kinds)
        if kinds <= {Kind.TEXT, Kind.NOT_FINITE}:
            return columns.Text(has_words=Kind.TEXT in kinds)
        if kinds <= {Kind.SHORT_INTEGER, Kind.DOUBLE, Kind.NOT_FINITE}:
            return columns.Double()
        if kinds == {Kind.LIST} and self._item:
            return columns.List(self._item.column())
        if kinds == {Kind.OBJECT}:
            if not self._fields:
                return columns.Json()  # Parquet has no struct without fields, and a later row may bring one.
            struct = columns.Struct(self._columns())
            if struct.width <= MAX_FIELDS and len({name.lower() for name in self._fields}) == len(self._fields):
                return struct
        # No later value can change that, so forget what is inside.
        self._kinds, self._item, self._fields = {Kind.OTHER}, None, {}
        return columns.Json()

    def _add_members(self, members: Members) -> bool:
        """Add those that can be fields, and report whether all can."""
        added = set()
        for name, value in members:
            if name not in self._fields and len(self._fields) < MAX_FIELDS and _FIELD_NAME.fullmatch(name):
                self._fields[name] = Shape(self._depth + 1)
            if name in self._fields and name not in added:
                self._fields[name].add(value)
                added.add(name)
        return len(added) == len(members)

    def _columns(self) -> dict[str, columns.Column]:
        return {name: shape.column() for name, shape in self._fields.items()}


class RowShape(Shape):
    def __init__(self) -> None:
        super().__init__(0)
        self._has_rest = False

    def add_row(self, row: Members) -> None:
        if not self._add_members(row):
            self._has_rest = True

    def table(self) -> columns.Table:
        return columns.Table(self._columns(), self._has_rest)


def _kind_of(value: str | bool) -> Kind:
    match value:
        case bool():
            return Kind.BOOLEAN
        case Integer() if len(value) <= _INT64_CHARACTERS and -(2**63) <= int(value) < 2**63:
            return Kind.SHORT_INTEGER if abs(int(value)) <= columns.MAX_SHORT else Kind.LONG_INTEGER
        case Fraction() if columns.fits_double(value):
            return Kind.DOUBLE
        case Verbatim():
            return Kind.OTHER
    if value in columns.NOT_FINITE:
        return Kind.NOT_FINITE
    return Kind.OTHER if _SURROGATE.search(value) else Kind.TEXT
