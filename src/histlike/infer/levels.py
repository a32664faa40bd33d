"""Confidence levels."""

import math

ONE_SIGMA = math.erf(math.sqrt(0.5))
LEVELS = (ONE_SIGMA, 0.95)  # of contours
