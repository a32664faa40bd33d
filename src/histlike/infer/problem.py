"""The set-up that every question starts from."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, check_choice, listing
from histlike._util.values import one_or_many
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.tolerances import EQUALLY_DEEP, WORTH_REPORTING
from histlike.infer.derived import other_solutions
from histlike.infer.phrases import RELEASED, SEVERAL_MINIMA
from histlike.infer.profiled_formulas import ProfiledFormulas
from histlike.minimize.bounds import Bounds, declared_bounds
from histlike.minimize.fitter import Fitter, Optimizer
from histlike.minimize.minimum import Minimizer, Minimum
from histlike.minimize.restarts import Effort
from histlike.model.model import Data, Model
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import matching

_NOTICEABLE_RATE = 1e-7  # in events
_NOTICEABLE_CLIPPING = 0.05  # the change of −ln L at which users hear of negative samples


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


def normalize_options(options: Options) -> Options:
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
        self.profiled = ProfiledFormulas(model, self.optimizer)
        self.bounds = _with_fixed(model, options.get("fixed"))
        self.start = self.bounds.clip(model.nominal if self.asimov else model.parameters.init)
        self.unchosen = _unchosen_bins(model, options.get("channels"))
        self._warnings = dict.fromkeys(model.measurement.warnings)
        self._other_minima: dict[int, float] = {}
        self._clipped_bins: set[int] = set()
        self._negative_samples: set[str] = set()
        self.minimizer: Minimizer = "minuit" if self.optimizer == "minuit" else "newton"
        # `shown` has every channel, and `data` only those to fit.
        given = options.get("data")
        self.shown = self.fitter.expected(self.start) if self.asimov else model.dataset(given)
        self.data = self._chosen(self.shown)
        # Whether any of the real data that the answer would rest on must stay unseen.
        self.blind = self.asimov or self._note_blinded()

    @property
    def fitter(self) -> Fitter:
        return self.profiled.fitter

    @property
    def model(self) -> Model:
        return self.profiled.fitter.model

    def _note_blinded(self) -> bool:
        hidden = np.isnan(self.shown.counts) & ~self.unchosen
        if not hidden.any():
            return False
        names = (name for name, bins in self.model.bins.items() if hidden[bins].any())
        self.warn(f"The workspace blinds {listing(names)}, so the blinded data are not used.")
        return True

    def _chosen(self, data: Dataset) -> Dataset:
        return Dataset(np.where(self.unchosen, np.nan, data.counts), data.auxdata)

    def fit(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort = "usual"
    ) -> Minimum:
        """Fit, and keep note of what the user should hear about."""
        minimum = self.profiled.fit(data, bounds, start, effort)
        for parameter, above, _ in minimum.others:
            twin = above < EQUALLY_DEEP and parameter in self.model.likelihood.formula_inputs
            if not twin and above < self._other_minima.get(parameter, WORTH_REPORTING):
                self._other_minima[parameter] = above
        if effort == "thorough" and (
            twins := other_solutions(self.model, self.bounds, minimum, EQUALLY_DEEP)
        ):
            points = sorted(
                ", ".join(f"{name} = {value:.3g}" for name, value in each.values.items())
                for each in twins
            )
            more = f" and {len(points) - 4} more" if len(points) > 4 else ""
            self.warn(f"Other solutions fit equally well, at {'; '.join(points[:4])}{more}.")
        if minimum.rates.min() < -_NOTICEABLE_RATE or minimum.on_kink:
            below = _NOTICEABLE_RATE if minimum.on_kink else -_NOTICEABLE_RATE
            clipped = (minimum.rates < below) & (minimum.rates != 0) & (data.counts < 1)
            clipped &= ~self.model.likelihood.gaussian
            self._clipped_bins.update(np.flatnonzero(clipped).tolist())
        if abs(minimum.change_if_clipped) > _NOTICEABLE_CLIPPING:
            self._note_negative_samples(minimum)
        if minimum.minimizer != "newton":
            self.minimizer = minimum.minimizer
        return minimum

    def _note_negative_samples(self, minimum: Minimum) -> None:
        model = self.model
        yields, multipliers = Evaluator(model.likelihood.compiled).cells(minimum.values)
        negative = model.likelihood.by_sample(yields * multipliers)
        self._negative_samples.update(
            f"{channel.name}/{sample.name}"
            for channel in model.channels
            for sample in channel.samples
            if np.any((negative[channel.name][sample.name] < 0) & (sample.nominal >= 0))
        )

    def expected(self, values: Floats) -> Dataset:
        """Return the Asimov dataset of `values`, for the channels that are fitted."""
        return self._chosen(self.fitter.expected(values))

    def prepare_poi(self, name: str | None) -> int:
        """Return the position of the named parameter, or of the POI, which must not be fixed.

        A formula becomes a parameter by this, which replaces `model`, `fitter` and `bounds`.
        """
        index = self.model.poi(name)
        if (
            self.model.labels[index] in self.model.parameters.formulas
            and index not in self.profiled.widths
        ):
            best = self.fitter.fit(self.data, self.bounds, self.start).values
            self.bounds = self.profiled.add(index, self.data, self.bounds, best)
            self.start = self.start if self.asimov else best
        if not self.bounds.free[index]:
            raise HistlikeError(
                f"{self.model.labels[index]!r} is fixed, so it cannot be tested or profiled. "
                "Remove its 'fixed' setting or option, and give it bounds that differ."
            )
        return index

    def start_at(self, index: int, value: float) -> Floats:
        """Return the start with one parameter moved. A formula takes its inputs along."""
        bounds = self.bounds.fix(index, value)
        if index not in self.profiled.widths:
            return bounds.clip(self.start)
        parameters = self.model.parameters
        inputs = parameters.mask(inputs_of(parameters.formulas, [self.model.labels[index]]))
        bounds = bounds.fix_all(~inputs | parameters.constrained, self.start)
        return self.fit(self.expected(self.start), bounds, self.start).values

    def check_range(self, poi: int, value: float, what: str) -> None:
        if poi in self.profiled.widths and math.isfinite(value):
            beyond = self.bounds.fix(poi, value + 100 * self.profiled.widths[poi])
            if self.profiled.violated(
                self.profiled.fit(self.data, beyond, self.start, "usual"), 10
            ):
                self.warn(
                    f"{what} lies where the formula for {self.model.labels[poi]!r} can rise no "
                    "further, and so depends on the bounds of its parameters. Widen them."
                )
        if value > (upper := self.bounds.upper[poi]):
            self.warn(
                f"{what} lies above the declared upper bound of {self.model.labels[poi]!r}, "
                f"{upper:g}. The bound was taken as a search range, and widened."
            )

    def check_released(self, poi: int, value: float) -> None:
        lower, upper = self.bounds.lower[poi], self.bounds.upper[poi]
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
        return (*self._warnings, *self._warnings_from_fits())

    def _warnings_from_fits(self) -> Iterator[str]:
        if self._clipped_bins:
            bins = listing(self.model.likelihood.bin_labels[b] for b in sorted(self._clipped_bins))
            yield (
                f"The rate is clipped at 0 in {bins}, where there are no events. "
                "ROOT does the same; pyhf lets it go negative, unless it is given clip_bin_data."
            )
        if self._negative_samples:
            yield (
                f"The fit makes {listing(sorted(self._negative_samples))} negative, as pyhf would. "
                "ROOT clips such a sample at 0, and would give another result. To do as it does, "
                'give the channel "clip_samples": true.'
            )
        if self._other_minima:
            closest_first = sorted(self._other_minima, key=self._other_minima.__getitem__)
            gap = 2 * max(self._other_minima[closest_first[0]], 0)
            yield (
                f"{SEVERAL_MINIMA}, which differ most in "
                f"{listing(self.model.labels[p] for p in closest_first)}. The deepest found is "
                f"used; the next is higher by {gap:.2f} in −2 ln L."
            )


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
        if model.likelihood.validation.all():
            raise HistlikeError(
                "Every channel is a validation region, so there is nothing to fit. "
                "Name those to fit with --channel, or channels=."
            )
        return model.likelihood.validation
    unchosen = np.ones(len(model.likelihood.observed.counts), dtype=bool)
    for wanted in one_or_many(channels):
        by_role = [
            channel.name
            for channel in model.channels
            if wanted == model.presentation.channel(channel.name).role
            or (wanted == "validation" and channel.validation)
        ]
        for name in matching([wanted], model.bins) or by_role or [wanted]:
            unchosen[model.channel_bins(name)] = False
    if unchosen.all():
        raise HistlikeError("The list of channels to fit is empty. Name at least one.")
    return unchosen


def _with_fixed(
    model: Model, fixed: Mapping[str, ArrayLike | None] | Iterable[str] | None
) -> Bounds:
    bounds = declared_bounds(model.parameters)
    if fixed is None:
        return bounds
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys(one_or_many(fixed))
    held = np.zeros(len(model.labels), dtype=bool)
    for name in fixed:
        held[model.parameters.components(name)] = True
        if name in model.parameters.formulas:
            model.vector({name: 0})  # raises the error that explains it
    values = model.vector({name: value for name, value in fixed.items() if value is not None})
    return bounds.fix_all(held, values)
