"""Lines to compare with: a published contour or limit, from a file or from numbers."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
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
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        csv.Error,
        yaml.YAMLError,
    ):
        raise HistlikeError(f"Cannot read x and y from {origin}. {_REMEDY}") from None
    is_line = (x.ndim == 2 and x.shape[1] == 2 and np.isfinite(x).all() for x in lines)
    if not (lines and all(is_line) and sum(map(len, lines)) > 1):
        raise HistlikeError(f"There is no line of finite x and y in {origin}. {_REMEDY}")
    return [line[:, ::-1] if tuple(names) == tuple(axes[::-1]) else line for line in lines]


def _read(path: Path) -> tuple[Sequence[str], Sequence[Any]]:
    if path.suffix.lower() == ".json":
        return _from_json(read_json(path))
    text = read_bytes(path).decode("utf-8-sig")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_hepdata(yaml.safe_load(text))
    return _from_text(text)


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


def _from_text(text: str) -> tuple[Sequence[str], Sequence[Any]]:
    header: list[str] = []
    lines: list[list[list[str]]] = [[]]  # A blank row or a heading starts another line.
    for row in _rows(text):
        if row and (header[:2] == ["curve", "line"] or _STARTS_WITH_NUMBER.match(row[0])):
            lines[-1].append(row)
        else:
            header = row or header
            lines.append([])
    if header[:2] != ["curve", "line"]:
        return header[:2], [[row[:2] for row in line] for line in lines if line]
    rows = [row for line in lines for row in line]
    curve = next((row[0] for row in rows if row[0] == "expected"), "")
    curve = curve if rows[0][0].startswith("expected") else rows[0][0]
    chosen = groupby((row for row in rows if row[0] == curve), lambda row: row[1])
    return header[2:], [[row[2:] for row in line] for _, line in chosen]


def _rows(text: str) -> Iterator[list[str]]:
    for line in map(str.strip, text.splitlines()):
        if not line.startswith("#"):
            mark = next((mark for mark in ";\t," if mark in line), " ")
            yield next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
