"""The density of each type of shape, before it is normalised. A new type is one function here."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from histlike.engine.shapes.program import Program
from histlike.model.shapes.graph import Graph, Node
from histlike.model.shapes.records import Form
from histlike.workspace.formula import OPERATORS, Formula
from histlike.workspace.landmarks import landmarks

# Quadrature panels end at these distances from a peak, in its widths, so that none can miss it.
_CORE = (0.0, *(side * t for t in (1.5, 3.0, 4.5, 6.0, 8.5) for side in (-1, 1)))
_TAILS = tuple(side * t for t in (14.0, 25.0, 50.0) for side in (-1, 1))
_FORMULA_PANELS = 16  # Their nodes see a peak as narrow as a thousandth of the range.
_AROUND_A_LANDMARK = (0.0, -1e-3, 1e-3, -1e-5, 1e-5)  # of the range, for narrower ones
_DECAYED = 36.0  # An exponential has fallen to nothing in this many lifetimes.


Arguments = Mapping[str, Node]
Drawn = tuple[Node, Sequence[Node]]  # the density, and where its panels should end


def _gaussian(graph: Graph, given: Arguments, form: Form) -> Drawn:
    mean, sigma = given["mean"], given["sigma"]
    t = (graph.x - mean) / _positive(graph, sigma)
    return graph.apply("exp", t * t * -0.5), [mean + sigma * each for each in _CORE]


def _positive(graph: Graph, argument: Node) -> Node:
    """Return an argument, or NaN if it is negative, as a held parameter can make it."""
    return argument + graph.frozen(graph.apply("min", graph.apply("sqrt", argument), 0.0))


def _crystal_ball(graph: Graph, given: Arguments, form: Form) -> Drawn:
    mean, sigma = given["mean"], given["sigma"]
    t = (graph.x - mean) / _positive(graph, sigma)
    core, stretch, powers, ends = t, graph.constant(1.0), list[Node](), [*_CORE, *_TAILS]
    cuts = [mean + sigma * each for each in ends]
    for side, key in ((-1.0, "left"), (1.0, "right")):
        if f"alpha_{key}" in given:
            alpha, n = _positive(graph, given[f"alpha_{key}"]), _positive(graph, given[f"n_{key}"])
            beyond = graph.apply("max", t * side - alpha, 0.0)
            core, stretch = core - beyond * side, stretch + beyond * (alpha / n)
            powers.append(n)
            cuts.append(mean + sigma * alpha * side)
    power = powers[0]
    if len(powers) > 1:  # A point is in one tail at most, so one logarithm serves both.
        power += graph.apply("step", t, 0.0) * (powers[1] - power)
    return graph.apply("exp", core * core * -0.5 - power * graph.apply("log", stretch)), cuts


def _voigtian(graph: Graph, given: Arguments, form: Form) -> Drawn:
    mean, sigma, half_width = given["mean"], given["sigma"], _positive(graph, given["width"]) * 0.5
    unit = _positive(graph, sigma) * math.sqrt(2)
    density = graph.apply("re_w0", (graph.x - mean) / unit, half_width / unit)
    # Far from a nearly Gaussian peak only rounding errors are left, which may be negative.
    density += graph.frozen(graph.apply("max", density * -2.0, 0.0))
    scale = graph.apply("max", sigma, half_width)
    return density, [mean + scale * each for each in (*_CORE, *_TAILS)]


def _exponential_of(graph: Graph, slope: Node, x: Node, low: float, high: float) -> Node:
    """Return exp(slope·x), scaled to a largest value of 1 so that it cannot overflow."""
    middle, reach = (low + high) / 2, slope * ((high - low) / 2)
    return graph.apply(
        "exp", slope * (x - middle) - graph.frozen(graph.apply("max", reach, -reach))
    )


def _exponential(graph: Graph, given: Arguments, form: Form) -> Drawn:
    reach = graph.apply("inverse", given["slope"]) * _DECAYED
    density = _exponential_of(graph, given["slope"], graph.x, form.low, form.high)
    return density, [form.low - reach, form.high - reach]


def _power(graph: Graph, given: Arguments, form: Form) -> Drawn:
    ends = math.log(form.low), math.log(form.high)
    return _exponential_of(graph, given["exponent"], graph.apply("log", graph.x), *ends), []


def _bernstein(graph: Graph, given: Arguments, form: Form) -> Drawn:
    n, per_x = len(given) - 1, 1 / (form.high - form.low)
    u, v = (graph.x - form.low) * per_x, (form.high - graph.x) * per_x
    terms = (u**k * v ** (n - k) * c * math.comb(n, k) for k, c in enumerate(given.values()))
    return sum(terms, graph.constant(0.0)), []


def _chebyshev(graph: Graph, given: Arguments, form: Form) -> Drawn:
    z = (graph.x - (form.low + form.high) / 2) * (2 / (form.high - form.low))
    total = before = graph.constant(1.0)
    polynomial, twice = z, z + z
    for c in given.values():
        total, before, polynomial = total + c * polynomial, polynomial, twice * polynomial - before
    return total, []


def _formula(graph: Graph, given: Arguments, form: Form) -> Drawn:
    assert form.formula is not None
    even = np.linspace(form.low, form.high, _FORMULA_PANELS + 1)[1:-1]
    cuts, span = list(map(graph.constant, even.tolist())), form.high - form.low
    for landmark in landmarks(form.formula, form.observable):
        # The larger of a number and NaN is the number.
        place = graph.apply("max", form.low - span, _node_of(landmark, graph, given))
        cuts += (place + span * each for each in _AROUND_A_LANDMARK)
    return _node_of(form.formula, graph, {**given, form.observable: graph.x}), cuts


def _node_of(formula: Formula, graph: Graph, given: Arguments) -> Node:
    stack: list[Node] = []
    for operation, number, name, _ in formula.nodes:
        if operation in ("number", "name"):
            stack.append(given[name] if operation == "name" else graph.constant(number))
        elif operation in OPERATORS:
            a, b = stack[-2:]
            special = {"/": Node.__truediv__, "**": Node.__pow__}.get(operation)
            stack[-2:] = [special(a, b) if special else graph.apply(operation, a, b)]
        elif operation == "abs":
            stack[-1] = graph.apply("max", stack[-1], -stack[-1])
        else:
            stack[-1] = graph.apply(operation, stack[-1])
    return stack[0]


_DENSITIES: Mapping[str, Callable[[Graph, Arguments, Form], Drawn]] = {
    "gaussian": _gaussian,
    "crystal_ball": _crystal_ball,
    "voigtian": _voigtian,
    "exponential": _exponential,
    "power": _power,
    "bernstein": _bernstein,
    "chebyshev": _chebyshev,
    "formula": _formula,
}


@lru_cache(maxsize=256)
def program_of(form: Form) -> Program:
    graph = Graph(len(form.keys))
    given = dict(zip(form.keys, graph.arguments, strict=True))
    density, cuts = _DENSITIES[form.type](graph, given, form)
    return graph.program(density, form.varied, cuts)
