"""The fits behind a test of the POI: CLs, limits and significance share them."""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.cached import cached_property
from histlike.engine.tolerances import EQUALLY_DEEP
from histlike.infer.dependence import is_signal_strength
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile, asimov_profile
from histlike.minimize.minimum import LocalMinimum, Minimum
from histlike.model.binning import FineBins

FEW_EVENTS = "few-events"  # the code of a warning
TOYS_OPTION = "--calctype toybased"
_ENOUGH_EVENTS = 5
_GOOD_FIT = 3.0  # a ΔNLL that no other start can beat by much


class HypothesisTest:
    """Profiles of the POI on the observed data, and on the Asimov data of one hypothesis.

    The POI's declared upper bound is only a search range, so fits may go past it, unless it
    chooses among a formula's solutions. The Asimov data are those of the POI at `generated_at`.
    With `signed`, the POI may be negative if its bounds allow that. A warning of few events tells
    the user to run `toys_option`.
    """

    def __init__(
        self,
        problem: Problem,
        poi: str | None,
        *,
        generated_at: float,
        signed: bool = False,
        toys_option: str = TOYS_OPTION,
    ) -> None:
        problem, index = problem.with_poi(poi)
        self.problem, self.index, self.name = problem, index, problem.model.labels[index]
        lower = min(float(problem.bounds.lower[index]), 0.0) if signed else 0.0
        self.bounds = problem.bounds.with_limits(index, lower, _upper_bound(problem, index))
        self._generated_at, self._toys_option = generated_at, toys_option

    @cached_property
    def _generator(self) -> Minimum:
        """The fit of the observed data whose expectation is the Asimov dataset."""
        bounds = self.bounds.fix(self.index, self._generated_at)
        fit = self.problem.fit(self.problem.data, bounds, self.problem.start)
        self.problem.profiled.require_reachable(fit)
        return fit

    @cached_property
    def observed(self) -> Profile:
        problem, conditional = self.problem, self._generator
        best = self._best(conditional)
        profile = Profile(problem, problem.data, self.bounds, self.index, best, searched=False)
        profile.add(conditional)
        if profile.is_nonlinear:
            profile = self._at_lowest_solution(profile)
        self.check_range(profile.estimate, "best fit")
        problem.warn_of(
            [self.name] if profile.estimate == profile.bound(+1) else [],
            "best-fit-at-bound",
            "The best fit lies on the upper bound of {}, so the result depends on that bound.",
        )
        return profile

    def _at_lowest_solution(self, profile: Profile) -> Profile:
        """Of equally good solutions take the lowest, as a one-sided test needs one best fit."""
        problem, index, others = self.problem, self.index, profile.other_minima()
        equal = [each.values for each in others if each.delta_nll < EQUALLY_DEEP]
        if not (lower := [values for values in equal if 0 <= values[index] < profile.estimate]):
            return profile
        start = min(lower, key=lambda values: values[index])
        best = problem.minimize(problem.data, self.bounds, start, None)
        others = (LocalMinimum(index, 0.0, profile.best.values), *others)
        return Profile(problem, problem.data, self.bounds, index, best._replace(others=others))

    def _best(self, conditional: Minimum) -> Minimum:
        """Return the global fit, starting from the conditional one if that is the better start."""
        problem, index = self.problem, self.index
        on_bound = (
            self._generated_at == self.bounds.lower[index] and conditional.gradient[index] > 0
        )
        likelihood = problem.model.likelihood
        if on_bound and not (
            conditional.restarted or likelihood.formula_inputs or likelihood.has_shapes
        ):
            return conditional  # a deficit holds the POI there anyway
        value = problem.fitter.value
        near = (
            conditional.delta_nll < _GOOD_FIT
            or value(problem.data, problem.start) > conditional.delta_nll
        )
        return problem.fit(problem.data, self.bounds, conditional.values if near else problem.start)

    @cached_property
    def asimov(self) -> Profile:
        problem, at = self.problem, self._generated_at
        is_real = problem.truth is None
        values = self._generator.values if is_real else problem.start_at(self.index, at)
        return asimov_profile(self.problem, self.bounds, self.index, values)

    def q(self, profile: Profile, mu: float) -> tuple[float, float]:
        """Return the one-sided statistic for an upper limit, and its slope."""
        t, slope = profile.t(mu)
        return (t, slope) if mu > profile.estimate else (0.0, 0.0)

    def check_range(self, mu: float, what: str) -> None:
        self.problem.check_range(self.index, mu, what)

    def check_event_count(self, mu: float) -> float | None:
        """Warn if the test of this μ rests on few events, and in that case return their number."""
        asimov, excess = self.asimov.best.rates, self.asimov.at(mu).rates
        likelihood = self.problem.model.likelihood
        if self.asimov.data.events:
            thetas = np.array([self.asimov.best.values, self.asimov.at(mu).values])
            fine = FineBins(likelihood, thetas)
            likelihood, (asimov, excess) = fine.likelihood, fine.rates(thetas, self.asimov.data)
        if np.minimum(asimov, excess).min() >= _ENOUGH_EVENTS:
            return None
        gaussian, sigmas = likelihood.gaussian, likelihood.sigmas
        used = (np.minimum(asimov, excess) >= 0) & ~gaussian  # neither left out nor clipped
        symmetric = float(np.nansum(((excess - asimov) / sigmas)[gaussian] ** 2))
        asimov, excess = asimov[used], excess[used]
        background, total = (asimov, excess) if mu > self._generated_at else (excess, asimov)
        if (events := _effective_events(background, total, symmetric)) < _ENOUGH_EVENTS:
            self.problem.warn(
                f"The test rests on about {events:.2g} background events, too few for the "
                f"asymptotic formulae. Check it with {self._toys_option}, or toys= in Python.",
                FEW_EVENTS,
            )
            return events
        return None


def _upper_bound(problem: Problem, index: int) -> float:
    """Return infinity, or the declared bound of a POI whose formulas may turn back beyond it."""
    model, upper = problem.model, float(problem.bounds.upper[index])
    if upper > 0 and index in model.likelihood.compiled.formulas.ambiguous:
        return math.inf if is_signal_strength(model, model.labels[index]) else upper
    return math.inf


def _effective_events(background: Floats, total: Floats, symmetric: float) -> float:
    """Return the size of the one Poisson bin that is as skewed as the log-likelihood ratio.

    `symmetric` is the variance that Gaussian bins add to that.
    """
    b = np.maximum(background, 1e-9)
    weights = np.abs(np.log(np.maximum(total, 1e-9) / b))
    variance, third_moment = float(b @ weights**2) + symmetric, float(b @ weights**3)
    return variance**3 / third_moment**2 if third_moment > 1e-100 else math.inf
