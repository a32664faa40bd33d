"""The minimum over the discrete choices of a model's envelopes."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, ZeroLikelihoodError
from histlike.engine.tolerances import DEEPER
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.model.likelihood import Likelihood
from histlike.model.shapes.parameters import Envelope

_MAX_COMBINATIONS = 64  # With more, one envelope is varied at a time.


def with_choices_held(likelihood: Likelihood, bounds: Bounds, values: Floats) -> Bounds:
    """Return bounds that hold the choices of `values`, and the parameters that those leave idle."""
    return bounds.fix_all(likelihood.idle(values), values) if likelihood.envelopes else bounds


def deepest_choice(
    likelihood: Likelihood, fit: Callable[[Bounds, Floats], Minimum], bounds: Bounds, start: Floats
) -> Minimum:
    """Return the deepest fit of any choices, with their penalties in its ΔNLL.

    The parameters of the other choices have the values of their own fits, from which the next
    fits of those choices start.
    """
    positions = [envelope.position for envelope in likelihood.envelopes]
    allowed = allowed_choices(likelihood, bounds)
    theta, fits = bounds.clip(start), dict[tuple[int, ...], Minimum | None]()
    errors: list[ZeroLikelihoodError] = []

    def depth(choices: tuple[int, ...]) -> float:
        if choices not in fits:
            own, fits[choices] = theta.copy(), None
            own[positions] = choices
            try:
                found = fit(with_choices_held(likelihood, bounds, own), own)
            except ZeroLikelihoodError as error:
                errors.append(error)
            else:
                fits[choices] = found._replace(delta_nll=found.delta_nll + likelihood.penalty(own))
                np.copyto(theta, found.values, where=likelihood.in_choices_only)
        known = fits[choices]
        return math.inf if known is None else known.delta_nll

    best = tuple(
        min(own, key=lambda c: abs(c - theta[j])) for own, j in zip(allowed, positions, strict=True)
    )
    if math.prod(map(len, allowed)) <= _MAX_COMBINATIONS:
        best = _deepest(depth, best, list(product(*allowed)))
    else:
        before = None
        while best != before:
            before = best
            for k, own in enumerate(allowed):
                best = _deepest(depth, best, [(*best[:k], c, *best[k + 1 :]) for c in own])
    if (winner := fits[best]) is None:
        raise errors[0]
    losers = likelihood.idle(winner.values) & likelihood.in_choices_only
    return winner._replace(values=np.where(losers, theta, winner.values))


def _deepest(
    depth: Callable[[tuple[int, ...]], float], first: tuple[int, ...], others: list[tuple[int, ...]]
) -> tuple[int, ...]:
    """Return the deepest choices. The first are kept unless others are noticeably deeper."""
    to_beat, best = depth(first) - DEEPER, min(others, key=depth)
    return best if depth(best) < to_beat else first


def allowed_choices(likelihood: Likelihood, bounds: Bounds) -> list[list[int]]:
    """Return for each envelope the choices that are within the bounds of its parameter."""
    return [_allowed(likelihood, bounds, envelope) for envelope in likelihood.envelopes]


def _allowed(likelihood: Likelihood, bounds: Bounds, envelope: Envelope) -> list[int]:
    lower, upper = (each[envelope.position] for each in bounds)
    if allowed := [c for c in range(len(envelope.names)) if lower <= c <= upper]:
        return allowed
    known = ", ".join(f"{c} for {name!r}" for c, name in enumerate(envelope.names))
    raise HistlikeError(
        f"{likelihood.labels[envelope.position]!r} is a discrete choice, and cannot be {lower:g}. "
        f"It is {known}."
    )
