"""Splitting a parameter into independent ones: by channel, sample or bin, or shape from norm."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, length, unused_name
from histlike.workspace.edit.common import (
    Bins,
    Edit,
    by_name,
    component_bins,
    parameters_in,
    settings_of,
    with_modifiers,
    with_settings,
)
from histlike.workspace.edit.labels import (
    qualified,
    read_in_measurements,
    read_in_samples,
    regrouped,
    with_new_names,
    with_pois,
)
from histlike.workspace.edit.mc_errors import has_own_widths
from histlike.workspace.edit.subject import Patterns, Subject, parameter_names, with_samples
from histlike.workspace.edit.variations import (
    SYSTEMATICS,
    Variation,
    differ,
    templates_of,
    total_ratios,
    variations_of,
)
from histlike.workspace.parameters import split_label
from histlike.workspace.presentation import Presentation
from histlike.workspace.validate.measurements import split_pois
from histlike.workspace.validate.schema import EXTENDED

By = Literal["channel", "sample", "bin", "shape-norm"]


class _Parts:
    """The new parameters, by the old name and the words that tell them apart, such as "SR"."""

    def __init__(self, document: Json) -> None:
        settings = (name for each in document["measurements"] for name in settings_of(each))
        self._taken = {*parameter_names(document), *settings}
        self.names: dict[tuple[str, ...], str] = {}

    def name(self, parent: str, *words: str) -> str:
        """Return the name of a part, which no other parameter has."""
        if (key := (parent, *words)) not in self.names:
            suffix = re.sub(r"[\s,]+", "_", "_".join(words))  # These would separate POIs.
            self.names[key] = unused_name(f"{parent}_{suffix}", self._taken.__contains__)
            self._taken.add(self.names[key])
        return self.names[key]


def decorrelate(
    subject: Subject, modifiers: Patterns, by: By, channels: Patterns, samples: Patterns
) -> Edit:
    asked, places = subject.chosen_modifiers(modifiers), subject.places(channels, samples)
    names = _splittable(subject, asked, by, places)
    _refuse_formulas(subject, names, by)
    document = with_lumi_as_normfactor(subject.document) if "lumi" in names else subject.document
    parts, sources = _Parts(document), by_name(document["channels"])

    def changed(channel: str, sample: Json) -> Json:
        if (channel, sample["name"]) not in places:
            return sample
        if by in ("channel", "sample"):
            word = channel if by == "channel" else sample["name"]
            return _renamed(
                sources[channel], sample, lambda n: parts.name(n, word) if n in names else n
            )
        split = _by_bin if by == "bin" else _by_shape_and_norm
        return split(subject, channel, sample, names, parts)

    result = with_samples(document, changed) | {"version": EXTENDED}
    left, bins = parameters_in(result), (component_bins(document), component_bins(result))
    children = {name: [name] if name in left else [] for name in names}
    for (parent, *_), name in parts.names.items():
        children[parent].append(name)
    result["measurements"] = [
        _measurement(each, children, parameters_in(document), *bins)
        for each in document["measurements"]
    ]
    notes = [
        f"Split {name!r} into {counted(len(new), 'parameter')}: {listing(new)}."
        for name, new in children.items()
    ]
    if whole := [name for name in asked if name not in names]:
        notes.append(f"There is nothing to split by {by} in {listing(whole)}.")
    return Edit(result, notes, _presentation(subject, parts, children, *bins))


def _splittable(
    subject: Subject, asked: Sequence[str], by: By, places: Collection[tuple[str, str]]
) -> dict[str, None]:
    """Return those of some parameters that would become several."""
    parts: dict[str, set[object]] = {name: set() for name in asked}
    for channel in subject.document["channels"]:
        for sample in channel["samples"]:
            place = channel["name"], sample["name"]
            word = sample["name"] if by == "sample" else channel["name"]
            used = parameters_in({"channels": [channel | {"samples": [sample]}]})
            for name in parts.keys() & used:
                parts[name].add(word if place in places else None)
    if by in ("channel", "sample"):
        in_formulas = read_in_measurements(subject.document)
        return {n: None for n in asked if len(parts[n]) > 1 or n in in_formulas}
    known = subject.measurement.parameters.by_name
    kinds = {"histosys"} if by == "shape-norm" else {*SYSTEMATICS, "normfactor", "lumi", "term"}
    return {n: None for n in asked if parts[n] - {None} and kinds.intersection(known[n].types)}


def _refuse_formulas(subject: Subject, names: Collection[str], by: By) -> None:
    read = read_in_measurements(subject.document)
    in_samples = read_in_samples(subject.document)
    # A term or a shape belongs to one sample of one channel, and so it can read that one's part.
    read |= {n for n in in_samples if by in ("bin", "shape-norm") or split_label(n)[1] is not None}
    for measurement in subject.measurements.values():
        read |= {poi for poi in measurement.pois if split_label(poi)[1] is not None}
    if used := sorted({split_label(name)[0] for name in read}.intersection(names)):
        raise WorkspaceError(
            f"Cannot split {listing(used)} by {by}: a formula, term, shape or POI gives or reads "
            "it, and would not know which part is meant. Change that first, or leave it out."
        )


def with_lumi_as_normfactor(document: Json) -> Json:
    """Replace a lumi modifier, whose name is fixed, by a normfactor with the same constraint."""
    if not any(
        m["type"] == "lumi"
        for c in document["channels"]
        for s in c["samples"]
        for m in s["modifiers"]
    ):
        return document

    def entry(each: Json) -> Json:
        if each["name"] != "lumi" or each.get("constraint") == "none":
            return each
        return {"name": "lumi", "sigmas": [1]} | each | {"constraint": "gaussian"}

    result = with_modifiers(
        document,
        lambda s: [
            m | {"type": "normfactor"} if m["type"] == "lumi" else m for m in s["modifiers"]
        ],
    )
    measurements = [
        with_settings(each, map(entry, each["config"]["parameters"]))
        for each in document["measurements"]
    ]
    return result | {"measurements": measurements}


def _renamed(channel: Json, sample: Json, new_name: Callable[[str], str]) -> Json:
    modifiers = [each | {"name": new_name(each["name"])} for each in sample["modifiers"]]
    alone = {"channels": [channel | {"samples": [sample | {"modifiers": modifiers}]}]}
    return with_new_names(alone, new_name)["channels"][0]["samples"][0]


def _with_variations(
    sample: Json, names: Collection[str], split: Callable[[str, Variation], Iterator[Json]]
) -> Json:
    """Replace the normsys and histosys of some names by what `split` yields for each name."""
    chosen = {name: each for name, each in variations_of(sample).items() if name in names}
    kept = [each for each in sample["modifiers"] if each["name"] not in chosen]
    return sample | {"modifiers": kept + [m for pair in chosen.items() for m in split(*pair)]}


def _by_shape_and_norm(
    subject: Subject, channel: str, sample: Json, names: Collection[str], parts: _Parts
) -> Json:
    nominal = subject.nominal(channel, sample["name"])

    def split(name: str, each: Variation) -> Iterator[Json]:
        ratios: Floats = np.ones((2, 1))
        if each.histosys and not sample.get("keep_total"):
            ratios = total_ratios(each.templates(sample, nominal), nominal)
        if each.normsys or differ(ratios, 1):
            yield each.as_normsys(parts.name(name, "norm"), each.factors * ratios)
        if each.histosys and differ(shape := templates_of(each.histosys) / ratios, nominal):
            yield each.as_histosys(parts.name(name, "shape"), shape)

    return _with_variations(sample, names, split)


def _by_bin(
    subject: Subject, channel: str, sample: Json, names: Collection[str], parts: _Parts
) -> Json:
    nominal = subject.nominal(channel, sample["name"])
    if not (used := [name for name in by_name(sample["modifiers"]) if name in names]):
        return sample
    where = f"Cannot split {listing(used)} by bin on sample {sample['name']!r} in {channel!r}"
    if subject.channels[channel].events:
        raise WorkspaceError(f"{where}, which is unbinned. Rebin it first, or leave it out.")

    def split(name: str, each: Variation) -> Iterator[Json]:
        if len(nominal) == 1:
            yield from (m | {"name": parts.name(name, channel, "bin0")} for m in each if m)
            return
        if sample.get("keep_total"):
            raise WorkspaceError(
                f"{where}, which keeps its total, so that no bin can move alone. Remove its "
                "'keep_total' (in a datacard, set autoMCStats), or leave it out."
            )
        templates = each.factors * (templates_of(each.histosys) if each.histosys else nominal)
        for index in np.flatnonzero((templates != nominal).any(axis=0)).tolist():
            one = np.where(np.arange(len(nominal)) == index, templates, nominal)
            yield each.as_histosys(parts.name(name, channel, f"bin{index}"), one)

    modifiers = [
        each | {"name": parts.name(each["name"], channel), "type": "shapefactor"}
        if each["name"] in names and each["type"] == "normfactor"
        else each
        for each in sample["modifiers"]
    ]
    return _with_variations(sample | {"modifiers": modifiers}, names, split)


def _positions(parent: str, child: str, old: Bins, new: Bins) -> list[int]:
    """Return the component of a parameter that each component of one of its parts continues."""
    if parent not in old:
        return [0] * len(new.get(child, [0]))
    place = {each: index for index, each in enumerate(old[parent])}
    return [place[each] for each in new[child]]


def _measurement(
    source: Json, children: Mapping[str, list[str]], known: Collection[str], old: Bins, new: Bins
) -> Json:
    """Give each part the settings of its parameter, and its place among the POIs."""
    entries = []
    for name, entry in settings_of(source).items():
        if name not in children:
            entries.append(entry)
            continue
        positions = {part: _positions(name, part, old, new) for part in children[name]}
        is_staterror = name in old and bool(old[name][0][0])  # Its components have channels.
        n_components = sum(map(len, positions.values()))
        if is_staterror and n_components > len(old[name]) and has_own_widths(entry):
            raise WorkspaceError(
                f"Measurement {source['name']!r} sets the widths of {name!r}, and they do not say "
                "how large each sample's share is. Remove that setting first."
            )
        for part, at in positions.items():
            lists = (key for key, values in entry.items() if length(values) > max(at))
            entries.append(
                entry | {key: [entry[key][i] for i in at] for key in lists} | {"name": part}
            )
    pois = split_pois(source["config"]["poi"], known)
    parts = [part for poi in pois for part in children.get(poi, [poi])]
    return with_pois(with_settings(source, entries), pois, parts)


def _presentation(
    subject: Subject,
    parts: _Parts,
    children: Mapping[str, list[str]],
    old: Bins,
    new: Bins,
) -> Presentation:
    presentation, parameters = subject.presentation, subject.measurement.parameters
    successors = {
        name: children.get(name, [name]) for name in (*parameters.by_name, *parameters.labels)
    }
    for parent, names in children.items():
        successors |= {f"{parent}[{index}]": [] for index in range(len(old.get(parent, ())))}
        for child in names:
            for index, at in enumerate(_positions(parent, child, old, new) if child in new else ()):
                label = f"{parent}[{at}]" if parent in old else parent
                successors[label] = [*successors[label], f"{child}[{index}]"]
    words = {name: ", ".join(key[1:]) for key, name in parts.names.items()}
    labels = {}
    for name, label in presentation.parameters.items():
        for child in successors.get(name, [name]):
            stem = split_label(child)[0]
            if stem == child or split_label(name)[1] is not None:
                labels[child] = qualified(label, words[stem]) if stem in words else label
    return replace(regrouped(presentation, successors), parameters=labels)
