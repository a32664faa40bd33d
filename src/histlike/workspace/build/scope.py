"""Which samples and channels a declaration applies to, and its value for each."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from histlike._util.errors import listing, suggestion
from histlike.workspace.build.origin import Origin
from histlike.workspace.parameters import matching

T = TypeVar("T")

Names: TypeAlias = str | Iterable[str]
# One value; values by channel, by sample or by (channel, sample); or a function of those two.
Each: TypeAlias = T | Mapping[Any, T] | Callable[[str, str], T | None]


class Spot(NamedTuple):
    """One sample in one channel."""

    channel: str
    sample: str

    def __str__(self) -> str:
        return f" for sample {self.sample!r} in channel {self.channel!r}"


class Scope(NamedTuple):
    """Names or patterns. None stands for all."""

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


class Spots:
    """The spots of a model, indexed so that a selection costs no more than its size."""

    def __init__(self, spots: Iterable[Spot], roles: Mapping[str, str | None]) -> None:
        self._roles = roles
        self._all = {spot: spot for spot in spots}
        self._by_channel: dict[str, list[Spot]] = {name: [] for name in roles}
        self._by_sample: dict[str, list[Spot]] = {}
        for spot in self._all:
            self._by_channel[spot.channel].append(spot)
            self._by_sample.setdefault(spot.sample, []).append(spot)

    def select(self, scope: Scope, origin: Origin, among: Iterable[Spot] | None) -> list[Spot]:
        channels = self._match(scope.channels, self._by_channel, "channel", origin)
        samples = self._match(scope.samples, self._by_sample, "sample", origin)
        excluded = (
            self._match(scope.exclude, self._by_sample, "sample", origin) if scope.exclude else ()
        )
        if among is None and scope.samples is None:
            among = (spot for name in channels for spot in self._by_channel[name])
        elif among is None and scope.channels is None:
            among = (spot for name in samples for spot in self._by_sample[name])
        elif among is None:
            among = (Spot(channel, sample) for channel in channels for sample in samples)
        return [
            self._all[spot]
            for spot in among
            if spot in self._all and spot.channel in channels
            if spot.sample in samples and spot.sample not in excluded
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

    def of_key(self, key: object, origin: Origin) -> list[Spot]:
        """Return the spots that the key of a mapping stands for."""
        if isinstance(key, tuple):
            if key not in self._all:
                raise origin.error(f"has the key {key!r}, which is no (channel, sample) here.")
            return [Spot(*key)]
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
    """An `Each`. All that can be read at once is, so that its mistakes raise on their own line."""

    origin: Origin
    read: Callable[[Any, Origin], T]
    constant: T | None = None
    by_key: Mapping[Any, T] | None = None
    function: Callable[[str, str], Any] | None = None

    def by_spot(self, spots: Spots, scope: Scope) -> dict[Spot, T]:
        if self.by_key is not None:
            keyed = self._keyed(self.by_key, spots)
            return {spot: keyed[spot] for spot in spots.select(scope, self.origin, keyed)}
        chosen = spots.select(scope, self.origin, None)
        if self.function is not None:
            return dict(self._called(self.function, chosen))
        return {} if self.constant is None else dict.fromkeys(chosen, self.constant)

    def _keyed(self, by_key: Mapping[Any, T], spots: Spots) -> dict[Spot, T]:
        keyed: dict[Spot, T] = {}
        for key, value in by_key.items():
            for spot in spots.of_key(key, self.origin):
                if spot in keyed:
                    raise self.origin.error(f"has two values{spot}. Keep one.")
                keyed[spot] = value
        return keyed

    def _called(
        self, function: Callable[[str, str], Any], chosen: Iterable[Spot]
    ) -> Iterator[tuple[Spot, T]]:
        for spot in chosen:
            try:
                value = function(*spot)
            except Exception as error:
                error.add_note(f"{self.origin} asked for this{spot}. Return None to skip it.")
                raise
            if value is not None:
                yield spot, self.read(value, self.origin.about(spot))


def each(given: Any, read: Callable[[Any, Origin], T], origin: Origin) -> Values[T]:
    if isinstance(given, Mapping):
        by_key = {key: read(value, origin.about(f" for {key!r}")) for key, value in given.items()}
        return Values(origin, read, by_key=MappingProxyType(by_key))
    if callable(given):
        return Values(origin, read, function=given)
    return Values(origin, read, constant=read(given, origin))
