"""What a grid excludes: contours in a plane of two masses, or limits against one mass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, ndtri_exp

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, check_choice, listing
from histlike.infer.result import FittedResult
from histlike.searches.cross_sections import CrossSections, Theory, cross_sections_at
from histlike.searches.grid import GridResult
from histlike.searches.plane import Edge, Mesh, place, triangulate
from histlike.searches.point import GridPoint
from histlike.searches.scales import Scale, ScaleName, scale_of
from histlike.searches.surface import smoothed
from histlike.searches.theory import TheoryUncertainty, fractions_at, shifted_margins

EXPECTED = ("expected_-2", "expected_-1", "expected", "expected_+1", "expected_+2")  # as CLs_exp
THEORY = {"theory_-1": -1, "theory_+1": 1}  # the main curve, for a cross-section off by these σ

# Significances are clipped here, or one point would drag the contour up to its neighbour.
_MAX_SIGMAS = 5.0
# A grid is too coarse where neighbours differ by this many σ, or by this fraction of the plane.
_COARSE_SIGMAS, _COARSE_LENGTH = 3.0, 0.25

_COARSE_RATIO = (
    10  # A line of points is too coarse where neighbouring limits differ by this factor.
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExclusionResult(FittedResult):
    """Lines of CLs = 1 − `cl`, by curve: "observed" (unless blind), `EXPECTED` and any `THEORY`."""

    axes: tuple[str, ...]
    labels: tuple[str, ...]  # of the points' values
    cl: float
    lines: Mapping[str, tuple[Floats, ...]]  # each [vertex, axis]
    coarse: Floats  # [gap, end, axis]: the pairs of points between which more are needed
    points: tuple[GridPoint, ...]  # those that have an answer, as in `mesh`
    failed: Floats  # [point, axis]
    mesh: Mesh
    margins: Mapping[str, Floats]  # by how many σ each point is excluded
    fine: Mesh  # on which the lines are traced
    fine_margins: Mapping[str, Floats]

    @property
    def leading(self) -> str:
        """The main curve: "observed", or in a blind test "expected"."""
        return "observed" if "observed" in self.lines else "expected"

    def reach(self, curve: str | None = None) -> tuple[float, float]:
        """Return the largest x and y that a curve excludes, or NaN. The default is `leading`."""
        check_choice("The curve", curve := curve or self.leading, self.lines)
        excluded = np.vstack([self.mesh.points[self.margins[curve] > 0], *self.lines[curve]])
        x, y = excluded.max(axis=0).tolist() if len(excluded) else (math.nan, math.nan)
        return x, y

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 2,
            "axes": self.axes,
            "scales": [scale.name for scale in self.mesh.scales],
            "cl": self.cl,
            "contours": self.lines,
            "reach": {curve: self.reach(curve) for curve in self.lines},
            "coarse": self.coarse,
        }


@checked
def exclusion(
    grid: GridResult,
    *,
    x: str | None = None,
    y: str | None = None,
    x_scale: ScaleName | None = None,
    y_scale: ScaleName | None = None,
    theory_uncertainty: TheoryUncertainty | None = None,
) -> ExclusionResult:
    """Return the observed and expected exclusion contours.

    The significance Φ⁻¹(1 − CLs) is interpolated by a thin-plate spline, and never extrapolated.

    - `x`, `y`: the axes. Each is a label, or the difference of two as in "m1-m2".
    - `x_scale`, `y_scale`: "linear" or "log". By default an axis that spans decades is logarithmic.
    - `theory_uncertainty`: that of the cross-section, as a fraction or a mapping from x to one. It
      adds the curves "theory_-1" and "theory_+1", and needs a grid with limits.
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
    scales = tuple(map(scale_of, kept.T, axes, (x_scale, y_scale)))
    mesh, sigmas = triangulate(kept, scales), _significances(points)
    threshold = float(ndtri(grid.cl))
    most = max(_MAX_SIGMAS, threshold + 2)
    margins = {curve: read_only(z.clip(-most, most) - threshold) for curve, z in sigmas.items()}
    main = [curve for curve in ("observed", "expected") if curve in margins]
    if theory_uncertainty is not None:
        fractions, limits = fractions_at(kept[:, 0], theory_uncertainty), limits_of(points, main[0])
        for curve, side in THEORY.items():
            margins[curve] = read_only(
                shifted_margins(margins[main[0]], limits, 1 + side * fractions)
            )
    fine, rows = smoothed(mesh, np.array([*margins.values()]))
    surfaces = dict(zip(margins, rows, strict=True))
    gaps = sorted({gap for curve in main for gap in _gaps(mesh, margins[curve])})
    return ExclusionResult(
        minimizer=grid.minimizer,
        pseudo_data=grid.pseudo_data,
        axes=axes,
        cl=grid.cl,
        labels=grid.labels,
        presentation=grid.presentation,
        lines={
            c: tuple(fine.line(path, z) for path in fine.contours(z)) for c, z in surfaces.items()
        },
        coarse=read_only(kept[np.array(gaps, dtype=int).reshape(-1, 2)]),
        points=points,
        failed=read_only(coordinates[~answered]),
        mesh=mesh,
        margins=margins,
        fine=fine,
        fine_margins=surfaces,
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


def limits_of(points: Sequence[GridPoint], curve: str) -> Floats:
    """Return each point's "observed" or "expected" upper limit, or NaN where that failed."""
    if not any(limits := [point.limit for point in points]):
        raise HistlikeError("The grid has no limits. Run it with --limits, or limits=True.")
    found = (
        each and (each.observed if curve == "observed" else each.expected[2]) for each in limits
    )
    return np.array(list(found), dtype=float)


def _gaps(mesh: Mesh, margin: Floats) -> Iterator[Edge]:
    for a, b in (edge for path in mesh.contours(margin) for edge in path):
        if abs(margin[a] - margin[b]) > _COARSE_SIGMAS or mesh.length((a, b)) > _COARSE_LENGTH:
            yield a, b


def _gap_warning(mesh: Mesh, gaps: Sequence[Edge]) -> Iterator[str]:
    if gaps:
        widest = sorted(gaps, key=mesh.length, reverse=True)[:3]
        ends = mesh.points[np.array(widest)].reshape(-1, 4)
        pairs = (f"({x0:g}, {y0:g}) and ({x1:g}, {y1:g})" for x0, y0, x1, y1 in ends)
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


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitCurveResult(FittedResult):
    """Limits on the POI, or on the cross-section if `theory` is given, by rising mass."""

    axis: str
    scale: Scale
    poi: str
    cl: float
    masses: Floats
    observed: Floats | None  # None in a blind test
    expected: Floats  # [mass, −2σ to +2σ]
    theory: Floats | None  # the cross-section at POI = 1
    theory_uncertainty: Floats | None  # as a fraction
    unit: str
    crossings: Mapping[str, tuple[float, ...]]  # where the limit on the POI is 1, by curve

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 2,
            "axis": self.axis,
            "scale": self.scale.name,
            "cl": self.cl,
            "masses": self.masses,
            "limit_obs": self.observed,
            "limit_exp": self.expected,
            "theory": self.theory,
            "theory_uncertainty": self.theory_uncertainty,
            "unit": None if self.theory is None else self.unit,
            "crossings": self.crossings,
        }


