"""Side files that are not read, because their name is slightly wrong, and that hold marks."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path, PurePath

from histlike._util.errors import WorkspaceError, listing
from histlike._util.files import expanded, is_file, parse_json, read_bytes, stem
from histlike._util.values import Json, named
from histlike.workspace.marks import marks_of
from histlike.workspace.side_file import SUFFIX, is_side_file_name, side_file_name, side_marks

_MAX_BYTES = 2**22  # A larger file is something else, such as histograms.
_LIKE_META = 0.6  # a similarity that "mtea", "metadata" and "meta.yaml" all reach
_LIKE_STEM = 0.8  # and one that a long name with a slip of the finger reaches


def refuse_misnamed_side_files(source: object, document: Json) -> None:
    """Refuse a workspace's file if a side file with nearly the right name would add marks to it."""
    if not isinstance(source, str | os.PathLike) or not is_file(source):
        return
    for path in _near_misses(expanded(source)):
        content = read_bytes(path)
        try:
            side = parse_json(content, str(path))
        except WorkspaceError:
            # It is YAML, say, or damaged. Which channel it blinds cannot be told.
            if re.search(rb"blind\W{0,2}[:=]", content) and not marks_of(document).blind:
                raise _refusal(path, "may blind channels", source) from None
        else:
            refuse_unread_marks(path, side, source, document)


def refuse_unread_marks(
    path: Path, side: Json, source: str | os.PathLike[str], document: Json
) -> None:
    """Refuse a workspace that lacks a mark which an unread side file gives one of its channels."""
    wanted, present = side_marks(side), marks_of(document)
    channels = {name for _, name, _ in named(document, "observations")}
    if names := sorted(channels.intersection(wanted.blind).difference(present.blind)):
        raise _refusal(path, f"blinds {listing(names)}", source)
    if names := sorted(channels.intersection(wanted.validation).difference(present.validation)):
        raise _refusal(path, f"gives {listing(names)} the role 'validation'", source)


def _refusal(path: Path, finding: str, source: str | os.PathLike[str]) -> WorkspaceError:
    return WorkspaceError(
        f"{path} {finding}, but is not read, because the side file of {source} has to be called "
        f"{side_file_name(source).name}. Rename it, or move it if it is for another workspace."
    )


def _near_misses(workspace: Path) -> Iterator[Path]:
    try:
        names = set(os.listdir(workspace.parent))  # noqa: PTH208, as paths would cost ten times more
    except OSError:
        return
    own, right = stem(workspace).lower(), side_file_name(workspace).name
    for name in sorted(name for name in names if _resembles(name.lower(), own)):
        is_own = right in names and name.startswith(right)  # or an editor's backup of it
        path = workspace.with_name(name)
        if is_own or path == workspace or _has_owner(name, names):
            continue
        if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= _MAX_BYTES:
            yield path


def _resembles(name: str, own: str) -> bool:
    """Tell whether a file's name is nearly that of the side file for the stem `own`.

    >>> [_resembles(n, "search") for n in ("search.json.meta", "serach.meta.json", "search2.json")]
    [True, True, False]
    """
    if name.startswith(own):
        letters = re.sub("json|gz|[^a-z]", "", name.removeprefix(own))
        if "meta" in letters or (letters and _similarity(letters, "meta") >= _LIKE_META):
            return True
    if name.lstrip(".") == SUFFIX.lstrip("."):
        return True
    head = name.removesuffix(SUFFIX)
    return head != name and (own.startswith(f"{head}.") or _similarity(head, own) >= _LIKE_STEM)


def _similarity(a: str, b: str) -> float:
    return SequenceMatcher(None, a, b).ratio()


def _has_owner(name: str, names: set[str]) -> bool:
    """Tell whether a file is the side file of another workspace in its folder."""
    head = name.removesuffix(SUFFIX)
    owners = (head + ending for ending in (".json", ".json.gz", ".JSON", ".gz", ""))
    return is_side_file_name(name) and any(
        owner != name and owner in names and stem(PurePath(owner)) == head for owner in owners
    )
