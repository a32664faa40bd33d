"""Writing each term as a sample of its own, for the formats that have no terms."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json, unused_name
from histlike.workspace.edit.common import Edit, by_name, settings_of, with_config, with_settings
from histlike.workspace.modifiers import TYPES
from histlike.workspace.parameters import Parameter
from histlike.workspace.terms import term_name, terms_of

_MC_STATISTICS = ("staterror", "shapesys")


def expand_terms(document: Json, parameters: Mapping[str, Parameter], by_sign: bool) -> Edit:
    """Give each term a sample, with a normfactor for its formula and its sample's modifiers.

    With `by_sign`, the negative bins of a template go into a second sample, with the opposite
    factor. No sample is then negative, which matters to a program that clips samples at 0.
    """
    formulas: dict[str, str] = {}
    channels = [_channel(each, parameters, by_sign, formulas) for each in document["channels"]]
    shared = {
        modifier["name"]
        for channel in document["channels"]
        for sample in channel["samples"]
        for modifier in sample["modifiers"]
        if modifier["type"] == "shapesys" and sample.get("terms")
    }
    measurements = [
        _measurement(each, parameters, formulas, shared) for each in document["measurements"]
    ]
    return Edit(document | {"channels": channels, "measurements": measurements}, [])


def _channel(
    channel: Json, parameters: Mapping[str, Parameter], by_sign: bool, formulas: dict[str, str]
) -> Json:
    """Return a channel without terms, and add the formulas of its new factors to `formulas`."""
    samples, taken = [], set(by_name(channel["samples"]))
    for source in channel["samples"]:
        sample = {key: value for key, value in source.items() if key != "terms"}
        if source.get("terms"):  # Samples cannot share a shapesys, but they can a staterror.
            sample["modifiers"] = [
                each | {"type": "staterror"} if each["type"] == "shapesys" else each
                for each in sample["modifiers"]
            ]
        samples.append(sample)
        for number, (factor, text, template) in enumerate(_parts(source, parameters, by_sign), 1):
            taken.add(name := unused_name(f"{sample['name']}_term{number}", taken.__contains__))
            formulas |= {factor: text} if text else {}
            modifiers = [
                _for_template(each, sample, template)
                for each in sample["modifiers"]
                if each["type"] != "additive_staterror"  # which does not scale with the yields
            ]
            modifiers.append({"name": factor, "type": "normfactor", "data": None})
            samples.append({"name": name, "data": template.tolist(), "modifiers": modifiers})
    return channel | {"samples": _with_same_widths(channel["samples"], samples)}


def _parts(
    sample: Json, parameters: Mapping[str, Parameter], by_sign: bool
) -> Iterator[tuple[str, str, Floats]]:
    """Yield the name of a factor, its formula or "", and the template that it multiplies."""
    for key, formula in terms_of(sample):
        template, name = np.array(sample["terms"][key], dtype=float), term_name(formula)
        is_plain = parameters[name].types[0] in ("term", "normfactor")
        if not is_plain or name in by_name(sample["modifiers"]):
            name = f"({formula.text})"
        text = "" if name in formula.names else formula.text
        if by_sign and template.min() < 0:
            yield f"-({formula.text})", f"-({formula.text})", np.maximum(-template, 0)
            template = np.maximum(template, 0)
        yield name, text, template


def _for_template(modifier: Json, sample: Json, template: Floats) -> Json:
    """Return a modifier of a sample, with the same relative effect on one of its templates."""
    if modifier["type"] == "staterror":
        return modifier | {"data": [0] * len(template)}
    if modifier["type"] != "histosys":
        return modifier
    nominal = np.array(sample["data"], dtype=float)
    ratios = {
        key: np.divide(
            modifier["data"][key], nominal, out=np.ones(len(nominal)), where=nominal != 0
        )
        for key in ("hi_data", "lo_data")
    }
    varied = {key: (template * each).tolist() for key, each in ratios.items()}
    return modifier | {"data": modifier["data"] | varied}


def _with_same_widths(before: list[Json], after: list[Json]) -> list[Json]:
    """Scale the uncertainties of each staterror with the total yield that it now acts on."""

    def totals(samples: list[Json]) -> dict[str, Floats]:
        found: dict[str, Floats] = {}
        for sample in samples:
            for each in (m for m in sample["modifiers"] if m["type"] in _MC_STATISTICS):
                found[each["name"]] = found.get(each["name"], 0) + np.array(sample["data"], float)
        return found

    old, new = totals(before), totals(after)

    def scaled(modifier: Json) -> Json:
        name = modifier["name"]
        if modifier["type"] != "staterror" or np.array_equal(old[name], new[name]):
            return modifier
        ratio = np.divide(new[name], old[name], out=np.zeros(len(old[name])), where=old[name] != 0)
        return modifier | {"data": (np.abs(ratio) * modifier["data"]).tolist()}

    return [sample | {"modifiers": [*map(scaled, sample["modifiers"])]} for sample in after]


def _measurement(
    source: Json, parameters: Mapping[str, Parameter], formulas: Mapping[str, str], shared: set[str]
) -> Json:
    """Add the formulas, and as settings the defaults that the new modifiers do not have."""
    expressions = {**formulas, **source["config"].get("expressions", {})}
    settings, kind = settings_of(source), TYPES["term"]
    for name, each in parameters.items():
        if each.types == ("term",) and not each.is_formula and name not in expressions:
            given = settings.get(name, {})
            lower, upper = given.get("bounds", [kind.bounds])[0]
            lower, upper = (
                -math.inf if lower is None else lower,
                math.inf if upper is None else upper,
            )
            (init,) = given.get("inits", [min(max(kind.init, lower), upper)])
            bounds = [[min(lower, init), max(upper, init)]]
            settings[name] = {"name": name, "inits": [init], "bounds": bounds} | given
    for name in sorted(shared):
        settings[name] = {"name": name, "constraint": "poisson"} | settings.get(name, {})
    return with_settings(with_config(source, "expressions", expressions), settings.values())
