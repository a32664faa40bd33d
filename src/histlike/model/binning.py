"""Unbinned channels in bins: for plots and tests of the fit, and to throw their events."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from histlike._util.arrays import Floats, Indices, read_only
from histlike.engine.evaluator import Dataset, spare_evaluator
from histlike.engine.shapes.events import EventSet, event_set
from histlike.engine.shapes.fitted import smooth_panels
from histlike.model.events import histogram_of, unbinned
from histlike.model.likelihood import Likelihood
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel, Sample, Variations

# A panel has 3·N^¼ fine bins. Events that are even within those bias no fit by over 3% of a σ.
_BINS_PER_PANEL, _MIN_BINS_PER_PANEL = 3.0, 6
_MIN_BINS, _EVENTS_PER_BIN, _WEIGHTED_EVENTS_PER_BIN = 10, 10, 100  # for a test of the fit
_CURVE_POINTS, _FINER, _BENT, _END = 400, 16, 0.02, 1e-6


def histogram(
    likelihood: Likelihood, data: Dataset, name: str, edges: Floats
) -> tuple[Floats, Floats]:
    """Return Σw and its variance in bins of an unbinned channel, with NaN where it is left out."""
    (at,) = (at for channel, _, at in unbinned(likelihood.channels) if channel.name == name)
    return histogram_of(data.events[0][at], data.counts[likelihood.bins[name]], edges)


def rebinned(
    likelihood: Likelihood,
    edges: Mapping[str, Floats],
    data: Dataset | None = None,
    sigmas: Mapping[str, Floats] | None = None,
) -> Likelihood:
    """Return the likelihood with other bins in some channels, and with the same parameters.

    An unbinned channel observes the histogram of its events in `data`. A binned one keeps only what
    is defined between its bins' edges: the samples that have a shape, without per-bin modifiers.
    The channels that have `sigmas` are Gaussian.
    """
    channels = []
    for channel in likelihood.channels:
        if channel.name in edges and channel.observable is not None:
            own = edges[channel.name]
            counts = np.full(len(own) - 1, np.nan)
            if data is not None and channel.events is not None:
                counts = histogram(likelihood, data, channel.name, own)[0]
            shaped = (each for each in channel.samples if each.shape)
            channel = Channel(
                channel.name,
                tuple(_in_bins(each, len(counts), likelihood.parameters) for each in shaped),
                read_only(counts),
                sigmas=(sigmas or {}).get(channel.name),
                blind=tuple(np.flatnonzero(np.isnan(counts)).tolist()),
                validation=channel.validation,
                observable=replace(channel.observable, edges=own, binned=True),
            )
        channels.append(channel)
    return replace(likelihood, channels=tuple(channels)).recompiled()


def narrowed(likelihood: Likelihood, name: str) -> Likelihood:
    """Return the likelihood with as few other channels as can be, for the yields of one.

    It has the same parameters, and is yet to be `rebinned` or `recompiled`. A channel with per-bin
    parameters stays, as those would otherwise all count as shared.
    """

    def is_kept(channel: Channel) -> bool:
        by_name, samples = likelihood.parameters.by_name, channel.samples
        per_bin = (by_name[factor.name].first_in_channel for s in samples for factor in s.factors)
        in_one_bin = (s.additive.names or s.counted.names for s in samples)
        return channel.name == name or any(per_bin) or any(in_one_bin)

    return replace(likelihood, channels=tuple(filter(is_kept, likelihood.channels)))


def parent_bins(likelihood: Likelihood, binned: Likelihood) -> Indices:
    """Return the model's bin that holds each bin of `binned`, which only splits unbinned ones."""
    parents = []
    for channel, other in zip(likelihood.channels, binned.channels, strict=True):
        own = np.arange(other.n_bins)
        if channel.events is not None and channel.observable and other.observable:
            own = channel.observable.edges.searchsorted(other.observable.edges[:-1], "right") - 1
        parents.append(likelihood.bins[channel.name].start + own)
    return np.concatenate(parents)


