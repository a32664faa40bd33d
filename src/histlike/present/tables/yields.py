"""Tables of yields: against the data, by the source of their uncertainty, and outside the fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import histlike as hl
from histlike.infer.measure import differences
from histlike.infer.measure.sample_sums import OF_SOURCES
from histlike.infer.measure.yields import DEFINITION, ChannelYields, Yield
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty


def yields_tables(result: hl.YieldsResult) -> list[Table]:
    fit = "background-only fit" if result.background_only else "fit"
    header = ("", "pre-fit", "post-fit")
    tables = []
    for channel in result.channels:
        title = f"Yields in {channel.name}" + ("" if channel.fitted else f", not in the {fit}")
        bins = range(len(channel.prefit.total.values))
        per_bin = [f"post-fit, bin {b}" for b in bins] if len(bins) > 1 else []
        rows = _yield_rows(channel, data_name(result, [channel]), len(per_bin))
        last = channel is result.channels[-1]
        caption = f"Before and after the {fit}. {DEFINITION}" if last else ""
        tables.append(Table(title, (*header, *per_bin), rows, caption))
    return [*tables, *_difference_tables(result, fit), *_source_tables(result)]


def data_name(result: hl.YieldsResult, channels: Sequence[ChannelYields]) -> str:
    """Return what the data of these channels are: "data" only if they all are the observed."""
    n_asimov = sum(len(each.asimov_bins) for each in channels)
    if n_asimov == sum(len(each.prefit.total.values) for each in channels):
        return "Asimov data"
    return "mixed data" if n_asimov else "given data" if result.given_data else "data"


def _yield_rows(channel: ChannelYields, data_name: str, n_bins: int) -> list[Sequence[Cell]]:
    def row(name: str, before: Yield, after: Yield) -> list[Cell]:
        sums = [Estimate(each.sum, each.sum_uncertainty) for each in (before, after)]
        return [name, *sums, *map(Estimate, after.values[:n_bins], after.uncertainties)]

    before, after, counts = channel.prefit, channel.postfit, channel.observed
    largest_first = sorted(after.samples, key=lambda name: -after.samples[name].sum)
    rows = [row(name, before.samples[name], after.samples[name]) for name in largest_first]
    rows += [row(name, each, after.sums[name]) for name, each in before.sums.items()]
    if any(each.background.sum != each.total.sum for each in (before, after)):
        rows.append(row("total background", before.background, after.background))
    data: list[Cell] = ["blinded"] * (2 + n_bins)
    if counts is not None:
        data = [_count(channel, None)] * 2 + [_count(channel, b) for b in range(n_bins)]
    return [*rows, row("total", before.total, after.total), [data_name, *data]]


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
        yield Table(f"Regions outside the {fit}", header, rows, differences.DEFINITION)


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
        background = Estimate(after.sum, after.sum_uncertainty)
        yield Table(
            f"Uncertainty of the background in {channel.name}, {background}",
            ("source", "pre-fit", "post-fit", "post-fit, %"),
            rows,
            OF_SOURCES if channel is channels[-1] else "",
        )
