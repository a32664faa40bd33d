"""Tables of statistical results. Importing a module registers its tables."""

from histlike.present.tables.infer import hypotheses, parameters, profiles, yields

__all__ = ["hypotheses", "parameters", "profiles", "yields"]