def _in_bins(sample: Sample, n_bins: int, parameters: Parameters) -> Sample:
    factors = tuple(f for f in sample.factors if not parameters.by_name[f.name].first_in_channel)
    none = Variations((), np.empty((0, n_bins)), np.empty((0, n_bins)))
    own = Sample(sample.name, np.full(n_bins, sample.total / n_bins), sample.normsys, none, factors)
    return replace(own, shape=sample.shape, total=sample.total, choice=sample.choice)


def in_even_counts(
    likelihood: Likelihood, data: Dataset, theta: Floats
) -> tuple[Likelihood, Dataset]:
    """Return the likelihood and the data in bins that θ expects to hold equal numbers of events.

    N events get 2·N^0.4 bins (Mann and Wald, Ann. Math. Stat. 13 (1942) 306), unless those would be
    nearly empty. Bins of weighted events are Gaussian, with the variance Σw².
    """
    fine, edges, sigmas = FineBins(likelihood, theta[None]), {}, {}
    (rates,) = np.nan_to_num(fine.rates(theta[None], data))
    for channel, own, at in unbinned(likelihood.channels):
        name, sets = channel.name, data.events[0][at]
        cumulative = np.append(0, rates[fine.likelihood.bins[name]].cumsum())
        n, least = cumulative[-1], _EVENTS_PER_BIN
        if is_weighted := any(each.is_weighted for each in sets):
            n, least = n**2 / sum(each.columns[2].sum() for each in sets), _WEIGHTED_EVENTS_PER_BIN
        count = max(int(min(2 * n**0.4, n / least)), _MIN_BINS)
        quantiles = np.arange(1, count if n else 1) / count * cumulative[-1]
        edges[name] = np.union1d(own, np.interp(quantiles, cumulative, fine.edges[name]))
        if is_weighted:
            variances = np.nan_to_num(histogram(likelihood, data, name, edges[name])[1])
            sigmas[name] = np.sqrt(np.where(variances > 0, variances, variances.mean() or 1))
    binned = rebinned(likelihood, edges, data, sigmas)
    counts = (
        channel.observed if channel.name in edges else data.counts[likelihood.bins[channel.name]]
        for channel in binned.channels
    )
    return binned, Dataset(np.concatenate(list(counts)), data.auxdata)


def resolving(likelihood: Likelihood, channel: Channel, thetas: Floats) -> Floats:
    """Return edges of narrow bins, in which a channel's shapes are nearly straight at each θ."""
    low, high = channel.observable.edges[[0, -1]] if channel.observable else (0, 1)
    edges = np.linspace(low, high, _CURVE_POINTS + 1)
    even = rebinned(narrowed(likelihood, channel.name), {channel.name: edges})
    evaluator, is_bent = spare_evaluator(even.compiled), np.zeros(_CURVE_POINTS, bool)
    for theta in thetas:
        for curve in even.by_sample(evaluator.cells(theta)[0])[channel.name].values():
            is_bent[1:-1] |= np.abs(np.diff(curve, 2)) > _BENT * np.abs(curve).max()
    finer = subdivided(edges, _FINER)[:-1].reshape(-1, _FINER)[is_bent]
    ends = low + (high - low) * np.array([_END, 1 - _END])  # These take the curves to the edges.
    return np.unique(np.concatenate([edges, finer.ravel(), ends]))


def subdivided(edges: Floats, count: int) -> Floats:
    """Return the edges with each bin cut in `count` equal ones.

    >>> subdivided(np.array([0.0, 1, 5]), 2).tolist()
    [0.0, 0.5, 1.0, 3.0, 5.0]
    """
    lefts = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(count) / count)
    return np.unique(np.append(lefts, edges[-1]))


