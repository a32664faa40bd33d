"""Figures in the house style, made without pyplot and without changing anyone's settings."""

import io
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.figure
import matplotlib.style
import mplhep
from matplotlib.backend_bases import RendererBase

from histlike._util.files import FilePath, expanded, write_atomically
from histlike.present.formats import image_format, printable

# Petroff's ten colours (arXiv:2107.02270), which readers with any colour vision can tell apart.
PALETTE: tuple[str, ...] = tuple(mplhep.styles.atlas.color_sequence1)
GREEN, YELLOW = "#4cb85c", "#ffdf55"  # the 1σ and 2σ bands
GREY = "#555555"
FONT_SIZE = 11

_FONT = "TeX Gyre Heros"  # mplhep's Helvetica
_STYLE: dict[str, Any] = {
    **mplhep.style.ATLAS,
    "axes.prop_cycle": f"cycler('color', {list(PALETTE)})",
    "font.family": [_FONT, "DejaVu Sans"],  # the second has the symbols that the first lacks
    "font.size": FONT_SIZE,
    "mathtext.fontset": "custom",
    "mathtext.default": "it",
    **{f"mathtext.{face}": _FONT for face in ("rm", "sf", "tt", "cal")},
    "mathtext.it": f"{_FONT}:italic",
    "mathtext.bf": f"{_FONT}:bold",
    "mathtext.bfit": f"{_FONT}:italic:bold",
    "axes.autolimit_mode": "data",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.labelpad": 5,
    "axes.labelsize": "large",
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.unicode_minus": True,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    **{f"{axis}tick.labelsize": "medium" for axis in "xy"},
    **{f"{axis}tick.major.size": 7 for axis in "xy"},
    **{f"{axis}tick.minor.size": 3.5 for axis in "xy"},
    "savefig.bbox": None,
    "savefig.dpi": 150,
    "savefig.transparent": False,
    "svg.hashsalt": "histlike",  # so that the same figure gives the same file
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def house_style() -> AbstractContextManager[None]:
    """Return the context in which to build a figure. `histlike.plot` enters it for each plot."""
    return matplotlib.style.context(_STYLE, after_reset=True)


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that keeps its look whenever it is drawn, and shows in a notebook."""

    def draw(self, renderer: RendererBase) -> None:
        # Ticks and formulas are made only now, from the settings then in force.
        fonttype = matplotlib.rcParams["svg.fonttype"]
        with house_style():
            matplotlib.rcParams["svg.fonttype"] = fonttype
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return image(self, "png", dpi=100)


def new_figure(width: float = 6.4, height: float = 4.8) -> Figure:
    """Return an empty figure, sized in inches, that makes room for its own labels."""
    return Figure(figsize=(width, height), layout="constrained")


def literal(text: str) -> str:
    r"""Return what makes matplotlib draw a user's text as it is, and never as a formula.

    >>> print(literal("$x_1$ at 5%"))
    \$x_1\$ at 5%
    """
    return printable(re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)).replace("$", r"\$")


def image(
    figure: matplotlib.figure.Figure, form: str, *, dpi: float = 150, outlines: bool = True
) -> bytes:
    """Return a figure as the content of a file. Without `outlines`, SVG keeps text as text."""
    buffer = io.BytesIO()
    with house_style():
        matplotlib.rcParams["svg.fonttype"] = "path" if outlines else "none"
        figure.savefig(buffer, format=form, dpi=dpi, metadata=_UNDATED.get(form))
    return buffer.getvalue()


def save(figure: matplotlib.figure.Figure, file: FilePath) -> None:
    """Write a figure, atomically, in the format that the file's suffix names."""
    write_atomically(expanded(file), image(figure, image_format(file)))
