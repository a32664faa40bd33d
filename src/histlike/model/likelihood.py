"""The inside of a `Model`: its compiled form, and what the fitter needs to know of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask, read_only
from histlike._util.cached import cached_property
from histlike.engine.compiled import CompiledModel
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.tolerances import NEGLIGIBLE_COUNT
from histlike.model.compiler import Choices, compile_model
from histlike.model.corners import corners
from histlike.model.events import observed_events
from histlike.model.fingerprint import fingerprint
from histlike.model.methods import methods_of
from histlike.model.shapes import parameters as of_shapes
from histlike.model.shapes.compiler import Shapes
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel

_PLACEHOLDER = 0.01  # in events. Smaller yields vary by much without moving anything.


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood:
    """Every array is read-only, and ordered as in pyhf."""

    channels: tuple[Channel, ...]
    parameters: Parameters
    poi_positions: list[int]  # of those of the measurement's POIs that exist
    choices: Choices
    compiled: CompiledModel
    held: tuple[int, ...] = ()  # the parameters of envelopes that are fixed, though not declared so

    @property
    def labels(self) -> tuple[str, ...]:
        return self.parameters.labels

    @cached_property
    def observed(self) -> Dataset:
        """The counts, with NaN where they are blinded, and the auxiliary data."""
        counts = np.concatenate([channel.observed for channel in self.channels])
        return Dataset(read_only(counts), self.parameters.auxdata, observed_events(self.channels))

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """The names of the published methods that the channels use."""
        return methods_of(self.channels)

    @cached_property
    def validation(self) -> Mask:
        """Which bins are in validation regions."""
        marks = np.array([channel.validation for channel in self.channels])
        return read_only(marks.repeat([channel.n_bins for channel in self.channels]))

    @cached_property
    def nominal(self) -> Floats:
        """The pre-fit values: the centre of each constraint, or else the starting value."""
        p = self.parameters
        centres = np.clip(p.centres(p.auxdata), p.lower, p.upper)
        return read_only(
            p.with_derived(np.where(p.constrained & ~p.fixed, centres, p.init), undefined=0)
        )

    @cached_property
    def bins(self) -> Mapping[str, slice]:
        """Where each channel's bins are in the data."""
        edges = pairwise(accumulate((channel.n_bins for channel in self.channels), initial=0))
        return {c.name: slice(*edge) for c, edge in zip(self.channels, edges, strict=True)}

    @cached_property
    def bin_labels(self) -> tuple[str, ...]:
        return tuple(f"{c.name}[{i}]" for c in self.channels for i in range(c.n_bins))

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
    def background_factors(self) -> Mask:
        """Which parameters are neither constrained nor a POI."""
        p = self.parameters
        mask = ~(p.constrained | p.derived | self.systematics | self.in_shapes)
        mask[self.poi_positions] = False
        return read_only(mask)

    @cached_property
    def has_shapes(self) -> bool:
        return any(sample.shape for channel in self.channels for sample in channel.samples)

    @cached_property
    def in_shapes(self) -> Mask:
        """Which parameters some shape depends on, its discrete choices included."""
        names = {
            n
            for _, each, shape in of_shapes.shaped(self.channels)
            for n in (*shape.names, each.choice)
            if n
        }
        return read_only(of_shapes.sources(self.parameters, names))

    @cached_property
    def peaks(self) -> list[of_shapes.Peak]:
        return of_shapes.peaks_of(self.channels, self.parameters)

    @cached_property
    def widths(self) -> list[of_shapes.Width]:
        return of_shapes.widths_of(self.channels, self.parameters)

    @cached_property
    def envelopes(self) -> tuple[of_shapes.Envelope, ...]:
        return tuple(of_shapes.envelopes_of(self.channels, self.parameters, self.held))

    @cached_property
    def in_choices_only(self) -> Mask:
        """Which free parameters act only through the shapes that envelopes choose among."""
        mask = np.zeros(len(self.labels), dtype=bool)
        mask[[j for each in self.envelopes for own in each.parameters for j in own]] = True
        return read_only(mask & ~of_shapes.outside_envelopes(self.channels, self.parameters))

    @cached_property
    def of_envelopes(self) -> Mask:
        """Which parameters are discrete choices, or act only through those."""
        positions = [envelope.position for envelope in self.envelopes]
        return read_only(self.in_choices_only | np.isin(np.arange(len(self.labels)), positions))

    def idle(self, values: Floats) -> Mask:
        """Return the discrete choices, and the parameters on which nothing depends given those."""
        mask = self.in_choices_only.copy()
        for envelope in self.envelopes:
            mask[envelope.parameters[envelope.choice(values)]] = False
            mask[envelope.position] = True
        return mask

    def penalty(self, values: Floats) -> float:
        """Return what the discrete choices among `values` add to −ln L."""
        return sum(float(each.penalties[each.choice(values)]) for each in self.envelopes) / 2

    @cached_property
    def formula_inputs(self) -> list[int]:
        """The positions of the parameters through whose formulas the likelihood changes."""
        formulas = self.compiled.formulas
        sources = formulas.source[: formulas.source_start[formulas.n_active]].tolist()
        return sorted(j for j in set(sources) if self.labels[j] not in self.parameters.formulas)

    @cached_property
    def kinks(self) -> tuple[Indices, Floats]:
        """The parameter and its value at each kink: of code 0 or 1, or at a corner of a formula."""
        found = [(j, 0.0) for j in np.flatnonzero(self.compiled.is_piecewise).tolist()]
        arguments = Shapes(self.channels, self.parameters).formulas if self.has_shapes else {}
        if self.parameters.formulas or arguments:
            found += corners(self.parameters, arguments)
        return np.array([j for j, _ in found], np.intp), np.array([at for _, at in found], float)

    @cached_property
    def gaussian(self) -> Mask:
        """Which bins are Gaussian, and not Poisson."""
        return read_only(~np.isnan(self.sigmas))

    @cached_property
    def poisson(self) -> Mask:
        """Which bins are counts, and neither Gaussian nor the totals of unbinned channels."""
        binned = np.array([channel.events is None for channel in self.channels])
        return read_only(
            np.where(self.gaussian, False, binned.repeat([c.n_bins for c in self.channels]))
        )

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
        counts = np.where(p.tau > 0, p.centres(p.auxdata).clip(1), 1)
        widths, sizes = p.widths(p.auxdata) / counts * ~(self.systematics | p.fixed), []
        widths *= not self.has_shapes  # There these are the α of formulas, and no factors near 1.
        for block in self.compiled.blocks:
            widths[block.value[block.additions.input]] = 0  # These multiply no sample.
            shifts = np.abs(block.shifts.odd) + np.abs(block.shifts.even)
            nominal = np.abs(block.cells.nominal)
            for s in block.templates.sample[block.templates.is_logarithmic].tolist():
                nominal[block.cells.start[s] : block.cells.start[s + 1]] = 1
            nominal = nominal.repeat(np.diff(block.shifts.start))
            sizes += [
                block.norms.log_hi,
                block.norms.log_lo,
                shifts / np.maximum(nominal, shifts).clip(_PLACEHOLDER),
            ]
        return float(np.abs(np.concatenate([widths, *sizes])).max(initial=0))

    @cached_property
    def compiled_everywhere(self) -> CompiledModel:
        """The compiled form in which a `rate_floor` also lifts the rates that no fit may reach."""
        if not any(channel.rate_floor for channel in self.channels):
            return self.compiled
        blocks = tuple(
            replace(block, poisson=replace(block.poisson, floors_negative_rates=True))
            for block in self.compiled.blocks
        )
        return replace(self.compiled, blocks=blocks)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the likelihood, the same on every machine."""
        return fingerprint(self.channels, self.parameters, self.choices)

    def channel_of(self, b: int) -> Channel:
        return next(c for c in self.channels if b < self.bins[c.name].stop)

    def empty(self, data: Dataset) -> Mask:
        """Return the Poisson bins that have no events, or a negligible count."""
        empty: Mask = (data.counts <= NEGLIGIBLE_COUNT) & ~self.gaussian
        return empty

    def by_sample(self, by_cell: Floats) -> dict[str, dict[str, Floats]]:
        """Split numbers for every bin of every sample by channel and sample."""
        split, first = {}, 0
        for c in self.channels:
            rows = by_cell[first : (first := first + len(c.samples) * c.n_bins)].reshape(
                -1, c.n_bins
            )
            split[c.name] = {sample.name: row for sample, row in zip(c.samples, rows, strict=True)}
        return split

    def one_bin_slopes(self, theta: Floats) -> dict[tuple[str, str], dict[int, tuple[int, float]]]:
        """Return how each sample's yields follow its additive and Poisson staterrors.

        The keys are the channel and sample, and then the parameter's position. Each value is a bin
        and the slope of the yield in it.
        """
        samples = {(c.name, sample.name): sample for c in self.channels for sample in c.samples}
        slopes: dict[tuple[str, str], dict[int, tuple[int, float]]] = {key: {} for key in samples}
        if not any(each.additive.names or each.counted.names for each in samples.values()):
            return slopes
        evaluator = Evaluator(self.compiled)
        yields = self.by_sample(evaluator.cells(theta)[0])
        for (key, sample), shares in zip(samples.items(), _shares(evaluator), strict=False):
            for modifiers in sample.additive, sample.counted:
                for name, b in zip(modifiers.names, modifiers.bins.tolist(), strict=True):
                    j, events = self.parameters.index(name), yields[key[0]][key[1]][b]
                    slopes[key][j] = b, shares[j] if j in shares else events / (theta[j] or 1)
        return slopes

    @cached_property
    def with_clipped_samples(self) -> "Likelihood":
        """The likelihood in which no nominally positive sample can be negative."""
        return self.recompiled(clip_all_samples=True)

    def recompiled(self, **changes: Any) -> "Likelihood":
        """Return the likelihood with other `Choices`."""
        choices = self.choices._replace(**changes)
        compiled = compile_model(self.channels, self.parameters, choices)
        return replace(self, choices=choices, compiled=compiled)


def _shares(evaluator: Evaluator) -> Iterator[dict[int, float]]:
    """Yield for each sample its share of each addition, by the position of that parameter."""
    for block in evaluator.state.blocks:
        additions, shares = block.model.additions, [dict[int, float]() for _ in block.norm]
        positions = block.model.value[additions.input].repeat(np.diff(additions.start))
        for s, j, share in zip(additions.sample, positions.tolist(), block.share, strict=True):
            shares[s][j] = float(share)
        yield from shares
