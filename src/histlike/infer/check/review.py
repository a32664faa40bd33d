"""The review of a model, and the findings that come from fits to Asimov data."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.infer.check.findings import MATTERS, CheckResult, Finding, ranked, weighed
from histlike.infer.check.inputs import bin_findings, variation_findings
from histlike.infer.check.reference import Reference
from histlike.infer.dependence import is_signal_strength
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.verb import verb
from histlike.workspace.formula import inputs_of

_STRONG_CONSTRAINT = 0.4  # σ̂/σ₀
_CLOSE_MINIMUM = 0.5  # in −ln L: another minimum within 1σ
_PLENTY_OF_EVENTS = 30


@verb
def check(problem: Problem, *, poi: str | None = None, **_: Unpack[FitKeywords]) -> CheckResult:
    """Review a model for doubtful variations, bins and parameters, and rank what is found.

    - `poi`: the parameter whose uncertainty weighs the findings; by default every POI.

    Every fit is to pre-fit Asimov data. The observed counts serve only to find events where none
    are expected, and not in blinded bins or with `asimov`.
    """
    problem.drop_warning("blinded")  # No fit here would have used those counts.
    unbinned = {channel.name for channel in problem.model.channels if channel.events}
    problem = problem.in_fine_bins(problem.start)
    model = problem.model
    pois = model.likelihood.poi_positions if poi is None else [model.poi(poi)]
    strengths = [j for j in pois if is_signal_strength(model, model.labels[j])]
    reference, *other_choices = (
        Reference(each, _underlying(problem, pois), _underlying(problem, strengths))
        for each in _by_choice(problem)
    )
    unseen = np.full(len(problem.unchosen), np.nan)
    findings = [
        *bin_findings(reference, unseen if problem.asimov else problem.data.counts),
        *variation_findings(reference),
        *parameter_findings(reference),
        *closure_findings(reference),
    ]
    named = {finding.parameter for finding in findings}
    for finding in (finding for other in other_choices for finding in parameter_findings(other)):
        findings += [finding] * (finding.parameter not in named)
        named.add(finding.parameter)
    try:
        blind = Problem(model, problem.options.on_prefit_asimov())
        findings += event_count_findings(reference, blind)
    except HistlikeError as error:
        problem.warn(f"The number of events was not checked. {error}", "events-not-checked")
    return CheckResult(
        findings=ranked(_without_fine_bins(findings, unbinned)),
        pois=tuple(model.labels[j] for j in reference.pois),
    )


def _without_fine_bins(findings: Iterable[Finding], unbinned: Collection[str]) -> Iterator[Finding]:
    """Leave out the bins that stand in for unbinned channels, which are not the user's to merge."""
    for finding in findings:
        if finding.channel not in unbinned:
            yield finding
        elif finding.kind != "empty-bin":
            yield replace(finding, bin=None)


def _by_choice(problem: Problem) -> Iterator[Problem]:
    """Yield the problem with its envelopes held at their first choices, and then at each other."""
    likelihood, bounds = problem.model.likelihood, problem.bounds
    starts = [problem.start]
    for envelope in likelihood.envelopes:
        at = envelope.position
        others = {*range(int(bounds.lower[at]), int(bounds.upper[at]) + 1)} - {problem.start[at]}
        starts += (bounds.fix(at, choice).clip(problem.start) for choice in sorted(others))
    for start in starts:
        yield problem.replace(bounds=bounds.fix_all(likelihood.idle(start), start), start=start)


def _underlying(problem: Problem, pois: list[int]) -> list[int]:
    """Return the POIs, with each formula replaced by the free factors that it depends on."""
    parameters = problem.model.parameters
    names = [parameters.labels[j] for j in pois]
    inputs = parameters.mask(inputs_of(parameters.formulas, names))
    factors = np.flatnonzero(inputs & problem.bounds.free & ~parameters.constrained).tolist()
    return list(dict.fromkeys([*(j for j in pois if not parameters.derived[j]), *factors]))


def parameter_findings(reference: Reference) -> Iterator[Finding]:
    model, sigmas = reference.model, reference.uncertainties
    yield from _flat_directions(reference)
    measured = reference.problem.bounds.free & ~reference.flat
    for j in np.flatnonzero(measured).tolist():
        if j in reference.pois:
            continue
        value, width, name = reference.values[j], reference.widths[j], model.labels[j]
        if not width and sigmas[j] > max(abs(value), 1):
            weight = reference.correlation(j) if reference.pois else 1.0
            cause = f"a free factor, expected to come out as {value:.3g} ± {sigmas[j]:.2g}"
            yield weighed("undetermined", weight, cause, parameter=name)
        elif model.likelihood.systematics[j] and sigmas[j] < _STRONG_CONSTRAINT * width:
            weight = reference.correlation(j) if reference.pois else 1 - sigmas[j] / width
            cause = f"to {sigmas[j] / width:.2g} of its prior width"
            yield weighed("overconstrained", weight, cause, parameter=name)


