"""Plots of yields against data, by bin or by region, and of one systematic's templates."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Literal, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, check_choice
from histlike.infer.measure.prefit import Template
from histlike.infer.measure.yields import DEFINITION, ChannelYields
from histlike.present.layout import (
    Entry,
    Sheet,
    column_text,
    first,
    label,
    labels,
    truncation_note,
    widest,
)
from histlike.present.plots.measure import curves, panels, regions
from histlike.present.plots.measure.panels import ABOVE, LEFT, MAIN_HEIGHT, Layer, Stack
from histlike.present.plotting import GREY, PALETTE, Figure
from histlike.present.tables.yields import data_name
from histlike.workspace.presentation import Presentation

MAX_PANELS = 12  # beyond which the summary is the default

Shown = Literal["yields", "differences", "sources"]

_LEGEND_ROW = 0.195
_ROLES = ("control", "validation", "signal", None)


def yields_plot(
    result: hl.YieldsResult,
    *,
    presentation: Presentation,
    channel: str | Iterable[str] | None = None,
    summary: bool | None = None,
    prefit: bool = False,
    log: bool | None = None,
    residuals: bool = False,
    show: Shown = "yields",
) -> Figure:
    names = panels.select_names(
        "channel", channel, [each.name for each in result.channels], presentation
    )
    channels = [result[name] for name in names]
    check_choice("show", show, get_args(Shown))
    if show == "differences":
        return regions.differences_plot(result, channels, presentation, summed=summary is not False)
    if show == "sources":
        return regions.sources_plot(channels, presentation, prefit=prefit)
    if summary is None:
        summary = len(names) > MAX_PANELS or (
            len(names) > 1 and not any(map(has_distribution, channels))
        )
    overlaid = result.signals if result.background_only and not prefit else ()
    stacks = [_stack(each, presentation, prefit, overlaid, summed=summary) for each in channels]
    order = panels.layers(_shares(result), result.signals, presentation)
    smooth = [None if summary else curves.curves_of(each, prefit, overlaid) for each in channels]
    entries = _legend_entries(result, data_name(result, channels), stacks, smooth, order)
    stage = "Pre-fit" if prefit else "Background-only fit" if result.background_only else "Post-fit"
    errors = (
        "68% Poisson intervals" if np.isnan((curve or stack).sigmas).all() else "±1σ errors"
        for stack, curve in zip(stacks, smooth, strict=True)
    )
    lower: curves.Lower = "residuals" if residuals else "pulls"
    note = f"{DEFINITION} The points have {' or '.join(sorted(set(errors)))}."
    if result.pseudo_data:
        note += f" They are {result.pseudo_data.description}."
    note += f" {curves.NOTES[lower]}" * any(smooth)
    if summary:
        marked = result.validation_regions
        roles = ["validation" if n in marked else presentation.channel(n).role for n in names]
        return _region_summary(
            result, channels, roles, stacks, order, entries, presentation, stage, note, log
        )
    lone = len(stacks) == 1
    width = 4.9 if lone else 3.5
    n_columns, size = panels.grid_size(len(stacks), width, MAIN_HEIGHT)
    columns, legend = _legend_shape(entries, (size[0] - LEFT - panels.RIGHT) - 0.3 * lone)
    # A lone panel holds the legend, and grows to do so. Several have it above them.
    sheet = Sheet(size[0], size[1] + legend, title=presentation.title, note=note)
    height, room = MAIN_HEIGHT + legend * lone, 0.08 + lone * legend / (MAIN_HEIGHT + legend)
    sheet.legend(LEFT + 0.2 * lone, 0.08 + (ABOVE + 0.08) * lone, entries, columns)
    corners = panels.panel_corners(n_columns, width)
    for each, stack, curve, (left, top) in zip(channels, stacks, smooth, corners, strict=False):
        top += legend * (not lone)
        main, ratio = panels.panel_pair(sheet, left, top, width, height, (curve or stack).edges)
        data = _word(result, [each])
        if curve:
            signals = result.signals
            curves.draw_curves(
                main, ratio, curve, order, signals, lower=lower, log=log, room=room, data=data
            )
        else:
            panels.draw_stack(main, ratio, stack, order, log=log, room=room, data=data)
            panels.draw_breaks((main, ratio), presentation, each.name, stack.edges, room)
        observable = each.spectrum.observable if each.spectrum else None
        panels.label_x_axis(ratio, presentation, each.name, observable)
        name = presentation.channel(each.name).label or each.name
        panels.panel_title(main, name, stage if prefit or each.fitted else "Extrapolated", width)
    return sheet.figure


def _word(result: hl.YieldsResult, channels: Sequence[ChannelYields]) -> str:
    """Return "Data", or for pseudo-data their kind in one word."""
    return data_name(result, channels).split()[0].capitalize()


def has_distribution(channel: ChannelYields) -> bool:
    """Tell whether a channel has more to show than one number."""
    return len(channel.prefit.total.values) > 1 or channel.spectrum is not None


def _shares(result: hl.YieldsResult) -> dict[str, float]:
    """Sum each sample's pre-fit fractions of all channels. This orders every stack alike."""
    shares: dict[str, float] = defaultdict(float)
    for channel in result.channels:
        for name, events in channel.prefit.samples.items():
            shares[name] += abs(events.sum / (channel.prefit.total.sum or 1))
    return shares


