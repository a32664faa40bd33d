"""Findings about a model's inputs: its bins, and the templates of its systematics."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.tolerances import NEGLIGIBLE_COUNT
from histlike.infer.check.findings import Finding, weighed
from histlike.infer.check.reference import Reference
from histlike.workspace.edit.smooth import zigzags
from histlike.workspace.structure import Channel, Sample

# The relative uncertainties of a bin that count as poor. A shapesys is Poisson, and so stays
# right for few events; it also often stands for more than MC statistics.
_POOR = {"staterror": 0.2, "shapesys": 0.5}
_SIGNAL_THAT_NEEDS_NO_BACKGROUND = 25

_ROUNDING = 1e-3  # of a yield: smaller shifts are no evidence of anything
_MIN_BINS_FOR_NOISE = 5


def bin_findings(reference: Reference, observed: Floats) -> Iterator[Finding]:
    model, without_signal = reference.model, reference.values.copy()
    without_signal[reference.signal_strengths] = 0
    backgrounds = model.expected_yields(without_signal)
    for channel in reference.channels:
        bins = model.bins[channel.name]
        rates, background = reference.rates[bins], backgrounds[channel.name]
        if channel.uncertainties is None:  # a Gaussian measurement may well be 0 or negative
            total = np.sum(list(background.values()), axis=0)
            if any(sample.has_datacard_forms for sample in channel.samples):
                # What floors leave in an empty bin is no expectation.
                rates, total = (each * (np.abs(each) > NEGLIGIBLE_COUNT) for each in (rates, total))
            yield from _empty_bins(channel.name, rates, total, observed[bins])
            yield from _negative_yields(reference, channel)
        yield from _poor_statistics(reference, channel, background)


def _empty_bins(
    channel: str, rates: Floats, background: Floats, observed: Floats
) -> Iterator[Finding]:
    """Yield the bins that expect no background. A blinded count is NaN, which is never above 0."""
    for b in np.flatnonzero((rates <= 0) | (background <= 0)).tolist():
        if rates[b] < 0:
            impossible, cause = True, f"expects {rates[b]:.3g} events in all"
        elif background[b] < 0:
            impossible, cause = False, f"expects {background[b]:.3g} events without signal"
        elif rates[b] == 0 and observed[b] > 0:
            impossible, cause = True, f"expects no events, but has {observed[b]:g}"
        elif rates[b] == 0:
            impossible, cause = False, "expects no events at all"
        elif rates[b] < _SIGNAL_THAT_NEEDS_NO_BACKGROUND:
            impossible, cause = False, "expects only signal: one event would be a discovery"
        else:
            continue
        yield Finding(
            kind="impossible-bin" if impossible else "empty-bin",
            severity="error" if impossible else "warning",
            channel=channel,
            bin=b,
            cause=cause,
        )


def _negative_yields(reference: Reference, channel: Channel) -> Iterator[Finding]:
    for sample, yields in reference.yields[channel.name].items():
        if count := np.count_nonzero(yields < 0):
            deficit = np.minimum(yields, 0)
            b = int(np.lexsort((deficit, deficit * reference.per_event(channel.name)))[0])
            cause = f"{yields[b]:.3g} events" + (f"; negative in {count} bins" * int(count > 1))
            weight = reference.weight({channel.name: deficit}, coherent=False)
            yield weighed(
                "negative-yield",
                weight,
                cause,
                size=reference.size({channel.name: deficit}),
                channel=channel.name,
                sample=sample,
                bin=b,
            )


def _mc_variances(reference: Reference, channel: Channel, kind: str) -> Floats:
    """Return the variance of each bin's yield from the free parameters of one per-bin type."""
    parameters = reference.model.parameters
    scaled: dict[str, Floats] = {}
    for sample in channel.samples:
        for factor in sample.factors:
            if factor.type == kind:
                yields = reference.yields[channel.name][sample.name]
                scaled[factor.name] = scaled.get(factor.name, 0) + yields
    variances = np.zeros(channel.n_bins)
    for name, yields in scaled.items():
        first = parameters.by_name[name].first_in_channel[channel.name]
        variances += (yields * reference.widths[first : first + channel.n_bins]) ** 2
    return variances + (kind == "staterror") * _one_bin_variances(reference, channel)


