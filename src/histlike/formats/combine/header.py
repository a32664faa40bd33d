"""The header of a datacard: its lines through `rate`, which declare the channels and columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histlike._util.errors import listing, suggestion
from histlike._util.values import counted
from histlike.formats.combine.card import (
    DATA,
    FROM_HISTOGRAM,
    Card,
    CardChannel,
    Column,
    ColumnKey,
    Shapes,
)
from histlike.formats.combine.faults import THROUGH_HS3, CardError, Findings, Place, number

_COUNTS = ("imax", "jmax", "kmax")
_KEYWORDS = (*_COUNTS, "shapes", "bin", "observation", "process", "rate")
_COUNTING = "FAKE"  # in place of a file
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


class Line(NamedTuple):
    place: Place
    words: list[str]  # in the header, those after the keyword


class Header(NamedTuple):
    card: Card
    # The column of each entry of a row. It is None where a fault leaves the column unknown.
    keys: list[ColumnKey | None]
    kmax: Line | None


def read_header(
    lines: Iterator[Line], origin: str, folders: tuple[Path, ...], findings: Findings
) -> Header | None:
    """Read the lines through `rate`. Return None if the columns cannot even be counted."""
    found: dict[str, list[Line]] = {keyword: [] for keyword in _KEYWORDS}
    for place, words in lines:
        keyword = "observation" if words[0] == "Observation" else words[0]
        if keyword in found:
            found[keyword].append(Line(place, words[1:]))
        if keyword == "rate":
            break
    if not _is_complete(found, origin, findings):
        return None
    channels, names, numbers, rates = _column_lines(found)
    size = _common_length([channels, names, numbers, rates], findings)
    card = Card(_channels(found, channels, rates.place, findings))
    keys: list[ColumnKey | None] = [None] * size
    if len(channels.words) == len(names.words) == size:
        keys = list(_add_columns(card, channels, names, numbers, rates, findings))
        _check_counts(card, found, findings)
        _add_shapes(card, found["shapes"], folders, findings)
    else:
        card.channels.clear()
    return Header(card, keys, found["kmax"][-1] if found["kmax"] else None)


def _is_complete(found: dict[str, list[Line]], origin: str, findings: Findings) -> bool:
    if not found["rate"]:
        findings.fault(
            Place(origin), "there is no 'rate' line. Add one after the two 'process' lines."
        )
        return False
    place, processes = found["rate"][0].place, found["process"]
    if len(processes) < 2:
        findings.fault(
            place,
            f"'rate' follows {counted(len(processes), 'process line')}. Give two before it: one "
            "with the names, and one with numbers that are 0 or less for the signals.",
        )
    elif not found["bin"] or found["bin"][-1] == _observed_bins(found):
        findings.fault(
            processes[-2].place,
            "no 'bin' line gives the channel of each column. Add one before the 'process' lines.",
        )
    else:
        return True
    return False


def _observed_bins(found: dict[str, list[Line]]) -> Line | None:
    """Return the `bin` line that names the channels of the `observation` line, if there is one."""
    if not found["observation"]:
        return None
    before = [each for each in found["bin"] if each.place < found["observation"][-1].place]
    # An observation may also stand among the lines of the columns.
    is_of_columns = before and before[-1] == found["bin"][-1]
    if is_of_columns and len(before[-1].words) == len(found["rate"][0].words):
        before.pop()
    return before[-1] if before else None


def _column_lines(found: dict[str, list[Line]]) -> tuple[Line, Line, Line, Line]:
    def integers(line: Line) -> int:
        return sum(bool(_INTEGER.fullmatch(word)) for word in line.words)

    names, numbers = sorted(found["process"][-2:], key=integers)
    return found["bin"][-1], names, numbers, found["rate"][0]


def _common_length(lines: Sequence[Line], findings: Findings) -> int:
    """Return the number of columns that most of the lines have. The other lines are faults."""
    size = Counter(len(line.words) for line in lines).most_common(1)[0][0]
    model = next(line for line in lines if len(line.words) == size)
    for keyword, line in zip(("bin", "process", "process", "rate"), lines, strict=True):
        if len(line.words) != size:
            findings.fault(
                line.place,
                f"'{keyword}' has {counted(len(line.words), 'column')}, but line "
                f"{model.place.line} has {size}. Give one for each process in each channel.",
            )
    if not size:
        findings.fault(model.place, "there are no columns. Give one for each process.")
    return size


def _channels(
    found: dict[str, list[Line]], of_columns: Line, rate_place: Place, findings: Findings
) -> dict[str, CardChannel]:
    named = _observed_bins(found)
    names = named.words if named else list(dict.fromkeys(of_columns.words))
    place = (named or of_columns).place
    for name, uses in Counter(names).items():
        if uses > 1:
            findings.fault(place, f"the channel {name!r} is there twice. Name each once.")
        if name[0] in "0123456789":
            findings.fault(
                place, f"the channel {name!r} starts with a digit. Rename it, as to 'ch{name}'."
            )
    if not found["observation"]:
        return {name: CardChannel(None, place, rate_place) for name in names}
    place, words = found["observation"][-1]
    channels = {name: CardChannel(FROM_HISTOGRAM, place, rate_place) for name in names}
    if len(words) != len(names):
        findings.fault(
            place,
            f"'observation' has {counted(len(words), 'count')}, but the card has "
            f"{counted(len(names), 'channel')}. Give one for each of {listing(names)}.",
        )
        return channels
    for name, word in zip(names, words, strict=True):
        with findings.at(place):
            count = number(word, f"the observation of {name!r}")
            if count < 0 and count != FROM_HISTOGRAM:
                raise CardError(
                    f"the observation of {name!r} is {word}. Give 0 or more, or -1 for the sum "
                    "of its histogram."
                )
            channels[name].observed = count
    return channels


def _add_columns(
    card: Card, channels: Line, names: Line, numbers: Line, rates: Line, findings: Findings
) -> Iterator[ColumnKey | None]:
    """Add the columns to the card's channels, and yield the key of each."""
    size, roles, before = len(names.words), dict[str, bool](), len(findings.faults)
    for index, (name, process) in enumerate(zip(channels.words, names.words, strict=True)):
        column, key = Column(False, FROM_HISTOGRAM), None
        with findings.at(numbers.place):
            if len(numbers.words) == size:
                column.is_signal = _is_signal(process, numbers.words[index], roles)
        if name not in card.channels:
            hint = suggestion(name, card.channels) if findings.has_room else ""
            findings.fault(
                channels.place,
                f"the channel {name!r} has no observation.{hint} Give it the same name on both "
                "'bin' lines.",
            )
        elif process == DATA:
            findings.fault(names.place, f"{DATA!r} is the name of the data. Rename that process.")
        elif process in card.channels[name].columns:
            findings.fault(
                names.place, f"the channel {name!r} has two columns for {process!r}. Rename one."
            )
        else:
            card.channels[name].columns[process], key = column, (name, process)
        with findings.at(rates.place):
            if len(rates.words) == size:
                column.rate = number(rates.words[index], f"the rate of {process!r} in {name!r}")
        yield key
    for name, channel in card.channels.items():
        channel.is_sound = len(rates.words) == size and len(findings.faults) == before
        if not channel.columns:
            channel.is_sound = False
            findings.fault(
                channel.observation_place,
                f"the channel {name!r} has no column. Give it one, or remove its observation.",
            )