def _stack(
    channel: ChannelYields,
    presentation: Presentation,
    prefit: bool,
    overlaid: Collection[str],
    *,
    summed: bool,
) -> Stack:
    prediction = channel.prefit if prefit else channel.postfit
    total = prediction.total

    def binned(values: Floats) -> Floats:
        return values.sum(keepdims=True) if summed else values

    signals = [each.values for name, each in channel.prefit.samples.items() if name in overlaid]
    sigmas = binned(total.values) * np.nan
    if given := channel.observed_uncertainties:
        sigmas = np.array([given.sum]) if summed else given.bins
    return Stack(
        edges=panels.bin_edges(presentation, channel.name, len(total.values)),
        samples={name: binned(each.values) for name, each in prediction.samples.items()},
        total=binned(total.values),
        uncertainty=np.array([total.sum_uncertainty]) if summed else total.uncertainties,
        observed=binned(total.values * np.nan if channel.observed is None else channel.observed),
        sigmas=sigmas,
        overlay=binned(np.sum(signals, axis=0)) if signals else None,
    )


def _legend_entries(
    result: hl.YieldsResult,
    data: str,
    stacks: Sequence[Stack],
    smooth: Sequence[curves.Curves | None],
    order: Sequence[Layer],
) -> list[Entry]:
    entries: list[Entry] = []
    if any(np.isfinite(each.observed).any() for each in stacks):
        point = Line2D([], [], color="black", marker="o", lw=1.1)
        entries.append((point, data.capitalize()))
    if drawn := [each for each in smooth if each]:
        entries += curves.legend_entries(drawn, order, result.signals)
    if not (stacks := [stack for stack, curve in zip(stacks, smooth, strict=True) if not curve]):
        return entries
    present = {name for each in stacks for name, events in each.samples.items() if events.any()}
    shown = [layer for layer in order if present.intersection(layer.samples)]
    for layer, name in zip(shown, labels([layer.label for layer in shown], 32), strict=True):
        entries.append((Patch(facecolor=layer.color, edgecolor="black", lw=0.4), name))
    if any(each.overlay is not None for each in stacks) and not drawn:
        entries.append((Line2D([], [], **panels.OVERLAY), "Pre-fit signal"))
    return [*entries, (Patch(**panels.BAND), "Uncertainty")]


def _legend_shape(entries: Sequence[Entry], width: float) -> tuple[int, float]:
    """Return the most columns that fit in a width, and the height that the legend then has."""
    columns = max(int(width / (widest((name for _, name in entries), 10) + 0.45)), 1)
    rows = math.ceil(len(entries) / columns)
    return math.ceil(len(entries) / rows), _LEGEND_ROW * rows + 0.1


def _region_summary(
    result: hl.YieldsResult,
    channels: Sequence[ChannelYields],
    roles: Sequence[str | None],
    stacks: Sequence[Stack],
    order: Sequence[Layer],
    entries: Sequence[Entry],
    presentation: Presentation,
    stage: str,
    note: str,
    log: bool | None,
) -> Figure:
    styles = [presentation.channel(each.name) for each in channels]
    by_role = sorted(range(len(styles)), key=lambda i: _ROLES.index(roles[i]))
    outside = [stage != "Pre-fit" and not each.fitted for each in channels]
    names = labels([styles[i].label or channels[i].name for i in by_role], 48)
    names = [name + " *" * outside[i] for name, i in zip(names, by_role, strict=True)]
    width, longest = max(5.6, 0.21 * len(names)), widest(names, 9.5)
    upright = longest < 0.95 * width / len(names)
    columns, legend = _legend_shape(entries, width - 0.3)
    height = MAIN_HEIGHT + legend
    sheet = Sheet(
        LEFT + width + panels.RIGHT,
        ABOVE + height + panels.RATIO_HEIGHT + (0.45 if upright else longest + 0.3),
        title=presentation.title,
        note=f"Each region is summed over its bins. {note}" + " * Not in the fit." * any(outside),
    )
    joined = _joined([stacks[i] for i in by_role])
    main, ratio = panels.panel_pair(sheet, LEFT, ABOVE, width, height, joined.edges)
    panels.draw_stack(
        main,
        ratio,
        joined,
        order,
        log=log,
        room=0.15 + legend / height,
        data=_word(result, channels),
    )
    sheet.legend(LEFT + 0.2, ABOVE + 0.16, entries, columns)
    panels.panel_title(main, "Summary of the regions", stage, width)
    ratio.set_xticks([])
    ratio.xaxis.minorticks_off()
    for x, name in enumerate(names):
        column_text(ratio, x + 0.5, -0.08, name, size=9.5, rotation=0 if upright else 90)
    _mark_roles(main, ratio, [roles[i] for i in by_role], 0.93 - legend / height)
    return sheet.figure


