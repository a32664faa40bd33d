"""Formulas in the parameters. They are parsed, and never executed."""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError, suggestion
from histlike._util.values import is_finite

MAX_CHARACTERS = 20_000

OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "**": np.power,
}
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
}
# The operators that are written as functions of two arguments.
BINARY_FUNCTIONS = {"pow": "**", "min": "min", "max": "max"}
_CALLABLE = (*BINARY_FUNCTIONS, *FUNCTIONS)
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_ALLOWED = f"Use numbers, names, + - * / **, brackets, pi, {', '.join(_CALLABLE)}."
_QUOTE = "Put a name in single quotes if it has other characters than letters, digits and _"
_SPLIT = "Give parts of it names of their own in 'expressions'."


class FormulaError(HistlikeError):
    """An invalid formula. The message continues "the formula for 'k' ..."."""


class Instruction(NamedTuple):
    """One step of a formula in postfix notation: it pushes a value or applies an operation."""

    operation: str  # "number", "name", or a key of `OPERATORS` or `FUNCTIONS`
    number: float = 0.0
    name: str = ""  # of a parameter, or of a component such as "bins[0]"
    span: tuple[int, int] = (0, 0)  # where the name is in the text, in bytes of UTF-8


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    text: str
    nodes: tuple[Instruction, ...]  # in postfix order
    names: tuple[str, ...]  # those that it uses, each once

    @property
    def meaning(self) -> tuple[tuple[str, float, str], ...]:
        """The instructions alone, which are equal for formulas that differ only in formatting."""
        return tuple(node[:3] for node in self.nodes)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Return the value for numbers or arrays; NaN where it is undefined.

        >>> float(parse("2 * k**2 - sqrt('a b')").evaluate({"k": 3.0, "a b": 4.0}))
        16.0
        """
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for operation, number, name, _ in self.nodes:
                if operation in OPERATORS:
                    stack[-2:] = [OPERATORS[operation](*stack[-2:])]
                elif operation in FUNCTIONS:
                    stack[-1] = FUNCTIONS[operation](stack[-1])
                else:
                    stack.append(values[name] if operation == "name" else number)
        return stack[0]

    def renamed(self, new_name: Callable[[str], str]) -> str:
        """Return the text with other names in it.

        >>> parse("κ * (a + κ)").renamed(lambda name: name.replace("κ", "k-t"))
        "'k-t' * (a + 'k-t')"
        """
        text = self.text.encode()
        for operation, _, name, (start, end) in reversed(self.nodes):
            if operation == "name" and new_name(name) != name:
                text = text[:start] + quote_name(new_name(name)).encode() + text[end:]
        return text.decode()

    def where(self, name: str) -> str:
        """Return the position of a name's first use, as "at column 3 (...)" for a message."""
        return _at_byte(
            self.text.encode(), next(node.span[0] for node in self.nodes if node.name == name)
        )


def inputs_of(formulas: Mapping[str, Formula], names: Collection[str]) -> set[str]:
    """Return `names` and all that they depend on. `formulas` must be in dependency order."""
    found = set(names)
    for name in reversed(list(formulas)):
        if name in found:
            found.update(formulas[name].names)
    return found


def quote_name(name: str) -> str:
    """Return a name in quotes if a formula needs them to read it as one name."""
    try:
        return name if parse(name).names == (name,) else repr(name)
    except FormulaError:
        return repr(name)


@lru_cache(maxsize=1024)
def parse(text: str) -> Formula:
    """Return a formula, or raise the `FormulaError` that points at what is wrong with it."""
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(f"has {len(text):,} characters, more than {MAX_CHARACTERS:,}. {_SPLIT}")
    text = "".join(" " if character.isspace() else character for character in text).strip()
    for index, character in enumerate(text):
        if character in "#\\" or not character.isprintable():
            where = _at(text, index)
            raise FormulaError(f"has the character {character!r} {where}. {_ALLOWED}")
    try:
        pending: list[ast.expr | Instruction] = [ast.parse(text, mode="eval").body]
    except SyntaxError as error:
        where = _at(text, (error.offset or len(text) + 1) - 1)
        raise FormulaError(
            f"cannot be read {where}. Check the brackets, and write every * out. "
            f"{_QUOTE}, or is a word such as 'lambda'."
        ) from None
    except (RecursionError, MemoryError):
        raise FormulaError(f"is nested too deeply. {_SPLIT}") from None

    nodes, encoded = [], text.encode()
    while pending:  # A long sum is a deep tree, so this does not recurse.
        if isinstance(item := pending.pop(), Instruction):
            nodes.append(item)
        else:
            pending += reversed(_postfix(item, encoded))
    names = dict.fromkeys(node.name for node in nodes if node.operation == "name")
    return Formula(text, tuple(nodes), tuple(names))


def _postfix(tree: ast.expr, text: bytes) -> list[ast.expr | Instruction]:
    """Return the operands of one construct, and then the construct."""

    def name(part: ast.expr) -> str:  # `id` would not do: it turns µ into μ
        return text[part.col_offset : part.end_col_offset].decode()

    span = tree.col_offset, tree.end_col_offset or 0
    match tree:
        case ast.BinOp(left, operator, right) if type(operator) in _SYMBOLS:
            return [left, right, Instruction(_SYMBOLS[type(operator)])]
        case ast.Name("pi"):
            return [Instruction("number", math.pi)]
        case ast.Name():
            return [Instruction("name", name=name(tree), span=span)]
        case ast.Constant(str(quoted)):
            return [Instruction("name", name=quoted, span=span)]
        case ast.Constant(int(number) | float(number)) if is_finite(number):
            return [Instruction("number", float(number))]
        case ast.Subscript(ast.Name() as stem, ast.Constant(int(index))):
            return [Instruction("name", name=f"{name(stem)}[{index}]", span=span)]
        case ast.UnaryOp(ast.USub(), operand):
            return [Instruction("number"), operand, Instruction("-")]
        case ast.UnaryOp(ast.UAdd(), operand):
            return [operand]
        case ast.Call(ast.Name(function), [first, second], []) if function in BINARY_FUNCTIONS:
            return [first, second, Instruction(BINARY_FUNCTIONS[function])]
        case ast.Call(ast.Name(function), [argument], []) if function in FUNCTIONS:
            return [argument, Instruction(function)]
        case ast.Call(ast.Name(function)) if function not in _CALLABLE:
            found = f"calls the unknown function {function!r}"
            remedy = f"{suggestion(function, _CALLABLE)} {_ALLOWED}".strip()
        case ast.Call(ast.Name(function)):
            wanted = "two arguments" if function in BINARY_FUNCTIONS else "one argument"
            found, remedy = f"misuses {function}", f"Give it {wanted}."
        case ast.BinOp(op=ast.BitXor()):
            found, remedy = "has a ^ in the part", "Write a power as **."
        case _:
            found, remedy = f"cannot hold {name(tree)[:40]!r}", f"{_ALLOWED} {_QUOTE}."
    raise FormulaError(f"{found} {_at_byte(text, span[0])}. {remedy}")


def _at_byte(text: bytes, byte: int) -> str:
    return _at(text.decode(), len(text[:byte].decode()))


def _at(text: str, index: int) -> str:
    rest = text[index : index + 20]
    return f"at column {index + 1} ({rest!r})" if rest else "at its end"
