"""Starts for the other places and widths of a peak: each excess in the data is a local minimum."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.minimize.bounds import Bounds
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.minimum import Minimum
from histlike.model.likelihood import Likelihood
from histlike.model.shapes.parameters import Peak, Width, scan_points

_MAX_STARTS = 3
# With its yield held, a peak of z standard deviations is worse by z·(z − z′) on an excess of z′.
# A scan holds the background too, which in a fit may make up for much of that.
_WORTH_A_FIT = 25.0
_BROAD, _NARROWER = 0.1, 8.0  # A σ above this share of the range is tried this many times smaller.
_OTHER_WIDTH = 3.0  # A weak peak is tried this many times narrower, and wider.
_VICINITY = 30  # A cluster of events is compared with a stretch this many times as long.
_UNSEEN = 3.0  # A peak that no place makes worse by this has too small a yield to scan with.


def has_peak_starts(likelihood: Likelihood, bounds: Bounds) -> bool:
    """Tell whether the place, the width or a tail of any peak is free, in one fit or in many."""
    shapes: list[Peak | Width] = [*likelihood.peaks, *likelihood.widths]
    return any(bounds.free[..., each.position].any() for each in shapes)


def first_fit(
    likelihood: Likelihood,
    evaluator: Evaluator,
    local: LocalMinimizer,
    data: Dataset,
    bounds: Bounds,
    start: Floats,
    is_refit: bool,
) -> Minimum:
    """Return the minimum nearest to a start or, if the fit fails there, that on some excess.

    A peak that starts where there is none can leave the range, and mimic a slope ever further out.
    """
    try:
        return local.minimize(data, bounds, start, None, is_refit)
    except FitError as error:
        if isinstance(error, ZeroLikelihoodError):
            raise
        start = bounds.clip(start)
        for other in peak_starts(likelihood, evaluator, data, bounds, start, np.inf):
            with suppress(FitError):
                return local.minimize(data, bounds, other)
        raise


def peak_starts(
    likelihood: Likelihood,
    evaluator: Evaluator,
    data: Dataset,
    bounds: Bounds,
    values: Floats,
    depth: float,
) -> Iterator[Floats]:
    """Yield starts at the deepest dips along a peak's place, given a point and its ΔNLL."""
    for peak in likelihood.peaks:
        j = peak.position
        if not bounds.free[j]:
            continue
        points = _points(likelihood, peak, bounds, values[j])
        spacing = points[1] - points[0]
        if not spacing < peak.step < np.inf:  # The peak may be too narrow for these points.
            points = np.union1d(points, np.clip(_clusters(peak, data, spacing), *points[[0, -1]]))
        is_own = np.abs(points - values[j]) < min(spacing, peak.step)
        heights = _heights(evaluator, data, values, j, points)
        # A height is infinite where the peak is far beyond the range.
        is_unseen = np.all((heights < depth + _UNSEEN) | np.isinf(heights))
        if not is_unseen:
            yield from _dips(values, j, points, heights, ~is_own & (heights < depth + _WORTH_A_FIT))
        # A peak that is as wide as its bounds allow may stand in for a background.
        if is_unseen or (likelihood.in_shapes & bounds.free & bounds.on_bound(values)).any():
            theta = _with_nominal_peak(likelihood, bounds, values)
            yield from _dips(theta, j, points, _heights(evaluator, data, theta, j, points), ~is_own)
        yield from _narrower(likelihood, evaluator, data, bounds, values, peak)


def width_starts(
    likelihood: Likelihood,
    evaluator: Evaluator,
    data: Dataset,
    bounds: Bounds,
    values: Floats,
    depth: float,
) -> Iterator[Floats]:
    """Yield starts with another width or tail, for each peak that is too weak to rule those out."""
    for at, places in (width for width in likelihood.widths if bounds.free[width.position]):
        for factor in 1 / _OTHER_WIDTH, _OTHER_WIDTH:
            theta = bounds.clip(np.where(np.arange(len(values)) == at, factor * values, values))
            if theta[at] == values[at] or evaluator.value(data, theta) > depth + _WORTH_A_FIT:
                continue
            yield theta
            for peak in (p for p in likelihood.peaks if p.position in places):
                if bounds.free[j := peak.position]:
                    points = _points(likelihood, peak, bounds, values[j])
                    heights = _heights(evaluator, data, theta, j, points)
                    yield from _dips(theta, j, points, heights, heights < depth + _WORTH_A_FIT)


