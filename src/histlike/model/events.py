"""The events of a dataset: from a workspace or from a user, and as histograms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.engine.evaluator import Dataset
from histlike.engine.shapes.events import EventSet, event_set
from histlike.workspace.structure import Channel

_KEYS = ("events", "weights", "variances")
_VARIANCE_CELLS = 16
_LEAST_WEIGHT = 9e-6
_MEASURED = 3.0  # A sum of weights is measured if it is this many standard deviations above 0.


def unbinned(channels: Sequence[Channel]) -> Iterator[tuple[Channel, Floats, slice]]:
    """Yield each unbinned channel with the edges of its bins, and its place in a row of events."""
    first = 0
    for channel in channels:
        if channel.events is not None and channel.observable is not None:
            yield channel, channel.observable.edges, slice(first, first := first + channel.n_bins)


def in_bins(
    edges: Floats, values: Floats, weights: Floats | None = None, variances: Floats | None = None
) -> list[EventSet]:
    """Return the events of a channel, split among its bins."""
    sets, bins = [], edges[1:-1].searchsorted(values) if len(edges) > 2 else None
    for b, (low, high) in enumerate(pairwise(edges.tolist())):
        own = slice(None) if bins is None else bins == b
        w, v = (None if each is None else each[own] for each in (weights, variances))
        sets.append(event_set(values[own], low, high, w, v))
    return sets


def _not_too_light(channel: Channel, sets: list[EventSet]) -> list[EventSet]:
    """Return the events, unless their weights flatten −ln L to below a fit's tolerance."""
    weighted = [each for each in sets if each.is_weighted]
    variance, size = sum(each.variances.sum() for each in weighted), sum(s.size for s in weighted)
    if variance < _LEAST_WEIGHT * size:
        raise HistlikeError(
            f"The weights of {channel.name!r} are typically {variance / size:.1g}, which makes "
            "−ln L too flat to fit. Multiply them and the channel's yields by one factor, so "
            "that they are near 1."
        )
    return sets


def observed_events(channels: Sequence[Channel]) -> tuple[tuple[EventSet, ...], ...]:
    sets: list[EventSet] = []
    for channel, edges, _ in unbinned(channels):
        if channel.events is not None:
            sets += _not_too_light(
                channel, in_bins(edges, channel.events.values, channel.events.weights)
            )
    return (tuple(sets),) if sets else ()


def given_events(channel: Channel, edges: Floats, given: Any) -> list[EventSet]:
    """Return the events that a user gives: their values, or a mapping with the keys `_KEYS`."""
    where = f"The unbinned channel {channel.name!r}"
    columns = dict(given) if isinstance(given, Mapping) else {"events": given}
    if "events" not in columns or columns.keys() - {*_KEYS} or {*columns} == {*_KEYS[::2]}:
        raise HistlikeError(
            f"{where} is given {listing(columns) or 'nothing'}. Give its events, or a mapping with "
            "'events' and 'weights'."
        )
    for key, column in columns.items():
        try:
            columns[key] = numbers = np.array(column, dtype=np.float64, ndmin=1)
        except (TypeError, ValueError):
            raise HistlikeError(f"{where} needs numbers as {key}, not {column!r:.60}.") from None
        if numbers.ndim != 1 or not np.isfinite(numbers).all():
            raise HistlikeError(f"{where} needs a flat list of finite numbers as {key}.")
    values = columns["events"]
    if any(len(each) != len(values) for each in columns.values()):
        sizes = " and ".join(f"{len(each):,} {key}" for key, each in columns.items())
        raise HistlikeError(f"{where} is given {sizes}. Give one of each per event.")
    if len(outside := values[(values < edges[0]) | (values > edges[-1])]):
        raise HistlikeError(
            f"{where} is given {len(outside):,} events outside its range [{edges[0]:.12g}, "
            f"{edges[-1]:.12g}], such as {outside[0]:.12g}. Leave them out."
        )
    if np.any(columns.get("variances", 0) < 0):
        raise HistlikeError(f"{where} is given negative variances. Leave them out.")
    sets = in_bins(edges, values, columns.get("weights"), columns.get("variances"))
    return _not_too_light(channel, sets)


def as_given(sets: Sequence[EventSet]) -> Floats | dict[str, Floats]:
    """Return a channel's events in the form that `given_events` reads."""
    columns = zip(*(each.columns for each in sets), strict=True)
    given = dict(zip(_KEYS, map(np.concatenate, columns), strict=True))
    return given if any(len(each.weights) for each in sets) else given["events"]


def histogram_of(sets: Sequence[EventSet], counts: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Return Σw and its variance between edges, or NaN in a bin that meets one whose count is."""
    sums = np.zeros((2, len(edges) - 1))
    for events, count in zip(sets, counts.tolist(), strict=True):
        values, *columns = events.columns
        bins = edges[1:-1].searchsorted(values, side="right")
        sums += [np.bincount(bins, each, len(edges) - 1) for each in columns]
        if np.isnan(count):
            sums[:, (edges[:-1] < events.high) & (edges[1:] > events.low)] = np.nan
    return sums[0], sums[1]


def with_variances_of(asimov: Dataset, observed: Dataset, channels: Sequence[Channel]) -> Dataset:
    """Return Asimov data whose nodes vary as the observed weighted events near them do."""
    sets = list(asimov.events[0])
    for _, edges, at in unbinned(channels):
        if any(each.is_weighted for each in observed.events[0][at]):
            cells = np.linspace(edges[0], edges[-1], _VARIANCE_CELLS + 1)
            sums, variances = histogram_of(observed.events[0][at], edges[1:], cells)
            overall = variances.sum() / max(sums.sum(), np.sqrt(variances.sum()))
            is_measured = sums > _MEASURED * np.sqrt(variances)
            ratios = np.divide(variances, sums, np.full(len(sums), overall), where=is_measured)
            sets[at] = (
                replace(
                    each, variances=each.weights * ratios[cells[1:-1].searchsorted(each.values)]
                )
                for each in sets[at]
            )
    return asimov._replace(events=(tuple(sets),))
