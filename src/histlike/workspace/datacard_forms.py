"""What a model takes from CMS datacards, for the formats that cannot hold it."""

from collections.abc import Iterator, Sequence

from histlike._util.errors import listing
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel


def datacard_forms(channels: Sequence[Channel], parameters: Parameters) -> Iterator[str]:
    """Yield a phrase, such as "the rate floors of 'SR'", for each kind that the model has."""
    samples = [sample for channel in channels for sample in channel.samples]
    found = {
        "Combine's interpolations, floors or MC statistics in the samples": [
            sample.name for sample in samples if sample.has_datacard_forms
        ],
        "the rate floors of": [channel.name for channel in channels if channel.rate_floor],
        "the asymmetric constraints of": parameters.labelled(parameters.asymmetry != 0),
    }
    for words, names in found.items():
        if names:
            yield f"{words} {listing(dict.fromkeys(names))}"
