"""The samples of `histfactory_dist`s, and the parameters that their modifiers call for.

ROOT correlates modifiers by their variables, and a workspace by their names.
"""

from collections.abc import Callable, Iterable

import numpy as np

from histlike.errors import listing
from histlike.workspace.formula import spelled
from histlike.workspace.hs3.dialect import CODES, from_tformula, unused
from histlike.workspace.hs3.node import Node
from histlike.workspace.hs3.settings import Group
from histlike.workspace.hs3.variables import Term, Variables
from histlike.workspace.values import Json

_OPERANDS = {"product": ("factors", " * "), "sum": ("summands", " + ")}


class Modifiers:
    def __init__(self, known: Variables, original: Callable[[str], str], free_alphas: bool) -> None:
        self.known, self.original = known, original
        self.expressions: dict[str, str] = {}
        self.interpolation: dict[str, str] = {}  # the codes that are not the default
        self.declared: set[str] = set()  # the parameters that only formulas have
        self._usual = "none" if free_alphas else "Gauss"
        self._groups: dict[str, Group] = {}  # by our name
        self._owners: dict[str, Group] = {}  # by ROOT's name for any of the components
        self._functions: dict[str, str] = {}  # our name, by ROOT's
        self._codes: dict[str, str] = {}

    def samples(self, pdf: Node, channel: str, n_bins: int) -> list[Json]:
        samples, with_staterror = [], []
        for index, sample in enumerate(pdf.each("samples")):
            nominal, modifiers = sample.get("data").get("contents").numbers(n_bins), []
            for modifier in sample.each("modifiers"):
                modifiers.append(made := self._modifier(modifier, pdf, nominal))
                if modifier.kind == "staterror":
                    made["data"] = _errors(sample, nominal)
                    with_staterror.append((modifier, made, nominal))
            name = self.original(sample.get("name", f"sample_{index}").text)
            samples.append({"name": name, "data": nominal, "modifiers": modifiers})
        if with_staterror:
            self._staterror(pdf, channel, *zip(*with_staterror, strict=True))
        return samples

    def finished(self, likelihood: Node) -> list[Group]:
        """Add the formulas and the constraints that stand apart, and return all the parameters."""
        while len(self.expressions) < len(self._functions):
            for function, name in list(self._functions.items())[len(self.expressions) :]:
                self.expressions[name] = self._formula(self.known.functions[function])
        for reference in likelihood.each("aux_distributions"):
            self._constrain(reference)
        for group in self._groups.values():
            is_constrained = any(term != Term() for term in group.terms)
            if group.type == "shapefactor" and len(group.modifiers) == 1 and is_constrained:
                group.type = "shapesys"
            if group.type != "shapesys" and group.type != "staterror":
                group.implied = []
            for modifier in group.modifiers:
                data = modifier["data"] if group.implied else None
                modifier.update(name=group.name, type=group.type, data=data)
        return list(self._groups.values())

    def _modifier(self, modifier: Node, pdf: Node, nominal: list[float]) -> Json:
        kind = modifier.kind
        if kind in ("normsys", "histosys"):
            return self._variation(modifier, pdf, len(nominal))
        if kind in ("shapesys", "shapefactor"):
            return self._per_bin(modifier, pdf, nominal)
        if kind == "staterror":
            return {}
        if kind not in ("normfactor", "custom"):
            raise modifier.refusal(f"The modifier type {kind!r} is not supported.")
        variable = _variable(modifier, "")
        if variable in self.known.functions:
            return {"name": self._function(variable), "type": "normfactor", "data": None}
        if kind == "custom" and variable not in self.known:
            raise modifier.refusal(f"There is no function {variable!r}. Add it to 'functions'.")
        terms = self.known.terms(modifier, [variable], [1.0], 1.0, "none")
        is_lumi = variable == "Lumi" and terms[0].word == "gaussian" and terms[0].width > 0
        if is_lumi and "lumi" not in self._groups:
            self._group(Group("lumi", "lumi", modifier, [variable], terms))
        group = self._group(
            Group(self.original(variable), "normfactor", modifier, [variable], terms)
        )
        return {"name": group.name, "type": group.type, "data": None}

    def _variation(self, modifier: Node, pdf: Node, n_bins: int) -> Json:
        kind, variable, given = modifier.kind, _variable(modifier, "alpha_"), modifier.get("data")
        self._note_code(modifier, pdf)
        terms = self.known.terms(modifier, [variable], [1.0], 0.0, self._usual)
        name = self.original(variable.removeprefix("alpha_"))
        group = self._group(Group(name, "normsys", modifier, [variable], terms))
        data: Json
        if kind == "normsys":
            data = {side: given.get(side).number for side in ("hi", "lo")}
        else:
            data = {f"{s}_data": given.get(s).get("contents").numbers(n_bins) for s in ("hi", "lo")}
        return {"name": group.name, "type": kind, "data": data}

    def _note_code(self, modifier: Node, pdf: Node) -> None:
        kind = modifier.kind
        given = modifier.get("interpolation", pdf.get("default_interpolation", 4).value)
        form = given.value
        form = tuple(map(form.get, ("type", "in", "out"))) if type(form) is dict else form
        code = next((code for code, forms in CODES[kind].items() if form in forms), None)
        if code is None:
            raise given.refusal(
                f"The interpolation {given.value} of a {kind} is not supported. "
                f"histlike has pyhf's {listing(CODES[kind])}."
            )
        if self._codes.setdefault(kind, code) != code:
            raise given.refusal(
                f"This {kind} is interpolated by {code}, and earlier ones by {self._codes[kind]}. "
                "histlike has one code for each type: choose one."
            )
        if code != next(iter(CODES[kind])):
            self.interpolation[kind] = code

    def _per_bin(self, modifier: Node, pdf: Node, nominal: list[float]) -> Json:
        """Read a shapesys or shapefactor. Which it is to us is known once all uses are."""
        if len(list(pdf.each("axes"))) > 1:
            raise modifier.refusal(
                f"A {modifier.kind} on several axes is not supported, because ROOT's versions "
                "order its bins differently. Unroll the histograms to one axis."
            )
        n_bins, name = len(nominal), modifier.get("name", _variable(modifier, "")).text
        variables = _gammas(modifier, name, n_bins)
        widths = modifier.get("data", {}).get("vals", []).numbers() or [0.0] * n_bins
        widths = modifier._replace(value=widths).numbers(n_bins)
        # ROOT writes a shapefactor as a shapesys whose Gaussian uncertainties are all zero.
        usual = "Poisson" if modifier.kind == "shapesys" else "none"
        terms = self.known.terms(modifier, variables, widths, 1.0, usual)
        is_held = terms[0].word == "poisson" and modifier.get("data", {}).has("vals")
        if not (any(term.width for term in terms) or is_held or "Const" in modifier.value.values()):
            terms = [Term()] * n_bins
        implied = [term.width * (y > 0) for term, y in zip(terms, nominal, strict=True)]
        new = Group(self.original(name), "shapefactor", modifier, variables, terms, implied)
        made = {"data": (np.array(implied) * np.abs(nominal)).tolist()}
        self._group(new).modifiers.append(made)
        return made

    def _staterror(
        self,
        pdf: Node,
        channel: str,
        sources: tuple[Node, ...],
        modifiers: tuple[Json, ...],
        yields: tuple[list[float], ...],
    ) -> None:
        first, shared = sources[0], pdf.get("staterror", {})
        total = np.sum(yields, axis=0)
        error = np.hypot.reduce([each["data"] for each in modifiers], axis=0, initial=0)
        relative = np.divide(error, total, out=np.zeros(len(total)), where=total != 0)
        stem = f"stat_{pdf.name.removeprefix('model_')}"
        variables, widths = _gammas(first, stem, len(total)), np.maximum(relative, 0).tolist()
        if any(_gammas(each, stem, len(total)) != variables for each in sources):
            raise first.refusal("The staterrors of one channel need the same 'parameters'.")
        usual = shared.get("constraint_type", shared.get("constraint", "Poisson").text).text
        terms = self.known.terms(first, variables, widths, 1.0, usual)
        threshold = shared.get("relThreshold", 0).number
        self.known.hold(v for v, width in zip(variables, widths, strict=True) if width < threshold)
        name = first.get("name", "staterror").text
        name = f"staterror_{channel}" if name == "staterror" else self.original(name)
        if variables[0] in self._owners:
            raise first.refusal("Channels cannot share the parameters of a staterror.")
        new = Group(name, "staterror", first, variables, terms, np.abs(relative).tolist())
        self._group(new).modifiers.extend(modifiers)

    def _group(self, new: Group) -> Group:
        """Return the parameter that has these variables, which is `new` if none does yet."""
        if (old := self._owners.get(new.variables[0])) is None:
            clash = len(set(new.variables) - self._owners.keys()) < len(new.variables)
        else:
            # A channel with fewer bins may share the first components of a shapefactor.
            clash = old.variables[: len(new.variables)] != new.variables
            clash |= old.type.replace("lumi", "normfactor") != new.type
        if clash or new.variables[0] in self.known.functions:
            raise new.source.refusal(
                f"This modifier shares {listing(new.variables, 3)} with another type of modifier, "
                "another bin or a function. A workspace cannot: give it variables of its own."
            )
        if old is None:
            new.name = unused(new.name, self._is_taken)
            self._groups[new.name] = new
            self._owners |= dict.fromkeys(new.variables, new)
            return new
        if old.terms == [Term()]:
            old.terms = new.terms
        elif new.terms not in (old.terms[: len(new.terms)], [Term()]):
            raise new.source.refusal(f"{old.name!r} has two different constraints. Keep one.")
        return old

    def _is_taken(self, name: str) -> bool:
        return name in self._groups or name in self._functions.values()

    def _function(self, function: str) -> str:
        if function not in self._functions:
            self._functions[function] = unused(self.original(function), self._is_taken)
        return self._functions[function]

    def _formula(self, function: Node) -> str:
        def label(name: str) -> str:
            if name in self.known.functions:
                return self._function(name)
            if name not in self._owners:
                if name not in self.known or name.startswith("obs_"):
                    raise function.refusal(
                        f"The function {function.name!r} uses {name!r}, which is not a parameter. "
                        "A factor cannot depend on the observable, and x[1] must be given its name."
                    )
                new = Group(self.original(name), "normfactor", function, [name], [Term()])
                self.declared.add(self._group(new).name)
            group = self._owners[name]
            return group.labels[group.variables.index(name)]

        if function.kind in ("generic_function", "generic"):
            return from_tformula(function.get("expression").text, label)
        if function.kind not in _OPERANDS:
            raise function.refusal(
                f"The function {function.name!r} has the type {function.kind!r}, which is not "
                "supported. histlike has generic_function, product and sum."
            )
        key, operator = _OPERANDS[function.kind]
        return operator.join(
            spelled(label(each.text)) if type(each.value) is str else repr(each.number)
            for each in function.each(key)
        )

    def _constrain(self, reference: Node) -> None:
        """Apply one of a likelihood's `aux_distributions`."""
        if (pdf := self.known.distributions.get(reference.text)) is None:
            raise reference.refusal(f"There is no distribution {reference.text!r}. Add it.")
        mean = self.known.functions.get(str(pdf.get("mean", "").value))
        arguments = [pdf.get("x", ""), pdf.get("mean", ""), *(mean.each("factors") if mean else ())]
        name = next((str(a.value) for a in arguments if str(a.value) in self._owners), "")
        term = self.known.named_term(reference, name or "any parameter", 0.0)
        group = self._owners[name]
        index = group.variables.index(name)
        if group.terms[index] not in (term, Term()):
            raise reference.refusal(f"{name!r} has two different constraints. Keep one.")
        group.terms[index] = term


def _variable(modifier: Node, prefix: str) -> str:
    listed: Iterable[Node] = modifier.each("parameters")
    first = modifier.get("parameter") if modifier.has("parameter") else next(iter(listed), None)
    return first.text if first else prefix + modifier.name


def _gammas(modifier: Node, stem: str, n_bins: int) -> list[str]:
    names = [each.text for each in modifier.each("parameters")]
    if names and len(names) != n_bins:
        raise modifier.refusal(f"There are {len(names)} parameters for {n_bins} bins.")
    return names or [f"gamma_{stem}_bin_{index}" for index in range(n_bins)]


def _errors(sample: Node, nominal: list[float]) -> list[float]:
    """Return a sample's statistical errors. Without any, ROOT takes its events as unweighted."""
    unweighted = np.sqrt(np.abs(nominal)).tolist()
    return sample.get("data").get("errors", unweighted).numbers(len(nominal))
