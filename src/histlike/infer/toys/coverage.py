"""The coverage of intervals and the bias of fits, over many pseudo-experiments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.parallel import run_tasks
from histlike._util.special import ndtri
from histlike.infer.confidence import ONE_SIGMA
from histlike.infer.measure.interval import search_bounds
from histlike.infer.options import Options, ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.toys.neyman import p_value
from histlike.infer.toys.run import ToyRun, ToySummary, toy_fields
from histlike.infer.toys.throw import Batch, Ensemble, ToyGenerator
from histlike.infer.verb import verb
from histlike.minimize.fitter import Fitter


@dataclass(frozen=True, slots=True, kw_only=True)
class CoveragePoint:
    """What the toys give for one true value."""

    truth: float
    coverage: float  # the fraction of intervals that contain the true value
    coverage_uncertainty: float
    bias: float  # the mean estimate less the truth
    bias_uncertainty: float
    spread: float  # the standard deviation of the estimate
    pull_mean: float  # of the signed root of t at the truth, which should be 0 ± 1
    pull_width: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoverageResult(FittedResult):
    """The coverage, the bias and the pulls of a parameter, at each true value."""

    parameter: str
    cl: float
    intervals: str  # "asymptotic" or "Feldman-Cousins"
    points: tuple[CoveragePoint, ...]
    toys: ToySummary

    def _fields(self) -> dict[str, Any]:
        return self._named("parameter", "cl", "intervals", "points") | toy_fields(self.toys)


@verb
def coverage(
    problem: Problem,
    parameter: str | None = None,
    *,
    truths: Sequence[float] | float | None = None,
    cl: float = ONE_SIGMA,
    inner_toys: int | None = None,
    **_: Unpack[ToyKeywords],
) -> CoverageResult:
    """Return the coverage, bias and pulls of a parameter, by default the POI, from toys.

    The other parameters are thrown at their conditional fit to the data.

    - `truths`: the true values to test, by default the nominal one.
    - `cl`: the confidence level of the intervals, by default 68.27%.
    - `inner_toys`: test Feldman-Cousins intervals, from this many toys each, not asymptotic ones.

    It throws 2000 toys at each true value, unless `toys` says otherwise.
    """
    options = problem.options
    if not options.merge and options.toys is None:
        options = replace(options, toys=2000)
    if inner_toys and options.merge:
        raise HistlikeError("A study with inner_toys cannot be merged. Give only one of them.")
    problem, index = problem.with_poi(parameter)
    run = ToyRun(problem, search_bounds(problem, index), index, options, with_blinded=True)
    values = np.atleast_1d(problem.model.nominal[index] if truths is None else truths).astype(float)
    points = [_point(run, value, cl, inner_toys, options) for value in values.tolist()]
    summary = run.summary({})
    return CoverageResult(
        parameter=problem.model.labels[index],
        cl=cl,
        intervals="Feldman-Cousins" if inner_toys else "asymptotic",
        points=tuple(points),
        toys=summary,
    )


def _point(
    run: ToyRun, value: float, cl: float, inner_toys: int | None, options: Options
) -> CoveragePoint:
    problem, bounds, index = run.problem, run.generator.bounds, run.generator.poi
    if not bounds.lower[index] <= value <= bounds.upper[index] or math.isinf(value):
        raise HistlikeError(f"The truth {value} is outside the bounds of the parameter.")
    truth = problem.fit(problem.data, bounds.fix(index, value), problem.start).values
    ensemble = Ensemble("signed", value, "conditional fit")
    run.throw({ensemble: truth}, run.toys)
    r, estimates = run.statistics(ensemble).T
    covered = np.abs(r) <= -ndtri((1 - cl) / 2)
    if inner_toys:
        test = partial(_inner_p_value, run.generator, ensemble, truth, run.seed, inner_toys)
        p_values = run_tasks(test, range(run.toys), options.workers, "Building intervals")
        covered = np.array(list(p_values)) > 1 - cl
    share, fitted = float(covered.mean()), ~np.isnan(r)
    spread = float(estimates[fitted].std())
    return CoveragePoint(
        truth=value,
        coverage=share,
        coverage_uncertainty=math.sqrt(max(share * (1 - share), 1 / len(r)) / len(r)),
        bias=float(estimates[fitted].mean() - value),
        bias_uncertainty=spread / math.sqrt(fitted.sum()),
        spread=spread,
        pull_mean=float(r[fitted].mean()),
        pull_width=float(r[fitted].std()),
    )


def _inner_p_value(
    generator: ToyGenerator, ensemble: Ensemble, truth: Floats, seed: int, size: int, number: int
) -> float:
    """Throw one experiment, and return the Feldman-Cousins p-value of the true value in it."""
    data = generator.throw(truth, 1, np.random.default_rng([seed, number]))
    r = generator.statistics(data, ensemble, truth).statistics[0, 0]
    bounds = generator.bounds.fix(generator.poi, ensemble.mu)
    fit = Fitter(generator.model, generator.optimizer).fit_many(data, bounds, truth[None], "quick")
    inner = Batch(ensemble._replace(hypothesis="inner"), seed, number, size, fit.values[0])
    toys = replace(generator, auxdata=data.auxdata[0])(inner).statistics[:, 0]
    return 0.0 if math.isnan(r) else p_value(toys, r, "feldman-cousins").value