@checked
def limit_curve(
    grid: GridResult,
    *,
    x: str | None = None,
    cross_sections: CrossSections | None = None,
    unit: str | None = None,
    x_scale: ScaleName | None = None,
    theory_uncertainty: TheoryUncertainty | None = None,
) -> LimitCurveResult:
    """Return the limits of a grid whose points lie on a line, and the masses that they exclude.

    - `x`: the label to take as the mass, or the difference of two.
    - `cross_sections`: those that the signals were normalised to, as a mapping from the mass or
      as a text table. They and the limits are interpolated in their logarithms.
    - `unit`: the unit to show. By default it is the one that the table names, or else pb.
    - `x_scale`, `theory_uncertainty`: as for `exclusion`.
    """
    axes, coordinates, warnings = place(grid.points, grid.labels, x, None)
    if len(axes) > 1:
        raise HistlikeError(
            f"The points span a plane in {listing(axes)}. Choose a line through it with "
            f"a condition, such as --where {axes[1]}={coordinates[0, 1]:g}."
        )
    order = [i for i in np.argsort(coordinates[:, 0]) if grid.points[i].limit]
    limits = [limit for i in order if (limit := grid.points[i].limit)]
    if not limits:
        raise HistlikeError("The grid has no limits. Run it with --limits, or limits=True.")
    if grid.failed:
        warnings += (f"The curve leaves out {listing(grid.failed)}, which failed.",)
    masses, expected = coordinates[order, 0], np.array([limit.expected for limit in limits])
    curves = {"expected": expected[:, 2]}
    if all(limit.observed is not None for limit in limits):
        curves["observed"] = np.array([limit.observed for limit in limits])
    along = scale_of(masses, axes[0], x_scale)
    fractions = None
    if theory_uncertainty is not None:
        fractions, main = (
            read_only(fractions_at(masses, theory_uncertainty)),
            [*curves.values()][-1],
        )
        curves |= {curve: main / (1 + side * fractions) for curve, side in THEORY.items()}
    crossings = {curve: _crossings(masses, mu, along) for curve, mu in curves.items()}
    coarse = sorted({gap for _, gaps in crossings.values() for gap in gaps})
    warnings += tuple(
        f"The grid is too coarse to place the crossing between {axes[0]} = {low:g} and {high:g}. "
        "Add points there."
        for low, high in coarse
    )
    scale, unit, doubts = Theory(np.ones(len(masses)), unit or "", ())
    if cross_sections is not None:
        scale, unit, doubts = cross_sections_at(masses, cross_sections, unit)
    return LimitCurveResult(
        minimizer=grid.minimizer,
        pseudo_data=grid.pseudo_data,
        axis=axes[0],
        poi=limits[0].poi,
        used_methods=tuple({name: None for each in limits for name in each.used_methods}),
        scale=along,
        presentation=grid.presentation,
        cl=grid.cl,
        masses=read_only(masses),
        observed=read_only(curves["observed"] * scale) if "observed" in curves else None,
        expected=read_only(expected * scale[:, None]),
        theory=None if cross_sections is None else scale,
        theory_uncertainty=fractions,
        unit=unit,
        crossings={curve: found for curve, (found, _) in crossings.items()},
        warnings=(*warnings, *doubts),
    )


def _crossings(
    masses: Floats, mu: Floats, scale: Scale
) -> tuple[tuple[float, ...], list[tuple[float, float]]]:
    """Return where the limit passes 1, and the intervals in which that is poorly known."""
    log = np.log(np.minimum(mu, 1e300))  # The limit is infinite where there is no signal.
    before = np.flatnonzero((log[:-1] < 0) != (log[1:] < 0))
    low, high, step = masses[before], masses[before + 1], np.diff(log)[before]
    coarse = np.abs(step) > np.log(_COARSE_RATIO)
    found = scale.between(low, high, -log[before] / step)
    return tuple(found.tolist()), list(zip(low[coarse], high[coarse], strict=True))
