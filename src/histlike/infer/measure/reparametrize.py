"""Workspaces in other terms: linear in their coefficients, or in the Fisher matrix's eigenbasis."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json
from histlike.infer.dependence import gradients_at
from histlike.infer.measure.fisher import FisherResult, coefficients_of
from histlike.model.model import Model
from histlike.workspace.document import Source, Workspace, as_workspace, shared_document
from histlike.workspace.edit.common import by_name, settings_of, with_config, with_settings
from histlike.workspace.formula import inputs_of, quote_name
from histlike.workspace.modifiers import TYPES
from histlike.workspace.terms import term_name, terms_of
from histlike.workspace.validate.schema import EXTENDED, with_version
from histlike.workspace.validate.terms import NOT_WITH_TERMS

_DEFAULT_REACH = TYPES["term"].bounds[1]  # of a coefficient that has no bound


class _Tangent(NamedTuple):
    """A function of the coefficients to first order, about their pre-fit values."""

    value: float
    slopes: Floats


@checked
def linearize(
    source: Source, pois: Iterable[str] | None = None, *, measurement: str | None = None
) -> Workspace:
    """Return one measurement, with every yield expanded to first order in some coefficients.

    - `pois` (or `poi`): the coefficients; by default every POI. The expansion is about their
      pre-fit values, which for Wilson coefficients should be 0.
    - `measurement`: the one to take, if not the default.

    Terms, formulas of normfactors and their products all become linear terms.
    """
    workspace = as_workspace(source)
    model, document = workspace.model(measurement), shared_document(workspace)
    names = coefficients_of(model, pois)
    tangents = _tangents(model, names)
    at = np.array([model.nominal[model.parameters.index(name)] for name in names])
    channels = [
        each | {"samples": [_linear(sample, tangents, names, at) for sample in each["samples"]]}
        for each in document["channels"]
    ]
    chosen = by_name(document["measurements"])[model.measurement.name]
    settings = settings_of(chosen)
    for name in (name for name in names if name in model.parameters.by_name):
        settings[name] = _settings(model, name) | settings.get(name, {})
    changed = {"channels": channels, "measurements": [with_settings(chosen, settings.values())]}
    return _like(workspace, document | changed)


def _like(workspace: Workspace, document: Json) -> Workspace:
    document = with_version(document | {"version": EXTENDED})
    return Workspace(document, side_file=workspace.presentation)


def _settings(model: Model, name: str) -> Json:
    """Return a parameter's start and bounds, whose defaults may differ once it is in a term."""
    p, index = model.parameters, model.parameters.index(name)
    bounds = [float(x) if math.isfinite(x) else None for x in (p.lower[index], p.upper[index])]
    return {"name": name, "inits": [float(p.init[index])], "bounds": [bounds]}


def _tangents(model: Model, names: Sequence[str]) -> dict[str, _Tangent]:
    """Return the tangent of each coefficient, and of each formula of those that a sample reads."""
    p, indices = model.parameters, [model.parameters.index(name) for name in names]
    sources = {name: inputs_of(p.formulas, [name]) - p.formulas.keys() for name in p.formulas}
    moving = {name for name in sources if not sources[name].isdisjoint(names)} | set(names)
    read: set[str] = set()
    for sample in (each for channel in model.channels for each in channel.samples):
        read |= moving.intersection([*sample.terms.names, *(f.name for f in sample.factors)])
        shapes = sample.shape.names if sample.shape else ()
        if others := moving.intersection([*sample.normsys.names, *sample.histosys.names, *shapes]):
            raise _refusal(f"{listing(sorted(others))} is in a systematic or a shape")
    for name in sorted(read & sources.keys()):
        if free := [n for n in sorted(sources[name] - {*names}) if not p.fixed[p.index(n)]]:
            raise _refusal(f"the formula for {name!r} also has {listing(free)}")
    positions = [p.index(name) for name in read]
    slopes = gradients_at(model, model.nominal, positions)[:, indices]
    return dict(zip(read, map(_Tangent, model.nominal[positions], slopes), strict=True))


