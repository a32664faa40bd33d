"""Projections: scaling the yields, the systematics and the MC statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.common import Edit, list_all, settings_of, with_settings
from histlike.workspace.edit.labels import read_in_measurements, read_in_samples
from histlike.workspace.edit.mc_errors import MC_STATISTICS, PER_BIN_ERRORS
from histlike.workspace.edit.subject import Patterns, Subject, with_samples
from histlike.workspace.edit.variations import (
    LOG_WIDTH,
    SYSTEMATICS,
    factors_of,
    log_ratios,
    templates_of,
    with_factors,
    with_templates,
)
from histlike.workspace.events import is_unbinned
from histlike.workspace.marks import with_observations
from histlike.workspace.parameters import Parameters, matching, split_label
from histlike.workspace.terms import REGULARISATION

Factors = Mapping[str, float]  # by name or pattern. Of several that match, the last counts.

# The ranges of factors. Their squares, and a normsys to their power, must not overflow.
_OF_YIELDS, _OF_UNCERTAINTIES = (1e-15, 1e15), (1e-6, 100.0)


def scale(
    subject: Subject,
    lumi: float,
    samples: Factors,
    systematics: Factors,
    mc_stat: float,
    channels: Patterns,
    keep_data: bool,
) -> Edit:
    _check_factors({"the luminosity": lumi, **samples}, _OF_YIELDS)
    _check_factors({"MC statistics": mc_stat, **systematics}, _OF_UNCERTAINTIES, zero=True)
    by_sample = {n: f for each, f in samples.items() for n in subject.chosen_samples([each])}
    sizes = _uncertainty_factors(subject, systematics, mc_stat)
    scaled = _scaled_channels(subject, channels, lumi)

    def changed(channel: str, sample: Json) -> Json:
        nominal = subject.nominal(channel, sample["name"])
        resized = (
            _resized(m, sizes.get(m["name"], 1), sample, nominal) for m in sample["modifiers"]
        )
        factor = lumi * by_sample.get(sample["name"], 1) if channel in scaled else 1
        return with_yields_times(sample | {"modifiers": [*filter(None, resized)]}, factor)

    document = with_samples(subject.document, changed)
    document["measurements"] = [
        _with_widths(each, subject.measurements[each["name"]].parameters, sizes)
        if each["name"] in subject.measurements
        else each
        for each in document["measurements"]
    ]
    notes = list(_size_notes(sizes))
    if lumi != 1 and not keep_data:
        document = with_observations(
            document, lambda each: _observation(each, lumi) if each["name"] in scaled else each
        )
        notes += _data_notes(subject, scaled, lumi)
        return Edit(document, notes, replace(subject.presentation, scaled_data=True))
    return Edit(document, notes)


def _check_factors(factors: Factors, allowed: tuple[float, float], zero: bool = False) -> None:
    for name, factor in factors.items():
        if not (allowed[0] <= factor <= allowed[1] or (zero and factor == 0)):
            wanted = f"{'0, or ' if zero else ''}a number from {allowed[0]:g} to {allowed[1]:g}"
            raise WorkspaceError(f"The factor for {name} is {factor:g}. Give {wanted}.")


def _scaled_channels(subject: Subject, asked: Patterns, lumi: float) -> list[str]:
    names = subject.chosen_channels(asked)
    gaussian = [name for name in names if subject.channels[name].uncertainties is not None]
    if REGULARISATION in gaussian:
        gaussian.remove(REGULARISATION)
        names.remove(REGULARISATION)
    if gaussian and asked is None and lumi != 1:
        raise WorkspaceError(
            f"The data in {listing(gaussian)} are Gaussian, and {subject.origin} does not say "
            "whether their uncertainties fall with more luminosity. Name the channels to scale. "
            "The uncertainties of a Gaussian one among them are taken to be statistical."
        )
    return names


def _uncertainty_factors(
    subject: Subject, systematics: Factors, mc_stat: float
) -> dict[str, float]:
    """Return the factor on the size of each parameter's uncertainty, where that is not 1."""
    parameters, pois = subject.measurement.parameters, subject.measurement.pois
    of_mc = {name for name, each in parameters.by_name.items() if each.types[0] in MC_STATISTICS}
    constrained = parameters.constrained
    scalable = {
        name
        for name, each in parameters.by_name.items()
        if name not in parameters.formulas
        and (each.types[0] in SYSTEMATICS or constrained[each.components.start])
    }
    factors = dict.fromkeys(of_mc, mc_stat)
    for wanted, factor in systematics.items():
        chosen = subject.chosen_modifiers([wanted])
        by_wildcard = matching([wanted], [name for name in chosen if name != wanted])
        spared = (of_mc | set(pois)).intersection(by_wildcard)
        if not (names := [name for name in chosen if name in scalable and name not in spared]):
            raise WorkspaceError(
                f"{wanted!r} selects only {listing(chosen)}, and so no systematic. A free factor "
                "has no uncertainty to scale, and MC statistics have an option of their own."
            )
        factors |= dict.fromkeys(names, factor)
    factors = {name: factor for name, factor in factors.items() if factor != 1}
    read = read_in_samples(subject.document) | read_in_measurements(subject.document)
    in_formulas = factors.keys() & {split_label(name)[0] for name in read}
    unscalable = (*SYSTEMATICS, "additive_staterror", "poisson_staterror")
    if names := sorted(n for n in in_formulas if parameters.by_name[n].types[0] in unscalable):
        raise WorkspaceError(
            f"A formula, term or shape also reads {listing(names)}, and would keep its size. Give "
            "that parameter the factor 1 after the others, or scale it in the formula."
        )
    return factors


