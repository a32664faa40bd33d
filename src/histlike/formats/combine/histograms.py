"""The files that hold a card's templates: ROOT files and CSV tables."""

import csv
import io
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.files import read_bytes
from histlike._util.values import counted
from histlike.formats.combine.faults import CardError
from histlike.formats.combine.root_files import Histogram, RootFile
from histlike.workspace.datacards import checked_text

_SELECTORS, _VALUES = ("channel", "process", "systematic"), ("bin", "sum_w", "sum_ww")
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
    """A table with the columns that select a histogram, and then bin, sum_w and sum_ww.

    A histogram's name joins the selecting values with colons.
    """

    def __init__(self, path: Path) -> None:
        (_, heads), *rows = _numbered_rows(path) or [(1, [])]
        heads = [head.lower() for head in heads]
        if not set(_VALUES) < set(heads):
            raise CardError(
                f"the table {path} has the columns {listing(heads) or 'none'}. Give it "
                f"{', '.join(_SELECTORS + _VALUES)}, as headings."
            )
        selectors = [head for head in heads[: heads.index("bin")] if head not in ("", *_VALUES)]
        if set(selectors) <= set(_SELECTORS) <= set(heads):
            selectors = list(_SELECTORS)
        keys, values = (list(map(heads.index, names)) for names in (selectors, _VALUES))
        self._path, self._rows = path, dict[str, list[tuple[int, list[str]]]]()
        for line, row in rows:
            if len(row) <= max(*keys, *values) or any(row[len(heads) :]):
                raise CardError(
                    f"line {line} of the table {path} has {counted(len(row), 'value')}, and its "
                    f"heading {len(heads)}. Give one for each column."
                )
            name = ":".join([row[column] for column in keys])
            self._rows.setdefault(name, []).append((line, [row[column] for column in values]))

    def get(self, name: str, whole: bool) -> Histogram | None:
        name = name.removesuffix(",sum_w:sum_ww")
        if (rows := self._rows.get(name) or self._rows.get(f"{name}:nominal")) is None:
            return None
        bins: dict[str, list[float]] = {}
        for line, (label, *sums) in rows:
            where = f"line {line} of the table {self._path}"
            if label in bins:
                raise CardError(
                    f"{where} repeats the bin {label} of {name!r}. Keep one row for it."
                )
            try:
                bins[label] = [float(sums[0]), float(sums[1] or "nan")]
            except ValueError:
                raise CardError(
                    f"{where} has {listing(sums)} as sum_w and sum_ww. Give numbers such as 1.5."
                ) from None
        with suppress(ValueError):  # Bins with other labels than numbers keep their order.
            bins = {label: bins[label] for label in sorted(bins, key=float)}
        contents, variances = np.array(list(bins.values())).T
        return Histogram(single(contents), variances)  # Combine makes a TH1F of them.

    def names_near(self, name: str) -> Iterable[str]:
        return self._rows


def _numbered_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return a table's heading, which tells its separator, and the rows below that have values."""
    try:
        lines = io.StringIO(checked_text(read_bytes(path), str(path)), newline=None).readlines()
        headings = (i for i, line in enumerate(lines) if _VALUES[-1] in line.lower())
        first = next((i for i in headings if not lines[i].startswith("#")), 0)
        separator = max(",;\t", key="".join(lines[first : first + 1]).count)
        rows = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
        return [(first + rows.line_num, [cell.strip() for cell in row]) for row in rows if any(row)]
    except (WorkspaceError, csv.Error) as error:
        raise CardError(f"cannot read the table {path}. {error}") from None


def single(values: Floats) -> Floats:
    """Return values as they are after a pass through single precision."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)
