"""How the yields respond to the parameters, and the uncertainties that follow."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine import entry
from histlike.engine.covariance import Covariance, PerBinCovariance
from histlike.engine.evaluator import Evaluator, exact_zeros
from histlike.engine.jacobian import fill_jacobian
from histlike.engine.state import BlockState


class RateSlopes(NamedTuple):
    """The derivatives ∂ν/∂θ of the bins' rates that are not 0, in any order."""

    bin: Indices
    parameter: Indices
    slope: Floats
    n_bins: int
    is_shared: Mask  # by parameter; each of the others acts on one bin at most

    def times(self, step: Floats) -> Floats:
        """Return the change of each bin's rate for a step of the parameters, to first order."""
        return np.bincount(self.bin, self.slope * step[self.parameter], self.n_bins).astype(float)

    def acts_on(self, bins: Mask) -> Mask:
        """Return which parameters change the rate of any of these bins."""
        return np.bincount(self.parameter[bins[self.bin]], minlength=len(self.is_shared)) > 0

    def absorbed(self, parameters: Mask) -> Mask:
        """Return the bins that have a per-bin parameter among these, which can fit any count."""
        own = (parameters & ~self.is_shared)[self.parameter]
        return np.bincount(self.bin[own], minlength=self.n_bins) > 0

    def rows(self, bins: Indices) -> Floats:
        """Return the dense rows of these bins, which must be in rising order."""
        matrix, chosen = np.zeros((len(bins), len(self.is_shared))), np.isin(self.bin, bins)
        matrix[np.searchsorted(bins, self.bin[chosen]), self.parameter[chosen]] = self.slope[chosen]
        return matrix

    def columns(self, parameters: Mask) -> Floats:
        """Return the dense columns of these parameters."""
        matrix, chosen = np.zeros((self.n_bins, parameters.sum())), parameters[self.parameter]
        column = parameters.cumsum()[self.parameter[chosen]] - 1
        matrix[self.bin[chosen], column] = self.slope[chosen]
        return matrix


def rate_slopes(evaluator: Evaluator, theta: Floats) -> RateSlopes:
    evaluator.compute(entry.JACOBIAN, None, theta)
    compiled, parts = evaluator.compiled, list[tuple[Indices, Indices, Floats]]()
    for block in evaluator.state.blocks:
        model, dense = block.model, block.jacobian[: block.model.n_bins, : block.model.n_shared]
        rows, columns = dense.nonzero()
        parts.append((model.first_bin + rows, model.value[columns], dense[rows, columns]))
        own = model.first_bin + model.per_bin.bin, model.value[model.n_columns :]
        parts.append((*own, block.per_bin_jacobian))
    bins, parameters, slopes = map(np.concatenate, zip(*parts, strict=True))
    kept = (exact_zeros(slopes) != 0) & (bins < compiled.n_data)
    is_shared = np.isin(np.arange(len(theta)), compiled.shared)
    return RateSlopes(bins[kept], parameters[kept], slopes[kept], compiled.n_data, is_shared)


class YieldSpread(NamedTuple):
    """The variances of some yields in each bin of a channel, and of their sum."""

    bins: Floats
    sum: float


class SampleSums(NamedTuple):
    """The sums of a channel's samples that are wanted."""

    members: Mask  # [sum, sample]
    n_bins: int


def yield_spreads(
    evaluator: Evaluator, theta: Floats, covariance: Covariance, sums: Sequence[SampleSums]
) -> Iterator[list[YieldSpread]]:
    """Yield for each channel the spread of each of its sums of samples."""
    evaluator.compute(entry.GRADIENT, None, theta)
    for block, rows, samples in _places(evaluator, sums):
        spreads, own = [], covariance.blocks[block.number] if covariance.blocks else None
        shared = covariance.among(own.shared if own else block.model.parameters)
        for runs in samples:
            _fill(evaluator, block, runs)
            spreads.append(_spread(shared, *_slopes(block, rows, own)))
        yield spreads


