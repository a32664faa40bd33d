"""The model, data and bounds that a verb fits, and the warnings that its fits call for."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, listing
from histlike._util.warnings import CodedWarning, coded
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.shapes.fitted import is_weighted
from histlike.engine.tolerances import EQUALLY_DEEP, WORTH_REPORTING
from histlike.infer.derived import other_solutions
from histlike.infer.options import Options
from histlike.infer.profiled_formulas import ProfiledFormulas
from histlike.infer.pseudo_data import mixed, off_centre_factors, replaced_bins, true_values
from histlike.infer.result import FittedResult, PseudoData, minimizer_of
from histlike.infer.selection import channels_with, fixed_bounds, unchosen_bins
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter
from histlike.minimize.minimum import Minimizer, Minimum
from histlike.minimize.restarts import Effort
from histlike.model.binning import FineBins
from histlike.model.events import unbinned, with_variances_of
from histlike.model.likelihood import Likelihood
from histlike.model.model import Model, with_fixed
from histlike.workspace.formula import inputs_of

_R = TypeVar("_R", bound=FittedResult)

# The codes of the warnings that other modules look for.
SEVERAL_MINIMA = "several-minima"
BOUND_RELEASED = {"lower": "lower-bound-released", "upper": "upper-bound-released"}

_NOTICEABLE_RATE = 1e-7  # in events
_NOTICEABLE_CLIPPING = 0.05  # the change of −ln L at which users hear of negative samples
_MAX_SOLUTIONS_SHOWN = 4


@dataclass
class _Log:
    """What the fits have found that the user should hear about."""

    warnings: dict[CodedWarning, None]  # an ordered set
    minimizers: set[Minimizer | None]
    other_minima: dict[int, float] = field(default_factory=dict)  # ΔNLL, by what differs most
    clipped_bins: set[int] = field(default_factory=set)
    negative_samples: set[str] = field(default_factory=set)
    zeros: dict[str, float] = field(default_factory=dict)  # where a density touches 0, by channel


class Problem:
    """A model with the data and the bounds to fit it in.

    Only its log of warnings changes, and the problems that are derived from it share that log.
    It owns a minimiser's buffers, so it serves one thread.
    """

    def __init__(self, model: Model, options: Options | Mapping[str, Any]) -> None:
        self.options = options = options if isinstance(options, Options) else Options(**options)
        self.optimizer = options.optimizer
        self.asimov = options.asimov and options.inject is None  # so only expected values exist
        self.bounds = fixed_bounds(model, options.fixed_values)
        self.profiled = ProfiledFormulas(with_fixed(model, ~self.bounds.free), self.optimizer)
        self.unchosen = unchosen_bins(model, options.channels)
        self._log = _Log(dict.fromkeys(map(coded, model.measurement.warnings)), set())
        # The bins that have Asimov data, and the parameters at which those are expected.
        self.replaced = replaced_bins(self)
        self.truth: Floats | None = None
        self.off_centre = off_centre_factors(self)
        self.start = self.bounds.clip(model.parameters.init)
        if self.replaced.any():
            self.start = self.truth = self.bounds.clip(self.prefit)
            self.truth = true_values(self)
            self.start = self.bounds.clip(self.truth)
        # Whether some of the observed data that the answer would rest on must stay unseen.
        self.blind = self.asimov or self._warn_of_blinded_bins()

    @property
    def fitter(self) -> Fitter:
        return self.profiled.fitter

    @property
    def model(self) -> Model:
        return self.profiled.fitter.model

    @property
    def prefit(self) -> Floats:
        """The values at which pre-fit Asimov data are expected."""
        return np.where(self.off_centre, self.model.parameters.init, self.model.nominal)

    @property
    def pseudo_data(self) -> PseudoData | None:
        """What the data are, if not the observed."""
        return self.options.pseudo_data_of(self.model.presentation)

    @cached_property
    def shown(self) -> Dataset:
        """The data of every channel, whether or not it is fitted."""
        if self.truth is None:
            return self.given
        asimov = self._asimov(self.truth)
        if self.options.asimov_in is not None:
            return mixed(self.model.likelihood, self.given, asimov, self.replaced)
        if self.options.inject is None:
            return self.with_given_counts(asimov)
        # The constraints stay at their centres, so that an injected nuisance parameter is pulled.
        prefit = self._asimov(self.bounds.clip(self.model.nominal))
        return asimov._replace(auxdata=prefit.auxdata)

    @cached_property
    def given(self) -> Dataset:
        """The observed data, or those of the option `data`."""
        return self.model.dataset(self.options.data)

    @cached_property
    def data(self) -> Dataset:
        """The data to fit, with NaN in the bins that are left out."""
        return self._chosen(self.shown)

    def expected(self, values: Floats) -> Dataset:
        """Return the Asimov dataset of `values`, for the channels that are fitted."""
        return self._chosen(self._asimov(values))

    def with_given_counts(self, asimov: Dataset) -> Dataset:
        """Return Asimov data in which each `off_centre` factor keeps its sideband's count."""
        given = self.model.parameters.auxdata
        return asimov._replace(auxdata=np.where(self.off_centre, given, asimov.auxdata))

    def _asimov(self, values: Floats) -> Dataset:
        data = self.fitter.expected(values)
        if is_weighted(self.given):
            return with_variances_of(data, self.given, self.model.channels)
        return data

    def require_unweighted(self, what: str, remedy: str) -> None:
        """Refuse a method that needs a true likelihood if the fitted events have weights."""
        likelihood, counts = self.model.likelihood, self.data.counts
        for channel, _, at in unbinned(likelihood.channels):
            fitted = not np.isnan(counts[likelihood.bins[channel.name]]).all()
            if fitted and any(each.is_weighted for each in self.data.events[0][at]):
                raise HistlikeError(
                    f"The events of {channel.name!r} have weights, so their −2 ln L is not that of "
                    f"any distribution of the data, which {what}. {remedy}"
                )

    def _chosen(self, data: Dataset) -> Dataset:
        return data._replace(counts=np.where(self.unchosen, np.nan, data.counts))

    def replace(self, **attributes: Any) -> Self:
        """Return a problem with other values of some attributes."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def leaving_out(self, bins: Mask) -> Self:
        """Return the problem of fitting the same data without some of their bins."""
        data = self.data._replace(counts=np.where(bins, np.nan, self.data.counts))
        return self.replace(unchosen=self.unchosen | bins, data=data)

    def rebinned(self, likelihood: Likelihood, data: Dataset) -> Self:
        """Return the problem of fitting `data` with the same parameters in other bins."""
        profiled = ProfiledFormulas(replace(self.model, likelihood=likelihood), self.optimizer)
        profiled.widths.update(self.profiled.widths)
        datasets = dict.fromkeys(("data", "shown", "given"), data)
        return self.replace(profiled=profiled, unchosen=np.isnan(data.counts), **datasets)

    def in_fine_bins(self, thetas: Floats) -> Self:
        """Return a problem whose bins' rates show all that the fitted events can tell near θ."""
        if not self.data.events:
            return self
        fine = FineBins(self.model.likelihood, np.atleast_2d(thetas))
        return self.rebinned(fine.likelihood, fine.binned(self.data))

    def without_warnings(self) -> Self:
        """Return a problem whose warnings do not reach this one's log."""
        return self.replace(_log=_Log({}, self._log.minimizers))

    def with_poi(self, name: str | None) -> tuple[Self, int]:
        """Return a problem that can profile a parameter (by default the POI), and its index.

        That is this problem, unless the parameter is a formula, which has to be made a free one.
        """
        problem, index = self, self.model.poi(name)
        if any(index == envelope.position for envelope in self.model.likelihood.envelopes):
            raise HistlikeError(
                f"{self.model.labels[index]!r} is a discrete choice, so it cannot be tested or "
                "profiled. A scan of any other parameter shows each choice."
            )
        if self.model.parameters.derived[index] and index not in self.profiled.widths:
            best = self.minimize(self.data, self.bounds, self.start).values
            profiled = ProfiledFormulas(self.model, self.optimizer)
            profiled.widths.update(self.profiled.widths)
            bounds = profiled.add(index, self.data, self.bounds, best)
            start = best if self.truth is None else self.start
            problem = self.replace(profiled=profiled, bounds=bounds, start=start)
        if not problem.bounds.free[index]:
            raise HistlikeError(
                f"{self.model.labels[index]!r} is fixed, so it cannot be tested or profiled. "
                "Remove its 'fixed' setting or option, and give it bounds that differ."
            )
        return problem, index

    def start_at(self, index: int, value: float) -> Floats:
        """Return the start with one parameter set to `value`. A formula's inputs move with it."""
        bounds = self.bounds.fix(index, value)
        if index not in self.profiled.widths:
            return bounds.clip(self.start)
        parameters = self.model.parameters
        inputs = parameters.mask(inputs_of(parameters.formulas, [self.model.labels[index]]))
        bounds = bounds.fix_all(~inputs | parameters.constrained, self.start)
        return self.fit(self.expected(self.start), bounds, self.start).values

    def minimize(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort | None = "usual"
    ) -> Minimum:
        """Do as `Fitter.fit`, and log only which minimiser found the minimum."""
        minimum = self.profiled.fit(data, bounds, start, effort)
        self._log.minimizers.add(minimum.minimizer)
        return minimum

    def fit(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort = "usual"
    ) -> Minimum:
        """Return the deepest minimum that is found, and log other minima and any clipping."""
        minimum, log = self.minimize(data, bounds, start, effort), self._log
        likelihood = self.model.likelihood
        for parameter, above, _ in minimum.others:
            degenerate = above < EQUALLY_DEEP and parameter in likelihood.formula_inputs
            if not degenerate and above < log.other_minima.get(parameter, WORTH_REPORTING):
                log.other_minima[parameter] = above
        if effort == "thorough":
            self._warn_of_degenerate_solutions(minimum)
        if minimum.rates.min() < -_NOTICEABLE_RATE or minimum.on_kink:
            below = _NOTICEABLE_RATE if minimum.on_kink else -_NOTICEABLE_RATE
            clipped = (minimum.rates < below) & (minimum.rates != 0) & (data.counts < 1)
            log.clipped_bins.update(np.flatnonzero(clipped & ~likelihood.gaussian).tolist())
        for b, place in minimum.zeros:
            log.zeros.setdefault(likelihood.channel_of(b).name, place)
        if abs(minimum.change_if_clipped) > _NOTICEABLE_CLIPPING:
            log.negative_samples.update(_negative_samples(self.model, minimum.values))
        return minimum

    def warn(self, sentence: str, code: str | None = None, names: Iterable[str] = ()) -> None:
        """Log a warning, unless the log has it already."""
        self._log.warnings[CodedWarning(sentence, code, names) if code else coded(sentence)] = None

    def warn_of(self, names: Iterable[str], code: str, template: str) -> None:
        """Log a warning that lists `names` in place of the `{}`, if there are any."""
        if names := tuple(names):
            self.warn(template.format(listing(names)), code, names)

    def drop_warning(self, code: str) -> None:
        """Take the warnings of one code out of the log."""
        self._log.warnings = {each: None for each in self._log.warnings if each.code != code}

    def include(self, result: _R) -> _R:
        """Log the warnings and the minimiser of another verb's result, and return that result."""
        self._log.warnings.update(dict.fromkeys(map(coded, result.warnings)))
        self._log.minimizers.add(result.minimizer)
        return result

    def completed(self, result: _R) -> _R:
        """Return a result with the warnings and the minimiser of the fits so far."""
        requested: Minimizer = "minuit" if self.optimizer == "minuit" else "newton"
        return replace(
            result,
            warnings=result.warnings or self.warnings,
            minimizer=minimizer_of([requested, result.minimizer, *self._log.minimizers]),
            presentation=self.model.presentation,
            pseudo_data=self.pseudo_data,
            used_methods=result.used_methods or self.model.likelihood.methods,
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._log.warnings, *self._warnings_from_fits()]))

    def check_range(self, poi: int, value: float, what: str) -> None:
        """Warn if a value of the POI is beyond its range. `what` is a noun, such as "limit"."""
        name, code = self.model.labels[poi], what.replace(" ", "-")
        if poi in self.profiled.widths and math.isfinite(value):
            beyond = self.bounds.fix(poi, value + 100 * self.profiled.widths[poi])
            if self.profiled.violated(self.minimize(self.data, beyond, self.start), 10):
                self.warn_of(
                    [name],
                    f"{code}-at-end-of-formula",
                    f"The {what} lies where the formula for {{}} can rise no further, and so "
                    "depends on the bounds of its parameters. Widen them.",
                )
        if value > (upper := self.bounds.upper[poi]):
            self.warn_of(
                [name],
                f"{code}-above-bound",
                f"The {what} lies above the declared upper bound of {{}}, {upper:g}. The bound was "
                "taken as a search range, and widened.",
            )

    def check_released(self, poi: int, value: float) -> None:
        """Warn if a fit without the POI's bounds has used a value outside them."""
        lower, upper = self.bounds.lower[poi], self.bounds.upper[poi]
        if not lower <= value <= upper:
            side, bound = ("lower", lower) if value < lower else ("upper", upper)
            self.warn_of(
                [self.model.labels[poi]],
                BOUND_RELEASED[side],
                f"The {side} bound of {{}}, {bound:g}, is released here, so that the POI can "
                "respond in both directions.",
            )

    def _warn_of_blinded_bins(self) -> bool:
        if not (hidden := np.isnan(self.shown.counts) & ~self.unchosen).any():
            return False
        names = channels_with(self.model, hidden)
        self.warn_of(names, "blinded", "The workspace blinds {}, so the blinded data are not used.")
        return True

    def _warn_of_degenerate_solutions(self, minimum: Minimum) -> None:
        if solutions := other_solutions(self.model, self.bounds, minimum, EQUALLY_DEEP):
            points = sorted(
                ", ".join(f"{name} = {value:.3g}" for name, value in each.values.items())
                for each in solutions
            )
            shown, rest = points[:_MAX_SOLUTIONS_SHOWN], points[_MAX_SOLUTIONS_SHOWN:]
            more = f" and {len(rest)} more" if rest else ""
            self.warn(
                f"Other solutions fit equally well, at {'; '.join(shown)}{more}.",
                "degenerate-solutions",
                sorted({name for each in solutions for name in each.values}),
            )

    def _warnings_from_fits(self) -> Iterator[CodedWarning]:
        log, model = self._log, self.model
        if bins := [model.likelihood.bin_labels[b] for b in sorted(log.clipped_bins)]:
            yield CodedWarning(
                f"The rate is clipped at 0 in {listing(bins)}, where there are no events. "
                "Without that, the fit would gain from a negative rate there.",
                "clipped-rate",
                bins,
            )
        for name, place in log.zeros.items():
            yield CodedWarning(
                f"The density of {name!r} would turn negative near {place:.4g}, where there are no "
                "events. The fit stops where it touches 0. That is a bound, near which the "
                "asymptotic formulae may not hold.",
                "density-at-zero",
                [name],
            )
        if samples := sorted(log.negative_samples):
            yield CodedWarning(
                f"The fit makes {listing(samples)} negative, as pyhf would. "
                "ROOT clips such a sample at 0, and would give another result. To do as it does, "
                'give the channel "clip_samples": true.',
                "negative-sample",
                samples,
            )
        if closest_first := sorted(log.other_minima, key=log.other_minima.__getitem__):
            gap = 2 * max(log.other_minima[closest_first[0]], 0)
            names = [model.labels[p] for p in closest_first]
            yield CodedWarning(
                f"The likelihood has several minima, which differ most in {listing(names)}. The "
                f"deepest found is used; the next is higher by {gap:.2f} in −2 ln L.",
                SEVERAL_MINIMA,
                names,
            )


def _negative_samples(model: Model, values: Floats) -> Iterator[str]:
    """Yield "channel/sample" for each sample that `values` turn negative."""
    negative = Evaluator(model.likelihood.compiled).negative_templates(values)
    by_sample = model.likelihood.by_sample(negative.astype(float))
    for channel in model.channels:
        for sample in channel.samples:
            if np.any((by_sample[channel.name][sample.name] > 0) & (sample.nominal >= 0)):
                yield f"{channel.name}/{sample.name}"
