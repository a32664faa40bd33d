"""The settings of each measurement: those of the modifiers, and then its own."""

from collections.abc import Iterable, Mapping

from histlike.errors import suggestion
from histlike.workspace.build.draft import Draft
from histlike.workspace.build.modifiers import Modifier
from histlike.workspace.build.parts import Measurement
from histlike.workspace.modifiers import TYPES, ModifierType
from histlike.workspace.resolve import start_inside
from histlike.workspace.values import Json


def setters_of(applied: Iterable[tuple[Modifier, list[str]]]) -> dict[str, Modifier]:
    """Return the declaration that gives each parameter its settings, if any does."""
    setters: dict[str, Modifier] = {}
    for modifier, names in applied:
        for name in names if modifier.settings else ():
            if (first := setters.setdefault(name, modifier)).settings != modifier.settings:
                where = f"{first.origin.file}:{first.origin.line}"
                raise modifier.origin.error(f"has other settings than at {where}. Give them once.")
    return setters


def measurement_json(own: Measurement, setters: Mapping[str, Modifier], draft: Draft) -> Json:
    for name in (*own.pois, *own.settings):
        if name not in draft.sizes:
            hint = suggestion(name, draft.sizes) or " Declare it, as with normfactor()."
            raise own.origin.error(f"names the parameter {name!r}, which no sample has.{hint}")

    def entry(name: str) -> Json:
        shared = setters[name].settings if name in setters else None
        settings = {**(shared or {}), **own.settings.get(name, {})}
        settings |= _for_pyhf(settings, TYPES[draft.types[name]], name in own.pois)
        return {"name": name} | {
            key: value * draft.sizes[name] if isinstance(value, list) and len(value) == 1 else value
            for key, value in settings.items()
        }

    entries = [entry(name) for name in {**setters, **own.settings}]
    return {"name": own.origin.name, "config": {"poi": " ".join(own.pois), "parameters": entries}}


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
