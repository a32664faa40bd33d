"""What the fitter must know of the parameters of shapes: discrete choices, and peaks' places."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.workspace.formula import OPERATORS, Formula, inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import Argument, Observable, Shape
from histlike.workspace.structure import Channel, Sample

_POINTS_PER_WIDTH, _MAX_POINTS, _POINTS_IF_UNKNOWN = 1.5, 400, 64


class Envelope(NamedTuple):
    """A discrete choice among shapes (Dauncey, Kenzie, Wardle and Davies, arXiv:1408.6865)."""

    position: int  # of the parameter whose value is the number of the choice
    names: tuple[str, ...]
    penalty: float  # on −2 ln L, for each free parameter of a choice
    parameters: tuple[list[int], ...]  # by choice: the positions of its free parameters

    @property
    def penalties(self) -> Floats:
        return np.array([self.penalty * len(each) for each in self.parameters])

    def choice(self, values: Floats) -> int:
        return min(max(round(values[self.position]), 0), len(self.names) - 1)


class Peak(NamedTuple):
    """A parameter that moves a peak, so that the likelihood may have a minimum at each excess."""

    position: int
    step: float  # in the parameter. A scan in such steps misses no excess.
    reach: float  # a change of the parameter that moves the peak across the whole range
    # To first order, the parameter that puts the peak at x is `origin` + `per_x`·x.
    origin: float = 0.0
    per_x: float = 1.0
    sigma: int = -1  # the position of its σ, if that is a parameter


class Width(NamedTuple):
    """A parameter of a peak's width or tails. Peaks of other widths may fit other fluctuations."""

    position: int
    places: tuple[int, ...]  # the positions of the parameters that move the peak; none for a tail


def sources(parameters: Parameters, names: Collection[str]) -> Mask:
    """Return the parameters that some names stand for, or depend on through formulas."""
    return parameters.mask(inputs_of(parameters.formulas, names) - parameters.formulas.keys())


def shaped(channels: Sequence[Channel]) -> Iterator[tuple[Channel, Sample, Shape]]:
    for channel in channels:
        if channel.observable is not None:
            yield from ((channel, each, each.shape) for each in channel.samples if each.shape)


def envelopes_of(
    channels: Sequence[Channel], parameters: Parameters, held: Sequence[int]
) -> Iterator[Envelope]:
    for _, sample, shape in shaped(channels):
        if sample.choice:
            free = ~(parameters.fixed | parameters.constrained)
            free[list(held)] = False
            own = (sources(parameters, part.names) & free for part in shape.parts.values())
            positions = tuple(np.flatnonzero(each).tolist() for each in own)
            index = parameters.index(sample.choice)
            yield Envelope(index, tuple(shape.parts), shape.penalty, positions)


def outside_envelopes(channels: Sequence[Channel], parameters: Parameters) -> Mask:
    """Return the parameters that act whichever choices are made."""
    names = {name for name, each in parameters.by_name.items() if each.is_modifier}
    names.update(*(shape.names for _, sample, shape in shaped(channels) if not sample.choice))
    return sources(parameters, names)


def peaks_of(channels: Sequence[Channel], parameters: Parameters) -> list[Peak]:
    peaks: dict[int, Peak] = {}
    for shape, observable, names in _peaked_shapes(channels):
        for j in _unconstrained(parameters, names):
            found = _peak(shape, parameters, j, np.ptp(observable.edges))
            peaks[j] = min(peaks.get(j, found), found)
    return list(peaks.values())


def widths_of(channels: Sequence[Channel], parameters: Parameters) -> list[Width]:
    widths: dict[int, Width] = {}
    for shape, _, names in _peaked_shapes(channels):
        places = tuple(_unconstrained(parameters, names))
        of_tails = (
            each for key, each in shape.arguments.items() if key.startswith(("alpha", "n_"))
        )
        tails = [name for each in of_tails if isinstance(each, Formula) for name in each.names]
        for j in sorted({*_unconstrained(parameters, shape.names)}.difference(places)):
            widths.setdefault(j, Width(j, () if j in _unconstrained(parameters, tails) else places))
    return list(widths.values())


def _peaked_shapes(
    channels: Sequence[Channel],
) -> Iterator[tuple[Shape, Observable, tuple[str, ...]]]:
    """Yield each shape that has a place, with its observable and the names that move it."""
    for channel, _, top in shaped(channels):
        observable = cast(Observable, channel.observable)
        for shape in _simple_shapes(top):
            if (mean := shape.arguments.get("mean")) is not None:
                yield shape, observable, mean.names if isinstance(mean, Formula) else ()
            elif shape.density and (names := _locations(shape.density, observable.name)):
                yield shape, observable, names


def _unconstrained(parameters: Parameters, names: Collection[str]) -> list[int]:
    found: list[int] = np.flatnonzero(sources(parameters, names) & ~parameters.constrained).tolist()
    return found


def scan_points(peak: Peak, lower: float, upper: float) -> Floats:
    """Return the values at which to try a peak's parameter, between finite bounds."""
    count = (upper - lower) / peak.step if peak.step < np.inf else _POINTS_IF_UNKNOWN
    return np.linspace(lower, upper, 2 + int(min(count, _MAX_POINTS)))


def _simple_shapes(shape: Shape) -> list[Shape]:
    return [each for part in shape.parts.values() for each in _simple_shapes(part)] or [shape]


def _peak(shape: Shape, parameters: Parameters, j: int, span: float) -> Peak:
    """Return how a parameter moves a peak at the start, in a range of the width `span`."""
    unknown = Peak(j, np.inf, max(span, abs(parameters.init[j])))
    if "mean" not in shape.arguments:
        return unknown
    shift = 1e-6 * (abs(parameters.init[j]) + 1e-3)
    points = np.array([parameters.init, parameters.init])
    points[1, j] += shift
    points = parameters.with_derived(points)

    def values(argument: Argument) -> Floats:
        if isinstance(argument, Formula):
            argument = argument.evaluate(
                {n: points[:, parameters.index(n)] for n in argument.names}
            )
        return np.broadcast_to(argument, 2)

    width = values(shape.arguments["sigma"])[0] + values(shape.arguments.get("width", 0.0))[0] / 2
    means = values(shape.arguments["mean"])
    if not abs(moved := means[1] - means[0]) > 0:
        return unknown
    per_x = float(shift / moved)
    step, origin = width / _POINTS_PER_WIDTH * abs(per_x), parameters.init[j] - per_x * means[0]
    sigma = shape.arguments["sigma"]
    at = (
        parameters.index(sigma.names[0])
        if isinstance(sigma, Formula) and len(sigma.nodes) == 1
        else -1
    )
    return Peak(j, float(step), float(span * abs(per_x)), float(origin), per_x, at)


def _locations(density: Formula, observable: str) -> tuple[str, ...]:
    """Return the names that a formula subtracts from a function of x alone, as M in m² − M²."""
    stack, found = list[set[str]](), set[str]()
    for operation, _, name, _ in density.nodes:
        if operation in ("number", "name"):
            stack.append({name} if operation == "name" else set())
        elif operation in OPERATORS:
            a, b = stack[-2:]
            if operation == "-" and {observable} in (a, b) and observable not in a & b:
                found |= a | b
            stack[-2:] = [a | b]
    return tuple(found - {observable})
