"""The headline numbers that open a report, and their table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import histlike as hl
from histlike._util.values import counted
from histlike.infer.measure.interval import piece_around
from histlike.infer.measure.summary import PoiEstimate
from histlike.infer.roots import Piece
from histlike.present.table import Estimate, Table, by_uncertainty, with_signs
from histlike.workspace.presentation import Presentation

_MAX_FACTORS = 4


class Headline(NamedTuple):
    name: str
    value: str
    detail: str


def headlines(result: hl.ReportResult, presentation: Presentation) -> Iterator[Headline]:
    """Yield every POI, the tests of the chosen one, and the goodness of fit."""
    found = {poi.name: _of_summary(poi) for poi in (result.summary.pois if result.summary else ())}
    if result.interval is not None:
        found[result.interval.parameter] = _of_interval(result.interval, result.breakdown)
    if found:
        yield from (Headline(presentation.parameter(name), *each) for name, each in found.items())
    elif result.pulls is not None:
        for factor in result.pulls.factors[:_MAX_FACTORS]:
            value = with_signs(Estimate(factor.value, factor.uncertainty))
            yield Headline(presentation.parameter(factor.name), value, "Free factor")
    if (z := result.significance) is not None:
        name = f"Significance of {presentation.parameter(z.poi)}"
        yield _with_expected(name, "{:.1f}σ", z, z.expected, "q0")
    if result.limit is not None:
        limit = result.limit.limit
        name = f"Upper limit on {presentation.parameter(limit.poi)} at {100 * limit.cl:g}% CL"
        yield _with_expected(name, "{:#.3g}", limit, limit.expected[2], "CLs")
    if (gof := result.gof) is not None and gof.p_value is not None:
        degrees = counted(gof.ndof, "degree")
        detail = f"Saturated model: {gof.statistic:.1f} for {degrees} of freedom"
        detail += f". From {gof.toys.thrown:,} toys" if gof.toys else ". Asymptotic χ²"
        yield Headline("Goodness of fit", gof.p_in_words, detail)


def _with_errors(value: float, pieces: Sequence[Piece]) -> tuple[str, str, float]:
    """Return a value with its errors, their definition, and the uncertainty that rounds them."""
    lower, upper = piece_around(pieces, value)
    scale = (upper - lower) / 2
    up, down = (by_uncertainty(abs(end - value), scale) for end in (upper, lower))
    detail = "Profile likelihood, 68% CL" + ", with other solutions" * (len(pieces) > 1)
    return with_signs(f"{by_uncertainty(value, scale)} +{up} −{down}"), detail, scale


def _of_summary(poi: PoiEstimate) -> tuple[str, str]:
    return _with_errors(poi.value, poi.pieces)[:2]


def _of_interval(interval: hl.IntervalResult, parts: hl.BreakdownResult | None) -> tuple[str, str]:
    value, detail, scale = _with_errors(interval.value, interval.pieces)
    if interval.lower_is_bound or interval.upper_is_bound:
        detail += ", ending at a bound"
    elif parts is not None:
        # A component much smaller than the total keeps one significant digit.
        stat, syst = (
            by_uncertainty(each.shifted, min(scale, 10 * each.shifted or scale))
            for each in (parts.statistical, parts.systematic)
        )
        detail += f". By shifted observables, ±{stat} (stat.) ±{syst} (syst.)"
    return value, detail


def _with_expected(
    name: str,
    form: str,
    result: hl.SignificanceResult | hl.LimitResult,
    expected: float,
    method: str,
) -> Headline:
    observed = result.observed
    median, seen = (form.format(x or 0).rstrip(".") for x in (expected, observed))
    if observed is None:
        return Headline(f"{name}, expected", median, f"Asymptotic {method}")
    name += f", {result.observed_as}" if result.pseudo_data else ""
    return Headline(name, seen, f"Expected {median}. Asymptotic {method}")


def report_tables(result: hl.ReportResult) -> list[Table]:
    return [Table("Result", ("", "value", "definition"), list(headlines(result, Presentation())))]
