"""Where the points of a grid lie: on a line, or in a plane."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.searches.quantities import quantity
from histlike.searches.signals import Placed


class Placement(NamedTuple):
    axes: tuple[str, ...]  # one or two
    coordinates: Floats  # [point, axis]
    warnings: tuple[str, ...]


def place(
    points: Sequence[Placed], labels: Sequence[str], x: str | None, y: str | None
) -> Placement:
    """Lay points out along `x` and `y`. An axis left out is the first label that is needed."""
    columns = {label: [point.values[i] for point in points] for i, label in enumerate(labels)}
    varying = [label for label, column in columns.items() if len(set(column)) > 1]
    given = tuple(axis for axis in (x, y) if axis is not None)
    table = {axis: _coordinate(points, labels, axis) for axis in given}
    words = [label for label in varying if all(isinstance(v, str) for v in columns[label])]
    table |= {label: _coordinate(points, labels, label) for label in varying if label not in words}

    def rank(axes: Sequence[str]) -> int:
        return _rank([table[axis] for axis in axes])

    dimension = rank(list(table))
    if dimension == 0:
        raise HistlikeError("A plot needs points at different values, such as several masses.")
    axes, warnings = given, []
    if len(given) < 2 and (dimension > 2 or words):
        raise HistlikeError(
            f"The points vary in {listing(varying)}, and lie in no one plane. Choose one with "
            f"conditions, such as --where {varying[-1]}={columns[varying[-1]][0]}."
        )
    if dimension > 2 or words:
        warnings.append(f"The points vary in more than {x} and {y}, and the plane mixes them.")
    if len(given) < dimension and len(given) < 2:
        choices = combinations(table, dimension - len(given))
        completed = ((*more, *given) if y else (*given, *more) for more in choices)
        axes = next((choice for choice in completed if rank(choice) == dimension), given)
    if rank(axes) < len(axes):
        raise HistlikeError(f"The points do not spread out in {listing(axes)}. Choose other axes.")
    coordinates = np.column_stack([table[axis] for axis in axes])
    _check_distinct(points, axes, coordinates)
    return Placement(axes, coordinates, tuple(warnings))


def _coordinate(points: Sequence[Placed], labels: Sequence[str], axis: str) -> Floats:
    of = quantity(axis, labels)
    if lacking := [point.name for point in points if not isinstance(of(point.values), int | float)]:
        raise HistlikeError(
            f"{listing(lacking)} cannot be placed, for want of a number as {axis}. "
            "Choose other axes, or leave such points out with --where."
        )
    return np.array([of(point.values) for point in points], dtype=float)


def _rank(columns: Sequence[Floats]) -> int:
    scaled = [(column - column.mean()) / np.ptp(column) for column in columns if np.ptp(column)]
    return int(np.linalg.matrix_rank(np.array(scaled), rtol=1e-6)) if scaled else 0


def _check_distinct(points: Sequence[Placed], axes: Sequence[str], coordinates: Floats) -> None:
    first: dict[tuple[float, ...], str] = {}
    for point, position in zip(points, coordinates.tolist(), strict=True):
        if (other := first.setdefault(tuple(position), point.name)) != point.name:
            raise HistlikeError(
                f"{other!r} and {point.name!r} have the same {' and '.join(axes)}. "
                "Choose between them with --where or --region."
            )
