"""The goodness of fit of each channel, given the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.parallel import Workers, run_tasks
from histlike._util.result import ByName
from histlike._util.special import chdtrc
from histlike.infer.measure.gof import (
    CHI2_DOES_NOT_HOLD,
    ENSEMBLE,
    PERFECT_FIT,
    SEED,
    Calctype,
    SaturatedTest,
    asks_for_toys,
    has_few_events,
    saturated_test,
    testable,
    toy_counts,
)
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.selection import Regions, channels_with, named_regions
from histlike.infer.toys.tails import tail
from histlike.infer.toys.throw import ToyGenerator
from histlike.infer.verb import verb
from histlike.model.binning import parent_bins

_BATCH = 100  # toys
_POOR_FIT = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelGof:
    """The saturated test of some bins, with all the other bins in the fit."""

    name: str
    n_bins: int
    deviance: float  # the part of the whole fit's statistic that comes from these bins
    statistic: float  # by how much the whole fit's statistic falls without them
    ndof: int  # by how much its degrees of freedom do
    p_value: float | None  # None if the model can fit any data in them
    p_is_bound: bool = False  # True if no toy fits as badly, so that p is an upper bound at 95% CL


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GofByChannelResult(FittedResult, ByName[ChannelGof]):
    """The test of each channel, and of the whole. `result[name]` gives one channel."""

    channels: tuple[ChannelGof, ...]
    total: ChannelGof
    toys: int  # 0 if the p-values are from χ²
    seed: int | None

    @property
    def definition(self) -> str:
        reference = f"{self.toys:,} toys of seed {self.seed}" if self.toys else "χ²"
        return (
            "The statistic is −2 ln(L/L_saturated) of the whole fit, less that of a fit without "
            f"the region. The p-value is from {reference}. The deviance is the region's own term "
            "in the whole fit; the constraints have the rest."
        )

    def _entries(self) -> Sequence[ChannelGof]:
        return self.channels


@verb
def gof_by_channel(
    problem: Problem,
    *,
    regions: Regions | None = None,
    calctype: Calctype | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: Workers = None,
    **_: Unpack[FitKeywords],
) -> GofByChannelResult:
    """Test each channel against a model whose bins equal its data, with the others in both fits.

    - `regions`: what to test, spelt as in `channels`: a list, or lists by name. By default that is
      each fitted channel.
    - `calctype`: "asymptotics" for χ², or "toybased". By default χ² is used if it holds in all.
    - `toys`, `seed`, `workers`: as for `gof`. One set of toys serves every channel.
    """
    given = asks_for_toys(replace(problem.options, toys=toys, seed=seed), calctype)
    original, problem = problem, testable(problem)
    tested = _tested_bins(original, problem, regions)
    whole, quiet = saturated_test(problem), problem.without_warnings()
    rows = [_row(quiet, whole, name, bins) for name, bins in tested.items()]
    rows.append(_row(quiet, whole, "total", ~np.isnan(problem.data.counts)))
    holds = whole.holds and not any(has_few_events(problem, whole, b) for b in tested.values())
    if given or calctype == "toybased" or not (holds or calctype):
        toys = toys or toy_counts(problem.model, whole.jacobian)[0]
        seed = SEED if seed is None else seed
        statistics = _toy_statistics(problem, whole, [*tested.values()], toys, seed, workers)
        rows = list(map(_with_toys, rows, statistics))
    elif not holds:
        problem.warn(CHI2_DOES_NOT_HOLD)
    problem.warn_of(
        (
            r.name
            for r in rows[:-1]
            if r.p_value is not None and r.p_value < _POOR_FIT / len(tested)
        ),
        "poor-fit",
        f"The model fits {{}} poorly: p is below {_POOR_FIT:g} over the number of regions.",
    )
    return GofByChannelResult(
        channels=tuple(rows[:-1]), total=rows[-1], toys=toys or 0, seed=seed if toys else None
    )


def _tested_bins(original: Problem, binned: Problem, regions: Regions | None) -> dict[str, Mask]:
    """Return the fitted bins of each region, in the problem whose events are in bins."""
    model, fitted = original.model, ~np.isnan(original.data.counts)
    named = named_regions(model, channels_with(model, fitted) if regions is None else regions)
    original.warn_of(
        (name for name, bins in named.items() if not (bins & fitted).any()),
        "not-fitted",
        "No bin of {} is in the fit, so there is nothing to test. `yields` compares such a region "
        "with its prediction.",
    )
    parents = parent_bins(model.likelihood, binned.model.likelihood)
    return {name: (bins & fitted)[parents] for name, bins in named.items() if (bins & fitted).any()}


def _row(problem: Problem, whole: SaturatedTest, name: str, bins: Mask) -> ChannelGof:
    rest, statistic, ndof = problem.leaving_out(bins), whole.statistic, whole.ndof
    if not np.isnan(rest.data.counts).all():
        without = saturated_test(rest.replace(start=whole.best.values))
        statistic, ndof = max(statistic - without.statistic, 0), ndof - without.ndof
    values = [problem.fitter.value(each.data, whole.best.values) for each in (problem, rest)]
    return ChannelGof(
        name=name,
        n_bins=int(bins.sum()),
        deviance=max(2 * (values[0] - values[1]), 0),
        statistic=statistic,
        ndof=ndof,
        p_value=float(chdtrc(ndof, statistic)) if ndof > 0 else None,
    )


def _with_toys(row: ChannelGof, statistics: Floats) -> ChannelGof:
    if row.p_value is None and row.statistic < PERFECT_FIT:
        return row
    p = tail(statistics, row.statistic)
    return replace(row, p_value=p.value, p_is_bound=p.is_bound)


def _toy_statistics(
    problem: Problem, whole: SaturatedTest, regions: list[Mask], n: int, seed: int, workers: Workers
) -> Floats:
    """Return a row of toys for the statistic of each region, and a last one for the whole fit's."""
    problem.require_unweighted("toys need", "Use --calctype asymptotics.")
    truth, data = whole.best.values, problem.data
    bounds, left_out = problem.bounds.fix_all(whole.idle, truth), np.isnan(data.counts)
    generator = ToyGenerator(
        problem.model, problem.optimizer, "frequentist", bounds, -1, data.auxdata, left_out
    )
    batches = [(first, min(_BATCH, n - first)) for first in range(0, n, _BATCH)]
    work = partial(_batch, generator, truth, regions, seed)
    return np.hstack(list(run_tasks(work, batches, workers, "Throwing toys")))


def _batch(
    generator: ToyGenerator, truth: Floats, regions: list[Mask], seed: int, batch: tuple[int, int]
) -> Floats:
    toys = generator.throw(truth, batch[1], np.random.default_rng([seed, batch[0]]))

    def without(bins: Mask) -> Floats:
        if (bins | generator.left_out).all():
            return np.zeros(batch[1])
        rest = toys._replace(counts=np.where(bins, np.nan, toys.counts))
        return generator.statistics(rest, ENSEMBLE, truth).statistics[:, 0]

    whole = without(generator.left_out)
    return np.array([*(whole - without(bins) for bins in regions), whole])
