"""The intervals of an EFT fit: each coefficient alone and profiled, linear and quadratic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.blas import serial_blas
from histlike._util.errors import ArgumentError
from histlike._util.progress import track
from histlike._util.result import Indexed, look_up
from histlike._util.special import ndtri
from histlike._util.warnings import CodedWarning, coded
from histlike.engine.tolerances import DEEPER
from histlike.infer.confidence import LEVELS
from histlike.infer.measure.crossings import smooth_intervals
from histlike.infer.measure.fisher import FLAT_DIRECTIONS, FisherResult, fisher
from histlike.infer.measure.interval import check_coverage
from histlike.infer.measure.reparametrize import in_eigenbasis, linearize
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.region import region
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.roots import Piece
from histlike.infer.verb import as_model
from histlike.infer.wilks import WILKS_FAILS
from histlike.model.model import Model
from histlike.workspace.document import Workspace
from histlike.workspace.structure import HistosysCode, NormsysCode

Order = Literal["linear", "quadratic"]
Others = Literal["fixed", "profiled"]

DEFINITION = (
    "Where the profiled −2Δln L is below 1 (68%) and 3.84 (95%). The other coefficients are fixed "
    "at their pre-fit values, or profiled. Linear fits drop all higher orders of the yields."
)
_ROOTS = tuple(-float(ndtri((1 - cl) / 2)) for cl in LEVELS)
_SHOWN_BY_PIECES = ("several-minima", "degenerate-solutions")


@dataclass(frozen=True, slots=True, kw_only=True)
class Coefficient:
    """One coefficient in one fit. Each level has every piece of its region, rising."""

    name: str
    value: float
    prefit: float
    pieces_68: tuple[Piece, ...]
    pieces_95: tuple[Piece, ...]
    bounds: tuple[float, float]  # An end that is one of these is no crossing.
    wilks_fails: bool  # whether the thresholds are expected to give the wrong coverage

    @property
    def reaches_bound(self) -> bool:
        return self.pieces_95[0][0] <= self.bounds[0] or self.pieces_95[-1][1] >= self.bounds[1]


@dataclass(frozen=True, slots=True, kw_only=True)
class EftFit:
    """The intervals at one order, with one treatment of the other coefficients."""

    order: Order
    others: Others
    coefficients: tuple[Coefficient, ...]

    @property
    def title(self) -> str:
        return f"{self.order}, {'one at a time' if self.others == 'fixed' else 'profiled'}"

    def __getitem__(self, name: str) -> Coefficient:
        return look_up({each.name: each for each in self.coefficients}, name)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EftResult(FittedResult, Indexed):
    """`result["quadratic", "profiled"]` gives a fit, and `fit["ctG"]` one of its coefficients."""

    fits: tuple[EftFit, ...]
    fisher: FisherResult
    eigenbasis: bool  # whether the coefficients are the directions of `fisher`

    def __getitem__(self, key: tuple[Order, Others]) -> EftFit:
        fits = {str((each.order, each.others)): each for each in self.fits}
        return look_up(fits, str(key))

    def __iter__(self) -> Iterator[tuple[Order, Others]]:
        return ((each.order, each.others) for each in self.fits)

    def _fields(self) -> dict[str, Any]:
        named = self._named("fits", "eigenbasis")
        return {"definition": DEFINITION, **named, "fisher": self.fisher.to_json()}


@checked
def eft(
    model: Model | Workspace,
    pois: Iterable[str] | None = None,
    *,
    order: Order | Literal["both"] = "quadratic",
    others: Others | Literal["both"] = "both",
    eigenbasis: bool = False,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    **options: Unpack[FitKeywords],
) -> EftResult:
    """Return the 68% and 95% intervals of Wilson coefficients, with all their pieces.

    - `pois` (or `poi`): the coefficients to measure; by default every POI that is not fixed.
    - `order`: "quadratic" fits the model as it is, "linear" fits what `linearize` makes of it, and
      "both" does both.
    - `others`: the other POIs are "fixed" at their pre-fit values, "profiled", or "both" in turn.
    - `eigenbasis`: measure the directions that `fisher` finds, with the flat ones held at 0.
    - `normsys`, `histosys`: as in `Workspace.model`.
    - `data`, `asimov`, `channels`, `fixed`, `optimizer`: as in `fit`.

    The intervals are where −2Δln L is below 1 and 3.84, which assumes Wilks' theorem.
    A linear fit, the eigenbasis and the interpolation codes need a `Workspace` as the `model`.
    """

    def compiled(each: Model | Workspace) -> Model:
        if normsys or histosys:
            return _workspace(each).model(normsys=normsys, histosys=histosys)
        return as_model(each)

    source, model = model, compiled(model)
    information = fisher(model, pois, **options)
    names = information.coefficients
    if eigenbasis:
        model = compiled(source := in_eigenbasis(_workspace(source), information))
        names = tuple(each.name for each in information.directions if not each.flat)
    every = [n for n in dict.fromkeys([*model.pois, *names]) if n not in model.parameters.formulas]
    orders: Sequence[Order] = ("linear", "quadratic") if order == "both" else (order,)
    treatments: Sequence[Others] = ("fixed", "profiled") if others == "both" else (others,)
    fits, results = [], []
    for each in orders:
        fitted = compiled(linearize(_workspace(source), every)) if each == "linear" else model
        for treatment in treatments:
            held = every if treatment == "fixed" else ()
            with serial_blas:
                found = _intervals(problem := Problem(fitted, options), names, held)
            fits.append(EftFit(order=each, others=treatment, coefficients=found))
            results.append(problem.completed(FittedResult()))
    shown = [w for w in information.warnings if coded(w).code == FLAT_DIRECTIONS]
    return EftResult(
        fits=tuple(fits),
        fisher=information,
        eigenbasis=eigenbasis,
        warnings=(*shown, *_warnings(fits, results)),
        minimizer=minimizer_of(each.minimizer for each in results),
        presentation=model.presentation,
        pseudo_data=results[0].pseudo_data,
    )


def _workspace(source: Model | Workspace) -> Workspace:
    if isinstance(source, Model):
        raise ArgumentError(
            "A linear fit, the eigenbasis and interpolation codes change the model. "
            "Give the Workspace, and not its Model."
        )
    return source


def _intervals(
    problem: Problem, names: Sequence[str], held: Sequence[str]
) -> tuple[Coefficient, ...]:
    """Profile each of `names`, with the rest of `held` at their pre-fit values."""
    model, bounds = problem.model, problem.bounds
    indices, point = [model.parameters.index(name) for name in names], bounds.clip(model.nominal)
    if held:
        groups = [
            (bounds.fix_all(model.parameters.mask({*held} - {name}), point), [index])
            for name, index in zip(names, indices, strict=True)
        ]
    else:
        groups = [(bounds, indices)]
    found = tuple(
        each
        for limits, chosen in groups
        for each in _profiled(problem.replace(bounds=limits), chosen, problem.start)
    )
    problem.warn_of(
        (each.name for each in found if each.wilks_fails),
        WILKS_FAILS,
        "Wilks' theorem fails for {}, in which the yields are not linear within the uncertainty "
        "(arXiv:2207.01350). For an interval that covers, give interval --toys 2000, or toys=2000.",
    )
    problem.warn_of(
        (each.name for each in found if each.reaches_bound),
        "interval-at-bound",
        "The 95% intervals of {} end at a bound, and not at a crossing.",
    )
    return found


def _profiled(problem: Problem, indices: list[int], start: Floats) -> list[Coefficient]:
    """Return the intervals of parameters that share a best fit."""
    data, bounds, found = problem.data, problem.bounds, []
    best = problem.fit(data, bounds, bounds.clip(start), "thorough")
    known = [smooth_intervals(problem, bounds, best, indices, root) for root in _ROOTS]
    for index in track(indices, len(indices), "Profiling"):
        profile = Profile(problem, data, bounds, index, best)
        # The wider region goes first, as it may lead to a deeper minimum.
        wide, narrow = (
            [smooth[index]] if index in smooth else region(profile, root)
            for smooth, root in zip(known[::-1], _ROOTS[::-1], strict=True)
        )
        if profile.best.delta_nll < best.delta_nll - DEEPER:
            return _profiled(problem, indices, profile.best.values)
        found.append(
            Coefficient(
                name=problem.model.labels[index],
                value=profile.estimate,
                prefit=float(problem.model.nominal[index]),
                pieces_68=tuple(narrow),
                pieces_95=tuple(wide),
                bounds=(profile.bound(-1), profile.bound(+1)),
                wilks_fails=any(
                    map(partial(_wilks_fails, problem, profile), (narrow, wide), LEVELS)
                ),
            )
        )
    return found


def _wilks_fails(problem: Problem, profile: Profile, pieces: list[Piece], cl: float) -> bool:
    check_coverage(quiet := problem.without_warnings(), profile, pieces, cl)
    return any(coded(warning).code == WILKS_FAILS for warning in quiet.warnings)


def _warnings(fits: Sequence[EftFit], results: Sequence[FittedResult]) -> Iterator[str]:
    """Yield each warning once, with the fits that it is about unless it is about all."""
    titles: dict[CodedWarning, list[str]] = {}
    for fit, result in zip(fits, results, strict=True):
        for warning in map(coded, result.warnings):
            if warning.code not in _SHOWN_BY_PIECES:
                titles.setdefault(warning, []).append(fit.title)
    for warning, where in titles.items():
        sentence = f"{'; '.join(where).capitalize()}: {warning}"
        yield (
            warning
            if len(where) == len(fits)
            else CodedWarning(sentence, warning.code, warning.names)
        )
