"""Tables of statistical results. Importing a module registers its tables."""

from histlike.present.tables.infer import (
    comparison,
    hypotheses,
    parameters,
    profiles,
    report,
    yields,
)

__all__ = ["comparison", "hypotheses", "parameters", "pois", "profiles", "report", "yields"]
