"""`histlike.plot`, and the style of its figures. It uses neither pyplot nor users' rcParams."""

import inspect
import io
import re
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.figure
import matplotlib.style
import mplhep
from matplotlib.backend_bases import RendererBase

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.files import FilePath, expanded, write_atomically
from histlike._util.result import Result
from histlike.present.registry import plot_function
from histlike.present.table import printable
from histlike.workspace.presentation import MathLabel, Presentation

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
    """Return a context manager that applies histlike's rcParams."""
    return matplotlib.style.context(_STYLE, after_reset=True)


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that is always drawn in histlike's style, and displays in a notebook."""

    def draw(self, renderer: RendererBase) -> None:
        # matplotlib creates ticks and mathtext at this point, from the current rcParams.
        fonttype = matplotlib.rcParams["svg.fonttype"]
        with house_style():
            matplotlib.rcParams["svg.fonttype"] = fonttype
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return image(self, "png", dpi=100)


def literal(text: str) -> str:
    r"""Escape a user's text, so that matplotlib does not read it as mathtext.

    >>> print(literal("$x_1$ at 5%"))
    \$x_1\$ at 5%
    """
    return printable(re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)).replace("$", r"\$")


def image(
    figure: matplotlib.figure.Figure, form: str, *, dpi: float = 150, outlines: bool = True
) -> bytes:
    """Return the bytes of a figure's image. Without `outlines`, SVG keeps text as text."""
    buffer = io.BytesIO()
    with house_style():
        matplotlib.rcParams["svg.fonttype"] = "path" if outlines else "none"
        figure.savefig(buffer, format=form, dpi=dpi, metadata=_UNDATED.get(form))
    return buffer.getvalue()


def image_format(file: FilePath) -> str:
    """Return the image format for a file's suffix, or raise if it is not supported."""
    form = Path(file).suffix.lower().lstrip(".")
    if form not in ("pdf", "png", "svg"):
        raise HistlikeError(f"Cannot save a plot as {file}. End its name in .pdf, .png or .svg.")
    return form


def _naming_the_data(presentation: Presentation, result: Result) -> Presentation:
    """Say in the title if the data are not the observed, as a figure travels without its result."""
    if (pseudo_data := getattr(result, "pseudo_data", None)) is None:
        return presentation
    if not (title := presentation.title):
        return replace(presentation, title=pseudo_data.label.capitalize())
    words = f" ({pseudo_data.label})"
    return replace(
        presentation,
        title=MathLabel(title + words, title.math + words)
        if isinstance(title, MathLabel)
        else title + words,
    )


@checked
def plot(result: Result, file: FilePath | None = None, **options: Any) -> Figure:
    """Return a result as a matplotlib figure, and save it if `file` is given.

    The file's suffix chooses the format: .pdf, .png or .svg. Which options apply depends on the
    result; docs/plots.md has their defaults.

    - `presentation`: labels, colours and binning, in place of those of the model's side file.
    - `top`: how many entries to draw (impacts, pulls, correlations, templates), or None for all.
    - `per_bin`: whether to draw per-bin parameters (pulls).
    - `channel`, `sample`: names or patterns to draw (yields has `channel`, templates both).
    - `summary`, `prefit`: one bin per channel, and the yields before the fit (yields).
    - `residuals`: the data less the background, in place of pulls (yields of shapes).
    - `show`: "differences" for the significances of the regions outside the fit, or "sources" for
      the uncertainty by source (yields).
    - `log`: a logarithmic y axis (yields, cls_scan, limit, unfold).
    - `normalised`: draw only the normalised spectrum, or if False the absolute one (unfold).
    - `x`, `y`: the axes (grid, look_elsewhere).
    - `x_label`, `y_label`: their titles (also exclusion and limit_curve).
    - `limit_map`: colour the plane by the upper limit (exclusion).
    """
    if file is not None:
        image_format(file)
    draw = plot_function(result)
    known = inspect.getfullargspec(draw).kwonlyargs
    for name in options:
        if name not in known:
            hint = suggestion(name, known) or f" Its options are: {listing(known) or 'none'}."
            raise HistlikeError(
                f"The plot of a {type(result).__name__} has no option {name!r}.{hint}"
            )
    if "presentation" in known:
        presentation = options.get("presentation", getattr(result, "presentation", Presentation()))
        options["presentation"] = _naming_the_data(presentation, result)
    with house_style():
        figure = draw(result, **options)
    if file is not None:
        write_atomically(expanded(file), image(figure, image_format(file)))
    return figure
