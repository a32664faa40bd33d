"""The yield form that multiplies one bin by a factor γ: a staterror, shapesys or shapefactor."""

from histlike._util.arrays import Floats
from histlike.engine.jit import inline
from histlike.engine.norms import nonzero
from histlike.engine.structs import Index, Struct


class BinFactors(Struct):
    """A sparse table with an entry for each factor of each cell."""

    start: Index  # by cell: its first entry
    input: Index  # rising within a cell
    scale: Floats  # γ over its input: 1, or 1/count for a poisson_staterror


@inline
def bin_factor_of(factors: BinFactors, inputs: Floats, cell: int) -> float:
    """Return G, the product of a cell's γ."""
    product = 1.0
    for e in range(factors.start[cell], factors.start[cell + 1]):
        product *= nonzero(inputs[factors.input[e]]) * factors.scale[e]
    return product


@inline
def add_bin_factor_slopes(
    factors: BinFactors, inputs: Floats, cell: int, scale: float, out: Floats
) -> None:
    """Add scale·(∂G/∂γ)/G to `out`."""
    for e in range(factors.start[cell], factors.start[cell + 1]):
        out[factors.input[e]] += scale / nonzero(inputs[factors.input[e]])
