"""Fits side by side: what a change to a model, or to the options of its fit, does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

from histlike._util.arguments import checked
from histlike._util.cached import cached_property
from histlike._util.errors import HistlikeError
from histlike._util.result import Indexed, look_up
from histlike._util.warnings import CodedWarning, coded
from histlike.infer.dependence import is_signal_strength
from histlike.infer.hypotest.limit import LimitResult, limit
from histlike.infer.measure.fit import FitResult, fit
from histlike.infer.measure.pulls import Pull, PullsResult, pulls
from histlike.infer.options import FitKeywords
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.verb import as_model
from histlike.model.model import Model
from histlike.workspace.document import Workspace


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(FittedResult):
    """The best fits and the limits of two models, each as a pair: before and after."""

    names: tuple[str, ...]  # the POIs and the floating normfactors that both have
    fits: tuple[FitResult, FitResult]
    limits: tuple[LimitResult, LimitResult] | None  # None if either has no limit

    def _fields(self) -> dict[str, Any]:
        def side(index: int) -> dict[str, Any]:
            best, bound = self.fits[index], self.limits and self.limits[index]
            return {
                "n_parameters": len(best.labels),
                "mle_parameters": {name: [best[name]] for name in self.names},
                "uncertainties": {name: [best.uncertainty(name)] for name in self.names},
                "limit_obs": bound and bound.observed,
                "limit_exp": bound and bound.expected,
                **({"pseudo_data": best.pseudo_data.description} if best.pseudo_data else {}),
            }

        return {"before": side(0), "after": side(1)}


@checked
def compare(
    before: Model | Workspace,
    after: Model | Workspace | None = None,
    *,
    before_options: Mapping[str, Any] | None = None,
    after_options: Mapping[str, Any] | None = None,
    poi: str | None = None,
    **options: Unpack[FitKeywords],
) -> Comparison:
    """Fit two models and set their 95% CL limits, if the POI is a signal strength.

    - `after`: the second model, if it is not the first again.
    - `before_options`, `after_options`: options of the fit for that side, which replace the shared.
    - `poi`: the parameter to limit, if it is not the measurement's POI.
    - `data`, `asimov`, `asimov_in`, `inject`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    before = as_model(before)
    after = before if after is None else as_model(after)
    first, second = (with_own(options, each) for each in (before_options, after_options))
    fits, limits, failures = (fit(before, **first), fit(after, **second)), None, []
    try:
        if is_signal_strength(before, poi) and is_signal_strength(after, poi):
            limits = limit(before, poi=poi, **first), limit(after, poi=poi, **second)
    except HistlikeError as error:
        failures.append(CodedWarning(f"The limits are not compared. {error}", "no-limit"))
    parts = (*fits, *(limits or ()))

    factors = [n for n, each in before.parameters.by_name.items() if each.types == ("normfactor",)]
    names = [
        name
        for name in dict.fromkeys([*fits[0].pois, *factors])
        if all(name in each.labels and name not in each.fixed for each in fits)
    ]
    return Comparison(
        names=tuple(names),
        fits=fits,
        limits=limits,
        pseudo_data=fits[0].pseudo_data if fits[0].pseudo_data == fits[1].pseudo_data else None,
        minimizer=minimizer_of(part.minimizer for part in parts),
        warnings=tuple(dict.fromkeys([*(w for part in parts for w in part.warnings), *failures])),
    )


def with_own(shared: FitKeywords, own: Mapping[str, Any] | None) -> Any:
    """Return the options of one fit. An iterator is read here, as several verbs get it."""
    return {
        **shared,
        **{k: list(v) if isinstance(v, Iterator) else v for k, v in (own or {}).items()},
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitsComparison(FittedResult, Indexed):
    """The pulls of several fits. `result[name]` gives a parameter in each fit that has it free."""

    fits: Mapping[str, PullsResult]

    def __getitem__(self, name: str) -> dict[str, Pull]:
        return look_up(self.parameters, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    @cached_property
    def parameters(self) -> dict[str, dict[str, Pull]]:
        """Each parameter's entry by fit. The one with the largest pull in any fit is first."""
        found: dict[str, dict[str, Pull]] = {}
        for label, result in self.fits.items():
            for entry in (*result.pulls, *result.factors):
                found.setdefault(entry.name, {})[label] = entry
        largest = {n: max(abs(each.pull or 0) for each in by.values()) for n, by in found.items()}
        return {name: found[name] for name in sorted(found, key=lambda name: -largest[name])}

    def _fields(self) -> dict[str, Any]:
        return {"fits": {label: result.to_json() for label, result in self.fits.items()}}


@checked
def compare_fits(
    fits: Mapping[str, PullsResult | Model | Workspace], **options: Unpack[FitKeywords]
) -> FitsComparison:
    """Put several fits in one table, and on one plot of pulls.

    - `fits`: by its label, each result of `pulls`, or a model that is to be fitted.
    - `data`, `asimov`, `asimov_in`, `inject`, `channels`, `fixed`, `optimizer`: for those models.
    """
    if not fits:
        raise HistlikeError("There is no fit to compare. Give each by its label.")
    if options and all(isinstance(each, PullsResult) for each in fits.values()):
        raise HistlikeError(
            "These fits are made, so options cannot change them. Give `pulls` those."
        )
    results = {
        label: each if isinstance(each, PullsResult) else pulls(each, **options)
        for label, each in fits.items()
    }
    labelled = ((label, coded(w)) for label, each in results.items() for w in each.warnings)
    presentations = [each.presentation for each in results.values()]
    names = {n: text for each in reversed(presentations) for n, text in each.parameters.items()}
    return FitsComparison(
        fits=results,
        warnings=tuple(CodedWarning(f"{label}: {w}", w.code, w.names) for label, w in labelled),
        minimizer=minimizer_of(each.minimizer for each in results.values()),
        presentation=replace(presentations[0], parameters=names),
    )
