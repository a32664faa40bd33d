"""What rebinning does to the parameters that belong to bins: their settings, names and labels."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.binning import NewBins
from histlike.workspace.edit.common import rename_entry, settings_of, with_settings
from histlike.workspace.edit.labels import regrouped, with_new_names, with_pois
from histlike.workspace.edit.mc_errors import (
    has_own_widths,
    in_channel,
    one_bin_variance,
    relative_widths,
    scaled_yields,
)
from histlike.workspace.edit.subject import Subject
from histlike.workspace.edit.variations import of_type
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.parameters import Parameter, Parameters
from histlike.workspace.presentation import Presentation
from histlike.workspace.validate.measurements import closed, split_pois

# The new name of each parameter of one bin, and whether it is still the same parameter. A name
# that a dropped bin had is None.
Renamed = dict[str, tuple[str | None, bool]]


def start_weights(subject: Subject, channel: str, sample: Json, new: NewBins) -> Floats | float:
    """Return the factors that keep a sample's pre-fit yields as shapefactors' starts are merged."""
    parameters, record = subject.measurement.parameters, subject.channels[channel]
    weights: Floats | float = 1.0
    for name in of_type(sample, "shapefactor"):
        starts, ratios = (
            parameters.init[in_channel(parameters, name, record)],
            np.ones(record.n_bins),
        )
        for members in new:
            if np.ptp(starts[members]) and starts[members].min() >= 0:
                ratios[members] = starts[members] / starts[members].mean()
        weights = weights * ratios
    return weights


def with_merged_one_bin_modifiers(
    subject: Subject, document: Json, bins: Mapping[str, NewBins]
) -> tuple[Json, Renamed]:
    """Move each additive_staterror and poisson_staterror to its new bin, and merge those there."""
    renamed: Renamed = {}
    channels = []
    for channel in document["channels"]:
        if (name := channel["name"]) in bins:
            nominal = {each.name: each.nominal for each in subject.channels[name].samples}
            channel = channel | {"samples": _samples(channel, nominal, bins[name], renamed)}
        channels.append(channel)
    return document | {"channels": channels}, renamed


def _samples(
    channel: Json, nominal: Mapping[str, Floats], new: NewBins, renamed: Renamed
) -> list[Json]:
    places, by_bin = new.places, dict[int, dict[str, list[Json]]]()
    for sample in channel["samples"]:
        for name, each in of_type(sample, *ONE_BIN_TYPES).items():
            renamed[name] = None, False
            if (index := places.get(int(each["data"]["bin"]))) is not None:
                by_bin.setdefault(index, {}).setdefault(sample["name"], []).append(each)
    added: dict[str, list[Json]] = {}
    for index, found in sorted(by_bin.items()):
        for sample, modifier, sources in _in_new_bin(found, nominal, index, new[index]):
            added.setdefault(sample, []).append(modifier)
            renamed |= {each["name"]: (modifier["name"], len(new[index]) == 1) for each in sources}
    return [
        sample
        | {
            "modifiers": [m for m in sample["modifiers"] if m["type"] not in ONE_BIN_TYPES]
            + added.get(sample["name"], [])
        }
        for sample in channel["samples"]
    ]


def _in_new_bin(
    found: Mapping[str, list[Json]], nominal: Mapping[str, Floats], index: int, members: range
) -> Iterator[tuple[str, Json, list[Json]]]:
    """Yield the modifiers of one new bin, each after its sample and before those that it replaces.

    In a merged bin, a sample that has only counts keeps one, its effective number of MC events. The
    others share one additive_staterror.
    """

    def moved(source: Json, **data: float) -> Json:
        old = int(source["data"]["bin"])
        name = re.sub(rf"^(prop_bin.*_bin){old}(?=_|$)", rf"\g<1>{index}", source["name"])
        return source | {"name": name, "data": source["data"] | {"bin": index, **data}}

    additive = [m for each in found.values() for m in each if m["type"] == "additive_staterror"]
    pooled = min(additive, key=lambda m: (len(m["name"]), m["name"]), default=None)
    for sample, sources in found.items():
        if len(members) == 1:
            yield from ((sample, moved(each), [each]) for each in sources)
            continue
        yields = nominal[sample]
        variance = sum(one_bin_variance(each, yields) for each in sources)
        if pooled and any(each["type"] == "additive_staterror" for each in sources):
            yield sample, moved(pooled, error=variance**0.5), sources
        elif variance > 0 and (total := float(yields[members].sum())):
            yield sample, moved(sources[0], count=total**2 / variance), sources


def with_merged_components(
    subject: Subject,
    document: Json,
    presentation: Presentation,
    bins: Mapping[str, NewBins],
    renamed: Renamed,
) -> tuple[Json, Presentation]:
    """Merge the settings of per-bin parameters, and let labels such as "stat[2]" follow."""
    parameters, renamed = subject.measurement.parameters, dict(renamed)
    components = {
        name: _components(subject, each, bins)
        for name, each in parameters.by_name.items()
        if bins.keys() & each.first_in_channel
    }
    for name, new in components.items():
        places = new.places
        for old in range(len(parameters.by_name[name].components)):
            at = places.get(old)
            label = (None, False) if at is None else (f"{name}[{at}]", len(new[at]) == 1)
            renamed[f"{name}[{old}]"] = label
    same = {old: new for old, (new, is_same) in renamed.items() if new and is_same}

    def follow(label: str) -> str:
        if label in renamed and label not in same:
            raise WorkspaceError(
                f"A formula, term, shape or POI uses {label!r}, whose bin this would merge or "
                "drop. Leave that bin as it is, or change what uses it first."
            )
        return same.get(label, label)

    def measurement(source: Json) -> Json:
        entries = []
        for name, entry in settings_of(source).items():
            if name in components and source["name"] in subject.measurements:
                own = subject.measurements[source["name"]].parameters
                entries.append(_merged_entry(subject, entry, own, components[name]))
            elif name in same or name not in renamed:
                entries.append(rename_entry(entry, same))
        pois = split_pois(source["config"]["poi"], parameters.by_name)
        return with_pois(with_settings(source, entries), pois, [follow(poi) for poi in pois])

    document = with_new_names(document, follow)
    document = document | {"measurements": [*map(measurement, document["measurements"])]}
    successors = {name: [name] for name in (*parameters.by_name, *parameters.labels)}
    successors |= {old: [new] if new else [] for old, (new, _) in renamed.items()}
    labels = {
        same.get(name, name): label
        for name, label in presentation.parameters.items()
        if name in same or name not in renamed
    }
    return document, replace(regrouped(presentation, successors), parameters=labels)


def _components(subject: Subject, parameter: Parameter, bins: Mapping[str, NewBins]) -> NewBins:
    """Return the old components that make up each new one of a per-bin parameter."""
    by_channel = {
        name: bins.get(name) or [range(i, i + 1) for i in range(subject.channels[name].n_bins)]
        for name in parameter.first_in_channel
    }
    if parameter.types == ("shapefactor",):
        longest = max(map(list, by_channel.values()), key=len)
        if any(list(each) != longest[: len(each)] for each in by_channel.values()):
            raise WorkspaceError(
                f"The channels {listing(by_channel)} share the shapefactor {parameter.name!r} bin "
                "by bin. Rebin them alike, in one step, or decorrelate it by channel first."
            )
        return NewBins(longest)
    offsets = {
        c: first - parameter.components.start for c, first in parameter.first_in_channel.items()
    }
    return NewBins(
        range(each.start + offsets[name], each.stop + offsets[name])
        for name in sorted(by_channel)
        for each in by_channel[name]
    )


def _merged_entry(subject: Subject, entry: Json, parameters: Parameters, new: NewBins) -> Json:
    """Merge per-bin settings. Values are averaged by yield, and errors add in quadrature."""
    parameter = parameters.by_name[entry["name"]]
    span = slice(parameter.components.start, parameter.components.stop)
    weights = np.ones(len(parameter.components))
    if parameter.types != ("shapefactor",):
        channels = (subject.channels[name] for name in sorted(parameter.first_in_channel))
        weights = np.abs(np.concatenate([scaled_yields(c, parameter.name) for c in channels]))
    for members in new:
        weights[members] = weights[members] if weights[members].any() else 1
    totals = new.sums(weights)

    def mean(values: Json) -> Floats:
        return new.sums(weights * values) / totals

    def width(widths: Json) -> Floats:
        return new.in_quadrature(weights * widths) / totals

    merged = {key: width(entry[key]) for key in ("sigmas", "sigmas_below") if key in entry}
    if parameters.constraint_of(parameter.name) == "poisson":
        # A degenerate bin has τ = 1 in name only.
        exact = parameters.fixed[span] & (not has_own_widths(entry) and not entry.get("fixed"))
        widths = width(np.where(exact, 0, relative_widths(parameters, span)))
        tau = np.where(widths > 0, widths, 1) ** -2
        values = {
            "factors": tau,
            "auxdata": tau * mean(parameters.centres(parameters.auxdata)[span]),
        }
        merged |= {key: each for key, each in values.items() if key in entry}
    elif "auxdata" in entry:
        merged["auxdata"] = mean(entry["auxdata"])
    if "inits" in entry:  # Rounding must not take a start past its bound.
        inits = np.array(entry["inits"], dtype=np.float64)
        ends = np.array([(inits[each].min(), inits[each].max()) for each in new])
        merged["inits"] = np.clip(mean(inits), *ends.T)
    result = entry | {key: each.tolist() for key, each in merged.items()}
    if "bounds" in entry:
        spans = (entry["bounds"][each.start : each.stop] for each in new)
        result["bounds"] = [
            [min(pairs, key=lambda p: closed(p)[0])[0], max(pairs, key=lambda p: closed(p)[1])[1]]
            for pairs in spans
        ]
    return result
