"""Validating the terms of samples, and the parameters that they add."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.values import Json, JsonPath, counted, length, member
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.parameters import split_label
from histlike.workspace.structure import NO_TERMS, Terms
from histlike.workspace.terms import term_name, terms_of
from histlike.workspace.validate.faults import Fault

NOT_WITH_TERMS = ("floor", "keep_total", "log_shifts", "shape")


def term_faults(sample: Json, n_bins: int) -> Iterator[Fault]:
    """Yield the faults of a sample's terms that the schema misses."""
    terms = member(sample, "terms")
    for key in NOT_WITH_TERMS if terms else ():
        if sample.get(key, False) is not False:
            yield Fault((key,), f"has both 'terms' and {key!r}. Make each term a sample.")
    for key, template in terms.items() if type(terms) is dict else ():
        try:
            parse(str(key))
        except FormulaError as error:
            yield Fault(("terms", key), f"has the term {key!r:.60}, whose formula {error}")
        if n_bins and length(template) not in (0, n_bins):
            yield Fault(
                ("terms", key),
                f"has {counted(len(template), 'value')} in the term {key!r:.60}, but the channel "
                f"has {counted(n_bins, 'bin')}. Give one change of the yield per bin.",
            )


def terms_record(sample: Json) -> Terms:
    """Return the terms of a valid sample."""
    if not sample.get("terms"):
        return NO_TERMS
    formulas = dict(terms_of(sample))
    keys = sorted(formulas, key=lambda key: term_name(formulas[key]))
    templates = np.array([sample["terms"][key] for key in keys], dtype=np.float64)
    return Terms(tuple(term_name(formulas[key]) for key in keys), read_only(templates))


def term_parameters(
    samples: Mapping[JsonPath, Json],
    scalars: Collection[str],
    per_bin: Collection[str],
    faults: list[Fault],
) -> dict[str, bool]:
    """Return the names that terms add to those of the modifiers, and whether each is a formula."""
    inputs: dict[str, bool] = {}
    formulas: dict[str, bool] = {}
    for path, sample in samples.items():
        for key, formula in sorted(terms_of(sample), key=lambda pair: term_name(pair[1])):
            if complaint := _complaint(formula, scalars, per_bin):
                faults.append(Fault((*path, "terms", key), f"has the term {key!r:.60}{complaint}"))
                continue
            new = (n for n in formula.names if n not in scalars and split_label(n)[1] is None)
            inputs |= dict.fromkeys(new, False)
            if (name := term_name(formula)) not in formula.names:
                formulas[name] = True
    return inputs | formulas


def _complaint(formula: Formula, scalars: Collection[str], per_bin: Collection[str]) -> str:
    for name in formula.names:
        if name in per_bin:
            return f", but {name!r} has one component per bin. Name one, such as {name}[0]."
    own = term_name(formula)
    if own not in formula.names and (own in scalars or own in per_bin):
        return f", which is also the name of a modifier. To use that, write {own!r} in quotes."
    return ""
