"""RooFit's functions as formulas."""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from histlike._util.errors import listing
from histlike.formats.hs3.dialect import CODES
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.tformula import Translation, from_tformula, to_tformula
from histlike.workspace.formula import FormulaError, parse

Operand = Callable[[Node], str]  # turns a name or a number into a factor of a formula

VOIGT_KEYS = ("mean", "sigma", "width")
_VOIGT_CALL = r"TMath::Voigt\((\w+)-([\w.]+),([\w.]+),([\w.]+)(?:,[2-5])?\)"
_VOIGT_NODES = np.exp(np.arange(-14, 1.9, 0.3))  # The trapezoidal rule is applied in ln z.


def is_number(name: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", name))


def translated(function: Node, is_variable: Callable[[str], bool], operand: Operand) -> Translation:
    """Return the expression of a generic function or distribution in our notation."""
    # XML lists a function's variables, so that its formula may give them by position.
    positions = {f"@{i}": each.text for i, each in enumerate(function.each("dependents"))}

    def by_name(name: str) -> str:
        if (name := positions.get(name, name)).startswith("@"):
            raise function.error(
                f"The function {function.name!r} uses {name} or x[{name[1:]}], but lists no "
                "variable at that position. Put the variable's name in its place."
            )
        return operand(function._replace(value=name))

    try:
        return from_tformula(function.get("expression").text, is_variable, by_name)
    except FormulaError as error:
        raise function.error(f"The function {function.name!r} {error}") from None


def _sum(function: Node, operand: Operand) -> str:
    return " + ".join(map(operand, function.each("summands")))


def _product(function: Node, operand: Operand) -> str:
    return " * ".join(map(operand, function.each("factors")))


def polynomial(function: Node, operand: Operand) -> str:
    x, coefficients = operand(function.get("x")), map(operand, function.each("coefficients"))
    return " + ".join(
        c + f"*{x}" * (k > 0) + f"**{k}" * (k > 1) for k, c in enumerate(coefficients)
    )


def weighted_sum(pdf: Node, operand: Operand) -> str:
    """Return the formula of a `RooRealSumPdf`. A last term without a coefficient takes the rest."""
    terms, sizes = (list(map(operand, pdf.each(key))) for key in ("samples", "coefficients"))
    if len(terms) - len(sizes) not in (0, 1) or not terms:
        raise pdf.error(
            f"The sum {pdf.name!r} needs a coefficient for all or all but the last term."
        )
    sizes.append(f"({' - '.join(['1', *sizes])})")
    return " + ".join(f"{size}*{term}" for size, term in zip(sizes, terms, strict=False))


def variations(function: Node) -> Iterator[tuple[Node, float, float, int]]:
    """Yield each α of a `FlexibleInterpVar`, with its factors at +1 and −1 and its code."""
    alphas, nominal = list(function.each("vars")), function.get("nom").number
    size = len(alphas)
    high, low = (function.get(key).numbers(size) for key in ("high", "low"))
    codes = function.get("interpolationCodes", [4] * size).numbers(size)
    known = [number for forms in CODES["normsys"].values() for number in forms]
    if not (nominal > 0 and min(high + low, default=1) > 0) or set(codes).difference(known):
        raise function.error(
            f"The interpolation {function.name!r} is not supported. histlike has the codes 1 and "
            "4, between positive values."
        )
    for alpha, hi, lo, code in zip(alphas, high, low, codes, strict=True):
        yield alpha, hi / nominal, lo / nominal, int(code)


def _interpolation(function: Node, operand: Operand) -> str:
    factors = [repr(function.get("nom").number)]
    for node, hi, lo, code in variations(function):
        alpha, edge = operand(node), 0 if code == 1 else 1
        factors.append(f"{hi!r}**max({alpha} - {edge}, 0) * {lo!r}**max(-{alpha} - {edge}, 0)")
        if edge:
            inside, text = f"max(min({alpha}, 1), -1)", "0"
            for coefficient in reversed(_sextic(hi, lo)):
                text = f"{inside}*({coefficient!r} + {text})"
            factors.append(f"(1 + {text})")
    return " * ".join(factors)


def _sextic(hi: float, lo: float) -> list[float]:
    """Return a₁ to a₆ of code4's polynomial, which meets hi**α and lo**-α with two derivatives."""
    powers, rows, values = np.arange(1, 7), [], []
    for end, factor in (1.0, hi), (-1.0, lo):
        slope = end * math.log(factor)
        rows += [end**powers, powers * end ** (powers - 1), powers * (powers - 1) * end**powers]
        values += [factor - 1, factor * slope, factor * slope**2]
    return [float(each) for each in np.linalg.solve(rows, values)]


def voigt_expression(x: str, *arguments: str | float) -> str:
    """Return a Voigtian as a sum of Gaussians, since ROOT 6.40 can import no other form.

    A Cauchy variable of half width γ is Gaussian with the width γ/z, where z is a unit Gaussian.
    """
    mean, sigma, width = map(repr, arguments)
    variances = (f"({sigma}**2 + {0.25 / z**2:.9g}*{width}**2)" for z in _VOIGT_NODES)
    terms = (
        f"{z * math.exp(-z * z / 2):.9g}*exp(-({x!r} - ({mean}))**2/(2*{v}))/sqrt({v})"
        for z, v in zip(_VOIGT_NODES, variances, strict=True)
    )
    return to_tformula(parse(" + ".join(terms)), str)


def voigt_arguments(pdf: Node, x: str) -> list[str | float]:
    """Return the mean, σ and width of a generic distribution, if it is a Voigtian in `x`."""
    expression = pdf.get("expression").text
    if call := re.fullmatch(_VOIGT_CALL, re.sub(r"\s", "", expression)):
        return [*call.groups()[1:]] if call[1] == x else []
    nodes = [pdf.get("voigtian").get(key) for key in VOIGT_KEYS if pdf.has("voigtian")]
    given = [each.text if type(each.value) is str else each.number for each in nodes]
    is_safe = all(re.fullmatch(r"[-+\w.]{1,99}", str(each)) for each in given)
    return given if given and is_safe and voigt_expression(x, *given) == expression else []


_FORMS = {
    "product": _product,
    "sum": _sum,
    "polynomial": polynomial,
    "interpolation0d": _interpolation,
}


def formula_of(function: Node, operand: Operand) -> str:
    """Return the formula of a function that has no expression."""
    if function.kind not in _FORMS:
        raise function.error(
            f"The function {function.name!r} has the type {function.kind!r}, which is not "
            f"supported. histlike has {listing(['generic_function', *_FORMS])}."
        )
    return _FORMS[function.kind](function, operand)
