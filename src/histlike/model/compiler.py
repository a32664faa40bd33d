"""From channels and parameters to the blocks of `engine.compiled`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from histlike._util.arrays import Floats, Indices, Mask
from histlike._util.errors import HistlikeError
from histlike.engine.compiled import Block, Cells, CompiledModel, PerBin
from histlike.engine.constraints import Constraints
from histlike.engine.datacard_part import DatacardPart
from histlike.engine.formulas import Formulas
from histlike.engine.gaussian import GaussianBins
from histlike.engine.kinks import MAX_KINK_ROWS
from histlike.engine.parts import Part
from histlike.engine.poisson import PoissonBins
from histlike.engine.structs import index
from histlike.engine.tolerances import NEGLIGIBLE_COUNT, PROFILE_PENALTY_WIDTH
from histlike.model import forms
from histlike.model.formulas import compile_formulas
from histlike.model.shapes.compiler import Shapes, is_hidden
from histlike.model.tables import Entries, Tables, starts, tabulate
from histlike.model.terms import compile_terms
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import (
    Channel,
    Factor,
    HistosysCode,
    NormsysCode,
    Sample,
    Variations,
)

_MAX_NUMBERS = 1_000_000_000  # in the matrices of one fit, at 8 bytes each
# What a block costs beside its bins, in bins: for filling, copying and adding up its Hessian.
_BLOCK_OVERHEAD = 60
_COSTLY_HESSIAN = 6.0  # in gradients
_MAX_LOW_RANK_JACOBIAN = 300_000  # Up to here, few bins and many parameters make one block.
_BLAS_SPEEDUP = 20  # of a multiplication in BLAS over a look-up in a sparse table
_NOT_PER_BIN = -1
_NO_GAUSSIAN_BINS = GaussianBins(index([]), index([0]), np.empty(0), index([]), np.empty(0))


class Choices(NamedTuple):
    """What shapes a likelihood beside its channels and parameters."""

    normsys: NormsysCode
    histosys: HistosysCode
    # The width of the penalty that ties each profiled formula to the parameter of its name.
    penalty_widths: Mapping[str, float] = {}
    clip_rates: bool = True  # False gives pyhf's likelihood, in which a rate may be negative
    clip_all_samples: bool = False  # True clips every template whose nominal yield is not negative


def compile_model(
    channels: Sequence[Channel], parameters: Parameters, choices: Choices
) -> CompiledModel:
    n_data = sum(channel.n_bins for channel in channels)
    shapes = Shapes(channels, parameters)
    formulas, own = compile_formulas(parameters, choices.penalty_widths, shapes.formulas)
    value = {name: each.components.start for name, each in parameters.by_name.items()}
    value |= {name: place for name, place in own.items() if name not in choices.penalty_widths}
    penalties = [_penalty(name, width) for name, width in choices.penalty_widths.items()]
    value |= {_formula_of(name): own[name] for name in choices.penalty_widths}
    channels = [*channels, *shapes.hidden, *penalties]
    tables = tabulate(channels, parameters, value)
    if choices.clip_all_samples:
        tables.floor[tables.nominal >= 0] = 0

    bin_of = _bin_of_per_bin_parameters(channels, tables, formulas, len(parameters.labels))
    is_shared = bin_of == _NOT_PER_BIN
    is_shared[formulas.position[formulas.position < len(bin_of)]] = False
    layout = _Layout(
        channels, _without_zeros(tables), formulas, bin_of, is_shared, choices, shapes, value
    )
    blocks = tuple(layout.block(*group) for group in layout.groups())
    shared, n_bins = is_shared.nonzero()[0], blocks[-1].first_bin + blocks[-1].n_bins
    _check_size(blocks, len(shared))
    return CompiledModel(
        blocks=blocks,
        constraints=constraints_of(parameters),
        formulas=formulas,
        shared=index(shared),
        is_piecewise=_is_piecewise(tables, choices, len(bin_of)),
        has_yield=tables.has_yield,
        n_bins=n_bins,
        n_data=n_data,
        # A penalty is too stiff for the low-rank solver to keep its digits.
        low_rank=len(blocks) == 1 and n_bins <= len(shared) and not penalties,
        costly_hessian=_gradients_per_hessian(blocks, len(shared)) > _COSTLY_HESSIAN,
    )


def _formula_of(name: str) -> str:
    return f"\0{name}"  # No modifier has such a name.


def _penalty(name: str, width: float) -> Channel:
    """Return the Gaussian bin that measures the difference of a formula and a parameter as 0."""
    none = Variations((), np.empty(0), np.empty(0))
    samples = tuple(
        Sample(factor, np.array([sign]), none, none, (Factor(factor, "normfactor", None),))
        for factor, sign in ((_formula_of(name), 1.0), (name, -1.0))
    )
    return Channel(_formula_of(name), samples, np.zeros(1), sigmas=np.array([width]))


def _bin_of_per_bin_parameters(
    channels: Sequence[Channel], tables: Tables, formulas: Formulas, n_parameters: int
) -> Indices:
    """Return the bin of each parameter that a block can eliminate, and else `_NOT_PER_BIN`."""
    parameter = np.append(tables.bin_factors.value, tables.additions.value)
    bins = tables.bin[np.append(tables.bin_factors.owner, tables.additions.owner)]
    bin_of = np.full(n_parameters, _NOT_PER_BIN)
    bin_of[parameter] = bins
    correlated = np.repeat(
        [c.covariance is not None for c in channels], [c.n_bins for c in channels]
    )
    bin_of[parameter[(bin_of[parameter] != bins) | correlated[bins]]] = _NOT_PER_BIN
    bin_of[formulas.source[: formulas.source_start[formulas.n_active]]] = _NOT_PER_BIN
    return bin_of


def _without_zeros(tables: Tables) -> Tables:
    """Drop the cells whose yields are always 0, and the modifiers that act only on those."""
    kept = tables.has_yield
    if kept.all():
        return tables
    number = starts(kept.astype(np.intp))
    cell_start = number[tables.cell_start]

    def only(entries: Entries, owners: Mask) -> Entries:
        at = owners[entries.owner]
        return Entries(entries.owner[at], entries.value[at], entries.numbers[:, at])

    bin_factors = only(tables.bin_factors, kept)
    return Tables(
        cell_start=cell_start,
        bin=tables.bin[kept],
        nominal=tables.nominal[kept],
        floor=tables.floor[kept],
        normsys=only(tables.normsys, np.diff(cell_start) > 0),
        factors=only(tables.factors, np.diff(cell_start) > 0),
        histosys=tables.histosys._replace(owner=number[tables.histosys.owner]),
        bin_factors=bin_factors._replace(owner=number[bin_factors.owner]),
        templates=tables.templates,
        additions=tables.additions._replace(owner=number[tables.additions.owner]),
        terms=tables.terms._replace(owner=number[tables.terms.owner]),
    )


class _Layout:
    """Groups the channels into blocks, and numbers the inputs of each."""

    def __init__(
        self,
        channels: Sequence[Channel],
        tables: Tables,
        formulas: Formulas,
        bin_of: Indices,
        is_shared: Mask,
        choices: Choices,
        shapes: Shapes,
        value: Mapping[str, int],
    ) -> None:
        self._shapes, self._value = shapes, value
        self._channels, self._tables, self._choices = channels, tables, choices
        self._sample_start = starts([len(channel.samples) for channel in channels]).tolist()
        self._bin_start = starts([channel.n_bins for channel in channels]).tolist()
        self._shared, self._n_parameters = is_shared.nonzero()[0], len(bin_of)
        self._sources = [formulas.source[a:b] for a, b in pairwise(formulas.source_start.tolist())]
        self._is_column = np.append(is_shared, np.ones(len(self._sources), dtype=bool))
        self._per_bin = np.argsort(bin_of, kind="stable")[
            np.count_nonzero(bin_of == _NOT_PER_BIN) :
        ]
        self._per_bin_bin = bin_of[self._per_bin]
        self._input = np.zeros(len(self._is_column), dtype=np.uint32)  # in the block at hand

    def groups(self) -> Iterator[tuple[int, int, Indices]]:
        """Yield the first and the stop of each block's channels, and the values of its columns.

        A channel joins the block before it if their two Hessians would cost more than one.
        """
        n_channels, n_bins, n_shared = len(self._channels), self._bin_start[-1], len(self._shared)
        first, columns = 0, set[int]()
        low_rank = n_bins <= n_shared and n_bins * n_shared <= _MAX_LOW_RANK_JACOBIAN
        for c in range(n_channels if n_channels > 1 and not low_rank else 0):
            own = set(self._columns(c, c + 1).tolist())
            apart = self._cost(first, c, len(columns)) + self._cost(c, c + 1, len(own))
            if c > first and apart < self._cost(first, c + 1, len(columns | own)):
                yield first, c, np.array(sorted(columns), dtype=np.intp)
                first, columns = c, set()
            columns |= own
        if first:
            yield first, n_channels, np.array(sorted(columns), dtype=np.intp)
        else:
            read = self._columns(0, n_channels) if self._sources else self._shared
            yield 0, n_channels, np.append(self._shared, read[read >= self._n_parameters])

    def _cost(self, first: int, stop: int, n_columns: int) -> int:
        n_bins = self._bin_start[stop] - self._bin_start[first]
        return int((n_bins + _BLOCK_OVERHEAD) * (n_columns + _BLOCK_OVERHEAD // 4) ** 2)

    def _entries(self, first: int, stop: int) -> tuple[Entries, ...]:
        tables, samples = self._tables, (self._sample_start[first], self._sample_start[stop])
        cells = int(tables.cell_start[samples[0]]), int(tables.cell_start[samples[1]])
        by_sample = tables.normsys.of(*samples), tables.factors.of(*samples)
        by_cell = tables.histosys, tables.bin_factors, tables.additions, tables.terms
        return *by_sample, *(each.of(*cells) for each in by_cell)

    def _columns(self, first: int, stop: int) -> Indices:
        """Return the shared parameters and formulas that some channels read, in rising order."""
        of_shapes = np.array(
            [self._value[name] for name in self._shapes.reads(first, stop)], np.intp
        )
        read = np.unique(
            np.concatenate([of_shapes, *(e.value for e in self._entries(first, stop))])
        )
        sources = [self._sources[e] for e in read[read >= self._n_parameters] - self._n_parameters]
        read = np.unique(np.concatenate([read, *sources])) if sources else read
        columns: Indices = read[self._is_column[read]]
        return columns

    def block(self, first: int, stop: int, columns: Indices) -> Block:
        tables, first_bin, stop_bin = self._tables, self._bin_start[first], self._bin_start[stop]
        samples, choices = (self._sample_start[first], self._sample_start[stop]), self._choices
        cell_start = tables.cell_start[samples[0] : samples[1] + 1]
        cells, n_cells = slice(cell_start[0], cell_start[-1]), cell_start[-1] - cell_start[0]
        own = slice(*self._per_bin_bin.searchsorted((first_bin, stop_bin)).tolist())
        own_bins = self._per_bin_bin[own] - first_bin
        values = np.append(columns, self._per_bin[own])
        self._input[values] = np.arange(len(values))
        cell_start, bins = cell_start - cell_start[0], tables.bin[cells] - first_bin
        normsys, factors, histosys, bin_factors, additions, terms = (
            each._replace(value=self._input[each.value]) for each in self._entries(first, stop)
        )
        n_shared = int(columns.searchsorted(self._n_parameters))
        sources = [self._sources[e] for e in columns[n_shared:] - self._n_parameters]
        poisson, gaussian = _data_terms(self._channels[first:stop], choices)
        templates = tables.templates.of(*samples)
        parts: list[Part] = [DatacardPart()] if len(templates.owner) or len(additions.owner) else []
        parts += self._shapes.parts(
            range(first, stop), self._sample_start, self._bin_start, self._value, self._input
        )
        return Block(
            first_bin=first_bin,
            n_bins=stop_bin - first_bin,
            n_shared=n_shared,
            n_columns=len(columns),
            n_kink_rows=min(int(np.count_nonzero(tables.floor[cells] == 0)), MAX_KINK_ROWS),
            value=index(values),
            shared=index(self._shared.searchsorted(columns[:n_shared])),
            source_column=self._input[index([*chain.from_iterable(sources)])],
            per_bin=PerBin(
                index(own_bins),
                index(own_bins.searchsorted(own_bins)),
                int(np.bincount(own_bins).max(initial=1)),
            ),
            cells=Cells(
                start=index(cell_start),
                bin=index(bins),
                nominal=tables.nominal[cells],
                floor=tables.floor[cells],
            ),
            norms=forms.norms_of(normsys, factors, len(cell_start) - 1, choices.normsys),
            shifts=forms.shifts_of(histosys, n_cells, len(columns), choices.histosys),
            bin_factors=forms.bin_factors_of(bin_factors, n_cells),
            templates=forms.templates_of(templates),
            additions=forms.additions_of(additions, cell_start, bins),
            poisson=poisson,
            gaussian=gaussian,
            terms=compile_terms(terms, cell_start),
            parts=tuple(parts),
        )


def _data_terms(channels: Sequence[Channel], choices: Choices) -> tuple[PoissonBins, GaussianBins]:
    sizes = [channel.n_bins for channel in channels]
    clipped_up_to = NEGLIGIBLE_COUNT if choices.clip_rates else -1
    floors = np.array([channel.rate_floor or -np.inf for channel in channels]).repeat(sizes)
    is_counted = [
        each.uncertainties is None and each.events is None and not is_hidden(each)
        for each in channels
    ]
    if all(is_counted):
        poisson = PoissonBins(index(np.arange(len(floors))), clipped_up_to, floors, False)
        return poisson, _NO_GAUSSIAN_BINS
    is_poisson = np.repeat(is_counted, sizes)
    is_gaussian = np.repeat([channel.uncertainties is not None for channel in channels], sizes)
    # A penalty counts as a bin that measures its formula as well as the data do.
    is_penalty = np.repeat(
        [channel.name.startswith(_formula_of("")) for channel in channels], sizes
    )
    (rows, columns, weights), bins = whitening(channels), np.flatnonzero(is_gaussian)
    return (
        PoissonBins(index(is_poisson.nonzero()[0]), clipped_up_to, floors[is_poisson], False),
        GaussianBins(
            bin=index(bins),
            start=index([*rows.searchsorted(bins), len(rows)]),
            precision=np.where(is_penalty[bins], PROFILE_PENALTY_WIDTH**2, 1.0),
            column=index(columns),
            weight=weights,
        ),
    )


def whitening(channels: Sequence[Channel]) -> tuple[Indices, Indices, Floats]:
    """Return the rows, columns and entries of a lower-triangular W with WᵀW = covariance⁻¹."""
    parts, first = [(np.arange(0), np.arange(0), np.empty(0))], 0
    for channel in channels:
        if channel.covariance is not None:
            root = cholesky(channel.covariance, lower=True)
            matrix = solve_triangular(root, np.eye(channel.n_bins), lower=True)
            rows, columns = np.nonzero(matrix)
            parts.append((first + rows, first + columns, matrix[rows, columns]))
        elif channel.sigmas is not None:
            bins = first + np.arange(channel.n_bins)
            parts.append((bins, bins, 1 / channel.sigmas))
        first += channel.n_bins
    rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, weights


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def constraints_of(parameters: Parameters) -> Constraints:
    sigma, tau = parameters.sigma, parameters.tau
    sigmas = sigma + parameters.asymmetry * np.array([[0.0], [-1], [1]])
    precision, below, above = np.where(sigma > 0, sigmas**-2, 0)
    # A Poisson's θ may be a count, and then has a variance to match.
    variance = np.where(tau > 0, np.maximum(parameters.auxdata / tau, 1), 1) / (precision + tau)
    return Constraints(precision, below, above, tau.copy(), np.where(precision + tau, variance, 0))


def _is_piecewise(tables: Tables, choices: Choices, n_parameters: int) -> Mask:
    kinked = np.zeros(n_parameters + 1, dtype=bool)  # The last stands for all formulas.
    normsys, histosys = tables.normsys, tables.histosys
    for entries, code, even in (
        (normsys, choices.normsys, normsys.numbers[0] + normsys.numbers[1]),
        (histosys, choices.histosys, histosys.numbers[1]),
    ):
        if not forms.SMOOTH_WITHIN[code]:
            is_sharp = forms.smoothing_widths(entries, code) == 0
            kinked.put(entries.value[is_sharp & (even != 0)], True, mode="clip")
    return kinked[:-1]


def _gradients_per_hessian(blocks: Sequence[Block], n_shared: int) -> float:
    """Estimate the cost of a Newton step with the Hessian, in quasi-Newton steps."""
    if len(blocks) == 1 and blocks[0].n_bins <= n_shared:
        return 0.0  # Low-rank steps are as cheap.
    look_ups, products, hessian = 0, 4 * n_shared**2, n_shared**3 / 3
    for block in blocks:
        rows = block.n_bins + len(block.per_bin.bin)
        look_ups += 100 + 2 * len(block.shifts.odd) + 10 * len(block.cells.bin)
        look_ups += 10 * (len(block.norms.input) + rows) + 2 * len(block.terms.input)
        products += 8 * len(block.per_bin.bin) * block.n_shared
        hessian += rows * block.n_shared * (block.n_shared + 5 * _BLAS_SPEEDUP)
    return float(hessian / (_BLAS_SPEEDUP * look_ups + products))


def _check_size(blocks: Sequence[Block], n_shared: int) -> None:
    numbers = 3 * n_shared**2 + sum(2 * (b.n_bins + len(b.value)) * b.n_columns for b in blocks)
    if numbers > _MAX_NUMBERS:
        raise HistlikeError(
            f"The model is too large to fit: with {n_shared:,} parameters that are not per bin, "
            f"its matrices hold {numbers:,} numbers, and the limit is {_MAX_NUMBERS:,}. "
            "Merge bins, or drop small systematics with `histlike prune --below`."
        )
