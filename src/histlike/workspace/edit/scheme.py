"""Correlation schemes: which parameters the workspaces of a combination share."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, one_or_many, unused_name
from histlike.workspace.edit.common import by_name, list_all, parameters_in, settings_of, with_settings
from histlike.workspace.edit.mc_errors import MC_STATISTICS
from histlike.workspace.edit.subject import Patterns, Subject, chosen, parameter_names
from histlike.workspace.parameters import matching, split_label

# Patterns of the names to share, or for each common name the patterns of those that become it.
Correlate = Iterable[str] | Mapping[str, Iterable[str]] | None


class Scheme(NamedTuple):
    """What to rename in each workspace before they are combined by name."""

    channels: list[dict[str, str]]
    modifiers: list[dict[str, str]]
    apart: list[str]  # the names that several workspaces have, and that are kept independent


def check_labels(labels: Sequence[str], n_workspaces: int) -> None:
    if len(set(labels)) != len(labels) or len(labels) != n_workspaces or not all(map(str.strip, labels)):
        raise WorkspaceError(
            f"The labels are {listing(labels) or 'empty'}. Give {n_workspaces} different words, one "
            "for each workspace."
        )


def plan(
    subjects: Sequence[Subject],
    labels: Sequence[str],
    correlate: Correlate,
    separate: Patterns,
    prefix_channels: bool,
) -> Scheme:
    channels = [
        {name: f"{label}_{name}" for name in each.channels} if prefix_channels else {}
        for each, label in zip(subjects, labels, strict=True)
    ]
    own = [parameter_names(each.document) for each in subjects]
    known = dict.fromkeys(name for names in own for name in names)
    groups: dict[str, list[str]] = {}
    for subject, names in zip(subjects, own, strict=True):
        for group, patterns in subject.presentation.groups.items():
            groups.setdefault(group, []).extend(matching(patterns, names))

    def select(asked: Patterns) -> list[str]:
        wanted = one_or_many(asked or ())
        return chosen("modifier", wanted, known, "the workspaces", groups) if wanted else []

    aliases = correlate if isinstance(correlate, Mapping) else {}
    common = {name: new for new, asked in aliases.items() for name in select(asked) if asked}
    patterns = [name for name in aliases if not aliases[name]] if aliases else correlate
    pois = {split_label(poi)[0] for each in subjects for poi in each.measurement.pois}
    shared = set(known) if correlate is None else {*select(patterns), *aliases, *_with_inputs(subjects, pois)}
    shared -= set(select(separate))
    shared -= {
        name
        for each in subjects
        for name, parameter in each.measurement.parameters.by_name.items()
        if parameter.types[0] in MC_STATISTICS
    }
    shared |= set() if prefix_channels else _in_common_channels(subjects)

    modifiers = [{name: common[name] for name in names if name in common} for names in own]
    owners = _owners([names.keys() - common.keys() for names in own])
    taken = {*known, *aliases}
    apart = sorted(name for name, found in owners.items() if len(found) > 1 and name not in shared)
    for name in apart:
        for index in owners[name]:
            modifiers[index][name] = unused_name(f"{name}_{labels[index]}", taken.__contains__)
            taken.add(modifiers[index][name])
    return Scheme(channels, modifiers, apart)


def _with_inputs(subjects: Sequence[Subject], pois: Collection[str]) -> set[str]:
    """Return the POIs, and the formulas that depend on nothing else."""
    found = set(pois)
    for subject in subjects:
        for name, formula in subject.measurement.parameters.formulas.items():
            if found.issuperset(formula.names):
                found.add(name)
    for subject in subjects:  # A POI that a formula gives is shared only if its inputs are.
        for name, formula in reversed(list(subject.measurement.parameters.formulas.items())):
            found.update(formula.names if name in found else ())
    return found


def _owners(names: Sequence[Iterable[str]]) -> dict[str, list[int]]:
    owners: dict[str, list[int]] = {}
    for index, each in enumerate(names):
        for name in each:
            owners.setdefault(name, []).append(index)
    return owners


def _in_common_channels(subjects: Sequence[Subject]) -> set[str]:
    """Return the parameters of the channels that several workspaces have, which become one."""
    owners = _owners([each.channels for each in subjects])
    channels = [c for s in subjects for c in s.document["channels"] if len(owners[c["name"]]) > 1]
    return set(parameters_in({"channels": channels}))


def as_one_measurement(
    subjects: Sequence[Subject], winner: int | None, notes: list[str]
) -> list[Json]:
    """Return documents that have only their default measurements, under one name and all POIs.

    Where the settings of a shared parameter differ, those nearest to the `winner`, which is 0 or
    −1, hold. Without a winner they are left to clash.
    """
    name = subjects[0].measurement.name
    pois = list(dict.fromkeys(poi for each in subjects for poi in each.measurement.pois))
    defaults = [by_name(each.document["measurements"])[each.measurement.name] for each in subjects]
    settled: dict[str, Json] = {}
    for each in () if winner is None else defaults if winner == 0 else defaults[::-1]:
        settled = settings_of(each) | settled
    documents = []
    for subject, source in zip(subjects, defaults, strict=True):
        if others := by_name(subject.document["measurements"]).keys() - {source["name"]}:
            notes.append(f"Left out the other measurements of {subject.origin}: {list_all(others)}.")
        own = settings_of(source)
        if lost := [key for key, entry in own.items() if settled.get(key, entry) != entry]:
            notes.append(f"Dropped the different settings for {list_all(lost)} of {subject.origin}.")
        result = with_settings(source, (settled.get(key, own[key]) for key in own))
        result = result | {"name": name, "config": result["config"] | {"poi": " ".join(pois)}}
        documents.append(subject.document | {"measurements": [result]})
    return documents


def correlation_notes(
    documents: Sequence[Json], labels: Sequence[str], apart: Sequence[str]
) -> Iterator[str]:
    """Yield a sentence for each set of workspaces that share parameters, with all their names."""
    shared: dict[tuple[int, ...], list[str]] = {}
    for name, found in _owners([parameter_names(each) for each in documents]).items():
        if len(found) > 1:
            shared.setdefault(tuple(found), []).append(name)
    for indices, names in sorted(shared.items(), key=lambda item: (-len(item[0]), item[0])):
        between = list_all([labels[index] for index in indices])
        yield f"Correlated {counted(len(names), 'parameter')} between {between}: {list_all(names)}."
    if not shared:
        yield "The combination correlates no parameters."
    if apart:
        yield f"Kept apart, with each workspace's label after the name: {list_all(apart)}."
