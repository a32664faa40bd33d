"""Parametric shapes, their observable, and the events of an unbinned channel, as typed records."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.values import Json, JsonPath, member, named
from histlike.workspace.formula import Formula, parse

Argument: TypeAlias = float | Formula
Ranges: TypeAlias = tuple[tuple[float, float], ...]  # disjoint, and in rising order

DEFAULT_PENALTY = 1.0  # Dauncey, Kenzie, Wardle and Davies, arXiv:1408.6865


class ShapeType(NamedTuple):
    """The keys that a type of shape has, besides "type"."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


TAILS = (("alpha_left", "n_left"), ("alpha_right", "n_right"))
SHAPE_TYPES: Mapping[str, ShapeType] = MappingProxyType(
    {
        "gaussian": ShapeType(("mean", "sigma")),
        "exponential": ShapeType(("slope",)),
        "power": ShapeType(("exponent",)),
        "crystal_ball": ShapeType(("mean", "sigma"), (*TAILS[0], *TAILS[1])),
        "voigtian": ShapeType(("mean", "width", "sigma")),
        "bernstein": ShapeType(("coefficients",)),
        "chebyshev": ShapeType(("coefficients",)),
        "formula": ShapeType(("density",)),
        "sum": ShapeType(("shapes", "fractions")),
        "envelope": ShapeType(("shapes",), ("penalty",)),
    }
)
POSITIVE_ARGUMENTS = ("sigma", *TAILS[0], *TAILS[1])
SCALAR_ARGUMENTS = ("mean", "width", "slope", "exponent", *POSITIVE_ARGUMENTS)


@dataclass(frozen=True, slots=True, eq=False)
class Observable:
    """The variable that a channel's shapes are densities in."""

    name: str
    edges: Floats  # if unbinned, the ends of the whole range and of the blinded ones
    binned: bool

    @property
    def low(self) -> float:
        return float(self.edges[0])

    @property
    def high(self) -> float:
        return float(self.edges[-1])


@dataclass(frozen=True, slots=True, eq=False)
class Events:
    """The data of an unbinned channel. The events in the blinded ranges are not among them."""

    values: Floats
    weights: Floats | None
    blind: Ranges  # each with both its ends
    visible: Ranges  # the rest of the observable's range

    @property
    def edges(self) -> Floats:
        """The ends of all the ranges. An unbinned channel counts each stretch between as a bin."""
        return read_only(np.unique([*self.blind, *self.visible]))

    @property
    def blinded_stretches(self) -> tuple[int, ...]:
        return tuple(np.searchsorted(self.edges, [low for low, _ in self.blind]).tolist())

    @property
    def totals(self) -> Floats:
        """The number of events in each stretch, or the sum of their weights."""
        stretch = np.searchsorted(self.edges[1:-1], self.values)
        return np.bincount(stretch, self.weights, len(self.edges) - 1).astype(np.float64)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Shape:
    """A density in an observable, before it is normalised."""

    type: str
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    coefficients: tuple[Argument, ...] = ()
    density: Formula | None = None  # the only formula in which the observable appears
    parts: Mapping[str, "Shape"] = field(default_factory=dict)  # sorted by name
    fractions: Mapping[str, Argument] = field(default_factory=dict)  # of every part of a sum
    penalty: float = DEFAULT_PENALTY  # on −2 ln L, for each free parameter of an envelope's choice
    names: tuple[str, ...] = ()  # the parameters and expressions that it or its parts read

    def terms(self) -> list[tuple[Argument, "Shape"]]:
        """Return the shapes that a sum adds up, each with its share, through any nested sums."""
        if self.type != "sum":
            return [(1.0, self)]
        return [
            (_product(self.fractions[name], share), term)
            for name, part in self.parts.items()
            for share, term in part.terms()
        ]


def choice_name(channel: str, sample: str) -> str:
    """Return the name of the parameter that counts an envelope's choices, from 0."""
    return f"{channel}_{sample}_choice"


def argument_of(source: float | str) -> Argument:
    """Return a number or a formula's text as an argument, which is a number if it is constant."""
    if not isinstance(source, str):
        return float(source)
    formula = parse(source)
    is_number = not formula.names and np.isfinite(formula.evaluate({}))
    return float(formula.evaluate({})) if is_number else formula


def text_of(argument: Argument) -> str:
    """Return an argument as text that can stand for a factor in a formula."""
    if isinstance(argument, Formula) and len(argument.nodes) == 1:
        return argument.text
    return f"({argument.text if isinstance(argument, Formula) else repr(argument)})"


def _product(first: Argument, second: Argument) -> Argument:
    return first if second == 1.0 else argument_of(f"{text_of(first)} * {text_of(second)}")


