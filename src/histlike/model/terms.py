"""The flat arrays that the kernels read.

A *cell* is one bin of one sample. Its yield is

    ν_c = Π_normsys κ(α) · Π_factors θ · (nominal + Σ_histosys Δ(α)),

so every modifier compiles to one of three forms. Each form is a sparse table: the entries of
sample or cell `i` are `start[i]` up to `start[i + 1]`. Entries that change nothing are left out.

Parameters fall in two groups. The first `n_shared` may act on any bin. Each of the rest is
*local* to one bin, which is what keeps the cost of a fit linear in the number of bins.
"""

from typing import NamedTuple

from histlike.arrays import Floats, Indices


class Cells(NamedTuple):
    start: Indices  # by sample
    bin: Indices
    nominal: Floats
    floor: Floats  # of nominal + Σ Δ: 0 where the cell is clipped, and otherwise −∞


class Normsys(NamedTuple):
    """κ(α) is a polynomial where |α| < `smooth_within`, and hi^α or lo^−α beyond."""

    start: Indices  # by sample
    parameter: Indices
    polynomial: Floats  # [k, entry] is the coefficient of α^(k+1)
    log_hi: Floats
    log_lo: Floats
    smooth_within: float


class Histosys(NamedTuple):
    """Δ(α) = odd·α + even·q(α), where q is |α| rounded off within `smooth_within`."""

    start: Indices  # by cell
    parameter: Indices
    odd: Floats
    even: Floats
    smooth_within: float


class Factors(NamedTuple):
    """Parameters that multiply a cell as they are: lumi, normfactor and the per-bin types."""

    start: Indices  # by cell
    parameter: Indices  # rising within a cell


class Constraints(NamedTuple):
    """By parameter, and 0 where a parameter has no constraint of that kind."""

    precision: Floats  # 1/σ² of a Gaussian
    tau: Floats  # a Poisson has the rate θτ


class Locals(NamedTuple):
    """Where the local parameters act. Local `i` is parameter `n_shared + i`."""

    bin: Indices
    slot: Indices  # how many locals of the same bin come before it
    members: Indices  # [bin, slot] is a local


# A formula's role: it is only reported, it gives its slot's value, or its slot is tied to it.
IDLE, SUBSTITUTED, TIED = range(3)
# The slack of a tie, over the formula's uncertainty. A profile's t errs by the square of this.
TIE_SLACK = 1e-3


class Formulas(NamedTuple):
    """Each formula comes after those that it uses. Its nodes are in postfix order."""

    slot: Indices  # by formula: the shared parameter that it stands for
    role: Indices
    start: Indices  # of its nodes
    operation: Indices  # by node
    operand: Indices  # the node of the first operand, the last being the node before; or an input
    first: Indices  # the earliest node beneath this one
    varies: Indices  # whether any of those is a parameter
    number: Floats
    input_start: Indices  # by formula
    input: Indices  # a shared parameter
    bend: Floats  # by input: a typical |∂²φ/∂θ²|
    tied: Indices  # by tie: its formula
    slack: Floats  # by tie: ε


class Whitening(NamedTuple):
    """The rows of a lower-triangular matrix W, with the diagonal last. A Poisson bin's is empty."""

    start: Indices  # by bin
    bin: Indices
    weight: Floats


class Terms(NamedTuple):
    cells: Cells
    normsys: Normsys
    histosys: Histosys
    factors: Factors
    constraints: Constraints
    locals: Locals
    # Both are None for a model that needs neither, whose kernels are then compiled without them.
    formulas: Formulas | None
    whitening: Whitening | None


class Dataset(NamedTuple):
    """What was observed.

    As in pyhf, a bin with no events has −ln L = ν, which rewards a negative rate without end.
    Fits therefore add `wall`·ν²/2 wherever ν < 0, and stiffen it until ν is 0.
    """

    counts: Floats  # by bin; NaN leaves a bin out of the likelihood
    auxdata: Floats  # by parameter; 0 where there is no constraint
    wall: float = 0.0
