"""The uncertainties of an observation, which make its channel Gaussian."""

from collections.abc import Iterator, Sequence

import numpy as np

from histlike._util.values import Json, counted, is_finite, length
from histlike.workspace.marks import blinded_bins
from histlike.workspace.validate.faults import Fault

_ROUNDING = 1e-9  # of a correlation


def uncertainty_faults(observation: Json, n_bins: int) -> Iterator[Fault]:
    """Yield what the schema cannot see in `sigmas` and `covariance`."""
    if "sigmas" in observation and "covariance" in observation:
        yield Fault((), "has both 'sigmas' and 'covariance'. Add the squares to the diagonal.")
    lists = {(key,): observation.get(key) for key in ("sigmas", "covariance")}
    rows = observation["covariance"] if length(observation.get("covariance")) == n_bins > 0 else []
    lists |= {("covariance", index): row for index, row in enumerate(rows)}  # type: ignore[misc]
    for place, values in lists.items():
        if length(values) not in (0, n_bins):
            yield Fault(
                place,
                f"has a list of {len(values)} in {place[0]!r}, but the channel has "
                f"{counted(n_bins, 'bin')}. Give one entry per bin.",
            )
            return
    if rows and all(length(row) == n_bins and all(map(is_finite, row)) for row in rows):
        yield from _matrix_faults(rows)
        yield from _blinding_faults(rows, blinded_bins(observation))


def _blinding_faults(rows: list[list[float]], blinded: Sequence[int]) -> Iterator[Fault]:
    """The term of a bin depends on the data of every bin that is correlated with it."""
    visible = sorted(set(range(len(rows))).difference(blinded))
    pairs = ((i, j) for i in blinded if i < len(rows) for j in visible if rows[i][j] or rows[j][i])
    if pair := next(pairs, None):
        yield Fault(
            ("blind",),
            f"blinds bin {pair[0]} but not bin {pair[1]}, which its covariance correlates with "
            "it, so the fit would depend on blinded data. Blind both, or the whole channel.",
        )


def _matrix_faults(rows: list[list[float]]) -> Iterator[Fault]:
    matrix = np.array(rows, dtype=np.float64)
    for i in np.flatnonzero(matrix.diagonal() <= 0).tolist():
        complaint = f"has {rows[i][i]:g} as the variance of bin {i}. Give a positive one."
        yield Fault(("covariance", i, i), complaint)
        return
    sigmas = np.sqrt(matrix.diagonal())
    with np.errstate(all="ignore"):
        correlation = np.clip(matrix / sigmas / sigmas[:, None], -1e9, 1e9)
    for i, j in np.argwhere(np.abs(correlation - correlation.T) > _ROUNDING)[:1].tolist():
        yield Fault(
            ("covariance", i, j),
            f"has a covariance that is not symmetric: [{i}][{j}] is {rows[i][j]!r}, but "
            f"[{j}][{i}] is {rows[j][i]!r}. Give the whole matrix, with both the same.",
        )
        return
    if (least := np.linalg.eigvalsh(correlation)[0]) < 1e-12:
        yield Fault(
            ("covariance",),
            "has a covariance that is not positive definite: its correlation matrix has the "
            f"eigenvalue {least:.2g}. Give it with more digits or, if the bins are normalised "
            "to their sum, leave one bin out.",
        )
