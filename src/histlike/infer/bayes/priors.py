"""The priors of the parameters that have no constraint."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, HistlikeError
from histlike.infer.bayes.chart import Reparametrization
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum

Shape = Literal["flat", "inverse-sqrt", "log-flat"]
POWERS: dict[Shape, float] = {"flat": 0.0, "inverse-sqrt": -0.5, "log-flat": -1.0}

_FAR = 1e3  # standard deviations
# Under a likelihood that levels off this far down, each factor of e holds 10⁻⁴ of the posterior.
_NEGLIGIBLE_PLATEAU = 9.0


@dataclass(frozen=True, slots=True)
class Prior:
    """A density between two bounds: constant, ∝ 1/√θ, or ∝ 1/θ."""

    shape: Shape
    lower: float
    upper: float


def with_bounds(problem: Problem, bounds: Mapping[str, tuple[float, float]]) -> Bounds:
    ranges = problem.bounds
    for name, (lower, upper) in bounds.items():
        for index in _free_components(problem, name):
            ranges = ranges.with_limits(index, lower, upper)
    return ranges


def stated_priors(
    problem: Problem, ranges: Bounds, shapes: Mapping[str, Shape]
) -> dict[str, Prior]:
    """Return the prior of every free parameter without a constraint, by label."""
    labels, constrained = problem.model.labels, problem.model.parameters.constrained
    chosen: dict[int, Shape] = dict.fromkeys(np.flatnonzero(ranges.free & ~constrained), "flat")
    for name, shape in shapes.items():
        for index in _free_components(problem, name):
            if constrained[index]:
                raise HistlikeError(
                    f"The prior of {name!r} is its constraint. Give priors only to parameters "
                    "that have none, such as a normfactor."
                )
            lower = ranges.lower[index]
            if (shape != "flat" and lower < 0) or (shape == "log-flat" and lower == 0):
                least = "above 0" if shape == "log-flat" else "of 0 or more"
                raise HistlikeError(
                    f"The {shape} prior of {name!r} cannot be normalised from {lower:g}. "
                    f"Give it a lower bound {least} with --bounds, or bounds=."
                )
            chosen[index] = shape
    return {
        labels[i]: Prior(shape, float(ranges.lower[i]), float(ranges.upper[i]))
        for i, shape in chosen.items()
    }


def powers(labels: tuple[str, ...], priors: Mapping[str, Prior]) -> Floats:
    return np.array([POWERS[priors[name].shape] if name in priors else 0.0 for name in labels])


def check_proper(problem: Problem, ranges: Bounds, best: Minimum, chart: Reparametrization) -> None:
    """Refuse a likelihood that levels off under a wide prior. Chains may never find that tail."""
    for i in np.flatnonzero(~problem.model.parameters.constrained[chart.free]):
        index, reach = int(chart.free[i]), _FAR * 2 * chart.softness[i]
        for value in (chart.centre[i] - reach, chart.centre[i] + reach):
            excess = math.inf
            if chart.lower[i] < value < chart.upper[i]:
                with suppress(FitError):
                    held = ranges.fix(index, value)
                    excess = (
                        problem.minimize(problem.data, held, best.values).delta_nll - best.delta_nll
                    )
            if excess < _NEGLIGIBLE_PLATEAU:
                raise HistlikeError(
                    f"The posterior is improper, or as wide as its prior: with "
                    f"{problem.model.labels[index]!r} as far out as {value:.3g}, −2 ln L is only "
                    f"{max(2 * excess, 0):.1f} above its minimum. Either it has no effect on the "
                    "fitted bins, or another parameter can cancel it. Give it a range with "
                    "--bounds, or bounds=, and quote that range with the result."
                )


def _free_components(problem: Problem, name: str) -> list[int]:
    components = problem.model.parameters.components(name)
    if free := [index for index in components if problem.bounds.free[index]]:
        return free
    raise HistlikeError(f"{name!r} is fixed, so it takes no prior or bounds. Free it, or omit it.")
