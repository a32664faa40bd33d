"""Joining several datacards into one, as combineCards.py does."""

from collections.abc import Sequence

from histlike.formats.combine.card import Card, Row, Variable
from histlike.formats.combine.edits import FORGIVE, apply_edit
from histlike.formats.combine.faults import Findings
from histlike.formats.combine.patterns import Patterns

KEEP_NAMES = "."  # as a label


def join(labelled: Sequence[tuple[str, Card]], findings: Findings, patterns: Patterns) -> Card:
    """Return the card whose likelihood is the product of the cards'. This uses them up."""
    cards, joined = [card for _, card in labelled], Card()
    _share_global_edits(cards, findings, patterns)
    _reconcile_rows(cards, findings)
    _check_params(cards, findings)
    for label, card in labelled:
        _add_channels(joined, label, card, findings)
        joined.rows += card.rows
        joined.params += card.params
        joined.ext_args += card.ext_args
        joined.rate_params += card.rate_params
        joined.formulas += card.formulas
        joined.groups += card.groups
        joined.frozen |= card.frozen
        joined.labels |= card.labels
    _check_roles(joined, findings)
    return joined


def _add_channels(joined: Card, label: str, card: Card, findings: Findings) -> None:
    """Add a card's channels under their new names, which its rows take too."""
    names = {name: name if label == KEEP_NAMES else f"{label}_{name}" for name in card.channels}
    if len(names) == 1 and label != KEEP_NAMES:
        names = dict.fromkeys(names, label)
    for old, channel in card.channels.items():
        if (first := joined.channels.setdefault(names[old], channel)) is not channel:
            findings.fault(
                channel.rate_place,
                f"the channel {names[old]!r} is also in {first.rate_place.origin}. Give each "
                "card a label of its own, as in a=first.txt b=second.txt.",
            )
            del names[old]
    for row in card.rows:
        row.entries = {(names[c], p): entry for (c, p), entry in row.entries.items() if c in names}


def _share_global_edits(cards: Sequence[Card], findings: Findings, patterns: Patterns) -> None:
    """Apply the edits that name no channel to the other cards, as they act on the joined one."""
    edits = [(card, place, words) for card in cards for place, words in card.global_edits]
    for owner, place, words in edits:
        for card in (each for each in cards if each is not owner):
            with findings.at(place):
                apply_edit(card, [*words, FORGIVE], place, patterns)


def _reconcile_rows(cards: Sequence[Card], findings: Findings) -> None:
    """Make an lnN that meets a shape in another card a `shape?`. Other clashes are faults."""
    by_name: dict[str, dict[int, list[Row]]] = {}
    for index, card in enumerate(cards):
        for row in (each for each in card.rows if each.entries):
            by_name.setdefault(row.name, {}).setdefault(index, []).append(row)
    for by_card in (each for each in by_name.values() if len(each) > 1):
        rows = [row for found in by_card.values() for row in found]
        first = next((row for row in rows if row.is_shape), rows[0])
        for found in by_card.values():
            for row in found:
                if first.is_shape and row.type == "lnN" and first.type != "shapeU":
                    if not any(each.is_shape for each in found):
                        row.type = f"{first.type.rstrip('?')}?"
                elif row.type.rstrip("?") != first.type.rstrip("?"):
                    findings.fault(
                        row.place,
                        f"{row.name!r} is a {row.type} here, and a {first.type} in {first.place}. "
                        "Give it one type, or two names.",
                    )
        if len({row.type for row in rows}) > 1:
            for row in rows:
                row.widened = True


def _check_params(cards: Sequence[Card], findings: Findings) -> None:
    firsts: dict[str, Variable] = {}
    for param in (each for card in cards for each in card.params):
        first = firsts.setdefault(param.name, param)
        if first.gaussian != param.gaussian and first.place.origin != param.place.origin:
            findings.fault(
                param.place,
                f"the param {param.name!r} has another mean or width in {first.place}. Give it "
                "the same in both, or two names.",
            )


def _check_roles(card: Card, findings: Findings) -> None:
    firsts: dict[str, str] = {}
    for name, process in card.keys:
        channel, first = card.channels[name], card.channels[firsts.setdefault(process, name)]
        differs = channel.columns[process].is_signal != first.columns[process].is_signal
        if differs and channel.rate_place != first.rate_place:
            findings.fault(
                channel.rate_place,
                f"{process!r} is a signal in one card and a background in another, "
                f"{first.rate_place.origin}. Give it the same number in both, or two names.",
            )
