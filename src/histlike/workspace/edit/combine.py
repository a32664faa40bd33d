"""Combining two workspaces. Modifiers of one name are correlated, except for MC statistics."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.values import Json, counted, unused_name
from histlike.workspace.edit.common import (
    Edit,
    by_name,
    component_bins,
    formulas_of,
    list_all,
    names_in_formulas,
    parameters_in,
    realign,
    rename_entry,
    samples_of,
    settings_of,
    sorted_channel,
    sorted_sample,
    with_config,
    with_modifiers,
    with_names,
    with_settings,
)
from histlike.workspace.edit.mc_errors import MC_STATISTICS
from histlike.workspace.edit.rename import new_parameter_name
from histlike.workspace.edit.shapes import with_renamed_shapes, with_shape_settings
from histlike.workspace.marks import blinded_like, marks_of, mask_counts, without_marks
from histlike.workspace.presentation import Presentation, shared_style
from histlike.workspace.validate.schema import EXTENDED

_JOINS = ("none", "outer", "left outer", "right outer")
_CHOOSE = "or let one side win with the join 'left outer' or 'right outer'"


class _Sides(NamedTuple):
    """The two documents in order of precedence, and their names for messages."""

    first: Json
    second: Json
    first_title: str
    second_title: str

    def dropped(self, what: str) -> str:
        return f"Dropped {what} of {self.second_title}, in favour of {self.first_title}."


def combine(
    left: Json,
    right: Json,
    join: str,
    merge_channels: bool,
    titles: tuple[str, str] | None = None,
    unite: bool = False,
) -> Edit:
    """Join two documents.

    With `titles` for the two this is one step of several, and the caller says what is correlated.
    With `unite`, measurements of one name are united whatever the join.
    """
    _check_options(join, merge_channels)
    # A count that either side blinds is blind on both, whichever side wins.
    left, right = blinded_like(left, right), blinded_like(right, left)
    sides = _Sides(left, right, *(titles or ("the left workspace", "the right workspace")))
    if join == "right outer":
        sides = _Sides(right, left, sides.second_title, sides.first_title)
    if join == "none":
        _refuse_overlap(left, right | {"measurements": []} if unite else right)
    if join == "outer":
        _refuse_differences(left, right, merge_channels)

    if merge_channels:
        _refuse_other_observables(left, right)

    notes: list[str] = []
    added = _added_channels(sides, merge_channels, notes)
    apart = _mc_stat_renames(sides, added)
    added = with_modifiers(added, lambda each: [rename_entry(m, apart) for m in each["modifiers"]])
    if apart:
        added = with_renamed_shapes(added, lambda name: new_parameter_name(name, apart, apart))
        pairs = ", ".join(f"{old!r} to {new!r}" for old, new in apart.items())
        notes.append(
            f"To keep MC statistics independent, renamed in {sides.second_title}: {pairs}."
        )
    if not titles:
        notes.append(_correlation_note(sides.first, added))

    channels = by_name(sides.first["channels"])
    for each in added["channels"]:
        present = channels.get(each["name"], each | {"samples": []})
        channels[each["name"]] = present | {"samples": present["samples"] + each["samples"]}
    observations = _union(sides.first["observations"], sides.second["observations"])
    result = sides.first | {"channels": list(channels.values()), "observations": observations}
    notes += _observation_notes(sides)
    for key, names in _differing_switches(left, right, merge_channels):
        notes.append(sides.dropped(f"the different {key!r} in {list_all(names)}"))
    result["measurements"] = _measurements(sides, result, apart, "outer" if unite else join, notes)
    if sides.second["version"] == EXTENDED:
        result["version"] = EXTENDED
    return Edit(result, notes)


def _union(first: list[Json], second: list[Json]) -> list[Json]:
    present = by_name(first)
    return first + [each for each in second if each["name"] not in present]


def _differing(
    first: list[Json], second: list[Json], ordered: Callable[[Json], Json] = dict
) -> list[str]:
    """Return the names that both lists have, for entries that differ by more than order."""
    present = by_name(first)
    return [
        name
        for name, each in by_name(second).items()
        if name in present and each != present[name] and ordered(each) != ordered(present[name])
    ]


def _differing_counts(left: Json, right: Json) -> list[str]:
    """Return the channels whose observations differ, leaving the blinded counts aside."""
    return _differing(*(without_marks(mask_counts(each))["observations"] for each in (left, right)))


def _differing_switches(
    left: Json, right: Json, merge_channels: bool
) -> Iterator[tuple[str, list[str]]]:
    """Yield keys such as "validation", each with the channels where the sides disagree on it."""
    # Channels that are not merged are compared as a whole.
    switches = {"validation": "observations"} | (
        {"clip_samples": "channels", "rate_floor": "channels"} if merge_channels else {}
    )
    for key, entries in switches.items():
        a, b = ({e["name"]: e.get(key, False) for e in each[entries]} for each in (left, right))
        if names := [name for name in a if a[name] != b.get(name, a[name])]:
            yield key, names


def _observation_notes(sides: _Sides) -> Iterator[str]:
    if clashing := _differing_counts(sides.first, sides.second):
        yield sides.dropped(f"the different observed counts in {list_all(clashing)}")
    if blinded := marks_of(sides.first).blind.keys() & by_name(sides.second["observations"]):
        yield (
            f"The blinded counts in {list_all(blinded)} are not compared. "
            f"Those of {sides.first_title} are kept."
        )


def _check_options(join: str, merge_channels: bool) -> None:
    if join not in _JOINS:
        raise WorkspaceError(
            f"There is no join {join!r}, only {listing(_JOINS)}.{suggestion(join, _JOINS)}"
        )
    if merge_channels and join == "none":
        raise WorkspaceError(
            "Channels cannot be merged with the join 'none'. "
            "Choose the join 'outer', 'left outer' or 'right outer'."
        )


def _refuse_overlap(left: Json, right: Json) -> None:
    for key in "channels", "observations", "measurements":
        if common := sorted(by_name(left[key]).keys() & by_name(right[key])):
            raise WorkspaceError(
                f"Both workspaces have the {key} {listing(common)}. "
                "Rename them in one, or choose the join 'outer' to make one of each pair."
            )


def _refuse_other_observables(left: Json, right: Json) -> None:
    a, b = ({c["name"]: c.get("observable") for c in each["channels"]} for each in (left, right))
    if names := [name for name in a if a[name] != b.get(name, a[name])]:
        raise WorkspaceError(
            f"The channels {listing(names)} have different observables in the two workspaces, so "
            "their samples cannot be merged. Give both the same, or rename the channels in one."
        )


def _refuse_differences(left: Json, right: Json, merge_channels: bool) -> None:
    channels = _differing(left["channels"], right["channels"], sorted_channel)
    if channels and not merge_channels:
        raise WorkspaceError(
            f"The channels {listing(channels)} differ between the workspaces. "
            f"Rename them in one, merge channels, {_CHOOSE}."
        )
    for key, names in _differing_switches(left, right, merge_channels):
        raise WorkspaceError(
            f"Only one workspace sets {key!r} for {listing(names)}. Make them agree, {_CHOOSE}."
        )
    if observations := _differing_counts(left, right):
        raise WorkspaceError(
            f"The observed counts in {listing(observations)} differ between the workspaces. "
            f"Rename those channels in one, {_CHOOSE}."
        )


def _added_channels(sides: _Sides, merge_channels: bool, notes: list[str]) -> Json:
    """Return a document of what the second side adds, and note what is dropped from that side."""
    present, channels = by_name(sides.first["channels"]), []
    for channel in sides.second["channels"]:
        name, samples = channel["name"], channel["samples"]
        if name not in present:
            channels.append(channel)
        elif merge_channels:
            others = present[name]["samples"]
            channels.append(channel | {"samples": _union(others, samples)[len(others) :]})
            if lost := _differing(others, samples, sorted_sample):
                notes.append(sides.dropped(f"the different {list_all(lost)} in channel {name!r}"))
    clashing = _differing(sides.first["channels"], sides.second["channels"], sorted_channel)
    if clashing and not merge_channels:
        notes.append(sides.dropped(f"the different channels {list_all(clashing)}"))

    added = {"channels": channels}
    kept = parameters_in(sides.first) | parameters_in(added)
    if gone := parameters_in(sides.second).keys() - kept.keys():
        notes.append(
            f"These parameters were only in what is dropped, and go too: {list_all(gone)}."
        )
    return added


def _mc_stat_renames(sides: _Sides, added: Json) -> dict[str, str]:
    """Return new names for the added MC statistics whose names the first side uses."""

    def uses(channel: str, sample: Json) -> set[tuple[str, str]]:
        return {(m["name"], channel) for m in sample["modifiers"] if m["type"] in MC_STATISTICS}

    # A staterror on a sample that is identical on both sides stays one parameter.
    present = {(channel, each["name"]): each for channel, each in samples_of(sides.first)}
    common: set[tuple[str, str]] = set()
    for channel, sample in samples_of(sides.second):
        twin = present.get((channel, sample["name"]))
        if twin and sorted_sample(twin) == sorted_sample(sample):
            common |= uses(channel, sample)
    new = {name for pair in samples_of(added) for name, _ in uses(*pair) - common}

    in_first, taken = _names_used(sides.first), _names_used(sides.first) | _names_used(sides.second)
    apart = {}
    for name in sorted(new & in_first):
        apart[name] = unused_name(name, taken.__contains__)
        taken.add(apart[name])
    return apart


def _names_used(document: Json) -> set[str]:
    configured = (name for each in document["measurements"] for name in settings_of(each))
    in_formulas = names_in_formulas(*document["measurements"])
    return {*parameters_in(document), *configured, *in_formulas}


def _correlation_note(first: Json, added: Json) -> str:
    shared = parameters_in(first).keys() & parameters_in(added)
    if not shared:
        return "The combination correlates no parameters."
    return f"The combination correlates {counted(len(shared), 'parameter')}: {list_all(shared)}."


def _measurements(
    sides: _Sides, result: Json, apart: Mapping[str, str], join: str, notes: list[str]
) -> list[Json]:
    old = {apart.get(name, name): bins for name, bins in component_bins(sides.second).items()}
    new, first, second = component_bins(result), sides.first["measurements"], []
    for each in sides.second["measurements"]:
        entries = (rename_entry(entry, apart) for entry in each["config"]["parameters"])
        follows = with_names(each, lambda name: new_parameter_name(name, apart, apart))
        second.append(realign(with_settings(follows, entries), old, new, notes))

    measurements, others = _union(first, second), by_name(second)
    if join == "outer":
        measurements = [
            _merge_measurements(each, others.get(each["name"], each)) for each in measurements
        ]
    elif clashing := _differing(first, second):
        notes.append(sides.dropped(f"the different measurements {list_all(clashing)}"))

    for side, own in (sides.first, first), (sides.second, second):
        kept = _kept_samples(side, result)
        measurements = [
            with_shape_settings(each, by_name(own).get(each["name"], own[0]), kept, notes)
            for each in measurements
        ]
    parameters = parameters_in(result)
    for each in measurements:
        for title, own in (sides.first_title, first), (sides.second_title, second):
            source = by_name(own).get(each["name"], own[0])
            notes += _settings_notes(each, source, title, parameters)
            notes += _extension_notes(each, source, title)
    # Settings for an absent parameter take effect if the other side has that parameter.
    for document, own in (sides.first, first), (sides.second, second):
        foreign = parameters.keys() - parameters_in(document) - set(apart.values())
        for each in own:
            if each in measurements or join == "outer":
                notes += _adoption_notes(each, foreign)
    return measurements


def _kept_samples(side: Json, result: Json) -> Json:
    """Return a document with those samples of one side that are in the result."""
    kept = {(channel, each["name"]): each.get("shape") for channel, each in samples_of(result)}

    def stay(channel: Json) -> list[Json]:
        samples = channel["samples"]
        return [s for s in samples if kept.get((channel["name"], s["name"])) == s.get("shape")]

    return {"channels": [each | {"samples": stay(each)} for each in side["channels"]]}


def _merge_measurements(left: Json, right: Json) -> Json:
    title, configs = f"Measurement {left['name']!r}", (left["config"], right["config"])
    if configs[0]["poi"] != configs[1]["poi"]:
        raise WorkspaceError(
            f"{title} has the POI {configs[0]['poi']!r} on the left and {configs[1]['poi']!r} on "
            f"the right. Rename one POI to the other, rename one measurement, {_CHOOSE}."
        )
    settings = [config["parameters"] for config in configs]
    if clashing := _differing(*settings):
        raise WorkspaceError(
            f"{title} has different settings for {listing(clashing)} in the two workspaces. "
            f"Make them agree, rename those modifiers in one, {_CHOOSE}."
        )
    if _codes(left) != _codes(right):
        raise WorkspaceError(
            f"{title} has different interpolation codes in the two workspaces, and a model has "
            f"one pair of them. Give both the same 'interpolation', {_CHOOSE}."
        )
    if clashing := [name for name in _other_formulas(left, right) if name in formulas_of(left)]:
        raise WorkspaceError(
            f"{title} has different formulas for {listing(clashing)} in the two workspaces. "
            f"Make them agree, rename those in one, {_CHOOSE}."
        )
    formulas = configs[1].get("expressions", {}) | configs[0].get("expressions", {})
    return with_settings(with_config(left, "expressions", formulas), _union(*settings))


def _codes(measurement: Json) -> Json:
    return {"normsys": "code4", "histosys": "code4p"} | measurement["config"].get(
        "interpolation", {}
    )


def _other_formulas(measurement: Json, source: Json) -> list[str]:
    """Return the names for which `source` has a formula, and `measurement` none or another."""
    own = {name: formula.meaning for name, formula in formulas_of(measurement).items()}
    return [name for name, each in formulas_of(source).items() if own.get(name) != each.meaning]


def _extension_notes(measurement: Json, source: Json, side: str) -> Iterator[str]:
    title = f"Measurement {measurement['name']!r}"
    if lost := _other_formulas(measurement, source):
        yield f"{title} does not have the formulas that {side} gives {list_all(lost)}."
    if _codes(measurement) != _codes(source):
        yield f"{title} has other interpolation codes than {side}, and applies them to all of it."


def _settings_notes(
    measurement: Json, source: Json, side: str, parameters: Collection[str]
) -> Iterator[str]:
    """Note the settings of one side that a measurement of the result lacks."""
    own = settings_of(measurement)
    lost = [n for n, each in settings_of(source).items() if n in parameters and own.get(n) != each]
    if lost:
        yield (
            f"Measurement {measurement['name']!r} does not have the settings that {side} gives "
            f"{list_all(lost)}. The join 'outer' unites the settings of measurements of one name."
        )


def _adoption_notes(measurement: Json, foreign: set[str]) -> Iterator[str]:
    if adopted := settings_of(measurement).keys() & foreign:
        yield (
            f"The settings of measurement {measurement['name']!r} for {list_all(adopted)} had no "
            "effect, and now apply to the other workspace's modifiers."
        )


def combine_presentations(
    first: Presentation, second: Presentation, first_channels: Collection[str]
) -> Presentation:
    """Return the contents of both side files. Where they differ, the first wins."""
    added = {name: style for name, style in second.channels.items() if name not in first_channels}
    return Presentation(
        title=first.title if first.title == second.title else None,
        channels={**first.channels, **added},
        samples={**second.samples, **first.samples},
        parameters={**second.parameters, **first.parameters},
        spectrum=first.spectrum or second.spectrum,
        style=shared_style(first.style, second.style),
        scaled_data=first.scaled_data or second.scaled_data,
        groups={
            name: tuple(dict.fromkeys(first.groups.get(name, ()) + second.groups.get(name, ())))
            for name in {**first.groups, **second.groups}
        },
    )
