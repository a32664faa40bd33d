"""Finding, validating and reading the side file, `NAME.meta.json`.

A side file whose name is slightly wrong is not read. If it would blind a channel, that is an error.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeAlias

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import (
    FilePath,
    expanded,
    is_file,
    origin_of,
    parse_json,
    read_bytes,
    read_json,
    stem,
)
from histlike._util.values import Json, counted, is_finite, length, member, named, plain
from histlike.workspace.marks import Marks, marks_of
from histlike.workspace.presentation import Presentation, Style
from histlike.workspace.validate.faults import Fault, validation_error
from histlike.workspace.validate.schema import sanitized, schema_faults
from histlike.workspace.validate.workspace import CheckedWorkspace

SideSource: TypeAlias = FilePath | Mapping[str, Any] | Presentation

SUFFIX = ".meta.json"

_MAX_WARNINGS = 10  # each costs a search through all the names
_MAX_BYTES = 2**22  # A larger file is something else, such as histograms.
_LIKE_META = 0.6  # a similarity that "mtea", "metadata" and "meta.yaml" all reach
_LIKE_STEM = 0.8  # a similarity that a long name with one typo reaches


class SideFile(NamedTuple):
    """The parsed JSON of a side file, before it is validated against its workspace."""

    document: Json
    origin: str
    unpatched: frozenset[str] = frozenset()  # the workspace's channels before any patch


def side_file_name(workspace: FilePath) -> Path:
    """Return where the side file of a workspace belongs.

    >>> side_file_name("search.v2.json.gz").name
    'search.v2.meta.json'
    """
    path = expanded(workspace)
    return path.parent / (stem(path) + SUFFIX)


def is_side_file_name(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(SUFFIX)


def find_side_files(workspace: object) -> list[Path]:
    """Return the side files beside a workspace's path and, if that is a link, beside its target."""
    if not isinstance(workspace, str | os.PathLike) or workspace == "-":
        return []
    path = expanded(workspace)
    places = [path, Path(os.path.realpath(path))] if os.path.islink(path) else [path]  # noqa: PTH114
    # A broken link counts as found, and fails when read: it may have blinded a channel.
    return list(filter(os.path.lexists, map(side_file_name, places)))


def read_side_file(source: SideSource | None, unpatched: Json) -> SideFile | None:
    """Return a side file from a path, a mapping or a `Presentation`, for an unpatched document."""
    if source is None:
        return None
    channels = frozenset(name for _, name, _ in named(unpatched, "channels"))
    if isinstance(source, str | os.PathLike):
        return SideFile(read_json(source), origin_of(source), channels)
    document = source.to_json() if isinstance(source, Presentation) else plain(source)
    return SideFile(document, "the side file", channels)


def side_marks(document: Json) -> Marks:
    """Return the channels that a side file blinds, and those that it calls validation regions."""
    styles = _entries(document, "channels")
    return Marks(
        {name: True for name, style in styles.items() if member(style, "blind")},
        [name for name, style in styles.items() if member(style, "role") == "validation"],
    )


def read_presentation(
    side: SideFile | None, checked: CheckedWorkspace
) -> tuple[Presentation, tuple[str, ...]]:
    """Validate a side file against its workspace, and return its contents and warnings."""
    if side is None:
        return Presentation(), ()
    document = sanitized(side.document)
    if member(document, "observations") is not None:
        raise WorkspaceError(f"Expected a side file in {side.origin}, but found a workspace.")
    n_bins = {each.name: 0 if each.events else each.n_bins for each in checked.channels}
    faults = [
        *schema_faults(document, "side-file"),
        *_channel_faults(document, n_bins, side.unpatched),
        *_colour_faults(document),
    ]
    if faults:
        raise validation_error(document, side.origin, faults, whole="the side file")
    document["channels"] = {n: c for n, c in _entries(document, "channels").items() if n in n_bins}
    for style in (each for each in document["channels"].values() if "breaks" in each):
        style["breaks"] = [int(each) for each in style["breaks"]]
    samples = {sample.name for channel in checked.channels for sample in channel.samples}
    labels = checked.defaults.labels
    warnings = (
        *_misspelt(_entries(document, "samples"), samples, "sample"),
        *_misspelt(
            _entries(document, "parameters"), {*checked.defaults.parameters, *labels}, "parameter"
        ),
    )
    # A patch or a join may have made a validation region an ordinary channel.
    fitted = {channel.name for channel in checked.channels if not channel.validation}
    for name in fitted.intersection(side_marks(document).validation):
        document["channels"][name]["role"] = None
    return Presentation.from_checked_json(document), warnings


