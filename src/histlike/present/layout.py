"""Figures laid out in inches, and the labels, rows and legends that the plots share.

Sizes follow from the number of rows and the length of names, so that nothing is squeezed. This
is also faster than matplotlib's layout engines, which draw a figure twice.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from typing import Any, TypeAlias, TypeVar

from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from histlike._util.errors import HistlikeError
from histlike.present.plotting import FONT_SIZE, GREY, Figure, literal
from histlike.workspace.presentation import MathLabel, Presentation

Entry: TypeAlias = tuple[Any, str]  # of a legend: an artist or a tuple of them, and its label
LEGEND: dict[str, Any] = {
    "borderpad": 0,
    "columnspacing": 1.2,
    "handleheight": 0.9,
    "handlelength": 1.7,
    "handletextpad": 0.5,
    "labelspacing": 0.35,
}

_Item = TypeVar("_Item")
_NOTE_SIZE = 8.5
_NOTE_LINE = 0.15
_EDGE = 0.12


class Sheet:
    """A figure with a title, a body of `width` by `height` inches, and a footnote."""

    def __init__(self, width: float, height: float, *, title: str | None, note: str) -> None:
        lines = _wrapped(note, width - 2 * _EDGE)
        self._head = 0.34 if title else 0.05
        self.width, self._height = width, self._head + height + _NOTE_LINE * len(lines) + 0.1
        self.figure = Figure(figsize=(width, self._height))
        if title:
            self.text(
                _EDGE, -0.22, label(title, max_length=int(10 * width)), size=12, weight="bold"
            )
        text = "\n".join(map(literal, lines))
        self.text(_EDGE, height, text, size=_NOTE_SIZE, color=GREY)

    def axes(self, left: float, top: float, width: float, height: float, **options: Any) -> Axes:
        """Add axes, placed in inches from the top left corner of the body."""
        x, y = self.point(left, top + height)
        return self.figure.add_axes((x, y, width / self.width, height / self._height), **options)

    def text(self, left: float, top: float, text: str, **options: Any) -> None:
        self.figure.text(*self.point(left, top), text, va="top", **options)

    def legend(self, left: float, top: float, entries: Sequence[Entry], columns: int = 1) -> None:
        self.figure.legend(
            *zip(*entries, strict=True),
            loc="upper left",
            bbox_to_anchor=self.point(left, top),
            borderaxespad=0,
            ncols=columns,
            **LEGEND,
        )

    def point(self, left: float, top: float) -> tuple[float, float]:
        return left / self.width, 1 - (self._head + top) / self._height


def _wrapped(note: str, width: float) -> list[str]:
    per_line = int(len(note) * width / widest([literal(note)], _NOTE_SIZE))
    while True:
        lines = textwrap.wrap(note, per_line := int(0.97 * per_line))
        if widest(map(literal, lines), _NOTE_SIZE) < 0.97 * width:
            return lines


def label(text: str, max_length: int = 64) -> str:
    """Escape and shorten a user's label. A `MathLabel` is returned as mathtext instead.

    >>> label("a_rather_long_name_for_$1", max_length=12)
    'a_rat…for_\\\\$1'
    """
    if isinstance(text, MathLabel):
        widest([text.math])  # to report invalid mathtext now, rather than when it is drawn
        return text.math
    if len(text) > max_length:
        text = f"{text[: (max_length - 1) // 2]}…{text[-(max_length // 2) :]}"
    return literal(text)


def labels(texts: Sequence[str], max_length: int = 64) -> list[str]:
    """Return `label` of each text. Texts that would become identical are shortened less."""
    short = [label(text, max_length) for text in texts]
    counts = Counter(short)
    return [
        each if counts[each] == 1 else label(text, 3 * max_length)
        for text, each in zip(texts, short, strict=True)
    ]


def widest(texts: Iterable[str], size: float = FONT_SIZE) -> float:
    """Return the width in inches of the widest of some labels."""
    font, width = FontProperties(size=size), 0.0
    # Measuring is slow, so only the likely ones are measured. Capitals are wider.
    likely = sorted(
        set(texts), key=lambda text: (len(text) + sum(map(str.isupper, text)) / 3, text)
    )
    for text in likely[-8:]:
        try:
            extent = text_to_path.get_text_width_height_descent(text, font, is_math_text(text))
        except ValueError as error:
            cause = str(error).strip().splitlines()[-1]
            raise HistlikeError(
                f"Cannot draw the formula {text!r} of the side file: {cause}. "
                "Write it in matplotlib's mathtext, with each backslash doubled in JSON."
            ) from None
        width = max(width, extent[0] / 72)
    return width


def natural_key(name: str) -> str:
    """Return a key that sorts SR2 before SR10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.lower())


def first(entries: Sequence[_Item], top: int | None) -> Sequence[_Item]:
    if top is not None and top < 1:
        raise HistlikeError(f"top is {top}. Give 1 or more, or None for all.")
    return entries[:top]


def truncation_note(shown: Sized, whole: Sized, which: str) -> str:
    """Return " The 5 largest of 20 are shown." for a footnote, or "" if all are shown."""
    return f" The {len(shown)} {which} of {len(whole)} are shown." * (len(shown) < len(whole))


def leave_room(axes: Axes, low: float, high: float, room: float) -> None:
    """Set the y range to show `low` to `high`, and leave its top fraction `room` empty."""
    if axes.get_yscale() == "log":
        axes.set_ylim(low, low * (high / low) ** (1 / (1 - room)))
    else:
        axes.set_ylim(low, low + (high - low) / (1 - room))


def row_text(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """Write text at `x`, a fraction of the axes' width, and `y`, in data coordinates."""
    style = {"va": "center_baseline"} | style
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), **style)


def column_text(axes: Axes, x: float, y: float, text: str, va: str = "top", **style: Any) -> None:
    """Centre text at `x`, in data coordinates, and `y`, a fraction of the axes' height."""
    axes.text(x, y, text, transform=axes.get_xaxis_transform(), ha="center", va=va, **style)


def single_panel(presentation: Presentation, note: str) -> tuple[Figure, Axes]:
    sheet = Sheet(6.2, 4.75, title=presentation.title, note=note)
    return sheet.figure, sheet.axes(0.95, 0.1, 5.0, 4.05)


def legend(axes: Axes, entries: list[Entry], columns: int) -> None:
    handles, names = zip(*entries, strict=True)
    axes.legend(handles, names, loc="upper right", borderaxespad=1.1, ncols=columns, **LEGEND)
