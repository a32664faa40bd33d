"""A starting point at which the likelihood is not zero."""

from collections.abc import Mapping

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
_LARGER = np.array([1.0, 2, 8, 64])  # factors on the backgrounds
_RANDOM_SHAPES, _SHAPE_REACH = 64, 2.0


def feasible_start(likelihood: Likelihood, data: Dataset, bounds: Bounds, start: Floats) -> Floats:
    """Return a point near `start` at which each bin with events has a positive rate."""
    evaluator = Evaluator(likelihood.compiled)
    for origin in _starts_for_shapes(likelihood, bounds, start) if likelihood.has_shapes else ():
        if np.isfinite(evaluator.value(data, origin)):
            return np.array(origin)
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


def _starts_for_shapes(likelihood: Likelihood, bounds: Bounds, start: Floats) -> Floats:
    """Return rows with the nominal shapes, with larger backgrounds, and with random shapes."""
    nominal, shapes = bounds.clip(likelihood.nominal), likelihood.in_shapes
    rows = np.tile(nominal, (1 + len(_LARGER) + _RANDOM_SHAPES, 1))
    rows[0] = np.where(shapes, nominal, start)
    rows[1 : 1 + len(_LARGER), likelihood.background_factors] *= _LARGER[:, None]
    reach = _SHAPE_REACH * (np.abs(nominal) + 1)
    lower, upper = bounds.clip(nominal - reach), bounds.clip(nominal + reach)
    scatter = np.random.default_rng(0).uniform(lower, upper, (_RANDOM_SHAPES, len(start)))
    np.copyto(rows[-_RANDOM_SHAPES:], scatter, where=shapes)
    return bounds.clip(rows)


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


def negative_density(
    likelihood: Likelihood, bounds: Bounds, dips: Mapping[int, tuple[float, float]]
) -> ZeroLikelihoodError:
    """Return the error for a fit whose held parameters leave a density negative."""
    b, (place, _) = max(dips.items(), key=lambda item: item[1][1])
    return ZeroLikelihoodError(
        f"{_opening(likelihood, bounds)}: the density of {likelihood.channel_of(b).name!r} is "
        f"negative near {place:.6g}, whatever the free parameters. Hold the others at values that "
        "leave it positive, or widen the bounds of the background."
    )


def _opening(likelihood: Likelihood, bounds: Bounds) -> str:
    held = np.flatnonzero(~bounds.free & ~likelihood.parameters.fixed)
    values = ", ".join(f"{likelihood.labels[p]} = {bounds.lower[p]:g}" for p in held[:4])
    return f"The likelihood is zero{f' at {values}' if values else ''}"


def _explanation(
    likelihood: Likelihood, bounds: Bounds, theta: Floats, without_rate: Indices
) -> str:
    opening, derived = _opening(likelihood, bounds), likelihood.parameters.derived
    if undefined := likelihood.parameters.labelled(
        derived & ~np.isfinite(likelihood.parameters.with_derived(theta))
    ):
        return (
            f"{opening}: the formula for {listing(undefined)} has no finite value near the start. "
            "Give its parameters 'inits' and 'bounds' within which it is defined."
        )
    homes = [likelihood.channel_of(b) for b in without_rate.tolist()] or likelihood.channels
    if shaped := [c.name for c in homes if any(each.shape for each in c.samples)]:
        return (
            f"{opening}: in {listing(dict.fromkeys(shaped))}, no allowed parameter values were "
            "found at which each shape has an integral, and the density is positive at every "
            "event. Check the held values and the starts, and add a background that covers all "
            "the events."
        )
    if len(without_rate) == 0:
        return f"{opening}: a parameter with a Poisson constraint cannot be positive, or overflows."
    bins = listing(likelihood.bin_labels[b] for b in without_rate)
    return (
        f"{opening}: there are events in {bins}, "
        "where no allowed parameter values give a positive rate. Add a background there, "
        "or merge each such bin with a neighbour."
    )
