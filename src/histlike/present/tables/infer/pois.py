"""Tables of several POIs together."""

import math

from histlike.infer.measure import compatibility, summary
from histlike.infer.measure.interval import piece_around
from histlike.present.table import Cell, Number, Table, by_uncertainty
from histlike.present.tabulate import layout, tables_of


@layout.register
def _summary(result: summary.SummaryResult) -> list[Table]:
    names = [poi.name for poi in result.pois]
    header = (
        "parameter",
        "value",
        "up",
        "down",
        "stat. up",
        "stat. down",
        "syst. up",
        "syst. down",
    )
    rows = [_row(poi) for poi in result.pois]
    if not any(row[-1] for row in rows):
        tables = [Table("Joint fit", header, [row[:-1] for row in rows], summary.DEFINITION)]
    else:
        tables = [Table("Joint fit", (*header, "also allowed"), rows, summary.DEFINITION)]
    if len(names) > 1:
        matrix: list[list[Cell]] = [
            [name, *(Number(value, "+.2f") for value in row)]
            for name, row in zip(names, result.correlation.tolist(), strict=True)
        ]
        tables.append(Table("Correlations of the POIs", ("", *names), matrix))
    parts = (*result.breakdowns.values(), *result.impacts.values())
    return tables + [table for each in parts for table in tables_of(each)]


def scale_of(poi: summary.Measured) -> float:
    """Return the uncertainty to which all of a POI's numbers are rounded."""
    return max((x for x in (poi.total.up, poi.total.down) if x < math.inf), default=math.inf)


def other_pieces(poi: summary.Measured) -> list[tuple[float, float]]:
    return [piece for piece in poi.pieces if piece != piece_around(poi.pieces, poi.value)]


def _row(poi: summary.Measured) -> list[Cell]:
    scale = scale_of(poi)
    reaches = (poi.total, poi.statistical, poi.systematic)
    errors = [by_uncertainty(x, scale, "+") for each in reaches for x in (each.up, -each.down)]
    others = (" to ".join(str(by_uncertainty(x, scale)) for x in p) for p in other_pieces(poi))
    return [poi.name, by_uncertainty(poi.value, scale), *errors, "; ".join(others)]


@layout.register
def _compatibility(result: compatibility.CompatibilityResult) -> list[Table]:
    rows = [(name, Number(best), Number(result.tested[name])) for name, best in result.best.items()]
    numbers = [Number(result.statistic), Number(result.ndof, "d"), Number(result.p_value, ".3g")]
    return [
        Table("Values", ("parameter", "best fit", "common" if result.common else "tested"), rows),
        Table(
            "Compatibility",
            ("statistic", "degrees of freedom", "p-value", "z"),
            [[*numbers, Number(result.z, ".2f")]],
            compatibility.DEFINITION,
        ),
    ]
