"""Tables of statistical results. Importing a module registers its tables."""

from histlike.present.tables.infer import (
    bayes,
    comparison,
    exact,
    hypotheses,
    parameters,
    profiles,
    report,
    yields,
)

__all__ = [
    "bayes",
    "comparison",
    "exact",
    "hypotheses",
    "parameters",
    "profiles",
    "report",
    "yields",
]
