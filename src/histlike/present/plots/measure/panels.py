"""Grids of binned panels with ratio panels below them, and stacks of samples against data."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter
from scipy.special import gammaincinv, ndtr

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.values import one_or_many
from histlike.present.experiment import share_of
from histlike.present.layout import Sheet, column_text, leave_room, natural_key
from histlike.present.markup import typeset
from histlike.present.plotting import GREY
from histlike.present.rc import PALETTE
from histlike.present.text import label, widest
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import Presentation

MAIN_HEIGHT, RATIO_HEIGHT = 3.0, 0.95  # in inches
LEFT, RIGHT, ABOVE, BELOW = 0.92, 0.25, 0.3, 0.65  # the margins of a panel
BAND: dict[str, Any] = {"facecolor": "none", "edgecolor": "#444444", "hatch": "/////", "lw": 0}
OVERLAY: dict[str, Any] = {"color": PALETTE[2], "ls": "--"}

_SIGNAL_COLOURS = (PALETTE[2], "#e8559a", "#6b1100")
_OTHERS_COLOUR = "#d9d9d9"
_BLINDED_COLOUR = "#ececec"
_WIDTH_OF_LABEL = 0.25  # the share of a panel that "Blinded" needs when it is written across


def select_names(
    noun: str,
    wanted: str | Iterable[str] | None,
    names: Collection[str],
    presentation: Presentation,
) -> list[str]:
    """Return the channels or samples that match `wanted`, or all, in the side file's order."""
    listed = presentation.channels if noun == "channel" else presentation.samples
    ordered = [n for n in dict.fromkeys([*listed, *sorted(names, key=natural_key)]) if n in names]
    found = []
    for pattern in () if wanted is None else one_or_many(wanted):
        if not (matches := matching([pattern], ordered)):
            hint = suggestion(pattern, names) or f" It has {listing(ordered)}."
            raise HistlikeError(f"The result has no {noun} {pattern!r} to plot.{hint}")
        found += matches
    return list(dict.fromkeys(found)) or ordered


def grid_size(n_panels: int, width: float, height: float) -> tuple[int, tuple[float, float]]:
    """Return the number of columns of a grid of panels, and its size in inches."""
    columns = 2 if n_panels == 4 else min(n_panels, 3)
    cell = ABOVE + height + RATIO_HEIGHT + BELOW
    return columns, (columns * (LEFT + width + RIGHT), math.ceil(n_panels / columns) * cell)


def panel_corners(
    columns: int, width: float, height: float = MAIN_HEIGHT
) -> Iterator[tuple[float, float]]:
    for row, column in (divmod(number, columns) for number in count()):
        top = ABOVE + row * (ABOVE + height + RATIO_HEIGHT + BELOW)
        yield LEFT + column * (LEFT + width + RIGHT), top


def panel_title(axes: Axes, name: str, aside: str, width: float) -> None:
    """Write `name` above a panel on the left, shrunk to fit beside `aside` on the right."""
    text, spare = label(name, 48), width - widest([aside], 10) - 0.15
    size = max(min(11, 11 * spare / (widest([text]) or 1)), 6)
    above: dict[str, Any] = {"transform": axes.transAxes, "va": "bottom"}
    axes.text(0, 1.02, text, size=size, **above)
    axes.text(1, 1.02, aside, ha="right", size=10, color=GREY, **above)


def panel_pair(
    sheet: Sheet, left: float, top: float, width: float, height: float, edges: Floats
) -> tuple[Axes, Axes]:
    """Add a main panel and the ratio panel below it."""
    main = sheet.axes(left, top, width, height, xlim=edges[[0, -1]])
    ratio = sheet.axes(left, top + height + 0.06, width, RATIO_HEIGHT, sharex=main)
    main.tick_params(labelbottom=False)
    return main, ratio


def centre_ratio(axes: Axes, centre: float, reach: float, title: str) -> None:
    """Show `centre` ± `reach`, with ticks that keep clear of the main panel's."""
    decade = 10 ** math.floor(math.log10(0.8 * reach))
    step = max(n * decade for n in (1, 2, 2.5, 5) if n == 1 or n * decade <= 0.8 * reach)
    axes.set(yticks=[centre - step, centre, centre + step], ylim=(centre - reach, centre + reach))
    axes.set_ylabel(title, size=10.5)


