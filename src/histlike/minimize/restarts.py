"""Where to look for a deeper minimum: a list of generators of starts, and their budget."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import FitError
from histlike.engine.evaluator import Dataset
from histlike.engine.kinks import meets_barrier
from histlike.engine.outcomes import NOT_DEEPER, RETURNED
from histlike.engine.solver import Solver, Summary, known_point
from histlike.engine.tolerances import (
    DEEPER,
    OUT_OF_REACH,
    RESTS_ON_NEGATIVE_SAMPLES,
    SAME_POINT,
    WORTH_REPORTING,
)
from histlike.minimize.bounds import Bounds
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import Effort as Effort
from histlike.minimize.minimum import Minimum
from histlike.minimize.peaks import peak_starts, width_starts
from histlike.minimize.solutions import SMALL_MODEL, solution_starts
from histlike.minimize.start import feasible_start
from histlike.model.likelihood import Likelihood

_MIN_MIRRORED = 0.7  # A mirrored systematic starts at least this far from 0.
_POOR_FIT = 300.0  # the ΔNLL beyond which no more wells are visited
_SMALL_VARIATION, _LARGE_VARIATION = 0.18, 0.25  # for no random starts, and for all
# The random starts for a small model with large variations, and those for a model of any size.
_STARTS = {"quick": (0, 0), "refit": (18, 0), "usual": (18, 0), "thorough": (72, 4)}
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


def ceiling(fit: Minimum | Summary) -> Any:
    """Return the ΔNLL below which another minimum may be better than a fit, or each of many."""
    return fit.delta_nll + fit.change_if_clipped * (fit.change_if_clipped > 0) - DEEPER


def may_rest_on_negative_samples(deeper: Minimum | Summary, other: Minimum | Summary) -> Any:
    """Tell whether one minimum may no longer be the deeper if negative samples are clipped."""
    return deeper.delta_nll + deeper.change_if_clipped > ceiling(other) + DEEPER


def mirrored_systematics(question: Question) -> Iterator[Floats]:
    """Yield the mirror image of each systematic that has two wells, the likeliest first."""
    best = question.best
    if count := np.count_nonzero(_wells(question)):
        for j in np.argsort(best.summary.mirror_costs)[:count].tolist():
            yield mirrored(best.values, np.arange(len(best.values)) == j)


def all_mirrored(question: Question) -> Iterator[Floats]:
    """Yield the minimum with all such systematics mirrored, if there are several.

    While they are held, the other parameters adapt and stop pushing them back.
    """
    _, _, local, data, bounds, best, *_ = question
    if np.count_nonzero(wells := _wells(question)) > 1:
        start = bounds.clip(mirrored(best.values, wells))
        known = known_point(best.values, ceiling=-math.inf)
        yield local.minimize(data, bounds.fix_all(wells, start), start, known).values


def _wells(question: Question) -> Mask:
    fit = question.best.summary
    wells: Mask = fit.mirror_costs < mirror_margin(fit, question.effort)
    return wells


def mirrored(theta: Floats, wells: Mask) -> Floats:
    """Return θ, or each of its rows, with some systematics on the other side of 0."""
    return np.where(wells, -np.copysign(np.maximum(np.abs(theta), _MIN_MIRRORED), theta), theta)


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
    starts = solution_starts(likelihood, solver, data, bounds, best.values, effort)
    known = known_point(best.values, best.delta_nll, best.delta_nll + OUT_OF_REACH)
    for end in _distinct_ends(question, starts, of_formulas=True):
        with suppress(FitError):
            yield local.minimize(data, bounds, end, known).values


def other_peaks(question: Question) -> Iterator[Floats]:
    """Yield starts with a peak on each of the other excesses in the data."""
    likelihood, solver, _, data, bounds, best, *_ = question
    return peak_starts(likelihood, solver, data, bounds, best.values, best.delta_nll)


def other_widths(question: Question) -> Iterator[Floats]:
    """Yield starts with each weak peak narrower and wider.

    Among few events a peak may take over the background, so a thorough search also starts from the
    nominal yields and background.
    """
    likelihood, solver, _, data, bounds, best, effort, _ = question
    starts = partial(width_starts, likelihood, solver, data, bounds, depth=best.delta_nll)
    yield from starts(best.values)
    if effort == "thorough" and likelihood.widths:
        nominal, places = likelihood.nominal.copy(), [peak.position for peak in likelihood.peaks]
        nominal[places] = best.values[places]
        yield from starts(bounds.clip(nominal))


def random_starts(question: Question) -> Iterator[Floats]:
    """Yield starts for the minima that products of modifiers make, which nothing foresees."""
    likelihood, _, _, data, _, best, effort, _ = question
    if count := budget(likelihood, effort):
        starts = scattered(likelihood, data.auxdata, best.values, random_offsets(likelihood, count))
        many = count > _FEW_STARTS
        yield from _distinct_ends(question, starts, of_formulas=False) if many else starts


def _distinct_ends(question: Question, starts: Floats, of_formulas: bool) -> Iterator[Floats]:
    """Yield the new places to which fits from many starts lead, the deepest first.

    Nearly all lead back, which one compiled loop finds out far faster than Python. The solutions
    of formulas can lie close together, so their fits are told apart by the uncertainties.
    """
    likelihood, solver, local, data, bounds, best, *_ = question
    if not (local.is_plain and len(starts)):
        yield from starts
        return
    known = known_point(best.values, best.delta_nll, ceiling(best))
    ends, fits = solver.fit_many(data, *bounds, starts, known)
    if not len(order := np.flatnonzero(fits.outcome != RETURNED)):
        return
    scales = solver.scales(data, best.values)
    per_unit = np.sqrt(scales.natural_precision) * ~likelihood.parameters.derived
    order = order[np.argsort(fits.delta_nll[order])]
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
    other_widths,
    random_starts,
)


def has_solutions(likelihood: Likelihood) -> bool:
    """Tell whether `other_solutions` may have a start."""
    return len(likelihood.compiled.formulas.ambiguous) > 0


def has_starts(likelihood: Likelihood, fit: Summary, effort: Effort) -> bool:
    """Tell whether any other generator may have a start for a fit."""
    has_wells = fit.least_mirror_cost < mirror_margin(fit, effort)
    return bool(has_wells or has_own_starts(fit, effort) or budget(likelihood, effort))


def has_own_starts(fit: Summary, effort: Effort) -> Any:
    """Tell whether a fit, or each of many, has negative samples or barriers to look beyond."""
    found = (fit.change_if_clipped > RESTS_ON_NEGATIVE_SAMPLES) | (fit.at_barrier > 0)
    return found & (effort != "quick")  # A toy starts at its truth, and has whole counts.


def mirror_margin(fit: Summary, effort: Effort) -> Any:
    """Return the cost below which a mirrored well is visited; see `engine.wells`.

    The worse the fit, the more the modifiers' products matter, which the costs leave out.
    """
    least = min if isinstance(fit.delta_nll, float) else np.minimum  # NumPy is slow on one number.
    return 0.1 + 0.01 * least(fit.delta_nll, _POOR_FIT) + WORTH_REPORTING * (effort == "thorough")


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


def scattered(likelihood: Likelihood, auxdata: Floats, theta: Floats, offsets: Floats) -> Floats:
    """Return random starts as rows. The POIs and the parameters of formulas keep their values."""
    scaled = likelihood.nominal * np.exp(offsets * likelihood.background_factors)
    kept = np.zeros(len(likelihood.nominal), dtype=bool)
    kept[[*likelihood.poi_positions, *likelihood.compiled.formulas.ambiguous.tolist()]] = True
    return np.where(kept, theta, np.where(likelihood.systematics, auxdata + offsets, scaled))


def random_offsets(likelihood: Likelihood, count: int) -> Floats:
    """Return fixed random rows in opposite pairs, so that every fit can be repeated exactly."""
    return _offsets(count, len(likelihood.nominal))


@lru_cache(maxsize=16)
def _offsets(count: int, n_parameters: int) -> Floats:
    rows = np.random.default_rng(0).normal(size=(count // 2, 1, n_parameters))
    widths = np.linspace(0.8, 2.2 if count > 6 else 1.2, len(rows))[:, None, None]
    return read_only((rows * widths * [[1], [-1]]).reshape(count, n_parameters))
