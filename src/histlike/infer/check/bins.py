"""Findings about single bins: empty, negative, or poorly simulated."""

from collections.abc import Iterator, Mapping

import numpy as np

from histlike._util.arrays import Floats
from histlike.infer.check.findings import Finding, weighed
from histlike.infer.check.reference import Reference
from histlike.workspace.structure import Channel

# The relative uncertainties of a bin that count as poor. A shapesys is Poisson, and so stays
# right for few events; it also often stands for more than MC statistics.
_POOR = {"staterror": 0.2, "shapesys": 0.5}
_SIGNAL_THAT_NEEDS_NO_BACKGROUND = 25


def bin_findings(reference: Reference, observed: Floats) -> Iterator[Finding]:
    model, without_signal = reference.model, reference.values.copy()
    without_signal[reference.signal_strengths] = 0
    backgrounds = model.expected_yields(without_signal)
    for channel in reference.channels:
        bins = model.bins[channel.name]
        rates, background = reference.rates[bins], backgrounds[channel.name]
        if channel.uncertainties is None:  # a Gaussian measurement may well be 0 or negative
            total = np.sum(list(background.values()), axis=0)
            yield from _empty_bins(channel.name, rates, total, observed[bins])
            yield from _negative_yields(reference, channel)
        yield from _poor_statistics(reference, channel, background)


def _empty_bins(
    channel: str, rates: Floats, background: Floats, observed: Floats
) -> Iterator[Finding]:
    """A blinded count is NaN, and so decides nothing."""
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
    return variances


def _poor_statistics(
    reference: Reference, channel: Channel, background: Mapping[str, Floats]
) -> Iterator[Finding]:
    with_signal = reference.yields[channel.name]
    for kind, most in _POOR.items():
        sizes = np.sqrt(_mc_variances(reference, channel, kind))
        # A signal counts only if the uncertainty covers it, lest it hide a poor background.
        yields = np.zeros(channel.n_bins)
        for sample in channel.samples:
            covered = any(factor.type == kind for factor in sample.factors)
            yields += (with_signal if covered else background)[sample.name]
        few = sizes > most * yields
        dominant = (sizes**2 > reference.variances[reference.model.bins[channel.name]]) & (
            kind == "staterror"
        )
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
