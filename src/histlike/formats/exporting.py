"""What a workspace loses on its way to ROOT or pyhf, whichever the format."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike.formats.hs3.clipping import can_be_negative
from histlike.formats.hs3.dialect import UNBOUNDED
from histlike.workspace.document import Workspace, without_validation_regions
from histlike.workspace.parameters import Measurement
from histlike.workspace.structure import Channel

Program = Literal["ROOT", "pyhf"]

_CAUSES = {
    "ROOT": 'ROOT clips a sample that has a histosys at 0, even without "clip_samples".',
    "pyhf": 'pyhf has no "clip_samples", so it lets a sample that has a histosys fall below 0.',
}
# How far each α moves from its start, and the words for that.
_REACHES = {
    0.0: "already at the starting values",
    1.0: "with no α more than 1 from its start",
    UNBOUNDED: "only with some α more than 1 from its start",
}


class Clipping(NamedTuple):
    """The samples that can be negative, and that only one of two programs clips at 0."""

    samples: tuple[str, ...]
    sentences: tuple[str, ...]
    at_start: bool  # whether one of them is negative at the starting values


def for_export(workspace: Workspace, program: Program) -> tuple[Workspace, list[str]]:
    """Return the workspace without its validation regions, and warnings that say what went."""
    if blind := workspace.blinded:
        raise HistlikeError(
            f"Nothing is written, because {program} would show and fit the data of the blinded "
            f"channels {listing(blind)}. Keep the workspace as JSON, or unblind it first."
        )
    if not (regions := workspace.validation_regions):
        return workspace, []
    pruned = without_validation_regions(workspace)
    left_out = (
        f"The validation regions {listing(regions)} are left out, or {program} would fit them."
    )
    return pruned, [left_out, *(note for note in pruned.notes if note not in workspace.notes)]


def clipping(workspace: Workspace, measurements: Sequence[str], program: Program) -> Clipping:
    """Find where it matters that ROOT clips every sample that has a histosys, and pyhf none."""
    channels = [each for each in workspace.channels if each.clip_samples == (program == "pyhf")]
    chosen = list(map(workspace.measurement, measurements))
    reaches: dict[str, float] = {}
    for reach in reversed(_REACHES):
        for measurement in chosen:
            reaches |= dict.fromkeys(_negative(channels, measurement, reach), reach)
    if not reaches:
        return Clipping((), (), at_start=False)
    places = [
        f"{listing(names)} {words}"
        for reach, words in _REACHES.items()
        if (names := [name for name in reaches if reaches[name] == reach])
    ]
    sentence = (
        f"{_CAUSES[program]} The likelihood differs wherever such a sample is negative: "
        f"{'; '.join(places)}."
    )
    return Clipping(tuple(reaches), (sentence,), at_start=0.0 in reaches.values())


def _negative(channels: Sequence[Channel], measurement: Measurement, reach: float) -> Iterator[str]:
    p = measurement.parameters
    moves = np.where(p.fixed & ~p.derived, 0, reach)
    ranges = np.column_stack(
        [np.maximum(p.init - moves, p.lower), np.minimum(p.init + moves, p.upper)]
    )
    for channel in channels:
        for sample in (each for each in channel.samples if each.histosys.names):
            of, rows = sample.histosys, list(map(p.index, sample.histosys.names))
            if can_be_negative(sample.nominal, of.hi, of.lo, ranges[rows], measurement.histosys):
                yield f"{channel.name}/{sample.name}"
