"""Plots with one row per parameter: impacts, pulls, breakdown and correlations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import coded
from histlike.infer.measure import breakdown, pulls
from histlike.infer.measure.pulls import Pull
from histlike.infer.problem import BOUND_RELEASED
from histlike.present.layout import (
    Entry,
    Sheet,
    column_text,
    first,
    natural_key,
    row_text,
    truncation_note,
)
from histlike.present.plots.measure.factors import by_size, stacked
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure
from histlike.present.rc import PALETTE
from histlike.present.table import Estimate, with_signs
from histlike.present.text import label, labels, widest
from histlike.workspace.presentation import Presentation

_UP, _DOWN, _FLAGGED = "#3f7fd0", "#7fd6db", "#bd1f01"
NAME_SIZE = 9.5
PULL_AXIS = "Pull, (θ − θ₀)/σ₀"


def impacts_plot(
    result: hl.ImpactsResult, *, presentation: Presentation, top: int | None = 20
) -> Figure:
    impacts, poi = first(result.impacts, top), label(presentation.parameter(result.poi), 30)
    paper = presentation.style.paper
    names, remarks = _names(impacts, presentation), [_remark(each, paper) for each in impacts]
    left = max(widest(names, NAME_SIZE) + 0.25, 0.4)
    width, height = 4.4, 0.27 * max(len(impacts), 2)
    note = f"{result.definition} Error bars are σ/σ₀. Free factors have a value and no pull."
    sheet = Sheet(
        max(left + width + widest(remarks, 8.5) + 0.3, 6.4),
        1.35 + height + 0.55,
        presentation,
        note=note + truncation_note(impacts, result.impacts, "largest") + _release(result),
    )
    changes = sheet.axes(left, 1.35, width, height)
    entries, reach = [], 0.0
    for stage, words, filled in _stages(result):
        rows = [(getattr(i, f"{stage}_up") or 0, getattr(i, f"{stage}_down") or 0) for i in impacts]
        entries += _bar_pairs(changes, rows, words, filled=filled)
        reach = max([reach, *(abs(x) for row in rows for x in row)])
    changes.set_xlim(np.array([-1.08, 1.08]) * (reach or 1))
    name_rows(changes, names, shaded=True)
    changes.xaxis.tick_top()
    changes.xaxis.set_major_locator(MaxNLocator(6, symmetric=True, steps=[1, 2, 5, 10]))
    changes.xaxis.set_label_position("top")
    changes.set_xlabel(f"Impact on {poi}")

    axes = sheet.axes(left, 1.35, width, height, frameon=False, ylim=changes.get_ylim(), yticks=[])
    axes.tick_params(which="both", top=False)
    for pull in (-1, 0, 1):
        axes.axvline(pull, color=GREY, lw=0.8, ls="--" if pull else ":")
    _pull_points(axes, impacts, pull_range(impacts, minimum=2))
    for row, (impact, remark) in enumerate(zip(impacts, remarks, strict=True)):
        if remark:
            row_text(
                axes,
                1.015,
                row,
                remark,
                size=8.5,
                color=_FLAGGED if impact.flags and not paper else "black",
            )
    sheet.text(0.12, 0.05, f"{poi} = {with_signs(Estimate(result.value, result.uncertainty))}")
    entries.append((Line2D([], [], color="black", marker="o", lw=1.2), "Pull"))
    sheet.legend(0.12, 0.35, entries, columns=3)
    return sheet.figure


def _release(result: Result) -> str:
    """A figure travels without its warnings, and a POI outside its bounds needs explaining."""
    return "".join(f" {w}" for w in result.warnings if coded(w).code in BOUND_RELEASED.values())


def _stages(result: hl.ImpactsResult) -> list[tuple[str, str, bool]]:
    if result.method == "shifted":
        return [("postfit", "Constraint at θ₀ {} σ₀", True)]
    reach = "its interval" if result.method == "interval" else "σ"
    return [
        ("prefit", "Pre-fit impact, θ {} σ₀", False),
        ("postfit", f"Post-fit impact, θ {{}} {reach}", True),
    ]


def _bar_pairs(
    axes: Axes, rows: Sequence[tuple[float, float]], words: str, *, filled: bool
) -> list[Entry]:
    """Draw an up and a down bar in each row. Bars of the same sign get half the row each."""
    entries: list[Entry] = []
    for side, (sign, colour) in enumerate((("+", _UP), ("−", _DOWN))):
        boxes = []
        for row, pair in enumerate(rows):
            low, high = row - 0.36, row + 0.36
            if pair[0] * pair[1] > 0:
                low, high = (row, high) if side else (low, row)
            boxes.append([(0, low), (pair[side], low), (pair[side], high), (0, high)])
        face = colour if filled else "none"
        style: dict[str, Any] = {"facecolor": face, "edgecolor": colour, "lw": 1 - filled}
        axes.add_collection(PolyCollection(boxes, zorder=2 - filled / 2, **style))
        entries.append((Patch(**style), words.format(sign)))
    return entries


def _remark(entry: Pull, paper: bool) -> str:
    value = [f"free: {with_signs(Estimate(entry.value, entry.uncertainty))}"] * (entry.pull is None)
    return ", ".join([*value, *(() if paper else entry.flags)])


def name_rows(axes: Axes, names: Sequence[str], *, shaded: bool = False) -> None:
    """Label the rows from the top down, with text, which draws much faster than ticks."""
    axes.set(ylim=(max(len(names), 1) - 0.4, -0.6), yticks=[])
    for row, name in enumerate(names):
        row_text(axes, -0.015, row, name, ha="right", size=NAME_SIZE)
    if shaded:
        odd = range(1, len(names), 2)
        bands = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in odd]
        shade = PolyCollection(bands, color="#f0f0f0", lw=0, transform=axes.get_yaxis_transform())
        axes.add_collection(shade, autolim=False).set_zorder(0)


def _names(entries: Sequence[Pull], presentation: Presentation) -> list[str]:
    return labels([presentation.parameter(entry.name) for entry in entries])


def pull_range(entries: Sequence[Pull], minimum: float) -> float:
    ends = (abs(e.pull) + min(e.constraint or 0, 2.5) for e in entries if e.pull is not None)
    return max(minimum, max(ends, default=0)) * 1.08


def _pull_points(axes: Axes, entries: Sequence[Pull], reach: float) -> None:
    points = [(e.pull, e.constraint, row) for row, e in enumerate(entries) if e.pull is not None]
    axes.set(xlim=(-reach, reach), xlabel=PULL_AXIS)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, symmetric=True))
    _points(axes, *np.array(points).reshape(-1, 3).T)


def _points(axes: Axes, x: Floats, error: Floats, rows: Floats) -> None:
    ends = np.clip([x - error, x + error], *axes.get_xlim())
    axes.hlines(rows, *ends, color="black", lw=1.2, zorder=3)
    axes.plot(x, rows, "o", color="black", zorder=3)


def pulls_plot(
    result: hl.PullsResult,
    *,
    presentation: Presentation,
    top: int | None = 900,
    per_bin: bool = True,
) -> Figure:
    wanted = [each for each in result.pulls if per_bin or not each.per_bin]
    shown = sorted(first(wanted, top), key=_natural_order)
    factors = first(sorted(result.factors, key=_natural_order), top and max(top, 50))
    if not shown and not factors:
        raise HistlikeError("There are no pulls to plot, as no parameter is left to fit.")
    names, factor_names = _names(shown, presentation), _names(factors, presentation)
    n_columns = 1 if len(shown) <= 45 else 2 if len(shown) <= 600 else 3
    length, row = math.ceil(len(shown) / n_columns), 0.185
    columns = [slice(start, start + length) for start in range(0, len(shown), length or 1)]
    margins = [widest(names[column], NAME_SIZE) + 0.35 for column in columns] or [0]
    margins[0] = max(margins[0], widest(factor_names, NAME_SIZE) + 0.25)
    width = 3.2
    groups = by_size({each.name: [(each.value, each.uncertainty)] for each in factors})
    places, of_factors = stacked((len(each.names) for each in groups), 1.2 * row)
    above, paper = 0.15 + (of_factors + 0.75 if factors else 0), presentation.style.paper
    values = [_remark(each, paper).removeprefix("free: ") for each in factors]
    sheet = Sheet(
        max(sum(margins) + width * len(margins), margins[0] + width + widest(values, 9)) + 0.3,
        above + (row * (length + 0.5) + 0.6 if shown else 0),
        presentation,
        note=f"Points and error bars: {pulls.DEFINITION} Bands are ±σ₀ and ±2σ₀. Names in red "
        f"are flagged in the table.{truncation_note(shown, wanted, 'largest pulls')}"
        + truncation_note(factors, result.factors, "first free factors"),
    )
    index = {each.name: i for i, each in enumerate(factors)}
    for group, (place, height) in zip(groups, places, strict=True):
        own, axes = (
            [index[n] for n in group.names],
            sheet.axes(margins[0], 0.15 + place, width, height),
        )
        name_rows(axes, [factor_names[i] for i in own], shaded=True)
        _factor_points(axes, [factors[i] for i in own], [values[i] for i in own], group.near_one)
        axes.set_xlabel("Free factors: fitted value" * (group is groups[-1]))
    for number, column in enumerate(columns):
        left, entries = sum(margins[: number + 1]) + number * width, shown[column]
        axes = sheet.axes(left, above, width, row * (len(entries) + 0.5))
        name_rows(axes, names[column])
        for text, entry in zip(axes.texts, entries, strict=True):
            text.set_color(_FLAGGED if entry.flags and not paper else "black")
        axes.axvspan(-2, 2, color=YELLOW, lw=0)
        axes.axvspan(-1, 1, color=GREEN, lw=0)
        axes.axvline(0, color="black", lw=0.8, ls=":")
        axes.tick_params(labeltop=len(entries) > 45)
        _pull_points(axes, entries, pull_range(shown, minimum=2.8))
    return sheet.figure


def _natural_order(entry: Pull) -> tuple[bool, str]:
    return entry.per_bin, natural_key(entry.name)


def set_value_range(axes: Axes, shown: Floats) -> None:
    """Show these values on the x axis, with as many ticks as their digits leave room for."""
    low, high = shown[np.isfinite(shown)].min(), shown[np.isfinite(shown)].max()
    margin = 0.1 * (high - low) or 0.1 * abs(high) or 1
    axes.set_xlim(low - margin, high + margin)
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*axes.get_xlim())
    is_long = max(len(f"{tick:.10g}") for tick in ticks) > 5
    axes.xaxis.set_major_locator(MaxNLocator(4 if is_long else 6, steps=[1, 2, 5, 10]))
    # A common factor would be written over the next axes.
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: with_signs(f"{x * (abs(x) > 1e-9 * margin) + 0:.9g}"))
    )


def _factor_points(
    axes: Axes, factors: Sequence[Pull], remarks: Sequence[str], near_one: bool
) -> None:
    x, error = np.array([(factor.value, factor.uncertainty) for factor in factors]).T
    finite = np.where(np.isfinite(error), error, 1 if near_one else np.abs(x))
    set_value_range(axes, np.concatenate([x - finite, x + finite, [1] * near_one]))
    if near_one:
        axes.axvline(1, color=GREY, lw=0.8, ls=":")
    _points(axes, x, error, np.arange(len(x), dtype=float))
    for row, remark in enumerate(remarks):
        row_text(axes, 1.015, row, remark, size=9)


def breakdown_plot(result: hl.BreakdownResult, *, presentation: Presentation) -> Figure:
    parts = (result.total, result.statistical, result.systematic, *result.groups)
    names = labels(["Total", "Statistical", "Systematic", *(each.name for each in result.groups)])
    left, height = widest(names, NAME_SIZE) + 0.25, 0.3 * len(parts)
    note = breakdown.DEFINITION + _release(result)
    sheet = Sheet(left + 4.7, height + 1, presentation, note=note)
    axes = sheet.axes(left, 0.4, 4.4, height)
    sizes = np.array([(part.down, part.up, part.shifted) for part in parts])
    reach = 1.1 * (sizes[np.isfinite(sizes)].max(initial=0) or 1)
    (down, up, shifted), rows = np.minimum(sizes, 2 * reach).T, np.arange(len(parts))
    bars = axes.barh(rows, up + down, 0.62, left=-down, color=PALETTE[0])
    (marks,) = axes.plot([*shifted, *-shifted], [*rows, *rows], "D", color="black")
    axes.axhline(2.5, color=GREY, lw=0.8)
    axes.axvline(0, color="black", lw=0.8, ls=":")
    poi = label(presentation.parameter(result.poi), 30)
    axes.set(xlim=(-reach, reach), xlabel=f"Uncertainty of {poi}")
    axes.xaxis.set_major_locator(MaxNLocator(6, symmetric=True, steps=[1, 2, 5, 10]))
    name_rows(axes, names, shaded=True)
    sheet.legend(left, 0.12, [(bars, "By fixing"), (marks, "By shifted observables")], columns=2)
    return sheet.figure


def correlations_plot(
    result: hl.CorrelationsResult, *, presentation: Presentation, top: int | None = 20
) -> Figure:
    if not result.labels:
        raise HistlikeError("There are no correlations to plot. Keep more, with a lower 'above'.")
    strength = np.abs(result.matrix - np.eye(len(result.labels))).max(axis=1)
    is_poi = np.isin(result.labels, result.pois)
    kept = list(first(np.lexsort((-strength, ~is_poi)).tolist(), top))
    matrix, n = result.matrix[np.ix_(kept, kept)], len(kept)
    names = labels([presentation.parameter(result.labels[i]) for i in kept])
    numbered = n <= 30
    margin, side = widest(names, NAME_SIZE) + 0.25, max(n * (0.3 if numbered else 0.16), 2.4)
    sheet = Sheet(
        max(margin + side + 1.1, 4.5),
        0.1 + side + margin,
        presentation,
        note="Correlations from the inverse of the Hessian."
        + " Cells under 5% carry no number." * numbered
        + truncation_note(kept, result.labels, "most correlated"),
    )
    axes = sheet.axes(margin, 0.1, side, side, xticks=[])
    style: dict[str, Any] = {"cmap": "RdBu_r", "interpolation": "none", "aspect": "auto"}
    cells = axes.imshow(100 * matrix, vmin=-100, vmax=100, **style)
    name_rows(axes, names)
    axes.set_ylim(n - 0.5, -0.5)
    for column, name in enumerate(names):
        column_text(axes, column, -0.06 / side, name, rotation=90, size=NAME_SIZE)
    for row, column in np.argwhere((np.abs(matrix) >= 0.05) & numbered):
        value = matrix[row, column]
        colour = "white" if abs(value) > 0.6 else "black"
        text = with_signs(f"{100 * value:.0f}")
        axes.text(column, row, text, ha="center", va="center_baseline", size=8, color=colour)
    scale = sheet.axes(margin + side + 0.12, 0.1, 0.16, min(side, 6))
    sheet.figure.colorbar(cells, scale, ticks=range(-100, 101, 50), label="Correlation [%]")
    scale.minorticks_off()
    return sheet.figure
