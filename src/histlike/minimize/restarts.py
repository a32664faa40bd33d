"""Where to look for a deeper minimum: a list of generators of starts, and their budget."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import FitError
from histlike.engine.evaluator import Dataset
from histlike.engine.kinks import meets_barrier
from histlike.engine.solver import Solver
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.engine.wells import mirror_margin
from histlike.minimize.bounds import Bounds
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.start import feasible_start
from histlike.model.likelihood import Likelihood

# "quick" is for toys, and tries no random starts. "thorough" is for a best fit that is reported,
# and also visits minima that are unlikely to be deeper, so that users hear of them.
Effort = Literal["quick", "usual", "thorough"]

_MIN_MIRRORED = 0.7  # A mirrored systematic starts at least this far from 0.
_LARGE_PULL = 3.0
_LARGE_VARIATION = 0.25
# The random starts for a small model, for any model, and for a fit that gives cause for doubt.
_STARTS = {"quick": (0, 0, 0), "usual": (18, 0, 6), "thorough": (90, 4, 2)}
# The numbers of parameters at which the first of those, and then all, are halved.
_SMALL_MODEL, _LARGE_MODEL = 32, 1500


class Question(NamedTuple):
    """A minimum that may not be the deepest, and the means to find another."""

    likelihood: Likelihood
    solver: Solver
    local: LocalMinimizer
    data: Dataset
    bounds: Bounds
    best: Minimum
    effort: Effort


def mirrored_systematics(question: Question) -> Iterator[Floats]:
    """Yield the mirror image of each systematic that has two wells, and then of all together."""
    best, bounds = question.best, question.bounds
    if (costs := best.mirror_costs) is None:
        return
    margin = mirror_margin(best.delta_nll) + WORTH_REPORTING * (question.effort == "thorough")
    wells = np.argsort(costs)[: np.count_nonzero(costs < margin)].tolist()
    image = -np.copysign(np.maximum(np.abs(best.values), _MIN_MIRRORED), best.values)
    for j in wells:
        start = best.values.copy()
        start[j] = image[j]
        yield start
    if len(wells) > 1:
        # They are held at first, while the other parameters adapt and stop pushing them back.
        start = bounds.clip(np.where(costs < margin, image, best.values))
        held = bounds.fix_all(costs < margin, start)
        with suppress(FitError):
            yield question.local.minimize(question.data, held, start, -math.inf, best.values).values


def across_barriers(question: Question) -> Iterator[Floats]:
    """Yield a start on the other side of 0 for the rates of bins that have a count below 1."""
    likelihood, _, local, data, bounds, best, _ = question
    if not best.at_barrier:
        return
    barriers = meets_barrier(data.counts, best.rates, best.delta_nll) & ~likelihood.gaussian
    with suppress(FitError):
        if (barriers & (best.rates < 0)).any():
            yield feasible_start(likelihood, data, bounds, best.values)
        if (barriers & (best.rates > 0)).any():
            emptied = data._replace(counts=np.where(barriers, 0, data.counts))
            yield local.minimize(emptied, bounds, best.values).values


def formula_scans(question: Question) -> Iterator[Floats]:
    """Yield each dip of the likelihood along a parameter of a formula, over its whole range."""
    likelihood, solver, _, data, bounds, best, _ = question
    if not (inputs := [j for j in likelihood.formula_inputs if bounds.lower[j] < bounds.upper[j]]):
        return
    sigmas = solver.scales(data, best.values).conditional_sigma
    for j in inputs:
        for dip in solver.dips(data, best.values, j, (bounds.lower[j], bounds.upper[j]), sigmas[j]):
            start = best.values.copy()
            start[j] = dip
            yield start
    # Interference leaves the sign of all couplings together open, and that of no single one.
    signed = [j for j in inputs if bounds.lower[j] < -best.values[j] < bounds.upper[j]]
    if len(signed) > 1:
        start = best.values.copy()
        start[signed] *= -1
        yield start


def far_starts(question: Question) -> Iterator[Floats]:
    """Yield starts for the minima that products of modifiers make, which nothing foresees."""
    likelihood, _, _, data, bounds, best, effort = question
    doubt = doubts(likelihood, data, bounds, best.values, best.change_if_clipped)
    if count := int(budget(likelihood, effort, doubt)):
        yield from scattered(likelihood, data, bounds, best.values, count)


GENERATORS: tuple[Callable[[Question], Iterator[Floats]], ...] = (
    mirrored_systematics,
    across_barriers,
    formula_scans,
    far_starts,
)


def doubts(
    likelihood: Likelihood,
    data: Dataset,
    bounds: Bounds,
    values: Floats,
    change_if_clipped: Floats | float,
) -> Floats:
    """Return the cause that a fit, or each of several, gives to look further, from 0 to 1.

    The signs are a systematic that is pulled far, a factor that has switched its sample off, and
    a sample that helps by being negative. An unrelated channel changes none of them.
    """
    pulls = np.abs((values - data.auxdata) * likelihood.systematics).max(axis=-1, initial=0)
    doubt: Floats = np.maximum((pulls - _LARGE_PULL) / _LARGE_PULL, change_if_clipped)
    if factors := likelihood.background_factors:
        doubt += ((values[..., factors] == 0) & (bounds.upper[..., factors] > 0)).any(axis=-1)
    return np.clip(doubt, 0, 1)


def budget(likelihood: Likelihood, effort: Effort, doubt: Floats) -> Floats:
    """Return the number of far starts, which falls smoothly as they cost more."""
    if_small, always, if_in_doubt = _STARTS[effort]
    size = len(likelihood.compiled.shared)
    rugged = min(likelihood.largest_variation / _LARGE_VARIATION, 1) ** 4
    rugged = max(rugged, min(len(likelihood.formula_inputs) - 1, 1))
    count = if_small * rugged / (1 + (size / _SMALL_MODEL) ** 8) + always + if_in_doubt * doubt
    pairs: Floats = np.round(count / (1 + size / _LARGE_MODEL) / 2)
    return 2 * pairs


def scattered(
    likelihood: Likelihood, data: Dataset, bounds: Bounds, theta: Floats, count: int
) -> Floats:
    """Return starts as rows: the pulls enlarged, the pulls reversed, and random ones."""
    offsets = _offsets(count, len(theta))
    pulls = np.where(likelihood.systematics, theta - data.auxdata, 0)
    starts = np.where(likelihood.systematics, data.auxdata + offsets, likelihood.nominal)
    factors = likelihood.background_factors
    starts[:, factors] *= np.exp(offsets[:, factors])
    starts[:, likelihood.poi_positions] = theta[likelihood.poi_positions]
    if inputs := [j for j in likelihood.formula_inputs if not likelihood.parameters.constrained[j]]:
        reach = 2 * np.maximum(np.abs(theta[inputs]), 1)
        centre = np.clip(0, bounds.lower[inputs], bounds.upper[inputs])
        lower = np.maximum(bounds.lower[inputs], centre - reach)
        upper = np.minimum(bounds.upper[inputs], centre + reach)
        starts[:, inputs] = lower + (upper - lower) * (1 + np.tanh(offsets[:, inputs] / 1.5)) / 2
    starts[0], starts[1] = theta + 1.5 * pulls, theta - 2 * pulls
    return starts


@lru_cache(maxsize=16)
def _offsets(count: int, n_parameters: int) -> Floats:
    """Return fixed random rows in opposite pairs, so that every fit can be repeated exactly."""
    rows = np.random.default_rng(0).normal(size=(count // 2, 1, n_parameters))
    widths = np.linspace(0.8, 2.2 if count > 6 else 1.2, len(rows))[:, None, None]
    return read_only((rows * widths * [[1], [-1]]).reshape(count, n_parameters))
