"""Tables of the results of `infer.measure`: fits, impacts, intervals and scans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import histlike as hl
from histlike._util.arrays import Floats
from histlike.infer.measure import breakdown, compatibility, impacts, pulls, summary
from histlike.infer.measure.interval import piece_around
from histlike.infer.toys.run import method
from histlike.present.names import label_of, labels_of
from histlike.present.table import Cell, Estimate, Kind, Number, Table, by_uncertainty, of_columns
from histlike.present.tabulate import tables_of

_STRONGEST_PAIRS = 50


def fit_tables(result: hl.FitResult) -> list[Table]:
    notes = dict.fromkeys(result.at_bound, "on a bound") | dict.fromkeys(result.fixed, "fixed")
    notes |= dict.fromkeys(result.derived, "derived")
    free_factor = ~result.parameters.constrained
    rows = [
        (label, Estimate(value, sigma) if sigma else Number(value), notes.get(label, ""))
        for label, value, sigma in zip(
            result.labels, result.values, result.uncertainties, strict=True
        )
    ]
    shown = np.flatnonzero(~result.parameters.of_terms).tolist()
    order = sorted(shown, key=lambda i: (rows[i][0] not in result.pois, ~free_factor[i]))
    title = f"Best fit: −2 ln L = {result.twice_nll:.4f} ({result.status})"
    tables = [
        Table(title, ("parameter", "value", "note"), [rows[i] for i in order], names=["parameter"])
    ]
    others = [
        (
            Number(each.delta_twice_nll, ".2f"),
            ", ".join(
                f"{result.presentation.parameter(n)} = {v:.4g}" for n, v in each.values.items()
            ),
        )
        for each in result.solutions
    ]
    return [*tables, Table("Other solutions", ("Δ(−2 ln L)", "at"), others)] if others else tables


def _two_places(value: float | None, sign: str = "") -> Cell:
    return "" if value is None else Number(value, f"{sign}.2f")


def pulls_tables(result: hl.PullsResult) -> list[Table]:
    factors = [
        (f.name, Estimate(f.value, f.uncertainty), ", ".join(f.flags)) for f in result.factors
    ]
    constrained = [
        (p.name, _two_places(p.pull, "+"), _two_places(p.constraint), ", ".join(p.flags))
        for p in result.pulls
    ]
    tables = [
        Table("Free factors", ("parameter", "value", "note"), factors, names=["parameter"]),
        Table(
            "Pulls",
            ("parameter", "pull", "constraint", "note"),
            constrained,
            pulls.DEFINITION,
            names=["parameter"],
        ),
    ]
    return [table for table in tables if table.rows]


def impacts_tables(result: hl.ImpactsResult) -> list[Table]:
    columns = {"postfit_up": "post-fit up", "postfit_down": "post-fit down"}
    columns |= {"prefit_up": "pre-fit up", "prefit_down": "pre-fit down"}
    if result.method == "shifted":
        columns = {"postfit_up": "up", "postfit_down": "down"}

    def row(impact: impacts.Impact) -> list[Cell]:
        changes, scale = (getattr(impact, column) for column in columns), result.uncertainty / 10
        return [
            impact.name,
            _two_places(impact.pull, "+"),
            _two_places(impact.constraint),
            Estimate(impact.value, impact.uncertainty) if impact.pull is None else "",
            *("" if c is None else by_uncertainty(c, scale, "+") for c in changes),
            ", ".join(impact.flags),
        ]

    poi = result.presentation.parameter(result.poi)
    title = f"Impacts on {poi} = {Estimate(result.value, result.uncertainty)}"
    header = ("parameter", "pull", "constraint", "free factor", *columns.values(), "note")
    caption = f"{result.definition} Here {pulls.DEFINITION}"
    return [Table(title, header, list(map(row, result.impacts)), caption, names=["parameter"])]


def breakdown_tables(result: hl.BreakdownResult) -> list[Table]:
    sigma = result.total.shifted
    rows = [
        (
            each.name,
            by_uncertainty(each.up, sigma / 10, "+"),
            by_uncertainty(-each.down, sigma / 10, "+"),
            by_uncertainty(each.shifted, sigma / 10),
        )
        for each in (*result.groups, result.systematic, result.statistical, result.total)
    ]
    poi = result.presentation.parameter(result.poi)
    title = f"Uncertainty of {poi} = {Estimate(result.value, sigma)}"
    header = ("source", "up, by fixing", "down, by fixing", "by shifted observables")
    return [Table(title, header, rows, breakdown.DEFINITION)]


def correlations_tables(result: hl.CorrelationsResult) -> list[Table]:
    first, second = np.triu_indices(len(result.labels), 1)
    values = result.matrix[first, second]
    rows = [
        (result.labels[first[k]], result.labels[second[k]], Number(values[k], "+.2f"))
        for k in np.argsort(-np.abs(values), kind="stable")[:_STRONGEST_PAIRS]
        if abs(values[k]) >= result.above
    ]
    caption = "From the inverse of the Hessian. The JSON holds the whole matrix."
    return [
        Table(
            "The strongest correlations",
            ("parameter", "with", "correlation"),
            rows,
            caption,
            ("parameter", "parameter"),
        )
    ]


def summary_tables(result: hl.SummaryResult) -> list[Table]:
    tables = [estimates_table("Joint fit", "parameter", result.pois, summary.DEFINITION)]
    if len(result) > 1:
        tables.append(
            correlation_table(
                "Correlations of the POIs",
                labels_of(result.presentation, "parameter", result),
                result.correlation,
            )
        )
    parts: tuple[hl.FittedResult, ...] = (*result.breakdowns.values(), *result.impacts.values())
    return tables + [
        table
        for each in parts
        for table in tables_of(replace(each, presentation=result.presentation))
    ]


def estimates_table(
    title: str, kind: Kind, pois: Sequence[summary.PoiEstimate], caption: str
) -> Table:
    header = (
        "region" if kind == "channel" else kind,
        "value",
        "up",
        "down",
        "stat. up",
        "stat. down",
        "syst. up",
        "syst. down",
    )
    rows = [_poi_row(poi) for poi in pois]
    if any(row[-1] for row in rows):
        return Table(title, (*header, "also allowed"), rows, caption, [kind])
    return Table(title, header, [row[:-1] for row in rows], caption, [kind])


def correlation_table(title: str, names: Sequence[str], matrix: Floats) -> Table:
    rows: list[list[Cell]] = [
        [name, *(Number(value, "+.2f") for value in row)]
        for name, row in zip(names, matrix.tolist(), strict=True)
    ]
    return Table(title, ("", *names), rows)


def rounding_scale(poi: summary.PoiEstimate) -> float:
    """Return the uncertainty to which all of a POI's numbers are rounded."""
    return max((x for x in (poi.total.up, poi.total.down) if x < math.inf), default=math.inf)


