"""Choosing which bins of a channel `rebin` merges and drops."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import counted
from histlike.workspace.edit.mc_errors import in_channel, mc_variances
from histlike.workspace.edit.subject import Patterns, Subject
from histlike.workspace.structure import Sample

_SAME_EDGE = 1e-4  # of the narrower of the two bins at an edge


class Request(NamedTuple):
    """The options of `Workspace.rebin`."""

    merge: int | None
    edges: Sequence[float] | None
    mc_precision: float | None
    min_yield: float | None
    samples: Patterns
    drop: Sequence[int]

    @property
    def is_automatic(self) -> bool:
        return self.mc_precision is not None or self.min_yield is not None


class NewBins(tuple[range, ...]):
    """The old bins that make up each new one."""

    __slots__ = ()

    @property
    def places(self) -> dict[int, int]:
        """The new bin of each old one that is not dropped."""
        return {old: new for new, members in enumerate(self) for old in members}

    def sums(self, values: ArrayLike) -> Floats:
        """Add up the last axis."""
        starts = np.cumsum([0, *map(len, self[:-1])])
        kept = np.asarray(values, dtype=np.float64)[..., list(self.places)]
        return np.add.reduceat(kept, starts, axis=-1)

    def in_quadrature(self, values: ArrayLike) -> Floats:
        return np.sqrt(self.sums(np.square(np.asarray(values, dtype=np.float64))))


def check_request(request: Request) -> None:
    ways = [request.merge is not None, request.edges is not None, request.is_automatic]
    if sum(ways) > 1 or not (any(ways) or request.drop):
        raise WorkspaceError(
            "Give one way to rebin: 'merge', 'edges', or 'mc_precision' and 'min_yield'. "
            "'drop' can go with any of them, or alone."
        )
    if request.samples is not None and not request.is_automatic:
        raise WorkspaceError("'samples' is for 'mc_precision' and 'min_yield'. Leave it out.")
    if request.merge is not None and request.merge < 1:
        raise WorkspaceError(f"merge is {request.merge}. Give a number of bins, such as 2.")
    if request.mc_precision is not None and not 0 < request.mc_precision <= 1:
        raise WorkspaceError(
            f"mc_precision is {request.mc_precision:g}. Give a fraction, such as 0.1 for 10%."
        )
    if request.min_yield is not None and not 0 <= request.min_yield < math.inf:
        raise WorkspaceError(f"min_yield is {request.min_yield:g}. Give a number of events.")
    edges = request.edges
    if edges is not None and not (
        len(edges) > 1 and np.isfinite(edges).all() and np.diff(edges).min() > 0
    ):
        raise WorkspaceError(f"The edges are {edges!r:.60}. Give two or more numbers that rise.")


def new_bins(
    subject: Subject, names: Sequence[str], request: Request, notes: list[str]
) -> dict[str, NewBins]:
    """Return the new bins of some channels. Those that share a shapefactor get the same."""
    if request.is_automatic:
        return _automatic(subject, names, request, notes)
    found = {}
    for name in names:
        if request.edges is not None:
            found[name] = _at_edges(subject, name, request.edges, request.drop)
            continue
        size = request.merge or 1
        runs = _runs(subject, [name], request.drop)
        found[name] = NewBins(run[i : i + size] for run in runs for i in range(0, len(run), size))
        if any(len(each) < size for each in found[name]):
            notes.append(
                f"The bins of {name!r} do not divide by {size}, so the last one of a stretch "
                "takes fewer."
            )
    return found


def _runs(subject: Subject, names: Sequence[str], drop: Sequence[int]) -> list[range]:
    """Return the stretches of adjoining bins that are not dropped."""
    n_bins = subject.channels[names[0]].n_bins
    if outside := [index for index in drop if not 0 <= index < n_bins]:
        raise WorkspaceError(
            f"There is no bin {outside[0]} in channel {names[0]!r}, which has "
            f"{counted(n_bins, 'bin')}. Give numbers from 0 to {n_bins - 1}."
        )
    breaks = (index for name in names for index in subject.presentation.channel(name).breaks)
    cuts, dropped = sorted({0, n_bins, *breaks, *drop, *(index + 1 for index in drop)}), set(drop)
    if not (runs := [range(low, high) for low, high in pairwise(cuts) if low not in dropped]):
        raise WorkspaceError(f"This would drop every bin of {names[0]!r}. Prune the channel.")
    return runs


def _at_edges(subject: Subject, name: str, wanted: Sequence[float], drop: Sequence[int]) -> NewBins:
    given = subject.edges(name)
    edges = np.array(given or range(subject.channels[name].n_bins + 1), dtype=np.float64)
    widths, cuts = np.diff(edges), []
    for edge in wanted:
        at = int(np.abs(edges - edge).argmin())
        if abs(edges[at] - edge) > _SAME_EDGE * widths[max(at - 1, 0) : at + 1].min():
            known = "" if given else " It has no edges, so these count its bins from 0."
            raise WorkspaceError(
                f"Channel {name!r} has no bin edge at {edge:g}, and bins cannot be split.{known} "
                f"The nearest is {edges[at]:.10g}."
            )
        cuts.append(at)
    kept, found = {index for run in _runs(subject, [name], drop) for index in run}, []
    for low, high in pairwise(cuts):
        if inside := sorted(kept.intersection(range(low, high))):
            found.append(range(inside[0], inside[-1] + 1))
            if len(found[-1]) > len(inside):
                raise WorkspaceError(
                    f"A dropped bin of {name!r} lies inside the new bin from {edges[low]:g} to "
                    f"{edges[high]:g}. Put an edge next to it."
                )
    if not found:
        raise WorkspaceError(f"This would drop every bin of {name!r}. Prune the channel.")
    return NewBins(found)


def _automatic(
    subject: Subject, names: Sequence[str], request: Request, notes: list[str]
) -> dict[str, NewBins]:
    """Merge bins from the last one down, until each is good enough. No count enters this."""
    samples = None if request.samples is None else subject.chosen_samples(request.samples)
    sums = {name: _yields_and_variances(subject, name, samples) for name in names}
    lacking = [name for name in names if not sums[name][1].any()]
    if lacking and request.mc_precision is not None:
        if len(lacking) == len(names):
            raise WorkspaceError(
                f"The samples that count in {listing(lacking)} have no MC statistics, so their "
                "precision is unknown. Give them a staterror, or rebin by 'min_yield'."
            )
        notes.append(f"The samples that count in {listing(lacking)} have no MC statistics.")

    def is_good(total: Floats) -> bool:
        yields, variances = total.T
        precise = request.mc_precision is None or variances <= (request.mc_precision * yields) ** 2
        return bool(np.all((yields > 0) & (yields >= (request.min_yield or 0)) & precise))

    found: dict[str, NewBins] = {}
    for linked in _linked(subject, names):
        table, groups = np.array([sums[name] for name in linked]), list[range]()
        for run in _runs(subject, linked, request.drop):
            own, stop = list[range](), run.stop
            for start in reversed(run):
                if is_good(table[..., start:stop].sum(axis=-1)):
                    own, stop = [range(start, stop), *own], start
            while stop > run.start and own:  # The first bins join their neighbour.
                stop = own.pop(0).stop
                if is_good(table[..., run.start : stop].sum(axis=-1)):
                    own, stop = [range(run.start, stop), *own], run.start
            if not own:
                notes.append(
                    f"The bins {run.start} to {run[-1]} of {listing(linked)} fall short of the "
                    "target even as one bin."
                )
            groups += own or [run]
        found |= dict.fromkeys(linked, NewBins(groups))
    return found


def _linked(subject: Subject, names: Sequence[str]) -> Iterable[list[str]]:
    """Return the channels in sets that shapefactors join."""
    sets = {name: [name] for name in names}
    for each in subject.measurement.parameters.by_name.values():
        users = [name for name in each.first_in_channel if name in sets]
        sizes = {subject.channels[name].n_bins for name in users}
        if each.types == ("shapefactor",) and len(sizes) == 1:
            joined = sorted({other for name in users for other in sets[name]})
            sets |= dict.fromkeys(joined, joined)
    return {each[0]: each for each in sets.values()}.values()


def _yields_and_variances(subject: Subject, name: str, samples: Sequence[str] | None) -> Floats:
    """Return the sums of some samples at the starting values, by default of the background."""
    channel, measurement = subject.channels[name], subject.measurement
    parameters, signal = measurement.parameters, measurement.signal_factors

    def starts(sample: Sample) -> Iterator[Floats]:
        for factor in (each for each in sample.factors if each.name not in signal):
            if factor.type in ("normfactor", "lumi"):
                yield parameters.init[parameters.components(factor.name)]
            elif factor.type == "shapefactor":
                yield parameters.init[in_channel(parameters, factor.name, channel)]

    if samples is None:
        background = [s for s in channel.samples if not any(f.name in signal for f in s.factors)]
        samples = [each.name for each in background or channel.samples]
    elif not any(each.name in samples for each in channel.samples):
        raise WorkspaceError(f"Channel {name!r} has none of {listing(samples)}. Leave it out.")
    variances, sums = mc_variances(subject, name), np.zeros((2, channel.n_bins))
    for sample in (each for each in channel.samples if each.name in samples):
        factor = math.prod(starts(sample), start=np.ones(channel.n_bins))
        sums += factor * sample.nominal, factor**2 * variances[sample.name]
    return sums
