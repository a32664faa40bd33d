"""Plots of limits and of local significances against mass, and what the plots of grids share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.tri import Triangulation

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.special import log_ndtr
from histlike.present.experiment import share_of
from histlike.present.layout import Entry, Sheet, leave_room, row_text, top_of_frame
from histlike.present.plotting import GREEN, GREY, YELLOW, Figure
from histlike.present.text import label, with_math
from histlike.searches.plane import Mesh
from histlike.searches.projection import project_significances
from histlike.searches.published import Published, published_lines
from histlike.searches.scales import Scale
from histlike.workspace.presentation import Presentation

RED = "#a3121a"
EXPECTED: dict[str, Any] = {"color": "black", "linestyle": "--"}
MANY_MASSES = 40  # from which a curve has no markers
INFINITE = 1e3  # drawn in place of an infinite limit or significance
LEFT, TOP, WIDTH, BELOW = 0.95, 0.1, 5.3, 0.62  # of the frame, in inches

_POWER = r"$\mathdefault{10^{%.0f}}$"
_THEORY_BAND: dict[str, Any] = {"color": RED, "alpha": 0.25, "lw": 0}
_PUBLISHED = (("#1f5fbf", "-."), ("#6b6b6b", "-"), ("#832db6", (0, (6, 1.5))), ("#0a7d6b", "-"))


def axis_title(asked: str | None, name: str, presentation: Presentation) -> str:
    """Return the title that was given, or else the label of a point's value."""
    return label(presentation.parameter(name)) if asked is None else with_math(asked)


def set_scale(axes: Axes, which: str, scale: Scale, values: Floats) -> None:
    """Give the "x" or "y" axis the scale of the interpolation."""
    set_kind = axes.set_xscale if which == "x" else axes.set_yscale
    if scale.log_from is not None and values.min() > 0:
        set_kind("log")
        (axes.xaxis if which == "x" else axes.yaxis).set_minor_formatter(NullFormatter())
    elif scale.log_from is not None:  # With this `linscale` the linear part is one decade long.
        set_kind("symlog", linthresh=scale.log_from, linscale=0.9, subs=range(2, 10))


def on_scales(axes: Axes, mesh: Mesh) -> tuple[Triangulation, dict[str, Any]]:
    """Return the triangles as they are after the axes' scales, and the option to draw them so."""
    x, y = axes.transScale.transform(mesh.points).T
    return Triangulation(x, y, mesh.triangles), {"transform": axes.transLimits + axes.transAxes}


def published_curves(
    published: Published | None, names: Sequence[str]
) -> list[tuple[list[Floats], dict[str, Any], str]]:
    """Return the lines of each curve to overlay, its style and its label."""
    given = published if isinstance(published, Mapping) else {"Published": published}
    return [
        (
            published_lines(source, names),
            {"color": colour, "ls": dashes, "lw": 1.5},
            with_math(str(name)),
        )
        for (name, source), (colour, dashes) in zip(given.items(), cycle(_PUBLISHED))
        if source is not None
    ]


def limit_curve_plot(
    result: hl.LimitCurveResult,
    *,
    presentation: Presentation,
    x_label: str | None = None,
    y_label: str | None = None,
    published: Published | None = None,
) -> Figure:
    sheet = Sheet(LEFT + WIDTH + 0.25, TOP + 4.3 + BELOW, presentation, note="", framed=True)
    axes, masses = sheet.axes(LEFT, TOP, WIDTH, 4.3), result.masses
    set_scale(axes, "x", result.scale, masses)
    entries = draw_limits(axes, masses, result.observed, result.expected, result.observed_as)
    theory = np.ones(len(masses)) if result.theory is None else result.theory
    shown = [*result.expected.T, theory, result.observed]
    (line,) = axes.plot(masses, theory, color=RED, zorder=3)
    if (fractions := result.theory_uncertainty) is None:
        entries.append((line, "Theory"))
    else:
        shown += [low := theory * (1 - fractions), high := theory * (1 + fractions)]
        axes.fill_between(masses, low, high, zorder=2.5, **_THEORY_BAND)
        entries.append(((Patch(**_THEORY_BAND), line), "Theory ±1σ"))
    for lines, style, name in published_curves(published, [result.axis]):
        for x, y in map(np.transpose, lines):
            axes.plot(x, y, zorder=3, **style)
            shown.append(y[(masses[0] <= x) & (x <= masses[-1])])
        entries.append((Line2D([], [], **style), name))
    top = top_of_frame(presentation.style, [], entries, WIDTH)
    top.draw(sheet, LEFT, TOP)
    fit_limits(axes, shown, room=min(0.03 + top.height / 4.3, 0.7) - share_of(axes))
    what = label(presentation.parameter(result.poi), 24)
    what = what if result.theory is None else f"σ [{label(result.unit)}]"
    axes.set_xlabel(axis_title(x_label, result.axis, presentation))
    default = f"{100 * result.cl:g}% CL upper limit on {what}"
    axes.set_ylabel(default if y_label is None else with_math(y_label))
    return sheet.figure


