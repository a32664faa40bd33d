"""Operations on vectors, for kernels. NumPy's own would allocate."""

from histlike.arrays import Floats
from histlike.model.jit import subroutine


@subroutine
def add_scaled(out: Floats, scale: float, x: Floats) -> None:
    """Add scale·x to the leading part of `out`."""
    for i in range(len(x)):
        out[i] += scale * x[i]


@subroutine
def dot(x: Floats, y: Floats) -> float:
    """Return the product of x with the leading part of y."""
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@subroutine
def fill(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value
