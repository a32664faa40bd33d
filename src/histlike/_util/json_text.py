"""Indented JSON. With an indent, the standard library gives up its C encoder before Python 3.14."""

import json
from functools import cache
from typing import Any

_STEP = "    "
_CONTAINERS = frozenset((dict, list, tuple))


def indented(value: Any, indent: str = "") -> str:
    """Return what `json.dumps` does with `indent=4, sort_keys=True, allow_nan=False`.

    >>> print(indented({"b": [1.5], "a": {}}))
    {
        "a": {},
        "b": [
            1.5
        ]
    }
    """
    inner = indent + _STEP
    encoder, is_dict = _encoder(inner), type(value) is dict
    if type(value) not in _CONTAINERS or not value:
        return encoder.encode(value)
    if _CONTAINERS.isdisjoint(map(type, value.values() if is_dict else value)):
        body = encoder.encode(value)[1:-1]
    elif is_dict:
        members = (f"{encoder.encode(str(k))}: {indented(value[k], inner)}" for k in sorted(value))
        body = encoder.item_separator.join(members)
    else:
        body = encoder.item_separator.join([indented(item, inner) for item in value])
    opening, closing = "{}" if is_dict else "[]"
    return f"{opening}\n{inner}{body}\n{indent}{closing}"


@cache
def _encoder(indent: str) -> json.JSONEncoder:
    """Return the encoder of a flat list or object whose members have this indent."""
    return json.JSONEncoder(sort_keys=True, allow_nan=False, separators=(f",\n{indent}", ": "))
