"""Finding, checking and reading the side file, `NAME.meta.json`."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import FilePath, expanded, origin_of, read_json, stem
from histlike._util.values import Json, counted, is_finite, length, member, named, plain
from histlike.workspace.marks import Marks
from histlike.workspace.presentation import Presentation
from histlike.workspace.validate.contents import Contents
from histlike.workspace.validate.faults import Fault, validation_error
from histlike.workspace.validate.schema import sanitized, schema_faults

SideSource: TypeAlias = FilePath | Mapping[str, Any] | Presentation

SUFFIX = ".meta.json"

_MAX_WARNINGS = 10  # each costs a search through all the names


class SideFile(NamedTuple):
    """A side file that is yet to be checked against its workspace."""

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


def find_side_file(workspace: object) -> Path | None:
    """Return the side file beside a workspace's path or, if that is a link, beside its target."""
    return next(iter(find_side_files(workspace)), None)


def find_side_files(workspace: object) -> list[Path]:
    """Return the side files beside a workspace's path and, if that is a link, beside its target."""
    if not isinstance(workspace, str | os.PathLike) or workspace == "-":
        return []
    path = expanded(workspace)
    places = [path, Path(os.path.realpath(path))] if os.path.islink(path) else [path]  # noqa: PTH114
    # A broken link counts as found, and fails when read: it may have blinded a channel.
    return list(filter(os.path.lexists, map(side_file_name, places)))


def fetch_side_file(source: SideSource | None, unpatched: Json) -> SideFile | None:
    """Read a side file that goes with the document `unpatched`."""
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
    side: SideFile | None, contents: Contents
) -> tuple[Presentation, tuple[str, ...]]:
    """Return what a side file holds and its warnings, or raise the error that lists its faults."""
    if side is None:
        return Presentation(), ()
    document = sanitized(side.document)
    if member(document, "observations") is not None:
        raise WorkspaceError(f"Expected a side file in {side.origin}, but found a workspace.")
    n_bins = {channel.name: channel.n_bins for channel in contents.channels}
    faults = [
        *schema_faults(document, "side-file"),
        *_channel_faults(document, n_bins, side.unpatched),
        *_colour_faults(document),
    ]
    if faults:
        raise validation_error(document, side.origin, faults, whole="the side file")
    document["channels"] = {n: c for n, c in _entries(document, "channels").items() if n in n_bins}
    samples = {sample.name for channel in contents.channels for sample in channel.samples}
    labels = contents.defaults.labels
    warnings = (
        *_misspelt(_entries(document, "samples"), samples, "sample"),
        *_misspelt(
            _entries(document, "parameters"), {*contents.defaults.parameters, *labels}, "parameter"
        ),
    )
    # A patch or a join may have made a validation region an ordinary channel.
    fitted = {channel.name for channel in contents.channels if not channel.validation}
    stale = dict.fromkeys(fitted.intersection(side_marks(document).validation))
    return Presentation.from_checked_json(document).with_roles(stale), warnings


def _entries(document: Json, key: str) -> dict[str, Json]:
    entries = member(document, key)
    return entries if type(entries) is dict else {}


def _channel_faults(
    document: Json, n_bins: Mapping[str, int], unpatched: frozenset[str]
) -> Iterator[Fault]:
    for name, style in _entries(document, "channels").items():
        place = ("channels", name)
        if name in n_bins:
            for complaint in _edge_complaints(member(style, "edges"), name, n_bins[name]):
                yield Fault((*place, "edges"), complaint)
        elif name not in unpatched:
            hint = suggestion(name, n_bins) or f" The channels are {listing(n_bins)}."
            yield Fault(place, f"names the channel {name!r}, which the workspace lacks.{hint}")


def _edge_complaints(edges: Json, channel: str, n_bins: int) -> Iterator[str]:
    if type(edges) is not list or not all(map(is_finite, edges)):
        return  # which the schema reports
    if length(edges) != n_bins + 1:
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
    """Warn of near misses only: a background-only workspace rightly lacks the signal's names."""
    unused = sorted(known.difference(given))
    for name in [name for name in given if name not in known][:_MAX_WARNINGS]:
        if hint := suggestion(name, unused):
            yield f"The side file names the {noun} {name!r}, which the workspace lacks.{hint}"
