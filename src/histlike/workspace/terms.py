"""A sample's `terms`: templates that are added to its yields, each times a formula.

The key of a term is its formula. If that is more than a name, the model has a formula of that name.
"""

from collections.abc import Iterator
from contextlib import suppress

from histlike._util.values import Json, member, named
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.parameters import split_label

# The Gaussian channel whose terms are the penalty of a regularised unfolding.
REGULARISATION = "regularisation"


def term_name(formula: Formula) -> str:
    """Return the name of the parameter or formula that a term reads.

    >>> [term_name(parse(text)) for text in ("'c-1'", "a * b", "bins[0]")]
    ['c-1', 'a * b', '(bins[0])']
    """
    if formula.nodes[-1].operation != "name":
        return formula.text
    name = formula.names[0]
    return name if split_label(name)[1] is None else f"({formula.text})"


def terms_of(sample: Json) -> Iterator[tuple[str, Formula]]:
    """Yield the key and the formula of each term of a sample, without any that cannot be parsed."""
    terms = member(sample, "terms")
    for key in terms if type(terms) is dict else ():
        with suppress(FormulaError):
            yield key, parse(str(key))


def term_inputs(document: Json) -> dict[str, None]:
    """Return the names that the terms of a document use."""
    return dict.fromkeys(
        split_label(name)[0]
        for _, _, channel in named(document, "channels")
        for _, _, sample in named(channel, "samples")
        for _, formula in terms_of(sample)
        for name in formula.names
    )
