"""Following parameters that an edit renames, splits or merges, in formulas and in the side file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from histlike._util.values import Json
from histlike.workspace.edit.common import formulas_of, samples_of, with_names
from histlike.workspace.edit.shapes import with_renamed_shapes
from histlike.workspace.edit.terms import with_renamed_terms
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import MathLabel, Presentation
from histlike.workspace.shapes import shape_of, shapes_in
from histlike.workspace.terms import terms_of

# For every name and label such as "stat[2]" before an edit, those that stand for it afterwards.
Successors = Mapping[str, Sequence[str]]


def read_in_samples(document: Json) -> set[str]:
    """Return the names and labels that terms and shapes read."""
    terms = (formula for _, sample in samples_of(document) for _, formula in terms_of(sample))
    shapes = (shape_of(s["shape"], c["observable"]["name"]) for c, s in shapes_in(document))
    return {name for each in terms for name in each.names} | {n for s in shapes for n in s.names}


def read_in_measurements(document: Json) -> set[str]:
    """Return the names and labels that the formulas of the measurements give or read."""
    return {
        each
        for measurement in document["measurements"]
        for name, formula in formulas_of(measurement).items()
        for each in (name, *formula.names)
    }


def with_new_names(document: Json, new_name: Callable[[str], str]) -> Json:
    """Return the document with other names or labels in all its formulas, terms and shapes."""
    result = with_renamed_shapes(with_renamed_terms(document, new_name), new_name)
    if "measurements" not in result:
        return result
    return result | {"measurements": [with_names(m, new_name) for m in result["measurements"]]}


def with_pois(measurement: Json, before: Sequence[str], after: Sequence[str]) -> Json:
    """Return a measurement whose POIs were `before` with others, if they differ."""
    if list(before) == list(after):
        return measurement
    return measurement | {"config": measurement["config"] | {"poi": " ".join(after)}}


def regrouped(presentation: Presentation, successors: Successors) -> Presentation:
    """Return a side file whose groups hold the successors of their members."""
    new = dict.fromkeys(name for names in successors.values() for name in names)

    def group(patterns: tuple[str, ...]) -> tuple[str, ...]:
        members = dict.fromkeys(
            n for old in matching(patterns, successors) for n in successors[old]
        )
        kept = [p for p in patterns if matching([p], new) or not matching([p], successors)]
        selected = set(matching(kept, new))
        # Patterns that would now select other parameters give way to the members' names.
        if not selected <= members.keys():
            return tuple(members)
        return (*kept, *(name for name in members if name not in selected))

    groups = {name: group(patterns) for name, patterns in presentation.groups.items()}
    return replace(presentation, groups={name: each for name, each in groups.items() if each})


def qualified(label: str, words: str) -> str:
    """Return a parameter's label with some words in brackets after it."""
    if isinstance(label, MathLabel):
        return MathLabel(f"{label} ({words})", f"{label.math} ({words.replace('$', '')})")
    return f"{label} ({words})"
