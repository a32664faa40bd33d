"""The channels and columns of the datacard that comes nearest to a workspace."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import unused_name
from histlike.formats.combine.card import McStatistics
from histlike.formats.combine.channels import LOG_SMOOTH_WITHIN
from histlike.formats.combine.histfactory import Changes
from histlike.formats.combine.morphing import FLOOR, MIN_NORM_CHANGE
from histlike.workspace.parameters import Measurement
from histlike.workspace.reshaping import templates_at_one
from histlike.workspace.structure import Channel, Sample, Variations

MINUS_ONE = " minus one"  # the constant factor of a negative template; no label begins like this
# autoMCStats cannot stand for a staterror: its width follows the signal strength, and a
# staterror's does not. That moves the limits of published workspaces by 40% and more.
_PER_BIN = ("staterror", "shapesys", "shapefactor")
_CHANGES = {
    "normsys": "Each normsys becomes an lnN, which interpolates differently within ±1σ.",
    "histosys": "Each sample that has a histosys is cropped at 0.",
    "code0": "Each histosys is smoothed within ±1σ, as with code4p.",
    "split": "Each bin of {} becomes a channel, for its factors per bin or its negative yields.",
}


class Names:
    """Gives each thing of one kind a name of its own that RooFit accepts."""

    def __init__(self, prefix: str, reserved: Sequence[str] = ()) -> None:
        self._prefix, self._taken = prefix, set(reserved)
        self.given: dict[object, str] = {}

    def __call__(self, wanted: str, key: object = None) -> str:
        key = wanted if key is None else key
        if key not in self.given:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", wanted.removesuffix("]").strip())
            name = name if re.match(r"[A-Za-z_]", name) else self._prefix + name
            self.given[key] = unused_name(name, self._taken.__contains__)
            self._taken.add(self.given[key])
        return self.given[key]


class Variation(NamedTuple):
    """The entry of a shape row, with its histograms."""

    is_logarithmic: bool
    scale: float
    up: Floats
    down: Floats


@dataclass(slots=True)
class OutColumn:
    """A column. Its parameters still have their labels in the workspace."""

    sample: str
    nominal: Floats
    errors: Floats
    factors: list[str]
    kappas: dict[str, tuple[float, float]] = field(default_factory=dict)  # at −1σ and at +1σ
    variations: dict[str, Variation] = field(default_factory=dict)


@dataclass(slots=True)
class OutChannel:
    name: str
    observed: Floats
    columns: list[OutColumn]
    mc_statistics: McStatistics | None = None
    source: str | None = None  # the channel of the workspace, if it has the same bins

    @property
    def is_counting(self) -> bool:
        has_shapes = self.mc_statistics or any(column.variations for column in self.columns)
        return len(self.observed) == 1 and not has_shapes


def lay_out(channel: Channel, measurement: Measurement, changes: Changes) -> Iterator[OutChannel]:
    """Yield the channel as a card has it: whole, or as one channel for each bin."""
    samples = channel.samples
    has_bin_factors = any(f.type in _PER_BIN for s in samples for f in s.factors)
    is_negative = any(sample.nominal.min() < 0 and not sample.is_reshaped for sample in samples)
    is_split = channel.n_bins > 1 and (has_bin_factors or is_negative)
    columns = [_column(sample, channel, measurement, is_split, changes) for sample in samples]
    if is_split:
        changes.add(_CHANGES["split"], channel.name)
    for bins in [slice(i, i + 1) for i in range(channel.n_bins)] if is_split else [slice(0, None)]:
        parts = [
            _in_bins(column, bins, _bin_labels(sample, channel, measurement, bins.start))
            for sample, column in zip(samples, columns, strict=True)
        ]
        found = OutChannel(
            f"{channel.name}_bin{bins.start}" if is_split else channel.name,
            channel.observed[bins],
            [part for part in parts if part.nominal.any() or part.variations] or parts[:1],
            source=None if is_split else channel.name,
        )
        _finish(found, channel, measurement, is_split)
        yield found


def _column(
    sample: Sample, channel: Channel, measurement: Measurement, is_split: bool, changes: Changes
) -> OutColumn:
    errors = np.zeros(channel.n_bins)
    start, hi, lo = templates_at_one(sample)
    nominal = start if is_split or not sample.histosys.names else sample.nominal
    if not is_split:
        hi, lo = sample.histosys.hi, sample.histosys.lo
    errors[sample.additive.bins] = sample.additive.sizes
    errors[sample.counted.bins] = start[sample.counted.bins] / sample.counted.sizes**0.5
    scalars = [each.name for each in sample.factors if each.type in ("normfactor", "lumi")]
    column = OutColumn(sample.name, nominal, errors, scalars)
    normsys = sample.normsys
    if (_widths(normsys, 0.0) != LOG_SMOOTH_WITHIN).any():
        changes.add(_CHANGES["normsys"])
    for name, down, up in zip(normsys.names, normsys.lo.tolist(), normsys.hi.tolist(), strict=True):
        column.kappas[name] = max(down, FLOOR), max(up, FLOOR)
    if sample.histosys.names and not (sample.is_reshaped or channel.clip_samples):
        changes.add(_CHANGES["histosys"])
    if measurement.histosys == "code0" and (_widths(sample.histosys, 0.0) == 0).any():
        changes.add(_CHANGES["code0"])
    is_logarithmic = sample.log_shifts and not is_split
    for row, width in enumerate(_widths(sample.histosys, 1.0).tolist()):
        # A row whose entry is 1/w rounds its kink off within ±w, and has its histograms there.
        up, down = (_towards(nominal, side[row], width, is_logarithmic) for side in (hi, lo))
        column.variations[sample.histosys.names[row]] = Variation(
            is_logarithmic, 1 / width, up, down
        )
    return column


def _widths(variations: Variations, default: float) -> Floats:
    own = variations.smooth_within
    return (
        np.full(len(variations.names), default) if own is None else np.nan_to_num(own, nan=default)
    )


def _towards(nominal: Floats, varied: Floats, share: float, is_logarithmic: bool) -> Floats:
    """Return the template that is a share of the way from the nominal one to the varied one."""
    if not is_logarithmic:
        return nominal + share * (varied - nominal)
    acts = (varied > 0) & (nominal > 0)
    return nominal * np.divide(varied, nominal, np.ones(len(nominal)), where=acts) ** share


def _bin_labels(
    sample: Sample, channel: Channel, measurement: Measurement, index: int
) -> list[str]:
    """Return the labels of a sample's per-bin factors in one bin."""
    p = measurement.parameters
    per_bin = (each.name for each in sample.factors if each.type in _PER_BIN)
    positions = (p.by_name[name].first_in_channel[channel.name] + index for name in per_bin)
    return [p.labels[i] for i in positions if not (p.fixed[i] and p.init[i] == 1)]


