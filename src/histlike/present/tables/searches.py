"""Tables of grids, exclusion contours, limit curves and the look-elsewhere effect."""

from __future__ import annotations

import math
from collections.abc import Sequence

import histlike as hl
from histlike._util.values import counted
from histlike.infer.toys.run import method
from histlike.present.names import labels_of
from histlike.present.table import Cell, Estimate, Number, Table
from histlike.searches.look_elsewhere.points import LocalPoint
from histlike.searches.look_elsewhere.search import Global
from histlike.searches.point import GridPoint
from histlike.searches.signals import Values

BAND = ("obs", "exp −2σ", "exp −1σ", "exp", "exp +1σ", "exp +2σ")

_INTERPOLATED = "The significance of CLs is interpolated by a thin-plate spline."


def band_titles(result: hl.FittedResult) -> tuple[str, ...]:
    return (result.observed_as, *BAND[1:]) if result.pseudo_data else BAND


def curve_name(result: hl.FittedResult, curve: str) -> str:
    return result.observed_as if curve == "observed" else curve


def _in_words(result: hl.FittedResult, curve: str) -> str:
    kind, _, sigmas = curve.partition("_")
    return f"{kind} {sigmas.replace('-', '−')}σ" if sigmas else curve_name(result, curve)


def axis_labels(result: hl.FittedResult, names: Sequence[str]) -> list[str]:
    return labels_of(result.presentation, "parameter", names)


def with_band(observed: float | None, expected: Sequence[float]) -> list[Cell]:
    return [Number(math.nan if value is None else value) for value in (observed, *expected)]


def _value_cells(values: Values) -> list[Cell]:
    return [Number(v, ".10g") if isinstance(v, int | float) else v or "" for v in values]


def grid_tables(result: hl.GridResult) -> list[Table]:
    several = len(result.regions) > 1

    def row(point: GridPoint) -> list[Cell]:
        cells = [point.name, *_value_cells(point.values)]
        cells += [point.region or ""] * several
        for found in (point.cls, point.limit)[: 1 + result.has_limits]:
            cells += with_band(found.observed, found.expected) if found else [""] * len(BAND)
        return [*cells, _verdict(point, 1 - result.cl)]

    quantities = ("CLs", "limit")[: 1 + result.has_limits]
    numbers = [f"{quantity} {curve}" for quantity in quantities for curve in band_titles(result)]
    header = [
        "name",
        *axis_labels(result, result.labels),
        *["region"] * several,
        *numbers,
        "status",
    ]
    caption = f"Asymptotic CLs at a signal strength of 1; excluded at {100 * result.cl:g}% CL."
    caption += " Each point takes the region with the lowest expected CLs." * several
    title, rows = counted(len(result), "signal point"), list(map(row, result))
    return [Table(title, header, rows, caption, n_keys=1 + len(result.labels))]


def _verdict(point: GridPoint, alpha: float) -> str:
    if point.error or point.cls is None:
        return "failed"
    return "excluded" if point.cls.observed is not None and point.cls.observed < alpha else ""


def exclusion_tables(result: hl.ExclusionResult) -> list[Table]:
    rows = [
        (curve_name(result, curve), Number(index, "d"), Number(x, ".6g"), Number(y, ".6g"))
        for curve, lines in result.lines.items()
        for index, line in enumerate(lines)
        for x, y in line.tolist()
    ]
    title = f"Exclusion contours at {100 * result.cl:g}% CL"
    return [Table(title, ("curve", "line", *result.axes), rows, _INTERPOLATED)]


def contour_tables(result: hl.ExclusionResult) -> list[Table]:
    """Return a table of x and y for each line, which is how HEPData holds contours."""
    return [
        Table(
            f"{_in_words(result, curve).capitalize()} contour"
            + f", part {number}" * (len(lines) > 1),
            axis_labels(result, result.axes),
            [[Number(x), Number(y)] for x, y in line.tolist()],
            f"The exclusion at {100 * result.cl:g}% CL. {_INTERPOLATED}",
            n_keys=1,
        )
        for curve, lines in result.lines.items()
        for number, line in enumerate(lines, start=1)
    ]


