"""An unfolded spectrum against predictions, absolute and normalised."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.measure.unfold import STATISTICAL
from histlike.present.layout import Entry, Sheet, align_y_titles, leave_room, legend
from histlike.present.plots.measure import panels
from histlike.present.plotting import Figure
from histlike.present.rc import PALETTE
from histlike.present.text import label
from histlike.workspace.presentation import ChannelStyle, Presentation

_WIDTH = 4.4
_TOTAL_COLOUR, _STATISTICAL_COLOUR = "#dcdcdc", "#b4b4b4"
_STYLES = list(zip([PALETTE[k] for k in (0, 2, 1, 4, 5, 6)], cycle(("-", "--", "-.", ":"))))
_LOG_FROM = 30  # the ratio of the highest bin to the lowest at which the axis is logarithmic
_MAX_RATIO_REACH = 1.5
_NOTE = (
    "Uncertainties are from the Hessian. χ² uses the whole covariance of the data and of the "
    "prediction, and a normalised spectrum has one degree of freedom fewer."
)


def unfold_plot(
    result: hl.UnfoldResult,
    *,
    presentation: Presentation,
    normalised: bool | None = None,
    log: bool | None = None,
) -> Figure:
    spectra = [
        (kind, each)
        for kind, each in result.spectra.items()
        if normalised is None or normalised == (each is result.normalised)
    ]
    if not spectra:
        raise HistlikeError("There is no normalised spectrum to plot. It needs two bins or more.")
    style = presentation.spectrum or ChannelStyle()
    edges: Floats = np.arange(-0.5, len(result.bins)) if result.edges is None else result.edges
    if log is None:
        heights = result.absolute.values / result.widths
        log = bool(heights.min() > 0 and heights.max() > _LOG_FROM * heights.min())
    data = result.observed_as.capitalize() if result.pseudo_data else "Data"
    columns, size = panels.grid_size(len(spectra), _WIDTH, panels.MAIN_HEIGHT)
    sheet = Sheet(*size, presentation, note=_NOTE)
    for (kind, each), corner in zip(spectra, panels.panel_corners(columns, _WIDTH), strict=False):
        main, ratio = panels.panel_pair(sheet, *corner, _WIDTH, panels.MAIN_HEIGHT, edges)
        entries = [
            *_draw_data(main, ratio, edges, each, data),
            *_draw_predictions(main, ratio, edges, each),
        ]
        legend(main, entries, columns=1)
        _set_ranges(main, ratio, each, result.widths, log, len(entries))
        if result.pseudo_data:
            ratio.set_ylabel("Ratio")
        panels.panel_title(main, kind.capitalize(), "", _WIDTH)
        quantity = label(style.label or "Value", 24) if each is result.absolute else "Share"
        main.set_ylabel(quantity + " / bin width" * (result.edges is not None))
        ratio.set_xlabel(label(style.axis or "", 44) if result.edges is not None else "Bin")
        align_y_titles(main, ratio)
        ratio.xaxis.set_major_locator(
            MaxNLocator(6, integer=result.edges is None, steps=[1, 2, 5, 10])
        )
    return sheet.figure


def _divisor(spectrum: hl.Spectrum) -> Floats:
    """Return the measured values for a ratio, or NaN where they are not positive."""
    return np.where(spectrum.values > 0, spectrum.values, np.nan)


def _draw_data(
    main: Axes, ratio: Axes, edges: Floats, spectrum: hl.Spectrum, name: str
) -> Iterator[Entry]:
    values, widths, centres = spectrum.values, np.diff(edges), (edges[1:] + edges[:-1]) / 2
    main.plot(
        centres, values / widths, "o", color="black", zorder=4, ms=min(4.5, 150 / len(values))
    )
    ratio.axhline(1, color="black", lw=0.8, zorder=2)
    yield Line2D([], [], color="black", marker="o", ls=""), name
    for sigmas, colour, words in (
        (spectrum.uncertainties, _TOTAL_COLOUR, "Total uncertainty"),
        (spectrum.uncertainties_from(STATISTICAL), _STATISTICAL_COLOUR, "Statistical"),
    ):
        low, high = values - sigmas, values + sigmas
        main.stairs(high / widths, edges, baseline=low / widths, fill=True, color=colour, lw=0)
        above, below = high / _divisor(spectrum), low / _divisor(spectrum)
        ratio.stairs(above, edges, baseline=below, fill=True, color=colour, lw=0)
        yield Patch(color=colour), words


def _draw_predictions(
    main: Axes, ratio: Axes, edges: Floats, spectrum: hl.Spectrum
) -> Iterator[Entry]:
    for (name, each), (colour, dashes) in zip(spectrum.predictions.items(), cycle(_STYLES)):
        for axes, divisor in (main, np.diff(edges)), (ratio, _divisor(spectrum)):
            values, sigmas = each.values / divisor, each.uncertainties / divisor
            axes.stairs(values, edges, baseline=None, color=colour, ls=dashes, lw=1.5, zorder=3)
            if each.uncertainties.any():
                low, high = values - sigmas, values + sigmas
                axes.stairs(high, edges, baseline=low, fill=True, color=colour, alpha=0.2, lw=0)
        text = f"{label(name, 24)}: χ²/ndof = {each.chi2:.1f}/{each.ndof}, p = {each.p_value:.2g}"
        yield Line2D([], [], color=colour, ls=dashes, lw=1.5), text


def _set_ranges(
    main: Axes, ratio: Axes, spectrum: hl.Spectrum, widths: Floats, log: bool, n_entries: int
) -> None:
    values, sigmas = spectrum.values, spectrum.uncertainties
    drawn = np.array(
        [values - sigmas, values + sigmas, *(p.values for p in spectrum.predictions.values())]
    )
    heights, positive = drawn / widths, (drawn / widths)[drawn > 0]
    room = min(0.07 * n_entries + 0.06, 0.6)
    if log and len(positive):
        main.set_yscale("log")
        leave_room(main, positive.min() / 2, positive.max(), room)
    else:
        leave_room(main, min(1.1 * heights.min(), 0), heights.max(), room)
        main.yaxis.set_major_formatter("{x:g}")  # A common power of ten would cover the title.
    spread = np.nan_to_num(np.abs(drawn / _divisor(spectrum) - 1)).max()
    panels.centre_ratio(ratio, 1, min(1.2 * spread, _MAX_RATIO_REACH) or 1, "Ratio to data")
