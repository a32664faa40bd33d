"""The channels of a document, each matched with its observation and checked."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.errors import listing
from histlike._util.values import Json, counted, length, member
from histlike.workspace.marks import blinded_bins, range_faults
from histlike.workspace.structure import Channel
from histlike.workspace.validate.faults import Fault, indices_by_name, within
from histlike.workspace.validate.gaussian import uncertainty_faults
from histlike.workspace.validate.samples import CheckedSample, check_sample, floats

# Samples already checked, by the identity of their JSON, which each of them keeps alive.
Known = Mapping[int, CheckedSample]


@dataclass(frozen=True, slots=True, eq=False)
class CheckedChannel:
    name: str
    index: int  # in the document
    n_bins: int  # 0 if the channel is too damaged to tell
    samples: dict[int, CheckedSample]  # by index in the document, sorted by name
    observation: Json
    clip_samples: bool

    def record(self) -> Channel:
        samples = tuple([sample.record for sample in self.samples.values() if sample.record])
        given = self.observation
        counts, blind = floats(given["data"]), blinded_bins(given)
        if blind:
            counts = read_only(np.where(np.isin(range(self.n_bins), blind), np.nan, counts))
        return Channel(
            self.name,
            samples,
            counts,
            sigmas=floats(given["sigmas"]) if "sigmas" in given else None,
            covariance=floats(given["covariance"]) if "covariance" in given else None,
            blind=blind,
            validation=given.get("validation", False),
            clip_samples=self.clip_samples,
        )


def check_channels(
    document: Json, known: Known, faults: list[Fault], warnings: list[str]
) -> list[CheckedChannel]:
    """Return the channels sorted by name, and note all that is wrong with them."""
    names = indices_by_name(document, "channels", (), "Rename one, or merge their samples.", faults)
    observations = indices_by_name(document, "observations", (), "Keep one per channel.", faults)
    unmatched = [name for name in observations if name not in names]
    no_observation = "has no observation. Add its counts to 'observations' under its name."
    if unmatched:
        warnings.append(f"Observations that match no channel are ignored: {listing(unmatched)}.")
        no_observation += f" These observations match no channel: {listing(unmatched)}."

    channels = []
    for index in range(length(member(document, "channels"))):
        name = member(document["channels"][index], "name")
        observation = observations.get(name) if type(name) is str else None
        if observation is None and type(name) is str:
            faults.append(Fault(("channels", index), no_observation))
        channels.append(_check_channel(document, index, observation, known, faults))
    return sorted(channels, key=lambda channel: channel.name)


def _check_channel(
    document: Json, index: int, observation: int | None, known: Known, faults: list[Fault]
) -> CheckedChannel:
    source = document["channels"][index]
    place = ("channels", index)
    indices_by_name(source, "samples", place, "Rename one, or add the two together.", faults)
    sources = source["samples"] if length(member(source, "samples")) else []
    observed = {} if observation is None else document["observations"][observation]
    counts = observed.get("data")
    n_bins = _most_common([*(length(member(each, "data")) for each in sources), length(counts)])
    if observation is not None and length(counts) not in (0, n_bins):
        complaint = (
            f"has {counted(length(counts), 'count')}, but the samples of that channel have "
            f"{counted(n_bins, 'bin')}. Give one count per bin."
        )
        faults.append(Fault(("observations", observation, "data"), complaint))
    if observation is not None and len(observed) > 2:
        own = [*range_faults(observed, n_bins), *uncertainty_faults(observed, n_bins)]
        faults += within(("observations", observation), own)

    samples = {}
    names = [_name(each) for each in sources]
    for position in sorted(range(len(sources)), key=names.__getitem__):
        sample = known.get(id(sources[position]))
        if sample is None or sample.n_bins != n_bins:
            sample = check_sample(sources[position], n_bins)
        if sample.faults:
            faults += within((*place, "samples", position), sample.faults)
        samples[position] = sample
    clip_samples = member(source, "clip_samples") is True
    return CheckedChannel(_name(source), index, n_bins, samples, observed, clip_samples)


def _name(entry: Json) -> str:
    name = member(entry, "name")
    return name if type(name) is str else ""


def _most_common(lengths: list[int]) -> int:
    """Return the number of bins by majority, so that the odd list out is the one blamed."""
    if len(set(lengths)) == 1:
        return lengths[0]
    return Counter(filter(None, lengths)).most_common(1)[0][0]
