"""Several parameters of interest, measured together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.blas import serial_blas
from histlike._util.parallel import Workers
from histlike._util.progress import track
from histlike._util.result import Result, named
from histlike.infer.measure.breakdown import BreakdownResult, breakdown, less_in_quadrature
from histlike.infer.measure.fit import FitResult, fit
from histlike.infer.measure.impacts import ImpactsResult, impacts
from histlike.infer.measure.interval import Piece, as_reported, piece_around, region, search_bounds
from histlike.infer.problem import Options, Problem, normalize_options
from histlike.infer.profile import Profile
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation

OF_INTERVALS = (
    "Profile-likelihood intervals at −2Δln L = 1, with the other POIs free. Statistical holds "
    "every constrained parameter at its fitted value; systematic is the rest in quadrature."
)
DEFINITION = f"{OF_INTERVALS} Correlations are from the Hessian."


@dataclass(frozen=True, slots=True, kw_only=True)
class Reach:
    """How far an interval extends from the best fit. Both are positive."""

    up: float
    down: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Measured:
    name: str
    value: float
    prefit: float
    total: Reach  # of the piece that holds the best fit
    statistical: Reach
    systematic: Reach
    pieces: tuple[Piece, ...]  # the whole region, with any other solutions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SummaryResult(Result):
    """The joint fit of several POIs. The matrices are ordered as `pois`."""

    pois: tuple[Measured, ...]
    covariance: Floats
    correlation: Floats
    breakdowns: Mapping[str, BreakdownResult]  # by POI; empty unless asked for
    impacts: Mapping[str, ImpactsResult]  # the same
    presentation: Presentation  # for the plot

    def __getitem__(self, name: str) -> Measured:
        return named(self.pois, name)

    def _fields(self) -> dict[str, Any]:
        return {
            "definition": DEFINITION,
            **self._named("pois", "covariance", "correlation"),
            "breakdowns": {name: each.to_json() for name, each in self.breakdowns.items()},
            "impacts": {name: each.to_json() for name, each in self.impacts.items()},
        }


def summary(
    model: Model,
    pois: Iterable[str] | None = None,
    *,
    breakdowns: bool = False,
    top_impacts: int | None = None,
    workers: Workers = None,
    **options: Unpack[Options],
) -> SummaryResult:
    """Measure every POI, or the named parameters and derived quantities, in one fit.

    `breakdowns` adds the `breakdown` of each, and `top_impacts` that many of its `impacts`.
    """
    names, options = model.chosen_pois(pois), normalize_options(options)
    best = fit(model, **options)
    warnings, measured, parts, ranked = list(best.warnings), [], {}, {}
    for name in track(names, len(names), "Profiling"):
        with serial_blas:
            measured.append(_measured(Problem(model, options), name, best, warnings))
        if breakdowns:
            parts[name] = breakdown(model, poi=name, **options)
        if top_impacts is not None:
            ranked[name] = impacts(model, poi=name, top=top_impacts, workers=workers, **options)
    warnings += [
        warning for each in (*parts.values(), *ranked.values()) for warning in each.warnings
    ]
    at = [model.parameters.index(name) for name in names]
    return SummaryResult(
        pois=tuple(measured),
        covariance=read_only(best.covariance[np.ix_(at, at)]),
        correlation=read_only(best.correlation[np.ix_(at, at)]),
        breakdowns=parts,
        impacts=ranked,
        presentation=model.presentation,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _measured(problem: Problem, name: str, joint: FitResult, warnings: list[str]) -> Measured:
    index, model = problem.prepare_poi(name), problem.model
    bounds = search_bounds(problem, index, *model.likelihood.poi_positions)
    best = problem.fit(problem.data, bounds, np.nan_to_num(joint.values), "thorough")
    profile = Profile(problem, problem.data, bounds, index, best)
    pieces, _ = as_reported(problem, profile, region(profile, 1.0))
    warnings += problem.warnings  # Those of the statistical profile would only confuse.
    value, pois = problem.profiled.value(profile.best, index), model.parameters.mask(model.pois)
    held = profile.fix(model.parameters.constrained & ~pois)
    total, statistical = (
        _reach(pieces, value),
        _reach(as_reported(problem, held, region(held, 1.0))[0], value),
    )
    systematic = less_in_quadrature(total, statistical)
    reaches = (
        Reach(up=up, down=down) for up, down in np.array([total, statistical, systematic]).tolist()
    )
    return Measured(
        name=name,
        value=value,
        prefit=float(model.nominal[index]),
        **dict(zip(("total", "statistical", "systematic"), reaches, strict=True)),
        pieces=tuple(pieces),
    )


def _reach(pieces: list[Piece], value: float) -> Floats:
    lower, upper = piece_around(pieces, value)
    return np.maximum([upper - value, value - lower], 0)
