"""Credible intervals and limits, with their Monte Carlo uncertainties."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, Literal, Unpack

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, suggestion
from histlike._util.parallel import Workers
from histlike.infer.bayes.chains import (
    STRICT,
    ConvergenceError,
    Diagnostics,
    Sampling,
    check_mixing,
    libraries,
    mixing,
)
from histlike.infer.bayes.choices import mixed, weighty_choices
from histlike.infer.bayes.modes import Modes
from histlike.infer.bayes.priors import (
    Prior,
    Shape,
    check_proper,
    powers,
    stated_priors,
    with_bounds,
)
from histlike.infer.bayes.sampler import SEVERAL_MODES, Draws, Sampler
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.model import Model

# Equal probability on either side, or the shortest single interval.
IntervalKind = Literal["central", "shortest"]

_MIN_IN_TAIL = 10  # effective draws
_BATCHES_PER_CHAIN = 5

_FIRST_DRAWS, _SECOND_DRAWS = 2000, 8000
_MAX_CHAINS, _MAX_DRAWS, _MAX_NUMBERS = 1000, 10**7, 5 * 10**8  # the last two in all chains


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The numbers that describe a marginal posterior, or else their Monte Carlo uncertainties."""

    mean: float
    std: float
    median: float
    lower: float  # of the credible interval
    upper: float
    lower_limit: float  # one-sided
    upper_limit: float


def summarise(name: str, draws: Floats, cl: float, interval: IntervalKind) -> dict[str, Any]:
    """Return the fields of `Summary` for [chain, draw], with their uncertainties and mixing."""
    statistics = libraries()[1]
    r_hat, ess = map(float, mixing(draws))
    check_mixing(name, r_hat, ess, STRICT, draws.shape[-1])
    found = {
        "mean": (draws.mean(), statistics.mcse(draws, method="mean")),
        "std": (draws.std(ddof=1), statistics.mcse(draws, method="sd")),
    }
    levels = {"median": 0.5, "lower": (1 - cl) / 2, "upper": (1 + cl) / 2}
    for key, level in (levels | {"lower_limit": 1 - cl, "upper_limit": cl}).items():
        found[key] = _quantile(name, draws, level)
    if interval == "shortest":
        found["lower"], found["upper"] = _shortest(draws, cl)
    names = [field.name for field in fields(Summary)]
    values, errors = ({key: float(found[key][i]) for key in names} for i in (0, 1))
    return {**values, "mc_uncertainty": Summary(**errors), "r_hat": r_hat, "ess": ess}


def _quantile(name: str, draws: Floats, level: float) -> tuple[float, float]:
    statistics = libraries()[1]
    in_tail = min(level, 1 - level) * statistics.ess(draws, method="quantile", prob=level)
    if not in_tail >= _MIN_IN_TAIL:
        raise ConvergenceError(
            f"Only {in_tail:.2g} effective draws of {name!r} lie beyond its {100 * level:.6g}% "
            f"quantile, and it takes {_MIN_IN_TAIL}. Raise --draws, or draws=, to about "
            f"{2 * draws.shape[1] * _MIN_IN_TAIL / in_tail:.0f}."
        )
    return float(np.quantile(draws, level)), statistics.mcse(draws, method="quantile", prob=level)


def _shortest(draws: Floats, cl: float) -> list[tuple[float, float]]:
    hdi = libraries()[1].hdi
    batches = np.array_split(draws.ravel(), _BATCHES_PER_CHAIN * len(draws))
    scatter = np.std([hdi(batch, cl) for batch in batches], axis=0, ddof=1)
    # The ends of a shortest interval settle only as the cube root of the number of draws.
    return list(zip(hdi(draws.ravel(), cl), scatter / len(batches) ** (1 / 3), strict=True))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorResult(FittedResult):
    """The marginal posterior of one parameter, from chains that have converged.

    `lower` and `upper` are the credible interval at `cl`, and the two limits are one-sided. `r_hat`
    and `ess` are this parameter's rank-normalised split R-hat and bulk effective sample size.
    """

    parameter: str
    cl: float
    interval: IntervalKind
    mean: float
    std: float
    median: float
    lower: float
    upper: float
    lower_limit: float
    upper_limit: float
    mc_uncertainty: Summary  # of each of the seven numbers above
    r_hat: float
    ess: float
    diagnostics: Diagnostics
    priors: Mapping[str, Prior]  # the other parameters have their constraints
    samples: Mapping[str, Floats]  # of every free parameter and formula: [chain, draw]
    seed: int

    @checked
    def marginal(
        self,
        parameter: str | None = None,
        *,
        cl: float | None = None,
        interval: IntervalKind | None = None,
    ) -> "PosteriorResult":
        """Return the result for another parameter, level or interval, from the same draws."""
        name, kind = parameter or self.parameter, interval or self.interval
        level = self.cl if cl is None else cl
        if name not in self.samples:
            raise HistlikeError(f"{name!r} was not sampled.{suggestion(name, self.samples)}")
        summary = summarise(name, self.samples[name], level, kind)
        return replace(self, parameter=name, cl=level, interval=kind, **summary)

    def _fields(self) -> dict[str, Any]:
        own = {name: value for name, value in super()._fields().items() if name != "samples"}
        chains, draws = self.samples[self.parameter].shape
        return own | {"chains": chains, "draws": draws}


