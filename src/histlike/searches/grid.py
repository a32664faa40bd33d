"""CLs and upper limits for every signal of a search."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from histlike._util.arguments import checked
from histlike._util.files import FilePath
from histlike._util.parallel import Workers, run_tasks
from histlike._util.result import Indexed
from histlike._util.warnings import coded
from histlike.infer.hypotest.asymptotics import TestStatistic
from histlike.infer.options import FitKeywords, Options
from histlike.infer.result import FittedResult, minimizer_of
from histlike.searches.documents import ReleaseSource
from histlike.searches.point import GridPoint, PointTest, Settings, by_kind, point_warnings
from histlike.searches.reading import as_release
from histlike.searches.resume import ResumeFile
from histlike.searches.signals import Release, index_of, matching_points
from histlike.workspace.structure import HistosysCode, NormsysCode

_CLS_KEYS = ("CLs_obs", "CLs_exp")
_LIMIT_KEYS = ("limit_obs", "limit_exp")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GridResult(FittedResult, Indexed):
    """The points of a grid, in the release's order. `result[key]` takes a name or values."""

    labels: tuple[str, ...]
    regions: tuple[str, ...]
    cl: float
    has_limits: bool
    points: tuple[GridPoint, ...]
    release_warnings: tuple[str, ...] = ()  # those of `warnings` that belong to no point

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(point.name for point in self.points if point.error)

    def __iter__(self) -> Iterator[GridPoint]:
        return iter(self.points)

    def __getitem__(self, key: str | Sequence[float | str]) -> GridPoint:
        return self.points[index_of(key, self.points)]

    def where(self, *conditions: str) -> "GridResult":
        """Return the points that meet every condition, such as "m3=60" or "m1-m2>130"."""
        kept = matching_points(conditions, self.labels, (point.values for point in self))
        points = tuple(self.points[index] for index in kept)
        return replace(
            self, points=points, warnings=(*point_warnings(points), *self.release_warnings)
        )

    def _fields(self) -> dict[str, Any]:
        kinds = {kind: index for index, kind in enumerate(by_kind(self.points))}
        return {
            "version": 1,
            "labels": self.labels,
            "regions": self.regions,
            "cl": self.cl,
            "failed": self.failed,
            "points": [self._point_fields(point, kinds) for point in self.points],
        }

    def _point_fields(self, point: GridPoint, kinds: Mapping[str, int]) -> dict[str, Any]:
        fields: dict[str, Any] = dict.fromkeys(_CLS_KEYS + _LIMIT_KEYS * self.has_limits)
        for result in filter(None, (point.cls, point.limit)):
            fields |= result._fields()
        if len(self.regions) > 1:
            fields["by_region"] = {
                region: dict(zip(_CLS_KEYS, (cls.observed, cls.expected), strict=True))
                for region, cls in point.by_region.items()
            }
        return fields | {
            "name": point.name,
            "values": point.values,
            "region": point.region,
            "error": point.error,
            "warning_indices": sorted({kinds[coded(warning).kind] for warning in point.warnings}),
        }


@checked
def grid(
    *sources: ReleaseSource | Release,
    limits: bool = False,
    cl: float = 0.95,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    workers: Workers = None,
    resume: FilePath | None = None,
    **options: Unpack[FitKeywords],
) -> GridResult:
    """Return CLs at μ = 1 for every signal point of a `Release`, or of what `load_release` takes.

    - `limits`: if True, also find each point's upper limit on μ, at the confidence level `cl`.
    - `measurement`, `normsys`, `histosys`: as for `Workspace.model`.
    - `workers`: a number of threads, an executor or a Dask client. The default is every core.
    - `resume`: a file that keeps each point as it is done, from which a later call continues.
    - `test_stat`, `poi`, `data`, `asimov`, `channels`, `fixed`, `optimizer`: as for `cls`.

    Of several regions, each point takes the one with the lowest median expected CLs. A point that
    fails has an `error`, and the rest go on.
    """
    settings = Settings(
        limits=limits,
        cl=cl,
        test_stat=test_stat,
        poi=poi,
        measurement=measurement,
        normsys=normsys,
        histosys=histosys,
        options=Options(**options),
    )
    release = as_release(sources)
    journal = None if resume is None else ResumeFile(resume, release, settings)
    found = dict(journal.done) if journal else {}
    remaining = [point for point in release if point.name not in found]
    test = PointTest(release.backgrounds, settings)
    for done in run_tasks(test, remaining, workers, "Signal points"):
        found[done.name] = done
        if journal:
            journal.add(done)
    points = tuple(found[point.name] for point in release)
    results = (result for point in points for result in (*point.by_region.values(), point.limit))
    return GridResult(
        minimizer=minimizer_of(result.minimizer for result in results if result),
        release_warnings=tuple(release.warnings),
        labels=release.labels,
        regions=release.regions,
        cl=cl,
        has_limits=limits,
        presentation=release.presentation,
        pseudo_data=settings.options.pseudo_data_of(release.presentation),
        points=points,
        warnings=(*point_warnings(points), *release.warnings),
    )
