"""Expressions in x and a density's arguments: their symbolic derivatives, and their `Program`.

Equal expressions are one node, so what a density and its derivatives share is computed once.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from histlike.engine.shapes.lanes import LANES
from histlike.engine.shapes.program import CHUNK, OPERATIONS, Program
from histlike.engine.structs import index

_MAX_WHOLE_POWER = 1024


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A number, an argument, x, or an operation of `OPERATIONS` on earlier nodes."""

    graph: "Graph"
    order: int
    operation: str
    operands: tuple["Node", ...]
    number: float | None
    has_x: bool

    def __add__(self, other: "Node | float") -> "Node":
        return self.graph.apply("+", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.graph.apply("-", self, other)

    def __rsub__(self, other: float) -> "Node":
        return self.graph.apply("-", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.graph.apply("*", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self * self.graph.apply("inverse", other)

    def __neg__(self) -> "Node":
        return self * -1.0

    def __pow__(self, other: "Node | float") -> "Node":
        graph, power = self.graph, other.number if isinstance(other, Node) else other
        if power is None or not (abs(power) <= _MAX_WHOLE_POWER and power == int(power)):
            return graph.apply("exp", graph.apply("log", self) * other)
        if power < 0:
            return graph.apply("inverse", self**-power)
        root = self ** (power // 2) if power > 1 else graph.constant(1.0)
        return root * root * (self if power % 2 else 1.0)

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    """The nodes of one density."""

    def __init__(self, n_arguments: int) -> None:
        self._nodes: dict[object, Node] = {}
        self._slopes: dict[tuple[Node, Node], Node] = {}
        self.arguments = [self._node(k, "argument") for k in range(n_arguments)]
        self.x = self._node("x", "x")

    def _node(
        self, key: object, operation: str, *operands: Node, number: float | None = None
    ) -> Node:
        if key not in self._nodes:
            has_x = operation == "x" or any(each.has_x for each in operands)
            self._nodes[key] = Node(self, len(self._nodes), operation, operands, number, has_x)
        return self._nodes[key]

    def constant(self, number: float) -> Node:
        return self._node(("number", number), "number", number=float(number))

    def apply(self, operation: str, *given: Node | float) -> Node:
        """Return the node of an operation, simplified where an operand is 0 or 1."""
        operands = [each if isinstance(each, Node) else self.constant(each) for each in given]
        if operation in ("+", "*"):  # Numbers go last.
            operands.sort(key=lambda each: (each.number is not None, each.order))
        first, last = operands[0], operands[-1]
        if first.number is not None and last.number is not None and operation in ("+", "-", "*"):
            a, b = first.number, last.number
            return self.constant({"+": a + b, "-": a - b, "*": a * b}[operation])
        if (operation, last.number) in (("+", 0), ("-", 0), ("*", 1)):
            return first
        if (operation, last.number) == ("*", 0):
            return last
        if operation == "*" and first.has_x != last.has_x:  # Two scalar factors make one.
            long, scalar = (first, last) if first.has_x else (last, first)
            if long.operation == "*" and not all(each.has_x for each in long.operands):
                other, inner = sorted(long.operands, key=lambda each: each.has_x)
                return inner * (other * scalar)
        return self._node((operation, *operands), operation, *operands)

    def frozen(self, node: Node) -> Node:
        """Return a node's value without its derivatives: for a factor that normalising cancels."""
        return self._node(("frozen", node), "frozen", node)

    def slope(self, top: Node, argument: Node) -> Node:
        """Return the derivative of a node by an argument."""
        for node in _beneath([top]):
            if (node, argument) not in self._slopes:
                slope = self.constant(node is argument)
                inner = [self._slopes[each, argument] for each in node.operands]
                if any(each.number != 0 for each in inner):
                    slope = self._chain_rule(node, inner[0], inner[-1])
                self._slopes[node, argument] = slope
        return self._slopes[top, argument]

    def _chain_rule(self, y: Node, da: Node, db: Node) -> Node:
        """Return the derivative of y, given those of its first and of its last operand."""
        operation, a, b, apply = y.operation, y.operands[0], y.operands[-1], self.apply
        if operation in ("+", "-"):
            return da + db * (1.0 if operation == "+" else -1.0)
        if operation == "*":
            return a * da * 2.0 if a is b else da * b + a * db
        if operation in ("min", "max"):
            takes_a = apply("step", *((b, a) if operation == "min" else (a, b)))
            return takes_a * da + (1.0 - takes_a) * db
        if operation in ("step", "frozen"):
            return self.constant(0.0)
        if operation[2:4] == "_w":  # w is analytic in z = a + ib.
            re, im = (apply(f"{part}_w{int(operation[4]) + 1}", a, b) for part in ("re", "im"))
            return re * da - im * db if operation.startswith("re") else im * da + re * db
        return self._outer_slope(y, a) * da

    def _outer_slope(self, y: Node, a: Node) -> Node:
        apply = self.apply
        return {
            "inverse": lambda: -(y * y),
            "sqrt": lambda: apply("inverse", y) * 0.5,
            "exp": lambda: y,
            "log": lambda: apply("inverse", a),
            "sin": lambda: apply("cos", a),
            "cos": lambda: -apply("sin", a),
            "tan": lambda: y * y + 1.0,
            "atan": lambda: apply("inverse", a * a + 1.0),
            "tanh": lambda: 1.0 - y * y,
            "erf": lambda: apply("exp", -(a * a)) * (2 / math.sqrt(math.pi)),
        }[y.operation]()

    def _moving_ends(self, density: Node, varied: Sequence[int]) -> set[int]:
        """Return those of `varied` that move the end of a root, as in sqrt(max(end - x, 0)).

        The second derivative by them has no integral. It is left out of the sum over the data and
        of the normalisation alike, where its two terms cancel on average.
        """
        roots = (n.operands[0] for n in _beneath([density]) if n.operation in ("sqrt", "log"))
        read = _beneath(each for each in roots if each.operation == "max" and each.has_x)
        return {j for j, k in enumerate(varied) if self.arguments[k] in read}

    def program(self, density: Node, varied: Sequence[int], cuts: Sequence[Node]) -> Program:
        """Return the program of a density, with the derivatives by the `varied` arguments."""
        slopes = [self.slope(density, self.arguments[k]) for k in varied]
        ends = self._moving_ends(density, varied)
        seconds = {
            (j, k): second
            for j, k in combinations_with_replacement(range(len(varied)), 2)
            if not {j, k} <= ends
            if (second := self.slope(slopes[j], self.arguments[varied[k]])).number != 0
        }
        rows: list[Node] = []
        for node in (density, *slopes, *seconds.values()):  # Each row has a register of its own.
            is_own = node.has_x and node is not self.x and node not in rows
            rows.append(node if is_own else self._node(object(), "frozen", node, self.x))
        scalars = [*self.arguments, *(n for n in _beneath([*rows, *cuts]) if not n.has_x)]
        offset = {node: LANES * k for k, node in enumerate(dict.fromkeys(scalars))}
        numbers = np.array([node.number or 0.0 for node in offset])
        prologue = [node for node in offset if node.operands]
        of_value = [node for node in _beneath(rows[:1]) if node.has_x and node.operands]
        steps = list(dict.fromkeys([*of_value, *(n for n in _beneath(rows) if n.has_x)]))
        steps = [node for node in steps if node.operands]
        registers = _registers(steps, [self.x, *rows])
        offset |= {node: LANES * len(numbers) + CHUNK * k for node, k in registers.items()}
        return Program(
            code=index([word for node in (*prologue, *steps) for word in _code(node, offset)]),
            n_scalar=len(prologue),
            n_value=len(prologue) + len(of_value),
            scalars=numbers,
            n_registers=max(registers.values()) + 1,
            varied=index(varied),
            pair=index(list(seconds)).ravel(),
            cuts=index([offset[node] for node in cuts]),
        )


def _beneath(tops: Iterable[Node]) -> list[Node]:
    """Return some nodes and all that they read, each after its operands."""
    found, pending = set[Node](), list(tops)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.operands
    return sorted(found, key=lambda node: node.order)


def _registers(steps: Sequence[Node], kept: Sequence[Node]) -> dict[Node, int]:
    """Give each step a register. Those that are not `kept` reuse the ones that are done with."""
    register = {node: k for k, node in enumerate(kept)}
    last_reader = {operand: node for node in steps for operand in node.operands}
    free, count = list[int](), len(kept)
    for node in steps:
        done = (each for each in dict.fromkeys(node.operands) if last_reader[each] is node)
        free += [register[each] for each in done if register.get(each, 0) >= len(kept)]
        if node not in register:
            register[node], count = (free.pop(), count) if free else (count, count + 1)
    return register


def _code(node: Node, offset: dict[Node, int]) -> tuple[int, int, int, int]:
    first, last = offset[node.operands[0]], offset[node.operands[-1]]
    if node.operation == "frozen":  # The larger of a value and itself is a copy.
        return OPERATIONS.index("max"), offset[node], first, first
    return OPERATIONS.index(node.operation), offset[node], first, last
