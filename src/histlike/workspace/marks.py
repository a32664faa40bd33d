"""The marks on an observation: `blind`, for all or some of its bins or range, and `validation`.

These functions accept invalid documents too, because error messages must also hide blinded counts.
None changes its input.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from histlike._util.values import Json, counted, is_finite, length, member, named
from histlike.workspace.events import (
    EVERYWHERE,
    PER_EVENT,
    blinded_ranges,
    is_unbinned,
    without_blinded_events,
)
from histlike.workspace.shapes import Ranges, merged, without
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.schema import with_version

MARKS = ("blind", "validation")

# What an observation blinds: all of it, some bins or, if it is unbinned, some ranges.
Blinded: TypeAlias = Literal[True] | Collection[Any]
Blinding: TypeAlias = Mapping[str, Blinded]


class Marks(NamedTuple):
    """The marks to put on the observations of a document, by their names."""

    blind: Blinding
    validation: Collection[str] = ()


def blinded_bins(observation: Json) -> tuple[int, ...]:
    """Return the bins that an observation blinds, in rising order. A malformed mark blinds all.

    For an unbinned observation it only tells whether any range is blinded.

    >>> blinded_bins({"data": [5, 6, 7], "blind": [2, 1]}), blinded_bins({"data": [5, 6, 7]})
    ((1, 2), ())
    """
    if type(observation) is not dict or (mark := observation.get("blind", False)) is False:
        return ()
    if is_unbinned(observation):
        return (0,) if blinded_ranges(observation) else ()
    bins = range(length(observation.get("data")))
    if type(mark) is list and all(is_finite(each) and each in bins for each in mark):
        return tuple(sorted({*map(int, mark)}))
    return tuple(bins)


def marks_of(document: Json) -> Marks:
    """Return the marks that a document has."""
    observations = [(name, each) for _, name, each in named(document, "observations")]
    return Marks(
        {name: observation_blinding(each) for name, each in observations if blinded_bins(each)},
        [name for name, each in observations if each.get("validation") is True],
    )


def observation_blinding(observation: Json) -> Blinded:
    """Return what an observation with the mark `blind` blinds."""
    if is_unbinned(observation):
        return (ranges := blinded_ranges(observation)) == EVERYWHERE or ranges
    return observation["blind"] is True or blinded_bins(observation)


def is_blinded(observation: Json, wanted: Blinded) -> bool:
    """Tell whether an observation blinds at least what is `wanted`, as far as it has those bins."""
    if is_unbinned(observation):
        return not without(_as_ranges(wanted), blinded_ranges(observation))
    every = range(length(member(observation, "data")))
    needed = every if wanted is True or _are_ranges(wanted) else set(every).intersection(wanted)
    return set(blinded_bins(observation)).issuperset(needed)


def _are_ranges(blinded: Collection[Any]) -> bool:
    return any(type(each) is tuple for each in blinded)


def _as_ranges(blinded: Blinded) -> Ranges:
    return merged(blinded) if blinded is not True and _are_ranges(blinded) else EVERYWHERE


def with_marks(document: Json, marks: Marks) -> Json:
    """Return the document with these marks added to those that it has."""

    def marked(observation: Json) -> Json:
        name = observation["name"]
        if name in marks.validation and observation.get("validation", False) is False:
            observation = observation | {"validation": True}
        return _add_blinding(observation, marks.blind[name]) if name in marks.blind else observation

    return with_version(with_observations(document, marked)) if any(marks) else document


def blinded_like(document: Json, other: Json) -> Json:
    """Return the document with every bin blinded that `other` blinds in a channel of that name."""
    sizes = [_binnings(source) for source in (document, other)]
    # Where the binnings differ, a blinded bin of the other may overlap any bin.
    blind: Blinding = {
        name: sizes[0].get(name) != sizes[1][name] or bins
        for name, bins in marks_of(other).blind.items()
    }
    return with_marks(document, Marks(blind))


def _binnings(document: Json) -> dict[str, tuple[int, Json]]:
    """Return each observation's number of bins, and the edges of its channel's observable."""
    edges = {n: member(c.get("observable"), "edges") for _, n, c in named(document, "channels")}
    observations = named(document, "observations")
    return {name: (length(each.get("data")), edges.get(name)) for _, name, each in observations}


def _add_blinding(observation: Json, bins: Blinded) -> Json:
    if is_unbinned(observation):
        if is_blinded(observation, bins):
            return observation
        union = merged([*blinded_ranges(observation), *_as_ranges(bins)])
        return observation | {"blind": union == EVERYWHERE or [list(each) for each in union]}
    present, every = set(blinded_bins(observation)), set(range(length(observation.get("data"))))
    if bins is True or _are_ranges(bins):
        return observation if present == every else observation | {"blind": True}
    if present.issuperset(bins):
        return observation
    return observation | {"blind": sorted(present.union(bins))}


def without_marks(document: Json, keys: Iterable[str] = MARKS) -> Json:
    """Return the document with these marks removed. Its "version" is left as it is."""
    dropped = set(keys)
    return with_observations(
        document, lambda each: {key: each[key] for key in each if key not in dropped}
    )


def mask_counts(document: Json, placeholder: float | None = None) -> Json:
    """Return the document with a placeholder for each blinded count, and no blinded event."""

    def hide(observation: Json) -> Json:
        if not (bins := set(blinded_bins(observation))):
            return observation
        if is_unbinned(observation):
            return without_blinded_events(observation)
        counts = [placeholder if i in bins else n for i, n in enumerate(observation["data"])]
        return observation | {"data": counts}

    return with_observations(document, hide)


def without_events(document: Json) -> Json:
    """Return the document with its lists of events and weights emptied."""

    def emptied(observation: Json) -> Json:
        return observation | {key: [] for key in PER_EVENT if length(observation.get(key))}

    return with_observations(document, emptied)


def with_observations(document: Json, change: Callable[[Json], Json]) -> Json:
    """Return the document with `change` applied to each observation that has a name."""
    if not length(member(document, "observations")):
        return document
    observations = list(document["observations"])
    for index, _, observation in named(document, "observations"):
        observations[index] = change(observation)
    return document | {"observations": observations}


def range_faults(observation: Json, n_bins: int) -> Iterator[Fault]:
    """Yield a fault for each entry of `blind` that lies beyond the channel's last bin."""
    mark = observation.get("blind")
    for position, index in enumerate(mark if type(mark) is list else ()):
        if is_finite(index) and index >= n_bins > 0:
            yield Fault(
                ("blind", position),
                f"blinds bin {index:g}, but the channel has {counted(n_bins, 'bin')}. "
                f"Bins count from 0, so give numbers up to {n_bins - 1}.",
            )


def without_blinded_counts(document: Json, faults: Iterable[Fault]) -> list[Fault]:
    """Replace each fault of a blinded count by one that gives neither its value nor its bin."""

    def reworded(fault: Fault) -> Fault:
        match fault.path:
            case ("observations", int(index), "events" | "weights" as key):
                observation = document["observations"][index]
                if blinded_bins(observation) and type(observation[key]) is not list:
                    return Fault(fault.path, f"has no list as {key}. Give one number per event.")
            case ("observations", int(index), "data", *inside):
                observation = document["observations"][index]
                if inside and inside[0] in blinded_bins(observation):
                    message = (
                        "has a blinded count that is negative or not a finite number. "
                        "Correct the program that wrote it."
                    )
                    return Fault(fault.path[:3], message)
                if member(observation, "blind") and type(observation["data"]) is not list:
                    return Fault(fault.path, "has no list as data. Give one count per bin.")
        return fault

    return list(dict.fromkeys(map(reworded, faults)))
