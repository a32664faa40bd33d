"""Checking the numbers of shapes under a measurement's starts and bounds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import listing
from histlike.workspace.densities import (
    NoIntegralError,
    Values,
    near_features,
    normalisation,
    shares,
    unnormalised,
    value_of,
)
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import POSITIVE_ARGUMENTS, Argument, Observable, Shape
from histlike.workspace.structure import Channel, Sample
from histlike.workspace.validate.faults import Fault, within

_GRID = 4097  # points of the range at which a density's sign is tested
_ROUNDING = 1e-12  # of a density relative to its maximum, or of a fraction
_FAR = 100  # An infinite bound is replaced with one this many times the start, or 1, away.
_MAX_CORNERS = 1024
_SCAN = np.linspace(-1, 1, 129)
_ZOOMS = 10  # Each narrows a scan 64 times, so that the last has the precision of a double.


def starts_of(shape: Shape, parameters: Parameters) -> dict[str, float]:
    return {name: float(parameters.init[parameters.index(name)]) for name in shape.names}


def with_nominal_yields(channel: Channel, parameters: Parameters) -> Channel:
    """Return a channel in which each shape is spread over the bins as it is at the starts."""
    if not (observable := channel.observable) or channel.n_bins == 1:
        return channel

    def spread(sample: Sample) -> Sample:
        if not (shape := sample.shape):
            return sample
        parts = shares(shape, observable, observable.edges, starts_of(shape, parameters))
        return replace(sample, nominal=read_only(sample.total * parts))

    return replace(channel, samples=tuple(map(spread, channel.samples)))


def value_faults(shape: Shape, observable: Observable, parameters: Parameters) -> Iterator[Fault]:
    """Yield the faults of a shape's arguments, or else those of its density at the starts."""
    starts = starts_of(shape, parameters)
    for name, part in shape.parts.items():
        yield from within(("shapes", name), value_faults(part, observable, parameters))
    for name, fraction in shape.fractions.items():
        if not -_ROUNDING <= (value := value_of(fraction, starts)) <= 1 + _ROUNDING:
            yield Fault(
                ("fractions",),
                f"starts with {value:g} as the fraction of {name!r}. Give fractions that start "
                "between 0 and 1, and add up to no more than 1.",
            )
            return
    if not shape.parts:
        faults = list(_argument_faults(shape, parameters, starts))
        yield from faults or _density_faults(shape, observable, starts)


def _argument_faults(shape: Shape, parameters: Parameters, starts: Values) -> Iterator[Fault]:
    for key, argument in shape.arguments.items():
        if not np.isfinite(value_of(argument, starts)):
            yield Fault((key,), f"has a formula for {key} that is not finite at the starts.")
        elif key in (*POSITIVE_ARGUMENTS, "width"):
            least, where = lowest(argument, parameters)
            if not (least >= 0 if key == "width" else least > 0):
                yield Fault((key,), _too_low(key, least, where))


def _too_low(key: str, least: float, where: Mapping[str, float]) -> str:
    need = "0 or more" if key == "width" else "positive"
    value = "no value" if np.isnan(least) else f"{least:.3g}"
    if not where:
        return f"has {value} as {key}, which must be {need}."
    point = ", ".join(f"{name} = {at:.6g}" for name, at in where.items())
    return (
        f"has a formula for {key} that reaches {value} at {point}, but must stay {need}. Narrow "
        f"the bounds of {listing(where)}, or use a form that cannot get there, such as 2 * 1.1**t."
    )


def lowest(argument: Argument, parameters: Parameters) -> tuple[float, dict[str, float]]:
    """Search the bounds for an argument's least value. Return it, and the free parameters there.

    A point where the formula is undefined counts as the lowest. The search starts from the best
    corner, and then scans one parameter at a time, ever more finely.
    """
    if not isinstance(argument, Formula):
        return argument, {}
    needed = inputs_of(parameters.formulas, argument.names)
    index = {name: parameters.index(name) for name in sorted(needed)}
    free = [name for name, at in index.items() if not parameters.fixed[at]]
    at = [index[name] for name in free]
    start = parameters.init[at]
    far = _FAR * np.maximum(np.abs(start), 1)
    lower = np.where(np.isinf(parameters.lower[at]), start - far, parameters.lower[at])
    upper = np.where(np.isinf(parameters.upper[at]), start + far, parameters.upper[at])

    def best(points: Floats) -> tuple[float, Floats]:
        values = {name: parameters.init[position] for name, position in index.items()}
        values |= dict(zip(free, points.T, strict=True))
        for name, formula in parameters.formulas.items():
            if name in needed:
                values[name] = formula.evaluate(values)
        found = np.broadcast_to(argument.evaluate(values), len(points))
        return float(found.min()), points[found.argmin()]

    corners = islice(product(*zip(lower, upper, strict=True)), _MAX_CORNERS)
    least, point = best(np.array([start, np.clip(0, lower, upper), *corners]))
    is_parameter = len(argument.nodes) == len(needed) == 1
    for axis in () if is_parameter else range(len(free)):
        reach = upper[axis] / 2 - lower[axis] / 2
        for zoom in range(_ZOOMS):
            points = np.tile(point, (len(_SCAN) + 1, 1))
            centre = point[axis] if zoom else lower[axis] + reach
            points[1:, axis] = centre + reach * _SCAN / (len(_SCAN) // 2) ** zoom
            if least > 0:
                least, point = best(np.clip(points, lower, upper))
    return least, dict(zip(free, point.tolist(), strict=True))


def _density_faults(shape: Shape, observable: Observable, starts: Values) -> Iterator[Fault]:
    x = np.linspace(observable.low, observable.high, _GRID)
    x = np.union1d(x, near_features(shape, observable, starts))
    values = unnormalised(shape, observable, x, starts)
    remedy = f"Change the starts of {listing(starts)}" if starts else "Correct the shape"
    remedy += f", or the range of {observable.name!r}."

    def fault(complaint: str, at: float | None = None) -> Fault:
        place = "" if at is None else f" {observable.name} = {at:.6g}"
        return Fault(
            (), f"has a density that {complaint}{place}{' at the starts' * bool(starts)}. {remedy}"
        )

    # A formula may be undefined at an end of the range, and yet have a limit there.
    if np.isnan(values[1:-1]).any():
        yield fault("is undefined for", x[1:-1][np.isnan(values[1:-1]).argmax()])
    elif np.nanmin(values) < -_ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0):
        yield fault("is negative for", x[np.nanargmin(values)])
    else:
        try:
            if not normalisation(shape, observable, starts) > np.finfo(float).tiny:
                yield fault("is 0 throughout the range, and so cannot be normalised")
        except NoIntegralError as error:
            yield fault("is infinite or has no integral near", error.near)