def restyled(style: Style, changes: Mapping[str, Any]) -> Style:
    """Return a style with the keys of an option, checked as a side file's. None removes a key."""
    given = plain({key: value for key, value in changes.items() if value is not None})
    document = sanitized({"style": given})
    if faults := schema_faults(document, "side-file"):
        raise validation_error(document, "the option style", faults, whole="the option")
    kept = {key: value for key, value in asdict(style).items() if key not in changes}
    return Style(**kept, **document["style"])


def _entries(document: Json, key: str) -> dict[str, Json]:
    entries = member(document, key)
    return entries if type(entries) is dict else {}


def _channel_faults(
    document: Json, n_bins: Mapping[str, int], unpatched: frozenset[str]
) -> Iterator[Fault]:
    for name, style in _entries(document, "channels").items():
        path = ("channels", name)
        if name in n_bins:
            for message in _edge_messages(member(style, "edges"), name, n_bins[name]):
                yield Fault((*path, "edges"), message)
            breaks = member(style, "breaks")
            if (
                length(breaks)
                and all(map(is_finite, breaks))
                and not _are_inner(breaks, n_bins[name])
            ):
                message = (
                    f"has the breaks {breaks!r:.40}. Give rising bins from 1 to {n_bins[name] - 1}."
                )
                yield Fault((*path, "breaks"), message)
        elif name not in unpatched:
            hint = suggestion(name, n_bins) or f" The channels are {listing(n_bins)}."
            yield Fault(path, f"names the channel {name!r}, which the workspace lacks.{hint}")


def _are_inner(breaks: list[float], n_bins: int) -> bool:
    rise = all(low < high for low, high in pairwise([0, *breaks, n_bins]))
    return rise and all(each == int(each) for each in breaks)


def _edge_messages(edges: Json, channel: str, n_bins: int) -> Iterator[str]:
    if type(edges) is not list or not all(map(is_finite, edges)):
        return  # which the schema reports
    if not n_bins:
        yield f"has edges, but channel {channel!r} is unbinned. Remove them, and use --n-bins."
    elif length(edges) != n_bins + 1:
        yield (
            f"has {counted(len(edges), 'edge')}, but channel {channel!r} has "
            f"{counted(n_bins, 'bin')}. Give {n_bins + 1}: each lower edge, then the last upper."
        )
    if pair := next(((low, high) for low, high in pairwise(edges) if low >= high), None):
        yield f"has the edge {pair[1]:g} after {pair[0]:g}. Give edges that rise."


def _colour_faults(document: Json) -> Iterator[Fault]:
    for name, style in _entries(document, "samples").items():
        colour = member(style, "color")
        if type(colour) is not str or re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", colour):
            continue
        from PIL.ImageColor import colormap  # the CSS names, without the wait for matplotlib

        if colour.lower() not in colormap:
            yield Fault(
                ("samples", name, "color"),
                f"has the unknown colour {colour!r}.{suggestion(colour, colormap)} "
                'Give one such as "#3f90da", or a CSS name such as "teal".',
            )


def _misspelt(given: Collection[str], known: set[str], noun: str) -> Iterator[str]:
    """Warn of names that nearly match. Others may belong to a signal that a patch adds later."""
    unused = sorted(known.difference(given))
    for name in [name for name in given if name not in known][:_MAX_WARNINGS]:
        if hint := suggestion(name, unused):
            yield f"The side file names the {noun} {name!r}, which the workspace lacks.{hint}"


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
