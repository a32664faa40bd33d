"""Our results in cabinetry's containers, for its plots and tables."""

from functools import singledispatch
from typing import Any

import numpy as np

from histlike._util.errors import HistlikeError
from histlike._util.extras import require
from histlike._util.result import Result
from histlike.infer.hypotest.significance import SignificanceResult
from histlike.infer.measure.fit import FitResult
from histlike.infer.measure.impacts import ImpactsResult
from histlike.infer.measure.scan import CLsScanResult, ScanResult


def to_cabinetry(result: Result, fit: FitResult | None = None) -> Any:
    """Return the result of `fit`, `impacts`, `scan`, `cls_scan` or `significance` as cabinetry's.

    cabinetry's ranking and scan show fitted values too, so those two also need the `fit`.
    """
    return _converted(result, fit, require("cabinetry.fit.results_containers", "cabinetry"))


@singledispatch
def _converted(result: Result, fit: FitResult | None, containers: Any) -> Any:
    raise HistlikeError(
        f"cabinetry has nothing like a {type(result).__name__}. Give the result of fit, impacts, "
        "scan, significance or, for a limit, cls_scan."
    )


@_converted.register
def _fit(result: FitResult, fit: FitResult | None, containers: Any) -> Any:
    free = result.uncertainties > 0
    return containers.FitResults(
        bestfit=result.values.copy(),
        uncertainty=result.uncertainties.copy(),
        labels=list(result.labels),
        corr_mat=result.correlation * np.outer(free, free),
        best_twice_nll=result.twice_nll,
    )


@_converted.register
def _ranking(result: ImpactsResult, fit: FitResult | None, containers: Any) -> Any:
    fit, labels = _needed(fit, "ranking"), [each.name for each in result.impacts]
    shifts = {
        key: np.array([getattr(each, key) or 0.0 for each in result.impacts])
        for key in ("prefit_up", "prefit_down", "postfit_up", "postfit_down")
    }
    positions = [fit.parameters.index(label) for label in labels]
    return containers.RankingResults(
        fit.values[positions], fit.uncertainties[positions], labels, **shifts
    )


@_converted.register
def _scan(result: ScanResult, fit: FitResult | None, containers: Any) -> Any:
    curves, name = result.observed or result.expected, result.parameter
    width = _needed(fit, "scan").uncertainty(name)
    return containers.ScanResults(name, curves.best, width, result.values, curves.total)


@_converted.register
def _limit(result: CLsScanResult, fit: FitResult | None, containers: Any) -> Any:
    limit, blind = result.limit, np.full(len(result.mu), np.nan)
    return containers.LimitResults(
        observed_limit=_or_nan(limit.observed),
        expected_limit=np.array(limit.expected),
        observed_CLs=blind if result.observed is None else result.observed,
        expected_CLs=result.expected.T,
        poi_values=result.mu,
        confidence_level=limit.cl,
    )


@_converted.register
def _significance(result: SignificanceResult, fit: FitResult | None, containers: Any) -> Any:
    observed = _or_nan(result.p0), _or_nan(result.observed)
    return containers.SignificanceResults(*observed, result.p0_expected, result.expected)


def _needed(fit: FitResult | None, what: str) -> FitResult:
    if fit is None:
        raise HistlikeError(f"cabinetry's {what} shows fitted values. Pass hl.fit(model) as well.")
    return fit


def _or_nan(value: float | None) -> float:
    return np.nan if value is None else value
