"""The `Release`: the backgrounds of a search, and the signal points that it tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from histlike._util.errors import HistlikeError, WorkspaceError, listing, suggestion
from histlike._util.values import counted
from histlike.searches.quantities import Values, condition
from histlike.workspace.document import Workspace
from histlike.workspace.patches import Patch

Backgrounds = Mapping[str, Workspace]  # by region


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """One signal. It holds no background, so it is cheap to send to another process."""

    name: str
    values: Values  # one per label
    patches: Mapping[str, Patch | WorkspaceError]  # by region; an error if the file is unreadable

    def workspace(
        self, backgrounds: Backgrounds, region: str, measurement: str | None = None
    ) -> Workspace:
        patch = self.patches[region]
        if isinstance(patch, WorkspaceError):
            raise patch
        return backgrounds[region].patched(patch, measurement=measurement)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Release:
    """Signal points, each with a patch for one region or more. Get one from `load_release`.

    Regions are alternatives to each other: each is a whole likelihood.
    """

    labels: tuple[str, ...]
    backgrounds: Backgrounds
    points: tuple[Point, ...]
    files: tuple[Path, ...] = ()  # those that it was read from
    warnings: tuple[str, ...] = ()

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(self.backgrounds)

    def __len__(self) -> int:
        return len(self.points)

    def __iter__(self) -> Iterator[Point]:
        return iter(self.points)

    def __getitem__(self, key: str | Sequence[float | str]) -> Point:
        return self.points[index_of(key, self.points)]

    def __repr__(self) -> str:
        sizes = counted(len(self), "point"), counted(len(self.regions), "region")
        return f"<Release: {sizes[0]} in ({', '.join(self.labels)}), {sizes[1]}>"

    def workspace(
        self,
        key: str | Sequence[float | str] | Point,
        region: str | None = None,
        *,
        measurement: str | None = None,
    ) -> Workspace:
        """Return the workspace of a point, found by its name or its values."""
        point = key if isinstance(key, Point) else self[key]
        if region is None and len(point.patches) == 1:
            (region,) = point.patches
        if region is None or region not in point.patches:
            raise HistlikeError(
                f"Name one of the regions of {point.name!r}: {listing(point.patches)}."
            )
        return point.workspace(self.backgrounds, region, measurement)

    def where(self, *conditions: str) -> "Release":
        """Return the points that meet every condition, such as "m3=60" or "m1-m2>130"."""
        kept = meeting(conditions, self.labels, (point.values for point in self))
        return replace(self, points=tuple(self.points[index] for index in kept))


class Placed(Protocol):
    """A point, or what was found for one."""

    @property
    def name(self) -> str: ...
    @property
    def values(self) -> Values: ...


def index_of(key: str | Sequence[float | str], points: Sequence[Placed]) -> int:
    """Return the position of the point that has a name, or values."""
    wanted = key if isinstance(key, str) else tuple(key)
    found = [index for index, each in enumerate(points) if wanted in (each.name, each.values)]
    if len(found) > 1:
        names = listing(points[index].name for index in found)
        raise HistlikeError(f"The points {names} all have the values {wanted}. Give a name.")
    if not found:
        hint = suggestion(key, (each.name for each in points)) if isinstance(key, str) else ""
        raise HistlikeError(f"There is no point {wanted!r}.{hint}")
    return found[0]


def meeting(conditions: Sequence[str], labels: Sequence[str], rows: Iterable[Values]) -> list[int]:
    """Return the positions of the points that meet every condition. There must be some."""
    tests = [condition(text, labels) for text in conditions]
    kept = [index for index, values in enumerate(rows) if all(test(values) for test in tests)]
    if not kept:
        raise HistlikeError(f"No point has {' and '.join(conditions)}. Loosen the conditions.")
    return kept
