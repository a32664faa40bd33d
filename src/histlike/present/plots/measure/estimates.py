"""The plot of several POIs, each with its total and its statistical interval."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import histlike as hl
from histlike.infer.measure.summary import OF_INTERVALS, PoiEstimate
from histlike.present.layout import (
    Entry,
    Sheet,
    row_text,
)
from histlike.present.plots.measure.factors import Group, are_unlike, by_size, stacked
from histlike.present.plots.measure.parameters import NAME_SIZE, name_rows, set_value_range
from histlike.present.plotting import GREY, YELLOW, Figure
from histlike.present.table import by_uncertainty, with_signs
from histlike.present.tables.measure import other_pieces, rounding_scale
from histlike.present.text import labels, widest
from histlike.workspace.presentation import Presentation

_WIDTH, _ROW, _TOP = 4.0, 0.42, 0.42  # in inches


def summary_plot(result: hl.SummaryResult, *, presentation: Presentation) -> Figure:
    names = [presentation.parameter(poi.name) for poi in result.pois]
    sizes = {poi.name: [(poi.value, rounding_scale(poi))] for poi in result.pois}
    # Measurements of one kind are compared, and so they stay on one axis.
    groups = by_size(sizes) if are_unlike(sizes) else None
    return estimates_plot(result.pois, names, presentation, OF_INTERVALS, groups)


def estimates_plot(
    pois: Sequence[PoiEstimate],
    names: Sequence[str],
    presentation: Presentation,
    note: str,
    groups: Sequence[Group] | None = None,
) -> Figure:
    """Draw a row for each estimate, with its total and statistical intervals and their numbers."""
    names, index = labels(names), {poi.name: i for i, poi in enumerate(pois)}
    rows = (
        [[index[name] for name in each.names] for each in groups]
        if groups
        else [[*range(len(pois))]]
    )
    places, height = stacked(map(len, rows), _ROW)
    left = widest(names, NAME_SIZE) + 0.25
    numbers = (line for poi in pois for text in _numbers(poi) for line in text.split())
    column = max(widest(numbers, 9.5), 0.4) + 0.2
    sheet = Sheet(left + _WIDTH + 4 * column + 0.2, _TOP + height + 0.6, presentation, note=note)
    for own, (top, own_height) in zip(rows, places, strict=True):
        axes = sheet.axes(left, _TOP + top, _WIDTH, own_height)
        name_rows(axes, [names[i] for i in own], shaded=True)
        _estimates(axes, [pois[i] for i in own], column, with_prefit=not groups)
    axes.set_xlabel("Fitted value")
    for k, head in enumerate(("Value", "Total", "Stat.", "Syst."), start=1):
        sheet.text(left + _WIDTH + k * column, _TOP - 0.2, head, ha="right", size=9.5)
    entries: list[Entry] = [
        (Line2D([], [], color="black", marker="o", lw=1.2), "Total"),
        (Patch(color=YELLOW), "Statistical"),
        (Line2D([], [], color=GREY, lw=1, ls="--"), "Pre-fit"),
    ]
    sheet.legend(left, 0.16, entries, columns=3)
    return sheet.figure


def _estimates(
    axes: Axes, pois: Sequence[PoiEstimate], column: float, *, with_prefit: bool
) -> None:
    """The range holds the pre-fit values too if `with_prefit`, or if they are near."""
    rows, starts = np.arange(len(pois)), [poi.prefit for poi in pois]
    near = [
        p.prefit for p in pois if with_prefit or abs(p.prefit - p.value) < 8 * rounding_scale(p)
    ]
    set_value_range(
        axes, np.array([*near, *(x for p in pois for x in (p.value, *np.ravel(p.pieces)))])
    )
    limits = axes.get_xlim()
    spans = [(p.value - p.statistical.down, p.value + p.statistical.up) for p in pois]
    lower, upper = np.clip(spans, *limits).T
    axes.barh(rows, upper - lower, 0.45, left=lower, color=YELLOW, zorder=1)
    axes.vlines(starts, rows - 0.5, rows + 0.5, color=GREY, lw=1, ls="--")
    axes.plot([poi.value for poi in pois], rows, "o", color="black", zorder=3)
    for row, poi in enumerate(pois):
        for piece in poi.pieces:
            colour = GREY if piece in other_pieces(poi) else "black"
            axes.plot(np.clip(piece, *limits), [row, row], "|-", color=colour, lw=1.2, ms=7)
        for k, text in enumerate(_numbers(poi)):
            x = 1 + (k + 1) * column / _WIDTH
            row_text(axes, x, row, text, ha="right", va="center", size=8.5 if k else 9.5)


def _numbers(poi: PoiEstimate) -> list[str]:
    scale = rounding_scale(poi)
    errors = [
        f"+{by_uncertainty(each.up, scale)}\n-{by_uncertainty(each.down, scale)}"
        for each in (poi.total, poi.statistical, poi.systematic)
    ]
    return list(map(with_signs, [by_uncertainty(poi.value, scale), *errors]))
