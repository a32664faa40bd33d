"""What is timed: how each library does a task, and how closely the answers must agree."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from scipy.special import ndtr, ndtri

import histlike as hl

Answer = dict[str, float]
SIGMAS = (-2, -1, 0, 1, 2)
TOYS = {"histlike": 500, "nextstat": 20}  # per hypothesis
DEEPER = 1e-3  # in −2 ln L; above the rounding of the largest likelihoods
ROUNDINGS = 4  # that a peer's n ln ν − ν − ln n! can take, in −2 ln L


class DeeperMinimumError(Exception):
    """A peer's fit ended below histlike's, so it is histlike that is wrong."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """Each library's function takes its built model and returns numbers by name."""

    histlike: Callable[..., Answer]
    nextstat: Callable[..., Answer] | None = None
    pyhf: Callable[..., Answer] | None = None
    tolerance: Callable[[str, Answer], float]  # of one number, given histlike's answer
    units: Mapping[str, int] = field(default_factory=dict)  # by library; divides a call's time

    def disagreement(self, ours: Answer, theirs: Answer, rounding: float = 0) -> str | None:
        """Return how a peer's answer differs from histlike's, or None if they agree."""
        if "twice_nll" in ours and theirs["twice_nll"] < ours["twice_nll"] - DEEPER - rounding:
            raise DeeperMinimumError(f"−2 ln L is {theirs['twice_nll']}, below {ours['twice_nll']}")
        shared = [name for name in ours if name in theirs]
        for name in shared:
            if not math.isclose(theirs[name], ours[name], abs_tol=self.tolerance(name, ours)):
                return f"{name} is {theirs[name]:.7g}, not {ours[name]:.7g}"
        return None if shared else "nothing to compare"


def band(observed: Any, expected: Any) -> Answer:
    names = ["observed", *(f"expected {n:+}σ" for n in SIGMAS)]
    return dict(zip(names, map(float, [observed, *expected]), strict=True))


def peers_rounding(model) -> float:
    """Return the rounding error of a peer's −2 ln L that comes from the largest auxiliary count.

    With 2·10¹¹ of them, as in 3LRJR, pyhf's value jumps by 0.002 between neighbouring points.
    """
    tau = max(model.parameters.tau.max(), 1)
    return ROUNDINGS * math.ulp(tau * math.log(tau))


def histlike_fit(model):
    fit, poi = hl.fit(model), model.poi()
    sigma = math.sqrt(fit.covariance[poi, poi])
    # On a bound the libraries define the uncertainty differently, so it is not compared.
    return {"twice_nll": fit.twice_nll} | ({} if fit.at_bound else {"σ(POI)": sigma})


def nextstat_fit(nextstat, model):
    fit = nextstat.fit(model)
    return {"twice_nll": fit.twice_nll, "σ(POI)": fit.uncertainties[model.poi_index()]}


def pyhf_fit(pyhf, model, data):
    pyhf.set_backend(pyhf.tensorlib, "minuit")  # SciPy's optimiser gives no uncertainties
    values, twice_nll = pyhf.infer.mle.fit(
        data, model, return_uncertainties=True, return_fitted_val=True
    )
    return {"twice_nll": float(twice_nll), "σ(POI)": float(values[model.config.poi_index][1])}


def histlike_cls(model):
    result = hl.cls(model, 1.0)
    return band(result.observed, result.expected)


def nextstat_cls(nextstat, model):
    cls, (clsb, clb) = nextstat.hypotest(1.0, model, return_tail_probs=True)
    # The band follows from the two tails. NextStat's `cls_curve` would need a second point.
    root_q_asimov = ndtri(clb) - ndtri(clsb)
    return band(cls, [ndtr(n - root_q_asimov) / ndtr(n) for n in SIGMAS])


def pyhf_cls(pyhf, model, data):
    pyhf.set_backend(pyhf.tensorlib, "scipy")
    return band(*pyhf.infer.hypotest(1.0, data, model, return_expected_set=True))


def histlike_limit(model):
    result = hl.limit(model)
    return band(result.observed, result.expected)


def nextstat_limit(nextstat, model):
    return band(*nextstat.upper_limit(model, method="root"))


def pyhf_limit(pyhf, model, data):
    # Plain floats: the scan fails on JAX's arrays, and JAX compiles anew for NumPy's scalars.
    def hypotest(mu, *args, **kwargs):
        observed, expected = pyhf.infer.hypotest(float(mu), *args, **kwargs)
        return float(observed), [float(each) for each in expected]

    pyhf.set_backend(pyhf.tensorlib, "scipy")
    limits = pyhf.infer.intervals.upper_limits
    # `upper_limit` is this scan from 0, where CLs can be NaN. It lowers its start as needed.
    _, upper = model.config.suggested_bounds()[model.config.poi_index]
    with mock.patch.object(limits, "hypotest", hypotest):
        return band(*limits.toms748_scan(data, model, upper / 100, upper))


def histlike_impacts(model):
    # NextStat refits at θ₀ ± σ₀. Our refits at θ̂ ± σ₀ are carried there along a parabola.
    return {
        f"{e.name} {way}": x * ((x + 1) * e.prefit_up + (x - 1) * e.prefit_down) / 2
        for e in hl.impacts(model, workers=1).impacts
        if None not in (e.pull, e.prefit_up, e.prefit_down)
        for way, x in (("up", 1 - e.pull), ("down", -1 - e.pull))
    }


def nextstat_impacts(nextstat, model):
    ranked = nextstat.ranking(model)
    return {f"{e['name']} {way}": e[f"delta_mu_{way}"] for e in ranked for way in ("up", "down")}


def histlike_toys(model):
    result = hl.cls(model, 1.0, toys=TOYS["histlike"], seed=1, workers=1)
    return {"CLs+b": result.clsb, "CLb": result.clb}


def nextstat_toys(nextstat, model):
    options = {"n_toys": TOYS["nextstat"], "seed": 1, "return_tail_probs": True}
    _, (clsb, clb) = nextstat.hypotest_toys(1.0, model, **options)
    return {"CLs+b": clsb, "CLb": clb}


def monte_carlo_error(p: float) -> float:
    """Return three standard deviations of the difference of two tail fractions, plus one toy."""
    weight = sum(1 / n for n in TOYS.values())
    return 3 * math.sqrt(p * (1 - p) * weight) + weight


# The tolerances are generous, for a peer that is ruled out can only flatter histlike.
TASKS = {
    "fit": Task(
        histlike=histlike_fit,
        nextstat=nextstat_fit,
        pyhf=pyhf_fit,
        tolerance=lambda name, ours: 0.01 if name == "twice_nll" else 0.05 * ours[name],
    ),
    "cls": Task(
        histlike=histlike_cls,
        nextstat=nextstat_cls,
        pyhf=pyhf_cls,
        tolerance=lambda name, ours: 0.02 * ours[name] + 1e-5,
    ),
    "limit": Task(
        histlike=histlike_limit,
        nextstat=nextstat_limit,
        pyhf=pyhf_limit,
        tolerance=lambda name, ours: 0.01 * ours[name] if math.isfinite(ours[name]) else 0,
    ),
    "impacts": Task(
        histlike=histlike_impacts,
        nextstat=nextstat_impacts,
        tolerance=lambda name, ours: 0.1 * max(map(abs, ours.values())),
    ),
    "toys": Task(
        histlike=histlike_toys,
        nextstat=nextstat_toys,
        tolerance=lambda name, ours: monte_carlo_error(ours[name]),
        units={library: 2 * n for library, n in TOYS.items()},
    ),
}
