"""New yields for a sample of a compiled model, as in a scan over many signals."""

from dataclasses import replace

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike.engine.compiled import Block, CompiledModel
from histlike.workspace.structure import Channel, Factor, Sample


def with_yields(
    channels: tuple[Channel, ...], compiled: CompiledModel, sample: str, yields: dict[str, Floats]
) -> tuple[tuple[Channel, ...], CompiledModel | None]:
    """Return the channels and the compiled model, with a sample's yields replaced in some channels.

    The model must be compiled anew, and so is None, if a yield that was 0 no longer is, or if
    the sample has more to it than yields and shifts.
    """
    has_yield = compiled.has_yield
    nominal, scales = np.full(len(has_yield), np.nan), np.ones(len(has_yield))
    new_channels, first, is_plain = [], 0, True
    for channel in channels:
        if channel.name in yields:
            position = _position(channel, sample)
            old, new = channel.samples[position], yields[channel.name]
            cells = slice(first + position * len(new), first + (position + 1) * len(new))
            if old.terms.names:
                raise HistlikeError(
                    f"Sample {sample!r} in channel {channel.name!r} has terms, which new yields "
                    "would not describe. Apply a patch that replaces both."
                )
            is_plain &= not (old.is_reshaped or old.additive.names)
            has_errors = any(f.uncertainties is not None for f in old.factors)
            if old.histosys.names or old.additive.names or has_errors:
                scales[cells] = _scale(channel, old, new)
                old = _with_scaled_variations(old, scales[cells])
            nominal[cells] = new
            if old.keep_total and not new.sum() > 0:
                raise HistlikeError(
                    f"Sample {sample!r} in channel {channel.name!r} keeps its total, so its "
                    "yields must have a positive sum."
                )
            changed = replace(old, nominal=read_only(new))
            samples = (*channel.samples[:position], changed, *channel.samples[position + 1 :])
            channel = replace(channel, samples=samples)
        new_channels.append(channel)
        first += len(channel.samples) * channel.n_bins
    if not is_plain or (np.abs(nominal[~has_yield]) > 0).any():
        return tuple(new_channels), None
    blocks, nominal, scales = [], nominal[has_yield], scales[has_yield]
    for block in compiled.blocks:
        n_cells = len(block.cells.bin)
        blocks.append(_rescaled(block, nominal[:n_cells], scales[:n_cells]))
        nominal, scales = nominal[n_cells:], scales[n_cells:]
    return tuple(new_channels), replace(compiled, blocks=tuple(blocks))


def _rescaled(block: Block, nominal: Floats, scales: Floats) -> Block:
    """Return a block with new nominal yields, where those are not NaN, and its shifts scaled."""
    cells = replace(block.cells, nominal=np.where(np.isnan(nominal), block.cells.nominal, nominal))
    shifts = block.shifts
    if (scales != 1).any():
        by_entry = scales.repeat(np.diff(shifts.start))
        shifts = replace(shifts, odd=shifts.odd * by_entry, even=shifts.even * by_entry)
    return replace(block, cells=cells, shifts=shifts)


def _position(channel: Channel, sample: str) -> int:
    names = [each.name for each in channel.samples]
    if sample not in names:
        hint = suggestion(sample, names) or f" Its samples are {listing(names)}."
        raise HistlikeError(f"Channel {channel.name!r} has no sample {sample!r}.{hint}")
    if channel.samples[names.index(sample)].shape is not None:
        raise HistlikeError(
            f"Sample {sample!r} in channel {channel.name!r} has a shape, which gives its yields. "
            "Hold the shape's parameters at other values, or apply a patch."
        )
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
    histosys = replace(shapes, hi=read_only(shapes.hi * scale), lo=read_only(shapes.lo * scale))
    errors = sample.additive
    if errors.names:
        errors = replace(errors, sizes=read_only(errors.sizes * scale[errors.bins]))
    return replace(sample, histosys=histosys, factors=factors, additive=errors)
