"""Tables of hypothesis tests."""

import math
from collections.abc import Sequence

from histlike.infer import gof
from histlike.infer.cls import CLsResult
from histlike.infer.limit import LimitResult
from histlike.infer.scan import CLsScanResult
from histlike.infer.significance import SignificanceResult
from histlike.present.table import Cell, Number, Table, of_columns
from histlike.present.tabulate import layout

_BAND = ("expected −2σ", "expected −1σ", "expected median", "expected +1σ", "expected +2σ")


def _probability(log10: float) -> Cell:
    if log10 > -300 or log10 == -math.inf:
        return Number(10**log10)
    return f"{10 ** (log10 % 1):.2f}e{math.floor(log10)}"


def _with_band(observed: Cell | None, expected: Sequence[Cell]) -> list[tuple[str, Cell]]:
    first = [] if observed is None else [("observed", observed)]
    return [*first, *zip(_BAND, expected, strict=True)]


@layout.register
def _cls(result: CLsResult) -> list[Table]:
    observed = None if result.log10_observed is None else _probability(result.log10_observed)
    rows = _with_band(observed, [_probability(value) for value in result.log10_expected])
    caption = f"Asymptotic, with the statistic {result.test_stat}."
    if observed is not None:
        caption += f" CLs+b = {result.clsb:.4g}, CLb = {result.clb:.4g}."
    return [Table(f"CLs at {result.poi} = {result.mu:g}", ("", "CLs"), rows, caption)]


@layout.register
def _limit(result: LimitResult) -> list[Table]:
    observed = None if result.observed is None else Number(result.observed)
    rows = _with_band(observed, [Number(value) for value in result.expected])
    title = f"Upper limit on {result.poi} at {100 * result.cl:g}% CL"
    caption = f"Asymptotic CLs, with the statistic {result.test_stat}."
    return [Table(title, ("", result.poi), rows, caption)]


@layout.register
def _significance(result: SignificanceResult) -> list[Table]:
    rows: list[Sequence[Cell]] = []
    if result.observed is not None and result.log10_p0 is not None:
        rows.append(("observed", Number(result.observed, ".2f"), _probability(result.log10_p0)))
    rows.append(("expected", Number(result.expected, ".2f"), Number(result.p0_expected)))
    caption = f"Asymptotic, with the statistic q0. Expected is the median for {result.poi} = 1."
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
def _gof(result: gof.GofResult) -> list[Table]:
    p_value = "" if result.p_value is None else Number(result.p_value, ".3g")
    row = (Number(result.statistic, ".2f"), Number(result.ndof, "d"), p_value)
    header = ("statistic", "degrees of freedom", "p-value")
    return [Table("Goodness of fit", header, [row], gof.DEFINITION)]
