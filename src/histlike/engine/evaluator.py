"""The kernels as Python sees them."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike._util.blas import serial_blas
from histlike.engine import entry
from histlike.engine.compiled import CompiledModel
from histlike.engine.gaussian import gaussian_constant
from histlike.engine.norms import NEGLIGIBLE_YIELD
from histlike.engine.poisson import poisson_constant
from histlike.engine.state import BlockState, State, give_back, take_state
from histlike.engine.tolerances import KINK_WIDTH

if TYPE_CHECKING:
    from histlike.engine.shapes.events import EventSet


class Dataset(NamedTuple):
    """What was observed. A batch of datasets has a row for each, or one for all, in every field."""

    counts: Floats  # by bin; NaN leaves a bin out of the likelihood
    auxdata: Floats  # by parameter; 0 where there is no constraint
    # For each bin of the unbinned channels, if there are any. Even one dataset has them as a row.
    events: tuple[tuple["EventSet", ...], ...] = ()


class Scales(NamedTuple):
    """The units in which the minimisers measure each parameter."""

    natural_precision: Floats  # 1 / (natural range)²
    information: Floats  # the diagonal of the counts' Fisher information

    @property
    def conditional_sigma(self) -> Floats:
        """The uncertainty of each parameter with all others held, which errs low."""
        return 1 / np.sqrt(self.natural_precision + self.information)


class Evaluator:
    """Evaluates ΔNLL, the offset −ln L of `likelihood`, and its derivatives.

    An evaluator owns buffers, so it serves one thread, and its `state` is valid only while it
    exists. What it returns is never overwritten.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self.compiled, self.state = compiled, take_state(compiled)
        self.parts = [link.state for block in self.state.blocks for link in block.links]
        self.is_reusable = True  # whether its buffers will serve the next as new ones would

    def __del__(self, give_back: Callable[[State], None] = give_back) -> None:
        # The default argument outlives this module's names, which Python clears at exit.
        if getattr(self, "is_reusable", False):
            give_back(self.state)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.compiled,)

    def load_parts(self, data: Dataset | None) -> None:
        for part in self.parts:
            part.load(data)

    def compute(self, task: int, data: Dataset | None, theta: Floats) -> float:
        """Run a task of `entry.compute`, for the engine's own use. Without data no bin counts."""
        state = self.state
        state.counts[: self.compiled.n_data] = math.nan if data is None else data.counts
        state.auxdata[:] = 0 if data is None else data.auxdata
        state.theta[:] = theta
        self.load_parts(data)
        return entry.compute(state, task)

    def value(self, data: Dataset, theta: Floats) -> float:
        return self.compute(entry.VALUE, data, theta)

    def gradient(self, data: Dataset, theta: Floats) -> Floats:
        self.compute(entry.GRADIENT, data, theta)
        return self.state.gradient[: len(theta)].copy()

    def hessian(self, data: Dataset, theta: Floats) -> Floats:
        """Return the exact Hessian as a dense matrix."""
        with serial_blas:
            self.compute(entry.HESSIAN, data, theta)
        matrix = np.diag(self.state.constraint_second)
        for block in self.state.blocks:
            parameters, own = _dense_hessian(block)
            matrix[np.ix_(parameters, parameters)] += own
        return matrix

    def scales(self, data: Dataset, theta: Floats) -> Scales:
        self.compute(entry.JACOBIAN, data, theta)
        state, n = self.state, len(theta)
        return Scales(state.natural_precision[:n].copy(), state.information[:n].copy())

    def rates(self, theta: Floats) -> Floats:
        """Return the sum of the samples in each bin, whatever its sign."""
        self.compute(entry.VALUE, None, theta)
        return exact_zeros(self.state.rates[: self.compiled.n_data])

    def expected(self, theta: Floats) -> Dataset:
        """Return the mean of every observation, bins and constraints: the Asimov dataset."""
        constraints = self.compiled.constraints
        auxdata = theta * (constraints.tau + (constraints.precision > 0))
        counts = self._clipped(self.rates(theta))
        events = tuple(each for part in self.parts for each in part.expected_events())
        return Dataset(counts, auxdata, (events,) if events else ())

    def expected_counts(self, thetas: Floats) -> Floats:
        """Return the mean of each bin's count, as a row for each row of parameters."""
        if len(thetas) == 1:  # This needs no kernel of its own.
            return self._clipped(self.rates(thetas[0]))[None]
        rates = np.empty((len(thetas), self.compiled.n_data))
        entry.rates_of_rows(self.state, np.array(thetas, order="C"), rates)
        return self._clipped(exact_zeros(rates))

    def _clipped(self, rates: Floats) -> Floats:
        for block in self.compiled.blocks if rates.min(initial=1) < KINK_WIDTH else ():
            bins = block.first_bin + block.poisson.bin
            rates[..., bins] = np.maximum(rates[..., bins], block.poisson.floor.clip(0))
        return rates

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the yield of every bin of every sample in turn, and the product of its factors."""
        self.compute(entry.VALUE, None, theta)
        return self._by_cell(_with_additions), self._by_cell(lambda block: block.sensitivity)

    def negative_templates(self, theta: Floats) -> Mask:
        """Return which bins of the samples, in turn, have a template that is below 0."""
        self.compute(entry.VALUE, None, theta)
        signs = self._by_cell(lambda block: block.cell) * self._by_cell(lambda b: b.multiplier)
        return signs < 0

    def _by_cell(self, of_block: Callable[[BlockState], Floats]) -> Floats:
        numbers = np.zeros(len(self.compiled.has_yield))
        numbers[self.compiled.has_yield] = np.concatenate([*map(of_block, self.state.blocks)])
        return exact_zeros(numbers)

    def formula_gradients(self, theta: Floats) -> dict[int, tuple[Indices, Floats]]:
        """Return, by its position, the parameters beneath each formula and its slopes by them."""
        self.compute(entry.FORMULAS, None, theta)
        formulas, slopes = self.compiled.formulas, self.state.tape.slope.copy()
        runs = map(slice, formulas.source_start[:-1].tolist(), formulas.source_start[1:].tolist())
        return {
            position: (formulas.source[run], slopes[run])
            for position, run in zip(formulas.position.tolist(), runs, strict=True)
            if position < len(theta)
        }


def _with_additions(block: BlockState) -> Floats:
    """Return the yields of the cells, each with its share of what is added to its bin."""
    additions = block.model.additions
    if not len(additions.bin):
        return block.cell
    added = block.inputs[additions.input].repeat(np.diff(additions.start)) * block.share
    return block.cell + np.bincount(additions.cell, added, len(block.cell))


def _dense_hessian(block: BlockState) -> tuple[Indices, Floats]:
    """Return a block's parameters, and its symmetric Hessian by them."""
    model, n_shared = block.model, block.model.n_shared
    rows = np.r_[:n_shared, model.n_columns : len(model.value)]
    lower = np.zeros((len(rows), len(rows)))
    lower[:, :n_shared] = np.tril(block.hessian[rows, :n_shared])
    partner = model.per_bin.first[:, None] + np.arange(block.within_bin.shape[1])
    i, k = np.nonzero(partner <= np.arange(len(partner))[:, None])
    lower[n_shared + i, n_shared + partner[i, k]] = block.within_bin[i, k]
    return model.parameters, lower + np.tril(lower, -1).T


def saturated_nll(compiled: CompiledModel, data: Dataset) -> float:
    """Return −ln L where every term matches its observation: the constant that ΔNLL leaves out."""
    constraints = compiled.constraints
    counts = [data.auxdata[constraints.tau > 0]]
    precisions = [constraints.precision[constraints.precision > 0]]
    offsets = 0.0
    for block in compiled.blocks:
        offsets += sum(part.offset(data) for part in block.parts)
        of_block, gaussian = data.counts[block.first_bin :], block.gaussian
        counts.append(of_block[block.poisson.bin])
        if len(gaussian.bin):
            fitted = np.isin(gaussian.bin, np.flatnonzero(~np.isnan(of_block[: block.n_bins])))
            precisions.append(gaussian.weight[gaussian.start[1:] - 1][fitted] ** 2)
    offsets += poisson_constant(np.concatenate(counts))
    return offsets + gaussian_constant(np.concatenate(precisions))


def exact_zeros(yields: Floats) -> Floats:
    """Return a copy in which yields with an infinitesimal factor are 0 again."""
    return np.where(np.abs(yields) > NEGLIGIBLE_YIELD, yields, 0.0)
