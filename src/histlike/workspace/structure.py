"""The channels of a valid workspace as typed records. Every array is read-only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from histlike._util.arrays import Floats, Indices, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.values import counted
from histlike.workspace.shapes import Events, Observable, Shape

FactorType = Literal["lumi", "normfactor", "shapefactor", "shapesys", "staterror"]
NormsysCode = Literal["code1", "code4"]
HistosysCode = Literal["code0", "code4p"]


@dataclass(frozen=True, slots=True, eq=False)
class Variations:
    """All the normsys, or all the histosys, of one sample, sorted by name.

    `hi` and `lo` have one row per name: a factor for normsys, a yield per bin for histosys.
    """

    names: tuple[str, ...]
    hi: Floats
    lo: Floats
    # By row: a normsys's "log_smooth_within" or a histosys's "smooth_within". It is NaN where the
    # measurement's interpolation code applies, and None if that is everywhere.
    smooth_within: Floats | None = None


@dataclass(frozen=True, slots=True, eq=False)
class BinModifiers:
    """All the additive_staterror, or all the poisson_staterror, of one sample, sorted by name."""

    names: tuple[str, ...]
    bins: Indices
    sizes: Floats  # the errors, or the counts


NO_BIN_MODIFIERS = BinModifiers((), read_only(np.empty(0, np.intp)), read_only(np.empty(0)))


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """A modifier that multiplies a sample by its own parameter, or by one per bin."""

    name: str
    type: FactorType
    uncertainties: Floats | None  # absolute, per bin: for shapesys and staterror


@dataclass(frozen=True, slots=True, eq=False)
class Terms:
    """The templates that are added to a sample, each times the parameter or formula of its name."""

    names: tuple[str, ...]
    templates: Floats  # a row for each name


NO_TERMS = Terms((), np.empty((0, 0)))


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    name: str
    nominal: Floats  # With a shape, it is `total` spread over the bins as at the starts.
    normsys: Variations
    histosys: Variations
    factors: tuple[Factor, ...]
    terms: Terms = NO_TERMS
    shape: Shape | None = None
    total: float = np.nan  # the yield of a sample with a shape, in the observable's whole range
    choice: str | None = None  # for an envelope, the parameter that picks one of its parts
    additive: BinModifiers = NO_BIN_MODIFIERS
    counted: BinModifiers = NO_BIN_MODIFIERS
    floor: float | None = None  # the least yield of the shifted template in any bin
    keep_total: bool = False  # whether the shifted template is scaled to the nominal sum
    log_shifts: bool = False  # whether the histosys shift the logarithms of the yields

    @property
    def is_reshaped(self) -> bool:
        """Whether its template is anything but the nominal yields plus the shifts."""
        return self.floor is not None or self.log_shifts

    @property
    def has_datacard_forms(self) -> bool:
        """Whether it has any of the interpolations, floors or MC statistics of CMS Combine."""
        widths = self.normsys.smooth_within is not None or self.histosys.smooth_within is not None
        return widths or self.is_reshaped or bool(self.additive.names or self.counted.names)


@dataclass(frozen=True, slots=True, eq=False)
class Channel:
    name: str
    samples: tuple[Sample, ...]  # sorted by name
    observed: Floats  # NaN in the blinded bins
    # One of these makes the channel Gaussian, in place of Poisson.
    sigmas: Floats | None = None
    covariance: Floats | None = None
    blind: tuple[int, ...] = ()  # the bins whose counts must stay unseen, in rising order
    validation: bool = False  # whether the channel is left out of fits that do not ask for it
    clip_samples: bool = False  # whether each sample that has a histosys is clipped at 0
    rate_floor: float | None = None  # the least rate of any bin
    observable: Observable | None = None
    # An unbinned channel has these. Its bins are the stretches that `Events.edges` bound.
    events: Events | None = None

    @property
    def uncertainties(self) -> Floats | None:
        """The standard deviation of each bin of a Gaussian channel; None for a Poisson one."""
        return self.sigmas if self.covariance is None else self.covariance.diagonal() ** 0.5

    def scattered(self, size: int, random: "np.random.Generator") -> Floats:
        """Return rows of random errors of a Gaussian channel's data."""
        normal = random.standard_normal((size, self.n_bins))
        if self.covariance is None:
            return normal * (0 if self.sigmas is None else self.sigmas)
        return normal @ np.linalg.cholesky(self.covariance).T

    @property
    def n_bins(self) -> int:
        return len(self.observed)


def channel_sizes(channels: Sequence[Channel]) -> list[str]:
    """Return how many channels, bins and visible events there are, in words."""
    bins = sum(each.n_bins for each in channels if not each.events)
    events = [len(each.events.values) for each in channels if each.events]
    visible = " visible" * any(each.events and each.blind for each in channels)
    return [
        counted(len(channels), "channel"),
        *[counted(bins, "bin")] * bool(bins),
        *[counted(sum(events), f"{visible} event".strip())] * bool(events),
    ]


def refuse_shapes(channels: Sequence[Channel], what: str) -> None:
    """Raise an error if a sample has a shape, which a format or program called `what` cannot."""
    if names := [f"{c.name}/{s.name}" for c in channels for s in c.samples if s.shape]:
        raise HistlikeError(
            f"{what} cannot hold the parametric shapes of {listing(names)}. Keep the workspace as "
            "JSON, write it as HS3 for RooFit, or prune those channels."
        )
