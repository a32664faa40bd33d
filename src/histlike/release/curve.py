"""Upper limits against one mass."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from histlike.arrays import Floats, read_only
from histlike.errors import HistlikeError, listing
from histlike.release.grid import GridResult
from histlike.release.plane import place
from histlike.result import Result
from histlike.workspace.files import FilePath, origin_of, read_bytes

CrossSections = FilePath | Mapping[float, float]  # by mass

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
    unit: str = "pb",
) -> LimitCurveResult:
    """Return the limits of a grid whose points lie on a line, and the masses that they exclude.

    `cross_sections` are those that the signals were normalised to: a mapping from the mass, or a
    text file with those two columns. They and the limits are interpolated in their logarithms.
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
    theory = None if cross_sections is None else cross_sections_at(masses, cross_sections)
    scale = np.ones(len(masses)) if theory is None else theory
    return LimitCurveResult(
        axis=axes[0],
        poi=limits[0].poi,
        cl=grid.cl,
        masses=read_only(masses),
        observed=read_only(curves["observed"] * scale) if "observed" in curves else None,
        expected=read_only(expected * scale[:, None]),
        theory=theory,
        unit=unit,
        crossings={curve: found for curve, (found, _) in crossings.items()},
        warnings=warnings,
    )


def _crossings(masses: Floats, mu: Floats) -> tuple[tuple[float, ...], list[tuple[float, float]]]:
    """Return where the limit passes 1, and the intervals in which that is poorly known."""
    log = np.log(np.minimum(mu, 1e300))
    before = np.flatnonzero((log[:-1] < 0) != (log[1:] < 0))
    low, high, step = masses[before], masses[before + 1], np.diff(log)[before]
    coarse = np.abs(step) > np.log(_COARSE_RATIO)
    found = low - (high - low) * log[before] / step
    return tuple(found.tolist()), list(zip(low[coarse], high[coarse], strict=True))


def cross_sections_at(masses: Floats, source: CrossSections) -> Floats:
    table = _read_table(source) if isinstance(source, str | os.PathLike) else source
    known, values = np.array(sorted(table.items()), dtype=float).reshape(-1, 2).T
    if not (len(known) and np.isfinite([known, values]).all() and (values > 0).all()):
        raise HistlikeError("The cross-sections must be finite and positive, one for each mass.")
    if masses.min() < known[0] or masses.max() > known[-1]:
        raise HistlikeError(
            f"The cross-sections run from a mass of {known[0]:g} to {known[-1]:g}, and the points "
            f"from {masses.min():g} to {masses.max():g}. Give some that cover the points, "
            "with the mass in the first column."
        )
    return read_only(np.exp(np.interp(masses, known, np.log(values))))


def _read_table(path: FilePath) -> dict[float, float]:
    """Read two columns of numbers, below any headings."""
    origin = origin_of(path)
    try:
        lines = read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise HistlikeError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    table: dict[float, float] = {}
    for number, line in enumerate(lines, start=1):
        fields = re.findall(r"""[^\s,;|"']+""", line.partition("#")[0])
        if not fields or not (table or re.match(r"[-+.]?\d", fields[0])):
            continue
        try:
            mass, value = map(float, fields)
        except ValueError:
            raise HistlikeError(
                f"Line {number} of {origin} is {line.strip()[:60]!r}. Give just a mass and a "
                "cross-section, with decimal points and no units, as in '500, 0.046'."
            ) from None
        if mass in table:
            raise HistlikeError(f"Line {number} of {origin} repeats the mass {mass:g}. Keep one.")
        table[mass] = value
    if not table:
        raise HistlikeError(f"No line of {origin} has a mass and then a cross-section.")
    return table