class FineBins:
    """A likelihood whose unbinned channels have bins so fine that they lose next to nothing.

    The bins resolve the densities at some rows of parameters. For a model without unbinned
    channels, everything here leaves its argument as it is.
    """

    def __init__(self, likelihood: Likelihood, thetas: Floats) -> None:
        self.likelihood = self._whole = likelihood
        self.edges: dict[str, Floats] = {}
        self.bin: Indices = np.arange(likelihood.compiled.n_data)  # of the model, by fine bin
        if not likelihood.observed.events:
            return
        evaluator = spare_evaluator(likelihood.compiled)
        ends = thetas[sorted({0, len(thetas) // 2, len(thetas) - 1})]
        panels = zip(*(smooth_panels(evaluator, theta) for theta in ends), strict=True)
        rates, sizes = np.nan_to_num(evaluator.rates(ends[-1])), np.ones(len(self.bin), np.intp)
        for (channel, edges, _), of_rows in zip(unbinned(likelihood.channels), panels, strict=True):
            bins = likelihood.bins[channel.name]
            count = max(_BINS_PER_PANEL * np.abs(rates[bins]).sum() ** 0.25, _MIN_BINS_PER_PANEL)
            self.edges[channel.name] = subdivided(np.unique(np.concatenate(of_rows)), int(count))
            sizes[bins] = np.diff(self.edges[channel.name].searchsorted(edges))
        self.bin, self.likelihood = self.bin.repeat(sizes), rebinned(likelihood, self.edges)

    def rates(self, thetas: Floats, data: Dataset) -> Floats:
        """Return a row of rates for each row of parameters, with NaN in the bins that data lack."""
        rates = spare_evaluator(self.likelihood.compiled).expected_counts(thetas)
        return np.where(np.isnan(data.counts[self.bin]), np.nan, rates)

    def binned(self, data: Dataset) -> Dataset:
        """Return one dataset with the histograms of its events."""
        counts = data.counts[self.bin]
        for name, edges in self.edges.items():
            counts[self.likelihood.bins[name]] = histogram(self._whole, data, name, edges)[0]
        return Dataset(counts, data.auxdata)

    def scattered(self, data: Dataset, random: np.random.Generator) -> Dataset:
        """Return rows of data for the whole model, with each count as events within its bin."""
        if not self.edges:
            return data
        first = self.bin.searchsorted(np.arange(self.bin[-1] + 2))
        columns = []
        for _, fine, edges in self._stretches():
            lefts, widths, rows = edges[:-1], np.diff(edges), []
            for counts in np.nan_to_num(data.counts[:, fine]).astype(np.intp):
                values = lefts.repeat(counts) + widths.repeat(counts) * random.random(counts.sum())
                rows.append(event_set(values, edges[0], edges[-1]))
            columns.append(rows)
        counts = np.add.reduceat(data.counts, first[:-1], axis=1)
        return Dataset(counts, data.auxdata, tuple(zip(*columns, strict=True)))

    def events(
        self, thetas: Floats, counts: Floats, randoms: Mapping[str, np.random.Generator]
    ) -> tuple[tuple[EventSet, ...], ...]:
        """Return so many events for each row of counts, drawn at its own parameters or at one row.

        They are quantiles of the density, so models that are alike draw events that are alike.
        """
        rates, columns = spare_evaluator(self.likelihood.compiled).expected_counts(thetas), []
        for name, fine, edges in self._stretches():
            cumulative, rows = np.pad(rates[:, fine], ((0, 0), (1, 0))).cumsum(axis=1), []
            for i, count in enumerate(counts[:, self.bin[fine.start]].astype(np.intp).tolist()):
                # These are uniform numbers in rising order, for which `interp` needs no search.
                own, steps = (
                    cumulative[i % len(rates)],
                    randoms[name].standard_exponential(count + 1),
                )
                steps = steps.cumsum()
                values = np.interp(steps[:-1] * (own[-1] / steps[-1]), own, edges)
                rows.append(event_set(values, edges[0], edges[-1]))
            columns.append(rows)
        return tuple(zip(*columns, strict=True))

    def _stretches(self) -> list[tuple[str, slice, Floats]]:
        """Return for each bin of the unbinned channels its channel, fine bins and their edges."""
        found = []
        for name, edges in self.edges.items():
            bins, first = self._whole.bins[name], self.likelihood.bins[name].start
            for b in range(bins.start, bins.stop):
                start, stop = self.bin.searchsorted((b, b + 1)).tolist()
                found.append((name, slice(start, stop), edges[start - first : stop - first + 1]))
        return found
