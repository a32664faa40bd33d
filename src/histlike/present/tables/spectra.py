"""Tables of the bump hunt, the F-test and the bias test."""

from __future__ import annotations

import math

import histlike as hl
from histlike.infer.toys.run import method
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty
from histlike.present.tables.searches import (
    axis_labels,
    band_titles,
    look_elsewhere_tables,
    toy_cell,
    with_band,
)


def _number(value: float | None, spec: str = ".4g") -> Number:
    return Number(math.nan if value is None else value, spec)


def bump_hunt_tables(result: hl.BumpHuntResult) -> list[Table]:
    rows: list[list[Cell]] = []
    for mass, point, limit in zip(result.masses, result.points, result.limits, strict=True):
        limits = with_band(limit.observed, limit.expected) if limit else ["failed", *[""] * 5]
        rows.append(
            [Number(mass, ".6g"), *limits, _number(point.z, ".2f"), _number(point.p0, ".3g")]
        )
    poi = result.presentation.parameter(result.poi)
    title = f"Upper limits on {poi} at {100 * result.cl:g}% CL, and local significances"
    scan = Table(
        title,
        [*axis_labels(result, result.labels), *band_titles(result), "z", "p0"],
        rows,
        "Asymptotic.",
        n_keys=1,
    )
    return [scan, *look_elsewhere_tables(result)[1:]]


def f_test_tables(result: hl.FTestResult) -> list[Table]:
    binned = any(each.f is not None for each in result.orders)
    rows: list[list[Cell]] = [
        [
            each.name + " (chosen)" * (each.name == result.chosen),
            Number(each.n_parameters, "d"),
            Number(each.twice_nll, ".2f"),
            _number(each.gof_p_value, ".2g"),
            _number(each.statistic, ".2f"),
            _number(each.p_value, ".2g"),
            *[_number(each.f, ".3g"), _number(each.f_p_value, ".2g")] * binned,
            *[toy_cell(*each.p_toys) if each.p_toys else ""] * bool(result.toys),
        ]
        for each in result.orders
    ]
    header = ["function", "free", "−2 ln L", "p of fit", "−2Δln L", "p (χ²)"]
    header += ["F", "p (F)"] * binned + ["p (toys)"] * bool(result.toys)
    caption = (
        "Each function is tested against the one before. The chosen one is the first whose "
        f"successor has p ({'toys' if result.toys else 'χ²'}) above {1 - result.cl:.3g}."
    )
    return [Table("F-test", header, rows, caption + f" {method(result.toys)}." * bool(result.toys))]


def bias_tables(result: hl.BiasResult) -> list[Table]:
    def row(test: hl.Bias) -> list[Cell]:
        cells: list[Cell] = [
            test.truth,
            *[_number(test.mass, ".6g")] * bool(result.scan),
            Number(test.injected),
        ]
        cells += [
            by_uncertainty(value, test.uncertainty / 10)
            for value in (test.spurious, test.uncertainty)
        ]
        cells.append(Number(test.ratio, "+.2f"))
        if pulls := test.pulls:
            cells.append(Estimate(pulls.mean, pulls.mean_uncertainty))
            cells += [Number(pulls.width, ".2f"), Number(pulls.coverage, ".3f")]
        return cells

    header = ["truth", *filter(None, [result.scan]), "injected", "spurious", "σ", "spurious / σ"]
    header += ["mean pull", "width", "within ±1"] * bool(result.toys)
    poi = result.presentation.parameter(result.poi)
    caption = (
        f"The spurious signal is the fitted {poi} less the injected one, on the truth's "
        f"Asimov data. The largest is {abs(result.largest.ratio):.2f}σ."
    )
    caption += f" A pull is ±√t at the injected value. {method(result.toys)}." * bool(result.toys)
    return [
        Table(
            f"Bias of {poi}",
            header,
            list(map(row, result.tests)),
            caption,
        )
    ]
