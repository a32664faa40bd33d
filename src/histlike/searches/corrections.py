"""The defaults that were corrected after version 0.1.0, and the models that each can affect."""

import numpy as np

from histlike._util.errors import listing
from histlike.formats.hs3.dialect import sample_can_be_negative
from histlike.workspace.document import Workspace

UNCORRECTED = "0.1.0"  # the last version of histlike that has the earlier defaults


def validation_correction(workspace: Workspace) -> str | None:
    """Describe the correction that leaves validation regions out of the fit, if there are any."""
    if not workspace.validation_regions:
        return None
    return f"validation regions ({listing(workspace.validation_regions)}) are no longer fitted"


def clipping_corrections(workspace: Workspace, measurement: str | None) -> list[str]:
    """Describe the corrections for negative rates and samples that can change this model's fits."""
    chosen = workspace.measurement(measurement)
    fitted = [channel for channel in workspace.channels if not channel.validation]
    empty = [
        f"{channel.name}[{index}]"
        for channel in fitted
        if channel.uncertainties is None
        for index in np.flatnonzero(channel.observed == 0).tolist()
        if any(sample_can_be_negative(sample, [index], chosen) for sample in channel.samples)
    ]
    negative = [
        f"{channel.name}/{sample.name}"
        for channel in fitted
        for sample in channel.samples
        if sample.histosys.names
        and sample_can_be_negative(sample, np.flatnonzero(sample.nominal >= 0).tolist(), chosen)
    ]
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
