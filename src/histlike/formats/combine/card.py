"""What a datacard says, before any histogram is read. A "bin" of a card is a channel here."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from histlike.formats.combine.faults import Place

DATA = "data_obs"  # the process whose histogram holds the data
FROM_HISTOGRAM = -1.0  # as a rate or an observation
MC_STATISTICS = "autoMCStats"  # a keyword, and the name of a group
UNBOUNDED = (-math.inf, math.inf)

ColumnKey = tuple[str, str]  # the channel and the process


class Shapes(NamedTuple):
    """A `shapes` line as it applies to one column, with $CHANNEL and $PROCESS filled in."""

    file: str
    nominal: str
    varied: str | None
    folders: tuple[Path, ...]  # where to seek the file, in order
    place: Place


@dataclass(slots=True)
class Column:
    is_signal: bool
    rate: float
    shapes: Shapes | None = None  # None in a counting channel
    factors: list[str] = field(default_factory=list)  # the names of its rateParams


class McStatistics(NamedTuple):
    """The settings of an `autoMCStats` line."""

    threshold: float
    include_signal: bool
    mode: int


@dataclass(slots=True)
class CardChannel:
    observed: float | None  # None if the card has no `observation` line
    observation_place: Place
    rate_place: Place
    columns: dict[str, Column] = field(default_factory=dict)  # by process
    data: Shapes | None = None
    mc_statistics: McStatistics | None = None
    is_sound: bool = True  # False once a fault is reported that leaves its columns in doubt


class Entry(NamedTuple):
    """What a row does to one column."""

    value: float  # κ, or κ at +1σ of a pair, or the scale of a shape
    down: float | None  # κ at −1σ of a pair
    stem: str  # the name in its histograms, which `nuisance edit rename` keeps

    @property
    def pair(self) -> tuple[float, float]:
        """κ at −1σ and at +1σ."""
        return (1 / self.value if self.down is None else self.down), self.value


@dataclass(slots=True)
class Row:
    """A line with an entry for each column. Only the entries that have an effect are kept."""

    name: str
    type: str
    place: Place
    entries: dict[ColumnKey, Entry] = field(default_factory=dict)
    arguments: tuple[float, ...] = ()  # the count of a gmN, or the range of a unif
    widened: bool = False  # whether this is a shape row that another card has as an lnN

    @property
    def is_shape(self) -> bool:
        return self.type.startswith("shape")


class Variable(NamedTuple):
    """A parameter with its start, range and constraint."""

    name: str
    place: Place
    start: float
    bounds: tuple[float, float] = UNBOUNDED
    fixed: bool = False
    gaussian: tuple[float, float, float] | None = None  # the centre, and σ below and above it
    poisson: tuple[float, float] | None = None  # the count, and its mean per unit of the parameter


class Derived(NamedTuple):
    """A formula in ROOT's TFormula language."""

    name: str
    place: Place
    text: str
    arguments: tuple[str, ...]


class Group(NamedTuple):
    place: Place
    name: str
    members: tuple[str, ...]


@dataclass(slots=True)
class Card:
    """One datacard, or several joined. The lists keep the order of the lines."""

    channels: dict[str, CardChannel] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    params: list[Variable] = field(default_factory=list)
    ext_args: list[Variable] = field(default_factory=list)
    rate_params: list[Variable] = field(default_factory=list)
    formulas: list[Derived] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    frozen: set[str] = field(default_factory=set)
    # Names that are no parameters, but may be referred to: flatParams and those of faulty lines.
    labels: set[str] = field(default_factory=set)
    # The edits that name no channel, and so act on all the cards that are joined with this one.
    global_edits: list[tuple[Place, list[str]]] = field(default_factory=list)

    @property
    def keys(self) -> list[ColumnKey]:
        return [(name, process) for name, each in self.channels.items() for process in each.columns]

    @property
    def names(self) -> list[str]:
        """Every name that a line declares."""
        lines: list[Row | Variable | Derived] = [*self.rows, *self.params, *self.ext_args]
        lines += [*self.rate_params, *self.formulas]
        return list(dict.fromkeys([*(line.name for line in lines), *sorted(self.labels)]))
