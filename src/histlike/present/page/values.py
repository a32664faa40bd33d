"""Results and tables as the JSON that the page's scripts read."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from histlike.present.markup import SYMBOLS, typeset
from histlike.present.table import Cell, Estimate, Table, printable

_INFINITE = 1e300  # JSON has no infinity, so numbers.js takes this for it
_DIGITS = 6


class Rounded(list[Any]):
    """Numbers that `plain` leaves as they are."""


def rounded(values: Any, digits: int) -> Rounded:
    """Return numbers with so many significant digits, and None for NaN.

    >>> rounded([1 / 3, 2.0, math.nan, -math.inf], 3)
    [0.333, 2, None, -1e+300]
    """
    return Rounded(number(value, digits) for value in np.asarray(values, dtype=float).tolist())


def number(value: float, digits: int) -> float | None:
    if not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(_INFINITE, value)
    value = float(f"{value:.{digits}g}")
    return int(value) if value.is_integer() and abs(value) < 1e15 else value


def plain(value: Any) -> Any:
    """Return dicts, lists, printable text and short numbers."""
    if value is None or isinstance(value, int | Rounded):
        return value
    if isinstance(value, str):
        return str(value) if value.isprintable() else printable(value)
    if isinstance(value, float):
        return number(value, _DIGITS)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value]


def runs(label: str) -> list[list[str]] | None:
    """Return ROOT's markup as pieces of text, each with "_", "^" or "", or None if it has none.

    >>> runs("m_{T}(#mu) [GeV]"), runs("#jets"), runs("#sqrt{s}")
    ([['', 'm'], ['_', 'T'], ['', '(μ) [GeV]']], None, None)
    """
    if typeset(label) is label:
        return None
    names = "|".join(sorted(SYMBOLS, key=len, reverse=True))
    text = re.sub(rf"#({names})(?![a-z]{{2}})", lambda name: SYMBOLS[name[1]], label)
    text = re.sub(r"#bar\{(.)\}", "\\1\N{COMBINING MACRON}", text)
    pieces = re.split(r"([_^]\{[^{}]*\})", text)
    found = [[p[0], p[2:-1]] if odd % 2 else ["", p] for odd, p in enumerate(pieces) if p]
    return None if any(set(own) & set("#{}") for _, own in found) else found


def table_data(table: Table) -> dict[str, Any]:
    """Return a table as table.js takes it."""
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    return {"title": table.title, "header": table.header, "rows": rows, "caption": table.caption}


def _cell(cell: Cell) -> str | dict[str, Any]:
    if isinstance(cell, str):
        return cell
    numbers = cell.rounded() if isinstance(cell, Estimate) else [cell]
    return {"value": cell.value, "numbers": [*map(str, numbers)]} if str(cell) else ""
