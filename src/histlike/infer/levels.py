"""Confidence levels."""

import math

from histlike._util.errors import HistlikeError

ONE_SIGMA = math.erf(math.sqrt(0.5))
LEVELS = (ONE_SIGMA, 0.95)  # of contours


def check_confidence_level(cl: float) -> None:
    if not 0 < 1 - cl < 1:
        raise HistlikeError(f"The confidence level is {cl}. Give a fraction, such as 0.95.")