def _one_bin_variances(reference: Reference, channel: Channel) -> Floats:
    """Return the variance of each bin's yield from its additive and Poisson staterrors."""
    changes: defaultdict[tuple[int, int], float] = defaultdict(float)
    for sample in channel.samples:
        for j, (b, slope) in reference.one_bin_slopes[channel.name, sample.name].items():
            changes[j, b] += slope * reference.widths[j]
    variances = np.zeros(channel.n_bins)
    for (_, b), change in changes.items():
        variances[b] += change**2
    return variances


def _poor_statistics(
    reference: Reference, channel: Channel, background: Mapping[str, Floats]
) -> Iterator[Finding]:
    with_signal = reference.yields[channel.name]
    for kind, most in _POOR.items():
        sizes = np.sqrt(_mc_variances(reference, channel, kind))
        # A signal counts only if the uncertainty covers it, or it could hide a poor background.
        yields = np.zeros(channel.n_bins)
        for sample in channel.samples:
            covered = any(factor.type == kind for factor in sample.factors)
            covered |= kind == "staterror" and bool(sample.additive.names + sample.counted.names)
            yields += (with_signal if covered else background)[sample.name]
        few = sizes > most * yields
        of_data = reference.variances[reference.model.bins[channel.name]]
        dominant = (sizes**2 > of_data) & (kind == "staterror")
        weights = sizes * reference.per_event(channel.name)
        for b in np.flatnonzero((few | dominant) & (yields > 0)).tolist():
            cause = f"{kind} of {sizes[b] / yields[b]:.1%} on {yields[b]:.4g} events"
            if dominant[b]:
                cause += ", more than the data's own"
            yield weighed(
                "mc-statistics",
                weights[b],
                cause,
                size=float(dominant[b]),
                channel=channel.name,
                bin=b,
            )


class Shifts(NamedTuple):
    """The changes of one sample at ±1σ, normsys and histosys together, with a row per name."""

    names: list[str]
    nominal: Floats
    up: Floats
    down: Floats

    def describe(self, row: int, b: int) -> str:
        up, down, nominal = self.up[row, b], self.down[row, b], self.nominal[b]
        if nominal == 0:
            return f"up {up:+.2g}, down {down:+.2g} events on none"
        return f"up {_percent(up / nominal)}, down {_percent(down / nominal)}"


def _percent(fraction: float) -> str:
    return f"{fraction:+.{0 if abs(fraction) >= 0.1 else 1}%}"


def shifts_of(sample: Sample) -> Shifts:
    normsys, histosys, nominal = sample.normsys, sample.histosys, sample.nominal
    rows = {name: row for row, name in enumerate(dict.fromkeys(histosys.names + normsys.names))}
    sides = []
    for templates, factors in (histosys.hi, normsys.hi), (histosys.lo, normsys.lo):
        varied = np.tile(nominal, (len(rows), 1))
        varied[: len(templates)] = templates
        varied[[rows[name] for name in normsys.names]] *= factors[:, None]
        sides.append(varied - nominal)
    return Shifts(list(rows), nominal, *sides)


# Each of these returns the doubtful part of every shift, in events: 0 where there is none.


def one_sided(shifts: Shifts) -> Floats:
    """Return the shift that both sides share, where they go the same way or one is 0."""
    common = (shifts.up + shifts.down) / 2
    one_stays = np.minimum(np.abs(shifts.up), np.abs(shifts.down)) < 1e-6 * np.abs(common)
    alike = (shifts.up * shifts.down >= 0) | one_stays
    return np.where(alike & (np.abs(common) > _ROUNDING * np.abs(shifts.nominal)), common, 0)


def huge(shifts: Shifts) -> Floats:
    """Return the shifts of over 100%, which include all that make a yield negative."""
    larger = np.where(np.abs(shifts.up) >= np.abs(shifts.down), shifts.up, -shifts.down)
    return np.where(np.abs(larger) > (1 + _ROUNDING) * np.abs(shifts.nominal), larger, 0)


