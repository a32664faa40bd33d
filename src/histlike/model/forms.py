"""From the tables to the yield forms of one block. Their `value` is here an input of the block."""

import numpy as np

from histlike._util.arrays import Floats, Indices
from histlike.engine.bin_factors import BinFactors
from histlike.engine.compiled import Additions, Templates
from histlike.engine.norms import PLAIN_FACTOR, Norms, code4_polynomial
from histlike.engine.shifts import Shifts
from histlike.engine.structs import Index, index
from histlike.model.tables import Entries

SMOOTH_WITHIN = {"code0": 0.0, "code1": 0.0, "code4": 1.0, "code4p": 1.0}
_NO_INDICES, _NO_NUMBERS = index([]), np.empty(0)
_NO_TEMPLATES = Templates(_NO_INDICES, _NO_NUMBERS, _NO_NUMBERS, np.empty(0, dtype=bool))
_NO_ADDITIONS = Additions(
    _NO_INDICES, _NO_INDICES, index([0]), _NO_INDICES, _NO_INDICES, _NO_NUMBERS
)


def smoothing_widths(variations: Entries, code: str) -> Floats:
    """Return the `smooth_within` of each normsys or histosys: its own, or that of the code."""
    if len(variations.numbers) == 2:
        return np.full(len(variations.owner), SMOOTH_WITHIN[code])
    own = variations.numbers[2]
    return np.where(np.isnan(own), SMOOTH_WITHIN[code], own)


def _start_of_each(owner: Indices, n_owners: int) -> Index:
    return index(owner.searchsorted(np.arange(n_owners + 1)))


def norms_of(normsys: Entries, factors: Entries, n_samples: int, code: str) -> Norms:
    n, owner = len(normsys.owner), np.append(normsys.owner, factors.owner)
    numbers = np.zeros((len(PLAIN_FACTOR) + 3, len(owner)))
    numbers[:2, :n], numbers[2, :n] = normsys.numbers[:2], smoothing_widths(normsys, code)
    numbers[3:, :n] = code4_polynomial(*normsys.numbers[:2])
    numbers[2, n:], numbers[3:, n:] = np.inf, PLAIN_FACTOR[:, None]
    order, logarithmic = np.argsort(owner, kind="stable"), _NO_INDICES
    numbers = numbers.take(order, axis=1)
    if len(normsys.numbers) > 2:
        logarithmic = index(np.argsort(order)[:n][normsys.numbers[2] > 0])
    return Norms(
        start=_start_of_each(owner[order], n_samples),
        input=index(np.append(normsys.value, factors.value)[order]),
        polynomial=numbers[3:],
        log_hi=numbers[0],
        log_lo=numbers[1],
        smooth_within=numbers[2],
        logarithmic=logarithmic,
    )


def shifts_of(histosys: Entries, n_cells: int, n_columns: int, code: str) -> Shifts:
    widths, key = np.array([SMOOTH_WITHIN[code]]), histosys.value
    if len(histosys.numbers) > 2:
        own = smoothing_widths(histosys, code)
        widths = np.unique(np.append(widths, own))
        key = key * len(widths) + widths.searchsorted(own)
    is_read = np.zeros(n_columns * len(widths), dtype=bool)
    is_read[key] = True
    inputs, kinds = np.divmod(is_read.nonzero()[0], len(widths))
    return Shifts(
        start=_start_of_each(histosys.owner, n_cells),
        interpolant=index(is_read.cumsum() - is_read)[key],
        odd=histosys.numbers[0],
        even=histosys.numbers[1],
        input=index(inputs),
        smooth_within=widths[kinds],
    )


def bin_factors_of(factors: Entries, n_cells: int) -> BinFactors:
    order = np.lexsort((factors.value, factors.owner))
    return BinFactors(
        start=_start_of_each(factors.owner, n_cells),
        input=index(factors.value[order]),
        scale=factors.numbers[0, order],
    )


def templates_of(templates: Entries) -> Templates:
    if not len(templates.owner):
        return _NO_TEMPLATES
    floor, total, is_logarithmic = templates.numbers
    return Templates(index(templates.owner), floor, total, is_logarithmic > 0)


def additions_of(additions: Entries, cell_start: Indices, bin_of_cell: Indices) -> Additions:
    """Return the additions, with the entries of each parameter together."""
    if not len(additions.owner):
        return _NO_ADDITIONS
    order = np.argsort(additions.value, kind="stable")
    cells = additions.owner[order]
    inputs, first = np.unique(additions.value[order], return_index=True)
    return Additions(
        input=index(inputs),
        bin=index(bin_of_cell[cells[first]]),
        start=index(np.append(first, len(cells))),
        cell=index(cells),
        sample=index(cell_start.searchsorted(cells, side="right") - 1),
        error=additions.numbers[0, order],
    )
