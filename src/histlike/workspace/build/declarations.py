"""Declarations of channels, samples, measurements and parameters."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.values import plain
from histlike.workspace.build.inputs import (
    Axis,
    Binned,
    Flow,
    Histogram,
    Origin,
    choose,
    number,
    origin_of_call,
    read_histogram,
    read_numbers,
    read_with_variances,
)
from histlike.workspace.build.selection import Each, Names, Scope, Values, each, names
from histlike.workspace.presentation import ChannelStyle, MathLabel, Role, SampleStyle

# Plain text, or plain text and a form for plots with formulas between dollar signs.
Label: TypeAlias = str | tuple[str, str]
# A parameter's entry in a measurement. A list of one value stands for all its components.
Settings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class ChannelSpec:
    origin: Origin
    observed: Histogram | None
    axis: Axis | None
    flow: Flow | None
    style: ChannelStyle
    extensions: Mapping[str, Any]  # of the observation: its marks, and "sigmas" or "covariance"
    observable: Mapping[str, Any]  # its name if one is given, and its range if it is unbinned


@dataclass(frozen=True, slots=True, eq=False)
class ShapeSpec:
    origin: Origin
    json: Mapping[str, Any]


def read_shape(value: object, origin: Origin) -> ShapeSpec:
    if not isinstance(value, ShapeSpec):
        raise origin.error(f"has {value!r:.40} as a shape. Give what shape() returns.")
    return value


@dataclass(frozen=True, slots=True, eq=False)
class SampleSpec:
    origin: Origin
    yields: Values[Histogram]
    scope: Scope
    mc_stat: bool
    style: SampleStyle
    shapes: Values[ShapeSpec] | None


@dataclass(frozen=True, slots=True, eq=False)
class MeasurementSpec:
    origin: Origin
    pois: tuple[str, ...]
    settings: Mapping[str, Settings]
    extensions: Mapping[str, Any]  # "expressions" and "interpolation", if it has them
    constraints: Mapping[str, str]  # by pattern


@dataclass(frozen=True, slots=True, eq=False)
class ParameterSpec:
    origin: Origin
    settings: Settings
    label: str | None


def channel(
    name: str,
    observed: Binned | None = None,
    *,
    sigmas: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    role: Role | None = None,
    blind: bool | Iterable[int] = False,
    flow: Flow | None = None,
    edges: ArrayLike | None = None,
    observable: str | None = None,
    axis: Label | None = None,
    label: Label | None = None,
) -> ChannelSpec:
    """Declare a region and its data. Without data it is blind, and holds the expected background.

    `blind` is True, or the bins to blind, counted from 0. A region with the `role` "validation"
    is predicted but not fitted. `flow` says whether to "fold" under- and overflows into the outer
    bins or to "drop" them. `edges` and the `axis` title are by default those of the channel's
    histograms. `sigmas` or a `covariance` make the data Gaussian measurements, and not counts.
    `observable` is the name of the binned variable in the formulas of shapes, by default "x".
    """
    origin = origin_of_call("channel", name)
    if "/" in name:
        raise origin.error("has a '/', which pyhf refuses in the name of its staterror. Rename it.")
    choose(origin, "role", role, get_args(Role))
    choose(origin, "flow", flow, get_args(Flow))
    counts = None if observed is None else read_histogram(observed, origin)
    given_as = {"sigmas": sigmas, "covariance": covariance}
    uncertainties = {key: plain(value) for key, value in given_as.items() if value is not None}
    marks = {"blind": _blind_mark(blind, origin), "validation": role == "validation"}
    marks = {key: mark for key, mark in marks.items() if mark}
    if counts is None:
        marks["blind"] = True
    # The workspace's own check finds a negative blinded count, without naming its bin.
    if (
        counts
        and not (uncertainties or "blind" in marks)
        and (negative := counts.values.within(flow) < 0).any()
    ):
        raise origin.error(f"has a negative count in bin {np.argmax(negative)}. Give 0 or more.")
    given = None if edges is None else read_numbers(edges, origin.about(", in its edges,"))
    if given is not None and (len(given) < 2 or np.diff(given).min() <= 0):
        raise origin.error("has edges that do not rise. Give each lower edge, then the last upper.")
    style = ChannelStyle(label=read_label(label, origin), role=role, axis=read_label(axis, origin))
    named = {} if observable is None else {"name": observable}
    bins = None if given is None else Axis(given)
    return ChannelSpec(origin, counts, bins, flow, style, uncertainties | marks, named)


def _blind_mark(blind: bool | Iterable[int], origin: Origin) -> bool | list[int]:
    mark = plain(list(blind) if isinstance(blind, Iterator | Set) else blind)
    if mark is None or type(mark) is bool:
        return bool(mark)
    if type(mark) is not list or not all(type(index) is int and index >= 0 for index in mark):
        raise origin.error(
            f"has blind={blind!r:.40}. Give True, or the bins to blind, counted from 0, such as "
            "[15, 16]. For a mask, give np.flatnonzero(mask)."
        )
    return sorted(set(mark))


def sample(
    name: str,
    yields: Each[Binned],
    *,
    shape: Each[ShapeSpec] | None = None,
    channels: Names | None = None,
    mc_stat: bool = True,
    label: Label | None = None,
    color: str | None = None,
) -> SampleSpec:
    """Declare a process, with its yields by channel or as a function of (channel, sample).

    Histograms, unlike arrays, bring a staterror from their variances, unless `mc_stat` is off.
    With a `shape`, which may also be given by channel, the yield is one number for the whole range.
    """
    origin = origin_of_call("sample", name)
    scope = Scope(channels=names(channels, "channels", origin))
    style = SampleStyle(label=read_label(label, origin), color=color)
    shapes = None if shape is None else each(shape, read_shape, origin)
    values = each(yields, read_with_variances, origin)
    return SampleSpec(origin, values, scope, mc_stat, style, shapes)


def measurement(
    name: str,
    poi: Names | None,
    *,
    fixed: Mapping[str, ArrayLike] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    formulas: Mapping[str, str] | None = None,
    constraints: Mapping[str, str] | None = None,
    interpolation: Mapping[str, str] | None = None,
) -> MeasurementSpec:
    """Declare a way to fit the model: its POIs, and values to hold or bounds to replace.

    `formulas` gives normfactors, or new derived quantities, in terms of other parameters.
    `constraints` gives "gaussian", "poisson" or "none" by name or pattern, and `interpolation`
    the codes of "normsys" and "histosys". pyhf reads no workspace that has any of these.
    """
    origin = origin_of_call("measurement", name)
    if not all(each is None or isinstance(each, Mapping) for each in (fixed, bounds)):
        raise origin.error('needs mappings by name for fixed and bounds, such as {"JES": 0}.')
    if not isinstance(constraints or {}, Mapping):
        raise origin.error('needs a mapping for constraints, such as {"staterror_*": "poisson"}.')
    given = {"expressions": formulas, "interpolation": interpolation}
    extensions = {key: plain(value) for key, value in given.items() if value}
    settings = {
        str(key): read_settings(origin.about(f" for {key!r}"), bounds=pair)
        for key, pair in (bounds or {}).items()
    }
    for key, value in (fixed or {}).items():
        held = read_settings(origin.about(f" for {key!r}"), init=value, fixed=True)
        settings[str(key)] = settings.get(key, {}) | held
    pois = names(poi, "poi", origin) or ()
    return MeasurementSpec(origin, pois, settings, extensions, dict(constraints or {}))


def parameter(
    name: str,
    *,
    init: float | None = None,
    bounds: tuple[float, float] | None = None,
    fixed: bool = False,
    sigma: float | None = None,
    label: Label | None = None,
) -> ParameterSpec:
    """Declare a parameter for formulas, terms or shapes to use.

    By default one of formulas starts at 1, and is not negative. One of terms keeps what `term`,
    `eft` or `morphing` gave it, apart from the settings that are given here. `sigma` gives it a
    Gaussian constraint of that width around `init`, which is then 0 by default, and bounds at ±5σ.
    """
    origin = origin_of_call("parameter", name)
    settings = read_settings(origin, init=init, bounds=bounds, fixed=fixed)
    return ParameterSpec(origin, constrained(settings, sigma, 0, origin), read_label(label, origin))


def constrained(settings: Settings, sigma: float | None, centre: float, origin: Origin) -> Settings:
    """Add any Gaussian constraint to settings, around their start or else around `centre`."""
    if sigma is None:
        return settings
    (centre, *_), width = settings.get("inits", [centre]), number(sigma, origin)
    usual = {"inits": [centre], "bounds": [[centre - 5 * width, centre + 5 * width]]}
    return usual | {**settings, "constraint": "gaussian", "auxdata": [centre], "sigmas": [width]}


def read_settings(
    origin: Origin, *, init: ArrayLike | None = None, bounds: Any = None, fixed: bool = False
) -> dict[str, Any]:
    settings: dict[str, Any] = {"fixed": True} if fixed else {}
    if init is not None:
        settings["inits"] = read_numbers(init, origin).tolist()
    if bounds is not None:
        if np.shape(bounds) != (2,):
            raise origin.error(f"has the bounds {bounds!r:.40}. Give a pair, (lower, upper).")
        settings["bounds"] = [[number(bound, origin) for bound in bounds]]
    return settings


def read_label(label: Label | None, origin: Origin) -> str | None:
    match label:
        case None | str():
            return label
        case (str(text), str(math)):
            return MathLabel(text, math)
    raise origin.error(f"has the label {label!r:.40}. Give a string, or a pair (text, math).")
