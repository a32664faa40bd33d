"""Neyman's construction with toys, ordered by the profile likelihood ratio.

Feldman and Cousins, arXiv:physics/9711021. Berger and Boos, JASA 89 (1994) 1012.
"""

import math
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import chdtri

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, ZeroLikelihoodError
from histlike.infer.confidence import Belt, Ordering
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.toys.crossing import (
    IMPRECISE,
    Crossing,
    estimate_crossing,
    pilot_size,
    refine_crossing,
)
from histlike.infer.toys.run import ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, quantile, tail
from histlike.infer.toys.throw import Ensemble

Nuisances = Literal["plug-in", "berger-boos"]

_MAX_DIRECTIONS = 3  # nuisance parameters that the Berger-Boos method varies
_BELT_POINTS = 9


def p_value(toys: Floats, observed: float, ordering: Ordering) -> Probability:
    """Return the p-value under an ordering rule. The statistic is the signed root r = ±√t."""
    # Ties are judged on t: its root would magnify rounding errors near 0.
    toys, observed = toys * np.abs(toys), observed * abs(observed)
    if ordering == "feldman-cousins":
        return tail(np.abs(toys), abs(observed))
    excess, deficit = tail(toys, observed), tail(-toys, -observed)
    if ordering == "central":
        smaller = min(excess, deficit)
        return Probability(min(2 * smaller.value, 1), 2 * smaller.uncertainty, smaller.is_bound)
    return deficit if ordering == "upper" else excess


