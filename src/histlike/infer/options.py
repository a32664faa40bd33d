"""The options that the verbs share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, TypedDict

from numpy.typing import ArrayLike

from histlike._util.arguments import check_argument
from histlike._util.errors import ArgumentError, listing
from histlike._util.files import FilePath
from histlike._util.parallel import Workers
from histlike._util.values import one_or_many
from histlike.infer.result import PseudoData
from histlike.minimize.fitter import Optimizer
from histlike.model.model import Data
from histlike.workspace.presentation import Presentation

Sampling = Literal["frequentist", "hybrid"]
Fixed = Mapping[str, ArrayLike | None] | Iterable[str]
Inject = float | Mapping[str, float]

_SCALED = PseudoData(label="scaled data", description="counts scaled to another luminosity")


class KeywordsWithoutInject(TypedDict, total=False):
    """The options of the fit for a verb that injects several signals in turn."""

    data: Data | None
    asimov: bool
    asimov_in: Iterable[str] | None
    channels: Iterable[str] | None
    fixed: Fixed | None
    optimizer: Optimizer


class FitKeywords(KeywordsWithoutInject, total=False):
    """Options of the fit:

    - `data`: other data than the observed: counts by channel, or a vector as `Model.data`.
    - `asimov`: if True, stay blind and fit the pre-fit Asimov data.
    - `asimov_in`: these channels or bins, and the blinded ones, get the Asimov data of a
      background-only fit to the others, which keep their real data.
    - `inject`: the POI's value in the Asimov data, or values by name. Alone, it implies `asimov`.
    - `channels`: fit only these: names, patterns such as "CR*", roles, or bins such as "SR[2-5]".
      One that begins with "!" is left out.
    - `fixed`: parameters to fix: values by name, or names to fix at their nominal values.
      A name may be a pattern, a group, "systematics" or "MC statistics". "!" makes an exception.
    - `optimizer`: "auto" (Newton's method, checked by Minuit), "newton" or "minuit".
    """

    inject: Inject | None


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
    asimov_in: Iterable[str] | None = None
    inject: Inject | None = None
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
        pairs = [("data", "asimov"), ("asimov", "asimov_in")]
        for pair in pairs if self.asimov_in is not None else [*pairs, ("data", "inject")]:
            if all(getattr(self, name) is not getattr(Options, name) for name in pair):
                raise ArgumentError(
                    "Both {!r} and {!r} say what to fit. Give only one of them.".format(*pair)
                )

    @property
    def generates_data(self) -> bool:
        """Whether Asimov data are fitted that have results of their own, beside the expected."""
        return self.asimov_in is not None or self.inject is not None

    @property
    def pseudo_data(self) -> PseudoData | None:
        """What a result says of its data, or None if they are the observed."""
        values = self.inject if isinstance(self.inject, Mapping) else {"POI": self.inject}
        texts = [f"{name} = {value:g}" for name, value in values.items() if value is not None]
        injected = f", with {', '.join(texts)} injected" if texts else ""
        if self.asimov_in is not None:
            named = [each for each in one_or_many(self.asimov_in) if each != "blinded"]
            where = f"{listing(named)} and any" if named else "the"
            rest = "real" if self.data is None else "the given"
            text = (
                f"post-fit Asimov data in {where} blinded bins{injected}, and {rest} data elsewhere"
            )
            return PseudoData(label="mixed data", description=text)
        if self.asimov or self.inject is not None:
            return PseudoData(label="Asimov data", description=f"the pre-fit Asimov data{injected}")
        text = "data that were given in place of the workspace's"
        return None if self.data is None else PseudoData(label="given data", description=text)

    def pseudo_data_of(self, presentation: Presentation) -> PseudoData | None:
        """Return `pseudo_data`, or that the counts are scaled if the side file says so."""
        return self.pseudo_data or (_SCALED if presentation.scaled_data else None)

    def on_prefit_asimov(self) -> "Options":
        """Return the same options for the pre-fit Asimov data, with nothing injected."""
        return replace(self, asimov=True, data=None, asimov_in=None, inject=None)

    @property
    def fixed_values(self) -> Mapping[str, ArrayLike | None]:
        """The value of each parameter to fix, where None stands for its nominal value."""
        if isinstance(self.fixed, Mapping):
            return self.fixed
        return dict.fromkeys(() if self.fixed is None else one_or_many(self.fixed))

    def fit_keywords(self) -> FitKeywords:
        """Return the options of the fit in one form, which can be compared with a resume file's."""
        keywords: FitKeywords = {
            "data": self.data,
            "asimov": self.asimov,
            "optimizer": self.optimizer,
            "fixed": self.fixed_values,
            "channels": None if self.channels is None else sorted(one_or_many(self.channels)),
        }
        if self.asimov_in is not None:
            keywords["asimov_in"] = sorted(one_or_many(self.asimov_in))
        if self.inject is not None:
            keywords["inject"] = self.inject
        return keywords

    def wants_toys(self, precision: float | None = None) -> bool:
        """Tell whether toys are asked for. If not, refuse the options that only toys use."""
        if self.toys is not None or self.merge:
            return True
        given = {"precision": precision, "seed": self.seed, "resume": self.resume}
        if unused := [name for name, value in given.items() if value is not None]:
            raise ArgumentError(f"Only toys use {listing(unused)}. Say how many toys to throw.")
        return False
