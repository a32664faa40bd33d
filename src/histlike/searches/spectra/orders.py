"""The F-test: how many parameters the data ask of a background function."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Unpack

import numpy as np
from scipy.special import chdtrc, fdtrc

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, Mask
from histlike._util.errors import ArgumentError, HistlikeError
from histlike._util.parallel import Workers, run_tasks
from histlike._util.warnings import CodedWarning
from histlike.engine.evaluator import saturated_nll
from histlike.infer.measure.gof import gof
from histlike.infer.options import FitKeywords, Options
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.toys.run import ToySummary, chosen_seed, failed_toys, toy_fields
from histlike.infer.toys.tails import Probability, tail
from histlike.infer.toys.throw import Outcome
from histlike.infer.verb import as_model
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter, Optimizer
from histlike.minimize.minimum import Minimum
from histlike.model.model import Model
from histlike.model.sampling import draw
from histlike.searches.look_elsewhere.search import plain_summary
from histlike.searches.spectra.families import by_order
from histlike.searches.spectra.masses import without_signal
from histlike.searches.spectra.toys import batch_size
from histlike.workspace.document import Workspace
from histlike.workspace.structure import HistosysCode, NormsysCode

_NOT_NESTED = 0.01  # a rise of −2 ln L with more parameters, beyond any fit's tolerance


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """One function's fit, and its test against the one before. The first has no such test."""

    name: str
    n_parameters: int  # those that are free and unconstrained
    twice_nll: float
    gof_p_value: float | None  # of the saturated test, from χ²
    statistic: float | None = None  # the fall of −2 ln L
    p_value: float | None = None  # of that fall, from χ²
    f: float | None = None  # Fisher's F, if every channel is binned
    f_p_value: float | None = None
    p_toys: Probability | None = None  # of the fall, from toys of the function before


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FTestResult(FittedResult):
    """Nested functions in rising order. `chosen` is the first that the next does not improve on."""

    orders: tuple[Order, ...]
    chosen: str
    cl: float
    toys: ToySummary | None

    def _fields(self) -> dict[str, object]:
        rows = [
            {key: getattr(each, key) for key in Order.__annotations__}
            | {"p_toys": each.p_toys and each.p_toys._asdict()}
            for each in self.orders
        ]
        return {"orders": rows, **self._named("chosen", "cl"), **toy_fields(self.toys)}


class _Fitted(NamedTuple):
    problem: Problem
    minimum: Minimum
    order: Order
    ndof: int


