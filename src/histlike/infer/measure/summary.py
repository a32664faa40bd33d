"""Several parameters of interest, measured together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.parallel import Workers
from histlike._util.progress import track
from histlike._util.result import ByName
from histlike.infer.confidence import ONE_SIGMA
from histlike.infer.measure.breakdown import BreakdownResult, each_breakdown, less_in_quadrature
from histlike.infer.measure.crossings import smooth_intervals
from histlike.infer.measure.fit import fit
from histlike.infer.measure.impacts import ImpactsResult, impacts
from histlike.infer.measure.interval import (
    Piece,
    check_coverage,
    piece_around,
    region,
    reported_pieces,
    search_bounds,
)
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.minimize.restarts import has_solutions

OF_INTERVALS = (
    "Profile-likelihood intervals at −2Δln L = 1, with the other POIs free. Statistical holds "
    "every constrained parameter at its fitted value; systematic is the rest in quadrature."
)
DEFINITION = f"{OF_INTERVALS} Correlations are from the Hessian."


@dataclass(frozen=True, slots=True, kw_only=True)
class AsymmetricError:
    """How far an interval extends from the best fit. Both are positive."""

    up: float
    down: float


@dataclass(frozen=True, slots=True, kw_only=True)
class PoiEstimate:
    """The best fit of one POI, and its profile-likelihood interval."""

    name: str
    value: float
    prefit: float
    total: AsymmetricError  # of the piece that holds the best fit
    statistical: AsymmetricError
    systematic: AsymmetricError
    pieces: tuple[Piece, ...]  # the whole region, with any other solutions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SummaryResult(FittedResult, ByName[PoiEstimate]):
    """The joint fit of several POIs. The matrices are ordered as `pois`."""

    pois: tuple[PoiEstimate, ...]
    covariance: Floats
    correlation: Floats
    breakdowns: Mapping[str, BreakdownResult]  # by POI; empty unless asked for
    impacts: Mapping[str, ImpactsResult]  # the same

    def _entries(self) -> Sequence[PoiEstimate]:
        return self.pois

    def _fields(self) -> dict[str, Any]:
        return {
            "definition": DEFINITION,
            **self._named("pois", "covariance", "correlation"),
            "breakdowns": {name: each.to_json() for name, each in self.breakdowns.items()},
            "impacts": {name: each.to_json() for name, each in self.impacts.items()},
        }


@verb
def summary(
    problem: Problem,
    pois: Iterable[str] | None = None,
    *,
    breakdowns: bool = False,
    top_impacts: int | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> SummaryResult:
    """Measure several POIs in one fit, each with its statistical and systematic uncertainty.

    - `pois` (or `poi`): the parameters and formulas to measure; by default every POI.
    - `breakdowns`: if True, add the `breakdown` of each.
    - `top_impacts`: add this many of the leading `impacts` on each, which `workers` refit.
    """
    model, names = problem.model, problem.model.chosen_pois(pois)
    split = each_breakdown(problem, names) if breakdowns else {}
    best = problem.include(fit(model, **options))
    measured = estimates(problem, names, best.values)
    parts, ranked = {name: problem.include(each) for name, each in split.items()}, {}
    for name in track(names if top_impacts else (), len(names), "Ranking"):
        found = impacts(model, poi=name, top=top_impacts, workers=workers, **options)
        ranked[name] = problem.include(found)
    at = [model.parameters.index(name) for name in names]
    return SummaryResult(
        pois=measured,
        covariance=read_only(best.covariance[np.ix_(at, at)]),
        correlation=read_only(best.correlation[np.ix_(at, at)]),
        breakdowns=parts,
        impacts=ranked,
    )


def estimates(problem: Problem, names: Sequence[str], start: Floats) -> tuple[PoiEstimate, ...]:
    """Profile parameters, which share one best fit, and formulas, which each need their own."""
    parameters = problem.model.parameters
    groups = [[name] for name in names if name in parameters.formulas]
    groups += filter(None, [[name for name in names if name not in parameters.formulas]])
    found = {each.name: each for group in groups for each in _estimates(problem, group, start)}
    return tuple(found[name] for name in names)


def _estimates(problem: Problem, names: Sequence[str], start: Floats) -> Iterator[PoiEstimate]:
    original, indices = problem, []
    for name in names:
        problem, index = problem.with_poi(name)
        indices.append(index)
    model, data, parameters = problem.model, problem.data, problem.model.parameters
    bounds = search_bounds(problem, *indices, *model.likelihood.poi_positions)
    best = problem.fit(data, bounds, np.nan_to_num(start), "thorough")
    systematics = parameters.constrained & ~parameters.mask(model.pois)
    totals = smooth_intervals(problem, bounds, best, indices, 1.0)
    quiet = problem.without_warnings()  # Those of the statistical profile would only confuse.
    held = bounds.fix_all(systematics, best.values)
    statistical = smooth_intervals(quiet, held, best._replace(others=()), indices, 1.0)
    searched = None  # One search for the solutions with the systematics held serves every POI.
    if has_solutions(model.likelihood) and (systematics & bounds.free).any():
        searched = quiet.minimize(data, held, best.values, "thorough")

    for name, index in track(zip(names, indices, strict=True), len(names), "Profiling"):
        profile = Profile(problem, data, bounds, index, best)
        pieces = _pieces(problem, profile, totals.get(index))
        check_coverage(original, profile, pieces, ONE_SIGMA)
        alone = Profile(quiet, data, bounds, index, profile.best).fix(systematics)
        if searched and profile.best.values is best.values and not systematics[index]:
            alone = Profile(quiet, data, held, index, searched)
        known = statistical.get(index) if profile.best.values is best.values else None
        value = problem.profiled.value(profile.best, index)
        total, rest = _errors(pieces, value), _errors(_pieces(quiet, alone, known), value)
        yield PoiEstimate(
            name=name,
            value=value,
            prefit=float(model.nominal[index]),
            total=total,
            statistical=rest,
            systematic=AsymmetricError(
                up=less_in_quadrature(total.up, rest.up),
                down=less_in_quadrature(total.down, rest.down),
            ),
            pieces=tuple(pieces),
        )


def _pieces(problem: Problem, profile: Profile, known: Piece | None) -> list[Piece]:
    return reported_pieces(problem, profile, [known] if known else region(profile, 1.0))[0]


def _errors(pieces: list[Piece], value: float) -> AsymmetricError:
    lower, upper = piece_around(pieces, value)
    return AsymmetricError(up=max(upper - value, 0.0), down=max(value - lower, 0.0))
