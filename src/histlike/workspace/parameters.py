"""The parameters of a measurement, in pyhf's order."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask, read_only
from histlike._util.errors import HistlikeError, suggestion
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.structure import HistosysCode, NormsysCode


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Parameter:
    """The parameter of one modifier name, like pyhf's paramset: one component, or one per bin."""

    name: str
    types: tuple[str, ...]  # ("histosys", "normsys") where both share the name
    components: range  # positions in the parameter vector
    # For the per-bin types, the position that goes with the first bin of each channel.
    first_in_channel: Mapping[str, int]
    is_formula: bool = False  # True if the name is the formula of a term
    is_modifier: bool = True  # False if only formulas or shapes have the name
    in_shape: bool = False  # whether a shape reads it, or one of its components
    choices: int = 0  # for the parameter of an envelope, the number of its parts


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Parameters:
    """Every parameter and its settings. Arrays are read-only and ordered as `labels`."""

    by_name: Mapping[str, Parameter]
    labels: tuple[str, ...]  # "name", or "name[i]" for the per-bin types
    init: Floats
    lower: Floats
    upper: Floats  # infinite for a POI whose bounds the workspace does not declare
    fixed: Mask
    sigma: Floats  # the width of a Gaussian constraint, else 0
    asymmetry: Floats  # The width is sigma + this above `auxdata`, and sigma − this below.
    tau: Floats  # the rate per unit γ of a Poisson constraint, else 0
    auxdata: Floats  # what the constraint observed; 0 where there is none
    # By name, in dependency order. A formula's component is `fixed`, as no fit varies it.
    formulas: Mapping[str, Formula] = field(default_factory=dict)
    # The parameters of the channels that are no validation regions; None without such regions.
    fitted_layout: Mapping[str, Parameter] | None = None

    @property
    def derived(self) -> Mask:
        """A mask of the components whose value a formula gives."""
        return self.mask(self.formulas)

    @property
    def expressions(self) -> dict[str, Formula]:
        """The formulas that the measurement gives, without those that are the names of terms."""
        return {name: each for name, each in self.formulas.items() if each.text != name}

    @property
    def of_terms(self) -> Mask:
        """A mask of the formulas that only terms name. Tables leave them out."""
        return self.mask(self.formulas.keys() - self.expressions.keys())

    def with_derived(self, values: Floats, undefined: float = np.nan) -> Floats:
        """Return a copy of a vector, or of rows of them, with the formulas' values filled in."""
        values = values.copy()
        if not self.formulas:
            return values
        for name, formula in self.formulas.items():
            inputs = {each: values[..., self.index(each)] for each in formula.names}
            values[..., self.index(name)] = formula.evaluate(inputs)
        return np.where(np.isfinite(values), values, undefined)

    @property
    def constrained(self) -> Mask:
        return (self.sigma > 0) | (self.tau > 0)

    @property
    def per_bin(self) -> Mask:
        """A mask of the components of per-bin types, and of the scalars that act on one bin."""
        return self.mask(
            name
            for name, each in self.by_name.items()
            if each.first_in_channel or each.types[0] in ONE_BIN_TYPES
        )

    @property
    def gamma_factors(self) -> Mask:
        """A mask of the normfactors that start, as a gmN does, at N + 1 for a Poisson count of N.

        That is the mean of their gamma distribution, where Combine generates pre-fit Asimov data.
        """
        mask = np.isclose(self.init * self.tau, self.auxdata + 1, rtol=0, atol=0.1) & ~self.fixed
        if not (mask := mask & (self.tau > 0)).any():
            return mask
        return mask & self.mask(n for n, p in self.by_name.items() if p.types[0] == "normfactor")

    def constraint_of(self, name: str) -> str:
        """Return "gaussian", "poisson" or "none"."""
        first = self.components(name).start
        return "gaussian" if self.sigma[first] else "poisson" if self.tau[first] else "none"

    def centres(self, auxdata: Floats) -> Floats:
        """Return θ₀, where each constraint peaks."""
        return auxdata / np.where(self.tau > 0, self.tau, 1)

    def widths(self, auxdata: Floats, side: Floats | float = 0) -> Floats:
        """Return σ₀, the width of each constraint, and 0 where there is none.

        If the two widths of a Gaussian differ, the sign of `side` chooses one, and 0 their mean.
        """
        poisson = self.centres(np.sqrt(np.where(auxdata > 0, auxdata, 1)))
        return np.where(self.tau > 0, poisson, self.sigma + np.sign(side) * self.asymmetry)

    def matching(self, patterns: Iterable[str]) -> Mask:
        """Return the components whose name or label is, or matches, a pattern such as `JES*`."""
        return self.mask(matching(patterns, dict.fromkeys([*self.by_name, *self.labels])))

    def mask(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.labels), dtype=bool)
        for name in names:
            mask[self.components(name)] = True
        return mask

    def components(self, name: str) -> range:
        """Return the positions of a parameter, or of one component such as `"stat[2]"`."""
        if name in self.by_name:
            return self.by_name[name].components
        if name not in self.labels:
            hint = suggestion(name, self.labels) or " `histlike inspect` lists the parameters."
            raise HistlikeError(f"The model has no parameter {name!r}.{hint}")
        return range(self.labels.index(name), self.labels.index(name) + 1)

    def index(self, name: str) -> int:
        """Return the position of a parameter that has one component."""
        components = self.components(name)
        if len(components) != 1:
            raise HistlikeError(
                f"{name!r} has {len(components)} components. "
                f"Name one of them, such as {self.labels[components[0]]!r}."
            )
        return components[0]

    def settings(self, positions: Sequence[int]) -> dict[str, list[Any]]:
        """Return some components' values under the keys that a measurement's entries have."""
        columns = {"inits": self.init, "fixed": self.fixed, "auxdata": self.auxdata}
        columns |= {"sigmas": self.sigma + self.asymmetry, "factors": self.tau}
        columns |= {"sigmas_below": self.sigma - self.asymmetry}
        bounds = np.column_stack([self.lower[positions], self.upper[positions]]).tolist()
        return {key: each[positions].tolist() for key, each in columns.items()} | {"bounds": bounds}

    def without_validation(self) -> tuple["Parameters", Indices]:
        """Return the parameters as pyhf orders them once the validation regions are pruned.

        The second value is the position that each component has here. A model with formulas has
        no counterpart in pyhf, and keeps all its parameters.
        """
        layout = self.fitted_layout
        if (
            layout is None
            or self.formulas
            or any(p.in_shape or p.choices for p in self.by_name.values())
        ):
            return self, np.arange(len(self.labels))
        positions: list[int] = []
        for name, new in layout.items():
            old = self.by_name[name]
            # Each run of components belongs to one channel, or to all that share them.
            runs = {first: old.first_in_channel[c] for c, first in new.first_in_channel.items()}
            runs = runs or {new.components.start: old.components.start}
            for first, stop in pairwise([*runs, new.components.stop]):
                positions += range(runs[first], runs[first] + stop - first)
        keys = ("init", "lower", "upper", "fixed", "sigma", "asymmetry", "tau", "auxdata")
        arrays: dict[str, Any] = {key: read_only(getattr(self, key)[positions]) for key in keys}
        pruned = Parameters(by_name=layout, labels=labels_of(layout), **arrays)
        return pruned, np.array(positions, dtype=np.intp)

    def labelled(self, mask: Mask) -> tuple[str, ...]:
        return tuple([self.labels[index] for index in mask.nonzero()[0].tolist()])


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Measurement:
    name: str
    pois: tuple[str, ...]  # as named by the workspace, whether or not they exist
    parameters: Parameters
    warnings: tuple[str, ...]  # all that a user of this measurement should know, as sentences
    normsys: NormsysCode = "code4"
    histosys: HistosysCode = "code4p"
    # Its entries by name, with those for parameters that only a signal would add.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def signal_factors(self) -> set[str]:
        """The names of the POIs, and of the factors that move with one through formulas."""
        by_name, formulas = self.parameters.by_name, self.parameters.formulas

        def sources(names: Collection[str]) -> set[str]:
            stems = (n if n in by_name else split_label(n)[0] for n in inputs_of(formulas, names))
            present = (name for name in stems if name in by_name)
            return {n for n in present if not constrained[by_name[n].components.start]}

        constrained = self.parameters.constrained
        of_pois = sources(self.pois) | {p if p in by_name else split_label(p)[0] for p in self.pois}
        return of_pois | {name for name in formulas if sources([name]) & of_pois}


