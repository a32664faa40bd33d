"""The types of rows, and the entries that each type takes."""

import re

from histlike._util.errors import suggestion
from histlike.formats.combine.card import Entry
from histlike.formats.combine.faults import THROUGH_HS3, CardError, number

LOG_NORMAL = ("lnN", "lnU")
LINEAR = ("trG", "unif")  # The entry v gives the factor 1 + vθ.
GAMMA = ("gmN", "gmM")
N_ARGUMENTS = {"gmN": 1, "unif": 2}
# The 2 of shape2 and shapeN2 chooses among implementations, which agree for TH1 histograms.
_SHAPE = re.compile(r"shape(N?(2a?)?|U)\??")
_LARGEST = 1e40
_OTHER_LINES = ("param", "rateParam", "extArg", "flatParam", "group", "autoMCStats", "edit")
_UNSUPPORTED = {
    "discrete": f"chooses among the functions of a RooMultiPdf in a RooWorkspace. {THROUGH_HS3}",
    "dFD": "is a constraint that histlike does not have. Use trG, or unif for a flat one.",
    "dFD2": "is a constraint that histlike does not have. Use trG, or unif for a flat one.",
    "constr": "constrains a formula. Remove the line, convert the card, and add a Gaussian "
    "channel whose one sample has that formula as its normfactor.",
}


def check_type(word: str) -> None:
    """Raise a `CardError` unless the word is the type of a row with entries."""
    if word in _UNSUPPORTED:
        raise CardError(f"the type {word!r} {_UNSUPPORTED[word]}")
    if word not in (*LOG_NORMAL, *LINEAR, *GAMMA) and not _SHAPE.fullmatch(word):
        known = (*LOG_NORMAL, "shape", "shapeN", "shape?", "shapeU", *GAMMA, *LINEAR)
        hint = suggestion(word, (*known, *_OTHER_LINES))
        raise CardError(
            f"{word[:40]!r} is no type of row.{hint} Give one of {', '.join(known)} as the second "
            "word, or start a comment with #."
        )


def parameter_name(word: str) -> str:
    """Return the name of the parameter that a line declares.

    >>> parameter_name("2nd[nofloat]")
    'theta2nd'
    """
    name = word.removesuffix("[nofloat]") or word
    return f"theta{name}" if name[0] in "0123456789" else name


def parse_entry(word: str, row_type: str, stem: str) -> Entry | None:
    """Return an entry of a row, or None if it has no effect."""
    if not word.strip("-"):
        return None
    if "/" not in word:
        value = number(word, "the entry")
        if value < 0 and row_type not in LINEAR:
            example = "the factor at +1σ, such as 0.9" if row_type in LOG_NORMAL else "0 or more"
            raise CardError(f"the entry is {word}. Give {example}.")
        _check_size(word, value or 1)
        has_effect = value != 0 and (value != 1 or row_type != "lnN")
        return Entry(value, None, stem) if has_effect else None
    if row_type not in LOG_NORMAL and not row_type.endswith("?"):
        raise CardError(f"the entry is the pair {word[:40]}. A {row_type} row takes one number.")
    down, up = (number(half, "one side of the entry") for half in word.split("/", 1))
    if min(down, up) <= 0:
        raise CardError(f"the entry is {word}. Give two positive factors, such as 0.9/1.2.")
    _check_size(word, down, up)
    return Entry(up, down, stem)


def _check_size(word: str, *values: float) -> None:
    if not all(1 / _LARGEST <= abs(value) <= _LARGEST for value in values):
        raise CardError(f"the entry is {word[:40]}, whose powers overflow. Give one nearer to 1.")
