"""The profile likelihood of one parameter, and CLs against the POI, as curves."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError
from histlike._util.progress import track
from histlike._util.result import Result
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic, deficit, log_cls
from histlike.infer.hypotest.cls import exclusion_test
from histlike.infer.hypotest.limit import LimitResult, limit_of
from histlike.infer.levels import check_confidence_level
from histlike.infer.measure.interval import best_profile, search_bounds
from histlike.infer.problem import Options, Problem
from histlike.infer.profile import Profile, asimov_profile
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation

MAX_POINTS = 100_000
_REACH = 2.5  # how far a scan goes by default, in σ


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Curves:
    """t = −2Δln L on one dataset, at each of a scan's values; infinite where L is 0."""

    best: float
    total: Floats
    statistical: Floats  # with every other constrained parameter held at its best fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanResult(Result):
    parameter: str
    values: Floats
    observed: Curves | None  # None with `asimov`
    expected: Curves  # on the pre-fit Asimov data
    presentation: Presentation  # for the plot

    def _fields(self) -> dict[str, Any]:
        return self._named("parameter", "values", "observed", "expected")


def scan(
    model: Model,
    parameter: str | None = None,
    *,
    between: tuple[float, float] | None = None,
    points: int = 41,
    **options: Unpack[Options],
) -> ScanResult:
    """Return the profile of any parameter, by default of the POI and over ±2.5σ."""
    _check_points(points)
    with serial_blas:
        problem = Problem(model, options)
        index = problem.prepare_poi(parameter)
        bounds = search_bounds(problem, index)
        expected = asimov_profile(problem, bounds, index, bounds.clip(model.nominal))
        observed = None if problem.asimov else best_profile(problem, bounds, index)
        profiles = [expected] if observed is None else [observed, expected]
        values = np.linspace(*(_checked(between) if between else _range(profiles)), points)
        curves = [_curves(problem, profile, values) for profile in profiles]
    return ScanResult(
        parameter=model.labels[index],
        values=read_only(values),
        observed=None if observed is None else curves[0],
        expected=curves[-1],
        presentation=model.presentation,
        warnings=problem.warnings,
    )


def _check_points(points: int) -> None:
    if not 2 <= points <= MAX_POINTS:
        raise HistlikeError(f"A scan of {points} points is asked for. Give 2 to {MAX_POINTS:,}.")


def _checked(between: tuple[float, float]) -> tuple[float, float]:
    if not -math.inf < between[0] < between[1] < math.inf:
        raise HistlikeError(f"The range to scan is {between}. Give two numbers, the lower first.")
    return between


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
class CLsScanResult(Result):
    """CLs against the signal strength, and the limit where it crosses 1 − `limit.cl`."""

    mu: Floats
    observed: Floats | None  # None in a blind test
    expected: Floats  # five rows, −2σ first
    limit: LimitResult
    presentation: Presentation  # for the plot

    def _fields(self) -> dict[str, Any]:
        curves = {"test_poi": self.mu, "CLs_obs": self.observed, "CLs_exp": self.expected}
        return self.limit._fields() | curves


def cls_scan(
    model: Model,
    *,
    cl: float = 0.95,
    points: int = 31,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    **options: Unpack[Options],
) -> CLsScanResult:
    """Return asymptotic CLs and its band, from μ = 0 to a little past the highest limit."""
    check_confidence_level(cl)
    _check_points(points)
    with serial_blas:
        test = exclusion_test(Problem(model, options), poi, test_stat)
        limit = limit_of(test, cl, test_stat)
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
        presentation=model.presentation,
        warnings=limit.warnings,
    )


def _cls(deficits: Iterable[float], s: list[float]) -> Floats:
    return read_only(np.exp(list(map(log_cls, deficits, s))))
