"""Which parameters the modifiers call for, and where each sits in the parameter vector."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from histlike._util.values import JsonPath, counted, pointer
from histlike.workspace.modifiers import TYPES, ModifierType, Sharing
from histlike.workspace.parameters import Parameter
from histlike.workspace.validate.channels import CheckedChannel
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.samples import Positions


class _Carrier(NamedTuple):
    """A sample that carries modifiers of one type."""

    channel: CheckedChannel
    sample: int
    modifiers: Positions

    def place(self, name: str) -> JsonPath:
        sample = ("channels", self.channel.index, "samples", self.sample)
        return (*sample, "modifiers", self.modifiers[name])

    def words(self, name: str) -> str:
        return f"channel {self.channel.name!r} ({pointer(self.place(name))})"


def lay_out(
    channels: Sequence[CheckedChannel], faults: list[Fault], warnings: list[str]
) -> dict[str, Parameter]:
    """Return the parameters in pyhf's order: by type, then by first use in sorted channels."""
    carriers: dict[str, list[_Carrier]] = {kind: [] for kind in TYPES}
    for channel in channels:
        for index, sample in channel.samples.items():
            for kind, modifiers in sample.modifiers.items():
                carriers[kind].append(_Carrier(channel, index, modifiers))
    uses = {kind: _uses(TYPES[kind], found) for kind, found in carriers.items() if found}
    types = _types_by_name(uses, carriers, faults)

    parameters: dict[str, Parameter] = {}
    start = 0
    for kind, by_name in uses.items():
        for name, users in by_name.items():
            if name in parameters:
                continue
            size, first_in_channel = 1, {}
            if users:
                size, offsets = _share(TYPES[kind], name, users, faults, warnings)
                first_in_channel = {channel: start + offset for channel, offset in offsets.items()}
            parameters[name] = Parameter(
                name=name,
                types=types[name],
                components=range(start, start + size),
                first_in_channel=first_in_channel,
            )
            start += size
    return parameters


def _uses(kind: ModifierType, carriers: list[_Carrier]) -> dict[str, Sequence[_Carrier]]:
    """Return the names of one type in order, with their carriers if the type is per bin."""
    if kind.sharing is Sharing.SCALAR:
        return dict.fromkeys(chain.from_iterable([each.modifiers for each in carriers]), ())
    uses: dict[str, list[_Carrier]] = {}
    for carrier in carriers:
        for name in carrier.modifiers:
            uses.setdefault(name, []).append(carrier)
    return {name: uses[name] for name in (sorted(uses) if kind.alphabetical else uses)}


def _types_by_name(
    uses: dict[str, dict[str, Sequence[_Carrier]]],
    carriers: dict[str, list[_Carrier]],
    faults: list[Fault],
) -> dict[str, tuple[str, ...]]:
    types: dict[str, tuple[str, ...]] = {}
    clashes = []
    for kind, names in uses.items():
        for name in names:
            if name not in types:
                types[name] = (kind,)
            elif types[name][0] in TYPES[kind].shares_name_with:
                types[name] += (kind,)
            else:
                clashes.append((name, types[name][0], kind))
    if clashes:
        faults += _clash_faults(clashes, carriers)
    return types


def _clash_faults(
    clashes: list[tuple[str, str, str]], carriers: dict[str, list[_Carrier]]
) -> Iterator[Fault]:
    first = {
        (kind, name): carrier
        for kind, found in carriers.items()
        for carrier in reversed(found)
        for name in carrier.modifiers
    }
    for name, earlier, later in clashes:
        yield Fault(
            first[later, name].place(name),
            f"has the name of a {earlier} in {first[earlier, name].words(name)}, and the two "
            "types cannot share a parameter. Rename one.",
        )


def _share(
    kind: ModifierType,
    name: str,
    users: Sequence[_Carrier],
    faults: list[Fault],
    warnings: list[str],
) -> tuple[int, dict[str, int]]:
    """Return the size of a per-bin parameter, and the offset of each channel within it."""
    by_channel = {user.channel.name: user for user in reversed(users)}
    if kind.sharing is Sharing.IN_CHANNEL:
        size, offsets = 0, {}
        for channel in sorted(by_channel):
            offsets[channel] = size
            size += by_channel[channel].channel.n_bins
        return size, offsets

    first = users[0]
    size = first.channel.n_bins
    if kind.sharing is Sharing.NEVER:
        for user in users[1:]:
            complaint = (
                f"reuses the name of a {kind.name} in {first.words(name)}. Each {kind.name} has "
                "its own constraint: give each its own name, or use a staterror."
            )
            faults.append(Fault(user.place(name), complaint))
    else:
        for user in by_channel.values():
            _compare_bins(kind, name, first, user, faults, warnings)
    return size, dict.fromkeys(sorted(by_channel), 0)


def _compare_bins(
    kind: ModifierType,
    name: str,
    first: _Carrier,
    user: _Carrier,
    faults: list[Fault],
    warnings: list[str],
) -> None:
    size, n_bins = first.channel.n_bins, user.channel.n_bins
    if n_bins > size > 0:
        complaint = (
            f"spans {n_bins} bins, but has only {counted(size, 'component')} from its use in "
            f"{first.words(name)}. Use another name here, or the same binning in both."
        )
        faults.append(Fault(user.place(name), complaint))
    elif n_bins < size:
        warnings.append(
            f"The {kind.name} {name!r} has {size} components from channel {first.channel.name!r}, "
            f"of which channel {user.channel.name!r} shares only the first {n_bins}."
        )
