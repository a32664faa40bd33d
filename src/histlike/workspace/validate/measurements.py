"""Validating a measurement: its POIs and its parameters' settings."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import inf

from histlike._util.errors import listing, suggestion
from histlike._util.values import (
    Json,
    JsonPath,
    counted,
    describe,
    is_finite,
    length,
    member,
    named,
)
from histlike._util.warnings import CodedWarning
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.modifiers import CONSTRAINTS, TYPES, Constraint, ModifierType
from histlike.workspace.parameters import Parameter, is_label
from histlike.workspace.validate.faults import Fault, indices_by_name, within
from histlike.workspace.validate.formulas import (
    MAX_SUGGESTIONS,
    check_formulas,
    with_shape_parameters,
)
from histlike.workspace.validate.shapes import ShapeFormulas, choice_faults

_LIST_SETTINGS = ("inits", "bounds", "auxdata", "sigmas", "sigmas_below", "factors")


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
    entries: Mapping[str, Json]  # those of `settings` and of `absent`


def check_measurement(
    source: Json,
    index: int,
    modifiers: Mapping[str, Parameter],
    extended: bool,
    shapes: ShapeFormulas,
) -> CheckedMeasurement:
    """Check the measurement at `index` in a document that has these `modifiers`."""
    faults: list[Fault] = []
    path = ("measurements", index, "config")
    config = member(source, "config")
    formulas, parameters = check_formulas(config, modifiers, faults)
    faults = within(path, faults)
    if shapes.observables:
        parameters = with_shape_parameters(config, parameters, shapes, faults)
    pois = split_pois(member(config, "poi"), parameters)
    if extended:
        pois = tuple(dict.fromkeys(each for poi in pois for each in _components(poi, parameters)))
    for poi in pois:
        if poi in parameters and parameters[poi].choices:
            message = f"names {poi!r} as its POI, which is a discrete choice. Choose another."
            faults.append(Fault((*path, "poi"), message))
        if poi in parameters and (size := len(parameters[poi].components)) > 1:
            message = (
                f"names {poi!r} as its POI, a {parameters[poi].types[0]} with {size} components. "
                "Choose a parameter that has one, such as a normfactor, or set the version to "
                '"histlike-1" to make each component a POI.'
            )
            faults.append(Fault((*path, "poi"), message))

    settings: dict[str, Json] = {}
    absent: dict[str, JsonPath] = {}
    for name, position in indices_by_name(
        config, "parameters", path, "Merge the two.", faults
    ).items():
        entry_path = (*path, "parameters", position)
        entry = config["parameters"][position]
        if name in formulas:
            faults += within(entry_path, _derived_faults(entry))
            settings[name] = entry
        elif name in parameters:
            settings[name], each = entry, parameters[name]
            open_ended = name in pois or f"{name}[0]" in pois or not each.is_modifier
            own = list(choice_faults(entry, each.choices)) if each.choices else []
            faults += within(entry_path, own or _entry_faults(entry, each, open_ended))
        else:
            absent[name] = entry_path
    if _has_lumi(parameters) and "lumi" not in settings:
        message = (
            "has no settings for the lumi modifier, which has no defaults. Add an entry such as "
            '{"name": "lumi", "auxdata": [1], "sigmas": [0.02], "inits": [1], '
            '"bounds": [[0.9, 1.1]]} to its parameters.'
        )
        faults.append(Fault(path, message))
    name, codes = member(source, "name"), member(config, "interpolation") or {}
    entries = {key: entry for _, key, entry in named(config, "parameters")}
    return CheckedMeasurement(
        name, pois, settings, absent, faults, parameters, formulas, codes, entries
    )


def _components(poi: str, parameters: Mapping[str, Parameter]) -> list[str]:
    if poi not in parameters or not parameters[poi].first_in_channel:
        return [poi]
    return [f"{poi}[{index}]" for index in range(len(parameters[poi].components))]


def _derived_faults(entry: Json) -> Iterator[Fault]:
    """Yield faults for the settings of a formula. Published files have "inits" and "bounds" too."""
    for key in entry:
        if key not in ("name", "inits", "bounds") and entry[key] not in (False, "none"):
            message = (
                f"sets {key!r}, but a formula gives its value. "
                "Remove the setting, or move it to a parameter of that formula."
            )
            yield Fault((key,), message)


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
    elif word in tuple(CONSTRAINTS):
        wanted = "go without a" if word == "none" else f"have a {word.title()}"
        message = f"cannot {wanted} constraint. A {noun} takes {listing(kind.constraints)}."
        yield Fault(("constraint",), message)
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
            if word is None and key in kind.constrained_by("gaussian").settings:
                takes += ' For a constraint, add "constraint": "gaussian" in "histlike-1".'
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
                message = f"has {count} as the count of a Poisson constraint. Give 0 or more."
                yield Fault(("auxdata", index), message)
    if "bounds" in usable:
        yield from _bounds_faults(entry, usable["bounds"], usable.get("inits"), kind)
    elif "inits" in usable and "bounds" not in entry and entry.get("fixed") is not True:
        yield from _default_bounds_faults(usable["inits"], kind, open_ended)


def closed(bounds: Json) -> tuple[float, float]:
    """Return a pair of bounds with infinity for each open end, which is null."""
    lower, upper = bounds
    return -inf if lower is None else lower, inf if upper is None else upper


def _bounds_faults(entry: Json, bounds: Json, inits: Json, kind: ModifierType) -> Iterator[Fault]:
    starts_at_count = kind.name == "poisson_staterror"
    held_at_default = entry.get("fixed") is True and "inits" not in entry and not starts_at_count
    for index, pair in enumerate(bounds):
        if length(pair) != 2 or not all(end is None or is_finite(end) for end in pair):
            continue
        lower, upper = closed(pair)
        if lower > upper:
            yield Fault(("bounds", index), f"has the bounds {pair}. Give the lower one first.")
        elif inits and is_finite(inits[index]) and not lower <= inits[index] <= upper:
            message = (
                f"starts at {describe(inits[index])}, outside its bounds {pair}. "
                "Move the start, or widen the bounds."
            )
            yield Fault(("inits", index), message)
        elif held_at_default and not lower <= kind.init <= upper:
            message = (
                f"is fixed at the default {kind.init:g}, outside its bounds {pair}. "
                "Give its value in 'inits'."
            )
            yield Fault(("bounds", index), message)


def _default_bounds_faults(inits: Json, kind: ModifierType, open_ended: bool) -> Iterator[Fault]:
    lower, upper = kind.bounds[0], inf if open_ended else kind.bounds[1]
    for index, init in enumerate(inits):
        if is_finite(init) and not lower <= init <= upper:
            message = (
                f"starts at {describe(init)}, outside the default bounds [{lower:g}, {upper:g}] "
                f"of a {kind.name}. Give 'bounds' that hold the start."
            )
            yield Fault(("inits", index), message)


def absent_faults(measurement: CheckedMeasurement, parameters: Collection[str]) -> Iterator[Fault]:
    """Yield a fault for each setting of an absent parameter, for a strict check."""
    for count, (name, path) in enumerate(measurement.absent.items()):
        hint = suggestion(name, parameters) if count < MAX_SUGGESTIONS else ""
        yield Fault(path, f"matches no modifier.{hint} Correct the name, or remove the entry.")


def poi_advice(poi: str, parameters: Mapping[str, Parameter]) -> str:
    """Return the advice for a message about a POI that is not among the parameters."""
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
        yield from formula_warnings(title, measurement.formulas, parameters)
    if bounded := [n for n in measurement.formulas if "bounds" in measurement.settings.get(n, ())]:
        yield CodedWarning(
            f"{title} has bounds for {listing(bounded)}, which do not apply to a formula.",
            "bounds-on-formula",
            bounded,
        )
    if not measurement.pois:
        yield CodedWarning(f"{title} names no POI, so it can be fitted but not tested.", "no-poi")
    missing_pois = [poi for poi in measurement.pois if not is_label(poi, parameters)]
    for poi in missing_pois[:MAX_SUGGESTIONS]:
        yield CodedWarning(
            f"{title} names the POI {poi!r}, which no sample has. {poi_advice(poi, parameters)}",
            "missing-poi",
            [poi],
        )
    if ignored := [name for name in measurement.absent if name not in missing_pois]:
        # A parameter that has settings of its own is not the one that was meant.
        unset = [name for name in parameters if name not in measurement.settings]
        hints = dict.fromkeys(suggestion(name, unset) for name in ignored[:MAX_SUGGESTIONS])
        yield CodedWarning(
            f"{title} has settings for {listing(ignored)}, which no sample has, "
            f"so they are ignored.{''.join(hints)}",
            "ignored-settings",
            ignored,
        )
    lumi = measurement.settings["lumi"] if _has_lumi(parameters) else {}
    if "auxdata" in lumi and "sigmas" not in lumi:
        yield CodedWarning(
            f"{title} gives 'lumi' no 'sigmas', so its uncertainty is ±1, as in pyhf.",
            "lumi-without-sigmas",
        )


def active_formulas(
    formulas: Mapping[str, Formula], parameters: Mapping[str, Parameter]
) -> set[str]:
    """Return the names that some yield depends on through a formula, the formulas' own included."""
    roots = {n for n in formulas if parameters[n].is_modifier or parameters[n].in_shape}
    return inputs_of(formulas, roots)


