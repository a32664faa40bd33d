"""Reading datacards as a workspace that has Combine's likelihood."""

import glob
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from histlike._util.errors import HistlikeError, WorkspaceError, listing, suggestion
from histlike._util.files import FilePath, expanded, origin_of, read_json
from histlike._util.values import Json
from histlike.formats.combine.card import MC_STATISTICS, Card, ColumnKey
from histlike.formats.combine.channels import (
    ReadChannel,
    idle_modifiers,
    read_channel,
    write_channel,
    write_observation,
)
from histlike.formats.combine.faults import Findings, Place
from histlike.formats.combine.grammar import parse_card
from histlike.formats.combine.joining import join
from histlike.formats.combine.mc_statistics import PREFIX
from histlike.formats.combine.parameters import Parameters
from histlike.formats.combine.patterns import Patterns
from histlike.formats.combine.signals import signal_model
from histlike.formats.combine.templates import DEFAULT_MASS, RESERVED_WORDS, Effect, Shelf
from histlike.formats.combine.titles import axis_label
from histlike.workspace.datacards import (
    Datacards,
    checked_text,
    content_of,
    is_card,
    split_label,
    text_of,
)
from histlike.workspace.files import RawWorkspace
from histlike.workspace.presentation import ChannelStyle, Presentation
from histlike.workspace.side_file import find_side_files, read_side_file, side_marks
from histlike.workspace.validate.schema import EXTENDED, with_version

_MAX_NAMED = 3  # cards in a message or a title


def raw_from_cards(cards: Datacards, content: bytes | None = None) -> RawWorkspace:
    """Return the workspace of some cards, or raise the `WorkspaceError` that lists their faults.

    `content` is that of a single card which has been read already.
    """
    _check_options(cards)
    findings, patterns = Findings(), Patterns()
    paths = [split_label(each)[1] for each in cards.paths]
    origin = (
        origin_of(paths[0])
        if len(paths) == 1
        else f"the cards {listing(map(str, paths), _MAX_NAMED)}"
    )
    card = _read_cards(cards, content, findings, patterns)
    signals = signal_model(card, cards.signal_maps, findings, patterns)
    effects: dict[ColumnKey, list[Effect]] = {}
    for row in card.rows:
        for key, entry in row.entries.items():
            effects.setdefault(key, []).append((row, entry))
    with Shelf(cards.mass, cards.keywords, findings) as shelf:
        channels = [
            read_channel(name, channel, effects, signals.factors, shelf)
            for name, channel in card.channels.items()
        ]
    parameters = Parameters(card, signals, shelf.mass, findings)
    _check_groups(card, parameters, findings)
    findings.raise_faults(origin)

    document = _document(channels, parameters, findings)
    _warn_of_options(cards, channels, shelf, "MH" in parameters.used)
    presentation = Presentation(
        title=_title(paths),
        channels={channel.name: _style(channel) for channel in channels},
        groups=_groups(card, parameters, document),
    )
    files = (*(expanded(path).absolute() for path in paths if path != "-"), *shelf.paths)
    side = read_side_file(presentation, document)
    return RawWorkspace(document, origin, side, files=files, warnings=findings.warnings)


def _check_options(cards: Datacards) -> None:
    if not cards.paths:
        raise HistlikeError("The list of datacards is empty. Name at least one.")
    if cards.mass is not None and not math.isfinite(cards.mass):
        raise HistlikeError(f"The mass is {cards.mass}. Give a finite number, such as 125.")
    for word in cards.keywords:
        if word in RESERVED_WORDS or not re.fullmatch(r"\w+", word):
            remedy = "Use --mass, or mass=." if word == "MASS" else "Choose another, without $."
            raise HistlikeError(f"{word!r} cannot be a keyword of a datacard. {remedy}")


def _read_cards(
    cards: Datacards, content: bytes | None, findings: Findings, patterns: Patterns
) -> Card:
    labelled = [split_label(each) for each in cards.paths]
    is_joined = len(labelled) > 1 or labelled[0][0] is not None
    parsed: list[tuple[str, Card]] = []
    for number, (label, path) in enumerate(labelled, start=1):
        origin = origin_of(path)
        found = content_of(path) if content is None else content
        if not is_card(found, path):
            raise WorkspaceError(
                f"{origin} is no datacard. Only cards take a mass, keywords or signal maps, and "
                "only they can be given several at once. `histlike combine` joins workspaces."
            )
        if is_joined:
            _check_joinable(label, path, findings)
        # combineCards.py puts each card's folder in front of the names of its files.
        folders = (Path(), expanded(path).parent)[:: -1 if is_joined or cards.beside_first else 1]
        card = parse_card(checked_text(found, origin), origin, folders, findings, patterns)
        parsed.append((label or f"ch{number}", card))
    return join(parsed, findings, patterns) if is_joined else parsed[0][1]


