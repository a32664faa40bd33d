"""Where to look for a deeper minimum: a list of generators of starts, and their budget."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import FitError
from histlike.engine.evaluator import Dataset
from histlike.engine.kinks import meets_barrier
from histlike.engine.newton import NOT_DEEPER
from histlike.engine.solver import Solver, Summary
from histlike.engine.tolerances import (
    DEEPER,
    OUT_OF_REACH,
    RESTS_ON_NEGATIVE_SAMPLES,
    SAME_POINT,
    WORTH_REPORTING,
)
from histlike.engine.wells import mirror_margin
from histlike.minimize.bounds import Bounds
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.peaks import peak_starts
from histlike.minimize.solutions import SMALL_MODEL, solution_starts
from histlike.minimize.start import feasible_start
from histlike.model.likelihood import Likelihood

# "quick" is for toys, and tries no random starts. "thorough" is for a best fit that is reported,
# and also visits minima that are unlikely to be deeper, so that users hear of them.
Effort = Literal["quick", "usual", "thorough"]

_MIN_MIRRORED = 0.7  # A mirrored systematic starts at least this far from 0.
_SMALL_VARIATION, _LARGE_VARIATION = 0.18, 0.25  # for no random starts, and for all
# The random starts for a small model with large variations, and those for a model of any size.
_STARTS = {"quick": (0, 0), "usual": (18, 0), "thorough": (72, 4)}
# The first of those are halved at `SMALL_MODEL`, and all at this number of shared parameters.
_LARGE_MODEL = 1500
_FEW_STARTS = 4
_COST_OF_SHAPES = 6  # how much longer a start takes with them


class Question(NamedTuple):
    """A minimum that may not be the deepest, and the means to find another."""

    likelihood: Likelihood
    solver: Solver
    local: LocalMinimizer
    data: Dataset
    bounds: Bounds
    best: Minimum
    effort: Effort
    clipped: Callable[[], Minimum]  # returns the fit from the nominal values with samples clipped

    @property
    def ceiling(self) -> float:
        """The ΔNLL below which another minimum may be the better one."""
        return self.best.delta_nll + max(self.best.change_if_clipped, 0) - DEEPER


def mirrored_systematics(question: Question) -> Iterator[Floats]:
    """Yield the mirror image of each systematic that has two wells, the likeliest first."""
    for j in _wells(question):
        yield _mirrored(question.best.values, [j])


def all_mirrored(question: Question) -> Iterator[Floats]:
    """Yield the minimum with all such systematics mirrored, if there are several.

    While they are held, the other parameters adapt and stop pushing them back.
    """
    _, _, local, data, bounds, best, *_ = question
    if len(wells := _wells(question)) > 1:
        start = bounds.clip(_mirrored(best.values, wells))
        held = bounds.fix_all(np.isin(np.arange(len(start)), wells), start)
        yield local.minimize(data, held, start, -math.inf, best.values).values


def _wells(question: Question) -> list[int]:
    if (costs := question.best.mirror_costs) is None:
        return []
    margin = _mirror_margin(question.best.summary, question.effort)
    wells: list[int] = np.argsort(costs)[: np.count_nonzero(costs < margin)].tolist()
    return wells


def _mirrored(theta: Floats, wells: list[int]) -> Floats:
    alphas = theta[wells]
    return _with(theta, wells, -np.copysign(np.maximum(np.abs(alphas), _MIN_MIRRORED), alphas))


def without_negative_samples(question: Question) -> Iterator[Floats]:
    """If negative samples make the minimum as deep as it is, yield that with them clipped."""
    if question.best.change_if_clipped > RESTS_ON_NEGATIVE_SAMPLES:
        yield question.clipped().values


def across_barriers(question: Question) -> Iterator[Floats]:
    """Yield a start on the other side of 0 for the rates of bins that have a count below 1."""
    likelihood, _, local, data, bounds, best, *_ = question
    if not best.summary.at_barrier:
        return
    barriers = meets_barrier(data.counts, best.rates, best.delta_nll) & ~likelihood.gaussian
    if (barriers & (best.rates > 0)).any():
        emptied = data._replace(counts=np.where(barriers, 0, data.counts))
        yield local.minimize(emptied, bounds, best.values).values
    if (barriers & (best.rates < 0)).any():
        yield feasible_start(likelihood, data, bounds, best.values)


def other_solutions(question: Question) -> Iterator[Floats]:
    """Yield the other values that the parameters of formulas may take.

    Users hear of them, so each that is within reach is located exactly, and not only roughly.
    """
    likelihood, solver, local, data, bounds, best, effort, _ = question
    if not has_solutions(likelihood):
        return
    starts = solution_starts(likelihood, solver, data, bounds, best.values, effort == "thorough")
    ceiling = best.delta_nll + OUT_OF_REACH
    for end in _distinct_ends(question, starts, of_formulas=True):
        with suppress(FitError):
            yield local.minimize(data, bounds, end, ceiling, best.values).values


def other_peaks(question: Question) -> Iterator[Floats]:
    """Yield starts with a peak on each of the other excesses in the data."""
    likelihood, solver, _, data, bounds, best, *_ = question
    return peak_starts(likelihood, solver, data, bounds, best.values, best.delta_nll)


def random_starts(question: Question) -> Iterator[Floats]:
    """Yield starts for the minima that products of modifiers make, which nothing foresees."""
    likelihood, _, _, data, _, best, effort, _ = question
    if count := budget(likelihood, effort):
        starts = scattered(likelihood, data, best.values, count)
        many = count > _FEW_STARTS
        yield from _distinct_ends(question, starts, of_formulas=False) if many else starts


def _distinct_ends(question: Question, starts: Floats, of_formulas: bool) -> Iterator[Floats]:
    """Yield the new places to which fits from many starts lead, the deepest first.

    Nearly all lead back, which one compiled loop finds out far faster than Python. The solutions
    of formulas can lie close together, so their fits are told apart by the uncertainties. Many of
    their starts have a negative rate, and are dropped.
    """
    likelihood, solver, local, data, bounds, best, *_ = question
    if not (local.is_plain and len(starts)):
        yield from starts
        return
    scales, known = solver.scales(data, best.values), math.inf if of_formulas else best.values
    ends, fits = solver.fit_roughly(data, *bounds, starts, question.ceiling, known)
    per_unit = np.sqrt(scales.natural_precision) * ~likelihood.parameters.derived
    order = np.argsort(fits.delta_nll)
    if of_formulas:
        inputs, order = likelihood.formula_inputs, order[np.isfinite(fits.delta_nll[order])]
        per_unit[inputs] = SAME_POINT / scales.conditional_sigma[inputs]
    # A fit that stopped above the ceiling is settled. Any other may have more to tell.
    ends, settled, end = ends[order], fits.outcome[order] == NOT_DEEPER, best.values
    while True:
        kept = ~settled | (np.linalg.norm((ends - end) * per_unit, axis=1) >= SAME_POINT)
        if not kept.any():
            return
        end, ends, settled = ends[kept][0], ends[kept][1:], settled[kept][1:]
        yield end


GENERATORS: tuple[Callable[[Question], Iterator[Floats]], ...] = (
    without_negative_samples,
    mirrored_systematics,
    all_mirrored,
    across_barriers,
    other_solutions,
    other_peaks,
    random_starts,
)


def has_solutions(likelihood: Likelihood) -> bool:
    """Tell whether `other_solutions` may have a start."""
    return len(likelihood.compiled.formulas.ambiguous) > 0


def has_starts(likelihood: Likelihood, fit: Summary, effort: Effort) -> Any:
    """Tell whether any other generator may have a start for a fit, or for each of many."""
    cause = fit.least_mirror_cost < _mirror_margin(fit, effort)
    cause |= budget(likelihood, effort) > 0
    if effort != "quick":  # A toy starts at its truth, and has whole counts.
        cause |= (fit.change_if_clipped > RESTS_ON_NEGATIVE_SAMPLES) | (fit.at_barrier > 0)
    return cause


def _mirror_margin(fit: Summary, effort: Effort) -> Any:
    return mirror_margin(fit.delta_nll) + WORTH_REPORTING * (effort == "thorough")


def budget(likelihood: Likelihood, effort: Effort) -> int:
    """Return the number of random starts.

    It rises smoothly with the largest variation, and falls smoothly as the starts cost more.
    """
    (if_small, always), size = _STARTS[effort], len(likelihood.compiled.shared)
    count = (if_small / (1 + (size / SMALL_MODEL) ** 8) + always) / (1 + size / _LARGE_MODEL)
    count /= _COST_OF_SHAPES if likelihood.has_shapes else 1
    if count >= 1:
        above_small = likelihood.largest_variation - _SMALL_VARIATION
        count *= min(above_small / (_LARGE_VARIATION - _SMALL_VARIATION), 1)
    return 2 * round(count / 2) if count >= 1 else 0


def scattered(likelihood: Likelihood, data: Dataset, theta: Floats, count: int) -> Floats:
    """Return random starts as rows. The POIs and the parameters of formulas keep their values."""
    offsets, factors = _offsets(count, len(theta)), likelihood.background_factors
    starts = np.where(likelihood.systematics, data.auxdata + offsets, likelihood.nominal)
    starts[:, factors] *= np.exp(offsets[:, factors])
    kept = [*likelihood.poi_positions, *likelihood.compiled.formulas.ambiguous.tolist()]
    starts[:, kept] = theta[kept]
    return starts


@lru_cache(maxsize=16)
def _offsets(count: int, n_parameters: int) -> Floats:
    """Return fixed random rows in opposite pairs, so that every fit can be repeated exactly."""
    rows = np.random.default_rng(0).normal(size=(count // 2, 1, n_parameters))
    widths = np.linspace(0.8, 2.2 if count > 6 else 1.2, len(rows))[:, None, None]
    return read_only((rows * widths * [[1], [-1]]).reshape(count, n_parameters))


def _with(theta: Floats, at: int | list[int], values: Floats | float) -> Floats:
    start = theta.copy()
    start[at] = values
    return start
