"""The correlations between fitted parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.result import Indexed, look_up
from histlike.infer.measure.fit import fit
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CorrelationsResult(FittedResult, Indexed):
    """The correlation matrix from the Hessian, ordered as `labels`."""

    labels: tuple[str, ...]
    matrix: Floats
    pois: tuple[str, ...]
    above: float

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        """Return the correlation of a pair of parameters, or all those of one, by name."""
        first, second = (key, None) if isinstance(key, str) or len(key) != 2 else key
        row = look_up(dict(zip(self.labels, self.matrix, strict=True)), str(first))
        by_name = dict(zip(self.labels, row.tolist(), strict=True))
        return by_name if second is None else look_up(by_name, second)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def _fields(self) -> dict[str, Any]:
        return self._named("labels", "matrix", "above")


@verb
def correlations(
    problem: Problem, *, above: float = 0.0, **options: Unpack[FitKeywords]
) -> CorrelationsResult:
    """Return the correlation matrix of the fit.

    - `above`: keep only the POIs and the parameters that have a correlation of at least this size.
    """
    result = problem.include(fit(problem.model, **options))
    largest = np.abs(result.correlation - np.eye(len(result.labels))).max(axis=1, initial=0)
    kept = [
        i
        for i, label in enumerate(result.labels)
        if result.uncertainties[i] > 0 and (largest[i] >= above or label in result.pois)
    ]
    return CorrelationsResult(
        labels=tuple(result.labels[i] for i in kept),
        matrix=read_only(result.correlation[np.ix_(kept, kept)]),
        pois=result.pois,
        above=above,
    )
