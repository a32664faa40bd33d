"""What a change to a model, such as pruning, does to its results."""

from dataclasses import dataclass
from typing import Any, Unpack

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError
from histlike._util.warnings import CodedWarning
from histlike.infer.dependence import is_signal_strength
from histlike.infer.hypotest.limit import LimitResult, limit
from histlike.infer.measure.fit import FitResult, fit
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
            }

        return {"before": side(0), "after": side(1)}


@checked
def compare(
    before: Model | Workspace,
    after: Model | Workspace,
    *,
    poi: str | None = None,
    **options: Unpack[FitKeywords],
) -> Comparison:
    """Fit two models and set their 95% CL limits, if the POI is a signal strength.

    - `poi`: the parameter to limit, if it is not the measurement's POI.
    - `data`, `asimov`, `channels`, `fixed`, `optimizer`: as for `fit`.
    """
    before, after = as_model(before), as_model(after)
    fits, limits, failures = (fit(before, **options), fit(after, **options)), None, []
    try:
        if is_signal_strength(before, poi) and is_signal_strength(after, poi):
            limits = limit(before, poi=poi, **options), limit(after, poi=poi, **options)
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
        minimizer=minimizer_of(part.minimizer for part in parts),
        warnings=tuple(dict.fromkeys([*(w for part in parts for w in part.warnings), *failures])),
    )
