"""Neyman's construction with toys, ordered by the profile likelihood ratio.

Feldman and Cousins, arXiv:physics/9711021. Berger and Boos, JASA 89 (1994) 1012.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, ZeroLikelihoodError
from histlike._util.special import ndtri
from histlike.infer.confidence import Belt, Ordering
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.region import first_steps, minima_below
from histlike.infer.roots import Piece
from histlike.infer.toys.crossing import IMPRECISE, estimate_crossing, pilot_size, refine_crossing
from histlike.infer.toys.run import ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, quantile, tail
from histlike.infer.toys.throw import Ensemble

Nuisances = Literal["plug-in", "berger-boos"]

_MAX_DIRECTIONS = 3  # nuisance parameters that the Berger-Boos method varies
_BELT_POINTS = 9
_DOUBT = 1.0  # Toys may accept a minimum whose √t is this far above the asymptotic threshold.
_HUMP_POINTS = 17  # between two minima
_LEAST_HUMP = 0.1  # in √t. A lower one does not part two valleys.


class _Valley(NamedTuple):
    """A minimum of the profile, and the humps or bounds on either side of it."""

    lower: float
    bottom: float
    upper: float

    def edge(self, side: int) -> float:
        return self.upper if side > 0 else self.lower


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
        self, asymptotic: list[Piece], precision: float | None
    ) -> tuple[list[Piece], ToySummary]:
        """Return the accepted pieces, given those of the asymptotic interval."""
        valleys = self._valleys()
        guesses = [
            [self._guess(valley, side, asymptotic) for side in (-1, +1)] for valley in valleys
        ]
        for valley, both in zip(valleys, guesses, strict=True):
            self._fill_belt(valley, max(both))
        ends: list[tuple[float, float]] = []  # each with its uncertainty
        for valley, (down, up) in zip(valleys, guesses, strict=True):
            if self._is_accepted(valley.bottom):
                lower = self._end(valley, -1, down, precision)
                # A piece that reaches the top of a hump from both sides is one piece.
                ends = ends[:-1] if ends and ends[-1][0] >= lower[0] else [*ends, lower]
                ends.append(self._end(valley, +1, up, precision))
        pieces, sigmas = (
            list(zip(each[::2], each[1::2], strict=True)) for each in zip(*ends, strict=True)
        )
        uncertainties = {"lower": sigmas[0][0], "upper": sigmas[-1][1], "pieces": tuple(sigmas)}
        return pieces, self.run.summary(uncertainties, belt=self._belt())

    def _valleys(self) -> list[_Valley]:
        """Return a valley for each minimum of the profile that the toys may accept."""
        profile = self._profile
        reach = -float(ndtri((1 - self._cl) / 2)) + _DOUBT
        places = sorted(first_steps(profile, minima_below(profile, reach)))
        valleys = [_Valley(profile.bound(-1), places[0], profile.bound(+1))]
        for place in places[1:]:
            last = valleys.pop()
            between = np.linspace(last.bottom, place, _HUMP_POINTS).tolist()
            top = max(between, key=lambda value: profile.t(value)[0])
            both = sorted([last.bottom, place], key=self._depth)
            if math.sqrt(profile.t(top)[0]) > math.sqrt(profile.t(both[1])[0]) + _LEAST_HUMP:
                valleys += [last._replace(upper=top), _Valley(top, place, last.upper)]
            else:
                valleys.append(last._replace(bottom=both[0]))
        return valleys

    def _depth(self, value: float) -> tuple[bool, float]:
        return value != self._profile.estimate, self._profile.t(value)[0]

    def _guess(self, valley: _Valley, side: int, asymptotic: list[Piece]) -> float:
        """Return the distance from a valley's bottom to the end of the asymptotic piece."""
        for low, high in asymptotic:
            distance = abs((high if side > 0 else low) - valley.bottom)
            if low <= valley.bottom <= high and 0 < distance < math.inf:
                return distance
        return self._profile.width(self._profile.at(valley.bottom).values)

    def _is_accepted(self, value: float) -> bool:
        if value == self._profile.estimate:
            return True
        if self.run.toys:
            self._throw(value, self.run.toys)
        return self._p_value(value).value > 1 - self._cl

    def _end(
        self, valley: _Valley, side: int, guess: float, precision: float | None
    ) -> tuple[float, float]:
        """Return one end of the piece in a valley, and its uncertainty. It may be the valley's."""
        profile, alpha, edge = self._profile, 1 - self._cl, valley.edge(side)
        room = abs(edge - valley.bottom)
        # A one-sided ordering accepts all values on one side of the best fit.
        open_side = {"upper": -1, "lower": +1}.get(self._ordering, 0)
        if open_side and open_side * (valley.bottom - profile.estimate or side) > 0:
            return (profile.bound(side) if side == open_side else edge), 0.0
        if room == 0:
            return edge, 0.0

        def throw(distance: float, size: int) -> None:
            self._throw(edge if distance == room else valley.bottom + side * distance, size)

        points, toys = partial(self._points, valley, side), self.run.toys
        if toys and not refine_crossing(
            throw, points, alpha, guess=guess, end=room, toys=toys, precision=precision
        ):
            self._problem.warn(IMPRECISE)
        distance, sigma, *_ = estimate_crossing(points(), alpha)
        if distance == math.inf and max(points(), default=0) < room * (1 - 1e-9):
            raise HistlikeError("The toys are too few to find an end of the interval. Throw more.")
        return (valley.bottom + side * distance, sigma) if distance < room else (edge, 0.0)

    def _fill_belt(self, valley: _Valley, reach: float) -> None:
        """Throw a few toys across the interval and beyond, for the plot of the belt."""
        lowest = max(valley.bottom - 1.5 * reach, valley.lower)
        highest = min(valley.bottom + 1.5 * reach, valley.upper)
        for value in np.linspace(lowest, highest, _BELT_POINTS if self.run.toys else 0).tolist():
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

    def _points(self, valley: _Valley, side: int) -> dict[float, Probability]:
        """Return the p-values on one side of a valley, by the distance from its bottom."""
        room = abs(valley.edge(side) - valley.bottom)
        distances = {side * (value - valley.bottom): value for value in self._tested_values()}
        return {x: self._p_value(value) for x, value in distances.items() if 0 < x <= room}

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
            from scipy.special import chdtri  # slow to import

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
