"""The figure of one systematic's variations."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.measure.templates import Template, TemplatesResult
from histlike.present.figure import PALETTE, Figure
from histlike.present.plots import panels
from histlike.present.plots.panels import LEFT
from histlike.present.plotting import draw
from histlike.present.sheet import Sheet, first, label, left_out
from histlike.workspace.presentation import Presentation


@draw.register
def _templates(
    result: TemplatesResult,
    *,
    presentation: Presentation,
    channel: str | Iterable[str] | None = None,
    sample: str | Iterable[str] | None = None,
    top: int | None = 6,
) -> Figure:
    channels = panels.chosen(
        "channel", channel, {t.channel for t in result.templates}, presentation
    )
    samples = panels.chosen("sample", sample, {t.sample for t in result.templates}, presentation)
    wanted = [t for t in result.templates if t.channel in channels and t.sample in samples]
    if not wanted:
        raise HistlikeError(
            f"There is nothing to plot: {result.parameter!r} changes no such yield."
        )
    shown = first(sorted(wanted, key=_visibility, reverse=True), top)
    width, height = 3.5, 2.0
    columns, size = panels.grid(len(shown), width, height)
    note = "Pre-fit yields at θ₀ and θ₀ ± σ₀, normalisation and shape together."
    note += left_out(shown, wanted, "most significant variations")
    sheet = Sheet(size[0], size[1] + 0.55, title=presentation.title, note=note)
    sheet.text(LEFT, 0.05, label(presentation.parameter(result.parameter), 40 * columns), size=12)
    for each, (left, above) in zip(shown, panels.cells(columns, width, height), strict=False):
        edges = panels.bin_edges(presentation, each.channel, len(each.nominal))
        main, ratio = panels.panel_pair(sheet, left, above + 0.55, width, height, edges)
        lines = _variations(main, ratio, edges, each)
        panels.name_bins(ratio, presentation, each.channel)
        name = presentation.channel(each.channel).label or each.channel
        panels.head(
            main, name, label(presentation.sample(each.sample).label or each.sample, 22), width
        )
    sheet.legend(LEFT, 0.32, list(zip(lines, ("Nominal", "+1σ", "−1σ"), strict=True)), 3)
    return sheet.figure


def _visibility(each: Template) -> float:
    change = np.maximum(np.abs(each.up - each.nominal), np.abs(each.down - each.nominal))
    return float(np.sum(change**2 / np.maximum(np.abs(each.nominal), 1)))


def _variations(main: Axes, ratio: Axes, edges: Floats, each: Template) -> list[Line2D]:
    events = np.array([each.nominal, each.up, each.down])
    percent = 100 * (events - each.nominal) / np.where(each.nominal, np.abs(each.nominal), np.nan)
    x, lines = np.repeat(edges, 2)[1:-1], []
    for row, (colour, style) in enumerate((("black", "-"), (PALETTE[2], "-"), (PALETTE[0], "--"))):
        lines += main.plot(x, np.repeat(events[row], 2), style, color=colour, lw=1.3)
        ratio.plot(x, np.repeat(percent[row], 2), style, color=colour, lw=1.3)
    reach = 1.35 * (np.abs(np.nan_to_num(percent)).max() or 1)
    main.set(ylim=(1.15 * min(events.min(), 0), 1.15 * max(events.max(), 1e-30)))
    panels.name_events(main)
    panels.centre_ratio(ratio, 0, reach, "Change [%]")
    return lines
