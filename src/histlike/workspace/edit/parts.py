"""What the edits share. None changes its input, so a result may share parts with it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.values import Json
from histlike.workspace.modifiers import TYPES, Sharing

# The channel and bin of each component of a parameter, for those that have them per channel.
Bins = Mapping[str, Sequence[tuple[str, int]]]


class Edit(NamedTuple):
    document: Json
    notes: Sequence[str]  # what happened besides that which was asked for, as sentences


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


def names_in(document: Json) -> dict[str, Collection[str]]:
    """Return the names that a document uses, by what they name."""
    return {
        "channel": by_name(document["channels"]),
        "sample": by_name(sample for _, sample in samples_of(document)),
        "modifier": by_name(modifiers_of(document)),
        "measurement": by_name(document["measurements"]),
    }


def require(noun: str, asked: Iterable[str], known: Collection[str], origin: str) -> None:
    """Refuse names that a document does not have."""
    if unknown := [name for name in asked if name not in known]:
        hint = suggestion(str(unknown[0]), known) or f" It has {listing(known) or 'none'}."
        raise WorkspaceError(f"There is no {noun} {listing(unknown)} in {origin}.{hint}")


def in_full(names: Collection[str]) -> str:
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


def renamed(entry: Json, names: Mapping[str, str]) -> Json:
    return entry | {"name": names[entry["name"]]} if entry["name"] in names else entry


def bins_of(document: Json) -> Bins:
    """Return the bin that each component of a per-bin parameter acts on, in their order.

    A shapefactor's components belong to no one channel, so theirs is "".
    """
    sizes: dict[str, dict[str, int]] = {}
    for channel, sample in sorted(samples_of(document), key=lambda pair: pair[0]):
        for modifier in sample["modifiers"]:
            sharing = TYPES[modifier["type"]].sharing
            if sharing is not Sharing.SCALAR:
                owner = "" if sharing is Sharing.BY_BIN else channel
                sizes.setdefault(modifier["name"], {}).setdefault(owner, len(sample["data"]))
    return {
        name: [(channel, index) for channel, size in found.items() for index in range(size)]
        for name, found in sizes.items()
    }


def realigned(measurement: Json, old: Bins, new: Bins, notes: list[str]) -> Json:
    """Keep each value of a per-bin setting with its bin, when bins go or change their order."""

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

    return with_settings(measurement, map(follow, measurement["config"]["parameters"]))


def default_notes(before: Json, after: Json) -> Iterator[str]:
    old, new = (each["measurements"][0]["name"] for each in (before, after))
    if old != new:
        yield f"The default measurement, which is the first, is now {new!r} and not {old!r}."
