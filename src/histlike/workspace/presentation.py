"""What a workspace cannot say about itself: labels, binning, groups and blinding."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Role = Literal["control", "validation", "signal"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelStyle:
    label: str | None = None
    role: Role | None = None
    blind: bool = False
    edges: tuple[float, ...] | None = None
    axis: str | None = None  # the title of the binned variable


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleStyle:
    label: str | None = None
    color: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Presentation:
    """The contents of a side file, `NAME.meta.json`. All of it is optional."""

    title: str | None = None
    channels: Mapping[str, ChannelStyle] = field(default_factory=dict)
    samples: Mapping[str, SampleStyle] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)  # labels, by name
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # patterns of names

    def channel(self, name: str) -> ChannelStyle:
        return self.channels.get(name, ChannelStyle())

    def sample(self, name: str) -> SampleStyle:
        return self.samples.get(name, SampleStyle())
