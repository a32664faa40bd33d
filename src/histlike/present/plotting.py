"""`histlike.plot`, and its figures. It neither reads nor changes users' rcParams."""

import inspect
import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_type_hints

import matplotlib.figure
import numpy as np
from matplotlib.backend_bases import RendererBase

from histlike._util.arguments import check_argument, checked
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.files import FilePath, expanded, write_atomically
from histlike._util.result import Result
from histlike.present.markup import with_formulas
from histlike.present.names import followed_by
from histlike.present.rc import house_style
from histlike.present.registry import plot_function
from histlike.present.tabulate import presentation_of
from histlike.workspace.presentation import Presentation
from histlike.workspace.side_file import restyled

GREEN, YELLOW = "#4cb85c", "#ffdf55"  # the 1σ and 2σ bands
GREY = "#555555"

_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_CHECKED_LATER = ("published", "show", "top")  # by functions that can say more


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that is always drawn in histlike's style, and displays in a notebook."""

    def draw(self, renderer: RendererBase) -> None:
        # matplotlib creates ticks and mathtext at this point, from the current rcParams.
        with house_style({"svg.fonttype": matplotlib.rcParams["svg.fonttype"]}):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return image(self, "png", dpi=100)


def image(
    figure: matplotlib.figure.Figure, form: str, *, dpi: float = 150, outlines: bool = True
) -> bytes:
    """Return the bytes of a figure's image. Without `outlines`, SVG keeps text as text."""
    buffer = io.BytesIO()
    with house_style({"svg.fonttype": "path" if outlines else "none"}):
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
    return replace(presentation, title=followed_by(title, f" ({pseudo_data.label})"))


def _styled(
    presentation: Presentation, changes: Mapping[str, Any] | None, paper: bool | None
) -> Presentation:
    changes = {**(changes or {}), **({} if paper is None else {"paper": paper})}
    style = restyled(presentation.style, changes) if changes else presentation.style
    title = None if style.paper else presentation.title
    return with_formulas(replace(presentation, style=style, title=title))


@checked
def plot(
    result: Result,
    file: FilePath | None = None,
    *,
    presentation: Presentation | None = None,
    style: Mapping[str, Any] | None = None,
    paper: bool | None = None,
    **options: Any,
) -> Figure:
    """Return a result as a matplotlib figure, and save it if `file` is given.

    The file's suffix chooses the format: .pdf, .png or .svg.

    - `presentation`: labels, colours and binning, in place of those of the model's side file.
    - `style`: any of `experiment`, `status`, `energy` and `luminosity`, over the side file's.
    - `paper`: whether to leave out the title, the footnote and the diagnostic marks.

    Which other options apply depends on the result.

    - `top`: how many entries to draw, or None for all. By default 20 (impacts, correlations),
      900 (pulls), 120 (compare_fits) or 6 (templates).
    - `per_bin`: False leaves out the per-bin parameters (pulls, compare_fits).
    - `channel`, `sample`: names or patterns to draw (yields has `channel`, templates both).
    - `summary`, `prefit`: one bin per channel, and the yields before the fit (yields). The summary
      is the default for more than 12 channels, or if all have one bin.
    - `order`: names or labels of samples, from the top of the stack down (yields).
    - `per_width`: the width of bin to which yields are scaled, or False (yields, templates).
      By default unequal bins are scaled to the narrowest, unless the data are Gaussian.
    - `x_range`, `y_range`, `ratio_range`: the two ends of an axis (yields).
    - `signal_scale`: overlay the pre-fit signal times this factor (yields).
    - `significance`: whether the summary has a panel of significances (yields).
    - `residuals`: the data less the background, in place of pulls (yields of shapes).
    - `show`: "differences" for the significances of the regions outside the fit, or "sources" for
      the uncertainty by source (yields).
    - `log`: a logarithmic y axis (yields, cls_scan, limit, unfold). Yields have one by default
      if they span more than a factor of 50 and pass 30 events.
    - `normalised`: draw only the normalised spectrum, or if False the absolute one (unfold).
    - `x`, `y`: the axes (grid, look_elsewhere).
    - `x_label`, `y_label`: their titles (also exclusion and limit_curve).
    - `x_scale`, `y_scale`, `theory_uncertainty`: as for `exclusion` (grid).
    - `published`: a file or vertices to overlay, or several by label (also limit_curve).
    - `forbidden`, `forbidden_label`: inequalities to shade, and the words along them (grid and
      exclusion). The saved contours are not cut.
    - `limit_map`: colour the plane by the upper limit (exclusion).
    """
    if file is not None:
        image_format(file)
    draw = plot_function(result)
    known = [name for name in inspect.getfullargspec(draw).kwonlyargs if name != "presentation"]
    options = {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in options.items()}
    for name, value in options.items():
        if name not in known:
            every = [*known, "presentation", "style", "paper"]
            hint = suggestion(name, every) or f" Its options are: {listing(every, len(every))}."
            raise HistlikeError(
                f"The plot of a {type(result).__name__} has no option {name!r}.{hint}"
            )
        if name not in _CHECKED_LATER:
            check_argument(name, value, get_type_hints(draw)[name])
    presentation = _styled(presentation or presentation_of(result), style, paper)
    with house_style():
        figure = draw(result, presentation=_naming_the_data(presentation, result), **options)
    if file is not None:
        write_atomically(expanded(file), image(figure, image_format(file)))
    return figure
