"""From the values declared for one sample to the data of its modifiers."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.workspace.build.histograms import Binning, Histogram, mc_uncertainties
from histlike.workspace.build.origin import Origin

Symmetry = Literal["average", "largest"]


class Effect(NamedTuple):
    """A modifier but for its name."""

    type: str
    data: Json = None


class Target(NamedTuple):
    """The sample that a modifier is about to act on."""

    nominal: Floats
    histogram: Histogram
    binning: Binning


def factor_effects(_: Target, at: Origin) -> list[Effect]:
    return [Effect(at.noun)]


def relative_effects(_: Target, at: Origin, fraction: float) -> list[Effect]:
    return [Effect("normsys", {"hi": 1 + fraction, "lo": 1 - fraction})]


def normsys_effects(_: Target, at: Origin, hi: float, lo: float | None = None) -> list[Effect]:
    if lo is None and hi >= 2:
        raise at.error(f"has up={hi:g}, whose mirror image is not positive. Give down too.")
    return [Effect("normsys", {"hi": hi, "lo": round(2 - hi, 15) if lo is None else lo})]


def histosys_effects(
    symmetrize: Symmetry | None,
    split: bool,
    shape_only: bool,
    target: Target,
    at: Origin,
    hi: Histogram,
    lo: Histogram | None = None,
) -> list[Effect]:
    up = target.binning.yields(hi, at, ", up,")
    down = None if lo is None else target.binning.yields(lo, at, ", down,")
    templates = symmetrized(target.nominal, up, down, symmetrize)
    if not (split or shape_only):
        return [_shape(*templates)]
    parts = _split(target.nominal, *templates)
    return [part for part in parts if not (shape_only and part.type == "normsys")]


def staterror_effects(target: Target, at: Origin, given: Histogram) -> list[Effect]:
    return [Effect("staterror", target.binning.yields(given, at).tolist())]


def shapesys_effects(
    target: Target, at: Origin, given: Histogram | float | None = None
) -> list[Effect]:
    if given is None:
        sizes = mc_uncertainties(target.histogram, target.binning.flow, at)
    elif isinstance(given, Histogram):
        sizes = target.binning.yields(given, at)
    else:
        sizes = given * np.abs(target.nominal)
    return [Effect("shapesys", sizes.tolist())]


def symmetrized(
    nominal: Floats, up: Floats, down: Floats | None, how: Symmetry | None
) -> tuple[Floats, Floats]:
    """Return the two templates. One that is made here takes no yield from positive to negative."""
    if down is None:
        return up, _floored(nominal, 2 * nominal - up)
    if how is None:
        return up, down
    shift = (up - down) / 2
    if how == "largest":
        rise, fall = up - nominal, nominal - down
        shift = np.where(np.abs(rise) >= np.abs(fall), rise, fall)
    return _floored(nominal, nominal + shift), _floored(nominal, nominal - shift)


def _floored(nominal: Floats, yields: Floats) -> Floats:
    return np.where(nominal < 0, yields, np.maximum(yields, 0))


def _shape(up: Floats, down: Floats) -> Effect:
    return Effect("histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()})


def _split(nominal: Floats, up: Floats, down: Floats) -> Iterator[Effect]:
    """Yield a normsys and a histosys of constant total, whose product is each template."""
    total, hi, lo = float(nominal.sum()), float(up.sum()), float(down.sum())
    if min(total, hi, lo) <= 0:  # No positive factor leads from one total to the other.
        yield _shape(up, down)
        return
    yield Effect("normsys", {"hi": hi / total, "lo": lo / total})
    if len(nominal) > 1:
        yield _shape(up * (total / hi), down * (total / lo))
