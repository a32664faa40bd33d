"""A starting point at which the likelihood is not zero."""

import numpy as np

from histlike.arrays import Floats, Indices
from histlike.errors import ZeroLikelihoodError, listing
from histlike.minimize.box import Box
from histlike.model.evaluator import Evaluator
from histlike.model.likelihood import NEGLIGIBLE
from histlike.model.model import Model
from histlike.model.terms import Dataset


def feasible_start(model: Model, data: Dataset, box: Box, start: Floats) -> Floats:
    """Return a point near `start` at which each bin with events has a positive rate."""
    evaluator, no_events = Evaluator(model.terms), Dataset(np.zeros_like(data.counts), data.auxdata)
    needs_rate = (model.parameters.tau > 0) & (data.auxdata > 0)
    has_events = (data.counts > 0) & ~model.gaussian
    # Off the bounds and off α = 0, because products and one-sided variations are flat there.
    span = np.minimum(box.upper - box.lower, 1)
    inside = Box(box.lower + span / 100, box.upper - span / 100)
    scatter = np.random.default_rng(0).normal(0, 0.3, (4, len(start)))
    for origin in (start, model.nominal, *(model.nominal + scatter)):
        theta = inside.nearest(np.where(needs_rate & (origin <= 0), 1, origin))
        for _ in range(50):
            evaluator.gradient(no_events, theta)
            starved = np.flatnonzero(has_events & ~(evaluator.rates.bin > NEGLIGIBLE))
            if len(starved) == 0 and np.isfinite(evaluator.value(data, theta)):
                return theta
            step = _feeding_step(evaluator, data, box, theta, starved)
            if not (step.any() and np.isfinite(step).all()):
                break
            theta = box.nearest(theta + step)
    raise ZeroLikelihoodError(_explanation(model, box, theta, starved))


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def _feeding_step(
    evaluator: Evaluator, data: Dataset, box: Box, theta: Floats, starved: Indices
) -> Floats:
    """Return the mean of the shortest steps that lift each starved bin to just above zero."""
    slopes, local_bin = evaluator.slopes, evaluator.terms.locals.bin
    step = np.zeros(len(theta))
    for b in starved:
        row = np.concatenate([slopes.jacobian[b], slopes.local_jacobian * (local_bin == b)])
        row *= np.where(row > 0, theta < box.upper, theta > box.lower)
        if (norm := row @ row) > NEGLIGIBLE:
            step += row * (0.1 * data.counts[b] - evaluator.rates.bin[b]) / norm / len(starved)
    return step


def _explanation(model: Model, box: Box, theta: Floats, starved: Indices) -> str:
    held = np.flatnonzero(~box.free & ~model.parameters.fixed)
    values = ", ".join(f"{model.labels[p]} = {box.lower[p]:g}" for p in held[:4])
    opening = f"The likelihood is zero{f' at {values}' if values else ''}"
    derived = model.parameters.derived
    if undefined := model.parameters.labelled(
        derived & ~np.isfinite(model.parameters.completed(theta))
    ):
        return (
            f"{opening}: the formula for {listing(undefined)} has no finite value near the start. "
            "Give its parameters 'inits' and 'bounds' within which it is defined."
        )
    if len(starved) == 0:
        return f"{opening}: a parameter with a Poisson constraint cannot be positive, or overflows."
    return (
        f"{opening}: there are events in {listing(model.bin_labels[b] for b in starved)}, "
        "where no allowed parameter values give a positive rate. Add a background there, "
        "or merge each such bin with a neighbour."
    )
