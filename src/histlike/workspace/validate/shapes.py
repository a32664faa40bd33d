"""Validating the form of observables and shapes. `shape_values.py` checks their numbers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.errors import listing, suggestion
from histlike._util.values import Json, JsonPath, counted, is_finite, length, member, named
from histlike.workspace.events import is_unbinned
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.modifiers import ONE_BIN_TYPES, TYPES
from histlike.workspace.shapes import (
    SHAPE_TYPES,
    TAILS,
    Observable,
    choice_name,
    formulas_in,
    parts_in,
)
from histlike.workspace.validate.faults import Fault, within

_ON_THE_TOTAL = ("lumi", "normfactor", "normsys")
_ALL_KEYS = {key for kind in SHAPE_TYPES.values() for key in kind.required + kind.optional}


class ShapeFormulas(NamedTuple):
    """What the shapes of a document ask of each measurement."""

    formulas: Mapping[JsonPath, Formula]
    observables: Mapping[JsonPath, str]  # the name of that of each channel with shapes, by its path
    envelopes: Mapping[JsonPath, tuple[str, int]]  # each one's parameter and number of choices


def key_of(path: JsonPath) -> str:
    """Return the words for the end of a path into a shape, such as "coefficients[2]"."""
    if path[-2:-1] in (("coefficients",), ("fractions",)) and path[-3:-2] != ("shapes",):
        return f"{path[-2]}[{path[-1]!r}]"
    return str(path[-1])


def check_observable(channel: Json, faults: list[Fault]) -> Observable | None:
    """Return a channel's observable if it has a sound one. The faults' paths start at `channel`."""
    source = member(channel, "observable")
    if type(source) is not dict:
        return None
    keys = [key for key in ("range", "edges") if key in source]
    if len(keys) != 1:
        message = (
            f"has an observable with {'both' if keys else 'neither'} 'range' "
            f"{'and' if keys else 'nor'} 'edges'. Give 'range' for events, or 'edges' for bins."
        )
        faults.append(Fault(("observable",), message))
        return None
    name, edges = source.get("name"), source[keys[0]]
    if type(name) is not str or length(edges) < 2 or not all(map(is_finite, edges)):
        return None  # The schema reports these.
    if pair := next((pair for pair in pairwise(edges) if float(pair[0]) >= float(pair[1])), None):
        message = f"has {pair[1]:g} after {pair[0]:g} in its {keys[0]}. Give values that rise."
        faults.append(Fault(("observable", keys[0]), message))
        return None
    return Observable(name, read_only(np.array(edges, np.float64)), binned=keys == ["edges"])


def observation_faults(observation: Json, channel: Json) -> Iterator[Fault]:
    """Yield the faults of an observation that is binned where its channel is not, or vice versa."""
    ranged = member(member(channel, "observable"), "range") is not None
    if not is_unbinned(observation):
        if ranged:
            yield Fault(
                (),
                "has no 'events', but the observable of its channel has a 'range', so it is "
                "unbinned. Give 'events' in place of 'data', or the observable 'edges'.",
            )
        elif "weights" in observation:
            yield Fault(("weights",), "has 'weights' but no 'events'. Give both, or only 'data'.")
    elif not ranged:
        yield Fault(
            ("events",),
            "has 'events', but its channel is not unbinned. Give the channel an observable such "
            'as {"name": "m", "range": [105, 160]}, or give counts as \'data\'.',
        )
    else:
        for key in sorted(observation.keys() & ("data", "sigmas", "covariance")):
            yield Fault((key,), f"has both 'events' and {key!r}, which is for bins. Remove it.")


def sample_faults(channel: Json, observable: Observable | None) -> Iterator[Fault]:
    """Yield the faults of the samples that lack a shape, or have one that the channel forbids."""
    for index, _, sample in named(channel, "samples"):
        if "shape" not in sample:
            if observable and not observable.binned:
                message = "has no 'shape', which every sample of an unbinned channel needs."
                yield Fault(("samples", index), f"{message} Give one, or bin the channel.")
        elif "observable" not in channel:
            yield Fault(
                ("samples", index, "shape"),
                "has a shape, but the channel has no 'observable'. Give it one, such as "
                '{"name": "m", "range": [105, 160]} for events, or with "edges" for bins.',
            )
        elif observable:
            yield from within(("samples", index, "shape"), _use_faults(sample["shape"], observable))
        if observable and not observable.binned:
            yield from within(("samples", index), _unbinned_faults(sample))


def _unbinned_faults(sample: Json) -> Iterator[Fault]:
    for position, _, modifier in named(sample, "modifiers"):
        if str(kind := modifier.get("type")) in TYPES and kind not in _ON_THE_TOTAL:
            yield Fault(
                ("modifiers", position),
                "acts on bins, but the channel is unbinned. Scale the yield with a normsys or a "
                "normfactor, and vary the shape with a formula in its arguments.",
            )


def _use_faults(shape: Json, observable: Observable) -> Iterator[Fault]:
    if member(shape, "type") == "power" and observable.low <= 0:
        yield Fault(
            (),
            f"has a power of {observable.name!r}, whose range starts at {observable.low:g}. "
            "Start the range above 0, or shift the observable in a shape of the type 'formula'.",
        )
    for name, part in parts_in(shape):
        yield from within(("shapes", name), _use_faults(part, observable))


def shape_faults(sample: Json) -> Iterator[Fault]:
    """Yield the faults of a sample with a shape that the schema misses."""
    if length(sample.get("data")) > 1:
        yield Fault(
            ("data",),
            f"has a shape and {counted(len(sample['data']), 'value')} in data. Give one: the "
            "yield in the observable's whole range.",
        )
    for position, _, modifier in named(sample, "modifiers"):
        if modifier.get("type") in ONE_BIN_TYPES:
            message = "is for a template, but that sample has a shape. Use a staterror."
            yield Fault(("modifiers", position), message)
    yield from within(("shape",), _key_faults(sample["shape"], nested=False))
    for path, text in formulas_in(sample["shape"]):
        try:
            parse(text)
        except FormulaError as error:
            yield Fault(("shape", *path), f"has a formula for {key_of(path)} that {error}")


def _key_faults(shape: Json, nested: bool) -> Iterator[Fault]:
    if type(word := member(shape, "type")) is not str or word not in SHAPE_TYPES:
        return
    kind = SHAPE_TYPES[word]
    takes = f"That type takes {listing(kind.required + kind.optional)}."
    for key in kind.required:
        if key not in shape:
            yield Fault((), f"has a shape of the type {word!r} without {key!r}. {takes}")
    for key in sorted(_ALL_KEYS.intersection(shape).difference(*kind)):
        yield Fault((key,), f"has {key!r} in a shape of the type {word!r}. {takes}")
    if word == "crystal_ball":
        yield from _tail_faults(shape)
    if word == "bernstein" and shape.get("coefficients") == []:
        yield Fault(("coefficients",), "has a bernstein without coefficients. Give at least one.")
    if word == "sum" and type(shape.get("fractions")) is dict and parts_in(shape):
        yield from _fraction_faults(shape)
    if word == "envelope" and nested:
        yield Fault(
            (),
            "has an envelope inside another shape. Make the envelope the sample's own shape, "
            "with a whole shape, such as a sum, for each choice.",
        )
    for name, part in parts_in(shape):
        yield from within(("shapes", name), _key_faults(part, nested=True))


def _tail_faults(shape: Json) -> Iterator[Fault]:
    for alpha, n in TAILS:
        if (alpha in shape) != (n in shape):
            yield Fault((), f"has a crystal_ball with only one of {alpha!r} and {n!r}. Give both.")
    if not any(key in shape for keys in TAILS for key in keys):
        yield Fault(
            (),
            "has a crystal_ball without a tail. Give 'alpha_left' with 'n_left', 'alpha_right' "
            "with 'n_right', or all four.",
        )


def _fraction_faults(shape: Json) -> Iterator[Fault]:
    parts, fractions = [str(name) for name in shape["shapes"]], shape["fractions"]
    strangers = [name for name in fractions if name not in parts]
    for name in strangers:
        hint = suggestion(name, parts) or f" They are {listing(parts)}."
        message = f"has a fraction for {name!r}, which is none of the shapes of that sum.{hint}"
        yield Fault(("fractions",), message)
    if not strangers and len(fractions) != len(parts) - 1:
        yield Fault(
            ("fractions",),
            f"has {counted(len(fractions), 'fraction')} for a sum of "
            f"{counted(len(parts), 'shape')}. Give one for all but one, which takes the rest.",
        )


def shape_formulas(document: Json) -> ShapeFormulas:
    """Return those formulas of a document's shapes that can be parsed, in the channels' order."""
    formulas: dict[JsonPath, Formula] = {}
    observables: dict[JsonPath, str] = {}
    envelopes: dict[JsonPath, tuple[str, int]] = {}
    for index, _, channel in sorted(named(document, "channels"), key=lambda entry: entry[1]):
        if type(name := member(channel.get("observable"), "name")) is not str:
            continue
        for position, _, sample in sorted(named(channel, "samples"), key=lambda entry: entry[1]):
            if "shape" in sample:
                observables["channels", index] = name
            shape, place = sample.get("shape"), ("channels", index, "samples", position, "shape")
            if member(shape, "type") == "envelope":
                choice = choice_name(channel["name"], sample["name"])
                envelopes[place] = choice, len(parts_in(shape))
            for path, text in formulas_in(shape):
                with suppress(FormulaError):  # which `shape_faults` reports
                    formulas[*place, *path] = parse(text)
    return ShapeFormulas(formulas, observables, envelopes)


def choice_faults(entry: Json, n_choices: int) -> Iterator[Fault]:
    """Yield the faults of the settings of an envelope's parameter."""
    for key in sorted(entry.keys() - {"name", "inits", "bounds", "fixed"}, key=str):
        yield Fault((key,), f"sets {key!r}, which an envelope's choice cannot have. Remove it.")
    pairs = entry["bounds"] if length(entry.get("bounds")) else []
    for key, values in ("inits", entry.get("inits")), *(("bounds", pair) for pair in pairs):
        if length(values) and not all(is_finite(v) and v in range(n_choices) for v in values):
            yield Fault(
                (key,),
                f"has {values!r:.40} in {key}, but the envelope has {n_choices} choices. Give "
                f"whole numbers from 0 to {n_choices - 1}, which count them in alphabetical order.",
            )
