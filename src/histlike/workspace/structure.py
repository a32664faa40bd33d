"""The channels of a valid workspace as typed records. Every array is read-only."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from histlike._util.arrays import Floats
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
    observable: Observable | None = None
    # An unbinned channel has these. It counts as one bin, which is blinded if any range is.
    events: Events | None = None

    @property
    def uncertainties(self) -> Floats | None:
        """The standard deviation of each bin of a Gaussian channel; None for a Poisson one."""
        return self.sigmas if self.covariance is None else self.covariance.diagonal() ** 0.5

    def scattered(self, size: int, random: np.random.Generator) -> Floats:
        """Return rows of random errors of a Gaussian channel's data."""
        normal = random.standard_normal((size, self.n_bins))
        if self.covariance is None:
            return normal * (0 if self.sigmas is None else self.sigmas)
        return normal @ np.linalg.cholesky(self.covariance).T

    @property
    def n_bins(self) -> int:
        return len(self.observed)
