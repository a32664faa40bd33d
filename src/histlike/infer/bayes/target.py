"""The log posterior and its gradient, as the sampler sees them.

With many events the posterior is a thin sheet, which the modifiers' curvature bends. A shear
flattens it: the stiff directions of z are shifted to undo what the soft ones do to the rates.
The shift depends on the soft directions alone, so it changes no volume.
"""

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.jit import inline, kernel
from histlike.engine.likelihood import (
    AT_THETA,
    differentiate,
    differentiate_rates,
    evaluate,
)
from histlike.engine.linalg import add_scaled, dot, fill
from histlike.engine.shapes.fitted import compressed
from histlike.engine.state import State
from histlike.engine.structs import Matrix, Struct
from histlike.infer.bayes.chart import Reparametrization, backward, from_params, to_params
from histlike.model.model import Model

_COMPARED_POINTS, _NEGLIGIBLE_ERROR = 12, 0.01  # of the log density
_LARGEST_SHEARED = 1_000_000  # bins × parameters
_WORTH_SHEARING = 5.0  # the gain in a typical log density that pays for a second evaluation


class Shear(Struct):
    stiff: Matrix  # [direction, free], orthonormal
    gain: Matrix  # [direction, bin]: the step along each that a change of the rates amounts to
    offset: Floats  # by direction: the gain times the rates at z = 0


class _Point(Struct):
    """The buffers for one evaluation."""

    z: Floats
    work: Matrix
    by_bin: Floats
    engine: State


class _Buffers(Struct):
    chart: Reparametrization
    shear: Shear
    soft: _Point  # with the stiff directions at 0
    full: _Point


@inline
def _project_out(directions: Matrix, vector: Floats) -> None:
    for k in range(len(directions)):
        add_scaled(vector, -dot(directions[k], vector), directions[k])


@kernel
def _log_density(posterior: _Buffers, z: Floats, out: Floats) -> float:
    """Fill both points and return the log density. Write its gradient, unless `out` is empty."""
    chart, shear, soft, full = posterior.chart, posterior.shear, posterior.soft, posterior.full
    for i in range(len(z)):
        soft.z[i] = full.z[i] = z[i]
    if len(shear.stiff):
        _project_out(shear.stiff, soft.z)
        to_params(chart, soft.z, soft.engine.theta, soft.work)
        evaluate(soft.engine, AT_THETA)
        for k in range(len(shear.stiff)):
            shift = shear.offset[k] - dot(shear.gain[k], soft.engine.rates)
            add_scaled(full.z, shift, shear.stiff[k])
    total = to_params(chart, full.z, full.engine.theta, full.work)
    total -= evaluate(full.engine, AT_THETA)
    if len(out):
        differentiate(full.engine)
        backward(chart, full.engine.gradient, full.work, out)
    if len(out) and len(shear.stiff):
        fill(soft.by_bin, 0.0)
        fill(soft.work[2], 0.0)  # The soft point's own prior and Jacobian play no part.
        for k in range(len(shear.stiff)):
            add_scaled(soft.by_bin, dot(shear.stiff[k], out), shear.gain[k])
        differentiate_rates(soft.engine, soft.by_bin)
        backward(chart, soft.engine.gradient, soft.work, soft.z)
        _project_out(shear.stiff, soft.z)
        add_scaled(out, 1.0, soft.z)
    return total


class LogPosterior:
    """The density to sample. It owns buffers, so it serves one chain."""

    def __init__(
        self,
        chart: Reparametrization,
        model: Model,
        data: Dataset,
        held: Floats,
        shear: Shear | None = None,
    ) -> None:
        n, n_bins = len(chart.free), len(data.counts)
        shear = shear or Shear(np.empty((0, n)), np.empty((0, n_bins)), np.empty(0))
        # An evaluator gives its buffers back when it goes, so they are kept.
        points, self._evaluators = [], [Evaluator(model.likelihood.compiled) for _ in range(2)]
        for evaluator in self._evaluators:
            evaluator.value(data, held)
            points.append(_Point(np.empty(n), np.empty((3, n)), np.empty(n_bins), evaluator.state))
        self._model, self._data, self._held = model, data, held
        self._state = _Buffers(chart, shear, *points)

    def __reduce__(self) -> tuple[object, ...]:
        return LogPosterior, (
            self._state.chart,
            self._model,
            self._data,
            self._held,
            self._state.shear,
        )

    def copy(self, shear: Shear | None = None) -> "LogPosterior":
        state = self._state
        return LogPosterior(state.chart, self._model, self._data, self._held, shear or state.shear)

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        gradient = np.empty(len(z))
        return _log_density(self._state, np.array(z), gradient), gradient

    def values(self, z: Floats) -> Floats:
        """Return the free parameters."""
        return self._at(z).engine.theta[self._state.chart.free]

    def density_and_values(self, z: Floats) -> tuple[float, Floats]:
        """Return the log density, and the free parameters."""
        density = _log_density(self._state, z, np.empty(0))
        return density, self._state.full.engine.theta[self._state.chart.free]

    def near_to(self, values: Floats) -> Floats:
        """Return a z whose θ is close to `values`, a whole parameter vector."""
        z = from_params(self._state.chart, values)
        return 2 * z - self._at(z).z

    def compressed(self) -> "LogPosterior":
        """Return the density with a few nodes in place of many events, if that is as good."""
        if (nodes := compressed(self._data)) is self._data:
            return self
        other = LogPosterior(self._state.chart, self._model, nodes, self._held)
        points = 2 * self._typical_points()[:_COMPARED_POINTS]
        errors = [other.log_density(z)[0] - self.log_density(z)[0] for z in points]
        return other if np.ptp(errors) < _NEGLIGIBLE_ERROR else self

    def flattened(self) -> "LogPosterior":
        """Return the sheared target most like a unit Gaussian, or this one if none helps."""
        counts, n = self._data.counts, len(self._state.chart.free)
        if n * len(counts) > _LARGEST_SHEARED:
            return self
        rates = self._at(np.zeros(n)).engine.rates[: len(counts)].copy()
        model = self._model
        weights = np.where(
            model.likelihood.gaussian, 1 / model.likelihood.sigmas, np.maximum(rates, 1) ** -0.5
        )
        weights *= ~np.isnan(counts)
        steps = 1e-3 * np.eye(n)
        up, down = (
            np.array([self._at(z).engine.rates[: len(counts)].copy() for z in s])
            for s in (steps, -steps)
        )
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
        return float(
            np.median([_log_density(self._state, z, np.empty(0)) for z in self._typical_points()])
        )

    def _typical_points(self) -> Floats:
        return np.random.default_rng(0).normal(size=(101, len(self._state.chart.free)))

    def _at(self, z: Floats) -> _Point:
        _log_density(self._state, z, np.empty(0))
        return self._state.full
