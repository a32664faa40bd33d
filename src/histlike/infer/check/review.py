"""The whole review."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from histlike._util.errors import HistlikeError
from histlike.infer.check.bins import bin_findings
from histlike.infer.check.findings import CheckResult, ranked
from histlike.infer.check.fits import closure_findings, event_count_findings, parameter_findings
from histlike.infer.check.reference import Reference
from histlike.infer.check.variations import variation_findings
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.signal_strength import is_signal_strength
from histlike.infer.verb import verb
from histlike.workspace.formula import inputs_of


@verb
def check(problem: Problem, *, poi: str | None = None, **_: Unpack[FitKeywords]) -> CheckResult:
    """Review a model for doubtful variations, bins and parameters, and rank what is found.

    - `poi`: the parameter whose uncertainty weighs the findings; by default every POI.

    Every fit is to pre-fit Asimov data. The observed counts serve only to find events where none
    are expected, and not in blinded bins or with `asimov`.
    """
    model = problem.model
    pois = model.likelihood.poi_positions if poi is None else [model.poi(poi)]
    strengths = [j for j in pois if is_signal_strength(model, model.labels[j])]
    reference = Reference(problem, _underlying(problem, pois), _underlying(problem, strengths))
    unseen = np.full(len(problem.unchosen), np.nan)
    findings = [
        *bin_findings(reference, unseen if problem.asimov else problem.data.counts),
        *variation_findings(reference),
        *parameter_findings(reference),
        *closure_findings(reference),
    ]
    try:
        blind = Problem(model, replace(problem.options, asimov=True, data=None))
        findings += event_count_findings(reference, blind)
    except HistlikeError as error:
        problem.warn(f"The number of events was not checked. {error}", "events-not-checked")
    return CheckResult(
        findings=ranked(findings), pois=tuple(model.labels[j] for j in reference.pois)
    )


def _underlying(problem: Problem, pois: list[int]) -> list[int]:
    """Return the POIs, with each formula replaced by the free factors that it depends on."""
    parameters = problem.model.parameters
    names = [parameters.labels[j] for j in pois]
    inputs = parameters.mask(inputs_of(parameters.formulas, names))
    factors = np.flatnonzero(inputs & problem.bounds.free & ~parameters.constrained).tolist()
    return list(dict.fromkeys([*(j for j in pois if not parameters.derived[j]), *factors]))
