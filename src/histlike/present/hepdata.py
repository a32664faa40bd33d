"""`histlike.to_hepdata`: any result as a submission of tables for HEPData."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import histlike as hl
from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath, expanded, write_atomically
from histlike._util.result import Result
from histlike._util.values import Json
from histlike.present.latex import formula_pieces
from histlike.present.table import Cell, Estimate, Number, Table, printable
from histlike.present.tables.searches import contour_tables
from histlike.present.tables.yields import bin_table
from histlike.present.tabulate import presentation_of, tables_of
from histlike.publishing.hepdata import DataTable, escaped, rounded, size_faults, submission_files
from histlike.publishing.package import archive_bytes
from histlike.publishing.spectrum import spectrum_tables

_DIGITS = 6
_MAX_NAME = 64  # characters, in HEPData's schema


@checked
def to_hepdata(result: Result, file: FilePath) -> Path:
    """Write a result's tables as an archive to upload to HEPData, and return its path.

    `file` ends in .tar.gz. Yields have a table for each region, by bin, and an exclusion has one
    for each contour. An unfolded spectrum comes with its covariance.
    """
    if not (path := expanded(file)).name.endswith(".tar.gz"):
        raise HistlikeError(f"Cannot write a HEPData archive as {file}. End its name in .tar.gz.")
    if not (tables := _data_tables(result)):
        raise HistlikeError(f"This {type(result).__name__} has no rows to write for HEPData.")
    comment = presentation_of(result).title or tables[0].name
    files = submission_files({"comment": _text(comment)}, tables)
    if faults := list(size_faults(files)):
        raise HistlikeError(" ".join(faults))
    write_atomically(path, archive_bytes(files))
    return path


def _data_tables(result: Result) -> list[DataTable]:
    if isinstance(result, hl.UnfoldResult):
        return spectrum_tables(result)
    if isinstance(result, hl.YieldsResult):
        return list(_yields(result))
    tables = contour_tables(result) if isinstance(result, hl.ExclusionResult) else tables_of(result)
    filled = (table for table in tables if table.rows)
    return [_data_table(number, table, result) for number, table in enumerate(filled, start=1)]


def _yields(result: hl.YieldsResult) -> Iterator[DataTable]:
    for number, channel in enumerate(result.channels, start=1):
        table = bin_table(result, channel)
        found, style = _data_table(number, table, result), result.presentation.channel(channel.name)
        if style.edges:
            bins = [{"low": low, "high": high} for low, high in pairwise(style.edges)]
            found = found._replace(
                axes=[{"header": {"name": _text(style.axis or "x")}, "values": bins}]
            )
        yield found


def _data_table(number: int, table: Table, result: Result) -> DataTable:
    columns = list(zip(table.header, zip(*table.rows, strict=True), strict=True))
    n_keys = table.n_keys
    if n_keys is None:  # The text before the first number names a row.
        n_keys = next((i for i in range(len(columns)) if table.is_numeric(i)), 1)
    data = getattr(result, "pseudo_data", None)
    qualifiers: list[Json] = [{"name": "Data", "value": _text(data.description)}] if data else []
    if isinstance(energy := presentation_of(result).style.energy, int | float):
        qualifiers.append(
            {"name": "SQRT(S)", "units": "GeV", "value": rounded(1000 * energy, _DIGITS)}
        )
    # A table's name is part of addresses, and is shown as it is.
    name = re.sub(r"[^\w .,=+−%()-]+", " ", f"{number}. {table.title.partition(' = ')[0]}")
    return DataTable(
        name[:_MAX_NAME].strip(),
        _text(f"{table.title}. {table.caption}".strip()),
        [_variable(title, [*map(_key, cells)]) for title, cells in columns[:n_keys]],
        [
            _variable(title, [*map(_value, cells)]) | {"qualifiers": [*map(dict, qualifiers)]}
            for title, cells in columns[n_keys:]
            if any(map(str, cells))
        ],
    )


def _variable(title: str, values: Sequence[Json]) -> Json:
    return {"header": {"name": _text(title) or "Quantity"}, "values": values}


def _key(cell: Cell) -> Json:
    value = _value(cell)["value"]
    # HEPData refuses a text that looks like a range, such as "1-2".
    is_range = isinstance(value, str) and re.fullmatch(r"[-+.\deE ]+-[-+.\deE ]+", value)
    return {"value": value.replace("-", "−") if is_range else value}


def _value(cell: Cell) -> Json:
    if isinstance(cell, str):
        return {"value": _text(cell) or "-"}
    if not math.isfinite(cell.value):
        return {"value": str(Number(cell.value)) or "-"}
    if isinstance(cell, Number):
        return {
            "value": int(cell.value)
            if cell.value % 1 == 0 and abs(cell.value) < 2**53
            else _precise(cell)
        }
    if not 0 < cell.uncertainty < math.inf:  # HEPData refuses an uncertainty of 0.
        return {"value": rounded(cell.value, _DIGITS)}
    return {"value": _precise(cell), "errors": [{"symerror": rounded(cell.uncertainty, _DIGITS)}]}


def _precise(cell: Number | Estimate) -> float:
    """Keep six digits, or more if the printed table has more."""
    shown = str(cell if isinstance(cell, Number) else cell.rounded()[0]).partition("e")[0]
    return rounded(cell.value, max(_DIGITS, len(re.sub(r"\D", "", shown).lstrip("0"))))


def _text(text: str) -> str:
    """HEPData shows text as HTML, and what lies between dollar signs as a formula."""
    pieces = formula_pieces(text) or [text]
    return "".join(
        escaped(f"${piece}$" if odd % 2 else printable(piece).replace("$", r"\$"))
        for odd, piece in enumerate(pieces)
    )
