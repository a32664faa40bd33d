"""The lines `nuisance edit VERB ...`, each of which changes the rows above it."""

import math
from collections.abc import Sequence

from histlike._util.errors import listing, suggestion
from histlike.formats.combine.card import Card, ColumnKey, Entry, Row
from histlike.formats.combine.faults import CardError, Place
from histlike.formats.combine.patterns import Patterns
from histlike.formats.combine.rows import LINEAR, LOG_NORMAL, N_ARGUMENTS, check_type, parse_entry

FORGIVE = "ifexists"
_OPTIONS = (FORGIVE, "overwrite", "addq")
_USAGE = {
    "add": "PROCESS CHANNEL NAME TYPE VALUE",
    "drop": "PROCESS CHANNEL NAME",
    "rename": "PROCESS CHANNEL OLD NEW",
    "merge": "PROCESS CHANNEL KEPT ABSORBED",
    "split": "PROCESS CHANNEL OLD NEW1 NEW2 VALUE1 VALUE2",
    "changepdf": "NAME TYPE",
    "freeze": "NAME",
}


class _NoMatchError(CardError):
    """An edit that finds nothing to change, which `ifexists` forgives."""


def apply_edit(card: Card, words: Sequence[str], place: Place, patterns: Patterns) -> None:
    """Change the card as the words after `nuisance edit` say."""
    verb, *rest = words or [""]
    if verb not in _USAGE:
        raise CardError(
            f"{verb!r} is no edit.{suggestion(verb, _USAGE)} Give one of {', '.join(_USAGE)}."
        )
    arguments = [word for word in rest if word not in _OPTIONS]
    edit = _Edit(card, place, patterns, set(rest).intersection(_OPTIONS))
    renames_all = verb == "rename" and len(arguments) == 2
    if not renames_all and len(arguments) != len(_USAGE[verb].split()):
        short = ", or only OLD NEW" if verb == "rename" else ""
        raise CardError(f"write this edit as: nuisance edit {verb} {_USAGE[verb]}{short}.")
    try:
        getattr(edit, "rename_everywhere" if renames_all else verb)(*arguments)
    except _NoMatchError as error:
        if FORGIVE not in edit.options:
            raise CardError(f"{error} Correct that, or end the line with {FORGIVE}.") from None
    if renames_all or verb in ("changepdf", "freeze"):
        card.global_edits.append((place, list(words)))


