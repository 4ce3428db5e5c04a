"""Turns a row into a line of JSON, or says which of its fields cannot be.

The bytes are those that `json` writes, compactly and in UTF-8, and a rerun relies on their never changing. msgspec is
several times as fast, but it spells some floats otherwise, writes NaN as null, and takes dates, sets and more. So it
gets only the rows of which it is known to make the same bytes.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ._errors import TooLargeError

MAX_DEPTH = 1000
_PLAIN_DEPTH = 20
_NAMES_KEPT = 10_000
_SIMPLE = frozenset([str, int, bool, type(None)])
_CONTAINERS = frozenset([dict, list])

_string_names: set[object] = set()
_encode_plain = msgspec.json.Encoder().encode
_encode_checked = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":")
).encode


def encode_object(value: Mapping[str, object]) -> bytes:
    """Return one JSON object in UTF-8, without a newline."""
    if type(value) is not dict:
        if not isinstance(value, Mapping):
            raise TypeError(f"it is of type {type(value).__name__}; pass a dict")
        value = dict(value)
    if _is_plain(value, _PLAIN_DEPTH):
        try:
            return _encode_plain(value)
        except UnicodeEncodeError:
            pass
    _check_fields(value)
    try:
        text = _encode_checked(value)
    except RecursionError:
        raise TooLargeError("it is nested too deeply") from None
    # Half of a surrogate pair has no UTF-8, and this gives JSON's own escape for it.
    return text.encode("utf-8", "backslashreplace")


def _is_plain(container: Any, depth: int) -> bool:
    """Report whether a dict or a list holds only JSON's own types, and only floats that need no exponent."""
    if type(container) is dict:
        if not (_string_names.issuperset(container) or _note_names(container)):
            return False
        container = container.values()
    for value in container:
        if type(value) in _SIMPLE:
            continue
        if type(value) is float:
            if not (1e-4 <= value < 1e16 or value == 0.0 or -1e16 < value <= -1e-4):
                return False
        elif not (type(value) in _CONTAINERS and depth and _is_plain(value, depth - 1)):
            return False
    return True


def _note_names(container: dict[object, object]) -> bool:
    """Report whether all names are strings. Rows repeat them, and finding one again is quicker than asking."""
    if not all(isinstance(name, str) for name in container):
        return False
    if len(_string_names) > _NAMES_KEPT:
        _string_names.clear()
    _string_names.update(container)
    return True


def _check_fields(row: dict[str, object]) -> None:
    """Raise an error for the first field that JSON, or a worker, would not take."""
    path: list[str | int] = []
    # The containers that the path leads through, by their identities, each with the fields that it has left.
    open_containers = {id(row): _fields(row, path)}
    while open_containers:
        for step, value in next(reversed(open_containers.values())):
            if isinstance(value, (str, int)) or value is None or (isinstance(value, float) and math.isfinite(value)):
                continue
            path.append(step)
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{_field(path)} is {value}, which JSON cannot hold; use None or a string")
            if not isinstance(value, (dict, list, tuple)):
                kind = type(value).__name__
                raise TypeError(f"{_field(path)} is of type {kind}, which JSON cannot hold; convert it first")
            if id(value) in open_containers:
                raise TooLargeError(f"it contains itself, in {_field(path)}")
            if len(path) >= MAX_DEPTH:
                raise TooLargeError(f"{_field(path[:20])} is nested more than {MAX_DEPTH} levels deep")
            open_containers[id(value)] = _fields(value, path) if isinstance(value, dict) else enumerate(value)
            break
        else:
            open_containers.popitem()
            del path[-1:]


def _fields(container: dict[Any, object], path: list[str | int]) -> Iterator[tuple[str | int, object]]:
    """Return an object's fields, under the names that they will be written with."""
    fields = {}
    for key, value in container.items():
        name = json.dumps(key) if key is None or isinstance(key, (int, float)) else key
        if name in fields:
            raise ValueError(f"{_field([*path, name])} is there twice, since JSON's names are strings; rename one")
        fields[name] = value
    return iter(fields.items())


def _field(path: list[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"field {''.join(steps).removeprefix('.')!r}"


def about(subject: str, error: TypeError | ValueError) -> TypeError | ValueError:
    """Return the error with the name of what it is about in front."""
    return type(error)(f"{subject}: {error}")
