"""The summary plot of an EFT fit, and the directions of a Fisher matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

import histlike as hl
from histlike.infer.measure.eft import DEFINITION
from histlike.present.layout import Entry, Sheet, column_text, row_text
from histlike.present.plots.measure.parameters import NAME_SIZE, name_rows
from histlike.present.plotting import GREY, Figure
from histlike.present.rc import PALETTE
from histlike.present.table import by_uncertainty, with_signs
from histlike.present.tables.recipes import pieces_in_words
from histlike.present.text import labels, widest
from histlike.workspace.presentation import Presentation

_COLOURS = {
    ("linear", "fixed"): PALETTE[1],
    ("linear", "profiled"): PALETTE[2],
    ("quadratic", "fixed"): PALETTE[0],
    ("quadratic", "profiled"): PALETTE[4],
}
_WIDTH, _LINE, _TEXT_SIZE = 4.4, 0.17, 8.5  # in inches, inches and points
_THICK, _THIN = 4.0, 1.3
_MAX_SPREAD = 20  # the ratio of two rows' ranges beyond which they are scaled by powers of ten
_CELL = 0.42


def eft_plot(result: hl.EftResult, *, presentation: Presentation) -> Figure:
    rows = list(zip(*(fit.coefficients for fit in result.fits), strict=True))
    reaches = np.array(list(map(_reach, rows)))
    powers = np.floor(np.log10(reaches)) * (reaches.max() > _MAX_SPREAD * reaches.min())
    names = labels([presentation.parameter(row[0].name) for row in rows])
    names = [f"{n} × {10**-p:g}" if p else n for n, p in zip(names, powers, strict=True)]
    texts = [[with_signs(pieces_in_words(c, c.pieces_95)) for c in row] for row in rows]
    n_fits, left = len(result.fits), widest(names, NAME_SIZE) + 0.25
    top, height = 0.2 + 0.2 * (1 + math.ceil(n_fits / 2)), _LINE * (n_fits + 1) * (len(rows) + 0.2)
    width = left + _WIDTH + max(widest(np.ravel(texts).tolist(), _TEXT_SIZE), 0.6) + 0.3
    note = DEFINITION + " Arrows mark ends that are bounds."
    sheet = Sheet(width, top + height + 0.6, presentation, note=note)
    limit = 1.1 * (reaches / 10**powers).max()
    axes = sheet.axes(left, top, _WIDTH, height, xlim=(-limit, limit), xlabel="Value")
    axes.xaxis.set_major_locator(MaxNLocator(7, symmetric=True, steps=[1, 2, 5, 10]))
    name_rows(axes, names, shaded=True)
    colours = [_COLOURS[fit.order, fit.others] for fit in result.fits]
    for number, (row, unit) in enumerate(zip(rows, 10**powers, strict=True)):
        axes.vlines(row[0].prefit / unit, number - 0.5, number + 0.5, color=GREY, lw=0.8, ls="--")
        for k, (each, colour) in enumerate(zip(row, colours, strict=True)):
            y = number + (k - (n_fits - 1) / 2) / (n_fits + 1)
            _draw_intervals(axes, each, unit, y, colour)
            row_text(axes, 1.02, y, texts[number][k], size=_TEXT_SIZE)
    sheet.text(left + 1.02 * _WIDTH, top - 0.2, "95% CL", size=NAME_SIZE)
    levels: list[Entry] = [
        (Line2D([], [], color="black", marker="o", mfc="white", ls=""), "Best fit"),
        (Line2D([], [], color="black", lw=_THICK, solid_capstyle="butt"), "68% CL"),
        (Line2D([], [], color="black", lw=_THIN), "95% CL"),
    ]
    fits: list[Entry] = [
        (Line2D([], [], color=colour, lw=_THICK, solid_capstyle="butt"), fit.title.capitalize())
        for fit, colour in zip(result.fits, colours, strict=True)
    ]
    sheet.legend(left, 0.08, levels, columns=3)
    sheet.legend(left, 0.29, fits, columns=2)
    return sheet.figure


def _reach(row: Sequence[hl.Coefficient]) -> float:
    """Return how far from 0 a coefficient's crossings lie, or without any its bounds."""
    ends = [(abs(x), x in c.bounds) for c in row for piece in c.pieces_95 for x in piece]
    crossings = [end for end, is_bound in ends if not is_bound]
    return max(crossings or [end for end, _ in ends if end < math.inf], default=1) or 1


def _draw_intervals(axes: Axes, each: hl.Coefficient, unit: float, y: float, colour: str) -> None:
    edge = 0.975 * axes.get_xlim()[1]
    for pieces, thickness in (each.pieces_95, _THIN), (each.pieces_68, _THICK):
        for ends in np.clip(np.divide(pieces, unit), -edge, edge):
            axes.plot(ends, [y, y], color=colour, lw=thickness, solid_capstyle="butt")
    for end, marker in (each.pieces_95[0][0], "<"), (each.pieces_95[-1][1], ">"):
        if end in each.bounds or abs(end / unit) > edge:
            axes.plot(np.clip(end / unit, -edge, edge), y, marker, color=colour, ms=7)
    axes.plot(each.value / unit, y, "o", color=colour, mfc="white", ms=5.5, zorder=3)


def fisher_plot(result: hl.FisherResult, *, presentation: Presentation) -> Figure:
    columns = labels([presentation.parameter(name) for name in result.coefficients])
    weights = np.array([list(each.weights.values()) for each in result.directions])
    names, n = labels([each.name for each in result.directions]), len(columns)
    left, below = widest(names, NAME_SIZE) + 0.3, widest(columns, NAME_SIZE) + 0.25
    width, height = max(_CELL * n, 2.4), max(0.7 * _CELL * n, 0.8)
    sheet = Sheet(
        max(left + width + 1.1, 4.5),
        0.15 + height + below,
        presentation,
        note=result.definition,
    )
    axes = sheet.axes(left, 0.15, width, height, xticks=[])
    axes.imshow(weights, vmin=-1, vmax=1, cmap="RdBu_r", interpolation="none", aspect="auto")
    name_rows(axes, names)
    axes.set_ylim(n - 0.5, -0.5)
    for column, name in enumerate(columns):
        column_text(axes, column, -0.06 / height, name, rotation=90, size=NAME_SIZE)
    for row, column in np.argwhere(np.abs(weights) >= 0.005):
        colour = "white" if abs(weights[row, column]) > 0.6 else "black"
        text = with_signs(f"{weights[row, column]:.2f}")
        axes.text(column, row, text, ha="center", va="center_baseline", size=8, color=colour)
    for row, each in enumerate(result.directions):
        sigma = by_uncertainty(each.uncertainty, each.uncertainty)
        row_text(axes, 1 + 0.08 / width, row, "flat" if each.flat else f"± {sigma}", size=NAME_SIZE)
    return sheet.figure
