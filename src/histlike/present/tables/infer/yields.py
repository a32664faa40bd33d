"""Tables of yields."""

import math
from collections.abc import Sequence

from histlike.infer.measure.templates import TemplatesResult
from histlike.infer.measure.yields import DEFINITION, ChannelYields, Yield, YieldsResult
from histlike.present.table import Cell, Estimate, Number, Table
from histlike.present.tabulate import layout


@layout.register
def _yields(result: YieldsResult) -> list[Table]:
    fit = "background-only fit" if result.background_only else "fit"
    header = ("", "pre-fit", "post-fit")
    tables = []
    for channel in result.channels:
        title = f"Yields in {channel.name}" + ("" if channel.fitted else f", not in the {fit}")
        bins = range(len(channel.prefit.total.values))
        per_bin = [f"post-fit, bin {b}" for b in bins] if len(bins) > 1 else []
        rows = _rows(channel, "Asimov data" if result.asimov else "data", len(per_bin))
        last = channel is result.channels[-1]
        caption = f"Before and after the {fit}. {DEFINITION}" if last else ""
        tables.append(Table(title, (*header, *per_bin), rows, caption))
    return tables


def _rows(channel: ChannelYields, data_name: str, n_bins: int) -> list[Sequence[Cell]]:
    def row(name: str, before: Yield, after: Yield) -> list[Cell]:
        sums = [Estimate(each.sum, each.sum_uncertainty) for each in (before, after)]
        return [name, *sums, *map(Estimate, after.values[:n_bins], after.uncertainties)]

    before, after, counts = channel.prefit, channel.postfit, channel.observed
    largest_first = sorted(after.samples, key=lambda name: -after.samples[name].sum)
    data: list[Cell] = ["blinded"] * (2 + n_bins)
    if counts is not None:
        sigmas = channel.observed_uncertainties
        data = [_count(counts.sum(), sigmas.sum if sigmas else None)] * 2
        data += [_count(counts[b], sigmas.bins[b] if sigmas else None) for b in range(n_bins)]
    return [
        *(row(name, before.samples[name], after.samples[name]) for name in largest_first),
        row("total", before.total, after.total),
        [data_name, *data],
    ]


def _count(n: float, sigma: float | None) -> Cell:
    if math.isnan(n):
        return "blinded"
    return Number(n, ".10g" if n % 1 == 0 else ".2f") if sigma is None else Estimate(n, sigma)


@layout.register
def _templates(result: TemplatesResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [each.channel, each.sample, Number(b, "d"), *map(Number, events)]
        for each in result.templates
        for b, events in enumerate(zip(each.nominal, each.up, each.down, strict=True))
    ]
    header = ("channel", "sample", "bin", "nominal", "+1σ", "−1σ")
    return [Table(f"Variations of {result.parameter}", header, rows, "Pre-fit yields.")]