def formula_warnings(
    title: str, formulas: Mapping[str, Formula], parameters: Mapping[str, Parameter]
) -> Iterator[str]:
    """Warn of formulas that change no yield and look like a misspelt normfactor."""
    acts = active_formulas(formulas, parameters) | {
        name for name, each in parameters.items() if each.in_shape or each.choices
    }
    idle = [name for name, each in parameters.items() if not (each.is_modifier or name in acts)]
    factors = [n for n, each in parameters.items() if each.is_modifier and n not in formulas]
    if loose := [name for name in idle if name not in formulas]:
        users = [name for name in idle if name in formulas and set(formulas[name].names) & {*loose}]
        hints = dict.fromkeys(suggestion(name, factors) for name in users[:MAX_SUGGESTIONS])
        yield CodedWarning(
            f"{title} has the new parameters {listing(loose)}, on which no yield depends, "
            f"because no sample has the normfactor {listing(users)}.{''.join(hints)}",
            "unused-parameters",
            loose,
        )
        return
    by_letters = {_letters(name): name for name in factors}
    for name in idle:
        if (twin := by_letters.get(_letters(name))) and twin not in formulas[name].names:
            yield CodedWarning(
                f"{title} has a formula for {name!r}, which no sample has. Did you mean {twin!r}?",
                "unused-formula",
                [name],
            )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
