"""The spurious signal and the bias of a model, if the background is in truth another one."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Unpack

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, Mask
from histlike._util.errors import ArgumentError, HistlikeError
from histlike._util.parallel import Workers, run_tasks, stop_if_abandoned
from histlike._util.warnings import coded
from histlike.infer.dependence import is_signal_strength
from histlike.infer.options import KeywordsWithoutInject, Options
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.toys.run import ToySummary, chosen_seed, toy_fields
from histlike.infer.toys.throw import Ensemble, ToyGenerator
from histlike.infer.verb import as_model
from histlike.minimize.minimum import Minimizer
from histlike.model.model import Model
from histlike.model.sampling import draw
from histlike.searches.look_elsewhere.search import plain_summary
from histlike.searches.spectra.masses import fine_edges, mass_points, signal_shape_parameters
from histlike.searches.spectra.truths import Background, Truth, backgrounds
from histlike.workspace.document import Workspace

_BATCH = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Pulls:
    """The pulls of the toys. A pull is ±√t at the true signal, with the sign of the bias."""

    mean: float
    mean_uncertainty: float
    width: float
    coverage: float  # the fraction within ±1


@dataclass(frozen=True, slots=True, kw_only=True)
class Bias:
    """The fit of one true background, with one signal added to it."""

    truth: str
    mass: float | None
    injected: float
    spurious: float  # the fitted POI less the injected one, on Asimov data
    uncertainty: float  # half of the 1σ interval of that fit
    pulls: Pulls | None

    @property
    def ratio(self) -> float:
        """The spurious signal in units of the uncertainty."""
        return self.spurious / self.uncertainty


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BiasResult(FittedResult):
    """The tests of a model against each true background, at each mass and each injected signal."""

    poi: str
    scan: str | None  # the mass parameter
    tests: tuple[Bias, ...]
    toys: ToySummary | None

    @property
    def largest(self) -> Bias:
        """The test whose spurious signal is the largest share of its uncertainty."""
        return max(self.tests, key=lambda each: abs(each.ratio))

    def _fields(self) -> dict[str, Any]:
        def row(test: Bias) -> dict[str, Any]:
            return {key: getattr(test, key) for key in (*Bias.__annotations__, "ratio")}

        tests = {"tests": list(map(row, self.tests)), "largest": row(self.largest)}
        return self._named("poi", "scan") | tests | toy_fields(self.toys)


@dataclass(frozen=True, eq=False)
class _Case:
    """One test. It can be pickled."""

    background: Background
    options: Options
    poi: str | None
    mass: tuple[str, float] | None
    injected: float
    seed: tuple[int, int]  # the run's, and the number of this case
    toys: int


class _Outcome(NamedTuple):
    test: Bias
    warnings: tuple[str, ...]
    minimizer: Minimizer
    retried: int = 0
    failed: int = 0


@checked
def bias(
    model: Model | Workspace,
    truth: Truth | None = None,
    *,
    template: Mapping[str, Any] | None = None,
    inject: Iterable[float] = (0.0,),
    scan: str | None = None,
    between: tuple[float, float] | None = None,
    points: int | None = None,
    masses: Iterable[float] | None = None,
    poi: str | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: Workers = None,
    **options: Unpack[KeywordsWithoutInject],
) -> BiasResult:
    """Fit a model to data that another background makes, and return the signal that it finds.

    The POI may be negative. An unbinned channel is fitted in the bins of the truth, or else in bins
    far finer than its peaks. Blinded ranges are predicted and fitted, as no data are read there.

    - `truth`: a model of the same channels, or several by name. Each is fitted to its data with
      its POIs at 0, once for each choice of any envelope. By default it is `model` itself.
    - `template`: a true background by channel, as a histogram, counts or (counts, edges).
    - `inject`: the values of the POI whose signal is added to the background.
    - `scan`, `between`, `points`, `masses`: test at each of these masses, as for `bump_hunt`.
    - `toys`: also fit this many toys of each test, for the distribution of the pull.
    - `poi`, `seed`, `workers`: as for `significance`.
    - `channels`, `fixed`, `optimizer`: as for `fit`. `data` and `asimov` say what `truth` is
      fitted to.
    """
    model, shared = as_model(model), Options(**options, toys=toys, seed=seed)
    shared.wants_toys()
    index, seed, injected = model.poi(poi), chosen_seed(seed), sorted({*map(float, inject)})
    if not is_signal_strength(model, model.labels[index]):
        raise HistlikeError(
            f"{model.labels[index]!r} is no signal strength, so it has no spurious signal. Name "
            "the signal's yield with --poi, or poi=."
        )
    if not (injected and np.isfinite(injected).all()):
        raise ArgumentError(
            f"inject is {inject!r:.60}. Give finite values of the POI, such as [0]."
        )
    if scan is None and any(each is not None for each in (between, points, masses)):
        raise ArgumentError("Name the parameter that takes these masses, with --scan or scan=.")
    held: list[tuple[str, float] | None] = [None]
    if scan is not None:
        held = [(scan, each) for each in mass_points(model, scan, index, masses, between, points)]
    fitting = Options(**options).on_prefit_asimov()
    thetas = np.tile(Problem(model, fitting).start_at(index, 1.0), (len(held), 1))
    if scan is not None:
        thetas[:, model.parameters.index(scan)] = [each[1] for each in held if each]
    fine, name = fine_edges(model, thetas), model.labels[index]
    found, warnings = backgrounds(model, truth, template, fine, name, Options(**options))
    cases = [
        _Case(background, fitting, poi, at, value, (seed, number), toys or 0)
        for number, (background, at, value) in enumerate(product(found, held, injected))
    ]
    outcomes = list(run_tasks(_run, cases, workers, "Fitting pseudo-data"))
    warnings += [warning for each in outcomes for warning in each.warnings]
    summary = None
    if toys:
        retried, failed = (sum(getattr(o, key) for o in outcomes) for key in ("retried", "failed"))
        summary = plain_summary(seed, toys * len(cases), retried, failed)
        warnings += [f"{failed:,} toys could not be fitted, and are left out."] * bool(failed)
    return BiasResult(
        poi=model.labels[index],
        scan=scan,
        tests=tuple(each.test for each in outcomes),
        toys=summary,
        warnings=tuple({coded(each).kind: each for each in reversed(warnings)}.values())[::-1],
        minimizer=minimizer_of(each.minimizer for each in outcomes),
        presentation=model.presentation,
        used_methods=model.likelihood.methods,
    )


def _run(case: _Case) -> _Outcome:
    model, options = case.background.model, case.options
    fixed = {**options.fixed_values, **dict([case.mass] if case.mass else [])}
    problem = Problem(model, replace(options, fixed=fixed, asimov=True))
    index = model.poi(case.poi)
    if model.parameters.derived[index] or not problem.bounds.free[index]:
        raise HistlikeError(
            f"{model.labels[index]!r} is fixed, or a formula. Test a free parameter with --poi."
        )
    bounds = problem.bounds.with_limits(index, -math.inf, math.inf)
    if not case.injected:  # Nothing then measures the signal's shape.
        bounds = bounds.fix_all(signal_shape_parameters(problem, index), problem.start)
    blank, start = (problem.start_at(index, value) for value in (0.0, case.injected))
    data = problem.expected(start)
    signal = data.counts - problem.expected(blank).counts
    data = data._replace(counts=np.maximum(case.background.counts + signal, 0))
    best = problem.fit(data, bounds, start, "thorough")
    profile = Profile(problem, data, bounds, index, best)
    reaches = [profile.crossing(1.0, side, profile.width()) for side in (-1, +1)]
    problem.warn_of(
        model.parameters.labelled(bounds.on_bound(profile.best.values) & ~_choices(model)),
        "on-bound",
        "A fit ends on a bound of {}, which may be the cause of its bias. Widen the bounds.",
    )
    test = Bias(
        truth=case.background.name,
        mass=case.mass[1] if case.mass else None,
        injected=case.injected,
        spurious=profile.estimate - case.injected,
        uncertainty=sum(reaches) / 2,
        pulls=None,
    )
    # A rate that is clipped at 0 is in bins that the user has never seen, and is no fault here.
    heard = tuple(each for each in problem.warnings if coded(each).code != "clipped-rate")
    outcome = _Outcome(test, heard, best.minimizer)
    if not case.toys:
        return outcome
    generator = ToyGenerator(
        model, problem.optimizer, "frequentist", bounds, index, data.auxdata, problem.unchosen
    )
    truth = np.where(model.parameters.constrained, start, profile.best.values)
    return _with_pulls(outcome, case, generator, truth, np.nan_to_num(data.counts))


def _choices(model: Model) -> Mask:
    p = model.parameters
    return p.mask(name for name, each in p.by_name.items() if each.choices)


def _with_pulls(
    outcome: _Outcome, case: _Case, generator: ToyGenerator, truth: Floats, rates: Floats
) -> _Outcome:
    random, batches = np.random.default_rng(case.seed), []
    for done in range(0, case.toys, _BATCH):
        stop_if_abandoned()
        size = min(_BATCH, case.toys - done)
        data = draw(generator.model.likelihood, truth[None], size, random, rates[None])
        data.counts[:, generator.left_out] = np.nan
        batches.append(
            generator.statistics(data, Ensemble("signed", case.injected, "truth"), truth)
        )
    pulls = np.concatenate([each.statistics[:, 0] for each in batches])
    pulls = pulls[np.isfinite(pulls)]
    if len(pulls) < 2:
        raise HistlikeError("Fewer than two toys could be fitted. Throw more.")
    width = float(pulls.std(ddof=1))
    found = Pulls(
        mean=float(pulls.mean()),
        mean_uncertainty=width / math.sqrt(len(pulls)),
        width=width,
        coverage=float(np.mean(np.abs(pulls) <= 1)),
    )
    return outcome._replace(
        test=replace(outcome.test, pulls=found),
        retried=sum(each.retried for each in batches),
        failed=case.toys - len(pulls),
    )
