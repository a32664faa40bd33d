"""Lines to compare with: a published contour or limit, from a file or from numbers."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import yaml

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import FilePath, origin_of, read_json
from histlike._util.values import Json
from histlike.searches.lines import is_comment, read_text, without_comment

Vertices: TypeAlias = FilePath | Sequence[Sequence[float]] | np.ndarray
Published: TypeAlias = Vertices | Mapping[str, Vertices]  # by label

_REMEDY = "Give a table of HEPData (.yaml, .csv), a file of --contours, or two columns, x and y."
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_STARTS_WITH_NUMBER = re.compile(r"[-+]?\.?\d")
_UNIT = re.compile(r"\s*(\[[^][]*\]|\([kMGT]eV\))(?=\s|$)")


class _Row(NamedTuple):
    number: int  # of the line
    cells: list[str]
    is_comment: bool = False
    may_be_prose: bool = False  # because only spaces part its cells

    @property
    def n_numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)

    @property
    def is_vertex(self) -> bool:
        """Whether the row is meant as x and y, even if one of them is no number."""
        if self.is_comment:
            return False
        has_x_or_y = any(map(_NUMBER.fullmatch, self.cells[:2]))
        return has_x_or_y or self.n_numbers > 1 or bool(_STARTS_WITH_NUMBER.match(self.cells[0]))


def published_lines(source: Vertices, axes: Sequence[str]) -> list[Floats]:
    """Return lines as [vertex, axis]. Columns that are named as the `axes` are put in their order.

    Of a file with several curves, that is the first: the observed one, unless it was blind.
    """
    is_file = isinstance(source, str | os.PathLike)
    origin = origin_of(source) if isinstance(source, str | os.PathLike) else "the published line"
    try:
        names, found = _read(Path(source), axes) if is_file else ((), [source])  # type: ignore[arg-type]
        lines = [np.array(line, dtype=float) for line in found]
    except WorkspaceError:
        raise
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise HistlikeError(f"Line {line} of {origin} is not YAML: {error.problem}.") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        AttributeError,
        RecursionError,
        csv.Error,
        yaml.YAMLError,
    ):
        raise HistlikeError(f"Cannot read x and y from {origin}. {_REMEDY}") from None
    is_line = (x.ndim == 2 and x.shape[1] == 2 and np.isfinite(x).all() for x in lines)
    if not (lines and all(is_line) and sum(map(len, lines)) > 1):
        raise HistlikeError(f"There is no line of finite x and y in {origin}. {_REMEDY}")
    columns = _named_columns([str(name) for name in names[:2]], axes) or [0, 1]
    return [line[:, columns] for line in lines]


def _read(path: Path, axes: Sequence[str]) -> tuple[Sequence[str], Sequence[Any]]:
    if path.suffix.lower() == ".json":
        return _from_json(read_json(path))
    text = read_text(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_hepdata(yaml.safe_load(text))
    return (), _from_text(text, origin_of(path), axes)


def _from_json(document: Json) -> tuple[Sequence[str], Sequence[Any]]:
    if "masses" in document:
        limits = document["limit_obs"] or [band[2] for band in document["limit_exp"]]
        pairs = zip(document["masses"], limits, strict=True)
        return (), [[pair for pair in pairs if pair[1] is not None]]
    curves = document["contours"]
    return document["axes"], curves["observed" if "observed" in curves else "expected"]


def _from_hepdata(table: Json) -> tuple[Sequence[str], Sequence[Any]]:
    x, y = (table["independent_variables"] + table["dependent_variables"])[:2]
    if len(table["independent_variables"]) > 1 and table["dependent_variables"]:
        raise ValueError  # It is a map over the plane.
    columns = ([entry["value"] for entry in each["values"]] for each in (x, y))
    return [each["header"]["name"] for each in (x, y)], [list(zip(*columns, strict=True))]


def _from_text(text: str, origin: str, axes: Sequence[str]) -> list[list[list[float]]]:
    lines: dict[tuple[str, str], list[list[float]]] = defaultdict(list)  # by curve and part
    heading = naming = _Row(0, [])  # the last heading, and the last that named the axes
    widths: dict[int, int] = {}  # of the first row below each heading
    for row in _without_titles(list(_rows(text))):
        is_ours = _is_ours(heading.cells)
        if row.is_comment or not (is_ours or row.is_vertex):
            naming = row if _named_columns(row.cells, axes) else naming
            heading = heading if row.is_comment else row
            continue
        columns = _columns_of(row, naming, axes, origin) or _first_columns(heading, origin)
        cells = [row.cells[index] for index in columns if index < len(row.cells)]
        if len(cells) < 2 or not all(map(_NUMBER.fullmatch, cells)):
            raise WorkspaceError(
                f"Line {row.number} of {origin} has {cells!r:.60}. Give two finite numbers, x and "
                "y, with decimal points, or start the line with #."
            )
        # A decimal comma or a separator of thousands splits a number, and so adds a cell.
        if len(row.cells) != (width := widths.setdefault(heading.number, len(row.cells))):
            raise WorkspaceError(
                f"Line {row.number} of {origin} has {len(row.cells)} cells, and those above have "
                f"{width}. Give each the same columns, and numbers with no commas in them."
            )
        # Each heading starts another line, as where HEPData has several columns.
        key = (row.cells[0], row.cells[1]) if is_ours else ("", str(heading.number))
        lines[key].append([float(cell) for cell in cells])
    first = next(iter(lines), ("", ""))[0]
    curve = "expected" if first.startswith("expected") else first
    return [line for (name, _), line in lines.items() if name == curve]


def _rows(text: str) -> Iterator[_Row]:
    """Yield the lines that have any cells. A comment may be a heading, as NumPy writes one."""
    for number, line in enumerate(text.splitlines(), start=1):
        content = (line.lstrip("# \t") if is_comment(line) else without_comment(line)).strip()
        mark = next((mark for mark in ";\t," if mark in content), " ")
        content = _UNIT.sub("", content) if mark == " " else content
        cells = next(csv.reader([content], delimiter=mark, skipinitialspace=True), [])
        if any(cells := [cell.strip() for cell in cells]):
            yield _Row(number, cells, is_comment(line), mark == " ")


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """Leave out the lines above the first heading that look like vertices, such as "Figure 6"."""
    plain = [row for row in rows if not row.is_comment]
    first = next((i for i, row in enumerate(plain) if row.n_numbers > 1), 0)
    heading = max((row.number for row in plain[:first] if not row.is_vertex), default=0)
    return [row for row in rows if row.number >= heading or not row.is_vertex]


def _is_ours(headings: Sequence[str]) -> bool:
    return [each.lower() for each in headings[:2]] == ["curve", "line"]


def _usable_columns(headings: Sequence[str]) -> list[int]:
    """Return the columns that may be x or y. The LOW and HIGH of HEPData are the edges of bins."""
    edges = {f"{each} {edge}" for each in headings for edge in ("LOW", "HIGH")}
    usable = [index for index, each in enumerate(headings) if each and each not in edges]
    return usable[2:] if _is_ours(headings) else usable


def _named_columns(headings: Sequence[str], axes: Sequence[str]) -> list[int] | None:
    """Return the columns of x and y if the headings name the axes. A limit follows its one axis.

    >>> _named_columns(["", "M2 [GeV]", "m1"], ["m1", "m2"]), _named_columns(["y", "m"], ["m"])
    ([2, 1], [1, 0])
    """
    usable = _usable_columns(headings)
    for spelling in (str, str.lower):
        names = {spelling(_UNIT.sub("", headings[index])): index for index in reversed(usable)}
        found = [names[name] for name in map(spelling, axes) if name in names]
        if found and len(set(found)) == len(axes) and len(usable) > 1:
            others = sorted(set(usable) - set(found), key=lambda index: (index < found[0], index))
            return [*found, *others][:2]
    return None


def _columns_of(row: _Row, naming: _Row, axes: Sequence[str], origin: str) -> list[int] | None:
    """Return a row's columns of x and y, unless `naming` is a remark such as "m2 against m1"."""
    if not naming.cells or (naming.may_be_prose and len(naming.cells) > len(row.cells)):
        return None
    if any(row.cells[len(naming.cells) :]) and not naming.is_comment:
        raise WorkspaceError(
            f"Line {row.number} of {origin} has more cells than the heading in line "
            f"{naming.number}. Give each column a heading, and numbers with no commas in them."
        )
    return _named_columns(naming.cells, axes)


def _first_columns(heading: _Row, origin: str) -> list[int]:
    """Return the columns of x and y below a heading that does not name the axes."""
    if len(usable := _usable_columns(heading.cells)) < 2:
        return [2, 3] if _is_ours(heading.cells) else [0, 1]
    if not heading.cells[0]:
        raise WorkspaceError(
            f"The first column in line {heading.number} of {origin} has no heading, so it may be x "
            "or the rows' numbers. Give it a heading, or remove it."
        )
    return usable[:2]
