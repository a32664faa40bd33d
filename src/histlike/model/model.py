"""A measurement's likelihood, ready to evaluate and to fit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike.arrays import Floats, Mask, read_only
from histlike.engine.evaluator import Dataset, Evaluator, saturated_nll
from histlike.engine.tolerances import NEGLIGIBLE_COUNT
from histlike.errors import HistlikeError, check_choice, listing, suggestion
from histlike.model.arguments import checked_numbers
from histlike.model.compiler import Choices, compile_model
from histlike.model.fingerprint import fingerprint
from histlike.model.rescaling import with_yields
from histlike.workspace.parameters import Measurement, is_label
from histlike.workspace.presentation import Presentation
from histlike.workspace.settings import poi_advice
from histlike.workspace.structure import Channel, HistosysCode, NormsysCode

if TYPE_CHECKING:
    from iminuit import Minuit

# A whole vector, or values by name or label; those left out take their nominal values.
Values = ArrayLike | Mapping[str, ArrayLike]
# A vector in pyhf's order, with or without the auxiliary data, or counts by channel.
Data = ArrayLike | Mapping[str, ArrayLike]

_SAME_FOR_ANY_YIELDS = ("background_factors", "formula_inputs", "gaussian", "largest_variation")


class Model:
    """Bins × constraints, with the observed data. Get one from `Workspace.model`.

    Parameters and data are ordered as in pyhf. A model never changes, and threads may share it.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        measurement: Measurement,
        *,
        normsys: NormsysCode | None = None,
        histosys: HistosysCode | None = None,
        presentation: Presentation | None = None,
    ) -> None:
        normsys, histosys = normsys or measurement.normsys, histosys or measurement.histosys
        check_choice("normsys", normsys, get_args(NormsysCode))
        check_choice("histosys", histosys, get_args(HistosysCode))
        self.normsys, self.histosys = normsys, histosys
        self.channels = tuple(channels)
        self.measurement = measurement
        self.presentation = presentation or Presentation()
        self.parameters = measurement.parameters
        self.labels = measurement.parameters.labels
        self.pois = tuple(poi for poi in measurement.pois if is_label(poi, self.parameters.by_name))
        self.choices = Choices(normsys, histosys)
        self.compiled = compile_model(channels, self.parameters, self.choices)
        counts = np.concatenate([channel.observed for channel in channels])
        self.observed = Dataset(counts, self.parameters.auxdata.copy())

    def __repr__(self) -> str:
        return (
            f"<Model {self.measurement.name!r}: {len(self.channels)} channels, "
            f"{len(self.observed.counts)} bins, {len(self.labels)} parameters>"
        )

    @property
    def data(self) -> Floats:
        """The observed counts, NaN where they are blinded, and then the auxiliary data."""
        return self._flattened(self.observed)

    @cached_property
    def nominal(self) -> Floats:
        """The pre-fit values: the centre of each constraint, or else the starting value."""
        p = self.parameters
        centres = np.clip(p.centres(p.auxdata), p.lower, p.upper)
        return read_only(
            p.completed(np.where(p.constrained & ~p.fixed, centres, p.init), undefined=0)
        )

    @cached_property
    def systematics(self) -> Mask:
        """Which parameters are the α of a normsys or histosys that changes some yield."""
        mask = np.zeros(len(self.labels) + 1, dtype=bool)  # The last stands for all formulas.
        for block in self.compiled.blocks:
            interpolated = block.norms.input[block.norms.smooth_within < np.inf]
            mask.put(block.value[np.append(interpolated, block.shifts.input)], True, mode="clip")
        mask = mask[:-1]
        return read_only(mask)

    @cached_property
    def poi_positions(self) -> list[int]:
        """Where those of the measurement's POIs that exist are in the parameter vector."""
        return [self.parameters.index(poi) for poi in self.pois]

    @cached_property
    def background_factors(self) -> list[int]:
        """The positions of the parameters that are neither constrained nor a POI."""
        p = self.parameters
        unconstrained = np.flatnonzero(~(p.constrained | p.derived | self.systematics)).tolist()
        return [j for j in unconstrained if j not in self.poi_positions]

    @cached_property
    def formula_inputs(self) -> list[int]:
        """The positions of the parameters through whose formulas the likelihood changes."""
        formulas = self.compiled.formulas
        sources = formulas.source[: formulas.source_start[formulas.n_active]].tolist()
        return sorted(j for j in set(sources) if self.labels[j] not in self.parameters.formulas)

    @cached_property
    def gaussian(self) -> Mask:
        """Which bins are Gaussian, and not Poisson."""
        return read_only(~np.isnan(self.sigmas))

    @cached_property
    def sigmas(self) -> Floats:
        """The standard deviation of each Gaussian bin, and NaN for each Poisson one."""
        sigmas = np.full(len(self.observed.counts), np.nan)
        for channel, bins in zip(self.channels, self.bins.values(), strict=True):
            if channel.uncertainties is not None:
                sigmas[bins] = channel.uncertainties
        return read_only(sigmas)

    @cached_property
    def largest_variation(self) -> float:
        """The largest relative change that a 1σ shift of one parameter makes to a sample."""
        p = self.parameters
        sizes = [p.widths(p.auxdata)[~self.systematics & ~p.fixed]]
        for block in self.compiled.blocks:
            shifts = np.abs(block.shifts.odd) + np.abs(block.shifts.even)
            nominal = np.abs(block.cells.nominal).repeat(np.diff(block.shifts.start))
            sizes += [block.norms.log_hi, block.norms.log_lo, shifts / np.maximum(nominal, shifts)]
        return float(np.abs(np.concatenate(sizes)).max(initial=0))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the likelihood, the same on every machine."""
        return fingerprint(self.channels, self.parameters, self.choices)

    @cached_property
    def bins(self) -> Mapping[str, slice]:
        """Where each channel's bins are in the data."""
        edges = pairwise(accumulate((channel.n_bins for channel in self.channels), initial=0))
        return {c.name: slice(*edge) for c, edge in zip(self.channels, edges, strict=True)}

    @cached_property
    def bin_labels(self) -> tuple[str, ...]:
        return tuple(f"{c.name}[{i}]" for c in self.channels for i in range(c.n_bins))

    def with_yields(self, sample: str, yields: Mapping[str, ArrayLike]) -> "Model":
        """Return the model with new yields for one sample, by channel, without compiling again.

        The sample's variations and per-bin uncertainties keep their size relative to its yields.
        """
        n_bins = {name: len(self.observed.counts[self.channel_bins(name)]) for name in yields}
        checked = {
            name: checked_numbers(yields[name], f"Channel {name!r}", [n])
            for name, n in n_bins.items()
        }
        for unchanged in _SAME_FOR_ANY_YIELDS:  # to be worked out once, and not for every copy
            getattr(self, unchanged)
        model = self._copy("fingerprint")
        model.channels, compiled = with_yields(self.channels, self.compiled, sample, checked)
        model.compiled = compiled or compile_model(model.channels, self.parameters, self.choices)
        return model

    def twice_nll(self, values: Values | None = None, *, data: Data | None = None) -> float:
        """Return −2 ln L with all its constants; infinite where L is 0."""
        dataset = self.dataset(data)
        delta_nll = Evaluator(self.compiled).value(dataset, self.vector(values))
        return 2 * (delta_nll + saturated_nll(self.compiled, dataset))

    def gradient(self, values: Values | None = None, *, data: Data | None = None) -> Floats:
        """Return the exact gradient of `twice_nll`. It is 0 for what a formula gives."""
        return 2 * Evaluator(self.compiled).gradient(self.dataset(data), self.vector(values))

    def hessian(self, values: Values | None = None, *, data: Data | None = None) -> Floats:
        """Return the exact Hessian of `twice_nll`."""
        return 2 * Evaluator(self.compiled).hessian(self.dataset(data), self.vector(values))

    def expected_yields(self, values: Values | None = None) -> dict[str, dict[str, Floats]]:
        """Return the yields by channel and sample."""
        return self.by_sample(Evaluator(self.compiled).cells(self.vector(values))[0])

    def by_sample(self, by_cell: Floats) -> dict[str, dict[str, Floats]]:
        """Split numbers for every bin of every sample by channel and sample."""
        split, first = {}, 0
        for c in self.channels:
            rows = by_cell[first : (first := first + len(c.samples) * c.n_bins)].reshape(
                -1, c.n_bins
            )
            split[c.name] = {sample.name: row for sample, row in zip(c.samples, rows, strict=True)}
        return split

    def asimov(self, values: Values | None = None) -> Floats:
        """Return the data expected at `values`, auxiliary data included.

        These are pre-fit Asimov data by default, and post-fit ones for a fit's `values`.
        """
        return self._flattened(Evaluator(self.compiled).expected(self.vector(values)))

    def sample(
        self,
        values: Values | None = None,
        *,
        toys: int = 1,
        seed: int | np.random.Generator | None = None,
    ) -> Floats:
        """Return random data at `values`, one row per toy. Auxiliary data are drawn too."""
        theta = self.vector(values)
        counts, auxdata = self.draw(theta[None, :], toys, np.random.default_rng(seed))
        return np.hstack([counts, auxdata[:, self.parameters.constrained]])

    def draw(self, thetas: Floats, size: int, random: np.random.Generator) -> Dataset:
        """Return `size` rows of random data, at one row of parameters or at a row each."""
        evaluator, sigma, tau = Evaluator(self.compiled), self.parameters.sigma, self.parameters.tau
        rates = evaluator.expected_counts(thetas)
        counted = np.where(self.gaussian, 0, rates)
        counts = random.poisson(counted, (size, rates.shape[1])).astype(float)
        for channel, bins in zip(self.channels, self.bins.values(), strict=True):
            if channel.uncertainties is not None:
                counts[:, bins] = rates[:, bins] + channel.scattered(size, random)
        auxdata = (thetas + sigma * random.standard_normal((size, len(sigma)))) * (sigma > 0)
        poisson = np.flatnonzero(tau)
        means = np.maximum(thetas[:, poisson], 0) * tau[poisson]
        auxdata[:, poisson] = random.poisson(means, (size, len(poisson)))
        return Dataset(counts, auxdata)

    def minuit(self, *, data: Data | None = None) -> "Minuit":
        """Return an `iminuit.Minuit` for `twice_nll` and its free parameters, ready to run."""
        from histlike.model.minuit import new_minuit

        p, dataset = self.parameters, self.dataset(data)
        lower, upper = (np.where(p.fixed, p.init, bound) for bound in (p.lower, p.upper))
        offset = 2 * saturated_nll(self.compiled, dataset)
        return new_minuit(
            Evaluator(self.compiled),
            dataset,
            self.labels,
            p.init.copy(),
            lower,
            upper,
            offset=offset,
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

    def recompiled(self, **changes: Any) -> "Model":
        """Return the model with other `Choices`."""
        model = self._copy("formula_inputs", "fingerprint", "systematics")
        model.choices = self.choices._replace(**changes)
        model.compiled = compile_model(self.channels, self.parameters, model.choices)
        return model

    def _copy(self, *stale: str) -> "Model":
        """Return a shallow copy that will work these cached properties out anew."""
        model = Model.__new__(Model)
        vars(model).update(vars(self))
        for name in stale:
            vars(model).pop(name, None)
        return model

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
        return self.parameters.completed(theta, undefined=0)

    def dataset(self, data: Data | None) -> Dataset:
        """Return `data` as the kernels read it. What it leaves out is as observed."""
        if data is None:
            return self.observed
        counts, auxdata = self.observed.counts.copy(), self.observed.auxdata.copy()
        if isinstance(data, Mapping):
            for name, of_channel in data.items():
                bins = self.channel_bins(name)
                counts[bins] = checked_numbers(of_channel, f"Channel {name!r}", [len(counts[bins])])
        else:
            constrained, n_bins = self.parameters.constrained, len(counts)
            vector = checked_numbers(
                data, "The data vector", [n_bins + constrained.sum(), n_bins], counts
            )
            counts = vector[:n_bins]
            if len(vector) > n_bins:
                auxdata[constrained] = vector[n_bins:]
        negative = [self.bin_labels[b] for b in np.flatnonzero((counts < 0) & ~self.gaussian)]
        negative += [self.labels[p] for p in np.flatnonzero(auxdata * self.parameters.tau < 0)]
        if negative:
            raise HistlikeError(f"Poisson counts cannot be negative, as in {listing(negative)}.")
        return Dataset(counts, auxdata)

    def empty(self, data: Dataset) -> Mask:
        """Return the Poisson bins that have no events, or a negligible count."""
        empty: Mask = (data.counts <= NEGLIGIBLE_COUNT) & ~self.gaussian
        return empty

    def channel_bins(self, name: str) -> slice:
        if name not in self.bins:
            hint = suggestion(name, self.bins) or f" The channels are {listing(self.bins)}."
            raise HistlikeError(f"The model has no channel {name!r}.{hint}")
        return self.bins[name]

    def _flattened(self, dataset: Dataset) -> Floats:
        return np.concatenate([dataset.counts, dataset.auxdata[self.parameters.constrained]])
