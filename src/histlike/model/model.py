"""A measurement's likelihood, ready to evaluate and to fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, check_choice, listing, suggestion
from histlike.engine.evaluator import Dataset, Evaluator, saturated_nll
from histlike.model.compiler import Choices, compile_model
from histlike.model.events import as_given, given_events, unbinned
from histlike.model.likelihood import Likelihood
from histlike.model.rescaling import with_yields
from histlike.model.sampling import draw
from histlike.workspace.parameters import Measurement, Parameters, is_label
from histlike.workspace.presentation import Presentation
from histlike.workspace.signal import Systematic, Yields, checked_signal
from histlike.workspace.structure import Channel, HistosysCode, NormsysCode
from histlike.workspace.validate.faults import LARGEST, TOO_LARGE
from histlike.workspace.validate.measurements import poi_advice

if TYPE_CHECKING:
    from iminuit import Minuit

# A whole vector, or values by name or label; those left out take their nominal values.
Values = ArrayLike | Mapping[str, ArrayLike]
# A vector in pyhf's order, with or without the auxiliary data, or counts by channel.
# An unbinned channel has its events instead, or a mapping with "events" and "weights".
Data = ArrayLike | Mapping[str, ArrayLike | Mapping[str, ArrayLike]]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Bins × constraints, with the observed data. Get one from `Workspace.model`.

    Parameters and data are ordered as in pyhf. A model never changes, and threads may share it.
    Its `likelihood` is for histlike's own use.
    """

    measurement: Measurement
    presentation: Presentation
    pois: tuple[str, ...]  # those of the measurement that exist
    likelihood: Likelihood

    def __repr__(self) -> str:
        return (
            f"<Model {self.measurement.name!r}: {len(self.channels)} channels, "
            f"{self.likelihood.compiled.n_data} bins, {len(self.labels)} parameters>"
        )

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels, sorted by name."""
        return self.likelihood.channels

    @property
    def parameters(self) -> Parameters:
        """The parameters with their starts, bounds and constraints."""
        return self.measurement.parameters

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each component of the parameter vector."""
        return self.measurement.parameters.labels

    @property
    def nominal(self) -> Floats:
        """The pre-fit values: the centre of each constraint, or else the starting value."""
        return self.likelihood.nominal

    @property
    def bins(self) -> Mapping[str, slice]:
        """Where each channel's bins are in the data."""
        return MappingProxyType(self.likelihood.bins)

    @property
    def data(self) -> Floats:
        """The observed counts, NaN where they are blinded, and then the auxiliary data."""
        return self._flattened(self.likelihood.observed)

    def with_yields(self, sample: str, yields: Mapping[str, ArrayLike]) -> "Model":
        """Return the model with new yields for one sample, by channel, without compiling again.

        The sample's variations and per-bin uncertainties keep their size relative to its yields.
        A staterror that it shares gets the width that the new yields imply.
        """
        checked = {name: self._of_channel(name, numbers) for name, numbers in yields.items()}
        return with_yields(self, sample, checked)

    def with_signal(
        self,
        yields: Yields,
        uncertainties: Yields | None = None,
        *,
        systematics: Mapping[str, Systematic] | None = None,
        name: str = "signal",
        poi: str | None = None,
        lumi: bool = True,
    ) -> "Model":
        """Return a background-only model with a signal added, which its POI scales.

        - `yields`: by channel, or by bin as in "SR[1]". What is left out has no signal.
        - `uncertainties`: likewise, the absolute errors that are independent from bin to bin.
        - `systematics`: by name, a relative uncertainty; or a pair for +1σ and −1σ, of factors or
          of yields. One that has the name of a systematic of the model is correlated with it.
        - `name`: that of the new sample.
        - `poi`: the normfactor that scales it, and becomes the POI. By default the measurement's.
        - `lumi`: whether it has the model's lumi modifier, if there is one.
        """
        from histlike.model.signal import with_signal

        signal = checked_signal(self.channels, yields, uncertainties, systematics, name, poi, lumi)
        return with_signal(self, signal)

    def twice_nll(self, values: Values | None = None, *, data: Data | None = None) -> float:
        """Return −2 ln L with all its constants. It is infinite where L is 0.

        `values` are the parameters, nominal by default, and `data` replace the observed. As in
        a fit, blinded bins and validation regions do not count.
        """
        dataset, compiled = self._fitted(data), self.likelihood.compiled_everywhere
        theta = self.vector(values)
        delta_nll = Evaluator(compiled).value(dataset, theta) + self.likelihood.penalty(theta)
        return 2 * (delta_nll + saturated_nll(compiled, dataset))

    def gradient(self, values: Values | None = None, *, data: Data | None = None) -> Floats:
        """Return the exact gradient of `twice_nll`. It is 0 for what a formula gives."""
        return 2 * Evaluator(self.likelihood.compiled_everywhere).gradient(
            self._fitted(data), self.vector(values)
        )

    def hessian(self, values: Values | None = None, *, data: Data | None = None) -> Floats:
        """Return the exact Hessian of `twice_nll`."""
        return 2 * Evaluator(self.likelihood.compiled_everywhere).hessian(
            self._fitted(data), self.vector(values)
        )

    def expected_yields(self, values: Values | None = None) -> dict[str, dict[str, Floats]]:
        """Return the yields by channel and sample."""
        return self.likelihood.by_sample(
            Evaluator(self.likelihood.compiled).cells(self.vector(values))[0]
        )

    def asimov(self, values: Values | None = None) -> Floats:
        """Return the data expected at `values`, auxiliary data included.

        These are pre-fit Asimov data by default, and post-fit ones for a fit's `values`.
        """
        return self._flattened(Evaluator(self.likelihood.compiled).expected(self.vector(values)))

    def sample(
        self,
        values: Values | None = None,
        *,
        toys: int = 1,
        seed: int | np.random.Generator | None = None,
    ) -> Floats:
        """Return random data at `values`, one row per toy. Auxiliary data are drawn too."""
        theta = self.vector(values)
        if names := [channel.name for channel, _, _ in unbinned(self.channels)]:
            raise HistlikeError(
                f"The events of {listing(names)} do not fit in a row of numbers. Use Model.toy."
            )
        drawn = draw(self.likelihood, theta[None, :], toys, np.random.default_rng(seed))
        return np.hstack([drawn.counts, drawn.auxdata[:, self.parameters.constrained]])

    def toy(
        self, values: Values | None = None, *, seed: int | np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Return random data at `values` by channel: its counts, or its events if it is unbinned.

        They can be the `data` of any model with these channels, and have no auxiliary data.
        """
        drawn = draw(self.likelihood, self.vector(values)[None], 1, np.random.default_rng(seed))
        return self._by_channel(drawn._replace(counts=drawn.counts[0]))

    def expected_data(self, values: Values | None = None) -> dict[str, Any]:
        """Return the Asimov data of `values` in the form of `toy`.

        An unbinned channel has its density as weighted quadrature nodes.
        """
        return self._by_channel(Evaluator(self.likelihood.compiled).expected(self.vector(values)))

    def minuit(self, *, data: Data | None = None) -> "Minuit":
        """Return an `iminuit.Minuit` for `twice_nll` and its free parameters, ready to run."""
        from histlike.model.minuit import new_minuit

        p, dataset = self.parameters, self._fitted(data)
        held = p.fixed | self.likelihood.idle(p.init)
        lower, upper = (np.where(held, p.init, bound) for bound in (p.lower, p.upper))
        offset = saturated_nll(self.likelihood.compiled, dataset) + self.likelihood.penalty(p.init)
        return new_minuit(
            Evaluator(self.likelihood.compiled),
            dataset,
            self.labels,
            p.init.copy(),
            lower,
            upper,
            offset=2 * offset,
        )

    def poi(self, name: str | None = None) -> int:
        """Return the position of the parameter of interest: the measurement's, or `name`."""
        pois, where = self.measurement.pois, f"Measurement {self.measurement.name!r}"
        if name is not None:
            return self.parameters.index(name)
        if len(pois) != 1:
            found = f"several POIs, {listing(pois)}" if pois else "no POI"
            raise HistlikeError(f"{where} has {found}. Name the one to test with --poi, or poi=.")
        self._require_poi(pois[0])
        return self.parameters.index(pois[0])

    def chosen_pois(self, names: Iterable[str] | None = None) -> tuple[str, ...]:
        """Return the labels of the components that `names` have, or else those of the POIs."""
        if names is None and len(self.pois) < max(len(self.measurement.pois), 1):
            for poi in self.measurement.pois:
                self._require_poi(poi)
            self.poi()  # which says that there is none
        names = self.pois if names is None else [names] if isinstance(names, str) else names
        labels = (self.labels[j] for name in names for j in self.parameters.components(name))
        if not (chosen := tuple(dict.fromkeys(labels))):
            raise HistlikeError("The list of parameters is empty. Name at least one.")
        return chosen

    def _require_poi(self, poi: str) -> None:
        if poi not in self.pois:
            raise HistlikeError(
                f"Measurement {self.measurement.name!r} names the POI {poi!r}, which no sample "
                f"has. {poi_advice(poi, self.parameters.by_name)}"
            )

    def vector(self, values: Values | None) -> Floats:
        """Return `values` as a new, whole parameter vector."""
        if values is not None and not isinstance(values, Mapping):
            return checked_numbers(values, "The parameter vector", [len(self.labels)])
        theta = self.nominal.copy()
        for name, value in (values or {}).items():
            components = self.parameters.components(name)
            if formula := self.parameters.formulas.get(name):
                raise HistlikeError(
                    f"{name!r} cannot be given a value, because it is the formula "
                    f"{formula.text!r:.80}. Give values to the parameters of that."
                )
            theta[components] = checked_numbers(
                value, f"The value of {name!r}", [len(components), 1]
            )
        return self.parameters.with_derived(theta, undefined=0)

    def dataset(self, data: Data | None) -> Dataset:
        """Return `data` as the kernels read it. What it leaves out is as observed."""
        if data is None:
            return self.likelihood.observed
        observed = self.likelihood.observed
        counts, auxdata = observed.counts.copy(), observed.auxdata.copy()
        sets = [each for row in observed.events for each in row]
        with_events = {c.name: (c, edges, at) for c, edges, at in unbinned(self.channels)}
        if isinstance(data, Mapping):
            for name, given in data.items():
                if name in with_events:
                    channel, edges, at = with_events[name]
                    sets[at] = given_events(channel, edges, given)
                    counts[self.bins[name]] = [each.total for each in sets[at]]
                else:
                    counts[self.channel_bins(name)] = self._of_channel(name, given)
        else:
            constrained, n_bins = self.parameters.constrained, len(counts)
            vector = checked_numbers(
                data, "The data vector", [n_bins + constrained.sum(), n_bins], counts
            )
            counts = vector[:n_bins]
            if len(vector) > n_bins:
                auxdata[constrained] = vector[n_bins:]
            self._require_same_totals(with_events, counts)
        negative = [
            self.likelihood.bin_labels[b]
            for b in np.flatnonzero((counts < 0) & self.likelihood.poisson)
        ]
        negative += [self.labels[p] for p in np.flatnonzero(auxdata * self.parameters.tau < 0)]
        if negative:
            raise HistlikeError(f"Poisson counts cannot be negative, as in {listing(negative)}.")
        return Dataset(counts, auxdata, (tuple(sets),) if sets else ())

    def _require_same_totals(self, names: Iterable[str], counts: Floats) -> None:
        observed = self.likelihood.observed.counts
        for name, bins in ((name, self.bins[name]) for name in names):
            if not np.array_equal(counts[bins], observed[bins], equal_nan=True):
                raise HistlikeError(
                    f"The channel {name!r} is unbinned, so a count cannot be its data. Give the "
                    "data by channel, with its events, as Model.toy and Model.expected_data do."
                )

    def _by_channel(self, dataset: Dataset) -> dict[str, Any]:
        by_channel: dict[str, Any] = {n: dataset.counts[bins] for n, bins in self.bins.items()}
        for channel, _, at in unbinned(self.channels):
            by_channel[channel.name] = as_given(dataset.events[0][at])
        return by_channel

    def channel_bins(self, name: str) -> slice:
        if name not in self.bins:
            hint = suggestion(name, self.bins) or f" The channels are {listing(self.bins)}."
            raise HistlikeError(f"The model has no channel {name!r}.{hint}")
        return self.bins[name]

    def _flattened(self, dataset: Dataset) -> Floats:
        return np.concatenate([dataset.counts, dataset.auxdata[self.parameters.constrained]])

    def _of_channel(self, name: str, numbers: Any) -> Floats:
        bins = self.channel_bins(name)
        return checked_numbers(numbers, f"Channel {name!r}", [bins.stop - bins.start])

    def _fitted(self, data: Data | None) -> Dataset:
        whole = self.dataset(data)
        return whole._replace(counts=np.where(self.likelihood.validation, np.nan, whole.counts))


def new_model(
    channels: Sequence[Channel],
    measurement: Measurement,
    presentation: Presentation | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
) -> Model:
    """Compile a measurement. The interpolation codes default to its own."""
    choices = Choices(normsys or measurement.normsys, histosys or measurement.histosys)
    check_choice("normsys", choices.normsys, get_args(NormsysCode))
    check_choice("histosys", choices.histosys, get_args(HistosysCode))
    parameters = measurement.parameters
    pois = tuple(poi for poi in measurement.pois if is_label(poi, parameters.by_name))
    positions = [parameters.index(poi) for poi in pois]
    compiled = compile_model(channels, parameters, choices)
    likelihood = Likelihood(tuple(channels), parameters, positions, choices, compiled)
    return Model(measurement, presentation or Presentation(), pois, likelihood)


def recompiled(model: Model, **changes: Any) -> Model:
    """Return the model with other `Choices`."""
    return replace(model, likelihood=model.likelihood.recompiled(**changes))


def with_fixed(model: Model, fixed: Mask) -> Model:
    """Return the model whose envelopes have no penalty for these parameters."""
    likelihood = model.likelihood
    held = {j for each in likelihood.envelopes for own in each.parameters for j in own if fixed[j]}
    if not held:
        return model
    return replace(model, likelihood=replace(likelihood, held=(*likelihood.held, *sorted(held))))


def checked_numbers(
    value: ArrayLike, what: str, lengths: Sequence[int], observed: Floats | None = None
) -> Floats:
    """Return a checked copy. It may be NaN only where the `observed` counts are blinded."""
    try:
        numbers = np.array(value, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise HistlikeError(f"{what} must be numbers, not {value!r:.60}.") from None
    if numbers.ndim != 1 or len(numbers) not in lengths:
        wanted = " or ".join(map(str, dict.fromkeys(lengths)))
        found = "×".join(map(str, numbers.shape))
        raise HistlikeError(f"{what} needs {wanted} numbers, but has {found}.")
    faulty = ~np.isfinite(numbers)
    if observed is not None:
        faulty[: len(observed)] &= ~(np.isnan(observed) & np.isnan(numbers[: len(observed)]))
    if faulty.any():
        raise HistlikeError(f"{what} must be finite, but has {numbers[faulty][0]}.")
    if (huge := np.abs(numbers) > LARGEST).any():
        raise HistlikeError(f"{what} has {numbers[huge][0]:g}, {TOO_LARGE}. Correct it.")
    return numbers
