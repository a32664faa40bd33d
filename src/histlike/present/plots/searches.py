"""Plots of exclusion contours, limit maps, limits against mass and local significances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.tri import Triangulation
from scipy.special import log_ndtr

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.present.layout import row_text
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure, literal
from histlike.present.tables.searches import curve_name
from histlike.searches.plane import Mesh
from histlike.searches.projection import project_grid, project_significances

_RED, _TINT, _BLUE = "#a3121a", "#f8eded", "#2f7fd0"
MANY_MASSES = 40  # from which a curve has no markers
_INFINITE = 1e3  # drawn in place of an infinite limit or significance
_CURVES: dict[str, dict[str, Any]] = {
    "observed": {"color": _RED, "linewidth": 2.2},
    "expected": {"color": "black", "linestyle": "--"},
}

_Legend = dict[str, Any]  # the legend's handles by label
_POWER = r"$\mathdefault{10^{%.0f}}$"


def grid_plot(
    result: hl.GridResult,
    *,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    shape = project_grid(result, x, y)
    if isinstance(shape, hl.ExclusionResult):
        return exclusion_plot(shape, x_label=x_label, y_label=y_label)
    return limit_curve_plot(shape, x_label=x_label, y_label=y_label)


def exclusion_plot(
    result: hl.ExclusionResult,
    *,
    limit_map: bool = False,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    figure = Figure(figsize=(7.6 if limit_map else 6.8, 5.4), layout="constrained")
    axes = figure.subplots()
    x, y = result.mesh.points.T
    triangles = Triangulation(x, y, result.mesh.triangles)
    legend: _Legend = {}
    for curve, style in _CURVES.items():
        for line in result.lines.get(curve, ()):
            axes.plot(*line.T, **style, zorder=3)
        if curve in result.lines:
            legend[curve_name(result, curve).capitalize()] = Line2D([], [], **style)
    legend |= (
        _colour_limits(axes, result, triangles) if limit_map else _band(axes, result, triangles)
    )
    legend |= _mark_points(axes, result)
    border = [edge for edge, n_triangles in result.mesh.edges.items() if n_triangles == 1]
    axes.add_collection(LineCollection(list(result.mesh.points[border]), color="0.75", lw=0.6))
    axes.use_sticky_edges = False
    axes.margins(0.025)
    axes.set_xlabel(_axis_title(x_label, result.axes[0]))
    axes.set_ylabel(_axis_title(y_label, result.axes[1]))
    # Above the frame, as there is no corner that every grid leaves free.
    title = f"Exclusion at {100 * result.cl:g}% CL"
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=3, title=title)
    return figure


def _axis_title(asked: str | None, default: str) -> str:
    """Return the title given, which may be mathtext, or else the escaped label from the file."""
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


def _band(axes: Axes, result: hl.ExclusionResult, triangles: Triangulation) -> _Legend:
    margins = result.margins
    excluded, inside = margins[result.leading], margins["expected_+1"]
    # The band is the region excluded at −1σ minus that excluded at +1σ, which lies inside it.
    layers = (
        (excluded, _TINT),
        (margins["expected_-1"], YELLOW),
        (inside, "white"),
        (np.minimum(excluded, inside), _TINT),
    )
    for margin, colour in layers:
        axes.tricontourf(triangles, margin, levels=[0, 1e3], colors=[colour])
    return {"Expected ±1σ": Patch(color=YELLOW)}


def _colour_limits(axes: Axes, result: hl.ExclusionResult, triangles: Triangulation) -> _Legend:
    if not any(point.limit for point in result.points):
        raise HistlikeError("The grid has no limits to map. Run it with --limits, or limits=True.")
    curve = result.leading
    mu = np.full(len(result.points), np.nan)
    for i, point in enumerate(result.points):
        if limit := point.limit:
            mu[i], poi = limit.observed if curve == "observed" else limit.expected[2], limit.poi
    known = ~np.isnan(mu)
    triangles.set_mask(~known[triangles.triangles].all(axis=1))
    log = np.log10(np.where(known, np.minimum(mu, _INFINITE), 1))
    # The scale is centred on 1, and clipped so that very weak limits do not dominate it.
    span = float(np.clip(np.abs(log).max(), 0.5, 2))
    levels = np.linspace(-span, span, 41)
    filled = axes.tricontourf(
        triangles, log, levels=levels, cmap="RdBu_r", extend="both", alpha=0.8
    )
    ticks = [t for t in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100) if abs(np.log10(t)) <= span]
    bar = axes.figure.colorbar(filled, ax=axes, pad=0.02)
    bar.set_ticks(np.log10(ticks).tolist(), labels=[f"{tick:g}" for tick in ticks])
    bar.minorticks_off()
    bar.set_label(f"{curve_name(result, curve).capitalize()} upper limit on {literal(poi)}")
    return {}


def _mark_points(axes: Axes, result: hl.ExclusionResult) -> _Legend:
    curve = result.leading
    excluded = result.margins[curve] > 0
    dot: dict[str, Any] = {"marker": "o", "color": GREY, "markersize": 3.2, "markeredgewidth": 0.7}
    verdict = "Excluded" if curve == "observed" else "Expected to be excluded"
    groups = {
        verdict: (result.mesh.points[excluded], dot),
        f"Not {verdict.lower()}": (result.mesh.points[~excluded], dot | {"mfc": "white"}),
        "Failed": (result.failed, {"marker": "x", "color": _RED, "markersize": 6}),
    }
    legend: _Legend = {
        label: axes.plot(*points.T, linestyle="none", zorder=4, **style)[0]
        for label, (points, style) in groups.items()
        if len(points)
    }
    if len(result.coarse):
        gaps = LineCollection(list(result.coarse), color=_BLUE, linewidth=1.3, linestyle=":")
        legend["Grid too coarse"] = axes.add_collection(gaps)
    return legend


def limit_curve_plot(
    result: hl.LimitCurveResult, *, x_label: str | None = None, y_label: str | None = None
) -> Figure:
    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    axes = figure.subplots()
    theory = np.ones(len(result.masses)) if result.theory is None else result.theory
    draw_limits(axes, result.masses, result.observed, result.expected, theory, result.observed_as)
    what = result.poi if result.theory is None else f"σ [{result.unit}]"
    axes.set_xlabel(_axis_title(x_label, result.axis))
    axes.set_ylabel(_axis_title(y_label, f"{100 * result.cl:g}% CL upper limit on {what}"))
    return figure


def draw_limits(
    axes: Axes,
    masses: Floats,
    observed: Floats | None,
    expected: Floats,
    theory: Floats | None,
    observed_as: str,
) -> None:
    """Draw limits against mass. `expected` has a row for each mass."""
    shown = np.hstack([*expected, *(each for each in (theory, observed) if each is not None)])
    low, high = shown.min(), shown[np.isfinite(shown)].max()
    top = high * (high / low) ** 0.4  # which leaves room for the legend
    band = np.minimum(expected, 10 * top).T  # an open band runs off the top
    if observed is not None:
        style = "o-" if len(masses) < MANY_MASSES else "-"
        observed = np.minimum(observed, 10 * top)
        axes.plot(masses, observed, style, color="black", label=observed_as.capitalize(), zorder=4)
    axes.plot(masses, band[2], **_CURVES["expected"], label="Expected", zorder=3)
    axes.fill_between(masses, band[1], band[3], color=GREEN, lw=0, label="Expected ±1σ", zorder=2)
    axes.fill_between(masses, band[0], band[4], color=YELLOW, lw=0, label="Expected ±2σ")
    if theory is not None:
        axes.plot(masses, theory, color=_RED, label="Theory", zorder=3)
    axes.set(yscale="log", xlim=(masses[0], masses[-1]), ylim=(low / 1.5, top))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if top / low > 100 else (1, 2, 5)))
    if 1e-3 < low < top < 1e4:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper center", ncols=2 if theory is None else 3)
    axes.set_axisbelow(False)


def look_elsewhere_plot(
    result: hl.LookElsewhereResult,
    *,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    names, coordinates, z, mesh = project_significances(result, x, y)
    z, kind = np.minimum(z, _INFINITE), "Local" if result.best else "Expected local"
    figure = Figure(figsize=(6.8 if len(names) == 1 else 7.6, 5.2), layout="constrained")
    axes = figure.subplots()
    if mesh is None:
        p_value_curve(axes, coordinates[:, 0], z, "o-" if result.best else "--")
    else:
        _significance_map(axes, mesh, z, f"{kind} significance [σ]")
        if result.best:
            axes.plot(*coordinates[z.argmax()], "*", ms=14, mfc="white", mec="black", clip_on=False)
    axes.set_xlabel(_axis_title(x_label, names[0]))
    axes.set_ylabel(_axis_title(y_label, names[1] if len(names) > 1 else f"{kind} p-value"))
    axes.set_title(excess_headline(result), fontsize="medium")
    return figure


def _log10_p(z: Floats) -> Floats:
    return np.asarray(log_ndtr(-z) / math.log(10))


def p_value_curve(axes: Axes, masses: Floats, z: Floats, style: str) -> None:
    """The axis is linear in log₁₀ p, which does not underflow."""
    order, top = np.argsort(masses), max(z.max() + 0.4, 3.2)
    axes.plot(masses[order], _log10_p(z[order]), style, color="black", markersize=3.5, zorder=3)
    sigmas = np.array([s for s in MaxNLocator(7, integer=True).tick_values(0, top) if s < top])
    for sigma, height in zip(sigmas, _log10_p(sigmas), strict=True):
        axes.axhline(height, color=_RED, linestyle=":", linewidth=0.9)
        row_text(axes, 1.01, height, f"{sigma:g}σ", color=_RED, va="center")
    axes.set(xlim=(masses.min(), masses.max()), ylim=(float(_log10_p(np.array(top))), 0))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _: _POWER % v if v else "1"))
    axes.tick_params(axis="y", which="minor", left=False, right=False)


def _significance_map(axes: Axes, mesh: Mesh, z: Floats, label: str) -> None:
    x, y = mesh.points.T
    triangles = Triangulation(x, y, mesh.triangles)
    levels = MaxNLocator(14).tick_values(0, max(z.max(), 3))
    filled = axes.tricontourf(triangles, z, levels=levels, cmap="YlOrRd")
    axes.plot(x, y, "o", color=GREY, markersize=2.5)
    axes.figure.colorbar(filled, ax=axes, pad=0.02, label=label)
    axes.use_sticky_edges = False
    axes.margins(0.025)


def excess_headline(result: hl.LookElsewhereResult) -> str:
    if result.best is None:
        return "Expected for a signal strength of 1"
    where = f" in {result.observed_as}" if result.pseudo_data else ""
    headline, found = f"Largest excess{where}: {result.best.z:.2f}σ local", result.from_toys
    if found := found or result.from_crossings:
        method = "toys" if result.from_toys or not result.crossings else result.crossings.method
        z = f"{found.z:.2f}"
        size = f"> {z}" if found.is_bound else f"{z} ± {found.z_uncertainty:.2f}"
        headline += f", {size}σ global ({method})"
    return headline
