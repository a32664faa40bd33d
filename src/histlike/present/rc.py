"""The rcParams of histlike's figures, which only the thread that draws one can see."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Any

import matplotlib
from matplotlib.font_manager import findSystemFonts, fontManager

# Petroff's ten colours (arXiv:2107.02270), which readers with any colour vision can tell apart.
PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
FONT_SIZE = 11

_FONT = "TeX Gyre Heros"  # mplhep's Helvetica
_STYLE: dict[str, Any] = {
    "axes.prop_cycle": f"cycler('color', {list(PALETTE)})",
    "font.family": [_FONT, "DejaVu Sans"],  # the second has the symbols that the first lacks
    "font.size": FONT_SIZE,
    "mathtext.fontset": "custom",
    **{f"mathtext.{face}": _FONT for face in ("rm", "sf", "tt", "cal")},
    "mathtext.it": f"{_FONT}:italic",
    "mathtext.bf": f"{_FONT}:bold",
    "mathtext.bfit": f"{_FONT}:italic:bold",
    "axes.axisbelow": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.labelpad": 5,
    "axes.labelsize": "large",
    "axes.linewidth": 1,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.xmargin": 0,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
    "xtick.top": True,
    "ytick.right": True,
    **{f"{axis}tick.direction": "in" for axis in "xy"},
    **{f"{axis}tick.major.size": 7 for axis in "xy"},
    **{f"{axis}tick.minor.size": 3.5 for axis in "xy"},
    **{f"{axis}tick.minor.visible": True for axis in "xy"},
    "svg.hashsalt": "histlike",  # so that the same figure gives the same file
}
# matplotlib's parser of formulas is shared between threads, and so one thread draws at a time.
_DRAWING = threading.RLock()
_ACTIVE: ContextVar[Mapping[str, Any]] = ContextVar("rcParams")
_MATHTEXT_LOG = logging.getLogger("matplotlib.mathtext")


def _is_wanted(record: logging.LogRecord) -> bool:
    """matplotlib 3.11 logs that the font lacks a larger root sign, which it does not need."""
    return "radicalbig" not in record.getMessage()


@cache
def _settings() -> dict[str, Any]:
    for font in findSystemFonts(str(files("mplhep_data") / "fonts" / "texgyreheros")):
        fontManager.addfont(font)
    layers = matplotlib.rcParamsDefault, matplotlib.RcParams(_STYLE)
    return {key: each[key] for each in layers for key in each if key != "backend"}


class _InHouseStyle(matplotlib.RcParams):
    """rcParams that a thread within `house_style` reads as histlike's, and others as they are."""

    def __getitem__(self, key: Any) -> Any:
        settings = _ACTIVE.get({}) if self is matplotlib.rcParams else {}  # and not a copy
        return settings[key] if key in settings else super().__getitem__(key)


@contextmanager
def house_style(changes: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Make matplotlib read histlike's rcParams, with these `changes`, in this thread alone.

    `matplotlib.rc_context` writes to the global rcParams, where every thread sees the change and
    may restore the wrong values. Here no value is written. Meanwhile rcParams is of a subclass.
    """
    with _DRAWING, ExitStack() as undo:
        if (outer := _ACTIVE.get(None)) is None:
            outer = _settings()
            undo.callback(setattr, matplotlib.rcParams, "__class__", type(matplotlib.rcParams))
            undo.callback(_MATHTEXT_LOG.removeFilter, _is_wanted)
            matplotlib.rcParams.__class__ = _InHouseStyle
            _MATHTEXT_LOG.addFilter(_is_wanted)
        undo.callback(_ACTIVE.reset, _ACTIVE.set({**outer, **(changes or {})}))
        yield
