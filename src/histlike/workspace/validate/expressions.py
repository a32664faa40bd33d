"""A measurement's formulas: their checks, their order, and the parameters that they add."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from histlike._util.errors import listing, suggestion
from histlike._util.values import Json, member, named
from histlike.workspace.formula import Formula, FormulaError, inputs_of, parse
from histlike.workspace.parameters import Parameter, is_label, split_label
from histlike.workspace.validate.faults import Fault

_MAX_SUGGESTIONS = 6
_REPLACEABLE = ("normfactor", "normsys", "histosys")


def check_expressions(
    config: Json, modifiers: Mapping[str, Parameter], faults: list[Fault]
) -> tuple[dict[str, Formula], Mapping[str, Parameter]]:
    """Return the formulas, each after those that it uses, and all the parameters.

    The places of the faults are within `config`.
    """
    texts = member(config, "expressions")
    if type(texts) is not dict or not texts:
        return {}, modifiers
    declared = dict.fromkeys(name for _, name, _ in named(config, "parameters"))
    formulas: dict[str, Formula] = {}
    for name, text in texts.items():
        try:
            if type(name) is str and type(text) is str:
                _check_target(name, modifiers)
                formulas[name] = formula = parse(text)
                _check_names(formula, modifiers, declared | texts, len(faults) < _MAX_SUGGESTIONS)
        except FormulaError as error:
            faults.append(Fault(("expressions", name), f"has a formula for {name!r} that {error}"))

    used = {name for formula in formulas.values() for name in formula.names}
    new = [name for name in declared if name in used and name not in formulas] + list(formulas)
    added = [name for name in new if name not in modifiers and not is_label(name, modifiers)]
    return _in_order(formulas, faults), _with_scalars(modifiers, added)


def _check_target(name: str, modifiers: Mapping[str, Parameter]) -> None:
    stem = name if name in modifiers else split_label(name)[0]
    if stem in modifiers and (stem != name or modifiers[stem].types[0] not in _REPLACEABLE):
        raise FormulaError(
            f"would replace a {modifiers[stem].types[0]}. A formula can replace a normfactor, or "
            "the α of a normsys or histosys: choose one of those, or a new name for a derived "
            "quantity."
        )


def _check_names(
    formula: Formula, modifiers: Mapping[str, Parameter], others: Collection[str], hint: bool
) -> None:
    for name in formula.names:
        if name in modifiers and modifiers[name].first_in_channel:
            raise FormulaError(
                f"uses {name!r} {formula.where(name)}, which has one component per bin. "
                f"Name one of them, such as {name}[0]."
            )
        if not (name in modifiers or name in others or is_label(name, modifiers)):
            near = suggestion(name, [*map(str, others), *modifiers]) if hint else ""
            raise FormulaError(
                f"uses the unknown name {name!r} {formula.where(name)}.{near} Declare a new "
                f'parameter in \'parameters\', as {{"name": "{name}", "inits": [1], '
                '"bounds": [[-5, 5]]}.'
            )


def _in_order(formulas: dict[str, Formula], faults: list[Fault]) -> dict[str, Formula]:
    graph = {name: [n for n in each.names if n in formulas] for name, each in formulas.items()}
    try:
        return {name: formulas[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        cycle = error.args[1][::-1]
        complaint = (
            f"has a formula for {cycle[0]!r} that depends on itself: {' → '.join(cycle[:12])}. "
            "Write it in terms of new parameters, which have names of their own."
        )
        faults.append(Fault(("expressions", cycle[0]), complaint))
        return formulas


def _with_scalars(modifiers: Mapping[str, Parameter], names: list[str]) -> dict[str, Parameter]:
    """Insert parameters that have a normfactor's defaults, ahead of the per-bin ones."""
    parameters = {name: each for name, each in modifiers.items() if not each.first_in_channel}
    for position, name in enumerate(names, start=len(parameters)):
        parameters[name] = Parameter(
            name=name,
            types=("normfactor",),
            components=range(position, position + 1),
            first_in_channel={},
            is_modifier=False,
        )
    shift = len(names)
    for name, each in modifiers.items():
        if each.first_in_channel:
            parameters[name] = replace(
                each,
                components=range(each.components.start + shift, each.components.stop + shift),
                first_in_channel={c: first + shift for c, first in each.first_in_channel.items()},
            )
    return parameters


def active_formulas(
    formulas: Mapping[str, Formula], parameters: Mapping[str, Parameter]
) -> set[str]:
    """Return the names that some yield depends on through a formula, the formulas' own included."""
    return inputs_of(formulas, {name for name in formulas if parameters[name].is_modifier})


def expression_warnings(
    title: str, formulas: Mapping[str, Formula], parameters: Mapping[str, Parameter]
) -> Iterator[str]:
    """A misspelt normfactor would pass for a derived quantity, and change nothing."""
    acts = active_formulas(formulas, parameters)
    idle = [name for name, each in parameters.items() if not (each.is_modifier or name in acts)]
    factors = [n for n, each in parameters.items() if each.is_modifier and n not in formulas]
    if loose := [name for name in idle if name not in formulas]:
        users = [name for name in idle if name in formulas and set(formulas[name].names) & {*loose}]
        hints = dict.fromkeys(suggestion(name, factors) for name in users[:_MAX_SUGGESTIONS])
        yield (
            f"{title} has the new parameters {listing(loose)}, on which no yield depends, "
            f"because no sample has the normfactor {listing(users)}.{''.join(hints)}"
        )
        return
    by_letters = {_letters(name): name for name in factors}
    for name in idle:
        if (twin := by_letters.get(_letters(name))) and twin not in formulas[name].names:
            yield f"{title} has a formula for {name!r}, which no sample has. Did you mean {twin!r}?"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
