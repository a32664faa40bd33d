"""A back end for spey, which finds it by its entry point: `spey.get_backend("histlike")`."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from spey import BackendBase, ExpectationType
from spey.base import ModelConfig

from histlike import __version__
from histlike._util.arrays import Floats
from histlike._util.blas import serial_blas
from histlike._util.errors import ArgumentError, HistlikeError, listing
from histlike.engine.evaluator import Dataset, Evaluator, saturated_nll
from histlike.formats.pyhf_plugin import given_bounds
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model
from histlike.workspace.document import Source, as_workspace
from histlike.workspace.patches import PatchSource
from histlike.workspace.signal import Systematic, Yields

_Point = float | Mapping[int | str, float]  # the POI, or parameters by position or name
_OBSERVED = ExpectationType.observed
_SIGNED = ("q", "qmu")  # the test statistics for which the POI may be negative


class SpeyBackend(BackendBase):  # type: ignore[misc]
    """A HistFactory likelihood that histlike evaluates and fits.

    - `signal_patch`, `background_only_model`: as for spey's pyhf back end. The second may also be
      a `Model`, a `Workspace` or any file that `histlike.load` reads, with or without a signal.
    - `signal_yields`, `signal_uncertainties`, `signal_systematics`: in place of a patch, the signal
      by channel, as for `Model.with_signal`.
    """

    name = "histlike"
    version = __version__
    author = "the histlike developers"
    spey_requires = ">=0.2.7,<0.3.0"

    def __init__(
        self,
        signal_patch: PatchSource | None = None,
        background_only_model: "Source | Model | None" = None,
        *,
        signal_yields: Yields | None = None,
        signal_uncertainties: Yields | None = None,
        signal_systematics: Mapping[str, Systematic] | None = None,
    ) -> None:
        model = _model(background_only_model, signal_patch)
        if signal_yields is not None or signal_uncertainties or signal_systematics:
            model = model.with_signal(
                signal_yields or {}, signal_uncertainties, systematics=signal_systematics
            )
        if unbinned := [each.name for each in model.channels if each.events is not None]:
            raise HistlikeError(f"spey's data are counts, but {listing(unbinned)} has events.")
        self.model = model
        self._problem, self._poi = Problem(model, {}).with_poi(None)
        self._asimov: dict[tuple[bool, float], Dataset] = {}
        off, on = (self._problem.expected(self._nominal(mu)).counts for mu in (0.0, 1.0))
        signal = np.nan_to_num(on - off)
        self._has_signal = bool((signal > 0).any())
        ratios = np.maximum(off[signal > 0], 0) / signal[signal > 0]
        self._minimum_poi = -float(ratios.min(initial=math.inf))

    def _nominal(self, mu: float) -> Floats:
        problem = self._problem
        return problem.replace(start=problem.model.nominal).start_at(self._poi, mu)

    @property
    def is_alive(self) -> bool:
        return self._has_signal

    def config(self, allow_negative_signal: bool = True, poi_upper_bound: float = 10.0) -> Any:
        """Return the parameters' settings. The POI's upper bound only serves spey's own fits."""
        problem, lowest = self._problem, self._minimum_poi if allow_negative_signal else 0.0
        bounds = problem.bounds.with_limits(self._poi, lowest, poi_upper_bound or math.inf)
        # spey fixes a parameter by a constraint, which is singular if its bounds are equal too.
        lower, upper = bounds.lower - ~bounds.free, bounds.upper + ~bounds.free
        return ModelConfig(
            poi_index=self._poi,
            minimum_poi=self._minimum_poi,
            suggested_init=bounds.clip(problem.start).tolist(),
            suggested_bounds=list(zip(lower.tolist(), upper.tolist(), strict=True)),
            parameter_names=list(self.model.labels),
            suggested_fixed=(~bounds.free).tolist(),
        )

    def _data(self, expected: Any, data: Any = None) -> Dataset:
        """Return the data to fit: those given, the observed, or the nominal background."""
        problem = self._problem
        if data is not None:
            given = self.model.dataset(data)
            return given._replace(counts=np.where(problem.unchosen, np.nan, given.counts))
        if expected == ExpectationType.apriori:
            return problem.expected(self._nominal(0.0))
        if problem.blind:
            raise HistlikeError(
                "The workspace is blinded, so it has no observed likelihood. Ask for "
                "expected=spey.ExpectationType.apriori."
            )
        return problem.data

    def _offset(self, data: Dataset) -> float:
        return saturated_nll(self._problem.model.likelihood.compiled, data)

    def get_logpdf_func(
        self, expected: Any = _OBSERVED, data: Any = None
    ) -> Callable[[Floats], float]:
        nll = self.get_objective_function(expected, data, do_grad=False)
        return lambda pars: -nll(pars)

    def get_objective_function(
        self, expected: Any = _OBSERVED, data: Any = None, do_grad: bool = True
    ) -> Callable[[Floats], Any]:
        dataset, fitter = self._data(expected, data), self._problem.fitter
        offset = self._offset(dataset)

        def objective(pars: Floats) -> Any:
            theta = np.asarray(pars, dtype=np.float64)
            nll = fitter.value(dataset, theta) + offset
            return (nll, fitter.gradient(dataset, theta)) if do_grad else nll

        return objective

    def get_hessian_logpdf_func(
        self, expected: Any = _OBSERVED, data: Any = None
    ) -> Callable[[Floats], Floats]:
        """Return the Hessian of ln L. spey inverts it whole, so fixed parameters are decoupled."""
        dataset, free = self._data(expected, data), self._problem.bounds.free
        evaluator = Evaluator(self._problem.model.likelihood.compiled)
        both, identity = np.outer(free, free), np.eye(len(free))
        return lambda pars: -np.where(both, evaluator.hessian(dataset, pars), identity)

    def expected_data(self, pars: Sequence[float]) -> Floats:
        return self.model.asimov(pars)

    def get_sampler(self, pars: Floats) -> Callable[..., Floats]:
        def sampler(number_of_samples: int, include_auxiliary: bool = True) -> Floats:
            # spey has no seeds, and its users set that of NumPy's global generator.
            seed = int(np.random.randint(2**31))  # noqa: NPY002
            toys = self.model.sample(pars, toys=number_of_samples, seed=seed)
            return toys if include_auxiliary else toys[:, : len(self._problem.unchosen)]

        return sampler

    def _fit(
        self, data: Dataset, fixed: _Point | None, lowest: float, options: Mapping[str, Any]
    ) -> tuple[float, Floats]:
        """Return −ln L and the parameters at the minimum. The POI runs up from `lowest`."""
        problem, model = self._problem, self.model
        bounds = problem.bounds.with_limits(self._poi, lowest, math.inf)
        if (limits := options.get("par_bounds")) is not None:
            given = given_bounds(model, limits, ())
            bounds = Bounds(*np.where(bounds.free, given, bounds))
        held = {} if fixed is None else fixed if isinstance(fixed, Mapping) else {self._poi: fixed}
        for key, value in held.items():
            bounds = bounds.fix(self._index(key), float(value))
        start = problem.start if (init := options.get("init_pars")) is None else model.vector(init)
        with serial_blas:
            minimum = problem.minimize(data, bounds, bounds.clip(start))
        return minimum.delta_nll + self._offset(data), minimum.values

    def _index(self, key: int | str) -> int:
        return self.model.parameters.index(key) if isinstance(key, str) else int(key)

    def _asimov_data(self, expected: Any, statistic: str, options: Mapping[str, Any]) -> Dataset:
        key = expected == ExpectationType.apriori, float(statistic == "q0")
        is_plain = options.get("init_pars") is None and options.get("par_bounds") is None
        if is_plain and key in self._asimov:
            return self._asimov[key]
        data = self._problem.expected(self._fit(self._data(expected), key[1], 0.0, options)[1])
        return self._asimov.setdefault(key, data) if is_plain else data

    def _best(self, data: Dataset, signed: bool, options: Mapping[str, Any]) -> tuple[Any, float]:
        """Return the best POI, or the parameters of the option `poi_indices`, and −ln L."""
        lowest = self._minimum_poi if signed and self._has_signal else 0.0
        nll, values = self._fit(data, options.get("fixed_poi_value"), lowest, options)
        if (keys := options.get("poi_indices")) is None:
            return float(values[self._poi]), nll
        return {key: float(values[self._index(key)]) for key in keys}, nll

    # spey returns what these four do as it is, in place of a fit with its own minimiser.

    def negative_loglikelihood(
        self, poi_test: _Point = 1.0, expected: Any = _OBSERVED, **options: Any
    ) -> Any:
        nll, values = self._fit(self._data(expected, options.get("data")), poi_test, 0.0, options)
        return (_as_asked(nll), values) if options.get("return_parameters") else _as_asked(nll)

    def asimov_negative_loglikelihood(
        self,
        poi_test: _Point = 1.0,
        expected: Any = _OBSERVED,
        test_statistics: str = "qtilde",
        **options: Any,
    ) -> Any:
        data = self._asimov_data(expected, test_statistics, options)
        nll, values = self._fit(data, poi_test, 0.0, options)
        return (_as_asked(nll), values) if options.get("return_parameters") else _as_asked(nll)

    def minimize_negative_loglikelihood(
        self, expected: Any = _OBSERVED, allow_negative_signal: bool = True, **options: Any
    ) -> tuple[Any, float]:
        data = self._data(expected, options.get("data"))
        best, nll = self._best(data, allow_negative_signal, options)
        return best, _as_asked(nll)

    def minimize_asimov_negative_loglikelihood(
        self, expected: Any = _OBSERVED, test_statistics: str = "qtilde", **options: Any
    ) -> tuple[Any, float]:
        data = self._asimov_data(expected, test_statistics, options)
        best, nll = self._best(data, test_statistics in _SIGNED, options)
        return best, _as_asked(nll)


def _as_asked(nll: float) -> float:
    """Return −ln L, or L if spey's method that called the back end was given `return_nll=False`.

    spey neither passes that option on nor applies it, so it is read from that method's frame.
    """
    frame: Any = inspect.currentframe()
    return nll if frame.f_back.f_back.f_locals.get("return_nll", True) else math.exp(-nll)


def _model(source: "Source | Model | None", patch: PatchSource | None) -> Model:
    if source is None:
        raise ArgumentError("Give the workspace or the model as background_only_model=.")
    if not isinstance(source, Model):
        workspace = as_workspace(source)
        return (workspace.patched(patch) if patch else workspace).model()
    if patch:
        raise ArgumentError("A patch applies to a workspace, not to a Model. Give the workspace.")
    return source
