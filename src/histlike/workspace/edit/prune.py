"""Removing parts of a workspace, by name or because they are negligible."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, one_or_many
from histlike.workspace.edit.common import (
    Bins,
    Edit,
    by_name,
    component_bins,
    default_notes,
    formulas_of,
    list_all,
    modifiers_of,
    moved_label,
    names_in,
    names_in_formulas,
    parameters_in,
    realign,
    require,
    samples_of,
    settings_of,
    with_config,
    with_modifiers,
    with_settings,
)
from histlike.workspace.edit.shapes import refuse_lost_inputs, with_renamed_shapes, without_orphans
from histlike.workspace.edit.terms import with_renamed_terms, without_terms_of
from histlike.workspace.shapes import shape_inputs
from histlike.workspace.terms import term_inputs
from histlike.workspace.validate.measurements import split_pois

_Asked = Mapping[str, Collection[str]]  # names, by what they name


def prune(
    document: Json, origin: str, asked: Mapping[str, Iterable[str]], below: float | None
) -> Edit:
    """Remove what `asked` lists under "channel", "sample" and so on, then what is negligible."""
    known = names_in(document)
    known["modifier type"] = sorted({each["type"] for each in modifiers_of(document)})
    gone = {noun: dict.fromkeys(one_or_many(asked.get(noun, ()))) for noun in known}
    for noun, names in gone.items():
        require(noun, names, known[noun], origin)

    result = without_terms_of(_without(document, gone), gone["modifier"])
    _refuse_empty(result, origin)
    modifiers = by_name(modifiers_of(document)).keys()
    refuse_lost_inputs(
        result, (modifiers - by_name(modifiers_of(result))) | gone["modifier"].keys()
    )
    only_in_shapes = shape_inputs(document).keys() - modifiers - term_inputs(document).keys()
    notes = list(default_notes(document, result))
    remaining = names_in(result)
    for noun, plural in ("sample", "samples"), ("modifier", "parameters"):
        if lost := set(known[noun]).difference(remaining[noun], gone[noun]):
            notes.append(
                f"These {plural} were only in what is pruned, and go too: {list_all(lost)}."
            )
    notes += _staterror_notes(document, result)
    unwanted = set(gone["modifier"])
    if below is not None:
        result, vanished = _without_negligible(result, below, notes)
        unwanted |= vanished

    old, new, left = component_bins(document), component_bins(result), parameters_in(result)
    for with_labels in with_renamed_terms, with_renamed_shapes:
        result = with_labels(result, lambda label: _kept_label(label, old, new))
    before = set(known["modifier"]) - only_in_shapes

    def is_lost(name: str) -> bool:
        return (name in before and name not in left) or not moved_label(name, old, new)

    measurements = []
    for source in result["measurements"]:
        each = without_orphans(source, document, result, notes)
        each = _prune_formulas(each, is_lost, left, unwanted, notes)
        notes += _settings_notes(each, before, left, unwanted)
        kept = (entry for name, entry in settings_of(each).items() if name not in unwanted)
        measurements.append(realign(with_settings(each, kept), old, new, notes))
    return Edit(result | {"measurements": measurements}, notes)


def _kept_label(label: str, old: Bins, new: Bins) -> str:
    if not (moved := moved_label(label, old, new)):
        raise WorkspaceError(
            f"A term or a shape uses {label!r}, whose bin this would prune. Change that first."
        )
    return moved


def _without(document: Json, gone: _Asked) -> Json:
    def kept(entries: list[Json], noun: str) -> list[Json]:
        return [entry for entry in entries if entry["name"] not in gone[noun]]

    def modifiers(sample: Json) -> list[Json]:
        named = kept(sample["modifiers"], "modifier")
        return [each for each in named if each["type"] not in gone["modifier type"]]

    channels = kept(document["channels"], "channel")
    outline = {
        "channels": [each | {"samples": kept(each["samples"], "sample")} for each in channels],
        "observations": kept(document["observations"], "channel"),
        "measurements": kept(document["measurements"], "measurement"),
    }
    return with_modifiers(document | outline, modifiers)


def _refuse_empty(document: Json, origin: str) -> None:
    for key in "channels", "measurements":
        if not document[key]:
            raise WorkspaceError(f"This would prune all the {key} of {origin}. Keep at least one.")
    if empty := [each["name"] for each in document["channels"] if not each["samples"]]:
        raise WorkspaceError(
            f"This would leave no sample in channel {listing(empty)} of {origin}. "
            "Prune the channel too, or keep one of its samples."
        )


def _staterror_notes(before: Json, after: Json) -> Iterator[str]:
    """Note each staterror whose width changes because some of its samples are pruned."""

    def uses(document: Json) -> set[tuple[str, str, str]]:
        return {
            (modifier["name"], channel, sample["name"])
            for channel, sample in samples_of(document)
            for modifier in sample["modifiers"]
            if modifier["type"] in ("staterror", "additive_staterror")
        }

    kept = uses(after)
    shared = {use[:2] for use in uses(before) - kept} & {use[:2] for use in kept}
    if names := {name for name, _ in shared}:
        yield (
            f"The staterror widths of {listing(sorted(names))} now come from fewer samples, "
            "except where a measurement sets 'sigmas'."
        )


def _settings_notes(
    measurement: Json, before: Collection[str], after: Collection[str], unwanted: set[str]
) -> Iterator[str]:
    title, settings = f"Measurement {measurement['name']!r}", settings_of(measurement).keys()
    lost = {name for name in before if name not in after}
    if dropped := settings & unwanted:
        yield f"{title} loses its settings for {list_all(dropped)}."
    if dangling := (settings & lost) - unwanted:
        yield f"{title} keeps settings for {list_all(dangling)}, which no sample has any more."
    for poi in split_pois(measurement["config"]["poi"], before):
        if poi in lost:
            yield f"{title} still names the POI {poi!r}, which no sample has any more."


def _without_negligible(document: Json, below: float, notes: list[str]) -> tuple[Json, set[str]]:
    """Return the document without its small variations, and the parameters that vanish."""
    if not 0 <= below < 1:
        raise WorkspaceError(
            f"The threshold for pruning is {below:g}. Give a fraction, such as 0.01 for 1%."
        )
    before = [each["name"] for each in modifiers_of(document)]
    pois = {
        poi
        for each in document["measurements"]
        for poi in split_pois(each["config"]["poi"], before)
    }
    pois |= names_in_formulas(*document["measurements"]).keys() | term_inputs(document)
    pois |= shape_inputs(document).keys()
    result = with_modifiers(
        document,
        lambda sample: [
            each
            for each in sample["modifiers"]
            if each["name"] in pois or not _is_negligible(each, sample["data"], below)
        ],
    )
    after = [each["name"] for each in modifiers_of(result)]
    notes.append(
        f"Dropped {len(before) - len(after)} of {counted(len(before), 'modifier')}: each normsys "
        f"and histosys that changes no bin of its sample by {100 * below:g}% or more."
    )
    if vanished := set(before).difference(after):
        notes.append(f"These parameters are negligible everywhere, and go: {list_all(vanished)}.")
    return result, vanished


def _is_negligible(modifier: Json, nominal: list[float], below: float) -> bool:
    data = modifier["data"]
    if modifier["type"] == "normsys":
        varied, nominal = [data["hi"], data["lo"]], [1, 1]
    elif modifier["type"] == "histosys" and len(data["hi_data"]) == len(nominal):
        varied, nominal = data["hi_data"] + data["lo_data"], nominal * 2
    else:
        return False
    # In binary, 1.005 − 1 falls just short of 0.005.
    limit = below * (1 - 1e-9)
    return all(abs(v - y) <= limit * abs(y) for v, y in zip(varied, nominal, strict=True))


def _prune_formulas(
    measurement: Json,
    is_lost: Callable[[str], bool],
    modifiers: Collection[str],
    unwanted: Collection[str],
    notes: list[str],
) -> Json:
    """Drop formulas that have lost an input or are unused, with the settings of their inputs."""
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
    notes.append(f"{title} loses its formulas for {list_all(dropped)}.")
    texts: Mapping[str, str] = measurement["config"]["expressions"]
    kept = {name: text for name, text in texts.items() if name not in dropped}
    result = with_config(measurement, "expressions", kept)
    unused = names_in_formulas(measurement).keys() - names_in_formulas(result).keys() - {*modifiers}
    return with_settings(result, (e for n, e in settings_of(result).items() if n not in unused))
