"""Giving new names, all at once, without changing the likelihood."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.formulas import names_in_formulas, with_moved_labels, with_names
from histlike.workspace.edit.parts import (
    Edit,
    bins_of,
    by_name,
    modifiers_of,
    names_in,
    realigned,
    renamed,
    require,
    settings_of,
    with_modifiers,
    with_settings,
)
from histlike.workspace.validate.settings import split_pois

Names = Mapping[str, str]  # old → new


def rename(document: Json, origin: str, asked: Mapping[str, Names]) -> Edit:
    """Apply the names that `asked` has under "channel", "sample", "modifier" and "measurement"."""
    known = names_in(document)
    known["modifier"] = dict.fromkeys(known["modifier"]) | names_in_formulas(
        *document["measurements"]
    )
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
        for name, bins in bins_of(document).items()
    }
    new = bins_of(result)
    measurements = (
        _measurement(each, known["modifier"], modifiers, notes)
        for each in _all(document["measurements"], asked["measurement"])
    )
    result["measurements"] = [
        realigned(with_moved_labels(each, old, new), old, new, notes) for each in measurements
    ]
    return Edit(result, notes)


def new_parameter_name(old: str, parameters: Collection[str], names: Names) -> str:
    """Rename a parameter, or one of its components, such as "gamma[2]"."""
    stem = old if old in parameters else re.sub(r"\[\d+\]$", "", old)
    return names.get(stem, stem) + old[len(stem) :]


def _all(entries: Iterable[Json], names: Names) -> list[Json]:
    return [renamed(entry, names) for entry in entries]


def _collisions(existing: Iterable[str], names: Names) -> list[tuple[str, list[str]]]:
    """Return each name that several would end up with, and those several."""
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
