"""Intervals, limits and contours of the models of `eft_models`, from dense grids in NumPy.

Nothing here shares code with histlike. Run it for many models, as in

    python tests/region_oracles.py interval 0 300
"""

import sys
from pathlib import Path

import numpy as np
from eft_models import random_eft
from scipy import optimize, stats

import histlike as hl


def case(name):
    return hl.load(Path(__file__).parent / "cases" / f"{name}.json").model()


def axis(eft, i, count):
    """Return points across the range of one coefficient, densest near 0."""
    scale = 2 * eft.scales[i]
    return scale * np.sinh(np.linspace(*np.arcsinh(eft.ranges[i] / scale), count))


def profile_of_first(eft, x, **data):
    """Return −2 ln L by the first coefficients. One more is minimised on ever finer grids."""
    x = x.reshape(len(x), -1)
    if len(eft.scales) == x.shape[1]:
        return eft.profile(x, **data)
    grid = axis(eft, -1, 121)

    def at(y, steps):
        held = (column.reshape(-1, *[1] * (y.ndim - 1)) for column in x.T)
        return eft.profile(np.stack(np.broadcast_arrays(*held, y), axis=-1), steps=steps, **data)

    values = at(grid[None], 4)
    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=np.inf)
    dips = np.where((values <= padded[:, :-2]) & (values <= padded[:, 2:]), values, np.inf)
    k = np.argsort(dips, axis=1)[:, :3]  # A quartic has at most two, and each bound may be one.
    y, step = grid[k], np.gradient(grid)[k] * 1.2
    for _ in range(7):
        trials = np.clip(y[..., None] + step[..., None] * np.linspace(-1, 1, 7), *eft.ranges[-1])
        values = at(trials, 8)
        y, step = np.take_along_axis(trials, values.argmin(-1)[..., None], -1)[..., 0], step / 3
    return values.min(axis=(1, 2))


def is_within(x, pieces):
    return np.searchsorted(np.ravel(pieces), x, side="left") % 2 == 1


def around(pieces, eft, count):
    """Return a grid over the whole range, with more points in and beside each piece."""
    spread = np.linspace(-0.5, 1.5, count // 8)
    points = [axis(eft, 0, count), *(low + (high - low) * spread for low, high in pieces)]
    x = np.unique(np.concatenate(points))
    return x[(eft.ranges[0, 0] < x) & (x < eft.ranges[0, 1])]


def interval_error(eft):
    """Return the most by which t is on the wrong side of the threshold, and the pieces."""
    cl = (0.6827, 0.95)[int(eft.counts[0]) % 2]
    result = hl.interval(hl.load(eft.workspace()).model(), "k0", cl=cl)
    ends = np.clip(np.ravel(result.pieces), *eft.ranges[0])
    x = around(result.pieces, eft, 4000 if len(eft.scales) == 1 else 200)
    level = eft.deepest()[0] + stats.chi2.ppf(cl, 1)
    crossings = ends[~np.isin(ends, eft.ranges[0])]
    if len(eft.scales) > 2:  # Each point costs a grid of its own.
        x = x[::12]
        excess, at_ends = (
            np.array([eft.deepest({0: value})[0] for value in each]) - level
            for each in (x, crossings)
        )
    else:
        excess, at_ends = (profile_of_first(eft, each) - level for each in (x, crossings))
    wrong = np.where(is_within(x, result.pieces), excess, -excess)
    return max(wrong.max(), np.abs(at_ends).max(initial=0)), len(result.pieces)


def asimov_of_background(eft):
    """Return the counts and the auxiliary data that the fit at 0 expects."""
    if eft.systematics is None:
        return {"counts": eft.sm + eft.background}

    def twice_nll(alphas):
        return eft._twice_nll(eft._rates(eft.sm, alphas)[0], eft.counts) + alphas @ alphas

    alphas = optimize.minimize(twice_nll, np.zeros(3), bounds=[(-5, 5)] * 3, tol=1e-14).x
    return {"counts": eft._rates(eft.sm, alphas)[0], "auxdata": alphas}


def with_dips(eft, x, **data):
    """Return a grid with finer and finer steps around each dip of the likelihood."""
    for _ in range(3):
        values = np.r_[np.inf, profile_of_first(eft, x, **data), np.inf]
        dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))
        dips = dips[np.argsort(values[dips + 1])[:4]]
        x = np.union1d(x, np.linspace(x[(dips - 1).clip(0)], x[(dips + 1).clip(0, len(x) - 1)], 40))
    return x


