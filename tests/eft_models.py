"""Seeded random models whose yields are SM + Σ aᵢkᵢ + Σ bᵢⱼkᵢkⱼ, and their likelihood in NumPy.

`EFT.workspace()` is the document. `EFT.profile()` and `EFT.deepest()` share no code with histlike.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage, optimize
from scipy.special import gammaln, xlogy

GRID_POINTS = {1: 3001, 2: 151, 3: 41}  # along each coefficient
REACH = 12.0  # in units of `scales`. Beyond this the squared terms are far above any count.


@dataclass(frozen=True)
class EFT:
    """Three systematics, if any: a normsys on the signal, and one and a histosys on the rest."""

    sm: np.ndarray  # by bin
    linear: np.ndarray  # [coefficient, bin]
    quadratic: np.ndarray  # [coefficient, coefficient, bin], symmetric
    background: np.ndarray
    counts: np.ndarray
    scales: np.ndarray  # by coefficient: about where its square matters
    inits: np.ndarray
    bounds: np.ndarray | None  # [coefficient, 2]; None leaves the default, from 0 up
    systematics: tuple[float, float, np.ndarray] | None  # ln κ, ln κ and the shift by bin
    split: bool  # one sample for each term, and not one formula for each bin

    @property
    def names(self):
        return [f"k{i}" for i in range(len(self.scales))]

    @property
    def ranges(self):
        """The part of the bounds in which a minimum can lie, as [coefficient, 2]."""
        bounds = np.array([[0, np.inf]] * len(self.scales)) if self.bounds is None else self.bounds
        return np.clip(bounds, -REACH * self.scales[:, None], REACH * self.scales[:, None])

    def workspace(self):
        on_signal, on_rest = self._modifiers()
        samples, expressions = [], {}
        for number, (formula, data) in enumerate(self._terms()):
            expressions[f"term{number}"] = formula
            factor = {"name": f"term{number}", "type": "normfactor", "data": None}
            samples.append({"name": f"s{number}", "data": data, "modifiers": [factor, *on_signal]})
        if self.split:
            samples.append({"name": "sm", "data": self.sm.tolist(), "modifiers": on_signal})
        samples.append({"name": "rest", "data": self.background.tolist(), "modifiers": on_rest})
        parameters = [
            {"name": name, "inits": [float(self.inits[i])]}
            | ({} if self.bounds is None else {"bounds": [self.bounds[i].tolist()]})
            for i, name in enumerate(self.names)
        ]
        config = {"poi": " ".join(self.names), "expressions": expressions, "parameters": parameters}
        return {
            "channels": [{"name": "SR", "samples": samples}],
            "observations": [{"name": "SR", "data": self.counts.tolist()}],
            "measurements": [{"name": "eft", "config": config}],
            "version": "histlike-1",
        }

    def _terms(self):
        """Return a formula and its template for each sample that depends on the coefficients."""
        terms = list(zip(self.names, self.linear, strict=True))
        for i, j in combinations_with_replacement(range(len(self.scales)), 2):
            terms.append((f"k{i}*k{j}", self.quadratic[i, j] * (1 if i == j else 2)))
        if self.split:
            return [(formula, template.tolist()) for formula, template in terms]
        return [
            (" + ".join([repr(float(sm)), *(f"({float(t[b])!r})*{f}" for f, t in terms)]), one)
            for b, (sm, one) in enumerate(zip(self.sm, np.eye(len(self.sm)).tolist(), strict=True))
        ]

    def _modifiers(self):
        if self.systematics is None:
            return [], []
        *logs, shift = self.systematics
        signal, rest = (
            {"name": name, "type": "normsys", "data": {"hi": np.exp(log), "lo": np.exp(-log)}}
            for name, log in zip(("theory", "norm"), logs, strict=True)
        )
        hi, lo = (self.background + shift).tolist(), (self.background - shift).tolist()
        shape = {"name": "shape", "type": "histosys", "data": {"hi_data": hi, "lo_data": lo}}
        return [signal], [rest, shape]

    def signal(self, points):
        """Return the signal's yields as [..., bin] at points [..., coefficient]."""
        squares = np.einsum("...i,...j,ijb->...b", points, points, self.quadratic, optimize=True)
        return self.sm + points @ self.linear + squares

    def _rates(self, signal, alphas):
        """Return the rates, and their derivatives by the three α as [..., α, bin]."""
        of_signal, of_rest, shift = self.systematics
        signal = signal * np.exp(of_signal * alphas[..., 0:1])
        norm = np.exp(of_rest * alphas[..., 1:2])
        rest = norm * (self.background + alphas[..., 2:3] * shift)
        return signal + rest, np.stack([of_signal * signal, of_rest * rest, norm * shift], axis=-2)

    def _twice_nll(self, rates, counts):
        safe = np.maximum(rates, 1e-300)
        return 2 * np.sum(safe - xlogy(counts, safe) + gammaln(counts + 1), axis=-1)

    def profile(self, points, counts=None, auxdata=(0, 0, 0), steps=60):
        """Return −2 ln L at points [..., coefficient], minimised over the systematics."""
        counts, signal = self.counts if counts is None else counts, self.signal(points)
        if self.systematics is None:
            return self._twice_nll(signal + self.background, counts)
        best = alphas = np.zeros((*signal.shape[:-1], 3))
        lowest, step = np.full((*signal.shape[:-1], 1), np.inf), 0.0
        for _ in range(steps):  # Gauss-Newton steps of at most 1σ, halved where they lead uphill
            rates, slopes = self._rates(signal, alphas)
            penalty = np.sum((alphas - auxdata) ** 2, axis=-1) + 3 * np.log(2 * np.pi)
            value = (self._twice_nll(rates, counts) + penalty)[..., None]
            rates = np.maximum(rates, 1e-3)[..., None, :]
            gradient = np.sum(slopes * (1 - counts / rates), axis=-1) + alphas - auxdata
            matrix = (slopes * np.maximum(counts / rates, 1) / rates) @ slopes.swapaxes(-1, -2)
            free = ~((np.abs(alphas) == 5) & (gradient * alphas < 0))  # not pressed on a bound
            matrix = matrix * free[..., None] * free[..., None, :] + np.eye(3)
            new = np.linalg.solve(matrix, (gradient * free)[..., None])[..., 0]
            new /= np.maximum(np.abs(new).max(axis=-1, keepdims=True), 1)
            step = np.where(value <= lowest, new, step / 2)
            best, lowest = np.where(value <= lowest, alphas, best), np.minimum(value, lowest)
            if np.abs(step).max() < 1e-6:
                break
            alphas = np.clip(best - step, -5, 5)
        return lowest[..., 0]

    def deepest(self, fixed=None, counts=None):
        """Return the least −2 ln L and its point: a dense grid, with its deepest dips polished.

        `fixed` holds some coefficients, by their number.
        """
        fixed = fixed or {}
        ranges = np.array([[fixed[i]] * 2 if i in fixed else r for i, r in enumerate(self.ranges)])
        n_free = len(ranges) - len(fixed)
        axes = [
            [low] if low == high else _axis(low, high, scale, GRID_POINTS[n_free])
            for (low, high), scale in zip(ranges, self.scales, strict=True)
        ]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        values = self.profile(grid, counts, steps=4)
        dips = values == ndimage.minimum_filter(values, size=3, mode="nearest")
        starts = grid[dips][np.argsort(values[dips])[:8]]
        return min((self._polished(x, ranges, counts) for x in starts), key=lambda each: each[0])

    def _polished(self, start, ranges, counts):
        around = 1e-5 * np.vstack([np.zeros(len(start)), np.eye(len(start)), -np.eye(len(start))])

        def value_and_slope(x):
            value, *sides = self.profile((x + around) * self.scales, counts)
            return value, np.subtract(*np.reshape(sides, (2, -1))) / 2e-5

        bounds = ranges / self.scales[:, None]
        found = optimize.minimize(value_and_slope, start / self.scales, jac=True, bounds=bounds)
        return float(found.fun), found.x * self.scales


