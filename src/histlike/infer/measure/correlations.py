"""The correlations between fitted parameters."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike.infer.measure.fit import fit
from histlike.infer.problem import Options
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CorrelationsResult(Result):
    """The correlation matrix from the Hessian, ordered as `labels`."""

    labels: tuple[str, ...]
    matrix: Floats
    pois: tuple[str, ...]
    above: float
    presentation: Presentation  # for the plot

    def __getitem__(self, pair: tuple[str, str]) -> float:
        return float(self.matrix[self.labels.index(pair[0]), self.labels.index(pair[1])])

    def _fields(self) -> dict[str, Any]:
        return self._named("labels", "matrix", "above")


def correlations(
    model: Model, *, above: float = 0.0, **options: Unpack[Options]
) -> CorrelationsResult:
    """Return the correlations of the POI, and of each parameter that has one `above` this size."""
    if not 0 <= above <= 1:
        raise HistlikeError(f"The least correlation to keep is {above}. Give one from 0 to 1.")
    result = fit(model, **options)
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
        presentation=model.presentation,
        warnings=result.warnings,
    )
