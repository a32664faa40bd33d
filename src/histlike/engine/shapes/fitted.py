"""What Python asks of the event terms of an evaluator."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine import entry
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.parts import PartState

if TYPE_CHECKING:
    from histlike.engine.shapes.unbinned import EventTermState


class DensityTerm(PartState):
    """Marks the state of an event term, whose kernels only a model with one imports."""


def _terms(evaluator: Evaluator) -> list[tuple["EventTermState", Indices]]:
    """Return each event term, with the shared parameters of its block."""
    return [
        (
            cast("EventTermState", link.state),
            block.model.value[: block.model.n_shared].astype(np.intp),
        )
        for block in evaluator.state.blocks
        for link in block.links
        if isinstance(link.state, DensityTerm)
    ]


def has_densities(evaluator: Evaluator) -> bool:
    """Tell whether a model has an unbinned channel, or a shape that can turn negative."""
    return any(isinstance(part, DensityTerm) for part in evaluator.parts)


def compressed(data: Dataset) -> Dataset:
    """Return one dataset with nodes in place of many events, or itself if it has no such."""
    sets = tuple(each.compressed for row in data.events for each in row)
    return data._replace(events=(sets,)) if sets and sets != data.events[0] else data


def is_weighted(data: Dataset) -> bool:
    return any(each.is_weighted for row in data.events for each in row)


def allow_expansions(evaluator: Evaluator) -> None:
    evaluator.is_reusable = False
    for term, _ in _terms(evaluator):
        term.allow_expansions()


def set_stiffness(evaluator: Evaluator, stiffness: float) -> None:
    """Set the stiffness of the penalty on a negative density."""
    for term, _ in _terms(evaluator):
        term.dips.set_stiffness(stiffness)


def smooth_panels(evaluator: Evaluator, theta: Floats) -> list[Floats]:
    """Return for each unbinned channel the edges of panels on which its densities are smooth."""
    evaluator.compute(entry.VALUE, None, theta)
    return [term.panel_edges() for term, _ in _terms(evaluator) if not term.model.is_guard]


def dips(evaluator: Evaluator) -> dict[int, tuple[float, float]]:
    """Return where a density is held at 0 at the last point, and how far it has given way.

    The key is the channel's first bin.
    """
    found: dict[int, tuple[float, float]] = {}
    for term, _ in _terms(evaluator):
        _, to_beat = found.get(term.model.first_bin, (0.0, 0.0))
        if (deepest := term.dips.deepest) and deepest[1] > to_beat:
            found[term.model.first_bin] = deepest
    return found


def moving_dips(evaluator: Evaluator) -> Mask:
    """Return the parameters that move a density where it is held at 0, given the last Jacobian."""
    moving = np.zeros(len(evaluator.state.theta), dtype=bool)
    for term, shared in _terms(evaluator):
        if term.dips.deepest:
            forces = term.dips.penalty.information @ term.jacobian * term.jacobian
            moving[shared] |= forces.sum(axis=0) > 0
    return moving


def sandwich(evaluator: Evaluator, data: Dataset, theta: Floats, inverse: Covariance) -> Covariance:
    """Return H⁻¹CH⁻¹, given H⁻¹ (Langenbruch, Eur. Phys. J. C 82 (2022) 393).

    C is the variance of the gradient: Σ w² ∇ln ν ∇ln νᵀ for the events, and for every other term
    its own Hessian. So C − H has entries only among the shared parameters.
    """
    terms, counts = _terms(evaluator), np.full(len(data.counts), np.nan)
    for term, _ in terms:
        if not term.model.is_guard:
            counts[term.model.bins] = data.counts[term.model.bins]
    events, excess = data._replace(counts=counts), np.zeros(inverse.of_shared.shape)
    evaluator.compute(entry.HESSIAN, events, theta)
    for block in evaluator.state.blocks:
        at = inverse.shared.searchsorted(block.model.value[: block.model.n_shared])
        lower = np.tril(block.hessian[: len(at), : len(at)])
        excess[np.ix_(at, at)] -= lower + np.tril(lower, -1).T
    for shared, matrix in score_covariances(evaluator, events, theta):
        at = inverse.shared.searchsorted(shared)
        excess[np.ix_(at, at)] += matrix
    matrix = inverse.of_shared
    return replace(inverse, of_shared=matrix + matrix @ excess @ matrix)


def score_covariances(
    evaluator: Evaluator, data: Dataset, theta: Floats
) -> list[tuple[Indices, Floats]]:
    """Return for each fitted channel some parameters, and Σ w² ∇ln ν ∇ln νᵀ by those."""
    squared = tuple(each.weighted_by_variances for each in data.events[0])
    evaluator.compute(entry.JACOBIAN, data._replace(events=(squared,)), theta)
    found = []
    for term, shared in _terms(evaluator):
        if term.is_fitted:
            penalty = term.dips.penalty.information * bool(term.dips.deepest)
            found.append(
                (shared, term.jacobian.T @ (term.total.information + penalty) @ term.jacobian)
            )
    return found
