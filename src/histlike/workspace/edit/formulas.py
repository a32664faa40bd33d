"""Keeping a measurement's formulas true to an edit."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.parts import Bins, in_full, settings_of, with_config, with_settings
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.parameters import split_label


def formulas_of(measurement: Json) -> dict[str, Formula]:
    """Return the formulas that can be read. A measurement with others is unusable anyway."""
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


def with_moved_labels(measurement: Json, old: Bins, new: Bins) -> Json:
    """Keep each component that a formula or the POI names with its bin."""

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


def pruned_formulas(
    measurement: Json,
    is_lost: Callable[[str], bool],
    modifiers: Collection[str],
    unwanted: Collection[str],
    notes: list[str],
) -> Json:
    """Drop the formulas that have lost an input or their use, and what only those used."""
    formulas, title = formulas_of(measurement), f"Measurement {measurement['name']!r}"
    broken: set[str] = set()
    while more := {
        name
        for name, formula in formulas.items()
        if name not in broken
        and any(n in broken or (n not in formulas and is_lost(n)) for n in formula.names)
    }:
        broken |= more
    if needed := sorted(broken.intersection(modifiers)):
        raise WorkspaceError(
            f"{title} has a formula for {listing(needed)} that uses a parameter which this would "
            "prune. Change the formula first, or prune that normfactor too."
        )
    used = {n for name, each in formulas.items() if name not in broken for n in each.names}
    if not (dropped := broken | (formulas.keys() & unwanted) - used):
        return measurement
    notes.append(f"{title} loses its formulas for {in_full(dropped)}.")
    texts: Mapping[str, str] = measurement["config"]["expressions"]
    kept = {name: text for name, text in texts.items() if name not in dropped}
    result = with_config(measurement, "expressions", kept)
    unused = names_in_formulas(measurement).keys() - names_in_formulas(result).keys() - {*modifiers}
    return with_settings(result, (e for n, e in settings_of(result).items() if n not in unused))
