"""New numbers for a sample of a compiled model, as in a scan over many signals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike.engine.compiled import Block, CompiledModel
from histlike.engine.norms import Norms, code4_polynomial
from histlike.model.compiler import compile_model, constraints_of
from histlike.model.likelihood import Likelihood
from histlike.workspace.parameters import Measurement, Parameters
from histlike.workspace.structure import Channel, Factor, Sample, Variations

if TYPE_CHECKING:
    from histlike.model.model import Model

# The properties of a `Likelihood` that are worked out once, and not for every copy.
_SAME_FOR_ANY_NUMBERS = (
    *("background_factors", "bin_labels", "bins", "envelopes", "formula_inputs", "gaussian"),
    *("has_shapes", "kinks", "poisson", "sigmas", "systematics", "validation"),
)
_SAME_FOR_THESE_CONSTRAINTS = ("nominal", "observed")
_ROUNDING = 1e-9  # between a width that pyhf derived and ours


class _Change(NamedTuple):
    channel: str
    number: int  # of the sample, among those of all channels
    cells: slice
    old: Sample
    new: Sample


def with_yields(model: "Model", sample: str, yields: Mapping[str, Floats]) -> "Model":
    """Return the model with a sample's yields replaced, and its variations scaled with them."""
    chosen = (channel for channel in model.channels if channel.name in yields)
    return with_samples(model, {c.name: _scaled(c, sample, yields[c.name]) for c in chosen})


def _scaled(channel: Channel, name: str, new: Floats) -> Sample:
    samples, where = {s.name: s for s in channel.samples}, f"in channel {channel.name!r}"
    if name not in samples:
        hint = suggestion(name, samples) or f" Its samples are {listing(samples)}."
        raise HistlikeError(f"Channel {channel.name!r} has no sample {name!r}.{hint}")
    old = samples[name]
    if old.shape is not None:
        raise HistlikeError(
            f"Sample {name!r} {where} has a shape, which gives its yields. "
            "Hold the shape's parameters at other values, or apply a patch."
        )
    if old.terms.names:
        raise HistlikeError(
            f"Sample {name!r} {where} has terms, which new yields would not describe. "
            "Apply a patch that replaces both."
        )
    if old.keep_total and not new.sum() > 0:
        raise HistlikeError(
            f"Sample {name!r} {where} keeps its total, so its yields must have a positive sum."
        )
    changed = replace(old, nominal=read_only(new))
    if not (old.histosys.names or old.additive.names or _with_errors(old)):
        return changed
    if np.any((np.sign(old.nominal) != np.sign(new)) & (new != 0)):
        raise HistlikeError(
            f"Sample {name!r} {where} has per-bin variations, which cannot be scaled from a yield "
            "of 0, or across it. Keep each yield's sign, or apply a patch."
        )
    scale, shapes, errors = _ratio(new, old.nominal), old.histosys, old.additive
    factors = tuple(
        f if f.uncertainties is None else Factor(f.name, f.type, read_only(f.uncertainties * scale))
        for f in old.factors
    )
    histosys = replace(shapes, hi=read_only(shapes.hi * scale), lo=read_only(shapes.lo * scale))
    if errors.names:
        errors = replace(errors, sizes=read_only(errors.sizes * scale[errors.bins]))
    return replace(changed, histosys=histosys, factors=factors, additive=errors)


def _ratio(new: Floats, old: Floats) -> Floats:
    return np.divide(new, old, out=np.ones(len(new)), where=old != 0)


def _with_errors(sample: Sample) -> list[Factor]:
    return [factor for factor in sample.factors if factor.uncertainties is not None]


def with_samples(model: "Model", samples: Mapping[str, Sample]) -> "Model":
    """Return the model with the sample of the same name replaced, in each of some channels.

    A new sample has the old one's modifiers, and its histosys have the same relative sizes. If its
    normsys differ, then each of them had an effect before. The model is compiled anew only if a
    yield that was 0 no longer is, or if the sample has more to it than yields and shifts.
    """
    before, measurement = model.likelihood, model.measurement
    channels, changes = _replaced(before.channels, samples)
    parameters = _with_widths(measurement, before.channels, channels, changes)
    compiled = _with_numbers(before.compiled, changes)
    kept: tuple[str, ...] = _SAME_FOR_ANY_NUMBERS
    if compiled is None:
        compiled, kept = compile_model(channels, parameters, before.choices), ()
    elif parameters is not before.parameters:
        compiled = replace(compiled, constraints=constraints_of(parameters))
    else:
        kept += _SAME_FOR_THESE_CONSTRAINTS
        kept += ("largest_variation",) * all(c.new.normsys is c.old.normsys for c in changes)
    likelihood = Likelihood(channels, parameters, before.poi_positions, before.choices, compiled)
    vars(likelihood).update({name: getattr(before, name) for name in kept})
    if parameters is not before.parameters:
        measurement = replace(measurement, parameters=parameters)
    return type(model)(measurement, model.presentation, model.pois, likelihood)


def _replaced(
    channels: Sequence[Channel], samples: Mapping[str, Sample]
) -> tuple[tuple[Channel, ...], list[_Change]]:
    replaced, changes, first_sample, first_cell = [], [], 0, 0
    for channel in channels:
        olds, n_bins = channel.samples, channel.n_bins
        if new := samples.get(channel.name):
            at = [each.name for each in olds].index(new.name)
            cells = slice(first_cell + at * n_bins, first_cell + (at + 1) * n_bins)
            changes.append(_Change(channel.name, first_sample + at, cells, olds[at], new))
            channel = replace(channel, samples=(*olds[:at], new, *olds[at + 1 :]))
        replaced.append(channel)
        first_sample, first_cell = first_sample + len(olds), first_cell + len(olds) * n_bins
    return tuple(replaced), changes


