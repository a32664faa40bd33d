"""The modifier types: one row each for the data, parameters and constraint of a type."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from types import MappingProxyType

import numpy as np

from histlike._util.arrays import Floats


class Constraint(StrEnum):
    NONE = "unconstrained"
    NORMAL = "constrained_by_normal"
    POISSON = "constrained_by_poisson"


# By the word that a parameter's settings have for each.
CONSTRAINTS = {
    "gaussian": Constraint.NORMAL,
    "poisson": Constraint.POISSON,
    "none": Constraint.NONE,
}
_SETTINGS_OF = {
    Constraint.NORMAL: ("auxdata", "sigmas", "sigmas_below"),
    Constraint.POISSON: ("auxdata", "factors"),
    Constraint.NONE: (),
}


class Sharing(Enum):
    """How modifiers with the same name share the components of their parameter."""

    SCALAR = auto()  # one component for all bins
    BY_BIN = auto()  # bin i of every channel uses component i
    IN_CHANNEL = auto()  # each bin of each channel has a component, which its samples share
    NEVER = auto()  # one component per bin, and the name is used once


@dataclass(frozen=True, slots=True, kw_only=True)
class ModifierType:
    name: str
    sharing: Sharing
    constraint: Constraint
    init: float = 1.0  # the nominal value, and the centre of a Gaussian constraint
    bounds: tuple[float, float] = (0.0, 10.0)
    extra_settings: tuple[str, ...] = ()  # besides inits, bounds and fixed
    required_settings: tuple[str, ...] = ()
    shares_name_with: tuple[str, ...] = ()
    # σ or τ from a bin's summed yield and its uncertainties in quadrature. A bin for which
    # this is not a positive number is degenerate: it is fixed, with σ or τ = 1.
    strength: Callable[[Floats, Floats], Floats] | None = None
    alphabetical: bool = False  # order parameters by name, and not by first use
    constraints: tuple[str, ...] = tuple(CONSTRAINTS)  # those that settings may choose
    in_one_bin: bool = False  # whether it is a scalar whose data name a "bin"

    @property
    def settings(self) -> tuple[str, ...]:
        return ("inits", "bounds", "fixed", *self.extra_settings)

    def constrained_by(self, word: object) -> "ModifierType":
        """Return the type with the constraint that a parameter's "constraint" setting chooses."""
        if word not in self.constraints:
            return self
        constraint = CONSTRAINTS[str(word)]
        settings = _SETTINGS_OF[constraint]
        required = tuple(key for key in self.required_settings if key != "auxdata" or settings)
        if self.constraint is Constraint.NONE:  # so the modifiers imply no width
            required = tuple(key for key in settings if key != "sigmas_below")
        return replace(
            self, constraint=constraint, extra_settings=settings, required_settings=required
        )


def _effective_count(nominal: Floats, uncertainty: Floats) -> Floats:
    return np.where(nominal > 0, nominal**2 / uncertainty**2, 0.0)


def _relative_width(nominal: Floats, uncertainty: Floats) -> Floats:
    return uncertainty / np.abs(nominal)


_HISTOSYS = ModifierType(
    name="histosys",
    sharing=Sharing.SCALAR,
    constraint=Constraint.NORMAL,
    init=0.0,
    bounds=(-5.0, 5.0),
    extra_settings=("auxdata",),
    shares_name_with=("normsys",),
    constraints=("gaussian", "none"),
)
# In the order of the parameter vector.
_TYPES = (
    _HISTOSYS,
    ModifierType(
        name="lumi",
        sharing=Sharing.SCALAR,
        constraint=Constraint.NORMAL,
        extra_settings=("auxdata", "sigmas"),
        required_settings=("inits", "bounds", "auxdata"),
        constraints=("gaussian", "none"),
    ),
    ModifierType(name="normfactor", sharing=Sharing.SCALAR, constraint=Constraint.NONE),
    replace(_HISTOSYS, name="normsys", shares_name_with=("histosys",)),
    ModifierType(
        name="additive_staterror",
        sharing=Sharing.SCALAR,
        constraint=Constraint.NORMAL,
        init=0.0,
        bounds=(-7.0, 7.0),
        extra_settings=("auxdata",),
        constraints=("gaussian",),
        in_one_bin=True,
    ),
    ModifierType(  # Its start and its auxiliary datum are its count.
        name="poisson_staterror",
        sharing=Sharing.SCALAR,
        constraint=Constraint.POISSON,
        bounds=(0.0, math.inf),
        extra_settings=("auxdata", "factors"),
        constraints=("poisson",),
        in_one_bin=True,
    ),
    # No modifier has this type. It is that of a parameter which only a sample's terms name.
    ModifierType(
        name="term", sharing=Sharing.SCALAR, constraint=Constraint.NONE, init=0, bounds=(-100, 100)
    ),
    ModifierType(name="shapefactor", sharing=Sharing.BY_BIN, constraint=Constraint.NONE),
    ModifierType(
        name="shapesys",
        sharing=Sharing.NEVER,
        constraint=Constraint.POISSON,
        bounds=(1e-10, 10.0),
        extra_settings=("auxdata", "factors"),
        strength=_effective_count,
    ),
    ModifierType(
        name="staterror",
        sharing=Sharing.IN_CHANNEL,
        constraint=Constraint.NORMAL,
        bounds=(1e-10, 10.0),
        extra_settings=("auxdata", "sigmas"),
        strength=_relative_width,
        alphabetical=True,
    ),
)

TYPES: Mapping[str, ModifierType] = MappingProxyType({kind.name: kind for kind in _TYPES})
ONE_BIN_TYPES = tuple(kind.name for kind in _TYPES if kind.in_one_bin)
