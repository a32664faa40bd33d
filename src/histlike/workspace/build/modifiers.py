"""Declarations of modifiers. Each acts on every sample of every channel, unless told otherwise."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypedDict, Unpack, get_args

from numpy.typing import ArrayLike

from histlike._util.errors import listing, suggestion
from histlike.workspace.build.effects import (
    Effect,
    Symmetry,
    factor_effects,
    histosys_effects,
    normsys_effects,
    relative_effects,
    shapesys_effects,
    staterror_effects,
)
from histlike.workspace.build.histograms import (
    Binned,
    Histogram,
    read_histogram,
)
from histlike.workspace.build.origin import Origin, choose, declared, number
from histlike.workspace.build.parts import Label, Settings, read_label, read_settings
from histlike.workspace.build.scope import Each, Names, Scope, Values, each, names


class Options(TypedDict, total=False):
    """What every modifier takes.

    - `samples`, `channels`: where it acts: names, patterns such as "CR*", or channels' roles.
    - `exclude`: samples to leave out.
    - `label`, `group`: its name in tables and plots, and its group in a breakdown.
    """

    samples: Names
    channels: Names
    exclude: Names
    label: Label
    group: str


class Modifier(NamedTuple):
    origin: Origin
    scope: Scope
    inputs: tuple[Values[Any], ...]
    # Takes the target, an origin that names it, and the value of each input there.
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
    **options: Unpack[Options],
) -> Modifier:
    """Declare a free factor on the yield, such as a signal strength."""
    origin = declared("normfactor", name)
    settings = read_settings(origin, init=init, bounds=bounds, fixed=fixed)
    return _modifier(origin, options, settings=settings)


def shapefactor(
    name: str,
    *,
    init: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
    fixed: bool = False,
    **options: Unpack[Options],
) -> Modifier:
    """Declare a free factor for each bin, which channels with the same binning share."""
    origin = declared("shapefactor", name)
    settings = read_settings(origin, init=init, bounds=bounds, fixed=fixed)
    return _modifier(origin, options, settings=settings)


def lumi(relative: float, **options: Unpack[Options]) -> Modifier:
    """Declare the uncertainty of the luminosity, as a fraction: 0.017 for 1.7%."""
    origin = declared("lumi", "lumi")
    sigma = _fraction(relative, origin)
    if not sigma:
        raise origin.error("has no uncertainty. Give one above 0, or leave the modifier out.")
    bounds = (max(round(1 - 5 * sigma, 12), 0), round(1 + 5 * sigma, 12))
    settings = {"auxdata": [1.0], "sigmas": [sigma]} | read_settings(origin, init=1, bounds=bounds)
    return _modifier(origin, options, settings=settings)


def normsys(
    name: str,
    relative: Each[float] | None = None,
    *,
    up: Each[float] | None = None,
    down: Each[float] | None = None,
    **options: Unpack[Options],
) -> Modifier:
    """Declare an uncertainty of the total yield: a fraction (0.1 for ±10%), or the factors at ±1σ.

    Without `down`, the change that `up` makes is mirrored.
    """
    origin = declared("normsys", name)
    if (relative is None) == (up is None) or (up is None and down is not None):
        raise origin.error("needs either a fraction, such as 0.1, or factors: up=1.1, down=0.9.")

    if relative is not None:
        return _modifier(
            origin, options, [each(relative, _signed_fraction, origin)], relative_effects
        )
    inputs = [each(given, _factor, origin) for given in (up, down) if given is not None]
    return _modifier(origin, options, inputs, normsys_effects)


def histosys(
    name: str,
    up: Each[Binned],
    down: Each[Binned] | None = None,
    *,
    symmetrize: Symmetry | None = None,
    split: bool = False,
    shape_only: bool = False,
    **options: Unpack[Options],
) -> Modifier:
    """Declare a systematic by the yields at ±1σ. Without `down`, `up` is mirrored.

    `symmetrize` gives both sides the "average" or the "largest" shift in each bin. `split` moves
    the change of the total to a normsys of the same name, and `shape_only` discards it.
    """
    origin = declared("histosys", name)
    choose(origin, "symmetrize", symmetrize, get_args(Symmetry))
    effects = partial(histosys_effects, symmetrize, split, shape_only)
    given = [up] if down is None else [up, down]
    return _modifier(origin, options, [each(one, read_histogram, origin) for one in given], effects)


def staterror(uncertainties: Each[Binned], **options: Unpack[Options]) -> Modifier:
    """Declare absolute MC uncertainties, in place of any from the samples' variances.

    The samples of a channel share one parameter for each bin, `staterror_CHANNEL`.
    """
    origin = declared("staterror", "staterror")
    return _modifier(
        origin, options, [each(uncertainties, _uncertainties, origin)], staterror_effects
    )


def shapesys(
    name: str,
    uncertainties: Each[Binned] | None = None,
    *,
    relative: Each[float] | None = None,
    **options: Unpack[Options],
) -> Modifier:
    """Declare uncertainties, absolute or as a fraction, that are independent from bin to bin.

    With neither, a sample's variances give them, in place of its staterror. Where it acts on
    more than one sample or channel, each has its own parameter, `NAME_CHANNEL_SAMPLE`.
    """
    origin = declared("shapesys", name)
    inputs: list[Values[Any]] = []
    if uncertainties is not None:
        inputs.append(each(uncertainties, _uncertainties, origin))
    if relative is not None:
        inputs.append(each(relative, _fraction, origin))
    if len(inputs) > 1:
        raise origin.error("has both absolute and relative uncertainties. Give one of the two.")
    return _modifier(origin, options, inputs, shapesys_effects)


def _modifier(
    origin: Origin,
    options: Options,
    inputs: Iterable[Values[Any]] = (),
    effects: Callable[..., Iterable[Effect]] = factor_effects,
    settings: Settings | None = None,
) -> Modifier:
    given: Mapping[str, Any] = options
    for key in given:
        if key not in (known := Options.__annotations__):
            hint = suggestion(key, known) or f" Every modifier takes {listing(known)}."
            raise origin.error(f"has the unknown option {key!r}.{hint}")
    if (group := given.get("group")) is not None and not isinstance(group, str):
        raise origin.error(f"has group={group!r:.40}. Give the name of one group.")
    return Modifier(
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


def _signed_fraction(value: object, origin: Origin) -> float:
    return _fraction(value, origin, least=-1)


def _factor(value: object, origin: Origin) -> float:
    if (factor := number(value, origin)) <= 0:
        raise origin.error(f"has the factor {factor:g}. Give a positive one: 0.9 for 10% less.")
    return factor


def _uncertainties(value: object, origin: Origin) -> Histogram:
    histogram = read_histogram(value, origin)
    if (least := histogram.values.inside.min()) < 0:
        raise origin.error(f"has the uncertainty {least:g}. Give 0 or more.")
    if histogram.values.underflow or histogram.values.overflow:
        raise origin.error("has uncertainties in flow bins. Give an array, with one for each bin.")
    return histogram
