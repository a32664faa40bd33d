"""Figures of what toys found."""

import math

import numpy as np

from histlike.errors import HistlikeError
from histlike.infer.cls import CLsResult
from histlike.infer.gof import GofResult
from histlike.infer.interval import IntervalResult
from histlike.infer.limit import LimitResult
from histlike.infer.scan import CLsScanResult
from histlike.infer.significance import SignificanceResult
from histlike.infer.toys.run import method
from histlike.present.figure import PALETTE, Figure, literal
from histlike.present.plots.belt import draw_belt
from histlike.present.plots.curves import cls_curves, legend, panel
from histlike.present.plotting import draw
from histlike.present.sheet import Entry, leave_room
from histlike.workspace.presentation import Presentation

_NAMES = {"qtilde": r"$\tilde{q}_\mu$", "q": r"$q_\mu$", "q0": "$q_0$"}
_NAMES |= {
    name: rf"$q_\mathrm{{{shown}}}$" for name, shown in (("lep", "LEP"), ("tevatron", "TeV"))
}


@draw.register
def _distributions(
    result: CLsResult | SignificanceResult | GofResult, *, presentation: Presentation
) -> Figure:
    if (toys := result.toys) is None:
        raise HistlikeError("This result has no toys to plot. Ask for them with toys=.")
    samples = [each.toys[np.isfinite(each.toys)] for each in toys.distributions]
    observed = [toys.observed] if toys.observed is not None and math.isfinite(toys.observed) else []
    lowest = min(min(sample.min(initial=0) for sample in samples), *observed, 0)
    highest = max(max(sample.max(initial=1) for sample in samples), *observed, 1)
    edges = np.linspace(lowest, highest + 0.03 * (highest - lowest), 41)

    figure, axes = panel(presentation, f"{method(toys)}. Dashes are the asymptotic forms.")
    entries: list[Entry] = []
    for (name, values, tail), sample, colour in zip(
        toys.distributions, samples, (PALETTE[2], PALETTE[0]), strict=False
    ):
        shares = np.histogram(sample, edges)[0] / len(values)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
        entries.append((axes.stairs(shares, edges, color=colour, lw=1.5), name.capitalize()))
        if tail:
            # The first bin takes all that lies below, such as the spike at 0.
            shares = -np.diff([1.0, *(float(tail(edge)) for edge in edges[1:])])
            axes.plot((edges[1:] + edges[:-1]) / 2, shares, "--", color=colour, lw=1.2)
    entries += [(axes.axvline(each, 0, 0.8, color="black"), "Observed") for each in observed]
    axes.set(xlim=edges[[0, -1]], yscale="log", ylabel="Share of toys")
    axes.set_xlabel(_NAMES.get(toys.statistic, literal(toys.statistic)))
    leave_room(axes, 0.3 / max(map(len, samples)), 1, 0.15)
    legend(axes, entries, 2)
    return figure


@draw.register
def _limit(result: LimitResult, *, presentation: Presentation, log: bool = False) -> Figure:
    if result.toys is None or result.toys.cls_curves is None:
        raise HistlikeError("An asymptotic limit has no curve to plot. Plot histlike.cls_scan.")
    mu, *expected, observed = np.vstack([[0, *[1] * 6], result.toys.cls_curves]).T
    curves = CLsScanResult(
        mu=mu,
        observed=None if result.observed is None else observed,
        expected=np.array(expected),
        limit=result,
        presentation=presentation,
        warnings=(),
    )
    return cls_curves(curves, presentation=presentation, log=log)


@draw.register
def _belt(result: IntervalResult, *, presentation: Presentation) -> Figure:
    if result.toys is None or result.toys.belt is None:
        raise HistlikeError("An asymptotic interval has no belt to plot. Plot histlike.scan.")
    note = f"{method(result.toys)}. The belt spans the estimates of the toys that are accepted."
    return draw_belt(result.toys.belt, result.pieces, note=note, title=presentation.title)
