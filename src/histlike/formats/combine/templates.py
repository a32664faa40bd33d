"""Finding the histograms that a card names, and checking them against its numbers."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing, suggestion
from histlike._util.files import expanded, is_file
from histlike._util.values import counted
from histlike.formats.combine.card import FROM_HISTOGRAM, CardChannel, Column, Entry, Row, Shapes
from histlike.formats.combine.faults import CardError, Findings
from histlike.formats.combine.histograms import HistogramFile, open_histograms, single
from histlike.formats.combine.root_files import Histogram

DEFAULT_MASS = 120.0  # as in `combine`
RESERVED_WORDS = ("PROCESS", "CHANNEL", "SYSTEMATIC", "MASS")

_RATE_TOLERANCE, _OBSERVATION_TOLERANCE = 0.01, 0.005
_MAX_OPEN_FILES = 200
_MAX_HINTS = 6  # Each compares a name with those of a whole folder.
_LARGEST = float(np.finfo(np.float32).max)

Effect = tuple[Row, Entry]


class Templates(NamedTuple):
    """The histograms of one column, as they are in their files."""

    nominal: Floats
    errors: Floats  # of the nominal one
    effects: Sequence[Effect]  # the rows that act as shapes
    up: Floats  # a row for each of those
    down: Floats


class Shelf(ExitStack):
    """Reads the histograms that `shapes` lines name. Files stay open until it exits."""

    def __init__(self, mass: float | None, keywords: Mapping[str, str], findings: Findings) -> None:
        super().__init__()
        self.findings, self.mass = findings, DEFAULT_MASS if mass is None else mass
        self.paths: dict[Path, None] = {}
        self.words_used: set[str] = set()
        self._words = {"MASS": f"{self.mass:.0f}" if self.mass % 1 == 0 else str(self.mass)}
        self._words |= sorted(keywords.items(), key=lambda item: -len(item[0]))
        self._files: dict[tuple[str, tuple[Path, ...]], HistogramFile | CardError] = {}
        self._filled: dict[str, list[str]] = {}  # the parts between each $SYSTEMATIC
        self._n_hints = 0

    def get(self, shapes: Shapes, systematic: str | None = None) -> Histogram | None:
        """Return the nominal histogram, or the contents of a varied one; None if it is absent."""
        file, name = self._names(shapes, systematic)
        if systematic and "$SYSTEMATIC" in shapes.file and not self._found(file, shapes.folders):
            return None
        return self._open(file, shapes).get(name, whole=systematic is None)

    def missing(self, shapes: Shapes, systematic: str | None = None) -> str:
        """Return the start of a message about a histogram that `get` does not find."""
        file, name = self._names(shapes, systematic)
        found, hint = self._open(file, shapes), self._hint(shapes.nominal, name)
        if not hint and self._n_hints < _MAX_HINTS:
            hint, self._n_hints = suggestion(name, found.names_near(name)), self._n_hints + 1
        return f"there is no histogram {name!r} in {file}.{hint}"

    def _names(self, shapes: Shapes, systematic: str | None) -> tuple[str, str]:
        name = shapes.varied or "" if systematic else shapes.nominal
        return self._fill(shapes.file, systematic or ""), self._fill(name, systematic or "")

    def _fill(self, pattern: str, systematic: str) -> str:
        """Return a pattern with the systematic, the mass and the keywords filled in."""
        if pattern not in self._filled:
            parts = pattern.split("$SYSTEMATIC")
            for word, value in self._words.items():
                self.words_used |= {word for part in parts if f"${word}" in part}
                parts = [part.replace(f"${word}", value) for part in parts]
            self._filled[pattern] = parts
        return systematic.join(self._filled[pattern])

    def _hint(self, pattern: str, name: str) -> str:
        """Return advice on the words that went into the name of something that is missing."""
        if word := re.search(r"\$([A-Z]+|[A-Za-z]+)", name):
            return f" Give a value for {word[0]}, as with --keyword-value {word[1]}=VALUE."
        uses_mass = "$MASS" in pattern
        return f" $MASS is {self._words['MASS']}, and --mass changes it." if uses_mass else ""

    def _found(self, file: str, folders: Sequence[Path]) -> list[Path]:
        return [path for folder in folders if is_file(path := folder / expanded(file))]

    def _open(self, file: str, shapes: Shapes) -> HistogramFile:
        folders = shapes.folders
        if (file, folders) not in self._files:
            if len(self._files) >= _MAX_OPEN_FILES:
                self.close()
                self._files.clear()
            try:
                self._files[file, folders] = open_histograms(self._path(file, shapes), self)
            except CardError as error:
                self._files[file, folders] = error
        if isinstance(found := self._files[file, folders], CardError):
            raise CardError(*found.args)
        return found

    def _path(self, file: str, shapes: Shapes) -> Path:
        folders = shapes.folders
        if not (found := self._found(file, folders)):
            where = dict.fromkeys(os.path.abspath(folder) for folder in folders)  # noqa: PTH100
            hint = self._hint(shapes.file, file)
            raise CardError(
                f"there is no file {file} in {' or '.join(where)}.{hint} Put it there, or "
                "correct the path."
            )
        if not found[0].samefile(found[-1]):
            template = "Both the working directory and the card's folder have a file {}. That in "
            first = "the working directory" if folders[0] == Path() else "the card's folder"
            self.findings.warn("two-files", f"{template}{first} is read.", file)
        self.paths[found[0].absolute()] = None
        return found[0]


def read_data(name: str, channel: CardChannel, shelf: Shelf) -> Histogram | None:
    """Return a channel's histogram of data. None means a fault, or that the card has no data."""
    if channel.data is None:
        return None
    with shelf.findings.at(channel.data.place):
        if (found := shelf.get(channel.data)) is None:
            if channel.observed is None:
                return None
            raise CardError(f"{shelf.missing(channel.data)} It is to hold the data of {name!r}.")
        _check_finite(found.contents, f"the data of {name!r}")
        if found.contents.min() < 0:
            raise CardError(f"the data of {name!r} have a negative bin. Give counts of 0 or more.")
        stated, total = channel.observed, float(found.contents.sum())
        allowed = _OBSERVATION_TOLERANCE * stated if stated else _RATE_TOLERANCE
        if stated is not None and stated != FROM_HISTOGRAM and abs(total - stated) > allowed:
            # The sum is not shown, because a side file may blind these counts.
            shelf.findings.fault(
                channel.observation_place,
                f"the observation of {name!r} contradicts its histogram: the two differ by more "
                f"than {_OBSERVATION_TOLERANCE:.1%}. Give the histogram's sum, or -1 to take it.",
            )
        return found._replace(contents=single(found.contents))
    return None


