"""The observation of an unbinned channel: its events, their weights and its blinded ranges.

These functions accept invalid documents too, and take time in proportion to the events.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import inf

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.values import Json, counted, describe, is_finite, length
from histlike.workspace.shapes import Events, Observable, Ranges, merged, without
from histlike.workspace.validate.faults import LARGEST, TOO_LARGE, Fault

PER_EVENT = ("events", "weights")
EVERYWHERE: Ranges = ((-inf, inf),)


def is_unbinned(observation: Json) -> bool:
    return type(observation) is dict and "events" in observation


def is_range(pair: Json) -> bool:
    return length(pair) == 2 and all(map(is_finite, pair)) and bool(pair[0] < pair[1])


def blinded_ranges(observation: Json) -> Ranges:
    """Return the ranges that an unbinned observation blinds. A malformed mark blinds all."""
    if (mark := observation.get("blind", False)) is False:
        return ()
    return merged(mark) if type(mark) is list and all(map(is_range, mark)) else EVERYWHERE


def numbers(values: Json) -> Floats:
    """Return a list as an array, with NaN for whatever is not a number that a double can hold."""
    values = values if type(values) is list else []
    if set(map(type, values)) <= {int, float}:
        with suppress(OverflowError):
            return np.fromiter(values, np.float64, len(values))
    return np.array([each if is_finite(each) else np.nan for each in values], np.float64)


def outside(values: Floats, ranges: Ranges) -> Mask:
    kept = ~np.isnan(values)
    for low, high in ranges:
        kept &= (values < low) | (values > high)
    return kept


def without_blinded_events(observation: Json) -> Json:
    """Return an unbinned observation with only the events, and weights, that may be seen."""
    kept = np.flatnonzero(outside(numbers(observation["events"]), blinded_ranges(observation)))
    lists = {key: observation[key] for key in PER_EVENT if type(observation.get(key)) is list}
    return observation | {
        key: [values[index] for index in kept[kept < len(values)].tolist()]
        for key, values in lists.items()
    }


def check_events(observation: Json, observable: Observable, faults: list[Fault]) -> Events:
    """Return the events that may be seen, and append the observation's faults to `faults`."""
    whole: Ranges = ((observable.low, observable.high),)
    hidden = blinded_ranges(observation)
    values = numbers(observation["events"])
    weights = numbers(observation["weights"]) if "weights" in observation else None
    faults += _mark_faults(observation.get("blind"), observable)
    faults += _value_faults(observation, values, weights, observable)
    if hidden:
        kept = outside(values, hidden)
        weights = weights[kept] if weights is not None and len(weights) == len(kept) else None
        values = values[kept]
    visible = tuple((float(low), float(high)) for low, high in without(whole, hidden))
    weights = None if weights is None else read_only(weights)
    return Events(read_only(values), weights, without(whole, visible), visible)


def _mark_faults(mark: Json, observable: Observable) -> Iterator[Fault]:
    for index, pair in enumerate(mark if type(mark) is list else ()):
        if length(pair) != 2 or not all(map(is_finite, pair)):
            continue  # which the schema reports
        if not is_range(pair):
            yield Fault(("blind", index), f"blinds the range {pair}. Give the lower end first.")
        elif pair[1] <= observable.low or pair[0] >= observable.high:
            yield Fault(
                ("blind", index),
                f"blinds the range {pair}, outside that of {observable.name!r}, "
                f"[{observable.low:g}, {observable.high:g}]. Give it in the observable's units.",
            )


def _value_faults(
    observation: Json, values: Floats, weights: Floats | None, observable: Observable
) -> Iterator[Fault]:
    """Yield a fault for each kind of bad value. Under blinding it gives no number and no place."""
    blinded = bool(blinded_ranges(observation))

    def found(key: str, bad: Mask, complaint: str) -> Iterator[Fault]:
        if not bad.any():
            return
        if blinded:
            yield Fault((key,), f"has {key} {complaint}")
            return
        first, count = int(bad.argmax()), int(bad.sum())
        others = f", and {count - 1:,} more {key}" if count > 1 else f", one of the {key}"
        value = describe(observation[key][first])
        yield Fault((key, first), f"has {value} as {key}[{first}]{others} {complaint}")

    finite = np.isfinite(values)
    yield from found("events", ~finite, "that are not finite numbers. Give one number per event.")
    yield from found(
        "events",
        finite & ((values < observable.low) | (values > observable.high)),
        f"outside the range of {observable.name!r}, [{observable.low:.12g}, "
        f"{observable.high:.12g}]. Leave them out, or widen the range.",
    )
    if weights is None or type(observation["weights"]) is not list:
        return
    yield from found(
        "weights", ~np.isfinite(weights), "that are not finite numbers. Give one number per event."
    )
    huge = np.isfinite(weights) & (np.abs(weights) > LARGEST)
    yield from found("weights", huge, f"above {LARGEST:g}, {TOO_LARGE}. Scale them down.")
    if len(weights) != len(values):
        sizes = f"{counted(len(weights), 'weight')} for {counted(len(values), 'event')}"
        sizes = "not as many weights as events" if blinded else sizes
        yield Fault(("weights",), f"has {sizes}. Give one weight per event.")