def other_pieces(poi: summary.PoiEstimate) -> list[tuple[float, float]]:
    """Return the pieces of a POI's interval that do not contain its best-fit value."""
    return [piece for piece in poi.pieces if piece != piece_around(poi.pieces, poi.value)]


def _poi_row(poi: summary.PoiEstimate) -> list[Cell]:
    scale = rounding_scale(poi)
    parts = (poi.total, poi.statistical, poi.systematic)
    errors = [by_uncertainty(x, scale, "+") for each in parts for x in (each.up, -each.down)]
    others = (" to ".join(str(by_uncertainty(x, scale)) for x in p) for p in other_pieces(poi))
    return [poi.name, by_uncertainty(poi.value, scale), *errors, "; ".join(others)]


def compatibility_tables(result: hl.CompatibilityResult) -> list[Table]:
    rows = [(name, Number(best), Number(result.tested[name])) for name, best in result.best.items()]
    header = ("parameter", "best fit", "common" if result.common else "tested")
    return [Table("Values", header, rows, names=["parameter"]), ratio_test_table(result)]


def ratio_test_table(result: hl.CompatibilityResult) -> Table:
    numbers = [Number(result.statistic), Number(result.ndof, "d"), Number(result.p_value, ".3g")]
    header = ("statistic", "degrees of freedom", "p-value", "z")
    return Table(
        "Compatibility", header, [[*numbers, Number(result.z, ".2f")]], compatibility.DEFINITION
    )


