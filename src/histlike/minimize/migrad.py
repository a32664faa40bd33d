"""iminuit as a local minimiser, and as a second opinion on Newton's minimum."""

import math

import numpy as np
from iminuit import Minuit

from histlike.arrays import Floats
from histlike.minimize.box import Box
from histlike.minimize.covariance import Covariance
from histlike.model.evaluator import Evaluator
from histlike.model.minuit import new_minuit
from histlike.model.model import Model
from histlike.model.terms import Dataset

# Minuit's matrices are dense. Past this many parameters they would cost more than the fit.
MOST_PARAMETERS = 1000


def migrad(
    model: Model, evaluator: Evaluator, data: Dataset, box: Box, start: Floats, widths: Floats
) -> tuple[Floats, bool]:
    """Run MIGRAD and HESSE. Return where they end, and whether they find it a valid minimum.

    Minuit's transformation has no slope on a bound, which it can neither reach nor leave.
    So a parameter that presses on a bound is held there, and any other starts inside.
    """
    theta, margin = start.copy(), np.minimum(widths, box.upper - box.lower)
    inside = Box(box.lower + 1e-2 * margin, box.upper - 1e-2 * margin)
    held, valid = np.zeros(len(theta), dtype=bool), False
    for _ in range(10):
        gradient, was_held = evaluator.gradient(data, theta), held
        outward_bound = np.where(gradient > 0, box.lower, box.upper)
        held = (np.abs(theta - outward_bound) < 1e-3 * margin) & (gradient != 0) | ~box.free
        if not evaluator.value(data, np.where(held, outward_bound, theta)) < np.inf:
            held = ~box.free
        theta = np.where(held, outward_bound, theta)
        if held.all() or (valid and np.array_equal(held, was_held)):
            return theta, True
        theta = np.where(held, theta, inside.nearest(theta))
        minuit = new_minuit(evaluator, data, model.labels, theta, *box.holding_all(held, theta))
        minuit.errors, minuit.tol = np.fmax(0.1 * margin[~held], 1e-300), 1e-4
        minuit.migrad(ncall=300, iterate=1).hesse()
        theta[~held], valid = minuit.values, minuit.fmin.edm < 1e-6
    return theta, False


class _LeanMinuit(Minuit):  # type: ignore[misc]
    """Skips two loops in Python that take ten times as long as MIGRAD, and that nothing reads."""

    ndof = math.nan

    def _make_covariance(self) -> None:
        pass


def second_opinion(
    evaluator: Evaluator, data: Dataset, box: Box, values: Floats, covariance: Covariance
) -> Floats:
    """Return where MIGRAD ends when started 0.001 σ from `values`.

    It works in units z, with θ = values + R z and RRᵀ the covariance, because that is the one
    way to hand it a covariance to start from.
    """
    root = covariance.root()[:, covariance.varied]

    def point(z: Floats) -> Floats:
        return box.nearest(values + root @ z)

    def cost(z: Floats) -> float:
        return evaluator.value(data, point(z))

    cost._parameters = {"z": None}  # type: ignore[attr-defined]  # spares Minuit the signature
    start = np.full(root.shape[1], 1e-3 / np.sqrt(root.shape[1]))
    minuit = _LeanMinuit(
        cost,
        start,
        grad=lambda z: evaluator.gradient(data, point(z)) @ root,
        g2=lambda z: np.ones(len(z)),
        name=list(map(str, range(len(start)))),
    )
    minuit.errordef, minuit.strategy = Minuit.LIKELIHOOD, 0
    return point(np.array(minuit.migrad(iterate=1).values))
