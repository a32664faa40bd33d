"""An optimiser for pyhf that runs on histlike's engine."""

import logging
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.optimize import OptimizeResult

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError, require
from histlike.engine.evaluator import Dataset
from histlike.formats.pyhf_models import as_array, from_pyhf, pyhf_twice_nll, same_value
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter
from histlike.minimize.restarts import Effort
from histlike.model.model import Model, recompiled

_log = logging.getLogger("histlike.convert.plugin")  # the name that the manual gives

# These tune pyhf's own optimisers, and are ignored here.
_TUNING = {"maxiter", "verbose", "tolerance", "method", "solver_options", "strategy"}
_PYHF_MAXITER = 100_000  # its default


@checked
def pyhf_optimizer(
    *,
    deepest: bool = True,
    fallback: Any = None,
    maxiter: int = _PYHF_MAXITER,
    verbose: int | bool = 0,
    tolerance: float | None = None,
) -> "PyhfOptimizer":
    """Return an optimiser for `pyhf.set_backend("numpy", hl.pyhf_optimizer())`.

    - `deepest`: also search for deeper minima than the one that the start leads to.
    - `fallback`: the optimiser for what histlike cannot represent. By default pyhf's SciPy one,
      or its Minuit one where uncertainties are asked for.
    - `maxiter`, `verbose`, `tolerance`: attributes, as of pyhf's optimisers, which tune the default
      fallback. histlike's own fits always run until they converge.

    Every minimum is checked against pyhf's own `logpdf`. Uncertainties come from the exact Hessian,
    and the result object has no `minuit`. Custom modifiers, batches, histosys code 2, clipping
    other than a `clip_bin_data` of 0 to 1e-6, other objectives and fits that cannot be certified
    go to the fallback, which the logger `histlike.convert.plugin` reports.
    """
    require("pyhf", "pyhf")
    return PyhfOptimizer(deepest, fallback, maxiter, verbose, tolerance)


