"""Pseudo-experiments and their test statistics."""

import hashlib
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.engine.evaluator import Dataset
from histlike.infer.toys.options import Sampling
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fits, Fitter, Optimizer
from histlike.model.model import Model

# "q" is one-sided for upper limits, and "q0" for discovery. "signed" is ±√t, with the sign of
# μ̂ − μ, and has μ̂ as a second column. The others are ratios to μ = 0 or to the saturated model.
Statistic = Literal["q", "q0", "signed", "lep", "tevatron", "saturated"]


class Ensemble(NamedTuple):
    """Names a distribution: of which statistic, at which μ, under which hypothesis."""

    statistic: Statistic
    mu: float
    hypothesis: str


class Batch(NamedTuple):
    """A share of an ensemble. Its toys depend on nothing else, and so not on who throws them."""

    ensemble: Ensemble
    seed: int
    number: int
    size: int
    truth: Floats  # the parameters to throw at


class Outcome(NamedTuple):
    statistics: Floats  # a row per toy; NaN where a fit failed
    retried: int


@dataclass(frozen=True, eq=False)
class Thrower:
    """What all batches share. It can be pickled, and threads may share it."""

    model: Model
    optimizer: Optimizer
    sampling: Sampling
    bounds: Bounds
    poi: int
    auxdata: Floats  # as observed
    left_out: Mask  # the bins that are not fitted

    def __call__(self, batch: Batch) -> Outcome:
        name = hashlib.sha256(repr(tuple(batch.ensemble)).encode()).digest()[:8]
        random = np.random.default_rng([batch.seed, int.from_bytes(name), batch.number])
        data = self.throw(batch.truth, batch.size, random)
        return self.statistics(data, batch.ensemble, batch.truth)

    def throw(self, truth: Floats, size: int, random: np.random.Generator) -> Dataset:
        if self.sampling == "frequentist":
            data = self.model.draw(truth[None, :], size, random)
        else:
            data = self.model.draw(self._from_priors(truth, size, random), size, random)
            data = data._replace(auxdata=self.auxdata[None, :])
        data.counts[:, self.left_out] = np.nan
        return data

    def _from_priors(self, truth: Floats, size: int, random: np.random.Generator) -> Floats:
        """Draw each floating nuisance parameter from its constraint, taken as a density."""
        parameters, thetas = self.model.parameters, np.tile(truth, (size, 1))
        floating = self.bounds.free & (np.arange(len(truth)) != self.poi)
        gaussian, poisson = floating & (parameters.sigma > 0), floating & (parameters.tau > 0)
        a, sigma, tau = self.auxdata, parameters.sigma[gaussian], parameters.tau[poisson]
        thetas[:, gaussian] = random.normal(a[gaussian], sigma, (size, len(sigma)))
        thetas[:, poisson] = random.gamma(a[poisson] + 1, 1 / tau, (size, len(tau)))
        return np.where(gaussian | poisson, self.bounds.clip(thetas), truth)

    def statistics(self, data: Dataset, ensemble: Ensemble, truth: Floats) -> Outcome:
        """Return the statistic of each row of `data`."""
        fitter, poi, mu = Fitter(self.model, self.optimizer), self.poi, ensemble.mu
        parameters, retried = self.model.parameters, 0
        starts = np.tile(truth, (len(data.counts), 1))
        if self.sampling == "frequentist":  # most parameters end near their auxiliary data
            starts = np.where(parameters.constrained, parameters.centres(data.auxdata), starts)

        def fit(bounds: Bounds, starts: Floats, rows: Mask | slice = slice(None)) -> Fits:
            nonlocal retried
            auxdata = data.auxdata[rows] if len(data.auxdata) == len(starts) else data.auxdata
            chosen = Dataset(data.counts[rows], auxdata)
            fits = fitter.fit_many(chosen, bounds, starts[rows], "quick")
            retried += fits.retried
            return fits

        with np.errstate(invalid="ignore"):
            if ensemble.statistic == "saturated":
                data = without_fixed_pulls(self.model, self.bounds, data)
                columns = [2 * fit(self.bounds, starts).f]
            elif ensemble.statistic in ("lep", "tevatron"):
                bounds = self.bounds
                if ensemble.statistic == "lep":
                    bounds = bounds.fix_all(bounds.free, bounds.clip(self.model.nominal))
                signal, background = (fit(bounds.fix(poi, each), starts).f for each in (mu, 0.0))
                columns = [2 * (signal - background)]
            else:
                best = fit(self.bounds, starts)
                estimate, t = (
                    best.values[:, poi],
                    np.where(np.isfinite(best.delta_nll), 0, math.nan),
                )
                # A one-sided statistic is 0 on its other side, and there needs no second fit.
                sides = {"q": estimate < mu, "q0": estimate > mu, "signed": estimate != mu}
                rows = sides[ensemble.statistic]
                conditional = fit(self.bounds.fix(poi, mu), best.values, rows)
                t[rows] = np.maximum(2 * (conditional.delta_nll - best.delta_nll[rows]), 0)
                signed = [np.sign(estimate - mu) * np.sqrt(t), estimate]
                columns = signed if ensemble.statistic == "signed" else [t]
        return Outcome(np.column_stack(columns), retried)


def without_fixed_pulls(model: Model, bounds: Bounds, data: Dataset) -> Dataset:
    """Centre the constraints of fixed parameters on them: they are assumed, and not tested."""
    tau, sigma = model.parameters.tau, model.parameters.sigma
    centred = np.where(bounds.free, 0, bounds.lower) * np.where(tau > 0, tau, sigma > 0)
    return data._replace(auxdata=np.where(bounds.free, data.auxdata, centred))
