"""The local and global significance of the largest excess in a search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Unpack

import numpy as np
from scipy.special import ndtr

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.parallel import Workers, run_tasks
from histlike._util.result import Indexed
from histlike.infer.options import FitKeywords, Options
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.toys.hypotest import z_of, z_uncertainty
from histlike.infer.toys.run import (
    ToySummary,
    chosen_seed,
    failed_toys,
    toy_fields,
)
from histlike.infer.toys.tails import Probability, binomial, count_beyond, quantile, tail
from histlike.infer.toys.throw import Outcome
from histlike.searches.documents import ReleaseSource
from histlike.searches.look_elsewhere.excursions import Line, Plane
from histlike.searches.look_elsewhere.points import (
    LocalPoint,
    Search,
    SharedToys,
    common_backgrounds,
)
from histlike.searches.plane import place
from histlike.searches.point import point_warnings
from histlike.searches.reading import as_release
from histlike.searches.signals import Release, index_of
from histlike.workspace.structure import HistosysCode, NormsysCode

_Shape = Line | Plane
_MIN_BEYOND = 10  # A threshold is given if this many toys lie beyond it.
_LARGE_P = 0.3  # Above this, up-crossings do not approximate the p-value.


@dataclass(frozen=True, slots=True, kw_only=True)
class Global:
    """The global p-value: the probability that background gives as large an excess anywhere."""

    p0: float
    p0_uncertainty: float
    z: float  # 0 if p0 is above a half
    z_uncertainty: float
    trials_factor: float  # p0 over the local p0
    trials_factor_uncertainty: float
    is_bound: bool  # no toy reached the data: p0 and the factor are at most this, at 95% CL


@dataclass(frozen=True, slots=True, kw_only=True)
class Crossings:
    """The mean up-crossings, or Euler characteristic, at each of some low levels of q₀."""

    method: str
    counted_on: str  # "toys" or "data"
    levels: tuple[float, ...]
    means: tuple[float, ...]
    uncertainties: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Threshold:
    """The local significance that corresponds to a global one, according to the toys."""

    global_z: int
    local_z: float
    uncertainty: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LookElsewhereResult(FittedResult, Indexed):
    """Local and global significances. `result[key]` takes a point's name or values."""

    labels: tuple[str, ...]
    regions: tuple[str, ...]
    points: tuple[LocalPoint, ...]
    best: LocalPoint | None  # the largest excess; None in a blind search
    from_toys: Global | None
    from_crossings: Global | None
    crossings: Crossings | None
    thresholds: tuple[Threshold, ...]
    toys: ToySummary | None

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(point.name for point in self.points if point.error)

    def __len__(self) -> int:
        return len(self.points)

    def __iter__(self) -> Iterator[LocalPoint]:
        return iter(self.points)

    def __getitem__(self, key: str | Sequence[float | str]) -> LocalPoint:
        return self.points[index_of(key, self.points)]

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 1,
            **self._named("labels", "regions", "failed", "crossings", "thresholds"),
            **self._named("from_toys", "from_crossings"),
            "points": [_point_fields(point) for point in self.points],
            "best": self.best and _point_fields(self.best),
            **toy_fields(self.toys),
        }


def _point_fields(point: LocalPoint) -> dict[str, Any]:
    fields: dict[str, Any] = dict.fromkeys(("poi", "z", "z_exp", "p0", "p0_exp", "log10_p0"))
    fields |= point.significance._fields() if point.significance else {}
    fields |= {key: getattr(point, key) for key in ("name", "values", "region", "error")}
    return fields | {"p0_toys": point.p0_toys and point.p0_toys._asdict()}


class BackgroundToys(Protocol):
    """Background toys that are fitted at every point."""

    @property
    def seed(self) -> int: ...
    @property
    def toys(self) -> int: ...
    def batches(self, workers: Workers) -> Iterator[Outcome]: ...


