"""A label, or the difference of two, as an axis or in a condition such as "m2-m3=130"."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from histlike._util.errors import HistlikeError, listing, suggestion

Value = float | str | None  # None where a file's name has fewer numbers than the others'
Values = tuple[Value, ...]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}


def quantity(text: str, labels: Sequence[str]) -> Callable[[Values], Value]:
    """Return the function that computes a label, or the difference of two, from a point's values.

    >>> quantity("m1 - m2", ["m1", "m2"])((300, 100))
    200
    """
    names = (
        [text] if text in labels else [name.strip() for name in re.split("[-−]", text, maxsplit=1)]
    )
    for name in names:
        if name not in labels:
            raise HistlikeError(
                f"There is no label {name!r}, only {listing(labels) or 'points without values'}."
                f"{suggestion(name, labels)}"
            )
    first, *second = map(labels.index, names)

    def difference(values: Values) -> Value:
        a, b = values[first], values[second[0]]
        return a - b if isinstance(a, int | float) and isinstance(b, int | float) else None

    return difference if second else operator.itemgetter(first)


def condition(text: str, labels: Sequence[str]) -> Callable[[Values], bool]:
    """Return the test of a point's values that a text spells.

    >>> condition("m1-m2 = 0.2", ["m1", "m2"])((0.3, 0.1))
    True
    """
    parts = re.split(f"({'|'.join(_COMPARISONS)})", text)
    if len(parts) != 3:
        raise HistlikeError(
            f"Cannot read the condition {text!r}. Give one comparison at a time, "
            "such as m2=0, m1-m2=130 or m1<=800."
        )
    of, compare, wanted = quantity(parts[0].strip(), labels), _COMPARISONS[parts[1]], parts[2]

    def holds(values: Values) -> bool:
        found = of(values)
        if found is None or isinstance(found, str):
            return found is not None and compare(found, wanted.strip())
        try:
            number = float(wanted)
        except ValueError:
            raise HistlikeError(f"{wanted!r} in the condition {text!r} is not a number.") from None
        return compare(number if math.isclose(found, number) else found, number)

    return holds
