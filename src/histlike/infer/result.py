"""The base class of the results that rest on fits."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from histlike._util.result import Result
from histlike.minimize.minimum import Minimizer
from histlike.workspace.presentation import Presentation


@dataclass(frozen=True, slots=True, kw_only=True)
class PseudoData:
    """What a result was computed on in place of the observed data."""

    label: str  # "Asimov data", "mixed data", "given data" or "scaled data"
    description: str  # such as "the pre-fit Asimov data, with mu = 2 injected"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FittedResult(Result):
    """A result that rests on fits.

    `minimizer` is "newton", "minuit", or "newton+migrad" if MIGRAD had to rescue a fit. It is None
    if no fit was needed, or if the result comes from a file that does not say. If `pseudo_data` is
    not None, the attributes that are named `observed` hold the values for those data.
    """

    warnings: tuple[str, ...] = ()
    minimizer: Minimizer | None = None
    presentation: Presentation = field(default_factory=Presentation)  # for plots
    pseudo_data: PseudoData | None = None
    used_methods: tuple[str, ...] = ()  # for `cite`: those that no other field shows

    @property
    def observed_as(self) -> str:
        """What tables and plots call the values for the fitted data."""
        return self.pseudo_data.label if self.pseudo_data else "observed"

    def _fields(self) -> dict[str, Any]:
        own = [each.name for each in fields(self)][len(fields(FittedResult)) :]
        return self._named(*(["definition", *own] if hasattr(self, "definition") else own))

    def to_json(self) -> dict[str, Any]:
        data = {"pseudo_data": self.pseudo_data.description} if self.pseudo_data else {}
        return super().to_json() | {"minimizer": self.minimizer} | data


def minimizer_of(minimizers: Iterable[Minimizer | None]) -> Minimizer | None:
    """Return the minimiser of a result that is made of several fits."""
    used = set(minimizers)
    return next((each for each in reversed(get_args(Minimizer)) if each in used), None)
