"""Goodness of fit, against the saturated model."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from scipy.special import chdtrc

from histlike.infer.problem import Options, Problem
from histlike.model.lapack import serial_blas
from histlike.model.likelihood import NEGLIGIBLE
from histlike.model.model import Model
from histlike.model.terms import Dataset
from histlike.result import Result

DEFINITION = (
    "−2 ln(L/L_saturated), constraints included, taken as χ² with as many degrees of freedom "
    "as bins less free factors."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GofResult(Result):
    statistic: float
    ndof: int
    p_value: float | None  # None if there are no degrees of freedom

    def _fields(self) -> dict[str, Any]:
        return {"definition": DEFINITION, **self._named("statistic", "ndof", "p_value")}


def gof(model: Model, **options: Unpack[Options]) -> GofResult:
    """Test the best fit against a model whose bins equal the data.

    Baker and Cousins, Nucl. Instrum. Meth. 221 (1984) 437.
    """
    with serial_blas:
        problem = Problem(model, options)
        data = without_fixed_pulls(problem, problem.data)
        best = problem.minimize(data, problem.box, problem.start, thorough=True)
        acts = problem.minimizer.local.scales(data, best.values).information > 1e-100
    # A bin that neither has nor expects events tests nothing, and an idle factor absorbs nothing.
    tested = ~np.isnan(data.counts) & ~(model.empty(data) & (np.abs(best.rates) <= NEGLIGIBLE))
    ndof = int(tested.sum() - np.sum(problem.box.free & ~model.parameters.constrained & acts))
    if ndof < 1:
        problem.warn("There are no more bins than free factors, so the fit cannot be tested.")
    elif np.mean((best.rates < 3) & ~model.gaussian, where=tested) > 0.2:
        problem.warn(
            "Many bins expect under 3 events, too few for the χ² distribution. "
            "Check it with --calctype toybased, or toys= in Python."
        )
    statistic = max(0.0, 2 * best.f)
    p_value = float(chdtrc(ndof, statistic)) if ndof > 0 else None
    return GofResult(statistic=statistic, ndof=ndof, p_value=p_value, warnings=problem.warnings)


def without_fixed_pulls(problem: Problem, data: Dataset) -> Dataset:
    """Centre the constraints of fixed parameters on them: they are assumed, and not tested."""
    parameters, box = problem.model.parameters, problem.box
    centred = box.lower * np.where(parameters.tau > 0, parameters.tau, parameters.sigma > 0)
    return data._replace(auxdata=np.where(box.free, data.auxdata, centred))
