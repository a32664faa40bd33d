"""A table of signal points: CSV or arrays, with a row for each point and its yields by channel."""

import csv
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.files import FilePath, origin_of
from histlike._util.values import counted
from histlike._util.warnings import CodedWarning
from histlike.searches.lines import is_comment, read_text
from histlike.searches.signals import Point, Value
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import split_label
from histlike.workspace.signal import Signal, binned_sizes, bins_named

_FILE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_DOCUMENT_KEYS = {"channels", "observations", "patches", "version"}
_SEPARATORS = ",;\t "
_UNCERTAINTY = re.compile(r"(.+?)[ _.:-]*(?:err|error|unc|uncertainty|stat)", re.IGNORECASE)
_SYSTEMATIC = re.compile(r"(?:syst?|systematic)[ _.:-]+(.+)", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?i)(grand |sub-?)?(totals?|sum|average|mean|Σ)( \(.*\)| of .*| (signal|yield|event)s?)?:?"
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LIKE_A_NUMBER = re.compile(r"[-+]?\.?\d[\d,.]*([eE][-+]?\d+)?")
# How like a channel's name a heading may be, as `difflib` measures it, and still be a label.
_LIKE_BEFORE_YIELDS, _LIKE_AFTER_YIELDS = 0.8, 0.6


class _Table(NamedTuple):
    origin: str
    columns: Mapping[str, Any]  # by heading: a cell for each row
    rows: Sequence[str]  # what a message calls each row
    margin: Iterable[Any] = ()  # the labels that pandas or a spreadsheet puts before the rows

    def place(self, row: int) -> str:
        return f"{self.rows[row]} of {self.origin}"


def is_table(source: Any) -> bool:
    """Tell a CSV file, columns by name, a data frame or a structured array from a document."""
    if isinstance(source, str | os.PathLike):
        return bool(_FILE_NAME.search(os.fspath(source)))
    if isinstance(source, Mapping):
        return not _DOCUMENT_KEYS & source.keys()
    return hasattr(source, "columns") or isinstance(source, np.ndarray)


def points_of(
    source: Any, background: Workspace, region: str
) -> tuple[list[str], list[Point], list[str]]:
    """Return the labels, points and warnings of a table of signals for a region's background."""
    sizes = binned_sizes(background.channels)
    table = (
        _read_csv(source, sizes) if isinstance(source, str | os.PathLike) else _of_arrays(source)
    )
    table, warnings = _without_totals(table, sizes)
    yields: dict[str, Floats] = {}
    errors: dict[str, Floats] = {}
    systematics, labels, names = {}, {}, None
    for heading, cells in table.columns.items():
        if _names_bins(heading, sizes):
            _fill(yields, table, heading, heading, sizes)
        elif (match := _UNCERTAINTY.fullmatch(heading)) and _names_bins(match[1], sizes):
            _fill(errors, table, heading, match[1], sizes, lowest=0)
        elif match := _SYSTEMATIC.fullmatch(heading):
            systematics[match[1]] = _numbers(table, heading, 1, -1, 1).ravel().tolist()
        elif heading.lower() == "name":
            names = [str(cell) for cell in cells]
        else:
            _refuse_misspelt(table, heading, sizes, after_yields=bool(yields))
            labels[heading] = _values(table, heading)
    if stray := errors.keys() - yields.keys():
        raise HistlikeError(
            f"There are uncertainties but no yields for {listing(stray)} in {table.origin}."
        )
    if not yields:
        raise _no_yields(table.origin, sizes)
    for array in (*yields.values(), *errors.values()):
        read_only(np.nan_to_num(array, copy=False))
    n_rows = len(next(iter(yields.values())))
    values = list(zip(*labels.values(), strict=True)) or [()] * n_rows
    points = []
    for row, name in enumerate(_names(table, names, values)):
        signal = Signal(
            yields={channel: each[row] for channel, each in yields.items()},
            uncertainties={channel: each[row] for channel, each in errors.items()},
            normsys={key: (1 + each[row], 1 - each[row]) for key, each in systematics.items()},
        )
        points.append(Point(name, values[row], {region: signal}))
    return list(labels), points, warnings


