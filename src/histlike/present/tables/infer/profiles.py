"""Tables of intervals, scans and contours."""

from histlike.infer.contour import ContourResult
from histlike.infer.interval import IntervalResult
from histlike.infer.scan import ScanResult
from histlike.present.table import Number, Table, by_uncertainty, of_columns
from histlike.present.tabulate import layout


@layout.register
def _interval(result: IntervalResult) -> list[Table]:
    scale, rows = (result.upper - result.lower) / 20, []
    for lower, upper in result.pieces:
        ends = [by_uncertainty(end, scale) for end in (lower, upper)]
        errors = [by_uncertainty(end - result.value, scale, "+") for end in (lower, upper)]
        best = [by_uncertainty(result.value, scale), *errors]
        rows.append([*ends, *(best if lower <= result.value <= upper else [""] * 3)])
    title = f"{100 * result.cl:.4g}% CL interval of {result.parameter}"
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