def _joined(stacks: Sequence[Stack]) -> Stack:
    """Put stacks of one bin each side by side."""
    zero = np.zeros(1)
    overlays = [zero if each.overlay is None else each.overlay for each in stacks]
    return Stack(
        edges=np.arange(len(stacks) + 1.0),
        samples={
            name: np.concatenate([each.samples.get(name, zero) for each in stacks])
            for name in {name for each in stacks for name in each.samples}
        },
        total=np.concatenate([each.total for each in stacks]),
        uncertainty=np.concatenate([each.uncertainty for each in stacks]),
        observed=np.concatenate([each.observed for each in stacks]),
        sigmas=np.concatenate([each.sigmas for each in stacks]),
        overlay=np.concatenate(overlays) if np.any(overlays) else None,
    )


def _mark_roles(main: Axes, ratio: Axes, roles: Sequence[str | None], height: float) -> None:
    start = 0
    for role, members in groupby(roles):
        if start:
            main.axvline(start, ymax=height, color="black", lw=0.8, ls="--")
            ratio.axvline(start, color="black", lw=0.8, ls="--")
        end = start + len(list(members))
        column_text(main, (start + end) / 2, height, (role or "").capitalize(), color=GREY, size=10)
        start = end


def templates_plot(
    result: hl.TemplatesResult,
    *,
    presentation: Presentation,
    channel: str | Iterable[str] | None = None,
    sample: str | Iterable[str] | None = None,
    top: int | None = 6,
) -> Figure:
    every = result.templates
    channels = panels.select_names("channel", channel, {t.channel for t in every}, presentation)
    samples = panels.select_names("sample", sample, {t.sample for t in every}, presentation)
    wanted = [t for t in every if t.channel in channels and t.sample in samples]
    if not wanted:
        raise HistlikeError(
            f"There is nothing to plot: {result.parameter!r} changes no such yield."
        )
    shown = first(sorted(wanted, key=_variation_chi2, reverse=True), top)
    width, height = 3.5, 2.0
    columns, size = panels.grid_size(len(shown), width, height)
    note = "Pre-fit yields at θ₀ and θ₀ ± σ₀, normalisation and shape together."
    note += truncation_note(shown, wanted, "most significant variations")
    sheet = Sheet(size[0], size[1] + 0.55, title=presentation.title, note=note)
    sheet.text(LEFT, 0.05, label(presentation.parameter(result.parameter), 40 * columns), size=12)
    for each, (left, above) in zip(
        shown, panels.panel_corners(columns, width, height), strict=False
    ):
        edges = panels.bin_edges(presentation, each.channel, len(each.nominal))
        edges = edges if each.edges is None else each.edges
        main, ratio = panels.panel_pair(sheet, left, above + 0.55, width, height, edges)
        lines = _variations(main, ratio, edges, each)
        panels.draw_breaks((main, ratio), presentation, each.channel, edges)
        panels.label_x_axis(ratio, presentation, each.channel, each.observable)
        name = presentation.channel(each.channel).label or each.channel
        aside = label(presentation.sample(each.sample).label or each.sample, 22)
        panels.panel_title(main, name, aside, width)
    sheet.legend(LEFT, 0.32, list(zip(lines, ("Nominal", "+1σ", "−1σ"), strict=True)), 3)
    return sheet.figure


def _variation_chi2(each: Template) -> float:
    change = np.maximum(np.abs(each.up - each.nominal), np.abs(each.down - each.nominal))
    return float(np.sum(change**2 / np.maximum(np.abs(each.nominal), 1)))


def _variations(main: Axes, ratio: Axes, edges: Floats, each: Template) -> list[Line2D]:
    events = np.array([each.nominal, each.up, each.down])
    percent = 100 * (events - each.nominal) / np.where(each.nominal, np.abs(each.nominal), np.nan)
    x, lines = np.repeat(edges, 2)[1:-1], []
    for row, (colour, style) in enumerate((("black", "-"), (PALETTE[2], "-"), (PALETTE[0], "--"))):
        lines += main.plot(x, np.repeat(events[row], 2), style, color=colour, lw=1.3)
        ratio.plot(x, np.repeat(percent[row], 2), style, color=colour, lw=1.3)
    reach = 1.35 * (np.abs(np.nan_to_num(percent)).max() or 1)
    main.set(ylim=(1.15 * min(events.min(), 0), 1.15 * max(events.max(), 1e-30)))
    panels.label_y_axis(main)
    panels.centre_ratio(ratio, 0, reach, "Change [%]")
    return lines
