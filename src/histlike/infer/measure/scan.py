"""The profile likelihood of one parameter, and CLs against the POI, as curves."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.progress import track
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic, deficit, log_cls
from histlike.infer.hypotest.cls import exclusion_test
from histlike.infer.hypotest.limit import LimitResult, limit_of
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


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CLsScanResult(FittedResult):
    """CLs against the signal strength, and the limit where it crosses 1 − `limit.cl`."""

    mu: Floats
    observed: Floats | None  # None in a blind test
    expected: Floats  # five rows, −2σ first
    limit: LimitResult

    def _fields(self) -> dict[str, Any]:
        curves = {"test_poi": self.mu, "CLs_obs": self.observed, "CLs_exp": self.expected}
        return self.limit._fields() | curves


@verb
def cls_scan(
    problem: Problem,
    *,
    cl: float = 0.95,
    points: int = 31,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    **_: Unpack[FitKeywords],
) -> CLsScanResult:
    """Return asymptotic CLs and its band, from μ = 0 to a little past the highest limit.

    - `points`: the number of evenly spaced values.
    - `cl`, `test_stat`, `poi`: as for `limit`.
    """
    test = exclusion_test(problem, poi, test_stat)
    limit = problem.include(problem.completed(limit_of(test, cl, test_stat)))
    highest = max(mu for mu in (*limit.expected, limit.observed or 0) if mu < math.inf)
    mus = np.linspace(0, 1.1 * highest, points)
    s = [math.sqrt(test.q(test.asimov, mu)[0]) for mu in mus.tolist()]
    observed = None
    if not test.problem.blind:
        q = [test.q(test.observed, mu)[0] for mu in mus.tolist()]
        observed = _cls(map(deficit, q, s, [test_stat] * points), s)
    return CLsScanResult(
        mu=read_only(mus),
        observed=observed,
        expected=read_only(np.array([_cls([z] * points, s) for z in BAND])),
        limit=limit,
    )


def _cls(deficits: Iterable[float], s: list[float]) -> Floats:
    return read_only(np.exp(list(map(log_cls, deficits, s))))
