"""What `diff` compares of shapes and events."""

from collections.abc import Iterator

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.workspace.events import outside
from histlike.workspace.formula import Formula
from histlike.workspace.shapes import Argument, Events, Observable, Shape


def observable_json(observable: Observable | None) -> Json:
    if observable is None:
        return None
    edges = {"edges": observable.edges.tolist()}
    ends = {"range": [observable.low, observable.high]}
    return {"name": observable.name} | (edges if observable.binned else ends)


def _entries(shape: Shape, prefix: str = "") -> Iterator[tuple[str, str | Argument]]:
    yield f"{prefix}type", shape.type
    yield from ((prefix + key, value) for key, value in shape.arguments.items())
    yield from ((f"{prefix}coefficients[{k}]", c) for k, c in enumerate(shape.coefficients))
    yield from ((f"{prefix}fractions[{name!r}]", f) for name, f in shape.fractions.items())
    if shape.density:
        yield f"{prefix}density", shape.density
    if shape.type == "envelope":
        yield f"{prefix}penalty", shape.penalty
    for name, part in shape.parts.items():
        yield from _entries(part, f"{prefix}{name}: ")


def differing_arguments(a: Shape | None, b: Shape | None) -> tuple[Json, Json]:
    """Return the arguments in which two shapes differ in meaning, or None for no shape."""

    def meaning(value: object) -> object:
        return value.meaning if isinstance(value, Formula) else value

    old, new = (dict(_entries(each)) if each else {} for each in (a, b))
    keys = {key for key in old | new if meaning(old.get(key)) != meaning(new.get(key))}
    keys = {"type"} if a and b and a.type != b.type else keys
    first, second = (
        {k: v.text if isinstance(v, Formula) else v for k, v in each.items() if k in keys}
        for each in (old, new)
    )
    return (first if a else None), (second if b else None)


def differing_events(a: Events, b: Events) -> tuple[Json, Json]:
    """Return how the events that neither side blinds differ, whatever their order.

    That is their number or, if that agrees, the value and the weight that differ most.
    """
    old, new = (_sorted_rows(each, a, b) for each in (a, b))
    if old.shape != new.shape or not old.size:
        return {"count": old.shape[1]}, {"count": new.shape[1]}
    change = np.abs(old - new) / np.maximum(np.maximum(np.abs(old), np.abs(new)), 1e-300)
    worst = change.argmax(axis=1)
    first, second = (
        {"event": float(rows[0, worst[0]]), "weight": float(rows[1, worst[1]])}
        for rows in (old, new)
    )
    return first, second


def _sorted_rows(events: Events, a: Events, b: Events) -> Floats:
    weights = np.ones(len(events.values)) if events.weights is None else events.weights
    rows = np.array([events.values, weights])[:, outside(events.values, a.blind + b.blind)]
    return rows[:, np.lexsort(rows[::-1])]
