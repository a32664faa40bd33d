"""New yields for a sample of a compiled model, as in a scan over many signals."""

from dataclasses import replace

import numpy as np

from histlike.arrays import Floats, read_only
from histlike.errors import HistlikeError, listing, suggestion
from histlike.model.terms import Terms
from histlike.workspace.structure import Channel, Factor, Sample, Variations


def with_yields(
    channels: tuple[Channel, ...], terms: Terms, sample: str, yields: dict[str, Floats]
) -> tuple[tuple[Channel, ...], Terms]:
    """Return the channels and the terms, with that sample's yields replaced in some channels."""
    nominal, histosys, new_channels, first = terms.cells.nominal.copy(), terms.histosys, [], 0
    for channel in channels:
        if channel.name in yields:
            position = _position(channel, sample)
            old, new = channel.samples[position], yields[channel.name]
            cells = slice(first + position * len(new), first + (position + 1) * len(new))
            if old.histosys.names or any(f.uncertainties is not None for f in old.factors):
                scale = _scale(channel, old, new)
                by_cell = np.ones(len(nominal))
                by_cell[cells] = scale
                by_entry = np.repeat(by_cell, np.diff(histosys.start))
                histosys = histosys._replace(
                    odd=histosys.odd * by_entry, even=histosys.even * by_entry
                )
                old = _with_scaled_variations(old, scale)
            nominal[cells] = new
            changed = Sample(sample, read_only(new), old.normsys, old.histosys, old.factors)
            samples = (*channel.samples[:position], changed, *channel.samples[position + 1 :])
            channel = replace(channel, samples=samples)
        new_channels.append(channel)
        first += len(channel.samples) * channel.n_bins
    cells_table = terms.cells._replace(nominal=nominal)
    return tuple(new_channels), terms._replace(cells=cells_table, histosys=histosys)


def _position(channel: Channel, sample: str) -> int:
    names = [each.name for each in channel.samples]
    if sample not in names:
        hint = suggestion(sample, names) or f" Its samples are {listing(names)}."
        raise HistlikeError(f"Channel {channel.name!r} has no sample {sample!r}.{hint}")
    return names.index(sample)


def _scale(channel: Channel, old: Sample, new: Floats) -> Floats:
    """Return the factor on each bin, if the constraints stay the same under it."""
    others = {f.name for each in channel.samples if each is not old for f in each.factors}
    where = f"Sample {old.name!r} in channel {channel.name!r}"
    for factor in old.factors:
        if factor.type == "staterror" and factor.name in others:
            raise HistlikeError(
                f"{where} shares the staterror {factor.name!r}, whose widths new yields would "
                "change. Give it a staterror of its own, or apply a patch."
            )
    if np.any(np.sign(old.nominal) != np.sign(new)):
        raise HistlikeError(
            f"{where} has per-bin variations, which cannot be scaled to or from a yield of 0, or "
            "across it. Keep each yield's sign, or apply a patch."
        )
    return np.divide(new, old.nominal, out=np.ones(len(new)), where=old.nominal != 0)


def _with_scaled_variations(sample: Sample, scale: Floats) -> Sample:
    shapes = sample.histosys
    factors = tuple(
        f if f.uncertainties is None else Factor(f.name, f.type, read_only(f.uncertainties * scale))
        for f in sample.factors
    )
    histosys = Variations(shapes.names, read_only(shapes.hi * scale), read_only(shapes.lo * scale))
    return replace(sample, histosys=histosys, factors=factors)
