"""Every measurement of a model, gathered for the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning, coded
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.infer.check.findings import MATTERS, CheckResult
from histlike.infer.check.review import check
from histlike.infer.dependence import is_signal_strength
from histlike.infer.derived import Solution
from histlike.infer.hypotest.hypothesis import FEW_EVENTS
from histlike.infer.hypotest.limit import CLsScanResult, cls_scan
from histlike.infer.hypotest.significance import SignificanceResult, significance
from histlike.infer.measure.breakdown import BreakdownResult, breakdown
from histlike.infer.measure.compatibility import CompatibilityResult, compatibility
from histlike.infer.measure.contour import ContourResult, contour
from histlike.infer.measure.effects import Effect, effects
from histlike.infer.measure.fit import FitResult, fit
from histlike.infer.measure.gof import GofResult, gof
from histlike.infer.measure.gof_by_channel import GofByChannelResult, gof_by_channel
from histlike.infer.measure.impacts import ONE_SIDED, ImpactsResult, impacts
from histlike.infer.measure.interval import IntervalResult, interval
from histlike.infer.measure.prefit import TemplatesResult, templates
from histlike.infer.measure.pulls import CorrelationsResult, PullsResult, correlations, pulls
from histlike.infer.measure.scan import ScanResult, scan
from histlike.infer.measure.summary import SummaryResult, summary
from histlike.infer.measure.yields import YieldsResult, yields
from histlike.infer.options import FitKeywords
from histlike.infer.problem import SEVERAL_MINIMA, Problem
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.verb import verb
from histlike.model.model import Model

_Part = TypeVar("_Part", bound=Result)
_LEADING = 10  # how many of the ranked impacts are worth a warning
_POOR_FIT = 0.05
# A refit for every parameter would take a time that is quadratic in the channels.
_MANY_CHANNELS, _REFITTED = 50, 50
# The warnings of these parts do not bear on the result, so they are shown only beside them.
_ASIDES = (
    *("contour", "templates", "background_yields", "gof_by_channel"),
    *("shifted_impacts", "covariance_impacts"),
)
_MINIMA, _DIFFERING, _PROFILED = (
    5,
    12,
    4,
)  # how many other minima, and parameters of them, are shown
_ESTABLISHED = 10  # a significance beyond which a fit without the signal is slow, and says nothing


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReportResult(FittedResult):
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
    gof_by_channel: GofByChannelResult | None = None  # where the fit is poor
    minima: tuple[Solution, ...] = ()  # the other minima of the best fit, the deepest first
    profiles: tuple[ScanResult, ...] = ()  # of the parameters in which several minima differ
    effects: Mapping[str, tuple[Effect, ...]] = field(default_factory=dict)  # not in the JSON
    compared: Mapping[str, "ReportResult"] = field(default_factory=dict)  # other fits, by label

    def _fields(self) -> dict[str, Any]:
        values = {key: value for key, value in super()._fields().items() if key != "effects"}
        values["profiles"] = [each.to_json() for each in self.profiles]
        values["compared"] = {label: each.to_json() for label, each in self.compared.items()}
        return {k: v.to_json() if isinstance(v, Result) else v for k, v in values.items()}


class _Gatherer:
    """Calls verbs on one model, and keeps each result, or a note of why there is none."""

    def __init__(self, model: Model, options: FitKeywords) -> None:
        self.model, self._options = model, options
        self.parts: dict[str, Any] = {}
        self.notes: dict[str, str] = {}
        self.inapplicable: dict[str, str] = {}  # notes that need no attention

    def ask(
        self, name: str, function: Callable[..., _Part], *args: Any, **more: Any
    ) -> _Part | None:
        answer = None
        try:
            answer = function(self.model, *args, **more, **self._options)
        except HistlikeError as error:
            self.notes[name] = str(error)
        self.parts[name] = answer
        return answer


@verb
def gather(
    problem: Problem,
    *,
    poi: str | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> ReportResult:
    """Call every verb that suits a model. Only bad options or a failed best fit are errors."""
    model, found = problem.model, _Gatherer(problem.model, options)
    poi = poi and model.labels[model.poi(poi)]
    best = found.parts["fit"] = fit(model, **options)
    if review := found.ask("check", check, poi=poi):
        found.parts["check"] = review.in_full()
    if _is_poor(found.ask("gof", gof, workers=workers)) and len(model.channels) > 1:
        found.ask("gof_by_channel", gof_by_channel, calctype="asymptotics")
    pulled = found.ask("pulls", pulls)
    if len(model.pois) > 1:
        found.ask("summary", summary, breakdowns=True, top_impacts=_LEADING, workers=workers)
        found.ask("compatibility", compatibility)
        poi = poi or model.pois[0]
    ranked = _ask_of_poi(found, poi, workers)
    found.ask("correlations", correlations)
    events = found.ask("yields", yields)
    z = found.parts.get("significance")
    if z and (z.expected if problem.asimov else z.observed or 0) > _ESTABLISHED:
        found.notes["background_yields"] = f"Left out, as the signal exceeds {_ESTABLISHED}σ."
    elif any(is_signal_strength(model, each) for each in best.pois):
        found.ask("background_yields", yields, background_only=True)
    leading = ranked.impacts if ranked else pulled.pulls if pulled else ()
    if shared := [each for each in leading if each.pull is not None and not each.per_bin]:
        found.parts["templates"] = templates(model, shared[0].name)
    warnings = tuple(dict.fromkeys(_attention(found, problem)))
    unbinned = {channel.name for channel in model.channels if channel.events}
    spectra = {c.name: c.spectrum for c in (events.channels if events else ()) if c.spectrum}
    return ReportResult(
        **found.parts,
        minima=_other_minima(problem, best),
        profiles=tuple(_profiles(model, warnings, options)),
        effects=effects(problem, best, {n: s.edges for n, s in spectra.items() if n in unbinned}),
        notes=found.notes | found.inapplicable,
        warnings=warnings,
        minimizer=minimizer_of(getattr(part, "minimizer", None) for part in found.parts.values()),
    )


def _ask_of_poi(found: _Gatherer, poi: str | None, workers: Workers) -> ImpactsResult | None:
    try:
        name = found.model.labels[found.model.poi(poi)]
    except HistlikeError as error:
        found.notes["poi"] = str(error)
        return None
    found.ask("interval", interval, name)
    if is_signal_strength(found.model, name):
        found.ask("significance", significance, poi=name)
        found.ask("limit", cls_scan, poi=name)
    else:
        note = f"{name!r} is no signal strength, so it has no significance and no upper limit."
        found.inapplicable |= dict.fromkeys(("significance", "limit"), note)
    found.ask("breakdown", breakdown, poi=name)
    found.ask("scan", scan, name)
    top = _REFITTED if len(found.model.channels) > _MANY_CHANNELS else None
    ranked = found.ask("impacts", impacts, poi=name, top=top, workers=workers)
    found.ask("shifted_impacts", impacts, method="shifted", poi=name, top=top, workers=workers)
    found.ask("covariance_impacts", impacts, method="covariance", poi=name, workers=workers)
    if ranked and ranked.impacts:
        found.ask("contour", contour, name, min(ranked.impacts, key=lambda each: each.per_bin).name)
    return ranked


def _is_poor(tested: GofResult | None) -> bool:
    return tested is not None and tested.p_value is not None and tested.p_value < _POOR_FIT


def _other_minima(problem: Problem, best: FitResult) -> tuple[Solution, ...]:
    """Return the other minima, each with the POIs and the parameters that differ most in any."""
    if not best.solutions and SEVERAL_MINIMA not in (coded(each).code for each in best.warnings):
        return ()
    parameters = problem.model.parameters
    found = problem.minimize(problem.data, problem.bounds, problem.start, "thorough")
    others = [each for each in found.others if each.delta_nll < WORTH_REPORTING][:_MINIMA]
    points = [parameters.with_derived(each.values) for each in others]
    sigmas = np.where((best.uncertainties > 0) & ~parameters.of_terms, best.uncertainties, np.inf)
    moved = np.nan_to_num(np.abs([*points, best.values] - best.values) / sigmas).max(axis=0)
    differing = [j for j in np.argsort(-moved)[:_DIFFERING].tolist() if moved[j] > MATTERS]
    shown = [*map(parameters.index, best.pois), *(each.parameter for each in others), *differing]
    return tuple(
        Solution(
            delta_twice_nll=2 * max(other.delta_nll, 0),
            values={parameters.labels[j]: float(point[j]) for j in shown},
        )
        for other, point in zip(others, points, strict=True)
    )


def _profiles(model: Model, warnings: Iterable[str], options: FitKeywords) -> Iterator[ScanResult]:
    """Yield the profiles of the first parameters in which the likelihood has several minima."""
    names = [n for each in map(coded, warnings) if each.code == SEVERAL_MINIMA for n in each.names]
    for name in names[:_PROFILED]:
        with suppress(HistlikeError):  # The table of the minima remains.
            yield scan(model, name, points=21, **options)


def finding(warning: str) -> tuple[str, tuple[str, ...]]:
    """Return what two warnings share if they report the same thing.

    Each part makes its own fits, so the numbers differ a little, as do the other minima it meets.
    """
    warning = coded(warning)
    return warning.kind, () if warning.code == SEVERAL_MINIMA else warning.names


def _attention(found: _Gatherer, problem: Problem) -> Iterator[str]:
    """Yield the warnings of the report, the most important first."""
    if pseudo := problem.pseudo_data:
        code = "other-data" if problem.truth is None else "asimov"
        yield CodedWarning(f"Every result is for {pseudo.description}.", code)
    if problem.blind and not problem.asimov:
        yield CodedWarning(
            "The fitted POI and its impacts rest on the unblinded data alone. For those "
            "expected of the whole analysis, use --asimov, or asimov=True in Python.",
            "partly-blind",
        )
    tested, ranked = found.parts["gof"], found.parts.get("impacts")
    if _is_poor(tested):
        yield CodedWarning(
            f"The model fits the data poorly: the goodness of fit has {tested.p_in_words}.",
            "poor-fit",
        )
    by_finding: dict[tuple[str, tuple[str, ...]], str] = {}
    for name, part in found.parts.items():
        if part and name not in _ASIDES:
            for warning in part.warnings:
                by_finding.setdefault(finding(warning), warning)
    yield from by_finding.values()
    if review := found.parts["check"]:
        for kind, text in review.summary.items():
            if kind != FEW_EVENTS or (FEW_EVENTS, ()) not in by_finding:
                yield CodedWarning(text, f"check-{kind}")
    leading = ranked.impacts[:_LEADING] if ranked else ()
    if names := [impact.name for impact in leading if ONE_SIDED in impact.flags]:
        sentence = (
            f"Among the leading impacts, both shifts move the POI one way for {listing(names)}."
        )
        yield CodedWarning(sentence, "one-sided-impact", names)
    for name, note in found.notes.items():
        if name not in _ASIDES:
            yield CodedWarning(note, "no-result", [name])