@checked
def look_elsewhere(
    *sources: ReleaseSource | Release,
    toys: int | None = None,
    seed: int | None = None,
    poi: str | None = None,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> LookElsewhereResult:
    """Return the local significance of every signal point, and the global one of the largest.

    Give a `Release`, or what `load_release` takes. Of several regions, each point takes the one
    with the highest expected significance.

    - `toys`: how many background toys to fit at every point. The global significance comes from
      them and from their up-crossings. Without toys it comes from the up-crossings of the data.
    - `seed`, `workers`, `poi`: as for `significance`.
    - `measurement`, `normsys`, `histosys`: as for `Workspace.model`.
    - `data`, `asimov`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    shared = Options(**options, toys=toys, seed=seed)
    shared.wants_toys()
    if shared.generates_data and shared.inject != 0:
        raise HistlikeError(
            "Each point would put its own signal in the data, but a search needs one dataset. Use "
            "--inject 0 for the background alone, or give one point's Asimov data with data=."
        )
    seed = chosen_seed(seed)
    release = as_release(sources)
    search = Search(
        release=release,
        poi=poi,
        measurement=measurement,
        normsys=normsys,
        histosys=histosys,
        options=shared,
    )
    found = list(run_tasks(search.local, range(len(release)), workers, "Signal points"))
    points = [point for point, _ in found]
    fits = [fit for _, fit in found if fit]
    if not fits:
        raise HistlikeError(f"No point could be tested. {' '.join(point_warnings(points))}")
    warnings, thrown = [*point_warnings(points), *release.warnings], None
    if toys:
        fits, heard = common_backgrounds(search, fits)
        warnings, thrown = [*warnings, *heard], SharedToys(search, fits, seed, toys)
    positions = [fit.position for fit in fits]
    result = global_result(
        points, positions, release.labels, release.regions, thrown, workers, warnings
    )
    pseudo_data = shared.pseudo_data_of(release.presentation)
    return replace(result, pseudo_data=pseudo_data, presentation=release.presentation)


def global_result(
    points: list[LocalPoint],
    positions: Sequence[int],
    labels: tuple[str, ...],
    regions: tuple[str, ...],
    shared: BackgroundToys | None,
    workers: Workers,
    warnings: list[str],
) -> LookElsewhereResult:
    """Find the largest excess among the points at `positions`, and its global significance."""
    tested, toys = [points[position] for position in positions], shared.toys if shared else 0
    warnings += _bias_warnings(points, tested, toys)
    blind = any(point.z is None for point in tested)
    observed = np.array([math.nan if blind else (point.z or 0) ** 2 for point in tested])
    shape = _shape(tested, labels, warnings)

    thrown, counts = None, None if shape is None or blind else shape.counts(observed[None])
    if shared:
        thrown = _throw(shared, shape, observed, workers)
        counts = thrown.counts
        warnings += failed_toys(thrown.summary.failed, toys)
        reached = dict(zip(positions, thrown.reached.tolist(), strict=True))
        for index, point in enumerate(points):
            if point.significance and not blind:  # Without signal, every toy ties with the data.
                points[index] = replace(point, p0_toys=binomial(reached.get(index, toys), toys))

    best = None if blind else points[positions[int(observed.argmax())]]
    from_toys = from_crossings = crossings = None
    if best and thrown:
        from_toys = _global(tail(thrown.highest, observed.max()), best)
    if shape and counts is not None:
        crossings = _crossings(shape, counts, "toys" if toys else "data")
        from_crossings = _global(_extrapolated(shape, counts, best), best) if best else None
    return LookElsewhereResult(
        minimizer=minimizer_of(p.significance.minimizer for p in points if p.significance),
        labels=labels,
        regions=regions,
        points=tuple(points),
        best=best,
        from_toys=from_toys,
        from_crossings=from_crossings,
        crossings=crossings,
        thresholds=_thresholds(thrown.highest) if thrown else (),
        toys=thrown.summary if thrown else None,
        warnings=(*warnings, *_precision_warnings(from_toys, from_crossings, len(tested))),
    )


class _Thrown(NamedTuple):
    highest: Floats  # q₀ by toy; NaN if a fit failed at any point
    counts: Floats | None  # by toy and level
    reached: Floats  # by point: how many toys reach its observed q₀
    summary: ToySummary


def _throw(
    shared: BackgroundToys, shape: _Shape | None, observed: Floats, workers: Workers
) -> _Thrown:
    maxima, counts, reached, retried = [], [], np.zeros(len(observed)), 0
    for q0, again in shared.batches(workers):
        maxima.append(q0.max(axis=1))
        counts += [shape.counts(np.where(np.isnan(q0), math.inf, q0))] if shape else []
        reached += [count_beyond(*each) for each in zip(q0.T, observed, strict=True)]
        retried += again
    highest = np.concatenate(maxima)
    summary = plain_summary(shared.seed, shared.toys, retried, int(np.isnan(highest).sum()))
    return _Thrown(highest, np.concatenate(counts) if shape else None, reached, summary)


def plain_summary(seed: int, thrown: int, retried: int, failed: int) -> ToySummary:
    """Return the summary of frequentist toys whose result holds its own uncertainties."""
    return ToySummary(
        seed=seed,
        sampling="frequentist",
        thrown=thrown,
        retried=retried,
        failed=failed,
        uncertainties={},
    )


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
    """Return the covariance of the mean counts. Fewer than ten are taken to be Poisson."""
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
    if q0 == 0:  # Every experiment has q₀ ≥ 0.
        return Probability(1.0, 0.0)
    constant, weights = shape.formula(q0)
    p = min(max(constant + float(weights @ counts.mean(axis=0)), best.p0 or 0), 1.0)
    size = float(np.abs(weights).max()) or 1.0  # The squares of the weights may underflow.
    return Probability(p, size * math.sqrt(weights / size @ _covariance(counts) @ (weights / size)))


def _global(p: Probability, best: LocalPoint) -> Global:
    local = best.p0 or math.nan  # p0 underflows to 0 beyond 38σ.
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


def _bias_warnings(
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


def _precision_warnings(
    from_toys: Global | None, from_crossings: Global | None, n_points: int
) -> list[str]:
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
