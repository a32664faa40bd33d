"""Tables of cross-sections against mass, with their unit."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.files import FilePath, origin_of
from histlike.searches.lines import read_text, without_comment

CrossSections = FilePath | Mapping[float, float]  # by mass

_DEFAULT_UNIT = "pb"
_IN_BARNS = {"ab": 1e-18, "fb": 1e-15, "pb": 1e-12, "nb": 1e-9, "µb": 1e-6, "mb": 1e-3}
_PREFIXES = {"u": "µ", "μ": "µ", "micro": "µ"}
# A unit as a word of its own. The lookarounds leave out a luminosity, as in 139/fb or 139 fb^-1,
# and Pb, which is lead.
_UNIT = re.compile(
    r"(?<![^\W\d_])(?<!\d/)(?<!\d /)"
    r"(?:(?P<short>[afpnuµμm])b|(?P<upper>F(?=[Bb])|P(?=B))[Bb]|"
    r"(?P<long>(?i:atto|femto|pico|nano|micro|milli))(?i:barns?))"
    r"(?![^\W\d_]|[\s$^{(*}]*[-−⁻][1¹])"
)
_CROSS_SECTION = re.compile(r"x[-_ ]?s|cross|sigma|σ", re.IGNORECASE)
_UNCERTAINTY = re.compile(r"err|unc|delta|δ|%|±|(?<![a-z])(up|down)(?![a-z])", re.IGNORECASE)
_MASS = re.compile(r"mass|[mgt]ev|^m([\d_( ]|[a-z]?$)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SPACES = re.compile(r"\s+(?![\s\[(/%]|(?:[MGT]eV|in|[afpnuµμ]b)\b)")
_STARTS_WITH_NUMBER = re.compile(r"""[\s|"']*[-+.]?\d""")


class Theory(NamedTuple):
    values: Floats
    unit: str
    warnings: tuple[str, ...]


def cross_sections_at(masses: Floats, source: CrossSections, unit: str | None = None) -> Theory:
    """Interpolate the logarithm of the cross-sections, and convert them to `unit` if it is given.

    A table that names no unit is taken to be in `unit`, or else in pb.
    """
    warnings: tuple[str, ...] = ()
    if isinstance(source, str | os.PathLike):
        table, named = _read_table(source, unit)
        if not (unit := named):
            warnings = (
                f"{origin_of(source)} names no unit, so {_DEFAULT_UNIT} is assumed. "
                "Name it in the heading, as in 'xsec [fb]', or with --unit.",
            )
    else:
        table = dict(source)
    known, values = np.array(sorted(table.items()), dtype=float).reshape(-1, 2).T
    if not (len(known) and np.isfinite([known, values]).all() and (values > 0).all()):
        raise HistlikeError("The cross-sections must be finite and positive, one for each mass.")
    if masses.min() < known[0] or masses.max() > known[-1]:
        raise HistlikeError(
            f"The cross-sections run from a mass of {known[0]:g} to {known[-1]:g}, and the points "
            f"from {masses.min():g} to {masses.max():g}. Give some that cover the points, "
            "with the mass in the first column."
        )
    interpolated = read_only(np.exp(np.interp(masses, known, np.log(values))))
    return Theory(interpolated, unit or _DEFAULT_UNIT, warnings)


def _read_table(path: FilePath, unit: str | None) -> tuple[dict[float, float], str | None]:
    """Return the cross-sections by mass, and their unit: `unit`, or the first that is named."""
    origin, lines = origin_of(path), read_text(path).splitlines()
    rows = {n: text for n, line in enumerate(lines) if any(_cells(text := without_comment(line)))}
    if (first := _first_row(rows)) is None:
        raise HistlikeError(f"No line of {origin} has a mass and then a cross-section.")
    width = len(_cells(rows[first]))
    columns, stated = _read_headings(lines[:first], width, unit, origin)
    table: dict[float, float] = {}
    for number, text in rows.items():
        if number < first:
            continue
        cells, place = _cells(text), f"Line {number + 1} of {origin}"
        # A decimal comma or a separator of thousands splits a number, and so adds a cell.
        found = _read_row(cells, *columns) if len(cells) == width or ";" in text else None
        if found is None:
            raise HistlikeError(
                f"{place} is {text.strip()[:60]!r}. Give a mass and a cross-section, with decimal "
                "points, as in '500, 0.046', and the same columns in every line."
            )
        mass, value, own = found
        if mass in table:
            raise HistlikeError(f"{place} repeats the mass {mass:g}. Keep one.")
        unit = unit or own or stated
        table[mass] = value * _conversion(own or stated, unit)
    return table, unit


def _first_row(rows: Mapping[int, str]) -> int | None:
    """Return where the numbers start. A title such as "13 TeV" may stand above their heading."""
    groups = groupby(rows, key=lambda number: bool(_STARTS_WITH_NUMBER.match(rows[number])))
    runs = [list(run) for is_numeric, run in groups if is_numeric]
    readable = (run for run in runs if any(_read_row(_cells(rows[n]), 0, 1) for n in run))
    return next(readable, runs[0])[0] if runs else None


