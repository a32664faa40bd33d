"""Lines to compare with: a published contour or limit, from a file or from numbers."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import yaml

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import FilePath, origin_of, read_bytes, read_json
from histlike._util.values import Json

Vertices: TypeAlias = FilePath | Sequence[Sequence[float]] | np.ndarray
Published: TypeAlias = Vertices | Mapping[str, Vertices]  # by label

_REMEDY = "Give a table of HEPData (.yaml, .csv), a file of --contours, or two columns, x and y."
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_STARTS_WITH_NUMBER = re.compile(r"[-+]?\.?\d")


def published_lines(source: Vertices, axes: Sequence[str]) -> list[Floats]:
    """Return lines as [vertex, axis]. Columns that are named as the `axes` are put in their order.

    Of a file with several curves, that is the first: the observed one, unless it was blind.
    """
    is_file = isinstance(source, str | os.PathLike)
    origin = origin_of(source) if isinstance(source, str | os.PathLike) else "the published line"
    try:
        names, found = _read(Path(source)) if is_file else ((), [source])  # type: ignore[arg-type]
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
    without_units = [re.sub(r"\s*\[.*\]$", "", str(name)) for name in names]
    return [line[:, ::-1] if without_units == [*axes[::-1]] else line for line in lines]


def _read(path: Path) -> tuple[Sequence[str], Sequence[Any]]:
    if path.suffix.lower() == ".json":
        return _from_json(read_json(path))
    text = read_bytes(path).decode("utf-8-sig")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_hepdata(yaml.safe_load(text))
    return _from_text(text, origin_of(path))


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


def _from_text(text: str, origin: str) -> tuple[Sequence[str], Sequence[Any]]:
    header: list[str] = []
    lines: dict[tuple[str, str], list[list[float]]] = defaultdict(list)  # by curve and part
    part = 0  # Each heading starts another line, as where HEPData has several columns.
    for number, row in enumerate(_rows(text), start=1):
        is_ours = header[:2] == ["curve", "line"]
        if any(row) and (is_ours or _STARTS_WITH_NUMBER.match(row[0])):
            key, cells = ((row[0], row[1]), row[2:]) if is_ours else (("", str(part)), row[:2])
            if len(cells) < 2 or not all(map(_NUMBER.fullmatch, map(str.strip, cells))):
                raise WorkspaceError(
                    f"Line {number} of {origin} has {cells!r:.60}. Give two finite numbers, x and "
                    "y, with decimal points."
                )
            lines[key].append([float(cell) for cell in cells])
        elif any(row):
            header, part = row, number
    first = next(iter(lines), ("", ""))[0]
    curve = "expected" if first.startswith("expected") else first
    return header[2:] if first else header[:2], [
        v for (name, _), v in lines.items() if name == curve
    ]


def _rows(text: str) -> Iterator[list[str]]:
    for line in map(str.strip, text.splitlines()):
        mark = next((mark for mark in ";\t," if mark in line), " ")
        is_comment = line.startswith("#")
        yield (
            []
            if is_comment
            else next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
        )
