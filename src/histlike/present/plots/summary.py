"""The figure of several POIs, one to a row."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from histlike.infer.measure.summary import OF_INTERVALS, Measured, SummaryResult
from histlike.present.figure import GREY, YELLOW, Figure
from histlike.present.plots.rows import NAME_SIZE, name_rows
from histlike.present.plotting import draw
from histlike.present.sheet import Entry, Sheet, labels, widest
from histlike.present.table import by_uncertainty, with_signs
from histlike.present.tables.infer.pois import other_pieces, scale_of
from histlike.workspace.presentation import Presentation

_WIDTH, _ROW, _TOP = 4.0, 0.42, 0.42


@draw.register
def _summary(result: SummaryResult, *, presentation: Presentation) -> Figure:
    pois, rows = result.pois, np.arange(len(result.pois))
    names = labels([presentation.parameter(poi.name) for poi in pois])
    texts = list(map(_numbers, pois))
    left, height = widest(names, NAME_SIZE) + 0.25, _ROW * (len(pois) + 0.2)
    column = (
        max(widest((line for row in texts for text in row for line in text.split()), 9.5), 0.4)
        + 0.2
    )
    sheet = Sheet(
        left + _WIDTH + 4 * column + 0.2,
        _TOP + height + 0.6,
        title=presentation.title,
        note=OF_INTERVALS,
    )
    axes = sheet.axes(left, _TOP, _WIDTH, height, xlabel="Fitted value")
    ends = np.array([x for poi in pois for x in (poi.value, poi.prefit, *np.ravel(poi.pieces))])
    low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    margin = 0.08 * (high - low) or 1
    axes.set_xlim(limits := (low - margin, high + margin))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    name_rows(axes, names, shaded=True)

    spans = [(p.value - p.statistical.down, p.value + p.statistical.up) for p in pois]
    lower, upper = np.clip(spans, *limits).T
    bars = axes.barh(rows, upper - lower, 0.45, left=lower, color=YELLOW, zorder=1)
    axes.vlines([poi.prefit for poi in pois], rows - 0.5, rows + 0.5, color=GREY, lw=1, ls="--")
    axes.plot([poi.value for poi in pois], rows, "o", color="black", zorder=3)
    for row, (poi, numbers) in enumerate(zip(pois, texts, strict=True)):
        for piece in poi.pieces:
            colour = GREY if piece in other_pieces(poi) else "black"
            axes.plot(np.clip(piece, *limits), [row, row], "|-", color=colour, lw=1.2, ms=7)
        for k, text in enumerate(numbers):
            place: dict[str, Any] = {
                "transform": axes.get_yaxis_transform(),
                "ha": "right",
                "va": "center",
            }
            axes.text(1 + (k + 1) * column / _WIDTH, row, text, size=8.5 if k else 9.5, **place)
    for k, title in enumerate(("Value", "Total", "Stat.", "Syst."), start=1):
        sheet.text(left + _WIDTH + k * column, _TOP - 0.2, title, ha="right", size=9.5)
    entries: list[Entry] = [
        (Line2D([], [], color="black", marker="o", lw=1.2), "Total"),
        (bars, "Statistical"),
        (Line2D([], [], color=GREY, lw=1, ls="--"), "Pre-fit"),
    ]
    sheet.legend(left, 0.12, entries, columns=3)
    return sheet.figure


def _numbers(poi: Measured) -> list[str]:
    scale = scale_of(poi)
    errors = [
        f"+{by_uncertainty(each.up, scale)}\n-{by_uncertainty(each.down, scale)}"
        for each in (poi.total, poi.statistical, poi.systematic)
    ]
    texts = [str(by_uncertainty(poi.value, scale)), *errors]
    return list(map(with_signs, texts))
