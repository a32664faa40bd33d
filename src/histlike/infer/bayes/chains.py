"""Markov chains from nutpie's No-U-Turn sampler."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError
from histlike._util.extras import from_extra
from histlike._util.parallel import stop_if_abandoned
from histlike.infer.bayes.target import Target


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

    def run(self, target: Target, origin: Floats, seed: np.random.SeedSequence) -> Chain:
        """Run one chain, from a random point near the parameter values `origin`."""
        nutpie, random = libraries()[0], np.random.default_rng(seed)
        centre, recorder = target.near_to(origin), _Recorder(target)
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
    """Tells divergences from paths that are rightly turned back where the likelihood is 0."""

    def __init__(self, target: Target) -> None:
        self._target, self._met_zero = target, False

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        value, gradient = self._target.log_density(z)
        if value == -math.inf:
            self._met_zero = True
        return value, gradient

    def draw(self, z: Floats) -> dict[str, Floats]:
        met_zero, self._met_zero = self._met_zero, False
        return {
            "values": self._target.values(z),
            "met_zero": np.array([float(met_zero)]),
        }


def _feasible(target: Target, centre: Floats, random: np.random.Generator) -> Floats:
    for spread in np.geomspace(1, 1e-4, 2000):
        z: Floats = centre + spread * random.normal(size=len(centre))
        if math.isfinite(target.log_density(z)[0]):
            return z
    raise FitError(
        "No chain can start, as some rate is negative everywhere near the best fit. "
        "Merge the bins that have few events, or raise the lower bounds of the factors on them."
    )
