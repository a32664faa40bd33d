"""From the templates of a systematic to the data of its normsys and histosys."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from histlike.arrays import Floats
from histlike.workspace.values import Json

Symmetry = Literal["average", "largest"]


class Effect(NamedTuple):
    """A modifier but for its name."""

    type: str
    data: Json = None


def symmetrized(
    nominal: Floats, up: Floats, down: Floats | None, how: Symmetry | None
) -> tuple[Floats, Floats]:
    """Return the two templates. One that is made here takes no yield from positive to negative.

    >>> symmetrized(np.array([10.0, 1.0]), np.array([12.0, 4.0]), None, None)
    (array([12.,  4.]), array([8., 0.]))
    """

    def floored(yields: Floats) -> Floats:
        return np.where(nominal < 0, yields, np.maximum(yields, 0))

    if down is None:
        return up, floored(2 * nominal - up)
    if how is None:
        return up, down
    shift = (up - down) / 2
    if how == "largest":
        rise, fall = up - nominal, nominal - down
        shift = np.where(np.abs(rise) >= np.abs(fall), rise, fall)
    return floored(nominal + shift), floored(nominal - shift)


def shape_effect(up: Floats, down: Floats) -> Effect:
    return Effect("histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()})


def split_effects(nominal: Floats, up: Floats, down: Floats) -> Iterator[Effect]:
    """Yield a normsys and a histosys of constant total, whose product is each template."""
    total, hi, lo = float(nominal.sum()), float(up.sum()), float(down.sum())
    if min(total, hi, lo) <= 0:  # No positive factor leads from one total to the other.
        yield shape_effect(up, down)
        return
    yield Effect("normsys", {"hi": hi / total, "lo": lo / total})
    if len(nominal) > 1:
        yield shape_effect(up * (total / hi), down * (total / lo))
