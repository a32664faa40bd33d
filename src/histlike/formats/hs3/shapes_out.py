"""From a channel with shapes to RooFit's distributions, functions and dataset."""

from collections.abc import Callable, Iterator

from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json
from histlike.formats.hs3.dialect import CODES, DOUBLE_SIDED, PRIVATE_ENDING, Identifiers
from histlike.formats.hs3.functions import VOIGT_KEYS, voigt_expression
from histlike.formats.hs3.tformula import to_tformula
from histlike.workspace.formula import Formula
from histlike.workspace.shapes import TAILS, Argument, Observable, Shape
from histlike.workspace.structure import Channel, NormsysCode, Sample

_BIN_PRECISION = 1e-9  # of RooFit's integral over a bin
_POLYNOMIALS = {"bernstein": "bernstein_poly_dist", "chebyshev": "chebychev_dist"}


def has_shapes(channel: Channel) -> bool:
    return any(sample.shape for sample in channel.samples)


def refuse_unwritable(channel: Channel) -> None:
    """Raise an error for what a channel with shapes has and RooFit's HS3 has not."""
    for sample in channel.samples:
        place = f"Sample {sample.name!r} in channel {channel.name!r}"
        if sample.shape and sample.shape.type == "envelope":
            raise HistlikeError(
                f"{place} is an envelope, which ROOT cannot read from HS3. Keep this workspace as "
                f"JSON, or put one of {listing(sample.shape.parts)} in its place."
            )
        per_bin = [each.name for each in sample.factors if each.type not in ("normfactor", "lumi")]
        if names := [*sample.histosys.names, *per_bin]:
            raise HistlikeError(
                f"{place} has the modifiers {listing(names)}, which act on bins. HS3 has none "
                "beside parametric shapes. Keep this workspace as JSON, or prune them."
            )


def names_read(channel: Channel) -> Iterator[str]:
    """Yield the parameters and formulas that the samples of a channel name."""
    for sample in channel.samples:
        yield from (factor.name for factor in sample.factors)
        yield from (*sample.normsys.names, *(sample.shape.names if sample.shape else ()))