def limit_curve_tables(result: hl.LimitCurveResult) -> list[Table]:
    rows = []
    for i, mass in enumerate(result.masses):
        observed = None if result.observed is None else result.observed[i]
        theory = [] if result.theory is None else [Number(result.theory[i])]
        rows.append([Number(mass, ".10g"), *with_band(observed, result.expected[i]), *theory])
    what = result.presentation.parameter(result.poi)
    what = what if result.theory is None else f"the cross-section in {result.unit}"
    header = [
        *axis_labels(result, [result.axis]),
        *band_titles(result),
        *["theory"] * (result.theory is not None),
    ]
    caption = " ".join(
        f"The {_in_words(result, curve)} limit meets the theory at "
        f"{', '.join(f'{mass:.4g}' for mass in masses)}."
        for curve, masses in result.crossings.items()
        if masses
    )
    return [
        Table(f"Upper limits on {what} at {100 * result.cl:g}% CL", header, rows, caption, n_keys=1)
    ]


def look_elsewhere_tables(result: hl.LookElsewhereResult) -> list[Table]:
    tables = [_points(result)]
    if result.thresholds:
        rows = [
            (Number(each.global_z, "d"), Estimate(each.local_z, each.uncertainty))
            for each in result.thresholds
        ]
        tables.append(Table("Thresholds", ("global z", "local z"), rows, f"{method(result.toys)}."))
    return [*tables, _excess(result, result.best)] if result.best else tables


def _points(result: hl.LookElsewhereResult) -> Table:
    several, by_toys = len(result.regions) > 1, bool(result.toys and result.best)

    def row(point: LocalPoint) -> list[Cell]:
        cells = [point.name, *_value_cells(point.values), *[point.region or ""] * several]
        if not (test := point.significance):
            return [*cells, "failed", "", "", *[""] * by_toys]
        cells += ["" if v is None else Number(v) for v in (test.observed, test.expected, test.p0)]
        return cells + ([toy_cell(*point.p0_toys)] if point.p0_toys else [])

    numbers = ["z", "z exp", "p0", *["p0 from toys"] * by_toys]
    header = ["name", *axis_labels(result, result.labels), *["region"] * several, *numbers]
    caption = "Local and asymptotic; z exp is for a signal strength of 1."
    caption += " Each point takes the region with the highest z exp." * several
    title, rows = counted(len(result), "signal point"), list(map(row, result))
    return Table(title, header, rows, caption, n_keys=1 + len(result.labels))


def _excess(result: hl.LookElsewhereResult, best: LocalPoint) -> Table:
    rows: list[list[Cell]] = [["local", Number(best.p0 or 0), Number(best.z or 0), ""]]
    caption = ""
    if result.from_toys:
        rows.append(["global, toys", *_global(result.from_toys)])
        caption = f"{method(result.toys)}. "
    if result.from_crossings and (crossings := result.crossings):
        rows.append([f"global, {crossings.method}", *_global(result.from_crossings)])
        means = zip(crossings.means, crossings.uncertainties, crossings.levels, strict=True)
        counts = " and ".join(f"{m:.3g} ± {s:.2g} at q0 = {level:g}" for m, s, level in means)
        caption += f"The {crossings.counted_on} count {counts}."
    header = ("", "p0", "z", "trials factor")
    return Table(f"The largest excess, at {best.name}", header, rows, caption.strip())


def _global(found: Global) -> list[Cell]:
    return [
        toy_cell(found.p0, found.p0_uncertainty, found.is_bound),
        toy_cell(found.z, found.z_uncertainty, found.is_bound, ">"),
        toy_cell(found.trials_factor, found.trials_factor_uncertainty, found.is_bound),
    ]


def toy_cell(value: float, uncertainty: float, is_bound: bool, side: str = "<") -> Cell:
    return f"{side} {value:.3g}" if is_bound else Estimate(value, uncertainty)
