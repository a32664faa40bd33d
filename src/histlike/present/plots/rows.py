"""Axes with a named row for each entry."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

NAME_SIZE = 9.5


def name_rows(axes: Axes, names: Sequence[str], *, shaded: bool = False) -> None:
    """Name the rows from the top down. Plain text is drawn far sooner than ticks."""
    axes.set(ylim=(max(len(names), 1) - 0.4, -0.6), yticks=[])
    for row, name in enumerate(names):
        row_text(axes, row, name, -1, size=NAME_SIZE)
    if shaded:
        odd = range(1, len(names), 2)
        bands = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in odd]
        shade = PolyCollection(bands, color="#f0f0f0", lw=0, transform=axes.get_yaxis_transform())
        axes.add_collection(shade, autolim=False).set_zorder(0)


def row_text(axes: Axes, row: int, text: str, side: int, size: float, color: str = "black") -> None:
    x, align = (1.015, "left") if side > 0 else (-0.015, "right")
    place = axes.get_yaxis_transform()
    axes.text(x, row, text, transform=place, ha=align, va="center_baseline", size=size, color=color)
