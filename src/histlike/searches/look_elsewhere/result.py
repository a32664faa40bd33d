"""What `look_elsewhere` finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from histlike._util.result import Result
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.searches.look_elsewhere.local import LocalPoint
from histlike.searches.signals import index_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Global:
    """The chance that the background gives as large an excess at any point."""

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
    """The local significance that it takes to have a global one, by the toys."""

    global_z: int
    local_z: float
    uncertainty: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LookElsewhereResult(Result):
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
