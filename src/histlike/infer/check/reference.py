"""The model at its nominal values, and the scale on which flaws in its yields are weighed."""

from collections.abc import Mapping, Sequence

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.infer.dependence import jacobian_at, weighted_by_data
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds


class Reference:
    """Pre-fit Asimov data with the signal present. Nothing here depends on the observed counts."""

    def __init__(
        self, problem: Problem, pois: Sequence[int], signal_strengths: Sequence[int]
    ) -> None:
        self.problem, self.model = problem, problem.model
        model, bounds, gaussian = problem.model, problem.bounds, problem.model.likelihood.gaussian
        self.channels = [
            c for c in model.channels if not problem.unchosen[model.bins[c.name]].all()
        ]
        self.values = bounds.clip(model.nominal)
        self.signal_strengths = list(signal_strengths)
        self.free_pois = [j for j in pois if not model.parameters.constrained[j]]
        for j in self.free_pois:  # At 0, no flaw of the signal would have any weight.
            self.values[j] = self.values[j] or min(1.0, bounds.upper[j])
        self.widths = model.parameters.widths(model.parameters.auxdata) * bounds.free  # σ₀
        self.yields = model.expected_yields(self.values)
        self.one_bin_slopes = model.likelihood.one_bin_slopes(self.values)
        self.rates = Evaluator(model.likelihood.compiled).rates(self.values)
        self.variances = np.where(gaussian, model.likelihood.sigmas**2, self.rates)  # of the data
        self.data = self.asimov(self.values)
        self.used = ~np.isnan(self.data.counts)

        unbounded = Bounds(*(np.where(bounds.free, far, self.values) for far in (-np.inf, np.inf)))
        curvature = problem.fitter.curvature(self.data, unbounded, self.values)
        self.covariance, self.flat = curvature.covariance, curvature.flat
        self.uncertainties = np.sqrt(curvature.variances)
        self.pois = [j for j in pois if bounds.free[j] and not self.flat[j]]
        # The covariance of each POI with every parameter, over the POI's uncertainty.
        self._columns = [self.covariance.column(j) / self.uncertainties[j] for j in self.pois]
        self._per_event = np.divide(
            1, self.variances, out=np.zeros_like(self.rates), where=self.used
        )
        self._precision = np.minimum(self._per_event, np.where(gaussian, np.inf, 1))
        # The change of each POI, in its σ, for one more event in each bin: V Jᵀ/ν.
        changes = map(jacobian_at(model, self.values).times, self._columns)
        self._responses = np.array([weighted_by_data(model, c, self._per_event) for c in changes])

    def asimov(self, values: Floats) -> Dataset:
        """Return the expected data, with NaN in the bins that are not fitted or expect nothing."""
        data = self.problem.expected(values)
        used = (data.counts > 0) | self.model.likelihood.gaussian
        return data._replace(counts=np.where(used, data.counts, np.nan))

    def per_event(self, channel: str) -> Floats:
        """Return the weight of one event in each bin of a channel."""
        bins = self.model.bins[channel]
        if not self.pois:
            return np.sqrt(self._precision[bins])
        weights: Floats = np.abs(self._responses[:, bins]).max(axis=0)
        return weights

    def weight(self, shifts: Mapping[str, Floats], *, coherent: bool) -> float:
        """Return the weight of changes of yield, by channel, that act together or at random."""
        if not self.pois:
            return self.size(shifts)
        if coherent:
            moves = sum(self._responses[:, self.model.bins[c]] @ shifts[c] for c in shifts)
            return float(np.abs(moves).max())
        return float(np.sqrt(sum(np.sum((self.per_event(c) * shifts[c]) ** 2) for c in shifts)))

    def size(self, shifts: Mapping[str, Floats]) -> float:
        """Return the size of changes of yield in σ of the counts, taking each σ as at least 1."""
        inverse, bins = self._precision, self.model.bins
        return float(np.sqrt(sum(shifts[c] ** 2 @ inverse[bins[c]] for c in shifts)))

    def correlation(self, index: int) -> float:
        """Return the largest correlation of a parameter with a POI, as a magnitude."""
        largest = max((abs(column[index]) for column in self._columns), default=0.0)
        return float(largest / self.uncertainties[index])
