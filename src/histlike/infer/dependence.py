"""How the yields depend on the parameters: derivatives, ranks, and what is a signal strength."""

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import RateSlopes, rate_slopes
from histlike.model.model import Model
from histlike.workspace.parameters import split_label

# Unit columns are linearly dependent if a combination of them is shorter than this.
_DEPENDENT = 1e-6

# The values of √μ at which the factors are compared with a parabola. They reach far, so that a
# function of a mass is met where it is not flat.
_ROOTS = np.array([0, 1, 2, 0.3, 0.7, 1.5, 3.1, 7.3, 11.2, 29.0, 101.0])
_ROUNDING = 1e-9


def jacobian_at(model: Model, values: Floats) -> RateSlopes:
    return rate_slopes(Evaluator(model.likelihood.compiled), values)


def rank(slopes: RateSlopes, parameters: Mask, weights: Floats) -> int:
    """Return the rank of these parameters' columns, with a weight for each bin's row."""
    absorbed = slopes.absorbed(parameters) & (weights > 0)
    rows = (weights > 0) & ~absorbed
    shared = slopes.columns(parameters & slopes.is_shared)[rows]
    return int(absorbed.sum()) + column_rank(shared * weights[rows, None])


def gradients_at(model: Model, values: Floats, indices: list[int]) -> Floats:
    """Return the gradient of each of these parameters or formulas by the parameters, as rows."""
    rows = np.zeros((len(indices), len(values)))
    formulas = Evaluator(model.likelihood.compiled).formula_gradients(values)
    for row, index in zip(rows, indices, strict=True):
        sources, slopes = formulas.get(index, (np.array([index]), np.ones(1)))
        row[sources] = np.nan_to_num(slopes, posinf=0, neginf=0)
    return rows


def column_rank(matrix: Floats) -> int:
    """Return the number of independent columns, whatever their units.

    >>> column_rank(np.array([[1.0, 2e-9, 0.0, 1.0], [2.0, 4e-9, 0.0, 0.0], [3.0, 6e-9, 0.0, 0.0]]))
    2
    """
    unit = matrix / column_norms(matrix)
    squares = np.linalg.eigvalsh(unit.T @ unit)
    return int(np.sum(squares > _DEPENDENT**2 * squares.max(initial=1)))


def column_norms(matrix: Floats) -> Floats:
    """Return the length of each column, and 1 for a column of zeros."""
    norms = np.linalg.norm(matrix, axis=0)
    return np.where(norms > 0, norms, 1.0)


def inverse_variances(model: Model, rates: Floats) -> Floats:
    """Return 1/σ² of each bin's count, where a Poisson bin has a variance of at least 1."""
    return np.where(
        model.likelihood.gaussian, model.likelihood.sigmas**-2, 1 / np.maximum(rates, 1)
    )


def weighted_by_data(model: Model, change: Floats, weights: Floats) -> Floats:
    """Return C⁻¹·change, where C is the covariance of the data.

    `weights` gives the diagonal of C⁻¹ for independent bins, and is 0 for a bin that is left out.
    """
    weighted = np.where(weights > 0, change, 0) * weights
    for channel in model.channels:
        if channel.covariance is not None:
            bins = model.bins[channel.name]
            used = weights[bins] > 0
            covariance = channel.covariance[np.ix_(used, used)]
            weighted[bins][used] = np.linalg.solve(covariance, change[bins][used])
    return weighted


def is_signal_strength(model: Model, poi: str | None = None) -> bool:
    """Tell whether a parameter μ, by default the POI, is a signal strength.

    It is one if it has no constraint and acts only through factors, if the factor that it gives
    each sample has the form a + b√μ + cμ, and if some sample has a = 0 and c > 0. A normfactor is
    one, and so is a μ whose interference enters as sqrt(μ). A mass or a coupling is not.
    """
    index = model.poi(poi)
    values = _dependent_values(model, index)
    interpolated = model.likelihood.systematics & model.parameters.mask(values)
    if (
        model.parameters.constrained[index]
        or interpolated.any()
        or model.likelihood.in_shapes[index]
    ):
        return False
    # One component of a shapefactor scales its bin as a normfactor would.
    values.setdefault(split_label(model.labels[index])[0], _ROOTS**2)
    samples = [sample for channel in model.channels for sample in channel.samples]
    if any(name in values for each in samples for name in each.terms.names):
        return False
    products = {tuple(f.name for f in each.factors if f.name in values) for each in samples} - {()}
    if not products:
        return False
    factors = np.array([np.prod([values[name] for name in names], axis=0) for names in products])
    if not np.isfinite(factors).all():
        return False
    a, at_1, at_4 = factors.T[:3, :, None]
    c = (at_4 - 2 * at_1 + a) / 2
    parabola = a + (at_1 - a - c) * _ROOTS + c * _ROOTS**2
    tolerance = _ROUNDING * np.abs(factors).max(axis=1, keepdims=True)
    vanishes = (np.abs(a) <= tolerance) & (c > tolerance)
    return bool(np.all(np.abs(factors - parabola) <= tolerance) and vanishes.any())


def _dependent_values(model: Model, index: int) -> dict[str, Floats]:
    """Return a parameter, and each formula that depends on it, at the squares of `_ROOTS`."""
    parameters, nominal = model.parameters, model.nominal
    # Another free factor that starts at 0 would hide the dependence.
    others = np.where((nominal == 0) & ~parameters.constrained & ~parameters.fixed, 1.0, nominal)
    others = parameters.with_derived(others)
    values = {model.labels[index]: _ROOTS**2}
    for name, formula in parameters.formulas.items():
        if not values.keys().isdisjoint(formula.names):
            inputs = {n: values.get(n, others[parameters.index(n)]) for n in formula.names}
            values[name] = formula.evaluate(inputs)
    return values
