"""The checks of numbers that a caller hands to a model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from histlike.arrays import Floats
from histlike.errors import HistlikeError


def checked_numbers(
    value: ArrayLike, what: str, lengths: Sequence[int], observed: Floats | None = None
) -> Floats:
    """Return a checked copy. It may be NaN only where the `observed` counts are blinded."""
    try:
        numbers = np.array(value, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise HistlikeError(f"{what} must be numbers, not {value!r:.60}.") from None
    if numbers.ndim != 1 or len(numbers) not in lengths:
        wanted = " or ".join(map(str, dict.fromkeys(lengths)))
        found = "×".join(map(str, numbers.shape))
        raise HistlikeError(f"{what} needs {wanted} numbers, but has {found}.")
    faulty = ~np.isfinite(numbers)
    if observed is not None:
        faulty[: len(observed)] &= ~(np.isnan(observed) & np.isnan(numbers[: len(observed)]))
    if faulty.any():
        raise HistlikeError(f"{what} must be finite, but has {numbers[faulty][0]}.")
    return numbers
