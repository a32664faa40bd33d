"""Which published methods a model's channels use, for `cite`."""

from collections.abc import Iterator, Sequence

from histlike.workspace.structure import Channel, Sample


def methods_of(channels: Sequence[Channel]) -> tuple[str, ...]:
    """Return their names, as in the table of `present/references.toml`."""
    samples = [each for channel in channels for each in channel.samples]
    found = {name for each in samples for name in _of_sample(each)}
    if "combine" not in found and not all(each.shape for each in samples):
        found.add("histfactory")
    if any(each.events and each.events.weights is not None for each in channels):
        found.add("weighted-events")
    return tuple(sorted(found))


def _of_sample(sample: Sample) -> Iterator[str]:
    if sample.has_datacard_forms:
        yield "combine"
    elif sample.normsys.names or sample.histosys.names:
        yield "histfactory"
    if sample.choice:
        yield "discrete-profiling"
    has_staterror = any(factor.type == "staterror" for factor in sample.factors)
    if has_staterror or sample.additive.names or sample.counted.names:
        yield "barlow-beeston"
