"""Goodness of fit, against the saturated model."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError
from histlike._util.special import chdtrc, xlogy
from histlike._util.warnings import CodedWarning
from histlike.engine.propagation import RateSlopes
from histlike.infer.dependence import inverse_variances, jacobian_at, rank, weighted_by_data
from histlike.infer.hypotest.hypothesis import TOYS_OPTION
from histlike.infer.options import Options, ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.pseudo_data import without_nodes
from histlike.infer.result import FittedResult
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary, toy_fields
from histlike.infer.toys.tails import tail
from histlike.infer.toys.throw import Ensemble, without_fixed_pulls
from histlike.infer.verb import verb
from histlike.minimize.minimum import Minimum
from histlike.model.binning import in_even_counts
from histlike.model.model import Model

Calctype = Literal["asymptotics", "toybased"]

_PLACEHOLDER = 1e-3  # A bin that neither has nor expects more events than this tests nothing.
PERFECT_FIT = 1e-6  # A statistic below this has a p-value of 1 in any distribution.
# χ² holds if at most this share of the bins expect few events, and if the mean of the statistic
# is off by at most this many of its standard deviations.
_FEW_EVENTS, _MAX_SHARE_OF_FEW, _MAX_BIAS = 5, 0.1, 0.05
_NOT_STATIONARY = 0.05  # A free factor is on a bound if the data pull on it by this many σ.

# Unless the user gives a number, toys are doubled until the p-value has this relative precision.
SEED, _PRECISION = 0, 0.08
_MIN_TOYS, _FIRST_TOYS, _MAX_TOYS = 100, 2000, 32_000
_FIRST_SECONDS, _MAX_SECONDS = 0.2, 3.0  # as `_seconds_per_toy` estimates them

ENSEMBLE = Ensemble("saturated", 0.0, "best fit")
CHI2_DOES_NOT_HOLD = CodedWarning(
    "The χ² distribution does not hold, as events are few or a parameter is on its bound. "
    f"Check it with {TOYS_OPTION}, or toys= in Python.",
    "chi2-does-not-hold",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GofResult(FittedResult):
    """The saturated test. `calctype` says whether the p-value is from χ² or from toys."""

    statistic: float
    ndof: int  # informative bins less the rank of the free factors
    p_value: float | None  # None if the model can fit any data
    toys: ToySummary | None = None

    @property
    def calctype(self) -> Calctype:
        return "toybased" if self.toys else "asymptotics"

    @property
    def p_in_words(self) -> str:
        """Such as "p = 0.23", or "p < 0.0015" if no toy fits as badly as the data."""
        return f"p {'<' if self.toys and self.toys.bounds else '='} {self.p_value:.2g}"

    @property
    def definition(self) -> str:
        reference = "χ², whose degrees of freedom are informative bins less the free factors' rank"
        if self.toys:
            reference = f"{self.toys.thrown:,} toys of seed {self.toys.seed} thrown at the best fit"
        return f"−2 ln(L/L_saturated), constraints included, against {reference}."

    def _fields(self) -> dict[str, Any]:
        names = ("definition", "calctype", "statistic", "ndof", "p_value")
        return self._named(*names) | toy_fields(self.toys)


@verb
def gof(
    problem: Problem, *, calctype: Calctype | None = None, **_: Unpack[ToyKeywords]
) -> GofResult:
    """Test the best fit against a model whose bins equal the data.

    The p-value comes from χ² where that holds, and from toys where a parameter is on its bound or
    events are few. Those toys have a fixed seed, and a number that depends on the model's size.

    An unbinned channel is fitted and tested in bins of equal expected counts, and an envelope with
    the shape that fits best.

    - `calctype`: "asymptotics" for χ², or "toybased" for toys, whether or not χ² holds.

    Baker and Cousins, Nucl. Instrum. Meth. 221 (1984) 437.
    """
    problem = testable(problem)
    options, toys_given = problem.options, asks_for_toys(problem.options, calctype)
    statistic, ndof, holds, best, jacobian, idle = saturated_test(problem)
    p_value, summary = None, None
    if toys_given or calctype == "toybased" or not (holds or calctype):
        if not toys_given:
            options = replace(options, toys=_MIN_TOYS, seed=options.seed or SEED)
        sizes = None if toys_given else toy_counts(problem.model, jacobian)
        run = _toy_run(problem, idle, best.values, options)
        p_value, summary = _by_toys(problem, run, best.values, statistic, ndof, sizes)
    elif ndof < 1:
        problem.warn(
            "There are no more bins than free factors, so the fit cannot be tested.",
            "no-degrees-of-freedom",
        )
    else:
        p_value = float(chdtrc(ndof, statistic))
        if not holds:
            problem.warn(CHI2_DOES_NOT_HOLD)
    return GofResult(statistic=statistic, ndof=ndof, p_value=p_value, toys=summary)


def asks_for_toys(options: Options, calctype: Calctype | None) -> bool:
    """Tell whether a number of toys is given. Those thrown by default take a seed too."""
    given = (options if calctype == "asymptotics" else replace(options, seed=None)).wants_toys()
    if given and calctype == "asymptotics":
        raise HistlikeError("Toys need calctype='toybased'. Leave out the calctype, or the toys.")
    return given


class SaturatedTest(NamedTuple):
    statistic: float
    ndof: int
    holds: bool  # whether the statistic is distributed as χ²
    best: Minimum
    jacobian: RateSlopes
    idle: Mask  # the per-bin parameters of the bins that test nothing


def saturated_test(problem: Problem) -> SaturatedTest:
    """Fit a problem that is `testable`, and compare it with the saturated model."""
    model = problem.model
    data = without_fixed_pulls(model, problem.bounds, problem.data)
    best = problem.fit(data, problem.bounds, problem.start, "thorough")
    statistic = max(0.0, 2 * (best.delta_nll - model.likelihood.penalty(best.values)))
    jacobian = jacobian_at(model, best.values)
    informative = _informative_bins(problem, best)
    weights = inverse_variances(model, best.rates) * informative
    factors = problem.bounds.free & ~model.parameters.constrained
    ndof = int(informative.sum()) - rank(jacobian, factors, np.sqrt(weights))
    holds = statistic < PERFECT_FIT or _chi2_holds(problem, best, jacobian, weights, ndof)
    idle = ~jacobian.is_shared & jacobian.acts_on(~informative)
    return SaturatedTest(statistic, ndof, holds, best, jacobian, idle)


def testable(problem: Problem) -> Problem:
    """Return the problem with its discrete choices made, and its unbinned channels in bins."""
    likelihood = problem.model.likelihood
    if not (likelihood.envelopes or problem.data.events):
        return problem
    values = problem.fit(problem.data, problem.bounds, problem.start, "thorough").values
    problem = problem.replace(bounds=problem.fitter.held(problem.bounds, values), start=values)
    if not problem.data.events:
        return problem
    binned, data = in_even_counts(likelihood, problem.data, values)
    counts = without_nodes(problem, binned, data.counts)
    return problem.rebinned(binned, data._replace(counts=counts))


def _informative_bins(problem: Problem, best: Minimum) -> Mask:
    """Return the fitted bins that have or expect events, and the fitted Gaussian bins."""
    model, counts = problem.model, problem.data.counts
    informative = model.likelihood.gaussian | (np.fmax(counts, best.rates) > _PLACEHOLDER)
    if not informative.all():
        # A bin that the fit empties by pulling a constraint adds that pull to the statistic.
        pulled = model.parameters.constrained & problem.bounds.free
        unpulled = model.asimov(np.where(pulled, model.nominal, best.values))[: len(counts)]
        informative |= unpulled > _PLACEHOLDER
    return informative & ~np.isnan(counts)


def _chi2_holds(
    problem: Problem, best: Minimum, jacobian: RateSlopes, weights: Floats, ndof: int
) -> bool:
    """Tell whether few events and active bounds leave the statistic close to χ²."""
    model, informative = problem.model, weights > 0
    acts, rates = jacobian.acts_on(informative) & problem.bounds.free, np.maximum(best.rates, 0)
    on_bound = acts & _on_bound(problem, best, jacobian, weights)
    # A bin that has a free factor of its own is fitted exactly, however few its events.
    tested = informative & ~jacobian.absorbed(acts & ~on_bound & ~model.parameters.constrained)
    counted = tested & ~model.likelihood.gaussian
    if ndof < 1 or np.sum(rates[counted] < _FEW_EVENTS) > _MAX_SHARE_OF_FEW * tested.sum():
        return False
    tau = model.parameters.tau
    means = np.append(rates[counted], (tau * best.values)[acts & (tau > 0)])
    placeholders = rates[~informative & ~np.isnan(problem.data.counts)]
    # The mean deviance of a Poisson count is 1 + 1/(6ν) for a large ν, and −2ν ln ν for a small
    # one. A bound frees a degree of freedom half of the time.
    bias = (
        np.sum(1 / np.maximum(6 * means, 1))
        - 2 * np.sum(xlogy(placeholders, placeholders))
        + on_bound.sum() / 2
    )
    return bool(bias <= _MAX_BIAS * math.sqrt(2 * ndof))


def has_few_events(problem: Problem, test: SaturatedTest, bins: Mask) -> bool:
    """Tell whether too many of these bins expect few events for χ² to hold in them."""
    tested = bins & _informative_bins(problem, test.best)
    few = tested & ~problem.model.likelihood.gaussian & (test.best.rates < _FEW_EVENTS)
    return bool(few.sum() > _MAX_SHARE_OF_FEW * tested.sum())


def _on_bound(problem: Problem, best: Minimum, jacobian: RateSlopes, weights: Floats) -> Mask:
    """Return the parameters on a bound, including the turning point of a formula, as k² at 0."""
    model, held = problem.model, problem.bounds.on_bound(best.values)
    inputs = np.zeros(len(held), dtype=bool)
    inputs[model.likelihood.formula_inputs] = True
    inputs &= ~model.parameters.constrained
    if inputs.any():
        columns = jacobian.columns(inputs)
        residuals = weighted_by_data(model, problem.data.counts - best.rates, weights)
        sigmas = np.sqrt(weights @ columns**2)
        held[inputs] |= np.abs(residuals @ columns) > _NOT_STATIONARY * sigmas
    return held


def toy_counts(model: Model, jacobian: RateSlopes) -> list[int]:
    """Return the numbers of toys to try in turn. No clock is read, so that results repeat."""
    seconds = _seconds_per_toy(model, int(jacobian.is_shared.sum()))
    counts = [max(_MIN_TOYS, min(_FIRST_TOYS, int(round(_FIRST_SECONDS / seconds, -2))))]
    while 2 * counts[-1] <= min(_MAX_TOYS, _MAX_SECONDS / seconds):
        counts.append(2 * counts[-1])
    return counts


def _seconds_per_toy(model: Model, n_shared: int) -> float:
    """Estimate the time of a fit, from the number of modifiers and the size of the Hessian."""
    entries = sum(
        len(sample.normsys.names) + channel.n_bins * (1 + len(sample.histosys.names))
        for channel in model.channels
        for sample in channel.samples
    )
    rows = len(model.likelihood.observed.counts) + len(model.labels)
    formulas = 1e-4 * len(model.likelihood.formula_inputs) ** 2  # the search for other solutions
    shapes = model.likelihood.has_shapes * (1e-4 + 2e-6 * rows) * (1 + len(model.likelihood.peaks))
    return 5e-6 + shapes + formulas + 3e-8 * entries + rows * (2e-7 + 1e-10 * n_shared**2)


def _toy_run(problem: Problem, idle: Mask, values: Floats, options: Options) -> ToyRun:
    """Hold the `idle` factors of placeholder bins, on which toys would pull and data cannot."""
    with suppress(HistlikeError):
        return ToyRun(problem, problem.bounds.fix_all(idle, values), -1, options)
    run = ToyRun(problem, problem.bounds, -1, options)  # for the files of 0.1.0, which held none
    problem.warn(
        "These toys are from version 0.1.0, in which placeholder bins raise the p-value. "
        "Throw new ones, into another file.",
        "biased-toys",
    )
    return run


def _by_toys(
    problem: Problem,
    run: ToyRun,
    truth: Floats,
    statistic: float,
    ndof: int,
    sizes: list[int] | None,
) -> tuple[float, ToySummary]:
    """Throw the toys of the run, or else each of `sizes` until p is precise."""
    for size in sizes or [run.toys]:
        run.throw({ENSEMBLE: truth}, size)
        toys = run.statistics(ENSEMBLE)[:, 0]
        p = tail(toys, statistic)
        if p.uncertainty <= _PRECISION * p.value:
            break
    if p.is_bound:
        problem.warn(
            "No toy fits as badly as the data, so the p-value is an upper bound at 95% CL.",
            "p-value-is-bound",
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
