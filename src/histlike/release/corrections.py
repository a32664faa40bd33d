"""The defaults that were corrected after version 0.1.0, and the models that each can affect."""

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.errors import listing
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel, Sample

UNCORRECTED = "0.1.0"  # the last version of histlike that has the earlier defaults


def validation_correction(workspace: Workspace) -> str | None:
    """Name the correction that leaves validation regions out of the fit, if there are any."""
    if not workspace.validation_regions:
        return None
    return f"validation regions ({listing(workspace.validation_regions)}) are no longer fitted"


def clipping_corrections(workspace: Workspace, measurement: str | None) -> list[str]:
    """Name the corrections for negative rates and samples that can change this model's fits."""
    parameters = workspace.measurement(measurement).parameters
    empty: list[str] = []
    negative: list[str] = []
    for channel in workspace.channels:
        if channel.validation:
            continue
        reached = [_can_be_negative(sample, parameters) for sample in channel.samples]
        negative += [
            f"{channel.name}/{sample.name}"
            for sample, bins in zip(channel.samples, reached, strict=True)
            if (bins & (sample.nominal >= 0)).any() and sample.histosys.names
        ]
        at_risk = _empty_bins(channel) & np.any(reached, axis=0)
        empty += [f"{channel.name}[{index}]" for index in np.flatnonzero(at_risk)]
    found = []
    if empty:
        found.append(
            f"the rate of a bin with no events ({listing(empty, 3)}) is now clipped at 0, where "
            f"{UNCORRECTED} held parameters back"
        )
    if negative:
        found.append(
            f"a minimum that rests on a negative sample ({listing(negative, 3)}) is no longer used"
        )
    return found


def _empty_bins(channel: Channel) -> Mask:
    empty: Mask = (channel.observed == 0) & (channel.uncertainties is None)
    return empty


def _can_be_negative(sample: Sample, parameters: Parameters) -> Mask:
    """Return the bins in which some allowed values of the parameters make a sample negative."""
    for factor in sample.factors:
        components = parameters.components(factor.name)
        if factor.name in parameters.formulas or parameters.lower[components].min() < 0:
            return np.ones(len(sample.nominal), dtype=bool)
    negative: Mask = _lowest_yields(sample, parameters) < 0
    return negative


def _lowest_yields(sample: Sample, parameters: Parameters) -> Floats:
    """Return the yields with each histosys at the bound that lowers them most."""
    lowest, histosys = sample.nominal.copy(), sample.histosys
    for name, hi, lo in zip(histosys.names, histosys.hi, histosys.lo, strict=True):
        j = parameters.index(name)
        ends = [parameters.lower[j], parameters.upper[j]]
        alphas = [parameters.init[j]] if parameters.fixed[j] else [*ends, np.clip(0, *ends)]
        with np.errstate(invalid="ignore"):  # An unbounded α times a null variation is no shift.
            shifts = [abs(a) * ((hi if a > 0 else lo) - sample.nominal) for a in alphas]
        lowest += np.fmin.reduce(shifts)
    return lowest
