"""Which functions make the tables and the plot of each type of result.

Results and functions are given by name, so that only the module that is needed gets imported.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from histlike._util.errors import HistlikeError
from histlike.present.table import Table

if TYPE_CHECKING:
    from histlike.present.plotting import Figure

# The name of a result's class: its function in `tables`, and its function in `plots` if any.
REGISTRY: dict[str, tuple[str, str | None]] = {
    "Validation": ("workspace.validation_tables", None),
    "Inspection": ("workspace.inspection_tables", None),
    "Diff": ("workspace.diff_tables", None),
    "ConversionResult": ("workspace.conversion_tables", None),
    "CLsResult": ("infer.cls_tables", "infer.toys_plot"),
    "LimitResult": ("infer.limit_tables", "infer.limit_plot"),
    "CLsScanResult": ("infer.cls_scan_tables", "infer.cls_scan_plot"),
    "SignificanceResult": ("infer.significance_tables", "infer.toys_plot"),
    "GofResult": ("infer.gof_tables", "infer.toys_plot"),
    "CoverageResult": ("infer.coverage_tables", None),
    "PosteriorResult": ("infer.posterior_tables", "infer.posterior_plot"),
    "CheckResult": ("infer.check_tables", None),
    "ExactIntervalResult": ("infer.exact_tables", "infer.exact_plot"),
    "FitResult": ("measure.fit_tables", None),
    "PullsResult": ("measure.pulls_tables", "measure.parameters.pulls_plot"),
    "ImpactsResult": ("measure.impacts_tables", "measure.parameters.impacts_plot"),
    "BreakdownResult": ("measure.breakdown_tables", "measure.parameters.breakdown_plot"),
    "CorrelationsResult": ("measure.correlations_tables", "measure.parameters.correlations_plot"),
    "SummaryResult": ("measure.summary_tables", "measure.estimates.summary_plot"),
    "CompatibilityResult": ("measure.compatibility_tables", None),
    "EftResult": ("recipes.eft_tables", "measure.eft.eft_plot"),
    "FisherResult": ("recipes.fisher_tables", "measure.eft.fisher_plot"),
    "UnfoldResult": ("recipes.unfold_tables", "measure.spectrum.unfold_plot"),
    "IntervalResult": ("measure.interval_tables", "infer.interval_plot"),
    "ScanResult": ("measure.scan_tables", "measure.profiles.scan_plot"),
    "ContourResult": ("measure.contour_tables", "measure.profiles.contour_plot"),
    "YieldsResult": ("yields.yields_tables", "measure.yields.yields_plot"),
    "TemplatesResult": ("measure.templates_tables", "measure.templates.templates_plot"),
    "Comparison": ("variations.comparison_tables", None),
    "FitsComparison": ("variations.fits_tables", "measure.variations.fits_plot"),
    "LeaveOneOutResult": (
        "variations.leave_one_out_tables",
        "measure.variations.leave_one_out_plot",
    ),
    "PoiByChannelResult": (
        "variations.poi_by_channel_tables",
        "measure.variations.poi_by_channel_plot",
    ),
    "GofByChannelResult": (
        "variations.gof_by_channel_tables",
        "measure.variations.gof_by_channel_plot",
    ),
    "ReportResult": ("report.report_tables", None),
    "GridResult": ("searches.grid_tables", "exclusion.grid_plot"),
    "ExclusionResult": ("searches.exclusion_tables", "exclusion.exclusion_plot"),
    "LimitCurveResult": ("searches.limit_curve_tables", "searches.limit_curve_plot"),
    "LookElsewhereResult": ("searches.look_elsewhere_tables", "searches.look_elsewhere_plot"),
    "BumpHuntResult": ("spectra.bump_hunt_tables", "spectra.bump_hunt_plot"),
    "FTestResult": ("spectra.f_test_tables", None),
    "BiasResult": ("spectra.bias_tables", "spectra.bias_plot"),
    "ModelIndependentResult": ("reinterpret.model_independent_tables", None),
    "PublishResult": ("publishing.publish_tables", None),
    "VerifyResult": ("publishing.verify_tables", None),
    "SimplifyResult": ("publishing.simplify_tables", None),
}


def table_function(result: object) -> Callable[[Any], Sequence[Table]]:
    if (name := _entry(result)[0]) is None:
        raise TypeError(f"Expected a result, as from histlike.fit, but found {result!r:.60}.")
    return _load(f"tables.{name}")


def plot_function(result: object) -> Callable[..., "Figure"]:
    if (name := _entry(result)[1]) is None:
        raise HistlikeError(
            f"There is no plot of a {type(result).__name__}. Give a result such as that of "
            "histlike.impacts, histlike.yields or histlike.scan."
        )
    return _load(f"plots.{name}")


def _entry(result: object) -> tuple[str | None, str | None]:
    names = (base.__name__ for base in type(result).__mro__)
    return next((REGISTRY[name] for name in names if name in REGISTRY), (None, None))


def _load(path: str) -> Callable[..., Any]:
    module, _, name = f"histlike.present.{path}".rpartition(".")
    function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return function
