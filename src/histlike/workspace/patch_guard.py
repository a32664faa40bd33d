"""What a JSON patch may not do to a blinded observation: read its counts, or lift its mark."""

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, length, member, named
from histlike.workspace.marks import blinded_bins, marks_of

Steps = tuple[str, ...]  # the parts of a JSON pointer

UNBLIND = "Only `histlike unblind` lifts the mark."


def observation_at(document: Json, steps: Steps) -> Json:
    """Return the observation that a pointer leads to or into, or None."""
    observations = member(document, "observations")
    if len(steps) < 2 or steps[0] != "observations" or type(observations) is not list:
        return None
    return next((each for i, each in enumerate(observations) if str(i) == steps[1]), None)


def reaches_blinded_counts(document: Json, steps: Steps) -> bool:
    """Tell whether a pointer leads to a blinded count, into one, or to a value that holds one."""
    if steps in ((), ("observations",)):
        observations = member(document, "observations")
        return bool(length(observations)) and any(map(blinded_bins, observations))
    bins = blinded_bins(observation_at(document, steps))
    if not bins or steps[2:3] not in ((), ("data",)):
        return False
    return len(steps) < 4 or steps[3] in map(str, bins)


def shifts_blinded_counts(document: Json, steps: Steps) -> bool:
    """Tell whether adding or removing a value here would move counts out of the blinded bins."""
    observation = observation_at(document, steps)
    if len(steps) != 4 or steps[2] != "data" or member(observation, "blind") is True:
        return False
    return steps[3] in map(str, range(max(blinded_bins(observation), default=-1) + 1))


def refuse_lifted_marks(before: Json, after: Json, origin: str) -> None:
    """Refuse a patched document in which a blinded observation has given way to an open one.

    The patch may have brought the same counts, under the old name or a new one.
    """
    if not (blinded := marks_of(before).blind):
        return
    old = {name for _, name, _ in named(before, "observations")}
    new = {name: each for _, name, each in named(after, "observations")}
    added = [name for name, each in new.items() if name not in old and not blinded_bins(each)]
    for name, bins in blinded.items():
        if name not in new and added:
            raise WorkspaceError(
                f"The blinded channel {name!r} is replaced with {listing(added)} in {origin}, "
                f"which may hold the same counts. Blind that in the patch too. {UNBLIND}"
            )
        every = range(length(member(new.get(name), "data")))
        needed = every if bins is True else [index for index in bins if index in every]
        if not set(blinded_bins(new.get(name))).issuperset(needed):
            raise WorkspaceError(
                f"Channel {name!r} has lost its blinding in {origin}. "
                f"Keep its 'blind' in the patch. {UNBLIND}"
            )
