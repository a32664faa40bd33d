"""Markov chains from nutpie's No-U-Turn sampler, and the tests of their convergence.

The criteria are those of Vehtari et al., arXiv:1903.08008.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, from_extra
from histlike._util.parallel import stop_if_abandoned
from histlike.infer.bayes.target import LogPosterior

# The largest R-hat and the least effective sample size, of a reported parameter and of any other.
STRICT, LOOSE = (1.01, 400), (1.05, 100)
_MAX_DIVERGENT = 0.01
_MIN_CROSSINGS = 20


class Chain(NamedTuple):
    values: Floats  # [draw, free parameter]
    divergences: int


def libraries() -> tuple[Any, Any]:
    """Return nutpie, and ArviZ's statistics of arrays."""
    with from_extra("bayes"), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
        import nutpie.compiled_pyfunc
        from arviz_stats.base import array_stats
    return nutpie, array_stats


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    draws: int
    target_accept: float
    in_z: bool = False  # whether to record the sampler's coordinates, and not the parameters

    def run(self, target: LogPosterior, origin: Floats, seed: np.random.SeedSequence) -> Chain:
        """Run one chain, from a random point near the parameter values `origin`."""
        nutpie, random = libraries()[0], np.random.default_rng(seed)
        centre, recorder = target.near_to(origin), _Recorder(target, self.in_z)
        start = _feasible(target, centre, random)
        model = nutpie.compiled_pyfunc.from_pyfunc(
            len(start),
            lambda: recorder.log_density,
            lambda *_: recorder.draw,
            expanded_dtypes=[np.dtype("float64")] * 2,
            expanded_shapes=[start.shape, (1,)],
            expanded_names=["values", "met_zero"],
            make_initial_point_fn=lambda _: start.copy(),
        )
        sampler = nutpie.sample(
            model,
            draws=self.draws,
            tune=max(self.draws // 5, 400),
            target_accept=self.target_accept,
            seed=int(random.integers(2**63)),
            maxdepth=8,
            chains=1,
            cores=1,
            save_warmup=False,
            progress_bar=False,
            blocking=False,  # or else an interrupt would pass for the end of a short chain
        )
        try:
            trace = _wait(sampler)
        except BaseException:
            sampler.cancel()
            raise
        diverged = trace.sample_stats["diverging"].values[0]
        met_zero = trace.posterior["met_zero"].values[0, :, 0] > 0
        return Chain(trace.posterior["values"].values[0], int(np.sum(diverged & ~met_zero)))


def _wait(sampler: Any) -> Any:
    while True:
        with suppress(TimeoutError):
            return sampler.wait(timeout=0.1)
        stop_if_abandoned()


class _Recorder:
    """Marks the trajectories that reach a zero of the likelihood, which are not divergences."""

    def __init__(self, target: LogPosterior, in_z: bool) -> None:
        self._target, self._in_z, self._met_zero = target, in_z, False

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        value, gradient = self._target.log_density(z)
        if value == -math.inf:
            self._met_zero = True
        return value, gradient

    def draw(self, z: Floats) -> dict[str, Floats]:
        met_zero, self._met_zero = self._met_zero, False
        return {
            "values": np.array(z) if self._in_z else self._target.values(z),
            "met_zero": np.array([float(met_zero)]),
        }


def _feasible(target: LogPosterior, centre: Floats, random: np.random.Generator) -> Floats:
    for spread in np.geomspace(1, 1e-4, 2000):
        z: Floats = centre + spread * random.normal(size=len(centre))
        if math.isfinite(target.log_density(z)[0]):
            return z
    raise FitError(
        "No chain can start, as some rate is negative everywhere near the best fit. "
        "Merge the bins that have few events, or raise the lower bounds of the factors on them."
    )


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
    """Raise unless the chains move between two minima. R-hat misses one that no chain visits."""
    beyond = draws > (best + other) / 2
    crossings = np.count_nonzero(beyond[:, 1:] != beyond[:, :-1])
    if crossings < _MIN_CROSSINGS:
        raise ConvergenceError(
            f"The likelihood has minima at {name!r} = {best:.3g} and {other:.3g}, and the "
            f"chains passed between them only {crossings} times, too few to weigh one against the "
            "other. Raise --draws, or sample each on its own with --bounds, or bounds=."
        )