def _with_widths(
    measurement: Measurement, old: Sequence[Channel], new: Sequence[Channel], changes: list[_Change]
) -> Parameters:
    """Return the parameters with the constraints that the new staterror and shapesys imply.

    A width that the measurement sets stays as it is, and so do auxiliary data that it sets.
    """
    p = measurement.parameters
    if not (uses := [(each.channel, f) for each in changes for f in _with_errors(each.old)]):
        return p
    n_bins = {channel.name: channel.n_bins for channel in old}
    bins = [
        (p.by_name[f.name].first_in_channel[channel] + b, measurement.settings.get(f.name, {}))
        for channel, f in uses
        for b in range(n_bins[channel])
    ]
    at = np.array([position for position, _ in bins])
    has_width, has_auxdata, is_fixed = np.array(
        [("sigmas" in e or "factors" in e, "auxdata" in e, e.get("fixed", False)) for _, e in bins]
    ).T
    (before, was_degenerate), (after, degenerate) = (_widths(c, uses) for c in (old, new))
    with np.errstate(divide="ignore"):
        declared = np.where(p.tau[at] > 0, p.tau[at] ** -0.5, p.sigma[at])
    follow = ~has_width & (np.abs(declared - before) <= _ROUNDING * before)
    changed = {"sigma": np.where(follow & (p.sigma[at] > 0), after, p.sigma[at])}
    if (poisson := follow & (p.tau[at] > 0)).any():
        changed["tau"] = np.where(poisson, after**-2, p.tau[at])
        changed["auxdata"] = np.where(poisson & ~has_auxdata, after**-2, p.auxdata[at])
    if (was_degenerate != degenerate).any():
        held = degenerate | is_fixed | (p.lower[at] == p.upper[at])
        changed["fixed"] = np.where(was_degenerate != degenerate, held, p.fixed[at])
    arrays: dict[str, Any] = {key: getattr(p, key).copy() for key in changed}
    for key, array in arrays.items():
        array[at] = changed[key]
        read_only(array)
    return replace(p, **arrays)


@np.errstate(all="ignore")
def _widths(channels: Sequence[Channel], uses: list[tuple[str, Factor]]) -> tuple[Floats, Mask]:
    """Return the relative width in each bin of some per-bin factors, and which are degenerate."""
    samples, totals, errors = {c.name: c.samples for c in channels}, [], []
    for channel, factor in uses:
        (total, error), *others = [
            (sample.nominal, each.uncertainties)
            for sample in samples[channel]
            for each in sample.factors
            if each.name == factor.name and each.uncertainties is not None
        ]
        for nominal, uncertainties in others:
            total, error = total + nominal, np.hypot(error, uncertainties)
        totals.append(np.maximum(total, 0) if factor.type == "shapesys" else total)
        errors.append(error)
    widths = np.concatenate(errors) / np.abs(np.concatenate(totals))
    degenerate = ~(np.isfinite(widths) & (widths > 0))
    return np.where(degenerate, 1.0, widths), degenerate


def _with_numbers(compiled: CompiledModel, changes: list[_Change]) -> CompiledModel | None:
    """Return the compiled model with the changes, or None if its tables cannot hold them."""
    has_yield = compiled.has_yield
    nominal, scales = np.full(len(has_yield), np.nan), np.ones(len(has_yield))
    for each in changes:
        if each.old.is_reshaped or each.old.additive.names:
            return None
        nominal[each.cells] = each.new.nominal
        if each.old.histosys.names:
            scales[each.cells] = _ratio(each.new.nominal, each.old.nominal)
    if (np.abs(nominal[~has_yield]) > 0).any():
        return None
    normsys = {c.number: c.new.normsys for c in changes if c.new.normsys is not c.old.normsys}
    blocks, nominal, scales, first = [], nominal[has_yield], scales[has_yield], 0
    for block in compiled.blocks:
        n_cells, n_samples = len(block.cells.bin), len(block.cells.start) - 1
        own = {s - first: each for s, each in normsys.items() if first <= s < first + n_samples}
        blocks.append(_changed_block(block, nominal[:n_cells], scales[:n_cells], own))
        nominal, scales, first = nominal[n_cells:], scales[n_cells:], first + n_samples
    return replace(compiled, blocks=tuple(blocks))


def _changed_block(
    block: Block, nominal: Floats, scales: Floats, normsys: Mapping[int, Variations]
) -> Block:
    """Return a block with new nominal yields, where those are not NaN, and its shifts scaled."""
    cells = replace(block.cells, nominal=np.where(np.isnan(nominal), block.cells.nominal, nominal))
    shifts = block.shifts
    if (scales != 1).any():
        by_entry = scales.repeat(np.diff(shifts.start))
        shifts = replace(shifts, odd=shifts.odd * by_entry, even=shifts.even * by_entry)
    norms = _changed_norms(block.norms, normsys) if normsys else block.norms
    return replace(block, cells=cells, shifts=shifts, norms=norms)


def _changed_norms(norms: Norms, normsys: Mapping[int, Variations]) -> Norms:
    """Return the norms with the normsys of some samples replaced. They lead a sample's entries."""
    at = [int(norms.start[s]) + k for s, each in normsys.items() for k in range(len(each.names))]
    log_hi, log_lo, polynomial = norms.log_hi.copy(), norms.log_lo.copy(), norms.polynomial.copy()
    log_hi[at] = np.log(np.concatenate([each.hi for each in normsys.values()]))
    log_lo[at] = np.log(np.concatenate([each.lo for each in normsys.values()]))
    polynomial[:, at] = code4_polynomial(log_hi[at], log_lo[at])
    return replace(norms, log_hi=log_hi, log_lo=log_lo, polynomial=polynomial)
