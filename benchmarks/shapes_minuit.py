"""The problems of `shapes` as a user of iminuit and numba-stats would write them.

With weights this is HESSE's covariance, and so less work than the sandwich.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from iminuit import Minuit
from numba_stats import bernstein, crystalball, crystalball_ex, truncexpon, truncnorm, voigt

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


def _extended(signal, background, n_sig, n_bkg, weights=None) -> float:
    logarithms = np.log(n_sig * signal + n_bkg * background)
    return n_sig + n_bkg - (logarithms.sum() if weights is None else weights @ logarithms)


def _falling(x, ends, slope):
    return truncexpon.pdf(x, *ends, ends[0], -1 / slope)


def _normalised(distribution, x, ends, *arguments):
    return distribution.pdf(x, *arguments) / np.diff(distribution.cdf(ends, *arguments))[0]


def _peak(x, ends, n_sig, n_bkg, mean, sigma, slope):
    return _extended(truncnorm.pdf(x, *ends, mean, sigma), _falling(x, ends, slope), n_sig, n_bkg)


def _zmumu(x, ends, mass, sigma, n_sig, n_bkg, slope):
    half, arguments = np.diff(ends)[0] / 2, (2.4955 / 2, mass, sigma)
    nodes = ends[0] + half * np.append(_NODES + 1, _NODES + 3) / 2
    norm = half / 2 * np.tile(_WEIGHTS, 2) @ voigt.pdf(nodes, *arguments)
    return _extended(voigt.pdf(x, *arguments) / norm, _falling(x, ends, slope), n_sig, n_bkg)


def _hgg_dscb(x, ends, mu, n_bkg, c1, c2, c3, c4, t_scale, t_res, t_yield, t_spur):
    mean, sigma, beta = (
        125.09 * (1 + 0.003 * t_scale),
        1.8 * 1.1**t_res,
        np.array([1, c1, c2, c3, c4]),
    )
    signal = _normalised(crystalball_ex, x, ends, 1.5, 6.0, sigma, 1.8, 10.0, sigma, mean)
    background = bernstein.density(x, beta, *ends) / (beta.mean() * np.diff(ends)[0])
    pulls = (t_scale**2 + t_res**2 + t_yield**2 + t_spur**2) / 2
    return pulls + _extended(signal, background, 500 * mu * 1.05**t_yield + 40 * t_spur, n_bkg)


def _weighted(x, ends, weights, n_sig, n_bkg, mean, sigma, c1, c2):
    signal, span = _normalised(crystalball, x, ends, 1.8, 4.0, mean, sigma), np.diff(ends)[0]
    z = 2 * (x - ends[0]) / span - 1
    background = (1 + c1 * z + c2 * (2 * z * z - 1)) / (span * (1 - c2 / 3))
    return _extended(signal, background, n_sig, n_bkg, weights)


def _dijet(counts, edges, logarithms, widths, n_sig, n_bkg, p2, p3, p4):
    of_rest, of_x = logarithms
    background = np.sum(widths * np.exp(p2 * of_rest - (p3 + p4 * of_x) * of_x), axis=1)
    signal = np.diff(truncnorm.cdf(edges, edges[0], edges[-1], 3.0, 0.15))
    rates = n_sig * signal + n_bkg * background / background.sum()
    return np.sum(rates - counts - counts * np.log(rates / np.maximum(counts, 1)))


def _normsys(hi: float, lo: float) -> Callable[[float], float]:
    """Return HistFactory's interpolation code 4."""
    powers, rows, values = np.arange(7.0), [np.eye(7)[0]], [1.0]
    for side, kappa in ((1, hi), (-1, lo)):
        rows += [side**powers, powers * side ** (powers - 1), powers * (powers - 1) * side**powers]
        values += [kappa * (side * np.log(kappa)) ** k for k in range(3)]
    polynomial = np.polynomial.Polynomial(np.linalg.solve(rows, values))
    return lambda a: hi**a if a > 1 else lo**-a if a < -1 else polynomial(a)


_EFFICIENCY, _BACKGROUND = _normsys(1.1, 0.92), _normsys(1.15, 0.88)


def _mixed(x, ends, mu, n_bkg, slope, eff, bkg_norm, gamma0, gamma1):
    scale, norm = mu * _EFFICIENCY(eff), _BACKGROUND(bkg_norm)
    first, second = 6 * scale + 50 * norm * gamma0, 9 * scale + 20 * norm * gamma1
    counted = first + second - 58 * np.log(first) - 31 * np.log(second)
    pulls = eff**2 + bkg_norm**2 + ((gamma0 - 1) / 0.06) ** 2 + ((gamma1 - 1) / 0.1) ** 2
    signal = truncnorm.pdf(x, *ends, 125.0, 1.7)
    return counted + pulls / 2 + _extended(signal, _falling(x, ends, slope), 20 * scale, n_bkg)


def _cost(name: str, observable: dict, observation: dict) -> Callable[..., float]:
    if name == "dijet":
        edges, (nodes, weights) = np.array(observable["edges"]), np.polynomial.legendre.leggauss(4)
        halves = np.diff(edges)[:, None] / 2
        x = (edges[:-1, None] + halves * (1 + nodes)) / 13
        counts = np.array(observation["data"], float)
        return partial(_dijet, counts, edges, (np.log1p(-x), np.log(x)), halves * weights)
    data = [np.array(each, float) for each in (observation["events"], observable["range"])]
    data += [np.array(observation["weights"])] if "weights" in observation else []
    costs = {"zmumu": _zmumu, "hgg_dscb": _hgg_dscb, "weighted": _weighted, "mixed": _mixed}
    return partial(costs.get(name, _peak), *data)


def fit_of(name: str, document: dict) -> Callable[[], float]:
    """Return a call that runs MIGRAD and HESSE, and returns the POI."""
    config = document["measurements"][0]["config"]
    settings = {each["name"]: (*each["inits"], each["bounds"][0]) for each in config["parameters"]}
    settings |= {f"gamma{i}": (1, (0.01, 3)) for i in range(2 * (name == "mixed"))}
    if "slope" in settings:  # numba-stats has only falling exponentials.
        settings["slope"] = settings["slope"][0], (settings["slope"][1][0], -1e-6)
    cost = _cost(name, document["channels"][0]["observable"], document["observations"][0])

    @np.errstate(all="ignore")
    def fit() -> float:
        minuit = Minuit(cost, **{key: init for key, (init, _) in settings.items()})
        minuit.errordef = Minuit.LIKELIHOOD
        for key, (_, bounds) in settings.items():
            minuit.limits[key] = bounds
        return minuit.migrad().hesse().values[config["poi"]]

    return fit
