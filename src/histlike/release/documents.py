"""The files of a release, told apart by what they hold."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from histlike.errors import WorkspaceError
from histlike.release.archive import holds_files, json_files
from histlike.release.names import without_numbers
from histlike.workspace.document import Workspace
from histlike.workspace.files import FilePath, expanded, origin_of, parse_json, read_json
from histlike.workspace.patches import Patch
from histlike.workspace.patchset import Patchset
from histlike.workspace.side_file import fetch_side_file, find_side_file, side_file_name
from histlike.workspace.values import Json, length, member, plain

ReleaseSource: TypeAlias = FilePath | Mapping[str, Any] | Workspace | Patchset

BACKGROUND_NAME = re.compile("bkg|background|bgonly", re.IGNORECASE)
_ESSENTIAL_NAME = re.compile(
    rf"^(?!patch[._-]).*({BACKGROUND_NAME.pattern}|patchset|\.meta\.json)", re.I
)


@dataclass
class Documents:
    """By path, where an archive counts as a folder. Workspaces are checked only when needed."""

    workspaces: dict[Path, Json | Workspace] = field(default_factory=dict)
    patchsets: dict[Path, Patchset] = field(default_factory=dict)
    patches: dict[Path, Patch | WorkspaceError] = field(default_factory=dict)
    side_files: dict[Path, Json] = field(default_factory=dict)
    unreadable: dict[Path, WorkspaceError] = field(default_factory=dict)

    def workspace(self, path: Path) -> Workspace:
        found = self.workspaces[path]
        if not isinstance(found, Workspace):
            packed = side_file_name(path)
            side = fetch_side_file(find_side_file(path) or self.side_files.get(packed), found)
            found = self.workspaces[path] = Workspace.adopt(found, origin_of(str(path)), side)
        return found

    def add(self, path: Path, document: Json) -> bool:
        """File a document under its kind, and tell whether it has one."""
        origin = origin_of(str(path))
        if isinstance(document, Patchset):
            self.patchsets[path] = document
        elif path.name.endswith(".meta.json"):
            self.side_files[path] = document
        elif member(document, "patches") is not None:
            self.patchsets[path] = Patchset.adopt(document, origin)
        elif isinstance(document, Workspace) or length(member(document, "observations")):
            self.workspaces[path] = document
        elif length(document) and member(document[0], "op"):
            self.patches[path] = Patch(origin, document)
        else:
            return False
        return True


def read_documents(sources: Iterable[ReleaseSource]) -> Documents:
    documents = Documents()
    others: list[Path] = []
    for number, source in enumerate(sources, start=1):
        if not isinstance(source, str | os.PathLike):
            given = source if isinstance(source, Workspace | Patchset) else plain(source)
            _add_named(documents, Path(f"document {number}"), given)
        elif source != "-" and holds_files(path := expanded(source)):
            for name, content in json_files(path):
                try:
                    document = parse_json(content, str(name))
                except WorkspaceError as error:
                    if _ESSENTIAL_NAME.search(name.name):
                        raise
                    documents.unreadable[name] = error
                else:
                    others += [name] * (not documents.add(name, document))
        else:
            _add_named(documents, Path(source), read_json(source))
    _account_for(documents, others)
    return documents


def _add_named(documents: Documents, path: Path, document: Json) -> None:
    if not documents.add(path, document):
        if member(document, "channels") is not None:
            Workspace.adopt(document, str(path))  # which says what it lacks
        raise _of_no_kind(path)


def _of_no_kind(path: Path) -> WorkspaceError:
    return WorkspaceError(f"{path} holds no workspace, patchset or list of patch operations.")


def _account_for(documents: Documents, others: list[Path]) -> None:
    """Go by the names of the files that could not be used, so that no signal drops out unseen."""
    patterns = {without_numbers(path.name) for path in documents.patches}
    for path in [*documents.unreadable, *others]:
        error = documents.unreadable.get(path)
        if without_numbers(path.name) in patterns or (error and "patch" in path.name.lower()):
            documents.patches[path] = documents.unreadable.pop(path, _of_no_kind(path))
