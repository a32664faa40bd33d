"""Parsing one datacard: its lines, and the body that follows the header."""

import io
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from histlike._util.errors import listing, suggestion
from histlike._util.values import counted
from histlike.formats.combine.card import (
    MC_STATISTICS,
    UNBOUNDED,
    Card,
    ColumnKey,
    Derived,
    Group,
    McStatistics,
    Row,
    Variable,
)
from histlike.formats.combine.edits import apply_edit
from histlike.formats.combine.faults import THROUGH_HS3, CardError, Findings, Place, number
from histlike.formats.combine.header import Header, Line, check_count, read_header
from histlike.formats.combine.patterns import Patterns
from histlike.formats.combine.rows import N_ARGUMENTS, check_type, parameter_name, parse_entry

_PARAM_SIGMAS = 4  # the default range of a `param`
_MAX_COUNT = 1e12  # of a gmN
_INFINITE = re.compile(r"(?i)[-+]?inf(inity)?")
_BRACKETS = re.compile(r"\[[^][]*\]")


def parse_card(
    text: str, origin: str, folders: tuple[Path, ...], findings: Findings, patterns: Patterns
) -> Card:
    """Return what a card says, as far as its faults allow. Those go to `findings`.

    `folders` are where its files of histograms will be sought.
    """
    lines = _lines(text, origin)
    if (header := read_header(lines, origin, folders, findings)) is None:
        return Card()
    body = _Body(header, findings, patterns)
    for line in lines:
        body.read(line)
    if header.kmax and body.n_nuisances is not None:
        check_count("kmax", header.kmax, body.n_nuisances, "nuisance rows", findings)
    return header.card


def _lines(text: str, origin: str) -> Iterator[Line]:
    """Yield the words of each line that has any, without comments and rules of dashes."""
    for index, line in enumerate(io.StringIO(text, newline=None), start=1):
        # The name of a histogram may hold a #, as in ROOT's m_#tau.
        comment = r"\s#" if line.lstrip().startswith("shapes") else "#"
        words = re.split(comment, line, maxsplit=1)[0].split()
        if words and not words[0].startswith("--"):
            yield Line(Place(origin, index), words)


def parse_range(word: str, name: str) -> tuple[float, float]:
    """Return the two ends of "[lo,hi]"."""
    ends = word[1:-1].split(",")
    if not _BRACKETS.fullmatch(word) or len(ends) != 2:
        raise CardError(f"the range of {name!r} is {word[:40]!r}. Write it as [0,5].")
    what = f"an end of the range of {name!r}"
    lower, upper = (float(end) if _INFINITE.fullmatch(end) else number(end, what) for end in ends)
    if lower > upper:
        raise CardError(f"the range of {name!r} is {word}. Give the lower end first.")
    return lower, upper


def check_start(variable: Variable) -> Variable:
    lower, upper = variable.bounds
    if not lower <= variable.start <= upper:
        raise CardError(
            f"{variable.name!r} starts at {variable.start:g}, outside its range "
            f"[{lower:g},{upper:g}]. Move the start, or widen the range."
        )
    return variable