def read_nominal(label: str, shapes: Shapes, shelf: Shelf) -> Histogram:
    """Return the nominal histogram of a column. `label` names the column in messages."""
    if (found := shelf.get(shapes)) is None:
        raise CardError(
            f"{shelf.missing(shapes)} It is to hold {label}. Add it, or remove that column by a "
            "rate of 0."
        )
    _check_finite(found.contents, label)
    return found


def check_rate(label: str, column: Column, total: float) -> float:
    """Return a column's rate, given the sum of its histogram."""
    if column.rate == FROM_HISTOGRAM:
        return total
    if abs(total - column.rate) > _RATE_TOLERANCE * max(1, column.rate):
        raise CardError(
            f"the rate of {label} is {column.rate:g}, but its histogram sums to {total:g}. Give "
            "that sum, or -1 to take it. A rateParam can scale the process."
        )
    return column.rate


def read_templates(
    label: str, shapes: Shapes, nominal: Histogram, effects: Sequence[Effect], shelf: Shelf
) -> Templates:
    """Return a column's histograms. A `shape?` row without histograms is left out of them."""
    acting, pairs = [], []
    for row, entry in effects:
        try:
            if row.is_shape and (pair := _read_pair(label, shapes, nominal, row, entry, shelf)):
                acting.append((row, entry))
                pairs += pair
        except _LineError as error:
            shelf.findings.fault(shapes.place, str(error))
        except CardError as error:
            shelf.findings.fault(row.place, str(error))
    varied = np.array(pairs, dtype=float).reshape(len(acting), 2, len(nominal.contents))
    for index in np.flatnonzero(~(np.abs(varied) <= _LARGEST).all(axis=(1, 2))):
        with shelf.findings.at(acting[index][0].place):
            _check_finite(varied[index], f"{acting[index][0].name!r} for {label}")
    variances = nominal.contents if nominal.variances is None else nominal.variances
    errors = np.sqrt(np.abs(variances))
    return Templates(nominal.contents, errors, acting, varied[:, 0], varied[:, 1])


class _LineError(CardError):
    """A fault of the `shapes` line, and not of the row that meets it."""


def _read_pair(
    label: str, shapes: Shapes, nominal: Histogram, row: Row, entry: Entry, shelf: Shelf
) -> list[Floats] | None:
    is_optional, pair = row.type.endswith("?"), list[Floats]()
    if shapes.varied is None:
        if is_optional:
            return None
        raise _LineError(
            "this line does not name the histograms of systematics, which the shape rows need. "
            "Add their pattern, such as $PROCESS_$SYSTEMATIC."
        )
    found = {side: shelf.get(shapes, entry.stem + side) for side in ("Up", "Down")}
    if is_optional and found["Up"] is None:
        return None
    for side, histogram in found.items():
        if histogram is None:
            shelf.findings.fault(
                row.place,
                f"{shelf.missing(shapes, entry.stem + side)} The row {row.name!r} needs it for "
                f"{label}. Add it, or put - in that column.",
            )
        elif len(histogram.contents) != len(nominal.contents):
            raise CardError(
                f"{entry.stem}{side} for {label} has {counted(len(histogram.contents), 'bin')}, "
                f"and the nominal histogram {len(nominal.contents)}. Bin them alike."
            )
        else:
            pair.append(histogram.contents)
    if entry.down is not None:
        raise CardError(
            f"the entry of {row.name!r} for {label} is a pair, but its histograms exist. Give "
            "their scale, such as 1, or make the row an lnN."
        )
    return pair if len(pair) == len(found) else None


def _check_finite(contents: Floats, label: str) -> None:
    if not (np.abs(contents) <= _LARGEST).all():
        raise CardError(f"a histogram of {label} has a bin that is NaN or infinite. Correct it.")


def check_sizes(name: str, sizes: Mapping[str, int]) -> None:
    """Raise a `CardError` unless all the histograms of a channel have one number of bins."""
    if len(set(sizes.values())) > 1:
        kinds = (
            f"{size} in {listing([p for p in sizes if sizes[p] == size], most=3)}"
            for size in dict.fromkeys(sizes.values())
        )
        raise CardError(
            f"the histograms of the channel {name!r} differ in their number of bins: "
            f"{'; '.join(kinds)}. Bin them alike."
        )
