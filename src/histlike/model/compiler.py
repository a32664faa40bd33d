"""From channels and parameters to the flat arrays of `terms`."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from histlike.arrays import Floats, Indices
from histlike.errors import HistlikeError
from histlike.model.extensions import compile_formulas, compile_whitening
from histlike.model.interpolation import normsys_polynomial
from histlike.model.likelihood import INFINITESIMAL
from histlike.model.terms import (
    Cells,
    Constraints,
    Factors,
    Formulas,
    Histosys,
    Locals,
    Normsys,
    Terms,
    Whitening,
)
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel, HistosysCode, NormsysCode, Sample

_SMOOTH_WITHIN = {"code0": 0.0, "code1": 0.0, "code4": 1.0, "code4p": 1.0}
_MOST_DERIVATIVES = 200_000_000  # a fit needs about 40 bytes for each


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def compile_terms(
    channels: Sequence[Channel],
    parameters: Parameters,
    *,
    normsys: NormsysCode,
    histosys: HistosysCode,
) -> Terms:
    samples = [sample for channel in channels for sample in channel.samples]
    position = {name: parameter.components.start for name, parameter in parameters.by_name.items()}
    cells = _cells(channels)
    factors = _factors(channels, parameters)
    precision = np.zeros(len(parameters.sigma))
    np.power(parameters.sigma, -2, out=precision, where=parameters.sigma > 0)
    formulas = whitening = None
    if parameters.formulas or any(channel.uncertainties is not None for channel in channels):
        formulas, whitening = compile_formulas(parameters, {}), compile_whitening(channels)
    local = _locals(parameters, cells, factors, formulas, whitening)
    _check_size(len(local.members), len(parameters.labels), len(local.bin))
    return Terms(
        cells=cells,
        normsys=_normsys(samples, position, _SMOOTH_WITHIN[normsys]),
        histosys=_histosys(samples, position, _SMOOTH_WITHIN[histosys]),
        factors=factors,
        constraints=Constraints(precision=precision, tau=parameters.tau.copy()),
        locals=local,
        formulas=formulas,
        whitening=whitening,
    )


def _check_size(n_bins: int, n_parameters: int, n_locals: int) -> None:
    n_shared = n_parameters - n_locals
    if (n_bins + n_parameters) * n_shared > _MOST_DERIVATIVES:
        raise HistlikeError(
            f"The model is too large to fit: {n_bins:,} bins and {n_parameters:,} parameters, "
            f"times the {n_shared:,} that are not per bin, make over {_MOST_DERIVATIVES:,} "
            "derivatives. Merge bins, or drop small systematics with `histlike prune --below`."
        )


def _unsigned(indices: Indices | Sequence[int]) -> Indices:
    """Spare the kernels a test for negative indices at every look-up."""
    return np.array(indices, dtype=np.uint32)


def _starts(counts: Indices | Sequence[int]) -> Indices:
    starts = np.zeros(len(counts) + 1, dtype=np.uint32)
    starts[1:] = np.cumsum(counts)
    return starts


def _positions(names: Sequence[Sequence[str]], position: Mapping[str, int]) -> Indices:
    return np.fromiter(map(position.__getitem__, chain.from_iterable(names)), dtype=np.uint32)


def _cells(channels: Sequence[Channel]) -> Cells:
    first_bins = _starts([channel.n_bins for channel in channels]).tolist()
    bins = [
        np.arange(first, first + channel.n_bins, dtype=np.uint32)
        for channel, first in zip(channels, first_bins, strict=False)
        for _ in channel.samples
    ]
    return Cells(
        start=_starts([len(of_sample) for of_sample in bins]),
        bin=np.concatenate(bins),
        nominal=np.concatenate([s.nominal for channel in channels for s in channel.samples]),
        floor=np.repeat(
            [
                0.0 if c.clip_samples and s.histosys.names else -np.inf
                for c in channels
                for s in c.samples
            ],
            [len(of_sample) for of_sample in bins],
        ),
    )


def _normsys(
    samples: Sequence[Sample], position: Mapping[str, int], smooth_within: float
) -> Normsys:
    names = [sample.normsys.names for sample in samples]
    hi = np.concatenate([sample.normsys.hi for sample in samples])
    lo = np.concatenate([sample.normsys.lo for sample in samples])
    acts = (hi != 1) | (lo != 1)
    log_hi, log_lo = (np.log(np.maximum(factor[acts], INFINITESIMAL)) for factor in (hi, lo))
    return Normsys(
        start=_starts(acts)[_starts([len(of_sample) for of_sample in names])],
        parameter=_positions(names, position)[acts],
        polynomial=normsys_polynomial(log_hi, log_lo),
        log_hi=log_hi,
        log_lo=log_lo,
        smooth_within=smooth_within,
    )


def _histosys(
    samples: Sequence[Sample], position: Mapping[str, int], smooth_within: float
) -> Histosys:
    counts: list[Indices] = []
    parameters: list[Indices] = []
    ups: list[Floats] = []
    downs: list[Floats] = []
    for sample in samples:
        up = (sample.histosys.hi - sample.nominal).T
        down = (sample.nominal - sample.histosys.lo).T
        bins, modifiers = np.nonzero((up != 0) | (down != 0))
        counts.append(np.bincount(bins, minlength=len(sample.nominal)))
        parameters.append(_positions([sample.histosys.names], position)[modifiers])
        ups.append(up[bins, modifiers])
        downs.append(down[bins, modifiers])
    up, down = np.concatenate(ups), np.concatenate(downs)
    return Histosys(
        start=_starts(np.concatenate(counts)),
        parameter=np.concatenate(parameters),
        odd=(up + down) / 2,
        even=(up - down) / 2,
        smooth_within=smooth_within,
    )


def _factors(channels: Sequence[Channel], parameters: Parameters) -> Factors:
    counts: list[int] = []
    positions: list[int] = []
    for channel in channels:
        for sample in channel.samples:
            # Where each factor's components begin, and how far they move from bin to bin.
            walks = sorted(
                (p.first_in_channel[channel.name], 1)
                if p.first_in_channel
                else (p.components.start, 0)
                for p in (parameters.by_name[factor.name] for factor in sample.factors)
            )
            counts += [len(walks)] * channel.n_bins
            positions += [first + b * step for b in range(channel.n_bins) for first, step in walks]
    return Factors(start=_starts(counts), parameter=_unsigned(positions))


def _locals(
    parameters: Parameters,
    cells: Cells,
    factors: Factors,
    formulas: Formulas | None,
    whitening: Whitening | None,
) -> Locals:
    """Find the longest tail of the parameter vector in which each acts on one bin alone."""
    bin_of_entry = np.repeat(cells.bin, np.diff(factors.start))
    bin_of = np.zeros(len(parameters.labels), dtype=np.uint32)
    bin_of[factors.parameter] = bin_of_entry
    spread = factors.parameter[bin_of[factors.parameter] != bin_of_entry].tolist()
    if formulas is not None and whitening is not None:
        rows = np.repeat(np.arange(len(whitening.start) - 1), np.diff(whitening.start))
        apart = rows != whitening.bin
        correlated = np.isin(bin_of_entry, np.union1d(rows[apart], whitening.bin[apart]))
        spread += [*factors.parameter[correlated].tolist(), *formulas.input.tolist()]
    scalars = [p.components.start for p in parameters.by_name.values() if not p.first_in_channel]
    bins = bin_of[max(spread + scalars, default=-1) + 1 :]

    order = np.argsort(bins, kind="stable")
    slots = np.empty_like(bins)
    slots[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    members = np.zeros((cells.bin[-1] + 1, slots.max(initial=0) + 1), dtype=np.uint32)
    members[bins, slots] = np.arange(len(bins))
    return Locals(bin=bins, slot=slots, members=members)