def _is_signal(process: str, word: str, roles: dict[str, bool]) -> bool:
    if not _INTEGER.fullmatch(word):
        raise CardError(
            f"the number of the process {process!r} is {word[:40]!r}. Give an integer: 0 or less "
            "for a signal, and 1 or more for a background."
        )
    if roles.setdefault(process, int(word) <= 0) != (int(word) <= 0):
        raise CardError(
            f"{process!r} is a signal in one channel and a background in another. Give it the "
            "same number in all, or two names."
        )
    return roles[process]


def _check_counts(card: Card, found: dict[str, list[Line]], findings: Findings) -> None:
    processes = {process for _, process in card.keys}
    for line in found["imax"][-1:]:
        check_count("imax", line, len(card.channels), "channels", findings)
    for line in found["jmax"][-1:]:
        check_count("jmax", line, len(processes) - 1, "processes minus one", findings)


def check_count(keyword: str, line: Line, actual: int, meaning: str, findings: Findings) -> None:
    """Record a fault unless the line of imax, jmax or kmax has the actual count or a star."""
    word = line.words[0] if line.words else "missing"
    if word != "*" and not (_INTEGER.fullmatch(word) and int(word) == actual):
        findings.fault(
            line.place,
            f"{keyword} is {word[:40]}, but the number of {meaning} is {actual}. Give that, or *.",
        )


