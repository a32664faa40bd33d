"""Upper limits against one mass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.result import Result
from histlike.searches.cross_sections import CrossSections, Theory, cross_sections_at
from histlike.searches.grid import GridResult
from histlike.searches.plane import place

# The crossing cannot be placed between limits that differ by more than this factor.
_COARSE_RATIO = 10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitCurveResult(Result):
    """Limits on the POI, or on the cross-section if `theory` is given, by rising mass."""

    axis: str
    poi: str
    cl: float
    masses: Floats
    observed: Floats | None  # None in a blind test
    expected: Floats  # [mass, −2σ to +2σ]
    theory: Floats | None  # the cross-section at POI = 1
    unit: str
    crossings: Mapping[str, tuple[float, ...]]  # where the limit on the POI is 1, by curve

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 1,
            "axis": self.axis,
            "cl": self.cl,
            "masses": self.masses,
            "limit_obs": self.observed,
            "limit_exp": self.expected,
            "theory": self.theory,
            "unit": None if self.theory is None else self.unit,
            "crossings": self.crossings,
        }


def limit_curve(
    grid: GridResult,
    *,
    x: str | None = None,
    cross_sections: CrossSections | None = None,
    unit: str | None = None,
) -> LimitCurveResult:
    """Return the limits of a grid whose points lie on a line, and the masses that they exclude.

    - `x`: the label to take as the mass, or the difference of two.
    - `cross_sections`: those that the signals were normalised to, as a mapping from the mass or
      as a text table. They and the limits are interpolated in their logarithms.
    - `unit`: the unit to show. By default it is the one that the table names, or else pb.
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
    crossings = {curve: _crossings(masses, mu) for curve, mu in curves.items()}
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
        axis=axes[0],
        poi=limits[0].poi,
        cl=grid.cl,
        masses=read_only(masses),
        observed=read_only(curves["observed"] * scale) if "observed" in curves else None,
        expected=read_only(expected * scale[:, None]),
        theory=None if cross_sections is None else scale,
        unit=unit,
        crossings={curve: found for curve, (found, _) in crossings.items()},
        warnings=(*warnings, *doubts),
    )


def _crossings(masses: Floats, mu: Floats) -> tuple[tuple[float, ...], list[tuple[float, float]]]:
    """Return where the limit passes 1, and the intervals in which that is poorly known."""
    log = np.log(np.minimum(mu, 1e300))  # The limit is infinite where there is no signal.
    before = np.flatnonzero((log[:-1] < 0) != (log[1:] < 0))
    low, high, step = masses[before], masses[before + 1], np.diff(log)[before]
    coarse = np.abs(step) > np.log(_COARSE_RATIO)
    found = low - (high - low) * log[before] / step
    return tuple(found.tolist()), list(zip(low[coarse], high[coarse], strict=True))