def noisy(shifts: Shifts) -> Floats:
    """Return what smoothing would remove from relative shifts that zigzag from bin to bin."""
    filled, noise = shifts.nominal > 0, np.zeros_like(shifts.up)
    if filled.sum() < _MIN_BINS_FOR_NOISE:
        return noise
    nominal = shifts.nominal[filled]
    ratios = (shifts.up - shifts.down)[:, filled] / (2 * nominal)
    # The weights keep the noise of a nearly empty bin out of its full neighbours.
    smooth = _with_neighbours(ratios * nominal) / _with_neighbours(nominal[None])
    noise[:, filled] = (ratios - smooth) * nominal * zigzags(ratios)[:, None]
    return noise


def _with_neighbours(rows: Floats) -> Floats:
    sums = rows.copy()
    sums[:, 1:] += rows[:, :-1]
    sums[:, :-1] += rows[:, 1:]
    return sums


_FLAWS: Mapping[str, Callable[[Shifts], Floats]] = {
    "one-sided": one_sided,
    "huge": huge,
    "noisy": noisy,
}


class _Instance(NamedTuple):
    weight: float
    channel: str
    sample: str
    bin: int
    shifts: Shifts
    row: int


@dataclass
class _Flaw:
    """One kind of flaw of one parameter, over all its samples."""

    by_channel: dict[str, Floats] = field(default_factory=dict)
    instances: list[_Instance] = field(default_factory=list)


def variation_findings(reference: Reference) -> Iterator[Finding]:
    """Yield one finding for each flaw of each parameter, placed where it weighs most."""
    for (kind, name), flaw in _gather(reference).items():
        index = reference.model.parameters.by_name[name].components.start
        if not reference.problem.bounds.free[index]:
            continue
        weight = reference.weight(flaw.by_channel, coherent=kind != "noisy")
        # A template acts only as far as the fit lets its parameter move. The weight of a huge
        # one allows for that already, as it is this very shift that the fit takes up.
        reach = 1 if kind == "huge" else min(1, reference.uncertainties[index])
        worst = max(flaw.instances, key=lambda instance: instance.weight)
        cause = _zigzag(worst) if kind == "noisy" else worst.shifts.describe(worst.row, worst.bin)
        if len(flaw.instances) > 1:
            cause += f" (1 of {len(flaw.instances)} templates)"
        yield weighed(
            kind,
            weight * reach,
            cause,
            size=reference.size(flaw.by_channel),
            parameter=name,
            channel=worst.channel,
            sample=worst.sample,
            bin=worst.bin,
        )


def _gather(reference: Reference) -> dict[tuple[str, str], _Flaw]:
    flaws: dict[tuple[str, str], _Flaw] = {}
    for channel in reference.channels:
        per_event = reference.per_event(channel.name) + 1e-30  # so that size settles a tie
        for sample in channel.samples:
            shifts, yields = shifts_of(sample), reference.yields[channel.name][sample.name]
            filled = sample.nominal != 0
            typical = np.abs(yields).sum() / np.abs(sample.nominal).sum() if filled.any() else 1.0
            scale = np.divide(
                yields, sample.nominal, out=np.full(len(yields), typical), where=filled
            )
            for kind, doubtful in _FLAWS.items():
                events = doubtful(shifts) * scale
                weights = np.abs(events) * per_event
                peaks, bins = weights.max(axis=1).tolist(), weights.argmax(axis=1).tolist()
                for row in np.flatnonzero(peaks).tolist():
                    flaw = flaws.setdefault((kind, shifts.names[row]), _Flaw())
                    so_far = flaw.by_channel.get(channel.name, 0)
                    flaw.by_channel[channel.name] = so_far + events[row]
                    flaw.instances.append(
                        _Instance(peaks[row], channel.name, sample.name, bins[row], shifts, row)
                    )
    return flaws


def _zigzag(instance: _Instance) -> str:
    shifts, row = instance.shifts, instance.row
    filled = np.flatnonzero(shifts.nominal > 0)
    first = min(max(int(np.searchsorted(filled, instance.bin)) - 1, 0), len(filled) - 3)
    bins = filled[first : first + 3]
    ratios = (shifts.up - shifts.down)[row, bins] / (2 * shifts.nominal[bins])
    return "zigzags: " + ", ".join(map(_percent, ratios))
