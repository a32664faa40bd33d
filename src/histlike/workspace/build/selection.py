"""Where a declaration applies, and the values that it has for each sample there."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from histlike._util.errors import listing, suggestion
from histlike.workspace.build.inputs import (
    Histogram,
    Origin,
    weighted_sum,
)
from histlike.workspace.parameters import matching

T = TypeVar("T")

Names: TypeAlias = str | Iterable[str]
# One value; values by channel, by sample or by (channel, sample); or a function of those two.
Each: TypeAlias = T | Mapping[Any, T] | Callable[[str, str], T | None]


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
