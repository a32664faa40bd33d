"""Plots by region: the differences from the data, and the sources of uncertainty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.infer.measure import differences
from histlike.infer.measure.sample_sums import OF_SOURCES
from histlike.infer.measure.yields import ChannelYields
from histlike.present.layout import Entry, Sheet, column_text, row_text, truncation_note
from histlike.present.plots.measure.parameters import NAME_SIZE, name_rows
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure
from histlike.present.rc import PALETTE
from histlike.present.table import Number, with_signs
from histlike.present.tables.yields import data_name, differences_in
from histlike.present.text import labels, widest
from histlike.workspace.presentation import Presentation

_MAX_SOURCES = 8
MAX_Z = 8.0  # Longer bars run off the axis.
_MARKERS = "osD^vP<>"


def differences_plot(
    result: hl.YieldsResult,
    channels: Sequence[ChannelYields],
    presentation: Presentation,
    *,
    summed: bool,
) -> Figure:
    """Draw a bar for each region outside the fit, or for each of its bins."""
    found = []
    for channel in channels:
        own = list(differences_in(channel))
        chosen = [each for each in own if (each.bin is None) == summed]
        found += chosen or own
    if not found:
        raise HistlikeError(
            "Every bin is fitted or blinded, so there is no difference to plot. Mark validation "
            "regions, or leave some out of the fit with --channel, or channels=."
        )
    styles = (presentation.channel(each.channel.name).label for each in found)
    names = labels([e.named(s or e.channel.name) for e, s in zip(found, styles, strict=True)])
    left, height = widest(names, NAME_SIZE) + 0.25, 0.27 * (len(found) + 0.2)
    fit = "a background-only fit" if result.background_only else "the fit"
    data = data_name(result, [each.channel for each in found])
    note = f"The regions outside {fit}. {differences.DEFINITION}"
    sheet = Sheet(left + 4.9, height + 0.7, presentation, note=note)
    z = np.array([each.z for each in found])
    reach = float(np.clip(1.1 * np.abs(z).max(), 3.2, MAX_Z))
    axes = sheet.axes(left, 0.1, 4.2, height, xlim=(-reach, reach))
    axes.set_xlabel(f"Significance of {data} − prediction")
    axes.xaxis.set_major_locator(MaxNLocator(9, integer=True, symmetric=True))
    name_rows(axes, names)
    axes.axvspan(-2, 2, color=YELLOW, lw=0, alpha=0.55)
    axes.axvspan(-1, 1, color=GREEN, lw=0, alpha=0.4)
    axes.barh(range(len(z)), z.clip(-reach, reach), 0.6, color=GREY, zorder=2)
    axes.axvline(0, color="black", lw=0.8)
    for row, value in enumerate(z.tolist()):
        row_text(axes, 1.12, row, with_signs(Number(value, "+.1f")), size=9, ha="right")
    return sheet.figure


def sources_plot(
    channels: Sequence[ChannelYields], presentation: Presentation, *, prefit: bool
) -> Figure:
    """Draw the relative uncertainty of each region's background, and its largest sources."""
    if not any(channel.sources for channel in channels):
        raise HistlikeError("This result has no sources to plot. Ask for them with by_source=True.")
    totals = np.zeros(len(channels))
    shares: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(channels), np.nan))
    for column, channel in enumerate(channels):
        background = (channel.prefit if prefit else channel.postfit).background
        percent = 100 / (abs(background.sum) or np.inf)
        totals[column] = background.sum_uncertainty * percent
        for source in channel.sources:
            if sigma := source.prefit if prefit else source.postfit:
                shares[source.name][column] = sigma * percent
    shown = sorted(shares, key=lambda name: -np.nanmax(shares[name]))[:_MAX_SOURCES]
    texts = labels([presentation.parameter(name) for name in shown], 40)
    names = labels([presentation.channel(c.name).label or c.name for c in channels], 48)
    width, longest = max(4.6, 0.45 * len(names)), widest(names, NAME_SIZE)
    upright = longest < 0.95 * width / len(names)
    sheet = Sheet(
        0.85 + width + widest([*texts, "Total"], 10) + 0.75,
        3.3 + (0.45 if upright else longest + 0.3),
        presentation,
        note=OF_SOURCES + truncation_note(shown, shares, "largest sources"),
    )
    drawn = np.concatenate([totals, *(shares[name] for name in shown)])
    top = 1.1 * (drawn[np.isfinite(drawn)].max(initial=0) or 1)
    axes = sheet.axes(0.85, 0.1, width, 3.2, xlim=(0, len(names)), ylim=(0, top), xticks=[])
    axes.set_ylabel(f"{'Pre-fit' if prefit else 'Post-fit'} uncertainty [%]")
    axes.xaxis.minorticks_off()
    columns = np.arange(len(names))
    axes.bar(columns + 0.5, np.minimum(totals, 2 * top), 0.92, color="#dddddd")
    axes.vlines(columns[1:], 0, top, color=GREY, lw=0.6, ls=":")
    entries: list[Entry] = [(Patch(color="#dddddd"), "Total")]
    for k, (name, text) in enumerate(zip(shown, texts, strict=True)):
        style: dict[str, Any] = {
            "color": PALETTE[k],
            "marker": _MARKERS[k],
            "ls": "",
            "ms": 6,
            "mec": "black",
        }
        x = columns + 0.1 + 0.8 * (k + 0.5) / len(shown)
        axes.plot(x, np.minimum(shares[name], top), mew=0.4, clip_on=False, **style)
        entries.append((Line2D([], [], mew=0.4, **style), text))
    for column, name in enumerate(names):
        column_text(axes, column + 0.5, -0.03, name, size=NAME_SIZE, rotation=0 if upright else 90)
    sheet.legend(0.85 + width + 0.15, 0.15, entries)
    return sheet.figure