def _refusal(cause: str) -> HistlikeError:
    return HistlikeError(
        f"The yields cannot be made linear in the coefficients, because {cause}. Let those act "
        "only through terms and normfactors, and give other parameters factors of their own."
    )


def _linear(
    sample: Json, tangents: Mapping[str, _Tangent], names: Sequence[str], at: Floats
) -> Json:
    """Return a sample in which linear terms stand for all that depends on the coefficients."""
    factors = [tangents[m["name"]] for m in sample["modifiers"] if m["name"] in tangents]
    moving = {k: tangents[term_name(f)] for k, f in terms_of(sample) if term_name(f) in tangents}
    if not (factors or moving):
        return sample
    rest = {key: each for key, each in sample.get("terms", {}).items() if key not in moving}
    if factors and rest:
        raise _refusal(f"they multiply the terms {listing(rest)} of {sample['name']!r}")
    types = {each["type"] for each in sample["modifiers"]} & {"additive_staterror"}
    if factors and (others := [*types, *(key for key in NOT_WITH_TERMS if key in sample)]):
        raise _refusal(f"they scale {sample['name']!r}, which has {listing(others)}")
    nominal = np.array(sample["data"], dtype=float)
    yields, slopes = nominal.copy(), np.zeros((len(names), len(nominal)))
    for key, tangent in moving.items():
        yields += tangent.value * np.array(sample["terms"][key])
        slopes += np.outer(tangent.slopes, sample["terms"][key])
    for factor in factors:
        slopes = slopes * factor.value + np.outer(factor.slopes, yields)
        yields = yields * factor.value
    # A coefficient keeps a term of zeros, so that it stays a parameter.
    terms = dict(zip(map(quote_name, names), slopes.tolist(), strict=True))
    if (offset := yields - at @ slopes - nominal).any():
        terms["1"] = (offset + rest.pop("1", 0)).tolist()
    modifiers = [each for each in sample["modifiers"] if each["name"] not in tangents]
    return sample | {"modifiers": modifiers, "terms": rest | terms}


def in_eigenbasis(workspace: Workspace, found: FisherResult) -> Workspace:
    """Return the default measurement with the directions that are not flat as its POIs."""
    model, document = workspace.model(), shared_document(workspace)
    p, names = model.parameters, found.coefficients
    indices = [p.index(name) for name in names]
    if not (directions := [each for each in found.directions if not each.flat]):
        raise HistlikeError("Every direction is flat, so there is no eigenbasis to fit in.")
    if unfit := [n for n in names if n not in p.by_name or p.constrained[p.index(n)]]:
        raise HistlikeError(
            f"The eigenbasis cannot replace {listing(unfit)}. Name coefficients that have no "
            "constraint and are not per bin."
        )
    formulas = {
        name: " + ".join([repr(start), *(f"{d.weights[name]!r}*{d.name}" for d in directions)])
        for name, start in zip(names, found.at.tolist(), strict=True)
    }
    reach = np.maximum(p.upper[indices] - found.at, found.at - p.lower[indices])
    reach[np.isinf(reach)] = _DEFAULT_REACH
    chosen = by_name(document["measurements"])[model.measurement.name]
    settings = [entry for name, entry in settings_of(chosen).items() if name not in names]
    for each in directions:
        limit = float(np.abs([each.weights[name] for name in names]) @ reach)
        settings.append({"name": each.name, "inits": [0], "bounds": [[-limit, limit]]})
    pois = [*(each.name for each in directions), *(n for n in model.pois if n not in names)]
    expressions = chosen["config"].get("expressions", {}) | formulas
    chosen = with_config(with_settings(chosen, settings), "expressions", expressions)
    return _like(
        workspace, document | {"measurements": [with_config(chosen, "poi", " ".join(pois))]}
    )
