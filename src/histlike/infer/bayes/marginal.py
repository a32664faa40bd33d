"""What the draws say of one parameter, and how precisely."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from histlike._util.arrays import Floats
from histlike.infer.bayes.chains import libraries
from histlike.infer.bayes.convergence import STRICT, ConvergenceError, check_mixing, mixing

# Equal probability on either side, or the shortest single interval.
IntervalKind = Literal["central", "shortest"]

_MIN_IN_TAIL = 10  # effective draws
_BATCHES_PER_CHAIN = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The numbers that describe a marginal posterior, or else their Monte Carlo uncertainties."""

    mean: float
    std: float
    median: float
    lower: float  # of the credible interval
    upper: float
    lower_limit: float  # one-sided
    upper_limit: float


def summarise(name: str, draws: Floats, cl: float, interval: IntervalKind) -> dict[str, Any]:
    """Return the fields of `Summary` for [chain, draw], with their uncertainties and mixing."""
    statistics = libraries()[1]
    r_hat, ess = map(float, mixing(draws))
    check_mixing(name, r_hat, ess, STRICT, draws.shape[-1])
    found = {
        "mean": (draws.mean(), statistics.mcse(draws, method="mean")),
        "std": (draws.std(ddof=1), statistics.mcse(draws, method="sd")),
    }
    levels = {"median": 0.5, "lower": (1 - cl) / 2, "upper": (1 + cl) / 2}
    for key, level in (levels | {"lower_limit": 1 - cl, "upper_limit": cl}).items():
        found[key] = _quantile(name, draws, level)
    if interval == "shortest":
        found["lower"], found["upper"] = _shortest(draws, cl)
    names = [field.name for field in fields(Summary)]
    values, errors = ({key: float(found[key][i]) for key in names} for i in (0, 1))
    return {**values, "mc_uncertainty": Summary(**errors), "r_hat": r_hat, "ess": ess}


def _quantile(name: str, draws: Floats, level: float) -> tuple[float, float]:
    statistics = libraries()[1]
    in_tail = min(level, 1 - level) * statistics.ess(draws, method="quantile", prob=level)
    if not in_tail >= _MIN_IN_TAIL:
        raise ConvergenceError(
            f"Only {in_tail:.2g} effective draws of {name!r} lie beyond its {100 * level:.6g}% "
            f"quantile, and it takes {_MIN_IN_TAIL}. Raise --draws, or draws=, to about "
            f"{2 * draws.shape[1] * _MIN_IN_TAIL / in_tail:.0f}."
        )
    return float(np.quantile(draws, level)), statistics.mcse(draws, method="quantile", prob=level)


def _shortest(draws: Floats, cl: float) -> list[tuple[float, float]]:
    hdi = libraries()[1].hdi
    batches = np.array_split(draws.ravel(), _BATCHES_PER_CHAIN * len(draws))
    scatter = np.std([hdi(batch, cl) for batch in batches], axis=0, ddof=1)
    # The ends of a shortest interval settle only as the cube root of the number of draws.
    return list(zip(hdi(draws.ravel(), cl), scatter / len(batches) ** (1 / 3), strict=True))
