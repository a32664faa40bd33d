"""The local and global significance of the largest excess in a search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
from scipy.special import ndtr

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.parallel import Workers, run_tasks
from histlike.infer.problem import Options, normalize_options
from histlike.infer.toys.discovery import z_of, z_uncertainty
from histlike.infer.toys.options import wants_toys
from histlike.infer.toys.run import MAX_TOYS, ToySummary, chosen_seed, failed_toys, whole
from histlike.infer.toys.tails import Probability, quantile, reaching, share, tail
from histlike.searches.documents import ReleaseSource
from histlike.searches.look_elsewhere.excursions import Line, Plane
from histlike.searches.look_elsewhere.field import Field, common_backgrounds
from histlike.searches.look_elsewhere.local import LocalPoint, Search
from histlike.searches.look_elsewhere.result import (
    Crossings,
    Global,
    LookElsewhereResult,
    Threshold,
)
from histlike.searches.plane import place
from histlike.searches.point_warnings import point_warnings
from histlike.searches.reading import as_release
from histlike.searches.signals import Release
from histlike.workspace.structure import HistosysCode, NormsysCode

_Shape = Line | Plane
_MIN_BEYOND = 10  # toys, for a threshold
_LARGE_P = 0.3


def look_elsewhere(
    *sources: ReleaseSource | Release,
    toys: int | None = None,
    seed: int | None = None,
    poi: str | None = None,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    workers: Workers = None,
    **options: Unpack[Options],
) -> LookElsewhereResult:
    """Return the local significance of every signal point, and the global one of the largest.

    Give a `Release`, or what `load_release` takes. The global significance comes from `toys`
    background toys that are fitted at every point, and from the up-crossings of those toys, or
    else of the data. Of several regions, a point takes that with the highest expected significance.
    """
    wants_toys({"toys": toys, "seed": seed})
    toys, seed = whole("toys", toys, 1, MAX_TOYS), chosen_seed(seed)
    release = as_release(sources)
    search = Search(
        release=release,
        poi=poi,
        measurement=measurement,
        normsys=normsys,
        histosys=histosys,
        options=normalize_options(options),
    )
    found = list(run_tasks(search.local, range(len(release)), workers, "Signal points"))
    points = [point for point, _ in found]
    fits = {(i, point.region or ""): fit for i, (point, fit) in enumerate(found) if fit}
    if not fits:
        raise HistlikeError(f"No point could be tested. {' '.join(point_warnings(points))}")
    tested = [points[index] for index, _ in fits]
    warnings = [*point_warnings(points), *release.warnings, *_cautions(points, tested, toys)]
    blind = any(point.z is None for point in tested)
    observed = np.array([math.nan if blind else (point.z or 0) ** 2 for point in tested])
    shape = _shape(tested, release.labels, warnings)

    thrown, counts = None, None if shape is None or blind else shape.counts(observed[None])
    if toys:
        sites, heard = common_backgrounds(search, fits)
        thrown = _throw(Field(search, sites, seed, toys), shape, observed, workers)
        counts = thrown.counts
        warnings += [*heard, *failed_toys(thrown.summary.failed, toys)]
        reached = dict(zip((index for index, _ in fits), thrown.reached.tolist(), strict=True))
        for index, point in enumerate(points):
            if point.significance and not blind:  # Without signal, every toy ties with the data.
                points[index] = replace(point, p0_toys=share(reached.get(index, toys), toys))

    best = None if blind else points[list(fits)[int(observed.argmax())][0]]
    from_toys = from_crossings = crossings = None
    if best and thrown:
        from_toys = _global(tail(thrown.highest, observed.max()), best)
    if shape and counts is not None:
        crossings = _crossings(shape, counts, "toys" if toys else "data")
        from_crossings = _global(_extrapolated(shape, counts, best), best) if best else None
    return LookElsewhereResult(
        labels=release.labels,
        regions=release.regions,
        points=tuple(points),
        best=best,
        from_toys=from_toys,
        from_crossings=from_crossings,
        crossings=crossings,
        thresholds=_thresholds(thrown.highest) if thrown else (),
        toys=thrown.summary if thrown else None,
        warnings=(*warnings, *_doubts(from_toys, from_crossings, len(tested))),
    )


class _Thrown(NamedTuple):
    highest: Floats  # q₀ by toy; NaN if a fit failed at any point
    counts: Floats | None  # by toy and level
    reached: Floats  # by point: how many toys reach its observed q₀
    summary: ToySummary


def _throw(field: Field, shape: _Shape | None, observed: Floats, workers: Workers) -> _Thrown:
    maxima, counts, reached, retried = [], [], np.zeros(len(observed)), 0
    for q0, again in field.blocks(workers):
        maxima.append(q0.max(axis=1))
        counts += [shape.counts(np.where(np.isnan(q0), math.inf, q0))] if shape else []
        reached += [reaching(*each) for each in zip(q0.T, observed, strict=True)]
        retried += again
    highest = np.concatenate(maxima)
    summary = ToySummary(
        seed=field.seed,
        sampling="frequentist",
        thrown=field.toys,
        retried=retried,
        failed=int(np.isnan(highest).sum()),
        uncertainties={},
    )
    return _Thrown(highest, np.concatenate(counts) if shape else None, reached, summary)


def _shape(
    points: Sequence[LocalPoint], labels: Sequence[str], warnings: list[str]
) -> _Shape | None:
    """Return the line or plane over which q₀ varies smoothly, or warn that there is none."""
    reason = "the points take different regions"
    if len({point.region for point in points}) == 1:
        try:
            coordinates = place(points, labels, None, None).coordinates
        except HistlikeError:
            reason = "the points are not spread over one line or one plane"
        else:
            return Line(coordinates) if coordinates.shape[1] == 1 else Plane(coordinates)
    warnings.append(
        f"Up-crossings do not apply, as {reason}. Only toys give the global significance: "
        "--toys, or toys= in Python."
    )
    return None


def _covariance(counts: Floats) -> Floats:
    """Return that of the mean counts. Too few samples for a spread are taken as Poisson."""
    n = len(counts)
    if n < 10:
        return np.asarray(np.diag(np.maximum(np.abs(counts).sum(axis=0), 1)) / n**2)
    covariance = np.atleast_2d(np.cov(counts.T)) / n
    return np.asarray(covariance + np.diag(covariance.diagonal() == 0) / n**2)


def _crossings(shape: _Shape, counts: Floats, counted_on: str) -> Crossings:
    return Crossings(
        method=shape.method,
        counted_on=counted_on,
        levels=shape.levels,
        means=tuple(counts.mean(axis=0).tolist()),
        uncertainties=tuple(np.sqrt(_covariance(counts).diagonal()).tolist()),
    )


def _extrapolated(shape: _Shape, counts: Floats, best: LocalPoint) -> Probability:
    q0 = (best.z or 0) ** 2
    if q0 == 0:  # every experiment has that much
        return Probability(1.0, 0.0)
    constant, weights = shape.formula(q0)
    p = min(max(constant + float(weights @ counts.mean(axis=0)), best.p0 or 0), 1.0)
    size = float(np.abs(weights).max()) or 1.0  # whose square may underflow
    return Probability(p, size * math.sqrt(weights / size @ _covariance(counts) @ (weights / size)))


def _global(p: Probability, best: LocalPoint) -> Global:
    local = best.p0 or math.nan  # which underflows beyond 38σ
    return Global(
        p0=p.value,
        p0_uncertainty=p.uncertainty,
        z=z_of(p.value) if p.value else best.z or 0,
        z_uncertainty=z_uncertainty(p) if p.value > 1e-300 else math.nan,
        trials_factor=p.value / local,
        trials_factor_uncertainty=p.uncertainty / local,
        is_bound=p.is_bound,
    )


def _thresholds(highest: Floats) -> tuple[Threshold, ...]:
    z, found = np.sqrt(np.where(np.isnan(highest), math.inf, highest)), []
    for global_z in range(1, 6):
        if (p := float(ndtr(-global_z))) * len(z) >= _MIN_BEYOND:
            step = math.sqrt(p * (1 - p) / len(z))
            low, middle, high = (quantile(z, 1 - p + k * step) for k in (-1, 0, 1))
            found.append(Threshold(global_z=global_z, local_z=middle, uncertainty=(high - low) / 2))
    return tuple(found)


def _cautions(
    points: Sequence[LocalPoint], tested: Sequence[LocalPoint], toys: int | None
) -> list[str]:
    cautions = {
        "The points that failed are left out, which makes the global significance too high.": (
            any(point.error for point in points)
        ),
        "The regions' toys are independent. If regions share events, the global significance is "
        "too low.": toys and len({point.region for point in tested}) > 1,
    }
    return [sentence for sentence, applies in cautions.items() if applies]


def _doubts(from_toys: Global | None, from_crossings: Global | None, n_points: int) -> list[str]:
    doubts = []
    if from_toys and from_toys.is_bound:
        doubts.append(
            "No background toy has as large an excess as the data, so their global p0 is an upper "
            "bound and its z a lower bound, at 95% CL. Throw more toys."
        )
    if from_crossings and from_crossings.p0_uncertainty > from_crossings.p0:
        doubts.append(
            "There are too few up-crossings to fix the global p0 from them. Count them on a "
            "hundred toys or more: --toys, or toys= in Python."
        )
    elif from_crossings and from_crossings.p0 > _LARGE_P:
        doubts.append("The excess is small, and up-crossings approximate only small p-values.")
    elif from_crossings and from_crossings.trials_factor > n_points:
        doubts.append(
            f"Up-crossings give a trials factor above the number of points, {n_points}. The grid "
            "is too coarse for them, and they understate the global significance."
        )
    return doubts
