"""Reading a workspace's document, side file and patches, before any of them is validated."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import FilePath, expanded, is_file, origin_of, read_json
from histlike._util.values import Json, member, named, plain
from histlike.workspace.marks import Marks, with_marks
from histlike.workspace.misnamed import refuse_misnamed_side_files
from histlike.workspace.patch_guard import refuse_lifted_marks
from histlike.workspace.patches import Patch, PatchSource, apply_patch, read_patch
from histlike.workspace.side_file import (
    SideFile,
    SideSource,
    fetch_side_file,
    find_side_files,
    side_marks,
)
from histlike.workspace.validate.channels import Known
from histlike.workspace.validate.version import with_version


class RawWorkspace(NamedTuple):
    """All that `Workspace` needs to validate a document. This is histlike's own way to make one.

    The document is not copied, so nothing may change it afterwards.
    """

    document: Json
    origin: str  # how messages refer to it
    side: SideFile | None = None
    overridden: tuple[SideFile, ...] = ()  # side files that `side` replaces, whose marks count
    measurement: str | None = None  # the default one, if that is not the first
    files: tuple[Path, ...] = ()  # every file that was read
    warnings: tuple[str, ...] = ()
    cache: Known = MappingProxyType({})
    thorough: bool = False  # whether a fault in any one measurement is an error
    strict: bool = False  # whether settings for absent parameters are faults


def read_raw(
    source: FilePath | Mapping[str, Any] | RawWorkspace,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
) -> RawWorkspace:
    """Read a document and its side file, and apply the patches. The arguments are as in `load`."""
    sources = _patch_list(patches)
    refuse_repeated_input(source, side_file, *sources)
    try:
        raw = source if isinstance(source, RawWorkspace) else _read(source)
        if raw is not source or side_file is not None:
            raw = with_side_files(raw, source, side_file)
        raw = raw if measurement is None else raw._replace(measurement=measurement)
        return _patched(raw, sources) if sources else raw
    except RecursionError:
        raise WorkspaceError(
            "The workspace or a patch contains itself, or is nested hundreds of levels deep."
        ) from None


def with_side_files(raw: RawWorkspace, source: object, chosen: SideSource | None) -> RawWorkspace:
    """Add the `chosen` side file, or the one beside `source`. Both give the document marks."""
    sources = [*([] if chosen is None else [chosen]), *find_side_files(source)]
    used, *unused = [fetch_side_file(each, raw.document) for each in sources] or [raw.side]
    # A misspelt mark must be reported, but the labels of an unused file need no check.
    marking = tuple(s for s in unused if s and re.search("(?i)blind|validation", repr(s.document)))
    document = raw.document
    for side in filter(None, (used, *marking)):
        document = with_marks(document, side_marks(side.document))
    refuse_misnamed_side_files(source, document)
    files = raw.files + _files_among(source, *sources)
    return raw._replace(document=document, side=used, overridden=marking, files=files)


def _files_among(*sources: object) -> tuple[Path, ...]:
    paths = (each for each in sources if isinstance(each, str | os.PathLike) and each != "-")
    return tuple(expanded(each).absolute() for each in paths)


def _patched(raw: RawWorkspace, sources: list[PatchSource]) -> RawWorkspace:
    document, origin = raw.document, raw.origin
    for number, patch_source in enumerate(sources, start=1):
        patch = read_patch(patch_source, number)
        document = with_version(apply_patch(document, patch, raw.measurement))
        origin += f"{' with' if number == 1 else ','} {patch.origin}"
    refuse_lifted_marks(raw.document, document, origin)
    # A side file may also mark an observation that only a patch brings.
    old = {name for _, name, _ in named(raw.document, "observations")}
    for side in filter(None, (raw.side, *raw.overridden)):
        blind, validation = side_marks(side.document)
        document = with_marks(document, Marks(blind, set(validation) - old))
    return raw._replace(document=document, origin=origin, files=raw.files + _files_among(*sources))


def refuse_repeated_input(*sources: object) -> None:
    if sum(isinstance(each, str) and each == "-" for each in sources) > 1:
        raise WorkspaceError("Standard input can be read only once. Give the others as files.")


def _patch_list(patches: Any) -> list[PatchSource]:
    """Return the patches as a list, also where one was raw in place of a list of them."""
    if isinstance(patches, str | os.PathLike | Patch | Mapping):
        return [patches]  # type: ignore[list-item]
    sources = list(patches)
    return [sources] if sources and member(sources[0], "op") else sources


def files_behind(source: FilePath, output: FilePath) -> list[FilePath]:
    """Return the files that loading `source` opens, to check beforehand that `output` is none."""
    named: list[Path] = []
    # Reading XML takes time. An output that is new, or JSON, is no channel's file and no ROOT file.
    if is_xml(source) and is_file(output):
        from histlike.formats.sources import import_xml

        # The command itself reports what it cannot read.
        with suppress(HistlikeError, OSError), expanded(output).open("rb") as stream:
            if stream.read(1) != b"{":
                import_xml(source, inputs=named)
    return [source, *find_side_files(source), *named]


def is_xml(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".xml")


def _read(source: FilePath | Mapping[str, Any]) -> RawWorkspace:
    if isinstance(source, str) and source.lstrip().startswith("{") and '"' in source:
        raise WorkspaceError("Expected a path, but found JSON text. Parse it with json.loads.")
    if not isinstance(source, str | os.PathLike):
        document, origin = plain(source), "the workspace"
    elif is_xml(source):
        from histlike.formats.sources import raw_from_xml

        return raw_from_xml(source)
    elif os.fspath(source).lower().endswith(".root"):
        raise WorkspaceError(
            f"{source} is a ROOT file. Name the top-level XML that goes with it, or export its "
            "RooWorkspace as HS3 with RooJSONFactoryWSTool(workspace).exportJSON(path)."
        )
    else:
        document, origin = read_json(source), origin_of(source)
    if member(document, "distributions") is None or member(document, "channels") is not None:
        return RawWorkspace(document, origin)
    from histlike.formats.hs3.node import Node
    from histlike.formats.hs3.reader import read_hs3

    return read_hs3(Node(document, origin)).raw(f"{origin}, read from HS3")
