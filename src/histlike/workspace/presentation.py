"""The contents of a side file: labels, bin edges, colours and groups of parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, Self

from histlike.workspace.structure import Channel

Role = Literal["control", "validation", "signal"]

# A file has the first version unless it needs a key that the second added.
FIRST_VERSION, VERSION = "histlike-meta-1", "histlike-meta-2"


class MathLabel(str):
    """A label as plain text. Its `math` is the form with $...$ that plots use."""

    math: str

    def __new__(cls, text: str, math: str = "") -> Self:
        label = super().__new__(cls, text)
        label.math = math
        return label


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelStyle:
    label: str | None = None
    role: Role | None = None
    edges: tuple[float, ...] | None = None
    axis: str | None = None  # the title of the binned variable
    breaks: tuple[int, ...] = ()  # the bins that do not adjoin the one before, as in a new row


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleStyle:
    label: str | None = None
    color: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Style:
    """The experiment's label on every figure, and whether figures are meant for a paper."""

    experiment: str | None = None
    status: str | None = None  # such as "Preliminary"
    energy: float | str | None = None  # in TeV, or a text with its unit
    luminosity: float | str | None = None  # in 1/fb, or a text with its unit
    paper: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Presentation:
    """The contents of a side file, `NAME.meta.json`. All of it is optional."""

    title: str | None = None
    channels: Mapping[str, ChannelStyle] = field(default_factory=dict)
    samples: Mapping[str, SampleStyle] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)  # labels, by name
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # patterns of names
    spectrum: ChannelStyle | None = None  # of the truth bins that the POIs of an unfolding measure
    style: Style = Style()
    scaled_data: bool = False  # True if the counts are scaled to another luminosity

    def channel(self, name: str) -> ChannelStyle:
        return self.channels.get(name, ChannelStyle())

    def sample(self, name: str) -> SampleStyle:
        return self.samples.get(name, SampleStyle())

    def parameter(self, name: str) -> str:
        """Return the label of a parameter or of a component such as "stat[2]", else its name."""
        whole, bracket, index = name.rpartition("[")
        if name in self.parameters or not bracket or whole not in self.parameters:
            return self.parameters.get(name, name)
        label, suffix = self.parameters[whole], f" [{index}"
        if isinstance(label, MathLabel):
            return MathLabel(label + suffix, label.math + suffix)
        return label + suffix

    def to_json(self) -> dict[str, Any]:
        """Return the side file, without the keys that have their default values."""
        document = {key: value for key, value in _as_json(self).items() if value != {}}
        has_breaks = any(each.breaks for each in self.channels.values())
        is_first = not (has_breaks or document.keys() & {"spectrum", "style", "scaled_data"})
        return {"version": FIRST_VERSION if is_first else VERSION, **document}

    @classmethod
    def from_checked_json(cls, document: Mapping[str, Any]) -> Self:
        def entries(key: str) -> dict[str, Any]:
            return {name: _from_json(entry) for name, entry in document.get(key, {}).items()}

        # The mark `blind` of an older side file belongs to the workspace.
        channels = {
            name: ChannelStyle(**{key: style[key] for key in style if key != "blind"})
            for name, style in entries("channels").items()
            if style.keys() != {"blind"}
        }
        return cls(
            title=_from_json(document.get("title")),
            channels=channels,
            samples={name: SampleStyle(**style) for name, style in entries("samples").items()},
            parameters=entries("parameters"),
            groups=entries("groups"),
            spectrum=ChannelStyle(**entries("spectrum")) if entries("spectrum") else None,
            style=Style(**entries("style")),
            scaled_data=document.get("scaled_data", False),
        )


def shared_style(first: Style, second: Style) -> Style:
    """Return the style of a combination: what both agree on, if both have a style."""
    if Style() in (first, second):
        return second if first == Style() else first
    return Style(**{key: own for key, own in asdict(first).items() if own == getattr(second, key)})


def with_observables(presentation: Presentation, channels: Iterable[Channel]) -> Presentation:
    """Return the presentation with the observables' names and edges, where it has none."""
    styles = dict(presentation.channels)
    for channel in channels:
        if observable := channel.observable:
            style = presentation.channel(channel.name)
            edges = style.edges or (tuple(observable.edges.tolist()) if observable.binned else None)
            styles[channel.name] = replace(style, edges=edges, axis=style.axis or observable.name)
    return replace(presentation, channels=styles)


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and "math" in value:
        return MathLabel(**value)
    if isinstance(value, dict):
        return {key: _from_json(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, MathLabel):
        return {"text": str(value), "math": value.math}
    if is_dataclass(value):
        items = ((each.name, getattr(value, each.name)) for each in fields(value))
        value = {key: item for key, item in items if item not in (None, False, {}, ())}
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value
