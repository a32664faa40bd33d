"""What a change to a model, such as pruning, does to its results."""

from dataclasses import dataclass
from typing import Any, Unpack

from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike.infer.hypotest.limit import LimitResult, limit
from histlike.infer.measure.fit import FitResult, fit
from histlike.infer.problem import Options, normalize_options
from histlike.infer.signal_strength import is_signal_strength
from histlike.model.model import Model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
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
            }

        return {"before": side(0), "after": side(1)}


def compare(before: Model, after: Model, **options: Unpack[Options]) -> Comparison:
    """Fit two models and set their 95% CL limits, if the POI is a signal strength."""
    options = normalize_options(options)
    fits = fit(before, **options), fit(after, **options)
    limits, warnings = None, [warning for each in fits for warning in each.warnings]
    try:
        if is_signal_strength(before) and is_signal_strength(after):
            limits = limit(before, **options), limit(after, **options)
            warnings += [warning for each in limits for warning in each.warnings]
    except HistlikeError as error:
        warnings.append(f"The limits are not compared. {error}")

    factors = [n for n, each in before.parameters.by_name.items() if each.types == ("normfactor",)]
    names = [
        name
        for name in dict.fromkeys([*fits[0].pois, *factors])
        if all(name in each.labels and name not in each.fixed for each in fits)
    ]
    return Comparison(
        names=tuple(names), fits=fits, limits=limits, warnings=tuple(dict.fromkeys(warnings))
    )
