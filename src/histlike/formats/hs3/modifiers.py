"""The samples of `histfactory_dist`s, and the parameters that their modifiers call for.

ROOT correlates modifiers by their variables, and a workspace by their names.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from histlike._util.errors import listing
from histlike._util.values import Json, unused_name
from histlike.formats.hs3.dialect import CODES, FLAT
from histlike.formats.hs3.functions import Operand, formula_of, is_number, translated
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.variables import Term, VariableGroup, Variables
from histlike.workspace.formula import quote_name
from histlike.workspace.shapes import text_of

_LOGNORMAL_REACH = 10  # how many σ the logarithm of a log-normal parameter may move


class Modifiers:
    def __init__(
        self, variables: Variables, original: Callable[[str], str], free_alphas: bool
    ) -> None:
        self.variables, self.original = variables, original
        self.formulas: dict[str, str] = {}
        self.interpolation: dict[str, str] = {}  # the codes that are not the default
        self.declared: set[str] = set()  # the parameters that only formulas have
        self._usual = "none" if free_alphas else "Gauss"
        self._groups: dict[str, VariableGroup] = {}  # by our name
        self._owners: dict[str, VariableGroup] = {}  # by ROOT's name for any of the components
        self._functions: dict[str, str] = {}  # our name, by ROOT's
        self._codes: dict[str, str] = {}
        self._aliases: dict[tuple[str, str], str] = {}  # by parameter and modifier type
        self.warnings: list[str] = []
        self.constraints: list[Node] = []  # the names of those that multiply parametric channels

    def samples(self, pdf: Node, channel: str, n_bins: int) -> list[Json]:
        samples, with_staterror = [], []
        for index, sample in enumerate(pdf.each("samples")):
            nominal = sample.get("data").get("contents").numbers(n_bins)
            given = list(sample.each("modifiers"))
            modifiers = [self._modifier(m, pdf, nominal) for m in given if m.kind != "staterror"]
            self._rename_repeats(modifiers)
            if staterror := next((each for each in given if each.kind == "staterror"), None):
                modifiers.append({"data": _errors(sample, staterror, nominal)})
                if _leads_without_error(sample, nominal) and not self.variables.is_from_root:
                    self._note_difference(
                        "errors of 0 or less in a sample's first bins, and takes √N"
                    )
                with_staterror.append((staterror, modifiers[-1], nominal))
            name = self.original(sample.get("name", f"sample_{index}").text)
            samples.append({"name": name, "data": nominal, "modifiers": modifiers})
        if with_staterror:
            self._staterror(pdf, channel, *zip(*with_staterror, strict=True))
        return samples

    def scalars(self, given: list[Node]) -> list[Json]:
        """Return the normfactors and normsys of a sample that is no histogram."""
        modifiers = [self._modifier(each, each, [1.0]) for each in given]
        self._rename_repeats(modifiers)
        return modifiers

    def _rename_repeats(self, modifiers: list[Json]) -> None:
        """ROOT applies a repeated modifier each time, so a normfactor given twice is squared."""
        seen = set()
        for each in (modifier for modifier in modifiers if "name" in modifier):
            while (each["name"], each["type"]) in seen:
                each["type"] = each["type"].replace("lumi", "normfactor")
                each["name"] = self._alias(each["name"], each["type"])
            seen.add((each["name"], each["type"]))

    def finish(self, likelihood: Node) -> list[VariableGroup]:
        """Add the formulas and the constraints that stand apart, and return all the parameters."""
        while pending := [(f, n) for f, n in self._functions.items() if n not in self.formulas]:
            for function, name in pending:
                node = self.variables.functions[function]
                self.formulas[name] = self.formula(node, partial(self.operand, user=node))
        # RooFit drops a factor that constrains none of the model's parameters.
        acting = [c for c in self.constraints if self.variables.reach(c.text) & self._owners.keys()]
        for reference in (*acting, *likelihood.each("aux_distributions")):
            self._constrain(reference)
        for group in list(self._groups.values()):
            if group.terms[0].word == "lognormal" and not group.modifiers:
                self._take_logarithm(group)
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
        if kind not in ("normfactor", "custom"):
            raise modifier.error(f"The modifier type {kind!r} is not supported.")
        variable = _variable(modifier, "")
        if variable in self.variables.functions:
            return {"name": self._function(variable), "type": "normfactor", "data": None}
        if kind == "custom" and variable not in self.variables:
            raise modifier.error(f"There is no function {variable!r}. Add it to 'functions'.")
        terms = self.variables.terms(modifier, [variable], [1.0], 1.0, "none")
        is_lumi = variable == "Lumi" and terms[0].word == "gaussian" and terms[0].width > 0
        if is_lumi and "lumi" not in self._groups:
            self._group(VariableGroup("lumi", "lumi", modifier, [variable], terms))
        if modifier.get("name", variable).text != variable:
            self._note_difference("the 'parameter' of a normfactor, and uses its 'name'")
        if modifier.has("constraint") and terms != [Term()]:
            self._note_difference("the 'constraint' of a normfactor, and leaves it free")
        new = VariableGroup(self.original(variable), "normfactor", modifier, [variable], terms)
        return self._scalar(new) | {"data": None}

    def _scalar(self, new: VariableGroup) -> Json:
        """Return the name and type by which a modifier refers to a variable of one component."""
        old = self._owners.get(new.variables[0], new)
        kind = old.type.replace("lumi", "normfactor")
        if kind != new.type and not old.modifiers:
            shared = self._group(replace(new, type=kind))
            return {"name": self._alias(shared.name, new.type), "type": new.type}
        group = self._group(new)
        return {"name": group.name, "type": group.type}

    def _alias(self, name: str, kind: str) -> str:
        """Return a formula equal to a parameter, for a second type or a second use on a sample."""
        if (name, kind) not in self._aliases:
            self._aliases[name, kind] = alias = unused_name(name, self._is_taken)
            self.formulas[alias] = quote_name(name)
        return self._aliases[name, kind]

    def _note_difference(self, what: str) -> None:
        self.warnings.append(f"histlike follows the file where ROOT 6.40 ignores {what}.")

    def _variation(self, modifier: Node, pdf: Node, n_bins: int) -> Json:
        kind, variable, given = modifier.kind, _variable(modifier, "alpha_"), modifier.get("data")
        self._note_code(modifier, pdf)
        data: Json
        if kind == "normsys":
            data = {side: given.get(side).number for side in ("hi", "lo")}
            if min(data.values()) < 0:
                self.warnings.append(
                    f"The normsys of {variable!r} has a negative factor. It is read as 0, as ROOT "
                    "reads it from HS3."
                )
                data = {side: max(factor, 0.0) for side, factor in data.items()}
        else:
            data = {f"{s}_data": given.get(s).get("contents").numbers(n_bins) for s in ("hi", "lo")}
        if variable in self.variables.functions:
            return {"name": self._function(variable), "type": kind, "data": data}
        terms = self.variables.terms(modifier, [variable], [1.0], 0.0, self._usual)
        name = self.original(variable.removeprefix("alpha_"))
        new = VariableGroup(name, "normsys", modifier, [variable], terms)
        return self._scalar(new) | {"type": kind, "data": data}

    def _note_code(self, modifier: Node, pdf: Node) -> None:
        # pyhs3 keeps the code with the modifier's data.
        kind, holder = modifier.kind, modifier
        if not modifier.has("interpolation") and modifier.get("data").has("interpolation"):
            holder = modifier.get("data")
        given = holder.get("interpolation", pdf.get("default_interpolation", 4).value)
        form = given.value
        form = tuple(map(form.get, ("type", "in", "out"))) if type(form) is dict else form
        code = next((code for code, forms in CODES[kind].items() if form in forms), None)
        if code is None:
            raise given.error(
                f"The interpolation {given.value} of a {kind} is not supported. "
                f"histlike has pyhf's {listing(CODES[kind])}."
            )
        if self._codes.setdefault(kind, code) != code:
            raise given.error(
                f"This {kind} is interpolated by {code}, and earlier ones by {self._codes[kind]}. "
                "histlike has one code for each type: choose one."
            )
        if code != next(iter(CODES[kind])):
            self.interpolation[kind] = code
            if kind == "histosys" or not modifier.has("interpolation"):
                self._note_difference(f"the interpolation {code} of a {kind}")

    def _per_bin(self, modifier: Node, pdf: Node, nominal: list[float]) -> Json:
        """Read a shapesys or shapefactor. `finish` settles its type once all uses are known."""
        if len(list(pdf.each("axes"))) > 1:
            raise modifier.error(
                f"A {modifier.kind} on several axes is not supported, because ROOT's versions "
                "order its bins differently. Unroll the histograms to one axis."
            )
        n_bins, name = len(nominal), modifier.get("name", _variable(modifier, "")).text
        variables = _gammas(modifier, name, n_bins)
        widths = modifier.get("data", {}).get("vals", []).numbers() or [0.0] * n_bins
        widths = modifier._replace(value=widths).numbers(n_bins)
        usual = "Gauss" if modifier.kind == "shapesys" else "none"
        terms = self.variables.terms(modifier, variables, widths, 1.0, usual)
        if any(term.width for term in terms):
            terms = self._with_free_bins(variables, terms, nominal)
        else:
            # ROOT writes a shapefactor as a shapesys of Gaussian widths 0, and lists it as free.
            is_held = terms[0].word != "none" and modifier.get("data", {}).has("vals")
            self.variables.hold(variables if is_held or "Const" in modifier.value.values() else ())
            is_free = not all(map(self.variables.is_constant, variables))
            terms = [Term()] * n_bins if is_free or terms[0].word != "poisson" else terms
        implied = [term.width * (y > 0) for term, y in zip(terms, nominal, strict=True)]
        new = VariableGroup(self.original(name), "shapefactor", modifier, variables, terms, implied)
        made = {"data": (np.array(implied) * np.abs(nominal)).tolist()}
        self._group(new).modifiers.append(made)
        return made

    def _with_free_bins(
        self, variables: list[str], terms: list[Term], nominal: Sequence[float]
    ) -> list[Term]:
        """ROOT leaves a bin of width 0 unconstrained if it is listed as free: make it very wide."""
        width = FLAT**2
        return [
            Term(term.word, width, width**-2 if term.word == "poisson" else 1.0)
            if term.word != "none"
            and not term.width
            and y
            and self.variables.is_listed_as_free(name)
            else term
            for name, term, y in zip(variables, terms, nominal, strict=True)
        ]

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
            raise first.error("The staterrors of one channel need the same 'parameters'.")
        usual = shared.get("constraint_type", shared.get("constraint", "Poisson").text).text
        terms = self.variables.terms(first, variables, widths, 1.0, usual)
        terms = self._with_free_bins(variables, terms, total.tolist())
        # ROOT's own exports have the constraint where its import does not look.
        is_overlooked = terms[0].word != "poisson" and not shared.has("constraint_type")
        if is_overlooked and not self.variables.is_from_root:
            self._note_difference("the constraint of a staterror, and makes it Poisson")
        threshold = shared.get("relThreshold", 0).number
        self.variables.hold(
            v for v, width in zip(variables, widths, strict=True) if width < threshold
        )
        name = first.get("name", "staterror").text
        name = f"staterror_{channel}" if name == "staterror" else self.original(name)
        if variables[0] in self._owners:
            raise first.error("Channels cannot share the parameters of a staterror.")
        new = VariableGroup(name, "staterror", first, variables, terms, np.abs(relative).tolist())
        self._group(new).modifiers.extend(modifiers)

    def _group(self, new: VariableGroup) -> VariableGroup:
        """Return the parameter that has these variables, which is `new` if none does yet."""
        if (old := self._owners.get(new.variables[0])) is None:
            clash = len(set(new.variables) - self._owners.keys()) < len(new.variables)
        else:
            # A channel with fewer bins may share the first components of a shapefactor.
            clash = old.variables[: len(new.variables)] != new.variables
            clash |= old.type.replace("lumi", "normfactor") != new.type
        if clash or new.variables[0] in self.variables.functions:
            raise new.source.error(
                f"This modifier shares {listing(new.variables, 3)} with another type of modifier, "
                "another bin or a function. A workspace cannot: give it variables of its own."
            )
        if old is None:
            new.name = unused_name(new.name, self._is_taken)
            self._groups[new.name] = new
            self._owners |= dict.fromkeys(new.variables, new)
            return new
        if old.terms == [Term()]:
            old.terms = new.terms
        elif new.terms not in (old.terms[: len(new.terms)], [Term()]):
            raise new.source.error(f"{old.name!r} has two different constraints. Keep one.")
        return old

    def _is_taken(self, name: str) -> bool:
        return name in self._groups or name in self.formulas or name in self._functions.values()

    def _function(self, function: str) -> str:
        if function not in self._functions:
            self._functions[function] = unused_name(self.original(function), self._is_taken)
        return self._functions[function]

    def operand(self, node: Node, user: Node) -> str:
        """Return a number, a variable or a function, which `user` names, as part of a formula."""
        if type(node.value) is not str:
            return text_of(node.number)
        if (name := node.text) in self.variables.functions:
            return quote_name(self._function(name))
        if name not in self._owners:
            if name not in self.variables and is_number(name):  # as ROOT names its constants
                return text_of(float(name))
            if name not in self.variables or name.startswith("obs_"):
                raise user.error(
                    f"The function {user.name!r} uses {name!r}, which is not a parameter. "
                    "Declare it. A factor cannot depend on the observable."
                )
            new = VariableGroup(self.original(name), "normfactor", user, [name], [Term()])
            self.declared.add(self._group(new).name)
        group = self._owners[name]
        return quote_name(group.labels[group.variables.index(name)])

    def formula(self, function: Node, operand: Operand) -> str:
        """Return a function, or a generic distribution, as a formula."""
        if function.kind not in ("generic_function", "generic", "generic_dist"):
            return formula_of(function, operand)
        known = self.variables
        names = known.functions.keys() | self._owners
        found = translated(function, lambda name: name in names or name in known, operand)
        if found.truncates:
            self.warnings.append(
                f"The function {function.name!r} divides integers, so the remainder is dropped, "
                "as in ROOT: 1/2 is 0. If a half is meant, write 1./2."
            )
        return found.text

    def _take_logarithm(self, group: VariableGroup) -> None:
        """Make a log-normal parameter the exponential of a new Gaussian one."""
        (variable,), (_, width, centre) = group.variables, group.terms[0]
        if self.variables.is_constant(variable):
            group.terms = [Term()]
            return
        reach = centre - _LOGNORMAL_REACH * width, centre + _LOGNORMAL_REACH * width
        ends = self.variables.bounds(variable, (0, 0))
        lower, upper = (math.log(e) if e > 0 else far for e, far in zip(ends, reach, strict=True))
        name, logarithm = unused_name(f"log_{group.name}", self._is_taken), f"log({variable})"
        self.variables.declare(logarithm, value=centre, min=lower, max=upper)
        terms = [Term("gaussian", width, centre)]
        self._groups[name] = VariableGroup(name, "normfactor", group.source, [logarithm], terms)
        self.declared = self.declared - {group.name} | {name}
        self.formulas[self._groups.pop(group.name).name] = f"exp({quote_name(name)})"

    def _constrain(self, reference: Node) -> None:
        """Apply a constraint that stands apart from the modifiers."""
        if (pdf := self.variables.distributions.get(reference.text)) is None:
            raise reference.error(f"There is no distribution {reference.text!r}. Add it.")
        mean = self.variables.functions.get(str(pdf.get("mean", "").value))
        arguments = [pdf.get(key, "") for key in ("x", "mean", "mu")]
        arguments += mean.each("factors") if mean else ()
        name = next((str(a.value) for a in arguments if str(a.value) in self._owners), "")
        term = self.variables.named_term(reference, name or "any parameter", 0.0)
        group = self._owners[name]
        index = group.variables.index(name)
        if group.terms[index] not in (term, Term()):
            raise reference.error(f"{name!r} has two different constraints. Keep one.")
        group.terms[index] = term


def _variable(modifier: Node, prefix: str) -> str:
    listed: Iterable[Node] = modifier.each("parameters")
    first = modifier.get("parameter") if modifier.has("parameter") else next(iter(listed), None)
    return first.text if first else prefix + modifier.name


def _gammas(modifier: Node, stem: str, n_bins: int) -> list[str]:
    names = [each.text for each in modifier.each("parameters")]
    if names and len(names) != n_bins:
        raise modifier.error(f"There are {len(names)} parameters for {n_bins} bins.")
    return names or [f"gamma_{stem}_bin_{index}" for index in range(n_bins)]


def _leads_without_error(sample: Node, nominal: list[float]) -> bool:
    pairs = zip(nominal, sample.get("data").get("errors", []).numbers(), strict=False)
    return any(y for y, _ in takewhile(lambda pair: pair[1] <= 0, pairs))


def _errors(sample: Node, staterror: Node, nominal: list[float]) -> list[float]:
    """Return a sample's statistical errors. Without any, ROOT takes its events as unweighted."""
    unweighted = np.sqrt(np.abs(nominal)).tolist()
    given = sample.get("data").get("errors", unweighted)
    if not sample.get("data").has("errors"):  # pyhs3 may keep them with the modifier.
        given = staterror.get("data", {}).get("uncertainties", unweighted)
    # ROOT keeps the squares, and exports a negative error for a negative yield.
    return [abs(error) if error * error else 0.0 for error in given.numbers(len(nominal))]
