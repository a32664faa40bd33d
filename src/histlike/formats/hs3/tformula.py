"""Between ROOT's formulas and ours. They are parsed, and never executed.

ROOT compiles a formula as C++, in which the quotient of two integers is an integer: 1/2 is 0.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from histlike._util.errors import suggestion
from histlike.workspace.formula import (
    BINARY_FUNCTIONS,
    FUNCTIONS,
    MAX_CHARACTERS,
    OPERATORS,
    Formula,
    FormulaError,
)

_CONSTANTS = {
    "pi": "pi",
    "PI": "pi",
    "e": repr(math.e),
    "EULER": repr(math.e),
    "sqrt2": repr(math.sqrt(2)),
    "ln10": repr(math.log(10)),
}
_ARCSINE = "2*atan(({0})/(1+sqrt(1-({0})**2)))"
# Each function in our notation, by its name in lower case and its number of arguments.
_CALLS = {
    **{(name, 1): f"{name}({{0}})" for name in FUNCTIONS},
    **{(name, 2): f"{name}({{0}},{{1}})" for name in BINARY_FUNCTIONS},
    ("pi", 0): _CONSTANTS["pi"],
    ("e", 0): _CONSTANTS["e"],
    ("power", 2): "pow({0},{1})",
    ("fabs", 1): "abs({0})",
    ("sq", 1): "pow({0},2)",
    ("log10", 1): "(log({0})/log(10))",
    ("log2", 1): "(log({0})/log(2))",
    ("sinh", 1): "((exp({0})-exp(-({0})))/2)",
    ("cosh", 1): "((exp({0})+exp(-({0})))/2)",
    ("asin", 1): f"({_ARCSINE})",
    ("acos", 1): f"(pi/2-{_ARCSINE})",
    ("asinh", 1): "log(({0})+sqrt(({0})**2+1))",
    ("acosh", 1): "log(({0})+sqrt(({0})**2-1))",
    ("atanh", 1): "(log((1+({0}))/(1-({0})))/2)",
    ("erfc", 1): "(1-erf({0}))",
    ("gaus", 3): "exp(-((({0})-({1}))/({2}))**2/2)",
    ("breitwigner", 3): "(({2})/(2*pi)/((({0})-({1}))**2+({2})**2/4))",
}
# What C++ keeps in integers, if its operands are.
_INTEGRAL: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "abs": abs,
    "min": min,
    "max": max,
}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_POSITION = r"@\d{1,6}|x\[\d{1,6}\]"
_TOKEN = re.compile(rf"{_POSITION}|{_NUMBER}(?![\w.])|(?:\w+::)*\w+|\*\*|\S")
_MAX_DIGITS = 18  # of an integer in C++


class Translation(NamedTuple):
    text: str
    truncates: bool  # whether a division of integers drops a remainder


class _Value(NamedTuple):
    text: str
    integer: int | None = None  # if that is its type in C++


def from_tformula(
    text: str, is_variable: Callable[[str], bool], label: Callable[[str], str]
) -> Translation:
    """Return one of ROOT's formulas in our notation. `label` writes each variable.

    A variable that is given by its position, as @1 or x[1], is passed to `label` as @1.

    >>> from_tformula("TMath::Sqrt(lambda)*2k^2 + PI*(7/2)", "2k".__eq__, repr)
    Translation(text="sqrt('lambda')*'2k'**2+pi*((3))", truncates=True)
    """
    parser = _Parser(text, is_variable, label)
    try:
        value = parser.sum()
    except RecursionError:
        raise FormulaError("is nested too deeply. Split it into several functions.") from None
    parser.expect("")
    return Translation(value.text, parser.truncates)


class _Parser:
    """Recursive descent, with one method for each level of precedence."""

    def __init__(
        self, text: str, is_variable: Callable[[str], bool], label: Callable[[str], str]
    ) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]
        self.is_variable, self.label, self.truncates = is_variable, label, False

    def take(self, *wanted: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in wanted else ""

    def expect(self, token: str) -> None:
        if self.tokens[-1] != token:
            raise self.unexpected()
        self.tokens.pop()

    def unexpected(self) -> FormulaError:
        rest = "".join(reversed(self.tokens))[:20]
        return FormulaError(
            f"cannot be read at {repr(rest) if rest else 'its end'}. histlike reads numbers, "
            "names, + - * / ^, brackets and functions, but no comparisons or conditions."
        )

    def sum(self) -> _Value:
        value = self.product()
        while sign := self.take("+", "-"):
            value = self.joined(value, sign, self.product())
        return value

    def product(self) -> _Value:
        value = self.signed()
        while sign := self.take("*", "/"):
            value = self.joined(value, sign, self.signed())
        return value

    def joined(self, left: _Value, sign: str, right: _Value) -> _Value:
        text = f"{left.text}{sign}{right.text}"
        if left.integer is None or right.integer is None:
            return _Value(text)
        if sign != "/":
            return _integer(text, _INTEGRAL[sign](left.integer, right.integer))
        if right.integer == 0:
            raise FormulaError(f"divides by zero in {text[-40:]!r}. Correct it.")
        self.truncates |= left.integer % right.integer != 0
        quotient = math.trunc(left.integer / right.integer)
        return _Value(f"({quotient})", quotient)

    def signed(self) -> _Value:
        if sign := self.take("+", "-"):
            return self.joined(_Value("", 0), sign, self.signed())
        base = self.atom()
        return _Value(f"{base.text}**{self.signed().text}") if self.take("^", "**") else base

    def atom(self) -> _Value:
        if self.take("("):
            inner = self.sum()
            self.expect(")")
            return inner._replace(text=f"({inner.text})")
        if not re.match(r"\w|[.@]\d", self.tokens[-1]):
            raise self.unexpected()
        word = self.tokens.pop()
        if self.take("("):
            return self.call(word)
        if not self.is_variable(word) and re.fullmatch(_NUMBER, word):
            is_integer = word.isdecimal() and len(word) <= _MAX_DIGITS
            return _Value(word, int(word) if is_integer else None)
        if not self.is_variable(word) and word in _CONSTANTS:
            return _Value(_CONSTANTS[word])
        if re.fullmatch(_POSITION, word):
            word = f"@{int(word.strip('@x[]'))}"
        return _Value(self.label(word))

    def call(self, word: str) -> _Value:
        arguments = [] if self.tokens[-1] == ")" else [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        self.expect(")")
        name = word.removeprefix("TMath::").removeprefix("std::").lower()
        if (name, len(arguments)) not in _CALLS:
            known = sorted({each for each, _ in _CALLS})
            if name in known:
                raise FormulaError(f"gives {word} the wrong number of arguments. Correct it.")
            raise FormulaError(
                f"calls the unknown function {word!r}.{suggestion(name, known)} "
                f"histlike has {', '.join(known)}."
            )
        text = _CALLS[name, len(arguments)].format(*(each.text for each in arguments))
        if len(text) > MAX_CHARACTERS:
            raise FormulaError("is too long. Split it into several functions.")
        integers = [each.integer for each in arguments]
        if name in _INTEGRAL and None not in integers:
            return _Value(text, _INTEGRAL[name](*integers))
        return _Value(text)


def _integer(text: str, value: int) -> _Value:
    if abs(value) >= 10**_MAX_DIGITS:
        raise FormulaError(f"overflows an integer in {text[-40:]!r}. Add a decimal point.")
    return _Value(text, value)


def to_tformula(formula: Formula, rename: Callable[[str], str]) -> str:
    """Return a formula for ROOT, with brackets and decimal points that leave C++ no choice.

    >>> from histlike.workspace.formula import parse
    >>> to_tformula(parse("1/2 * max(k, 0)**2"), str)
    '((1.0/2.0)*pow(max(k,0.0),2.0))'
    """
    called = {operation: name for name, operation in BINARY_FUNCTIONS.items()}
    words = {
        *map(rename, formula.names),
        *(
            called.get(n.operation, n.operation)
            for n in formula.nodes
            if n.operation not in ("name", "number")
        ),
    }
    skipped = len(f"x[{len(formula.names)}]")

    def spaced(name: str) -> str:
        """ROOT skips the text after a name that it finds within a word, as the a in max(a, b)."""
        depth = skipped - len(name) if any(name in word for word in words - {name}) else 0
        return "(" * depth + name + ")" * depth

    stack: list[str] = []
    for operation, number, name, _ in formula.nodes:
        if operation in called:
            stack[-2:] = [f"{called[operation]}({stack[-2]},{stack[-1]})"]
        elif operation in OPERATORS:
            stack[-2:] = [f"({stack[-2]}{operation}{stack[-1]})"]
        elif operation in FUNCTIONS:
            stack[-1] = f"{operation}({stack[-1]})"
        else:
            # ROOT 6.34 takes the e of an exponent for a variable.
            digits = np.format_float_positional(number, trim="0")
            stack.append(spaced(rename(name)) if operation == "name" else digits)
    return stack[0]
