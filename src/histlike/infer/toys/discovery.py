"""The significance of an excess, from toys."""

import math
from functools import partial
from typing import NamedTuple

from scipy.special import ndtri

from histlike.infer.asymptotics import log_tail
from histlike.infer.hypothesis import HypothesisTest
from histlike.infer.toys.exclusion import BACKGROUND, SIGNAL
from histlike.infer.toys.options import ToyOptions
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, quantile, tail
from histlike.infer.toys.throw import Ensemble


class ToyDiscovery(NamedTuple):
    p0: float | None
    p0_expected: float
    summary: ToySummary


def toy_discovery(test: HypothesisTest, options: ToyOptions) -> ToyDiscovery:
    run, blind = ToyRun(test.problem, test.bounds, test.index, options), test.problem.blind
    null, alternative = (Ensemble("q0", 0.0, h) for h in (BACKGROUND, SIGNAL))
    truth = test.asimov.best.values
    without = test.asimov if blind else test.observed
    run.throw({null: without.at(0.0).values, alternative: truth}, run.toys)
    background, signal = (run.statistics(each)[:, 0] for each in (null, alternative))

    q0 = None if blind else test.observed.t(0.0)[0]
    found = {"_exp": tail(background, quantile(signal, 0.5))}
    found |= {} if q0 is None else {"": tail(background, q0)}
    uncertainties = {f"p0{end}": p.uncertainty for end, p in found.items()}
    uncertainties |= {f"z{end}": z_uncertainty(p) for end, p in found.items()}
    bounds = tuple(f"{key}{end}" for end, p in found.items() if p.is_bound for key in ("p0", "z"))
    if bounds:
        test.problem.warn(
            "No background toy is as extreme as the observed or expected signal, so that p0 is an "
            "upper bound and its z a lower bound, at 95% CL. Throw more toys."
        )
    s = math.sqrt(test.asimov.t(0.0)[0])
    distributions = (
        Distribution(SIGNAL, signal, partial(_asymptotic, s)),
        Distribution(BACKGROUND, background, partial(_asymptotic, 0.0)),
    )
    summary = run.summary(
        uncertainties, bounds=bounds, statistic="q0", observed=q0, distributions=distributions
    )
    return ToyDiscovery(found[""].value if found.get("") else None, found["_exp"].value, summary)


def z_of(p: float) -> float:
    """Return the significance of a p-value; 0 for a deficit."""
    return max(0.0, -float(ndtri(p)))


def z_uncertainty(p: Probability) -> float:
    return p.uncertainty * math.sqrt(2 * math.pi) * math.exp(z_of(p.value) ** 2 / 2)


def _asymptotic(s: float, q0: float) -> float:
    return math.exp(log_tail(math.sqrt(max(q0, 0)) - s))
