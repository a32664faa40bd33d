"""Tables of intervals, scans and contours."""

from histlike.infer.measure.contour import ContourResult
from histlike.infer.measure.interval import IntervalResult
from histlike.infer.measure.scan import ScanResult
from histlike.infer.toys.coverage import CoverageResult
from histlike.infer.toys.run import method
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty, of_columns
from histlike.present.tabulate import layout


@layout.register
def _interval(result: IntervalResult) -> list[Table]:
    scale, rows = (result.upper - result.lower) / 20, []
    for lower, upper in result.pieces:
        ends: list[Cell] = [by_uncertainty(end, scale) for end in (lower, upper)]
        if result.toys:
            sigmas = result.toys.uncertainties
            ends = [Estimate(lower, sigmas["lower"]), Estimate(upper, sigmas["upper"])]
        errors = [by_uncertainty(end - result.value, scale, "+") for end in (lower, upper)]
        best = [by_uncertainty(result.value, scale), *errors]
        rows.append([*ends, *(best if lower <= result.value <= upper else [""] * 3)])
    title = f"{100 * result.cl:.4g}% CL interval of {result.parameter}"
    if result.toys and result.toys.belt:
        caption = f"{method(result.toys)}, with the {result.toys.belt.ordering} ordering."
    else:
        caption = f"Where the profiled −2Δln L is below {result.threshold:.3g}."
    return [Table(title, ("lower", "upper", "best fit", "minus", "plus"), rows, caption)]


@layout.register
def _scan(result: ScanResult) -> list[Table]:
    columns = {result.parameter: result.values}
    for name, curves in (("observed", result.observed), ("expected", result.expected)):
        if curves is not None:
            columns |= {name: curves.total, f"{name}, statistical": curves.statistical}
    caption = (
        "The profiled −2Δln L. Statistical holds the other constrained parameters at the best "
        "fit. Expected is for the pre-fit Asimov data."
    )
    return [of_columns(f"Profile of {result.parameter}", columns, caption)]


@layout.register
def _contour(result: ContourResult) -> list[Table]:
    rows = [
        (Number(level.cl), Number(piece, "d"), Number(x, ".5g"), Number(y, ".5g"))
        for level in result.levels
        for piece, outline in enumerate(level.outlines, start=1)
        for x, y in outline
    ]
    title = "Contours around the best fit, ({:.4g}, {:.4g})".format(*result.best)
    thresholds = " and ".join(f"{level.threshold:.2f}" for level in result.levels)
    caption = f"Where the profiled −2Δln L is {thresholds}."
    return [Table(title, ("CL", "piece", result.x, result.y), rows, caption)]


@layout.register
def _coverage(result: CoverageResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            Number(point.truth),
            Estimate(point.coverage, point.coverage_uncertainty),
            Estimate(point.bias, point.bias_uncertainty),
            Number(point.spread, ".3g"),
            Number(point.pull_mean, "+.2f"),
            Number(point.pull_width, ".2f"),
        ]
        for point in result.points
    ]
    title = f"Coverage of {result.intervals} {100 * result.cl:.4g}% CL intervals"
    header = (f"true {result.parameter}", "coverage", "bias", "spread", "pull mean", "pull width")
    caption = f"{method(result.toys)}. The pull is the signed root of −2Δln L at the truth."
    return [Table(title, header, rows, caption)]
