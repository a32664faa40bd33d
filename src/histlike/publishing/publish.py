"""`publish`: from an analysis's workspaces to a release that anyone can verify."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, listing
from histlike._util.files import FilePath, expanded, parse_json, stem
from histlike._util.parallel import Workers
from histlike._util.result import Result
from histlike._util.values import counted, one_or_many
from histlike.publishing import package
from histlike.publishing.hepdata import size_faults, submission
from histlike.publishing.package import UNLABELLED, readme
from histlike.publishing.split import Split, split
from histlike.publishing.verify import Stored, as_release, make_record, read_stored
from histlike.searches.archive import holds_files
from histlike.searches.cards import read_card_folders
from histlike.searches.documents import values_in
from histlike.searches.signals import Values
from histlike.workspace.datacards import CARD_NAME, Datacards
from histlike.workspace.digest import digest
from histlike.workspace.document import Source, Workspace
from histlike.workspace.marks import blinded_bins, marks_of
from histlike.workspace.patches import apply_patch
from histlike.workspace.patchset import Patchset
from histlike.workspace.side_file import SideSource, side_file_name
from histlike.workspace.validate.schema import EXTENDED, with_version

# pyhf's schema demands "ins" and seven digits. INSPIRE counts from 1, so this refers to nothing.
NO_INSPIRE = "ins0000000"
Sources: TypeAlias = "Source | Iterable[Source] | Mapping[str, Source]"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PublishResult(Result):
    """The files and the signal points of a release that was written."""

    directory: Path
    sizes: Mapping[str, int]  # in bytes, by path within the directory
    labels: tuple[str, ...]
    points: Mapping[str, Values]  # by name
    inspire: str | None
    archive_sha256: str

    @property
    def archive(self) -> Path:
        return self.directory / package.SUBMISSION / package.ARCHIVE

    def _fields(self) -> dict[str, Any]:
        paths = {"directory": str(self.directory), "archive": str(self.archive)}
        names = ("sizes", "labels", "points", "inspire", "archive_sha256")
        return {"version": 1, **paths, **self._named(*names)}


class _Choices(NamedTuple):
    """The options that bear on the likelihood or its results."""

    labels: Sequence[str] | None = None
    signal: Sequence[str] = ()
    measurement: str | None = None
    side_file: SideSource | None = None
    blind: bool = False
    cl: float = 0.95
    tolerance: float = 1e-3


@checked
def publish(
    sources: Sources,
    directory: FilePath,
    *,
    title: str | None = None,
    inspire: int | str | None = None,
    labels: Sequence[str] | None = None,
    signal: Iterable[str] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
    blind: bool = False,
    cl: float = 0.95,
    tolerance: float = 1e-3,
    overwrite: bool = False,
    workers: Workers = None,
) -> PublishResult:
    """Write a release: background, patchset, record of results, README and HEPData submission.

    `directory` appears whole or not at all. Validation regions are left out.

    - `sources`: one full workspace, files with one signal point each, a folder of those or of
      datacards by mass, a mapping from names to workspaces, or an earlier release that is to gain
      a `title` or `inspire` number.
    - `labels`: names for the numbers in the points' names, which become their values.
    - `signal`: names or patterns of signal samples, besides those that a POI scales.
    - `blind`: publish the expected background in place of blinded counts, which are else an error.
    - `cl`, `tolerance`: the confidence level of the limits, and the results' relative tolerance.
    - `overwrite`: replace a release in `directory`.
    - `measurement`, `side_file`, `workers`: as in `load` and `grid`.
    """
    if not 1e-9 <= tolerance < 1:
        raise HistlikeError(f"The tolerance is {tolerance:g}. Give a fraction, such as 0.001.")
    reference, folder = _reference(inspire), expanded(directory)
    package.check_destination(folder, overwrite)
    patterns = tuple(one_or_many(signal))
    labels = None if labels is None else one_or_many(labels)
    choices = _Choices(labels, patterns, measurement, side_file, blind, cl, tolerance)
    if not isinstance(sources, Mapping | Workspace):
        sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    warnings: list[str] = []
    if earlier := _earlier_release(sources):
        stored = _reopen(earlier, choices)
        if regions := stored.background.validation_regions:
            warnings.append(
                f"This release holds the validation regions {listing(regions)}, and its recorded "
                "results fit them. To leave them out, publish its workspaces again."
            )
    else:
        if isinstance(sources, list) and (cards := read_card_folders(sources)):
            sources, warnings = cards.workspaces, cards.warnings
            choices = choices._replace(labels=cards.labels if labels is None else labels)
        inputs = named_sources(sources, side_file is not None)
        _protect([*inputs.values(), *filter(None, [side_file])], folder)
        stored, of_inputs = _prepare(inputs, choices, workers)
        warnings += of_inputs

    metadata = stored.patchset.metadata
    reference = reference or metadata["references"]["hepdata"]
    known = None if reference == NO_INSPIRE else reference
    files = _files(stored, title or metadata["description"], known)
    package.write_package(folder, files, overwrite)
    warnings += size_faults({n: files[n] for n in files if n.startswith(f"{package.SUBMISSION}/")})
    if known is None:
        warnings.append(
            f"There is no INSPIRE number, so the patchset has the blank {NO_INSPIRE}. "
            "Add it later by publishing this release again with --inspire."
        )
    return PublishResult(
        directory=folder,
        sizes={name: len(files[name]) for name in sorted(files)},
        labels=stored.patchset.labels,
        points={entry.name: entry.values for entry in stored.patchset},
        inspire=known,
        archive_sha256=package.checksum(files[f"{package.SUBMISSION}/{package.ARCHIVE}"]),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _reference(inspire: int | str | None) -> str | None:
    if inspire is None:
        return None
    if match := re.fullmatch(
        r"(?:ins|https://inspirehep\.net/literature/)?([1-9][0-9]{6})", str(inspire)
    ):
        return f"ins{match[1]}"
    raise HistlikeError(
        f"The INSPIRE number is {inspire!r}. Give the seven digits that end the address of the "
        "paper's page on inspirehep.net, or leave it out until there is one."
    )


def _earlier_release(sources: Sources) -> Path | None:
    """Return the one source, if it is a folder or an archive that `publish` wrote."""
    match sources:
        case [str() | os.PathLike() as source]:
            path = expanded(source)
            if (path / package.PATCHSET).exists() if path.is_dir() else holds_files(path):
                return path
    return None


def _reopen(path: Path, choices: _Choices) -> Stored:
    if choices != _Choices():
        raise HistlikeError(
            f"{path} is a release, of which only the title and the INSPIRE number can change. "
            "For other options, publish its workspaces again."
        )
    files = package.read_package(path)
    if faults := [each.name for each in package.check_files(files) if each.status != "unchanged"]:
        raise HistlikeError(
            f"{path} has changed since it was published, in {listing(faults)}. "
            "Restore it, or publish its workspaces again."
        )
    return read_stored(files, path)


def _protect(inputs: Iterable[object], folder: Path) -> None:
    files = (f for each in inputs for f in (each.files if isinstance(each, Workspace) else [each]))
    for path in (each for each in files if isinstance(each, str | os.PathLike)):
        if expanded(path).resolve().is_relative_to(folder.resolve()):
            raise HistlikeError(f"{folder} holds the input {path}. Name another folder.")


def _prepare(
    inputs: Mapping[str, Source], choices: _Choices, workers: Workers
) -> tuple[Stored, list[str]]:
    labels, values = label_points(list(inputs), choices.labels)
    parts = split(inputs, choices.signal, choices.measurement, choices.side_file)
    warnings = list(parts.warnings)
    if labels == UNLABELLED and len(inputs) > 1:
        warnings.append(
            "The numbers in the names do not tell the points apart, so they have no masses. "
            "For an exclusion plot, name the files like stop_500_100.json."
        )
    background = _background(parts, choices.blind, warnings)
    patches = [
        {"metadata": {"name": name, "values": list(point)}, "patch": parts.patches[name]}
        for point, name in sorted(zip(values, inputs, strict=True))
    ]
    metadata = {
        "description": str(parts.presentation.title or "Full likelihood"),
        "digests": {"sha256": digest(background.to_json())},
        "labels": list(labels),
        "references": {"hepdata": NO_INSPIRE},
    }
    document = {"metadata": metadata, "patches": patches, "version": "1.0.0"}
    patchset = Patchset.adopt(document, package.PATCHSET)
    release = as_release(background, patchset)
    record, of_fits = make_record(
        release, parts.measurement, choices.cl, choices.tolerance, workers
    )
    files = {
        package.BACKGROUND: package.json_bytes(background.to_json()),
        package.SIDE_FILE: package.json_bytes(background.presentation.to_json(), indent=2),
    }
    return Stored(background, patchset, record, files), warnings + of_fits


def _background(parts: Split, blind: bool, warnings: list[str]) -> Workspace:
    """Return the background with its side file, and with no blinded count."""
    present = {channel["name"] for channel in parts.background["channels"]}
    hidden = marks_of(parts.background).blind
    if hidden and not blind:
        raise HistlikeError(
            f"The workspace blinds {listing(hidden)}, and a release would show the data there. "
            "Once the analysis may be unblinded, use `histlike unblind`. Until then, "
            "--blind publishes the expected background in place of those data."
        )
    if blind and not (hidden and present.issuperset(hidden)):
        raise HistlikeError(
            "--blind replaces the data of the blinded channels, but there are none, or one has "
            "no background. Use `histlike blind` on channels that have one."
        )
    kept = {name: style for name, style in parts.presentation.channels.items() if name in present}
    presentation = replace(parts.presentation, channels=kept)
    workspace = Workspace(parts.background, side_file=presentation)
    if not hidden:
        return workspace
    expected, document = workspace.model(parts.measurement).expected_yields(), workspace.to_json()
    for each in (e for e in document["observations"] if e["name"] in hidden and "data" in e):
        totals = sum(expected[each["name"]].values(), np.zeros(len(each["data"])))
        least = -math.inf if each.keys() & {"sigmas", "covariance"} else 0.0
        for index in blinded_bins(each):
            each["data"][index] = max(float(f"{totals[index]:.10g}"), least)
    if binned := [name for name in hidden if name not in workspace.blinded_ranges]:
        warnings.append(
            f"This release is blind: {listing(binned)} has the expected background as blinded data."
        )
    if unbinned := workspace.blinded_ranges:
        warnings.append(f"This release is blind: {listing(unbinned)} lacks its blinded events.")
    return Workspace(document, side_file=presentation)


def _is_extended(stored: Stored) -> bool:
    """Tell whether the release needs the version "histlike-1", which pyhf cannot read."""
    background = parse_json(stored.files[package.BACKGROUND], package.BACKGROUND)
    patch = next(iter(stored.patchset)).patch
    first = with_version(apply_patch(background, patch, stored.record["measurement"]))
    return EXTENDED in (background["version"], first["version"])


def _files(stored: Stored, title: str, inspire: str | None) -> dict[str, bytes]:
    patchset, blinded = stored.patchset.to_json(), list(stored.background.blinded)
    patchset["metadata"] |= {"description": title, "references": {"hepdata": inspire or NO_INSPIRE}}
    likelihood = {
        **stored.files,
        package.PATCHSET: package.json_bytes(patchset),
        package.RECORD: package.json_bytes(stored.record, indent=1),
        package.README: readme(stored.record, title, inspire, blinded, _is_extended(stored)),
    }
    archive = package.archive_bytes(package.with_checksums(likelihood))
    for_hepdata = submission(stored.record, title, inspire, archive)
    return package.with_checksums(
        likelihood | {f"{package.SUBMISSION}/{name}": each for name, each in for_hepdata.items()}
    )


def named_sources(sources: Sources, has_side_file: bool) -> dict[str, Source]:
    """Return each workspace under the name that its patch is to have."""
    if isinstance(sources, Mapping) and "channels" not in sources:
        names, found = [str(name) for name in sources], list(sources.values())
    else:
        given: Any = sources if isinstance(sources, list) else [sources]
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
    """Drop side files from the sources. A stray one is an error, as it might blind a workspace."""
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
    files = (expanded(s.paths[0]) if isinstance(s, Datacards) else s for s in sources)
    paths = [file for file in files if isinstance(file, Path)]
    if len(paths) < len(sources):
        if len(sources) > 1:
            raise HistlikeError(
                "Workspaces that are not files have no names. Give a mapping from each point's "
                "name to its workspace, such as {'stop_500_100': workspace}."
            )
        return ["signal"]
    stems = [CARD_NAME.sub("", stem(path)) for path in paths]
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


def label_points(
    names: Sequence[str], labels: Sequence[str] | None
) -> tuple[tuple[str, ...], list[Values]]:
    """Return the labels, and for each point the numbers in its name, if those tell them apart.

    >>> label_points(["stop_500_100", "stop_600_neg0p5"], None)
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
    if (
        not labels
        or len(set(labels)) < size
        or not all(re.fullmatch(r"(?a)\w+", x) for x in labels)
    ):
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
