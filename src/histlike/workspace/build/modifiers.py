"""From the values declared for one sample to the data of its modifiers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypedDict, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.errors import listing, suggestion
from histlike._util.values import Json
from histlike.workspace.build.declarations import (
    Label,
    Settings,
    constrained,
    read_label,
    read_settings,
)
from histlike.workspace.build.inputs import (
    Binned,
    Binning,
    Histogram,
    Origin,
    choose,
    mc_uncertainties,
    number,
    origin_of_call,
    read_histogram,
)
from histlike.workspace.build.selection import Each, Names, Scope, Values, each, names
from histlike.workspace.edit.symmetrize import Symmetry, symmetrize_templates

Effect = tuple[str, Json]  # the type and the data of a modifier
TERMS = "terms"  # In place of a type, it marks data that are templates by formula.


class NominalSample(NamedTuple):
    """The sample that a modifier is about to act on."""

    nominal: Floats
    histogram: Histogram
    binning: Binning


def normsys_effects(
    _: NominalSample, at: Origin, hi: float, lo: float | None = None
) -> list[Effect]:
    if lo is None and hi >= 2:
        raise at.error(f"has up={hi:g}, whose mirror image is not positive. Give down too.")
    return [("normsys", {"hi": hi, "lo": round(2 - hi, 15) if lo is None else lo})]


def histosys_effects(
    symmetrize: Symmetry | None,
    split: bool,
    shape_only: bool,
    target: NominalSample,
    at: Origin,
    hi: Histogram,
    lo: Histogram | None = None,
) -> list[Effect]:
    up = target.binning.yields(hi, at, ", up,")
    down = None if lo is None else target.binning.yields(lo, at, ", down,")
    templates = symmetrize_templates(target.nominal, up, down, symmetrize)
    if not (split or shape_only):
        return [_shape(*templates)]
    parts = _split(target.nominal, *templates)
    return [part for part in parts if not (shape_only and part[0] == "normsys")]


def staterror_effects(target: NominalSample, at: Origin, given: Histogram) -> list[Effect]:
    return [("staterror", target.binning.yields(given, at).tolist())]


def shapesys_effects(
    target: NominalSample, at: Origin, given: Histogram | float | None = None
) -> list[Effect]:
    if given is None:
        sizes = mc_uncertainties(target.histogram, target.binning.flow, at)
    elif isinstance(given, Histogram):
        sizes = target.binning.yields(given, at)
    else:
        sizes = given * np.abs(target.nominal)
    return [("shapesys", sizes.tolist())]


def _shape(up: Floats, down: Floats) -> Effect:
    return ("histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()})


def _split(nominal: Floats, up: Floats, down: Floats) -> Iterator[Effect]:
    """Yield a normsys and a histosys of constant total, whose product is each template."""
    total, hi, lo = float(nominal.sum()), float(up.sum()), float(down.sum())
    if min(total, hi, lo) <= 0:  # No positive factor leads from one total to the other.
        yield _shape(up, down)
        return
    yield ("normsys", {"hi": hi / total, "lo": lo / total})
    if len(nominal) > 1:
        yield _shape(up * (total / hi), down * (total / lo))


class ModifierOptions(TypedDict, total=False):
    """The options of every modifier.

    - `samples`, `channels`: where it acts: names, patterns such as "CR*", or channels' roles.
    - `exclude`: samples to leave out.
    - `label`, `group`: its name in tables and plots, and its group in a breakdown.
    """

    samples: Names
    channels: Names
    exclude: Names
    label: Label
    group: str


class ModifierSpec(NamedTuple):
    origin: Origin
    scope: Scope
    inputs: tuple[Values[Any], ...]
    # It takes the nominal sample, an origin for errors, and the value of each input there.
    effects: Callable[..., Iterable[Effect]]
    settings: Settings | None
    label: str | None
    group: str | None


def normfactor(
    name: str,
    *,
    init: float | None = None,
    bounds: tuple[float, float] | None = None,
    fixed: bool = False,
    sigma: float | None = None,
    **options: Unpack[ModifierOptions],
) -> ModifierSpec:
    """Declare a factor on the yield, such as a signal strength.

    It is free, unless `sigma` gives it a Gaussian constraint around `init`, and bounds at ±5σ.
    """
    origin = origin_of_call("normfactor", name)
    settings = read_settings(origin, init=init, bounds=bounds, fixed=fixed)
    return new_modifier(origin, options, settings=constrained(settings, sigma, 1, origin))


def shapefactor(
    name: str,
    *,
    init: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
    fixed: bool = False,
    **options: Unpack[ModifierOptions],
) -> ModifierSpec:
    """Declare a free factor for each bin, which channels with the same binning share."""
    origin = origin_of_call("shapefactor", name)
    settings = read_settings(origin, init=init, bounds=bounds, fixed=fixed)
    return new_modifier(origin, options, settings=settings)


def lumi(relative: float, **options: Unpack[ModifierOptions]) -> ModifierSpec:
    """Declare the uncertainty of the luminosity, as a fraction: 0.017 for 1.7%."""
    origin = origin_of_call("lumi", "lumi")
    sigma = _fraction(relative, origin)
    if not sigma:
        raise origin.error("has no uncertainty. Give one above 0, or leave the modifier out.")
    bounds = (max(round(1 - 5 * sigma, 12), 0), round(1 + 5 * sigma, 12))
    settings = {"auxdata": [1.0], "sigmas": [sigma]} | read_settings(origin, init=1, bounds=bounds)
    return new_modifier(origin, options, settings=settings)


def normsys(
    name: str,
    relative: Each[float] | None = None,
    *,
    up: Each[float] | None = None,
    down: Each[float] | None = None,
    **options: Unpack[ModifierOptions],
) -> ModifierSpec:
    """Declare an uncertainty of the total yield: a fraction (0.1 for ±10%), or the factors at ±1σ.

    Without `down`, the change that `up` makes is mirrored.
    """
    origin = origin_of_call("normsys", name)
    if (relative is None) == (up is None) or (up is None and down is not None):
        raise origin.error("needs either a fraction, such as 0.1, or factors: up=1.1, down=0.9.")

    if relative is not None:
        fractions = each(relative, partial(_fraction, least=-1), origin)
        return new_modifier(
            origin, options, [fractions], lambda s, at, f: normsys_effects(s, at, 1 + f, 1 - f)
        )
    inputs = [each(given, _factor, origin) for given in (up, down) if given is not None]
    return new_modifier(origin, options, inputs, normsys_effects)


def histosys(
    name: str,
    up: Each[Binned],
    down: Each[Binned] | None = None,
    *,
    symmetrize: Symmetry | None = None,
    split: bool = False,
    shape_only: bool = False,
    **options: Unpack[ModifierOptions],
) -> ModifierSpec:
    """Declare a systematic by the yields at ±1σ. Without `down`, `up` is mirrored.

    `symmetrize` gives both sides the "average" or the "largest" shift in each bin. `split` moves
    the change of the total to a normsys of the same name, and `shape_only` discards it.

    A mirrored or symmetrised template stops at 0. A variation keeps its whole effect, and is not
    split, if the total of a template or of the nominal yields is not positive.
    """
    origin = origin_of_call("histosys", name)
    choose(origin, "symmetrize", symmetrize, get_args(Symmetry))
    effects = partial(histosys_effects, symmetrize, split, shape_only)
    given = [up] if down is None else [up, down]
    return new_modifier(
        origin, options, [each(one, read_histogram, origin) for one in given], effects
    )


def staterror(uncertainties: Each[Binned], **options: Unpack[ModifierOptions]) -> ModifierSpec:
    """Declare absolute MC uncertainties, in place of any from the samples' variances.

    The samples of a channel share one parameter for each bin, `staterror_CHANNEL`.
    """
    origin = origin_of_call("staterror", "staterror")
    return new_modifier(
        origin, options, [each(uncertainties, _uncertainties, origin)], staterror_effects
    )


def shapesys(
    name: str,
    uncertainties: Each[Binned] | None = None,
    *,
    relative: Each[float] | None = None,
    **options: Unpack[ModifierOptions],
) -> ModifierSpec:
    """Declare uncertainties, absolute or as a fraction, that are independent from bin to bin.

    With neither, a sample's variances give them, in place of its staterror. Where it acts on
    more than one sample or channel, each has its own parameter, `NAME_CHANNEL_SAMPLE`.
    """
    origin = origin_of_call("shapesys", name)
    inputs: list[Values[Any]] = []
    if uncertainties is not None:
        inputs.append(each(uncertainties, _uncertainties, origin))
    if relative is not None:
        inputs.append(each(relative, _fraction, origin))
    if len(inputs) > 1:
        raise origin.error("has both absolute and relative uncertainties. Give one of the two.")
    return new_modifier(origin, options, inputs, shapesys_effects)


def new_modifier(
    origin: Origin,
    options: ModifierOptions,
    inputs: Iterable[Values[Any]] = (),
    effects: Callable[..., Iterable[Effect]] = lambda _, at: [(at.noun, None)],
    settings: Settings | None = None,
) -> ModifierSpec:
    given: Mapping[str, Any] = options
    for key in given:
        if key not in (known := ModifierOptions.__annotations__):
            hint = suggestion(key, known) or f" Every modifier takes {listing(known)}."
            raise origin.error(f"has the unknown option {key!r}.{hint}")
    if (group := given.get("group")) is not None and not isinstance(group, str):
        raise origin.error(f"has group={group!r:.40}. Give the name of one group.")
    return ModifierSpec(
        origin,
        Scope(*[names(given.get(key), key, origin) for key in Scope._fields]),
        tuple(inputs),
        effects,
        settings,
        read_label(given.get("label"), origin),
        group,
    )


def _fraction(value: object, origin: Origin, least: float = 0) -> float:
    fraction = number(value, origin)
    if not (least <= fraction and abs(fraction) < 1):
        other = ", or factors as up= and down=" if origin.noun == "normsys" else ""
        raise origin.error(f"has the fraction {fraction:g}. Give one such as 0.1 for 10%{other}.")
    return fraction


def _factor(value: object, origin: Origin) -> float:
    if (factor := number(value, origin)) <= 0:
        raise origin.error(f"has the factor {factor:g}. Give a positive one: 0.9 for 10% less.")
    return factor


def _uncertainties(value: object, origin: Origin) -> Histogram:
    histogram = read_histogram(value, origin)
    if (least := histogram.values.inside.min()) < 0:
        raise origin.error(f"has the uncertainty {least:g}. Give 0 or more.")
    if histogram.values.has_flow:
        raise origin.error("has uncertainties in flow bins. Give an array, with one for each bin.")
    return histogram
