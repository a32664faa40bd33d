"""The plot of yields against data: its options, and a panel for each channel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, TypeVar, get_args

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, check_choice
from histlike.infer.measure.yields import DEFINITION, ChannelYields
from histlike.present import experiment
from histlike.present.layout import (
    Entry,
    Sheet,
    align_y_titles,
    legend_shape,
    top_of_frame,
)
from histlike.present.plots.measure import curves, panels, regions
from histlike.present.plots.measure.drawing import FRAME_TOP, Drawing
from histlike.present.plots.measure.panels import (
    ABOVE,
    LEFT,
    MAIN_HEIGHT,
    Layer,
    Stack,
)
from histlike.present.plots.measure.region_summary import region_summary
from histlike.present.plotting import Figure
from histlike.present.tables.yields import data_name
from histlike.present.text import label, labels
from histlike.workspace.presentation import Presentation

MAX_PANELS = 12  # beyond which the summary is the default

Shown = Literal["yields", "differences", "sources"]

_Panel = TypeVar("_Panel", Stack, curves.Curves)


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
    order: str | Iterable[str] = (),
    per_width: bool | float | None = None,
    signal_scale: float | None = None,
    significance: bool = True,
    x_range: tuple[float, float] | None = None,
    y_range: tuple[float, float] | None = None,
    ratio_range: tuple[float, float] | None = None,
) -> Figure:
    names = panels.select_names("channel", channel, list(result), presentation)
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
    if summary and x_range:
        raise HistlikeError("The summary has no x range. Choose its regions, or draw the panels.")
    if y_range and y_range[0] <= 0 and log:
        raise HistlikeError(
            f"A logarithmic axis cannot start at {y_range[0]:g}. Raise the y range."
        )
    if signal_scale and not result.signals:
        raise HistlikeError("No sample is scaled by a POI, so there is no signal to overlay.")
    overlaid = result.signals if signal_scale or (result.background_only and not prefit) else ()
    stacks = [
        _stack(each, presentation, prefit, overlaid, per_width, summed=summary) for each in channels
    ]
    smooth = [None if summary else curves.curves_of(each, prefit, overlaid) for each in channels]
    if signal_scale:
        stacks = [_with_scaled_overlay(each, signal_scale) for each in stacks]
        smooth = [each and _with_scaled_overlay(each, signal_scale) for each in smooth]
    layers = panels.layers(sample_shares(result), result.signals, presentation, order)
    entries = _legend_entries(result, data_name(result, channels), stacks, smooth, layers)
    if any(
        (curve or stack).overlay is not None for stack, curve in zip(stacks, smooth, strict=True)
    ):
        entries.append(
            (Line2D([], [], **panels.OVERLAY), _overlay_name(result, layers, signal_scale))
        )
    stage = "Pre-fit" if prefit else "Background-only fit" if result.background_only else "Post-fit"
    lower: curves.Lower = "residuals" if residuals else "pulls"
    note = _note(result, stacks, smooth, lower)
    log = False if y_range and y_range[0] <= 0 else log
    drawing = Drawing(
        result,
        presentation,
        channels,
        stacks,
        layers,
        entries,
        stage,
        note,
        log,
        y_range,
        ratio_range,
    )
    return (
        region_summary(drawing, significance)
        if summary
        else _panels(drawing, smooth, lower, x_range)
    )


def _with_scaled_overlay(panel: _Panel, factor: float) -> _Panel:
    return panel if panel.overlay is None else panel._replace(overlay=factor * panel.overlay)


def _overlay_name(result: hl.YieldsResult, layers: Sequence[Layer], factor: float | None) -> str:
    if factor is None:
        return "Pre-fit signal"
    own = [layer.label for layer in layers if set(layer.samples) <= set(result.signals)]
    return f"{label(own[0], 32) if len(own) == 1 else 'Signal'} × {factor:g} (pre-fit)"


def _note(
    result: hl.YieldsResult,
    stacks: Sequence[Stack],
    smooth: Sequence[curves.Curves | None],
    lower: curves.Lower,
) -> str:
    errors = (
        "68% Poisson intervals" if np.isnan((curve or stack).sigmas).all() else "±1σ errors"
        for stack, curve in zip(stacks, smooth, strict=True)
    )
    note = f"{DEFINITION} The points have {' or '.join(sorted(set(errors)))}."
    if result.pseudo_data:
        note += f" They are {result.pseudo_data.description}."
    return note + f" {curves.NOTES[lower]}" * any(smooth)


def _panels(
    drawing: Drawing,
    smooth: Sequence[curves.Curves | None],
    lower: curves.Lower,
    x_range: tuple[float, float] | None,
) -> Figure:
    """A lone panel holds its name and the legend, and grows to do so. Several have them above."""
    presentation, channels, lone = (
        drawing.presentation,
        drawing.channels,
        len(drawing.channels) == 1,
    )
    names = [presentation.channel(each.name).label or each.name for each in channels]
    stages = [
        drawing.stage if drawing.stage == "Pre-fit" or c.fitted else "Extrapolated"
        for c in channels
    ]
    width = 4.9 if lone else 3.5
    n_columns, size = panels.grid_size(len(channels), width, MAIN_HEIGHT)
    if lone:
        top = top_of_frame(
            presentation.style, [label(names[0], 56), *stages], drawing.entries, width
        )
        height, corners = MAIN_HEIGHT + top.height, iter([(LEFT, FRAME_TOP)])
        body = size[1] + top.height + FRAME_TOP - ABOVE
        sheet = Sheet(size[0], body, presentation, note=drawing.note, framed=True)
        top.draw(sheet, LEFT, FRAME_TOP)
    else:
        columns, legend = legend_shape(drawing.entries, size[0] - LEFT - panels.RIGHT)
        height = MAIN_HEIGHT
        corners = ((x, y + legend + 0.1) for x, y in panels.panel_corners(n_columns, width))
        sheet = Sheet(size[0], size[1] + legend + 0.1, presentation, note=drawing.note)
        sheet.legend(LEFT, 0.18, drawing.entries, columns)
    for each, stack, curve, name, stage in zip(
        channels, drawing.stacks, smooth, names, stages, strict=True
    ):
        main, ratio = panels.panel_pair(
            sheet, *next(corners), width, height, (curve or stack).edges
        )
        room = 1.06 - MAIN_HEIGHT / height - experiment.share_of(main)
        data = drawing.data_word([each])
        if curve:
            axis, signals = presentation.channel(each.name).axis, drawing.result.signals
            curves.draw_curves(
                main,
                ratio,
                curve,
                drawing.order,
                signals,
                lower=lower,
                log=drawing.log,
                room=room,
                data=data,
                axis=axis,
            )
            panels.set_lower_range(ratio, drawing.ratio_range)
        else:
            drawing.draw_stack(main, ratio, stack, room, data)
            panels.draw_breaks((main, ratio), presentation, each.name, stack.edges, room)
        main.set(xlim=x_range or main.get_xlim(), ylim=drawing.y_range or main.get_ylim())
        observable = each.spectrum.observable if each.spectrum else None
        panels.label_x_axis(ratio, presentation, each.name, observable)
        align_y_titles(main, ratio)
        if not lone:
            panels.panel_title(main, name, stage, width)
    return sheet.figure


def has_distribution(channel: ChannelYields) -> bool:
    """Tell whether a channel has more to show than one number."""
    return len(channel.prefit.total.values) > 1 or channel.spectrum is not None


def sample_shares(result: hl.YieldsResult) -> dict[str, float]:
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
    per_width: bool | float | None,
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
    edges = panels.bin_edges(presentation, channel.name, len(total.values))
    # Gaussian data need not be events, and may be divided by the widths already.
    as_they_are = summed or (given is not None and not per_width)
    scale, title = panels.per_bin_width(presentation, channel.name, edges, per_width)
    return Stack(
        edges=edges,
        scale=1.0 if as_they_are else scale,
        title=("Value" if given else "Events") if as_they_are else title,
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
    return [*entries, (Patch(**panels.BAND), "Uncertainty")]
