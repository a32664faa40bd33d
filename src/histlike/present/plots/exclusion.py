"""The plot of exclusion contours, with their bands, overlays and the map of limits."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import histlike as hl
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.values import one_or_many
from histlike.present.layout import Entry, Sheet, top_of_frame
from histlike.present.plots import searches
from histlike.present.plots.searches import BELOW, EXPECTED, LEFT, RED, TOP, WIDTH
from histlike.present.plotting import GREY, YELLOW, Figure
from histlike.present.tables.searches import curve_name
from histlike.present.text import label, with_math
from histlike.searches.exclusion import THEORY, limits_of
from histlike.searches.forbidden import half_plane
from histlike.searches.projection import project_grid
from histlike.searches.published import Published
from histlike.searches.scales import ScaleName
from histlike.searches.surface import smoothed
from histlike.searches.theory import TheoryUncertainty
from histlike.workspace.presentation import Presentation

_HEIGHT = 3.5  # of the plane, below the legend, in inches
_TINT = "#f8eded"
_OBSERVED: dict[str, Any] = {"color": RED, "lw": 2.2}
_THEORY: dict[str, Any] = {"ls": ":", "lw": 1.3}
_COARSE: dict[str, Any] = {"color": "#2f7fd0", "lw": 1.3, "ls": ":"}
_DOT: dict[str, Any] = {"marker": "o", "color": GREY, "ms": 3.2, "mew": 0.7, "ls": ""}
_FORBIDDEN = "Kinematically forbidden"
_ABOVE_CONTOURS = 2.2  # a zorder below that of the ticks


def grid_plot(
    result: hl.GridResult,
    *,
    presentation: Presentation,
    limit_map: bool = False,
    x: str | None = None,
    y: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
    x_scale: ScaleName | None = None,
    y_scale: ScaleName | None = None,
    theory_uncertainty: TheoryUncertainty | None = None,
    published: Published | None = None,
    forbidden: str | Iterable[str] = (),
    forbidden_label: str = _FORBIDDEN,
) -> Figure:
    shape = project_grid(result, x, y, (x_scale, y_scale), theory_uncertainty)
    shared: dict[str, Any] = {"x_label": x_label, "y_label": y_label, "published": published}
    shared["presentation"] = presentation
    if isinstance(shape, hl.ExclusionResult):
        shared |= {"forbidden": forbidden, "forbidden_label": forbidden_label}
        return exclusion_plot(shape, limit_map=limit_map, **shared)
    if forbidden or limit_map:
        unwanted = "the forbidden region" if forbidden else "limit_map"
        raise HistlikeError(f"The points lie on a line, so leave out {unwanted}.")
    return searches.limit_curve_plot(shape, **shared)


def exclusion_plot(
    result: hl.ExclusionResult,
    *,
    presentation: Presentation,
    limit_map: bool = False,
    x_label: str | None = None,
    y_label: str | None = None,
    published: Published | None = None,
    forbidden: str | Iterable[str] = (),
    forbidden_label: str = _FORBIDDEN,
) -> Figure:
    paper, overlays = presentation.style.paper, searches.published_curves(published, result.axes)
    marks = [] if paper else _marks(result)
    entries = _entries(result, with_band=not limit_map)
    entries += [(Line2D([], [], **style), name) for _, style, name in overlays]
    entries += [(Line2D([], [], **style), name) for _, style, name in marks]
    entries += [(Line2D([], [], **_COARSE), "Grid too coarse")] * (
        len(result.coarse) > 0 and not paper
    )
    top = top_of_frame(
        presentation.style, [f"All limits at {100 * result.cl:g}% CL"], entries, WIDTH
    )
    height = _HEIGHT + top.height
    note = "The significance of CLs is interpolated by a thin-plate spline within the grey border."
    size = LEFT + WIDTH + (1.05 if limit_map else 0.25), TOP + height + BELOW
    sheet = Sheet(*size, presentation, note=note, framed=True)
    axes = sheet.axes(LEFT, TOP, WIDTH, height)
    share = _HEIGHT / height
    _set_ranges(axes, result, [line for lines, *_ in overlays for line in lines], share)
    if limit_map:
        bar = sheet.axes(LEFT + WIDTH + 0.12, TOP, 0.18, height)
        _colour_limits(axes, bar, result, presentation)
    else:
        _band(axes, result, tinted=not paper)
    for curve, style in _styles(result).items():
        for line in result.lines[curve]:
            axes.plot(*line.T, **style)
    for lines, style, _ in overlays:
        for line in lines:
            axes.plot(*line.T, zorder=1.9, **style)
    for points, style, _ in marks:
        axes.plot(*points.T, zorder=4, clip_on=False, **style)
    if not paper:
        border = [edge for edge, n_triangles in result.mesh.edges.items() if n_triangles == 1]
        for edges, style in (
            (result.mesh.points[border], {"color": "0.75", "lw": 0.6}),
            (result.coarse, _COARSE),
        ):
            axes.add_collection(LineCollection(list(edges), **style), autolim=False)
    for condition in one_or_many(forbidden):
        plane = half_plane(condition, result.labels, result.points, result.mesh.points)
        _forbid(axes, plane, with_math(forbidden_label), share)
    top.draw(sheet, LEFT, TOP)
    axes.set_xlabel(searches.axis_title(x_label, result.axes[0], presentation))
    axes.set_ylabel(searches.axis_title(y_label, result.axes[1], presentation))
    return sheet.figure


def _styles(result: hl.ExclusionResult) -> dict[str, dict[str, Any]]:
    styles = {"observed": _OBSERVED, "expected": EXPECTED}
    styles |= dict.fromkeys(THEORY, _THEORY | {"color": styles[result.leading]["color"]})
    return {curve: style for curve, style in styles.items() if curve in result.lines}


def _entries(result: hl.ExclusionResult, *, with_band: bool) -> list[Entry]:
    lines = {curve: Line2D([], [], **style) for curve, style in _styles(result).items()}
    entries: list[Entry] = []
    if "observed" in lines:
        entries.append((lines["observed"], curve_name(result, "observed").capitalize()))
    banded = (Patch(color=YELLOW), lines["expected"]), "Expected ±1σ"
    entries.append(banded if with_band else (lines["expected"], "Expected"))
    if theory := [lines[curve] for curve in THEORY if curve in lines]:
        name = f"{curve_name(result, result.leading).capitalize()} ±1σ theory"
        entries.insert(1, (theory[0], name))
    return entries


def _set_ranges(
    axes: Axes, result: hl.ExclusionResult, overlaid: list[Floats], share: float
) -> None:
    """Show the grid and the overlays in the lower `share` of the axes."""
    points = result.mesh.points
    for which, scale, values in zip("xy", result.mesh.scales, points.T, strict=True):
        searches.set_scale(axes, which, scale, values)
    is_log = np.array([axes.get_xscale(), axes.get_yscale()]) == "log"
    every = np.vstack([points, *overlaid])
    scaled = axes.transScale.transform(every[np.all((every > 0) | ~is_log, axis=1)])
    low, high = scaled.min(axis=0), scaled.max(axis=0)
    high = low + (high - low) * [1.03, 1.03 / share]
    x, y = axes.transScale.inverted().transform([low, high]).T
    axes.set(xlim=x, ylim=y)


def _band(axes: Axes, result: hl.ExclusionResult, *, tinted: bool) -> None:
    margins, (triangles, scaled) = result.fine_margins, searches.on_scales(axes, result.fine)
    excluded, inside = margins[result.leading], margins["expected_+1"]
    # The band is the region excluded at −1σ minus that excluded at +1σ, which lies inside it.
    layers = [(margins["expected_-1"], YELLOW), (inside, "white")]
    if tinted:
        layers = [(excluded, _TINT), *layers, (np.minimum(excluded, inside), _TINT)]
    for margin, colour in layers:
        axes.tricontourf(triangles, margin, levels=[0, 1e3], colors=[colour], **scaled)


def _colour_limits(
    axes: Axes, bar: Axes, result: hl.ExclusionResult, presentation: Presentation
) -> None:
    mu, mesh = limits_of(result.points, result.leading), result.mesh
    known = ~np.isnan(mu)
    log = np.log10(np.where(known, np.minimum(mu, searches.INFINITE), 1))
    # The scale is centred on 1, and clipped so that very weak limits do not dominate it.
    span = float(np.clip(np.abs(log).max(), 0.5, 2))
    if known.all():
        mesh, (log,) = smoothed(mesh, log[None])
    triangles, scaled = searches.on_scales(axes, mesh)
    if not known.all():
        triangles.set_mask(~known[mesh.triangles].all(axis=1))
    style: dict[str, Any] = {"cmap": "RdBu_r", "extend": "both", "alpha": 0.8}
    filled = axes.tricontourf(
        triangles, log, levels=np.linspace(-span, span, 41), **style, **scaled
    )
    ticks = [t for t in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100) if abs(np.log10(t)) <= span]
    scale = axes.figure.colorbar(filled, bar)
    scale.set_ticks(np.log10(ticks).tolist(), labels=[f"{tick:g}" for tick in ticks])
    scale.minorticks_off()
    poi = label(presentation.parameter(next(p.limit.poi for p in result.points if p.limit)), 24)
    scale.set_label(f"{curve_name(result, result.leading).capitalize()} upper limit on {poi}")


def _marks(result: hl.ExclusionResult) -> list[tuple[Floats, dict[str, Any], str]]:
    """Return each kind of point of the grid, with its style and its label."""
    excluded = result.margins[result.leading] > 0
    verdict = "Excluded" if result.leading == "observed" else "Expected to be excluded"
    groups = [
        (result.mesh.points[excluded], _DOT, verdict),
        (result.mesh.points[~excluded], _DOT | {"mfc": "white"}, f"Not {verdict.lower()}"),
        (result.failed, {"marker": "x", "color": RED, "ms": 6, "ls": ""}, "Failed"),
    ]
    return [group for group in groups if len(group[0])]


def _forbid(axes: Axes, plane: Floats, words: str, share: float) -> None:
    """Cover where a·x + b·y + c is positive, in the lower `share` of the axes, and label it."""
    u, v = np.meshgrid(np.linspace(0, 1, 200), np.linspace(0, share, 200))
    to_data = axes.transAxes + axes.transData.inverted()
    places = to_data.transform(np.column_stack([u.ravel(), v.ravel()]))
    heights = (places @ plane[:2] + plane[2]).reshape(u.shape)
    if heights.max() <= 0:
        return
    style: dict[str, Any] = {"transform": axes.transAxes, "zorder": _ABOVE_CONTOURS}
    axes.contourf(u, v, heights, levels=[0, heights.max()], colors="#e9e9e9", **style)
    if heights.min() >= 0:
        return
    border = axes.contour(
        u, v, heights, levels=[0], colors=GREY, linestyles="--", linewidths=1, **style
    )
    line = max(border.allsegs[0], key=len)
    start, middle, end = line[[2 * len(line) // 5, len(line) // 2, -1 - 2 * len(line) // 5]]
    step = (end - start) * axes.bbox.size
    angle = (math.degrees(math.atan2(step[1], step[0])) + 90 - 1e-6) % 180 - 90 + 1e-6
    normal = np.array([-math.sin(math.radians(angle)), math.cos(math.radians(angle))])
    offset = 0.12 * axes.figure.dpi * normal / axes.bbox.size
    side = np.sign(to_data.transform(middle + 0.1 * offset) @ plane[:2] + plane[2])
    placing: dict[str, Any] = {"ha": "center", "va": "center", "rotation_mode": "anchor"}
    x, y = middle + side * offset
    axes.text(x, y, words, rotation=angle, size=9.5, color=GREY, clip_on=True, **placing, **style)
