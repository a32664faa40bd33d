"""A starting point at which the likelihood is not zero."""

import numpy as np

from histlike._util.arrays import Floats, Indices
from histlike._util.errors import ZeroLikelihoodError, listing
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.norms import NEGLIGIBLE_YIELD
from histlike.engine.propagation import rate_slopes
from histlike.minimize.bounds import Bounds
from histlike.model.likelihood import Likelihood

_MAX_STEPS, _RANDOM_ORIGINS, _SCATTER = 50, 4, 0.3
_OFF_BOUND = 0.01  # of a parameter's range, or of 1 if that is less
_TARGET_RATE = 0.1  # of the count


def feasible_start(likelihood: Likelihood, data: Dataset, bounds: Bounds, start: Floats) -> Floats:
    """Return a point near `start` at which each bin with events has a positive rate."""
    evaluator = Evaluator(likelihood.compiled)
    needs_rate = (likelihood.parameters.tau > 0) & (data.auxdata > 0)
    has_events = (data.counts > 0) & ~likelihood.empty(data) & ~likelihood.gaussian
    # Start off the bounds and off α = 0, because products and one-sided variations are flat there.
    margin = _OFF_BOUND * np.minimum(bounds.upper - bounds.lower, 1)
    inside = Bounds(bounds.lower + margin, bounds.upper - margin)
    scatter = np.random.default_rng(0).normal(0, _SCATTER, (_RANDOM_ORIGINS, len(start)))
    others = (likelihood.nominal, *(likelihood.nominal + scatter)) if bounds.free.any() else ()
    for origin in (start, *others):
        theta = inside.clip(np.where(needs_rate & (origin <= 0), 1, origin))
        for _ in range(_MAX_STEPS):
            rates = evaluator.rates(theta)
            without_rate = has_events & ~(rates > 0)
            if not without_rate.any() and np.isfinite(evaluator.value(data, theta)):
                return theta
            wanted = np.where(without_rate, _TARGET_RATE * data.counts - rates, 0)
            step = _step_towards(evaluator, bounds, theta, wanted)
            if not (step.any() and np.isfinite(step).all()):
                break
            theta = bounds.clip(theta + step)
    raise ZeroLikelihoodError(_explanation(likelihood, bounds, theta, np.flatnonzero(without_rate)))


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def _step_towards(evaluator: Evaluator, bounds: Bounds, theta: Floats, wanted: Floats) -> Floats:
    """Return the mean of the shortest steps that each raise one bin's rate by what is `wanted`."""
    bins, parameters, slopes, n_bins, _ = rate_slopes(evaluator, theta)
    movable = np.where(
        slopes > 0, (theta < bounds.upper)[parameters], (theta > bounds.lower)[parameters]
    )
    norms = np.bincount(bins, movable * slopes**2, n_bins)
    per_slope = np.where(norms > NEGLIGIBLE_YIELD, wanted / norms, 0) / max(
        np.count_nonzero(wanted), 1
    )
    return np.bincount(parameters, movable * slopes * per_slope[bins], len(theta)).astype(float)


def _explanation(
    likelihood: Likelihood, bounds: Bounds, theta: Floats, without_rate: Indices
) -> str:
    held = np.flatnonzero(~bounds.free & ~likelihood.parameters.fixed)
    values = ", ".join(f"{likelihood.labels[p]} = {bounds.lower[p]:g}" for p in held[:4])
    opening = f"The likelihood is zero{f' at {values}' if values else ''}"
    derived = likelihood.parameters.derived
    if undefined := likelihood.parameters.labelled(
        derived & ~np.isfinite(likelihood.parameters.with_derived(theta))
    ):
        return (
            f"{opening}: the formula for {listing(undefined)} has no finite value near the start. "
            "Give its parameters 'inits' and 'bounds' within which it is defined."
        )
    if len(without_rate) == 0:
        return f"{opening}: a parameter with a Poisson constraint cannot be positive, or overflows."
    bins = listing(likelihood.bin_labels[b] for b in without_rate)
    return (
        f"{opening}: there are events in {bins}, "
        "where no allowed parameter values give a positive rate. Add a background there, "
        "or merge each such bin with a neighbour."
    )
