"""Combining any number of workspaces, one after another, under a correlation scheme."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted
from histlike.workspace.edit.combine import combine, combine_presentations
from histlike.workspace.edit.common import (
    Edit,
    by_name,
    list_all,
    names_in_formulas,
    parameters_in,
    samples_of,
    settings_of,
    with_settings,
)
from histlike.workspace.edit.decorrelate import with_lumi_as_normfactor
from histlike.workspace.edit.labels import qualified
from histlike.workspace.edit.rename import rename
from histlike.workspace.edit.scheme import Scheme, owners_of, plan
from histlike.workspace.edit.subject import Subject, parameter_names
from histlike.workspace.marks import blinded_like
from histlike.workspace.presentation import Presentation
from histlike.workspace.validate.measurements import split_pois


class _Side(NamedTuple):
    document: Json
    presentation: Presentation
    label: str


def are_labels(words: Sequence[str], n_workspaces: int) -> bool:
    """Tell whether each workspace has a word of its own, which can be part of a POI's name."""
    usable = {each for each in words if re.fullmatch(r"[^\s,]+", each)}
    return len(words) == len(usable) == n_workspaces


def combine_all(
    subjects: Sequence[Subject],
    labels: Sequence[str],
    join: str,
    merge_channels: bool,
    scheme: Scheme | None,
) -> Edit:
    """Combine documents from the left. With a scheme, their default measurements become one."""
    if len(subjects) < 2:
        raise WorkspaceError("There is nothing to combine. Give two or more workspaces.")
    if not are_labels(labels, len(subjects)):
        raise WorkspaceError(
            f"The labels are {listing(labels) or 'empty'}. Give {len(subjects)} different words, "
            "one for each workspace, without spaces or commas."
        )
    notes, apart = list[str](), list[str]()
    sides = [_Side(s.document, s.presentation, n) for s, n in zip(subjects, labels, strict=True)]
    if scheme:
        names, apart = plan(subjects, labels, scheme)
        sides = [
            _renamed(*each, apart, notes) for each in zip(subjects, labels, names, strict=True)
        ]
        sides = _with_one_measurement(sides, join, notes)
    # Counts that any side blinds must not be compared in an earlier step.
    documents = [each.document for each in sides]
    sides = [
        each._replace(document=reduce(blinded_like, documents, each.document)) for each in sides
    ]

    is_pair, (document, presentation, _) = len(sides) == 2 and not scheme, sides[0]
    for index, side in enumerate(sides[1:], 1):
        titles = " + ".join(map(repr, labels[:index])), repr(side.label)
        try:
            step = combine(
                document,
                side.document,
                join,
                merge_channels,
                None if is_pair else titles,
                bool(scheme),
            )
        except WorkspaceError as error:
            if is_pair:
                raise
            raise WorkspaceError(f"Cannot combine {titles[0]} with {titles[1]}. {error}") from None
        pair = [(document, presentation), (side.document, side.presentation)]
        (first, own), (_, other) = reversed(pair) if join == "right outer" else pair
        presentation = combine_presentations(own, other, by_name(first["channels"]))
        document = step.document
        notes += step.notes
    if not is_pair:
        notes += _correlation_notes(sides, document, apart)
    return Edit(document, notes, presentation)


def _renamed(
    subject: Subject,
    label: str,
    names: dict[str, dict[str, str]],
    apart: Sequence[str],
    notes: list[str],
) -> _Side:
    """Return a workspace with its default measurement alone, and the names of the scheme."""
    measurements = by_name(subject.document["measurements"])
    document = subject.document | {"measurements": [measurements.pop(subject.default)]}
    if measurements:
        notes.append(f"Left out the other measurements of {label!r}: {list_all(measurements)}.")
    if "lumi" in names["modifier"]:
        document = with_lumi_as_normfactor(document)
    known = parameter_names(document)
    modifiers = {old: new for old, new in names["modifier"].items() if old in known}
    titles = {
        name: qualified(title, label) if name in apart else title
        for name, title in subject.presentation.parameters.items()
    }
    presentation = replace(subject.presentation, parameters=titles)
    edit = rename(document, subject.origin, presentation, names | {"modifier": modifiers})
    notes += edit.notes
    return _Side(edit.document, edit.presentation or presentation, label)


def _with_one_measurement(sides: Sequence[_Side], join: str, notes: list[str]) -> list[_Side]:
    """Give the measurements one name, all the POIs, and the settings of the side that wins."""
    measurements = [each.document["measurements"][0] for each in sides]
    pois = dict.fromkeys(
        poi
        for side, each in zip(sides, measurements, strict=True)
        for poi in split_pois(each["config"]["poi"], parameter_names(side.document))
    )
    winning: dict[str, Json] = {}
    for each in {"left outer": measurements[::-1], "right outer": measurements}.get(join, []):
        winning |= settings_of(each)
    united = []
    for side, source in zip(sides, measurements, strict=True):
        own = settings_of(source)
        if lost := [name for name, entry in own.items() if winning.get(name, entry) != entry]:
            notes.append(f"Dropped the different settings for {list_all(lost)} of {side.label!r}.")
        result = with_settings(source, (winning.get(name, own[name]) for name in own))
        result["name"], result["config"]["poi"] = measurements[0]["name"], " ".join(pois)
        united.append(side._replace(document=side.document | {"measurements": [result]}))
    return united


def _correlation_notes(sides: Sequence[_Side], result: Json, apart: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each set of workspaces that share parameters, with all their names."""

    def parameters(document: Json) -> dict[str, None]:
        own = {(channel, sample["name"]) for channel, sample in samples_of(document)}
        channels = [
            each | {"samples": [s for s in each["samples"] if (each["name"], s["name"]) in own]}
            for each in result["channels"]
        ]
        return parameters_in({"channels": channels}) | names_in_formulas(*document["measurements"])

    shared: dict[tuple[int, ...], list[str]] = {}
    for name, owners in owners_of([parameters(each.document) for each in sides]).items():
        if len(owners) > 1:
            shared.setdefault(tuple(owners), []).append(name)
    for indices, names in sorted(shared.items(), key=lambda item: (-len(item[0]), item[0])):
        between = listing((sides[index].label for index in indices), most=len(sides))
        yield f"Correlated {counted(len(names), 'parameter')} between {between}: {list_all(names)}."
    if not shared:
        yield "The combination correlates no parameters."
    if apart:
        yield f"Kept apart, with each workspace's label after the name: {list_all(apart)}."
