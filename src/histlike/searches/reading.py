"""`load_release`: groups the files of a release into regions and signal points."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, WorkspaceError, listing, suggestion
from histlike._util.files import stem
from histlike._util.values import counted, one_or_many
from histlike.searches.cards import find_cards, release_of_cards
from histlike.searches.documents import (
    BACKGROUND_NAME,
    Documents,
    ReleaseSource,
    as_number,
    read_documents,
    signal_name,
    values_in,
)
from histlike.searches.signals import Point, Release, Values
from histlike.searches.table import file_of, is_table, points_of
from histlike.workspace.datacards import card_options
from histlike.workspace.digest import has_digest
from histlike.workspace.document import Workspace, as_workspace
from histlike.workspace.patches import Patch

_ONLY_REGION = "main"


class _Signal(NamedTuple):
    name: str
    values: Values
    patch: Patch | WorkspaceError


class _Region(NamedTuple):
    background: Workspace
    labels: tuple[str, ...] | None  # loose patches have none
    signals: list[_Signal]
    warnings: tuple[str, ...] = ()


@checked
def load_release(
    *sources: ReleaseSource,
    regions: Iterable[str] = (),
    labels: Sequence[str] | None = None,
    ignore_digest: bool = False,
    masses: Iterable[float] = (),
    keywords: Mapping[str, str | int] | None = None,
    signal_maps: Iterable[str] = (),
) -> Release:
    """Read a search as it was published, and check the digests of its patchsets.

    Each source is a folder, a tar or zip archive, a workspace, a patchset, a patch file or a
    datacard. Datacards have their masses in their paths, as 125/card.txt or card_m125.txt do,
    or else take the numbers in which their paths differ. Of several workspaces beside loose patch
    files, the background is the one with "bkg" or "background" in its name.
    A background may instead come with a table of yields, which has a row for each point: a CSV
    file, arrays by heading, a data frame or a structured array.

    - `regions`: read only these regions.
    - `labels`: names for the points' values. The values of loose patch files are the numbers in
      their names, labelled m1, m2 and so on by default.
    - `ignore_digest`: accept a background that lacks its patchset's digest, with a warning.
    - `masses`: read the same datacards with each of these as $MASS.
    - `keywords`, `signal_maps`: for datacards, as in `load`.
    """
    if tables := [source for source in sources if is_table(source)]:
        if [*masses, *signal_maps] or keywords:
            raise HistlikeError("A table of signals takes no masses, keywords or signal maps.")
        _check_regions(one_or_many(regions), [_ONLY_REGION])
        return _release_of_table(tables, [s for s in sources if not is_table(s)], labels)
    cards, options = find_cards(sources), card_options(None, keywords, signal_maps)
    documents = read_documents(each for each in sources if str(each) not in cards)
    if cards and not (documents.patchsets or documents.patches):
        release = release_of_cards(cards, list(masses), options)
        _check_regions(one_or_many(regions), release.regions)
        given = None if labels is None else one_or_many(labels)
        return replace(release, labels=_given_labels(given, len(release.labels)) or release.labels)
    if list(masses) or options.keywords or options.signal_maps:
        raise HistlikeError("Only datacards take masses, keywords or signal maps. Leave them out.")
    _check_complete(documents, sources)
    files = _patch_files(documents)
    chosen = one_or_many(regions)
    _check_regions(chosen, files)
    found = {
        name: _region(documents, paths, ignore_digest)
        for name, paths in files.items()
        if name in (chosen or files)
    }
    common_labels = _labels(found, None if labels is None else one_or_many(labels))
    return Release(
        labels=common_labels,
        backgrounds={name: region.background for name, region in found.items()},
        points=tuple(_points(found, len(common_labels))),
        files=(
            *documents.workspaces,
            *documents.side_files,
            *documents.patchsets,
            *documents.patches,
        ),
        warnings=(
            *(f"A file is left out. {error}" for error in documents.unreadable.values()),
            *(warning for region in found.values() for warning in region.warnings),
        ),
    )


def _release_of_table(
    tables: Sequence[Any], others: Sequence[Any], labels: Sequence[str] | None
) -> Release:
    if (len(tables), len(others)) != (1, 1):
        raise HistlikeError("Give one background-only workspace, and one table of its signals.")
    if hasattr(others[0], "likelihood"):
        raise HistlikeError("A grid takes the background as a workspace or its file, not a Model.")
    background = as_workspace(others[0])
    headings, points, warnings = points_of(tables[0], background, _ONLY_REGION)
    given = _given_labels(None if labels is None else one_or_many(labels), len(headings))
    return Release(
        labels=given or tuple(headings),
        backgrounds={_ONLY_REGION: background},
        points=tuple(points),
        files=(*background.files, *file_of(tables[0])),
        warnings=tuple(warnings),
    )


def _check_regions(chosen: Iterable[str], known: Collection[str]) -> None:
    for name in chosen:
        if name not in known:
            raise HistlikeError(
                f"There is no region {name!r}, only {listing(known)}.{suggestion(name, known)}"
            )


def _check_complete(documents: Documents, sources: Sequence[ReleaseSource]) -> None:
    if documents.workspaces and (documents.patchsets or documents.patches):
        return
    where = (
        ", ".join(str(s) for s in sources if isinstance(s, str | os.PathLike)) or "what was given"
    )
    missing = "patchset or patch file" if documents.workspaces else "background workspace"
    raise WorkspaceError(
        f"There is no {missing} in {where}. Give a background and its patchset, or the folder or "
        f"archive that holds both, or a folder of datacards."
        f"{''.join(f' {e}' for e in documents.unreadable.values())}"
    )


def _patch_files(documents: Documents) -> dict[str, list[Path]]:
    """Return the files of each region: a patchset, or the loose patches of one folder."""
    loose = defaultdict(list)
    for path in sorted(documents.patches):
        loose[path.parent].append(path)
    groups = {path.with_name(stem(path)): [path] for path in documents.patchsets}
    if len(groups) < len(documents.patchsets):
        twins = [path for path in documents.patchsets if [path] not in groups.values()]
        raise WorkspaceError(f"{twins[0]} is there both gzipped and not. Name the one to use.")
    groups |= {folder / "patch files": paths for folder, paths in loose.items()}
    if len(groups) == 1:
        return {_ONLY_REGION: groups.popitem()[1]}
    # A region is named after its folder, or after its file if the folder holds several.
    crowding = Counter(path.parent for path in groups)
    places = [Path(os.path.abspath(p if crowding[p.parent] > 1 else p.parent)) for p in groups]  # noqa: PTH100
    root = os.path.commonpath([place.parent for place in places])
    names = [place.relative_to(root).as_posix() for place in places]
    return dict(sorted(zip(names, groups.values(), strict=True)))


def _region(documents: Documents, paths: list[Path], ignore_digest: bool) -> _Region:
    if patchset := documents.patchsets.get(paths[0]):
        background = documents.workspace(_background_of(documents, paths[0], ignore_digest))
        warnings = patchset.admit(background, ignore_digest)
        signals = [_Signal(e.name, tuple(map(as_number, e.values)), e.patch) for e in patchset]
        return _Region(background, patchset.labels, signals, warnings)
    files: dict[str, Path] = {}
    for path in paths:
        if (other := files.setdefault(signal_name(path), path)) != path:
            raise WorkspaceError(f"{other} and {path} name the same signal. Keep one of them.")
    signals = [_Signal(n, values_in(n), documents.patches[path]) for n, path in files.items()]
    signals.sort(key=lambda signal: signal.values)
    return _Region(documents.workspace(_only_background(documents, paths[0])), None, signals)


def _only_background(documents: Documents, patches: Path) -> Path:
    candidates = _backgrounds_near(documents, patches)
    if len(candidates) > 1:
        raise WorkspaceError(
            f"{patches} could be a patch for any of {listing(map(str, candidates))}. "
            "Give one background and its patch files."
        )
    return candidates[0]


def _backgrounds_near(documents: Documents, patches: Path) -> list[Path]:
    """Return the workspaces of the nearest folder that has any. Prefer names like "BkgOnly"."""
    everywhere = sorted(documents.workspaces)
    by_folder = ([path for path in everywhere if path.parent == f] for f in patches.parents)
    nearest = next(filter(None, by_folder), None)
    if nearest is None:
        # Another region's background would often take the patch, and give a wrong answer.
        taken = {path.parent for path in documents.patches}
        nearest = [path for path in everywhere if path.parent not in taken]
    if not nearest:
        raise WorkspaceError(f"There is no background workspace beside {patches}. Add it.")
    return [path for path in nearest if BACKGROUND_NAME.search(path.name)] or nearest


def _background_of(documents: Documents, patchset: Path, ignore_digest: bool) -> Path:
    """Return the workspace that has the patchset's digest, or else the nearest one."""
    if len(documents.workspaces) > 1:
        algorithm, wanted = documents.patchsets[patchset].metadata["digests"].popitem()
        for path in sorted(documents.workspaces, key=lambda p: (p.parent != patchset.parent, p)):
            if has_digest(documents.marked(path), algorithm, wanted):
                return path
        if ignore_digest:  # No digest would then reveal a wrong guess.
            return _only_background(documents, patchset)
        return _backgrounds_near(documents, patchset)[0]
    return next(iter(documents.workspaces))


