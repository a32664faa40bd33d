"""The significance of an excess, from toys."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from histlike.arrays import Floats
from histlike.infer.asymptotics import log_tail
from histlike.infer.hypothesis import HypothesisTest
from histlike.infer.toys.exclusion import BACKGROUND, MIXTURE, SIGNAL
from histlike.infer.toys.mixture import BACKGROUND_ONLY, Component, Mixture
from histlike.infer.toys.options import ToyOptions
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, quantile, tail
from histlike.infer.toys.throw import Ensemble
from histlike.infer.toys.weighted import Tails, normalized

# The p-values by the ending of their JSON keys, and the distributions behind them.
_Found = tuple[dict[str, Probability], tuple[Distribution, ...]]


class ToyDiscovery(NamedTuple):
    p0: float | None
    p0_expected: float
    summary: ToySummary


def toy_discovery(test: HypothesisTest, options: ToyOptions) -> ToyDiscovery:
    """Return the observed p₀, and that of the median toy with a signal of strength 1."""
    run = ToyRun(test.problem, test.box, test.index, options, weighted=True)
    profile = test.asimov if test.problem.blind else test.observed
    hypotheses = np.array([profile.at(0.0).values, test.asimov.best.values, profile.best.values])
    q0 = None if test.problem.blind else test.observed.t(0.0)[0]
    found, distributions = (_weighted if run.weighted else _unweighted)(run, hypotheses, q0)
    uncertainties = {f"p0{end}": p.uncertainty for end, p in found.items()}
    uncertainties |= {f"z{end}": z_uncertainty(p) for end, p in found.items()}
    bounds = tuple(f"{key}{end}" for end, p in found.items() if p.is_bound for key in ("p0", "z"))
    if bounds:
        test.problem.warn(
            "No background toy is as extreme as the observed or expected signal, so that p0 is an "
            "upper bound and its z a lower bound, at 95% CL. Throw more toys."
        )
    shifts = {SIGNAL: math.sqrt(test.asimov.t(0.0)[0]), BACKGROUND: 0.0}
    distributions = tuple(
        each._replace(asymptotic_tail=partial(_asymptotic_tail, shifts[each.hypothesis]))
        for each in distributions
    )
    summary = run.summary(
        uncertainties, bounds=bounds, statistic="q0", observed=q0, distributions=distributions
    )
    return ToyDiscovery(found[""].value if found.get("") else None, found["_exp"].value, summary)


def _weighted(run: ToyRun, hypotheses: Floats, q0: float | None) -> _Found:
    """Reach the background's tail with toys at the expected signal and at the best fit."""
    ensemble, signal, best_fit = Ensemble("q0", 0.0, MIXTURE, (0.0,)), Component(1), Component(2)
    components = BACKGROUND_ONLY, signal, best_fit, Component(2, 0.6), signal, *[best_fit] * 3
    run.throw({ensemble: Mixture(hypotheses, components)}, 2 * run.toys)
    (statistics,), log_weights, strata = run.weighted_toys(ensemble)
    null, alternative = map(normalized, log_weights[:2])
    tails = Tails(statistics, null, alternative, strata)
    found = {"_exp": tails.expected(0.5, ratio=False)}
    return found | ({} if q0 is None else {"": tails.tail(q0)}), (
        Distribution(SIGNAL, statistics, None, alternative),
        Distribution(BACKGROUND, statistics, None, null),
    )


def _unweighted(run: ToyRun, hypotheses: Floats, q0: float | None) -> _Found:
    """Count toys without weights, as files of version 1 hold them."""
    ensembles = [Ensemble("q0", 0.0, h) for h in (BACKGROUND, SIGNAL)]
    run.throw(dict(zip(ensembles, hypotheses[:2], strict=True)), run.toys)
    background, signal = (run.statistics(each)[:, 0] for each in ensembles)
    found = {"_exp": tail(background, quantile(signal, 0.5))}
    return found | ({} if q0 is None else {"": tail(background, q0)}), (
        Distribution(SIGNAL, signal, None),
        Distribution(BACKGROUND, background, None),
    )


def z_of(p: float) -> float:
    """Return the significance of a p-value; 0 for a deficit."""
    return max(0.0, -float(ndtri(p)))


def z_uncertainty(p: Probability) -> float:
    return p.uncertainty * math.sqrt(2 * math.pi) * math.exp(z_of(p.value) ** 2 / 2)


def _asymptotic_tail(sqrt_q_asimov: float, q0: float) -> float:
    return math.exp(log_tail(math.sqrt(max(q0, 0)) - sqrt_q_asimov))
