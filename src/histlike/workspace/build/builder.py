"""Applying the declared modifiers to the samples, and writing each measurement's settings."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing, suggestion
from histlike._util.values import Json
from histlike.workspace.build.declarations import (
    ChannelSpec,
    MeasurementSpec,
    ParameterSpec,
    SampleSpec,
    ShapeSpec,
)
from histlike.workspace.build.inputs import Binning, Histogram, Origin, mc_uncertainties
from histlike.workspace.build.modifiers import TERMS, ModifierSpec, NominalSample
from histlike.workspace.build.morphing import in_common_range
from histlike.workspace.build.selection import (
    ChannelSample,
    SampleIndex,
    Values,
    require_same_pairs,
)
from histlike.workspace.edit.common import names_in_formulas
from histlike.workspace.formula import FormulaError, parse
from histlike.workspace.modifiers import TYPES, ModifierType, Sharing
from histlike.workspace.parameters import matching, split_label
from histlike.workspace.shapes import formulas_in
from histlike.workspace.validate.parameters import start_inside

_PER_BIN = {name for name, kind in TYPES.items() if kind.sharing is not Sharing.SCALAR}


class Builder:
    """The yields of each sample in each channel, and the modifiers applied to them so far."""

    def __init__(
        self,
        channels: Mapping[str, ChannelSpec],
        samples: Mapping[str, SampleSpec],
        spread: Mapping[ChannelSample, Floats],
    ) -> None:
        """`spread` has the yields by bin of the samples with shapes, once they are known."""
        roles = {name: channel.style.role for name, channel in channels.items()}
        given: dict[str, dict[ChannelSample, Histogram]] = {name: {} for name in channels}
        self.shapes: dict[ChannelSample, ShapeSpec] = {}
        for sample in samples.values():
            candidates = _candidate_channels(sample, roles)
            for pair, (histogram,) in _inputs(sample, [sample.yields], candidates).items():
                given[pair.channel][pair] = histogram
            if sample.shapes:
                shapes = sample.shapes.by_pair(candidates, sample.scope)
                self.shapes |= {p: each for p, each in shapes.items() if p in given[p.channel]}
        self.binnings = {n: _binning(channels[n], given[n], self.shapes) for n in channels}
        self.targets: dict[ChannelSample, NominalSample] = {}
        for name, binning in self.binnings.items():
            for pair, histogram in given[name].items():
                at = samples[pair.sample].origin.about(f" in channel {name!r}")
                if pair in self.shapes:
                    nominal = spread.get(pair, np.ones(binning.n_bins))
                else:
                    nominal = binning.yields(histogram, at)
                self.targets[pair] = NominalSample(nominal, histogram, binning)
        self.modifiers: dict[ChannelSample, list[Json]] = {pair: [] for pair in self.targets}
        self.origins: dict[ChannelSample, list[Origin]] = {pair: [] for pair in self.targets}
        self.terms: dict[ChannelSample, dict[str, Json]] = {}
        self.term_inputs: dict[str, None] = {}
        self.sizes: dict[str, int] = {}  # the number of components of each parameter
        self.types: dict[str, str] = {}
        self._index = SampleIndex(self.targets, roles)
        self._with_mc_stat: set[ChannelSample] = set()

    @property
    def shape_inputs(self) -> dict[str, None]:
        """The names in the formulas of the shapes. The workspace reports those that are faulty."""
        found: dict[str, None] = {}
        for _, text in (each for shape in self.shapes.values() for each in formulas_in(shape.json)):
            with suppress(FormulaError):
                found |= dict.fromkeys(split_label(name)[0] for name in parse(text).names)
        return found

    def apply(self, modifier: ModifierSpec) -> list[str]:
        """Add a modifier to the samples that it selects, and return the names of its parameters."""
        origin = modifier.origin
        names: dict[str, None] = {}
        inputs = _inputs(modifier, modifier.inputs, self._index)
        for pair, values in inputs.items():
            name = origin.name
            if origin.noun == "staterror":
                name = f"staterror_{pair.channel}"
            elif origin.noun == "shapesys" and len(inputs) > 1:
                name = f"{name}_{pair.channel}_{pair.sample}"
            if origin.noun == "staterror" or (origin.noun == "shapesys" and not values):
                self._with_mc_stat.add(pair)
            for kind, data in modifier.effects(self.targets[pair], origin.about(pair), *values):
                if kind == TERMS:
                    names |= self._add_terms(pair, data, origin)
                else:
                    self._add(pair, name, kind, data, origin)
                    names[name] = None
        return list(names)

    def add_mc_stat(self, samples: Mapping[str, SampleSpec]) -> None:
        """Add a staterror to each histogram whose MC statistics no declared modifier covers."""
        for pair, (_, histogram, binning) in self.targets.items():
            sample = samples[pair.sample]
            if sample.mc_stat and histogram.axis and pair not in self._with_mc_stat:
                at = sample.origin.about(f" in channel {pair.channel!r}")
                sizes = mc_uncertainties(histogram, binning.flow, at).tolist()
                self._add(pair, f"staterror_{pair.channel}", "staterror", sizes, sample.origin)

    def background(
        self, pairs: Iterable[ChannelSample], pois: Sequence[str], inits: Mapping[str, Json]
    ) -> Floats:
        """Return the total of the samples that no POI scales, with factors at their starts."""
        rows = []
        for pair in pairs:
            yields = self.targets[pair].nominal
            for modifier in self.modifiers[pair]:
                if modifier["type"] in ("normfactor", "shapefactor"):
                    name = modifier["name"]
                    yields = yields * (0 if name in pois else np.array(inits.get(name, 1)))
            rows.append(yields)
        total: Floats = np.maximum(np.sum(rows, axis=0), 0)
        return total

    def _add_terms(self, pair: ChannelSample, terms: Json, origin: Origin) -> dict[str, None]:
        """Add templates by formula to a sample, and return the names that the formulas use."""
        present = self.terms.setdefault(pair, {})
        if repeated := present.keys() & terms:
            raise origin.error(f"repeats the term {min(repeated)!r}{pair}. Give their sum once.")
        present |= terms
        names = dict.fromkeys(split_label(name)[0] for key in terms for name in parse(key).names)
        self.term_inputs |= names
        return names

    def _add(self, pair: ChannelSample, name: str, kind: str, data: Json, origin: Origin) -> None:
        self.modifiers[pair].append({"name": name, "type": kind, "data": data})
        self.origins[pair].append(origin)
        self.types[name] = kind
        size = len(self.targets[pair].nominal) if kind in _PER_BIN else 1
        if self.sizes.setdefault(name, size) != size and kind == "shapefactor":
            raise origin.error(
                f"has {size} bins{pair}, but {self.sizes[name]} elsewhere. "
                "Use another name here, or the same binning."
            )


def _candidate_channels(sample: SampleSpec, roles: Mapping[str, str | None]) -> SampleIndex:
    """Return where a sample can be: the channels that it names exactly, or else all of them."""
    named = [*(sample.yields.by_key or ()), *(sample.scope.channels or ())]
    if named and all(name in roles for name in named):
        roles = {name: roles[name] for name in named}
    return SampleIndex((ChannelSample(channel, sample.origin.name) for channel in roles), roles)


def _inputs(
    part: SampleSpec | ModifierSpec, inputs: Sequence[Values[Any]], pairs: SampleIndex
) -> dict[ChannelSample, tuple[Any, ...]]:
    """Return the (channel, sample) pairs that a declaration selects, with its inputs for each."""
    origin, scope = part.origin, part.scope
    columns = [values.by_pair(pairs, scope) for values in inputs]
    chosen = list(columns[0]) if columns else pairs.select(scope, origin, None)
    require_same_pairs(columns, origin)
    if not chosen:
        raise origin.error("is in no sample of any channel. Widen its selection, or remove it.")
    is_shaped = isinstance(part, SampleSpec) and part.shapes  # Its one number suits any channel.
    if len(chosen) > 1 and any(values.is_one_histogram for values in inputs) and not is_shaped:
        raise origin.error(
            f"has one histogram for {listing('/'.join(pair) for pair in chosen)}. Choose one of "
            "them, or give a mapping or a function of (channel, sample)."
        )
    rows = zip(*(map(column.__getitem__, chosen) for column in columns), strict=True)
    return dict(zip(chosen, rows, strict=True)) if columns else dict.fromkeys(chosen, ())


def _binning(
    channel: ChannelSpec,
    given: Mapping[ChannelSample, Histogram],
    shaped: Collection[ChannelSample],
) -> Binning:
    """Return the binning of the channel's `edges`, or else of its data or its first sample."""
    if not given:
        raise channel.origin.error("has no sample. Give one its yields there.")
    histograms = [each for pair, each in given.items() if pair not in shaped]
    if "range" in channel.observable:
        if pair := next((pair for pair in given if pair not in shaped), None):
            raise channel.origin.error(f"is unbinned, but has no shape{pair}. Give it one.")
        return Binning(1, None, None)
    if channel.observed:
        histograms.insert(0, channel.observed)
    if not histograms:
        edges = channel.axis.edges if channel.axis else None
        return Binning(1 if edges is None else len(edges) - 1, channel.axis, None)
    axes = [histogram.axis for histogram in histograms if histogram.axis]
    axis, n_bins = channel.axis or next(iter(axes), None), len(histograms[0].values.inside)
    edges = channel.axis.edges if channel.axis else None
    if edges is not None and len(edges) != n_bins + 1:
        raise channel.origin.error(f"has {len(edges)} edges for {n_bins} bins. Give {n_bins + 1}.")
    title = next((each.title for each in axes if each.title), None)
    return Binning(n_bins, axis and axis._replace(title=title), channel.flow)


