"""The deepest minimum: a local fit, and restarts wherever another may lie."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError
from histlike.engine import tolerances as tol
from histlike.engine.evaluator import Dataset
from histlike.engine.outcomes import RETURNED
from histlike.engine.solver import Solver, known_point
from histlike.minimize import restarts
from histlike.minimize.bounds import Bounds
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import LocalMinimum, Minimum
from histlike.minimize.peaks import first_fit, has_peak_starts
from histlike.minimize.restarts import Effort, Question
from histlike.model.likelihood import Likelihood

_MAX_IMPROVEMENTS = 200
_ROUNDING = 1e-12  # of ΔNLL
_SAME_VALUE = 1e-8  # Mirror images differ in ΔNLL by less than this.
# Two fits that differ by less than these have found one minimum. The distance is in the natural
# ranges of systematics, and in the uncertainties of the parameters of formulas.
_SAME_DEPTH, _SAME_PLACE = 0.05, 0.3
_LEVEL_SHARE = 0.5
# A solution is nearer to the start if no parameter is farther, and one is clearly less far.
_SAME_DISTANCE, _NEARER = 1e-3, 0.99
_TOWARDS_THE_DEEPER = 0.23  # not a simple fraction, where a periodic formula may have a solution


class Search:
    """Restarts the fits of one model from the starts of `restarts.GENERATORS`."""

    def __init__(self, likelihood: Likelihood, solver: Solver, local: LocalMinimizer) -> None:
        self._likelihood, self._solver, self._local = likelihood, solver, local

    def deepest(self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort) -> Minimum:
        """Return the best minimum that can be found, with the others that were met."""
        likelihood, local = self._likelihood, self._local
        first = first_fit(likelihood, self._solver, local, data, bounds, start, effort == "refit")
        if not (
            restarts.has_starts(likelihood, first.summary, effort)
            or restarts.has_solutions(likelihood)
            or has_peak_starts(likelihood, bounds)
        ):
            return first

        @cache
        def clipped() -> Minimum:
            return local.with_clipped_samples.minimize(data, bounds, likelihood.nominal)

        question = Question(likelihood, self._solver, local, data, bounds, first, effort, clipped)
        met: list[Minimum] = []
        question = self._improved(question, met)
        best = question.best
        if effort != "quick" and (shelf := self._shelf(question)):
            met.append(best)
            best = shelf
        if not met:
            return best
        if not (met := [each for each in met if each.summary.outcome != RETURNED]):
            return best._replace(restarted=True)
        if (nearest := self._nearest_solution(start, best, met)) is not best:
            met.append(best)
        return nearest._replace(others=self._distinct(data, nearest, met), restarted=True)

    def _improved(self, question: Question, met: list[Minimum]) -> Question:
        """Return the question with a minimum that no start improves on. Add others to `met`."""
        former: list[Minimum] = []
        for _ in range(_MAX_IMPROVEMENTS):
            if not (better := self._find_better(question, met)):
                break
            met.append(question.best)
            former.append(question.best)
            same = [abs(each.delta_nll - better.delta_nll) < tol.DEEPER for each in former]
            if any(same):  # The rule for negative samples can rank minima in a circle.
                depth = partial(self._clipped_depth, question.data, question.bounds)
                return question._replace(best=min(former[same.index(True) :], key=depth))
            question = question._replace(best=better)
        return question

    def _nearest_solution(self, start: Floats, best: Minimum, met: list[Minimum]) -> Minimum:
        """Return the minimum, or an equally deep solution of formulas nearer to the start."""
        inputs = self._likelihood.compiled.formulas.coefficients
        for other in met if len(inputs) else ():
            old, new = (np.abs(each.values - start)[inputs] for each in (best, other))
            is_nearer = np.all(new <= old * (1 + _SAME_DISTANCE)) and np.any(new < _NEARER * old)
            if is_nearer and abs(other.delta_nll - best.delta_nll) < _SAME_VALUE:
                best = other
        return best

    def _find_better(self, question: Question, met: list[Minimum]) -> Minimum | None:
        _, _, local, data, bounds, best, *_ = question
        known = known_point(best.values, best.delta_nll, restarts.ceiling(best))
        for generator in restarts.GENERATORS:
            for start in _starts(generator, question):
                try:
                    found = local.minimize(data, bounds, start, known)
                except FitError:  # A far start may lie where no fit gets anywhere, as at a pole.
                    continue
                if found.summary.outcome != RETURNED and self.is_better(data, bounds, found, best):
                    return found
                met.append(found)
        return None

    def _shelf(self, question: Question) -> Minimum | None:
        """Return the minimum with clipped samples, if it is all that is left of a usual one.

        As the POI moves, the barrier before a minimum that rests on negative samples can vanish.
        A nearly level shelf remains where the usual minimum was, and fits slide off it.
        """
        likelihood, _, local, data, bounds, best, _, clipped = question
        if not best.change_if_clipped > tol.RESTS_ON_NEGATIVE_SAMPLES:
            return None
        systematics = likelihood.systematics
        with suppress(FitError):
            shelf = clipped()
            theta = shelf.values
            shelf = shelf._replace(delta_nll=self._solver.value(data, theta))
            if not tol.WORTH_REPORTING < (lead := shelf.delta_nll - best.delta_nll) < np.inf:
                return None
            reach = np.where(systematics, _SAME_PLACE, np.inf)
            nearby = Bounds(bounds.clip(theta - reach), bounds.clip(theta + reach))
            gain = shelf.delta_nll - local.minimize(data, nearby, theta).delta_nll
            distance = np.abs(best.values - theta)[systematics].max(initial=_SAME_PLACE)
            # A convex well would give at least the share of its depth that is within reach.
            is_level = gain < _LEVEL_SHARE * lead * _SAME_PLACE / distance
            if is_level and self.is_better(data, bounds, shelf, best):
                return shelf
        return None

    def is_better(self, data: Dataset, bounds: Bounds, new: Minimum, old: Minimum) -> bool:
        """Tell whether a minimum is to be used in place of another.

        The deeper one is, unless it owes its depth to samples that have turned negative.
        """
        margin = tol.DEEPER + _ROUNDING * abs(old.delta_nll)
        deeper, other = (new, old) if new.delta_nll < old.delta_nll else (old, new)
        lead = other.delta_nll - deeper.delta_nll
        if lead < margin:
            return False
        if restarts.may_rest_on_negative_samples(deeper, other):
            depths = [self._clipped_depth(data, bounds, each) for each in (deeper, other)]
            if not depths[0] < depths[1] - margin:
                return other is new
        return deeper is new

    def _clipped_depth(self, data: Dataset, bounds: Bounds, near: Minimum) -> float:
        """Return ΔNLL at the nearest minimum of the model with clipped samples."""
        return self._local.with_clipped_samples.minimize(data, bounds, near.values).delta_nll

    def _distinct(
        self, data: Dataset, best: Minimum, met: Sequence[Minimum]
    ) -> tuple[LocalMinimum, ...]:
        """Return each minimum that is not the best once, from the deepest up."""
        likelihood, scales = self._likelihood, self._solver.scales(data, best.values)
        per_unit = np.sqrt(scales.natural_precision) * likelihood.systematics
        per_unit[likelihood.formula_inputs] = (
            1 / scales.conditional_sigma[likelihood.formula_inputs]
        )
        for peak in likelihood.peaks:
            per_unit[peak.position] = 1 / min(peak.step, peak.reach)
        kept, distinct = [best], []
        for other in sorted(met, key=lambda each: each.delta_nll):
            above = other.delta_nll - best.delta_nll
            if not -tol.EQUALLY_DEEP < above < tol.OUT_OF_REACH:
                continue
            distances = [
                np.abs((other.values - each.values) * per_unit).max(initial=0) for each in kept
            ]
            nearest = kept[distances.index(min(distances))]
            if not self._same_minimum(data, nearest, other, min(distances)):
                shifts = np.abs(other.values - best.values)
                parameter = np.argmax(shifts * per_unit if distances[0] else shifts)
                distinct.append(LocalMinimum(int(parameter), above, other.values))
                kept.append(other)
        return tuple(distinct)

    def _same_minimum(
        self, data: Dataset, deeper: Minimum, other: Minimum, distance: float
    ) -> bool:
        """Tell whether two fits are close, or the likelihood between them is convex.

        So a flat valley of free factors is one minimum, and so is a rough fit above its own.
        """
        lead = other.delta_nll - deeper.delta_nll
        if lead < _SAME_DEPTH and distance < _SAME_PLACE:
            return True
        between = other.values + _TOWARDS_THE_DEEPER * (deeper.values - other.values)
        chord = other.delta_nll - _TOWARDS_THE_DEEPER * lead
        return self._solver.value(data, between) < chord + tol.EQUALLY_DEEP


def _starts(
    generator: Callable[[Question], Iterator[Floats]], question: Question
) -> Iterator[Floats]:
    with suppress(FitError):  # A generator may itself make a fit that fails.
        yield from generator(question)
