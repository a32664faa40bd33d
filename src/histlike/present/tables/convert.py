"""The table of a conversion."""

from histlike.formats.conversion import ConversionResult
from histlike.present.table import Number, Table
from histlike.present.tabulate import layout


@layout.register
def _conversion(result: ConversionResult) -> list[Table]:
    title = "The likelihood has changed" if result.changes else "The likelihood is unchanged"
    if result.clipped and not result.changes:
        title += " wherever no sample is negative"
    numbers = [Number(result.points, "d"), Number(result.largest_change, ".1e")]
    tables = [
        Table(
            title, ("format", "points", "largest change of −2 ln L"), [[result.format, *numbers]]
        ),
        Table("Written", ("file",), [(name,) for name in result.files]),
    ]
    if result.changes:
        tables.append(Table("Changes", ("what",), [(change,) for change in result.changes]))
    return tables
