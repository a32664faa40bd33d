"""Declarations of terms: templates that are added to a sample, each times a formula."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing, suggestion
from histlike.workspace.build.declarations import Label, SampleSpec, Settings, sample
from histlike.workspace.build.inputs import (
    Binned,
    Histogram,
    Origin,
    origin_of_call,
    read_histogram,
)
from histlike.workspace.build.modifiers import (
    TERMS,
    Effect,
    ModifierOptions,
    ModifierSpec,
    NominalSample,
    new_modifier,
)
from histlike.workspace.build.selection import Each, Names, Values, each
from histlike.workspace.formula import Formula, FormulaError, parse

# Some templates, and the function that makes terms of them.
TermInputs: TypeAlias = tuple[Sequence[Values[Histogram]], Callable[..., Iterable[Effect]]]


class SampleOptions(TypedDict, total=False):
    """The options of `sample`."""

    channels: Names
    mc_stat: bool
    label: Label
    color: str


class PoiSpec(NamedTuple):
    """The POIs of the first measurement, unless the workspace is given others."""

    names: tuple[str, ...]


def term(formula: str, template: Each[Binned], **options: Unpack[ModifierOptions]) -> ModifierSpec:
    """Declare a template that is added to a sample's yields, times a formula.

    A name in the formula that is nothing else becomes a parameter, which starts at 0 and stays
    within ±100 unless `parameter` says otherwise.
    """
    origin = origin_of_call("term", formula)
    inputs = [each(template, read_histogram, origin)]
    return new_modifier(origin, options, inputs, term_effects([read_formula(formula, origin).text]))


def read_formula(text: object, origin: Origin) -> Formula:
    if not isinstance(text, str):
        raise origin.error(f"has {text!r:.40} where a formula belongs. Give one such as 'c**2'.")
    try:
        return parse(text)
    except FormulaError as error:
        raise origin.error(f"has a formula that {error}") from None


def term_effects(
    formulas: Sequence[str], mix: Callable[[Floats], Floats] = lambda templates: templates
) -> Callable[..., Iterable[Effect]]:
    """Return the effects of terms. `mix` turns the given templates, as rows, into theirs."""

    def effects(target: NominalSample, at: Origin, *given: Histogram) -> list[Effect]:
        templates = mix(np.array([target.binning.yields(each, at) for each in given]))
        return [(TERMS, dict(zip(formulas, templates.tolist(), strict=True)))]

    return effects


def sample_with_terms(
    origin: Origin,
    nominal: Any,
    terms: Iterable[TermInputs],
    settings: Settings,
    options: SampleOptions,
) -> list[SampleSpec | ModifierSpec]:
    """Declare the sample that `origin` names, and terms whose parameters have these settings."""
    declared = sample(origin.name, nominal, **_checked_options(options, origin))
    where: ModifierOptions = {"samples": origin.name}
    if "channels" in options:
        where["channels"] = declared.scope.channels or ()
    return [declared, *(new_modifier(origin, where, *pair, settings) for pair in terms)]


def _checked_options(options: SampleOptions, origin: Origin) -> SampleOptions:
    given: Mapping[str, Any] = options
    for key in given:
        if key not in (known := SampleOptions.__annotations__):
            hint = suggestion(key, known) or f" A sample takes {listing(known)}."
            raise origin.error(f"has the unknown option {key!r}.{hint}")
    return options
