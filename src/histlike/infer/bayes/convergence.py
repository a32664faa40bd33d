"""Whether chains can be trusted, by the criteria of Vehtari et al., arXiv:1903.08008."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError
from histlike.infer.bayes.chains import libraries

# The largest R-hat and the least effective sample size, of a reported parameter and of any other.
STRICT, LOOSE = (1.01, 400), (1.05, 100)
_MAX_DIVERGENT = 0.01
_MIN_CROSSINGS = 20


class ConvergenceError(FitError):
    """Markov chains that do not yet describe the posterior."""


@dataclass(frozen=True, slots=True)
class Diagnostics:
    """The worst values among all the parameters."""

    r_hat: float
    ess: float
    divergences: int


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """Return the rank-normalised split R-hat and the bulk ESS of [..., chain, draw]."""
    statistics = libraries()[1]
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        r_hat, ess = statistics.rhat(draws), statistics.ess(draws)
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)


def check_mixing(
    name: str, r_hat: float, ess: float, limits: tuple[float, int], draws: int
) -> None:
    if r_hat <= limits[0] and ess >= limits[1]:
        return
    raise ConvergenceError(
        f"The chains have not converged: {name!r} has R-hat {r_hat:.3f} (at most {limits[0]}) and "
        f"an effective sample size of {ess:.0f} (at least {limits[1]}). Raise --draws, or draws=, "
        f"well above {draws}. If R-hat stays high, the chains are in separate modes: sample each "
        "with --bounds."
    )


def diagnose(names: Sequence[str], draws: Floats, divergences: int) -> Diagnostics:
    """Return the diagnostics of [parameter, chain, draw], if they are good enough."""
    if divergences > _MAX_DIVERGENT * draws[0].size:
        raise ConvergenceError(
            f"{divergences} of {draws[0].size} draws diverged, so the chains may have missed a "
            "narrow part of the posterior. Take smaller steps: raise --target-accept, or "
            "target_accept=, closer to 1."
        )
    r_hat, ess = mixing(draws)
    for worst in (int(np.argmax(r_hat)), int(np.argmin(ess))):
        check_mixing(names[worst], r_hat[worst], ess[worst], LOOSE, draws.shape[-1])
    return Diagnostics(float(r_hat.max()), float(ess.min()), divergences)


def check_visited(name: str, draws: Floats, best: float, other: float) -> None:
    """Require traffic between two minima. R-hat cannot see one that every chain misses."""
    beyond = draws > (best + other) / 2
    crossings = np.count_nonzero(beyond[:, 1:] != beyond[:, :-1])
    if crossings < _MIN_CROSSINGS:
        raise ConvergenceError(
            f"The likelihood has minima at {name!r} = {best:.3g} and {other:.3g}, and the "
            f"chains passed between them only {crossings} times, too few to weigh one against the "
            "other. Raise --draws, or sample each on its own with --bounds, or bounds=."
        )
