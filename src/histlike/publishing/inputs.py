"""The workspaces to publish, and the names and values of their signal points."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from histlike._util.errors import HistlikeError, listing
from histlike._util.files import expanded, stem
from histlike._util.values import counted
from histlike.searches.names import values_in
from histlike.searches.quantities import Values
from histlike.workspace.document import Source, Workspace
from histlike.workspace.side_file import side_file_name

Sources: TypeAlias = "Source | Iterable[Source] | Mapping[str, Source]"

UNLABELLED = ("signal",)  # the labels of points that only their names tell apart


def named_sources(sources: Sources, has_side_file: bool) -> dict[str, Source]:
    """Return each workspace under the name that its patch is to have."""
    if isinstance(sources, Mapping) and "channels" not in sources:
        names, found = [str(name) for name in sources], list(sources.values())
    else:
        one = isinstance(sources, str | os.PathLike | Mapping | Workspace)
        given: Any = [sources] if one else sources
        found = [each for source in given for each in _workspaces_in(source)]
        found = _without_side_files(found, has_side_file)
        names = _names(found)
    if not found:
        raise HistlikeError("There is no workspace to publish. Name one, or a folder of them.")
    words = [_word(name) for name in names]
    if repeated := [word for word, count in Counter(words).items() if count > 1]:
        raise HistlikeError(
            f"Several workspaces would have the patch name {listing(repeated)}. Give each once, "
            "with a name that differs in its ASCII letters or digits."
        )
    return dict(sorted(zip(words, found, strict=True)))


def _workspaces_in(source: Source) -> list[Source]:
    if not isinstance(source, str | os.PathLike) or source == "-":
        return [source]
    path = expanded(source)
    if not path.is_dir():
        return [path]
    return [p for p in sorted(path.iterdir()) if re.fullmatch(r"(?i)[^.].*\.json(\.gz)?", p.name)]


def _without_side_files(sources: list[Source], has_side_file: bool) -> list[Source]:
    """Pass over those that *.json takes in. One that no workspace finds might have blinded it."""
    sides = [each for each in sources if isinstance(each, Path) and each.match("*.meta.json")]
    paths = {each for each in sources if isinstance(each, Path)}.difference(sides)
    strays = set(sides).difference(map(side_file_name, paths))
    if strays and not has_side_file:
        raise HistlikeError(
            f"The side file {min(strays)} belongs to none of the workspaces given. "
            "Name it with --side-file to use it for all of them, or leave it out."
        )
    return [each for each in sources if not isinstance(each, Path) or each in paths]


def _names(sources: Sequence[Source]) -> list[str]:
    paths = [source for source in sources if isinstance(source, Path)]
    if len(paths) < len(sources):
        if len(sources) > 1:
            raise HistlikeError(
                "Workspaces that are not files have no names. Give a mapping from each point's "
                "name to its workspace, such as {'stop_500_100': workspace}."
            )
        return ["signal"]
    stems = [stem(path) for path in paths]
    # One folder a point, each with a file of the same name, is as common as one file a point.
    by_folder = len(paths) > 1 and len(set(stems)) == 1
    return [path.absolute().parent.name for path in paths] if by_folder else stems


def _word(name: str) -> str:
    """Spell a name in the letters, digits and underscores that a patchset allows.

    >>> _word("stop-152.5 22"), _word("ctG_-0.5")
    ('stop_152p5_22', 'ctG_neg0p5')
    """
    name = re.sub(r"(?<![^\W_])-(?=\d)", "neg", re.sub(r"(?<=\d)\.(?=\d)", "p", name))
    word = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return f"{word}_" if word in ("", "name", "values") else word  # which pyhf cannot look up


def labelled(
    names: Sequence[str], labels: Sequence[str] | None
) -> tuple[tuple[str, ...], list[Values]]:
    """Return the labels, and for each point the numbers in its name, if those tell them apart.

    >>> labelled(["stop_500_100", "stop_600_neg0p5"], None)
    (('m1', 'm2'), [(500, 100), (600, -0.5)])
    """
    values: list[Values] = [values_in(re.sub(r"(?<![^_])neg(?=\d)", "-", n)) for n in names]
    size = len(values[0]) if labels is None else len(labels)
    odd = [name for name, found in zip(names, values, strict=True) if len(found) != size]
    counts = Counter(values)
    twins = [name for name, found in zip(names, values, strict=True) if counts[found] > 1]
    if labels is None:
        if odd or twins or len(names) == 1:
            return UNLABELLED, [(name,) for name in names]
        return tuple(f"m{number + 1}" for number in range(size)), values
    if not labels or len(set(labels)) < size or not all(map(_is_word, labels)):
        raise HistlikeError(
            f"The labels are {listing(labels) or 'empty'}. Give distinct words of ASCII letters, "
            "digits and underscores."
        )
    if odd:
        raise HistlikeError(
            f"The labels {listing(labels)} need {counted(size, 'number')} in each name, as in "
            f"stop_500_100.json, which is not so for {listing(odd)}. Rename, or change the labels."
        )
    if twins:
        raise HistlikeError(f"The names {listing(twins)} repeat their numbers. Give each its own.")
    return tuple(labels), values


def _is_word(text: str) -> bool:
    return bool(re.fullmatch(r"\w+", text, re.ASCII))
