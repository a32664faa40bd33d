"""What is left of a workspace without its signal, made valid on its own."""

from collections.abc import Collection

from histlike._util.values import Json
from histlike.workspace.document import Workspace
from histlike.workspace.edit.common import (
    component_bins,
    parameters_in,
    realign,
    settings_of,
    with_config,
    with_settings,
)
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import Parameters, split_label
from histlike.workspace.terms import term_name, terms_of


def background_of(
    workspace: Workspace,
    document: Json,
    signals: Collection[tuple[str, str]],
    measurement: str | None,
) -> Json:
    """Return the document without some samples, by channel, and without the terms of the POIs.

    If nothing else is left, the first sample of each channel stays, with no events.
    """
    moving = workspace.measurement(measurement).signal_factors

    def without_terms(sample: Json) -> Json:
        if moving.isdisjoint(term_name(formula) for _, formula in terms_of(sample)):
            return sample
        return {key: value for key, value in sample.items() if key != "terms"}

    channels = [
        each | {"samples": samples}
        for each in document["channels"]
        if (
            samples := [
                without_terms(s)
                for s in each["samples"]
                if (each["name"], s["name"]) not in signals
            ]
        )
    ] or [each | {"samples": [_emptied(each["samples"][0])]} for each in document["channels"]]
    background = document | {"channels": channels}
    old, new = component_bins(document), component_bins(background)
    left = parameters_in(background)
    lost = parameters_in(document).keys() - left.keys()
    measurements = [
        _self_contained(each, workspace.measurement(each["name"]).parameters, lost, left)
        if "expressions" in each["config"]
        else each
        for each in document["measurements"]
    ]
    if len(channels) < len(document["channels"]):
        measurements = [realign(each, old, new, []) for each in measurements]
    return background | {"measurements": measurements}


def _emptied(sample: Json) -> Json:
    kept = {key: value for key, value in sample.items() if key in ("name", "shape")}
    return kept | {"data": [0] * len(sample["data"]), "modifiers": []}


def _self_contained(
    measurement: Json, parameters: Parameters, lost: Collection[str], left: Collection[str]
) -> Json:
    """Drop the formulas that use a `lost` parameter, or fix it if a yield needs the formula."""
    formulas = parameters.expressions

    def missing(names: Collection[str]) -> list[str]:
        inputs = inputs_of(formulas, names) - formulas.keys()
        return sorted(name for name in inputs if split_label(name)[0] in lost)

    needed = inputs_of(formulas, left)
    dropped = {name for name in formulas if name not in needed and missing([name])}
    if not (held := missing(needed)) and not dropped:
        return measurement
    settings = settings_of(measurement)
    for name in held:
        value = float(parameters.init[parameters.index(name)])
        settings[name] = {"name": name, "inits": [value], "fixed": True}
    texts = {
        n: text for n, text in measurement["config"]["expressions"].items() if n not in dropped
    }
    return with_settings(with_config(measurement, "expressions", texts), settings.values())
