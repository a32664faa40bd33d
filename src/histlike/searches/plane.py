"""The coordinates of the points of a grid, their triangulation, and contour lines on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, read_only
from histlike._util.errors import HistlikeError, listing
from histlike.searches.scales import Scale
from histlike.searches.signals import NamedPoint, quantity

Edge = tuple[int, int]  # two points, the lower index first

# A triangle on the border is a sliver if the angle opposite the border is wider than this.
_SLIVER_COSINE = np.cos(np.radians(140))


class Placement(NamedTuple):
    axes: tuple[str, ...]  # one or two
    coordinates: Floats  # [point, axis]
    warnings: tuple[str, ...]


def place(
    points: Sequence[NamedPoint], labels: Sequence[str], x: str | None, y: str | None
) -> Placement:
    """Return the points' coordinates along `x` and `y`. Labels that vary fill in missing axes."""
    columns = {label: [point.values[i] for point in points] for i, label in enumerate(labels)}
    varying = [label for label, column in columns.items() if len(set(column)) > 1]
    given = tuple(axis for axis in (x, y) if axis is not None)
    table = {axis: _coordinate(points, labels, axis) for axis in given}
    words = [label for label in varying if all(isinstance(v, str) for v in columns[label])]
    table |= {label: _coordinate(points, labels, label) for label in varying if label not in words}

    def rank(axes: Sequence[str]) -> int:
        return _rank([table[axis] for axis in axes])

    dimension = rank(list(table))
    if dimension == 0:
        raise HistlikeError("A plot needs points at different values, such as several masses.")
    axes, warnings = given, []
    if len(given) < 2 and (dimension > 2 or words):
        raise HistlikeError(
            f"The points vary in {listing(varying)}, and lie in no one plane. Choose one with "
            f"conditions, such as --where {varying[-1]}={columns[varying[-1]][0]}."
        )
    if dimension > 2 or words:
        warnings.append(f"The points vary in more than {x} and {y}, and the plane mixes them.")
    if len(given) < dimension and len(given) < 2:
        choices = combinations(table, dimension - len(given))
        completed = ((*more, *given) if y else (*given, *more) for more in choices)
        axes = next((choice for choice in completed if rank(choice) == dimension), given)
    if rank(axes) < len(axes):
        raise HistlikeError(f"The points do not spread out in {listing(axes)}. Choose other axes.")
    coordinates = np.column_stack([table[axis] for axis in axes])
    _check_distinct(points, axes, coordinates)
    return Placement(axes, coordinates, tuple(warnings))


def _coordinate(points: Sequence[NamedPoint], labels: Sequence[str], axis: str) -> Floats:
    values = list(map(quantity(axis, labels), (point.values for point in points)))
    pairs = zip(points, values, strict=True)
    if lacking := [point.name for point, value in pairs if not isinstance(value, int | float)]:
        raise HistlikeError(
            f"{listing(lacking)} cannot be placed, for want of a number as {axis}. "
            "Choose other axes, or leave such points out with --where."
        )
    return np.array(values, dtype=float)


def _rank(columns: Sequence[Floats]) -> int:
    scaled = [(column - column.mean()) / np.ptp(column) for column in columns if np.ptp(column)]
    return int(np.linalg.matrix_rank(np.array(scaled), rtol=1e-6)) if scaled else 0


def _check_distinct(points: Sequence[NamedPoint], axes: Sequence[str], coordinates: Floats) -> None:
    first: dict[tuple[float, ...], str] = {}
    for point, position in zip(points, coordinates.tolist(), strict=True):
        if (other := first.setdefault(tuple(position), point.name)) != point.name:
            raise HistlikeError(
                f"{other!r} and {point.name!r} have the same {' and '.join(axes)}. "
                "Choose between them with --where or --region."
            )


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    """Triangles between the points, on which heights are interpolated linearly."""

    points: Floats  # [point, axis]
    triangles: Indices  # [triangle, corner]
    scales: tuple[Scale, ...]  # Sides are straight on these.

    @property
    def unit_points(self) -> Floats:
        """The points on their scales, where the grid is 1 wide and 1 high."""
        return _in_unit_square(self.points, self.scales)

    @property
    def edges(self) -> Counter[Edge]:
        """How many triangles each edge belongs to: 1 on the border, else 2."""
        return Counter(edge for corners in self.triangles.tolist() for edge in _sides(corners))

    def length(self, edge: Edge) -> float:
        """Return the length of an edge, where the grid is 1 wide and 1 high."""
        start, end = self.unit_points[list(edge)]
        return float(np.linalg.norm(end - start))

    def between(self, starts: Indices, ends: Indices, shares: Floats) -> Floats:
        """Return the positions at a share of the way from some points to others."""
        pairs = zip(self.scales, self.points.T, strict=True)
        return np.column_stack([scale.between(x[starts], x[ends], shares) for scale, x in pairs])

    def line(self, edges: Sequence[Edge], heights: Floats) -> Floats:
        """Return the position on each edge at which the height is 0, as [vertex, axis]."""
        a, b = np.transpose(edges)
        return read_only(self.between(a, b, heights[a] / (heights[a] - heights[b])))

    def contours(self, heights: Floats) -> Iterator[list[Edge]]:
        """Yield the edges that each line of height 0 crosses. A loop ends where it began."""
        links: dict[Edge, list[Edge]] = defaultdict(list)
        above = heights > 0
        for corners in self.triangles[above[self.triangles].sum(axis=1) % 3 > 0].tolist():
            one, other = ((a, b) for a, b in _sides(corners) if above[a] != above[b])
            links[one].append(other)
            links[other].append(one)
        # Open lines come first, so that each is walked from one of its ends.
        for start in sorted(links, key=lambda edge: (len(links[edge]), edge)):
            line = [start]
            while links[line[-1]]:
                following = links[line[-1]].pop()
                links[following].remove(line[-1])
                line.append(following)
            if len(line) > 1:
                yield line


def _in_unit_square(points: Floats, scales: Sequence[Scale]) -> Floats:
    even = np.column_stack([scale.forward(x) for scale, x in zip(scales, points.T, strict=True)])
    return np.asarray((even - even.min(axis=0)) / np.ptp(even, axis=0))


def triangulate(points: Floats, scales: tuple[Scale, ...] = (Scale(), Scale())) -> Mesh:
    """Return the Delaunay triangulation, without the slivers that bridge a concave border."""
    from scipy.spatial import Delaunay  # slow to import

    scaled = _in_unit_square(points, scales)
    if _rank(list(scaled.T)) < 2:
        raise HistlikeError("On these scales the points lie on a line. Choose linear scales.")
    triangles = Delaunay(scaled).simplices
    while True:
        mesh = Mesh(read_only(points), read_only(triangles), scales)
        edges = mesh.edges
        slivers = np.array([_is_sliver(corners, scaled, edges) for corners in triangles.tolist()])
        if not slivers.any() or slivers.all():
            return mesh
        triangles = triangles[~slivers]


def _sides(corners: list[int]) -> Iterator[Edge]:
    return combinations(sorted(corners), 2)


def _is_sliver(corners: list[int], points: Floats, edges: Counter[Edge]) -> bool:
    border = [edge for edge in _sides(corners) if edges[edge] == 1]
    if len(border) != 1:  # With two, a point would be left in no triangle.
        return False
    (apex,) = set(corners) - set(border[0])
    u, v = points[list(border[0])] - points[apex]
    return bool(u @ v < _SLIVER_COSINE * np.linalg.norm(u) * np.linalg.norm(v))