def interval_tables(result: hl.IntervalResult) -> list[Table]:
    rows = []
    for number, (lower, upper) in enumerate(result.pieces):
        scale = (upper - lower) / 20
        ends: list[Cell] = [by_uncertainty(end, scale) for end in (lower, upper)]
        if result.toys:
            ends = [*map(Estimate, (lower, upper), result.toys.uncertainties["pieces"][number])]
        errors = [by_uncertainty(end - result.value, scale, "+") for end in (lower, upper)]
        best = [by_uncertainty(result.value, scale), *errors]
        rows.append([*ends, *(best if lower <= result.value <= upper else [""] * 3)])
    title = (
        f"{100 * result.cl:.4g}% CL interval of {result.presentation.parameter(result.parameter)}"
    )
    if result.toys and result.toys.belt:
        caption = f"{method(result.toys)}, with the {result.toys.belt.ordering} ordering."
    else:
        caption = f"Where the profiled −2Δln L is below {result.threshold:.3g}."
        ends_found = {"lower": result.lower_from_minos, "upper": result.upper_from_minos}
        if by_minos := [end for end, found in ends_found.items() if found]:
            caption += f" MINOS found the {' and the '.join(by_minos)} end."
    return [Table(title, ("lower", "upper", "best fit", "minus", "plus"), rows, caption)]


def scan_tables(result: hl.ScanResult) -> list[Table]:
    columns = {label_of(result.presentation, "parameter", result.parameter): result.values}
    for name, curves in ((result.observed_as, result.observed), ("expected", result.expected)):
        if curves is not None:
            columns |= {name: curves.total, f"{name}, statistical": curves.statistical}
    caption = (
        "The profiled −2Δln L. Statistical holds the other constrained parameters at the best "
        "fit. Expected is for the pre-fit Asimov data."
    )
    return [
        of_columns(
            f"Profile of {result.presentation.parameter(result.parameter)}", columns, caption
        )
    ]


def contour_tables(result: hl.ContourResult) -> list[Table]:
    rows = [
        (Number(level.cl), Number(piece, "d"), Number(x, ".5g"), Number(y, ".5g"))
        for level in result.levels
        for piece, outline in enumerate(level.outlines, start=1)
        for x, y in outline
    ]
    title = "Contours around the best fit, ({:.4g}, {:.4g})".format(*result.best)
    thresholds = " and ".join(f"{level.threshold:.2f}" for level in result.levels)
    caption = f"Where the profiled −2Δln L is {thresholds}."
    axes = labels_of(result.presentation, "parameter", (result.x, result.y))
    return [Table(title, ("CL", "outline", *axes), rows, caption, n_keys=3)]


def templates_tables(result: hl.TemplatesResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [each.channel, each.sample, Number(b, "d"), *map(Number, events)]
        for each in result.templates
        for b, events in enumerate(
            zip(each.nominal, each.up, each.down, each.mc_uncertainty, strict=True)
        )
    ]
    header = ("channel", "sample", "bin", "nominal", "+1σ", "−1σ", "MC stat.")
    return [
        Table(
            f"Variations of {result.presentation.parameter(result.parameter)}",
            header,
            rows,
            "Pre-fit yields.",
            ("channel", "sample"),
            n_keys=3,
        )
    ]
