"""The settings of each measurement: those of the modifiers, and then its own."""

from collections.abc import Iterable, Mapping

from histlike._util.errors import suggestion
from histlike._util.values import Json
from histlike.workspace.build.draft import Draft
from histlike.workspace.build.modifiers import Modifier
from histlike.workspace.build.parts import Measurement, NewParameter
from histlike.workspace.edit.formulas import names_in_formulas
from histlike.workspace.modifiers import TYPES, ModifierType
from histlike.workspace.parameters import matching, split_label
from histlike.workspace.validate.resolve import start_inside


def setters_of(applied: Iterable[tuple[Modifier, list[str]]]) -> dict[str, Modifier]:
    """Return the declaration that gives each parameter its settings, if any does."""
    setters: dict[str, Modifier] = {}
    for modifier, names in applied:
        for name in names if modifier.settings else ():
            if (first := setters.setdefault(name, modifier)).settings != modifier.settings:
                where = f"{first.origin.file}:{first.origin.line}"
                raise modifier.origin.error(f"has other settings than at {where}. Give them once.")
    return setters


def measurement_json(
    own: Measurement, setters: Mapping[str, Modifier], new: Mapping[str, NewParameter], draft: Draft
) -> Json:
    config = {"poi": " ".join(own.pois), "parameters": [], **own.extensions}
    in_formulas = names_in_formulas({"config": config}) if _are_texts(config) else {}
    new = {name: each for name, each in new.items() if name in in_formulas}
    sizes = dict.fromkeys(in_formulas, 1) | draft.sizes
    for name in (*own.pois, *own.settings):
        if name not in sizes and (name in own.settings or split_label(name)[0] not in sizes):
            hint = suggestion(name, sizes) or " Declare it, as with normfactor()."
            raise own.origin.error(f"names the parameter {name!r}, which no sample has.{hint}")

    constraints: dict[str, str] = {}
    for pattern, word in own.constraints.items():
        if not (matches := matching([pattern], sizes)):
            complaint = f"has a constraint for {pattern!r}, which matches no parameter."
            raise own.origin.error(complaint + suggestion(pattern, sizes))
        constraints |= dict.fromkeys(matches, word)
    declarations: dict[str, Modifier | NewParameter] = {**setters, **new}

    def entry(name: str) -> Json:
        shared = declarations[name].settings if name in declarations else None
        settings = {**(shared or {}), **own.settings.get(name, {})}
        if name in draft.types:
            settings |= _for_pyhf(settings, TYPES[draft.types[name]], name in own.pois)
        if name in constraints:
            settings["constraint"] = constraints[name]
            if constraints[name] == "none":
                settings = {k: v for k, v in settings.items() if k not in ("auxdata", "sigmas")}
        return {"name": name} | {
            key: value * sizes[name] if isinstance(value, list) and len(value) == 1 else value
            for key, value in settings.items()
        }

    entries = [entry(name) for name in {**declarations, **own.settings, **constraints}]
    return {"name": own.origin.name, "config": config | {"parameters": entries}}


def _are_texts(config: Json) -> bool:
    """Anything else is left for the schema to report."""
    texts = config.get("expressions", {})
    return type(texts) is dict and all(type(x) is str for pair in texts.items() for x in pair)


def _for_pyhf(settings: Json, kind: ModifierType, is_poi: bool) -> Json:
    """Return what pyhf needs besides: it fits nothing whose start is outside its bounds."""
    lower, upper = settings.get("bounds", [kind.bounds])[0]
    inits, fixed = settings.get("inits", [kind.init]), "fixed" in settings
    if lower <= min(inits) and max(inits) <= upper:
        return {}
    if "inits" not in settings and not fixed:
        return {"inits": [start_inside(kind.init, lower, upper)]}
    if "bounds" not in settings and fixed:
        return {"bounds": [[min(lower, *inits), max(upper, *inits)]]}
    if "bounds" not in settings and is_poi and max(inits) > upper:
        return {"bounds": [[lower, upper * max(inits)]]}
    return {}  # The settings contradict each other, as the checks will say.
