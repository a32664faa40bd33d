"""Every measurement of a model, gathered for the report."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, Unpack

from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers, run_tasks
from histlike._util.result import Result
from histlike.infer.check.findings import CheckResult
from histlike.infer.check.review import check
from histlike.infer.hypotest.significance import SignificanceResult, significance
from histlike.infer.measure.breakdown import BreakdownResult, breakdown
from histlike.infer.measure.compatibility import CompatibilityResult, compatibility
from histlike.infer.measure.contour import ContourResult, contour
from histlike.infer.measure.correlations import CorrelationsResult, correlations
from histlike.infer.measure.fit import FitResult, fit
from histlike.infer.measure.gof import GofResult, gof
from histlike.infer.measure.impacts import ONE_SIDED, ImpactsResult, impacts
from histlike.infer.measure.interval import IntervalResult, interval
from histlike.infer.measure.pulls import PullsResult, pulls
from histlike.infer.measure.scan import CLsScanResult, ScanResult, cls_scan, scan
from histlike.infer.measure.summary import SummaryResult, summary
from histlike.infer.measure.templates import TemplatesResult, templates
from histlike.infer.measure.yields import YieldsResult, yields
from histlike.infer.phrases import FEW_EVENTS, SEVERAL_MINIMA
from histlike.infer.problem import Options, Problem, normalize_options
from histlike.infer.signal_strength import is_signal_strength
from histlike.model.model import Model

_Part = TypeVar("_Part", bound=Result)
_LEADING = 10  # how many of the ranked impacts are worth a warning
_POOR_FIT = 0.05
# What is amiss with these parts does not bear on the result, so it is told only beside them.
_ASIDES = ("contour", "templates", "background_yields", "shifted_impacts", "covariance_impacts")
_ESTABLISHED = 10  # a significance beyond which a fit without the signal is slow, and says nothing


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReportResult(Result):
    """The results in a report. A part with no answer is None, and `notes` says why.

    `warnings` is the list of what needs attention, the weightiest first.
    """

    fit: FitResult
    check: CheckResult | None
    gof: GofResult | None
    pulls: PullsResult | None
    correlations: CorrelationsResult | None
    yields: YieldsResult | None
    summary: SummaryResult | None = None  # where there are several POIs
    compatibility: CompatibilityResult | None = None
    interval: IntervalResult | None = None
    significance: SignificanceResult | None = None
    limit: CLsScanResult | None = None
    impacts: ImpactsResult | None = None
    shifted_impacts: ImpactsResult | None = None
    covariance_impacts: ImpactsResult | None = None
    breakdown: BreakdownResult | None = None
    scan: ScanResult | None = None
    background_yields: YieldsResult | None = None
    contour: ContourResult | None = None  # of the POI and the leading parameter that is not per bin
    templates: TemplatesResult | None = None  # of the leading systematic
    notes: Mapping[str, str]  # by the name of the part

    def _fields(self) -> dict[str, Any]:
        values = self._named(*(field.name for field in fields(self)))
        return {k: v.to_json() if isinstance(v, Result) else v for k, v in values.items()}


class _Gatherer:
    def __init__(self) -> None:
        self.parts: dict[str, Any] = {}
        self.notes: dict[str, str] = {}
        self.inapplicable: dict[str, str] = {}  # notes that need no attention

    def ask(
        self, name: str, question: Callable[..., _Part], *arguments: Any, **options: Any
    ) -> _Part | None:
        answer = None
        try:
            answer = question(*arguments, **options)
        except HistlikeError as error:
            self.notes[name] = str(error)
        self.parts[name] = answer
        return answer


def gather(
    model: Model, *, poi: str | None = None, workers: Workers = None, **options: Unpack[Options]
) -> ReportResult:
    """Answer every question about a model. Only bad options or a failed best fit are errors."""
    if poi is not None:
        model.poi(poi)
    list(run_tasks(str, (), workers, ""))  # refuses a bad `workers`, which must not become a note
    found, options = _Gatherer(), normalize_options(options)
    best = found.parts["fit"] = fit(model, **options)
    found.ask("check", lambda: check(model, poi=poi, **options).in_full())
    found.ask("gof", gof, model, workers=workers, **options)
    pulled = found.ask("pulls", pulls, model, **options)
    if len(model.pois) > 1:
        found.ask(
            "summary",
            summary,
            model,
            breakdowns=True,
            top_impacts=_LEADING,
            workers=workers,
            **options,
        )
        found.ask("compatibility", compatibility, model, **options)
        poi = poi or model.pois[0]
    ranked = _ask_of_poi(found, model, poi, workers, options)
    found.ask("correlations", correlations, model, **options)
    found.ask("yields", yields, model, **options)
    z = found.parts.get("significance")
    if z and (z.expected if options.get("asimov") else z.observed or 0) > _ESTABLISHED:
        found.notes["background_yields"] = f"Left out, as the signal exceeds {_ESTABLISHED}σ."
    elif any(is_signal_strength(model, each) for each in best.pois):
        found.ask("background_yields", yields, model, background_only=True, **options)
    leading = ranked.impacts if ranked else pulled.pulls if pulled else ()
    for each in [each for each in leading if each.pull is not None and not each.per_bin][:1]:
        found.ask("templates", templates, model, each.name)
    warnings = tuple(dict.fromkeys(_attention(found, options, Problem(model, options).blind)))
    return ReportResult(**found.parts, notes=found.notes | found.inapplicable, warnings=warnings)


def _ask_of_poi(
    found: _Gatherer,
    model: Model,
    poi: str | None,
    workers: Workers,
    options: Options,
) -> ImpactsResult | None:
    try:
        name = model.labels[model.poi(poi)]
    except HistlikeError as error:
        found.notes["poi"] = str(error)
        return None
    found.ask("interval", interval, model, name, **options)
    if is_signal_strength(model, name):
        found.ask("significance", significance, model, poi=name, **options)
        found.ask("limit", cls_scan, model, poi=name, **options)
    else:
        note = f"{name!r} is no signal strength, so it has no significance and no upper limit."
        found.inapplicable |= dict.fromkeys(("significance", "limit"), note)
    found.ask("breakdown", breakdown, model, poi=name, **options)
    found.ask("scan", scan, model, name, **options)
    shared = {"poi": name, "workers": workers, **options}
    ranked = found.ask("impacts", impacts, model, **shared)
    for method in ("shifted", "covariance"):
        found.ask(f"{method}_impacts", impacts, model, method=method, **shared)
    for partner in sorted(ranked.impacts if ranked else (), key=lambda each: each.per_bin)[:1]:
        found.ask("contour", contour, model, name, partner.name, **options)
    return ranked


def finding(warning: str) -> str:
    """Return what is left of a warning without its numbers, and of several minima their names.

    Each part makes its own fits, and so reports one finding in slightly other words.
    """
    return re.sub(rf"(?<={SEVERAL_MINIMA}).*|(?<= )\d[\d.]*", "", warning)


def _attention(found: _Gatherer, options: Options, blind: bool) -> Iterator[str]:
    if options.get("asimov"):
        yield "Every result is for the pre-fit Asimov data, and not for the observed data."
    elif options.get("data") is not None:
        yield "Every result is for data that were given in place of the workspace's."
    elif blind:
        yield (
            "The fitted POI and its impacts rest on the unblinded data alone. For those "
            "expected of the whole analysis, use --asimov, or asimov=True in Python."
        )
    tested, ranked = found.parts["gof"], found.parts.get("impacts")
    if tested and tested.p_value is not None and tested.p_value < _POOR_FIT:
        yield f"The model fits the data poorly: the goodness of fit has {tested.p_in_words}."
    by_finding: dict[str, str] = {}
    for name, part in found.parts.items():
        if part and name not in _ASIDES:
            for warning in part.warnings:
                by_finding.setdefault(finding(warning), warning)
    yield from by_finding.values()
    if review := found.parts["check"]:
        told = any(FEW_EVENTS in warning for warning in by_finding.values())
        yield from (
            text for kind, text in review.summary.items() if kind != "few-events" or not told
        )
    leading = ranked.impacts[:_LEADING] if ranked else ()
    if names := [impact.name for impact in leading if ONE_SIDED in impact.flags]:
        yield f"Among the leading impacts, both shifts move the POI one way for {listing(names)}."
    yield from (note for name, note in found.notes.items() if name not in _ASIDES)
