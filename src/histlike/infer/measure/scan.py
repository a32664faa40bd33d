"""The profile likelihood of one parameter, as a curve."""

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.progress import track
from histlike.infer.measure.interval import best_profile, search_bounds
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile, asimov_profile
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb

_REACH = 2.5  # how far a scan goes by default, in σ


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Curves:
    """t = −2Δln L on one dataset, at each of a scan's values; infinite where L is 0."""

    best: float
    total: Floats
    statistical: Floats  # with every other constrained parameter held at its best fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanResult(FittedResult):
    """The observed and the expected profile of one parameter, at each of `values`."""

    parameter: str
    values: Floats
    observed: Curves | None  # None with `asimov`
    expected: Curves  # on the pre-fit Asimov data


@verb
def scan(
    problem: Problem,
    parameter: str | None = None,
    *,
    between: tuple[float, float] | None = None,
    points: int = 41,
    **_: Unpack[FitKeywords],
) -> ScanResult:
    """Return t = −2Δln L along one parameter, minimised over the others.

    - `parameter` (or `poi`): any parameter or formula; by default the POI.
    - `between`: the range to scan; by default ±2.5σ.
    - `points`: the number of evenly spaced values.
    """
    problem, index = problem.with_poi(parameter)
    bounds = search_bounds(problem, index)
    expected = asimov_profile(problem, bounds, index, bounds.clip(problem.model.nominal))
    observed = None if problem.asimov else best_profile(problem, bounds, index)
    profiles = [expected] if observed is None else [observed, expected]
    values = np.linspace(*(_range(profiles) if between is None else between), points)
    curves = [_curves(problem, profile, values) for profile in profiles]
    return ScanResult(
        parameter=problem.model.labels[index],
        values=read_only(values),
        observed=None if observed is None else curves[0],
        expected=curves[-1],
    )


def _range(profiles: list[Profile]) -> tuple[float, float]:
    def end(profile: Profile, side: int) -> float:
        width = profile.width()
        reach = profile.crossing(_REACH, side, _REACH * width)
        if reach < math.inf or math.isinf(profile.bound(side)) or profile.is_formula:
            return profile.estimate + side * (reach if reach < math.inf else 10 * width)
        return profile.bound(side)

    return min(end(each, -1) for each in profiles), max(end(each, +1) for each in profiles)


def _curves(problem: Problem, profile: Profile, values: Floats) -> Curves:
    total = _curve(profile, values)
    constrained = problem.model.parameters.constrained
    statistical = _curve(profile.fix(constrained), values)
    return Curves(best=profile.estimate, total=total, statistical=statistical)


def _curve(profile: Profile, values: Floats) -> Floats:
    outwards = sorted(values.tolist(), key=lambda value: abs(value - profile.estimate))
    for value in track(outwards, len(outwards), "Scanning"):
        profile.t(value)
    # Only now is the deepest minimum known, from which t is counted.
    return read_only(np.array([profile.t(value)[0] for value in values.tolist()]))
