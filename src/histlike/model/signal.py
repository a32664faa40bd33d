"""A signal added to a background-only model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.warnings import coded
from histlike.model.compiler import compile_model
from histlike.model.likelihood import Likelihood
from histlike.model.model import Model
from histlike.model.rescaling import with_samples
from histlike.workspace.document import Workspace
from histlike.workspace.modifiers import TYPES
from histlike.workspace.parameters import Parameter, Parameters, labels_of
from histlike.workspace.signal import Signal
from histlike.workspace.structure import Channel, Factor, Sample, Variations
from histlike.workspace.validate.schema import PLAIN

_ARRAYS = ("init", "lower", "upper", "fixed", "sigma", "asymmetry", "tau", "auxdata")
_ANY_LUMI = {"name": "lumi", "inits": [1], "bounds": [[0, 10]], "auxdata": [1], "sigmas": [1]}
_ANY_NORMSYS = (1.1, 0.9)
NO_SIGNAL_CODES = ("missing-poi", "no-poi")  # the codes of warnings that a signal answers


def with_signal(background: Model, signal: Signal) -> Model:
    """Return the model with a signal.

    The background keeps the last model that was compiled for it, with placeholders for numbers.
    The next signal that has the same channels and modifiers only replaces those numbers.
    """
    if signal.histosys:
        return _compiled(background, signal)
    key = (
        *map(frozenset, (signal.yields, signal.uncertainties, signal.normsys)),
        *_options(signal),
    )
    last_key, template = vars(background).get("_template", (None, None))
    if last_key != key:
        template = _compiled(background, _placeholder(signal))
        vars(background)["_template"] = key, template
    samples = {
        channel.name: _filled(sample, signal, channel.name)
        for channel in template.channels
        if channel.name in signal.yields
        for sample in channel.samples
        if sample.name == signal.name
    }
    return with_samples(template, samples)


def _options(signal: Signal) -> tuple[str, str | None, bool]:
    return signal.name, signal.poi, signal.lumi


def _placeholder(signal: Signal) -> Signal:
    """Return a signal of the same form, in which every bin and modifier has an effect."""
    ones = {channel: np.ones(len(each)) for channel, each in signal.yields.items()}
    return replace(
        signal,
        yields=ones,
        uncertainties={channel: ones[channel] for channel in signal.uncertainties},
        normsys=dict.fromkeys(signal.normsys, _ANY_NORMSYS),
    )


def _filled(sample: Sample, signal: Signal, channel: str) -> Sample:
    """Return a sample of the `_placeholder` with the signal's numbers."""
    factors, normsys = sample.factors, sample.normsys
    if (errors := signal.uncertainties.get(channel)) is not None:
        factors = tuple(
            Factor(f.name, f.type, errors) if f.type == "staterror" else f for f in factors
        )
    if normsys.names:
        hi, lo = read_only(np.array([signal.normsys[name] for name in normsys.names]).T)
        normsys = Variations(normsys.names, hi, lo)
    return Sample(sample.name, signal.yields[channel], normsys, sample.histosys, factors)


def _compiled(background: Model, signal: Signal) -> Model:
    """Validate the signal as a workspace of its own, and merge that with the background."""
    alone, before = _workspace(background, signal), background.measurement
    added, own = {each.name: each.samples for each in alone.channels}, alone.measurement()
    channels = tuple(
        replace(c, samples=tuple(sorted(c.samples + added.get(c.name, ()), key=lambda s: s.name)))
        for c in background.channels
    )
    parameters = _merged(channels, before.parameters, own.parameters)
    warnings = [
        each
        for each in map(coded, before.warnings)
        if each.code not in NO_SIGNAL_CODES
        and not (each.code == "ignored-settings" and {*each.names} <= parameters.by_name.keys())
    ]
    measurement = replace(before, pois=own.pois, parameters=parameters, warnings=tuple(warnings))
    choices, positions = background.likelihood.choices, [parameters.index(own.pois[0])]
    compiled = compile_model(channels, parameters, choices)
    likelihood = Likelihood(channels, parameters, positions, choices, compiled)
    return Model(measurement, background.presentation, own.pois, likelihood)


def _workspace(background: Model, signal: Signal) -> Workspace:
    """Return the signal alone, with the measurement's settings for the parameters that it adds."""
    measurement = background.measurement
    samples, known = signal.samples(background.channels, measurement), background.parameters.by_name
    names = {modifier["name"]: modifier for s in samples.values() for modifier in s["modifiers"]}
    settings = [e for n, e in measurement.settings.items() if n in names and n not in known]
    settings += [_ANY_LUMI] * any(each["type"] == "lumi" for each in names.values())
    config = {"poi": signal.poi_in(measurement), "parameters": settings}
    document = {
        "channels": [{"name": name, "samples": [sample]} for name, sample in samples.items()],
        "observations": [{"name": n, "data": [0] * len(s["data"])} for n, s in samples.items()],
        "measurements": [{"name": measurement.name, "config": config}],
    }
    return Workspace(document | {"version": PLAIN})


def _merged(channels: Sequence[Channel], old: Parameters, own: Parameters) -> Parameters:
    """Return the parameters of both. One that both have keeps its old settings."""
    by_name = _layout(channels, old.by_name, own.by_name)
    positions = [
        j if name in old.by_name else j + len(old.labels)
        for name in by_name
        for j in (old if name in old.by_name else own).by_name[name].components
    ]
    arrays: dict[str, Any] = {
        key: read_only(np.append(getattr(old, key), getattr(own, key))[positions])
        for key in _ARRAYS
    }
    fitted = old.fitted_layout
    if fitted is not None:
        fitted = _layout([each for each in channels if not each.validation], fitted, own.by_name)
    return replace(old, by_name=by_name, labels=labels_of(by_name), fitted_layout=fitted, **arrays)


def _layout(
    channels: Sequence[Channel], old: Mapping[str, Parameter], own: Mapping[str, Parameter]
) -> dict[str, Parameter]:
    """Return the old parameters, and those of `own` that the channels use, in pyhf's order."""
    uses = dict.fromkeys(use for c in channels for sample in c.samples for use in _uses(sample))
    first_use, kinds = {use: rank for rank, use in enumerate(uses)}, list(TYPES)
    merged = dict(old)
    for name, each in own.items():
        if types := tuple(kind for kind in kinds if (name, kind) in uses):
            merged[name] = replace(old.get(name, each), types=types, is_modifier=True)

    def order(each: Parameter) -> tuple[float, str, int]:
        if not each.is_modifier:  # These follow the scalar modifiers, in the order that they had.
            return kinds.index("term") + 0.5, "", 0
        kind = each.types[0]
        name = each.name if TYPES[kind].alphabetical else ""
        return kinds.index(kind), name, first_use.get((each.name, kind), 0)

    layout, start = {}, 0
    for each in sorted(merged.values(), key=order):
        shift = start - each.components.start
        firsts = {channel: first + shift for channel, first in each.first_in_channel.items()}
        components = range(start, start := start + len(each.components))
        layout[each.name] = replace(each, components=components, first_in_channel=firsts)
    return layout


def _uses(sample: Sample) -> Iterator[tuple[str, str]]:
    """Yield the name and the type of each modifier. Those of one type are sorted by name."""
    yield from ((factor.name, factor.type) for factor in sample.factors)
    for kind, modifiers in (
        ("normsys", sample.normsys),
        ("histosys", sample.histosys),
        ("additive_staterror", sample.additive),
        ("poisson_staterror", sample.counted),
    ):
        yield from ((name, kind) for name in modifiers.names)
