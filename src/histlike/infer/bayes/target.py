"""The log posterior and its gradient, as the sampler sees them.

With many events the posterior is a thin sheet, which the modifiers' curvature bends. A shear
flattens it: the stiff directions of z are shifted to undo what the soft ones do to the rates.
The shift depends on the soft directions alone, so it changes no volume.

In a bin with no events nothing keeps the rate from 0, and a hard edge there would shrink the
steps without end. So the wall is soft, and the draws beyond it are dropped, which is exact.
"""

from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats
from histlike.engine.evaluator import Evaluator
from histlike.infer.bayes.chart import Chart, backward, locate, place
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import Rates, Slopes, differentiate, evaluate, pull_back
from histlike.model.terms import Dataset, Terms
from histlike.model.vectors import add_scaled, dot, fill
from histlike.model.whitening import diagonal

_WALL_WIDTH = 0.1  # of the rate's own spread
_LARGEST_SHEARED = 1_000_000  # bins × parameters
_WORTH_SHEARING = 5.0  # the gain in a typical log density that pays for a second evaluation


class Shear(NamedTuple):
    stiff: Floats  # [direction, free], orthonormal
    gain: Floats  # [direction, bin]: the step along each that a change of the rates amounts to
    offset: Floats  # by direction: the gain times the rates at z = 0


class _Point(NamedTuple):
    """The buffers for one evaluation."""

    z: Floats
    theta: Floats
    work: Floats
    rates: Rates
    slopes: Slopes


class _State(NamedTuple):
    chart: Chart
    shear: Shear
    terms: Terms
    data: Dataset
    no_data: Dataset  # with which the Jacobian of Gaussian bins is not whitened
    walls: Floats  # by bin: the stiffness against a negative rate
    soft: _Point  # with the stiff directions at 0
    full: _Point


@subroutine
def _project_out(directions: Floats, vector: Floats) -> None:
    for k in range(len(directions)):
        add_scaled(vector, -dot(directions[k], vector), directions[k])


@kernel
def _evaluate(state: _State, z: Floats) -> float:
    """Fill both points, and return the log density."""
    chart, shear, terms, data, _, walls, soft, full = state
    for i in range(len(z)):
        soft.z[i] = full.z[i] = z[i]
    if len(shear.stiff):
        _project_out(shear.stiff, soft.z)
        place(chart, soft.z, soft.theta, soft.work)
        evaluate(terms, data, soft.theta, soft.rates)
        for k in range(len(shear.stiff)):
            add_scaled(full.z, shear.offset[k] - dot(shear.gain[k], soft.rates.bin), shear.stiff[k])
    total = place(chart, full.z, full.theta, full.work)
    total -= evaluate(terms, data, full.theta, full.rates)
    for b in range(len(data.counts)):
        total -= 0.5 * walls[b] * min(full.rates.bin[b], 0.0) ** 2
    return total


@kernel
def _log_density(state: _State, z: Floats, out: Floats) -> float:
    """Return the log density, and write its gradient."""
    chart, shear, terms, data, no_data, walls, soft, full = state
    total = _evaluate(state, z)
    differentiate(terms, data, full.theta, full.rates, full.slopes)
    pressed = False
    for b in range(len(walls)):
        full.slopes.residual[b] = walls[b] * min(full.rates.bin[b], 0.0)
        pressed |= full.slopes.residual[b] < 0
    if pressed:
        pull_back(full.slopes, terms.locals, full.slopes.residual, full.slopes.gradient)
    backward(chart, full.slopes.gradient, full.work, out)
    if len(shear.stiff):
        differentiate(terms, no_data, soft.theta, soft.rates, soft.slopes)
        by_bin, by_theta, by_z = soft.slopes.residual, soft.slopes.gradient, soft.z
        fill(by_bin, 0.0)
        fill(by_theta, 0.0)
        fill(soft.work[2], 0.0)  # the soft point's own prior and Jacobian play no part
        for k in range(len(shear.stiff)):
            add_scaled(by_bin, dot(shear.stiff[k], out), shear.gain[k])
        pull_back(soft.slopes, terms.locals, by_bin, by_theta)
        backward(chart, by_theta, soft.work, by_z)
        _project_out(shear.stiff, by_z)
        add_scaled(out, 1.0, by_z)
    return total


