"""From one file format to another, checked before anything is written."""

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from histlike.convert.equivalence import POINTS, Comparison, compare_likelihoods
from histlike.convert.sources import (
    NOT_FOR_PYHF,
    Mounts,
    Read,
    is_xml,
    output_files,
    protect,
    read_source,
)
from histlike.convert.xml_reader import LUMI_ON_ALL, read_xml
from histlike.convert.xml_writer import Layout, write_xml
from histlike.errors import HistlikeError, check_choice, listing
from histlike.model.model import Model
from histlike.result import Result
from histlike.workspace.document import Source, Workspace
from histlike.workspace.files import FilePath, write_together
from histlike.workspace.hs3.node import Node
from histlike.workspace.hs3.reader import Imported, read_hs3
from histlike.workspace.hs3.writer import Exported, write_hs3
from histlike.workspace.patches import PatchSource
from histlike.workspace.presentation import Presentation
from histlike.workspace.version import extensions, with_version

Format = Literal["json", "pyhf", "hs3", "xml"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConversionResult(Result):
    format: Format
    files: tuple[str, ...]
    points: int  # at which the likelihoods were compared, for each measurement
    largest_change: float  # of −2 ln L, once a constant is taken off
    changes: tuple[str, ...]  # empty unless the conversion was forced

    def _fields(self) -> dict[str, Any]:
        return self._named("format", "files", "points", "largest_change", "changes")


class Draft(NamedTuple):
    """The files of a conversion, and what reading them back showed."""

    files: Mapping[Path, bytes]
    comparisons: Sequence[Comparison]
    warnings: Sequence[str]
    changes: Sequence[str] = ()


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
    """
    path = Path(os.path.expanduser(target))  # noqa: PTH111, which never raises
    to = to or ("xml" if is_xml(path) else "hs3" if "hs3" in path.name.lower() else "json")
    check_choice("to", to, get_args(Format))
    if path.name in ("", "-") or path.suffix.lower() == ".root":
        raise HistlikeError(f"Cannot write {target}. Name a .json, .hs3.json or .xml file.")
    read = read_source(
        source, patches=patches, measurement=measurement, basedir=basedir, mounts=mounts
    )
    if to == "xml":
        layout = Layout(
            PurePath(path.name), PurePath("config"), PurePath("data", f"{path.stem}.root")
        )
        draft = xml_draft(read.workspace, measurement, layout, path.parent)
    elif to == "hs3":
        draft = _hs3_draft(read.workspace, measurement, path)
    else:
        draft = _json_draft(read.workspace, measurement, path, plain=to == "pyhf")
    return commit(draft, read, to, force)


def commit(draft: Draft, read: Read, to: Format, force: bool) -> ConversionResult:
    """Write the files, unless that would change the likelihood or replace an input."""
    found = (change for each in draft.comparisons for change in each.changes)
    changes = tuple(dict.fromkeys([*draft.changes, *found]))
    if changes and not force:
        raise HistlikeError(
            "\n  ".join([f"Nothing is written, because as {to} the model would change:", *changes])
            + "\nTo write it all the same, give --force, or force=True."
        )
    protect(read.inputs, draft.files)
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
        warnings=tuple(dict.fromkeys([*read.warnings, *draft.warnings, *noted])),
    )


def _json_draft(workspace: Workspace, measurement: str | None, path: Path, plain: bool) -> Draft:
    names, document = _chosen(workspace, measurement), workspace.to_json()
    document["measurements"] = [m for m in document["measurements"] if m["name"] in names]
    document, warnings = with_version(_stripped(document) if plain else document), []
    if document["version"] != "1.0.0":
        warnings.append(NOT_FOR_PYHF)
    result = Workspace(document)
    labels = {label: label for n in names for label in workspace.measurement(n).parameters.labels}
    comparisons = [
        compare_likelihoods(_unblinded(workspace, name), _unblinded(result, name), labels)
        for name in names
    ]
    files = output_files(document, workspace.presentation, path, warnings)
    return Draft(files, comparisons, warnings)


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
    name, *others = _chosen(workspace, measurement)
    exported = write_hs3(workspace, name)
    imported = read_hs3(Node(json.loads(json.dumps(exported.document)), "the HS3 output"))
    warnings = list(_root_warnings(workspace))
    if others:
        warnings.append(f"Only {name!r} is written, not {listing(others)}. --measurement chooses.")
    if workspace.measurement(name).histosys == "code0":
        warnings.append("ROOT 6.40 ignores the interpolation code of a histosys, and uses code4p.")
    # HS3 holds the edges itself, so a side file is needed only for anything more.
    styles = workspace.presentation
    styles = Presentation() if styles == imported.presentation else styles
    files = output_files(exported.document, styles, path, warnings)
    comparison = _compared(workspace, name, exported, imported, 0)
    return Draft(files, [comparison], warnings, list(_unblinding(workspace)))


def xml_draft(workspace: Workspace, measurement: str | None, layout: Layout, base: Path) -> Draft:
    names = _chosen(workspace, measurement)
    exported = [write_hs3(workspace, name) for name in names]
    files = write_xml([each.document for each in exported], layout)
    imported = read_xml(files[layout.top], "the XML output", lambda path: files[PurePath(path)])
    changes, warnings = list(_unblinding(workspace)), list(_root_warnings(workspace))
    warnings += [each for each in imported.warnings if each.startswith(LUMI_ON_ALL[:20])]
    if len(imported.document["measurements"]) < len(names):
        changes.append(
            "The measurements cannot share one set of channels. --measurement picks one."
        )
        del names[1:]
    comparisons = [_compared(workspace, n, exported[i], imported, i) for i, n in enumerate(names)]
    for each, name in zip(exported, names, strict=False):
        if not each.document["analyses"][0]["parameters_of_interest"]:
            warnings.append(f"Measurement {name!r} has no POI, and hist2workspace needs one.")
        if (codes := workspace.measurement(name)).normsys != "code4" or codes.histosys != "code4p":
            changes.append("XML has no interpolation codes, so they become code4 and code4p.")
    if renamed := exported[0].document["misc"]["histlike"]["names"]:
        warnings.append(
            f"ROOT needs other names for {listing(renamed.values())}: {listing(renamed)}."
        )
    return Draft(
        {base / path: data for path, data in files.items()}, comparisons, warnings, changes
    )


def _chosen(workspace: Workspace, measurement: str | None) -> list[str]:
    return (
        [workspace.measurement(measurement).name] if measurement else [*workspace.measurement_names]
    )


def _unblinded(workspace: Workspace, measurement: str) -> Model:
    """Return the model with all its data, of which the comparison shows nothing."""
    return Model(workspace.channels, workspace.measurement(measurement))


def _compared(
    workspace: Workspace, name: str, exported: Exported, imported: Imported, index: int
) -> Comparison:
    result = Workspace(imported.document)
    before, after = _unblinded(workspace, name), result.measurement(result.measurement_names[index])
    # A channel that ROOT renames may sort elsewhere.
    originals = exported.document["misc"]["histlike"]["names"]
    channels = {originals.get(each.name, each.name): each for each in result.channels}
    channels |= {each.name: each for each in result.channels if each.name in before.bins}
    model = Model([channels[each] for each in before.bins], replace(after, warnings=()))
    by_variable = {variable: label for label, variable in imported.variables.items()}
    labels = {
        label: by_variable.get(variable, "") for label, variable in exported.variables.items()
    }
    return compare_likelihoods(before, model, labels)


def _unblinding(workspace: Workspace) -> Iterator[str]:
    if blind := [name for name, style in workspace.presentation.channels.items() if style.blind]:
        yield f"The data of the blinded channels {listing(blind)} would be there for ROOT to fit."


def _root_warnings(workspace: Workspace) -> Iterator[str]:
    negative = [
        f"{channel.name}/{sample.name}"
        for channel in workspace.channels
        for sample in channel.samples
        if np.any(np.minimum(sample.histosys.hi, sample.histosys.lo) < 0)
    ]
    if negative:
        yield (
            f"A histosys takes {listing(negative)} below zero within ±1σ. ROOT stops a morphed "
            "sample at zero, while histlike and pyhf do not, so its fits may differ."
        )
