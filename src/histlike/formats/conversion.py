"""Converting between file formats. The output is read back and compared before it is written."""

import copy
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, check_choice, listing
from histlike._util.files import (
    FilePath,
    decompressed,
    encoded_for,
    expanded,
    refuse_overwriting,
    write_together,
)
from histlike._util.result import Result
from histlike.formats.combine.export import effect_of, read_back
from histlike.formats.combine.histfactory import as_histfactory, is_from_card
from histlike.formats.combine.writer import write_card
from histlike.formats.equivalence import POINTS, Equivalence, compare_likelihoods
from histlike.formats.hs3.dialect import UNBOUNDED, can_be_negative
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.reader import Imported, read_hs3
from histlike.formats.hs3.writer import Exported, write_hs3
from histlike.formats.terms import as_samples
from histlike.formats.xml.reader import Mounts, load_xml, read_xml
from histlike.formats.xml.writer import Layout, write_xml
from histlike.infer.measure.comparison import Comparison
from histlike.model.model import Model, new_model
from histlike.workspace.datacards import CARD_NAME
from histlike.workspace.document import Source, Workspace, without_validation_regions
from histlike.workspace.files import is_xml, output_files
from histlike.workspace.parameters import Measurement
from histlike.workspace.patches import PatchSource
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel, refuse_shapes
from histlike.workspace.validate.schema import NOT_FOR_PYHF, PLAIN, extensions, with_version

Format = Literal["json", "pyhf", "hs3", "xml", "datacard"]
Program = Literal["ROOT", "pyhf", "Combine"]

