"""Pseudo-experiments and their test statistics."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.evaluator import Dataset
from histlike.infer.options import Sampling
from histlike.infer.toys.mixture import Mixture, MixtureSampler, fit_starts
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fits, Fitter, Optimizer
from histlike.model.binning import FineBins
from histlike.model.model import Model
from histlike.model.sampling import draw, split_normal

# "q" is one-sided for upper limits, and "q0" for discovery. "signed" is ±√t, with the sign of
# μ̂ − μ, and has μ̂ as a second column. The others are ratios to μ = 0 or to the saturated model.
Statistic = Literal["q", "q0", "signed", "lep", "tevatron", "saturated"]


class Ensemble(NamedTuple):
    """The key of a set of toys: their statistic, the μ that it tests, and the true hypothesis."""

    statistic: Statistic
    mu: float
    hypothesis: str
    nodes: tuple[float, ...] = ()  # for toys from a mixture, each μ at which they are tested


class Batch(NamedTuple):
    """One task of an ensemble. It fixes the random numbers, whichever worker runs it."""

    ensemble: Ensemble
    seed: int
    number: int
    size: int
    truth: Floats | Mixture  # the parameters to throw at
    first: int = 0  # how many toys of the ensemble come before it


class Outcome(NamedTuple):
    # A row per toy, with NaN where a fit failed. Toys from a mixture have the columns of
    # `WeightedToys`: the statistic at each node, the log weight of each hypothesis, the stratum.
    statistics: Floats
    retried: int


@dataclass(frozen=True, eq=False)
class ToyGenerator:
    """Throws and fits batches of toys. It can be pickled, and threads may share it."""

    model: Model
    optimizer: Optimizer
    sampling: Sampling
    bounds: Bounds
    poi: int
    auxdata: Floats  # as observed
    left_out: Mask  # the bins that are not fitted

    def __call__(self, batch: Batch) -> Outcome:
        name = hashlib.sha256(repr(batch.ensemble[:3]).encode()).digest()[:8]
        random = np.random.default_rng([batch.seed, int.from_bytes(name), batch.number])
        if isinstance(batch.truth, Mixture):
            return self._weighted(batch, batch.truth, random)
        data = self.throw(batch.truth, batch.size, random)
        return self.statistics(data, batch.ensemble, batch.truth)

    def _weighted(self, batch: Batch, mixture: Mixture, random: np.random.Generator) -> Outcome:
        strata = (batch.first + np.arange(batch.size)) % len(mixture.components)
        fine = FineBins(self.model.likelihood, mixture.hypotheses)
        model = replace(self.model, likelihood=fine.likelihood)
        sampler = MixtureSampler(model, mixture, strata, self.left_out[fine.bin], random)
        if self.sampling == "frequentist":
            data, log_weights = sampler.frequentist()
        else:
            data, log_weights = sampler.hybrid(self.bounds, self._floating, self.auxdata)
        distinct, first, copies = _distinct(fine.scattered(data, random))
        starts = fit_starts(mixture, strata[first])
        statistics, retried = self.statistics(distinct, batch.ensemble, starts)
        return Outcome(np.column_stack([statistics[copies], log_weights, strata]), retried)

    @property
    def _floating(self) -> Mask:
        """Which nuisance parameters are free."""
        floating: Mask = self.bounds.free & (np.arange(len(self.auxdata)) != self.poi)
        return floating

    def throw(self, truth: Floats, size: int, random: np.random.Generator) -> Dataset:
        """Return toys at the parameters `truth`, with NaN in the bins that are not fitted."""
        if self.sampling == "frequentist":
            data = draw(self.model.likelihood, truth[None, :], size, random)
        else:
            data = draw(self.model.likelihood, self._from_priors(truth, size, random), size, random)
            data = data._replace(auxdata=self.auxdata[None, :])
        data.counts[:, self.left_out] = np.nan
        return data

    def _from_priors(self, truth: Floats, size: int, random: np.random.Generator) -> Floats:
        """Draw each floating nuisance parameter from its constraint, taken as a density."""
        parameters, thetas = self.model.parameters, np.tile(truth, (size, 1))
        floating = self._floating
        gaussian, poisson = floating & (parameters.sigma > 0), floating & (parameters.tau > 0)
        a, sigma, tau = self.auxdata, parameters.sigma[gaussian], parameters.tau[poisson]
        pulls = random.standard_normal((size, len(sigma)))
        errors = split_normal(pulls, sigma, parameters.asymmetry[gaussian])
        thetas[:, gaussian] = a[gaussian] + errors
        thetas[:, poisson] = random.gamma(a[poisson] + 1, 1 / tau, (size, len(tau)))
        return np.where(gaussian | poisson, self.bounds.clip(thetas), truth)

    def statistics(self, data: Dataset, ensemble: Ensemble, truth: Floats) -> Outcome:
        """Return the statistic of each row of `data`. `truth` has one row, or one for each."""
        parameters, statistic = self.model.parameters, ensemble.statistic
        starts = np.array(np.broadcast_to(truth, (len(data.counts), truth.shape[-1])))
        if self.sampling == "frequentist":  # Most parameters end near their auxiliary data.
            starts = np.where(parameters.constrained, parameters.centres(data.auxdata), starts)
        if statistic == "saturated":
            data = without_fixed_pulls(self.model, self.bounds, data)
        fitter, retried = Fitter(self.model, self.optimizer), []

        def fit(bounds: Bounds, starts: Floats, rows: Mask | slice = slice(None)) -> Fits:
            fits = fitter.fit_many(_rows(data, rows), bounds, starts[rows], "quick")
            retried.append(fits.retried)
            return fits

        mus, bounds = ensemble.nodes or (ensemble.mu,), self.bounds
        with np.errstate(invalid="ignore"):
            if statistic == "saturated":
                penalty = self.model.likelihood.penalty(starts[0])  # The choices are held.
                columns = [2 * (fit(bounds, starts).delta_nll - penalty)]
            elif statistic in ("lep", "tevatron"):
                if statistic == "lep":
                    bounds = bounds.fix_all(bounds.free, bounds.clip(self.model.nominal))
                nlls = [fit(bounds.fix(self.poi, mu), starts).delta_nll for mu in (0, *mus)]
                columns = [2 * (nll - nlls[0]) for nll in nlls[1:]]
            else:
                columns = self._profile_ratios(fit, starts, statistic, mus)
        return Outcome(np.column_stack(columns), sum(retried))

    def _profile_ratios(
        self, fit: Callable[..., Fits], starts: Floats, statistic: Statistic, mus: Sequence[float]
    ) -> list[Floats]:
        """Return −2 ln λ(μ) for each μ. Each conditional fit starts from the one before it."""
        if statistic == "q" and self.poi in self.model.likelihood.compiled.formulas.ambiguous:
            starts[:, self.poi] = 0  # Of equally good solutions the lowest counts, as for the data.
        best = fit(self.bounds, starts)
        estimate, starts, columns = best.values[:, self.poi], best.values.copy(), []
        for mu in mus:
            # A one-sided statistic is 0 on its other side, and there needs no second fit.
            rows = {"q": estimate < mu, "q0": estimate > mu, "signed": estimate != mu}[statistic]
            conditional = fit(self.bounds.fix(self.poi, mu), starts, rows)
            starts[rows] = conditional.values
            t = np.where(np.isfinite(best.delta_nll), 0, math.nan)
            t[rows] = np.maximum(2 * (conditional.delta_nll - best.delta_nll[rows]), 0)
            signed = statistic == "signed"
            columns += [np.sign(estimate - mu) * np.sqrt(t), estimate] if signed else [t]
        return columns


def _rows(data: Dataset, rows: Mask | Indices | slice) -> Dataset:
    """Return some of the toys. They may all share one row of auxiliary data."""
    shared = len(data.auxdata) != len(data.counts)
    events = data.events and tuple(data.events[i] for i in np.arange(len(data.counts))[rows])
    return Dataset(data.counts[rows], data.auxdata if shared else data.auxdata[rows], events)


def _distinct(data: Dataset) -> tuple[Dataset, Indices, Indices]:
    """Return the distinct toys, where each first occurs, and which of them each toy is.

    With few events most toys repeat, and one fit serves all the copies.
    """
    if data.events:
        return data, np.arange(len(data.counts)), np.arange(len(data.counts))
    auxdata = np.broadcast_to(data.auxdata, (len(data.counts), data.auxdata.shape[1]))
    values = np.hstack([np.where(np.isnan(data.counts), 0, data.counts), auxdata])
    keys = np.einsum("tv,v->t", values, np.sin(np.arange(values.shape[1]) + 1.0))
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(values[first[copies]], values):  # Different toys have the same key.
        first = copies = np.arange(len(values))
    return _rows(data, first), first, copies


def without_fixed_pulls(model: Model, bounds: Bounds, data: Dataset) -> Dataset:
    """Move the auxiliary data of fixed parameters to their values, so that they add no pull."""
    tau, sigma = model.parameters.tau, model.parameters.sigma
    centred = np.where(bounds.free, 0, bounds.lower) * np.where(tau > 0, tau, sigma > 0)
    return data._replace(auxdata=np.where(bounds.free, data.auxdata, centred))