def _given_labels(given: Sequence[str] | None, size: int) -> tuple[str, ...]:
    if given is not None and (len(set(given)) != size or len(given) != size):
        raise HistlikeError(
            f"The points have {counted(size, 'value')}, and the labels are {listing(given)}. "
            "Give each value a label of its own."
        )
    return tuple(given or ())


def _labels(regions: dict[str, _Region], given: Sequence[str] | None) -> tuple[str, ...]:
    size = max(len(signal.values) for region in regions.values() for signal in region.signals)
    if given is not None:
        return _given_labels(given, size)
    numbered = tuple(f"m{number + 1}" for number in range(size))
    declared = {name: region.labels or numbered for name, region in regions.items()}
    if len(set(declared.values())) > 1:
        kinds = "; ".join(f"{name!r} has {', '.join(labels)}" for name, labels in declared.items())
        raise HistlikeError(
            f"The regions label their points differently: {kinds}. Choose with --region, "
            "or give --labels if they mean the same."
        )
    return next(iter(declared.values()))


def _points(regions: dict[str, _Region], n_labels: int) -> Iterator[Point]:
    by_name: dict[str, dict[str, _Signal]] = defaultdict(dict)
    for name, region in regions.items():
        for signal in region.signals:
            by_name[signal.name][name] = signal
    for name, signals in by_name.items():
        values, *others = {signal.values for signal in signals.values()}
        if others:
            raise WorkspaceError(
                f"The point {name!r} has different values in the regions {listing(signals)}. "
                "Choose one with --region."
            )
        padded = values + (None,) * (n_labels - len(values))
        yield Point(name, padded, {region: signal.patch for region, signal in signals.items()})


def as_release(sources: Sequence[ReleaseSource | Release]) -> Release:
    if len(sources) == 1 and isinstance(sources[0], Release):
        return sources[0]
    if any(isinstance(source, Release) for source in sources):
        raise TypeError("A Release is the whole input of a grid. Give nothing beside it.")
    return load_release(*sources)  # type: ignore[arg-type]