class ParametricWriter:
    """Collects the `distributions` and `functions` of one channel, whose observable is `x`."""

    def __init__(
        self, observable: Observable, x: str, safe: Identifiers, variable: Callable[[str], str]
    ) -> None:
        self._observable, self.x, self._safe, self._variable = observable, x, safe, variable
        self.ends = {"min": observable.low, "max": observable.high}
        self.distributions: list[Json] = []
        self.functions: list[Json] = []

    @property
    def axis(self) -> Json:
        edges = {"edges": self._observable.edges.tolist()}
        return {"name": self.x} | (edges if self._observable.binned else self.ends)

    def data(self, channel: Channel) -> Json:
        if not (events := channel.events):
            return {"type": "binned", "axes": [self.axis], "contents": channel.observed.tolist()}
        weights = {} if events.weights is None else {"weights": events.weights.tolist()}
        entries = events.values[:, None].tolist()
        return {"type": "unbinned", "axes": [self.axis], "entries": entries} | weights

    def model(
        self, channel: Channel, label: str, code: NormsysCode, constraints: list[str]
    ) -> None:
        """Add the distribution model_LABEL: the samples' sum, times the constraints."""
        names = [f"{self._safe(each.name)}_{label}{PRIVATE_ENDING}" for each in channel.samples]
        yields = [self._sample(*each, code) for each in zip(names, channel.samples, strict=True)]
        layers: list[Json] = [
            {"type": "mixture_dist", "summands": names, "coefficients": yields, "extended": True}
        ]
        if self._observable.binned:
            sampled = {"observable": self.x, "epsilon": _BIN_PRECISION}
            layers.append({"type": "binsampling_dist", "pdf": f"model_{label}_0"} | sampled)
        if constraints:
            inner = f"model_{label}_{len(layers) - 1}"
            layers.append({"type": "product_dist", "factors": [inner, *constraints]})
        for depth, layer in enumerate(layers):
            ending = f"_{depth}" if layer is not layers[-1] else ""
            self.distributions.append({"name": f"model_{label}{ending}"} | layer)

    def _sample(self, name: str, sample: Sample, code: NormsysCode) -> str:
        """Add a sample's distribution, and return the name of its yield."""
        total = sample.total if sample.shape else float(sample.nominal.sum())
        if sample.shape:
            self._shape(name, sample.shape)
        else:
            data = {"axes": [self.axis], "contents": sample.nominal.tolist()}
            self.distributions.append({"name": name, "type": "histogram_dist", "data": data})
        factors: list[Json] = [self._variable(each.name) for each in sample.factors]
        if alphas := list(map(self._variable, sample.normsys.names)):
            ends = {"high": sample.normsys.hi.tolist(), "low": sample.normsys.lo.tolist()}
            codes = {"interpolationCodes": [CODES["normsys"][code][0]] * len(alphas)}
            function = {"type": "interpolation0d", "vars": alphas, "nom": 1.0} | ends | codes
            factors.append(self._function(f"{name}_normsys", function))
        if total == 1 and len(factors) == 1:
            return str(factors[0])
        return self._function(f"{name}_yield", {"type": "product", "factors": [total, *factors]})

    def _function(self, name: str, function: Json) -> str:
        self.functions.append({"name": name} | function)
        return name

    def _expression(self, formula: Formula) -> str:
        own = self._observable.name
        return to_tformula(formula, lambda name: self.x if name == own else self._variable(name))

    def _argument(self, name: str, argument: Argument, negate: bool = False) -> float | str:
        """Return a number, a variable or the name of a new function."""
        if not isinstance(argument, Formula):
            return -argument if negate else argument
        if len(argument.nodes) == 1 and not negate:
            return self._variable(argument.names[0])
        expression = "-" * negate + self._expression(argument)
        return self._function(name, {"type": "generic_function", "expression": expression})

    def _shape(self, name: str, shape: Shape) -> str:
        self.distributions.append({"name": name} | self._distribution(name, shape))
        return name

    def _distribution(self, name: str, shape: Shape) -> Json:
        def value(key: str, negate: bool = False) -> float | str:
            return self._argument(f"{name}_{key}", shape.arguments[key], negate)

        x = {"x": self.x}
        if shape.density is not None and self._observable.name in shape.density.names:
            return {"type": "generic_dist", "expression": self._expression(shape.density)}
        if shape.coefficients:
            listed = [self._argument(f"{name}_c{k}", c) for k, c in enumerate(shape.coefficients)]
            return {"type": _POLYNOMIALS[shape.type], "coefficients": listed} | x
        match shape.type:
            case "gaussian":
                return {"type": "gaussian_dist", "mean": value("mean"), "sigma": value("sigma")} | x
            case "exponential":
                return {"type": "exponential_dist", "c": value("slope", negate=True)} | x
            case "power":
                terms = {"coefficients": [1.0], "exponents": [value("exponent")]}
                return {"type": "power_sum_dist"} | terms | x
            case "voigtian":
                given = {key: value(key) for key in VOIGT_KEYS}
                expression = voigt_expression(self.x, *given.values())
                return {"type": "generic_dist", "expression": expression, "voigtian": given}
            case "crystal_ball":
                return self._crystal_ball(shape, value)
            case "sum":
                return self._sum(name, shape)
        return {"type": "uniform_dist", "x": [self.x]}

    def _crystal_ball(self, shape: Shape, value: Callable[[str, bool], float | str]) -> Json:
        peak, sigma = {"m": self.x, "m0": value("mean", False)}, value("sigma", False)
        tails = [keys for keys in TAILS if keys[0] in shape.arguments]
        if len(tails) == 1:  # A negative α puts the tail on the right.
            alpha, n = value(tails[0][0], tails[0] != TAILS[0]), value(tails[0][1], False)
            return {"type": "crystalball_dist", "sigma": sigma, "alpha": alpha, "n": n} | peak
        both = {theirs: value(ours, False) for ours, theirs in DOUBLE_SIDED.items()}
        widths = {"sigma_L": sigma, "sigma_R": sigma}
        return {"type": "crystalball_doublesided_dist"} | peak | widths | both

    def _sum(self, name: str, shape: Shape) -> Json:
        names = {part: f"{name}_{self._safe(part)}" for part in shape.parts}
        summands = [self._shape(names[part], each) for part, each in shape.parts.items()]
        if len(summands) == 1:
            return {"type": "mixture_dist", "summands": summands, "coefficients": [1.0]}
        *others, _ = shape.parts
        fractions = [self._argument(f"{names[n]}_fraction", shape.fractions[n]) for n in others]
        keys = {"summands": summands, "coefficients": fractions, "extended": False}
        return {"type": "mixture_dist"} | keys
