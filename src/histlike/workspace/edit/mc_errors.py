"""The MC statistics of a sample, whichever modifiers hold them."""

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.workspace.edit.common import by_name, settings_of
from histlike.workspace.edit.subject import Subject
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel

PER_BIN_ERRORS = ("staterror", "shapesys")
MC_STATISTICS = (*PER_BIN_ERRORS, *ONE_BIN_TYPES)
WIDTH_SETTINGS = ("sigmas", "sigmas_below", "factors")


def has_own_widths(entry: Json) -> bool:
    """Tell whether a parameter's settings replace the widths that its modifiers imply."""
    return any(key in entry for key in WIDTH_SETTINGS)


def scaled_yields(channel: Channel, name: str) -> Floats:
    """Return the sum of the samples that a per-bin parameter multiplies."""
    scaled = [s.nominal for s in channel.samples if any(f.name == name for f in s.factors)]
    total: Floats = np.sum(scaled, axis=0)
    return total


def in_channel(parameters: Parameters, name: str, channel: Channel) -> slice:
    """Return the positions of the components that a per-bin parameter has in a channel."""
    first = parameters.by_name[name].first_in_channel[channel.name]
    return slice(first, first + channel.n_bins)


def relative_widths(parameters: Parameters, span: slice) -> Floats:
    """Return the σ of Gaussian constraints, and 1/√τ of Poisson ones."""
    tau = parameters.tau[span]
    return np.where(tau > 0, np.where(tau > 0, tau, 1) ** -0.5, parameters.sigma[span])


def one_bin_variance(modifier: Json, nominal: Floats) -> float:
    """Return the variance that an additive_staterror or a poisson_staterror gives a sample."""
    data = modifier["data"]
    if modifier["type"] == "additive_staterror":
        return float(data["error"] ** 2)
    return float(nominal[int(data["bin"])] ** 2 / data["count"])


def mc_variances(subject: Subject, name: str) -> dict[str, Floats]:
    """Return the MC variance of each sample of a channel, before any factor acts on it."""
    channel, parameters = subject.channels[name], subject.measurement.parameters
    settings = settings_of(by_name(subject.document["measurements"])[subject.measurement.name])
    found = {}
    for sample in channel.samples:
        variance = np.zeros(channel.n_bins)
        for factor in sample.factors:
            if factor.uncertainties is None:
                continue
            if has_own_widths(settings.get(factor.name, {})):  # Each sample takes its share.
                widths = relative_widths(parameters, in_channel(parameters, factor.name, channel))
                variance += widths**2 * np.abs(sample.nominal * scaled_yields(channel, factor.name))
            else:
                variance += factor.uncertainties**2
        np.add.at(variance, sample.additive.bins, sample.additive.sizes**2)
        counted = sample.counted
        np.add.at(variance, counted.bins, sample.nominal[counted.bins] ** 2 / counted.sizes)
        found[sample.name] = variance
    return found
