"""The nearest model to a datacard's that pyhf's own modifiers can describe."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json, unused_name
from histlike.formats.combine.mc_statistics import PREFIX
from histlike.formats.combine.parameters import MEASUREMENT, REACH
from histlike.workspace.datacard_forms import datacard_forms
from histlike.workspace.document import Workspace
from histlike.workspace.formula import inputs_of
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.parameters import Measurement
from histlike.workspace.reshaping import templates_at_one
from histlike.workspace.structure import Channel, Sample
from histlike.workspace.validate.schema import TEMPLATE_KEYS

_OPEN_RANGE = 100  # times the start, where a bound is open
_CHANGES = {
    "lnN": "Each lnN becomes a normsys, which interpolates differently within ±1σ.",
    "template": "Each morphed template becomes a histosys through its values at ±1σ, which is "
    "neither cropped nor renormalised.",
    "shared": "The MC statistics that a bin's samples share become a staterror for the backgrounds "
    "and one for the signals, which multiply the yields where they added to them.",
    "counted": "The Poisson MC statistics of single samples become a shapesys.",
    "sideband": "Each of {} has its Poisson constraint as a channel, which is exact.",
    "gaussian": "Each of {} becomes a normsys through its effect at ±1σ, and counts in σ.",
    "flat": "Each of {} gains a Gaussian constraint in place of its flat range.",
    "open": "The open ranges of {} get ends.",
    "pois": "pyhf has one POI, so {} become nuisance parameters.",
}
_LOSS = "pyhf has no formulas, so those for {} lose their dependence on a free parameter."


class Approximation(NamedTuple):
    """A model in a format that cannot hold it exactly."""

    changes: tuple[str, ...]  # what has a near counterpart there
    losses: tuple[str, ...]  # what has none


class Changes:
    """Collects the kinds of change that a conversion makes, each with the names that it touches."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = {}

    def add(self, template: str, *names: str) -> None:
        self._names.setdefault(template, {}).update(dict.fromkeys(names))

    @property
    def sentences(self) -> tuple[str, ...]:
        return tuple(template.format(listing(names)) for template, names in self._names.items())


def is_from_card(workspace: Workspace, name: str) -> bool:
    """Tell whether a measurement was read from a datacard, or has the modifiers of one."""
    forms = datacard_forms(workspace.channels, workspace.measurement(name).parameters)
    return name == MEASUREMENT or any(forms)


def as_histfactory(workspace: Workspace, name: str) -> tuple[Json, Approximation]:
    """Return the document of one measurement without the modifiers of datacards, or formulas."""
    document, writer = workspace.to_json(), _Writer(workspace.measurement(name))
    records = {channel.name: channel for channel in workspace.channels}
    for channel in document["channels"]:
        writer.change_channel(channel, records[channel["name"]])
    (measurement,) = (each for each in document["measurements"] if each["name"] == name)
    document["measurements"] = [measurement]
    writer.add_sidebands(document)
    writer.change_config(measurement["config"], document)
    return document, Approximation(writer.changes.sentences, writer.losses.sentences)


