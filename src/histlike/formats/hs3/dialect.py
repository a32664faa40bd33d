"""How ROOT spells names, open ranges and interpolation codes."""

import re
from collections.abc import Callable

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


def unused(name: str, taken: Callable[[str], bool]) -> str:
    """Return the name, with a number after it if it is taken."""
    candidate, number = name, 1
    while taken(candidate):
        number += 1
        candidate = f"{name}_{number}"
    return candidate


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
        """Return an identifier that does not clash: the name's usual one, if that will do."""
        if name in self._safe and not clashes(self._safe[name]):
            return self._safe[name]
        # ROOT's formulas can hold no name that begins with a digit or an underscore.
        plain = re.sub(r"^(?![A-Za-z])", "n", re.sub(r"[^A-Za-z0-9_]", "_", name))
        safe = unused(plain, lambda each: each in self._original or clashes(each))
        self._original[safe] = name
        self._safe.setdefault(name, safe)
        return safe

    @property
    def changed(self) -> dict[str, str]:
        """The original of each name that had to change."""
        return {safe: name for safe, name in self._original.items() if safe != name}
