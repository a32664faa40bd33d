"""Renaming channels, samples, modifiers and measurements, without changing the likelihood."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.common import (
    Edit,
    by_name,
    component_bins,
    modifiers_of,
    moved_label,
    names_in,
    realign,
    rename_entry,
    require,
    settings_of,
    with_modifiers,
    with_names,
    with_settings,
)
from histlike.workspace.edit.labels import regrouped
from histlike.workspace.edit.patterns import expanded
from histlike.workspace.edit.shapes import with_renamed_shapes
from histlike.workspace.edit.subject import parameter_names
from histlike.workspace.edit.terms import with_renamed_terms
from histlike.workspace.presentation import Presentation
from histlike.workspace.shapes import choice_name, choices_in
from histlike.workspace.validate.measurements import split_pois

Names = Mapping[str, str]  # old → new
_Style = TypeVar("_Style")


def rename(
    document: Json, origin: str, presentation: Presentation, asked: Mapping[str, Names]
) -> Edit:
    """Apply the names or patterns under "channel", "sample", "modifier" and "measurement"."""
    known = names_in(document) | {"modifier": parameter_names(document)}
    lumi = {"modifier": {each["name"] for each in modifiers_of(document) if each["type"] == "lumi"}}
    asked = {
        noun: expanded(noun, asked.get(noun, {}), known[noun], lumi.get(noun, ())) for noun in known
    }
    for noun, names in asked.items():
        require(noun, names, known[noun], origin)
    if problems := list(dict.fromkeys(_problems(document, known, asked))):
        raise WorkspaceError("\n  ".join([f"Cannot rename in {origin}:", *problems]))

    channels, modifiers = asked["channel"], asked["modifier"]
    result = with_modifiers(document, lambda sample: _all(sample["modifiers"], modifiers))
    result["channels"] = [
        each | {"samples": _all(each["samples"], asked["sample"])}
        for each in _all(result["channels"], channels)
    ]
    result["observations"] = _all(document["observations"], channels)

    notes = [
        f"The samples {listing(olds)}, which share no channel, are now all called {new!r}."
        for new, olds in _collisions(known["sample"], asked["sample"])
    ]
    # The components of a staterror follow the alphabetical order of its channels.
    old = {
        modifiers.get(name, name): [(channels.get(owner, owner), index) for owner, index in bins]
        for name, bins in component_bins(document).items()
    }
    new = component_bins(result)

    def new_label(label: str) -> str:
        renamed = new_parameter_name(label, known["modifier"], modifiers)
        return moved_label(renamed, old, new) or renamed

    result = with_renamed_shapes(with_renamed_terms(result, new_label), new_label)
    choices = {
        name: choice_name(channels.get(channel, channel), asked["sample"].get(sample, sample))
        for name, (channel, sample) in choices_in(document).items()
    }
    measurements = (
        _measurement(each, known["modifier"], {**modifiers, **choices}, notes)
        for each in _all(document["measurements"], asked["measurement"])
    )
    result["measurements"] = [realign(each, old, new, notes) for each in measurements]
    return Edit(result, notes, _presentation(document, presentation, asked, new_label))


def new_parameter_name(old: str, parameters: Collection[str], names: Names) -> str:
    """Rename a parameter, or one of its components, such as "gamma[2]"."""
    stem = old if old in parameters else re.sub(r"\[\d+\]$", "", old)
    return names.get(stem, stem) + old[len(stem) :]


def _all(entries: Iterable[Json], names: Names) -> list[Json]:
    return [rename_entry(entry, names) for entry in entries]


def _collisions(existing: Iterable[str], names: Names) -> list[tuple[str, list[str]]]:
    """Return each new name that several things would have, with their old names."""
    holders: dict[str, list[str]] = {}
    for name in existing:
        holders.setdefault(names.get(name, name), []).append(name)
    return [(new, olds) for new, olds in holders.items() if len(olds) > 1]


def _problems(
    document: Json, known: Mapping[str, Collection[str]], asked: Mapping[str, Names]
) -> Iterator[str]:
    for noun, names in asked.items():
        for old, new in names.items():
            if not isinstance(new, str) or not new.strip():
                yield f"The new name of the {noun} {old!r} is {new!r}. Give some text."
                return
    if asked["modifier"].get("lumi", "lumi") != "lumi" and any(
        each["type"] == "lumi" for each in modifiers_of(document)
    ):
        yield (
            "A lumi modifier has to be called 'lumi'. For a luminosity uncertainty under another "
            "name, replace it with a normsys."
        )

    # Where each kind of name has to be unique. Observations and settings may be for absent things.
    scopes: list[tuple[str, Iterable[str], str]] = [
        ("channel", by_name(document["observations"]), ""),
        ("measurement", known["measurement"], ""),
        ("modifier", known["modifier"], ", and so share one parameter"),
    ]
    scopes += [
        ("sample", by_name(each["samples"]), f" in channel {each['name']!r}")
        for each in document["channels"]
    ]
    for noun, existing, where in scopes:
        for new, olds in _collisions(existing, asked[noun]):
            yield (
                f"The {noun}s {listing(olds)} would have the one name {new!r}{where}. "
                "Choose a name that is free."
            )
    for measurement in document["measurements"]:
        absent = settings_of(measurement).keys() - known["modifier"]
        for old, new in asked["modifier"].items():
            if new in absent:
                yield (
                    f"The modifier {old!r} would take over the settings that measurement "
                    f"{measurement['name']!r} has for {new!r}, which no sample has. "
                    "Choose another name, or remove those settings first."
                )


def _measurement(source: Json, parameters: Collection[str], names: Names, notes: list[str]) -> Json:
    """Rename a measurement's settings, and each of the POIs in its one string."""

    def new_name(poi: str) -> str:
        return new_parameter_name(poi, parameters, names)

    title, old = f"measurement {source['name']!r}", source["config"]["poi"]
    pois = split_pois(old, parameters)
    new = new_name(old) if pois == (old,) else re.sub(r"[^\s,]+", lambda m: new_name(m[0]), old)
    if split_pois(new, [names.get(each, each) for each in parameters]) != tuple(
        map(new_name, pois)
    ):
        raise WorkspaceError(
            f"The POIs of {title}, {old!r}, would read {new!r}, which means other parameters. "
            "Choose names that differ, and have no spaces or commas."
        )
    notes += [
        f"{poi!r} is now the POI of {title}, which named it when no sample had it."
        for poi in pois
        if poi not in parameters and poi in names.values()
    ]
    result = with_settings(
        with_names(source, new_name), _all(source["config"]["parameters"], names)
    )
    return result | {"config": result["config"] | {"poi": new}}


def _presentation(
    document: Json,
    presentation: Presentation,
    asked: Mapping[str, Names],
    new: Callable[[str], str],
) -> Presentation:
    """Rename in a side file too. `new` renames a parameter, or a label such as "stat[2]"."""
    labels = (f"{n}[{i}]" for n, bins in component_bins(document).items() for i in range(len(bins)))
    names = {name: new(name) for name in (*parameter_names(document), *labels)}
    return replace(
        regrouped(presentation, {old: [name] for old, name in names.items()}),
        channels=_rename_keys(presentation.channels, asked["channel"]),
        samples=_rename_keys(presentation.samples, asked["sample"]),
        parameters=_rename_keys(presentation.parameters, names),
    )


def _rename_keys(entries: Mapping[str, _Style], names: Names) -> dict[str, _Style]:
    stay = {key: entry for key, entry in entries.items() if key not in names}
    return stay | {names[key]: entry for key, entry in entries.items() if key in names}