def set_lower_range(axes: Axes, ends: tuple[float, float] | None) -> None:
    """Give a lower panel this range, if there is one, with ticks clear of its neighbours'."""
    if ends is not None:
        (low, high), ticks = ends, MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends)
        inner = [tick for tick in ticks if 0.06 < (tick - low) / (high - low) < 0.94]
        axes.set(yticks=inner, ylim=ends)


def bin_edges(presentation: Presentation, channel: str, n_bins: int) -> Floats:
    """Return the side file's edges, or those that centre each bin on its index."""
    return np.array(presentation.channel(channel).edges or np.arange(n_bins + 1) - 0.5, dtype=float)


def per_bin_width(
    presentation: Presentation, channel: str, edges: Floats, per_width: bool | float | None
) -> tuple[Floats, str]:
    """Return what each bin's events are multiplied by, and the title of the y axis.

    Unless `per_width` is False, unequal bins are scaled to that width, by default the narrowest.
    """
    widths, style = np.diff(edges), presentation.channel(channel)
    is_even = _is_even(edges)
    if per_width is False or style.edges is None:
        return np.ones(len(widths)), "Events" if is_even else "Events / bin"
    if per_width is not None and per_width is not True:
        return per_width / widths, events_per(per_width, style.axis)
    if is_even:
        has_title = per_width or _unit(style.axis)
        return np.ones(len(widths)), events_per(
            widths.mean(), style.axis
        ) if has_title else "Events"
    width = float(f"{widths.min():.2g}")
    return width / widths, events_per(width, style.axis)


def _is_even(edges: Floats) -> bool:
    """Tell whether bins are equally wide, but for the rounding of their edges."""
    widths = np.diff(edges)
    return bool(np.allclose(widths, widths[0], rtol=5e-3, atol=0))


def events_per(width: float, axis: str | None) -> str:
    """Return the title of an axis of events in bins of this width.

    >>> events_per(50, "Mass [GeV]"), events_per(1, "Mass (GeV)"), events_per(0.1, "Score")
    ('Events / 50 GeV', 'Events / GeV', 'Events / 0.1')
    """
    unit = _unit(axis)
    return f"Events / {unit or '1.0'}" if width == 1 else f"Events / {width:.4g} {unit}".strip()


def _unit(axis: str | None) -> str:
    found = re.search(r"\s(?:\[([^][]+)\]|\(([kMGT]?eV[^()]*)\))$", axis or "")
    return label(typeset(found[1] or found[2]), 16) if found else ""


def label_y_axis(axes: Axes, title: str = "Events") -> None:
    axes.set_ylabel(title)
    if axes.get_yscale() == "linear" and not 0.1 < axes.get_ylim()[1] < 1e5:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))  # an offset would overlap the title


def label_x_axis(
    axes: Axes, presentation: Presentation, channel: str, observable: str | None = None
) -> None:
    style = presentation.channel(channel)
    if style.edges is None and observable is None:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.xaxis.minorticks_off()
        axes.set_xlabel(f"{label(style.axis, 36)}, bin" if style.axis else "Bin")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axes.set_xlabel(label(style.axis or observable or "", 44))


def draw_breaks(
    pair: tuple[Axes, Axes],
    presentation: Presentation,
    channel: str,
    edges: Floats,
    room: float = 0,
) -> None:
    """Mark where bins do not adjoin, as between the rows of an unrolled histogram."""
    main, _ = pair
    for axes, top in zip(pair, (1 - room - share_of(main), 1), strict=True):
        for index in presentation.channel(channel).breaks:
            axes.axvline(edges[index], ymax=top, color=GREY, ls="--", lw=0.8, zorder=3)


class Layer(NamedTuple):
    label: str
    color: str
    samples: Sequence[str]


class Stack(NamedTuple):
    """The contents of a panel: the bins of one channel, or one bin per channel."""

    edges: Floats
    samples: Mapping[str, Floats]
    total: Floats
    uncertainty: Floats
    observed: Floats  # NaN where blinded
    sigmas: Floats  # of Gaussian data, and NaN for counts
    overlay: Floats | None  # a signal that is not in the total
    scale: Floats | float = 1.0  # from the events in each bin to the height at which they are drawn
    title: str = "Events"


