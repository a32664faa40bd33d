"""A table of text and numbers, independent of its output format."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple, Self, TypeAlias


class Number(NamedTuple):
    value: float
    spec: str = ".4g"  # as for `format`

    def __str__(self) -> str:
        text = format(self.value, self.spec) if not math.isnan(self.value) else ""
        return text.lstrip("+-") if text and float(text) == 0 else text


class Estimate(NamedTuple):
    """A value and its uncertainty, rounded to two significant digits of the uncertainty.

    >>> print(Estimate(0.35978, 0.3134), Estimate(1234567.0, 2345.0), sep="; ")
    0.36 ± 0.31; 1234600 ± 2300
    """

    value: float
    uncertainty: float

    def rounded(self) -> tuple[Number, Number]:
        sigma = self.uncertainty
        return by_uncertainty(self.value, sigma), by_uncertainty(sigma, sigma)

    def __str__(self) -> str:
        return "{} ± {}".format(*self.rounded())


def by_uncertainty(value: float, uncertainty: float, sign: str = "") -> Number:
    """Round a value to the second significant digit of an uncertainty."""
    if not (0 < uncertainty < math.inf and math.isfinite(value)):
        return Number(value, f"{sign}.4g")
    place = math.floor(math.log10(float(f"{uncertainty:.2g}"))) - 1
    value = round(value, -place)
    if -6 <= place <= 4 or value == 0:
        return Number(value, f"{sign}.{-place if -6 <= place < 0 else 0}f")
    return Number(value, f"{sign}.{max(math.floor(math.log10(abs(value))) - place, 0)}e")


Cell: TypeAlias = str | Number | Estimate
Kind: TypeAlias = Literal["parameter", "channel", "sample"]


class Heading(str):
    """The title of a column that shares a `group` with its neighbours, as in "SR, pre-fit"."""

    group: str
    own: str

    def __new__(cls, group: str, own: str = "") -> Self:
        heading = super().__new__(cls, f"{group}, {own}")
        heading.group, heading.own = group, own
        return heading


@dataclass(frozen=True, slots=True)
class Table:
    """A titled table. Its strings may come from a user's file, so every format escapes them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""  # the definitions that the numbers follow
    names: Sequence[Kind] = ()  # what the first columns name, for their labels to be shown
    n_keys: int | None = None  # how many columns identify a row, if not the text before a number

    def is_numeric(self, column: int) -> bool:
        return any(not isinstance(row[column], str) for row in self.rows)

    @property
    def own_titles(self) -> list[str]:
        """The header without the groups."""
        return [each.own if isinstance(each, Heading) else each for each in self.header]

    @property
    def groups(self) -> list[tuple[str, list[int]]]:
        """Each group with its columns. Any other column stands alone, in the group ""."""
        runs = groupby(range(len(self.header)), lambda i: getattr(self.header[i], "group", i))
        return [(key if isinstance(key, str) else "", list(columns)) for key, columns in runs]

    def lengths(self) -> list[int]:
        """Return the most characters in each column, with its share of its group's title."""
        shares = (len(group) // len(columns) for group, columns in self.groups for _ in columns)
        columns = zip(self.own_titles, *self.rows, strict=True)
        return [
            max(n, *(len(str(cell)) for cell in own))
            for n, own in zip(shares, columns, strict=True)
        ]

    def split(self, lengths: Sequence[int], width: int) -> Iterator["Table"]:
        """Yield tables of at most `width` characters. Each repeats the columns that name a row."""
        keys = [*range(max(self.n_keys or 1, len(self.names)))]
        parts = [[*keys]]
        for _, columns in self.groups[len(keys) :]:
            if parts[-1] != keys and sum(lengths[i] + 2 for i in (*parts[-1], *columns)) > width:
                parts.append([*keys])
            parts[-1] += columns
        for part in parts:
            rows = [[row[i] for i in part] for row in self.rows]
            yield replace(self, header=[self.header[i] for i in part], rows=rows)


def of_columns(title: str, columns: Mapping[str, Iterable[float]], caption: str = "") -> Table:
    rows = [[Number(value) for value in row] for row in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, caption, n_keys=1)


def with_signs(numbers: object) -> str:
    """Format numbers with a typographic minus sign and infinity sign.

    >>> with_signs(Estimate(-1.5, math.inf))
    '−1.5 ± ∞'
    """
    return str(numbers).replace("-", "−").replace("inf", "∞")


def printable(text: str) -> str:
    """Replace line breaks and terminal control codes by their backslash escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
