"""The inverse of the Hessian, kept as a factor so that its size is linear in the bins."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from histlike.arrays import Floats, Mask
from histlike.minimize.linear import RIGID, factorise_hessian
from histlike.minimize.newton import LEAST_DAMPING, ROUNDING_MARGIN
from histlike.minimize.scales import Scales
from histlike.model.hessian import Arrowhead
from histlike.model.likelihood import Slopes
from histlike.model.terms import Locals


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """V = RRᵀ, where R has a dense column per shared parameter and a sparse one per local."""

    varied: Mask  # the other parameters are held, and have no variance
    shared_columns: Floats  # [parameter, shared parameter]
    local_entries: Floats  # [local, slot of the local in the same bin whose column it is]
    local: Locals

    @property
    def _n_shared(self) -> int:
        return int(self.shared_columns.shape[1])

    def variances(self) -> Floats:
        variances: Floats = np.einsum("ij,ij->i", self.shared_columns, self.shared_columns)
        variances[self._n_shared :] += np.sum(self.local_entries**2, axis=1)
        return variances

    def column(self, index: int) -> Floats:
        """Return the covariance of one parameter with every other."""
        column: Floats = self.shared_columns @ self.shared_columns[index]
        if (i := index - self._n_shared) >= 0:
            same_bin = self.local.bin == self.local.bin[i]
            column[self._n_shared :][same_bin] += (
                self.local_entries[same_bin] @ self.local_entries[i]
            )
        return column

    def propagate(self, slopes: Slopes) -> tuple[Floats, Floats]:
        """Return A and d such that the covariance of the yields, J V Jᵀ, is AAᵀ + diag(d)."""
        by_local = slopes.local_jacobian[:, None]
        correlated = slopes.jacobian @ self.shared_columns[: self._n_shared]
        np.add.at(correlated, self.local.bin, by_local * self.shared_columns[self._n_shared :])
        own = np.zeros(self.local.members.shape)
        np.add.at(own, self.local.bin, by_local * self.local_entries)
        return correlated, np.sum(own**2, axis=1)

    def root(self) -> Floats:
        """Return R as a dense matrix."""
        root = np.zeros((len(self.varied),) * 2)
        root[:, : self._n_shared] = self.shared_columns
        rows = np.arange(self._n_shared, len(root))[:, None]
        columns = self._n_shared + self.local.members[self.local.bin]
        np.add.at(root, (rows, columns), self.local_entries)
        return root

    def matrix(self) -> Floats:
        root = self.root()
        return root @ root.T


def invert(hessian: Arrowhead, local: Locals, varied: Mask, extra: Floats) -> Covariance | None:
    """Return the inverse of H + diag(extra) over `varied`, if that is positive definite."""
    factor = Arrowhead(np.empty_like(hessian.rows), np.zeros_like(hessian.blocks))
    if not factorise_hessian(hessian, local, np.where(varied, extra, RIGID), factor):
        return None
    # With the locals first the factor is [[B, 0], [Yᵀ, L]], and R its inverse, transposed.
    n_shared = factor.rows.shape[1]
    columns = np.zeros_like(factor.rows)
    if n_shared:
        columns[:n_shared] = dtrtri(np.tril(factor.rows[:n_shared]).T)[0]
    blocks = np.tile(np.eye(local.members.shape[1]), (len(local.members), 1, 1))
    blocks[local.bin, local.slot] = factor.blocks
    entries = np.linalg.inv(blocks)[local.bin, :, local.slot] * varied[n_shared:, None]
    coupling, partners = factor.rows[n_shared:] @ columns[:n_shared], local.members[local.bin]
    for slot in range(partners.shape[1]):
        columns[n_shared:] -= entries[:, slot, None] * coupling[partners[:, slot]]
    columns[~varied] = 0
    return Covariance(varied, columns, entries, local)


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def invert_where_curved(
    hessian: Arrowhead, local: Locals, varied: Mask, scales: Scales
) -> tuple[Covariance, Mask]:
    """Return the covariance, and the parameters for which it means nothing as H is flat.

    The others' entries hold all the same, since they do not move along a flat direction.
    """
    damping = LEAST_DAMPING * scales.metric + ROUNDING_MARGIN * scales.information
    covariance = invert(hessian, local, varied, 1e-6 * damping)
    if covariance is not None and np.all(covariance.variances() * damping < 0.01):
        return covariance, np.zeros_like(varied)
    while (covariance := invert(hessian, local, varied, damping)) is None:
        damping = 10 * damping
    stiffer = invert(hessian, local, varied, 100 * damping) or covariance
    return covariance, covariance.variances() > 2 * stiffer.variances()