def _cells(line: str) -> list[str]:
    """Split a line at the first of these separators that it has, or else at spaces.

    >>> _cells("m [GeV]  xsec [fb]  error"), _cells('500;"4,6 fb";')
    (['m [GeV]', 'xsec [fb]', 'error'], ['500', '4,6 fb', ''])
    """
    line = line.strip().strip("|")
    separator = next((each for each in ";|\t," if each in line), None)
    if separator is None:  # A unit stays with the word before it.
        cells = _SPACES.split(line)
    else:
        cells = re.split("\t+", line) if separator == "\t" else line.split(separator)
    return [cell.strip().strip("\"'").strip() for cell in cells]


def _read_row(
    cells: Sequence[str], of_mass: int, column: int
) -> tuple[float, float, str | None] | None:
    """Return the mass, the cross-section and any unit in a row, or None if it is malformed."""
    if len(cells) <= max(of_mass, column):
        return None
    mass = cells[of_mass].removesuffix("GeV").strip()
    value = _UNIT.sub("", re.split(r"±|\+/?-", cells[column])[0]).strip()
    if not (_NUMBER.fullmatch(mass) and _NUMBER.fullmatch(value)):
        return None
    return float(mass), float(value), next(iter(_units(" ".join(cells[column:]))), None)


def _read_headings(
    lines: Sequence[str], width: int, unit: str | None, origin: str
) -> tuple[tuple[int, int], str | None]:
    """Return the columns of mass and cross-section, and the unit that the lines above name."""
    split = [_cells(line.lstrip("# \t")) for line in lines]
    headings = next((c for c in reversed(split) if len(c) == width > 1 and not _is_prose(c)), None)
    if headings is None:
        if lines and "," in lines[-1] and "#" not in lines[-1] and 1 < len(split[-1]) < width:
            raise HistlikeError(
                f"The rows of {origin} have more columns than the heading {lines[-1][:60]!r}. "
                "Write numbers with decimal points, and give each column a heading."
            )
        columns, units = (0, 1), _units("\n".join(lines))
    else:
        columns = _columns(headings, origin)
        titles = (line for line, cells in zip(lines, split, strict=True) if cells is not headings)
        units = _units(headings[columns[1]]) or _units("\n".join([*titles, *headings[1:]]))
    if len(units) > 1 and unit not in units:
        raise HistlikeError(
            f"The headings of {origin} name the units {listing(units)}. Say which one the "
            "cross-sections are in, with --unit, or unit= in Python."
        )
    return columns, unit if len(units) > 1 else next(iter(units), None)


def _is_prose(cells: Sequence[str]) -> bool:
    """Tell whether a line is a remark such as "in fb, at NLO". The heading "mb" may be a mass."""
    return _units(cells[0]) not in ([], ["mb"]) and not any(map(_MASS.search, cells[1:]))


def _columns(headings: Sequence[str], origin: str) -> tuple[int, int]:
    """Return the first columns headed as mass and as cross-section, or else the first two."""
    plain = {i: text for i, text in enumerate(headings) if not _UNCERTAINTY.search(text)}
    values = [i for i, text in plain.items() if _CROSS_SECTION.search(text) or _units(text)]
    if _units(headings[0]) == ["mb"] and not _CROSS_SECTION.search(headings[0]):
        values = [i for i in values if i > 0]
    others = [i for i in plain if i not in values]
    mass = next((i for i in others if _MASS.search(headings[i])), min(others, default=0))
    if values := [i for i in values if i != mass]:
        return mass, values[0]
    if mass > 0 or (len(headings) > 2 and _MASS.search(headings[1])):
        raise HistlikeError(
            f"Cannot tell which of the columns {listing(headings)} of {origin} holds the "
            "cross-sections. Head it 'xsec'."
        )
    return 0, 1


def _units(text: str) -> list[str]:
    """Return the units of cross-section that a text names, each once.

    >>> _units("139 fb^-1, 36/fb: xsec_fb, sigma/pb, in Femtobarns")
    ['fb', 'pb']
    """
    prefixes = (match[match.lastgroup or 0].lower() for match in _UNIT.finditer(text))
    return list(dict.fromkeys(_PREFIXES.get(each, each[0]) + "b" for each in prefixes))


def _conversion(stated: str | None, wanted: str | None) -> float:
    """Return the factor from a table's unit to the one wanted, which may be any label."""
    targets = _units(wanted or "")
    if stated is None or stated == wanted:
        return 1.0
    if len(targets) != 1:
        raise HistlikeError(
            f"The cross-sections are in {stated}, which cannot be converted to {wanted!r}. "
            f"Leave out the unit, or give one of {listing(_IN_BARNS, len(_IN_BARNS))}."
        )
    return _IN_BARNS[stated] / _IN_BARNS[targets[0]]
