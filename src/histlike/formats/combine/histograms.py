"""The files that hold a card's templates: ROOT files and CSV tables."""

import csv
import io
import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.files import read_bytes
from histlike.formats.combine.faults import CardError
from histlike.formats.combine.root_files import Histogram, RootFile

_OTHER_TABLES = (".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")


class HistogramFile(Protocol):
    def get(self, name: str, whole: bool) -> Histogram | None:
        """Return a histogram, or None if there is none. Unless `whole`, its contents suffice."""

    def names_near(self, name: str) -> Iterable[str]:
        """Return the names among which one that is missing may have been meant."""


def open_histograms(path: Path, stack: ExitStack) -> HistogramFile:
    """Open a file of histograms, which `stack` will close."""
    if path.suffix.lower() in _OTHER_TABLES:
        raise CardError(f"{path} is a table that histlike does not read. Save it as CSV.")
    return _CsvFile(path) if path.suffix.lower() == ".csv" else RootFile(path, stack)


class _CsvFile:
    """A table whose first columns select a histogram, followed by bin, sum_w and sum_ww.

    A histogram's name joins the selecting values with colons. The bins are in the order of the
    rows, as in Combine.
    """

    def __init__(self, path: Path) -> None:
        try:
            content = read_bytes(path)
            text = content.decode(json.detect_encoding(content), errors="replace")
            rows = list(csv.reader(io.StringIO(text, newline=None), skipinitialspace=True))
        except (WorkspaceError, csv.Error) as error:
            raise CardError(f"cannot read the table {path}. {error}") from None
        numbered = [
            (n, [cell.strip() for cell in row]) for n, row in enumerate(rows, 1) if any(row)
        ]
        heads = numbered[0][1] if numbered else []
        if len(heads) < 4 or not {"sum_w", "sum_ww"} <= set(heads[-2:]):
            raise CardError(
                f"the table {path} has the columns {listing(heads) or 'none'}. Give it channel, "
                "process, systematic, bin, sum_w and sum_ww, with commas between them."
            )
        self._path, self._order = path, (heads.index("sum_w"), heads.index("sum_ww"))
        self._rows: dict[str, list[tuple[int, list[str]]]] = {}
        for line, row in numbered[1:]:
            if len(row) != len(heads):
                raise CardError(
                    f"line {line} of the table {path} has {len(row)} values, and its heading "
                    f"{len(heads)}. Give one for each column."
                )
            self._rows.setdefault(":".join(row[:-3]), []).append((line, row))

    def get(self, name: str, whole: bool) -> Histogram | None:
        name = name.removesuffix(",sum_w:sum_ww")
        if (rows := self._rows.get(name) or self._rows.get(f"{name}:nominal")) is None:
            return None
        values, bins = [], set()
        for line, row in rows:
            try:
                values.append([float(row[column]) for column in self._order])
            except ValueError:
                raise CardError(
                    f"line {line} of the table {self._path} ends in {listing(row[-2:])}. Give "
                    "numbers for sum_w and sum_ww."
                ) from None
            if row[-3] in bins:
                raise CardError(
                    f"line {line} of the table {self._path} repeats the bin {row[-3]} of "
                    f"{name!r}. Keep one row for each bin."
                )
            bins.add(row[-3])
        contents, variances = np.array(values).T
        return Histogram(single(contents), variances)  # Combine makes a TH1F of them.

    def names_near(self, name: str) -> Iterable[str]:
        return self._rows


def single(values: Floats) -> Floats:
    """Return values as they are after a pass through single precision."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)