class Target:
    """The density to sample. It owns buffers, so it serves one chain."""

    def __init__(
        self, chart: Chart, terms: Terms, data: Dataset, held: Floats, shear: Shear | None = None
    ) -> None:
        n = len(chart.free)
        shear = shear or Shear(np.empty((0, n)), np.empty((0, len(data.counts))), np.empty(0))
        points = (
            _Point(np.empty(n), held.copy(), np.empty((3, n)), each.rates, each.slopes)
            for each in (Evaluator(terms), Evaluator(terms))
        )
        self._empty = (data.counts == 0) & (diagonal(terms) == 0)
        self._held, walls = held, np.zeros(len(data.counts))
        no_data = data._replace(counts=np.full(len(walls), np.nan))
        self._state = _State(chart, shear, terms, data, no_data, walls, *points)
        if self._empty.any():
            rates = [self._at(z).rates.bin[self._empty] for z in self._typical_points()]
            walls[self._empty] = (_WALL_WIDTH * np.clip(np.std(rates, axis=0), 1e-12, 1)) ** -2

    def copy(self, shear: Shear | None = None) -> "Target":
        chart, own, terms, data, *_ = self._state
        return Target(chart, terms, data, self._held, shear or own)

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        gradient = np.empty(len(z))
        return _log_density(self._state, z, gradient), gradient

    def values(self, z: Floats) -> Floats:
        """Return the free parameters."""
        return self._at(z).theta[self._state.chart.free]

    def allows(self, z: Floats) -> bool:
        """Return whether z is on the near side of every wall."""
        return not (self._empty.any() and self._at(z).rates.bin[self._empty].min() < 0)

    def near_to(self, values: Floats) -> Floats:
        """Return a z whose θ is close to `values`, a whole parameter vector."""
        z = locate(self._state.chart, values)
        return 2 * z - self._at(z).z

    def flattened(self) -> "Target":
        """Return the sheared target most like a unit Gaussian, or this one if none helps."""
        counts, n = self._state.data.counts, len(self._state.chart.free)
        if n * len(counts) > _LARGEST_SHEARED:
            return self
        rates = self._at(np.zeros(n)).rates.bin.copy()
        w = diagonal(self._state.terms)
        weights = np.where(w > 0, w, np.maximum(rates, 1) ** -0.5) * ~np.isnan(counts)
        steps = 1e-3 * np.eye(n)
        up, down = (np.array([self._at(z).rates.bin.copy() for z in s]) for s in (steps, -steps))
        response = (up - down) / 2e-3
        # Each singular value, squared, is the share of a direction's curvature that the bins give.
        directions, sizes, bins = np.linalg.svd(response * weights, full_matrices=False)
        best, to_beat = self, self._typical_log_density() + _WORTH_SHEARING
        for share in (0.7, 0.9, 0.97):
            stiff = sizes**2 > share
            gain = (np.minimum(sizes, 1 / np.maximum(sizes, 1))[:, None] * bins * weights)[stiff]
            other = self.copy(Shear(np.ascontiguousarray(directions.T[stiff]), gain, gain @ rates))
            if (typical := other._typical_log_density()) > to_beat:
                best, to_beat = other, typical
        return best

    def _typical_log_density(self) -> float:
        return float(np.median([_evaluate(self._state, z) for z in self._typical_points()]))

    def _typical_points(self) -> Floats:
        return np.random.default_rng(0).normal(size=(101, len(self._state.chart.free)))

    def _at(self, z: Floats) -> _Point:
        _evaluate(self._state, z)
        return self._state.full