def limit_error(eft):
    """Return the most by which ln CLs is on the wrong side of its level, and the excluded ranges.

    The model has one coefficient.
    """
    result = hl.limit(hl.load(eft.workspace()).model(), poi="k0")
    found = np.r_[result.observed, result.expected, *result.excluded, *result.expected_excluded]
    x = np.sinh(np.linspace(0, np.arcsinh(12), 1500)) * eft.scales[0]
    x = np.union1d(x, np.r_[upper := eft.ranges[0, 1], found * (1 - 1e-5), found * (1 + 1e-5)])
    asimov = asimov_of_background(eft)
    x = with_dips(eft, with_dips(eft, x), **asimov)
    observed, q_asimov = profile_of_first(eft, x), profile_of_first(eft, x, **asimov)
    least = observed[x <= upper].min()
    lowest = x[observed < least + 1e-4][0]  # of equally good solutions
    q = np.where(x > lowest, (observed - least).clip(0), 0)[1:]
    x, q_asimov = x[1:], q_asimov[1:] - q_asimov[0]
    root = np.sqrt(q_asimov.clip(1e-6))
    z_observed = np.where(q > root**2, (q - root**2) / (2 * root), np.sqrt(q) - root)
    curves = [(z_observed, result.excluded, result.observed)]
    curves += [(0, result.expected_excluded, result.expected[2])]
    curves += [(2 - i, None, result.expected[i]) for i in (0, 1, 3, 4)]
    worst = 0
    for z, excluded, limit in curves:
        height = stats.norm.logsf(z + root) - stats.norm.logsf(z) - np.log(0.05)
        allowed = ~is_within(x, [*(excluded or ()), (limit, np.inf)])
        judged = x < max(upper, limit)  # Other solutions beyond the bound do not count.
        judged &= (excluded is not None) | (x > limit * (1 - 1e-4))
        worst = max(worst, np.where(allowed, -height, height)[judged].max(initial=0))
    return worst, len(result.excluded) + len(result.expected_excluded)


def is_filled(outlines, x, y):
    """Tell which points of the grid x × y the even-odd rule fills."""
    starts, stops = (
        np.concatenate([each[i] for each in outlines]) for i in (np.s_[:-1], np.s_[1:])
    )
    filled = np.empty((len(x), len(y)), dtype=bool)
    for row, value in zip(filled, x, strict=True):
        cut = (starts[:, 0] <= value) != (stops[:, 0] <= value)
        (x0, y0), (x1, y1) = starts[cut].T, stops[cut].T
        row[:] = np.searchsorted(np.sort(y0 + (y1 - y0) * (value - x0) / (x1 - x0)), y) % 2
    return filled


def contour_error(eft, cl=0.95):
    """Return the share of the area on which a dense grid disagrees, and the outlines."""
    (level,) = hl.contour(hl.load(eft.workspace()).model(), "k0", "k1", cl=cl).levels
    count, axes = 60 if len(eft.scales) > 2 else 300 if eft.systematics is None else 120, []
    for i in range(2):
        spread = np.linspace(-0.2, 1.2, count)
        near = [each[:, i].min() + np.ptp(each[:, i]) * spread for each in level.outlines]
        axes.append(np.unique(np.clip(np.r_[axis(eft, i, count), *near], *eft.ranges[i])))
    x, y = ((edges[1:] + edges[:-1]) / 2 for edges in axes)
    points = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)
    values = np.array([profile_of_first(eft, row) for row in points])
    inside = values < eft.deepest()[0] + stats.chi2.ppf(cl, 2)
    areas = np.outer(*map(np.diff, axes))
    wrong = inside != is_filled(level.outlines, x, y)
    return areas[wrong].sum() / areas[inside].sum(), len(level.outlines)


# The judge, the model of a seed, and the error that is allowed
CHECKS = {
    "interval": (interval_error, lambda seed: random_eft(seed, 1 + seed % 2), 0.01),
    "interval3": (interval_error, lambda seed: random_eft(seed, 3, systematics=False), 0.01),
    "limit": (limit_error, lambda seed: random_eft(seed, 1), 0.01),
    "contour": (contour_error, lambda seed: random_eft(seed, 2, systematics=seed % 4 == 0), 0.03),
    "contour3": (contour_error, lambda seed: random_eft(seed, 3, systematics=False), 0.03),
}

if __name__ == "__main__":
    judge, make, allowed = CHECKS[sys.argv[1]]
    found = {}
    for seed in range(*map(int, sys.argv[2:])):
        try:
            found[seed] = judge(make(seed))
        except hl.HistlikeError as error:
            found[seed] = np.inf, 0
            print(f"seed {seed}: {error}", flush=True)
        if not found[seed][0] < allowed:
            print(f"seed {seed}: off by {found[seed][0]:.3g}", flush=True)
    errors, parts = np.array(list(found.values())).T
    print(
        f"{len(errors)} models, {np.sum(~(errors < allowed))} wrong; the largest error of the rest "
        f"is {errors[errors < allowed].max():.2g}.",
        f"By number of parts: {np.bincount(parts.astype(int))}",
    )
