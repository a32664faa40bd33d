"""Tables of hypothesis tests."""

import math
from collections.abc import Sequence

from histlike.infer.hypotest.cls import CLsResult
from histlike.infer.hypotest.limit import LimitResult
from histlike.infer.hypotest.significance import SignificanceResult
from histlike.infer.measure.gof import GofResult
from histlike.infer.measure.scan import CLsScanResult
from histlike.infer.toys.run import ToySummary, method
from histlike.present.table import Cell, Estimate, Number, Table, of_columns
from histlike.present.tabulate import layout

_BAND = ("expected −2σ", "expected −1σ", "expected median", "expected +1σ", "expected +2σ")


def _probability(log10: float) -> Cell:
    if log10 > -300 or log10 == -math.inf:
        return Number(10**log10)
    return f"{10 ** (log10 % 1):.2f}e{math.floor(log10)}"


def _cell(asymptotic: Cell, value: float, toys: ToySummary | None, key: str) -> Cell:
    """Return a number as it is, or with the uncertainty from its toys, or as their bound."""
    if toys is None:
        return asymptotic
    if key in toys.bounds:
        return f"{'>' if key.startswith('z') else '<'} {value:.3g}"
    if math.isnan(value):
        return "too few toys"
    name, _, index = key.partition("/")
    uncertainty = toys.uncertainties[name]
    return Estimate(value, uncertainty[int(index)] if index else uncertainty)


def _with_band(
    name: str, values: Sequence[float | None], cells: Sequence[Cell], toys: ToySummary | None
) -> list[tuple[str, Cell]]:
    keys = [f"{name}_obs", *(f"{name}_exp/{index}" for index in range(len(_BAND)))]
    return [
        (title, _cell(cell, value, toys, key))
        for title, key, value, cell in zip(("observed", *_BAND), keys, values, cells, strict=True)
        if value is not None
    ]


@layout.register
def _cls(result: CLsResult) -> list[Table]:
    cells = [_probability(log10 or 0) for log10 in (result.log10_observed, *result.log10_expected)]
    rows = _with_band("CLs", (result.observed, *result.expected), cells, result.toys)
    caption = f"{method(result.toys)}, with the statistic {result.test_stat}."
    if result.observed is not None:
        caption += f" CLs+b = {result.clsb:.4g}, CLb = {result.clb:.4g}."
    return [Table(f"CLs at {result.poi} = {result.mu:g}", ("", "CLs"), rows, caption)]


@layout.register
def _limit(result: LimitResult) -> list[Table]:
    values = (result.observed, *result.expected)
    rows = _with_band("limit", values, [Number(value or 0) for value in values], result.toys)
    title = f"Upper limit on {result.poi} at {100 * result.cl:g}% CL"
    caption = f"{method(result.toys)}: CLs, with the statistic {result.test_stat}."
    return [Table(title, ("", result.poi), rows, caption)]


@layout.register
def _significance(result: SignificanceResult) -> list[Table]:
    def row(title: str, z: float, p0: float, shown: Cell, ending: str) -> list[Cell]:
        z_cell = _cell(Number(z, ".2f"), z, result.toys, f"z{ending}")
        return [title, z_cell, _cell(shown, p0, result.toys, f"p0{ending}")]

    rows = [
        row("expected", result.expected, result.p0_expected, Number(result.p0_expected), "_exp")
    ]
    if result.observed is not None and result.p0 is not None:
        shown = _probability(result.log10_p0 or 0)
        rows.insert(0, row("observed", result.observed, result.p0, shown, ""))
    caption = (
        f"{method(result.toys)}, with the statistic q0. "
        f"Expected is the median for {result.poi} = 1."
    )
    return [Table(f"Significance of {result.poi} > 0", ("", "z", "p0"), rows, caption)]


@layout.register
def _cls_scan(result: CLsScanResult) -> list[Table]:
    observed = {} if result.observed is None else {"observed": result.observed}
    columns = {
        result.limit.poi: result.mu,
        **observed,
        **dict(zip(_BAND, result.expected, strict=True)),
    }
    return [*_limit(result.limit), of_columns("CLs against the signal strength", columns)]


@layout.register
def _gof(result: GofResult) -> list[Table]:
    p = result.p_value
    p_value = "" if p is None else _cell(Number(p, ".3g"), p, result.toys, "p_value")
    row = (Number(result.statistic, ".2f"), Number(result.ndof, "d"), p_value)
    header = ("statistic", "degrees of freedom", "p-value")
    return [Table("Goodness of fit", header, [row], result.definition)]
