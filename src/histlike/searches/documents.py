"""The files of a release, sorted by their content, and what their names say about a signal."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from histlike._util.errors import WorkspaceError
from histlike._util.files import FilePath, expanded, origin_of, parse_json, read_json, stem
from histlike._util.values import Json, length, member, named, plain
from histlike.searches.archive import holds_files, json_files
from histlike.workspace.document import Workspace, shared_document
from histlike.workspace.files import RawWorkspace
from histlike.workspace.marks import blinded_like, marks_of, mask_counts, with_marks, without_marks
from histlike.workspace.patches import Patch
from histlike.workspace.patchset import Patchset
from histlike.workspace.side_file import (
    SideFile,
    find_side_files,
    read_side_file,
    refuse_misnamed_side_files,
    refuse_unread_marks,
    side_file_name,
    side_marks,
)

ReleaseSource: TypeAlias = FilePath | Mapping[str, Any] | Workspace | Patchset

BACKGROUND_NAME = re.compile("bkg|background|bgonly", re.IGNORECASE)
_ESSENTIAL_NAME = re.compile(
    rf"^(?!patch[._-]).*({BACKGROUND_NAME.pattern}|patchset|\.meta\.json)", re.I
)

_BETWEEN_WORDS = re.compile(r"[_\s]|(?<=[^\W_])-|(?<!\d)\.|\.(?!\d)")
_NUMBER = re.compile(r"(?P<prefix>[A-Za-z]*)(?P<number>-?\d{1,15}([.p]\d{1,15})?)([MGT]eV)?")


@dataclass
class Documents:
    """The files by kind and path. An archive counts as a folder. Workspaces are not yet checked."""

    workspaces: dict[Path, Json | Workspace] = field(default_factory=dict)
    patchsets: dict[Path, Patchset] = field(default_factory=dict)
    patches: dict[Path, Patch | WorkspaceError] = field(default_factory=dict)
    side_files: dict[Path, Json] = field(default_factory=dict)
    unreadable: dict[Path, WorkspaceError] = field(default_factory=dict)

    def workspace(self, path: Path) -> Workspace:
        """Return a background, with its own blinding marks and those of every copy of it."""
        found, own = self.workspaces[path], self.marked(path)
        document = own
        for other in sorted(self.workspaces.keys() - {path}):
            if any(marks := marks_of(copy := self.marked(other))) and _has_copy(copy, own):
                document = with_marks(document, marks)
        refuse_misnamed_side_files(path, document)
        for stray in sorted(self.side_files.keys() - map(side_file_name, self.workspaces)):
            if stray.parent == path.parent:
                refuse_unread_marks(stray, self.side_files[stray], path, document)
        if not isinstance(found, Workspace):
            side = next(iter(self._side_files(path)), None)
            return Workspace(RawWorkspace(document, origin_of(str(path)), side))
        side = read_side_file(found.presentation, document)
        return found if document is own else Workspace(RawWorkspace(document, found.origin, side))

    def marked(self, path: Path) -> Json:
        """Return the unchecked document of a workspace, with the marks of its side file."""
        found = self.workspaces[path]
        if isinstance(found, Workspace):
            return shared_document(found)
        for side in self._side_files(path):
            found = with_marks(found, side_marks(side.document))
        return found

    def _side_files(self, path: Path) -> list[SideFile]:
        """Return the side files of a workspace, on disk or in its archive. The first is used."""
        sources: list[Json] = find_side_files(path) or [self.side_files.get(side_file_name(path))]
        return list(filter(None, (read_side_file(s, self.workspaces[path]) for s in sources)))

    def add(self, path: Path, document: Json) -> bool:
        """Store a document under its kind. Return False if it is of no known kind."""
        origin = origin_of(str(path))
        if isinstance(document, Patchset):
            self.patchsets[path] = document
        elif path.name.endswith(".meta.json") or type(member(document, "channels")) is dict:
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


def _has_copy(other: Json, background: Json) -> bool:
    """Tell whether another workspace has a background's yields and data, in any order.

    Blinded counts are not compared. The other may have more samples, such as a signal.
    """

    def contents(document: Json, blinding: Json) -> tuple[dict[Any, Json], ...]:
        hidden = without_marks(mask_counts(blinded_like(document, blinding)))
        counts = {name: each.get("data") for _, name, each in named(hidden, "observations")}
        yields = {
            (channel, name): sample.get("data")
            for _, channel, each in named(document, "channels")
            for _, name, sample in named(each, "samples")
        }
        return counts, yields

    pairs = zip(contents(background, other), contents(other, background), strict=True)
    return all(theirs.get(key) == value for ours, theirs in pairs for key, value in ours.items())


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
                    if not documents.add(name, document):
                        others.append(name)
        else:
            _add_named(documents, Path(source), read_json(source))
    _keep_broken_patches(documents, others)
    return documents


def _add_named(documents: Documents, path: Path, document: Json) -> None:
    if not documents.add(path, document):
        if member(document, "channels") is not None:
            Workspace(RawWorkspace(document, str(path)))  # Its error says what the workspace lacks.
        raise _of_no_kind(path)


def _of_no_kind(path: Path) -> WorkspaceError:
    return WorkspaceError(f"{path} holds no workspace, patchset or list of patch operations.")


def _keep_broken_patches(documents: Documents, others: list[Path]) -> None:
    """Keep each unusable file that is named like a patch, so that its point is shown as failed."""
    patterns = {without_numbers(path.name) for path in documents.patches}
    for path in [*documents.unreadable, *others]:
        error = documents.unreadable.get(path)
        if without_numbers(path.name) in patterns or (error and "patch" in path.name.lower()):
            documents.patches[path] = documents.unreadable.pop(path, _of_no_kind(path))


def signal_name(path: PurePath) -> str:
    """Return a file's name without the word "patch" and the suffix.

    >>> signal_name(PurePath("RegionA/patch.sbottom_1300_205_60.json"))
    'sbottom_1300_205_60'
    """
    return re.sub(r"(?i)^patch[._-]|[._-]patch$", "", stem(path)) or stem(path)


def values_in(name: str) -> tuple[float, ...]:
    """Return the words of a name that are numbers, or if there are none, those like "m800".

    >>> values_in("C1N2_Wh_152p5_22.5"), values_in("stop-m800-n100GeV")
    ((152.5, 22.5), (800, 100))
    """
    words = [match for word in _BETWEEN_WORDS.split(name) if (match := _NUMBER.fullmatch(word))]
    bare = [word for word in words if not word["prefix"]]
    return tuple(_number(word) for word in bare or words)


def as_number(value: float | str) -> float | str:
    """Convert a number that a patchset gives as a string. Return any other value as it is.

    >>> as_number("300p5"), as_number("wino"), as_number("v2")
    (300.5, 'wino', 'v2')
    """
    word = _NUMBER.fullmatch(value) if isinstance(value, str) else None
    return _number(word) if word and word["number"] == value else value


def _number(word: re.Match[str]) -> float:
    number = float(word["number"].replace("p", "."))
    return int(number) if number.is_integer() else number


def without_numbers(text: str) -> str:
    return re.sub(r"\d+([.p]\d+)?(e[-+]?\d+)?", "#", text)