def _without_totals(table: _Table, sizes: Mapping[str, int]) -> tuple[_Table, list[str]]:
    """Leave out the rows and the columns in which a spreadsheet sums up the others."""
    # A mean may be a label, such as the place of a peak.
    headings = [h for h in table.columns if _TOTAL.fullmatch(h) and h.lower() != "mean"]
    headings = [h for h in headings if not _names_bins(h, sizes)]
    columns = {h: np.asarray(cells) for h, cells in table.columns.items() if h not in headings}
    texts = [c for c in columns.values() if c.ndim == 1 and c.dtype.kind not in "iuf"]
    rows = {
        row: str(cell)
        for cells in (*texts, table.margin)
        for row, cell in enumerate(cells)
        if _TOTAL.fullmatch(str(cell))
    }
    if not (words := [*headings, *rows.values()]):
        return table, []
    kept = [row for row in range(len(table.rows)) if row not in rows]
    if not kept:
        raise HistlikeError(f"Every row of {table.origin} is a total. Give one for each point.")
    sentence = f"Totals are left out of {table.origin}: {listing(words)}. Rename one to keep it."
    columns = {heading: cells[kept] for heading, cells in columns.items()}
    table = table._replace(columns=columns, rows=[table.rows[row] for row in kept])
    return table, [CodedWarning(sentence, "totals-left-out", words)]


def _names_bins(heading: str, sizes: Mapping[str, int]) -> bool:
    return heading in sizes or split_label(heading)[1] is not None


def _no_yields(origin: str, sizes: Mapping[str, int]) -> HistlikeError:
    channel = max(sizes, key=sizes.__getitem__, default="SR")
    return HistlikeError(
        f"No column of {origin} is headed by a channel or a bin, such as '{channel}[0]'. "
        f"The channels are {listing(sizes, 12)}."
    )


def _refuse_misspelt(
    table: _Table, heading: str, sizes: Mapping[str, int], after_yields: bool
) -> None:
    """Refuse a label that looks like a channel, as its yields would silently be left out."""
    text, by_lower_case = heading.lower(), {name.lower(): name for name in sizes}
    cutoff = _LIKE_AFTER_YIELDS if after_yields else _LIKE_BEFORE_YIELDS
    near = difflib.get_close_matches(text, by_lower_case, n=1, cutoff=cutoff)
    near += [n for n in by_lower_case if len(min(n, text, key=len)) > 1 and _has_prefix(n, text)]
    if near:
        channel = by_lower_case[near[0]]
        raise HistlikeError(
            f"The heading {heading!r} in {table.origin} is not a channel, but is like {channel!r}. "
            f"Head yields as '{channel}[0]', and their uncertainties as '{channel}[0]_err'. "
            "Rename the column if it labels the points."
        )


def _has_prefix(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)


def _fill(
    arrays: dict[str, Floats],
    table: _Table,
    heading: str,
    key: str,
    sizes: Mapping[str, int],
    lowest: float | None = None,
) -> None:
    """Write a column into the array of its channel, in which NaN marks the bins not yet given."""
    try:
        channel, bins = bins_named(key, sizes)
    except HistlikeError as error:
        raise HistlikeError(
            f"Cannot use the column {heading!r} of {table.origin}. {error}"
        ) from None
    numbers = _numbers(table, heading, bins.stop - bins.start)
    if lowest is not None and (numbers < lowest).any():
        row = int((numbers < lowest).any(axis=1).argmax())
        raise HistlikeError(f"{heading!r} is negative in {table.place(row)}. Give 0 or more.")
    array = arrays.setdefault(channel, np.full((len(numbers), sizes[channel]), np.nan))
    if not np.isnan(array[:, bins]).all():
        raise HistlikeError(f"Two columns of {table.origin} give {heading!r}. Keep one.")
    array[:, bins] = numbers


def _numbers(
    table: _Table, heading: str, width: int, above: float = -np.inf, below: float = np.inf
) -> Floats:
    """Return a column as `width` numbers in each row, which all lie between `above` and `below`."""
    cells = np.asarray(table.columns[heading])
    if cells.dtype.kind not in "iuf":
        for position, cell in enumerate(map(str, cells.ravel().tolist())):
            if not _NUMBER.fullmatch(cell):
                raise HistlikeError(
                    f"{heading!r} is {cell!r:.60} in "
                    f"{table.place(position * len(cells) // cells.size)}. Give a number, with a "
                    "decimal point and no separator of thousands."
                )
    numbers = cells.astype(np.float64).reshape(len(cells), -1)
    if numbers.shape[1] != width or cells.ndim > 2:
        raise HistlikeError(
            f"The column {heading!r} of {table.origin} has {counted(numbers.shape[1], 'number')} "
            f"in each row, but needs {width}. Give each bin a column, as in 'NAME[0]', 'NAME[1]'."
        )
    if (outside := ~((above < numbers) & (numbers < below))).any():
        wanted = "a finite number" if below == np.inf else "a fraction below 1, such as 0.1"
        raise HistlikeError(
            f"{heading!r} is {numbers[outside][0]:g} in "
            f"{table.place(int(outside.any(axis=1).argmax()))}. Give {wanted}."
        )
    return numbers


def _values(table: _Table, heading: str) -> list[Value]:
    """Return the column of a label: as text if no cell is a number, and otherwise as numbers."""
    cells = [str(cell) for cell in table.columns[heading]]
    if np.ndim(table.columns[heading]) == 1 and not any(map(_LIKE_A_NUMBER.fullmatch, cells)):
        return [cell or None for cell in cells]
    numbers = _numbers(table, heading, 1).ravel().tolist()
    return [int(each) if each.is_integer() else each for each in numbers]


