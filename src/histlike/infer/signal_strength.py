"""Whether a POI is a signal strength, for which a significance and an upper limit make sense."""

import numpy as np

from histlike._util.arrays import Floats
from histlike.model.model import Model
from histlike.workspace.parameters import split_label

# The values of √μ at which the factors are compared with a parabola. They reach far, so that a
# function of a mass is met where it is not flat.
_ROOTS = np.array([0, 1, 2, 0.3, 0.7, 1.5, 3.1, 7.3, 11.2, 29.0, 101.0])
_ROUNDING = 1e-9


def is_signal_strength(model: Model, poi: str | None = None) -> bool:
    """Tell whether a parameter μ, by default the POI, is a signal strength.

    It is one if it has no constraint and acts only through factors, if the factor that it gives
    each sample has the form a + b√μ + cμ, and if some sample has a = 0 and c > 0. A normfactor is
    one, and so is a μ whose interference enters as sqrt(μ). A mass or a coupling is not.
    """
    index = model.poi(poi)
    values = _dependent_values(model, index)
    interpolated = model.likelihood.systematics & model.parameters.mask(values)
    if model.parameters.constrained[index] or interpolated.any():
        return False
    # One component of a shapefactor scales its bin as a normfactor would.
    values.setdefault(split_label(model.labels[index])[0], _ROOTS**2)
    samples = (sample for channel in model.channels for sample in channel.samples)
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
