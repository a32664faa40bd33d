"""The expected counts at many parameter vectors, in one compiled loop."""

import numpy as np

from histlike.arrays import Floats
from histlike.model.evaluator import Evaluator, exact_zeros
from histlike.model.jit import kernel
from histlike.model.likelihood import Rates, evaluate
from histlike.model.model import Model
from histlike.model.terms import Dataset, Terms


def rates_at(model: Model, thetas: Floats) -> Floats:
    """Return a row of expected counts for each row of parameters."""
    out = np.empty((len(thetas), len(model.observed.counts)))
    no_data = Dataset(np.full(out.shape[1], np.nan), np.zeros(thetas.shape[1]))
    _fill_rates(
        model.terms, no_data, np.array(thetas, order="C"), Evaluator(model.terms).rates, out
    )
    return exact_zeros(out)


@kernel
def _fill_rates(terms: Terms, data: Dataset, thetas: Floats, rates: Rates, out: Floats) -> None:
    for i in range(len(thetas)):
        evaluate(terms, data, thetas[i], rates)
        for b in range(len(rates.bin)):
            out[i, b] = rates.bin[b]
