"""The `Release`: the backgrounds of a search, its signal points, and conditions on those."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from histlike._util.errors import HistlikeError, WorkspaceError, listing, suggestion
from histlike._util.values import counted
from histlike.workspace.document import Workspace
from histlike.workspace.patches import Patch
from histlike.workspace.presentation import Presentation
from histlike.workspace.signal import Signal

Backgrounds = Mapping[str, Workspace]  # by region

Value = float | str | None  # None where a file's name has fewer numbers than the others'
Values = tuple[Value, ...]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """One signal. It holds no background, so it is cheap to send to another process."""

    name: str
    values: Values  # one per label
    # By region: a patch, a row of a table, or an error if the patch's file is unreadable.
    patches: Mapping[str, Patch | Signal | WorkspaceError]

    def workspace(
        self, backgrounds: Backgrounds, region: str, measurement: str | None = None
    ) -> Workspace:
        patch = self.patches[region]
        if isinstance(patch, WorkspaceError):
            raise patch
        if isinstance(patch, Signal):
            patch = patch.patch(backgrounds[region], measurement)
        return backgrounds[region].patched(patch, measurement=measurement)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Release:
    """Signal points, each with a patch for one region or more. Get one from `load_release`.

    Each region is a whole likelihood of its own. Regions are never combined.
    """

    labels: tuple[str, ...]
    backgrounds: Backgrounds
    points: tuple[Point, ...]
    files: tuple[Path, ...] = ()  # those that it was read from
    warnings: tuple[str, ...] = ()

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(self.backgrounds)

    @property
    def presentation(self) -> Presentation:
        """The side file of the first background that has one."""
        found = (background.presentation for background in self.backgrounds.values())
        return next((each for each in found if each != Presentation()), Presentation())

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
        kept = matching_points(conditions, self.labels, (point.values for point in self))
        return replace(self, points=tuple(self.points[index] for index in kept))


class NamedPoint(Protocol):
    """A signal point, or the result for one."""

    @property
    def name(self) -> str: ...
    @property
    def values(self) -> Values: ...


def index_of(key: str | Sequence[float | str], points: Sequence[NamedPoint]) -> int:
    """Return the position of the point with this name, or with these values."""
    wanted = key if isinstance(key, str) else tuple(key)
    found = [index for index, each in enumerate(points) if wanted in (each.name, each.values)]
    if len(found) > 1:
        names = listing(points[index].name for index in found)
        raise HistlikeError(f"The points {names} all have the values {wanted}. Give a name.")
    if not found:
        hint = suggestion(key, (each.name for each in points)) if isinstance(key, str) else ""
        raise HistlikeError(f"There is no point {wanted!r}.{hint}")
    return found[0]


def matching_points(
    conditions: Sequence[str], labels: Sequence[str], rows: Iterable[Values]
) -> list[int]:
    """Return the positions of the points that meet every condition, or raise if none does."""
    tests = [condition(text, labels) for text in conditions]
    kept = [index for index, values in enumerate(rows) if all(test(values) for test in tests)]
    if not kept:
        raise HistlikeError(f"No point has {' and '.join(conditions)}. Loosen the conditions.")
    return kept


def quantity(text: str, labels: Sequence[str]) -> Callable[[Values], Value]:
    """Return the function that computes a label, or the difference of two, from a point's values.

    >>> quantity("m1 - m2", ["m1", "m2"])((300, 100))
    200
    """
    names = [text] if text in labels else re.split(r"\s*[-−]\s*", text.strip(), maxsplit=1)
    for name in names:
        if name not in labels:
            raise HistlikeError(
                f"There is no label {name!r}, only {listing(labels) or 'points without values'}."
                f"{suggestion(name, labels)}"
            )
    first, *second = map(labels.index, names)

    def difference(values: Values) -> Value:
        a, b = values[first], values[second[0]]
        return a - b if isinstance(a, int | float) and isinstance(b, int | float) else None

    return difference if second else operator.itemgetter(first)


def condition(text: str, labels: Sequence[str]) -> Callable[[Values], bool]:
    """Parse a condition such as "m1-m2>130", and return its test of a point's values.

    >>> condition("m1-m2 = 0.2", ["m1", "m2"])((0.3, 0.1))
    True
    """
    parts = re.split(f"({'|'.join(_COMPARISONS)})", text)
    if len(parts) != 3:
        raise HistlikeError(
            f"Cannot read the condition {text!r}. Give one comparison at a time, "
            "such as m2=0, m1-m2=130 or m1<=800."
        )
    value_of, compare, wanted = quantity(parts[0].strip(), labels), _COMPARISONS[parts[1]], parts[2]

    def holds(values: Values) -> bool:
        found = value_of(values)
        if found is None or isinstance(found, str):
            return found is not None and compare(found, wanted.strip())
        try:
            number = float(wanted)
        except ValueError:
            raise HistlikeError(f"{wanted!r} in the condition {text!r} is not a number.") from None
        return compare(number if math.isclose(found, number) else found, number)

    return holds
