"""The set-up that every question starts from."""

import math
from collections.abc import Iterable, Mapping
from typing import TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike.arrays import Floats, Mask
from histlike.errors import HistlikeError, check_choice, listing
from histlike.infer.derived import other_solutions
from histlike.infer.phrases import RELEASED, SEVERAL_MINIMA
from histlike.infer.ties import Ties
from histlike.minimize.box import Box, declared_box
from histlike.minimize.local import Optimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.search import WORTH_REPORTING, Effort, Minimizer
from histlike.minimize.solutions import EQUALLY_DEEP
from histlike.model.model import Data, Model
from histlike.model.terms import Dataset
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import matching
from histlike.workspace.values import one_or_many


class Options(TypedDict, total=False):
    """The options that every question takes.

    - `data`: other data than the observed: a vector as `Model.data`, or counts by channel.
    - `asimov`: stay blind, and use the data expected before any fit.
    - `channels`: fit only these: names, patterns such as "CR*", or roles from the side file.
    - `fixed`: parameters to hold: values by name, or names to hold at their nominal values.
    - `optimizer`: "auto" (Newton, confirmed and rescued by MIGRAD), "newton" or "minuit".
    """

    data: Data | None
    asimov: bool
    channels: Iterable[str] | None
    fixed: Mapping[str, ArrayLike | None] | Iterable[str] | None
    optimizer: Optimizer


def spelt_out(options: Options) -> Options:
    """Give the options one form, which can be compared with a file's, and used many times.

    A question that sets up several problems needs this: the first would use up a generator.
    """
    fixed, channels = options.get("fixed"), options.get("channels")
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys(() if fixed is None else one_or_many(fixed))
    if channels is not None:
        channels = sorted(one_or_many(channels))
    defaults: Options = {"data": None, "asimov": False, "optimizer": "auto"}
    return {**defaults, **options, "fixed": fixed, "channels": channels}