def _resized(modifier: Json, factor: float, sample: Json, nominal: Floats) -> Json:
    """Return a modifier with an uncertainty that is `factor` times as large, or None for none."""
    kind, data = modifier["type"], modifier["data"]
    if factor == 1:
        return modifier
    if kind == "normsys":
        before = factors_of(modifier)
        linear = 1 + factor * (before - 1)
        is_log = LOG_WIDTH in data or linear.min() <= 0
        return with_factors(modifier, before**factor if is_log else linear)
    if kind == "histosys":
        before = templates_of(modifier)
        if sample.get("log_shifts"):
            return with_templates(modifier, nominal * np.exp(factor * log_ratios(before, nominal)))
        return with_templates(modifier, nominal + factor * (before - nominal))
    if kind == "poisson_staterror":
        return modifier | {"data": data | {"count": data["count"] / factor**2}} if factor else None
    return _with_errors_times(modifier, factor)


def _times(values: Json, factor: float) -> Json:
    """Multiply a number, or those in nested lists. An open bound stays open."""
    if type(values) is list:
        return [_times(each, factor) for each in values]
    return None if values is None else values * factor


def _with_errors_times(modifier: Json, factor: float) -> Json:
    data = modifier["data"]
    if modifier["type"] in PER_BIN_ERRORS:
        return modifier | {"data": _times(data, factor)}
    if modifier["type"] == "additive_staterror":
        return modifier | {"data": data | {"error": data["error"] * factor}}
    return modifier


def with_yields_times(sample: Json, factor: Floats | float) -> Json:
    """Return a sample with its yields times a factor, or one per bin. Relative errors stay."""
    if np.all(factor == 1):
        return sample

    def times(values: Json) -> Json:
        return np.multiply(values, factor).tolist()

    def modifier(each: Json) -> Json:
        if each["type"] == "histosys":
            return with_templates(each, templates_of(each) * factor)
        if each["type"] in PER_BIN_ERRORS:
            return each | {"data": times(each["data"])}
        if each["type"] == "additive_staterror":
            by_bin = np.broadcast_to(factor, len(sample["data"]))
            return _with_errors_times(each, float(by_bin[int(each["data"]["bin"])]))
        return each

    result = sample | {"data": times(sample["data"])}
    result["modifiers"] = [modifier(each) for each in sample["modifiers"]]
    if "terms" in sample:
        result["terms"] = {key: times(each) for key, each in sample["terms"].items()}
    if "floor" in sample and not sample.get("log_shifts"):
        result["floor"] = sample["floor"] * float(np.min(factor))
    return result


def _with_widths(measurement: Json, parameters: Parameters, factors: Factors) -> Json:
    """Scale the constraints whose widths are settings."""
    entries = []
    for name, entry in settings_of(measurement).items():
        if name not in factors or name not in parameters.by_name:
            entries.append(entry)
        elif factors[name] or parameters.by_name[name].types != ("poisson_staterror",):
            entries.append(_entry(entry, parameters, factors[name]))
    return with_settings(measurement, entries)


def _entry(entry: Json, parameters: Parameters, factor: float) -> Json:
    name = entry["name"]
    parameter, constraint = parameters.by_name[name], parameters.constraint_of(name)
    if parameter.types[0] in (*SYSTEMATICS, "additive_staterror") or constraint == "none":
        return entry
    if factor == 0:
        centres = parameters.centres(parameters.auxdata)[parameter.components]
        ranges = parameters.lower[parameter.components], parameters.upper[parameter.components]
        return entry | {"inits": np.clip(centres, *ranges).tolist(), "fixed": True}
    if constraint == "gaussian":
        entry = {"name": name, "sigmas": [1]} | entry if parameter.types == ("lumi",) else entry
        return entry | {
            k: _times(entry[k], factor) for k in ("sigmas", "sigmas_below") if k in entry
        }
    is_count = parameter.types == ("poisson_staterror",)  # whose value is a number of MC events
    keys = ("auxdata", "inits", "bounds") if is_count else ("auxdata", "factors")
    return entry | {key: _times(entry[key], factor**-2) for key in keys if key in entry}


def _observation(observation: Json, lumi: float) -> Json:
    if is_unbinned(observation):
        kept = {key: value for key, value in observation.items() if key != "weights"}
        return kept | {"events": [], "blind": True}
    powers = {"data": 1, "sigmas": 0.5, "covariance": 1}
    return observation | {
        key: _times(observation[key], lumi**power)
        for key, power in powers.items()
        if key in observation
    }


def _size_notes(sizes: Factors) -> Iterator[str]:
    for factor in sorted(set(sizes.values())):
        names = sorted(name for name in sizes if sizes[name] == factor)
        yield f"Scaled the uncertainties of {listing(names)} by {factor:g}."


def _data_notes(subject: Subject, scaled: list[str], lumi: float) -> Iterator[str]:
    if unbinned := [name for name in scaled if subject.channels[name].events]:
        yield (
            f"Events cannot be scaled, so {list_all(unbinned)} now has none, and is blinded. "
            "Expected results start from the 'inits' of its parameters."
        )
    if len(unbinned) < len(scaled):
        yield (
            f"The counts are scaled by {lumi:g} too, and with them their fluctuations, so they "
            "are no observed data. Quote expected results, such as those of --asimov."
        )