def _add_shapes(
    card: Card, lines: list[Line], folders: tuple[Path, ...], findings: Findings
) -> None:
    """Give each column, and the data of each channel, the `shapes` line that applies to it."""
    by_target: dict[tuple[str, str], Line] = {}
    for line in lines:
        with findings.at(line.place):
            _check_shapes_line(line, by_target)
    for name, channel in card.channels.items() if lines else ():
        live = [process for process, column in channel.columns.items() if column.rate]
        chosen = {p: _shapes_line(by_target, p, name) for p in (*channel.columns, DATA)}
        needed = [*live, *[DATA] * (channel.observed is not None)]
        counting = [p for p in needed if (its := chosen[p]) and its.words[2:3] == [_COUNTING]]
        missing = [process for process in needed if not chosen[process]]
        if counting and set(counting) >= set(live):
            continue
        channel.is_sound &= not (missing or counting)
        if missing:
            findings.fault(
                lines[0].place,
                f"no 'shapes' line covers {listing(missing)} in the channel {name!r}. Add one, "
                f"or 'shapes * {name} {_COUNTING}' if the channel only counts events.",
            )
        if counting:
            findings.fault(
                by_target[_target(by_target, counting[0], name)].place,
                f"the channel {name!r} has {_COUNTING} for {listing(counting)}, and histograms "
                "for its other processes. Give histograms for all of them, or for none.",
            )
        for process, found in chosen.items():
            if found and _is_usable(found):
                shapes = _filled_in(found, process, name, folders)
                if process == DATA:
                    channel.data = shapes
                else:
                    channel.columns[process].shapes = shapes
            elif process in needed:
                channel.is_sound = False


def _check_shapes_line(line: Line, by_target: dict[tuple[str, str], Line]) -> None:
    words = line.words
    if len(words) >= 2 and (first := by_target.setdefault((words[0], words[1]), line)) != line:
        raise CardError(
            f"line {first.place.line} already gives the shapes of the process {words[0]!r} in "
            f"the channel {words[1]!r}. Keep one of the two."
        )
    if len(words) < 4 and words[2:] != [_COUNTING]:
        raise CardError(
            "'shapes' is cut short. Write: shapes PROCESS CHANNEL FILE NOMINAL [VARIED], or "
            f"shapes * CHANNEL {_COUNTING}."
        )
    if words[2] != _COUNTING and not _is_usable(line):
        raise CardError(
            f"{words[3]!r} names an object in a RooWorkspace, or a TTree. Without ROOT only TH1 "
            f"histograms and CSV tables can be read. {THROUGH_HS3}"
        )


def _is_usable(line: Line) -> bool:
    """Tell whether a `shapes` line names histograms. A colon in a ROOT file leads into RooFit."""
    if len(line.words) < 4 or line.words[2] == _COUNTING:
        return False
    return ":" not in line.words[3] or not line.words[2].lower().endswith(".root")


def _target(by_target: dict[tuple[str, str], Line], process: str, channel: str) -> tuple[str, str]:
    targets = ((process, channel), ("*", channel), (process, "*"))
    return next((target for target in targets if target in by_target), ("*", "*"))


def _shapes_line(by_target: dict[tuple[str, str], Line], process: str, channel: str) -> Line | None:
    return by_target.get(_target(by_target, process, channel))


def _filled_in(line: Line, process: str, channel: str, folders: tuple[Path, ...]) -> Shapes:
    file, nominal, *varied = (
        word.replace("$PROCESS", process).replace("$CHANNEL", channel) for word in line.words[2:5]
    )
    return Shapes(file, nominal, varied[0] if varied else None, folders, line.place)
