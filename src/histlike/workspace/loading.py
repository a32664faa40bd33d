"""From files and mappings to a patched document that is yet to be checked."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from histlike._util.errors import WorkspaceError
from histlike._util.files import FilePath, origin_of, read_json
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


class Unchecked(NamedTuple):
    document: Json
    origin: str  # how messages refer to it
    known: Known
    side: SideFile | None = None
    warnings: tuple[str, ...] = ()  # from reading another format
    measurement: str | None = None  # the default one, if that is not the first
    # The side files beside the workspace that another replaces. Their marks still count.
    overridden: tuple[SideFile, ...] = ()

    def marked(self) -> "Unchecked":
        """Return the document with the marks of its side files moved into it."""
        document = self.document
        for side in filter(None, (self.side, *self.overridden)):
            document = with_marks(document, side_marks(side.document))
        return self._replace(document=document)


def gather(
    source: FilePath | Mapping[str, Any] | Unchecked,
    patches: Iterable[PatchSource],
    measurement: str | None,
    side_file: SideSource | None,
) -> Unchecked:
    """Read a document, its side file and its patches, and apply those."""
    sources = _patch_list(patches)
    refuse_repeated_input(source, side_file, *sources)
    try:
        given = _with_side_files(_read(source), source, side_file)
        given = given if measurement is None else given._replace(measurement=measurement)
        given = _patched(given, sources) if sources else given
    except RecursionError:
        raise WorkspaceError(
            "The workspace or a patch contains itself, or is nested hundreds of levels deep."
        ) from None
    return given


def _with_side_files(given: Unchecked, source: object, chosen: SideSource | None) -> Unchecked:
    sources = [*([] if chosen is None else [chosen]), *find_side_files(source)]
    used, *unused = [fetch_side_file(each, given.document) for each in sources] or [given.side]
    # A misspelt mark must be reported, but the labels of an unused file need no check.
    overridden = (s for s in unused if s and re.search("(?i)blind|validation", repr(s.document)))
    given = given._replace(side=used, overridden=tuple(overridden)).marked()
    refuse_misnamed_side_files(source, given.document)
    return given


def _patched(given: Unchecked, sources: list[PatchSource]) -> Unchecked:
    document, origin = given.document, given.origin
    for number, patch_source in enumerate(sources, start=1):
        patch = read_patch(patch_source, number)
        document = with_version(apply_patch(document, patch, given.measurement))
        origin += f"{' with' if number == 1 else ','} {patch.origin}"
    refuse_lifted_marks(given.document, document, origin)
    # A side file may also mark an observation that only a patch brings.
    old = {name for _, name, _ in named(given.document, "observations")}
    for side in filter(None, (given.side, *given.overridden)):
        blind, validation = side_marks(side.document)
        document = with_marks(document, Marks(blind, set(validation) - old))
    return given._replace(document=document, origin=origin)


def refuse_repeated_input(*sources: object) -> None:
    if sum(isinstance(each, str) and each == "-" for each in sources) > 1:
        raise WorkspaceError("Standard input can be read only once. Give the others as files.")


def _patch_list(patches: Any) -> list[PatchSource]:
    """Return the patches as a list, also where one was given in place of a list of them."""
    if isinstance(patches, str | os.PathLike | Patch | Mapping):
        return [patches]  # type: ignore[list-item]
    sources = list(patches)
    return [sources] if sources and member(sources[0], "op") else sources


def _read(source: FilePath | Mapping[str, Any] | Unchecked) -> Unchecked:
    if isinstance(source, Unchecked):
        return source
    if isinstance(source, str) and source.lstrip().startswith("{") and '"' in source:
        raise WorkspaceError("Expected a path, but found JSON text. Parse it with json.loads.")
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".xml"):
        from histlike.formats.sources import import_xml

        document, edges, _, warnings = import_xml(source)
        origin = f"{origin_of(source)}, read from XML"
        return Unchecked(document, origin, {}, fetch_side_file(edges, document), warnings)
    if isinstance(source, str | os.PathLike):
        document, origin = read_json(source), origin_of(source)
    else:
        document, origin = plain(source), "the workspace"
    if member(document, "distributions") is None or member(document, "channels") is not None:
        return Unchecked(document, origin, {})
    from histlike.formats.hs3.node import Node
    from histlike.formats.hs3.reader import read_hs3

    document, edges, _, warnings = read_hs3(Node(document, origin))
    side = fetch_side_file(edges, document)
    return Unchecked(document, f"{origin}, read from HS3", {}, side, warnings)
