"""The results of a search along one or two axes, as its plots show them."""

from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike.searches.cross_sections import CrossSections
from histlike.searches.exclusion import ExclusionResult, LimitCurveResult, exclusion, limit_curve
from histlike.searches.grid import GridResult
from histlike.searches.look_elsewhere.search import LookElsewhereResult
from histlike.searches.plane import Mesh, place, triangulate
from histlike.searches.scales import Scale, ScaleName, scale_of
from histlike.searches.theory import TheoryUncertainty


def project_grid(
    grid: GridResult,
    x: str | None,
    y: str | None,
    scales: tuple[ScaleName | None, ScaleName | None],
    theory_uncertainty: TheoryUncertainty | None,
    cross_sections: CrossSections | None = None,
    unit: str | None = None,
) -> ExclusionResult | LimitCurveResult:
    """Return the exclusion contours if the points span a plane, and else the limit curve."""
    shared: dict[str, Any] = {"x_scale": scales[0], "theory_uncertainty": theory_uncertainty}
    if len(place(grid.points, grid.labels, x, y).axes) == 2:
        return exclusion(grid, x=x, y=y, y_scale=scales[1], **shared)
    return limit_curve(grid, x=x or y, cross_sections=cross_sections, unit=unit, **shared)


def project_significances(
    result: LookElsewhereResult, x: str | None, y: str | None
) -> tuple[tuple[str, ...], Floats, tuple[Scale, ...], Floats, Mesh | None]:
    """Return the axes, the points' coordinates, the scales, local Z, and in a plane a mesh."""
    tests = {point: point.significance for point in result if point.significance}
    axes, coordinates, _ = place(list(tests), result.labels, x, y)
    z = np.array([t.observed if result.best else t.expected for t in tests.values()], dtype=float)
    scales = tuple(map(scale_of, coordinates.T, axes))
    return (
        axes,
        coordinates,
        scales,
        z,
        triangulate(coordinates, scales) if len(axes) == 2 else None,
    )