class Construction:
    """The Neyman construction for one parameter, given its observed profile."""

    def __init__(
        self,
        problem: Problem,
        profile: Profile,
        cl: float,
        ordering: Ordering,
        nuisances: Nuisances,
        options: Options,
    ) -> None:
        self._problem, self._profile, self._cl, self._ordering = problem, profile, cl, ordering
        self.run = ToyRun(problem, profile.bounds, profile.index, options)
        self._directions = self._strongest_nuisances() if nuisances == "berger-boos" else []
        self._beta = 0.02 * (1 - cl) if self._directions else 0.0
        labels = problem.model.labels
        shifted = [f"{labels[j]} {way}" for j in self._directions for way in ("up", "down")]
        self._hypotheses = ["conditional fit", *shifted]

    def interval(
        self, asymptotic: tuple[float, float], precision: float | None
    ) -> tuple[tuple[float, float], ToySummary]:
        profile, ends, sigmas = self._profile, [], []
        guesses = [abs(end - profile.estimate) for end in asymptotic]
        guesses = [guess if 0 < guess < math.inf else profile.width() for guess in guesses]
        if self.run.toys:
            self._fill_belt(max(guesses))
        for side, guess in zip((-1, +1), guesses, strict=True):
            distance, sigma, *_ = self._end(side, guess, precision)
            reached = distance < math.inf
            ends.append(profile.estimate + side * distance if reached else profile.bound(side))
            sigmas.append(sigma if reached else 0.0)
        uncertainties = dict(zip(("lower", "upper"), sigmas, strict=True))
        return (ends[0], ends[1]), self.run.summary(uncertainties, belt=self._belt())

    def _end(self, side: int, guess: float, precision: float | None) -> Crossing:
        """Return the distance from the best fit to one end; infinite if a bound comes first."""
        profile, alpha = self._profile, 1 - self._cl
        room = abs(profile.bound(side) - profile.estimate)
        if room == 0 or self._ordering == ("upper" if side < 0 else "lower"):
            return Crossing(math.inf, 0.0, math.inf, converged=True)

        def throw(distance: float, size: int) -> None:
            at_bound = distance == room
            self._throw(
                profile.bound(side) if at_bound else profile.estimate + side * distance, size
            )

        if self.run.toys:
            points, toys = partial(self._points, side), self.run.toys
            if not refine_crossing(
                throw, points, alpha, guess=guess, end=room, toys=toys, precision=precision
            ):
                self._problem.warn(IMPRECISE)
        crossing = estimate_crossing(self._points(side), alpha)
        if crossing.x == math.inf and max(self._points(side), default=0) < room * (1 - 1e-9):
            raise HistlikeError("The toys are too few to find an end of the interval. Throw more.")
        return crossing

    def _fill_belt(self, reach: float) -> None:
        """Throw a few toys across the interval and beyond, for the plot of the belt."""
        profile = self._profile
        lowest = max(profile.estimate - 1.5 * reach, profile.bound(-1))
        highest = min(profile.estimate + 1.5 * reach, profile.bound(+1))
        for value in np.linspace(lowest, highest, _BELT_POINTS).tolist():
            self._throw(value, pilot_size(self.run.toys))

    def _belt(self) -> Belt:
        """Return the range of the estimate among the toys that each tested value accepts."""
        values, alpha, edges = self._tested_values(), 1 - self._cl, []
        below = {"central": alpha / 2, "upper": alpha}.get(self._ordering, 0.0)
        for value in values:
            r, estimate = self.run.statistics(Ensemble("signed", value, self._hypotheses[0])).T
            r = np.abs(r) if self._ordering == "feldman-cousins" else r
            low, high = quantile(r, below), quantile(r, below + self._cl)
            accepted = (low - 1e-4 <= r) & (r <= high + 1e-4)
            edges.append((estimate[accepted].min(), estimate[accepted].max()))
        name = self._problem.model.labels[self._profile.index]
        lower, upper = np.reshape(edges, (-1, 2)).T
        return Belt(
            parameter=name,
            observable=f"fitted {name}",
            cl=self._cl,
            ordering=self._ordering,
            values=read_only(np.array(values)),
            lower=read_only(lower - (math.inf if self._ordering == "lower" else 0)),
            upper=read_only(upper + (math.inf if self._ordering == "upper" else 0)),
            observed=self._profile.estimate,
        )

    def _tested_values(self) -> list[float]:
        return self.run.tested_values("signed", *self._hypotheses)

    def _points(self, side: int) -> dict[float, Probability]:
        estimate = self._profile.estimate
        on_side = [value for value in self._tested_values() if side * (value - estimate) > 0]
        return {abs(value - estimate): self._p_value(value) for value in on_side}

    def _p_value(self, value: float) -> Probability:
        r = math.copysign(math.sqrt(self._profile.t(value)[0]), self._profile.estimate - value)
        ensembles = (Ensemble("signed", value, hypothesis) for hypothesis in self._hypotheses)
        worst = max(p_value(self.run.statistics(e)[:, 0], r, self._ordering) for e in ensembles)
        return worst._replace(value=worst.value + self._beta)

    def _throw(self, value: float, size: int) -> None:
        ensembles = (Ensemble("signed", value, hypothesis) for hypothesis in self._hypotheses)
        self.run.throw(dict(zip(ensembles, self._truths(value), strict=True)), size)

    def _truths(self, value: float) -> list[Floats]:
        """Return the conditional fit, then the extremes of the nuisances' 1 − β region there."""
        profile, problem = self._profile, self._problem
        bounds = profile.bounds.fix(profile.index, value)
        try:
            fit = profile.at(value)
        except ZeroLikelihoodError:  # Any toys will do, as none can be as extreme as the data.
            return [bounds.clip(profile.best.values)] * len(self._hypotheses)
        truths = [fit.values]
        for j in self._directions:
            radius = math.sqrt(chdtri(len(self._directions), self._beta))
            along = Profile(problem, profile.data, bounds, j, fit)
            for side in (+1, -1):
                reach = along.crossing(radius, side, radius * along.width())
                end = along.estimate + side * reach if reach < math.inf else along.bound(side)
                truths.append(along.at(end).values)
        return truths

    def _strongest_nuisances(self) -> list[int]:
        """Return the nuisance parameters that are most correlated with the parameter."""
        profile, index = self._profile, self._profile.index
        bounds = profile.bounds.with_limits(index, -math.inf, math.inf)
        near = profile.at(profile.estimate + profile.width()).values
        covariance = self._problem.fitter.curvature(profile.data, bounds, near).covariance
        strength = np.abs(covariance.column(index)) / np.sqrt(covariance.variances() + 1e-300)
        strength[index] = 0
        return [j for j in np.argsort(-strength)[:_MAX_DIRECTIONS].tolist() if strength[j] > 1e-12]
