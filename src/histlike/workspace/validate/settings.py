"""The checks of a measurement's settings against the parameters that exist."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import inf

from histlike._util.errors import listing, suggestion
from histlike._util.values import Json, JsonPath, counted, describe, is_finite, length, member
from histlike.workspace.formula import Formula
from histlike.workspace.modifiers import TYPES, Constraint, ModifierType
from histlike.workspace.parameters import Parameter, is_label
from histlike.workspace.validate.expressions import check_expressions, expression_warnings
from histlike.workspace.validate.faults import Fault, indices_by_name, within

_LIST_SETTINGS = ("inits", "bounds", "auxdata", "sigmas", "factors")
_MAX_SUGGESTIONS = 6  # each one compares a name with every parameter's


@dataclass(frozen=True, slots=True, eq=False)
class CheckedMeasurement:
    name: str
    pois: tuple[str, ...]
    settings: dict[str, Json]  # the entries for parameters that exist, by name
    absent: dict[str, JsonPath]  # the other entries
    faults: list[Fault]
    parameters: Mapping[str, Parameter]  # those of the modifiers, and any that formulas add
    formulas: Mapping[str, Formula]
    interpolation: Json


def check_measurement(
    source: Json, index: int, modifiers: Mapping[str, Parameter], extended: bool
) -> CheckedMeasurement:
    """Check the measurement at `index` in a document that has these `modifiers`."""
    faults: list[Fault] = []
    place = ("measurements", index, "config")
    config = member(source, "config")
    formulas, parameters = check_expressions(config, modifiers, faults)
    faults = within(place, faults)
    pois = split_pois(member(config, "poi"), parameters)
    if extended:
        pois = tuple(dict.fromkeys(each for poi in pois for each in _components(poi, parameters)))
    for poi in pois:
        if poi in parameters and (size := len(parameters[poi].components)) > 1:
            complaint = (
                f"names {poi!r} as its POI, a {parameters[poi].types[0]} with {size} components. "
                "Choose a parameter that has one, such as a normfactor, or set the version to "
                '"histlike-1" to make each component a POI.'
            )
            faults.append(Fault((*place, "poi"), complaint))

    settings: dict[str, Json] = {}
    absent: dict[str, JsonPath] = {}
    for name, position in indices_by_name(
        config, "parameters", place, "Merge the two.", faults
    ).items():
        entry_place = (*place, "parameters", position)
        entry = config["parameters"][position]
        if name in formulas:
            faults += within(entry_place, _derived_faults(entry))
            settings[name] = entry
        elif name in parameters:
            settings[name], each = entry, parameters[name]
            open_ended = name in pois or f"{name}[0]" in pois or not each.is_modifier
            faults += within(entry_place, _entry_faults(entry, each, open_ended))
        else:
            absent[name] = entry_place
    if _has_lumi(parameters) and "lumi" not in settings:
        complaint = (
            "has no settings for the lumi modifier, which has no defaults. Add an entry such as "
            '{"name": "lumi", "auxdata": [1], "sigmas": [0.02], "inits": [1], '
            '"bounds": [[0.9, 1.1]]} to its parameters.'
        )
        faults.append(Fault(place, complaint))
    name, codes = member(source, "name"), member(config, "interpolation") or {}
    return CheckedMeasurement(name, pois, settings, absent, faults, parameters, formulas, codes)


def _components(poi: str, parameters: Mapping[str, Parameter]) -> list[str]:
    if poi not in parameters or not parameters[poi].first_in_channel:
        return [poi]
    return [f"{poi}[{index}]" for index in range(len(parameters[poi].components))]


def _derived_faults(entry: Json) -> Iterator[Fault]:
    """A start and bounds may stay, as published files have them, though they have no effect."""
    for key in entry:
        if key not in ("name", "inits", "bounds") and entry[key] not in (False, "none"):
            complaint = (
                f"sets {key!r}, but a formula gives its value. "
                "Remove the setting, or move it to a parameter of that formula."
            )
            yield Fault((key,), complaint)


def _has_lumi(parameters: Mapping[str, Parameter]) -> bool:
    """Tell whether there is a lumi modifier: the one type with a set name and no defaults."""
    return "lumi" in parameters and parameters["lumi"].types == ("lumi",)


def split_pois(poi: Json, parameters: Collection[str]) -> tuple[str, ...]:
    if type(poi) is not str:
        return ()
    return (poi,) if poi in parameters else tuple(dict.fromkeys(re.findall(r"[^\s,]+", poi)))


def _entry_faults(entry: Json, parameter: Parameter, open_ended: bool) -> Iterator[Fault]:
    word, size = entry.get("constraint"), len(parameter.components)
    kind = TYPES[parameter.types[0]].constrained_by(word)
    noun = kind.name if parameter.is_modifier else "new parameter"
    if word in kind.constraints:
        noun += f" with the constraint {word!r}"
    elif word == "poisson":
        complaint = f"cannot have a Poisson constraint. A {noun} takes {listing(kind.constraints)}."
        yield Fault(("constraint",), complaint)
    for key in kind.required_settings:
        if key not in entry:
            required = listing(kind.required_settings)
            yield Fault((), f"has no {key!r}. A {noun} has no defaults: give {required}.")

    usable = {}
    for key in _LIST_SETTINGS:
        if key not in entry:
            continue
        if key not in kind.settings:
            takes = f"Remove it: a {noun} takes {listing(kind.settings)}."
            yield Fault((key,), f"sets {key!r}, which does not apply to its type. {takes}")
        elif length(entry[key]) == size:
            usable[key] = entry[key]
        elif length(entry[key]) and size:
            yield Fault(
                (key,),
                f"has {counted(len(entry[key]), 'value')} in {key}, but that {kind.name} has "
                f"{counted(size, 'component')}. Give one for each.",
            )

    if kind.constraint is Constraint.POISSON:
        for index, count in enumerate(usable.get("auxdata", ())):
            if is_finite(count) and count < 0:
                complaint = f"has {count} as the count of a Poisson constraint. Give 0 or more."
                yield Fault(("auxdata", index), complaint)
    if "bounds" in usable:
        yield from _bounds_faults(entry, usable["bounds"], usable.get("inits"), kind)
    elif "inits" in usable and "bounds" not in entry and entry.get("fixed") is not True:
        yield from _default_bounds_faults(usable["inits"], kind, open_ended)


def _bounds_faults(entry: Json, bounds: Json, inits: Json, kind: ModifierType) -> Iterator[Fault]:
    held_at_default = entry.get("fixed") is True and "inits" not in entry
    for index, pair in enumerate(bounds):
        if length(pair) != 2 or not (is_finite(pair[0]) and is_finite(pair[1])):
            continue
        lower, upper = pair
        if lower > upper:
            yield Fault(("bounds", index), f"has the bounds {pair}. Give the lower one first.")
        elif inits and is_finite(inits[index]) and not lower <= inits[index] <= upper:
            complaint = (
                f"starts at {describe(inits[index])}, outside its bounds {pair}. "
                "Move the start, or widen the bounds."
            )
            yield Fault(("inits", index), complaint)
        elif held_at_default and not lower <= kind.init <= upper:
            complaint = (
                f"is fixed at the default {kind.init:g}, outside its bounds {pair}. "
                "Give its value in 'inits'."
            )
            yield Fault(("bounds", index), complaint)


def _default_bounds_faults(inits: Json, kind: ModifierType, open_ended: bool) -> Iterator[Fault]:
    lower, upper = kind.bounds[0], inf if open_ended else kind.bounds[1]
    for index, init in enumerate(inits):
        if is_finite(init) and not lower <= init <= upper:
            complaint = (
                f"starts at {describe(init)}, outside the default bounds [{lower:g}, {upper:g}] "
                f"of a {kind.name}. Give 'bounds' that hold the start."
            )
            yield Fault(("inits", index), complaint)


def absent_faults(measurement: CheckedMeasurement, parameters: Collection[str]) -> Iterator[Fault]:
    """Yield the faults that settings for absent parameters are to a strict check."""
    for count, (name, place) in enumerate(measurement.absent.items()):
        hint = suggestion(name, parameters) if count < _MAX_SUGGESTIONS else ""
        yield Fault(place, f"matches no modifier.{hint} Correct the name, or remove the entry.")


def poi_advice(poi: str, parameters: Mapping[str, Parameter]) -> str:
    """Return what to do about a POI that is not among the parameters."""
    free = [name for name, each in parameters.items() if each.types == ("normfactor",)]
    # Background factors have names like the signal's, so only a very near one is offered.
    by_lower_case = {name.lower(): name for name in parameters}
    if near := difflib.get_close_matches(poi.lower(), by_lower_case, n=1, cutoff=0.8):
        choice = f"Did you mean {by_lower_case[near[0]]!r}? "
    else:
        choice = f"The normfactors are {listing(free)}. " if free else ""
    return f"{choice}If this is a background-only workspace, apply a signal patch."


def measurement_warnings(measurement: CheckedMeasurement) -> Iterator[str]:
    """Yield what is legal in a measurement, but may not be what its author meant."""
    title, parameters = f"Measurement {measurement.name!r}", measurement.parameters
    if measurement.formulas:
        yield from expression_warnings(title, measurement.formulas, parameters)
    if bounded := [n for n in measurement.formulas if "bounds" in measurement.settings.get(n, ())]:
        yield f"{title} has bounds for {listing(bounded)}, which do not apply to a formula."
    if not measurement.pois:
        yield f"{title} names no POI, so it can be fitted but not tested."
    missing_pois = [poi for poi in measurement.pois if not is_label(poi, parameters)]
    for poi in missing_pois[:_MAX_SUGGESTIONS]:
        yield f"{title} names the POI {poi!r}, which no sample has. {poi_advice(poi, parameters)}"
    if ignored := [name for name in measurement.absent if name not in missing_pois]:
        # A parameter that has settings of its own is not the one that was meant.
        unset = [name for name in parameters if name not in measurement.settings]
        hints = dict.fromkeys(suggestion(name, unset) for name in ignored[:_MAX_SUGGESTIONS])
        yield (
            f"{title} has settings for {listing(ignored)}, which no sample has, "
            f"so they are ignored.{''.join(hints)}"
        )
    lumi = measurement.settings["lumi"] if _has_lumi(parameters) else {}
    if "auxdata" in lumi and "sigmas" not in lumi:
        yield f"{title} gives 'lumi' no 'sigmas', so its uncertainty is ±1, as in pyhf."
