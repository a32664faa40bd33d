"""Tables of statistical results. Importing a module registers its tables."""

from histlike.present.tables.infer import (
    check,
    comparison,
    hypotheses,
    parameters,
    profiles,
    report,
    yields,
)

__all__ = ["check", "comparison", "hypotheses", "parameters", "profiles", "report", "yields"]
