"""Tables of fitted parameters and of what they do to the POI."""

import numpy as np

from histlike.infer.measure import breakdown, pulls
from histlike.infer.measure.correlations import CorrelationsResult
from histlike.infer.measure.fit import FitResult
from histlike.infer.measure.impacts import Impact, ImpactsResult
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty
from histlike.present.tabulate import layout

_STRONGEST_PAIRS = 50


@layout.register
def _fit(result: FitResult) -> list[Table]:
    notes = dict.fromkeys(result.at_bound, "on a bound") | dict.fromkeys(result.fixed, "fixed")
    notes |= dict.fromkeys(result.derived, "derived")
    free_factor = ~result.parameters.constrained
    rows = [
        (label, Estimate(value, sigma) if sigma else Number(value), notes.get(label, ""))
        for label, value, sigma in zip(
            result.labels, result.values, result.uncertainties, strict=True
        )
    ]
    order = sorted(range(len(rows)), key=lambda i: (rows[i][0] not in result.pois, ~free_factor[i]))
    title = f"Best fit: −2 ln L = {result.twice_nll:.4f} ({result.status})"
    tables = [Table(title, ("parameter", "value", "note"), [rows[i] for i in order])]
    others = [
        (
            Number(each.delta_twice_nll, ".2f"),
            ", ".join(f"{n} = {v:.4g}" for n, v in each.values.items()),
        )
        for each in result.solutions
    ]
    return tables + [Table("Other solutions", ("Δ(−2 ln L)", "at"), others)] * bool(others)


def _two_places(value: float | None, sign: str = "") -> Cell:
    return "" if value is None else Number(value, f"{sign}.2f")


@layout.register
def _pulls(result: pulls.PullsResult) -> list[Table]:
    factors = [
        (f.name, Estimate(f.value, f.uncertainty), ", ".join(f.flags)) for f in result.factors
    ]
    constrained = [
        (p.name, _two_places(p.pull, "+"), _two_places(p.constraint), ", ".join(p.flags))
        for p in result.pulls
    ]
    tables = [
        Table("Free factors", ("parameter", "value", "note"), factors),
        Table("Pulls", ("parameter", "pull", "constraint", "note"), constrained, pulls.DEFINITION),
    ]
    return [table for table in tables if table.rows]


@layout.register
def _impacts(result: ImpactsResult) -> list[Table]:
    columns = {"postfit_up": "post-fit up", "postfit_down": "post-fit down"}
    columns |= {"prefit_up": "pre-fit up", "prefit_down": "pre-fit down"}
    if result.method == "shifted":
        columns = {"postfit_up": "up", "postfit_down": "down"}

    def row(impact: Impact) -> list[Cell]:
        changes = (getattr(impact, column) for column in columns)
        return [
            impact.name,
            _two_places(impact.pull, "+"),
            _two_places(impact.constraint),
            Estimate(impact.value, impact.uncertainty) if impact.pull is None else "",
            *(
                "" if c is None else by_uncertainty(c, result.uncertainty / 10, "+")
                for c in changes
            ),
            ", ".join(impact.flags),
        ]

    title = f"Impacts on {result.poi} = {Estimate(result.value, result.uncertainty)}"
    header = ("parameter", "pull", "constraint", "free factor", *columns.values(), "note")
    caption = f"{result.definition} Here {pulls.DEFINITION}"
    return [Table(title, header, list(map(row, result.impacts)), caption)]


@layout.register
def _breakdown(result: breakdown.BreakdownResult) -> list[Table]:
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
    title = f"Uncertainty of {result.poi} = {Estimate(result.value, sigma)}"
    header = ("source", "up, by fixing", "down, by fixing", "by shifted observables")
    return [Table(title, header, rows, breakdown.DEFINITION)]


@layout.register
def _correlations(result: CorrelationsResult) -> list[Table]:
    first, second = np.triu_indices(len(result.labels), 1)
    values = result.matrix[first, second]
    rows = [
        (result.labels[first[k]], result.labels[second[k]], Number(values[k], "+.2f"))
        for k in np.argsort(-np.abs(values), kind="stable")[:_STRONGEST_PAIRS]
        if abs(values[k]) >= result.above
    ]
    caption = "From the inverse of the Hessian. The JSON holds the whole matrix."
    return [
        Table("The strongest correlations", ("parameter", "with", "correlation"), rows, caption)
    ]
