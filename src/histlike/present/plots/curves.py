"""Figures of profiles, contours and CLs against the signal strength."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from histlike._util.arrays import Floats
from histlike.infer.measure.contour import ContourResult
from histlike.infer.measure.scan import CLsScanResult, ScanResult
from histlike.infer.toys.run import method
from histlike.present.figure import GREEN, GREY, PALETTE, YELLOW, Figure
from histlike.present.plotting import draw
from histlike.present.sheet import LEGEND, Entry, Sheet, label, leave_room
from histlike.workspace.presentation import Presentation

_RED = PALETTE[2]


def panel(presentation: Presentation, note: str) -> tuple[Figure, Axes]:
    sheet = Sheet(6.2, 4.75, title=presentation.title, note=note)
    return sheet.figure, sheet.axes(0.95, 0.1, 5.0, 4.05)


def legend(axes: Axes, entries: list[Entry], columns: int) -> None:
    handles, names = zip(*entries, strict=True)
    axes.legend(handles, names, loc="upper right", borderaxespad=1.1, ncols=columns, **LEGEND)


@draw.register
def _scan(result: ScanResult, *, presentation: Presentation) -> Figure:
    figure, axes = panel(
        presentation,
        "Profile likelihood ratio. Statistical holds the other constrained parameters at the best "
        "fit. Expected is for the pre-fit Asimov data.",
    )
    datasets = (("Observed", result.observed, "black"), ("Expected", result.expected, PALETTE[0]))
    totals = np.array([curves.total for _, curves, _ in datasets if curves])
    highest = min(max(totals[np.isfinite(totals)].max(initial=0), 1.2), 100)
    # Where one curve is wide of the other, each should still be seen to pass 2σ.
    highest = min(highest, max(totals[:, [0, -1]].min(axis=0).max(), 6.25))
    entries: list[Entry] = []
    for name, curves, colour in datasets:
        if curves is None:
            continue
        for t, style, kind in (
            (curves.total, "-", ""),
            (curves.statistical, "--", ", statistical"),
        ):
            (line,) = axes.plot(*_smooth(result.values, t, curves.best), style, color=colour)
            entries.append((line, name + kind))
    for n_sigma in range(1, min(int(math.sqrt(highest)), 5) + 1):
        axes.axhline(n_sigma**2, color=GREY, lw=0.7, ls=":")
        place = axes.get_yaxis_transform()
        axes.text(
            1.008, n_sigma**2, f"{n_sigma}σ", transform=place, size=9, color=GREY, va="center"
        )
    axes.set(xlim=result.values[[0, -1]], ylabel="−2Δln L")
    axes.set_xlabel(label(presentation.parameter(result.parameter), 50))
    leave_room(axes, 0, highest, 0.16)
    below_legend = Rectangle((0, 0), 1, 0.84, transform=axes.transAxes)  # where the curves stop
    for line in axes.lines:
        line.set_clip_path(below_legend)
    legend(axes, entries, len(entries) // 2)
    return figure


def _smooth(values: Floats, t: Floats, best: float) -> tuple[Floats, Floats]:
    """Join the points linearly in √t, which shows even a curve that is narrower than one step."""
    if values[0] < best < values[-1]:
        place = np.searchsorted(values, best)
        values, t = np.insert(values, place, best), np.insert(t, place, 0)
    steps = np.linspace(0, len(values) - 1, max(1200 // len(values), 1) * (len(values) - 1) + 1)
    x, root = (np.interp(steps, range(len(t)), y) for y in (values, np.sqrt(np.clip(t, 0, 1e12))))
    return x, root**2


@draw.register
def _contour(result: ContourResult, *, presentation: Presentation) -> Figure:
    thresholds = " and ".join(f"{level.threshold:.2f}" for level in result.levels)
    figure, axes = panel(
        presentation, f"Where the profiled −2Δln L is {thresholds}: χ² with two degrees of freedom."
    )
    (best,) = axes.plot(*result.best, "P", color="black", ms=8, mew=0, zorder=4)
    entries: list[Entry] = [(best, "Best fit")]
    for number, level in enumerate(result.levels):
        style: dict[str, Any] = {"fc": to_rgba(PALETTE[0], 0.3), "ec": "#17518f", "lw": 1.5}
        style["ls"] = ("-", "--", ":", "-.")[number % 4]
        pieces = [axes.fill(*outline.T, **style)[0] for outline in level.outlines]
        entries.append((pieces[0], f"{100 * level.cl:.3g}% CL"))
    points = np.concatenate(result.levels[-1].outlines)
    margin = 0.08 * np.ptp(points, axis=0)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    axes.set_xlim(low[0], high[0])
    leave_room(axes, low[1], high[1], 0.04 + 0.06 * math.ceil(len(entries) / 3))
    axes.set_xlabel(label(presentation.parameter(result.x), 50))
    axes.set_ylabel(label(presentation.parameter(result.y), 42))
    legend(axes, entries, 3)
    return figure


@draw.register
def cls_curves(result: CLsScanResult, *, presentation: Presentation, log: bool = False) -> Figure:
    limit, alpha = result.limit, 1 - result.limit.cl
    crossings = [x for x in (*limit.expected, limit.observed) if x is not None and x < math.inf]
    mu = np.union1d(result.mu, crossings)

    def through_limit(cls: Floats, crossing: float) -> Floats:
        # The crossing is known exactly, however few of the scan's points are near it.
        place = np.searchsorted(result.mu, crossing)
        return np.interp(mu, np.insert(result.mu, place, crossing), np.insert(cls, place, alpha))

    band = list(map(through_limit, result.expected, limit.expected))
    figure, axes = panel(
        presentation, f"{method(limit.toys)}: CLs, with the statistic {limit.test_stat}."
    )
    outer = axes.fill_between(mu, band[0], band[4], color=YELLOW, lw=0)
    inner = axes.fill_between(mu, band[1], band[3], color=GREEN, lw=0)
    entries: list[Entry] = []
    curves = [("Observed", result.observed, limit.observed, "-")]
    for name, cls, crossing, style in [
        *curves,
        ("Expected", result.expected[2], limit.expected[2], "--"),
    ]:
        if cls is not None and crossing is not None:
            (line,) = axes.plot(mu, through_limit(cls, crossing), style, color="black")
            bound = f"{crossing:.3g}" if crossing < math.inf else "none"
            entries.append((line, f"{name}, limit {bound}"))
            axes.plot([crossing] * 2, [1e-300, alpha], style, color=_RED, lw=1.3)
            axes.plot(crossing, alpha, "o", color=_RED, mfc=_RED if style == "-" else "white")
    threshold = axes.axhline(alpha, color=_RED, lw=1.1, zorder=1.9)
    entries += [
        (threshold, f"{100 * limit.cl:g}% CL"),
        (inner, "Expected ±1σ"),
        (outer, "Expected ±2σ"),
    ]
    axes.set(xlim=(mu[0], mu[-1]), yscale="log" if log else "linear", ylabel="CLs")
    axes.set_xlabel(label(presentation.parameter(limit.poi), 50))
    leave_room(axes, alpha / 50 if log else 0, 1, 0.15)
    if not log:
        axes.set_yticks(np.linspace(0, 1, 6))
    legend(axes, entries, 2)
    return figure
