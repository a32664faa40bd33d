"""Tables of exact intervals."""

from histlike.infer.belt import ORDERING_NAMES
from histlike.infer.exact.interval import ExactIntervalResult
from histlike.present.table import Cell, Number, Table, by_uncertainty
from histlike.present.tabulate import layout


@layout.register
def _exact(result: ExactIntervalResult) -> list[Table]:
    belt = result.belt
    ends: list[Cell] = ["none", "none"]
    if result.lower is not None and result.upper is not None:
        scale = (result.upper - result.lower) / 50
        ends = [by_uncertainty(end, scale) for end in (result.lower, result.upper)]
    columns = {"lower": ends[0], "upper": ends[1], "best fit": Number(result.value, ".6g")}
    caption = (
        f"Exact Neyman construction with {ORDERING_NAMES[belt.ordering]} ordering, for "
        f"{belt.observable} = {belt.observed:.10g}."
    )
    if result.p0 is not None:
        columns["p0"] = Number(result.p0, ".3g")
        caption += " p0 is the chance of as many or more from the background alone."
    title = f"{100 * belt.cl:.4g}% CL interval of the {belt.parameter}"
    return [Table(title, list(columns), [list(columns.values())], caption)]
