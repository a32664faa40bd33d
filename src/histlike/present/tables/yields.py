"""Tables of yields: against the data, by the source of their uncertainty, and outside the fit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import histlike as hl
from histlike.infer.measure import differences
from histlike.infer.measure.sample_sums import OF_SOURCES, shared_labels
from histlike.infer.measure.yields import DEFINITION, ChannelYields, Prediction, Yield
from histlike.present.names import label_of, labels_of
from histlike.present.table import Cell, Estimate, Heading, Number, Table, by_uncertainty


def yields_tables(result: hl.YieldsResult) -> list[Table]:
    fit = "background-only fit" if result.background_only else "fit"
    by_bin = [
        bin_table(result, each) for each in result.channels if len(each.prefit.total.values) > 1
    ]
    return [
        _region_table(result, fit),
        *by_bin,
        *_difference_tables(result, fit),
        *_source_tables(result),
    ]


def _region_table(result: hl.YieldsResult, fit: str) -> Table:
    """Return the yields with regions as columns, each before and after the fit."""
    regions = labels_of(result.presentation, "channel", result)
    order = {name: place for place, name in enumerate(result.presentation.channels)}
    pairs = sorted(
        zip(regions, result.channels, strict=True), key=lambda p: order.get(p[1].name, len(order))
    )
    channels = [channel for _, channel in pairs]
    predictions = [each for channel in channels for each in (channel.prefit, channel.postfit)]
    rows: list[list[Cell]] = [
        [name, *(Estimate(each.sum, each.sum_uncertainty) if each else "" for each in found)]
        for name, found in _rows(result, predictions)
    ]
    rows.append(
        [data_name(result, channels), *(_count(c, None) for c in channels for _ in range(2))]
    )
    header = [Heading(region, stage) for region, _ in pairs for stage in ("pre-fit", "post-fit")]
    outside = ", ".join(region for region, channel in pairs if not channel.fitted)
    caption = f"Before and after the {fit}. {DEFINITION}" + f" Not in the {fit}: {outside}." * bool(
        outside
    )
    return Table("Yields by region", ["", *header], rows, caption)


def bin_table(result: hl.YieldsResult, channel: ChannelYields) -> Table:
    """Return a region's post-fit yields, with a row for each bin."""
    columns = [(name, each) for name, (each,) in _rows(result, [channel.postfit]) if each]
    edges = result.presentation.channel(channel.name).edges
    rows: list[list[Cell]] = [
        [
            f"{edges[b]:g} to {edges[b + 1]:g}" if edges else Number(b, "d"),
            *(Estimate(each.values[b], each.uncertainties[b]) for _, each in columns),
            _count(channel, b),
        ]
        for b in range(len(channel.postfit.total.values))
    ]
    stage = "background-only fit" if result.background_only else "fit"
    title = f"Yields in {result.presentation.channel(channel.name).label or channel.name}"
    caption = f"After the {stage}" + ("." if channel.fitted else ", which leaves out this region.")
    header = ["bin", *(name for name, _ in columns), data_name(result, [channel])]
    return Table(title, header, rows, caption, n_keys=1)


def _rows(
    result: hl.YieldsResult, predictions: Sequence[Prediction]
) -> Iterator[tuple[str, list[Yield | None]]]:
    """Yield the label of each sample or sum, and its yield in each prediction that has it.

    Samples that share a label are one row. Backgrounds come first, in the side file's order and
    then by size, and the signal follows their total.
    """
    presentation, shared = result.presentation, shared_labels(result.presentation)
    sizes: dict[str, float] = defaultdict(float)
    for prediction in predictions:
        for name, each in prediction.samples.items():
            sizes[name] += abs(each.sum)
    listed = [name for name in presentation.samples if name in sizes]
    members: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in dict.fromkeys([*listed, *sorted(sizes, key=lambda name: -sizes[name])]):
        is_summed = (own := presentation.sample(name).label) in shared and own in predictions[
            0
        ].sums
        members[(own, True) if own and is_summed else (name, False)].append(name)

    def samples(*, signals: bool) -> Iterator[tuple[str, list[Yield | None]]]:
        for (key, is_sum), names in members.items():
            if any(name in result.signals for name in names) == signals:
                present = ((p, p.samples.keys() & names) for p in predictions)
                found = [
                    (p.sums if is_sum else p.samples)[key] if own else None for p, own in present
                ]
                yield label_of(presentation, "sample", names[0]), found

    yield from samples(signals=False)
    for name in predictions[0].sums:
        if name not in shared:
            yield name, [each.sums[name] for each in predictions]
    yield "total background", [each.background for each in predictions]
    if result.signals or any(each.background.sum != each.total.sum for each in predictions):
        yield from samples(signals=True)
        yield "total", [each.total for each in predictions]