def shape_of(source: Json, observable: str) -> Shape:
    """Return the record of a valid shape.

    >>> core, tail = {"type": "exponential", "slope": "a"}, {"type": "power", "exponent": -2}
    >>> both = {"type": "sum", "shapes": {"core": core, "tail": tail}, "fractions": {"core": "f"}}
    >>> shape_of(both, "m").names, shape_of(both, "m").fractions["tail"].text
    (('f', 'a'), '1 - f')
    """
    parts = {n: shape_of(each, observable) for n, each in sorted(source.get("shapes", {}).items())}
    fractions = {name: argument_of(each) for name, each in source.get("fractions", {}).items()}
    if source["type"] == "sum":
        rest = argument_of(" - ".join(["1", *(text_of(fractions[n]) for n in sorted(fractions))]))
        fractions = {name: fractions.get(name, rest) for name in parts}
    names = (name for _, text in formulas_in(source) for name in parse(text).names)
    return Shape(
        type=source["type"],
        arguments={key: argument_of(source[key]) for key in SCALAR_ARGUMENTS if key in source},
        coefficients=tuple(map(argument_of, source.get("coefficients", ()))),
        density=parse(source["density"]) if "density" in source else None,
        parts=parts,
        fractions=fractions,
        penalty=float(source.get("penalty", DEFAULT_PENALTY)),
        names=tuple(name for name in dict.fromkeys(names) if name != observable),
    )


def formulas_in(shape: Json) -> Iterator[tuple[JsonPath, str]]:
    """Yield the path and the text of each formula in a shape's JSON, which may be malformed."""

    def texts(path: JsonPath, value: Json) -> Iterator[tuple[JsonPath, str]]:
        if type(value) is str:
            yield path, value
        elif type(value) in (list, dict) and len(path) == 1:
            for key in sorted(value, key=str) if type(value) is dict else range(len(value)):
                yield from texts((*path, key), value[key])

    for key in (*SCALAR_ARGUMENTS, "coefficients", "density", "fractions"):
        yield from texts((key,), member(shape, key))
    for name, part in parts_in(shape):
        yield from ((("shapes", name, *path), text) for path, text in formulas_in(part))


def parts_in(shape: Json) -> list[tuple[str, Json]]:
    """Return the parts of a sum's or an envelope's JSON, sorted by name."""
    parts = member(shape, "shapes")
    return sorted(parts.items(), key=lambda item: str(item[0])) if type(parts) is dict else []


def with_formulas(shape: Json, change: Callable[[str], str]) -> Json:
    """Return the JSON of a valid shape with `change` applied to the text of each formula."""

    def replaced(value: Json, path: JsonPath, text: str) -> Json:
        if not path:
            return text
        copy = value.copy()
        copy[path[0]] = replaced(value[path[0]], path[1:], text)
        return copy

    for path, text in list(formulas_in(shape)):
        shape = replaced(shape, path, change(text))
    return shape


def shapes_in(document: Json) -> Iterator[tuple[Json, Json]]:
    """Yield each sample of a document that has a shape, after its channel."""
    for _, _, channel in named(document, "channels"):
        if "observable" in channel:
            yield from ((channel, s) for _, _, s in named(channel, "samples") if "shape" in s)


def shape_inputs(document: Json) -> dict[str, None]:
    """Return the parameters and expressions that the shapes of a valid document read."""
    return dict.fromkeys(
        re.sub(r"\[\d+\]$", "", name)  # A label stands for its parameter.
        for channel, sample in shapes_in(document)
        for name in shape_of(sample["shape"], channel["observable"]["name"]).names
    )


def choices_in(document: Json) -> dict[str, tuple[str, str]]:
    """Return the channel and the sample of each envelope, by the name of its parameter."""
    places = (
        (c["name"], s["name"]) for c, s in shapes_in(document) if s["shape"]["type"] == "envelope"
    )
    return {choice_name(*place): place for place in places}


def merged(ranges: Iterable[Iterable[float]]) -> Ranges:
    """Return the union of some ranges.

    >>> merged([[5, 6], [1, 3], [2, 4]])
    ((1, 4), (5, 6))
    """
    union: list[tuple[float, float]] = []
    for low, high in sorted(map(tuple, ranges)):
        if union and low <= union[-1][1]:
            union[-1] = union[-1][0], max(high, union[-1][1])
        else:
            union.append((low, high))
    return tuple(union)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    """Return what is left of some ranges once others are cut out of them.

    >>> without(((0, 10),), ((2, 3), (8, 12)))
    ((0, 2), (3, 8))
    """
    for start, stop in removed:
        pieces = (((low, min(high, start)), (max(low, stop), high)) for low, high in ranges)
        ranges = tuple(piece for pair in pieces for piece in pair if piece[0] < piece[1])
    return ranges