def setters_of(applied: Iterable[tuple[ModifierSpec, list[str]]]) -> dict[str, ModifierSpec]:
    """Return the declaration that gives each parameter its settings, if any does."""
    setters: dict[str, ModifierSpec] = {}
    for modifier, names in applied:
        for name in names if modifier.settings else ():
            first = setters.setdefault(name, modifier)
            if first.origin.noun == modifier.origin.noun == "morphing":
                setters[name] = in_common_range(first, modifier)
            elif first.settings != modifier.settings:
                where = f"{first.origin.file}:{first.origin.line}"
                raise modifier.origin.error(f"has other settings than at {where}. Give them once.")
    return setters


def measurement_json(
    own: MeasurementSpec,
    setters: Mapping[str, ModifierSpec],
    new: Mapping[str, ParameterSpec],
    builder: Builder,
) -> Json:
    config = {"poi": " ".join(own.pois), "parameters": [], **own.extensions}
    in_formulas = names_in_formulas({"config": config}) if _are_texts(config) else {}
    in_formulas |= builder.term_inputs | builder.shape_inputs
    new = {name: each for name, each in new.items() if name in in_formulas}
    sizes = dict.fromkeys(in_formulas, 1) | builder.sizes
    for name in (*own.pois, *own.settings):
        if name not in sizes and (name in own.settings or split_label(name)[0] not in sizes):
            hint = suggestion(name, sizes) or " Declare it, as with normfactor()."
            raise own.origin.error(f"names the parameter {name!r}, which no sample has.{hint}")

    constraints: dict[str, str] = {}
    for pattern, word in own.constraints.items():
        if not (matches := matching([pattern], sizes)):
            message = f"has a constraint for {pattern!r}, which matches no parameter."
            raise own.origin.error(message + suggestion(pattern, sizes))
        constraints |= dict.fromkeys(matches, word)

    def entry(name: str) -> Json:
        settings: Json = {}
        for declared in (each[name] for each in (setters, new) if name in each):
            settings |= declared.settings or {}
        settings |= own.settings.get(name, {})
        if name in builder.types:
            settings |= _for_pyhf(settings, TYPES[builder.types[name]], name in own.pois)
        if name in constraints:
            settings["constraint"] = constraints[name]
            if constraints[name] == "none":
                settings = {k: v for k, v in settings.items() if k not in ("auxdata", "sigmas")}
        return {"name": name} | {
            key: value * sizes[name] if isinstance(value, list) and len(value) == 1 else value
            for key, value in settings.items()
        }

    entries = [entry(name) for name in {**setters, **new, **own.settings, **constraints}]
    return {"name": own.origin.name, "config": config | {"parameters": entries}}


def _are_texts(config: Json) -> bool:
    """Tell whether the formulas are strings by name. The schema reports anything else."""
    texts = config.get("expressions", {})
    return type(texts) is dict and all(type(x) is str for pair in texts.items() for x in pair)


def _for_pyhf(settings: Json, kind: ModifierType, is_poi: bool) -> Json:
    """Return any start or bounds that must be added, as pyhf needs the start within the bounds."""
    lower, upper = settings.get("bounds", [kind.bounds])[0]
    inits, fixed = settings.get("inits", [kind.init]), "fixed" in settings
    if lower <= min(inits) and max(inits) <= upper:
        return {}
    if "inits" not in settings and not fixed:
        return {"inits": [start_inside(kind.init, lower, upper)]}
    if "bounds" not in settings and fixed:
        return {"bounds": [[min(lower, *inits), max(upper, *inits)]]}
    if "bounds" not in settings and is_poi and max(inits) > upper:
        return {"bounds": [[lower, upper * max(inits)]]}
    return {}  # The settings contradict each other, as the checks will say.