def _axis(low, high, scale, count):
    """Return points that are densest within a few `scale` of 0."""
    return 2 * scale * np.sinh(np.linspace(*np.arcsinh(np.array([low, high]) / 2 / scale), count))


def random_eft(seed, n_coefficients=None, systematics=None):
    """Return a model. The signal is a sum of squared amplitudes, and so never negative."""
    rng = np.random.default_rng([seed, 14])
    n, with_systematics = int(rng.integers(1, 4)), rng.random() < 0.5
    n = n_coefficients or n
    n_bins, scales = int(rng.integers(n, 3 * n + 4)), 10 ** rng.uniform(-2, 2, n)
    sm = 10 ** rng.uniform(1.3, 3.5) * np.exp(rng.normal(0, 0.7, n_bins))
    # Bins share most of their amplitudes, which makes other solutions nearly as good.
    amplitudes = rng.normal(size=(n, 1, n + 1))
    amplitudes = amplitudes + 10 ** rng.uniform(-1.5, 0) * rng.normal(size=(n, n_bins, n + 1))
    amplitudes[..., 1:] *= 10 ** rng.uniform(-0.7, 0)
    amplitudes /= np.sqrt(np.mean(np.sum(amplitudes**2, axis=2), axis=1))[:, None, None]
    amplitudes /= scales[:, None, None]
    linear = 2 * sm * amplitudes[..., 0]
    quadratic = sm * np.einsum("ibm,jbm->ijb", amplitudes, amplitudes)
    background = 15 + sm * 10 ** rng.uniform(-1.5, 0.5) * np.exp(rng.normal(0, 0.4, n_bins))

    truth, kind = scales * rng.normal(0, 1.2, n) * (rng.random() < 0.75), rng.integers(4)
    widths = [rng.uniform(1.5, 6, (n, 2)), np.full((n, 2), 30), np.full((n, 2), 1e4), None][kind]
    bounds = None if widths is None else widths * scales[:, None] * [-1, 1]
    inits = np.ones(n) if bounds is None else np.zeros(n)
    truth = np.abs(truth) if bounds is None else np.clip(truth, *bounds.T)
    variations = *rng.uniform(0.02, 0.2, 2), background * rng.normal(0, 0.05, n_bins)
    if not (with_systematics if systematics is None else systematics):
        variations = None
    signal = sm + truth @ linear + np.einsum("i,j,ijb->b", truth, truth, quadratic)
    counts = np.maximum(rng.poisson(signal + background), 1).astype(float)
    parts = sm, linear, quadratic, background, counts, scales, inits, bounds, variations
    return EFT(*parts, split=bool(rng.integers(2)))
