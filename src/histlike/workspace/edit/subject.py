"""The workspace that an edit acts on, and the choice of its parts by name, pattern or group."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.values import Json, one_or_many
from histlike.workspace.edit.common import names_in, names_in_formulas
from histlike.workspace.parameters import Measurement, matching
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel

Patterns = Iterable[str] | None  # names or patterns such as "JES*"; None for all


@dataclass(frozen=True, eq=False)
class Subject:
    """A valid document, with what validation has made of it."""

    document: Json
    origin: str
    presentation: Presentation
    channels: Mapping[str, Channel]
    roles: Mapping[str, str | None]
    default: str  # the name of the default measurement
    sound: Collection[str]  # the names of the measurements that have no faults
    resolve: Callable[[str], Measurement]

    @cached_property
    def measurement(self) -> Measurement:
        return self.resolve(self.default)

    @cached_property
    def measurements(self) -> dict[str, Measurement]:
        return {n: self.measurement if n == self.default else self.resolve(n) for n in self.sound}

    def nominal(self, channel: str, sample: str) -> Floats:
        """Return a sample's yields by bin. Those of a shape are at the starting values."""
        return next(each.nominal for each in self.channels[channel].samples if each.name == sample)

    def edges(self, channel: str) -> Sequence[float] | None:
        """Return the edges of a channel's observable, or else any that the side file gives."""
        observable = self.channels[channel].observable
        return observable.edges.tolist() if observable else self.presentation.channel(channel).edges

    def chosen_channels(self, asked: Patterns) -> list[str]:
        by_role = {
            role: [name for name in self.roles if self.roles[name] == role]
            for role in filter(None, self.roles.values())
        }
        return chosen("channel", asked, self.channels, self.origin, by_role)

    def chosen_samples(self, asked: Patterns) -> list[str]:
        return chosen("sample", asked, names_in(self.document)["sample"], self.origin)

    def chosen_modifiers(self, asked: Patterns) -> list[str]:
        """Return the parameters that some names, patterns or groups of the side file select."""
        known = parameter_names(self.document)
        groups = {name: matching(each, known) for name, each in self.presentation.groups.items()}
        return chosen("modifier", asked, known, self.origin, groups)

    def places(self, channels: Patterns, samples: Patterns) -> set[tuple[str, str]]:
        """Return the (channel, sample) pairs that both selections include."""
        names = set(self.chosen_samples(samples))
        return {
            (channel, sample.name)
            for channel in self.chosen_channels(channels)
            for sample in self.channels[channel].samples
            if sample.name in names
        }


def parameter_names(document: Json) -> dict[str, None]:
    """Return the names that a document's modifiers, terms, shapes and formulas have or use."""
    in_formulas = names_in_formulas(*document["measurements"])
    return dict.fromkeys(names_in(document)["modifier"]) | in_formulas


def chosen(
    noun: str,
    asked: Patterns,
    known: Collection[str],
    origin: str,
    sets: Mapping[str, list[str]] | None = None,
) -> list[str]:
    """Return the names that patterns select. `sets` has other words that stand for several names.

    >>> chosen("channel", ["CR*", "signal"], ["CR1", "SR", "VR"], "a.json", {"signal": ["SR"]})
    ['CR1', 'SR']
    """
    if asked is None:
        return list(known)
    sets, found = sets or {}, list[str]()
    for wanted in one_or_many(asked):
        if not (names := matching([wanted], known) or sets.get(wanted)):
            words = [*known, *(word for word in sets if sets[word])]
            hint = suggestion(wanted, words) or f" It has {listing(known) or 'none'}."
            raise WorkspaceError(f"There is no {noun} {wanted!r} in {origin}.{hint}")
        found += names
    if not found:
        raise WorkspaceError(f"The list of {noun}s is empty. Name at least one.")
    return list(dict.fromkeys(found))


def with_samples(document: Json, change: Callable[[str, Json], Json]) -> Json:
    """Replace each sample by what `change` returns for its channel's name and it."""
    channels = [
        each | {"samples": [change(each["name"], sample) for sample in each["samples"]]}
        for each in document["channels"]
    ]
    return document | {"channels": channels}
