"""Posteriors with separate modes, between which no chain of the No-U-Turn sampler passes.

Each mode is sampled on its own, and holds the points from which a fit descends to it. A chain then
takes its draws from one mode at a time. After each it proposes to jump to the like point of another
mode, and Metropolis's rule decides. So it spends the right share of its time in each, and its
R-hat and effective sample size cover the weights of the modes as well.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices
from histlike._util.errors import FitError, HistlikeError
from histlike.infer.bayes.chains import Chain, ConvergenceError
from histlike.infer.bayes.chart import Reparametrization, from_params, log_volume, reparametrize
from histlike.infer.bayes.target import LogPosterior
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.minimize.restarts import has_solutions

_WEIGHTY = 4.0  # how far above the best, in −ln L, a minimum that the chains must visit may lie
# The modes of formulas differ much in width, so their weights are estimated as Laplace did.
_LEAST_LOG_WEIGHT = math.log(1e-4)
_MAX_MODES = 64
_LEAST_OWN_SHARE = 0.05  # A mode whose chains spend less of their time in it is part of another.
_MAX_REUSE = 2  # how often a draw may be taken
_DRAWS_PER_CORRELATION = 20  # the draws by number of parameters squared that measure a covariance


class Mode(NamedTuple):
    """A minimum of −ln L, and the coordinates that suit the posterior around it."""

    values: Floats
    chart: Reparametrization
    log_weight: float  # roughly, and up to a constant


class Modes:
    """The modes that may hold a part of the posterior. `found` begins with the best fit."""

    def __init__(self, problem: Problem, bounds: Bounds, best: Minimum, power: Floats) -> None:
        self._problem, self._bounds, self._power = problem, bounds, power
        self._depth = best.delta_nll
        self._has_solutions = has_solutions(problem.model.likelihood)
        self.found = [self._mode(best.values, 0.0)]
        for other in best.others:
            self._add(other.values, other.delta_nll)

    def _mode(self, values: Floats, above: float) -> Mode:
        chart = reparametrize(self._problem, self._bounds, values, self._power)
        prior = float(
            chart.power @ np.log(np.where(chart.power != 0, chart.centre, 1).clip(1e-300))
        )
        return Mode(values, chart, log_volume(chart) - above + prior)

    def _add(self, values: Floats, above: float) -> None:
        if above < _WEIGHTY:
            self.found.append(self._mode(values, above))
        elif self._has_solutions:
            mode = self._mode(values, above)
            if mode.log_weight > self.found[0].log_weight + _LEAST_LOG_WEIGHT:
                self.found.append(mode)

    def _descend(self, values: Floats) -> Minimum:
        return self._problem.minimize(self._problem.data, self._bounds, values, None)

    def _distances(self, values: Floats) -> Floats:
        """Return how far a point is from each mode, in the standard deviations of that mode."""
        shifts = (from_params(m.chart, values) - from_params(m.chart, m.values) for m in self.found)
        return np.array(list(map(np.linalg.norm, shifts)))

    def add_combinations(self) -> None:
        """Add the modes that independent mirror images make together, which no fit lists."""
        best, done = self.found[0].values, 0
        while done < (count := len(self.found)):
            if count > _MAX_MODES:
                raise HistlikeError(
                    f"The posterior has over {_MAX_MODES} separate modes, too many to weigh. "
                    "Leave mirror images out with --bounds, or bounds=."
                )
            for i, j in combinations(range(1, count), 2):
                if j >= done and len(self.found) <= _MAX_MODES:
                    with suppress(FitError):
                        fit = self._descend(self.found[i].values + self.found[j].values - best)
                        if self._distances(fit.values).min() > 1:
                            self._add(fit.values, fit.delta_nll - self._depth)
            done = count

    def number_of(self, free_values: Floats) -> int:
        """Return the number of the mode that holds a point."""
        values = self.found[0].values.copy()
        values[self.found[0].chart.free] = free_values
        with suppress(FitError):
            values = self._descend(values).values
        return int(np.argmin(self._distances(values)))


class _Draws:
    """The draws of one mode, and a map from there to a unit Gaussian."""

    def __init__(self, target: LogPosterior, chart: Reparametrization, z: Floats) -> None:
        self.target, self.z, self.taken = target, z, 0
        self._mean, covariance = z.mean(axis=0), np.atleast_2d(np.cov(z.T))
        if len(z) < _DRAWS_PER_CORRELATION * len(covariance) ** 2:
            covariance = np.diag(covariance.diagonal())
        self._root = np.linalg.cholesky(covariance)
        self.units = np.linalg.solve(self._root, (z - self._mean).T).T
        self._log_volume = log_volume(chart) + float(np.log(self._root.diagonal()).sum())

    def at(self, unit: Floats) -> tuple[float, Floats]:
        """Return the log density at a point of the unit Gaussian, and the free parameters."""
        density, values = self.target.density_and_values(self._mean + self._root @ unit)
        return density + self._log_volume, values


class Weighed(NamedTuple):
    chains: list[Chain]
    weights: dict[int, float]  # by the number of a mode


def weigh(
    modes: Modes,
    targets: Sequence[LogPosterior],
    runs: Sequence[Sequence[Chain]],
    random: np.random.Generator,
) -> Weighed:
    """Return chains that jump between the modes, from the chains in z that began in each."""
    z = [np.concatenate([chain.values for chain in chains]) for chains in runs]
    held_by = [
        np.array([modes.number_of(target.values(point)) for point in points])
        for target, points in zip(targets, z, strict=True)
    ]
    group = _groups(held_by)
    draws = {
        k: _Draws(targets[k], modes.found[k].chart, z[k][group[held_by[k]] == k])
        for k in np.unique(group).tolist()
    }
    numbers, length = list(draws), len(runs[0][0].values)
    values = np.empty((len(runs[0]), length, z[0].shape[1]))
    k = max(numbers, key=lambda number: modes.found[number].log_weight)
    for row in values.reshape(-1, values.shape[-1]):
        own, other = draws[k], numbers[random.integers(len(numbers))]
        unit = own.units[own.taken % len(own.units)]
        own.taken += 1
        density, row[:] = own.at(unit)
        if other != k:
            proposed, there = draws[other].at(unit)
            accepted = proposed - density > -random.exponential()
            k = other if accepted and group[modes.number_of(there)] == other else k
    if any(each.taken > _MAX_REUSE * len(each.units) for each in draws.values()):
        raise ConvergenceError(
            "The chains pass between the posterior's modes too seldom to weigh them, and too often "
            "to sample each. Raise --draws, or sample each on its own with --bounds, or bounds=."
        )
    weights = {k: each.taken / len(z[k]) for k, each in draws.items()}
    divergences = sum(w * chain.divergences for k, w in weights.items() for chain in runs[k])
    return Weighed([Chain(each, round(divergences / len(values))) for each in values], weights)


def _groups(held_by: Sequence[Indices]) -> Indices:
    """Return for each mode the one that stands for it: itself, unless its chains have left it."""
    group = np.arange(len(held_by))
    for k in reversed(range(len(held_by))):
        shares = np.bincount(group[held_by[k]], minlength=len(group)) / len(held_by[k])
        if shares[k] < _LEAST_OWN_SHARE:
            group[group == k] = np.argmax(shares)
    return group