def _in_bins(column: OutColumn, bins: slice, factors: list[str]) -> OutColumn:
    nominal = column.nominal[bins]
    variations = {
        name: each._replace(up=each.up[bins], down=each.down[bins])
        for name, each in column.variations.items()
        if bins.stop is None or (each.up[bins] != nominal) | (each.down[bins] != nominal)
    }
    return replace(
        column,
        nominal=nominal,
        errors=column.errors[bins],
        factors=[*column.factors, *factors],
        kappas=dict(column.kappas),
        variations=variations,
    )


def _finish(found: OutChannel, channel: Channel, measurement: Measurement, is_split: bool) -> None:
    """Choose the rules for a channel's templates, and fit its columns to them.

    Under autoMCStats, Combine neither renormalises a template nor, in mode 2, scales its
    variations. So that gives a histosys exactly, even if the channel has no MC statistics.
    """
    has_errors = any(column.errors.any() for column in found.columns)
    varied = [column for column in found.columns if column.variations]
    renormalised = {s.name for s in channel.samples if s.keep_total and not is_split}
    keeps_sums = all(map(_keeps_sum, varied))
    if has_errors or any(column.sample not in renormalised for column in varied):
        threshold, include_signal = _threshold(found, channel, measurement, is_split)
        threshold = threshold if has_errors else -1
        found.mc_statistics = McStatistics(threshold, include_signal, 1 if keeps_sums else 2)
    for column in found.columns:
        if found.is_counting:
            column.nominal = column.nominal if column.nominal.any() else column.nominal + FLOOR
            continue
        if column.nominal.sum() < 0:
            _negate(column)
        if not column.nominal.any():  # Combine refuses an empty histogram.
            column.nominal = column.nominal + FLOOR
        if keeps_sums or not found.mc_statistics:
            _fold_in_kappas(column)


def _keeps_sum(column: OutColumn) -> bool:
    linear = (each for each in column.variations.values() if not each.is_logarithmic)
    sums = [side.sum() for each in linear for side in (each.up, each.down)]
    total = column.nominal.sum()
    return bool(total) and np.allclose(sums, total, rtol=1e-6, atol=0)


def _negate(column: OutColumn) -> None:
    column.nominal, column.factors = -column.nominal, [*column.factors, MINUS_ONE]
    for name, each in column.variations.items():
        column.variations[name] = each._replace(up=-each.up, down=-each.down)


def _fold_in_kappas(column: OutColumn) -> None:
    """Move each lnN into the sums of the histograms of its name, unless Combine would ignore it."""
    for name, each in column.variations.items():
        ratios = np.array(column.kappas.get(name, (1.0, 1.0))) ** (1 / each.scale)
        if np.abs(ratios - 1).max() > 1.01 * MIN_NORM_CHANGE:
            del column.kappas[name]
        else:
            ratios[:] = 1
        down, up = (
            side * (ratio * column.nominal.sum() / side.sum())
            for side, ratio in zip((each.down, each.up), ratios, strict=True)
        )
        column.variations[name] = each._replace(up=up, down=down)


def _threshold(
    found: OutChannel, channel: Channel, measurement: Measurement, is_split: bool
) -> tuple[float, bool]:
    """Return the threshold and include-signal that give each bin the parameters that it has."""
    uses = Counter(name for sample in channel.samples for name in sample.additive.names)
    own, shared = np.zeros((2, channel.n_bins), dtype=bool)
    for sample in channel.samples:
        is_shared = np.array([uses[name] > 1 for name in sample.additive.names], dtype=bool)
        shared[sample.additive.bins[is_shared]] = True
        own[sample.additive.bins[~is_shared]] = own[sample.counted.bins] = True
    # With one sample, a Gaussian parameter of its own is the same as one that samples share.
    is_alone = len(channel.samples) == 1 and not channel.samples[0].counted.names
    if is_split or is_alone or not own.any():
        return 0, True
    p = measurement.parameters
    starts = p.with_derived(p.init)
    least = max(sample.counted.sizes.max(initial=0) for sample in channel.samples)
    for include_signal in (False, True):
        totals, variances = np.zeros((2, channel.n_bins))
        for column in found.columns:
            if include_signal or not measurement.signal_factors.intersection(column.factors):
                factor = np.prod([starts[p.index(name)] for name in column.factors])
                totals += factor * np.maximum(column.nominal, FLOOR)
                variances += (factor * column.errors) ** 2
        counts = np.floor(
            np.divide(totals**2, variances, where=variances > 0, out=0 * totals) + 0.5
        )
        threshold = float(max(least, counts[own].max()))
        if (variances[own] > 0).all() and (counts[shared] > threshold).all():
            break
    return threshold, include_signal