def layers(
    shares: Mapping[str, float],
    signals: Sequence[str],
    presentation: Presentation,
    order: str | Iterable[str] = (),
) -> list[Layer]:
    """Return a stack's layers from the top down, beginning with the names or labels in `order`.

    Samples that share a label are one layer, and so are those beyond the palette.
    """
    listed = [name for name in presentation.samples if name in shares]
    rest = sorted(shares.keys() - set(listed), key=lambda name: (-shares[name], name))
    by_label: dict[str, list[str]] = {}
    for name in dict.fromkeys([*(name for name in rest if name in signals), *listed, *rest]):
        by_label.setdefault(presentation.sample(name).label or name, []).append(name)
    chosen = [text for pattern in one_or_many(order) for text in _labels_like(pattern, by_label)]
    taken = {str(presentation.sample(name).color).lower() for name in listed}
    spare = [colour for colour in PALETTE if colour not in {*taken, *_SIGNAL_COLOURS}]
    reds = [colour for colour in _SIGNAL_COLOURS if colour not in taken]
    # The order changes no colour, unless it names a sample for which none would be left.
    found, merged = {}, []
    for text in dict.fromkeys([*chosen * (len(by_label) > len(spare)), *by_label]):
        names = by_label[text]
        own = next(filter(None, (presentation.sample(name).color for name in names)), None)
        pool = reds if reds and set(names) & set(signals) else spare
        if own or pool:
            found[text] = Layer(text, own or pool.pop(0), names)
        else:
            merged.append(text)
    ordered = [found[text] for text in dict.fromkeys([*chosen, *by_label]) if text in found]
    if merged:
        name = f"{len(merged)} others" if merged[1:] else merged[0]
        ordered.append(Layer(name, _OTHERS_COLOUR, [n for text in merged for n in by_label[text]]))
    return ordered


def _labels_like(pattern: str, by_label: Mapping[str, Sequence[str]]) -> list[str]:
    known = {name: text for text, names in by_label.items() for name in (text, *names)}
    if not (matches := [pattern] if pattern in known else matching([pattern], known)):
        hint = suggestion(pattern, known) or f" It has {listing(by_label)}."
        raise HistlikeError(f"The result has no sample {pattern!r} to put in order.{hint}")
    return [known[name] for name in matches]


def draw_stack(
    main: Axes,
    ratio: Axes,
    stack: Stack,
    order: Sequence[Layer],
    *,
    log: bool | None,
    room: float,
    data: str,
    ratio_range: tuple[float, float] | None = None,
) -> None:
    """Draw both panels, and keep the fraction `room` at the top of the main one clear.

    `data` is the word for the points.
    """
    edges, scale, zero = stack.edges, stack.scale, np.zeros_like(stack.total)
    total, uncertainty, observed = scale * np.array(
        [stack.total, stack.uncertainty, stack.observed]
    )
    heights = [
        scale * sum((stack.samples.get(name, zero) for name in each.samples), zero)
        for each in order
    ]
    # Negative yields lower the base, so that the top of the stack is still the total.
    base = sum((np.minimum(height, 0) for height in heights), zero)
    for layer, height in zip(order[::-1], heights[::-1], strict=True):
        if np.any(height > 0):
            top = base + np.maximum(height, 0)
            fill(main, edges, base, top, facecolor=layer.color, edgecolor="black", lw=0.4)
            base = top
    fill(main, edges, total - uncertainty, total + uncertainty, **BAND)
    low, high = scale * error_bars(stack.observed, stack.sigmas)
    tops = [high, total + np.minimum(uncertainty, 2 * np.abs(total))]
    if stack.overlay is not None:
        main.stairs(scale * stack.overlay, edges, baseline=None, lw=1.6, zorder=2, **OVERLAY)
        tops.append(scale * stack.overlay)
    draw_data(main, edges, observed, low, high)
    lowest = np.fmin(low, total).min(where=~np.isnan(stack.sigmas), initial=0)
    if lowest < 0 and not log:
        leave_room(main, 1.1 * lowest, max(np.nanmax(tops), 0), room)
    else:
        scale_y_axis(main, np.nanmax(tops) or 1.0, np.append(total, observed), log, room)
    label_y_axis(main, stack.title)
    _ratio(ratio, stack, data, ratio_range)


