"""How ROOT spells names, formulas and interpolation codes."""

import re
from collections.abc import Callable

from histlike.workspace.formula import FUNCTIONS, OPERATORS, Formula, spelled

UNBOUNDED = 1e30  # RooFit's old infinity, which JSON can hold
FLAT = 100.0  # the width of the Gaussian with which HistFactory stands in for no constraint

# ROOT's numbers, and the (type, in, out) of HS3 0.3, for each code that we have.
CODES: dict[str, dict[str, tuple[object, ...]]] = {
    "normsys": {
        "code4": (4, 5, ("mult", "poly6", "exp")),
        "code1": (1, ("mult", "exp", None), ("mult", "exp", "exp")),
    },
    "histosys": {
        "code4p": (4, ("add", "poly6", "poly1")),
        "code0": (0, ("add", "poly1", None), ("add", "poly1", "poly1")),
    },
}

_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<pi>TMath::Pi\(\s*\))"
    r"|(?:TMath::|std::)?(?P<function>[A-Za-z_]\w*)(?=\s*\()|(?P<name>[A-Za-z_]\w*)|\^"
)
_SYNONYMS = {"power": "pow", "fabs": "abs"}


def from_tformula(text: str, rename: Callable[[str], str]) -> str:
    """Return one of ROOT's formulas in our notation.

    >>> from_tformula("TMath::Sqrt(lambda)*k^2 + 1e-3", str)
    "sqrt('lambda')*k**2 + 1e-3"
    """

    def translated(match: re.Match[str]) -> str:
        if function := match["function"]:
            known = _SYNONYMS.get(function.lower(), function.lower())
            return known if known in (*FUNCTIONS, "pow") else function
        if match["name"]:
            return spelled(rename(match["name"]))
        return match["number"] or ("pi" if match["pi"] else "**")

    return _TOKEN.sub(translated, text)


def to_tformula(formula: Formula, rename: Callable[[str], str]) -> str:
    """Return a formula for ROOT, with brackets and decimal points that leave C++ no choice.

    >>> from histlike.workspace.formula import parse
    >>> to_tformula(parse("1/2 * k**2"), str)
    '((1.0/2.0)*pow(k,2.0))'
    """
    stack: list[str] = []
    for operation, number, name, _ in formula.nodes:
        if operation == "**":
            stack[-2:] = [f"pow({stack[-2]},{stack[-1]})"]
        elif operation in OPERATORS:
            stack[-2:] = [f"({stack[-2]}{operation}{stack[-1]})"]
        elif operation in FUNCTIONS:
            stack[-1] = f"{operation}({stack[-1]})"
        else:
            stack.append(rename(name) if operation == "name" else repr(number))
    return stack[0]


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
    ('W_jets', 'W_jets_2', 'W_jets', '_4top')
    """

    def __init__(self) -> None:
        self._safe: dict[str, str] = {}
        self._original: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        if name not in self._safe:
            plain = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])|^$", "_", name)
            self._safe[name] = unused(plain, self._original.__contains__)
            self._original[self._safe[name]] = name
        return self._safe[name]

    @property
    def changed(self) -> dict[str, str]:
        """The original of each name that had to change."""
        return {safe: name for safe, name in self._original.items() if safe != name}
