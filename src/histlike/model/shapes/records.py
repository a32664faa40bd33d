"""The shapes of a channel, flattened to distinct densities and the terms that scale them."""

from typing import NamedTuple

from histlike._util.arrays import Floats
from histlike.workspace.formula import Formula


class Form(NamedTuple):
    """All that a density's program depends on. The values of its arguments are not part of that."""

    type: str
    keys: tuple[str, ...]  # of the arguments; those of a formula are its names
    varied: tuple[int, ...]
    low: float
    high: float
    formula: Formula | None
    observable: str


class Leaf(NamedTuple):
    """A density. Variables are given by name."""

    form: Form
    arguments: tuple[float | str, ...]
    switch: tuple[str, ...]
    choice: int
    needs_guard: bool


class Term(NamedTuple):
    sample: int  # in its channel
    density: int
    scale: float
    fraction: str | None


class ChannelShapes(NamedTuple):
    """The shapes of one channel."""

    edges: Floats
    leaves: list[Leaf]
    terms: list[Term]

    @property
    def arguments(self) -> list[str]:
        """The variables that the densities read."""
        given = (each for leaf in self.leaves for each in (*leaf.arguments, *leaf.switch))
        return list(dict.fromkeys(each for each in given if isinstance(each, str)))

    @property
    def variables(self) -> list[str]:
        fractions = (term.fraction for term in self.terms if term.fraction)
        return list(dict.fromkeys([*self.arguments, *fractions]))


class Hidden(NamedTuple):
    """What the `EventTerm` of a hidden channel is made of."""

    spectrum: ChannelShapes
    channel: int
    first_set: int
    is_guard: bool
