"""An unfolded spectrum: absolute and normalised, with its covariance by source, and χ² tests."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import HistlikeError, listing
from histlike.infer.dependence import gradients_at, jacobian_at
from histlike.infer.measure.best_fit import BestFit, fit_unbounded_poi
from histlike.infer.measure.breakdown import group_members
from histlike.infer.measure.impacts import ImpactsResult, linear_impacts, nuisance_pulls
from histlike.infer.measure.predictions import (
    Predictions,
    Theory,
    TheoryComparison,
    normalisation,
    read_predictions,
    tested,
)
from histlike.infer.measure.pulls import Pull
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.model import checked_numbers
from histlike.workspace.terms import REGULARISATION

DEFINITION = (
    "The covariance is the inverse of the Hessian, and is propagated linearly to the normalised "
    "spectrum. Each source's part is from shifted observables (arXiv:2307.04007); statistical is "
    "the rest, so that they add up."
)
STATISTICAL, PREFIT = "statistical", "pre-fit"

_MIN_SIGNIFICANCE = 5.0  # of the sum, for its uncertainty to be small in a denominator


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Spectrum:
    """The contents of the bins, which are not divided by their widths. Arrays are read-only."""

    values: Floats
    covariance: Floats
    breakdown: Mapping[str, Floats]  # the part of the covariance from each source
    impacts: Mapping[str, ImpactsResult]  # by bin, from the covariance
    predictions: Mapping[str, TheoryComparison]

    @property
    def uncertainties(self) -> Floats:
        return _root_of_diagonal(self.covariance)

    @property
    def correlation(self) -> Floats:
        matrix: Floats = self.covariance / np.outer(self.uncertainties, self.uncertainties)
        return matrix

    def uncertainties_from(self, source: str) -> Floats:
        """Return each bin's uncertainty from one source of `breakdown`."""
        return _root_of_diagonal(self.breakdown[source])

    def to_json(self) -> dict[str, Any]:
        return {
            "values": self.values,
            "uncertainties": self.uncertainties,
            "covariance": self.covariance,
            "breakdown": {source: self.uncertainties_from(source) for source in self.breakdown},
            "impacts": {name: each.impacts for name, each in self.impacts.items()},
            "predictions": self.predictions,
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UnfoldResult(FittedResult):
    """A spectrum whose bins are parameters of the fit. `normalised` is None for a single bin."""

    bins: tuple[str, ...]
    edges: Floats | None
    total: float  # the sum of the bins
    total_uncertainty: float
    global_correlation: float  # the mean over the bins, by which a regularisation may be chosen
    absolute: Spectrum
    normalised: Spectrum | None

    @property
    def spectra(self) -> dict[str, Spectrum]:
        """The spectra that there are, under "absolute" and "normalised"."""
        both = {"absolute": self.absolute, "normalised": self.normalised}
        return {kind: each for kind, each in both.items() if each}

    @property
    def widths(self) -> Floats:
        """The widths of the bins, or 1 for each if there are no edges."""
        return np.ones(len(self.bins)) if self.edges is None else np.diff(self.edges)

    def _fields(self) -> dict[str, Any]:
        return {
            "definition": DEFINITION,
            **self._named("bins", "edges", "total", "total_uncertainty", "global_correlation"),
            "absolute": self.absolute.to_json(),
            "normalised": self.normalised and self.normalised.to_json(),
        }


class _Propagation(NamedTuple):
    """A best fit, and all that is wanted of a spectrum that is a function of its parameters."""

    problem: Problem
    best: BestFit
    names: Sequence[str]
    pulls: Mapping[int, Pull]
    members: Mapping[str, Mask]
    predictions: Mapping[str, Theory]
    top_impacts: int | None

    def spectrum(self, values: Floats, gradients: Floats, *, normalised: bool) -> Spectrum:
        """Return the spectrum of bins that have these values, and these gradients as rows."""
        responses = self.best.covariance.times(gradients.T)  # cov(θ, bin)
        covariance = gradients @ responses
        covariance = (covariance + covariance.T) / 2
        parts = _systematic_parts(self.problem, self.best, self.members, responses)
        parts.pop(STATISTICAL, None)  # A group of this name counts as statistical.
        parts = {STATISTICAL: covariance - sum(parts.values()), **parts}
        rankings = map(
            self._ranking, self.names, values, _root_of_diagonal(covariance), responses.T
        )
        return Spectrum(
            values=read_only(values),
            covariance=read_only(covariance),
            breakdown={source: read_only(part) for source, part in parts.items()},
            impacts={each.poi: each for each in rankings},
            predictions={
                name: tested(each, values, covariance, normalised)
                for name, each in self.predictions.items()
            },
        )

    def _ranking(self, name: str, value: float, sigma: float, response: Floats) -> ImpactsResult:
        return ImpactsResult(
            poi=name,
            value=float(value),
            uncertainty=float(sigma),
            method="covariance",
            impacts=linear_impacts(self.problem, self.best, self.pulls, response, self.top_impacts),
            presentation=self.problem.model.presentation,
        )


@verb
def unfold(
    problem: Problem,
    pois: Iterable[str] | None = None,
    *,
    truth: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    predictions: Predictions | None = None,
    top_impacts: int | None = 5,
    groups: Mapping[str, Iterable[str]] | None = None,
    **_: Unpack[FitKeywords],
) -> UnfoldResult:
    """Measure a spectrum whose bins are POIs, and compare it with predictions.

    - `pois` (or `poi`): the parameters or formulas of the bins, in order; by default every POI.
    - `truth`: a factor for each bin. Where the POIs are signal strengths, give the cross-sections
      that they multiply.
    - `edges`: those of the bins, if not the side file's.
    - `predictions`: by name, the contents of the bins, or a mapping with "values" and either
      "uncertainties" or a "covariance". By default the pre-fit values are the one prediction.
    - `top_impacts`: how many of the leading impacts on each bin to keep, or None for all.
    - `groups`: as in `breakdown`.
    """
    model, names = problem.model, problem.model.chosen_pois(pois)
    indices = [model.parameters.index(name) for name in names]
    scale = np.ones(len(names)) if truth is None else checked_numbers(truth, "truth", [len(names)])
    if scale.min() <= 0:
        raise HistlikeError(f"truth has {scale.min():g}. Give a positive number for each bin.")
    limits = _edges(problem, edges, names)
    if predictions is None:
        prefit = scale * model.nominal[indices]
        predictions = {PREFIT: prefit} if prefit.sum() else {}
    expected = read_predictions(predictions, len(names))
    best, gradients = _fit(problem, names, indices)
    values = scale * model.parameters.with_derived(best.minimum.values)[indices]
    pulls, members = nuisance_pulls(problem, best, indices), group_members(problem, indices, groups)
    fitted = _Propagation(problem, best, names, pulls, members, expected, top_impacts)
    gradients = scale[:, None] * gradients
    absolute, normalised = fitted.spectrum(values, gradients, normalised=False), None
    total, sigma = float(values.sum()), math.sqrt(max(absolute.covariance.sum(), 0))
    if len(names) > 1 and total:
        normalised = fitted.spectrum(
            values / total, normalisation(values) @ gradients, normalised=True
        )
    if len(names) > 1 and abs(total) < _MIN_SIGNIFICANCE * sigma:
        problem.warn(
            f"The sum of the bins is only {abs(total) / sigma:.1f}σ from 0, so linear propagation "
            "is a poor guide to the uncertainties of the normalised spectrum.",
            "uncertain-total",
        )
    return UnfoldResult(
        bins=names,
        edges=limits,
        total=total,
        total_uncertainty=sigma,
        global_correlation=_global_correlation(absolute.correlation),
        absolute=absolute,
        normalised=normalised,
    )


def _edges(problem: Problem, given: ArrayLike | None, names: Sequence[str]) -> Floats | None:
    style, what = problem.model.presentation.spectrum, "edges"
    if given is None:
        if not (style and style.edges and tuple(names) == problem.model.pois):
            return None
        given, what = style.edges, "The side file's spectrum, in its edges,"
    edges = checked_numbers(given, what, [len(names) + 1])
    if np.diff(edges).min() <= 0:
        raise HistlikeError(f"{what} must rise. Give each lower edge, then the last upper.")
    return read_only(edges)


def _fit(problem: Problem, names: Sequence[str], indices: list[int]) -> tuple[BestFit, Floats]:
    """Return the fit, with no bounds on the bins, and the gradient of each bin there."""
    model = problem.model
    plain = [i for i in indices if not model.parameters.derived[i]]
    if fixed := [model.labels[i] for i in plain if not problem.bounds.free[i]]:
        raise HistlikeError(f"The bins {listing(fixed)} are fixed. Name the others as the POIs.")
    best = fit_unbounded_poi(problem, *plain)
    gradients = gradients_at(model, best.minimum.values, indices)
    lost = (gradients[:, best.unmeasured | best.uncorrelated] != 0).any(axis=1)
    if (lost := lost | ~gradients[:, best.bounds.free].any(axis=1)).any():
        remedy = "Merge truth bins, or regularise."
        if problem.blind and not problem.asimov:
            remedy = "For expected results with the blinded data, use --asimov, or asimov=True."
        raise HistlikeError(
            f"The data do not determine the bins {listing(compress(names, lost))}, so the "
            f"spectrum has no covariance. {remedy}"
        )
    return best, gradients


def _systematic_parts(
    problem: Problem, best: BestFit, members: Mapping[str, Mask], responses: Floats
) -> dict[str, Floats]:
    """Return the covariance that each group of constraints, and any regularisation, causes."""
    model = problem.model
    widths = model.parameters.widths(problem.data.auxdata)
    shifts = {
        name: responses[held & (widths > 0)] / widths[held & (widths > 0), None]
        for name, held in members.items()
    }
    if (where := model.bins.get(REGULARISATION)) and not problem.unchosen[where].any():
        sigmas = model.likelihood.sigmas[where]
        if np.isfinite(sigmas).all():
            rows = jacobian_at(model, best.minimum.values).rows(np.arange(where.start, where.stop))
            shifts[REGULARISATION] = rows @ responses / sigmas[:, None]
    parts = {name: rows.T @ rows for name, rows in shifts.items() if len(rows)}
    return dict(sorted(parts.items(), key=lambda item: -np.trace(item[1])))


def _global_correlation(correlation: Floats) -> float:
    """Return the mean of ρᵢ = √(1 − 1/(Vᵢᵢ V⁻¹ᵢᵢ)), as in TUnfold."""
    inverse = np.linalg.pinv(correlation, hermitian=True).diagonal()
    return float(np.sqrt(np.clip(1 - 1 / inverse, 0, 1)).mean())


def _root_of_diagonal(matrix: Floats) -> Floats:
    roots: Floats = np.sqrt(matrix.diagonal().clip(0))
    return roots
