"""A density and its derivatives as a list of instructions, each run over a chunk of points.

One interpreter serves every shape and formula, so a new one compiles no kernel. A chunk is long
enough to hide the cost of an instruction, and short enough to stay in the processor's cache.

The memory holds the scalars, each repeated over the lanes, and then the registers. The first
register is x. The next ones are the *rows*: the density g before it is normalised, its derivative
by each variable argument, and those second derivatives that are not 0.
"""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.shapes.faddeeva import faddeeva
from histlike.engine.shapes.lanes import (
    LANES,
    aligned,
    exp,
    if_less,
    load,
    log,
    product,
    sqrt,
    store,
)
from histlike.engine.structs import Index, Struct

CHUNK = 256

# "step" is 1 where its first operand is at least its second, and otherwise 0. "re_w1" is the real
# part of the first derivative of the Faddeeva function.
OPERATIONS = (
    *("+", "-", "*", "min", "max", "step", "inverse", "sqrt", "exp", "log"),
    *("sin", "cos", "tan", "atan", "tanh", "erf"),
    *("re_w0", "im_w0", "re_w1", "im_w1", "re_w2", "im_w2"),
)
_ADD, _SUBTRACT, _MULTIPLY, _MINIMUM, _MAXIMUM, _STEP, _INVERSE, _SQRT, _EXP, _LOG = range(10)
_SIN, _COS, _TAN, _ATAN, _TANH, _ERF, _FADDEEVA = range(10, 17)


class Program(Struct):
    """Operands are offsets in the memory. The first scalars are the arguments, variable or not."""

    code: Index  # for each instruction: its operation, its result and two operands
    n_scalar: int  # The instructions up to this one do not depend on x.
    n_value: int  # Those up to this one give g.
    scalars: Floats  # as they are before any argument is set
    n_registers: int
    varied: Index  # by first derivative: its argument
    pair: Index  # by second derivative: the two first derivatives that it is by
    cuts: Index  # scalars: the values of x at which quadrature panels should end

    @property
    def n_rows(self) -> int:
        return 1 + len(self.varied) + len(self.pair) // 2

    def memory(self, arguments: Floats) -> Floats:
        """Return new memory, with these values of the arguments."""
        memory = aligned(LANES * len(self.scalars) + CHUNK * self.n_registers)
        scalars = memory[: LANES * len(self.scalars)].reshape(-1, LANES)
        scalars[:] = np.append(arguments, self.scalars[len(arguments) :])[:, None]
        return memory


@inline
def register(program: Program, memory: Floats, number: int) -> Floats:
    first = LANES * len(program.scalars) + CHUNK * number
    return memory[first : first + CHUNK]


@kernel
def run(program: Program, memory: Floats, first: int, stop: int, size: int) -> None:
    """Run some instructions on the first `size` points, a multiple of `LANES`."""
    code, registers = program.code, LANES * len(program.scalars)
    for n in range(first, stop):
        operation, out = int(code[4 * n]), int(code[4 * n + 1])
        a, b = int(code[4 * n + 2]), int(code[4 * n + 3])
        # A mask of 0 makes every step read a scalar's one set of lanes.
        a_mask, b_mask = -int(a >= registers), -int(b >= registers)
        if operation <= _STEP:
            _binary(operation, memory, out, a, a_mask, b, b_mask, size)
        elif operation <= _LOG:
            _unary(operation, memory, out, a, size)
        elif operation <= _ERF:
            for i in range(size):
                memory[out + i] = _elementary(operation, memory[a + i])
        else:
            order, imaginary = divmod(operation - _FADDEEVA, 2)
            for i in range(0, size, LANES):
                x, y = load(memory, a + (i & a_mask)), load(memory, b + (i & b_mask))
                re, im = faddeeva(order, x, y)
                store(memory, out + i, im if imaginary else re)


@inline
def _binary(
    operation: int, memory: Floats, out: int, a: int, a_mask: int, b: int, b_mask: int, size: int
) -> None:
    if operation == _MULTIPLY:
        for i in range(0, size, LANES):
            x, y = load(memory, a + (i & a_mask)), load(memory, b + (i & b_mask))
            store(memory, out + i, product(x, y))
    elif operation <= _SUBTRACT:
        sign = 1.0 if operation == _ADD else -1.0
        for i in range(0, size, LANES):
            x, y = load(memory, a + (i & a_mask)), load(memory, b + (i & b_mask))
            store(memory, out + i, x + sign * y)
    else:
        for i in range(0, size, LANES):
            x, y = load(memory, a + (i & a_mask)), load(memory, b + (i & b_mask))
            if operation == _STEP:
                store(memory, out + i, if_less(x, y, 0.0, 1.0))
            elif operation == _MINIMUM:
                store(memory, out + i, if_less(y, x, y, x))
            else:
                store(memory, out + i, if_less(x, y, y, x))


@inline
def _unary(operation: int, memory: Floats, out: int, a: int, size: int) -> None:
    if operation == _EXP:
        for i in range(0, size, LANES):
            store(memory, out + i, exp(load(memory, a + i)))
    elif operation == _LOG:
        for i in range(0, size, LANES):
            store(memory, out + i, log(load(memory, a + i)))
    else:
        for i in range(0, size, LANES):
            x = load(memory, a + i)
            store(memory, out + i, sqrt(x) if operation == _SQRT else 1.0 / x)


@inline
def _elementary(operation: int, x: float) -> float:
    if operation <= _TAN:
        return (
            math.sin(x) if operation == _SIN else math.cos(x) if operation == _COS else math.tan(x)
        )
    if operation == _ATAN:
        return math.atan(x)
    return math.tanh(x) if operation == _TANH else math.erf(x)
