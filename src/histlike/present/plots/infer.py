"""Plots of CLs curves, distributions of toys, posteriors and confidence belts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.confidence import ORDERING_NAMES, Belt
from histlike.infer.toys.run import Distribution, method
from histlike.present.experiment import share_of
from histlike.present.layout import Entry, Sheet, leave_room, legend, single_panel
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure
from histlike.present.rc import PALETTE
from histlike.present.table import by_uncertainty, with_signs
from histlike.present.text import label, literal
from histlike.workspace.presentation import Presentation

_NAMES = {"qtilde": r"$\tilde{q}_\mu$", "q": r"$q_\mu$", "q0": "$q_0$"}
_NAMES |= {"lep": r"$q_\mathrm{LEP}$", "tevatron": r"$q_\mathrm{TeV}$"}
_RED = PALETTE[2]
_MAX_PIECES_SHOWN = 2  # in a legend
_MIN_SHARE = 1e-100  # the axis does not extend to probabilities below this


def toys_plot(
    result: hl.CLsResult | hl.SignificanceResult | hl.GofResult, *, presentation: Presentation
) -> Figure:
    if (toys := result.toys) is None:
        raise HistlikeError("This result has no toys to plot. Ask for them with toys=.")
    observed = [toys.observed] if toys.observed is not None and math.isfinite(toys.observed) else []
    values = np.concatenate([observed, [0, 1], *(each.toys for each in toys.distributions)])
    lowest, highest = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    edges = np.linspace(lowest, highest + 0.03 * (highest - lowest), 41)

    figure, axes = single_panel(presentation, f"{method(toys)}. Dashes are the asymptotic forms.")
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
    name = result.observed_as.capitalize()
    entries += [
        (axes.axvline(each, 0, 0.8 - share_of(axes), color="black"), name) for each in observed
    ]
    axes.set(xlim=edges[[0, -1]], yscale="log", ylabel="Probability per bin")
    axes.set_xlabel(_NAMES.get(toys.statistic, literal(toys.statistic)))
    leave_room(axes, floor, 1, 0.15)
    legend(axes, entries, 2)
    return figure


def _histogram(distribution: Distribution, edges: Floats) -> Floats:
    """Return the probability in each bin. Unlike np.histogram, this keeps tiny weights exact."""
    toys, weights = distribution.toys, distribution.weights
    weights = np.full(len(toys), 1 / len(toys)) if weights is None else weights
    finite = np.isfinite(toys)
    bins = np.searchsorted(edges, toys[finite], side="right") - 1
    return np.bincount(bins, weights[finite], len(edges) - 1).astype(float)


def limit_plot(result: hl.LimitResult, *, presentation: Presentation, log: bool = False) -> Figure:
    if result.toys is None or result.toys.cls_curves is None:
        raise HistlikeError("An asymptotic limit has no curve to plot. Plot histlike.cls_scan.")
    mu, *expected, observed = np.vstack([[0, *[1] * 6], result.toys.cls_curves]).T
    return _cls_curves(result, mu, observed, np.array(expected), presentation, log)


def cls_scan_plot(
    result: hl.CLsScanResult, *, presentation: Presentation, log: bool = False
) -> Figure:
    return _cls_curves(result.limit, result.mu, result.observed, result.expected, presentation, log)


def _cls_curves(
    limit: hl.LimitResult,
    scanned: Floats,
    observed: Floats | None,
    expected: Floats,
    presentation: Presentation,
    log: bool,
) -> Figure:
    alpha = 1 - limit.cl
    crossings = [x for x in (*limit.expected, limit.observed) if x is not None and x < math.inf]
    mu = np.union1d(scanned, crossings)

    def through_limit(cls: Floats, crossing: float) -> Floats:
        # The crossing is known exactly, however few of the scan's points are near it.
        place = np.searchsorted(scanned, crossing)
        return np.interp(mu, np.insert(scanned, place, crossing), np.insert(cls, place, alpha))

    band = list(map(through_limit, expected, limit.expected))
    figure, axes = single_panel(
        presentation, f"{method(limit.toys)}: CLs, with the statistic {limit.test_stat}."
    )
    outer = axes.fill_between(mu, band[0], band[4], color=YELLOW, lw=0)
    inner = axes.fill_between(mu, band[1], band[3], color=GREEN, lw=0)
    entries: list[Entry] = []
    for name, cls, crossing, style in (
        (limit.observed_as.capitalize(), observed, limit.observed, "-"),
        ("Expected", expected[2], limit.expected[2], "--"),
    ):
        if cls is not None and crossing is not None:
            (line,) = axes.plot(mu, through_limit(cls, crossing), style, color="black")
            bound = f"{crossing:.3g}" if crossing < math.inf else "none"
            entries.append((line, f"{name}, limit {bound}"))
            axes.plot([crossing] * 2, [1e-300, alpha], style, color=_RED, lw=1.3)
            axes.plot(crossing, alpha, "o", color=_RED, mfc=_RED if style == "-" else "white")
    threshold = axes.axhline(alpha, color=_RED, lw=1.1, zorder=1.9)
    entries += [
        (threshold, f"{100 * limit.cl:g}% CL"),
        (inner, "Expected ±1σ"),
        (outer, "Expected ±2σ"),
    ]
    axes.set(xlim=(mu[0], mu[-1]), yscale="log" if log else "linear", ylabel="CLs")
    axes.set_xlabel(label(presentation.parameter(limit.poi), 50))
    leave_room(axes, alpha / 50 if log else 0, 1, 0.19)
    if not log:
        axes.set_yticks(np.linspace(0, 1, 6))
    legend(axes, entries, 2)
    return figure


def posterior_plot(result: hl.PosteriorResult, *, presentation: Presentation) -> Figure:
    draws, prior = result.samples[result.parameter], result.priors.get(result.parameter)
    stated = f"{prior.shape}, {prior.lower:g} to {prior.upper:g}" if prior else "its constraint"
    note = (
        f"Marginal posterior. Prior: {stated}. {len(draws)} chains of {draws.shape[1]} draws; "
        f"R-hat {result.r_hat:.3f}, effective sample size {result.ess:.0f}."
    )
    figure, axes = single_panel(presentation, note)
    low, high = np.quantile(draws, [0.0005, 0.9995])
    edges = np.linspace(min(low, result.lower), max(high, result.upper), 41)
    by_chain = [np.histogram(chain, edges)[0] / (len(chain) * np.diff(edges)) for chain in draws]
    density = np.mean(by_chain, axis=0)
    paper = presentation.style.paper
    chains = [
        axes.stairs(own, edges, color=GREY, lw=0.5, alpha=0.5) for own in by_chain if not paper
    ]
    within = np.clip(edges, result.lower, result.upper)
    band = axes.stairs(density, within, fill=True, color=to_rgba(PALETTE[0], 0.35), lw=0)
    curve = axes.stairs(density, edges, color="black", lw=1.6)
    highest = float(np.max(by_chain))
    (limit,) = axes.plot([result.upper_limit] * 2, [0, highest], "--", color=_RED)

    def shown(name: str) -> str:
        value, uncertainty = getattr(result, name), getattr(result.mc_uncertainty, name)
        return with_signs(by_uncertainty(value, max(10 * uncertainty, result.std / 10)))

    level = f"{100 * result.cl:.4g}%"
    entries = [
        (band, f"{level} {result.interval} interval [{shown('lower')}, {shown('upper')}]"),
        (limit, f"{level} upper limit {shown('upper_limit')}"),
    ]
    curves = [(curve, "Posterior")] if paper else [(curve, "All chains"), (chains[0], "Each chain")]
    legend(axes, [*entries, *curves], 2)
    axes.set(xlim=edges[[0, -1]], ylabel="Posterior density")
    axes.set_xlabel(label(presentation.parameter(result.parameter), 50))
    leave_room(axes, 0, highest, 0.18)
    return figure


def interval_plot(result: hl.IntervalResult, *, presentation: Presentation) -> Figure:
    if result.toys is None or result.toys.belt is None:
        raise HistlikeError("An asymptotic interval has no belt to plot. Plot histlike.scan.")
    note = f"{method(result.toys)}. The belt spans the estimates of the toys that are accepted."
    if len(result.pieces) > 1:
        note += " A piece beside the belt is that of another solution."
    return _belt(
        result.toys.belt,
        result.pieces,
        presentation,
        note=note,
        seen_as=result.observed_as,
    )


def exact_plot(result: hl.ExactIntervalResult, *, presentation: Presentation) -> Figure:
    lower, upper = result.lower, result.upper
    if lower is None or upper is None:
        return _belt(result.belt, [], presentation, note="The interval is empty.")
    raised = "The upper end is that of their tables." * (upper > result.pieces[-1][1])
    return _belt(result.belt, [(lower, upper)], presentation, note=raised)


def _in_brackets(pieces: Sequence[tuple[float, float]]) -> str:
    if len(pieces) > _MAX_PIECES_SHOWN:
        return f"{len(pieces)} pieces"
    digits = 4 if len(pieces) == 1 else 3
    return ", ".join(f"[{low:.{digits}g}, {high:.{digits}g}]" for low, high in pieces)


def _belt(
    belt: Belt,
    pieces: Sequence[tuple[float, float]],
    presentation: Presentation,
    *,
    note: str = "",
    seen_as: str = "observed",
) -> Figure:
    """Draw a belt with the observable on x and the parameter on y. Mark the interval `pieces`."""
    how = f"Neyman construction with {ORDERING_NAMES[belt.ordering]} ordering. {note}"
    sheet = Sheet(6.2, 5.05, presentation, note=how.strip())
    axes = sheet.axes(0.95, 0.4, 5.0, 4.05)
    seen = [] if belt.observed is None else [belt.observed]
    ends = np.concatenate([belt.lower, belt.upper, seen])
    ends = ends[np.isfinite(ends)]
    counts = bool(np.all(ends == np.round(ends)))
    pad = 0.5 * counts  # an integer count is drawn one unit wide
    low, high = (ends.min() - pad, ends.max() + pad) if len(ends) else (0, 1)
    margin = 0.04 * (high - low) or 1
    left, right = (
        np.clip(edge, low - 2 * margin, high + 2 * margin)
        for edge in (belt.lower - pad, belt.upper + pad)
    )
    band = axes.fill_betweenx(belt.values, left, right, step="mid" if counts else None, lw=1)
    band.set(facecolor=to_rgba(PALETTE[0], 0.3), edgecolor=PALETTE[0])
    entries: list[Entry] = [(band, f"{100 * belt.cl:.4g}% CL belt")]
    bottom, top = belt.values[[0, -1]]
    for observed in seen:
        entries.append((axes.axvline(observed, color="black", lw=1, ls="--"), seen_as.capitalize()))
        for piece in pieces:
            shown = np.clip(piece, bottom, top)
            (bar,) = axes.plot([observed] * 2, shown, color=_RED, lw=4)
            bar.set_solid_capstyle("butt")
        if pieces:
            within = [end for piece in pieces for end in piece if bottom < end < top]
            axes.hlines(within, low - margin, observed, color=_RED, lw=0.9, ls=":")
            entries.append((bar, with_signs(_in_brackets(pieces))))
    axes.set(xlim=(low - margin, high + margin), ylim=(bottom, top))
    axes.set(
        xlabel=label(belt.observable, 50), ylabel=label(presentation.parameter(belt.parameter), 42)
    )
    if counts:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.minorticks_off()
    sheet.legend(0.95, 0.12, entries, columns=3)
    return sheet.figure
