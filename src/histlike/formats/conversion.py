"""From one file format to another, checked before anything is written."""

import copy
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple, get_args

from histlike._util.errors import HistlikeError, check_choice, listing
from histlike._util.files import FilePath, expanded, refuse_overwriting, write_together
from histlike._util.result import Result
from histlike.formats.equivalence import POINTS, Equivalence, compare_likelihoods
from histlike.formats.exporting import clipping, for_export
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.reader import Imported, read_hs3
from histlike.formats.hs3.writer import Exported, write_hs3
from histlike.formats.sources import NOT_FOR_PYHF, Mounts, load_xml, output_files
from histlike.formats.xml.reader import read_xml
from histlike.formats.xml.writer import Layout, write_xml
from histlike.model.model import new_model
from histlike.workspace.document import Source, Workspace
from histlike.workspace.loading import is_xml
from histlike.workspace.parameters import Measurement
from histlike.workspace.patches import PatchSource
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel
from histlike.workspace.validate.version import PLAIN, extensions, with_version

Format = Literal["json", "pyhf", "hs3", "xml"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConversionResult(Result):
    format: Format
    files: tuple[str, ...]
    points: int  # at which the likelihoods were compared, for each measurement
    largest_change: float  # of −2 ln L, once a constant is taken off
    changes: tuple[str, ...]  # empty unless the conversion was forced
    clipped: tuple[str, ...]  # the samples that only one of the two models clips at 0

    def _fields(self) -> dict[str, Any]:
        return self._named("format", "files", "points", "largest_change", "changes", "clipped")


class Draft(NamedTuple):
    """The files of a conversion, and what reading them back showed."""

    files: Mapping[Path, bytes]
    comparisons: Sequence[Equivalence]
    warnings: Sequence[str]
    changes: Sequence[str] = ()
    clipped: Sequence[str] = ()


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
    """Write a workspace, an HS3 file or HistFactory XML in another of those formats.

    `to` is by default "xml" for NAME.xml, "hs3" for a name that has hs3 in it, and else "json".
    "pyhf" is JSON without histlike's extensions. If the likelihood would change by more than a
    constant, this raises an error that says how, unless `force` is set.

    ROOT and pyhf get no validation regions, and a workspace with blinded bins is refused for
    them. `measurement` picks one, `patches` are applied first, and `basedir` and `mounts` are
    those of `load_xml`.
    """
    path = expanded(target)
    to = to or ("xml" if is_xml(path) else "hs3" if "hs3" in path.name.lower() else "json")
    check_choice("to", to, get_args(Format))
    if path.name in ("", "-") or path.suffix.lower() == ".root":
        raise HistlikeError(f"Cannot write {target}. Name a .json, .hs3.json or .xml file.")
    if isinstance(source, str | os.PathLike) and is_xml(source):
        source = load_xml(source, basedir=basedir, mounts=mounts)
    workspace = Workspace(source, patches=patches, measurement=measurement)
    earlier = source.warnings if isinstance(source, Workspace) else ()
    if to == "xml":
        layout = Layout(
            PurePath(path.name), PurePath("config"), PurePath("data", f"{path.stem}.root")
        )
        draft = xml_draft(workspace, measurement, layout, path.parent)
    elif to == "hs3":
        draft = _hs3_draft(workspace, measurement, path)
    else:
        draft = _json_draft(workspace, measurement, path, plain=to == "pyhf")
    return commit(draft._replace(warnings=[*earlier, *draft.warnings]), workspace, to, force)


def commit(draft: Draft, source: Workspace, to: Format, force: bool) -> ConversionResult:
    """Write the files, unless that would change the likelihood or replace an input."""
    found = (change for each in draft.comparisons for change in each.changes)
    changes = tuple(dict.fromkeys([*draft.changes, *found]))
    if changes and not force:
        raise HistlikeError(
            "\n  ".join([f"Nothing is written, because as {to} the model would change:", *changes])
            + "\nTo write it all the same, give --force, or force=True."
        )
    refuse_overwriting(source.files, draft.files)
    try:
        for folder in {path.parent for path in draft.files} if to == "xml" else ():
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HistlikeError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    write_together(draft.files)
    noted = (warning for each in draft.comparisons for warning in each.warnings)
    return ConversionResult(
        format=to,
        files=tuple(map(str, draft.files)),
        points=POINTS,
        largest_change=max(each.largest_change for each in draft.comparisons),
        changes=changes,
        clipped=tuple(draft.clipped),
        warnings=tuple(dict.fromkeys([*source.warnings, *draft.warnings, *noted])),
    )


def _json_draft(workspace: Workspace, measurement: str | None, path: Path, plain: bool) -> Draft:
    workspace, warnings = for_export(workspace, "pyhf") if plain else (workspace, [])
    names, document = _chosen(workspace, measurement), workspace.to_json()
    document["measurements"] = [m for m in document["measurements"] if m["name"] in names]
    document = with_version(_stripped(document) if plain else document)
    if document["version"] != PLAIN:
        warnings.append(NOT_FOR_PYHF)
    result = Workspace(document)
    labels = {label: label for n in names for label in workspace.measurement(n).parameters.labels}
    comparisons = [
        _compared(workspace, name, result.channels, result.measurement(name), labels)
        for name in names
    ]
    files = output_files(document, workspace.presentation, path)
    if not plain:
        return Draft(files, comparisons, warnings)
    found = clipping(workspace, names, "pyhf")
    if found.at_start:
        return Draft(files, comparisons, warnings, found.sentences, found.samples)
    return Draft(files, comparisons, [*warnings, *found.sentences], clipped=found.samples)


def _stripped(original: Any) -> Any:
    """Return the document without what pyhf does not know."""
    document = copy.deepcopy(original)
    for *place, key in extensions(original):
        holder = document
        for step in place:
            holder = holder[step]
        for each in (key, "auxdata", "sigmas", "factors") if key == "constraint" else (key,):
            holder.pop(each, None)
    return document


def _hs3_draft(workspace: Workspace, measurement: str | None, path: Path) -> Draft:
    workspace, warnings = for_export(workspace, "ROOT")
    name, *others = _chosen(workspace, measurement)
    exported = write_hs3(workspace, name)
    imported = read_hs3(Node(json.loads(json.dumps(exported.document)), "the HS3 output"))
    found = clipping(workspace, [name], "ROOT")
    warnings += found.sentences
    if others:
        warnings.append(f"Only {name!r} is written, not {listing(others)}. --measurement chooses.")
    if workspace.measurement(name).histosys == "code0":
        warnings.append("ROOT 6.40 ignores the interpolation code of a histosys, and uses code4p.")
    # HS3 holds the edges itself, so a side file is needed only for anything more.
    styles = workspace.presentation
    styles = Presentation() if styles == imported.presentation else styles
    files = output_files(exported.document, styles, path)
    comparison = _read_back(workspace, name, exported, imported, 0)
    return Draft(files, [comparison], warnings, clipped=found.samples)


def xml_draft(workspace: Workspace, measurement: str | None, layout: Layout, base: Path) -> Draft:
    workspace, warnings = for_export(workspace, "ROOT")
    names = _chosen(workspace, measurement)
    exported = [write_hs3(workspace, names[0])]
    for name in names[1:]:
        try:
            exported.append(write_hs3(workspace, name))
        except HistlikeError as error:
            warnings.append(f"{error} That measurement is left out.")
            names.remove(name)
    files = write_xml([each.document for each in exported], layout)
    imported = read_xml(files[layout.top], "the XML output", lambda path: files[PurePath(path)])
    changes, found = list[str](), clipping(workspace, names, "ROOT")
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
    return Draft(placed, comparisons, warnings, changes, found.samples)


def _chosen(workspace: Workspace, measurement: str | None) -> list[str]:
    return (
        [workspace.measurement(measurement).name] if measurement else [*workspace.measurement_names]
    )


def _compared(
    workspace: Workspace,
    name: str,
    channels: Sequence[Channel],
    after: Measurement,
    labels: Mapping[str, str],
) -> Equivalence:
    """Compare with channels that are in the workspace's order. `clipping` covers that switch."""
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
    return _compared(workspace, name, channels, after, labels)
