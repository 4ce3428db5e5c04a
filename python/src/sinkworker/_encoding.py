"""Turns a row into a line of JSON, or says which of its fields cannot be."""

import json
import math
from _json import make_encoder
from collections.abc import Mapping

from ._errors import TooLargeError

MAX_DEPTH = 1000

# The C encoder that json.dumps makes anew for each value, which takes a fifth of its time. It keeps no state.
_encode = make_encoder(
    markers=None,  # Without this check, which costs time on every row, a cycle ends in a RecursionError.
    default=json.JSONEncoder().default,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)


def encode_object(value: Mapping[str, object]) -> bytes:
    """Return one JSON object in UTF-8, without a newline."""
    if type(value) is not dict:
        if not isinstance(value, Mapping):
            raise TypeError(f"it is of type {type(value).__name__}; pass a dict")
        value = dict(value)
    try:
        text = "".join(_encode(value, 0))
    except RecursionError:
        raise TooLargeError("it contains itself, or is nested too deeply") from None
    except (TypeError, ValueError):
        _check_fields(value)
        raise
    if len(text) > 2 * MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH:
        _check_fields(value)
    # Half of a surrogate pair has no UTF-8, and this gives JSON's own escape for it.
    return text.encode("utf-8", "backslashreplace")


def _check_fields(row: Mapping[str, object]) -> None:
    """Raise an error for the first field that JSON, or a worker, would not take."""
    stack: list[tuple[str, object, int]] = [("", row, 1)]
    while stack:
        path, value, depth = stack.pop()
        if isinstance(value, dict):
            fields = [(f"{path}.{name}" if path else str(name), item) for name, item in value.items()]
        elif isinstance(value, list | tuple):
            fields = [(f"{path}[{index}]", item) for index, item in enumerate(value)]
        else:
            _check_scalar(path, value)
            continue
        if depth > MAX_DEPTH:
            raise TooLargeError(f"field {path[:80]!r} is nested more than {MAX_DEPTH} levels deep")
        stack.extend((name, item, depth + 1) for name, item in reversed(fields))


def _check_scalar(path: str, value: object) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"field {path!r} is {value}, which JSON cannot hold; use None or a string") from None
    if not isinstance(value, str | int | float | None):
        kind = type(value).__name__
        raise TypeError(f"field {path!r} is of type {kind}, which JSON cannot hold; convert it first") from None


def about(subject: str, error: TypeError | ValueError) -> TypeError | ValueError:
    """Return the error with the name of what it is about in front."""
    return type(error)(f"{subject}: {error}")
