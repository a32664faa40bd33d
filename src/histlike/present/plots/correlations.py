"""The figure of the correlation matrix."""

from typing import Any

import numpy as np

from histlike._util.errors import HistlikeError
from histlike.infer.measure.correlations import CorrelationsResult
from histlike.present.figure import Figure
from histlike.present.plots.rows import NAME_SIZE, name_rows
from histlike.present.plotting import draw
from histlike.present.sheet import Sheet, first, labels, left_out, widest
from histlike.present.table import with_signs
from histlike.workspace.presentation import Presentation


@draw.register
def _correlations(
    result: CorrelationsResult, *, presentation: Presentation, top: int | None = 20
) -> Figure:
    if not result.labels:
        raise HistlikeError("There are no correlations to plot. Keep more, with a lower 'above'.")
    strength = np.abs(result.matrix - np.eye(len(result.labels))).max(axis=1)
    is_poi = np.isin(result.labels, result.pois)
    kept = list(first(np.lexsort((-strength, ~is_poi)).tolist(), top))
    matrix, n = result.matrix[np.ix_(kept, kept)], len(kept)
    names = labels([presentation.parameter(result.labels[i]) for i in kept])
    numbered = n <= 30
    margin, side = widest(names, NAME_SIZE) + 0.25, max(n * (0.3 if numbered else 0.16), 2.4)
    sheet = Sheet(
        max(margin + side + 1.1, 4.5),
        0.1 + side + margin,
        title=presentation.title,
        note="Correlations from the inverse of the Hessian."
        + " Cells under 5% carry no number." * numbered
        + left_out(kept, result.labels, "most correlated"),
    )
    axes = sheet.axes(margin, 0.1, side, side, xticks=[])
    style: dict[str, Any] = {
        "cmap": "RdBu_r",
        "vmin": -100,
        "vmax": 100,
        "interpolation": "none",
        "aspect": "auto",
    }
    cells = axes.imshow(100 * matrix, **style)
    name_rows(axes, names)
    axes.set_ylim(n - 0.5, -0.5)
    for column, name in enumerate(names):
        axes.text(
            column,
            -0.06 / side,
            name,
            rotation=90,
            size=NAME_SIZE,
            transform=axes.get_xaxis_transform(),
            ha="center",
            va="top",
        )
    for row, column in np.argwhere((np.abs(matrix) >= 0.05) & numbered):
        value = matrix[row, column]
        colour = "white" if abs(value) > 0.6 else "black"
        text = with_signs(f"{100 * value:.0f}")
        axes.text(column, row, text, ha="center", va="center_baseline", size=8, color=colour)
    scale = sheet.axes(margin + side + 0.12, 0.1, 0.16, min(side, 6))
    sheet.figure.colorbar(cells, scale, ticks=range(-100, 101, 50), label="Correlation [%]")
    scale.minorticks_off()
    return sheet.figure