def draw_limits(
    axes: Axes, masses: Floats, observed: Floats | None, expected: Floats, observed_as: str
) -> list[Entry]:
    """Draw limits against mass. `expected` has a row for each mass."""
    every = np.append(expected, [] if observed is None else observed)
    beyond = 1e12 * every[np.isfinite(every)].max(initial=1)  # An open band runs off the top.
    band, entries = np.minimum(expected, beyond).T, list[Entry]()
    if observed is not None:
        style = "o-" if len(masses) < MANY_MASSES else "-"
        (line,) = axes.plot(masses, np.minimum(observed, beyond), style, color="black", zorder=4)
        entries.append((line, observed_as.capitalize()))
    (median,) = axes.plot(masses, band[2], **EXPECTED, zorder=3)
    inner = axes.fill_between(masses, band[1], band[3], color=GREEN, lw=0, zorder=2)
    outer = axes.fill_between(masses, band[0], band[4], color=YELLOW, lw=0)
    axes.set_xlim(masses[0], masses[-1])
    return [*entries, (median, "Expected"), (inner, "Expected ±1σ"), (outer, "Expected ±2σ")]


def fit_limits(axes: Axes, curves: Iterable[Floats | None], *, room: float) -> None:
    """Show these curves on a logarithmic y axis, below an empty fraction `room` of it."""
    shown = np.hstack([each for each in curves if each is not None])
    shown = shown[np.isfinite(shown) & (shown > 0)]
    axes.set_yscale("log")
    leave_room(axes, shown.min() / 1.5, shown.max(), room)
    low, top = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if top / low > 150 else (1, 2, 5)))
    if 1e-3 < low < top < 1e4:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def look_elsewhere_plot(
    result: hl.LookElsewhereResult,
    *,
    presentation: Presentation,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    names, coordinates, scales, z, mesh = project_significances(result, x, y)
    z, kind = np.minimum(z, INFINITE), "Local" if result.best else "Expected local"
    sheet = Sheet(LEFT + WIDTH + (1 if mesh else 0.45), 4.55 + BELOW, presentation, note="")
    axes = sheet.axes(LEFT, 0.35, WIDTH, 4.2)
    for which, scale, values in zip("xy", scales, coordinates.T, strict=False):
        set_scale(axes, which, scale, values)
    if mesh is None:
        p_value_curve(axes, coordinates[:, 0], z, "o-" if result.best else "--")
    else:
        bar = sheet.axes(LEFT + WIDTH + 0.12, 0.35, 0.18, 4.2)
        _significance_map(axes, bar, mesh, z, f"{kind} significance [σ]")
        if not presentation.style.paper:
            axes.plot(*coordinates.T, "o", color=GREY, markersize=2.5, clip_on=False)
        if result.best:
            axes.plot(*coordinates[z.argmax()], "*", ms=14, mfc="white", mec="black", clip_on=False)
    axes.set_xlabel(axis_title(x_label, names[0], presentation))
    axes.set_ylabel(axis_title(y_label, names[1] if mesh else f"{kind} p-value", presentation))
    axes.set_title(excess_headline(result), y=1)
    return sheet.figure


def _log10_p(z: Floats) -> Floats:
    return np.asarray(log_ndtr(-z) / math.log(10))


def p_value_curve(axes: Axes, masses: Floats, z: Floats, style: str) -> None:
    """The axis is linear in log₁₀ p, which does not underflow."""
    order, top = np.argsort(masses), max(z.max() + 0.4, 3.2)
    axes.plot(masses[order], _log10_p(z[order]), style, color="black", markersize=3.5, zorder=3)
    sigmas = np.array([s for s in MaxNLocator(7, integer=True).tick_values(0, top) if s < top])
    for sigma, height in zip(sigmas, _log10_p(sigmas), strict=True):
        axes.axhline(height, color=RED, linestyle=":", linewidth=0.9)
        row_text(axes, 1.01, height, f"{sigma:g}σ", color=RED, va="center")
    axes.set(xlim=(masses.min(), masses.max()), ylim=(float(_log10_p(np.array(top))), 0))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _: _POWER % v if v else "1"))
    axes.tick_params(axis="y", which="minor", left=False, right=False)


def _significance_map(axes: Axes, bar: Axes, mesh: Mesh, z: Floats, title: str) -> None:
    x, y = mesh.points.T
    axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    triangles, scaled = on_scales(axes, mesh)
    levels = MaxNLocator(14).tick_values(0, max(z.max(), 3))
    filled = axes.tricontourf(triangles, z, levels=levels, cmap="YlOrRd", **scaled)
    axes.figure.colorbar(filled, bar, label=title)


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
