"""Exclusion contours, limit maps, and limits against mass."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.tri import Triangulation

from histlike._util.errors import HistlikeError
from histlike.present.figure import GREEN, GREY, YELLOW, Figure, literal, new_figure
from histlike.present.plotting import draw
from histlike.searches.curve import LimitCurveResult, limit_curve
from histlike.searches.exclusion import ExclusionResult, exclusion
from histlike.searches.grid import GridResult
from histlike.searches.plane import place

_RED, _TINT, _BLUE = "#a3121a", "#f8eded", "#2f7fd0"
_NO_LIMIT = 1e3  # stands for an infinite limit, beyond the end of the colour scale
_CURVES: dict[str, dict[str, Any]] = {
    "observed": {"color": _RED, "linewidth": 2.2},
    "expected": {"color": "black", "linestyle": "--"},
}

_Key = dict[str, Any]  # the legend's handles by label


@draw.register
def _grid(
    result: GridResult,
    *,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    on_a_line = len(place(result.points, result.labels, x, y).axes) == 1
    shape = limit_curve(result, x=x or y) if on_a_line else exclusion(result, x=x, y=y)
    return draw(shape, x_label=x_label, y_label=y_label)


@draw.register
def _exclusion(
    result: ExclusionResult,
    *,
    limit_map: bool = False,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    figure = new_figure(7.6 if limit_map else 6.8, 5.4)
    axes = figure.subplots()
    x, y = result.mesh.points.T
    triangles = Triangulation(x, y, result.mesh.triangles)
    key: _Key = {}
    for curve, style in _CURVES.items():
        for line in result.lines.get(curve, ()):
            axes.plot(*line.T, **style, zorder=3)
        if curve in result.lines:
            key[curve.capitalize()] = Line2D([], [], **style)
    key |= _colour_limits(axes, result, triangles) if limit_map else _band(axes, result, triangles)
    key |= _mark_points(axes, result)
    border = [edge for edge, n_triangles in result.mesh.edges.items() if n_triangles == 1]
    axes.add_collection(LineCollection(list(result.mesh.points[border]), color="0.75", lw=0.6))
    axes.use_sticky_edges = False
    axes.margins(0.025)
    axes.set_xlabel(axis_title(x_label, result.axes[0]))
    axes.set_ylabel(axis_title(y_label, result.axes[1]))
    # Above the frame, as there is no corner that every grid leaves free.
    title = f"Exclusion at {100 * result.cl:g}% CL"
    figure.legend(key.values(), key.keys(), loc="outside upper center", ncols=3, title=title)
    return figure


def axis_title(asked: str | None, default: str) -> str:
    """Only a title given for the plot may hold a formula, and never one from a file."""
    if asked is None:
        return literal(default)
    try:
        if is_math_text(asked):
            MathTextParser("path").parse(asked)
    except ValueError:
        raise HistlikeError(
            f"Cannot draw the formula in {asked!r}. Write it in matplotlib's mathtext."
        ) from None
    return asked


def _band(axes: Axes, result: ExclusionResult, triangles: Triangulation) -> _Key:
    margins = result.margins
    excluded, inside = margins[result.leading], margins["expected_+1"]
    # What the −1σ curve excludes holds what the +1σ curve does, and the rest is the band.
    layers = (
        (excluded, _TINT),
        (margins["expected_-1"], YELLOW),
        (inside, "white"),
        (np.minimum(excluded, inside), _TINT),
    )
    for margin, colour in layers:
        axes.tricontourf(triangles, margin, levels=[0, 1e3], colors=[colour])
    return {"Expected ±1σ": Patch(color=YELLOW)}


def _colour_limits(axes: Axes, result: ExclusionResult, triangles: Triangulation) -> _Key:
    if not any(point.limit for point in result.points):
        raise HistlikeError("The grid has no limits to map. Run it with --limits, or limits=True.")
    curve = result.leading
    mu = np.full(len(result.points), np.nan)
    for i, point in enumerate(result.points):
        if limit := point.limit:
            mu[i], poi = limit.observed if curve == "observed" else limit.expected[2], limit.poi
    known = ~np.isnan(mu)
    triangles.set_mask(~known[triangles.triangles].all(axis=1))
    log = np.log10(np.where(known, np.minimum(mu, _NO_LIMIT), 1))
    # The scale is centred on 1, and a few hopeless points do not wash out the rest.
    span = float(np.clip(np.abs(log).max(), 0.5, 2))
    levels = np.linspace(-span, span, 41)
    filled = axes.tricontourf(
        triangles, log, levels=levels, cmap="RdBu_r", extend="both", alpha=0.8
    )
    ticks = [t for t in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100) if abs(np.log10(t)) <= span]
    bar = axes.figure.colorbar(filled, ax=axes, pad=0.02)
    bar.set_ticks(np.log10(ticks).tolist(), labels=[f"{tick:g}" for tick in ticks])
    bar.minorticks_off()
    bar.set_label(f"{curve.capitalize()} upper limit on {literal(poi)}")
    return {}


def _mark_points(axes: Axes, result: ExclusionResult) -> _Key:
    curve = result.leading
    excluded = result.margins[curve] > 0
    dot: dict[str, Any] = {"marker": "o", "color": GREY, "markersize": 3.2, "markeredgewidth": 0.7}
    verdict = "Excluded" if curve == "observed" else "Expected to be excluded"
    groups = {
        verdict: (result.mesh.points[excluded], dot),
        f"Not {verdict.lower()}": (
            result.mesh.points[~excluded],
            dot | {"markerfacecolor": "white"},
        ),
        "Failed": (result.failed, {"marker": "x", "color": _RED, "markersize": 6}),
    }
    key: _Key = {
        label: axes.plot(*points.T, linestyle="none", zorder=4, **style)[0]
        for label, (points, style) in groups.items()
        if len(points)
    }
    if len(result.coarse):
        gaps = LineCollection(list(result.coarse), color=_BLUE, linewidth=1.3, linestyle=":")
        key["Grid too coarse"] = axes.add_collection(gaps)
    return key


@draw.register
def _limit_curve(
    result: LimitCurveResult, *, x_label: str | None = None, y_label: str | None = None
) -> Figure:
    figure = new_figure()
    axes = figure.subplots()
    masses = result.masses
    theory = np.ones(len(masses)) if result.theory is None else result.theory
    shown = np.concatenate(
        [result.expected.ravel(), theory, *[result.observed] * (result.observed is not None)]
    )
    low, high = shown.min(), shown[np.isfinite(shown)].max()
    top = high * (high / low) ** 0.4  # which leaves room for the legend
    band = np.minimum(result.expected, 10 * top).T  # an open band runs off the top
    if result.observed is not None:
        observed = np.minimum(result.observed, 10 * top)
        axes.plot(masses, observed, "o-", color="black", label="Observed", zorder=4)
    axes.plot(masses, band[2], **_CURVES["expected"], label="Expected", zorder=3)
    axes.fill_between(masses, band[1], band[3], color=GREEN, lw=0, label="Expected ±1σ", zorder=2)
    axes.fill_between(masses, band[0], band[4], color=YELLOW, lw=0, label="Expected ±2σ")
    axes.plot(masses, theory, color=_RED, label="Theory", zorder=3)
    axes.set(yscale="log", xlim=(masses[0], masses[-1]), ylim=(low / 1.5, top))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if top / low > 100 else (1, 2, 5)))
    if 1e-3 < low < top < 1e4:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    what = result.poi if result.theory is None else f"σ [{result.unit}]"
    axes.set_xlabel(axis_title(x_label, result.axis))
    axes.set_ylabel(axis_title(y_label, f"{100 * result.cl:g}% CL upper limit on {what}"))
    axes.legend(loc="upper center", ncols=3)
    axes.set_axisbelow(False)
    return figure
