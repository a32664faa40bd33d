"""Linear interpolation between scattered points, and its contour lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial import Delaunay

from histlike._util.arrays import Floats, Indices, read_only

Edge = tuple[int, int]  # two points, the lower index first

# A triangle on the border is a sliver if the angle opposite the border is wider than this.
_SLIVER_COSINE = np.cos(np.radians(140))


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    points: Floats  # [point, axis]
    triangles: Indices  # [triangle, corner]

    @property
    def edges(self) -> Counter[Edge]:
        """How many triangles each edge belongs to: 1 on the border, else 2."""
        return Counter(edge for corners in self.triangles.tolist() for edge in _sides(corners))

    def length(self, edge: Edge) -> float:
        """Return the length of an edge, where the grid is 1 wide and 1 high."""
        step = self.points[edge[0]] - self.points[edge[1]]
        return float(np.linalg.norm(step / np.ptp(self.points, axis=0)))

    def crossing(self, edge: Edge, heights: Floats) -> Floats:
        """Return where on an edge the height is 0."""
        (a, b), (at_a, at_b) = self.points[list(edge)], heights[list(edge)]
        position: Floats = a + (b - a) * at_a / (at_a - at_b)
        return position

    def contours(self, heights: Floats) -> Iterator[list[Edge]]:
        """Yield the edges that each line of height 0 crosses. A loop ends where it began."""
        links: dict[Edge, list[Edge]] = defaultdict(list)
        above = (heights > 0).tolist()
        for corners in self.triangles.tolist():
            if crossed := [(a, b) for a, b in _sides(corners) if above[a] != above[b]]:
                links[crossed[0]].append(crossed[1])
                links[crossed[1]].append(crossed[0])
        # Open lines come first, so that each is walked from one of its ends.
        for start in sorted(links, key=lambda edge: (len(links[edge]), edge)):
            line = [start]
            while links[line[-1]]:
                following = links[line[-1]].pop()
                links[following].remove(line[-1])
                line.append(following)
            if len(line) > 1:
                yield line


def triangulate(points: Floats) -> Mesh:
    """Join points into Delaunay's triangles, less the slivers that bridge a ragged border."""
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    triangles = Delaunay(scaled).simplices
    while True:
        mesh = Mesh(read_only(points), read_only(triangles))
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
