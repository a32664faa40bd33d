"""The options that the verbs share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal, TypedDict

from numpy.typing import ArrayLike

from histlike._util.arguments import check_argument
from histlike._util.errors import ArgumentError, listing
from histlike._util.files import FilePath
from histlike._util.parallel import Workers
from histlike._util.values import one_or_many
from histlike.minimize.fitter import Optimizer
from histlike.model.model import Data

Sampling = Literal["frequentist", "hybrid"]
Fixed = Mapping[str, ArrayLike | None] | Iterable[str]


class FitKeywords(TypedDict, total=False):
    """Options of the fit:

    - `data`: other data than the observed: counts by channel, or a vector as `Model.data`.
    - `asimov`: if True, stay blind and fit the pre-fit Asimov data.
    - `channels`: fit only these channels: names, patterns such as "CR*", or roles.
    - `fixed`: parameters to fix: values by name, or names to fix at their nominal values.
      A name may be that of a group.
    - `optimizer`: "auto" (Newton's method, checked by Minuit), "newton" or "minuit".
    """

    data: Data | None
    asimov: bool
    channels: Iterable[str] | None
    fixed: Fixed | None
    optimizer: Optimizer


class ToyKeywords(FitKeywords, total=False):
    """Options of toys, which replace the asymptotic formulae if `toys` or `merge` is given:

    - `toys`: how many to throw for each hypothesis.
    - `seed`: the same seed gives the same numbers. The result records the seed that was used.
    - `sampling`: "frequentist" throws counts and auxiliary data at the conditional fit. "hybrid"
      draws the nuisance parameters from their constraints, and throws only counts.
    - `workers`: a number of threads, an executor or a Dask client. The default is every core.
    - `resume`: a file that keeps the toys as they are done, from which a later call continues.
    - `merge`: such files from other runs, whose toys are pooled with this run's.
    """

    toys: int | None
    seed: int | None
    sampling: Sampling
    workers: Workers
    resume: FilePath | None
    merge: Sequence[FilePath] | FilePath | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """The checked values of `FitKeywords` and `ToyKeywords`, with their defaults."""

    data: Data | None = None
    asimov: bool = False
    channels: Iterable[str] | None = None
    fixed: Fixed | None = None
    optimizer: Optimizer = "auto"
    toys: int | None = None
    seed: int | None = None
    sampling: Sampling = "frequentist"
    workers: Workers = None
    resume: FilePath | None = None
    merge: Sequence[FilePath] | FilePath | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                check_argument(field.name, value, field.type)
        if self.asimov and self.data is not None:
            raise ArgumentError("Both 'data' and 'asimov' say what to fit. Give only one of them.")

    @property
    def fixed_values(self) -> Mapping[str, ArrayLike | None]:
        """The value of each parameter to fix, where None stands for its nominal value."""
        if isinstance(self.fixed, Mapping):
            return self.fixed
        return dict.fromkeys(() if self.fixed is None else one_or_many(self.fixed))

    def fit_keywords(self) -> FitKeywords:
        """Return the options of the fit in one form, which can be compared with a resume file's."""
        return {
            "data": self.data,
            "asimov": self.asimov,
            "optimizer": self.optimizer,
            "fixed": self.fixed_values,
            "channels": None if self.channels is None else sorted(one_or_many(self.channels)),
        }

    def wants_toys(self, precision: float | None = None) -> bool:
        """Tell whether toys are asked for. If not, refuse the options that only toys use."""
        if self.toys is not None or self.merge:
            return True
        given = {"precision": precision, "seed": self.seed, "resume": self.resume}
        if unused := [name for name, value in given.items() if value is not None]:
            raise ArgumentError(f"Only toys use {listing(unused)}. Say how many toys to throw.")
        return False
