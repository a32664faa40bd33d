"""Plots of the bump hunt and of the bias test."""

from __future__ import annotations

from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

import histlike as hl
from histlike.infer.toys.run import method
from histlike.present.layout import Entry, Sheet, align_y_titles, leave_room, legend, single_panel
from histlike.present.plots.searches import (
    MANY_MASSES,
    draw_limits,
    excess_headline,
    fit_limits,
    p_value_curve,
)
from histlike.present.plotting import GREY, Figure
from histlike.present.rc import PALETTE
from histlike.present.text import label
from histlike.workspace.presentation import Presentation

_USUAL_LIMIT = 0.2  # the share of its uncertainty below which a spurious signal is often accepted
_SPREAD = 0.1  # between the markers of one truth


def bump_hunt_plot(result: hl.BumpHuntResult, *, presentation: Presentation) -> Figure:
    tested = np.array([limit is not None for limit in result.limits])
    masses, limits = result.masses[tested], [limit for limit in result.limits if limit]
    note = "Limits and local p-values are asymptotic."
    note += f" {method(result.toys)}." * bool(result.toys)
    lower = 2.0 if result.best else 0
    sheet = Sheet(6.9, 4.25 + lower, presentation, note=note)
    bottom = top = sheet.axes(0.95, 0.35, 5.5, 3.25)
    observed = np.array([limit.observed for limit in limits]) if result.best else None
    expected = np.array([limit.expected for limit in limits])
    entries = draw_limits(top, masses, observed, expected, result.observed_as)
    fit_limits(top, [*expected.T, *[observed] * (observed is not None)], room=0.22)
    legend(top, entries, 2)
    poi = label(presentation.parameter(result.poi), 24)
    top.set_ylabel(f"{100 * result.cl:g}% CL limit on {poi}")
    if result.best:
        top.tick_params(labelbottom=False)
        top.set_title(excess_headline(result), y=1)
        bottom = sheet.axes(0.95, 3.68, 5.5, lower - 0.08, sharex=top)
        z = np.array([point.z for point in result.points if point.significance], dtype=float)
        p_value_curve(bottom, masses, z, "o-" if len(z) < MANY_MASSES else "-")
        bottom.set_ylabel("Local p-value")
    align_y_titles(top, bottom)
    bottom.set_xlabel(label(presentation.parameter(result.labels[0]), 50))
    return sheet.figure


def bias_plot(result: hl.BiasResult, *, presentation: Presentation) -> Figure:
    note = "The fitted signal less the injected one on Asimov data, in units of its uncertainty."
    note += f" Points are mean pulls. {method(result.toys)}." * bool(result.toys)
    figure, axes = single_panel(presentation, note)
    truths = list(dict.fromkeys(test.truth for test in result.tests))
    injected = sorted({test.injected for test in result.tests})

    def series(test: hl.Bias) -> tuple[int, float]:
        return truths.index(test.truth) if result.scan else 0, test.injected

    entries: list[Entry] = []
    groups = groupby(sorted(result.tests, key=series), series)
    for ((_, signal), members), colour in zip(groups, cycle(PALETTE)):
        tests, shift = list(members), _SPREAD * (injected.index(signal) - (len(injected) - 1) / 2)
        x = [truths.index(t.truth) + shift if t.mass is None else t.mass for t in tests]
        style = "-" if len(x) > 1 and result.scan else "_"
        (line,) = axes.plot(x, [t.ratio for t in tests], style, color=colour, ms=16, mew=2)
        _mean_pulls(axes, x, tests, colour)
        words = [label(tests[0].truth, 28)] * bool(result.scan)
        words += [f"{signal:g} injected"] * (len(injected) > 1 or not words)
        entries.append((line, ", ".join(words)))
    band: dict[str, Any] = {"color": "#e6e6e6", "lw": 0}
    reach = 1.1 * max(np.abs(axes.dataLim.intervaly).max(), 2 * _USUAL_LIMIT)
    axes.axhspan(-_USUAL_LIMIT, _USUAL_LIMIT, zorder=0, **band)
    axes.axhline(0, color=GREY, lw=0.8, ls="--")
    entries.append((Patch(**band), f"±{_USUAL_LIMIT:g}σ"))
    leave_room(axes, -reach, reach, min(0.06 + 0.055 * ((len(entries) + 1) // 2), 0.6))
    legend(axes, entries, 2)
    axes.set_ylabel(f"Bias of {label(presentation.parameter(result.poi), 30)} [σ]")
    if result.scan:
        axes.margins(x=0.02)
        axes.xaxis.set_major_locator(MaxNLocator(7))
        axes.set_xlabel(label(presentation.parameter(result.scan), 50))
    else:
        names = [label(name, 56 // len(truths) + 3) for name in truths]
        axes.set(xlim=(-0.5, len(truths) - 0.5), xlabel="True background")
        axes.set_xticks(range(len(truths)), names)
        axes.xaxis.minorticks_off()
    return figure


def _mean_pulls(axes: Axes, x: list[float], tests: list[hl.Bias], colour: str) -> None:
    if pulls := [test.pulls for test in tests if test.pulls]:
        means, errors = [p.mean for p in pulls], [p.mean_uncertainty for p in pulls]
        axes.errorbar(x, means, errors, fmt="o", color=colour, lw=1.1)
