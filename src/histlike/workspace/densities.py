"""The densities of shapes in plain NumPy, for validation and conversion. Fits use the engine's."""

from collections.abc import Callable, Mapping
from functools import cache
from math import comb
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.workspace.formula import Formula
from histlike.workspace.landmarks import landmarks
from histlike.workspace.shapes import TAILS, Argument, Observable, Shape

Values = Mapping[str, Any]  # of the parameters and expressions, by name

_GAUSS_LEGENDRE = cache(lambda: np.polynomial.legendre.leggauss(8))  # its nodes and weights
_FIRST_PANELS = 256
_MAX_HALVINGS = 40
_MAX_PANELS = 200_000
_TOLERANCE = 1e-11  # of a panel's integral, relative to its bin's
_NEGLIGIBLE = 1e-19  # the same, relative to the whole range's
# Panels start at these distances from a peak, in σ, so that no narrow peak falls between nodes.
_AROUND_A_PEAK = np.outer([-1, 1], 2.0 ** np.arange(-1, 24)).ravel()
_FINEST = 2.0**-28  # of the range. It stands in for the σ of a shape that has none.
# A singular density is followed until its panels are this narrow, relative to |x| and the range.
_NARROWEST = 1e-12
_INTEGRABLE = 1e-6  # It has no integral if its relative error is then larger than this.


class NoIntegralError(HistlikeError):
    """A density that cannot be integrated. `near` is where in the range the trouble is."""

    def __init__(self, near: float) -> None:
        super().__init__(f"The density has no integral near {near:g}.")
        self.near = near


def value_of(argument: Argument, values: Values) -> Any:
    return argument.evaluate(values) if isinstance(argument, Formula) else argument


def unnormalised(shape: Shape, observable: Observable, x: Floats, values: Values) -> Floats:
    """Return a multiple of the density of a shape that is no sum or envelope."""
    given = {key: float(value_of(each, values)) for key, each in shape.arguments.items()}
    coefficients = [float(value_of(each, values)) for each in shape.coefficients]
    low, high = observable.low, observable.high
    u, result = (x - low) / (high - low), np.empty_like(x)
    with np.errstate(all="ignore"):
        if shape.density is not None:
            result[...] = shape.density.evaluate({**values, observable.name: x})
        elif shape.type == "exponential":  # These two are scaled to at most 1, against overflow.
            result = np.exp(given["slope"] * (x - (high if given["slope"] > 0 else low)))
        elif shape.type == "power":
            result = (x / (high if given["exponent"] > 0 else low)) ** given["exponent"]
        elif shape.type == "chebyshev":
            result[...] = np.polynomial.chebyshev.chebval(2 * u - 1, [1, *coefficients])
        elif shape.type == "bernstein":
            n = len(coefficients) - 1
            terms = (c * comb(n, k) * u**k * (1 - u) ** (n - k) for k, c in enumerate(coefficients))
            result[...] = sum(terms)
        elif shape.type == "voigtian":
            from scipy.special import voigt_profile

            result = voigt_profile(x - given["mean"], given["sigma"], given["width"] / 2)
        else:
            result = _gaussian_with_tails((x - given["mean"]) / given["sigma"], given)
    return result


def _gaussian_with_tails(t: Floats, given: Mapping[str, float]) -> Floats:
    exponent = -t * t / 2
    for outwards, keys in zip((-t, t), TAILS, strict=True):
        if keys[0] in given:
            alpha, n = given[keys[0]], given[keys[1]]
            tail = -alpha * alpha / 2 - n * np.log1p(alpha / n * (outwards - alpha))
            exponent = np.where(outwards > alpha, tail, exponent)
    return np.exp(exponent)


@np.errstate(all="ignore")  # Arguments of an absurd size overflow.
def integrals(shape: Shape, observable: Observable, edges: Floats, values: Values) -> Floats:
    """Return the integrals of `unnormalised` between successive edges, or raise an error."""
    cuts = np.linspace(edges[0], edges[-1], _FIRST_PANELS + 1)
    cuts = np.append(cuts, np.clip(near_features(shape, observable, values), edges[0], edges[-1]))
    return _adaptive(lambda x: unnormalised(shape, observable, x, values), edges, cuts)


