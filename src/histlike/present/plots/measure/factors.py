"""Which free factors can share an axis. A slope, a mass and a yield each need their own."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

_BETWEEN = 0.32  # inches from one axis to the next, for the labels of its ticks

_NEAR_ONE = (0.2, 10)  # the sizes of normalisation factors
_MAX_RATIO = 4  # of the sizes on one axis
_UNLIKE = 25  # a ratio of sizes
_MAX_SPAN = 60  # of an axis, in units of its smallest uncertainty
_MAX_AXES = 12  # beyond which there is one for each power of ten

Estimates = Sequence[tuple[float, float]]  # values with their uncertainties, from one fit or more


class Group(NamedTuple):
    names: list[str]
    near_one: bool


def by_size(factors: Mapping[str, Estimates]) -> list[Group]:
    """Group the factors, and keep their order within each group. Those near 1 come first.

    >>> found = by_size({"n": [(5e3, 70)], "k": [(1.1, 0.1)], "m": [(125, 1)], "mu": [(0, 0.4)]})
    >>> [group.names for group in found]
    [['k', 'mu'], ['m'], ['n']]
    """
    sizes = {name: _size(estimates) for name, estimates in factors.items()}
    near = [name for name in factors if _is_near_one(factors[name], sizes[name])]
    rest = sorted(sizes.keys() - set(near), key=lambda name: (sizes[name], name))
    groups = list(_alike(rest, factors, sizes))
    if len(groups) > _MAX_AXES:
        groups = [
            set(g) for _, g in groupby(rest, lambda name: math.floor(math.log10(sizes[name])))
        ]
    others = [Group([name for name in factors if name in group], False) for group in groups]
    return [Group(near, True)] * bool(near) + others


def are_unlike(factors: Mapping[str, Estimates]) -> bool:
    """Tell whether the sizes differ so much that one axis would hide some uncertainties."""
    sizes = [_size(estimates) for estimates in factors.values()]
    return max(sizes) > _UNLIKE * min(sizes)


def _size(estimates: Estimates) -> float:
    return max(max(abs(x), sigma if sigma < math.inf else 0) for x, sigma in estimates) or 1


def _is_near_one(estimates: Estimates, size: float) -> bool:
    return _NEAR_ONE[0] <= size <= _NEAR_ONE[1] and all(
        x + 3 * sigma >= 0 for x, sigma in estimates
    )


def _alike(
    names: Sequence[str], factors: Mapping[str, Estimates], sizes: Mapping[str, float]
) -> Iterator[set[str]]:
    group: list[str] = []
    for name in names:
        values, sigmas = zip(*(each for n in (*group, name) for each in factors[n]), strict=True)
        is_wide = max(values) - min(values) > _MAX_SPAN * min(sigmas)
        if group and (is_wide or sizes[name] > _MAX_RATIO * sizes[group[0]]):
            yield set(group)
            group = []
        group.append(name)
    yield from [set(group)] * bool(group)


def stacked(n_rows: Iterable[int], row: float) -> tuple[list[tuple[float, float]], float]:
    """Return the top and the height of each group's axes, and the height of all, in inches."""
    places, top = [], 0.0
    for n in n_rows:
        places.append((top, height := row * (n + 0.3)))
        top += height + _BETWEEN
    return places, top - _BETWEEN
