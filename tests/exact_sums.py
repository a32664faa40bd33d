"""CLs, limits and p₀ of counting models, as sums over every possible outcome.

This is NumPy and SciPy alone. Each bin has a signal s and a background b. With `tau`, the
background of a bin has a factor γ, which a Poisson count of mean γτ constrains: a shapesys.
Without `tau` a signal may be negative, and the rate is then clipped at 0.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import xlogy
from scipy.stats import nbinom, norm, poisson

BAND_TAILS = norm.cdf([-2, -1, 0, 1, 2])


class Counting:
    """`largest` bounds the signal strengths that will be asked about."""

    def __init__(self, n, s, b, tau=None, *, largest, hybrid=False, statistic="qtilde"):
        self.n, self.s, self.b = (np.atleast_1d(each).astype(float) for each in (n, s, b))
        self.tau = None if tau is None else np.atleast_1d(tau).astype(float)
        self.hybrid, self.statistic = hybrid, statistic
        widest = self.b * (1 + (0 if tau is None else 6 / np.sqrt(self.tau)) * hybrid)
        axes = [_up_to(mean) for mean in np.maximum(self.n, widest + largest * self.s.clip(0))]
        if tau is not None:
            axes += [[each] if hybrid else _up_to(1.3 * each) for each in self.tau]
        grid = np.stack([each.ravel() for each in np.meshgrid(*axes, indexing="ij")], axis=1)
        # The observation goes last, and has no probability of its own.
        outcomes = np.vstack([grid, np.concatenate([self.n, [] if tau is None else self.tau])])
        self.counts, self.aux = np.hsplit(outcomes, [len(self.n)])
        self.estimate = self._estimate(100 * largest)
        self.best = self._nll(self.estimate[:, None])

    def _gamma(self, mu):
        """Return the conditional fit of γ, which is the root of a quadratic."""
        if self.tau is None:
            return np.ones_like(self.counts)
        signal, total = mu * self.s, self.b + self.tau
        linear = total * signal - self.b * (self.counts + self.aux)
        root = np.sqrt(linear**2 + 4 * total * self.b * self.aux * signal)
        return (root - linear) / (2 * total * self.b)

    def _rates(self, mu, gamma):
        return np.maximum(mu * self.s + gamma * self.b, 0)

    def _nll(self, mu, profiled=True):
        gamma = self._gamma(mu) if profiled else np.ones_like(self.counts)
        rates = self._rates(mu, gamma)
        terms = rates - xlogy(self.counts, rates)
        if self.tau is not None:
            terms += gamma * self.tau - xlogy(self.aux, gamma * self.tau)
        return terms.sum(axis=1)

    def _estimate(self, upper):
        low, high = np.zeros(len(self.counts)), np.full(len(self.counts), float(upper))
        for _ in range(40):
            mu = ((low + high) / 2)[:, None]
            rates = self._rates(mu, self._gamma(mu))
            rising = ((rates > 0) - self.counts / np.maximum(rates, 1e-100)) @ self.s > 0
            low, high = np.where(rising, low, mu[:, 0]), np.where(rising, mu[:, 0], high)
        return low

    def _probabilities(self, mu):
        if self.hybrid:  # A gamma prior makes the background's count negative binomial.
            terms = np.empty_like(self.counts)
            for i, (s, b, tau) in enumerate(zip(self.s, self.b, self.tau, strict=True)):
                k = np.arange(self.counts[:, i].max() + 1)
                pmf = np.convolve(nbinom.pmf(k, tau + 1, tau / (tau + b)), poisson.pmf(k, mu * s))
                terms[:, i] = pmf[self.counts[:, i].astype(int)]
        else:
            gamma = self._gamma(mu)[-1]
            terms = poisson.pmf(self.counts, self._rates(mu, gamma))
            if self.tau is not None:
                terms *= poisson.pmf(self.aux, gamma * self.tau)
        return np.append(terms.prod(axis=1)[:-1], 0)

    def _q(self, mu):
        if self.statistic == "qtilde":
            return np.where(self.estimate < mu, 2 * (self._nll(mu) - self.best), 0)
        profiled = self.statistic == "tevatron"
        return 2 * (self._nll(mu, profiled) - self._nll(0, profiled))

    def tails(self, mu):
        """Return CLs+b and CLb, each for the five expected outcomes and then the observed."""
        q, signal, background = self._q(mu), self._probabilities(mu), self._probabilities(0)
        order = np.argsort(-q)
        quantiles = q[order][np.searchsorted(np.cumsum(background[order]), BAND_TAILS)]
        beyond = q >= np.append(quantiles, q[-1])[:, None] - 1e-7
        return beyond @ signal, beyond @ background

    def cls(self, mu):
        return np.divide(*self.tails(mu))

    def limits(self, largest, alpha=0.05):
        """Return where each of the six CLs curves falls below α for the last time."""
        grid = np.geomspace(largest / 40, largest, 40)
        above = np.array([self.cls(mu) for mu in grid]) > alpha
        last = [np.flatnonzero(column)[-1] for column in above.T]
        return np.array(
            [
                brentq(lambda mu, k=k: self.cls(mu)[k] - alpha, *grid[i : i + 2], rtol=1e-4)
                for k, i in enumerate(last)
            ]
        )

    def p0(self):
        q0 = 2 * (self._nll(0) - self.best)
        return self._probabilities(0) @ (q0 >= q0[-1] - 1e-7)


def _up_to(mean):
    return np.arange(poisson.isf(1e-9, mean) + 2)


def workspace(n, s, b, tau=None):
    """Return the same model as pyhf's JSON."""
    n, s, b = (np.atleast_1d(each).astype(float).tolist() for each in (n, s, b))
    shapesys = []
    if tau is not None:
        shapesys = [{"name": "g", "type": "shapesys", "data": (b / np.sqrt(tau)).tolist()}]
    mu = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "s", "data": s, "modifiers": [mu]},
        {"name": "b", "data": b, "modifiers": shapesys},
    ]
    return {
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": n}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
