"""Declarations of channels, samples and measurements, and the selection of where they apply."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.errors import listing, suggestion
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
    weighted_sum,
)
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import ChannelStyle, MathLabel, Role, SampleStyle

T = TypeVar("T")

Names: TypeAlias = str | Iterable[str]
# One value; values by channel, by sample or by (channel, sample); or a function of those two.
Each: TypeAlias = T | Mapping[Any, T] | Callable[[str, str], T | None]
# Plain text, or plain text and a form for plots with formulas between dollar signs.
Label: TypeAlias = str | tuple[str, str]
# A parameter's entry in a measurement. A list of one value stands for all its components.
Settings: TypeAlias = Mapping[str, Any]


class ChannelSample(NamedTuple):
    """One sample in one channel."""

    channel: str
    sample: str

    def __str__(self) -> str:
        return f" for sample {self.sample!r} in channel {self.channel!r}"


class Scope(NamedTuple):
    """The names or patterns that select where a declaration applies. None selects everything."""

    channels: tuple[str, ...] | None = None
    samples: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None


def names(given: Names | None, option: str, origin: Origin) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, str):
        return (given,)
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(name, str) for name in listed):
        raise origin.error(f"has {option}={given!r:.40}. Give names, or patterns such as 'CR*'.")
    return listed


class SampleIndex:
    """The (channel, sample) pairs of a model, indexed by channel and by sample."""

    def __init__(self, pairs: Iterable[ChannelSample], roles: Mapping[str, str | None]) -> None:
        self._roles = roles
        self._all = {pair: pair for pair in pairs}
        self._by_channel: dict[str, list[ChannelSample]] = {name: [] for name in roles}
        self._by_sample: dict[str, list[ChannelSample]] = {}
        for pair in self._all:
            self._by_channel[pair.channel].append(pair)
            self._by_sample.setdefault(pair.sample, []).append(pair)

    def select(
        self, scope: Scope, origin: Origin, among: Iterable[ChannelSample] | None
    ) -> list[ChannelSample]:
        channels = self._match(scope.channels, self._by_channel, "channel", origin)
        samples = self._match(scope.samples, self._by_sample, "sample", origin)
        excluded = (
            self._match(scope.exclude, self._by_sample, "sample", origin) if scope.exclude else ()
        )
        if among is None and scope.samples is None:
            among = (pair for name in channels for pair in self._by_channel[name])
        elif among is None and scope.channels is None:
            among = (pair for name in samples for pair in self._by_sample[name])
        elif among is None:
            among = (ChannelSample(channel, sample) for channel in channels for sample in samples)
        return [
            self._all[pair]
            for pair in among
            if pair in self._all and pair.channel in channels
            if pair.sample in samples and pair.sample not in excluded
        ]

    def _match(
        self, patterns: Iterable[str] | None, known: Collection[str], noun: str, origin: Origin
    ) -> Collection[str]:
        if patterns is None:
            return known
        found: dict[str, None] = {}
        for pattern in patterns:
            matches = [pattern] if pattern in known else matching([pattern], known)
            if not matches and noun == "channel":
                matches = [name for name, role in self._roles.items() if role == pattern]
            if not matches:
                raise origin.error(f"names the {noun} {_unknown(pattern, known)}")
            found |= dict.fromkeys(matches)
        return found

    def of_key(self, key: object, origin: Origin) -> list[ChannelSample]:
        """Return the pairs that the key of a mapping stands for."""
        if isinstance(key, tuple):
            if key not in self._all:
                raise origin.error(f"has the key {key!r}, which is no (channel, sample) here.")
            return [ChannelSample(*key)]
        if key in self._by_channel and key in self._by_sample:
            raise origin.error(f"has the key {key!r}, a channel and a sample. Give pairs as keys.")
        for index in self._by_channel, self._by_sample:
            if isinstance(key, str) and key in index:
                return index[key]
        raise origin.error(f"has the key {_unknown(key, [*self._by_channel, *self._by_sample])}")


def _unknown(name: object, known: Collection[str]) -> str:
    hint = suggestion(str(name), known) or f" There are {listing(known)}."
    return f"{name!r}, which is not declared.{hint}"


class Values(NamedTuple, Generic[T]):
    """An argument that may differ between samples: a constant, a mapping or a function."""

    origin: Origin
    read: Callable[[Any, Origin], T]
    constant: T | None = None
    by_key: Mapping[Any, T] | None = None
    function: Callable[[str, str], Any] | None = None
    parts: Sequence[tuple[float, Any]] = ()  # weights and `Values` of histograms, to be summed

    @property
    def is_one_histogram(self) -> bool:
        parts = (values.is_one_histogram for _, values in self.parts)
        return isinstance(self.constant, Histogram) or any(parts)

    def by_pair(self, pairs: SampleIndex, scope: Scope) -> dict[ChannelSample, T]:
        if self.parts:
            return self._summed(pairs, scope)
        if self.by_key is not None:
            keyed = self._keyed(self.by_key, pairs)
            return {pair: keyed[pair] for pair in pairs.select(scope, self.origin, keyed)}
        chosen = pairs.select(scope, self.origin, None)
        if self.function is not None:
            return dict(self._called(self.function, chosen))
        return {} if self.constant is None else dict.fromkeys(chosen, self.constant)

    def _summed(self, pairs: SampleIndex, scope: Scope) -> dict[ChannelSample, Any]:
        parts = [(weight, values.by_pair(pairs, scope)) for weight, values in self.parts if weight]
        require_same_pairs([column for _, column in parts], self.origin)
        return {
            pair: weighted_sum([(w, column[pair]) for w, column in parts], self.origin.about(pair))
            for pair in parts[0][1]
        }

    def _keyed(self, by_key: Mapping[Any, T], pairs: SampleIndex) -> dict[ChannelSample, T]:
        keyed: dict[ChannelSample, T] = {}
        for key, value in by_key.items():
            for pair in pairs.of_key(key, self.origin):
                if pair in keyed:
                    raise self.origin.error(f"has two values{pair}. Keep one.")
                keyed[pair] = value
        return keyed

    def _called(
        self, function: Callable[[str, str], Any], chosen: Iterable[ChannelSample]
    ) -> Iterator[tuple[ChannelSample, T]]:
        for pair in chosen:
            try:
                value = function(*pair)
            except Exception as error:
                error.add_note(f"{self.origin} asked for this{pair}. Return None to skip it.")
                raise
            if value is not None:
                yield pair, self.read(value, self.origin.about(pair))


def require_same_pairs(columns: Sequence[Mapping[ChannelSample, Any]], origin: Origin) -> None:
    """Raise an error if one input of a declaration is given for a sample, and another is not."""
    for column in columns[1:]:
        if odd := sorted(column.keys() ^ columns[0].keys()):
            if origin.noun.endswith("sys"):
                raise origin.error(f"has only one of up and down{odd[0]}. Give both, or neither.")
            raise origin.error(f"has only some of its templates{odd[0]}. Give all, or none.")


def each(given: Any, read: Callable[[Any, Origin], T], origin: Origin) -> Values[T]:
    """Return an `Each` as `Values`. All but a function is read now, so errors name this line."""
    if isinstance(given, Values):
        return given
    if isinstance(given, Mapping):
        by_key = {key: read(value, origin.about(f" for {key!r}")) for key, value in given.items()}
        return Values(origin, read, by_key=MappingProxyType(by_key))
    if callable(given):
        return Values(origin, read, function=given)
    return Values(origin, read, constant=read(given, origin))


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
