"""Comparing two likelihoods at random parameter values, and saying what differs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike._util.errors import listing
from histlike.formats.hs3.dialect import UNBOUNDED
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters

POINTS = 20
NEARLY_ZERO = 1e-6  # A bin whose rate is below this gets no events in a comparison.
_TOLERANCE = 1e-9


class Equivalence(NamedTuple):
    largest_change: float  # of −2 ln L between two of the points
    changes: tuple[str, ...]
    warnings: tuple[str, ...]


def random_points(model: Model, counts: Floats, size: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield parameter vectors, each with `counts` emptied wherever its rate is not positive.

    The points lie near and far, because the interpolation changes form at |α| = 1.
    """
    p, random = model.parameters, np.random.default_rng(0)
    widths = np.where(model.likelihood.systematics, 1, np.minimum(p.widths(p.auxdata), 0.1))
    widths = np.where(widths > 0, widths, np.maximum(np.abs(p.init), 1) / 10)
    for spread in np.geomspace(0.1, 2, size):
        theta = p.init + spread * widths * random.normal(size=len(widths))
        theta = np.where(p.fixed, p.init, np.clip(theta, p.lower, p.upper))
        yield theta, np.where((rates(model, theta) > NEARLY_ZERO) | _unbinned(model), counts, 0)


def compare_likelihoods(before: Model, after: Model, labels: Mapping[str, str]) -> Equivalence:
    """Compare two models at random points. `labels` maps those of `before` to those of `after`."""
    p, q = before.parameters, after.parameters
    position = {label: index for index, label in enumerate(q.labels)}
    partner = np.array([position.get(labels.get(label, ""), -1) for label in p.labels], dtype=int)
    paired, differences, sizes, yields_differ = partner >= 0, [], [1.0], False
    for theta, counts in random_points(before, _counts(before), POINTS):
        other = q.init.copy()
        other[partner[paired]] = theta[paired]
        ours, theirs = rates(before, theta), rates(after, other)
        yields_differ |= not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=1e-12, equal_nan=True)
        first, second = before.twice_nll(theta, data=counts), after.twice_nll(other, data=counts)
        if np.isfinite(first):
            differences.append(second - first)
            sizes.append(abs(first))
    largest = float(np.ptp(differences)) if differences else np.nan

    changes = ["The expected yields change."] * yields_differ
    if not np.array_equal(_counts(before), _counts(after), equal_nan=True):
        changes.append("The observed counts change.")
    changes += _setting_changes(p, q, partner)
    if not changes and not largest <= _TOLERANCE * max(sizes):
        changes.append("The likelihood differs at random points, or is zero at all of them.")
    return Equivalence(largest, tuple(changes), tuple(_bound_changes(p, q, partner)))


def _counts(model: Model) -> Floats:
    """Return the observed counts, with 0 in place of those that are blinded in a binned channel."""
    counts = model.data[: len(model.likelihood.bin_labels)]
    return np.where(_unbinned(model), counts, np.nan_to_num(counts))


def _unbinned(model: Model) -> Mask:
    """Return which counts are the totals of events, and so cannot be replaced."""
    return np.concatenate([[each.events is not None] * each.n_bins for each in model.channels])


def rates(model: Model, theta: Floats) -> Floats:
    return model.asimov(theta)[: len(model.likelihood.bin_labels)]


def _differ(p: Parameters, q: Parameters, partner: Indices, *keys: str) -> Mask:
    pairs = (np.clip([getattr(p, k), getattr(q, k)[partner]], -UNBOUNDED, UNBOUNDED) for k in keys)
    unequal = [~np.isclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE) for a, b in pairs]
    found: Mask = np.any(unequal, axis=0) & (partner >= 0)
    return found


def _setting_changes(p: Parameters, q: Parameters, partner: Indices) -> Iterator[str]:
    gained = ~q.fixed
    gained[partner[partner >= 0]] = False
    found = {
        "These parameters are lost": p.labelled((partner < 0) & ~p.fixed),
        "These parameters are new": q.labelled(gained),
        "These change between fixed and free": p.labelled(_differ(p, q, partner, "fixed")),
        "These constraints change": p.labelled(
            _differ(p, q, partner, "sigma", "tau", "auxdata") & ~p.fixed
        ),
    }
    return (f"{words}: {listing(labels)}." for words, labels in found.items() if labels)


def _bound_changes(p: Parameters, q: Parameters, partner: Indices) -> Iterator[str]:
    moved = _differ(p, q, partner, "lower", "upper") & ~p.fixed
    if indices := np.flatnonzero(moved & ~p.constrained).tolist():
        first = partner[indices[0]]
        yield (
            f"The bounds of {listing(p.labels[i] for i in indices)} change; those of the first "
            f"to [{q.lower[first]:g}, {q.upper[first]:g}]. That matters only if a fit reaches them."
        )
    if labels := p.labelled(moved & p.constrained):
        yield f"The bounds of {listing(labels)} become HistFactory's own."