@np.errstate(all="ignore")
def near_features(shape: Shape, observable: Observable, values: Values) -> Floats:
    """Return points of the range that crowd around wherever a density may change abruptly."""
    places, width = observable.edges[[0, -1]], _FINEST * (observable.high - observable.low)
    if "sigma" in shape.arguments:
        places, width = (value_of(shape.arguments[key], values) for key in ("mean", "sigma"))
    elif shape.density is not None:
        found = landmarks(shape.density, observable.name)
        places = np.append(places, [each.evaluate(values) for each in found])
    points = np.add.outer(places, width * _AROUND_A_PEAK).ravel()
    return np.asarray(points[(points > observable.low) & (points < observable.high)])


def _adaptive(function: Callable[[Floats], Floats], edges: Floats, cuts: Floats) -> Floats:
    """Integrate by Gauss–Legendre quadrature, halving each panel until that changes nothing."""
    nodes, weights = _GAUSS_LEGENDRE()

    def rule(start: Floats, width: Floats) -> Floats:
        return function(start[:, None] + width[:, None] * (nodes + 1) / 2) @ weights * width / 2

    cuts = np.union1d(edges, cuts)
    start, width, n_bins = cuts[:-1], np.diff(cuts), len(edges) - 1
    bins = np.searchsorted(edges, start, side="right") - 1
    total, doubt, span = np.zeros(n_bins), 0.0, edges[-1] - edges[0]
    coarse = rule(start, width)
    for _ in range(_MAX_HALVINGS):
        width = width / 2
        left, right = rule(start, width), rule(start + width, width)
        error = np.nan_to_num(np.abs(left + right - coarse), nan=np.inf, posinf=np.inf)
        worst = float(start[error.argmax()])
        if np.isinf(error.max()) or len(start) > _MAX_PANELS:
            break
        scale = np.abs(total) + np.bincount(bins, np.abs(left + right), n_bins)
        again = error > _TOLERANCE * scale[bins] + _NEGLIGIBLE * scale.sum()
        at_limit = again & (width < _NARROWEST * (np.abs(start) + span))
        again, doubt = again & ~at_limit, doubt + error[at_limit].sum()
        if doubt > _INTEGRABLE * scale.sum():
            break
        total += np.bincount(bins, np.where(again, 0, left + right), n_bins)
        if not again.any():
            return total
        start = np.append(start[again], (start + width)[again])
        coarse = np.append(left[again], right[again])
        width, bins = np.tile(width[again], 2), np.tile(bins[again], 2)
    raise NoIntegralError(worst)


def normalisation(shape: Shape, observable: Observable, values: Values) -> float:
    """Return the integral of `unnormalised` over the observable's range."""
    return float(integrals(shape, observable, observable.edges[[0, -1]], values)[0])


def _weighted_terms(
    shape: Shape, observable: Observable, values: Values
) -> list[tuple[float, Shape]]:
    shape = next(iter(shape.parts.values())) if shape.type == "envelope" else shape
    return [
        (float(value_of(share, values)) / normalisation(term, observable, values), term)
        for share, term in shape.terms()
    ]


def density(shape: Shape, observable: Observable, x: Floats, values: Values) -> Floats:
    """Return a shape's density, normalised over the range. An envelope gives its first choice."""
    terms = _weighted_terms(shape, observable, values)
    return np.asarray(sum(w * unnormalised(term, observable, x, values) for w, term in terms))


def shares(shape: Shape, observable: Observable, edges: Floats, values: Values) -> Floats:
    """Return the integrals of `density` between successive edges."""
    terms = _weighted_terms(shape, observable, values)
    return np.asarray(sum(w * integrals(term, observable, edges, values) for w, term in terms))
