"""The boundary of what a grid excludes, in a plane of two masses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, ndtri_exp

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.result import Result
from histlike.searches.grid import GridResult
from histlike.searches.mesh import Edge, Mesh, triangulate
from histlike.searches.plane import place
from histlike.searches.point import GridPoint

EXPECTED = ("expected_-2", "expected_-1", "expected", "expected_+1", "expected_+2")  # as CLs_exp

# Beyond this, one point's significance would drag the contour right up to its neighbour.
_MAX_SIGMAS = 5.0
# The contour cannot be placed between points that differ by more than this many σ,
_COARSE_SIGMAS = 3.0
# or that are further apart than this share of the plane.
_COARSE_LENGTH = 0.25


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExclusionResult(Result):
    """Lines of CLs = 1 − `cl`, by curve: "observed" (unless blind), and those of `EXPECTED`."""

    axes: tuple[str, ...]
    cl: float
    lines: Mapping[str, tuple[Floats, ...]]  # each [vertex, axis]
    coarse: Floats  # [gap, end, axis]: the pairs of points between which more are needed
    points: tuple[GridPoint, ...]  # those that have an answer, as in `mesh`
    failed: Floats  # [point, axis]
    mesh: Mesh
    margins: Mapping[str, Floats]  # by how many σ each point is excluded

    @property
    def leading(self) -> str:
        """The curve to go by: "observed", or in a blind test "expected"."""
        return "observed" if "observed" in self.lines else "expected"

    def reach(self, curve: str = "observed") -> tuple[float, float]:
        """Return the largest x and the largest y that are excluded, or NaN if nothing is."""
        excluded = np.vstack([self.mesh.points[self.margins[curve] > 0], *self.lines[curve]])
        x, y = excluded.max(axis=0).tolist() if len(excluded) else (math.nan, math.nan)
        return x, y

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 1,
            "axes": self.axes,
            "cl": self.cl,
            "contours": self.lines,
            "reach": {curve: self.reach(curve) for curve in self.lines},
            "coarse": self.coarse,
        }


def exclusion(grid: GridResult, *, x: str | None = None, y: str | None = None) -> ExclusionResult:
    """Return the observed and expected exclusion contours.

    The significance Φ⁻¹(1 − CLs) is interpolated linearly on triangles, and never extrapolated.
    An axis is a label, or the difference of two as in "m1-m2".
    """
    axes, coordinates, warnings = place(grid.points, grid.labels, x, y)
    answered = np.array([point.cls is not None for point in grid])
    points = tuple(point for point in grid if point.cls)
    kept = coordinates[answered]
    if len(axes) < 2 or len(kept) < 3 or np.linalg.matrix_rank(kept - kept[0]) < 2:
        raise HistlikeError(
            "Contours need answers at points that span a plane. For points on a line, "
            "plot the limits against the mass."
        )
    if not answered.all():
        lacking = listing(point.name for point in grid if not point.cls)
        warnings += (f"The contours leave out {lacking}, which failed.",)
    mesh, sigmas = triangulate(kept), _significances(points)
    threshold = float(ndtri(grid.cl))
    most = max(_MAX_SIGMAS, threshold + 2)
    margins = {curve: read_only(z.clip(-most, most) - threshold) for curve, z in sigmas.items()}
    paths = {curve: list(mesh.contours(margin)) for curve, margin in margins.items()}
    main = [curve for curve in ("observed", "expected") if curve in paths]
    gaps = sorted({gap for c in main for gap in _gaps(mesh, paths[c], margins[c])})
    return ExclusionResult(
        axes=axes,
        cl=grid.cl,
        lines={c: tuple(_line(mesh, path, margins[c]) for path in paths[c]) for c in paths},
        coarse=read_only(kept[np.array(gaps, dtype=int).reshape(-1, 2)]),
        points=points,
        failed=read_only(coordinates[~answered]),
        mesh=mesh,
        margins=margins,
        warnings=(
            *warnings,
            *_gap_warning(mesh, gaps),
            *_extent_warning(mesh, axes, margins, main[0], len(points) == len(grid)),
        ),
    )


def _significances(points: Sequence[GridPoint]) -> dict[str, Floats]:
    results = [point.cls for point in points if point.cls]
    logs = dict(zip(EXPECTED, np.array([cls.log10_expected for cls in results]).T, strict=True))
    if all(cls.log10_observed is not None for cls in results):
        logs = {"observed": np.array([cls.log10_observed for cls in results]), **logs}
    return {curve: -ndtri_exp(np.minimum(log, 0) * math.log(10)) for curve, log in logs.items()}


def _line(mesh: Mesh, path: Sequence[Edge], margin: Floats) -> Floats:
    return read_only(np.array([mesh.crossing(edge, margin) for edge in path]))


def _gaps(mesh: Mesh, paths: Sequence[Sequence[Edge]], margin: Floats) -> Iterator[Edge]:
    for a, b in (edge for path in paths for edge in path):
        if abs(margin[a] - margin[b]) > _COARSE_SIGMAS or mesh.length((a, b)) > _COARSE_LENGTH:
            yield a, b


def _position(point: Floats) -> str:
    return f"({point[0]:g}, {point[1]:g})"


def _gap_warning(mesh: Mesh, gaps: Sequence[Edge]) -> Iterator[str]:
    if gaps:
        widest = sorted(gaps, key=mesh.length, reverse=True)[:3]
        pairs = ("{} and {}".format(*map(_position, mesh.points[list(gap)])) for gap in widest)
        more = f", and in {len(gaps) - 3} more places" if len(gaps) > 3 else ""
        yield (
            f"The grid is too coarse to place the contour between {', between '.join(pairs)}"
            f"{more}. Add points there."
        )


def _extent_warning(
    mesh: Mesh, axes: Sequence[str], margins: Mapping[str, Floats], curve: str, complete: bool
) -> Iterator[str]:
    excluded = mesh.points[margins[curve] > 0]
    if len(excluded) in (0, len(mesh.points)):
        point = "point" if complete else "point that has an answer"
        which = "every" if len(excluded) else "no"
        yield f"There is no {curve} contour: {which} {point} is excluded."
        return
    for axis, last, end in zip(axes, excluded.max(axis=0), mesh.points.max(axis=0), strict=True):
        if last == end:
            yield f"The {curve} exclusion reaches the grid's end, {axis} = {end:g}, and may go on."
