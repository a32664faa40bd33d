"""From channels to sparse tables of their cells and modifiers, for the whole model at once."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.norms import INFINITESIMAL
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import BinModifiers, Channel, Sample, Variations

_LOG_OF_ZERO = -1e4  # Its exponential is 0.


class Entries(NamedTuple):
    """The modifiers of one yield form, ordered by the sample or the cell that each acts on."""

    owner: Indices  # that sample or cell
    value: Indices  # the parameter or formula that it reads
    numbers: Floats  # a row for each number that describes it

    def of(self, first: int, stop: int) -> "Entries":
        """Return the entries of a range of owners, with those numbered from 0."""
        if not len(self.owner):
            return self
        at = slice(*self.owner.searchsorted((first, stop)).tolist())
        return Entries(self.owner[at] - first, self.value[at], self.numbers[:, at])


class Tables(NamedTuple):
    """A cell is one bin of one sample. They are numbered through the samples of each channel."""

    cell_start: Indices  # by sample
    bin: Indices  # by cell
    nominal: Floats  # less the floor, or as a logarithm, in the samples of `templates`
    floor: Floats
    # If any normsys or histosys has a `smooth_within` of its own, that is a third number.
    normsys: Entries  # with ln hi and ln lo
    factors: Entries  # those that multiply a whole sample
    histosys: Entries  # with the odd and the even part of the shift
    bin_factors: Entries  # with the scale
    templates: Entries  # by sample, with the fields of `Templates`. They read no value.
    additions: Entries  # with the error
    terms: Entries  # with the template

    @property
    def has_yield(self) -> Mask:
        """Which cells can differ from 0."""
        mask: Mask = self.nominal != 0
        mask[self.histosys.owner] = mask[self.terms.owner] = mask[self.additions.owner] = True
        for s in self.templates.owner.tolist():
            mask[self.cell_start[s] : self.cell_start[s + 1]] = True
        return mask


_NO_ENTRIES = Entries(np.empty(0, np.intp), np.empty(0, np.intp), np.empty((1, 0)))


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
        not s.log_shifts and (s.floor is not None or (c.clip_samples and bool(s.histosys.names)))
        for c, s in zip(homes, samples, strict=True)
    ]
    factors, bin_factors = _factors(homes, samples, cell_start, parameters, value)
    return Tables(
        cell_start=cell_start,
        bin=np.arange(cell_start[-1]) + to_bin.repeat(sizes),
        nominal=np.concatenate([_nominal(sample) for sample in samples]),
        floor=np.where(clipped, 0, -np.inf).repeat(sizes),
        normsys=_normsys(samples, value),
        factors=factors,
        histosys=_histosys(samples, cell_start, value),
        bin_factors=bin_factors,
        templates=_templates(samples),
        additions=_in_one_bin([sample.additive for sample in samples], cell_start, value),
        terms=_terms(samples, cell_start, value),
    )


def _nominal(sample: Sample) -> Floats:
    if sample.shape is not None:  # Its part of the block gives each bin its share.
        return np.full(len(sample.nominal), sample.total)
    if sample.log_shifts:
        return np.where(sample.nominal > 0, np.log(sample.nominal), _LOG_OF_ZERO)
    return sample.nominal - sample.floor if sample.floor else sample.nominal


def _templates(samples: Sequence[Sample]) -> Entries:
    if not (owners := [s for s, sample in enumerate(samples) if sample.is_reshaped]):
        return _NO_ENTRIES
    numbers = [
        (each.floor or 0, each.nominal.sum() if each.keep_total else 0, each.log_shifts)
        for each in map(samples.__getitem__, owners)
    ]
    return Entries(np.array(owners), np.zeros(len(owners), np.intp), np.array(numbers, float).T)


def _in_one_bin(
    of_samples: Sequence[BinModifiers], cell_start: Indices, value: Mapping[str, int]
) -> Entries:
    if not any(names := [each.names for each in of_samples]):
        return _NO_ENTRIES
    cells = cell_start[:-1].repeat(list(map(len, names)))
    cells += np.concatenate([each.bins for each in of_samples])
    sizes, order = np.concatenate([each.sizes for each in of_samples]), cells.argsort(kind="stable")
    return Entries(cells[order], _values(names, value)[order], sizes[None, order])


def _own_widths(of_samples: Sequence[Variations]) -> list[Floats] | None:
    """Return each sample's `smooth_within`, with NaN for none; or None if no sample has any."""
    if all(each.smooth_within is None for each in of_samples):
        return None
    return [
        np.full(len(each.names), np.nan) if each.smooth_within is None else each.smooth_within
        for each in of_samples
    ]


def _values(names: Sequence[Sequence[str]], value: Mapping[str, int]) -> Indices:
    return np.fromiter(map(value.__getitem__, chain.from_iterable(names)), dtype=np.intp)


def _normsys(samples: Sequence[Sample], value: Mapping[str, int]) -> Entries:
    names = [sample.normsys.names for sample in samples]
    hi = np.concatenate([sample.normsys.hi for sample in samples])
    lo = np.concatenate([sample.normsys.lo for sample in samples])
    acts = (hi != 1) | (lo != 1)
    owner = np.arange(len(samples)).repeat(list(map(len, names)))
    numbers = np.log(np.maximum([hi[acts], lo[acts]], INFINITESIMAL))
    if widths := _own_widths([sample.normsys for sample in samples]):
        numbers = np.vstack([numbers, np.concatenate(widths)[acts]])
    return Entries(owner[acts], _values(names, value)[acts], numbers)


def _histosys(samples: Sequence[Sample], cell_start: Indices, value: Mapping[str, int]) -> Entries:
    cells: list[Indices] = [np.empty(0, np.intp)]
    values = cells.copy()
    ups, downs, widths = [np.empty(0)], [np.empty(0)], [np.empty(0)]
    own_widths = _own_widths([sample.histosys for sample in samples])
    for s, (sample, first) in enumerate(zip(samples, cell_start.tolist(), strict=False)):
        if sample.histosys.names:
            up, down = _shift(sample, sample.histosys.hi).T, -_shift(sample, sample.histosys.lo).T
            bins, modifiers = np.logical_or(up, down).nonzero()
            cells.append(first + bins)
            values.append(_values([sample.histosys.names], value)[modifiers])
            ups.append(up[bins, modifiers])
            downs.append(down[bins, modifiers])
            if own_widths:
                widths.append(own_widths[s][modifiers])
    up, down = np.concatenate(ups), np.concatenate(downs)
    numbers = [(up + down) / 2, (up - down) / 2, *([np.concatenate(widths)] if own_widths else [])]
    return Entries(np.concatenate(cells), np.concatenate(values), np.array(numbers))


def _shift(sample: Sample, varied: Floats) -> Floats:
    if not sample.log_shifts:
        return varied - sample.nominal
    return np.where((varied > 0) & (sample.nominal > 0), np.log(varied / sample.nominal), 0)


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
    counted = _in_one_bin([sample.counted for sample in samples], cell_start, value)
    scales = np.append(np.ones(len(cells)), 1 / counted.numbers[0])
    cells, components = np.append(cells, counted.owner), np.append(components, counted.value)
    order = np.argsort(cells, kind="stable")
    return (
        Entries(owners, values, np.empty((0, len(owners)))),
        Entries(cells[order], components[order], scales[None, order]),
    )
