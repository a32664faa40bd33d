"""The confidence belt of a Neyman construction."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from histlike.infer.belt import ORDERING_NAMES, Belt
from histlike.present.figure import PALETTE, Figure
from histlike.present.sheet import Entry, Sheet, label
from histlike.present.table import with_signs


def draw_belt(
    belt: Belt, pieces: Sequence[tuple[float, float]], *, note: str = "", title: str | None = None
) -> Figure:
    """Draw the observable across and the parameter upwards, with an interval's `pieces` marked."""
    how = f"Neyman construction with {ORDERING_NAMES[belt.ordering]} ordering. {note}"
    sheet = Sheet(6.2, 5.05, title=title, note=how.strip())
    axes = sheet.axes(0.95, 0.4, 5.0, 4.05)
    seen = [] if belt.observed is None else [belt.observed]
    ends = np.concatenate([belt.lower, belt.upper, seen])
    ends = ends[np.isfinite(ends)]
    counts = bool(np.all(ends == np.round(ends)))
    pad = 0.5 * counts  # a count fills its column
    low, high = (ends.min() - pad, ends.max() + pad) if len(ends) else (0, 1)
    margin = 0.04 * (high - low) or 1
    left, right = (
        np.clip(edge, low - 2 * margin, high + 2 * margin)
        for edge in (belt.lower - pad, belt.upper + pad)
    )
    style = {"facecolor": to_rgba(PALETTE[0], 0.3), "edgecolor": PALETTE[0]}
    band = axes.fill_betweenx(belt.values, left, right, step="mid" if counts else None, lw=1)
    band.set(**style)
    entries: list[Entry] = [(band, f"{100 * belt.cl:.4g}% CL belt")]
    bottom, top = belt.values[[0, -1]]
    for observed in seen:
        entries.append((axes.axvline(observed, color="black", lw=1, ls="--"), "Observed"))
        for piece in pieces:
            shown = np.clip(piece, bottom, top)
            (bar,) = axes.plot([observed] * 2, shown, color=PALETTE[2], lw=4)
            bar.set_solid_capstyle("butt")
        if pieces:
            span = pieces[0][0], pieces[-1][1]
            within = [end for end in span if bottom < end < top]
            axes.hlines(within, low - margin, observed, color=PALETTE[2], lw=0.9, ls=":")
            entries.append((bar, with_signs("[{:.4g}, {:.4g}]".format(*span))))
    axes.set(xlim=(low - margin, high + margin), ylim=(bottom, top))
    axes.set(xlabel=label(belt.observable, 50), ylabel=label(belt.parameter, 42))
    if counts:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.minorticks_off()
    sheet.legend(0.95, 0.12, entries, columns=3)
    return sheet.figure
