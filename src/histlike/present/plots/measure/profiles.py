"""Plots of profile likelihood scans and contours."""

from __future__ import annotations

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path

import histlike as hl
from histlike._util.arrays import Floats
from histlike.present.experiment import share_of
from histlike.present.layout import Entry, leave_room, legend, row_text, single_panel
from histlike.present.plotting import GREY, Figure
from histlike.present.rc import PALETTE
from histlike.present.text import label, labels
from histlike.workspace.presentation import Presentation


def scan_plot(result: hl.ScanResult, *, presentation: Presentation) -> Figure:
    figure, axes = single_panel(
        presentation,
        "Profile likelihood ratio. Statistical holds the other constrained parameters at the best "
        "fit. Expected is for the pre-fit Asimov data."
        + " Thin lines each hold one choice of the envelope, penalty included."
        * bool(result.choices),
    )
    fitted = result.observed_as.capitalize()
    datasets = ((fitted, result.observed, "black"), ("Expected", result.expected, PALETTE[0]))
    totals = np.array([curves.total for _, curves, _ in datasets if curves])
    highest = min(max(totals[np.isfinite(totals)].max(initial=0), 1.2), 100)
    # If one curve is much narrower than the other, the range still shows both up to 2σ.
    highest = min(highest, max(totals[:, [0, -1]].min(axis=0).max(), 6.25))
    entries: list[Entry] = []
    for name, curves, colour in datasets:
        if curves is None:
            continue
        for t, style, kind in (curves.total, "-", ""), (curves.statistical, "--", ", statistical"):
            (line,) = axes.plot(*_smooth(result.values, t, curves.best), style, color=colour)
            entries.append((line, name + kind))
    for name, t, colour in zip(
        labels([*result.choices], 24), result.choices.values(), cycle(PALETTE[1:])
    ):
        (line,) = axes.plot(*_smooth(result.values, t, math.nan), color=colour, lw=0.9, zorder=2.5)
        entries.append((line, name))
    for n_sigma in range(1, min(int(math.sqrt(highest)), 5) + 1):
        axes.axhline(n_sigma**2, color=GREY, lw=0.7, ls=":")
        row_text(axes, 1.008, n_sigma**2, f"{n_sigma}σ", size=9, color=GREY, va="center")
    axes.set(xlim=result.values[[0, -1]], ylabel="−2Δln L")
    axes.set_xlabel(label(presentation.parameter(result.parameter), 50))
    columns = min((len(entries) + 1) // 2, 3)
    room = 0.05 + 0.055 * math.ceil(len(entries) / columns)
    leave_room(axes, 0, highest, room)
    below_legend = Rectangle((0, 0), 1, 1 - room - share_of(axes), transform=axes.transAxes)
    for line in axes.lines:
        line.set_clip_path(below_legend)
    legend(axes, entries, columns)
    return figure


def _smooth(values: Floats, t: Floats, best: float) -> tuple[Floats, Floats]:
    """Interpolate t = −2Δln L linearly in √t, which is exact for a parabola at any step size."""
    if values[0] < best < values[-1]:
        place = np.searchsorted(values, best)
        values, t = np.insert(values, place, best), np.insert(t, place, 0)
    steps = np.linspace(0, len(values) - 1, max(1200 // len(values), 1) * (len(values) - 1) + 1)
    x, root = (np.interp(steps, range(len(t)), y) for y in (values, np.sqrt(np.clip(t, 0, 1e12))))
    return x, root**2


def contour_plot(result: hl.ContourResult, *, presentation: Presentation) -> Figure:
    thresholds = " and ".join(f"{level.threshold:.2f}" for level in result.levels)
    figure, axes = single_panel(
        presentation, f"Where the profiled −2Δln L is {thresholds}: χ² with two degrees of freedom."
    )
    (best,) = axes.plot(*result.best, "P", color="black", ms=8, mew=0, zorder=4)
    entries: list[Entry] = [(best, "Best fit")]
    for number, level in enumerate(result.levels):
        style: dict[str, Any] = {"fc": to_rgba(PALETTE[0], 0.3), "ec": "#17518f", "lw": 1.5}
        style["ls"] = ("-", "--", ":", "-.")[number % 4]
        # Holes run the other way round than the rest, and so one path leaves them empty.
        path = Path.make_compound_path(*(Path(each, closed=True) for each in level.outlines))
        entries.append((axes.add_patch(PathPatch(path, **style)), f"{100 * level.cl:.3g}% CL"))
    points = np.concatenate(result.levels[-1].outlines)
    margin = 0.08 * np.ptp(points, axis=0)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    axes.set_xlim(low[0], high[0])
    leave_room(axes, low[1], high[1], 0.04 + 0.06 * math.ceil(len(entries) / 3))
    axes.set_xlabel(label(presentation.parameter(result.x), 50))
    axes.set_ylabel(label(presentation.parameter(result.y), 42))
    legend(axes, entries, 3)
    return figure
