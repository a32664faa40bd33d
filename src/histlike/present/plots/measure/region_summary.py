"""The summary of yields, in which each region is one bin."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes

from histlike.infer.measure import differences
from histlike.infer.measure.yields import ChannelYields
from histlike.present import experiment
from histlike.present.layout import (
    Sheet,
    align_y_titles,
    column_text,
    top_of_frame,
)
from histlike.present.plots.measure import panels
from histlike.present.plots.measure.drawing import FRAME_TOP, Drawing
from histlike.present.plots.measure.panels import (
    LEFT,
    MAIN_HEIGHT,
    RATIO_HEIGHT,
    Stack,
)
from histlike.present.plots.measure.regions import MAX_Z
from histlike.present.plotting import GREY, Figure
from histlike.present.text import labels, widest

_OF_PANEL = (
    "Significances are of the profile likelihood ratio, with the prediction's uncertainty. "
    "They are grey for fitted regions, whose prediction has followed the data."
)
_FITTED, _PREDICTED = "#b3b3b3", "#17518f"
_ROLES = ("control", "validation", "signal", None)


def region_summary(drawing: Drawing, significance: bool) -> Figure:
    presentation, stage, marked = (
        drawing.presentation,
        drawing.stage,
        drawing.result.validation_regions,
    )
    roles = [
        "validation" if c.name in marked else presentation.channel(c.name).role
        for c in drawing.channels
    ]
    by_role = sorted(range(len(roles)), key=lambda i: _ROLES.index(roles[i]))
    channels, joined = (
        [drawing.channels[i] for i in by_role],
        _joined([drawing.stacks[i] for i in by_role]),
    )
    outside = [
        stage != "Pre-fit" and not c.fitted and not presentation.style.paper for c in channels
    ]
    names = labels([presentation.channel(c.name).label or c.name for c in channels], 48)
    names = [name + " *" * is_outside for name, is_outside in zip(names, outside, strict=True)]
    width, longest = max(5.6, 0.21 * len(names)), widest(names, 9.5)
    upright = longest < 0.95 * width / len(names)
    top = top_of_frame(presentation.style, [stage], drawing.entries, width)
    height, lower = MAIN_HEIGHT + top.height, (RATIO_HEIGHT + 0.06) * (1 + significance)
    note = f"Each region is summed over its bins. {drawing.note}"
    sheet = Sheet(
        LEFT + width + panels.RIGHT,
        FRAME_TOP + height + lower + (0.4 if upright else longest + 0.25),
        presentation,
        note=note + f" {_OF_PANEL}" * significance + " * Not in the fit." * any(outside),
        framed=True,
    )
    main, ratio = panels.panel_pair(sheet, LEFT, FRAME_TOP, width, height, joined.edges)
    room = (top.height + 0.15 + 0.25 * any(roles)) / height - experiment.share_of(main)
    drawing.draw_stack(main, ratio, joined, room, drawing.data_word(channels))
    main.set_ylim(drawing.y_range or main.get_ylim())
    top.draw(sheet, LEFT, FRAME_TOP)
    below = [ratio]
    if significance:
        place = FRAME_TOP + height + lower - RATIO_HEIGHT
        below.append(sheet.axes(LEFT, place, width, RATIO_HEIGHT, sharex=main))
        _significance_panel(below[-1], joined, channels, prefit=stage == "Pre-fit")
    ratio.set_xticks([])
    ratio.xaxis.minorticks_off()
    for x, name in enumerate(names):
        column_text(below[-1], x + 0.5, -0.08, name, size=9.5, rotation=0 if upright else 90)
    _mark_roles(main, below, [roles[i] for i in by_role], 1 - (top.height + 0.03) / height)
    align_y_titles(main, *below)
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
        title="Value" if all(each.title == "Value" for each in stacks) else "Events",
    )


def _mark_roles(
    main: Axes, below: Sequence[Axes], roles: Sequence[str | None], height: float
) -> None:
    start = 0
    for role, members in groupby(roles):
        if start:
            main.axvline(start, ymax=height, color="black", lw=0.8, ls="--")
            for axes in below:
                axes.axvline(start, color="black", lw=0.8, ls="--")
        end = start + len(list(members))
        column_text(main, (start + end) / 2, height, (role or "").capitalize(), color=GREY, size=10)
        start = end


def _significance_panel(
    axes: Axes, stack: Stack, channels: Sequence[ChannelYields], *, prefit: bool
) -> None:
    """Draw a bar for each region of a summary. Those whose data were fitted are paler."""
    prediction = stack.total, stack.uncertainty
    z = np.where(
        np.isnan(stack.sigmas),
        differences.count_significance(stack.observed, *prediction),
        differences.gaussian_significance(stack.observed, stack.sigmas**2, *prediction),
    )
    for column, channel in enumerate(() if prefit else channels):
        if channel.significance and not np.isnan(channel.significance.sum):
            z[column] = channel.significance.sum  # which also knows of weighted events
    z = np.where(np.isnan(stack.observed), 0, np.nan_to_num(z))
    reach = float(np.clip(1.15 * np.abs(z).clip(max=MAX_Z).max(), 2.9, MAX_Z))
    colours = [_FITTED if each.fitted and not prefit else _PREDICTED for each in channels]
    axes.bar(stack.edges[:-1] + 0.5, z.clip(-reach, reach), 0.9, color=colours, lw=0)
    for sign, marker in (1, "^"), (-1, "v"):
        beyond = np.flatnonzero(sign * z > reach) + 0.5
        axes.plot(beyond, np.full(len(beyond), 0.8 * sign * reach), marker, color="white")
    axes.axhline(0, color=GREY, lw=0.8)
    panels.centre_ratio(axes, 0, reach, "Significance")
    panels.mark_blinded(axes, stack.edges, np.isnan(stack.observed))
