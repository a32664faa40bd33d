"""The significance of an excess, from toys."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.asymptotics import log_tail
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.profile import Profile
from histlike.infer.toys.exclusion import BACKGROUND, MIXTURE, SIGNAL
from histlike.infer.toys.mixture import Component, Mixture
from histlike.infer.toys.options import ToyOptions
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, quantile, tail
from histlike.infer.toys.throw import Ensemble
from histlike.infer.toys.weighted import Tails, normalized

_EXCESS_STEPS = 5
# The p-values by the ending of their JSON keys, and the distributions behind them.
_Found = tuple[dict[str, Probability], tuple[Distribution, ...]]


class ToyDiscovery(NamedTuple):
    p0: float | None
    p0_expected: float
    summary: ToySummary


def toy_discovery(test: HypothesisTest, options: ToyOptions) -> ToyDiscovery:
    """Return the observed p₀, and that of the median toy with a signal of strength 1."""
    run = ToyRun(test.problem, test.bounds, test.index, options, weighted=True)
    profile = test.asimov if test.problem.blind else test.observed
    hypotheses = np.array([profile.at(0.0).values, test.asimov.best.values])
    q0 = None if test.problem.blind else test.observed.t(0.0)[0]
    if run.weighted:
        excesses = [_likeliest_excess(test, each, hypotheses[0]) for each in (test.asimov, profile)]
        found, distributions = _weighted(run, np.vstack([hypotheses, excesses]), q0)
    else:
        found, distributions = _unweighted(run, hypotheses, q0)
    uncertainties = {f"p0{end}": p.uncertainty for end, p in found.items()}
    uncertainties |= {f"z{end}": z_uncertainty(p) for end, p in found.items()}
    bounds = tuple(f"{key}{end}" for end, p in found.items() if p.is_bound for key in ("p0", "z"))
    if bounds:
        test.problem.warn(
            "The observed or expected signal is too extreme for the toys to measure, so its p0 is "
            "an upper bound and its z a lower bound."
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


def _likeliest_excess(test: HypothesisTest, profile: Profile, background: Floats) -> Floats:
    """Return the parameters of the likeliest way for the background to reach a profile's q₀.

    Their Asimov data have that q₀, and the background as their fit without signal. The profile's
    best fit is such a point only if it describes the data in every bin.
    """
    problem, index, ranges = test.problem, test.index, test.bounds.fix(test.index, 0.0)
    q0, only_background = profile.t(0.0)[0], ranges.fix_all(ranges.free, background)
    values = found = profile.best.values
    closest = math.inf
    with suppress(HistlikeError):  # Any point gives right answers, only less precise ones.
        for _ in range(_EXCESS_STEPS if 1 < q0 < math.inf else 0):
            data = problem.expected(values)
            fit = problem.fitter.fit(data, ranges, background, "quick")
            held = problem.fitter.fit(data, only_background, background, "quick")
            if (
                miss := abs(2 * fit.delta_nll - q0) + 2 * (held.delta_nll - fit.delta_nll)
            ) < closest:
                found, closest = values, miss
            values = values + background - fit.values
            values[index] *= math.sqrt(q0 / max(2 * fit.delta_nll, 1e-3 * q0))
            values = test.bounds.clip(values)
    return found


def _weighted(run: ToyRun, hypotheses: Floats, q0: float | None) -> _Found:
    """Use the background, the signal, and the excesses that give the expected and observed q₀."""
    ensemble = Ensemble("q0", 0.0, MIXTURE, (0.0,))
    components = tuple(map(Component, (0, 1, 3, 2, 3, 1, 3, 3, 3)))
    run.throw({ensemble: Mixture(hypotheses, components)}, 2 * run.toys)
    (statistics,), log_weights, strata = run.weighted_toys(ensemble)
    null, alternative = map(normalized, log_weights[:2])
    tails = Tails(statistics, null, alternative, strata)
    found = {"_exp": tails.expected(0.5, ratio=False)}
    return found | ({} if q0 is None else {"": tails.tail(q0)}), (
        Distribution(SIGNAL, statistics, None, alternative.values),
        Distribution(BACKGROUND, statistics, None, null.values),
    )


def _unweighted(run: ToyRun, hypotheses: Floats, q0: float | None) -> _Found:
    """Count toys without weights, as files of version 1 hold them."""
    ensembles = [Ensemble("q0", 0.0, h) for h in (BACKGROUND, SIGNAL)]
    run.throw(dict(zip(ensembles, hypotheses, strict=True)), run.toys)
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
