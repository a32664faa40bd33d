"""JSON values as Python holds them: copying, walking and describing."""

import gc
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np

Json = Any  # a value of unknown shape, until the schema has passed it
JsonPath = tuple[str | int, ...]  # the keys and indices that lead from a document to a value

_SCALARS = frozenset({str, float, int, bool, type(None)})
_RARELY = 1_000_000  # new objects between two garbage collections


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Delay garbage collection while a document is built, which has no cycles to find.

    Otherwise the collector's passes over a growing document make the time superlinear.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _RARELY))
    try:
        yield
    finally:
        if before[0] < _RARELY:  # Otherwise an outer call, or another thread, restores it.
            gc.set_threshold(*before)


def plain(value: Any) -> Json:
    """Return a deep copy made of dicts, lists and built-in scalars.

    What has no JSON form is left in place, for the schema to report.

    >>> plain({"data": np.array([1.0, 2.5]), "bounds": ((0, np.int64(5)),)})
    {'data': [1.0, 2.5], 'bounds': [[0, 5]]}
    """
    # Scalars are most of a document, so they are not worth a call each.
    if type(value) is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) not in _SCALARS:
                copy[key] = plain(item)
        return copy
    if type(value) is list:
        for item in value:
            if type(item) not in _SCALARS:
                return [plain(item) for item in value]
        return value.copy()
    return value if type(value) in _SCALARS else _converted(value)


def _converted(value: Any) -> Json:
    if isinstance(value, Mapping):
        return plain(dict(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.floating):
        return float(value)
    if hasattr(value, "__array__"):
        items = np.asanyarray(value).tolist()
        return plain(items) if isinstance(items, list) else items
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return plain(list(value))
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, Real | Decimal) else value


def pointer(place: JsonPath) -> str:
    """Return the JSON pointer (RFC 6901) to a place.

    >>> pointer(("channels", 0, "a/b"))
    '/channels/0/a~1b'
    """
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in place)


def member(value: Json, key: str) -> Json:
    """Return `value[key]`, or None if it is missing or `value` is no object."""
    return value.get(key) if type(value) is dict else None


def named(value: Json, key: str) -> Iterator[tuple[int, str, Json]]:
    """Yield the index, name and entry of each named object in the list `value[key]`.

    Anything else is skipped, so that checks go on past what the schema has already reported.
    """
    entries = member(value, key)
    if type(entries) is list:
        for index, entry in enumerate(entries):
            if type(entry) is dict and type(name := entry.get("name")) is str:
                yield index, name, entry


def length(value: Json) -> int:
    """Return the length of a list, and 0 for anything else."""
    return len(value) if type(value) is list else 0


def is_finite(value: Json) -> bool:
    """Tell whether a value is a number that a double can hold."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def describe(value: Json) -> str:
    """Return a few words that show a value in a message, whatever its size.

    >>> describe([1, 2]), describe("3.5"), describe(True), describe(float("nan"))
    ('a list of 2 values', "the string '3.5'", 'true', 'NaN')
    """
    if value is None or type(value) is bool:
        return "null" if value is None else str(value).lower()
    if is_finite(value):
        return repr(value) if abs(value) < 1e16 else f"{value:g}"
    if type(value) is float and math.isnan(value):
        return "NaN"
    if type(value) in (int, float):
        return "an infinite or too large number"
    if type(value) is str:
        return f"the string {value[:40]!r}" + ("..." if len(value) > 40 else "")
    if type(value) is list:
        return f"a list of {counted(len(value), 'value')}" if value else "an empty list"
    return "an object" if type(value) is dict else f"a Python {type(value).__name__}"


def counted(count: int, noun: str) -> str:
    """Return a number and its noun, such as '1 bin' or '3 bins'."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def one_or_many(given: str | Iterable[str]) -> list[str]:
    """Return names as a list. A lone string is one name, and not its letters.

    >>> one_or_many("SR"), one_or_many(("SR", "CR"))
    (['SR'], ['SR', 'CR'])
    """
    return [given] if isinstance(given, str) else list(given)


def unused_name(name: str, taken: Callable[[str], bool]) -> str:
    """Return the name or, if it is taken, the first free one of name_2, name_3 and so on."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(each for each in candidates if not taken(each))
