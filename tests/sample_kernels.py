"""Kernels that use each feature of arrays and structs."""

import math

from histlike._util.arrays import Floats, Mask
from histlike.engine.jit import kernel
from histlike.engine.linalg import cholesky
from histlike.engine.structs import Index, Matrix, Struct


class Leaf(Struct):
    scale: float
    is_on: bool
    count: int


class Tree(Struct):
    leaves: tuple[Leaf, ...]
    mask: Mask
    places: Index


@kernel
def sliced(x: Floats, matrix: Matrix, first: int, stop: int) -> float:
    total = 1000.0 * len(x[first:stop]) + 100 * len(x[first:]) + 10 * len(x[:stop])
    for i in range(len(x[first:stop])):
        total += x[first:stop][i] + matrix[first:stop][i, -1] * matrix[first:stop].shape[1]
    total += (0.5, 0.25)[stop & 1 if first else 0]
    return total + x[-1] + matrix[-2][-3]


@kernel
def written(tree: Tree, flip: bool, scale: float, out: Matrix) -> int:
    count = 0
    for k in range(len(tree.leaves)):
        leaf = tree.leaves[k]
        tree.mask[k] = leaf.is_on != flip and not tree.mask[k]
        out[tree.places[k], -1] = scale * leaf.scale + math.lgamma(scale)
        tree.places[k] += leaf.is_on
        count += leaf.count
    return count


@kernel
def meets(flags: Floats, empty: Matrix) -> bool:
    """Raise one flag, and wait a few seconds at most for Python to raise the other."""
    flags[0] = 1.0
    for _ in range(10**9):  # noqa: SIM110
        if cholesky(empty) and flags[1]:  # After a call, the flag has to be read again.
            return True
    return False
