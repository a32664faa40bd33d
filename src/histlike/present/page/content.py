"""All that a report's page embeds. data.js reads it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

import histlike as hl
from histlike._util.result import Result
from histlike._util.warnings import coded
from histlike.infer.check.findings import KINDS
from histlike.infer.measure import pulls
from histlike.infer.measure.gather import finding
from histlike.present.page import parameters, regions
from histlike.present.page.advice import Adviser, remedy
from histlike.present.page.values import plain, table_data
from histlike.present.tables.report import headlines
from histlike.present.tabulate import tables_of

# The parts whose tables are shown as `histlike.table` makes them, and those that are drawn.
_TABULATED = ("summary", "compatibility", "interval", "scan", "significance", "limit", "gof")
_DRAWN = ("scan", "contour", "limit", "check", "gof_by_channel")


def content(
    result: hl.ReportResult, model: hl.Model, label: str, adviser: Adviser
) -> dict[str, Any]:
    """Return the page's data. `label` names the fit beside those that it is compared with."""
    parts, presentation, yields = _parts(result), model.presentation, result.yields
    shown = list(regions.regions(yields, result.background_yields, model)) if yields else []
    places = {
        (region["name"], sample): (r, s)
        for r, region in enumerate(shown)
        for s, (sample, _) in enumerate(region["stages"]["prefit"]["samples"])
    }
    samples = dict.fromkeys(sample for _, sample in places)
    breakdowns = {each.poi: each for each in [result.breakdown] if each}
    for poi, each in result.summary.breakdowns.items() if result.summary else ():
        breakdowns.setdefault(poi, each)
    fits = {label: result, **result.compared} if result.compared else {}
    data = {
        "observedAs": result.observed_as,
        "pseudoData": result.pseudo_data,
        "attention": list(_attention(result, parts, adviser)),
        "notes": dict(_notes(result, parts, adviser)),
        "tables": {name: _tables(parts[name]) for name in _TABULATED if name in parts},
        "results": {name: parts[name].to_json() for name in _DRAWN if name in parts},
        "kinds": {k: {"title": e.title, "remedy": remedy(e.remedy)} for k, e in KINDS.items()},
        "definitions": {"pulls": pulls.DEFINITION, "yields": yields and yields.definition},
        "pois": result.summary.pois if result.summary else [],
        "breakdowns": [each.to_json() | {"tables": _tables(each)} for each in breakdowns.values()],
        "rankings": list(parameters.rankings(result)),
        "parameters": list(parameters.parameters(result, model, places)),
        "correlations": result.correlations and parameters.correlation_matrix(result.correlations),
        "minima": result.minima,
        "profiles": [each.to_json() for each in result.profiles],
        "regions": shown,
        "layers": regions.layers(yields, presentation) if yields else [],
        "samples": [[name, presentation.sample(name).label or name] for name in samples],
        "signals": yields.signals if yields else [],
        "fits": [_compared(name, each, adviser) for name, each in fits.items()],
    }
    return dict(plain(data))


def _parts(result: hl.ReportResult) -> dict[str, Result]:
    values = ((each.name, getattr(result, each.name)) for each in fields(result))
    return {name: value for name, value in values if isinstance(value, Result)}


def _tables(part: Result) -> list[dict[str, Any]]:
    if isinstance(part, hl.SummaryResult):
        part = replace(part, breakdowns={}, impacts={})  # These are shown on their own.
    return [table_data(table) for table in tables_of(part) if table.rows]


def _attention(
    result: hl.ReportResult, parts: Mapping[str, Result], adviser: Adviser
) -> Iterator[dict[str, Any]]:
    """Yield each warning with its advice, and with the parts that raise it in their own words."""
    raised = defaultdict(list)
    for name, part in parts.items():
        for warning in map(coded, part.warnings):
            raised[finding(warning)].append((name, warning))
    for warning in map(coded, result.warnings):
        own = raised[finding(warning)]
        names = dict.fromkeys([*warning.names, *(name for _, each in own for name in each.names)])
        yield {"code": warning.code, "names": list(names), "parts": own, **adviser.advise(warning)}


def _notes(
    result: hl.ReportResult, parts: Mapping[str, Result], adviser: Adviser
) -> Iterator[tuple[str, list[str]]]:
    """Yield why a part is missing, or those of its warnings that need no attention."""
    yield from ((name, [note]) for name, note in result.notes.items())
    raised = set(map(finding, result.warnings))
    for name, part in parts.items():
        if own := [each for each in part.warnings if finding(each) not in raised]:
            yield name, [adviser.advise(each)["text"] for each in own]


def _compared(label: str, result: hl.ReportResult, adviser: Adviser) -> dict[str, Any]:
    channels = result.yields.channels if result.yields else ()
    return {
        "label": label,
        "pseudoData": result.pseudo_data,
        "headlines": list(headlines(result, result.presentation)),
        "warnings": [adviser.advise(each)["text"] for each in result.warnings],
        "parameters": list(parameters.fitted_values(result)),
        "ranking": next(parameters.rankings(result), None),
        "scan": result.scan and result.scan.to_json(),
        "totals": [
            [each.name, regions.yield_data((each.spectrum or each).postfit.total), each.fitted]
            for each in channels
        ],
    }
