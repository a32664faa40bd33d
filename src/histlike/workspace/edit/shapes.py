"""What edits do to parametric shapes, and to the parameters that only shapes read."""

from collections.abc import Callable, Collection, Iterable

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.common import (
    Edit,
    formulas_of,
    list_all,
    parameters_in,
    settings_of,
    with_config,
    with_settings,
)
from histlike.workspace.formula import parse
from histlike.workspace.parameters import split_label
from histlike.workspace.shapes import choices_in, shape_inputs, shapes_in, with_formulas


def _with_shapes(document: Json, change: Callable[[Json, Json], Json]) -> Json:
    """Give each sample that has a shape the one that `change` returns for its channel and it."""

    def changed(channel: Json, sample: Json) -> Json:
        if "shape" not in sample or (shape := change(channel, sample)) == sample["shape"]:
            return sample  # A sample that keeps its identity is not checked again.
        return sample | {"shape": shape}

    channels = [
        each | {"samples": [changed(each, sample) for sample in each["samples"]]}
        for each in document["channels"]
    ]
    return document | {"channels": channels}


def with_renamed_shapes(document: Json, new_name: Callable[[str], str]) -> Json:
    """Return the document with other names, or labels, in the formulas of its shapes."""

    def renamed(channel: Json, sample: Json) -> Json:
        def rename(text: str) -> str:
            own = channel["observable"]["name"]
            new = parse(text).renamed(lambda name: name if name == own else new_name(name))
            return text if new == parse(text).text else new

        return with_formulas(sample["shape"], rename)

    return _with_shapes(document, renamed)


def _with_inputs(measurement: Json, names: Iterable[str]) -> set[str]:
    """Return some names, and all that a measurement's formulas make them depend on."""
    formulas, found, pending = formulas_of(measurement), set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += (split_label(n)[0] for n in formulas[name].names) if name in formulas else ()
    return found


def without_orphans(measurement: Json, before: Json, after: Json, notes: list[str]) -> Json:
    """Drop the settings and formulas that only shapes needed which an edit has removed."""
    read = _with_inputs(measurement, [*shape_inputs(before), *choices_in(before)])
    kept = [*parameters_in(after), *choices_in(after), *measurement["config"]["poi"].split()]
    modifiers = {
        m["name"] for c in before["channels"] for s in c["samples"] for m in s["modifiers"]
    }
    if not (orphans := read - _with_inputs(measurement, kept) - modifiers):
        return measurement
    texts = measurement["config"].get("expressions", {})
    dropped = orphans | {name for name in texts if _with_inputs(measurement, [name]) & orphans}
    if stated := dropped & {*texts, *settings_of(measurement)}:
        notes.append(
            f"Measurement {measurement['name']!r} loses {list_all(stated)}, which only the removed "
            "shapes had."
        )
    result = with_config(
        measurement, "expressions", {n: texts[n] for n in texts if n not in dropped}
    )
    return with_settings(result, (e for n, e in settings_of(result).items() if n not in dropped))


def refuse_lost_inputs(document: Json, lost: Collection[str]) -> None:
    """Refuse to prune a parameter, or a bin of one, that a shape which stays has in a formula."""
    if needed := sorted(shape_inputs(document).keys() & set(lost)):
        raise WorkspaceError(
            f"A shape uses {listing(needed)}, which this would prune. Change that shape first, or "
            "hold the parameter with --fix."
        )


def with_shape_settings(measurement: Json, source: Json, side: Json, notes: list[str]) -> Json:
    """Add what a measurement lacks of the settings that `source` has for the shapes of `side`.

    Unlike a template, a shape and its yield have no defaults to fall back on.
    """
    scaled = (each["name"] for _, sample in shapes_in(side) for each in sample["modifiers"])
    needed = _with_inputs(source, [*shape_inputs(side), *choices_in(side), *scaled])
    own, texts = settings_of(measurement), measurement["config"].get("expressions", {})
    needed -= {*own, *texts}
    entries = {name: entry for name, entry in settings_of(source).items() if name in needed}
    formulas = {n: t for n, t in source["config"].get("expressions", {}).items() if n in needed}
    if not (entries or formulas):
        return measurement
    notes.append(
        f"Measurement {measurement['name']!r} takes {list_all(entries | formulas)} from "
        f"{source['name']!r}, for the samples with shapes."
    )
    result = with_config(measurement, "expressions", texts | formulas)
    return with_settings(result, (own | entries).values())


def replace_shape(
    document: Json, measurement: Json, place: tuple[str, str], shape: Json, settings: list[Json]
) -> Edit:
    """Give the sample at (channel, sample) another shape. Only `measurement` is kept."""
    result = _with_shapes(
        document, lambda c, s: shape if (c["name"], s["name"]) == place else s["shape"]
    )
    kept = without_orphans(measurement, document, result, [])
    changed = with_settings(kept, [*kept["config"]["parameters"], *settings])
    return Edit(result | {"measurements": [changed]}, ())
