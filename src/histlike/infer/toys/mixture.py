"""Importance sampling of toys from a mixture of hypotheses.

A toy x has the weight p(x | h) / Σ_c share_c p(x | c) under the hypothesis h, where the sum is
over the components of the mixture. This is the balance heuristic of multiple importance sampling.
Every hypothesis that is tested is also a component, so no weight exceeds the inverse of its share.

The hypotheses are conditional fits to one dataset. Their likelihood ratio is then mostly a
function of the fitted POI, and the weights stay even however many nuisance parameters there are.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.minimize.bounds import Bounds
from histlike.model.binning import FineBins
from histlike.model.model import Model
from histlike.model.sampling import split_normal

LOG_ZERO = -1e30  # It stands for the logarithm of a rate of 0, and keeps log weights finite.
_MAX_TILT = 1e3  # in standard deviations of the background
_DOT = "ctv,tv->ct"  # sums over the variables, for each component and toy


class Component(NamedTuple):
    """A distribution on the line from the background (`tilt` 0) to another hypothesis (1).

    A negative tilt is a deficit, which needs no negative POI and gives no negative rate.
    """

    hypothesis: int
    tilt: float = 1.0


BACKGROUND_ONLY = Component(0)


class Mixture(NamedTuple):
    """Toys come from the components in turn. One that is listed twice has twice the share."""

    hypotheses: Floats  # a row of parameters for each, with the background first
    components: tuple[Component, ...]


def tilted(background: Floats, other: Floats, tilt: float, positive: Mask | bool) -> Floats:
    """Interpolate or extrapolate means linearly. Below both, `positive` ones fall geometrically.

    >>> tilted(np.array([4.0, 4.0]), np.array([8.0, 8.0]), -2, np.array([True, False]))
    array([ 1., -4.])
    """
    if tilt == 1:
        return other
    linear = background + tilt * (other - background)
    low, high = np.minimum(background, other), np.maximum(background, other)
    with np.errstate(all="ignore"):  # where the result is not used
        geometric = low * (low / high) ** ((low - linear) / (high - low))
    return np.where(positive & (linear < low), geometric, linear)


class Tilts:
    """Finds the tilts that centre a component on a tail of the test of one hypothesis."""

    def __init__(self, model: Model, data: Dataset, background: Floats, signal: Floats) -> None:
        fine = FineBins(model.likelihood, np.array([background, signal]))
        model, data = replace(model, likelihood=fine.likelihood), fine.binned(data)
        constrained = model.parameters.constrained
        observed = np.concatenate([data.counts, data.auxdata[constrained]])
        sigmas = np.concatenate(
            [np.nan_to_num(model.likelihood.sigmas), model.parameters.sigma[constrained]]
        )
        used = ~np.isnan(observed)
        self._observed, self._poisson = observed[used], sigmas[used] == 0
        means = np.array([model.asimov(each)[used] for each in (background, signal)])
        self._means = np.where(self._poisson, np.maximum(means, 1e-12), means)
        difference = self._means[1] - self._means[0]
        variances = np.where(self._poisson, self._means[0], sigmas[used] ** 2)
        # The log-likelihood ratio is linear in the data, with these coefficients.
        self._slopes = difference / variances
        self._slopes[self._poisson] = np.log1p(np.maximum(self._slopes[self._poisson], -1 + 1e-12))
        self._deficit_width = math.sqrt(variances @ self._slopes**2)
        self._excess_width = math.sqrt(difference**2 @ (1 / variances))

    def fluctuation(self, z: float) -> float:
        """Return the tilt of a background fluctuation by about z standard deviations."""
        width = self._excess_width if z > 0 else self._deficit_width
        return z / width if width > 1e-6 else 0.0

    def observed(self) -> float:
        """Return the tilt, up to 1, whose mean log-likelihood ratio is that of the data."""
        low, high = self.fluctuation(-_MAX_TILT), 1.0
        for _ in range(24):
            tilt = (low + high) / 2
            means = tilted(self._means[0], self._means[1], tilt, self._poisson)
            low, high = (low, tilt) if (means - self._observed) @ self._slopes > 0 else (tilt, high)
        return high


class MixtureSampler:
    """Draws a batch of toys from their components, with log weights as [toy, hypothesis]."""

    def __init__(
        self,
        model: Model,
        mixture: Mixture,
        strata: Indices,
        left_out: Mask,
        random: np.random.Generator,
    ) -> None:
        self._model, self._hypotheses = model, mixture.hypotheses
        self._left_out, self._random = left_out, random
        self._expected_counts = Evaluator(model.likelihood.compiled).expected_counts
        pure = [Component(h) for h in range(len(mixture.hypotheses))]
        self._components = list(dict.fromkeys([*pure, *mixture.components]))
        positions = np.array([self._components.index(each) for each in mixture.components])
        self._shares = np.bincount(positions, minlength=len(self._components)) / len(positions)
        self._source = positions[strata]
        self._log_density = np.zeros((len(self._components), len(strata)))

    def frequentist(self) -> tuple[Dataset, Floats]:
        """Draw counts and auxiliary data. Both enter the likelihood ratio."""
        model, thetas = self._model, self._hypotheses
        sigma, tau = model.parameters.sigma, model.parameters.tau
        auxdata = np.zeros((len(self._source), len(sigma)))
        normal, skew = sigma > 0, -model.parameters.asymmetry
        auxdata[:, normal] = self._normal(thetas[:, None, normal], sigma[normal], skew[normal])
        auxdata[:, tau > 0] = self._poisson((thetas * tau)[:, None, tau > 0])
        rates = np.array([self._expected_counts(theta[None]) for theta in thetas])
        return self._sample(self._counts(rates), auxdata)

    def hybrid(self, bounds: Bounds, floating: Mask, auxdata: Floats) -> tuple[Dataset, Floats]:
        """Draw parameters from their priors, and then counts. The ratio is of the joint density.

        The variable that the hypotheses share is each parameter's distance from its conditional
        fit, or for a gamma prior its ratio to that fit. With the parameter itself in that role,
        hypotheses would not overlap once systematic uncertainties dominate.
        """
        parameters, fits = self._model.parameters, self._hypotheses[:, None]
        normal, gamma = floating & (parameters.sigma > 0), floating & (parameters.tau > 0)
        thetas = np.repeat(fits, len(self._source), axis=1)
        widths = parameters.sigma[normal], parameters.asymmetry[normal]
        thetas[..., normal] += self._normal((auxdata - fits)[..., normal], *widths)
        tau = parameters.tau[gamma]
        rate = np.maximum(fits[..., gamma], 0) * tau + 1
        thetas[..., gamma] = self._gamma(auxdata[gamma] + 1, rate) * rate / tau
        thetas = np.where(normal | gamma, bounds.clip(thetas), thetas)
        rates = np.array([self._expected_counts(each) for each in thetas])
        return self._sample(self._counts(rates), auxdata[None, :])

    def _sample(self, counts: Floats, auxdata: Floats) -> tuple[Dataset, Floats]:
        relative = self._log_density - self._log_density.max(axis=0)
        log_mixture = np.log(np.einsum("c,ct->t", self._shares, np.exp(relative)))
        return Dataset(counts, auxdata), (relative[: len(self._hypotheses)] - log_mixture).T

    # Each method below takes means as [hypothesis, toy or 1, variable]. It returns the values
    # drawn as [toy, variable], and adds their log density under each component, up to a constant.

    def _counts(self, rates: Floats) -> Floats:
        model = self._model
        counts = np.full((len(self._source), len(self._left_out)), np.nan)
        poisson = ~self._left_out & ~model.likelihood.gaussian
        counts[:, poisson] = self._poisson(rates[..., poisson])
        for channel, bins in zip(model.channels, model.bins.values(), strict=True):
            if channel.uncertainties is None or self._left_out[bins].all():
                continue
            if channel.covariance is None:
                counts[:, bins] = self._normal(rates[..., bins], channel.uncertainties)
            else:
                root = np.linalg.cholesky(channel.covariance)
                whitened = rates[..., bins] @ np.linalg.inv(root).T
                counts[:, bins] = self._normal(whitened, np.ones(len(root))) @ root.T
        return counts

    def _poisson(self, means: Floats) -> Floats:
        means = self._of_components(np.maximum(means, 0), positive=True)
        drawn = self._random.poisson(self._of_toys(means)).astype(float)
        largest = means.max(axis=0)
        ratios = means / np.where(largest > 0, largest, 1)
        log_ratios = np.log(ratios, out=np.full(means.shape, LOG_ZERO), where=ratios > 0)
        self._log_density += np.einsum(_DOT, log_ratios, drawn) - (means - largest).sum(axis=-1)
        return drawn

    def _normal(self, means: Floats, sigma: Floats, asymmetry: Floats | float = 0) -> Floats:
        shifts = self._of_components((means - means[0]) / sigma, positive=False)
        centres = self._of_toys(shifts)
        skew = asymmetry / sigma
        pulls = centres + split_normal(self._random.standard_normal(centres.shape), 1.0, skew)
        if (split := skew != 0).any():  # This turns the Gaussian below into one of two widths.
            errors = pulls[..., split] - shifts[..., split]
            excess = (1 + np.sign(errors) * skew[split]) ** -2 - 1
            self._log_density -= (excess * errors**2).sum(axis=-1) / 2
        self._log_density += np.einsum(_DOT, shifts, pulls) - (shifts**2).sum(axis=-1) / 2
        drawn: Floats = means[0] + sigma * pulls
        return drawn

    def _gamma(self, shape: Floats, rates: Floats) -> Floats:
        rates = self._of_components(rates, positive=True) + 1e-12
        drawn = self._random.gamma(shape, 1 / self._of_toys(rates))
        exponent = np.einsum(_DOT, rates - rates[0], drawn)
        self._log_density += np.log(rates / rates[0]) @ shape - exponent
        return drawn

    def _of_components(self, means: Floats, *, positive: bool) -> Floats:
        return np.array([tilted(means[0], means[h], t, positive) for h, t in self._components])

    def _of_toys(self, means: Floats) -> Floats:
        toys = np.arange(len(self._source))
        own: Floats = means[self._source, toys % means.shape[1]]
        return own


def fit_starts(mixture: Mixture, strata: Indices) -> Floats:
    """Return for each toy the hypothesis that is nearest its component, to start its fits from."""
    nearest = np.array([h if tilt > 0.5 else 0 for h, tilt in mixture.components])
    rows: Floats = mixture.hypotheses[nearest[strata]]
    return rows
