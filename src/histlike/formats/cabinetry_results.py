"""Our results in cabinetry's containers, for its plots and tables."""

from typing import Any

import numpy as np

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, require
from histlike._util.result import Result
from histlike.infer.hypotest.limit import CLsScanResult
from histlike.infer.hypotest.significance import SignificanceResult
from histlike.infer.measure.fit import FitResult
from histlike.infer.measure.impacts import ImpactsResult
from histlike.infer.measure.scan import ScanResult


@checked
def to_cabinetry(result: Result, fit: FitResult | None = None) -> Any:
    """Return the result of `fit`, `impacts`, `scan`, `cls_scan` or `significance` as cabinetry's.

    cabinetry's ranking and scan show fitted values too, so those two also need the `fit`.
    Parameters are named and ordered as in `to_pyhf`, which leaves validation regions out.
    """
    containers = require("cabinetry.fit.results_containers", "cabinetry")
    match result:
        case FitResult():
            return containers.FitResults(**_fit(result))
        case ImpactsResult():
            return containers.RankingResults(**_ranking(result, _needed(fit, "ranking")))
        case ScanResult(parameter=name):
            curves: Any = result.observed or result.expected
            width = _needed(fit, "scan").uncertainty(name)
            return containers.ScanResults(name, curves.best, width, result.values, curves.total)
        case CLsScanResult():
            return containers.LimitResults(**_limit(result))
        case SignificanceResult():
            observed = _or_nan(result.p0), _or_nan(result.observed)
            return containers.SignificanceResults(*observed, result.p0_expected, result.expected)
    raise HistlikeError(
        f"cabinetry has nothing like a {type(result).__name__}. Give the result of fit, impacts, "
        "scan, significance or, for a limit, cls_scan."
    )


def _fit(result: FitResult) -> dict[str, Any]:
    parameters, kept = result.parameters.without_validation()
    free = result.uncertainties[kept] > 0
    return {
        "bestfit": result.values[kept],
        "uncertainty": result.uncertainties[kept],
        "labels": list(parameters.labels),
        "corr_mat": result.correlation[np.ix_(kept, kept)] * np.outer(free, free),
        "best_twice_nll": result.twice_nll,
    }


def _ranking(result: ImpactsResult, fit: FitResult) -> dict[str, Any]:
    parameters, kept = fit.parameters.without_validation()
    labels = {fit.labels[index]: new for index, new in zip(kept, parameters.labels, strict=True)}
    impacts = [each for each in result.impacts if each.name in labels]
    positions = [fit.parameters.index(each.name) for each in impacts]
    return {
        key: np.array([getattr(each, key) or 0.0 for each in impacts])
        for key in ("prefit_up", "prefit_down", "postfit_up", "postfit_down")
    } | {
        "bestfit": fit.values[positions],
        "uncertainty": fit.uncertainties[positions],
        "labels": [labels[each.name] for each in impacts],
    }


def _limit(result: CLsScanResult) -> dict[str, Any]:
    limit, blind = result.limit, np.full(len(result.mu), np.nan)
    return {
        "observed_limit": _or_nan(limit.observed),
        "expected_limit": np.array(limit.expected),
        "observed_CLs": blind if result.observed is None else result.observed,
        "expected_CLs": result.expected.T,
        "poi_values": result.mu,
        "confidence_level": limit.cl,
    }


def _needed(fit: FitResult | None, what: str) -> FitResult:
    if fit is None:
        raise HistlikeError(f"cabinetry's {what} shows fitted values. Pass hl.fit(model) as well.")
    return fit


def _or_nan(value: float | None) -> float:
    return np.nan if value is None else value
