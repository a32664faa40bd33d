"""From files and mappings to a patched document that is yet to be checked."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from histlike.errors import WorkspaceError
from histlike.workspace.channels import Known
from histlike.workspace.files import FilePath, origin_of, read_json
from histlike.workspace.patches import Patch, PatchSource, apply_patch, read_patch
from histlike.workspace.side_file import (
    SideFile,
    SideSource,
    fetch_side_file,
    find_side_file,
)
from histlike.workspace.values import Json, member, plain
from histlike.workspace.version import with_version


class Unchecked(NamedTuple):
    document: Json
    origin: str  # how messages refer to it
    known: Known
    side: SideFile | None = None
    warnings: tuple[str, ...] = ()  # from reading another format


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
        document, origin, known, edges, warnings = _read(source)
        side_file = find_side_file(source) if side_file is None else side_file
        side = fetch_side_file(side_file, document) or edges
        for number, patch_source in enumerate(sources, start=1):
            patch = read_patch(patch_source, number)
            document = with_version(apply_patch(document, patch, measurement))
            origin += f"{' with' if number == 1 else ','} {patch.origin}"
    except RecursionError:
        raise WorkspaceError(
            "The workspace or a patch contains itself, or is nested hundreds of levels deep."
        ) from None
    return Unchecked(document, origin, known, side, warnings)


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
    if isinstance(source, str | os.PathLike):
        document, origin = read_json(source), origin_of(source)
    else:
        document, origin = plain(source), "the workspace"
    if member(document, "distributions") is None or member(document, "channels") is not None:
        return Unchecked(document, origin, {})
    from histlike.workspace.hs3.node import Node
    from histlike.workspace.hs3.reader import read_hs3

    document, edges, _, warnings = read_hs3(Node(document, origin))
    side = fetch_side_file(edges, document)
    return Unchecked(document, f"{origin}, read from HS3", {}, side, warnings)
