"""The templates of a sample after its `floor`, `keep_total` and `log_shifts` have acted."""

import numpy as np

from histlike._util.arrays import Floats
from histlike.workspace.structure import Sample


def templates_at_one(sample: Sample) -> tuple[Floats, Floats, Floats]:
    """Return a sample's yields at the start, and with each histosys alone at +1 and at −1."""

    def finished(shifted: Floats) -> Floats:
        if sample.log_shifts:
            acts = (shifted > 0) & (sample.nominal > 0)
            shifted = np.where(acts, shifted, np.maximum(sample.nominal, 0))
        elif sample.floor is not None:
            shifted = np.maximum(shifted, sample.floor)
        if sample.keep_total:
            shifted = shifted * (sample.nominal.sum() / shifted.sum(axis=-1, keepdims=True))
        is_floored = sample.log_shifts and sample.floor is not None
        return np.maximum(shifted, sample.floor or 0) if is_floored else shifted

    hi, lo = (v.reshape(-1, len(sample.nominal)) for v in (sample.histosys.hi, sample.histosys.lo))
    return finished(sample.nominal), finished(hi), finished(lo)
