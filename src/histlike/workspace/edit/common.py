"""Helpers for edits, and sorting. None changes its input, so a result may share parts with it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.values import Json
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.modifiers import TYPES, Sharing
from histlike.workspace.parameters import split_label
from histlike.workspace.presentation import Presentation
from histlike.workspace.shapes import shape_inputs
from histlike.workspace.terms import term_inputs

# The channel and bin of each component of a parameter, for those that have them per channel.
Bins = Mapping[str, Sequence[tuple[str, int]]]


class Edit(NamedTuple):
    document: Json
    notes: Sequence[str]  # sentences on the side effects
    presentation: Presentation | None = None  # the new side file, if it changes


def by_name(entries: Iterable[Json]) -> dict[str, Json]:
    return {entry["name"]: entry for entry in entries}


def samples_of(document: Json) -> Iterator[tuple[str, Json]]:
    """Yield each sample, after the name of its channel."""
    for channel in document["channels"]:
        for sample in channel["samples"]:
            yield channel["name"], sample


def modifiers_of(document: Json) -> Iterator[Json]:
    for _, sample in samples_of(document):
        yield from sample["modifiers"]


def parameters_in(document: Json) -> dict[str, None]:
    """Return the names of the modifiers, and those that terms and shapes use."""
    modifiers = dict.fromkeys(by_name(modifiers_of(document)))
    return modifiers | term_inputs(document) | shape_inputs(document)


def names_in(document: Json) -> dict[str, Collection[str]]:
    """Return a document's names under "channel", "sample", "modifier" and "measurement"."""
    return {
        "channel": by_name(document["channels"]),
        "sample": by_name(sample for _, sample in samples_of(document)),
        "modifier": parameters_in(document),
        "measurement": by_name(document["measurements"]),
    }


def require(noun: str, asked: Iterable[str], known: Collection[str], origin: str) -> None:
    """Raise an error for the names in `asked` that are not among the `known` ones."""
    if unknown := [name for name in asked if name not in known]:
        hint = suggestion(str(unknown[0]), known) or f" It has {listing(known) or 'none'}."
        raise WorkspaceError(f"There is no {noun} {listing(unknown)} in {origin}.{hint}")


def list_all(names: Collection[str]) -> str:
    return listing(sorted(names), most=len(names))


def settings_of(measurement: Json) -> dict[str, Json]:
    return by_name(measurement["config"]["parameters"])


def with_settings(measurement: Json, entries: Iterable[Json]) -> Json:
    return measurement | {"config": measurement["config"] | {"parameters": list(entries)}}


def with_config(measurement: Json, key: str, value: Json) -> Json:
    """Set an optional key of the config, or remove it if the value is empty."""
    config = measurement["config"] | {key: value}
    return measurement | {"config": {k: v for k, v in config.items() if k != key or value}}


def with_modifiers(document: Json, change: Callable[[Json], list[Json]]) -> Json:
    """Give each sample the modifiers that `change` returns for it."""

    def changed(sample: Json) -> Json:
        modifiers = change(sample)
        # A sample that keeps its identity is not checked again.
        return sample if modifiers == sample["modifiers"] else sample | {"modifiers": modifiers}

    channels = [
        channel | {"samples": [changed(sample) for sample in channel["samples"]]}
        for channel in document["channels"]
    ]
    return document | {"channels": channels}


def rename_entry(entry: Json, names: Mapping[str, str]) -> Json:
    return entry | {"name": names[entry["name"]]} if entry["name"] in names else entry


def component_bins(document: Json) -> Bins:
    """Return the channel and bin of each component of each per-bin parameter, in pyhf's order.

    A shapefactor's components are shared by channels, so their channel is "".
    """
    sizes: dict[str, dict[str, int]] = {}
    edges = {c["name"]: c.get("observable", {}).get("edges") for c in document["channels"]}
    for channel, sample in sorted(samples_of(document), key=lambda pair: pair[0]):
        n_bins = len(edges[channel]) - 1 if edges[channel] else len(sample["data"])
        for modifier in sample["modifiers"]:
            sharing = TYPES[modifier["type"]].sharing
            if sharing is not Sharing.SCALAR:
                owner = "" if sharing is Sharing.BY_BIN else channel
                sizes.setdefault(modifier["name"], {}).setdefault(owner, n_bins)
    return {
        name: [(channel, index) for channel, size in found.items() for index in range(size)]
        for name, found in sizes.items()
    }


