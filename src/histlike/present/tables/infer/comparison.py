"""The table of two models' results, side by side."""

import math

from histlike.infer.measure.comparison import Comparison
from histlike.present.table import Cell, Estimate, Number, Table
from histlike.present.tabulate import layout
from histlike.publishing.simplify import SimplifyResult


@layout.register
def _comparison(result: Comparison) -> list[Table]:
    def row(title: str, before: float, after: float, sigma: float | None = None) -> list[Cell]:
        scale, unit = (sigma, "σ") if sigma is not None else (before / 100, "%")
        known = 0 < scale < math.inf and math.isfinite(after)
        change = f"{Number((after - before) / scale, '+.3f')}{unit}" if known else ""
        return [title, Number(before, ".5g"), Number(after, ".5g"), change]

    old, new = result.fits
    rows = []
    for name in result.names:
        rows.append(row(name, old[name], new[name], old.uncertainty(name)))
        rows.append(row(f"uncertainty of {name}", old.uncertainty(name), new.uncertainty(name)))
    if result.limits:
        first, second = result.limits
        if first.observed is not None and second.observed is not None:
            rows.append(row("observed limit", first.observed, second.observed))
        rows.append(row("expected limit", first.expected[2], second.expected[2]))
    title = f"Effect on the results: {len(old.labels)} parameters before, {len(new.labels)} after"
    caption = "σ is the uncertainty before." + " Limits are at 95% CL." * bool(result.limits)
    return [Table(title, ("", "before", "after", "change"), rows, caption)]


@layout.register
def _simplified(result: SimplifyResult) -> list[Table]:
    estimates = map(Estimate, result.background, result.uncertainties)
    rows = list(zip(result.bins, estimates, strict=True))
    caption = "After a fit of the full likelihood with no signal."
    background = Table("Simplified background", ("bin", "events"), rows, caption)
    return [background, *(_comparison(result.effect) if result.effect else ())]