def _narrower(
    likelihood: Likelihood,
    evaluator: Evaluator,
    data: Dataset,
    bounds: Bounds,
    values: Floats,
    peak: Peak,
) -> Iterator[Floats]:
    """Yield starts for a narrow peak, if the fit has made it so broad that it hides any such."""
    j, at, theta = peak.position, peak.sigma, values.copy()
    if at >= 0 and bounds.free[at] and values[at] * abs(peak.per_x) > _BROAD * peak.reach:
        theta[at] = max(values[at] / _NARROWER, bounds.lower[at])
        points = _points(
            likelihood, peak._replace(step=theta[at] * abs(peak.per_x)), bounds, values[j]
        )
        heights = _heights(evaluator, data, theta, j, points)
        yield from _dips(theta, j, points, heights, np.isfinite(heights))


def _dips(theta: Floats, j: int, points: Floats, heights: Floats, wanted: Mask) -> Iterator[Floats]:
    """Yield θ with its component j at each of the lowest local minima among the `wanted` points."""
    padded = np.pad(heights, 1, constant_values=np.inf)
    dips = (heights < padded[:-2]) & (heights <= padded[2:]) & wanted
    for i in sorted(np.flatnonzero(dips), key=heights.__getitem__)[:_MAX_STARTS]:
        yield np.where(np.arange(len(theta)) == j, points[i], theta)


def _points(likelihood: Likelihood, peak: Peak, bounds: Bounds, value: float) -> Floats:
    """Return the points of a scan. It keeps to the declared bounds where a verb has lifted them."""
    j, declared = peak.position, likelihood.parameters
    lower, upper = np.clip([declared.lower[j], declared.upper[j]], bounds.lower[j], bounds.upper[j])
    if abs(value - declared.init[j]) > peak.reach:  # The peak has left the range.
        value = declared.init[j]
    value = min(max(value, lower), upper)
    return scan_points(peak, max(lower, value - peak.reach), min(upper, value + peak.reach))


def _clusters(peak: Peak, data: Dataset, spacing: float) -> list[float]:
    """Return the values that put a peak where the events crowd most above their vicinity."""
    found, reach = [], min(2 * peak.step, spacing / _VICINITY)
    for events in (each for row in data.events for each in row if len(each.values)):
        x, weights, _ = events.columns
        order = np.argsort(places := peak.origin + peak.per_x * x)
        places, below = places[order], np.append(0, weights[order].cumsum())
        near, around = (
            below[places.searchsorted(places + each, "right")]
            - below[places.searchsorted(places - each)]
            for each in (reach, _VICINITY * reach)
        )
        expected = np.abs(around) / _VICINITY
        excess = (near - expected) / np.sqrt(1 + expected)
        for _ in range(_MAX_STARTS):
            is_near = np.abs(places - places[excess.argmax()]) <= 2 * reach
            found.append(float(np.median(places[is_near])))
            excess[is_near] = -np.inf
    return found


def _heights(evaluator: Evaluator, data: Dataset, theta: Floats, j: int, points: Floats) -> Floats:
    thetas = np.tile(theta, (len(points), 1))
    thetas[:, j] = points
    return np.array([evaluator.value(data, each) for each in thetas])


def _with_nominal_peak(likelihood: Likelihood, bounds: Bounds, theta: Floats) -> Floats:
    """Return θ with each POI, and each parameter on a bound, at its nominal value or else at 1."""
    reset = bounds.on_bound(theta)
    reset[likelihood.poi_positions] = True
    nominal = np.where(bounds.on_bound(likelihood.nominal), 1, likelihood.nominal)
    return bounds.clip(np.where(reset, nominal, theta))