def _names(table: _Table, given: list[str] | None, values: list[tuple[Value, ...]]) -> list[str]:
    """Return the given names, or else names made of the values, or else of the rows' numbers."""
    if given is None:
        names = ["_".join(map(str, ("signal", *each))) for each in values]
        is_unique = len(set(names)) == len(names)
        return names if is_unique else [f"signal_{row}" for row in range(len(names))]
    rows: dict[str, int] = {}
    for row, name in enumerate(given):
        if not name or rows.setdefault(name, row) != row:
            raise HistlikeError(
                f"The name in {table.place(row)} is {name!r}. Give each point a name of its own."
            )
    return given


def _of_arrays(source: Any) -> _Table:
    headings = source.dtype.names if isinstance(source, np.ndarray) else list(source)
    if not headings:
        raise HistlikeError("The table has no named columns. Give them as in {'SR': yields}.")
    columns = {}
    for heading in headings:
        try:
            columns[str(heading)] = np.array(list(source[heading]))
        except (TypeError, ValueError):
            raise HistlikeError(
                f"The column {heading!r} of the table must have one entry for each point, and "
                "all of one length."
            ) from None
    lengths = {len(cells): heading for heading, cells in columns.items()}
    if len(lengths) > 1 or 0 in lengths:
        found = " and ".join(f"{h!r} has {counted(n, 'row')}" for n, h in lengths.items())
        raise HistlikeError(f"In the table, {found}. Give every column a row for each point.")
    rows = [f"row {row}" for row in range(*lengths)]
    return _Table("the table", columns, rows, getattr(source, "index", ()))


def _read_csv(path: FilePath, sizes: Mapping[str, int]) -> _Table:
    """Read the rows below the line that names the channels. `#` starts a line of comment."""
    origin, lines = origin_of(path), read_text(path).splitlines()
    if not (found := max(_headings(lines, sizes, origin), default=None)):
        raise _no_yields(origin, sizes)
    _, first, separator, headings = found
    rows = {}
    for number, line in enumerate(lines[first + 1 :], start=first + 2):
        cells = [] if is_comment(line) else _cells(line, separator, origin)
        if not any(cells):
            continue
        if any(cells[len(headings) :]) or any(headings[len(cells) :]):
            raise HistlikeError(
                f"Line {number} of {origin} has {counted(len(cells), 'cell')}, and the heading has "
                f"{len(headings)}. Give one for each column, and write numbers with decimal points."
            )
        rows[number] = cells
    if not rows:
        raise HistlikeError(f"{origin} has no rows below its heading. Give one for each point.")
    columns = {}
    for index, heading in enumerate(headings):
        if heading in columns:
            raise HistlikeError(f"Two columns of {origin} give {heading!r}. Keep one.")
        cells = [row[index] if index < len(row) else "" for row in rows.values()]
        if heading:
            columns[heading] = cells
        elif index and any(cells):  # The first column may be the index that pandas writes.
            raise HistlikeError(f"Column {index + 1} of {origin} has no heading. Give it one.")
    firsts = [] if headings[0] else [cells[0] for cells in rows.values()]
    return _Table(origin, columns, [f"line {number}" for number in rows], firsts)


def _headings(
    lines: Sequence[str], sizes: Mapping[str, int], origin: str
) -> Iterator[tuple[tuple[bool, int, int], int, str, list[str]]]:
    """Yield a score, the line's index, the separator and the cells of each possible heading.

    A title or a point's name may hold a channel's name too. So the heading is the first line that
    names the most bins, and is split at spaces only if nothing else serves.
    """
    for index, line in enumerate(lines):
        if "[" not in line and not any(name in line for name in sizes):
            continue
        for separator in _SEPARATORS:
            cells = _cells(line.lstrip("# "), separator, origin)
            if count := sum(_names_bins(c, sizes) and not _is_unsplit(c, sizes) for c in cells):
                yield (separator != " ", count, -index), index, separator, cells


def _is_unsplit(cell: str, sizes: Mapping[str, int]) -> bool:
    """Tell whether a cell such as "m1,SR[0]" is several, which another separator would part."""
    name = cell if cell in sizes else split_label(cell)[0]
    return name not in sizes and any(separator in name for separator in _SEPARATORS)


def _cells(line: str, separator: str, origin: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise HistlikeError(f"Cannot read {origin} as CSV: {error}.") from None
    return [cell.strip() for cell in cells]


def file_of(source: Any) -> tuple[Path, ...]:
    """Return the file of a table, if it has one."""
    return (Path(source),) if isinstance(source, str | os.PathLike) else ()
