"""Local p-values against one mass, and local significances over two."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.tri import Triangulation
from scipy.special import log_ndtr

from histlike._util.arrays import Floats
from histlike.present.figure import GREY, Figure, new_figure
from histlike.present.plots.release import axis_title
from histlike.present.plotting import draw
from histlike.searches.look_elsewhere.result import LookElsewhereResult
from histlike.searches.mesh import triangulate
from histlike.searches.plane import place

_RED = "#a3121a"
_POWER = r"$\mathdefault{10^{%.0f}}$"
_HIGHEST = 1e3  # stands in for an infinite significance


@draw.register
def _look_elsewhere(
    result: LookElsewhereResult,
    *,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
) -> Figure:
    tests = {point: point.significance for point in result if point.significance}
    names, coordinates, _ = place(list(tests), result.labels, x, y)
    z = np.array([t.observed if result.best else t.expected for t in tests.values()], dtype=float)
    z, kind = np.minimum(z, _HIGHEST), "Local" if result.best else "Expected local"
    figure = new_figure(6.8 if len(names) == 1 else 7.6, 5.2)
    axes = figure.subplots()
    if len(names) == 1:
        _curve(axes, coordinates[:, 0], z, "o-" if result.best else "--")
    else:
        _map(axes, coordinates, z, f"{kind} significance [σ]")
        if result.best:
            axes.plot(*coordinates[z.argmax()], "*", ms=14, mfc="white", mec="black", clip_on=False)
    axes.set_xlabel(axis_title(x_label, names[0]))
    axes.set_ylabel(axis_title(y_label, names[1] if len(names) > 1 else f"{kind} p-value"))
    axes.set_title(_headline(result), fontsize="medium")
    return figure


def _log10_p(z: Floats) -> Floats:
    return np.asarray(log_ndtr(-z) / math.log(10))


def _curve(axes: Axes, masses: Floats, z: Floats, style: str) -> None:
    """The axis is linear in log₁₀ p, which does not underflow."""
    order, top = np.argsort(masses), max(z.max() + 0.4, 3.2)
    axes.plot(masses[order], _log10_p(z[order]), style, color="black", markersize=3.5, zorder=3)
    sigmas = np.array([s for s in MaxNLocator(7, integer=True).tick_values(0, top) if s < top])
    for sigma, height in zip(sigmas, _log10_p(sigmas), strict=True):
        axes.axhline(height, color=_RED, linestyle=":", linewidth=0.9)
        where = axes.get_yaxis_transform()
        axes.text(1.01, height, f"{sigma:g}σ", color=_RED, va="center", transform=where)
    axes.set(xlim=(masses.min(), masses.max()), ylim=(float(_log10_p(np.array(top))), 0))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _: _POWER % v if v else "1"))
    axes.tick_params(axis="y", which="minor", left=False, right=False)


def _map(axes: Axes, coordinates: Floats, z: Floats, label: str) -> None:
    x, y = coordinates.T
    triangles = Triangulation(x, y, triangulate(coordinates).triangles)
    levels = MaxNLocator(14).tick_values(0, max(z.max(), 3))
    filled = axes.tricontourf(triangles, z, levels=levels, cmap="YlOrRd")
    axes.plot(x, y, "o", color=GREY, markersize=2.5)
    axes.figure.colorbar(filled, ax=axes, pad=0.02, label=label)
    axes.use_sticky_edges = False
    axes.margins(0.025)


def _headline(result: LookElsewhereResult) -> str:
    if result.best is None:
        return "Expected for a signal strength of 1"
    headline, found = f"Largest excess: {result.best.z:.2f}σ local", result.from_toys
    if found := found or result.from_crossings:
        method = "toys" if result.from_toys or not result.crossings else result.crossings.method
        size = (
            f"> {found.z:.2f}" if found.is_bound else f"{found.z:.2f} ± {found.z_uncertainty:.2f}"
        )
        headline += f", {size}σ global ({method})"
    return headline
