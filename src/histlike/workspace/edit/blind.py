"""Setting and lifting the mark `blind`."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Literal

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted, one_or_many
from histlike.workspace.edit.common import Edit, by_name, list_all, require
from histlike.workspace.marks import Marks, blinded_bins, marks_of, with_marks, with_observations
from histlike.workspace.parameters import matching


def blind(
    document: Json,
    origin: str,
    channels: Iterable[str],
    bins: Iterable[int] | None,
    roles: Mapping[str, str | None],
) -> Edit:
    """Blind these bins, or all bins, of each channel that a name, pattern or role selects."""
    chosen = _chosen(document, origin, channels, roles)
    if not chosen:
        raise WorkspaceError("The list of channels to blind is empty. Name at least one.")
    mark: Literal[True] | set[int] = bins is None or _checked_bins(bins, chosen)
    return Edit(with_marks(document, Marks(dict.fromkeys(chosen, mark))), ())


def unblind(
    document: Json,
    origin: str,
    channels: Iterable[str] | None,
    bins: Iterable[int] | None,
    roles: Mapping[str, str | None],
) -> Edit:
    """Lift the mark from these bins, or all bins, of the selected channels, by default of all."""
    blinded = marks_of(document).blind
    chosen = _chosen(document, origin, blinded if channels is None else channels, roles)
    chosen = {name: observation for name, observation in chosen.items() if name in blinded}
    if not chosen:
        remedy = f"Only {listing(blinded)} can be unblinded." if blinded else "Use it as it is."
        where = origin if channels is None else f"those channels of {origin}"
        raise WorkspaceError(f"Nothing is blinded in {where}. {remedy}")
    lifted = None if bins is None else _checked_bins(bins, chosen)

    def unblinded(observation: Json) -> Json:
        if observation["name"] not in chosen:
            return observation
        left = [] if lifted is None else sorted(set(blinded_bins(observation)) - lifted)
        unmarked = {key: value for key, value in observation.items() if key != "blind"}
        return unmarked | {"blind": left} if left else unmarked

    result = with_observations(document, unblinded)
    what = "" if lifted is None else f"the bins {sorted(lifted)} of "
    notes = [f"Unblinded {what}{list_all(chosen)}."]
    if still := marks_of(result).blind:
        notes.append(f"There are still blinded bins in {list_all(still)}.")
    return Edit(result, notes)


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
        n_bins = len(observation["data"])
        if outside := [index for index in given if not 0 <= index < n_bins]:
            raise WorkspaceError(
                f"There is no bin {outside[0]} in channel {name!r}, which has "
                f"{counted(n_bins, 'bin')}. Give numbers from 0 to {n_bins - 1}."
            )
    return {int(index) for index in given}
