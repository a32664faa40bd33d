"""The POI measured in each channel, in one fit, and whether the channels agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.blas import serial_blas
from histlike._util.errors import ArgumentError, HistlikeError, listing
from histlike._util.result import ByName
from histlike.infer.measure.best_fit import BestFit, fit_unbounded_poi
from histlike.infer.measure.compatibility import CompatibilityResult, compatibility
from histlike.infer.measure.summary import PoiEstimate, estimates
from histlike.infer.options import FitKeywords
from histlike.infer.problem import BOUND_RELEASED, Problem
from histlike.infer.result import FittedResult
from histlike.infer.selection import Regions, channels_with, named_regions, selected_bins
from histlike.infer.verb import within
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model
from histlike.workspace.document import Workspace
from histlike.workspace.edit.split_poi import channels_reading, split_poi
from histlike.workspace.structure import HistosysCode, NormsysCode

DEFINITION = (
    "One fit with a POI for each region, and all other parameters shared. Profile-likelihood "
    "intervals at −2Δln L = 1, without the POI's bounds. Statistical holds every constrained "
    "parameter at its fitted value; systematic is the rest in quadrature."
)
COMBINED = "combined"
_NEGLIGIBLE = 1e-3  # a channel's share of the Fisher information on the POI


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PoiByChannelResult(FittedResult, ByName[PoiEstimate]):
    """The POI in each region, and in all together. `result[name]` gives one region's."""

    poi: str
    channels: tuple[PoiEstimate, ...]
    combined: PoiEstimate
    correlation: Floats  # of `channels`, from the Hessian
    compatibility: CompatibilityResult | None  # None if the data cannot test it

    def _entries(self) -> Sequence[PoiEstimate]:
        return self.channels

    def _fields(self) -> dict[str, Any]:
        test = self.compatibility
        return {
            "definition": DEFINITION,
            **self._named("poi", "channels", "combined", "correlation"),
            **{key: test and getattr(test, key) for key in ("statistic", "ndof", "p_value", "z")},
        }


