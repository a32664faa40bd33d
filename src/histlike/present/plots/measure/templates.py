"""The plot of one systematic's templates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.measure.prefit import Template
from histlike.present.layout import Entry, Sheet, align_y_titles, first, truncation_note
from histlike.present.plots.measure import panels
from histlike.present.plots.measure.panels import LEFT
from histlike.present.plotting import Figure
from histlike.present.rc import PALETTE
from histlike.present.text import label
from histlike.workspace.presentation import Presentation

_MC_BAND: dict[str, Any] = {"facecolor": "#d9d9d9", "lw": 0}
_MAX_BAND = 4  # times the largest variation, beyond which the band runs off the lower panel
_NOISE = 2e-5  # in per cent


def templates_plot(
    result: hl.TemplatesResult,
    *,
    presentation: Presentation,
    channel: str | Iterable[str] | None = None,
    sample: str | Iterable[str] | None = None,
    top: int | None = 6,
    per_width: bool | float | None = None,
) -> Figure:
    every = result.templates
    channels = panels.select_names("channel", channel, {t.channel for t in every}, presentation)
    samples = panels.select_names("sample", sample, {t.sample for t in every}, presentation)
    wanted = [t for t in every if t.channel in channels and t.sample in samples]
    if not wanted:
        raise HistlikeError(
            f"There is nothing to plot: {result.parameter!r} changes no such yield."
        )
    shown = first(sorted(wanted, key=_variation_chi2, reverse=True), top)
    width, height = 3.5, 2.0
    columns, size = panels.grid_size(len(shown), width, height)
    note = "Pre-fit yields at θ₀ and θ₀ ± σ₀, normalisation and shape together."
    note += truncation_note(shown, wanted, "most significant variations")
    sheet = Sheet(size[0], size[1] + 0.55, presentation, note=note)
    sheet.text(LEFT, 0.1, label(presentation.parameter(result.parameter), 40 * columns), size=12)
    for each, (left, above) in zip(
        shown, panels.panel_corners(columns, width, height), strict=False
    ):
        edges = panels.bin_edges(presentation, each.channel, len(each.nominal))
        edges = edges if each.edges is None else each.edges
        main, ratio = panels.panel_pair(sheet, left, above + 0.55, width, height, edges)
        scale, title = panels.per_bin_width(presentation, each.channel, edges, per_width)
        lines = _variations(main, ratio, edges, each, scale)
        panels.label_y_axis(main, title)
        align_y_titles(main, ratio)
        panels.draw_breaks((main, ratio), presentation, each.channel, edges)
        panels.label_x_axis(ratio, presentation, each.channel, each.observable)
        name = presentation.channel(each.channel).label or each.channel
        aside = label(presentation.sample(each.sample).label or each.sample, 22)
        panels.panel_title(main, name, aside, width)
    entries: list[Entry] = list(zip(lines, ("Nominal", "+1σ", "−1σ"), strict=True))
    entries += [(Patch(**_MC_BAND), "MC stat.")] * any(t.mc_uncertainty.any() for t in shown)
    sheet.legend(LEFT, 0.32, entries, 4)
    return sheet.figure


def _variation_chi2(each: Template) -> float:
    change = np.maximum(np.abs(each.up - each.nominal), np.abs(each.down - each.nominal))
    return float(np.sum(change**2 / np.maximum(np.abs(each.nominal), 1)))


def _variations(
    main: Axes, ratio: Axes, edges: Floats, each: Template, scale: Floats
) -> list[Line2D]:
    events, band = scale * np.array([each.nominal, each.up, each.down]), scale * each.mc_uncertainty
    per_cent = 100 / np.where(events[0], np.abs(events[0]), np.nan)
    changes, relative = per_cent * (events - events[0]), np.nan_to_num(per_cent * band)
    if band.any():
        panels.fill(main, edges, events[0] - band, events[0] + band, **_MC_BAND)
        panels.fill(ratio, edges, -relative, relative, **_MC_BAND)
    x, lines = np.repeat(edges, 2)[1:-1], []
    for row, (colour, style) in enumerate((("black", "-"), (PALETTE[2], "-"), (PALETTE[0], "--"))):
        lines += main.plot(x, np.repeat(events[row], 2), style, color=colour, lw=1.3)
        ratio.plot(x, np.repeat(changes[row], 2), style, color=colour, lw=1.3)
    largest = np.abs(np.nan_to_num(changes)).max()
    # Where only empty bins change, the others may hold nothing but rounding noise.
    largest = largest if largest > _NOISE else 1
    reach = 1.35 * np.clip(relative.max(), largest, _MAX_BAND * largest)
    highest = max(events.max(), (events[0] + band).max(), 1e-30)
    main.set(ylim=(1.15 * min(events.min(), 0), 1.15 * highest))
    panels.centre_ratio(ratio, 0, reach, "Change [%]")
    return lines
