"""The likelihood as iminuit wants it."""

import warnings
from collections.abc import Sequence

import numpy as np
from iminuit import Minuit
from iminuit.warnings import IMinuitWarning

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset, Evaluator


def new_minuit(
    evaluator: Evaluator,
    data: Dataset,
    labels: Sequence[str],
    start: Floats,
    lower: Floats,
    upper: Floats,
    *,
    offset: float = 0.0,
    exact_hessian: bool = True,
) -> Minuit:
    """Return a Minuit for 2 ΔNLL + offset over the parameters whose bounds differ.

    The others are left out instead of fixed, because Minuit misreads a supplied Hessian
    that has a fixed parameter (ROOT issue 20954).
    """
    free = np.flatnonzero(lower < upper)

    def embed(x: Floats) -> Floats:
        theta = start.copy()
        theta[free] = x
        return theta

    def cost(x: Floats) -> float:
        return 2 * evaluator.value(data, embed(x)) + offset

    def gradient(x: Floats) -> Floats:
        return 2 * evaluator.gradient(data, embed(x))[free]

    def hessian(x: Floats) -> Floats:
        full = evaluator.hessian(data, embed(x))
        return 2 * full[np.ix_(free, free)]

    with warnings.catch_warnings():
        # It says that g2 has no effect beside a Hessian, yet calls it from some starts.
        warnings.simplefilter("ignore", IMinuitWarning)
        minuit = Minuit(
            cost,
            start[free],
            grad=gradient,
            g2=(lambda x: hessian(x).diagonal().copy()) if exact_hessian else None,
            hessian=hessian if exact_hessian else None,
            name=[labels[i] for i in free.tolist()],
        )
    minuit.limits = list(zip(lower[free], upper[free], strict=True))
    return minuit
