"""Findings about the templates of systematics: one-sided, huge or noisy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.infer.check.findings import Finding, weighed
from histlike.infer.check.reference import Reference
from histlike.workspace.structure import Sample

_ROUNDING = 1e-3  # of a yield: smaller shifts are no evidence of anything
_MIN_BINS_FOR_NOISE = 5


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
    """The part common to both sides, where they go the same way or one stays put."""
    common = (shifts.up + shifts.down) / 2
    one_stays = np.minimum(np.abs(shifts.up), np.abs(shifts.down)) < 1e-6 * np.abs(common)
    alike = (shifts.up * shifts.down >= 0) | one_stays
    return np.where(alike & (np.abs(common) > _ROUNDING * np.abs(shifts.nominal)), common, 0)


def huge(shifts: Shifts) -> Floats:
    """The shifts of over 100%, which include all that make a yield negative."""
    larger = np.where(np.abs(shifts.up) >= np.abs(shifts.down), shifts.up, -shifts.down)
    return np.where(np.abs(larger) > (1 + _ROUNDING) * np.abs(shifts.nominal), larger, 0)


def noisy(shifts: Shifts) -> Floats:
    """What a smoothing would remove from the relative shifts that zigzag from bin to bin."""
    filled, noise = shifts.nominal > 0, np.zeros_like(shifts.up)
    if filled.sum() < _MIN_BINS_FOR_NOISE:
        return noise
    nominal = shifts.nominal[filled]
    ratios = (shifts.up - shifts.down)[:, filled] / (2 * nominal)
    steps = np.diff(ratios)
    steps[np.abs(steps) < _ROUNDING] = 0
    turns = steps[:, 1:] * steps[:, :-1]
    # In white noise two steps in three turn back, and successive ones have a correlation of −½.
    often = (turns < 0).sum(axis=1) >= max(3, turns.shape[1] / 2)
    zigzag = often & (turns.sum(axis=1) < -0.3 * np.sum(steps**2, axis=1))
    # The weights keep the noise of a nearly empty bin out of its full neighbours.
    smooth = _with_neighbours(ratios * nominal) / _with_neighbours(nominal[None])
    noise[:, filled] = (ratios - smooth) * nominal * zigzag[:, None]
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
