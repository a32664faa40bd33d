"""The engine's parts for the shapes of a channel."""

import numpy as np

from histlike.engine.shapes.bins import ShapeBins
from histlike.engine.shapes.density import Density
from histlike.engine.shapes.unbinned import EventTerm
from histlike.engine.structs import Index, index
from histlike.model.shapes.library import program_of
from histlike.model.shapes.records import ChannelShapes, Hidden, Leaf
from histlike.model.tables import starts


def shape_bins(spectrum: ChannelShapes, first_sample: int, inputs: Index) -> ShapeBins:
    variables, terms = spectrum.variables, spectrum.terms
    samples, counts = np.unique([term.sample for term in terms], return_counts=True)
    return ShapeBins(
        edges=spectrum.edges,
        densities=tuple(_density(leaf, variables) for leaf in spectrum.leaves),
        input=inputs,
        sample=index(first_sample + samples),
        term_start=index(starts(counts)),
        density=index([term.density for term in terms]),
        scale=np.array([term.scale for term in terms]),
        fraction=index([1 + variables.index(t.fraction) if t.fraction else 0 for t in terms]),
    )


def event_term(hidden: Hidden, bins: range, first_row: int, samples: range) -> EventTerm:
    """Return the term for some bins of the data, whose variables are some of a block's samples."""
    spectrum, _, first_set, is_guard = hidden
    variables = [*[""] * len(spectrum.leaves), *spectrum.arguments]
    return EventTerm(
        edges=spectrum.edges,
        densities=tuple(_density(each, variables, is_guard) for each in spectrum.leaves),
        first_bin=bins.start,
        n_bins=len(bins),
        first_set=first_set,
        is_guard=is_guard,
        first_row=first_row,
        first_sample=samples.start,
        stop_sample=samples.stop,
        n_variables=len(variables),
    )


def _density(leaf: Leaf, variables: list[str], is_guard: bool = False) -> Density:
    # A Bernstein polynomial needs no guard within its bounds, but may be held beyond them.
    is_unguarded = leaf.form.type == "bernstein" and not leaf.needs_guard
    return Density(
        program=program_of(leaf.form),
        arguments=np.array([np.nan if isinstance(a, str) else a for a in leaf.arguments]),
        variable=index([variables.index(a) for a in leaf.arguments if isinstance(a, str)]),
        switch=index([variables.index(name) for name in leaf.switch]),
        choice=leaf.choice,
        is_signed=is_guard or is_unguarded,
        has_margin=is_guard and leaf.form.type != "formula",  # whose tails may be near 0 anyway
    )