_CAUSES = {
    "ROOT": 'ROOT clips a sample that has a histosys at 0, even without "clip_samples".',
    "pyhf": 'pyhf has no "clip_samples", so it lets a sample that has a histosys fall below 0.',
}
# How far each α moves from its start, and the words for that.
_ALPHA_RANGES = {
    0.0: "already at the starting values",
    1.0: "with no α more than 1 from its start",
    UNBOUNDED: "only with some α more than 1 from its start",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConversionResult(Result):
    """The files that a conversion wrote, and how their likelihood differs from the source's."""

    format: Format
    files: tuple[str, ...]
    points: int  # at which the likelihoods were compared, for each measurement; 0 with `effect`
    largest_change: float  # of −2 ln L, once a constant is taken off; NaN without points
    changes: tuple[str, ...]  # empty unless the conversion was forced, or can only approximate
    clipped: tuple[str, ...]  # the samples that only one of the two models clips at 0
    effect: Comparison | None = None  # the results before and after an approximate conversion

    def _fields(self) -> dict[str, Any]:
        named = self._named("format", "files", "points", "largest_change", "changes", "clipped")
        return named | ({"effect": self.effect._fields()} if self.effect else {})


class Converted(NamedTuple):
    """The output files of a conversion, not yet written, and their comparison with the input."""

    files: Mapping[Path, bytes]
    comparisons: Sequence[Equivalence]
    warnings: Sequence[str]
    changes: Sequence[str] = ()
    clipped: Sequence[str] = ()
    approximations: Sequence[str] = ()  # changes that the format calls for, which need no force
    models: tuple[Model, Model] | None = None  # before and after, if their results are compared


@checked
def convert_file(
    source: Source,
    target: FilePath,
    *,
    to: Format | None = None,
    force: bool = False,
    measurement: str | None = None,
    patches: Iterable[PatchSource] = (),
    basedir: FilePath | None = None,
    mounts: Mounts = (),
) -> ConversionResult:
    """Write a workspace, an HS3 file, HistFactory XML or a datacard in another of those formats.

    - `to`: "json", "pyhf" (JSON without histlike's extensions), "hs3", "xml" or "datacard". By
      default "xml" for NAME.xml, "datacard" for NAME.txt, "hs3" for a name that has hs3 in it, and
      else "json".
    - `force`: write even if the likelihood changes by more than a constant, which is else an error.
    - `measurement`: write only this one.
    - `patches`, `basedir`, `mounts`: as in `load` and `load_xml`.

    Other programs get no validation regions, and a workspace with blinded bins is refused for
    them. From a datacard to pyhf, and to a datacard, the model is approximated without `force`, and
    the result's `effect` compares the fits and the limits.
    """
    path = expanded(target)
    to = to or _format_of(path)
    check_choice("to", to, get_args(Format))
    if path.name in ("", "-") or path.suffix.lower() == ".root":
        raise HistlikeError(f"Cannot write {target}. Name a .json, .hs3.json, .xml or .txt file.")
    if isinstance(source, str | os.PathLike) and is_xml(source):
        source = load_xml(source, basedir=basedir, mounts=mounts)
    workspace = Workspace(source, patches=patches, measurement=measurement)
    earlier = source.warnings if isinstance(source, Workspace) else ()
    if to == "xml":
        layout = Layout(
            PurePath(path.name), PurePath("config"), PurePath("data", f"{path.stem}.root")
        )
        converted = as_xml(workspace, measurement, layout, path.parent)
    elif to == "hs3":
        converted = _as_hs3(workspace, measurement, path)
    elif to == "datacard":
        converted = _as_datacard(workspace, measurement, path)
    elif to == "pyhf" and is_from_card(workspace, workspace.measurement(measurement).name):
        converted = _as_histfactory(workspace, measurement, path)
    else:
        converted = _as_json(workspace, measurement, path, plain=to == "pyhf")
    return commit(
        converted._replace(warnings=[*earlier, *converted.warnings]), workspace, to, force
    )


def _format_of(path: Path) -> Format:
    if is_xml(path) or CARD_NAME.search(path.name):
        return "xml" if is_xml(path) else "datacard"
    return "hs3" if "hs3" in path.name.lower() else "json"


def commit(converted: Converted, source: Workspace, to: Format, force: bool) -> ConversionResult:
    """Write the files, unless that would change the likelihood or replace an input."""
    found = (change for each in converted.comparisons for change in each.changes)
    changes = tuple(dict.fromkeys([*converted.changes, *found]))
    if changes and not force:
        raise HistlikeError(
            "\n  ".join([f"Nothing is written, because as {to} the model would change:", *changes])
            + "\nTo write it all the same, give --force, or force=True."
        )
    refuse_overwriting(source.files, converted.files)
    effect, moved = effect_of(*converted.models, to) if converted.models else (None, None)
    try:
        for folder in {path.parent for path in converted.files} if to == "xml" else ():
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HistlikeError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    write_together(converted.files)
    noted = (warning for each in converted.comparisons for warning in each.warnings)
    warnings = [*source.warnings, *converted.warnings, *noted, moved]
    return ConversionResult(
        format=to,
        files=tuple(map(str, converted.files)),
        points=0 if moved else POINTS,
        largest_change=np.nan if moved else max(c.largest_change for c in converted.comparisons),
        changes=(*converted.approximations, *changes),
        clipped=tuple(converted.clipped),
        effect=effect,
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
    )


def _as_json(workspace: Workspace, measurement: str | None, path: Path, plain: bool) -> Converted:
    workspace, warnings = for_export(workspace, "pyhf") if plain else (workspace, [])
    names, document = _measurement_names(workspace, measurement), workspace.to_json()
    document["measurements"] = [m for m in document["measurements"] if m["name"] in names]
    document = with_version(_without_extensions(document) if plain else document)
    if document["version"] != PLAIN:
        warnings.append(NOT_FOR_PYHF)
    result = Workspace(document)
    labels = {label: label for n in names for label in workspace.measurement(n).parameters.labels}
    comparisons = [
        _compare(workspace, name, result.channels, result.measurement(name), labels)
        for name in names
    ]
    files = output_files(document, workspace.presentation, path)
    if not plain:
        return Converted(files, comparisons, warnings)
    found = find_clipping(workspace, names, "pyhf")
    if found.at_start:
        return Converted(files, comparisons, warnings, found.sentences, found.samples)
    return Converted(files, comparisons, [*warnings, *found.sentences], clipped=found.samples)


def _as_histfactory(workspace: Workspace, measurement: str | None, path: Path) -> Converted:
    """Return the pyhf JSON that is nearest to the model of a datacard."""
    exportable, warnings = for_export(workspace, "pyhf")
    name = _one_measurement(exportable, measurement, warnings)
    document, (changes, losses) = as_histfactory(exportable, name)
    near = Workspace(with_version(document), side_file=exportable.presentation)
    converted = _as_json(near, name, path, plain=True)
    written = Workspace(json.loads(decompressed(converted.files[path], path.name)))
    return converted._replace(
        warnings=[*warnings, *converted.warnings],
        changes=[*losses, *converted.changes],
        approximations=changes,
        models=(exportable.model(name), written.model()),
    )


def _as_datacard(workspace: Workspace, measurement: str | None, path: Path) -> Converted:
    exportable, warnings = for_export(workspace, "Combine")
    name = _one_measurement(exportable, measurement, warnings)
    shapes_file = re.sub(r"[^\w.-]", "_", CARD_NAME.sub("", path.name)) + ".shapes.root"
    card, before = write_card(exportable, name, shapes_file), exportable.model(name)
    files = {path: encoded_for(path, card.text)}
    files |= {path.with_name(shapes_file): card.histograms} if card.histograms else {}
    changes, losses = card.approximation
    models = before, read_back(card, shapes_file, before.parameters).model()
    return Converted(files, [], warnings + card.warnings, losses, (), changes, models)


def _one_measurement(workspace: Workspace, measurement: str | None, warnings: list[str]) -> str:
    """Return the measurement for a format that holds one, and add a warning if others are lost."""
    name, *others = _measurement_names(workspace, measurement)
    if others:
        warnings.append(f"Only {name!r} is written, not {listing(others)}. --measurement chooses.")
    return name


def _without_extensions(original: Any) -> Any:
    """Return a copy of the document without the keys that pyhf does not know."""
    document = copy.deepcopy(original)
    for *place, key in extensions(original):
        holder = document
        for step in place:
            holder = holder[step]
        for each in (key, "auxdata", "sigmas", "factors") if key == "constraint" else (key,):
            holder.pop(each, None)
    return document


def _as_hs3(workspace: Workspace, measurement: str | None, path: Path) -> Converted:
    workspace, warnings = for_export(workspace, "ROOT")
    name = _one_measurement(workspace, measurement, warnings)
    exported = write_hs3(workspace, name)
    imported = read_hs3(Node(json.loads(json.dumps(exported.document)), "the HS3 output"))
    found = find_clipping(workspace, [name], "ROOT")
    warnings += found.sentences
    if workspace.measurement(name).histosys == "code0":
        warnings.append("ROOT 6.40 ignores the interpolation code of a histosys, and uses code4p.")
    # HS3 holds the edges itself, so a side file is needed only for anything more.
    presentation = workspace.presentation
    presentation = Presentation() if presentation == imported.presentation else presentation
    files = output_files(exported.document, presentation, path)
    comparison = _read_back(workspace, name, exported, imported, 0)
    return Converted(files, [comparison], warnings, clipped=found.samples)


def as_xml(workspace: Workspace, measurement: str | None, layout: Layout, base: Path) -> Converted:
    workspace, warnings = for_export(workspace, "ROOT")
    refuse_shapes(workspace.channels, "HistFactory's XML")
    names = _measurement_names(workspace, measurement)
    exported = [write_hs3(workspace, names[0])]
    for name in names[1:]:
        try:
            exported.append(write_hs3(workspace, name))
        except HistlikeError as error:
            warnings.append(f"{error} That measurement is left out.")
            names.remove(name)
    files = write_xml([each.document for each in exported], layout)
    imported = read_xml(files[layout.top], "the XML output", lambda path: files[PurePath(path)])
    changes, found = list[str](), find_clipping(workspace, names, "ROOT")
    warnings += found.sentences
    if len(imported.document["measurements"]) < len(names):
        changes.append(
            "The measurements cannot share one set of channels. --measurement picks one."
        )
        del names[1:]
    comparisons = [_read_back(workspace, n, exported[i], imported, i) for i, n in enumerate(names)]
    for each, name in zip(exported, names, strict=False):
        if not each.document["analyses"][0]["parameters_of_interest"]:
            warnings.append(f"Measurement {name!r} has no POI, and hist2workspace needs one.")
        if (codes := workspace.measurement(name)).normsys != "code4" or codes.histosys != "code4p":
            changes.append("XML has no interpolation codes, so they become code4 and code4p.")
    if renamed := exported[0].document["misc"]["histlike"]["names"]:
        warnings.append(
            f"ROOT needs other names for {listing(renamed.values())}: {listing(renamed)}."
        )
    placed = {base / path: data for path, data in files.items()}
    return Converted(placed, comparisons, warnings, changes, found.samples)


def _measurement_names(workspace: Workspace, measurement: str | None) -> list[str]:
    return (
        [workspace.measurement(measurement).name] if measurement else [*workspace.measurement_names]
    )


def _compare(
    workspace: Workspace,
    name: str,
    channels: Sequence[Channel],
    after: Measurement,
    labels: Mapping[str, str],
) -> Equivalence:
    """Compare with converted channels, in the same order. `find_clipping` checks `clip_samples`."""
    alike = [
        replace(theirs, clip_samples=ours.clip_samples)
        for ours, theirs in zip(workspace.channels, channels, strict=True)
    ]
    before = new_model(workspace.channels, workspace.measurement(name))
    return compare_likelihoods(before, new_model(alike, replace(after, warnings=())), labels)


def _read_back(
    workspace: Workspace, name: str, exported: Exported, imported: Imported, index: int
) -> Equivalence:
    result = Workspace(imported.document)
    # The channels come back in the order in which they were written, whatever their names.
    by_name = {each.name: each for each in result.channels}
    channels = [by_name[each["name"]] for each in imported.document["channels"]]
    by_variable = {variable: label for label, variable in imported.variables.items()}
    labels = {
        label: by_variable.get(variable, "") for label, variable in exported.variables.items()
    }
    after = result.measurement(result.measurement_names[index])
    return _compare(workspace, name, channels, after, labels)


class Clipping(NamedTuple):
    """The samples that can be negative, and that only one of two programs clips at 0."""

    samples: tuple[str, ...]
    sentences: tuple[str, ...]
    at_start: bool  # whether one of them is negative at the starting values


def for_export(workspace: Workspace, program: Program) -> tuple[Workspace, list[str]]:
    """Return the workspace without its validation regions, and warnings on what is pruned."""
    if blind := workspace.blinded:
        raise HistlikeError(
            f"Nothing is written, because {program} would show and fit the data of the blinded "
            f"channels {listing(blind)}. Keep the workspace as JSON, or unblind it first."
        )
    if program != "ROOT":
        refuse_shapes([each for each in workspace.channels if not each.validation], program)
    workspace, notes = as_samples(workspace, by_sign=program == "ROOT")
    if not (regions := workspace.validation_regions):
        return workspace, notes
    pruned = without_validation_regions(workspace)
    left_out = (
        f"The validation regions {listing(regions)} are left out, or {program} would fit them."
    )
    new = (note for note in pruned.notes if note not in workspace.notes)
    return pruned, [*notes, left_out, *new]


def find_clipping(workspace: Workspace, measurements: Sequence[str], program: Program) -> Clipping:
    """Find the samples that can be negative, and that `program` clips unlike the workspace."""
    channels = [each for each in workspace.channels if each.clip_samples == (program == "pyhf")]
    chosen = list(map(workspace.measurement, measurements))
    reaches: dict[str, float] = {}
    for reach in reversed(_ALPHA_RANGES):
        for measurement in chosen:
            reaches |= dict.fromkeys(_negative(channels, measurement, reach), reach)
    if not reaches:
        return Clipping((), (), at_start=False)
    places = [
        f"{listing(names)} {words}"
        for reach, words in _ALPHA_RANGES.items()
        if (names := [name for name in reaches if reaches[name] == reach])
    ]
    sentence = (
        f"{_CAUSES[program]} The likelihood differs wherever such a sample is negative: "
        f"{'; '.join(places)}."
    )
    return Clipping(tuple(reaches), (sentence,), at_start=0.0 in reaches.values())


def _negative(channels: Sequence[Channel], measurement: Measurement, reach: float) -> Iterator[str]:
    p = measurement.parameters
    moves = np.where(p.fixed & ~p.derived, 0, reach)
    ranges = np.column_stack(
        [np.maximum(p.init - moves, p.lower), np.minimum(p.init + moves, p.upper)]
    )
    for channel in channels:
        for sample in (each for each in channel.samples if each.histosys.names):
            of, rows = sample.histosys, list(map(p.index, sample.histosys.names))
            if can_be_negative(sample.nominal, of.hi, of.lo, ranges[rows], measurement.histosys):
                yield f"{channel.name}/{sample.name}"
