"""What renaming and pruning do to the terms of samples."""

from collections.abc import Callable, Collection

from histlike._util.values import Json
from histlike.workspace.formula import Formula
from histlike.workspace.parameters import split_label
from histlike.workspace.terms import terms_of


def with_renamed_terms(document: Json, new_name: Callable[[str], str]) -> Json:
    """Return the document with other names, or labels, in the formulas of its terms."""
    return _with_keys(document, lambda formula: formula.renamed(new_name))


def without_terms_of(document: Json, names: Collection[str]) -> Json:
    """Return the document without the terms that use one of these parameters or labels."""

    def key(formula: Formula) -> str | None:
        used = any(n in names or split_label(n)[0] in names for n in formula.names)
        return None if used else formula.text

    return _with_keys(document, key)


def _with_keys(document: Json, new_key: Callable[[Formula], str | None]) -> Json:
    """Give each term the key that a function returns for it, or drop it if that is None."""

    def changed(sample: Json) -> Json:
        pairs = [(key, formula.text, new_key(formula)) for key, formula in terms_of(sample)]
        if all(old == new for _, old, new in pairs):
            return sample  # A sample that keeps its identity is not checked again.
        terms = {new: sample["terms"][key] for key, _, new in pairs if new is not None}
        return {k: v for k, v in (sample | {"terms": terms}).items() if k != "terms" or terms}

    channels = [
        each | {"samples": [changed(sample) for sample in each["samples"]]}
        for each in document["channels"]
    ]
    return document | {"channels": channels}