def _check_joinable(label: str | None, path: FilePath, findings: Findings) -> None:
    if label and label[0] in "0123456789":
        message = f"its label {label!r} starts with a digit. Give another, such as ch{label}."
        findings.fault(Place(origin_of(path)), message)
    for side in find_side_files(path):
        if any(side_marks(read_json(side))):
            findings.fault(
                Place(str(side)),
                "this side file blinds channels or marks validation regions, which joining "
                "would lose. Move it away, and name a side file for the joined channels.",
            )


def _check_groups(card: Card, parameters: Parameters, findings: Findings) -> None:
    known = {*card.names, *parameters.starts}
    for group in card.groups if card.channels else ():
        for name in (each for each in group.members if each not in known):
            hint = suggestion(name, known) if findings.has_room else ""
            findings.fault(
                group.place,
                f"the group {group.name!r} names {name!r}, which no line declares.{hint} Correct "
                "the name, or remove it.",
            )


def _document(channels: Sequence[ReadChannel], parameters: Parameters, findings: Findings) -> Json:
    longest = max(channel.n_bins for channel in channels)
    written = [
        write_channel(each, each.n_bins < longest, parameters, findings) for each in channels
    ]
    written[0][0]["samples"][0]["modifiers"][:0] = idle_modifiers(parameters, findings)
    settings = (entry for _, more in written for entry in more)
    document = {
        "version": EXTENDED,
        "channels": [channel for channel, _ in written],
        "observations": [write_observation(channel, findings) for channel in channels],
        "measurements": [parameters.measurement(settings)],
    }
    return with_version(document)


def _warn_of_options(
    cards: Datacards, channels: Sequence[ReadChannel], shelf: Shelf, has_mass_parameter: bool
) -> None:
    warn = shelf.findings.warn
    if cards.mass is None and ("MASS" in shelf.words_used or has_mass_parameter):
        template = "No mass is given, so it is {}, as in Combine. --mass sets it."
        warn("default-mass", template, f"{DEFAULT_MASS:g}")
    for word in (each for each in cards.keywords if each not in shelf.words_used):
        warn("unused-keyword", "No 'shapes' line that is used has the keywords {}.", word)
    for channel in (c for c in channels if c.source.mc_statistics and not c.binning):
        template = f"{MC_STATISTICS} does nothing in the counting channels {{}}."
        warn("idle-line", template, channel.name)


def _title(paths: Sequence[FilePath]) -> str | None:
    names = [Path(path).name for path in paths if path != "-"]
    return " + ".join(names) if 0 < len(names) <= _MAX_NAMED else None


def _style(channel: ReadChannel) -> ChannelStyle:
    if channel.binning is None or channel.binning.edges is None:
        return ChannelStyle()
    edges = tuple(channel.binning.edges.tolist())
    is_rising = all(map(math.isfinite, edges)) and all(low < high for low, high in pairwise(edges))
    return ChannelStyle(edges=edges if is_rising else None, axis=axis_label(channel.binning.title))


def _groups(card: Card, parameters: Parameters, document: Json) -> Mapping[str, tuple[str, ...]]:
    """Return the members of each group that are parameters of the model."""
    used, members = parameters.used.difference(parameters.formulas), dict[str, dict[str, None]]()
    for group in card.groups:
        for name in (each for each in group.members if each in used):
            members.setdefault(group.name, {})[name] = None
    samples = (s for c in document["channels"] if "rate_floor" in c for s in c["samples"])
    # The modifiers of MC statistics come last.
    if any(m["type"].endswith("_staterror") for s in samples for m in s["modifiers"][-1:]):
        members.setdefault(MC_STATISTICS, {})[f"{PREFIX}*"] = None
    return {name: tuple(found) for name, found in members.items()}


def files_named_by(source: FilePath) -> Iterator[Path]:
    """Yield the files that a card's `shapes` lines may name, with any values of their $WORDS."""
    content = content_of(source)
    lines = map(str.split, text_of(content).splitlines() if is_card(content, source) else ())
    for name in {words[3] for words in lines if words[:1] == ["shapes"] and words[3:]}:
        pattern = re.sub(r"\$[A-Za-z0-9]+", "*", glob.escape(os.fspath(expanded(name))))
        for folder in (Path(), expanded(source).parent):
            yield from (folder / each for each in glob.glob(pattern, root_dir=folder))  # noqa: PTH207
