"""The kernels with the buffers that they write to."""

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.model.hessian import Arrowhead, HessianScratch, fill_hessian
from histlike.model.jit import direct, packed
from histlike.model.lapack import serial_blas
from histlike.model.likelihood import NEGLIGIBLE, Rates, Slopes, differentiate, evaluate
from histlike.model.tape import Tape
from histlike.model.terms import TIED, Dataset, Formulas, Terms


class Evaluator:
    """Evaluates f, the offset −ln L of `likelihood`, and its derivatives.

    Each call overwrites the buffers, so an evaluator serves one thread.
    """

    def __init__(self, terms: Terms) -> None:
        n_parameters, n_locals = len(terms.constraints.tau), len(terms.locals.bin)
        n_bins, n_cells = len(terms.locals.members), len(terms.cells.bin)
        n_shared = n_parameters - n_locals
        self.terms = terms
        self.variant = terms.formulas is None, terms.whitening is None
        self.rates = Rates(
            bin=np.empty(n_bins),
            cell=np.empty(n_cells),
            multiplier=np.empty(n_cells),
            kappa=np.empty((3, len(terms.normsys.parameter))),
            q=np.empty((3, n_shared)),
            values=np.empty(n_parameters),
            tape=terms.formulas and _new_tape(terms.formulas, n_shared),  # type: ignore[arg-type]
        )
        self.slopes = Slopes(
            gradient=np.empty(n_parameters),
            residual=np.empty(n_bins),
            weight=np.empty(n_bins),
            jacobian=np.empty((n_bins, n_shared)),
            local_jacobian=np.empty(n_locals),
            bend=np.empty(n_parameters),
        )
        self.scratch = HessianScratch(
            np.empty(n_shared), np.empty(n_shared), np.empty((n_bins, n_shared))
        )

    def new_matrix(self) -> Arrowhead:
        rows = np.empty((len(self.slopes.gradient), self.slopes.jacobian.shape[1]))
        blocks = np.empty((len(self.terms.locals.bin), self.terms.locals.members.shape[1]))
        return Arrowhead(rows, blocks)

    def value(self, data: Dataset, theta: Floats) -> float:
        return direct(evaluate, self.variant)(self.terms, _packed(data), packed(theta), self.rates)

    def gradient(self, data: Dataset, theta: Floats) -> Floats:
        self.value(data, theta)
        arguments = self.terms, _packed(data), packed(theta), self.rates, self.slopes
        direct(differentiate, self.variant)(*arguments)
        return self.slopes.gradient.copy()

    def hessian(self, data: Dataset, theta: Floats) -> Arrowhead:
        self.gradient(data, theta)
        matrix = self.new_matrix()
        with serial_blas:
            fill_hessian(self.terms, theta, self.rates, self.slopes, self.scratch, True, matrix)
        return matrix

    @np.errstate(all="ignore")  # A formula may have no finite slope.
    def derived_slopes(self) -> Floats:
        """Return ∂φ/∂θ at the last gradient's point, as [formula, shared parameter]."""
        formulas, n_shared = self.terms.formulas, self.slopes.jacobian.shape[1]
        if formulas is None:
            return np.empty((0, n_shared))
        total = np.eye(n_shared)
        for e in np.flatnonzero(formulas.role != TIED):
            inputs = slice(*formulas.input_start[e : e + 2])
            total[formulas.slot[e]] = self.rates.tape.slope[inputs] @ total[formulas.input[inputs]]
        return total[formulas.slot]

    def differentiate_cells(self, theta: Floats, chosen: Mask) -> Slopes:
        """Return `slopes` with the Jacobian of the yields of the chosen cells alone."""
        nothing = self.expected(theta)._replace(counts=np.full(len(self.rates.bin), np.nan))
        self.rates.cell[~chosen] = self.rates.multiplier[~chosen] = 0
        differentiate(self.terms, nothing, theta, self.rates, self.slopes)
        return self.slopes

    def expected(self, theta: Floats) -> Dataset:
        """Return the mean of every observation, bins and constraints: the Asimov dataset."""
        precision, tau = self.terms.constraints
        auxdata = theta * (tau + (precision > 0))
        self.value(Dataset(np.zeros(len(self.rates.bin)), auxdata), theta)
        return Dataset(exact_zeros(self.rates.bin), auxdata)


def _packed(data: Dataset) -> Dataset:
    return Dataset(packed(data.counts), packed(data.auxdata), data.wall)


def _new_tape(formulas: Formulas, n_shared: int) -> Tape:
    n_nodes, n_ties = len(formulas.operation), len(formulas.tied)
    return Tape(
        node=np.empty(n_nodes),
        partial=np.zeros((n_nodes, 5)),
        adjoint=np.empty((2, n_nodes)),
        slope=np.empty(len(formulas.input)),
        multiplier=np.empty(len(formulas.slot)),
        strain=np.empty((2, n_ties)),
        tie_rows=np.empty((n_ties, n_shared)),
    )


def exact_zeros(yields: Floats) -> Floats:
    """Return a copy in which yields with an infinitesimal factor are 0 again."""
    return np.where(np.abs(yields) > NEGLIGIBLE, yields, 0.0)