def labels_of(parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
    """Return the name of each component, as pyhf's `par_names` has it."""
    labels: list[str] = []
    for name, each in parameters.items():
        if each.first_in_channel:
            labels += [f"{name}[{index}]" for index in range(len(each.components))]
        else:
            labels.append(name)
    return tuple(labels)


def position_of(name: str, parameters: Mapping[str, Parameter]) -> int | None:
    """Return where a parameter begins or a component such as "stat[2]" is; None if absent."""
    if name in parameters:
        return parameters[name].components.start
    stem, index = split_label(name)
    if index is not None and stem in parameters and parameters[stem].first_in_channel:
        return next(iter(parameters[stem].components[index:]), None)
    return None


def split_label(label: str) -> tuple[str, int | None]:
    """Return the name and the index in a label such as "stat[2]"."""
    match = re.fullmatch(r"(.*)\[(0|[1-9][0-9]{0,8})\]", label)
    return (match[1], int(match[2])) if match else (label, None)


def is_label(name: str, parameters: Mapping[str, Parameter]) -> bool:
    """Tell whether a name is that of a parameter or of a component."""
    return position_of(name, parameters) is not None


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the names that patterns select. A pattern that is itself a name selects that alone.

    >>> matching(["JES*", "stat[0]"], ["JER", "JES_1", "stat0", "stat[0]"])
    ['JES_1', 'stat[0]']
    """
    return [
        name
        for pattern in patterns
        for name in (
            [pattern] if pattern in names else (n for n in names if fnmatchcase(n, pattern))
        )
    ]