@checked
def poi_by_channel(
    workspace: Workspace | Model,
    *,
    regions: Regions | None = None,
    poi: str | None = None,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    **options: Unpack[FitKeywords],
) -> PoiByChannelResult:
    """Give each channel a POI of its own, fit them together, and test whether they are equal.

    - `regions`: the channels that get a POI each, or lists by name of those that share one. By
      default that is each fitted channel that is sensitive to the POI and is no control region. In
      all others the POI is held at its combined value.
    - `poi`: the parameter to split, if it is not the measurement's POI.
    - `measurement`, `normsys`, `histosys`: as for `Workspace.model`.
    - `data`, `asimov`, `asimov_in`, `inject`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    if isinstance(workspace, Model):
        raise ArgumentError("A POI for each channel changes the model. Give the Workspace.")
    model, document = (
        workspace.model(measurement, normsys=normsys, histosys=histosys),
        workspace.to_json(),
    )
    with serial_blas:
        whole = Problem(model, options)
        name = _splittable(whole, poi)
        best, (combined,) = _measured(whole, [name])
        reading = channels_reading(document, model.measurement, name)
        usable = [n for n in channels_with(model, ~np.isnan(whole.data.counts)) if n in reading]
        if regions is None:
            regions = _sensitive(whole, usable, name, best.minimum.values)
        members = _members(whole, usable, name, regions)
        document, names = split_poi(document, model.measurement, name, members)
        split = Workspace(document).model(normsys=normsys, histosys=histosys)
        problem = _same_fit(whole, split, dict.fromkeys(names, name), best.minimum.values)
        best, found = _measured(problem, names)
        test = _compatibility(problem.replace(bounds=best.bounds), names)
    for code in BOUND_RELEASED.values():  # The definition says so once for all regions.
        problem.drop_warning(code)
    for warning in problem.warnings:
        whole.warn(warning)
    result = PoiByChannelResult(
        poi=name,
        channels=tuple(replace(each, name=n) for n, each in zip(members, found, strict=True)),
        combined=replace(combined, name=COMBINED),
        correlation=_correlation(best, [split.parameters.index(each) for each in names]),
        compatibility=test and whole.completed(test),
        minimizer=problem.completed(FittedResult()).minimizer,
    )
    return whole.completed(result)


def _splittable(problem: Problem, poi: str | None) -> str:
    parameters, index = problem.model.parameters, problem.model.poi(poi)
    name = parameters.labels[index]
    if parameters.derived[index]:
        raise HistlikeError(
            f"{name!r} is a formula, so it cannot differ between channels by itself. Name one of "
            "its parameters with --poi, or poi=."
        )
    if parameters.constrained[index] or name not in parameters.by_name:
        raise HistlikeError(
            f"{name!r} has a constraint, or is one bin of a parameter. Split it with `histlike "
            "decorrelate`, and compare the parts with `histlike pulls`."
        )
    problem.with_poi(name)  # which refuses one that is fixed
    return name


def _sensitive(problem: Problem, usable: list[str], poi: str, values: Floats) -> list[str]:
    """Return the channels that are no control regions, and have some information on the POI."""
    model, index, information = problem.model, problem.model.parameters.index(poi), {}
    for name in usable:
        if model.presentation.channel(name).role != "control":
            own = problem.leaving_out(~selected_bins(model, [name])).data
            information[name] = problem.fitter.scales(own, values).information[index]
    least = _NEGLIGIBLE * sum(information.values())
    problem.warn_of(
        (name for name, each in information.items() if each < least),
        "insensitive-channels",
        "The POI is held at its combined value in {}, where the data say next to nothing about it.",
    )
    return [name for name, each in information.items() if each >= least]


def _members(
    problem: Problem, usable: list[str], poi: str, regions: Regions
) -> dict[str, list[str]]:
    """Return the channels of each region that are `usable`: fitted, and reading the POI."""
    model = problem.model
    members: dict[str, list[str]] = {}
    for region, bins in named_regions(model, regions).items():
        names = channels_with(model, bins)
        if parted := [name for name in names if not bins[model.bins[name]].all()]:
            raise HistlikeError(
                f"The region {region!r} has only some bins of {listing(parted)}. For a POI in each "
                "bin, use `histlike decorrelate --by bin`, and then `histlike summary`."
            )
        if twice := [name for name in names if any(name in each for each in members.values())]:
            raise HistlikeError(f"{listing(twice)} is in two regions. Give each channel to one.")
        members[region] = [name for name in names if name in usable]
        if not members[region]:
            raise HistlikeError(
                f"The region {region!r} has no fitted data that depend on {poi!r}. Those that "
                f"have are {listing(usable) or 'none'}."
            )
    if len(members) < 2:
        hidden = problem.blind and not problem.asimov
        raise HistlikeError(
            f"A comparison of {poi!r} takes two regions or more, and finds "
            f"{listing(members) or 'none'}. Name them with --region, or regions=."
            + " For blinded ones, use --asimov or --asimov-in."
            * hidden
        )
    return members


def _measured(problem: Problem, names: list[str]) -> tuple[BestFit, tuple[PoiEstimate, ...]]:
    best = fit_unbounded_poi(problem, *map(problem.model.parameters.index, names))
    return best, estimates(problem.replace(bounds=best.bounds), names, best.minimum.values)


def _same_fit(whole: Problem, split: Model, copies: Mapping[str, str], best: Floats) -> Problem:
    """Return the problem of the same data and bounds for the split model, starting at `best`.

    The original POI is held there, in the channels that still have it.
    """
    problem = Problem(split, {"optimizer": whole.optimizer, "channels": "*"}).without_warnings()
    position = {label: j for j, label in enumerate(whole.model.labels)}
    at = np.array([position.get(copies.get(label, label), -1) for label in split.labels])

    def carried(values: Floats, own: Floats) -> Floats:
        return np.where(at >= 0, values[at], own)

    bounds = Bounds(*map(carried, whole.bounds, problem.bounds))
    start = carried(best, problem.start)
    data = whole.data._replace(auxdata=carried(whole.data.auxdata, split.parameters.auxdata))
    return problem.replace(
        bounds=bounds.fix_all(np.isin(split.labels, [*copies.values()]), start),
        start=start,
        data=data,
        given=whole.given,
        unchosen=whole.unchosen,
        blind=False,
    )


def _compatibility(problem: Problem, names: list[str]) -> CompatibilityResult | None:
    try:
        return within(problem, compatibility, names, common=True)
    except HistlikeError as error:
        problem.warn(f"The regions are not compared. {error}", "no-compatibility")
        return None


def _correlation(best: BestFit, indices: list[int]) -> Floats:
    covariance, known = best.covariance.columns(indices)[indices], ~best.uncorrelated[indices]
    sigmas = np.where(known, np.sqrt(covariance.diagonal()), np.inf)
    return read_only(np.where(np.eye(len(indices)), 1, covariance / np.outer(sigmas, sigmas)))
