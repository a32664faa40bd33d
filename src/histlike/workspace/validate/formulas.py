"""Validating the formulas of a measurement and of shapes, and finding the parameters they add."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from histlike._util.errors import suggestion
from histlike._util.values import (
    Json,
    member,
    named,
)
from histlike.workspace.formula import Formula, FormulaError, parse
from histlike.workspace.parameters import Parameter, is_label, split_label
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.shapes import ShapeFormulas, key_of

MAX_SUGGESTIONS = 6  # each one compares a name with every parameter's
_REPLACEABLE = ("normfactor", "normsys", "histosys", "term")


def check_formulas(
    config: Json, modifiers: Mapping[str, Parameter], faults: list[Fault]
) -> tuple[dict[str, Formula], Mapping[str, Parameter]]:
    """Return the formulas in dependency order, and the parameters with those that they add.

    The paths of the faults start at `config`.
    """
    given = member(config, "expressions")
    texts = {name: name for name, each in modifiers.items() if each.is_formula}
    texts |= given if type(given) is dict else {}
    if not texts:
        return {}, modifiers
    declared = dict.fromkeys(name for _, name, _ in named(config, "parameters"))
    formulas: dict[str, Formula] = {}
    for name, text in texts.items():
        try:
            if type(name) is str and type(text) is str:
                _check_target(name, modifiers)
                formulas[name] = formula = parse(text)
                _check_names(formula, modifiers, declared | texts, len(faults) < MAX_SUGGESTIONS)
        except FormulaError as error:
            faults.append(Fault(("expressions", name), f"has a formula for {name!r} that {error}"))

    used = {name for formula in formulas.values() for name in formula.names}
    new = [name for name in declared if name in used and name not in formulas] + list(formulas)
    added = [name for name in new if name not in modifiers and not is_label(name, modifiers)]
    return _in_order(formulas, faults), _with_scalars(modifiers, added)


def with_shape_parameters(
    config: Json, known: Mapping[str, Parameter], shapes: ShapeFormulas, faults: list[Fault]
) -> dict[str, Parameter]:
    """Return the parameters with those that only shapes read. Unknown names are faults."""
    declared = dict.fromkeys(name for _, name, _ in named(config, "parameters"))
    for path, name in shapes.observables.items():
        if name in known or name in declared:
            message = f"has the observable {name!r}, which is also a parameter. Rename one."
            faults.append(Fault((*path, "observable", "name"), message))
    used: set[str] = set()
    for path, formula in shapes.formulas.items():
        observable = shapes.observables[path[:2]]
        try:
            if observable in formula.names and key_of(path) != "density":
                raise FormulaError(
                    f"uses the observable {observable!r}. Only the density of a shape of the "
                    "type 'formula' can: write the whole shape as one."
                )
            _check_names(formula, known, {*declared, observable}, len(faults) < MAX_SUGGESTIONS)
        except FormulaError as error:
            faults.append(Fault(path, f"has a formula for {key_of(path)} that {error}"))
        used.update(set(formula.names) - {observable})
    added = [name for name in declared if name in used and not is_label(name, known)]
    choices: dict[str, int] = {}
    for path, (name, size) in shapes.envelopes.items():
        if name in known or name in used or name in choices:
            message = f"has an envelope, whose choice is called {name!r}, a name that is in use."
            faults.append(Fault(path, f"{message} Rename the sample, or that parameter."))
        else:
            choices[name] = size
    parameters = _with_scalars(known, [*added, *choices])
    parameters |= {name: replace(parameters[name], choices=n) for name, n in choices.items()}
    stems = {name if name in parameters else split_label(name)[0] for name in used}
    return {n: replace(p, in_shape=True) if n in stems else p for n, p in parameters.items()}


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
        message = (
            f"has a formula for {cycle[0]!r} that depends on itself: {' → '.join(cycle[:12])}. "
            "Write it in terms of new parameters, which have names of their own."
        )
        faults.append(Fault(("expressions", cycle[0]), message))
        return formulas


def _with_scalars(modifiers: Mapping[str, Parameter], names: list[str]) -> dict[str, Parameter]:
    """Insert new scalar parameters, with a normfactor's defaults, ahead of the per-bin ones."""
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
