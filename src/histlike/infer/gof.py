"""Goodness of fit, against the saturated model."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
from scipy.special import chdtrc

from histlike.arrays import Floats
from histlike.infer.phrases import CHECK_WITH_TOYS
from histlike.infer.problem import Problem
from histlike.infer.toys.options import ToyOptions, wants_toys, without_toys
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary, toy_fields
from histlike.infer.toys.tails import tail
from histlike.infer.toys.throw import Ensemble, without_fixed_pulls
from histlike.model.lapack import serial_blas
from histlike.model.likelihood import NEGLIGIBLE
from histlike.model.model import Model
from histlike.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GofResult(Result):
    statistic: float
    ndof: int
    p_value: float | None  # None if there are no degrees of freedom
    toys: ToySummary | None = None

    @property
    def definition(self) -> str:
        chi_square = "χ² with as many degrees of freedom as bins less free factors"
        reference = "toys thrown at the best fit" if self.toys else chi_square
        return f"−2 ln(L/L_saturated), constraints included, against {reference}."

    def _fields(self) -> dict[str, Any]:
        return self._named("definition", "statistic", "ndof", "p_value") | toy_fields(self.toys)


def gof(model: Model, **options: Unpack[ToyOptions]) -> GofResult:
    """Test the best fit against a model whose bins equal the data.

    Baker and Cousins, Nucl. Instrum. Meth. 221 (1984) 437.
    """
    by_toys = wants_toys(options)
    with serial_blas:
        problem = Problem(model, without_toys(options))
        data = without_fixed_pulls(model, problem.box, problem.data)
        best = problem.minimize(data, problem.box, problem.start, "thorough")
        acts = problem.minimizer.local.scales(data, best.values).information > 1e-100
        # A bin that neither has nor expects events tests nothing. An idle factor absorbs nothing.
        tested = ~np.isnan(data.counts) & ~(model.empty(data) & (np.abs(best.rates) <= NEGLIGIBLE))
        ndof = int(tested.sum() - np.sum(problem.box.free & ~model.parameters.constrained & acts))
        statistic, p_value, summary = max(0.0, 2 * best.f), None, None
        if by_toys:
            p_value, summary = _by_toys(problem, best.values, statistic, ndof, options)
        elif ndof < 1:
            problem.warn("There are no more bins than free factors, so the fit cannot be tested.")
        else:
            p_value = float(chdtrc(ndof, statistic))
            if np.mean((best.rates < 3) & ~model.gaussian, where=tested) > 0.2:
                problem.warn(
                    "Many bins expect under 3 events, too few for the χ² distribution. "
                    + CHECK_WITH_TOYS
                )
    return GofResult(
        statistic=statistic, ndof=ndof, p_value=p_value, toys=summary, warnings=problem.warnings
    )


def _by_toys(
    problem: Problem, truth: Floats, statistic: float, ndof: int, options: ToyOptions
) -> tuple[float, ToySummary]:
    run, ensemble = (
        ToyRun(problem, problem.box, -1, options),
        Ensemble("saturated", 0.0, "best fit"),
    )
    run.throw({ensemble: truth}, run.toys)
    toys = run.statistics(ensemble)[:, 0]
    p = tail(toys, statistic)
    if p.is_bound:
        problem.warn(
            "No toy fits as badly as the data, so the p-value is an upper bound at 95% CL."
        )
    return p.value, run.summary(
        {"p_value": p.uncertainty},
        bounds=("p_value",) * p.is_bound,
        statistic="−2 ln(L/L_saturated)",
        observed=statistic,
        distributions=(
            Distribution("best fit", toys, partial(chdtrc, ndof) if ndof > 0 else None),
        ),
    )
