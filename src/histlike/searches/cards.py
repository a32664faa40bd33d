"""Datacards by mass as the signal points of a release."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from histlike._util.errors import HistlikeError, WorkspaceError, listing
from histlike._util.files import expanded
from histlike._util.warnings import CodedWarning
from histlike.searches.signals import Point, Release
from histlike.workspace.datacards import CARD_NAME, Datacards, head_of, is_card_file, split_label
from histlike.workspace.document import Workspace, shared_document
from histlike.workspace.patches import Patch
from histlike.workspace.side_file import is_side_file_name

REGION = "main"
_NUMBER = r"(\d{1,9}(?:[.p]\d{1,9})?)"
_MASS = re.compile(rf"(?<![A-Za-z])(?:[mM][hHAX]?|[mM]ass|MASS)[-_=]?{_NUMBER}")
_HEADER_LINES = re.compile(rb"(?m)^[ \t]*([ijk]max|bin|process|rate)[ \t]")
_COMBINATION = b"Combination of"  # how combineCards.py begins its output

Masses = tuple[float, ...]


def find_cards(sources: Iterable[object]) -> dict[str, Path]:
    """Return the datacards among some sources and in their folders, each with the telling path.

    That is the path from the folder that was given, in which a card's mass is sought.
    """
    found: dict[str, Path] = {}
    for source in (os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)):
        if (folder := expanded(source)).is_dir():
            own = folder.resolve().name
            head = Path(own if re.fullmatch(_NUMBER, own) else "")
            found |= {str(p): head / p.relative_to(folder) for p in _cards_in(folder)}
        elif is_card_file(source):
            found[source] = Path(split_label(source)[1])
    return found


def _cards_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        is_named = CARD_NAME.search(path.name.removesuffix(".cmb")) and not is_hidden
        if is_named and path.is_file() and len({*_HEADER_LINES.findall(head_of(path))}) > 1:
            yield path


def read_by_mass(
    cards: Mapping[str, Path], masses: Sequence[float], options: Datacards
) -> tuple[dict[Masses, Workspace | WorkspaceError], list[str]]:
    """Return the workspace of each mass, and warnings. `options` has the keywords and signal maps.

    With `masses`, each workspace reads all the cards with one of them. Otherwise each card has its
    mass in its path, and the cards of one mass are joined.
    """
    groups = {(float(mass),): list(cards) for mass in masses} or _by_mass(cards)
    placed = {path for paths in groups.values() for path in paths}
    read: dict[Masses, Workspace | WorkspaceError] = {}
    warnings: dict[str, None] = {}
    if others := [path for path in cards if path not in placed]:
        sentence = f"The paths of the cards {listing(others)} tell no mass, so they are left out."
        warnings[CodedWarning(sentence, "no-mass", others)] = None
    notes: list[str] = []
    for values, paths in sorted(groups.items()):
        chosen = tuple(_without_parts(paths))
        if len(chosen) > 1 and not masses and not notes:
            joined = f"The cards of each mass are joined, such as {listing(chosen)}."
            notes.append(CodedWarning(joined, "joined-cards"))
        try:
            source = replace(options, paths=chosen, mass=values[0], beside_first=True)
            read[values] = workspace = Workspace(source)  # type: ignore[arg-type]
            warnings |= dict.fromkeys(workspace.warnings)
        except WorkspaceError as error:
            read[values] = error
    return read, [*notes, *warnings]


def release_of_cards(
    cards: Mapping[str, Path], masses: Sequence[float], options: Datacards
) -> Release:
    """Return a point for each mass. The arguments are those of `read_by_mass`."""
    read, warnings = read_by_mass(cards, masses, options)
    workspaces = [each for each in read.values() if isinstance(each, Workspace)]
    if not workspaces:
        raise next(each for each in read.values() if isinstance(each, WorkspaceError))
    return Release(
        labels=_labels(read),
        backgrounds={REGION: _base(workspaces)},
        points=tuple(_point(values, found) for values, found in read.items()),
        files=tuple(dict.fromkeys(file for each in workspaces for file in each.files)),
        warnings=tuple(warnings),
    )


def _labels(read: Iterable[Masses]) -> tuple[str, ...]:
    size = len(next(iter(read)))
    return ("mass",) if size == 1 else tuple(f"m{n + 1}" for n in range(size))


class CardFolders(NamedTuple):
    workspaces: dict[str, Workspace]  # by the names of their points, which hold their masses
    labels: tuple[str, ...] | None
    warnings: list[str]


def read_card_folders(sources: Sequence[object]) -> CardFolders | None:
    """Return a workspace for each mass, if all the sources are folders of cards without JSON.

    A folder may be given as `Datacards`, for the options of reading.
    """
    options = next((each for each in sources if isinstance(each, Datacards)), Datacards(()))
    paths = [p for each in sources for p in (each.paths if isinstance(each, Datacards) else [each])]
    if not all(map(_is_folder_without_workspaces, paths)) or not (cards := find_cards(paths)):
        return None
    first, *others = cards.values()
    if not (others or options.mass or _folder_number(first) or _marked_numbers(first)):
        only = replace(options, paths=tuple(cards), beside_first=True)
        return CardFolders({first.stem: Workspace(only)}, None, [])  # type: ignore[arg-type]
    read, warnings = read_by_mass(cards, [options.mass] if options.mass else [], options)
    workspaces = {}
    for masses, found in read.items():
        if isinstance(found, WorkspaceError):
            raise found
        workspaces[_name(masses)] = found
    return CardFolders(workspaces, _labels(read), warnings)


def _is_folder_without_workspaces(source: object) -> bool:
    if not isinstance(source, str | os.PathLike) or not (folder := expanded(source)).is_dir():
        return False
    documents = (path for pattern in ("*.json", "*.json.gz") for path in folder.glob(pattern))
    return all(map(is_side_file_name, documents))


def _base(workspaces: Sequence[Workspace]) -> Workspace:
    """Return the workspace that every point's patch replaces.

    It has the fewest blinded channels, because no patch may lift a mark.
    """
    return Workspace(min(workspaces, key=lambda each: len(each.blinded)), side_file={})


def _values(masses: Masses) -> Masses:
    return tuple(int(mass) if mass.is_integer() else mass for mass in masses)


def _name(masses: Masses) -> str:
    return f"m{'_'.join(map(str, _values(masses)))}"


def _point(masses: Masses, found: Workspace | WorkspaceError) -> Point:
    name, values = _name(masses), _values(masses)
    if isinstance(found, WorkspaceError):
        return Point(name, values, {REGION: found})
    document = shared_document(found)
    operations = [{"op": "replace", "path": f"/{key}", "value": document[key]} for key in document]
    return Point(name, values, {REGION: Patch(found.origin, operations)})


def _without_parts(paths: Sequence[str]) -> Sequence[str]:
    """Return the card that combineCards.py made of the others if there is one, and else all."""
    combined = [
        path for path in paths if head_of(split_label(path)[1]).lstrip().startswith(_COMBINATION)
    ]
    return combined if len(combined) == 1 else paths


def _by_mass(cards: Mapping[str, Path]) -> dict[Masses, list[str]]:
    """Group the cards. If some paths clearly tell a mass, the other cards are left out."""
    groups: dict[Masses, list[str]] = defaultdict(list)
    cards = {s: p for s, p in cards.items() if _folder_number(p) or _marked_numbers(p)} or cards
    for source, masses in zip(cards, masses_in(list(cards.values())), strict=True):
        groups[masses].append(source)
    return groups


def _folder_number(path: Path) -> list[str]:
    return [part for part in path.parts[:-1] if re.fullmatch(_NUMBER, part)][-1:]


def _marked_numbers(path: Path) -> list[str]:
    return list(dict.fromkeys(_MASS.findall(path.as_posix())))


def masses_in(paths: Sequence[Path]) -> list[Masses]:
    """Return the mass, or the masses, that each path tells.

    They are the name of its folder if that is a number, or else the numbers that follow an m, or
    else the numbers in which the paths differ.

    >>> masses_in([Path("125/htt_em_0.txt"), Path("130/htt_em_1.txt")])
    [(125.0,), (130.0,)]
    >>> masses_in([Path("ee_2016_mH152p5.txt"), Path("ee_2017_mH160.txt")])
    [(152.5,), (160.0,)]
    >>> masses_in([Path("13TeV_stop_500_100.txt"), Path("13TeV_stop_600_0.txt")])
    [(500.0, 100.0), (600.0, 0.0)]
    """
    folders, marked = list(map(_folder_number, paths)), list(map(_marked_numbers, paths))
    numbers = [re.findall(_NUMBER, path.as_posix()) for path in paths]
    if len({*map(len, numbers)}) == 1:
        columns = dict.fromkeys(each for each in zip(*numbers, strict=True) if len(set(each)) > 1)
        numbers = [[column[index] for column in columns] for index in range(len(paths))]
    # A folder such as 2018 may hold the cards of all masses, so a reading that varies comes first.
    readings = sorted([folders, marked], key=lambda found: len({*map(tuple, found)}) == 1)
    for found in (*readings, numbers):
        if found[0] and len({*map(len, found)}) == 1:
            return [tuple(float(word.replace("p", ".")) for word in words) for words in found]
    raise HistlikeError(
        f"The names of the datacards {listing(map(str, paths), 3)} do not tell their masses. Put "
        "each in a folder such as 125/, or name it like card_m125.txt. For cards that use $MASS, "
        "give --masses."
    )
