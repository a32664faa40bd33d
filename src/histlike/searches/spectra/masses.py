"""The masses at which a signal is tested, and fine bins that stand in for unbinned channels."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import ArgumentError, HistlikeError
from histlike.engine.evaluator import Evaluator
from histlike.engine.shapes.fitted import smooth_panels
from histlike.infer.dependence import is_signal_strength
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.model.binning import rebinned
from histlike.model.model import Model
from histlike.workspace.formula import inputs_of

# A quadrature panel of a peak is 1.5σ wide. Bins of σ/8 widen its variance by 0.13%.
_BINS_PER_PANEL = 12
_MIN_BINS, _MAX_BINS = 500, 20_000
# The Bhattacharyya angle between two Gaussians that are half of their σ apart.
_STEP = 0.25
# That angle is summed over this many steps. A step that is too long is cut up, again and again.
_PIECES = (100, 8, 8, 8, 8, 8)
_MIN_POINTS, _MAX_POINTS = 11, 10_000


def fine_edges(model: Model, thetas: Floats, per_panel: int = _BINS_PER_PANEL) -> dict[str, Floats]:
    """Return bins for each unbinned channel, which resolve its shapes at each row of parameters."""
    evaluator, found = Evaluator(model.likelihood.compiled), {}
    names = [each.name for each in model.channels if each.events]
    by_channel = zip(*(smooth_panels(evaluator, theta) for theta in thetas), strict=True)
    for name, rows in zip(names, by_channel, strict=True):
        ends = np.unique(np.concatenate(rows))
        per_unit = np.full(len(ends) - 1, _MIN_BINS / np.ptp(ends))
        for panels in rows:
            widths = np.diff(panels)[panels.searchsorted(ends[:-1], "right") - 1]
            per_unit = np.maximum(per_unit, per_panel / widths)
        bins = np.append(0, np.cumsum(per_unit * np.diff(ends)))
        steps = np.linspace(0, bins[-1], 1 + min(round(bins[-1]), _MAX_BINS))
        found[name] = np.unique(np.interp(steps, bins, ends))
    return found


def in_bins(model: Model, edges: Mapping[str, Floats]) -> Model:
    """Return the model with these bins in some unbinned channels, which then have no data."""
    return replace(model, likelihood=rebinned(model.likelihood, edges)) if edges else model


def mass_points(
    model: Model,
    mass: str,
    poi: int,
    masses: Iterable[float] | None,
    between: tuple[float, float] | None,
    points: int | None,
) -> list[float]:
    """Return the masses to test, in rising order: those given, or a grid over a range."""
    p, index = model.parameters, model.parameters.index(mass)
    model.vector({mass: 0})  # This refuses a formula.
    if index == poi:
        raise HistlikeError(f"{mass!r} is the POI. Name the signal strength with --poi, or poi=.")
    if masses is not None and (between or points):
        raise ArgumentError("Give either the masses, or their range and number.")
    lower, upper = float(p.lower[index]), float(p.upper[index])
    given = sorted({*map(float, masses)}) if masses is not None else [*(between or (lower, upper))]
    if not (given and np.isfinite(given).all()) or (masses is None and given[0] == given[-1]):
        raise HistlikeError(
            f"There is no finite range of {mass!r} to scan. Give one with --between, or between=."
        )
    if not p.fixed[index] and not lower <= given[0] <= given[-1] <= upper:
        raise HistlikeError(
            f"The masses from {given[0]:g} to {given[-1]:g} reach beyond the bounds of {mass!r}, "
            f"[{lower:g}, {upper:g}]. Narrow the range, or widen the bounds."
        )
    if masses is not None:
        return given
    low, high = given
    grid = np.linspace(low, high, points) if points else _resolving(model, index, poi, low, high)
    return [float(each) for each in grid]


def _resolving(model: Model, index: int, poi: int, low: float, high: float) -> Floats:
    """Return masses between which the signal moves by half of its width."""
    steps = list(islice(_steps(model, index, poi, low, high, _PIECES), 8 * _MAX_POINTS))
    trials, angles = np.array([(low, 0.0), *steps]).T
    if not angles.any():
        raise HistlikeError(
            f"The signal's shape does not depend on {model.labels[index]!r}. Name the parameter "
            "that moves it, or give the number of masses with --points, or points=."
        )
    distance = np.cumsum(angles)
    count = max(math.ceil(distance[-1] / _STEP) + 1, _MIN_POINTS)
    if count > _MAX_POINTS or trials[-1] < high:
        raise HistlikeError(
            f"The signal is so narrow that a scan from {low:g} to {high:g} takes more than "
            f"{_MAX_POINTS:,} masses. Narrow the range with --between, or give --points."
        )
    grid = np.interp(np.linspace(0, distance[-1], count), distance, trials)
    digits = 1 - math.floor(math.log10(np.diff(grid).min()))
    return np.concatenate([[low], grid[1:-1].round(digits), [high]])


def _steps(
    model: Model, index: int, poi: int, low: float, high: float, pieces: Sequence[int]
) -> Iterator[tuple[float, float]]:
    """Yield rising masses, each with the angle between its signal and that of the one before."""
    trials = np.linspace(low, high, pieces[0] + 1)
    for (before, mass), angle in zip(
        pairwise(trials), _angles(model, index, poi, trials), strict=True
    ):
        if angle > 2 * _STEP and pieces[1:]:
            yield from _steps(model, index, poi, before, mass, pieces[1:])
        else:
            yield mass, angle


def _angles(model: Model, index: int, poi: int, trials: Floats) -> Floats:
    """Return the Bhattacharyya angle between the signal's shapes at successive masses."""
    thetas = np.tile(model.nominal, (2, len(trials), 1))
    thetas[:, :, index], thetas[:, :, poi] = trials, [[0], [1]]
    evaluator = Evaluator(in_bins(model, fine_edges(model, thetas[1], 4)).likelihood.compiled)
    background, total = map(evaluator.expected_counts, thetas)
    roots = np.sqrt(np.abs(np.nan_to_num(total - background)))
    roots /= np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1e-300)
    chords = np.linalg.norm(np.diff(roots, axis=0), axis=1)
    return np.asarray(2 * np.arcsin(np.where(chords > 1e-4, chords, 0) / 2))


def signal_shape_parameters(problem: Problem, poi: int) -> Mask:
    """Return the free, unconstrained parameters that only the shapes of the POI's samples read."""
    p = problem.model.parameters
    of_signal, of_others = set[str](), set[str]()
    for sample in (sample for channel in problem.model.channels for sample in channel.samples):
        factors = inputs_of(p.formulas, [factor.name for factor in sample.factors])
        in_shape = inputs_of(p.formulas, sample.shape.names if sample.shape else ())
        (of_signal if p.labels[poi] in factors else of_others).update(in_shape)
        of_others.update(factors)
    return p.mask(of_signal - of_others) & problem.bounds.free & ~p.constrained


def without_signal(model: Model, options: Options, *others: str) -> Options:
    """Return options that also hold the signal strengths at 0, and what only their shapes read.

    They are the POIs, and those of the `others` that the model has.
    """
    problem, fixed = Problem(model, options), dict(options.fixed_values)
    named = dict.fromkeys([*model.pois, *(each for each in others if each in model.labels)])
    for poi in (each for each in named if is_signal_strength(model, each)):
        idle = signal_shape_parameters(problem, model.parameters.index(poi))
        fixed = {**dict.fromkeys(model.parameters.labelled(idle)), poi: 0.0, **fixed}
    return replace(options, fixed=fixed)
