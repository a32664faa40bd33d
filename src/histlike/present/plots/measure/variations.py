"""Plots of fits side by side: their pulls, with a part left out, or by channel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.infer.measure import leave_one_out, poi_by_channel, pulls
from histlike.present.layout import Entry, Sheet, first, natural_key, row_text, truncation_note
from histlike.present.plots.measure.estimates import estimates_plot
from histlike.present.plots.measure.factors import by_size, stacked
from histlike.present.plots.measure.parameters import (
    NAME_SIZE,
    PULL_AXIS,
    name_rows,
    pull_range,
    set_value_range,
)
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure
from histlike.present.rc import PALETTE
from histlike.present.table import Estimate, with_signs
from histlike.present.tables.variations import data_of_fits, p_value_cell
from histlike.present.text import label, labels, widest
from histlike.workspace.presentation import Presentation

_WIDTH, _ROW = 3.6, 0.27  # in inches
_COLOURS = ("black", "#bd1f01", "#1f4fd0", "#832db6", "#a96b59", "#717581")
_MARKERS = "osD^vP*"
_BAND = "#cfe2f6"
_POOR_FIT = 0.05
_DWARFS = 5  # times the median uncertainty
_COLUMN_HEIGHT = 9.0  # in inches, beyond which pulls take a second column

_ByFit = Mapping[str, hl.Pull]


def fits_plot(
    result: hl.FitsComparison,
    *,
    presentation: Presentation,
    top: int | None = 120,
    per_bin: bool = True,
) -> Figure:
    wanted = {n: by for n, by in result.parameters.items() if per_bin or not _any(by).per_bin}
    free = [name for name, by in wanted.items() if all(e.pull is None for e in by.values())]
    constrained = [name for name in wanted if name not in free]
    factors = first(sorted(free, key=natural_key), top)
    shown = sorted(first(constrained, top), key=lambda n: (_any(wanted[n]).per_bin, natural_key(n)))
    if not shown and not factors:
        raise HistlikeError("There are no pulls to plot, as no parameter is left to fit.")
    styles: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "lw": 1.1, "ms": 3.6}
        for name, colour, marker in zip(result.fits, cycle(_COLOURS), cycle(_MARKERS))
    }
    row = max(0.19, 0.06 + 0.085 * len(styles))
    length = math.ceil(len(shown) / (1 + (row * len(shown) > _COLUMN_HEIGHT)))
    columns = [shown[start : start + length] for start in range(0, len(shown), length or 1)]
    texts = dict(zip(wanted, labels([presentation.parameter(n) for n in wanted]), strict=True))
    margin = widest((texts[name] for name in (*factors, *shown)), NAME_SIZE) + 0.35
    width = (margin + _WIDTH) * max(len(columns), 1) + 0.3
    names = labels([_with_data(name, fit) for name, fit in result.fits.items()], 48)
    n_across = max(int((width - 0.3) / (widest(names, 10) + 0.55)), 1)
    legend = 0.2 * math.ceil(len(names) / n_across) + 0.2
    estimates = {
        n: [(each.value, each.uncertainty) for each in wanted[n].values()] for n in factors
    }
    groups = by_size(estimates)
    places, of_factors = stacked((len(each.names) for each in groups), row)
    above = legend + (of_factors + 0.7 if factors else 0)
    sheet = Sheet(
        width,
        above + (row * (length + 0.5) + 0.6 if shown else 0),
        presentation,
        note=f"Points and error bars: {pulls.DEFINITION} Bands are ±σ₀ and ±2σ₀."
        + truncation_note(shown, constrained, "largest pulls")
        + truncation_note(factors, free, "first free factors")
        + data_of_fits(result.fits),
    )
    handles = (Line2D([], [], **style) for style in styles.values())
    sheet.legend(0.15, 0.08, list(zip(handles, names, strict=True)), n_across)
    for group, (place, height) in zip(groups, places, strict=True):
        axes = sheet.axes(margin, legend + place, _WIDTH, height)
        axes.set_xlabel("Free factors: fitted value" * (group is groups[-1]))
        _set_range(
            axes, [e for name in group.names for e in estimates[name]], *[1] * group.near_one
        )
        if group.near_one:
            axes.axvline(1, color=GREY, lw=0.8, ls=":")
        name_rows(axes, [texts[name] for name in group.names], shaded=True)
        _points_of_fits(axes, [wanted[name] for name in group.names], styles, pulled=False)
    reach = pull_range([each for name in shown for each in wanted[name].values()], minimum=2.8)
    for number, column in enumerate(columns):
        left, height = margin + number * (margin + _WIDTH), row * (len(column) + 0.5)
        axes = sheet.axes(left, above, _WIDTH, height, xlim=(-reach, reach), xlabel=PULL_AXIS)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, symmetric=True))
        name_rows(axes, [texts[name] for name in column])
        axes.axvspan(-2, 2, color=YELLOW, lw=0, alpha=0.55)
        axes.axvspan(-1, 1, color=GREEN, lw=0, alpha=0.4)
        axes.axvline(0, color="black", lw=0.8, ls=":")
        axes.hlines(np.arange(0.5, len(column) - 1), -reach, reach, color="white", lw=0.8)
        _points_of_fits(axes, [wanted[name] for name in column], styles, pulled=True)
    return sheet.figure


def _any(entries: _ByFit) -> hl.Pull:
    return next(iter(entries.values()))


def _with_data(name: str, fit: hl.FittedResult) -> str:
    """Return a fit's label, which says so if its data are not the observed."""
    if fit.pseudo_data is None or fit.observed_as.split()[0].lower() in name.lower():
        return name
    return f"{name} ({fit.observed_as})"


