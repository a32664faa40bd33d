"""From declarations to a checked `Workspace`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import MAX_FAULTS_SHOWN, WorkspaceError
from histlike._util.progress import step
from histlike._util.values import Json, JsonPath, fewer_collections
from histlike.workspace.build.builder import Builder, measurement_json, setters_of
from histlike.workspace.build.declarations import (
    ChannelSpec,
    Label,
    MeasurementSpec,
    ParameterSpec,
    SampleSpec,
    measurement,
    read_label,
)
from histlike.workspace.build.inputs import Binning, Origin, origin_of_call
from histlike.workspace.build.modifiers import ModifierSpec
from histlike.workspace.build.selection import ChannelSample, Names
from histlike.workspace.build.terms import PoiSpec
from histlike.workspace.build.unfolding import RegularisationSpec, SpectrumSpec
from histlike.workspace.document import Workspace
from histlike.workspace.edit.common import settings_of
from histlike.workspace.files import RawWorkspace
from histlike.workspace.parameters import split_label
from histlike.workspace.presentation import ChannelStyle, Presentation, SampleStyle
from histlike.workspace.side_file import read_side_file
from histlike.workspace.validate.faults import subject
from histlike.workspace.validate.schema import EXTENDED, with_version

Part: TypeAlias = (
    ChannelSpec
    | SampleSpec
    | ModifierSpec
    | MeasurementSpec
    | ParameterSpec
    | PoiSpec
    | SpectrumSpec
    | RegularisationSpec
)
_Named = TypeVar(
    "_Named", ChannelSpec, SampleSpec, MeasurementSpec, ParameterSpec, RegularisationSpec
)


def workspace(
    *parts: Part | Iterable[Part], poi: Names | None = None, title: Label | None = None
) -> Workspace:
    """Return the workspace that some declarations, or lists of them, add up to, in any order.

    `poi` declares a first measurement, "main". Without it or a `measurement`, the POIs are those
    of `eft`, `morphing` and `unfolding`. A mistake names the line that declared it.
    """
    origin = origin_of_call("workspace", "workspace")
    with step("build"), fewer_collections():
        listed = list(_flatten(parts, origin))
        if poi is not None or not any(isinstance(part, MeasurementSpec) for part in listed):
            implied = {n: None for part in listed if isinstance(part, PoiSpec) for n in part.names}
            listed.insert(0, measurement("main", implied if poi is None else poi))
        built = _assemble(listed, read_label(title, origin), origin, {})
        # Modifiers may be relative to a shape's bin integrals, which only a workspace has.
        spread = {
            ChannelSample(channel.name, sample.name): sample.nominal
            for channel in built.channels
            for sample in channel.samples
            if sample.shape and not channel.events
        }
        return _assemble(listed, read_label(title, origin), origin, spread) if spread else built


def _assemble(
    listed: Sequence[Part],
    title: str | None,
    origin: Origin,
    spread: Mapping[ChannelSample, Floats],
) -> Workspace:
    channels, samples = _by_name(listed, ChannelSpec), _by_name(listed, SampleSpec)
    measurements, new = _by_name(listed, MeasurementSpec), _by_name(listed, ParameterSpec)
    if not channels:
        raise origin.error("has no channel. Declare one with channel(name, observed).")

    builder = Builder(channels, samples, spread)
    applied = [(part, builder.apply(part)) for part in listed if isinstance(part, ModifierSpec)]
    builder.add_mc_stat(samples)
    setters = setters_of(applied)
    document = _document(builder, channels, list(measurements.values()), setters, new)
    for penalty in _by_name(listed, RegularisationSpec).values():
        document = penalty.added_to(document)
    configured = {name for each in document["measurements"] for name in settings_of(each)}
    for name, each in new.items():
        if name in builder.sizes:
            raise each.origin.error("has the name of a modifier. Choose another.")
        if name not in configured:
            raise each.origin.error("is in no formula. Use it in a measurement's, or remove it.")
    presentation = Presentation(
        title=title,
        channels={
            name: style
            for name, channel in channels.items()
            if (style := _style(channel, builder.binnings[name])) != ChannelStyle()
        },
        samples={name: each.style for name, each in samples.items() if each.style != SampleStyle()},
        parameters={name: each.label for each, names in applied if each.label for name in names}
        | {name: each.label for name, each in new.items() if each.label},
        groups=_groups(applied),
        spectrum=next((part.style for part in listed if isinstance(part, SpectrumSpec)), None),
    )
    side = read_side_file(presentation, document)
    try:
        return Workspace(RawWorkspace(document, "the workspace", side, thorough=True, strict=True))
    except WorkspaceError as error:
        finder = _OriginFinder(
            document, builder, channels, samples, measurements, {**setters, **new}
        )
        lines = [f"{finder.of(path) or origin} {message}" for path, message in error.faults]
        message = "\n".join(list(dict.fromkeys(lines))[:MAX_FAULTS_SHOWN])
        raise WorkspaceError(message or str(error)) from None


class _OriginFinder(NamedTuple):
    """Finds the declaration that produced a given path in the document or the side file."""

    document: Json
    builder: Builder
    channels: Mapping[str, ChannelSpec]
    samples: Mapping[str, SampleSpec]
    measurements: Mapping[str, MeasurementSpec]
    setters: Mapping[str, ModifierSpec | ParameterSpec]

    def of(self, path: JsonPath) -> Origin | str | None:
        match path:
            case ("channels", int(c), "samples", int(s), "modifiers", int(m), *_):
                entry = self.document["channels"][c]
                at = self.builder.origins[
                    ChannelSample(entry["name"], entry["samples"][s]["name"])
                ][m]
                return f"{at.file}:{at.line}: {subject(self.document, path)}"
            case ("channels", int(c), "samples", int(s), key, *_):
                entry = self.document["channels"][c]
                pair = ChannelSample(entry["name"], entry["samples"][s]["name"])
                part = self.builder.shapes[pair] if key == "shape" else self.samples[pair.sample]
                return f"{part.origin.file}:{part.origin.line}: {subject(self.document, path)}"
            case ("channels", int(c), "observable", *_):
                return self.channels[self.document["channels"][c]["name"]].origin
            case ("measurements", int(m), "config", "parameters", int(p), *_):
                entry = self.document["measurements"][m]
                name = entry["config"]["parameters"][p]["name"]
                owner = self.measurements[entry["name"]]
                if name in owner.settings or name not in self.setters or "constraint" in path:
                    return owner.origin.about(f" for {name!r}")
                return self.setters[name].origin
            case ("measurements", int(m), *_):
                return self.measurements[self.document["measurements"][m]["name"]].origin
            case ("observations", int(c), *_):
                return self.channels[self.document["observations"][c]["name"]].origin
            case ("samples", str(name), *_):
                return self.samples[name].origin
        return None


def _flatten(parts: Iterable[object], origin: Origin) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Part):
            yield part
        elif isinstance(part, Iterable) and not isinstance(part, str):
            yield from _flatten(part, origin)
        else:
            raise origin.error(
                f"was given {part!r:.40}. Give what channel(), sample() and the others return."
            )


def _by_name(parts: Iterable[Part], kind: type[_Named]) -> dict[str, _Named]:
    found: dict[str, _Named] = {}
    for part in parts:
        if isinstance(part, kind):
            if first := found.get(part.origin.name):
                where = f"{first.origin.file}:{first.origin.line}"
                raise part.origin.error(f"is declared at {where} too. Declare it once.")
            found[part.origin.name] = part
    return found


def _document(
    builder: Builder,
    channels: Mapping[str, ChannelSpec],
    measurements: Sequence[MeasurementSpec],
    setters: Mapping[str, ModifierSpec],
    new: Mapping[str, ParameterSpec],
) -> Json:
    pairs: dict[str, list[ChannelSample]] = {name: [] for name in channels}
    for pair in builder.targets:
        pairs[pair.channel].append(pair)
    configs = [measurement_json(each, setters, new, builder) for each in measurements]
    inits = {
        entry["name"]: entry["inits"]
        for entry in configs[0]["config"]["parameters"]
        if len(entry.get("inits", ())) == builder.sizes.get(entry["name"])
    }

    def sample(pair: ChannelSample) -> Json:
        if shape := builder.shapes.get(pair):
            total = builder.targets[pair].histogram.values.inside.tolist()
            entry = {"name": pair.sample, "data": total, "shape": shape.json}
        else:
            entry = {"name": pair.sample, "data": builder.targets[pair].nominal.tolist()}
        terms = {"terms": builder.terms[pair]} if pair in builder.terms else {}
        return {**entry, "modifiers": builder.modifiers[pair], **terms}

    def counts(name: str) -> Json:
        if (observed := channels[name].observed) is None:
            signal = [split_label(poi)[0] for poi in measurements[0].pois]
            signal += measurements[0].extensions.get("expressions", ())
            return builder.background(pairs[name], signal, inits).tolist()
        return builder.binnings[name].yields(observed, channels[name].origin).tolist()

    def observable(name: str) -> Json:
        declared, axis = channels[name], builder.binnings[name].axis
        if not (declared.observable or builder.shapes.keys() & pairs[name]):
            return {}
        if "range" in declared.observable:
            return {"observable": dict(declared.observable)}
        if axis is None or axis.edges is None:
            raise declared.origin.error("has shapes, but no edges. Give it edges=, or a histogram.")
        return {"observable": {"name": "x", **declared.observable, "edges": axis.edges.tolist()}}

    document = {
        "channels": [
            {"name": name, **observable(name), "samples": [*map(sample, pairs[name])]}
            for name in channels
        ],
        "observations": [
            {"name": name}
            | ({} if "range" in each.observable else {"data": counts(name)})
            | dict(each.extensions)
            for name, each in channels.items()
        ],
        "measurements": configs,
        "version": EXTENDED,
    }
    return with_version(document)


def _style(channel: ChannelSpec, binning: Binning) -> ChannelStyle:
    if binning.axis is None:
        return channel.style
    edges = binning.axis.edges
    drawable = tuple(edges.tolist()) if edges is not None and np.isfinite(edges).all() else None
    title = channel.style.axis or binning.axis.title
    return replace(channel.style, edges=drawable, axis=title, breaks=binning.axis.breaks)


def _groups(applied: Iterable[tuple[ModifierSpec, list[str]]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, dict[str, None]] = {}
    for modifier, names in applied:
        if modifier.group and names:
            groups.setdefault(modifier.group, {}).update(dict.fromkeys(names))
    return {group: tuple(names) for group, names in groups.items()}