class PyhfOptimizer:
    """An optimiser for pyhf that fits with histlike's engine. Get one from `pyhf_optimizer`."""

    name = "histlike"

    def __init__(
        self, deepest: bool, fallback: Any, maxiter: int, verbose: int, tolerance: float | None
    ) -> None:
        self.deepest, self.fallback = deepest, fallback
        self.maxiter, self.verbose, self.tolerance = maxiter, verbose, tolerance
        # An entry lives as long as its pyhf model. None marks one that is left to pyhf.
        self._models: WeakKeyDictionary[Any, Model | None] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return PyhfOptimizer, (
            self.deepest,
            self.fallback,
            self.maxiter,
            self.verbose,
            self.tolerance,
        )

    def minimize(
        self,
        objective: Any,
        data: Any,
        pdf: Any,
        init_pars: Any,
        par_bounds: Any,
        fixed_vals: Sequence[tuple[int, float]] | None = None,
        return_fitted_val: bool = False,
        return_result_obj: bool = False,
        return_uncertainties: bool = False,
        return_correlations: bool = False,
        do_grad: bool | None = None,
        do_stitch: bool = False,
        **options: Any,
    ) -> Any:
        """Minimise `objective`, with the arguments and results of pyhf's own optimisers."""
        pyhf = require("pyhf", "pyhf")
        returns = {
            "fitted_val": return_fitted_val,
            "result_obj": return_result_obj,
            "uncertainties": return_uncertainties,
            "correlations": return_correlations,
        }
        asked, known = {key for key in returns if returns[key]}, options.keys() <= _TUNING
        is_plain = objective is pyhf.infer.mle.twice_nll and isinstance(pdf, pyhf.Model)
        if known and is_plain and (model := self._compiled(pdf)):
            try:
                bounds = given_bounds(model, par_bounds, fixed_vals or ())
                with serial_blas:
                    result = self._fit(model, pdf, as_array(data), bounds, init_pars, asked)
                return _as_asked(result, asked, pyhf.tensorlib.astensor)
            except HistlikeError as error:
                _log.warning("This fit is left to pyhf's own optimiser. %s", str(error))
        needs_minuit = asked & {"uncertainties", "correlations"} or "strategy" in options
        own = self.fallback or self._own_optimizer(pyhf, bool(needs_minuit))
        options |= {f"return_{key}": True for key in asked}
        options |= {"do_grad": do_grad, "do_stitch": do_stitch}
        return own.minimize(objective, data, pdf, init_pars, par_bounds, fixed_vals, **options)

    def _own_optimizer(self, pyhf: Any, minuit: bool) -> Any:
        tuning: dict[str, float] = {"maxiter": self.maxiter, "verbose": self.verbose}
        if self.tolerance is not None:
            tuning["tolerance"] = self.tolerance
        return (pyhf.optimize.minuit_optimizer if minuit else pyhf.optimize.scipy_optimizer)(
            **tuning
        )

    def _compiled(self, pdf: Any) -> Model | None:
        if pdf not in self._models:
            try:
                model = from_pyhf(pdf, np.zeros(pdf.config.nmaindata))
                clips = pdf.main_model.clip_bin_data is not None
                self._models[pdf] = model if clips else recompiled(model, clip_rates=False)
            except HistlikeError as error:
                _log.warning("This model is left to pyhf's own optimiser. %s", str(error))
                self._models[pdf] = None
        return self._models[pdf]

    def _fit(
        self, model: Model, pdf: Any, data: Floats, bounds: Bounds, start: Any, asked: set[str]
    ) -> Any:
        if data.shape != model.data.shape:
            raise HistlikeError(f"The model needs {len(model.data)} data, auxiliary ones included.")
        fitter, dataset = Fitter(model), model.dataset(data)
        effort: Effort | None = "usual" if self.deepest else None
        values = fitter.fit(dataset, bounds, model.vector(as_array(start)), effort).values
        # Check the result with pyhf, in case its model was edited after it was compiled.
        twice_nll = pyhf_twice_nll(pdf, values, data)
        if not same_value(model.twice_nll(values, data=data), twice_nll, pdf, data):
            self._models.pop(pdf, None)
            raise HistlikeError(
                "At the minimum, pyhf's likelihood is not the one that was compiled."
            )
        result: dict[str, Any] = {"x": values, "fun": twice_nll}
        if asked - {"fitted_val"}:
            result |= _curvature(fitter, dataset, bounds, values)
            result["jac"] = 2 * fitter.gradient(dataset, values)
        return result


def given_bounds(model: Model, limits: Any, fixed: Sequence[tuple[int, float]]) -> Bounds:
    """Return the bounds of a pair of limits for each parameter, with some values fixed."""
    pairs = np.array(limits, dtype=np.float64)  # SciPy's None, for no bound, becomes NaN
    if pairs.shape != (len(model.labels), 2):
        raise HistlikeError(f"The model needs {len(model.labels)} pairs of bounds.")
    lower, upper = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs).T.copy()
    for index, value in fixed:
        lower[index] = upper[index] = value
    return Bounds(lower, upper)


def _curvature(fitter: Fitter, data: Dataset, bounds: Bounds, values: Floats) -> dict[str, Floats]:
    """Invert the Hessian in every free parameter, on a bound or not. Fixed ones get zeros."""
    unbounded = Bounds(
        np.where(bounds.free, -np.inf, values), np.where(bounds.free, np.inf, values)
    )
    covariance, variances, flat, _ = fitter.curvature(data, unbounded, values)
    matrix, widths = covariance.matrix(), np.sqrt(variances)
    scale = np.where(bounds.free, widths, 1)
    correlations = matrix / np.outer(scale, scale)
    return {"hess_inv": matrix, "unc": np.where(flat, np.inf, widths), "corr": correlations}


def _as_asked(found: dict[str, Any], asked: set[str], astensor: Any) -> Any:
    if "uncertainties" in asked:
        found["x"] = np.column_stack([found["x"], found["unc"]])
    result: Any = OptimizeResult()
    result.update({key: astensor(value) for key, value in found.items()})
    result.update(success=True, status=0, message="Optimization terminated successfully.")
    extras = {"correlations": result.get("corr"), "fitted_val": result.fun, "result_obj": result}
    returned = (result.x, *(value for key, value in extras.items() if key in asked))
    return returned if len(returned) > 1 else result.x