def channel_spreads(
    evaluator: Evaluator,
    theta: Floats,
    covariance: Covariance,
    sums: Sequence[SampleSums],
    number: int,
) -> list[YieldSpread]:
    """Return what `yield_spreads` does for one channel, which has no per-bin parameter.

    The covariance may be that of any model with the same parameters.
    """
    evaluator.compute(entry.GRADIENT, None, theta)
    block, rows, samples = next(islice(_places(evaluator, sums), number, None))
    parameters, slopes = block.model.value[: block.model.n_shared], []
    for runs in samples:
        _fill(evaluator, block, runs)
        slopes.append(block.jacobian[rows, : len(parameters)].copy())
    acts = np.any(slopes, axis=(0, 1))
    among = covariance.columns(parameters[acts].astype(np.intp))[parameters[acts]]
    return [_spread(among, each[:, acts], np.zeros(len(each))) for each in slopes]


def sum_gradients(evaluator: Evaluator, theta: Floats, sums: Sequence[SampleSums]) -> Floats:
    """Return a row for each sum of each channel: the gradient of its events in all the bins."""
    evaluator.compute(entry.GRADIENT, None, theta)
    gradients = []
    for block, rows, samples in _places(evaluator, sums):
        model = block.model
        own = (rows.start <= model.per_bin.bin) & (model.per_bin.bin < rows.stop)
        for runs in samples:
            _fill(evaluator, block, runs)
            gradients.append(row := np.zeros(len(theta)))
            row[model.value[: model.n_shared]] = block.jacobian[rows, : model.n_shared].sum(axis=0)
            row[model.value[model.n_columns :]] = block.per_bin_jacobian * own
    return exact_zeros(np.array(gradients))


def _places(
    evaluator: Evaluator, sums: Sequence[SampleSums]
) -> Iterator[tuple[BlockState, slice, list[list[tuple[int, int]]]]]:
    """Yield each channel's block, its rows, and for each sum the runs of its samples."""
    blocks, sample, row = iter(evaluator.state.blocks), 0, 0
    block = next(blocks)
    for members, n_bins in sums:
        if row == block.model.n_bins:
            block, sample, row = next(blocks), 0, 0
        runs: list[list[tuple[int, int]]] = [[] for _ in members]
        ends = np.argwhere(np.diff(members, prepend=False, append=False)).reshape(-1, 4)
        for number, first, _, stop in ends.tolist():
            runs[number].append((sample + first, sample + stop))
        yield block, slice(row, row + n_bins), runs
        sample, row = sample + members.shape[1], row + n_bins


def _fill(evaluator: Evaluator, block: BlockState, runs: list[tuple[int, int]]) -> None:
    """Write the block's Jacobian for the sum of several runs of samples."""
    fill_jacobian(evaluator.state, block, *(runs[0] if runs else (0, 0)))
    for first, stop in runs[1:]:
        shared, per_bin = block.jacobian.copy(), block.per_bin_jacobian.copy()
        fill_jacobian(evaluator.state, block, first, stop)
        block.jacobian[:] += shared
        block.per_bin_jacobian[:] += per_bin


def _slopes(block: BlockState, rows: slice, own: PerBinCovariance | None) -> tuple[Floats, Floats]:
    """Return the slopes of some bins by correlated errors, and the variances from the rest.

    Without `own`, the covariance is dense, and the per-bin parameters count as correlated.
    """
    bins, per_bin = block.model.per_bin.bin, block.per_bin_jacobian
    slopes = block.jacobian[rows, : block.model.n_shared].copy()
    if own is None:
        columns = (np.arange(rows.start, rows.stop)[:, None] == bins) * per_bin
        return np.hstack([slopes, columns]), np.zeros(len(slopes))
    at = slice(*np.searchsorted(bins, (rows.start, rows.stop)).tolist())
    errors = np.zeros((len(slopes), own.root.shape[1]))
    np.add.at(slopes, bins[at] - rows.start, per_bin[at, None] * own.response[at])
    np.add.at(errors, bins[at] - rows.start, per_bin[at, None] * own.root[at])
    return slopes, np.sum(errors**2, axis=1)


def _spread(covariance: Floats, slopes: Floats, independent: Floats) -> YieldSpread:
    slopes = np.vstack([slopes, slopes.sum(axis=0)])
    variances = np.maximum(np.sum(slopes @ covariance * slopes, axis=1), 0)
    return YieldSpread(variances[:-1] + independent, float(variances[-1] + independent.sum()))