class _Edit:
    """One line of `nuisance edit`, with a method for each verb."""

    def __init__(self, card: Card, place: Place, patterns: Patterns, options: set[str]) -> None:
        self.card, self.place, self.patterns, self.options = card, place, patterns, options

    def select(self, pattern: str, noun: str, names: Sequence[str]) -> set[str]:
        if not (found := self.patterns.whole(pattern, names)):
            raise _NoMatchError(f"no {noun} matches {pattern!r}.{suggestion(pattern, names)}")
        return set(found)

    def columns(self, process: str, channel: str) -> list[ColumnKey]:
        channels = self.select(channel, "channel", list(self.card.channels))
        keys = [key for key in self.card.keys if key[0] in channels]
        processes = self.select(process, f"process in {channel!r}", [key[1] for key in keys])
        return [key for key in keys if key[1] in processes]

    def rows(self, pattern: str) -> list[Row]:
        names = self.select(pattern, "row above this line", [row.name for row in self.card.rows])
        return [row for row in self.card.rows if row.name in names]

    def row_for(self, name: str, kind: str) -> Row:
        """Return the row of this name and type, which is added if the name is new."""
        check_type(kind)
        rows = [row for row in self.card.rows if row.name == name]
        if same := next((row for row in rows if row.type == kind), None):
            return same
        if rows:
            raise CardError(
                f"{name!r} is a {rows[0].type} on line {rows[0].place.line}, and would be a "
                f"{kind} here. Give it one type, or choose another name."
            )
        if kind in N_ARGUMENTS:
            raise CardError(f"an edit cannot make a new {kind}. Write {name!r} as a row.")
        self.card.rows.append(row := Row(name, kind, self.place))
        return row

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        keys, row = self.columns(process, channel), self.row_for(name, kind)
        entry = parse_entry(value, kind, name)
        for key in keys:
            if key not in row.entries or "overwrite" in self.options:
                _put(row, key, entry)
            elif entry and "addq" in self.options:
                _add_in_quadrature(row, key, entry)
            elif entry:
                raise CardError(
                    f"{name!r} already has an entry for {key[1]!r} in {key[0]!r}. End the line "
                    "with overwrite, or with addq to add the two in quadrature."
                )

    def take(self, process: str, channel: str, name: str) -> list[tuple[Row, ColumnKey, Entry]]:
        """Remove the chosen entries from the rows that match `name`, and return them."""
        keys, rows = self.columns(process, channel), self.rows(name)
        return [(r, key, r.entries.pop(key)) for r in rows for key in keys if key in r.entries]

    def drop(self, process: str, channel: str, name: str) -> None:
        self.take(process, channel, name)

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        added: dict[int, Row] = {}
        for row, key, entry in self.take(process, channel, old):
            moved = added.setdefault(id(row), Row(new, row.type, row.place, {}, row.arguments))
            moved.entries[key] = entry
        for moved in added.values():
            twin = next((r for r in self.card.rows if (r.name, r.type) == (new, moved.type)), None)
            if (
                twin
                and twin.arguments == moved.arguments
                and not twin.entries.keys() & moved.entries
            ):
                twin.entries |= moved.entries
            else:
                self.card.rows.append(moved)

    def rename_everywhere(self, old: str, new: str) -> None:
        card = self.card
        if old not in card.names:
            raise _NoMatchError(f"no line above declares {old!r}.{suggestion(old, card.names)}")

        def renamed(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(new if name == old else name for name in names)

        for row in card.rows:
            (row.name,) = renamed([row.name])
        for variables in (card.params, card.ext_args, card.rate_params):
            variables[:] = [v._replace(name=new) if v.name == old else v for v in variables]
        card.formulas = [
            each._replace(name=renamed([each.name])[0], arguments=renamed(each.arguments))
            for each in card.formulas
        ]
        card.groups = [group._replace(members=renamed(group.members)) for group in card.groups]
        card.frozen = set(renamed(list(card.frozen)))
        for channel in card.channels.values():
            for column in channel.columns.values():
                column.factors[:] = renamed(column.factors)

    def merge(self, process: str, channel: str, kept: str, absorbed: str) -> None:
        for source, key, entry in self.take(process, channel, absorbed):
            row = self.row_for(kept, source.type)
            if key in row.entries:
                _add_in_quadrature(row, key, entry)
            else:
                row.entries[key] = entry

    def split(self, process: str, channel: str, old: str, *names_and_values: str) -> None:
        parts = list(zip(names_and_values[:2], names_and_values[2:], strict=True))
        for source, key, _ in self.take(process, channel, old):
            for name, value in parts:
                _put(self.row_for(name, source.type), key, parse_entry(value, source.type, name))

    def changepdf(self, name: str, kind: str) -> None:
        check_type(kind)
        for row in self.rows(name):
            row.entries = {key: _converted(row, entry, kind) for key, entry in row.entries.items()}
            row.type, row.arguments = kind, row.arguments if kind == row.type else ()

    def freeze(self, pattern: str) -> None:
        self.card.frozen |= self.select(pattern, "parameter above this line", self.card.names)


def _put(row: Row, key: ColumnKey, entry: Entry | None) -> None:
    if entry:
        row.entries[key] = entry
    else:
        row.entries.pop(key, None)


def _add_in_quadrature(row: Row, key: ColumnKey, entry: Entry) -> None:
    """Add ln κ in quadrature, on each side if either entry is a pair."""

    def added(first: float, second: float) -> float:
        a, b = math.log(first), math.log(second)
        if a * b < 0:
            raise CardError(
                f"the factors {first:g} and {second:g} for {key[1]!r} in {key[0]!r} point in "
                "opposite directions, so they cannot be added in quadrature. Keep them apart."
            )
        return _exp(math.copysign(math.hypot(a, b), a + b))

    if row.type not in LOG_NORMAL:
        raise CardError(
            f"{row.name!r} is a {row.type}, and only {listing(LOG_NORMAL)} can be added in "
            "quadrature. Keep the two apart."
        )
    old = row.entries[key]
    down, up = map(added, old.pair, entry.pair)
    is_symmetric = old.down is None and entry.down is None
    row.entries[key] = Entry(up, None if is_symmetric else down, old.stem)


def _converted(row: Row, entry: Entry, kind: str) -> Entry:
    """Return an entry as a row of another type has it."""
    both = {row.type, kind}
    is_alike = len(both) == 1 or both == {*LOG_NORMAL} or (row.type, kind) == ("unif", "trG")
    if is_alike or (row.is_shape and kind.startswith("shape") and entry.down is None):
        return entry
    if row.type in LOG_NORMAL and kind == "trG" and entry.down is None:
        return entry._replace(value=math.log(entry.value))
    if row.type in LINEAR and kind in LOG_NORMAL:
        return entry._replace(value=_exp(entry.value))
    what = f"the {'asymmetric ' * (entry.down is not None)}{row.type} {row.name!r}"
    raise CardError(f"{what} cannot become a {kind}. Write it as a row of that type.")


def _exp(exponent: float) -> float:
    if abs(exponent) > math.log(1e300):
        raise CardError(f"this edit gives the factor exp({exponent:g}). Check the entries.")
    return math.exp(exponent)