def _points_of_fits(
    axes: Axes, rows: Sequence[_ByFit], styles: Mapping[str, dict[str, Any]], *, pulled: bool
) -> None:
    for number, (name, style) in enumerate(styles.items()):
        offset = 0.8 * ((number + 0.5) / len(styles) - 0.5)
        points = [
            (row + offset, *((e.pull, e.constraint) if pulled else (e.value, e.uncertainty)))
            for row, by_fit in enumerate(rows)
            if (e := by_fit.get(name)) and pulled == (e.pull is not None)
        ]
        _error_bars(axes, points, **style)


def _error_bars(axes: Axes, points: Sequence[Sequence[float | None]], **style: Any) -> None:
    """Draw points that are each a row, a value and its uncertainty."""
    y, x, sigma = np.array(points, dtype=float).reshape(-1, 3).T
    ends = np.clip([x - sigma, x + sigma], *axes.get_xlim())
    axes.hlines(y, *ends, color=style["color"], lw=style["lw"], zorder=3)
    axes.plot(x, y, ls="", zorder=3, **style)


def _set_range(axes: Axes, estimates: Sequence[tuple[float, float]], *also: float) -> None:
    """Show each value with its uncertainty, unless that is infinite or dwarfs the others."""
    x, sigma = np.array(estimates).T
    usual = np.median(sigma[np.isfinite(sigma)]) if np.isfinite(sigma).any() else 1
    ends = np.array([x - sigma, x + sigma])[:, sigma <= _DWARFS * usual]
    set_value_range(axes, np.array([*ends.flat, *also] or x))


def _region_label(presentation: Presentation, name: str) -> str:
    return presentation.channel(name).label or name