@verb
def posterior(
    problem: Problem,
    parameter: str | None = None,
    *,
    cl: float = 0.95,
    interval: IntervalKind = "central",
    priors: Mapping[str, Shape] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    draws: int | None = None,
    chains: int = 4,
    target_accept: float = 0.95,
    seed: int | None = None,
    workers: Workers = None,
    **_: Unpack[FitKeywords],
) -> PosteriorResult:
    """Return the credible interval and limits of a parameter. Constraints act as priors.

    - `parameter` (or `poi`): any parameter or formula; by default the POI.
    - `cl`, `interval`: the interval's probability, and whether it is "central" or "shortest".
    - `priors`: "flat" (the default), "inverse-sqrt" or "log-flat", by unconstrained parameter.
    - `bounds`: the lower and upper bound by parameter, in place of the workspace's.
    - `draws`: how many each chain keeps; by default 2000, or 8000 if those are too few.
    - `chains`, `target_accept`, `seed`, `workers`: the settings of the No-U-Turn sampler.

    Separate modes are each sampled, and weighed against each other. Chains that have not
    converged raise `ConvergenceError`.
    """
    model = problem.model
    problem.require_unweighted("a posterior needs", "Use an interval, which allows for them.")
    _check_size(draws or _FIRST_DRAWS, chains, len(model.labels))
    seed = secrets.randbits(32) if seed is None else seed
    name = model.labels[model.poi(parameter)]
    if name not in model.parameters.formulas:  # which follow from the draws of the others
        problem, _index = problem.with_poi(name)
    ranges = with_bounds(problem, bounds or {})
    stated = stated_priors(problem, ranges, priors or {})
    libraries()
    best = problem.minimize(problem.data, ranges, problem.start, "thorough")
    samplers, weights, several_modes = list[Sampler](), [], False
    for weight, held, fit in weighty_choices(problem, ranges, best):
        modes = Modes(problem, held, fit, powers(model.labels, stated))
        check_proper(problem, held, fit, modes.found[0].chart)
        samplers.append(Sampler(problem, modes, chains, seed + len(samplers), workers))
        weights.append(weight)
        several_modes |= len(modes.found) > 1

    def attempt(sample: Callable[[Sampler, Sampling], Draws], length: int) -> PosteriorResult:
        sampling = Sampling(draws=length, target_accept=target_accept)
        samples, diagnostics = mixed([sample(each, sampling) for each in samplers], weights, seed)
        samples |= _derived(model, samples, best.values)
        if name not in samples:
            raise HistlikeError(
                f"The formula for {name!r} is constant, or undefined at some draws. "
                "Free its parameters, and bound them to where it is defined."
            )
        summary = summarise(name, samples[name], cl, interval)
        _warn(problem, diagnostics, stated, samples)
        return PosteriorResult(
            parameter=name,
            cl=cl,
            interval=interval,
            **summary,
            diagnostics=diagnostics,
            priors=MappingProxyType({n: prior for n, prior in stated.items() if n in samples}),
            samples=MappingProxyType(samples),
            seed=seed,
        )

    lengths = [draws] if draws else [_FIRST_DRAWS, _SECOND_DRAWS]
    methods = [Sampler.together, Sampler.by_mode][: 1 + several_modes]
    *first, last = ((sample, length) for length in lengths for sample in methods)
    for sample, length in first:
        with suppress(ConvergenceError):
            return attempt(sample, length)
        problem.drop_warning(SEVERAL_MODES)
    return attempt(*last)


def _derived(model: Model, samples: Mapping[str, Floats], held: Floats) -> dict[str, Floats]:
    known = dict(zip(model.labels, held, strict=True)) | dict(samples)
    for name, formula in model.parameters.formulas.items():
        known[name] = formula.evaluate(known)
    found = {name: np.array(known[name]) for name in model.parameters.formulas}
    return {n: read_only(x) for n, x in found.items() if x.ndim and np.isfinite(x).all()}


def _check_size(draws: int, chains: int, n_parameters: int) -> None:
    most = min(_MAX_DRAWS, _MAX_NUMBERS // n_parameters)
    if chains > _MAX_CHAINS or chains * draws > most:
        raise HistlikeError(
            f"{chains:,} chains of {draws:,} draws are asked for. Every draw is kept, so the limit "
            f"is {_MAX_CHAINS:,} chains and, for this model, {most:,} draws in all."
        )


def _warn(
    problem: Problem,
    diagnostics: Diagnostics,
    priors: Mapping[str, Prior],
    samples: Mapping[str, Floats],
) -> None:
    if diagnostics.divergences:
        problem.warn(
            f"{diagnostics.divergences} of the draws diverged. If the far tails matter, check "
            "them with a higher --target-accept, or target_accept=.",
            "divergences",
        )
    for name, prior in priors.items():
        draws = samples.get(name, np.empty(0))
        for bound in (prior.lower, prior.upper) if draws.size else ():
            # That a factor stops at 0 is physics. Any other bound is a choice.
            if bound != 0 and np.mean(np.abs(draws - bound) < draws.std() / 2) > 0.003:
                problem.warn(
                    f"The posterior of {name!r} reaches its bound, {bound:g}, so the result "
                    "depends on that bound. Change it with --bounds, or bounds=.",
                    "posterior-at-bound",
                    [name],
                )
