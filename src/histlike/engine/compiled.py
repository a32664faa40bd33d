"""A likelihood as the kernels read it.

The unit is the *block*: one channel, or a few small ones that share most of their parameters.
A *cell* is one bin of one sample. Its yield is put together from the yield forms,

    ν_c = N · G · max(nominal + ΣΔ, floor),

which `templates` may then reshape. The cells of a bin and its `additions` add up to its rate ν,
which a data term compares with the count.

A block reads a short list of *inputs*. First come its shared parameters, and then its formulas:
together these are the columns of its dense Jacobian. The rest are *per-bin* parameters, each of
which acts on one bin of the whole model. The block eliminates those, and adds its Schur complement
to the matrix of the shared parameters. So the cost of a fit is linear in the bins.
"""

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine.bin_factors import BinFactors
from histlike.engine.constraints import Constraints
from histlike.engine.formulas import Formulas
from histlike.engine.gaussian import GaussianBins
from histlike.engine.norms import Norms
from histlike.engine.parts import Part
from histlike.engine.poisson import PoissonBins
from histlike.engine.shifts import Shifts
from histlike.engine.structs import Index, Struct


class Cells(Struct):
    """The cells whose yields can differ from 0."""

    start: Index  # by sample: its first cell
    bin: Index
    nominal: Floats
    floor: Floats  # 0 where the template is clipped, and otherwise −∞


class Templates(Struct):
    """The samples that `templates` reshapes. Every bin of each is a cell."""

    sample: Index
    floor: Floats
    total: Floats  # 0 if the template is not scaled to a total
    is_logarithmic: Mask


class Additions(Struct):
    """A sparse table with an entry for each sample of each of the `additions`."""

    input: Index  # by addition
    bin: Index  # by addition
    start: Index  # by addition: its first entry
    cell: Index
    sample: Index
    error: Floats


class Terms(Struct):
    """A sparse table of the templates that formulas multiply; see `terms`."""

    cell: Index  # those that have terms, rising
    sample: Index  # of each of those
    start: Index  # by each of those: its first entry
    input: Index
    template: Floats


class PerBin(Struct):
    """Where a block's per-bin parameters act. They are ordered by bin."""

    bin: Index
    first: Index  # the first one of the same bin
    most: int  # the most in any bin, and at least 1


class Block(Struct):
    first_bin: int  # in the model's data
    n_bins: int
    n_shared: int
    n_columns: int
    n_kink_rows: int  # rows of the Jacobian after those of the bins; see `kinks`
    value: Index  # by input: its place among the values, which are θ and then the formulas
    shared: Index  # by shared parameter: its row in the model's matrix
    source_column: Index  # for each source of each formula in turn
    per_bin: PerBin
    cells: Cells
    norms: Norms
    shifts: Shifts
    bin_factors: BinFactors
    templates: Templates
    additions: Additions
    poisson: PoissonBins
    gaussian: GaussianBins
    terms: Terms
    parts: tuple[Part, ...]

    @property
    def parameters(self) -> Index:
        """The shared parameters and then the per-bin ones."""
        return np.append(self.value[: self.n_shared], self.value[self.n_columns :])


class CompiledModel(Struct):
    """The block of a model that has only one holds every shared parameter, in order."""

    blocks: tuple[Block, ...]
    constraints: Constraints
    formulas: Formulas
    shared: Index  # by row of the matrix: its parameter
    is_piecewise: Mask  # by parameter: whether code 0 or 1 gives it a kink at 0
    has_yield: Mask  # for every bin of every sample in turn: whether it is a cell
    n_bins: int  # with hidden ones, as for each profiled formula, after those of the data
    n_data: int
    low_rank: bool  # whether a Gauss-Newton step is best solved among the bins
    costly_hessian: bool  # whether a factorisation is worth keeping for far steps and later fits
