"""Limits and local p-values against a mass parameter, and the global significance."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers, run_tasks
from histlike._util.warnings import CodedWarning
from histlike.infer.hypotest.cls import exclusion_test
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.hypotest.limit import LimitResult, limit_of
from histlike.infer.hypotest.significance import asymptotic_significance
from histlike.infer.options import FitKeywords, Options
from histlike.infer.problem import Problem
from histlike.infer.toys.run import chosen_seed
from histlike.infer.toys.throw import Outcome, ToyGenerator
from histlike.infer.verb import as_model
from histlike.model.model import Model
from histlike.searches.look_elsewhere.points import NULL, LocalPoint, null_values
from histlike.searches.look_elsewhere.search import LookElsewhereResult, global_result
from histlike.searches.point import point_warnings
from histlike.searches.spectra.masses import mass_points, signal_shape_parameters
from histlike.searches.spectra.toys import batch_size
from histlike.workspace.document import Workspace


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BumpHuntResult(LookElsewhereResult):
    """A scan of a mass. `points` has each one's local significance, and `limits` its limit."""

    poi: str
    cl: float
    limits: tuple[LimitResult | None, ...]  # None where the point failed

    @property
    def masses(self) -> Floats:
        return np.array([point.values[0] for point in self.points], dtype=float)

    def _fields(self) -> dict[str, Any]:
        found = super()._fields()
        for point, limit in zip(found["points"], self.limits, strict=True):
            point["limit_obs"] = limit and limit.observed
            point["limit_exp"] = limit and limit.expected
        return found | self._named("poi", "cl")


class _Tested(NamedTuple):
    """What one mass gives. `point_warnings` reads the last three fields."""

    point: LocalPoint
    limit: LimitResult | None
    name: str
    error: str | None
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Scan:
    """A model and the options to test it with. It can be pickled, and threads may share it."""

    model: Model
    mass: str
    poi: str | None
    cl: float
    options: Options

    def discovery(self, mass: float) -> HypothesisTest:
        options = replace(self.options, fixed={**self.options.fixed_values, self.mass: mass})
        problem = Problem(self.model, options)
        return HypothesisTest(problem, self.poi, generated_at=1.0, toys_option="--toys")

    def __call__(self, mass: float) -> _Tested:
        point = LocalPoint(name=f"{self.mass} = {mass:.8g}", values=(mass,))
        try:
            test = self.discovery(mass)
            local = asymptotic_significance(test)
            limit = limit_of(exclusion_test(test.problem, self.poi, "qtilde"), self.cl, "qtilde")
        except HistlikeError as cause:
            return _Tested(replace(point, error=str(cause)), None, point.name, str(cause), ())
        limit = test.problem.completed(limit)
        return _Tested(replace(point, significance=local), limit, point.name, None, limit.warnings)


@dataclass(frozen=True, eq=False)
class _Toys:
    """Background toys that are fitted at every mass."""

    generator: ToyGenerator
    index: int  # of the mass
    masses: Sequence[float]
    truth: Floats
    seed: int
    toys: int

    def __call__(self, number: int) -> Outcome:
        generator, most = self.generator, batch_size(self.generator.model, self.truth)
        random = np.random.default_rng([self.seed, number])
        data = generator.throw(self.truth, min(most, self.toys - number * most), random)
        outcomes = []
        for mass in self.masses:
            bounds = generator.bounds.fix(self.index, mass)
            at_mass = replace(generator, bounds=bounds)
            outcomes.append(at_mass.statistics(data, NULL, bounds.clip(self.truth)))
        q0 = np.hstack([each.statistics for each in outcomes])
        return Outcome(q0, sum(each.retried for each in outcomes))

    def batches(self, workers: Workers) -> Iterator[Outcome]:
        """Yield q₀ as [toy, mass], for one batch of toys at a time."""
        tasks = range(math.ceil(self.toys / batch_size(self.generator.model, self.truth)))
        return run_tasks(self, tasks, workers, "Throwing toys")


@checked
def bump_hunt(
    model: Model | Workspace,
    scan: str,
    *,
    between: tuple[float, float] | None = None,
    points: int | None = None,
    masses: Iterable[float] | None = None,
    cl: float = 0.95,
    poi: str | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> BumpHuntResult:
    """Return the limit and the local significance at each mass, and the global significance.

    - `scan`: the mass parameter. It is held at each value in turn.
    - `between`: its range; by default its bounds.
    - `points`: the number of evenly spaced masses. By default they are as many as put them half
      of the signal's width apart.
    - `masses`: the values to test, in place of those two.
    - `cl`, `poi`: as for `limit`. Limits and local significances are asymptotic.
    - `toys`, `seed`, `workers`: as for `look_elsewhere`.
    - `data`, `asimov`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    model, shared = as_model(model), Options(**options, toys=toys, seed=seed)
    shared.wants_toys()
    if scan in shared.fixed_values:
        raise HistlikeError(f"{scan!r} is scanned, so it cannot be fixed too. Leave that out.")
    has_mass = isinstance(shared.inject, Mapping) and scan in shared.inject
    if shared.generates_data and shared.inject != 0 and not has_mass:
        raise HistlikeError(
            f"The Asimov data need a signal at one mass. Add --inject {scan}=VALUE, and give the "
            "POI as NAME=VALUE too, or use --inject 0 for the background alone."
        )
    grid = mass_points(model, scan, model.poi(poi), masses, between, points)
    hunt = _Scan(model, scan, poi, cl, shared)
    problem = hunt.discovery(grid[0]).problem  # This raises for options that no mass can use.
    if toys:
        problem.require_unweighted("toys need", "Leave out the toys.")
    found = list(run_tasks(hunt, grid, workers, "Masses"))
    positions = [position for position, each in enumerate(found) if not each.error]
    warnings = [*point_warnings(found), *_floating_warnings(problem, model.poi(poi))]
    if not positions:
        raise HistlikeError(f"No mass could be tested. {' '.join(warnings)}")
    thrown = _toys(hunt, [grid[i] for i in positions], chosen_seed(seed), toys) if toys else None
    local = [each.point for each in found]
    result = global_result(local, positions, (scan,), (), thrown, workers, warnings)
    result = replace(result, presentation=model.presentation, pseudo_data=problem.pseudo_data)
    return BumpHuntResult(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        poi=model.labels[model.poi(poi)],
        cl=cl,
        limits=tuple(each.limit for each in found),
    )


def _toys(scan: _Scan, masses: Sequence[float], seed: int, toys: int) -> _Toys:
    test = scan.discovery(masses[0])
    problem, model = test.problem, test.problem.model
    data, left_out = problem.data, problem.unchosen
    generator = ToyGenerator(
        model, problem.optimizer, "frequentist", test.bounds, test.index, data.auxdata, left_out
    )
    return _Toys(
        generator, model.parameters.index(scan.mass), masses, null_values(test), seed, toys
    )


def _floating_warnings(problem: Problem, poi: int) -> Iterator[str]:
    if names := problem.model.parameters.labelled(signal_shape_parameters(problem, poi)):
        yield CodedWarning(
            f"Only the signal depends on {listing(names)}, so without it they are not measured, "
            "and the asymptotic p-values are too small. Fix them, or give them a constraint.",
            "free-signal-shape",
            names,
        )
