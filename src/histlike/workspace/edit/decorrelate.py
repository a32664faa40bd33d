"""Splitting a parameter into independent ones: by channel, sample or bin, or shape from norm."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, unused_name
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
from histlike.workspace.edit.subject import Patterns, Subject, parameter_names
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


class _Part(NamedTuple):
    """One of the parameters that another is split into."""

    parent: str
    words: tuple[str, ...]  # what tells it from the others, such as ("SR", "bin3")


_Namer = Callable[..., str]  # from the old name and a part's words to the part's name


def decorrelate(
    subject: Subject, modifiers: Patterns, by: By, channels: Patterns, samples: Patterns
) -> Edit:
    asked, places = subject.chosen_modifiers(modifiers), subject.places(channels, samples)
    names = _splittable(subject, asked, by, places)
    _refuse_formulas(subject, names, by)
    document, parts = subject.document, dict[_Part, str]()
    if "lumi" in names:
        document = with_lumi_as_normfactor(document)
    taken = {
        *parameter_names(document),
        *(n for m in document["measurements"] for n in settings_of(m)),
    }

    def name_of(parent: str, *words: str) -> str:
        if (part := _Part(parent, words)) not in parts:
            wanted = "_".join([parent, *words])
            # Spaces and commas separate the POIs of a measurement.
            wanted = "_".join(wanted.replace(",", " ").split()) if " " not in parent else wanted
            parts[part] = unused_name(wanted, taken.__contains__)
            taken.add(parts[part])
        return parts[part]

    def changed(channel: Json, sample: Json) -> Json:
        place = channel["name"], sample["name"]
        if place not in places:
            return sample
        if by in ("channel", "sample"):
            word = place[by == "sample"]
            return _renamed(channel, sample, lambda n: name_of(n, word) if n in names else n)
        split = _by_bin if by == "bin" else _by_shape_and_norm
        return split(subject, channel["name"], sample, names, name_of)

    channels_ = [
        each | {"samples": [changed(each, sample) for sample in each["samples"]]}
        for each in document["channels"]
    ]
    result = document | {"channels": channels_, "version": EXTENDED}
    left = parameters_in(result)
    children = {name: [name] if name in left else [] for name in names}
    for part, name in parts.items():
        children[part.parent].append(name)
    bins = component_bins(document), component_bins(result)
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
            used = parameters_in({"channels": [channel | {"samples": [sample]}]})
            for name in parts.keys() & used:
                parts[name].add(place[by == "sample"] if place in places else None)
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
    subject: Subject, channel: str, sample: Json, names: Collection[str], name_of: _Namer
) -> Json:
    nominal = subject.nominal(channel, sample["name"])

    def split(name: str, each: Variation) -> Iterator[Json]:
        ratios: Floats = np.ones((2, 1))
        if each.histosys and not sample.get("keep_total"):
            ratios = total_ratios(each.templates(sample, nominal), nominal)
        if each.normsys or differ(ratios, 1):
            yield each.as_normsys(name_of(name, "norm"), each.factors * ratios)
        if each.histosys and differ(shape := templates_of(each.histosys) / ratios, nominal):
            yield each.as_histosys(name_of(name, "shape"), shape)

    return _with_variations(sample, names, split)


def _by_bin(
    subject: Subject, channel: str, sample: Json, names: Collection[str], name_of: _Namer
) -> Json:
    nominal = subject.nominal(channel, sample["name"])
    if not (used := [name for name in by_name(sample["modifiers"]) if name in names]):
        return sample
    where = f"Cannot split {listing(used)} by bin on sample {sample['name']!r} in {channel!r}"
    if subject.channels[channel].events:
        raise WorkspaceError(f"{where}, which is unbinned. Rebin it first, or leave it out.")

    def split(name: str, each: Variation) -> Iterator[Json]:
        if len(nominal) == 1:
            yield from (m | {"name": name_of(name, channel, "bin0")} for m in each if m)
            return
        if sample.get("keep_total"):
            raise WorkspaceError(
                f"{where}, which keeps its total, so that no bin can move alone. Remove its "
                "'keep_total' (in a datacard, set autoMCStats), or leave it out."
            )
        templates = each.factors * (templates_of(each.histosys) if each.histosys else nominal)
        for index in np.flatnonzero((templates != nominal).any(axis=0)).tolist():
            one = np.where(np.arange(len(nominal)) == index, templates, nominal)
            yield each.as_histosys(name_of(name, channel, f"bin{index}"), one)

    modifiers = [
        each | {"name": name_of(each["name"], channel), "type": "shapefactor"}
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
        parts = children.get(name, [name])
        shared = sum(len(new.get(part, ())) for part in parts) > len(old.get(name, ()))
        if name in old and old[name][0][0] and shared and has_own_widths(entry):
            raise WorkspaceError(
                f"Measurement {source['name']!r} sets the widths of {name!r}, and they do not say "
                "how large each sample's share is. Remove that setting first."
            )
        for part in parts:
            at = _positions(name, part, old, new) if name in children else None
            lists = {k: v for k, v in entry.items() if at and type(v) is list and len(v) > max(at)}
            entries.append(
                entry | {k: [v[i] for i in at or ()] for k, v in lists.items()} | {"name": part}
            )
    pois = split_pois(source["config"]["poi"], known)
    parts = [part for poi in pois for part in children.get(poi, [poi])]
    return with_pois(with_settings(source, entries), pois, parts)


def _presentation(
    subject: Subject,
    parts: Mapping[_Part, str],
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
    words = {name: ", ".join(part.words) for part, name in parts.items()}
    labels = {}
    for name, label in presentation.parameters.items():
        for child in successors.get(name, [name]):
            stem = split_label(child)[0]
            if stem == child or split_label(name)[1] is not None:
                labels[child] = qualified(label, words[stem]) if stem in words else label
    return replace(regrouped(presentation, successors), parameters=labels)
