"""ROOT's conventions: names, open ranges, interpolation codes, and clipping samples at 0."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.values import unused_name
from histlike.workspace.parameters import Measurement
from histlike.workspace.structure import Sample

UNBOUNDED = 1e30  # RooFit's old infinity, which JSON can hold
# HS3 asks for both ends of a range, and Minuit loses its precision between ends as far as
# `UNBOUNDED`. So this stands for an open end in the files that histlike writes.
OPEN_END = 2.0**20
FLAT = 100.0  # the width of the Gaussian with which HistFactory stands in for no constraint

# For each code that we have: ROOT's numbers, the names in HS3 0.2 and pyhs3, and the
# (type, in, out) of HS3 0.3.
CODES: dict[str, dict[str, tuple[object, ...]]] = {
    "normsys": {
        "code4": (4, 5, "code4", ("mult", "poly6", "exp")),
        "code1": (1, "code1", "log", ("mult", "exp", None), ("mult", "exp", "exp")),
    },
    "histosys": {
        "code4p": (4, "code4p", "poly6", ("add", "poly6", "poly1")),
        "code0": (0, "code0", "lin", ("add", "poly1", None), ("add", "poly1", "poly1")),
    },
}
# ROOT's key for each argument of a Crystal Ball with two tails.
DOUBLE_SIDED = {
    "alpha_left": "alpha_L",
    "n_left": "n_L",
    "alpha_right": "alpha_R",
    "n_right": "n_R",
}
PRIVATE_ENDING = "_shape"  # We call a sample's distribution SAMPLE_CHANNEL_shape.
# The shift is linear beyond |α| = 1, so only this range needs more points than its ends.
_WITHIN_ONE = np.linspace(-1, 1, 201)
_ROUNDING = 1e-12


class Identifiers:
    """Distinct names of letters, digits and _, which are all that ROOT accepts.

    >>> safe = Identifiers()
    >>> safe("W+jets"), safe("W-jets"), safe("W+jets"), safe("4top")
    ('W_jets', 'W_jets_2', 'W_jets', 'n4top')
    """

    def __init__(self) -> None:
        self._safe: dict[str, str] = {}
        self._original: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        return self.avoiding(name, lambda _: False)

    def avoiding(self, name: str, clashes: Callable[[str], bool]) -> str:
        """Return the identifier of a name, or a new one if `clashes` rejects that."""
        if name in self._safe and not clashes(self._safe[name]):
            return self._safe[name]
        # ROOT's formulas can hold no name that begins with a digit or an underscore.
        plain = re.sub(r"^(?![A-Za-z])", "n", re.sub(r"[^A-Za-z0-9_]", "_", name))
        safe = unused_name(plain, lambda each: each in self._original or clashes(each))
        self._original[safe] = name
        self._safe.setdefault(name, safe)
        return safe

    @property
    def changed(self) -> dict[str, str]:
        """The original of each name that had to change."""
        return {safe: name for safe, name in self._original.items() if safe != name}


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def can_be_negative(
    nominal: ArrayLike, hi: ArrayLike, lo: ArrayLike, ranges: ArrayLike, code: str
) -> bool:
    """Tell whether a sample is negative in some bin for some α within their ranges.

    `hi`, `lo` and `ranges` have one row for each histosys.

    >>> [can_be_negative([10], [[13]], [[7]], [[-a, a]], "code4p") for a in (3, 4)]
    [False, True]
    """
    nominal, ends = np.asarray(nominal, dtype=float), np.reshape(ranges, (-1, 2)).astype(float)
    up, down = hi - nominal, nominal - lo
    odd, even = (up + down) / 2, (up - down) / 2
    if np.all(np.abs(ends).max(axis=-1, initial=0) @ (np.abs(odd) + np.abs(even)) <= nominal):
        return False  # No shift is larger than its straight line.
    least = nominal.copy()
    for row, (lower, upper) in enumerate(ends):
        alpha = np.append(np.clip(_WITHIN_ONE, lower, upper), (lower, upper))[:, None]
        shape = np.abs(alpha)
        if code == "code4p":
            square = np.minimum(shape, 1) ** 2
            shape = np.where(shape < 1, square * (15 + square * (3 * square - 10)) / 8, shape)
        least += np.min(alpha * odd[row] + shape * even[row], axis=0)
    return bool(np.any(least < -_ROUNDING * np.abs(nominal)))


def sample_can_be_negative(sample: Sample, bins: list[int], measurement: Measurement) -> bool:
    """Tell whether some allowed values of the parameters make a sample negative in these bins."""
    p, histosys = measurement.parameters, sample.histosys
    lower, upper = (np.where(p.fixed, p.init, bound) for bound in (p.lower, p.upper))
    for factor in sample.factors:
        if factor.name in p.formulas or lower[p.components(factor.name)].min() < 0:
            return True
    ranges = [(lower[j], upper[j]) for j in map(p.index, histosys.names)]
    hi, lo = (rows.reshape(-1, len(sample.nominal))[:, bins] for rows in (histosys.hi, histosys.lo))
    return can_be_negative(sample.nominal[bins], hi, lo, ranges, measurement.histosys)