def _flat_directions(reference: Reference) -> Iterator[Finding]:
    """Yield one finding for each set of parameters that can make up for one another."""
    labels, left, sigmas = reference.model.labels, reference.flat.copy(), reference.uncertainties
    for j in np.flatnonzero(reference.flat).tolist():
        if left[j]:
            tied = np.abs(reference.covariance.column(j)) > 0.01 * sigmas * sigmas[j]
            partners = [k for k in np.flatnonzero(tied & reference.flat).tolist() if k != j]
            left[partners] = False
            cause = "changes no yield that is fitted"
            if partners:
                cause = f"cannot be told apart from {listing((labels[k] for k in partners), 3)}"
            fatal = not {j, *partners}.isdisjoint(reference.free_pois)
            yield Finding(
                kind="undetermined",
                severity="error" if fatal else "warning",
                parameter=labels[j],
                cause=cause,
            )


def closure_findings(reference: Reference) -> Iterator[Finding]:
    """Fit the yields of the starting values, with the workspace's own auxiliary data.

    The fit starts away from the answer, or it could not fail.
    """
    problem, parameters = reference.problem, reference.model.parameters
    bounds, labels = problem.bounds, parameters.labels
    started = parameters.constrained & ~parameters.gamma_factors  # A gmN starts off its centre.
    truth = np.where(started, bounds.clip(parameters.init), reference.values)
    data = reference.asimov(truth)._replace(auxdata=parameters.auxdata.copy())
    sigmas = np.where(reference.flat | ~bounds.free, np.inf, reference.uncertainties)
    steps = np.minimum(sigmas, np.maximum(np.abs(truth), reference.widths)) / 2
    start = bounds.clip(truth + steps * np.resize([1, -0.5], len(truth)))
    try:
        fit = problem.minimize(data, bounds, start, "thorough")
    except HistlikeError as error:
        yield Finding(kind="closure", severity="error", cause=str(error))
        return

    def weight(values: Floats) -> float:
        moved = np.abs(values - truth) / sigmas
        return float(moved[reference.pois].max() if reference.pois else moved.max())

    pulls = np.abs(fit.values - truth) / sigmas
    if pulls.max(initial=0) > MATTERS:
        offsets = np.abs(parameters.centres(parameters.auxdata) - truth)
        off_centre = offsets / np.where(reference.widths > 0, reference.widths, np.inf)
        j = int(np.argmax(off_centre if off_centre.max() > 1e-6 else pulls))
        cause = f"generated at {truth[j]:.4g}, fitted as {fit.values[j]:.4g}"
        if off_centre[j] > 1e-6:
            cause += f": its constraint peaks at {parameters.centres(parameters.auxdata)[j]:.4g}"
        yield Finding(
            kind="closure",
            severity="warning",
            weight=weight(fit.values),
            parameter=labels[j],
            cause=cause,
        )
    for j, excess, values in {other.parameter: other for other in fit.others}.values():
        if excess < _CLOSE_MINIMUM and not reference.flat[j]:
            gap = round(2 * excess, 2)
            height = f"higher by {gap:.2f} in −2 ln L" if gap > 0 else "which fits equally well"
            cause = f"a second minimum at {values[j]:.2g}, {height}"
            yield weighed("closure", weight(values), cause, parameter=labels[j])


def event_count_findings(reference: Reference, blind: Problem) -> Iterator[Finding]:
    """Yield a finding if a test at the expected limit would rest on few events."""
    for j in set(reference.pois).intersection(reference.signal_strengths):
        name, without_signal = reference.model.labels[j], reference.values.copy()
        without_signal[j], counted = 0, reference.used & ~reference.model.likelihood.gaussian
        if np.all(blind.expected(without_signal).counts[counted] > _PLENTY_OF_EVENTS):
            continue
        test = HypothesisTest(blind, name, generated_at=0.0)
        limit = test.asimov.crossing(2.0, +1, 2 * reference.uncertainties[j])
        if limit == math.inf:
            cause = "other parameters can hide a signal of any size"
            yield Finding(kind="undetermined", severity="warning", parameter=name, cause=cause)
            continue
        if (events := test.check_event_count(test.asimov.nearest_fitted(limit))) is not None:
            cause = f"the test rests on about {events:.2g} background events"
            yield Finding(kind="few-events", severity="warning", parameter=name, cause=cause)
