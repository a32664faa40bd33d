"""Setting and lifting the mark `blind`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, one_or_many
from histlike.workspace.edit.common import Edit, by_name, list_all, require
from histlike.workspace.events import blinded_ranges, is_unbinned
from histlike.workspace.marks import (
    Blinded,
    Marks,
    blinded_bins,
    marks_of,
    with_marks,
    with_observations,
)
from histlike.workspace.parameters import matching
from histlike.workspace.shapes import without


class Part(NamedTuple):
    """What to blind or unblind of a channel: some bins, a range or, with neither, all of it."""

    bins: Iterable[int] | None
    between: tuple[float, float] | None
    edges: Mapping[str, Sequence[float] | None]  # by channel


def blind(
    document: Json,
    origin: str,
    channels: Iterable[str],
    part: Part,
    roles: Mapping[str, str | None],
) -> Edit:
    """Blind a part of each channel that a name, pattern or role selects."""
    chosen = _chosen(document, origin, channels, roles)
    if not chosen:
        raise WorkspaceError("The list of channels to blind is empty. Name at least one.")
    return Edit(with_marks(document, Marks(_selected(part, chosen, wholly=False))), ())


def unblind(
    document: Json,
    origin: str,
    channels: Iterable[str] | None,
    part: Part,
    roles: Mapping[str, str | None],
) -> Edit:
    """Lift the mark from a part of the selected channels, by default of all that have it."""
    blinded = marks_of(document).blind
    chosen = _chosen(document, origin, blinded if channels is None else channels, roles)
    chosen = {name: observation for name, observation in chosen.items() if name in blinded}
    if not chosen:
        remedy = f"Only {listing(blinded)} can be unblinded." if blinded else "Use it as it is."
        where = origin if channels is None else f"those channels of {origin}"
        raise WorkspaceError(f"Nothing is blinded in {where}. {remedy}")
    lifted = _selected(part, chosen, wholly=True)

    def unblinded(observation: Json) -> Json:
        if (name := observation["name"]) not in chosen:
            return observation
        left = _left(observation, lifted[name], part.edges.get(name) or ())
        unmarked = {key: value for key, value in observation.items() if key != "blind"}
        return unmarked | {"blind": left} if left else unmarked

    result, first = with_observations(document, unblinded), next(iter(lifted.values()))
    what = "" if first is True else f"the bins {sorted(first)} of "
    what = "the range [{:g}, {:g}] of ".format(*part.between) if part.between else what
    notes = [f"Unblinded {what}{list_all(chosen)}."]
    if still := marks_of(result).blind:
        notes.append(f"There are still blinded bins in {list_all(still)}.")
    return Edit(result, notes)


def _left(observation: Json, lifted: Blinded, edges: Sequence[float]) -> list[Json]:
    """Return the bins, or the ranges, that stay blinded."""
    if lifted is True:
        return []
    if not is_unbinned(observation):
        return sorted(set(blinded_bins(observation)).difference(lifted))
    beyond = ((-math.inf, edges[0]), (edges[-1], math.inf))
    return [list(each) for each in without(blinded_ranges(observation), (*beyond, *lifted))]


def _selected(part: Part, observations: Mapping[str, Json], wholly: bool) -> dict[str, Blinded]:
    """Return the part of each observation. A range takes the bins within it, or that it touches."""
    if part.bins is not None and part.between:
        raise WorkspaceError("Both bins and a range say what is meant. Give only one of them.")
    if not part.between:
        mark: Blinded = part.bins is None or _checked_bins(part.bins, observations)
        return dict.fromkeys(observations, mark)
    (low, high), found = map(float, part.between), dict[str, Blinded]()
    for name, observation in observations.items():
        if not (edges := part.edges.get(name)):
            raise WorkspaceError(f"Channel {name!r} has no observable and no edges. Give bins.")
        bins = {
            index
            for index, (start, stop) in enumerate(pairwise(edges))
            if (low <= start and stop <= high) or (start < high and low < stop and not wholly)
        }
        if not (bins or (is_unbinned(observation) and edges[0] < high and low < edges[-1])):
            raise WorkspaceError(
                f"The range [{low:g}, {high:g}] holds {'no whole bin' if wholly else 'nothing'} of "
                f"channel {name!r}, which spans [{edges[0]:g}, {edges[-1]:g}]. Give another."
            )
        found[name] = [(low, high)] if is_unbinned(observation) else bins
    return found


def _chosen(
    document: Json, origin: str, asked: Iterable[str], roles: Mapping[str, str | None]
) -> dict[str, Json]:
    """Return the observations that some names, patterns or roles select, by name."""
    observations = by_name(document["observations"])
    names = []
    for wanted in one_or_many(asked):
        if not isinstance(wanted, str):
            raise WorkspaceError(f"{wanted!r} is not the name of a channel. Give bins as `bins`.")
        by_role = [name for name, role in roles.items() if role == wanted]
        names += matching([wanted], observations) or by_role or [wanted]
    require("channel", names, observations, origin)
    return {name: observations[name] for name in names}


def _checked_bins(bins: Iterable[int], observations: Mapping[str, Json]) -> set[int]:
    given = list(bins) if isinstance(bins, Iterable) else [bins]
    if not given or not all(isinstance(i, Integral) and type(i) is not bool for i in given):
        raise WorkspaceError(
            f"The bins are {given!r:.60}. Give their numbers, counted from 0, such as [15, 16]."
        )
    for name, observation in observations.items():
        if is_unbinned(observation):
            raise WorkspaceError(
                f"Channel {name!r} is unbinned. Give a range of its observable with --between, "
                "or between=."
            )
        n_bins = len(observation["data"])
        if outside := [index for index in given if not 0 <= index < n_bins]:
            raise WorkspaceError(
                f"There is no bin {outside[0]} in channel {name!r}, which has "
                f"{counted(n_bins, 'bin')}. Give numbers from 0 to {n_bins - 1}."
            )
    return {int(index) for index in given}
