"""The result with one region, or one group of systematics, left out at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, HistlikeError
from histlike._util.progress import track
from histlike._util.result import ByName
from histlike.infer.dependence import gradients_at, is_signal_strength
from histlike.infer.hypotest.limit import limit
from histlike.infer.hypotest.significance import significance
from histlike.infer.measure.best_fit import best_fit, fit_unbounded_poi
from histlike.infer.measure.breakdown import group_members
from histlike.infer.measure.sample_sums import Groups
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.selection import Regions, channels_with, named_regions
from histlike.infer.verb import verb, within
from histlike.minimize.bounds import Bounds

DEFINITION = (
    "Each row is a new fit of the same data, without a region's bins or with a group held at its "
    "nominal values. The POI has no bounds, and its uncertainty is from the Hessian. By chance, "
    "a shift is about √|σ² − σ²(whole)|, for the σ that are expected at the whole fit's values. "
    "Limits are at 95% CL."
)
_LARGE_SHIFT = 2.0  # in units of the expected shift
_NOTICEABLE = 0.1  # A shift below this many σ is no concern, however small the expected one.


@dataclass(frozen=True, slots=True, kw_only=True)
class LeftOut:
    """The results of one fit. A number that it lacks is None, and `note` then says why."""

    name: str
    value: float | None = None
    uncertainty: float | None = None
    shift: float | None = None  # from the value in the whole fit
    expected_shift: float | None = None  # its standard deviation if the model is right
    # These are for a signal strength only, and the observed ones not for a blind fit.
    limit_obs: float | None = None
    limit_exp: float | None = None  # the median
    z: float | None = None
    z_exp: float | None = None
    note: str = ""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LeaveOneOutResult(FittedResult, ByName[LeftOut]):
    """The whole fit, and the fits without each region and group. `result[name]` gives one."""

    poi: str
    whole: LeftOut
    regions: tuple[LeftOut, ...]
    groups: tuple[LeftOut, ...]

    definition = DEFINITION

    def _entries(self) -> Sequence[LeftOut]:
        return (*self.regions, *self.groups)


@verb
def leave_one_out(
    problem: Problem,
    *,
    over: Literal["regions", "groups", "both"] = "both",
    regions: Regions | None = None,
    groups: Groups | None = None,
    poi: str | None = None,
    **_: Unpack[FitKeywords],
) -> LeaveOneOutResult:
    """Repeat the fit, the limit and the significance without each region and each group.

    - `over`: "regions", "groups" or "both".
    - `regions`: what to leave out in turn, spelt as in `channels`: a list, or lists by name.
      By default that is each fitted channel, if there are several.
    - `groups`: patterns of parameter names for each group, as for `breakdown`.
    - `poi`: the parameter to follow, if it is not the measurement's POI.
    """
    name = problem.model.labels[problem.with_poi(poi)[1]]
    by_region = [] if over == "groups" else list(_without_regions(problem, regions))
    by_group = [] if over == "regions" else list(_without_groups(problem, name, groups))
    (whole, best), cases = _results(problem, "whole fit", name), by_region + by_group
    variance, rows = _expected_variance(problem, name, best), []
    for label, variant in track(cases, len(cases), "Refitting"):
        row = _attempt(variant := variant.without_warnings(), label, name)
        if row.value is not None and whole.value is not None:
            expected = math.sqrt(abs(_expected_variance(variant, name, best) - variance))
            known = expected if math.isfinite(expected) else None
            row = replace(row, shift=row.value - whole.value, expected_shift=known)
        rows.append(row)
    problem.warn_of(
        (row.name for row in rows if _is_large(row, whole)),
        "large-shift",
        f"Without {{}}, the POI shifts by over {_LARGE_SHIFT:g} times what is expected by chance.",
    )
    return LeaveOneOutResult(
        poi=name,
        whole=whole,
        regions=tuple(rows[: len(by_region)]),
        groups=tuple(rows[len(by_region) :]),
    )


def _without_regions(problem: Problem, regions: Regions | None) -> Iterator[tuple[str, Problem]]:
    model = problem.model
    fitted = channels_with(model, ~problem.unchosen)
    if regions is None:
        regions = fitted if len(fitted) > 1 else []
    for name, bins in named_regions(model, regions).items():
        if (problem.unchosen | ~bins).all():
            raise HistlikeError(
                f"No bin of {name!r} is in the fit, so it cannot be left out. To fit it, name it "
                "with --channel, or channels=."
            )
        yield name, problem.leaving_out(bins)


def _without_groups(
    problem: Problem, poi: str, groups: Groups | None
) -> Iterator[tuple[str, Problem]]:
    model = problem.model
    pois = [model.parameters.index(poi), *model.likelihood.poi_positions]
    for name, members in group_members(problem.without_warnings(), pois, groups).items():
        bounds = problem.bounds.fix_all(members, problem.bounds.clip(model.nominal))
        yield name, problem.replace(bounds=bounds, start=bounds.clip(problem.start))


def _results(problem: Problem, name: str, poi: str) -> tuple[LeftOut, Floats]:
    """Return the numbers of one fit, and its parameters."""
    profiled, index = problem.with_poi(poi)
    try:
        best = fit_unbounded_poi(profiled, index)
    except FitError:  # A POI that the data do not measure can run off without its bounds.
        if not (best := best_fit(profiled, profiled.bounds)).unmeasured[index]:
            raise
    if best.unmeasured[index]:
        return LeftOut(name=name, note="the POI is not measured"), best.minimum.values
    value, sigma = profiled.profiled.value(best.minimum, index), float(best.uncertainties[index])
    row = LeftOut(name=name, value=value, uncertainty=sigma)
    if is_signal_strength(problem.model, poi):
        try:
            z = within(problem, significance, poi=poi)
            row = replace(row, z=z.observed, z_exp=z.expected)
            upper = within(problem, limit, poi=poi)
            row = replace(row, limit_obs=upper.observed, limit_exp=upper.expected[2])
        except HistlikeError as error:
            row = replace(row, note=str(error))
    return row, best.minimum.values


def _attempt(problem: Problem, name: str, poi: str) -> LeftOut:
    if np.isnan(problem.data.counts).all():
        return LeftOut(name=name, note="no data are left")
    try:
        return _results(problem, name, poi)[0]
    except HistlikeError as error:
        return LeftOut(name=name, note=str(error))


def _expected_variance(problem: Problem, poi: str, values: Floats) -> float:
    """Return the POI's variance for the Asimov data of `values`.

    The difference of two such variances is free of the noise that those of real data have.
    """
    index, free = problem.model.parameters.index(poi), problem.bounds.free
    # As in a fit, a parameter on its bound is held there. The POI has no bounds.
    free &= ~problem.bounds.on_bound(values) | (np.arange(len(free)) == index)
    data = problem.expected(values)
    data = data._replace(counts=np.where(np.isnan(problem.data.counts), np.nan, data.counts))
    bounds = Bounds(np.where(free, -math.inf, values), np.where(free, math.inf, values))
    curvature = problem.fitter.curvature(data, bounds, values)
    gradient = gradients_at(problem.model, values, [index]).T
    if curvature.flat[index]:  # Only the bounds of other parameters let the data measure it.
        return math.inf
    covariance = problem.fitter.sandwich(data, values, curvature.covariance)
    return float(np.sum(gradient * covariance.times(gradient)))


def _is_large(row: LeftOut, whole: LeftOut) -> bool:
    if row.shift is None or row.expected_shift is None:
        return False
    least = max(_LARGE_SHIFT * row.expected_shift, _NOTICEABLE * (whole.uncertainty or 0))
    return abs(row.shift) > least