class _Writer:
    """Changes the parts of a document in place."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement, self.p = measurement, measurement.parameters
        self.signal_factors = measurement.signal_factors
        self.changes, self.losses = Changes(), Changes()
        self.in_sigmas: dict[str, None] = {}  # the factors that have become systematics
        self.counts: dict[str, None] = {}  # the factors that have a Poisson constraint
        self.additive: dict[str, None] = {}  # the MC statistics that have become a histosys

    def note(self, kind: str, *names: str) -> None:
        self.changes.add(_CHANGES[kind], *names)

    def change_channel(self, channel: Json, record: Channel) -> None:
        channel.pop("rate_floor", None)
        samples = {sample.name: sample for sample in record.samples}
        uses = Counter(name for sample in record.samples for name in sample.additive.names)
        for sample in channel["samples"]:
            old = samples[sample["name"]]
            self.change_templates(sample, old)
            sample["modifiers"] += self.mc_statistics(record.name, old, sample["data"], uses)
            self.change_factors(sample)

    def change_templates(self, sample: Json, old: Sample) -> None:
        nominal, hi, lo = templates_at_one(old)
        rows = {name: row for row, name in enumerate(old.histosys.names)}
        sample["modifiers"] = [m for m in sample["modifiers"] if m["type"] not in ONE_BIN_TYPES]
        for modifier in sample["modifiers"]:
            if modifier["type"] == "normsys" and modifier["data"].pop("log_smooth_within", None):
                self.note("lnN")
            elif modifier["type"] == "histosys":
                if old.is_reshaped or modifier["data"].get("smooth_within", 1) != 1:
                    self.note("template")
                row = rows[modifier["name"]]
                modifier["data"] = {"hi_data": hi[row].tolist(), "lo_data": lo[row].tolist()}
        for key in TEMPLATE_KEYS:
            sample.pop(key, None)
        sample["data"] = nominal.tolist()

    def mc_statistics(
        self, channel: str, old: Sample, nominal: list[float], uses: Mapping[str, int]
    ) -> Iterator[Json]:
        own, (shared, counted) = old.additive, np.zeros((2, len(nominal)))
        for name, index, error in zip(own.names, own.bins, own.sizes, strict=True):
            if uses[name] > 1:
                shared[index] = error
            else:
                self.additive[name], shift = None, error * (np.arange(len(nominal)) == index)
                data = {
                    "hi_data": (nominal + shift).tolist(),
                    "lo_data": (nominal - shift).tolist(),
                }
                yield {"name": name, "type": "histosys", "data": data}
        if max(uses.values(), default=0) > 1:
            # A staterror has one relative width, so the signals' must not dilute the backgrounds'.
            is_signal = self.signal_factors.intersection(each.name for each in old.factors)
            name = f"{PREFIX}{channel}{'_signals' if is_signal else ''}"
            self.note("shared")
            yield {"name": name, "type": "staterror", "data": shared.tolist()}
        if old.counted.names:
            counted[old.counted.bins] = np.take(nominal, old.counted.bins) / old.counted.sizes**0.5
            self.note("counted")
            name = f"{PREFIX}{channel}_{old.name}"
            yield {"name": name, "type": "shapesys", "data": counted.tolist()}

    def change_factors(self, sample: Json) -> None:
        """Replace the formulas and the constrained normfactors of a sample."""
        names = [m["name"] for m in sample["modifiers"] if m["type"] == "normfactor"]
        replaced = [name for name in names if name in self.p.formulas or self.is_gaussian(name)]
        factors = [name for name in names if name not in replaced]
        modifiers = [self.unaliased(m) for m in sample["modifiers"] if m["type"] != "normfactor"]
        if replaced:
            modifiers = self.expanded(sample, modifiers, replaced, factors)
        self.counts |= {name: None for name in factors if self.p.constraint_of(name) == "poisson"}
        plain = [{"name": name, "type": "normfactor", "data": None} for name in factors]
        sample["modifiers"] = [*plain, *_merged(modifiers, sample["data"])]

    def is_gaussian(self, name: str) -> bool:
        return self.p.constraint_of(name) == "gaussian"

    def unaliased(self, modifier: Json) -> Json:
        """Return a modifier under the name of its parameter, if a formula only repeats that."""
        if (formula := self.p.formulas.get(modifier["name"])) is None:
            return modifier
        if len(formula.nodes) > 1 or not formula.names:
            raise HistlikeError(
                f"The {modifier['type']} {modifier['name']!r} follows a formula, which pyhf cannot "
                "do. Remove the formula, or keep the workspace as JSON."
            )
        return self.unaliased(modifier | {"name": formula.names[0]})

    def expanded(
        self, sample: Json, modifiers: list[Json], replaced: list[str], factors: list[str]
    ) -> list[Json]:
        """Return the modifiers with those that stand for a product of formulas and constraints.

        A parameter to which the product is proportional joins the `factors`. One with a Gaussian
        constraint becomes a systematic. Any other is held at its start.
        """
        p = self.p
        inputs = [n for n in sorted(inputs_of(p.formulas, replaced)) if n not in p.formulas]
        point = np.where((p.sigma > 0) & ~p.fixed, p.auxdata, p.init)

        def product(name: str | None = None, value: float = 0.0) -> float:
            values = point.copy()
            values[[p.index(name)] if name else []] = value
            values = p.with_derived(values)
            return math.prod(float(values[p.index(each)]) for each in replaced)

        for name in (each for each in inputs if not self.is_gaussian(each)):
            ratios = [product(name, value) / value for value in (1.0, 0.3, 7.0)]
            if name not in factors and ratios[0] and np.allclose(ratios, ratios[0], 1e-12, 0):
                factors.append(name)
                point[p.index(name)] = 1.0
            elif not p.fixed[p.index(name)]:
                self.losses.add(_LOSS, *(each for each in replaced if each in p.formulas))
        centre, unit = product(), np.array(sample["data"])
        sample["data"] = (centre * unit).tolist()
        modifiers = [_scaled(modifier, centre) for modifier in modifiers]
        for name in (n for n in inputs if self.is_gaussian(n) and not p.fixed[p.index(n)]):
            index = p.index(name)
            widths = p.sigma[index] + p.asymmetry[index], p.asymmetry[index] - p.sigma[index]
            hi, lo = (product(name, point[index] + width) for width in widths)
            if centre and min(hi / centre, lo / centre) > 0:
                kind, data = "normsys", dict[str, Json](hi=hi / centre, lo=lo / centre)
            else:
                kind = "histosys"
                data = {"hi_data": (hi * unit).tolist(), "lo_data": (lo * unit).tolist()}
            modifiers.append({"name": name, "type": kind, "data": data})
            if p.by_name[name].types == ("normfactor",):
                self.in_sigmas[name] = None
                self.note("gaussian", name)
        return modifiers

    def add_sidebands(self, document: Json) -> None:
        taken = {channel["name"] for channel in document["channels"]}
        for name in self.counts:
            index, channel = self.p.index(name), unused_name(f"{name}_sideband", taken.__contains__)
            tau, count = float(self.p.tau[index]), float(self.p.auxdata[index])
            modifier = {"name": name, "type": "normfactor", "data": None}
            sample = {"name": "sideband", "data": [tau], "modifiers": [modifier]}
            document["channels"].append({"name": channel, "samples": [sample]})
            document["observations"].append({"name": channel, "data": [count]})
            self.note("sideband", name)

    def change_config(self, config: Json, document: Json) -> None:
        samples = (sample for channel in document["channels"] for sample in channel["samples"])
        types = {m["name"]: m["type"] for sample in samples for m in sample["modifiers"]}
        entries = {entry["name"]: entry for entry in config["parameters"] if entry["name"] in types}
        for name in (*self.additive, *self.in_sigmas):
            fixed = {"fixed": True} if self.p.fixed[self.p.index(name)] else {}
            entries[name] = {"name": name, "bounds": [[-REACH, REACH]], **fixed}
        for name, entry in entries.items():
            if types[name] == "normfactor":
                entries[name] = self.free_entry(name)
            elif types[name] in ("normsys", "histosys") and entry.get("constraint") == "none":
                del entry["constraint"]
                self.note("flat", name)
        pois = [poi for poi in self.measurement.pois if poi not in self.p.formulas]
        if pois[1:]:
            self.note("pois", *pois[1:])
        config |= {"poi": "".join(pois[:1]), "parameters": list(entries.values())}
        config.pop("expressions", None)

    def free_entry(self, name: str) -> Json:
        """Return the settings of a normfactor, with two finite bounds and no constraint."""
        index = self.p.index(name)
        start, lower, upper = (float(v[index]) for v in (self.p.init, self.p.lower, self.p.upper))
        far = _OPEN_RANGE * max(abs(start), 1)
        if math.isinf(lower) or math.isinf(upper):
            self.note("open", name)
        lower = lower if math.isfinite(lower) else 0.0 if start > 0 else -far
        upper = upper if math.isfinite(upper) else far
        entry: Json = {"name": name, "inits": [start], "bounds": [[lower, upper]]}
        return entry | ({"fixed": True} if self.p.fixed[index] else {})


def _scaled(modifier: Json, factor: float) -> Json:
    """Return a modifier for its sample's yields times a factor."""
    data = modifier["data"]
    if modifier["type"] == "histosys":
        return modifier | {"data": {key: [factor * x for x in data[key]] for key in data}}
    if modifier["type"] in ("staterror", "shapesys"):
        return modifier | {"data": [abs(factor) * x for x in data]}
    return modifier


def _merged(modifiers: list[Json], nominal: list[float]) -> list[Json]:
    """Return the modifiers with one of each name and type. Factors multiply, and shifts add."""
    merged: dict[tuple[str, str], Json] = {}
    for modifier in modifiers:
        first: Json = merged.setdefault((modifier["name"], modifier["type"]), modifier)
        for key, value in modifier["data"].items() if first is not modifier else ():
            if modifier["type"] == "normsys":
                first["data"][key] *= value
            else:
                first["data"][key] = (np.add(first["data"][key], value) - nominal).tolist()
    return list(merged.values())