class Problem:
    """A model with the data and bounds to fit it in, and the warnings gathered on the way.

    It owns a minimiser, so it serves one thread.
    """

    def __init__(self, model: Model, options: Options) -> None:
        _check(model, options)
        self.asimov = options.get("asimov", False)
        self.optimizer = options.get("optimizer", "auto")
        self.ties = Ties(model, self.optimizer)
        self.box = _with_fixed(model, options.get("fixed"))
        self.start = self.box.nearest(model.nominal if self.asimov else model.parameters.init)
        self.unchosen = _unchosen_bins(model, options.get("channels"))
        self._warnings = dict.fromkeys(model.measurement.warnings)
        self._rivals: dict[int, float] = {}
        # `shown` has every channel, and `data` only those to fit.
        given = options.get("data")
        self.shown = self._expected(self.start) if self.asimov else model.dataset(given)
        self.data = self._chosen(self.shown)
        # Whether any of the real data that the answer would rest on must stay unseen.
        self.blind = self.asimov or self._note_blinded()

    @property
    def minimizer(self) -> Minimizer:
        return self.ties.minimizer

    @property
    def model(self) -> Model:
        return self.ties.minimizer.model

    def _note_blinded(self) -> bool:
        hidden = np.isnan(self.shown.counts) & ~self.unchosen
        if not hidden.any():
            return False
        names = (name for name, bins in self.model.bins.items() if hidden[bins].any())
        self.warn(f"The workspace blinds {listing(names)}, so the blinded data are not used.")
        return True

    def _chosen(self, data: Dataset) -> Dataset:
        return Dataset(np.where(self.unchosen, np.nan, data.counts), data.auxdata)

    def minimize(self, data: Dataset, box: Box, start: Floats, effort: Effort = "usual") -> Minimum:
        """Fit, and keep note of what the user should hear about."""
        minimum = self.ties.minimize(data, box, start, effort)
        for parameter, excess, _ in minimum.rivals:
            twin = excess < EQUALLY_DEEP and parameter in self.model.formula_inputs
            if not twin and excess < self._rivals.get(parameter, WORTH_REPORTING):
                self._rivals[parameter] = excess
        if effort == "thorough" and (
            twins := other_solutions(self.model, self.box, minimum, EQUALLY_DEEP)
        ):
            points = sorted(
                ", ".join(f"{name} = {value:.3g}" for name, value in each.values.items())
                for each in twins
            )
            more = f" and {len(points) - 4} more" if len(points) > 4 else ""
            self.warn(f"Other solutions fit equally well, at {'; '.join(points[:4])}{more}.")
        if minimum.wall:
            held = np.flatnonzero((minimum.rates < 1e-6) & self.model.empty(data))
            bins = listing(self.model.bin_labels[b] for b in held)
            self.warn(
                f"The fit would make the rate negative in {bins}, where there are no events. "
                "The rate is held at 0 there; pyhf lets it go negative."
            )
        return minimum

    def expected(self, values: Floats) -> Dataset:
        """Return the Asimov dataset of `values`, for the channels that are fitted."""
        return self._chosen(self._expected(values))

    def _expected(self, values: Floats) -> Dataset:
        counts, auxdata, _ = self.minimizer.local.evaluator.expected(values)
        if counts.min() >= 0:
            return Dataset(counts, auxdata)
        negative = (counts < 0) & ~self.model.gaussian
        if counts[negative].min(initial=0) < -1e-4:
            bins = listing(self.model.bin_labels[b] for b in np.flatnonzero(negative))
            raise HistlikeError(
                f"There are no Asimov data, as the model expects a negative rate in {bins}. "
                "Correct the negative yields there, or merge those bins with their neighbours."
            )
        return Dataset(np.where(negative, 0, counts), auxdata)

    def free_index(self, name: str | None) -> int:
        """Return the position of the named parameter, or of the POI, which must not be fixed.

        A formula becomes a parameter by this, which replaces `model`, `minimizer` and `box`.
        """
        index = self.model.poi(name)
        if (
            self.model.labels[index] in self.model.parameters.formulas
            and index not in self.ties.slack
        ):
            best = self.minimizer.minimize(self.data, self.box, self.start).values
            self.box = self.ties.add(index, self.data, self.box, best)
            self.start = self.start if self.asimov else best
        if not self.box.free[index]:
            raise HistlikeError(
                f"{self.model.labels[index]!r} is fixed, so it cannot be tested or profiled. "
                "Remove its 'fixed' setting or option, and give it bounds that differ."
            )
        return index

    def start_at(self, index: int, value: float) -> Floats:
        """Return the start with one parameter moved. A formula takes its inputs along."""
        box = self.box.holding(index, value)
        if index not in self.ties.slack:
            return box.nearest(self.start)
        parameters = self.model.parameters
        inputs = parameters.mask(inputs_of(parameters.formulas, [self.model.labels[index]]))
        box = box.holding_all(~inputs | parameters.constrained, self.start)
        return self.minimize(self.expected(self.start), box, self.start).values

    def check_range(self, poi: int, value: float, what: str) -> None:
        if poi in self.ties.slack and math.isfinite(value):
            beyond = self.box.holding(poi, value + 100 * self.ties.slack[poi])
            if self.ties.strained(self.ties.minimize(self.data, beyond, self.start, "usual"), 10):
                self.warn(
                    f"{what} lies where the formula for {self.model.labels[poi]!r} can rise no "
                    "further, and so depends on the bounds of its parameters. Widen them."
                )
        if value > (upper := self.box.upper[poi]):
            self.warn(
                f"{what} lies above the declared upper bound of {self.model.labels[poi]!r}, "
                f"{upper:g}. The bound was taken as a search range, and widened."
            )

    def check_released(self, poi: int, value: float) -> None:
        lower, upper = self.box.lower[poi], self.box.upper[poi]
        if not lower <= value <= upper:
            side, bound = ("lower", lower) if value < lower else ("upper", upper)
            self.warn(
                f"The {side} bound of {self.model.labels[poi]!r}, {bound:g}, {RELEASED}, "
                "so that the POI can respond in both directions."
            )

    def warn(self, sentence: str) -> None:
        self._warnings[sentence] = None

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self._rivals:
            return tuple(self._warnings)
        closest_first = sorted(self._rivals, key=self._rivals.__getitem__)
        several_minima = (
            f"{SEVERAL_MINIMA}, which differ most in "
            f"{listing(self.model.labels[p] for p in closest_first)}. The deepest found is used; "
            f"the next is higher by {2 * max(self._rivals[closest_first[0]], 0):.2f} in −2 ln L."
        )
        return (*self._warnings, several_minima)


def _check(model: Model, options: Options) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"Expected a Model, as from load(...).model(), but found {model!r:.60}.")
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option {listing(sorted(unknown))}.")
    check_choice("optimizer", options.get("optimizer", "auto"), _OPTIMIZERS)
    if options.get("asimov") and options.get("data") is not None:
        raise HistlikeError("Both 'data' and 'asimov' say what to fit. Give only one of them.")


_OPTIMIZERS = get_args(Optimizer)


def _unchosen_bins(model: Model, channels: Iterable[str] | None) -> Mask:
    if channels is None:
        validation = [channel.validation for channel in model.channels]
        if all(validation):
            raise HistlikeError(
                "Every channel is a validation region, so there is nothing to fit. "
                "Name those to fit with --channel, or channels=."
            )
        return np.repeat(validation, [channel.n_bins for channel in model.channels])
    unchosen = np.ones(len(model.observed.counts), dtype=bool)
    for wanted in one_or_many(channels):
        by_role = [name for name in model.bins if model.presentation.channel(name).role == wanted]
        for name in matching([wanted], model.bins) or by_role or [wanted]:
            unchosen[model.channel_bins(name)] = False
    if unchosen.all():
        raise HistlikeError("The list of channels to fit is empty. Name at least one.")
    return unchosen


def _with_fixed(model: Model, fixed: Mapping[str, ArrayLike | None] | Iterable[str] | None) -> Box:
    box = declared_box(model.parameters)
    if fixed is None:
        return box
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys(one_or_many(fixed))
    held = np.zeros(len(model.labels), dtype=bool)
    for name in fixed:
        held[model.parameters.components(name)] = True
        if name in model.parameters.formulas:
            model.vector({name: 0})  # raises the error that explains it
    values = model.vector({name: value for name, value in fixed.items() if value is not None})
    return box.holding_all(held, values)
