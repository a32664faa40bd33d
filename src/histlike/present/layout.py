"""Figures laid out in inches, and the labels, rows and legends that the plots share.

Sizes follow from the number of rows and the length of names, so that nothing is squeezed. This
is also faster than matplotlib's layout engines, which draw a figure twice.
"""

import math
import re
import textwrap
from collections.abc import Sequence, Sized
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from matplotlib.axes import Axes

from histlike._util.errors import HistlikeError
from histlike.present import experiment
from histlike.present.plotting import GREY, Figure
from histlike.present.text import label, literal, widest
from histlike.workspace.presentation import Presentation, Style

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
_LINE = 0.195  # of a legend
_PAD = 0.2  # between the frame and what is written inside it
_NARROWEST_LABEL = 4.2


class Sheet:
    """A figure with a title, a body of `width` by `height` inches, and a footnote.

    The experiment's label stands above the body. If that is `framed`, its first axes are a frame
    at its very top, and carry the label in the place that the experiment is used to.
    """

    def __init__(
        self,
        width: float,
        height: float,
        presentation: Presentation,
        *,
        note: str,
        framed: bool = False,
    ) -> None:
        title, style = presentation.title, presentation.style
        lines = _wrapped(note, width - 2 * _EDGE) if note and not style.paper else []
        self._style, self._framed = style, framed
        is_above = experiment.has_label(style) and not (framed and experiment.goes_inside(style))
        self._head = (0.34 if title else 0.05) + experiment.HEIGHT_ABOVE * is_above
        self.width, self._height = width, self._head + height + _NOTE_LINE * len(lines) + 0.1
        self.figure = Figure(figsize=(width, self._height))
        if title:
            top = -0.22 - experiment.HEIGHT_ABOVE * is_above
            self.text(_EDGE, top, label(title, max_length=int(10 * width)), size=12, weight="bold")
        if lines:
            self.text(_EDGE, height, "\n".join(map(literal, lines)), size=_NOTE_SIZE, color=GREY)

    def axes(self, left: float, top: float, width: float, height: float, **options: Any) -> Axes:
        """Add axes, placed in inches from the top left corner of the body."""
        x, y = self.point(left, top + height)
        axes = self.figure.add_axes((x, y, width / self.width, height / self._height), **options)
        if len(self.figure.axes) == 1 and experiment.has_label(self._style):
            self._label(axes, left)
        return axes

    def _label(self, axes: Axes, left: float) -> None:
        if not self._framed:
            x, y = self.point(
                left if left < 1 and self.width > left + _NARROWEST_LABEL else _EDGE, 0.1
            )
            size = 1 - x - 2 * _EDGE / self.width, 0.1 / self._height
            axes = axes.inset_axes((x, y, *size), transform=self.figure.transFigure)
            axes.set_axis_off()
        inside = self._framed and experiment.goes_inside(self._style)
        experiment.draw_label(axes, self._style, inside=inside)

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


class Top(NamedTuple):
    """The layout of the top of a frame: the experiment's label, lines of text and the legend."""

    lines: Sequence[str]
    entries: Sequence[Entry]
    height: float  # in inches, as the rest
    lines_top: float
    legend_corner: tuple[float, float]
    columns: int

    def draw(self, sheet: Sheet, left: float, top: float) -> None:
        """Write the lines and the legend in the frame that has this top left corner."""
        for number, line in enumerate(self.lines):
            sheet.text(left + _PAD, top + self.lines_top + number * _LINE, line, size=10.5)
        x, y = self.legend_corner
        sheet.legend(left + x, top + y, self.entries, self.columns)


def top_of_frame(style: Style, lines: Sequence[str], entries: Sequence[Entry], width: float) -> Top:
    """Put the legend beside the label and the lines, or below them if that takes less height."""
    label_width, label_height = experiment.size_inside(style)
    lines_top = 0.15 + label_height
    bottom, taken = lines_top + _LINE * len(lines), max(label_width, widest(lines, 10.5))
    columns, height = legend_shape(entries, width - 2 * _PAD)
    below = Top(lines, entries, bottom + height, lines_top, (_PAD, bottom + 0.02), columns)
    spare = width - 2 * _PAD - taken - 0.15
    if not taken or _legend_width(entries, 1) > spare:
        return below
    columns, height = legend_shape(entries, spare)
    corner = width - _PAD - _legend_width(entries, columns), 0.17
    beside = Top(lines, entries, max(bottom + 0.05, 0.15 + height), lines_top, corner, columns)
    return beside if beside.height <= below.height + _LINE else below


def legend_shape(entries: Sequence[Entry], width: float) -> tuple[int, float]:
    """Return the most columns that fit in a width, and the height that the legend then has."""
    count = len(entries)
    choices = sorted({math.ceil(count / rows) for rows in range(1, count + 1)})
    columns = max(takewhile(lambda n: _legend_width(entries, n) <= width, choices), default=1)
    return columns, _LINE * math.ceil(count / columns) + 0.1


def _legend_width(entries: Sequence[Entry], columns: int) -> float:
    parts = np.array_split(np.arange(len(entries)), columns)  # as matplotlib fills them
    return sum(widest((entries[i][1] for i in part), 10) + 0.48 for part in parts) - 0.17


def _wrapped(note: str, width: float) -> list[str]:
    per_line = int(len(note) * width / widest([literal(note)], _NOTE_SIZE))
    while True:
        lines = textwrap.wrap(note, per_line := int(0.97 * per_line))
        if widest(map(literal, lines), _NOTE_SIZE) < 0.97 * width:
            return lines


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
    """Set the y range to show `low` to `high`, and leave its top fraction `room` empty.

    The experiment's label gets room of its own.
    """
    room += experiment.share_of(axes)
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


def align_y_titles(*panels: Axes) -> None:
    """Put the y titles of panels in one line, just beside the widest of their ticks' labels."""
    texts = []
    for axes in panels:
        ticks, (low, high) = list(axes.get_yticks()), axes.get_ylim()
        pairs = zip(ticks, axes.yaxis.get_major_formatter().format_ticks(ticks), strict=True)
        texts += [text for tick, text in pairs if low <= tick <= high]
    distance = (widest(texts) + 0.13) * panels[0].figure.dpi
    for axes in panels:
        axes.yaxis.set_label_coords(-distance / axes.bbox.width, 1)


def single_panel(presentation: Presentation, note: str) -> tuple[Figure, Axes]:
    sheet = Sheet(6.2, 4.75, presentation, note=note, framed=True)
    return sheet.figure, sheet.axes(0.95, 0.1, 5.0, 4.05)


def legend(axes: Axes, entries: list[Entry], columns: int) -> None:
    """Draw a legend in the top right corner, below the experiment's label."""
    handles, names = zip(*entries, strict=True)
    corner: dict[str, Any] = {
        "loc": "upper right",
        "bbox_to_anchor": (1, 1 - experiment.share_of(axes)),
    }
    axes.legend(handles, names, borderaxespad=1.1, ncols=columns, **corner, **LEGEND)