def realign(measurement: Json, old: Bins, new: Bins, notes: list[str]) -> Json:
    """Update a measurement for per-bin parameters whose components are removed or reordered.

    Each per-bin setting, and each label in a formula or the POI, stays with its bin.
    """

    def follow(entry: Json) -> Json:
        name = entry["name"]
        before, after = old.get(name, ()), new.get(name, ())
        lists = [
            key for key, value in entry.items() if type(value) is list and len(value) == len(before)
        ]
        if not (lists and after) or before == after or not set(after) <= set(before):
            return entry
        how = "reordered" if len(after) == len(before) else f"cut from {len(before)} values"
        notes.append(
            f"In measurement {measurement['name']!r}, the {listing(lists)} of {name!r} are {how} "
            f"to match its {len(after)} bins."
        )
        position = {each: index for index, each in enumerate(before)}
        return entry | {key: [entry[key][position[each]] for each in after] for key in lists}

    moved = _with_moved_labels(measurement, old, new)
    return with_settings(moved, map(follow, measurement["config"]["parameters"]))


def default_notes(before: Json, after: Json) -> Iterator[str]:
    old, new = (each["measurements"][0]["name"] for each in (before, after))
    if old != new:
        yield f"The default measurement, which is the first, is now {new!r} and not {old!r}."


def sort(document: Json) -> Edit:
    result = document | {
        "channels": _sorted_by_name(list(map(sorted_channel, document["channels"]))),
        "observations": _sorted_by_name(document["observations"]),
        "measurements": [
            _sorted_measurement(each) for each in _sorted_by_name(document["measurements"])
        ],
    }
    return Edit(result, list(default_notes(document, result)))


def _sorted_measurement(measurement: Json) -> Json:
    config = measurement["config"]
    formulas = dict(sorted(config.get("expressions", {}).items()))
    return with_settings(
        with_config(measurement, "expressions", formulas), _sorted_by_name(config["parameters"])
    )


def sorted_channel(channel: Json) -> Json:
    return channel | {"samples": _sorted_by_name(list(map(sorted_sample, channel["samples"])))}


def sorted_sample(sample: Json) -> Json:
    return sample | {"modifiers": _sorted_by_name(sample["modifiers"])}


def _sorted_by_name(entries: list[Json]) -> list[Json]:
    return sorted(entries, key=lambda entry: (entry["name"], entry.get("type")))


def formulas_of(measurement: Json) -> dict[str, Formula]:
    """Return a measurement's formulas by name, without any that cannot be parsed."""
    formulas = {}
    for name, text in measurement["config"].get("expressions", {}).items():
        with suppress(FormulaError):
            formulas[name] = parse(text)
    return formulas


def names_in_formulas(*measurements: Json) -> dict[str, None]:
    """Return the parameters that formulas give or use."""
    return dict.fromkeys(
        split_label(each)[0]
        for measurement in measurements
        for name, formula in formulas_of(measurement).items()
        for each in (name, *formula.names)
    )


def with_names(measurement: Json, new_name: Callable[[str], str]) -> Json:
    formulas = formulas_of(measurement)
    texts = {
        new_name(name): formulas[name].renamed(new_name) if name in formulas else text
        for name, text in measurement["config"].get("expressions", {}).items()
    }
    return with_config(measurement, "expressions", texts) if texts else measurement


def moved_label(label: str, old: Bins, new: Bins) -> str | None:
    """Return the label of the same bin's component after an edit; None if that bin has gone."""
    stem, index = split_label(label)
    if index is None or index >= len(old.get(stem, ())):
        return label
    place = old[stem][index]
    return f"{stem}[{new[stem].index(place)}]" if place in new.get(stem, ()) else None


def _with_moved_labels(measurement: Json, old: Bins, new: Bins) -> Json:
    """Update the labels such as "stat[2]" in the formulas and the POI."""

    def follow(label: str) -> str:
        return moved_label(label, old, new) or label

    config = measurement["config"]
    if "[" in config["poi"]:
        pois = config["poi"].replace(",", " ").split()
        # A POI whose bin has gone must not pass to the bin that takes its index.
        kept = [p for p in pois if moved_label(p, old, new) or split_label(p)[0] not in new]
        if (moved := list(map(follow, kept))) != pois:
            measurement = measurement | {"config": config | {"poi": " ".join(moved)}}
    return with_names(measurement, follow)
