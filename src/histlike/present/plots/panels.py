"""Grids of binned panels, each with a small one for ratios below it."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import count

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.values import one_or_many
from histlike.present.figure import GREY
from histlike.present.sheet import Sheet, label, natural, widest
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import Presentation

MAIN_HEIGHT, RATIO_HEIGHT = 3.0, 0.95  # in inches
LEFT, RIGHT, ABOVE, BELOW = 0.92, 0.25, 0.3, 0.65  # the margins of a panel


def chosen(
    noun: str,
    wanted: str | Iterable[str] | None,
    names: Collection[str],
    presentation: Presentation,
) -> list[str]:
    """Return the names that patterns select, in the side file's order and then the natural one."""
    listed = presentation.channels if noun == "channel" else presentation.samples
    ordered = [n for n in dict.fromkeys([*listed, *sorted(names, key=natural)]) if n in names]
    found = []
    for pattern in () if wanted is None else one_or_many(wanted):
        if not (matches := matching([pattern], ordered)):
            hint = suggestion(pattern, names) or f" It has {listing(ordered)}."
            raise HistlikeError(f"The result has no {noun} {pattern!r} to plot.{hint}")
        found += matches
    return list(dict.fromkeys(found)) or ordered


def grid(n_panels: int, width: float, height: float) -> tuple[int, tuple[float, float]]:
    """Return the number of columns of panels, and the size of them all."""
    columns = 2 if n_panels == 4 else min(n_panels, 3)
    cell = ABOVE + height + RATIO_HEIGHT + BELOW
    return columns, (columns * (LEFT + width + RIGHT), math.ceil(n_panels / columns) * cell)


def cells(columns: int, width: float, height: float = MAIN_HEIGHT) -> Iterator[tuple[float, float]]:
    for row, column in (divmod(number, columns) for number in count()):
        top = ABOVE + row * (ABOVE + height + RATIO_HEIGHT + BELOW)
        yield LEFT + column * (LEFT + width + RIGHT), top


def head(axes: Axes, name: str, aside: str, width: float) -> None:
    """Write a name above a panel, small enough to fit beside a remark."""
    text, spare = label(name, 48), width - widest([aside], 10) - 0.15
    size = max(min(11, 11 * spare / (widest([text]) or 1)), 6)
    axes.text(0, 1.02, text, transform=axes.transAxes, va="bottom", size=size)
    axes.text(
        1, 1.02, aside, transform=axes.transAxes, va="bottom", ha="right", size=10, color=GREY
    )


def panel_pair(
    sheet: Sheet, left: float, top: float, width: float, height: float, edges: Floats
) -> tuple[Axes, Axes]:
    """Add a main panel of some height, and a small one below it."""
    main = sheet.axes(left, top, width, height, xlim=edges[[0, -1]])
    ratio = sheet.axes(left, top + height + 0.06, width, RATIO_HEIGHT, sharex=main)
    main.tick_params(labelbottom=False)
    for axes in (main, ratio):
        axes.yaxis.set_label_coords(-0.62 / width, 1)
    return main, ratio


def centre_ratio(axes: Axes, centre: float, reach: float, title: str) -> None:
    """Show `centre` ± `reach`, with ticks that keep clear of the main panel's."""
    decade = 10 ** math.floor(math.log10(0.8 * reach))
    step = max(n * decade for n in (1, 2, 2.5, 5) if n == 1 or n * decade <= 0.8 * reach)
    axes.set(yticks=[centre - step, centre, centre + step], ylim=(centre - reach, centre + reach))
    axes.set_ylabel(title, size=10.5)


def bin_edges(presentation: Presentation, channel: str, n_bins: int) -> Floats:
    """Return the side file's edges, or those that centre each bin on its index."""
    return np.array(presentation.channel(channel).edges or np.arange(n_bins + 1) - 0.5, dtype=float)


def name_events(axes: Axes) -> None:
    axes.set_ylabel("Events")
    if axes.get_yscale() == "linear" and not 0.1 < axes.get_ylim()[1] < 1e5:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))  # a common factor would hit the title


def name_bins(axes: Axes, presentation: Presentation, channel: str) -> None:
    style = presentation.channel(channel)
    if style.edges is None:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.xaxis.minorticks_off()
        axes.set_xlabel(f"{label(style.axis, 36)}, bin" if style.axis else "Bin")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axes.set_xlabel(label(style.axis or "", 44))
