"""Correlation schemes: which parameters the workspaces of a combination share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from histlike._util.values import one_or_many, unused_name
from histlike.workspace.edit.common import parameters_in
from histlike.workspace.edit.mc_errors import MC_STATISTICS
from histlike.workspace.edit.subject import Patterns, Subject, chosen, parameter_names
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import matching, split_label

# Patterns of the names to share, or for each common name the patterns of those that become it.
Correlate = Iterable[str] | Mapping[str, Iterable[str]] | None


class Scheme(NamedTuple):
    """The options of `Workspace.combine` that choose what is shared."""

    correlate: Correlate
    separate: Patterns
    prefix_channels: bool


def plan(
    subjects: Sequence[Subject], labels: Sequence[str], scheme: Scheme
) -> tuple[list[dict[str, dict[str, str]]], list[str]]:
    """Return what to rename in each workspace, and the names that this keeps apart."""
    own = [parameter_names(each.document) for each in subjects]
    known = dict.fromkeys(name for names in own for name in names)
    groups: dict[str, list[str]] = {}
    for subject, names in zip(subjects, own, strict=True):
        for group, patterns in subject.presentation.groups.items():
            groups.setdefault(group, []).extend(matching(patterns, names))

    def select(asked: Patterns) -> list[str]:
        wanted = [] if asked is None else one_or_many(asked)
        return chosen("modifier", wanted, known, "the workspaces", groups) if wanted else []

    asked = scheme.correlate
    if not isinstance(asked, Mapping):
        asked = dict.fromkeys(known if asked is None else one_or_many(asked), ())
    common = {name: new for new, olds in asked.items() for name in select(olds)}
    shared = {*select(name for name in asked if not asked[name]), *common.values()}
    shared = (shared | _of_pois(subjects)) - {*select(scheme.separate), *_mc_statistics(subjects)}
    if not scheme.prefix_channels:
        shared |= _in_common_channels(subjects)

    modifiers = [{name: common[name] for name in names if name in common} for names in own]
    owners, taken = owners_of([names.keys() - common for names in own]), {*known, *common.values()}
    apart = sorted(name for name, found in owners.items() if len(found) > 1 and name not in shared)
    for name in apart:
        for index in owners[name]:
            modifiers[index][name] = unused_name(f"{name}_{labels[index]}", taken.__contains__)
            taken.add(modifiers[index][name])
    channels = [
        {name: f"{label}_{name}" for name in each.channels if scheme.prefix_channels}
        for each, label in zip(subjects, labels, strict=True)
    ]
    return [{"channel": c, "modifier": m} for c, m in zip(channels, modifiers, strict=True)], apart


def owners_of(names: Sequence[Iterable[str]]) -> dict[str, list[int]]:
    """Return for each name the positions of the lists that have it."""
    owners: dict[str, list[int]] = {}
    for index, each in enumerate(names):
        for name in each:
            owners.setdefault(name, []).append(index)
    return owners


def _of_pois(subjects: Sequence[Subject]) -> set[str]:
    """Return the POIs, and what formulas make them of."""
    measurements = (each.measurement for each in subjects)
    found = (name for m in measurements for name in inputs_of(m.parameters.formulas, m.pois))
    return {split_label(name)[0] for name in found}


def _mc_statistics(subjects: Sequence[Subject]) -> set[str]:
    parameters = (p for each in subjects for p in each.measurement.parameters.by_name.values())
    return {each.name for each in parameters if each.types[0] in MC_STATISTICS}


def _in_common_channels(subjects: Sequence[Subject]) -> set[str]:
    """Return the parameters of the channels that several workspaces have, which become one."""
    owners = owners_of([each.channels for each in subjects])
    channels = [c for s in subjects for c in s.document["channels"] if len(owners[c["name"]]) > 1]
    return set(parameters_in({"channels": channels}))