@checked
def f_test(
    models: Model | Workspace | Sequence[Model | Workspace],
    *,
    sample: str | None = None,
    max_order: int = 6,
    signal: bool = False,
    cl: float = 0.95,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> FTestResult:
    """Fit nested background functions, and test whether each improves on the one before.

    Give one workspace, whose background is then tried at each order, or several models of the same
    data with ever more parameters. A bernstein or chebyshev takes each order of that polynomial.
    An exponential or a power takes each order of the polynomial in its exponent.

    - `sample`: the one whose order to vary, if there are several: its name, or "CHANNEL/SAMPLE".
    - `max_order`: the highest order to try.
    - `signal`: let the POI float. By default it is held at 0, if it is a signal strength.
    - `cl`: a function is enough if the next one's p-value is above 1 − `cl`.
    - `toys`: how many to throw from each fit. Their p-values then decide, in place of χ²'s.
    - `seed`, `workers`: as for `significance`.
    - `normsys`, `histosys`: as for `Workspace.model`, for each workspace.
    - `data`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    shared = Options(**options, toys=toys, seed=seed)
    shared.wants_toys()
    if shared.asimov or shared.generates_data:
        raise HistlikeError(
            "Each function fits its own Asimov data, so there is nothing to test. To stay blind, "
            "blind a range, and the sidebands are fitted."
        )
    named = {
        name: each.model(normsys=normsys, histosys=histosys)
        if isinstance(each, Workspace)
        else as_model(each)
        for name, each in _named(models, sample, max_order).items()
    }
    fits = [_fit(name, model, signal, Options(**options)) for name, model in named.items()]
    orders, summary = [fits[0].order, *(_compare(*pair) for pair in pairwise(fits))], None
    warnings = [warning for each in fits for warning in each.problem.warnings]
    if toys:
        orders, summary = _with_toys(fits, orders, toys, chosen_seed(seed), workers)
        warnings += failed_toys(summary.failed, summary.thrown)
    enough = (low for low, high in pairwise(orders) if _deciding(high) > 1 - cl)
    chosen = next(enough, orders[-1])
    return FTestResult(
        orders=tuple(orders),
        chosen=chosen.name,
        cl=cl,
        toys=summary,
        warnings=tuple(dict.fromkeys([*warnings, *_doubts(orders, chosen, 1 - cl)])),
        minimizer=minimizer_of(each.minimum.minimizer for each in fits),
        pseudo_data=fits[0].problem.pseudo_data,
        used_methods=fits[-1].problem.model.likelihood.methods,
    )


def _named(
    models: Model | Workspace | Sequence[Model | Workspace],
    sample: str | None,
    max_order: int,
) -> Mapping[str, Model | Workspace]:
    listed = [models] if isinstance(models, Model | Workspace) else list(models)
    if len(listed) == 1 and isinstance(listed[0], Workspace):
        return by_order(listed[0], sample, max_order)
    if len(listed) < 2 or sample:
        raise ArgumentError(
            "Give one Workspace, whose background is tried at each order, or several models. "
            "'sample' is only for the first."
        )
    return {f"model {number}": each for number, each in enumerate(listed, start=1)}


def _fit(name: str, model: Model, signal: bool, options: Options) -> _Fitted:
    options = options if signal else without_signal(model, options)
    problem = Problem(model, options)
    problem.require_unweighted("the F-test needs", "Bin them, and give the bins sigmas.")
    for at in (each.position for each in model.likelihood.envelopes):
        if problem.bounds.free[at]:
            raise HistlikeError(
                f"The model has an envelope, which has no one order. Hold its choice, as with "
                f"--fix {model.labels[at]}=0."
            )
    minimum = problem.fit(problem.data, problem.bounds, problem.start, "thorough")
    test = gof(model, calctype="asymptotics", **options.fit_keywords())
    order = Order(
        name=name,
        n_parameters=int((problem.bounds.free & ~model.parameters.constrained).sum()),
        twice_nll=2 * (minimum.delta_nll + saturated_nll(model.likelihood.compiled, problem.data)),
        gof_p_value=test.p_value,
    )
    return _Fitted(problem, minimum, order, test.ndof)


def _data(problem: Problem) -> Floats:
    """Return the counts that are fitted, and then any events of the model in rising order."""
    events = (np.sort(each.events.values) for each in problem.model.channels if each.events)
    return np.concatenate([problem.data.counts, *(events if problem.options.data is None else ())])


def _compare(low: _Fitted, high: _Fitted) -> Order:
    names = f"{low.order.name} and {high.order.name}"
    added = high.order.n_parameters - low.order.n_parameters
    if not np.array_equal(_data(low.problem), _data(high.problem), equal_nan=True):
        raise HistlikeError(f"The data of {names} differ. Give models of the same data.")
    if added < 1:
        raise HistlikeError(
            f"The free parameters of {names} number {low.order.n_parameters} and "
            f"{high.order.n_parameters}. Give nested models, each with more than the one before."
        )
    fall = low.order.twice_nll - high.order.twice_nll
    order = replace(high.order, statistic=fall, p_value=float(chdtrc(added, max(fall, 0))))
    deviance = 2 * high.minimum.delta_nll
    if any(each.events for each in high.problem.model.channels) or min(high.ndof, deviance) <= 0:
        return order
    f = (max(fall, 0) / added) / (deviance / high.ndof)
    return replace(order, f=f, f_p_value=float(fdtrc(added, high.ndof, f)))


class _Side(NamedTuple):
    """What a worker needs of a fitted function."""

    model: Model
    bounds: Bounds
    values: Floats


class _Batch(NamedTuple):
    low: _Side
    high: _Side
    left_out: Mask
    optimizer: Optimizer
    seed: tuple[int, ...]
    size: int


def _with_toys(
    fits: Sequence[_Fitted], orders: Sequence[Order], toys: int, seed: int, workers: Workers
) -> tuple[list[Order], ToySummary]:
    sides = [_Side(each.problem.model, each.problem.bounds, each.minimum.values) for each in fits]
    problem, most = fits[0].problem, batch_size(sides[-1].model, sides[-1].values)
    left_out = np.isnan(problem.data.counts)
    batches = [
        _Batch(*pair, left_out, problem.optimizer, (seed, step, done), min(most, toys - done))
        for step, pair in enumerate(pairwise(sides))
        for done in range(0, toys, most)
    ]
    outcomes = list(run_tasks(_falls, batches, workers, "Throwing toys"))
    falls = np.concatenate([each.statistics for each in outcomes]).reshape(-1, toys)
    tested = [
        replace(order, p_toys=tail(row, order.statistic or 0.0))
        for order, row in zip(orders[1:], falls, strict=True)
    ]
    retried, failed = sum(each.retried for each in outcomes), int(np.isnan(falls).sum())
    return [orders[0], *tested], plain_summary(seed, falls.size, retried, failed)


def _falls(batch: _Batch) -> Outcome:
    """Return the fall of −2 ln L in toys of the simpler function."""
    low, random = batch.low, np.random.default_rng(batch.seed)
    data = draw(low.model.likelihood, low.values[None], batch.size, random)
    data.counts[:, batch.left_out] = np.nan
    thrown, found = dict(zip(low.model.labels, data.auxdata.T, strict=True)), []
    for model, bounds, values in batch.low, batch.high:
        auxdata = np.tile(model.likelihood.observed.auxdata, (batch.size, 1))
        for label in set(model.parameters.labelled(model.parameters.constrained)) & thrown.keys():
            auxdata[:, model.parameters.index(label)] = thrown[label]
        starts, fitter = np.tile(values, (batch.size, 1)), Fitter(model, batch.optimizer)
        found.append(fitter.fit_many(data._replace(auxdata=auxdata), bounds, starts, "quick"))
    with np.errstate(invalid="ignore"):
        falls = 2 * (found[0].delta_nll - found[1].delta_nll)
    return Outcome(falls, sum(each.retried for each in found))


def _deciding(order: Order) -> float:
    """Return the p-value of the toys, or that of χ² if no toy has reached the data."""
    counted = order.p_toys and not order.p_toys.is_bound
    return order.p_toys.value if order.p_toys and counted else order.p_value or 0.0


def _doubts(orders: Sequence[Order], chosen: Order, alpha: float) -> Iterator[str]:
    if chosen is orders[-1]:
        yield CodedWarning(
            f"Each function improves on the one before, up to {chosen.name}. Try higher orders.",
            "orders-exhausted",
        )
    later = orders[orders.index(chosen) + 2 :]
    if better := next((each for each in later if _deciding(each) < alpha / len(later)), None):
        yield CodedWarning(
            f"The next function after {chosen.name} does not improve on it, but {better.name} "
            "improves on its predecessor. Look at the residuals before you choose.",
            "later-order-improves",
        )
    if worse := next((each for each in orders if (each.statistic or 0) < -_NOT_NESTED), None):
        yield CodedWarning(
            f"With more parameters, {worse.name} fits worse than the function before it. They "
            "are not nested, or a bound keeps them apart, so the test does not apply.",
            "not-nested",
        )
