"""A forbidden region of a plane of masses, from an inequality such as "m1 < m2 + 125"."""

import re
from collections.abc import Sequence

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.searches.signals import NamedPoint

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def half_plane(
    condition: str, labels: Sequence[str], points: Sequence[NamedPoint], coordinates: Floats
) -> Floats:
    """Return a, b and c such that the condition holds where a·x + b·y + c is positive.

    The condition may name labels that are not the axes, if the axes determine them.
    """
    heights = np.zeros(len(points))
    for label, factor in _terms(condition, labels):
        values = [1 if label is None else point.values[labels.index(label)] for point in points]
        if not all(isinstance(value, int | float) for value in values):
            raise HistlikeError(
                f"{label} is no number at some points. Leave it out of {condition!r}."
            )
        heights += factor * np.array(values)
    sizes = np.append(np.abs(coordinates).max(axis=0), 1)
    design = np.column_stack([coordinates, np.ones(len(points))]) / sizes
    solution = np.linalg.lstsq(design, heights)[0]
    if not np.ptp(heights) > 0 or np.abs(design @ solution - heights).max() > 1e-6 * np.ptp(
        heights
    ):
        raise HistlikeError(
            f"{condition!r} is no straight line across this plane. Write it in terms of the axes."
        )
    return np.asarray(solution / sizes)


def _terms(condition: str, labels: Sequence[str]) -> list[tuple[str | None, float]]:
    """Return the terms of the greater side less the smaller. A constant has the label None."""
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    term = re.compile(
        rf"\s*([-+])\s*(?:(?:({_NUMBER})\s*\*?\s*)?({names})(?:\s*/\s*({_NUMBER}))?|({_NUMBER}))\s*"
    )
    parts = re.split("([<>])=?", condition.replace("−", "-"))
    sides = [side if side.lstrip().startswith(("-", "+")) else f"+{side}" for side in parts[::2]]
    found = [term.findall(side) for side in sides]
    by_zero = any(float(each[3] or 1) == 0 for terms in found for each in terms)
    if len(sides) != 2 or by_zero or any(term.sub("", side) for side in sides):
        raise HistlikeError(
            f"Cannot read the forbidden region {condition!r}. Give an inequality between sums of "
            f"numbers and the labels {listing(labels)}, such as '{labels[0]} < {labels[-1]} + 125'."
        )
    return [
        (label or None, side * float(sign + (factor or constant or "1")) / float(divisor or 1))
        for side, terms in zip((1, -1) if parts[1] == ">" else (-1, 1), found, strict=True)
        for sign, factor, label, divisor, constant in terms
    ]
