"""From channels to sparse tables of their cells and modifiers, for the whole model at once."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.norms import INFINITESIMAL
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel, Sample


class Entries(NamedTuple):
    """The modifiers of one yield form, ordered by the sample or the cell that each acts on."""

    owner: Indices  # that sample or cell
    value: Indices  # the parameter or formula that it reads
    numbers: Floats  # a row for each number that describes it

    def of(self, first: int, stop: int) -> "Entries":
        """Return the entries of a range of owners, with those numbered from 0."""
        at = slice(*self.owner.searchsorted((first, stop)).tolist())
        return Entries(self.owner[at] - first, self.value[at], self.numbers[:, at])


class Tables(NamedTuple):
    """A cell is one bin of one sample. They are numbered through the samples of each channel."""

    cell_start: Indices  # by sample
    bin: Indices  # by cell
    nominal: Floats
    floor: Floats
    normsys: Entries  # with ln hi and ln lo
    factors: Entries  # those that multiply a whole sample
    histosys: Entries  # with the odd and the even part of the shift
    bin_factors: Entries
    terms: Entries  # with the template

    @property
    def has_yield(self) -> Mask:
        """Which cells can differ from 0."""
        mask: Mask = self.nominal != 0
        mask[self.histosys.owner] = mask[self.terms.owner] = True
        return mask


def starts(counts: Indices | Sequence[int]) -> Indices:
    """Return where each of several runs begins, and where the last ends.

    >>> starts([2, 0, 3]).tolist()
    [0, 2, 2, 5]
    """
    found = np.zeros(len(counts) + 1, dtype=np.intp)
    np.add.accumulate(counts, out=found[1:], dtype=np.intp)
    return found


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def tabulate(
    channels: Sequence[Channel], parameters: Parameters, value: Mapping[str, int]
) -> Tables:
    """Return the tables. `value` gives what each name of a modifier that is not per bin reads."""
    samples = [sample for channel in channels for sample in channel.samples]
    homes = [channel for channel in channels for _ in channel.samples]
    sizes = np.array([channel.n_bins for channel in homes])
    first_bins = starts([channel.n_bins for channel in channels])[:-1]
    cell_start = starts(sizes)
    to_bin = first_bins.repeat([len(channel.samples) for channel in channels]) - cell_start[:-1]
    clipped = [
        c.clip_samples and bool(s.histosys.names) for c, s in zip(homes, samples, strict=True)
    ]
    factors, bin_factors = _factors(homes, samples, cell_start, parameters, value)
    return Tables(
        cell_start=cell_start,
        bin=np.arange(cell_start[-1]) + to_bin.repeat(sizes),
        nominal=np.concatenate([sample.nominal for sample in samples]),
        floor=np.where(clipped, 0, -np.inf).repeat(sizes),
        normsys=_normsys(samples, value),
        factors=factors,
        histosys=_histosys(samples, cell_start, value),
        bin_factors=bin_factors,
        terms=_terms(samples, cell_start, value),
    )


def _values(names: Sequence[Sequence[str]], value: Mapping[str, int]) -> Indices:
    return np.fromiter(map(value.__getitem__, chain.from_iterable(names)), dtype=np.intp)


def _normsys(samples: Sequence[Sample], value: Mapping[str, int]) -> Entries:
    names = [sample.normsys.names for sample in samples]
    hi = np.concatenate([sample.normsys.hi for sample in samples])
    lo = np.concatenate([sample.normsys.lo for sample in samples])
    acts = (hi != 1) | (lo != 1)
    owner = np.arange(len(samples)).repeat(list(map(len, names)))
    logarithms = np.log(np.maximum([hi[acts], lo[acts]], INFINITESIMAL))
    return Entries(owner[acts], _values(names, value)[acts], logarithms)


def _histosys(samples: Sequence[Sample], cell_start: Indices, value: Mapping[str, int]) -> Entries:
    cells: list[Indices] = [np.empty(0, np.intp)]
    values = cells.copy()
    ups, downs = [np.empty(0)], [np.empty(0)]
    for sample, first in zip(samples, cell_start.tolist(), strict=False):
        if sample.histosys.names:
            up = (sample.histosys.hi - sample.nominal).T
            down = (sample.nominal - sample.histosys.lo).T
            bins, modifiers = np.logical_or(up, down).nonzero()
            cells.append(first + bins)
            values.append(_values([sample.histosys.names], value)[modifiers])
            ups.append(up[bins, modifiers])
            downs.append(down[bins, modifiers])
    up, down = np.concatenate(ups), np.concatenate(downs)
    halves = np.array([(up + down) / 2, (up - down) / 2])
    return Entries(np.concatenate(cells), np.concatenate(values), halves)


def _terms(samples: Sequence[Sample], cell_start: Indices, value: Mapping[str, int]) -> Entries:
    parts: list[tuple[Indices, Indices, Floats]] = [(np.arange(0), np.arange(0), np.empty(0))]
    for sample, first in zip(samples, cell_start.tolist(), strict=False):
        if sample.terms.names:
            bins, rows = sample.terms.templates.T.nonzero()
            values = _values([sample.terms.names], value)[rows]
            parts.append((first + bins, values, sample.terms.templates[rows, bins]))
    cells, values, templates = map(np.concatenate, zip(*parts, strict=True))
    return Entries(cells, values, templates[None])


def _factors(
    channels: Sequence[Channel],
    samples: Sequence[Sample],
    cell_start: Indices,
    parameters: Parameters,
    value: Mapping[str, int],
) -> tuple[Entries, Entries]:
    """Return the factors on whole samples, and those on single bins."""
    whole, runs = [], []
    for s, (channel, sample) in enumerate(zip(channels, samples, strict=True)):
        for factor in sample.factors:
            parameter = parameters.by_name.get(factor.name)
            if parameter and parameter.first_in_channel:
                runs.append((s, parameter.first_in_channel[channel.name], channel.n_bins))
            else:
                whole.append((s, value[factor.name]))
    owners, values = np.array(whole, dtype=np.intp).reshape(-1, 2).T
    of_sample, first, length = np.array(runs, dtype=np.intp).reshape(-1, 3).T
    bins = np.arange(length.sum()) - starts(length)[:-1].repeat(length)
    cells, components = cell_start[of_sample].repeat(length) + bins, first.repeat(length) + bins
    order = np.argsort(cells, kind="stable")
    return (
        Entries(owners, values, np.empty((0, len(owners)))),
        Entries(cells[order], components[order], np.empty((0, len(cells)))),
    )
