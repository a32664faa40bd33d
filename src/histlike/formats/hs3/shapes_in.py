"""From RooFit's parametric distributions to the samples and shapes of a channel."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from histlike._util.errors import listing
from histlike._util.values import Json, unused_name
from histlike.formats.hs3.dialect import DOUBLE_SIDED, PRIVATE_ENDING
from histlike.formats.hs3.functions import (
    VOIGT_KEYS,
    is_number,
    polynomial,
    variations,
    voigt_arguments,
    weighted_sum,
)
from histlike.formats.hs3.modifiers import Modifiers
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.variables import names_in
from histlike.workspace.events import numbers
from histlike.workspace.formula import FormulaError, quote_name
from histlike.workspace.shapes import TAILS, argument_of, text_of

_SCALED = "(min({m} - {m0}, 0)/{sigma_L} + max({m} - {m0}, 0)/{sigma_R})"
# The densities that may have no type of shape here, as formulas in ROOT's keys.
_DENSITIES = {
    "bifurkated_gaussian_dist": (
        "exp(-(min({x} - {mean}, 0)/{sigmaL} + max({x} - {mean}, 0)/{sigmaR})**2/2)"
    ),
    "crystalball_doublesided_dist": (
        f"exp(-max(min({_SCALED}, {{alpha_R}}), -{{alpha_L}})**2/2)"
        f" * (1 + {{alpha_L}}/{{n_L}}*max(-{_SCALED} - {{alpha_L}}, 0))**-{{n_L}}"
        f" * (1 + {{alpha_R}}/{{n_R}}*max({_SCALED} - {{alpha_R}}, 0))**-{{n_R}}"
    ),
    "ARGUS_dist": (
        "{mass} * max(1 - ({mass}/{resonance})**2, 1e-100)**{power}"
        " * exp({slope}*(1 - ({mass}/{resonance})**2))"
    ),
    "lognormal_dist": "exp(-((log({x}) - {mu})/{sigma})**2/2) / {x}",
    "gamma_dist": "({x} - {mu})**({gamma} - 1) * exp(-({x} - {mu})/{beta})",
    "gaussian_dist": "exp(-(({x} - {mean})/{sigma})**2/2)",
    "exponential_dist": "exp(-{c}*{x})",
}
# The keys of the wrapped distribution and of its yield, in ROOT and in the standard.
_EXTENDED = {"extend_pdf": ("pdf", "norm"), "rate_extended_dist": ("distribution", "rate")}
_SAMPLED = ("binsampling", "binsampling_dist")  # ROOT 6.40 writes the first, and reads the second.
_ROOM = 10  # An added yield may reach this many times the observed one, plus as many events.


class _Component(NamedTuple):
    pdf: Node
    size: Node | None  # its yield; None if the distribution is not extended


class ParametricChannel:
    """Reads one distribution and its dataset. `add_shapes` follows all channels' modifiers."""

    def __init__(self, pdf: Node, data: Node, label: str, modifiers: Modifiers) -> None:
        self._modifiers, self._known, self._label = modifiers, modifiers.variables, label
        self._axis = self._axis_of(pdf, data)
        self._x = self._axis.name
        self._constraints: list[Node] = []
        self._integrated = False
        name = modifiers.original(label)
        self.observation: Json = {"name": name}
        self.observable: Json = {"name": modifiers.original(self._x)}
        self._read_data(data)
        self._components = list(self._components_of(pdf))
        self._samples = [self._sample(each) for each in self._components]
        self.channel = {"name": name, "observable": self.observable, "samples": self._samples}
        modifiers.constraints += self._constraints
        if "edges" in self.observable and not self._integrated:
            modifiers.warnings.append(
                f"histlike integrates the shapes of {name!r} over each bin. RooFit takes them at "
                "the bins' centres unless it is given IntegrateBins, so its fit may differ."
            )

    def _varies(self, node: Node) -> bool:
        return type(node.value) is str and self._x in self._known.reach(node.text)

    def _axis_of(self, pdf: Node, data: Node) -> Node:
        axes = list(data.each("axes"))
        used = [axis for axis in axes if axis.name in self._known.reach(pdf.name)]
        if len(used or axes) != 1 or (data.kind == "binned" and len(axes) != 1):
            raise data.error(
                f"The distribution {pdf.name!r} needs data in one observable, but these are in "
                f"{listing(axis.name for axis in axes) or 'none'}. histlike's shapes have one."
            )
        return (used or axes)[0]

    def _read_data(self, data: Node) -> None:
        if data.kind == "binned":
            counts = data.get("contents").numbers()
            self.observable["edges"] = edges = self._axis.edges(len(counts))
            self.observation["data"] = data.get("contents").numbers(len(edges) - 1)
            return
        declared = self._known.bounds(self._x, ())
        ends = declared or [self._axis.get(key).number for key in ("min", "max")]
        self.observable["range"] = [
            self._axis.get(key, end).number for key, end in zip(("min", "max"), ends, strict=True)
        ]
        names = [axis.name for axis in data.each("axes")]
        self.observation["events"] = events = data.get("entries", []).column(names, self._x)
        if data.has("weights") and set(weights := data.get("weights").numbers(len(events))) - {1}:
            self.observation["weights"] = weights

    def _pdf(self, reference: Node) -> Node:
        if reference.text not in self._known.distributions:
            raise reference.error(f"There is no distribution {reference.text!r}. Add it.")
        pdf = self._known.distributions[reference.text]
        if not pdf.has("type"):
            raise pdf.error(
                f"The distribution {pdf.name!r} has no type, because ROOT cannot export its class. "
                "Write it as a RooGenericPdf: TMath::Voigt(x-mean, sigma, width) for a RooVoigtian."
            )
        return pdf

    def _unwrapped(self, pdf: Node) -> Node:
        """Return the density inside any products with constraints, and collect those."""
        if pdf.kind in _SAMPLED:
            self._integrated = True
            return self._unwrapped(self._pdf(pdf.get("pdf")))
        if pdf.kind != "product_dist":
            return pdf
        factors = list(self._factors(pdf))
        if not (main := [each for each in factors if self._varies(each)]):
            raise pdf.error(
                f"No factor of the product {pdf.name!r} depends on {self._x!r}. Add a density."
            )
        self._constraints += [each for each in factors if each not in main]
        if len(main) > 1:
            return pdf._replace(value=pdf.value | {"factors": [each.text for each in main]})
        return self._unwrapped(self._pdf(main[0]))

    def _factors(self, product: Node) -> Iterator[Node]:
        for each in product.each("factors"):
            pdf = self._pdf(each)
            yield from self._factors(pdf) if pdf.kind == "product_dist" else [each]

    def _components_of(self, pdf: Node) -> Iterator[_Component]:
        pdf = self._unwrapped(pdf)
        if keys := _EXTENDED.get(pdf.kind):
            yield _Component(self._unwrapped(self._pdf(pdf.get(keys[0]))), pdf.get(keys[1]))
            return
        parts = [self._pdf(each) for each in pdf.each("summands")]
        sizes = list(pdf.each("coefficients"))
        if pdf.kind != "mixture_dist" or pdf.get("extended", True).value is False:
            yield _Component(pdf, None)
        elif len(parts) == len(sizes):
            yield from map(_Component, map(self._unwrapped, parts), sizes)
        elif sizes or len(parts) < 2 - pdf.has("extended"):
            yield _Component(pdf, None)
        else:
            for each in (each for part in parts for each in self._components_of(part)):
                if each.size is None:
                    raise pdf.error(f"{each.pdf.name!r} has no yield in this sum. Give it one.")
                yield each

    def _sample(self, component: _Component) -> Json:
        name = component.pdf.name.removesuffix(f"_{self._label}{PRIVATE_ENDING}")
        earlier = self._components[: self._components.index(component)]
        uses = sum(each.pdf.name == component.pdf.name for each in earlier)
        name = self._modifiers.original(name) + f"_{uses + 1}" * bool(uses)
        scale, given = 1.0, []
        for factor in self._yield_factors(component.size or self._added_yield(component.pdf)):
            if isinstance(factor, Node):
                given.append(factor)
            else:
                scale *= factor
        return {"name": name, "data": [scale], "modifiers": self._modifiers.scalars(given)}

    def _added_yield(self, pdf: Node) -> Node:
        """Declare a free yield, which leaves the profile likelihood of the others as it was."""
        seen = self.observation
        total = math.fsum(seen.get("data") or seen.get("weights") or [len(seen.get("events", ()))])
        name = unused_name(f"n_{self._label}", self._known.__contains__)
        self._known.declare(name, value=max(total, 1), min=0, max=_ROOM * (abs(total) + 1))
        self._modifiers.warnings.append(
            f"The distribution {pdf.name!r} is not extended, so it is given the free yield "
            f"{name!r}. That changes no other parameter's value or uncertainty."
        )
        return pdf._replace(value=name)

    def _yield_factors(self, node: Node) -> Iterator[float | Node]:
        """Yield the numbers in a yield, and its other factors as HistFactory's modifiers."""
        if type(node.value) is not str:
            yield node.number
            return
        if self._varies(node):
            raise node.error(f"The yield {node.text!r} depends on the observable. Correct it.")
        function = self._known.functions.get(node.text)
        if function and function.kind == "product":
            for each in function.each("factors"):
                yield from self._yield_factors(each)
        elif function and function.kind == "interpolation0d":
            yield function.get("nom").number
            for alpha, hi, lo, code in variations(function):
                data = {"data": {"hi": hi, "lo": lo}, "interpolation": code}
                yield self._modifier(alpha, "normsys", data)
        elif function or node.text in self._known:
            yield self._modifier(node, "normfactor", {})
        elif is_number(node.text):
            yield float(node.text)
        else:
            raise node.error(f"There is no parameter or function {node.text!r}. Add it.")

    def _modifier(self, variable: Node, kind: str, more: Json) -> Node:
        own = (c.text for c in self._constraints if variable.text in self._known.reach(c.text))
        entry = {"name": variable.text, "parameter": variable.text, "type": kind}
        return variable._replace(value=entry | {"constraint_name": next(own, "none")} | more)

    def add_shapes(self) -> None:
        for sample, (pdf, _) in zip(self._samples, self._components, strict=True):
            if pdf.kind == "histogram_dist":
                sample["data"] = (sample["data"][0] * self._histogram(pdf)).tolist()
            else:
                sample["shape"] = self._shape(pdf)

    def _histogram(self, pdf: Node) -> Json:
        data, edges = pdf.get("data"), self.observable.get("edges", ())
        contents, axes = numbers(data.get("contents").numbers()), list(data.each("axes"))
        own = axes[0].edges(len(contents)) if len(axes) == 1 else []
        fits = len(own) == len(edges) == len(contents) + 1 and np.allclose(own, edges, rtol=1e-9)
        if not (fits and contents.sum() > 0):
            raise pdf.error(
                f"The histogram {pdf.name!r} is empty, or has not the bins of the data. Give the "
                "data and the histogram the same bins."
            )
        return contents / contents.sum()

    def _operand(self, node: Node, pdf: Node) -> str:
        """Return an argument as a factor of a formula. Helpers of `pdf` alone are written out."""
        if type(node.value) is not str:
            return text_of(node.number)
        if node.text == self._x:
            return quote_name(self.observable["name"])
        function = self._known.functions.get(node.text)
        is_helper = node.text.startswith(f"{pdf.name}_") or node.text.endswith("_inverted")
        if function and (is_helper or self._varies(node)):
            return f"({self._formula(function, pdf)})"
        return self._modifiers.operand(node, pdf)

    def _formula(self, node: Node, pdf: Node) -> str:
        return self._modifiers.formula(node, lambda each: self._operand(each, pdf))

    def _argument(self, node: Node, pdf: Node, sign: int = 1) -> float | str:
        text = self._operand(node, pdf)
        if sign < 0:
            negated = re.fullmatch(r"\(-(\w+|'[^']*')\)", text)
            text = negated[1] if negated else f"-{text}"
        with suppress(FormulaError):  # which validation reports
            if isinstance(value := argument_of(text), float):
                return value
        return text

    def _shape(self, pdf: Node) -> Json:
        pdf = self._unwrapped(pdf)
        if keys := _EXTENDED.get(pdf.kind):  # A sum with coefficients ignores its parts' yields.
            return self._shape(self._pdf(pdf.get(keys[0])))
        if pdf.kind == "mixture_dist":
            return self._sum(pdf)
        if native := self._native(pdf):
            return native
        return {"type": "formula", "density": self._density(pdf)}

    def _sum(self, pdf: Node) -> Json:
        parts = [self._pdf(each) for each in pdf.each("summands")]
        names = [self._modifiers.original(p.name.removeprefix(f"{pdf.name}_")) for p in parts]
        sizes = list(pdf.each("coefficients"))
        if len(parts) - len(sizes) not in (0, 1) or len(set(names)) != len(parts) or not parts:
            raise pdf.error(
                f"The sum {pdf.name!r} needs distinct summands, and a coefficient for all or for "
                "all but the last."
            )
        fractions = [self._argument(each, pdf) for each in sizes]
        if len(sizes) == len(parts):
            operands = [self._operand(each, pdf) for each in sizes]
            fractions = [f"{each} / ({' + '.join(operands)})" for each in operands[:-1]]
        shapes = dict(zip(names, map(self._shape, parts), strict=True))
        return {"type": "sum", "shapes": shapes, "fractions": dict(zip(names, fractions))}  # noqa: B905

    def _native(self, pdf: Node) -> Json:
        """Return the shape of one of our types that a distribution is, or None."""
        kind, x = pdf.kind, "m" if pdf.kind.startswith("crystalball") else "x"
        if kind == "uniform_dist":
            return {"type": "bernstein", "coefficients": [1]}
        if kind == "generic_dist":
            return self._voigtian(pdf)
        others = names_in(pdf.value | {x: None})
        if pdf.get(x, "").value != self._x or any(self._x in self._known.reach(n) for n in others):
            return None

        def taken(ours: str, **keys: str) -> Json:
            return {"type": ours} | {k: self._argument(pdf.get(v), pdf) for k, v in keys.items()}

        listed = [self._argument(each, pdf) for each in pdf.each("coefficients")]
        exponents = list(pdf.each("exponents"))
        match kind:
            case "gaussian_dist":
                return taken("gaussian", mean="mean", sigma="sigma")
            case "exponential_dist":
                return {"type": "exponential", "slope": self._argument(pdf.get("c"), pdf, -1)}
            case "bernstein_poly_dist":
                return {"type": "bernstein", "coefficients": listed}
            case "chebychev_dist":
                return {"type": "chebyshev", "coefficients": listed}
            case "power_sum_dist" if len(exponents) == 1:
                return {"type": "power", "exponent": self._argument(exponents[0], pdf)}
            case "crystalball_dist":
                return taken("crystal_ball", mean="m0", sigma="sigma") | self._one_tail(pdf)
            case "crystalball_doublesided_dist" if not pdf.has("alpha_R"):
                raise pdf.error(
                    f"ROOT writes {pdf.name!r} alike for one tail and for two equal ones. Add "
                    "'alpha_R' and 'n_R' for two, or use a RooCBShape for one."
                )
            case "crystalball_doublesided_dist" if (
                pdf.get("sigma_L").value == pdf.get("sigma_R").value
            ):
                return taken("crystal_ball", mean="m0", sigma="sigma_L", **DOUBLE_SIDED)
        return None

    def _one_tail(self, pdf: Node) -> Json:
        """Return the tail of a `RooCBShape`, which is on the right if its α is negative."""
        alpha, sign = pdf.get("alpha"), 1
        if type(alpha.value) is not str:
            sign = -1 if alpha.number < 0 else 1
        elif function := self._known.functions.get(alpha.text):
            sign = -1 if function.get("expression", "").text.startswith("-") else 1
        elif self._known.number(alpha.text, "value", 0) < 0:
            sign = -1
        values = self._argument(alpha, pdf, sign), self._argument(pdf.get("n"), pdf)
        return dict(zip(TAILS[sign < 0], values, strict=True))

    def _voigtian(self, pdf: Node) -> Json:
        if not (given := voigt_arguments(pdf, self._x)):
            return None
        values = (self._argument(pdf._replace(value=each), pdf) for each in given)
        return {"type": "voigtian"} | dict(zip(VOIGT_KEYS, values, strict=True))

    def _density(self, pdf: Node) -> str:
        def operand(node: Node) -> str:
            return self._operand(node, pdf)

        if template := _DENSITIES.get(pdf.kind):
            keys = re.findall(r"{(\w+)}", template)
            return template.format_map({key: operand(pdf.get(key)) for key in keys})
        match pdf.kind:
            case "generic_dist":
                return self._formula(pdf, pdf)
            case "product_dist":
                return " * ".join(f"({self._density(self._pdf(f))})" for f in pdf.each("factors"))
            case "efficiency_product_pdf_dist":
                return f"({self._density(self._pdf(pdf.get('pdf')))}) * {operand(pdf.get('eff'))}"
            case "weighted_sum_dist" if not pdf.get("extended", False).value:
                return weighted_sum(pdf, operand)
            case "polynomial_dist":
                return polynomial(pdf, operand)
            case "legacy_exp_poly_dist":
                return f"exp({polynomial(pdf, operand)})"
            case "power_sum_dist":
                pairs = zip(pdf.each("coefficients"), pdf.each("exponents"), strict=False)
                x = operand(pdf.get("x"))
                return " + ".join(f"{operand(c)}*{x}**{operand(e)}" for c, e in pairs)
        raise pdf.error(
            f"The distribution {pdf.name!r} has the type {pdf.kind!r}, which is not supported "
            f"as a density in {self._x!r}. Write it as a RooGenericPdf."
        )
