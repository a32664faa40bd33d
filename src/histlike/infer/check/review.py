"""The whole review."""

from typing import Unpack

import numpy as np

from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError
from histlike.infer.check.bins import bin_findings
from histlike.infer.check.findings import CheckResult, ranked
from histlike.infer.check.fits import closure_findings, event_count_findings, parameter_findings
from histlike.infer.check.reference import Reference
from histlike.infer.check.variations import variation_findings
from histlike.infer.problem import Options, Problem, normalize_options
from histlike.infer.signal_strength import is_signal_strength
from histlike.model.model import Model
from histlike.workspace.formula import inputs_of


def check(model: Model, *, poi: str | None = None, **options: Unpack[Options]) -> CheckResult:
    """Review a model for doubtful variations, bins and parameters, and rank what is found.

    Every fit is to pre-fit Asimov data. The observed counts serve only to find events where none
    are expected, and not in blinded bins or with `asimov`.
    """
    options = normalize_options(options)
    with serial_blas:
        # As Asimov data may be impossible, which is a finding, this problem does not ask for them.
        problem = Problem(model, options | {"asimov": False})
        unseen = np.full(len(problem.data.counts), np.nan)
        # Of data that hide nothing, only the channels that are not chosen come out as NaN.
        chosen = Problem(model, options | {"asimov": False, "data": np.zeros(len(unseen))}).data
        channels = [c for c in model.channels if chosen.counts[model.bins[c.name].start] == 0]
        pois = model.likelihood.poi_positions if poi is None else [model.poi(poi)]
        strengths = [j for j in pois if is_signal_strength(model, model.labels[j])]
        reference = Reference(
            problem, _underlying(problem, pois), _underlying(problem, strengths), channels
        )
        findings = [
            *bin_findings(reference, unseen if options.get("asimov") else problem.data.counts),
            *variation_findings(reference),
            *parameter_findings(reference),
            *closure_findings(reference),
        ]
        warnings = model.measurement.warnings
        try:
            blind = Problem(model, options | {"asimov": True, "data": None})
            findings += event_count_findings(reference, blind)
        except HistlikeError as error:
            warnings += (f"The number of events was not checked. {error}",)
    names = tuple(model.labels[j] for j in reference.pois)
    return CheckResult(findings=ranked(findings), pois=names, warnings=warnings)


def _underlying(problem: Problem, pois: list[int]) -> list[int]:
    """Return the POIs, with each formula replaced by the free factors that it depends on."""
    parameters = problem.model.parameters
    names = [parameters.labels[j] for j in pois]
    inputs = parameters.mask(inputs_of(parameters.formulas, names))
    factors = np.flatnonzero(inputs & problem.bounds.free & ~parameters.constrained).tolist()
    return list(dict.fromkeys([*(j for j in pois if not parameters.derived[j]), *factors]))