class _Body:
    """Reads the lines after `rate` into the header's card."""

    def __init__(self, header: Header, findings: Findings, patterns: Patterns) -> None:
        self.card, self.keys = header.card, header.keys
        self.findings, self.patterns = findings, patterns
        # What kmax counts. It is None after an edit or a line of unknown type, which void kmax.
        self.n_nuisances: int | None = 0
        self.readers: dict[str, Callable[[str, list[str], Place], None]] = {
            "param": self.param,
            "rateParam": self.rate_param,
            "extArg": self.ext_arg,
            "flatParam": lambda name, *_: self.card.labels.add(name),
            "group": self.group,
            MC_STATISTICS: self.mc_statistics,
            "edit": self.edit,
        }

    def read(self, line: Line) -> None:
        if len(line.words) < 2:  # as in Combine
            return
        first, kind, *words = line.words
        name = parameter_name(first)
        try:
            if kind in self.readers:
                # A range may be typed with spaces, as [0, 5].
                joined = _BRACKETS.sub(lambda found: found[0].replace(" ", ""), " ".join(words))
                self.readers[kind](name, joined.split(), line.place)
            else:
                self.row(name, kind, words, line.place)
        except CardError as error:
            self.findings.fault(line.place, str(error))
            self.card.labels.add(name)

    def count_nuisance(self) -> None:
        if self.n_nuisances is not None:
            self.n_nuisances += 1

    def row(self, name: str, kind: str, words: list[str], place: Place) -> None:
        try:
            check_type(kind)
        except CardError:
            self.n_nuisances = None
            raise
        self.count_nuisance()
        row, n_arguments = Row(name, kind, place), N_ARGUMENTS.get(kind, 0)
        self.card.rows.append(row)
        if (n_entries := len(words) - n_arguments) < len(self.keys):
            lead = {"gmN": " after the count of events", "unif": " after the range"}.get(kind, "")
            raise CardError(
                f"the row {name!r} is short: it has {max(n_entries, 0)} of {len(self.keys)} "
                f"entries{lead}. Give one for each column, with - where it has no effect."
            )
        row.arguments = _row_arguments(name, kind, words[:n_arguments])
        for key, word in zip(self.keys, words[n_arguments:], strict=False):
            if word == "-":
                continue
            try:
                if (entry := parse_entry(word, kind, name)) and key:
                    row.entries[key] = entry
            except CardError as error:
                where = f" for {key[1]!r} in {key[0]!r}" if key else ""
                self.findings.fault(place, f"in the row {name!r}{where}, {error}")

    def param(self, name: str, words: list[str], place: Place) -> None:
        self.count_nuisance()
        if len(words) < 2:
            raise CardError("'param' is cut short. Write: NAME param MEAN SIGMA [LO,HI].")
        mean, what = number(words[0], f"the mean of {name!r}"), f"the width of {name!r}"
        if pair := re.fullmatch(r"-([^/]*)/\+([^/]*)", words[1]):
            below, above = number(pair[1], what), number(pair[2], what)
        elif "/" in words[1]:
            raise CardError(f"{what} is {words[1][:40]!r}. Write two widths as -0.1/+0.2.")
        else:
            below = above = number(words[1], what)
        if min(below, above) <= 0:
            raise CardError(f"{what} is {words[1]}. Give a positive one.")
        bounds = mean - _PARAM_SIGMAS * below, mean + _PARAM_SIGMAS * above
        if words[2:] and words[2].startswith("["):
            bounds = parse_range(words[2], name)
        variable = Variable(name, place, mean, bounds, gaussian=(mean, below, above))
        self.card.params.append(check_start(variable))

    def ext_arg(self, name: str, words: list[str], place: Place) -> None:
        if not words:
            raise CardError("'extArg' is cut short. Write: NAME extArg VALUE [LO,HI].")
        self.card.ext_args.append(_free_variable(name, words, place))

    def rate_param(self, name: str, words: list[str], place: Place) -> None:
        if len(words) < 3:
            raise CardError(
                "'rateParam' is cut short. Write: NAME rateParam CHANNEL PROCESS VALUE [LO,HI], "
                "or a formula and its arguments in place of the value."
            )
        with self.findings.at(place):
            for channel, process in self.columns(*words[:2]):
                self.card.channels[channel].columns[process].factors.append(name)
        if len(words) == 3 or words[3].startswith("["):
            self.card.rate_params.append(_free_variable(name, words[2:], place))
        elif len(words) == 4:
            arguments = tuple(words[3].split(","))
            self.card.formulas.append(Derived(name, place, words[2].strip("\"'"), arguments))
        else:
            raise CardError(
                f"the rateParam {name!r} has {counted(len(words) - 2, 'word')} after its process. "
                "Write a formula without spaces, and its arguments as a,b,c."
            )

    def columns(self, channel: str, process: str) -> list[ColumnKey]:
        """Return the columns that a rateParam names. Both words are globs if either has a star."""
        channels = self.card.channels
        if channel in channels and process in channels[channel].columns:
            return [(channel, process)]
        is_glob = "*" in channel + process
        processes = {each for _, each in self.card.keys}
        of_channels = self.select(channel, "channel", list(channels), is_glob)
        of_processes = set(self.select(process, "process", sorted(processes), is_glob))
        found = [(c, p) for c in of_channels for p in channels[c].columns if p in of_processes]
        if channels and not found:
            self.findings.warn(
                "idle-line", "No column matches the rateParam lines for {}.", f"{channel}/{process}"
            )
        return found

    def select(self, word: str, noun: str, names: list[str], is_glob: bool) -> list[str]:
        found = [name for name in names if (fnmatchcase(name, word) if is_glob else name == word)]
        if names and not found:
            raise CardError(
                f"no {noun} matches {word!r}.{suggestion(word, names)} Name one of "
                f"{listing(names)}, or give a pattern with *."
            )
        return found

    def group(self, name: str, words: list[str], place: Place) -> None:
        if len(words) < 2 or words[0] not in ("=", "+="):
            raise CardError("a group is written as: NAME group = A B, or with += to add to it.")
        first = next((group for group in self.card.groups if group.name == name), None)
        if first and words[0] == "=":
            raise CardError(
                f"line {first.place.line} already defines the group {name!r}. Add to it with +=."
            )
        self.card.groups.append(Group(place, name, tuple(map(parameter_name, words[1:]))))

    def mc_statistics(self, channel: str, words: list[str], place: Place) -> None:
        signal, mode = (*words[1:], *("0", "1")[len(words) - 1 :])[:2] if words else ("", "")
        if len(words) > 3 or signal not in ("0", "1") or mode not in ("1", "2"):
            raise CardError(
                f"write this line as: CHANNEL {MC_STATISTICS} THRESHOLD, and then if need be 0 or "
                "1 for include-signal, and 1 or 2 for the histogram mode."
            )
        settings = McStatistics(number(words[0], "the threshold"), signal == "1", int(mode))
        for name in self.select(channel, "channel", list(self.card.channels), "*" in channel):
            self.card.channels[name].mc_statistics = settings

    def edit(self, _: str, words: list[str], place: Place) -> None:
        self.n_nuisances = None
        if self.card.channels:
            apply_edit(self.card, words, place, self.patterns)


def _row_arguments(name: str, kind: str, words: list[str]) -> tuple[float, ...]:
    values = tuple(number(word, f"an argument of the {kind} {name!r}") for word in words)
    if kind == "gmN" and not (0 <= values[0] <= _MAX_COUNT and values[0].is_integer()):
        raise CardError(
            f"the gmN {name!r} has {words[0]} events in its sideband. Give a whole number, and "
            "then an entry for each column."
        )
    if kind == "unif" and values[0] >= values[1]:
        raise CardError(f"the unif {name!r} has an empty range. Give the lower end first.")
    return values


def _free_variable(name: str, words: list[str], place: Place) -> Variable:
    """Return a rateParam or an extArg from its value and any range."""
    if ".root:" in words[0]:
        raise CardError(
            f"{name!r} is imported from the RooWorkspace {words[0]!r}, which only ROOT can read. "
            f"Give its value or its formula on this line. Otherwise: {THROUGH_HS3}"
        )
    start = number(words[0], f"the value of {name!r}")
    fixed = words[1:2] == ["[const]"]
    bounds = parse_range(words[1], name) if words[1:] and not fixed else UNBOUNDED
    return check_start(Variable(name, place, start, bounds, fixed))