def data_name(result: hl.YieldsResult, channels: Sequence[ChannelYields]) -> str:
    """Return what the data of these channels are: "data" only if they all are the observed."""
    n_asimov = sum(len(each.asimov_bins) for each in channels)
    if n_asimov == sum(len(each.prefit.total.values) for each in channels):
        return "Asimov data"
    if n_asimov or result.given_data:
        return "mixed data" if n_asimov else "given data"
    return "scaled data" if result.presentation.scaled_data else "data"


def _count(channel: ChannelYields, b: int | None) -> Cell:
    """Return the data in one bin, or for None in all of them."""
    counts, sigmas = channel.observed, channel.observed_uncertainties
    if counts is None or math.isnan(n := counts.sum() if b is None else counts[b]):
        return "blinded"
    if sigmas:
        return Estimate(n, sigmas.sum if b is None else sigmas.bins[b])
    return Number(n, ".10g" if n % 1 == 0 else ".2f")


class Difference(NamedTuple):
    """A region, or a bin of one, whose data were not fitted."""

    channel: ChannelYields
    bin: int | None  # None for the sum
    predicted: Estimate
    z: float

    def named(self, name: str) -> str:
        return name if self.bin is None else f"{name}[{self.bin}]"


def differences_in(channel: ChannelYields) -> Iterator[Difference]:
    """Yield the whole channel if none of it is fitted or blinded, and then each such bin."""
    if (found := channel.significance) is None:
        return
    total = channel.postfit.total
    if not math.isnan(found.sum):
        yield Difference(channel, None, Estimate(total.sum, total.sum_uncertainty), found.sum)
    for b, z in enumerate(found.bins.tolist()):
        if len(found.bins) > 1 and not math.isnan(z):
            yield Difference(channel, b, Estimate(total.values[b], total.uncertainties[b]), z)


def _difference_tables(result: hl.YieldsResult, fit: str) -> Iterator[Table]:
    if found := [each for channel in result.channels for each in differences_in(channel)]:
        rows: list[list[Cell]] = [
            [e.named(e.channel.name), _count(e.channel, e.bin), e.predicted, Number(e.z, "+.2f")]
            for e in found
        ]
        data = data_name(result, [each.channel for each in found])
        header = ("region", data, "prediction", "significance")
        yield Table(f"Regions outside the {fit}", header, rows, differences.DEFINITION, ["channel"])


def _source_tables(result: hl.YieldsResult) -> Iterator[Table]:
    channels = [each for each in result.channels if each.sources]
    for channel in channels:
        before, after = channel.prefit.background, channel.postfit.background
        whole = hl.Source(
            name="total", prefit=before.sum_uncertainty, postfit=after.sum_uncertainty
        )
        scale = min(whole.postfit, whole.prefit or math.inf) / 10
        rows: list[list[Cell]] = [
            [
                each.name,
                by_uncertainty(each.prefit, scale) if each.prefit else "",
                by_uncertainty(each.postfit, scale),
                Number(100 * each.postfit / abs(after.sum), ".1f") if after.sum else "",
            ]
            for each in (*channel.sources, whole)
        ]
        region = label_of(result.presentation, "channel", channel.name)
        background = Estimate(after.sum, after.sum_uncertainty)
        yield Table(
            f"Uncertainty of the background in {region}, {background}",
            ("source", "pre-fit", "post-fit", "post-fit, %"),
            rows,
            OF_SOURCES if channel is channels[-1] else "",
            names=["parameter"],
        )
