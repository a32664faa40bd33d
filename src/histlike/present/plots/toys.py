"""Figures of what toys found."""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.cls import CLsResult
from histlike.infer.hypotest.limit import LimitResult
from histlike.infer.hypotest.significance import SignificanceResult
from histlike.infer.measure.gof import GofResult
from histlike.infer.measure.interval import IntervalResult
from histlike.infer.measure.scan import CLsScanResult
from histlike.infer.toys.run import Distribution, method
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
_MIN_SHARE = 1e-100  # the lowest that the axis follows a tail


@draw.register
def _distributions(
    result: CLsResult | SignificanceResult | GofResult, *, presentation: Presentation
) -> Figure:
    if (toys := result.toys) is None:
        raise HistlikeError("This result has no toys to plot. Ask for them with toys=.")
    observed = [toys.observed] if toys.observed is not None and math.isfinite(toys.observed) else []
    values = np.concatenate([observed, [0, 1], *(each.toys for each in toys.distributions)])
    lowest, highest = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    edges = np.linspace(lowest, highest + 0.03 * (highest - lowest), 41)

    figure, axes = panel(presentation, f"{method(toys)}. Dashes are the asymptotic forms.")
    entries: list[Entry] = []
    floor = 0.3 / max(len(each.toys) for each in toys.distributions)
    for distribution, colour in zip(toys.distributions, (PALETTE[2], PALETTE[0]), strict=False):
        shares = _histogram(distribution, edges)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
        outline = axes.stairs(shares, edges, color=colour, lw=1.5)
        entries.append((outline, distribution.hypothesis.capitalize()))
        # Weighted toys reach far into a tail, which is shown as far as the observation.
        at_observed = shares[np.searchsorted(edges, observed, side="right") - 1]
        floor = (0.03 * at_observed[at_observed > _MIN_SHARE]).min(initial=floor)
        if tail := distribution.asymptotic_tail:
            # The first bin takes all that lies below, such as the spike at 0.
            shares = -np.diff([1.0, *(float(tail(edge)) for edge in edges[1:])])
            axes.plot((edges[1:] + edges[:-1]) / 2, shares, "--", color=colour, lw=1.2)
    entries += [(axes.axvline(each, 0, 0.8, color="black"), "Observed") for each in observed]
    axes.set(xlim=edges[[0, -1]], yscale="log", ylabel="Probability per bin")
    axes.set_xlabel(_NAMES.get(toys.statistic, literal(toys.statistic)))
    leave_room(axes, floor, 1, 0.15)
    legend(axes, entries, 2)
    return figure


def _histogram(distribution: Distribution, edges: Floats) -> Floats:
    """Return the probability in each bin. Each is summed alone, so that tiny ones keep digits."""
    toys, weights = distribution.toys, distribution.weights
    weights = np.full(len(toys), 1 / len(toys)) if weights is None else weights
    finite = np.isfinite(toys)
    bins = np.searchsorted(edges, toys[finite], side="right") - 1
    return np.bincount(bins, weights[finite], len(edges) - 1).astype(float)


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