def leave_one_out_plot(result: hl.LeaveOneOutResult, *, presentation: Presentation) -> Figure:
    whole, entries = result.whole, (result.whole, *result.regions, *result.groups)
    if whole.value is None or whole.uncertainty is None:
        raise HistlikeError(
            f"The fit does not measure {result.poi!r}, so there is nothing to plot."
        )
    regions = [_region_label(presentation, each.name) for each in result.regions]
    names = labels(["Whole fit", *regions, *(each.name for each in result.groups)])
    texts = [
        "no result" if e.value is None else with_signs(Estimate(e.value, e.uncertainty or 0))
        for e in entries
    ]
    left, height = widest(names, NAME_SIZE) + 0.25, _ROW * (len(entries) + 0.2)
    width = max(left + _WIDTH + widest(texts, 9) + 0.3, 5.6)
    sheet = Sheet(width, height + 1, presentation, note=leave_one_out.DEFINITION)
    axes = sheet.axes(left, 0.4, _WIDTH, height)
    axes.set_xlabel(f"{label(presentation.parameter(result.poi), 30)}, with one part left out")
    fitted = [
        (i, e.value, e.uncertainty or 0) for i, e in enumerate(entries) if e.value is not None
    ]
    _set_range(axes, [point[1:] for point in fitted], whole.value)
    name_rows(axes, names)
    band = axes.axvspan(whole.value - whole.uncertainty, whole.value + whole.uncertainty, lw=0)
    band.set_color(_BAND)
    axes.axvline(whole.value, color=GREY, lw=0.8, ls=":")
    legend: list[Entry] = [(band, "Whole fit ± 1σ")]
    _error_bars(axes, fitted[:1], color="black", marker="o", lw=1.2)
    start = 1
    for part, words, colour, marker in (
        (result.regions, "Without a region", _COLOURS[2], "o"),
        (result.groups, "Without a group", _COLOURS[1], "s"),
    ):
        if part:
            style: dict[str, Any] = {"color": colour, "marker": marker, "lw": 1.2}
            axes.axhline(start - 0.5, color=GREY, lw=0.8)
            _error_bars(axes, [p for p in fitted if start <= p[0] < start + len(part)], **style)
            legend.append((Line2D([], [], **style), words))
            start += len(part)
    for row, text in enumerate(texts):
        row_text(axes, 1.02, row, text, size=9)
    sheet.legend(min(left, width - 4.9), 0.12, legend, columns=3)
    return sheet.figure


def poi_by_channel_plot(result: hl.PoiByChannelResult, *, presentation: Presentation) -> Figure:
    names = [*(_region_label(presentation, name) for name in result), "Combined"]
    note = poi_by_channel.DEFINITION
    if test := result.compatibility:
        note = (
            f"Compatibility: −2Δln L / ndof = {test.statistic:.2f} / {test.ndof}, "
            f"p = {test.p_value:.2g}. {note}"
        )
    figure = estimates_plot([*result.channels, result.combined], names, presentation, note)
    axes = figure.axes[0]
    axes.axhline(len(result) - 0.5, color=GREY, lw=0.8)
    axes.axvline(result.combined.value, color=PALETTE[0], lw=1, zorder=1.5)
    axes.set_xlabel(label(presentation.parameter(result.poi), 50))
    return figure


def gof_by_channel_plot(result: hl.GofByChannelResult, *, presentation: Presentation) -> Figure:
    entries = (*result.channels, result.total)
    names = labels([*(_region_label(presentation, name) for name in result), "Total"])
    texts = [f"{e.statistic:.1f} / {e.ndof}, {_p_in_words(e)}" for e in entries]
    left, height = widest(names, NAME_SIZE) + 0.25, _ROW * (len(entries) + 0.2)
    width = left + _WIDTH + widest(texts, 9) + 0.3
    note = f"{result.definition} The numbers are the statistic and its degrees of freedom."
    sheet = Sheet(width, height + 1, presentation, note=note)
    tested = [(row, each.p_value) for row, each in enumerate(entries) if each.p_value is not None]
    rows, p_values = np.array(tested).reshape(-1, 2).T
    lowest = float(np.clip(p_values.min(initial=1) / 3, 1e-7, _POOR_FIT / 5))
    axes = sheet.axes(left, 0.4, _WIDTH, height, xscale="log", xlim=(lowest, 1.3), xlabel="p-value")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    name_rows(axes, names, shaded=True)
    axes.axhline(len(result) - 0.5, color=GREY, lw=0.8)
    poor = axes.axvspan(lowest, _POOR_FIT, color=PALETTE[2], alpha=0.15, lw=0)
    is_beyond = (p_values < lowest) | np.array([entries[row].p_is_bound for row, _ in tested], bool)
    for chosen, marker in (~is_beyond, "o"), (is_beyond, "<"):
        x = np.maximum(p_values[chosen], lowest)
        axes.plot(x, rows[chosen], marker, color="black", ms=6, clip_on=False, zorder=3)
    for row, text in enumerate(texts):
        row_text(axes, 1.02, row, text, size=9)
    sheet.legend(left, 0.12, [(poor, f"p below {_POOR_FIT:g}")])
    return sheet.figure


def _p_in_words(entry: hl.ChannelGof) -> str:
    cell = p_value_cell(entry)
    return str(cell) if entry.p_value is None else f"p {'' if entry.p_is_bound else '= '}{cell}"