def fill(axes: Axes, edges: Floats, low: Floats, high: Floats, **style: Any) -> None:
    x = np.repeat(edges, 2)[1:-1]
    y = np.clip([*np.repeat(high, 2), *np.repeat(low, 2)[::-1]], -1e30, 1e30)
    # The limits are set by hand, and add_patch would spend long on finding them.
    axes.add_artist(Polygon(np.column_stack([[*x, *x[::-1]], y]), **style))


def error_bars(observed: Floats, sigmas: Floats) -> Floats:
    """Return the lower and the upper ends: ± `sigmas`, or Poisson intervals where that is NaN."""
    counted = _poisson_interval(np.maximum(observed, 0))
    return np.where(np.isnan(sigmas), counted, (observed - sigmas, observed + sigmas))


def _poisson_interval(counts: Floats) -> tuple[Floats, Floats]:
    """Return Garwood's central 68% interval."""
    low = np.where(counts == 0, 0, gammaincinv(np.where(counts == 0, 1, counts), ndtr(-1)))
    return low, np.asarray(gammaincinv(counts + 1, ndtr(1)), dtype=float)


def draw_data(axes: Axes, edges: Floats, values: Floats, low: Floats, high: Floats) -> None:
    seen = np.isfinite(values)
    centres = (edges[1:] + edges[:-1])[seen] / 2
    axes.vlines(centres, low[seen], high[seen], color="black", lw=1.1, zorder=3)
    if not _is_even(edges):
        axes.hlines(
            values[seen], edges[:-1][seen], edges[1:][seen], color="black", lw=1.1, zorder=3
        )
    size = 4.5 if len(values) < 60 else 2
    axes.plot(centres, values[seen], "o", color="black", ms=size, zorder=3)


def scale_y_axis(axes: Axes, highest: float, values: Floats, log: bool | None, room: float) -> None:
    smallest = max(values[values > 0].min(initial=abs(highest)), 1e-7 * abs(highest))
    if log or (log is None and highest > 50 * smallest and highest > 30):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
        leave_room(axes, min(smallest / 12, highest / 100), highest, room)
    else:
        leave_room(axes, 0, highest, room)


def _ratio(axes: Axes, stack: Stack, data: str, ends: tuple[float, float] | None) -> None:
    low, high = error_bars(stack.observed, stack.sigmas)
    edges, total = stack.edges, np.where(stack.total > 0, stack.total, np.nan)
    ratio, band = stack.observed / total, np.nan_to_num(stack.uncertainty / total, posinf=1e30)
    needed = np.concatenate([high / total - 1, 1 - low / total, band])
    reach = float(np.clip(1.15 * np.nanmax(needed), 1e-4, 1.6)) if np.nanmax(needed) else 0.5
    bottom, top = ends or (max(1 - reach, 0), 1 + reach)
    fill(axes, edges, 1 - band, 1 + band, **BAND)
    axes.axhline(1, color=GREY, lw=0.8, ls="--")
    draw_data(axes, edges, ratio, low / total, high / total)
    centres, beyond = (edges[1:] + edges[:-1]) / 2, (ratio > top) | (np.isnan(total) & (low > 0))
    for marked, share, marker in (beyond, 0.94, "^"), (ratio < bottom, 0.06, "v"):
        y = np.full(marked.sum(), bottom + share * (top - bottom))
        axes.plot(centres[marked], y, marker, color=PALETTE[2])
    centre_ratio(axes, 1, reach, f"{data} / pred.")
    axes.set_ylim(bottom=bottom)
    set_lower_range(axes, ends)
    mark_blinded(axes, edges, np.isnan(stack.observed))


def mark_blinded(axes: Axes, edges: Floats, blinded: Mask) -> None:
    """Shade each run of blinded bins, and label it once."""
    steps = np.flatnonzero(np.diff(blinded, prepend=False, append=False))
    for low, high in edges[steps].reshape(-1, 2):
        axes.axvspan(low, high, color=_BLINDED_COLOUR, lw=0, zorder=0)
        is_narrow = high - low < _WIDTH_OF_LABEL * (edges[-1] - edges[0])
        style: dict[str, Any] = {"rotation": 90, "size": 8} if is_narrow else {}
        box = {"facecolor": _BLINDED_COLOUR, "lw": 0, "pad": 1}
        column_text(axes, (low + high) / 2, 0.5, "Blinded", va="center", bbox=box, **style)
