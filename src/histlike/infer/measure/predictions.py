"""Predictions of a spectrum, and their χ² against a measurement."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.special import chdtrc
from histlike.model.model import checked_numbers

Predictions: TypeAlias = Mapping[str, ArrayLike | Mapping[str, ArrayLike]]

_KEYS = ("values", "uncertainties", "covariance")
_SINGULAR = 1e-10  # an eigenvalue of a correlation matrix that is only rounding
_ROUNDING = 1e-6  # of a correlation that a user gives


class Theory(NamedTuple):
    values: Floats
    covariance: Floats


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TheoryComparison:
    """A predicted spectrum, and its χ² with the sum of its covariance and the measurement's."""

    values: Floats
    uncertainties: Floats
    chi2: float
    ndof: int  # the rank of that sum, which for a normalised spectrum is one less than the bins
    p_value: float


def read_predictions(given: Predictions, n_bins: int) -> dict[str, Theory]:
    if not isinstance(given, Mapping):
        raise HistlikeError('The predictions must be given by name, as in {"NLO": [4.1, 2.3]}.')
    return {
        str(name): _theory(f"prediction {name!r}", each, n_bins) for name, each in given.items()
    }


def _theory(what: str, given: Any, n_bins: int) -> Theory:
    entry = given if isinstance(given, Mapping) else {"values": given}
    if "values" not in entry or not entry.keys() <= {*_KEYS} or len(entry) == len(_KEYS):
        raise HistlikeError(
            f"The {what} has the keys {listing(map(str, entry)) or 'none'}. Give 'values', and at "
            "most one of 'uncertainties' and 'covariance'."
        )
    values = checked_numbers(entry["values"], f"The {what}", [n_bins])
    if n_bins > 1 and not values.sum():
        raise HistlikeError(f"The {what} adds up to 0, so it cannot be normalised. Correct it.")
    if "covariance" in entry:
        return Theory(values, _covariance(entry["covariance"], what, n_bins))
    given = entry.get("uncertainties", np.zeros(n_bins))
    sigmas = checked_numbers(given, f"The uncertainty of the {what}", [n_bins])
    if sigmas.min() < 0:
        raise HistlikeError(f"The {what} has the uncertainty {sigmas.min():g}. Give 0 or more.")
    return Theory(values, np.diag(sigmas**2))


def _covariance(given: Any, what: str, n_bins: int) -> Floats:
    title = f"The covariance of the {what}"
    if not isinstance(given, list | tuple) and np.ndim(given) != 2:
        raise HistlikeError(f"{title} is {given!r:.40}. Give a list of rows.")
    matrix = np.array([checked_numbers(row, f"{title}, in each row,", [n_bins]) for row in given])
    scaled = _scaled(matrix)[0] if len(matrix) == n_bins else None
    if (
        scaled is None
        or np.abs(scaled - scaled.T).max() > _ROUNDING
        or np.linalg.eigvalsh(scaled)[0] < -_ROUNDING * n_bins
    ):
        raise HistlikeError(
            f"{title} must have {n_bins} rows, and be symmetric and positive semi-definite. "
            "Give the whole matrix, with more digits if it is rounded."
        )
    return (matrix + matrix.T) / 2


def normalisation(values: Floats) -> Floats:
    """Return the Jacobian of values / Σ values."""
    jacobian: Floats = (np.eye(len(values)) - values[:, None] / values.sum()) / values.sum()
    return jacobian


def tested(
    theory: Theory, measured: Floats, covariance: Floats, normalised: bool
) -> TheoryComparison:
    """Compare a prediction with a measurement, which is `normalised` or absolute."""
    values, own = theory
    if normalised:
        values, own = values / values.sum(), normalisation(values) @ own @ normalisation(values).T
    kept = slice(len(values) - normalised)  # The last share follows from the others.
    scaled, units = _scaled((covariance + own)[kept, kept])
    variances, vectors = np.linalg.eigh(scaled)
    free = variances > _SINGULAR
    distances = ((measured - values)[kept] / units) @ vectors[:, free]
    chi2, ndof = float(np.sum(distances**2 / variances[free])), int(free.sum())
    return TheoryComparison(
        values=read_only(values),
        uncertainties=read_only(np.sqrt(own.diagonal().clip(0))),
        chi2=chi2,
        ndof=ndof,
        p_value=float(chdtrc(ndof, chi2)),
    )


def _scaled(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a matrix with ±1 or 0 on its diagonal, and the units of its rows."""
    units = np.where(matrix.diagonal() != 0, np.sqrt(np.abs(matrix.diagonal())), 1)
    return matrix / np.outer(units, units), units
