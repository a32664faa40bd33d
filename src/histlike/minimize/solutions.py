"""Starts from which a model with formulas may reach other solutions."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from histlike.arrays import Floats, Indices
from histlike.minimize.box import Box
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.mirrors import MOST_DIPS, Line, find_dips
from histlike.model.terms import IDLE, TIED, Dataset, Formulas

EQUALLY_DEEP = 1e-4  # in f
_APART = 0.1  # the least distance between solutions, in uncertainties with all else held
_OUT_OF_REACH = 50.0  # in f: no interval includes a solution this far above the best


class Solutions:
    """Searches along the inputs of a model's formulas. It uses the minimiser's buffers."""

    def __init__(self, local: LocalMinimizer, formulas: Formulas) -> None:
        self._local, self._formulas = local, formulas
        self._inputs = np.array(local.model.formula_inputs, dtype=np.intp)

    @cached_property
    def _shows(self) -> Floats:
        formulas = self._formulas
        is_factor = np.zeros(len(self._local.model.labels), dtype=bool)
        is_factor[self._local.model.terms.factors.parameter] = True
        return np.where(is_factor[formulas.slot] | (formulas.role == TIED), 1.0, 0.0)

    def starts(
        self, data: Dataset, box: Box, best: Minimum, twins: list[Minimum]
    ) -> Iterator[Floats]:
        """Yield the images of `best` that need a fit. Those as deep as it is go to `twins`."""
        walled = data._replace(wall=best.wall)
        for start in self._images(data, box, best.values):
            f = self._local.evaluator.value(walled, start)
            if abs(f - best.f) < 1e-2 * EQUALLY_DEEP:
                twins.append(best._replace(values=self._local.evaluator.rates.values.copy(), f=f))
            elif f < np.inf:
                yield start

    def _images(self, data: Dataset, box: Box, theta: Floats) -> Iterator[Floats]:
        inputs, tape = self._inputs[box.free[self._inputs]], self._local.evaluator.rates.tape
        scales = self._local.scales(data, theta)
        dips = np.full((len(inputs), 2, MOST_DIPS), np.nan)
        find_dips(
            Line(self._formulas, self._shows, theta, scales, tape, theta.copy()), box, inputs, dips
        )
        for row, side, k in np.argwhere(~np.isnan(dips)).tolist():
            image = theta.copy()
            image[inputs[row]] = dips[row, side, k]
            yield image
        # Interference leaves the sign of all couplings together open, and that of no single one.
        signed = inputs[(box.lower[inputs] < -theta[inputs]) & (-theta[inputs] < box.upper[inputs])]
        if len(signed) > 1:
            image = theta.copy()
            image[signed] *= -1
            yield image

    @cached_property
    def _coupled(self) -> Indices:
        """The free factors that meet another in a formula, whose solutions no one scan finds."""
        formulas, free = self._formulas, ~self._local.model.parameters.constrained
        beneath = {j: {j} for j in self._inputs.tolist() if free[j]}
        coupled: set[int] = set()
        for e in np.flatnonzero(formulas.role != IDLE):
            inputs = formulas.input[formulas.input_start[e] : formulas.input_start[e + 1]]
            found = {k for j in inputs.tolist() for k in beneath.get(j, ())}
            beneath[int(formulas.slot[e])] = found
            coupled |= found if len(found) > 1 else set()
        return np.array(sorted(coupled), dtype=np.intp)

    def spread(self, box: Box, theta: Floats, offsets: Floats) -> Iterator[Floats]:
        """Yield a start for each row of `offsets`, with the coupled inputs spread out."""
        inputs = self._coupled[box.free[self._coupled]]
        if len(inputs) < 2:
            return
        reach = 2 * np.maximum(np.abs(theta[inputs]), 1)
        centre = np.clip(0, box.lower[inputs], box.upper[inputs])
        lower = np.maximum(box.lower[inputs], centre - reach)
        upper = np.minimum(box.upper[inputs], centre + reach)
        starts = np.tile(theta, (len(offsets), 1))
        starts[:, inputs] = lower + (upper - lower) * (1 + np.tanh(offsets[:, inputs] / 1.5)) / 2
        yield from starts

    def differing(
        self, data: Dataset, best: Minimum, others: list[Minimum]
    ) -> dict[int, list[int]]:
        """Return, by their places in `others`, the minima that are other solutions than `best`.

        Each has a list with the input that differs most, which is empty if it was found before.
        """
        scales, inputs = self._local.scales(data, best.values), self._inputs
        per_width = np.sqrt(scales.metric + scales.information)[inputs]
        shifts = (np.array([each.values for each in others]) - best.values)[:, inputs] * per_width
        moved = np.flatnonzero(np.abs(shifts).max(axis=1) > _APART).tolist()
        walled, seen, places = data._replace(wall=best.wall), [best], [np.zeros(len(inputs))]
        found = {}
        for k in sorted(moved, key=lambda k: others[k].f):
            other, distances = others[k], np.abs(places - shifts[k]).max(axis=1)
            if other.f > best.f + _OUT_OF_REACH:
                break
            nearest = seen[int(np.argmin(distances))]
            # Not half way, where a periodic formula may have yet another solution.
            between = nearest.values + 0.38 * (other.values - nearest.values)
            ridge = self._local.evaluator.value(walled, between) - max(nearest.f, other.f)
            if distances.min() > _APART and ridge > EQUALLY_DEEP:
                found[k] = [int(inputs[np.argmax(np.abs(shifts[k]))])]
                seen.append(other)
                places.append(shifts[k])
            elif nearest is not best:
                found[k] = []
        return found
