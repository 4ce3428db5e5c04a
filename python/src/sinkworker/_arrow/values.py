"""JSON values that lose nothing: no digit, and no member whose name is repeated."""

import json
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import TypeAlias

_SAFE_DEPTH = 100
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([]}])')


class Verbatim(str):
    """A value that is still in the JSON in which it was written."""


class Integer(Verbatim):
    pass


class Fraction(Verbatim):
    """A number with a point or an exponent."""


Members: TypeAlias = "tuple[tuple[str, Value], ...]"
"""An object."""
Value: TypeAlias = "bool | str | list[Value] | Members | None"


def parse_row(line: bytes) -> Members:
    """Parse a JSON object, or raise ValueError."""
    text = line.decode()
    may_be_deep = text.count("[") + text.count("{") > _SAFE_DEPTH
    row = _parse_deep(text) if may_be_deep else _DECODER.decode(text)
    if not isinstance(row, tuple):
        raise ValueError("it is another kind of value")  # noqa: TRY004
    return row


def _parse_deep(text: str) -> Value:
    """Leave the deepest values unparsed, since `json` has less room on the stack than a row may need."""
    kept, cut = [], []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1] and depth == _SAFE_DEPTH:
            kept.append(text[start : token.start()])
            start = token.start()
        depth += bool(token[1]) - bool(token[2])
        if token[2] and depth == _SAFE_DEPTH:
            cut.append(Verbatim(text[start : token.end()]))
            start = token.end()
    if depth:
        raise ValueError("its brackets do not pair up")
    # NaN is no JSON, so it can hold the place of each.
    places = iter(cut)
    row: Value = _decoder(lambda name: next(places, None) or _refuse(name)).decode("NaN".join([*kept, text[start:]]))
    return row


def _refuse(constant: str) -> Value:
    raise ValueError(f"it has {constant} without quotes")


def _decoder(parse_constant: Callable[[str], Value]) -> json.JSONDecoder:
    return json.JSONDecoder(
        object_pairs_hook=tuple, parse_int=Integer, parse_float=Fraction, parse_constant=parse_constant
    )


_DECODER = _decoder(_refuse)


def to_json(value: Value) -> str:
    match value:
        case Verbatim():
            return str(value)
        case list():
            return "[" + ",".join(map(to_json, value)) + "]"
        case tuple():
            return "{" + ",".join([f"{to_json(name)}:{to_json(item)}" for name, item in value]) + "}"
    # Half of a surrogate pair has no UTF-8, and this gives JSON's own escape for it.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def is_double(number: str) -> bool:
    """Report whether the nearest double is written with the same digits, zeros and exponent aside."""
    shortest = repr(float(number))
    try:
        return shortest == number or Decimal(shortest) == Decimal(number)
    except InvalidOperation:  # The exponent is past even Decimal's range.
        return False
