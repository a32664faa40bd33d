"""What the page shows of each region: its bins, its data, and its yields at each stage."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

import histlike as hl
from histlike._util.arrays import Floats
from histlike.infer.measure.prefit import mc_uncertainty
from histlike.infer.measure.yields import ChannelYields, Prediction, Yield
from histlike.present.page.values import rounded, runs
from histlike.present.plots.measure import curves, panels
from histlike.present.plots.measure.yields import sample_shares
from histlike.present.tables.yields import data_name
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel

_YIELD_DIGITS, _DATA_DIGITS, _DRAWN_DIGITS = 8, 12, 5


def layers(result: hl.YieldsResult, presentation: Presentation) -> list[dict[str, Any]]:
    """Return the layers of every stack from the top down, in the colours of the figures."""
    return [
        {"label": layer.label, "color": to_hex(layer.color), "samples": layer.samples}
        for layer in panels.layers(sample_shares(result), result.signals, presentation)
    ]


def regions(
    result: hl.YieldsResult, background: hl.YieldsResult | None, model: hl.Model
) -> Iterator[dict[str, Any]]:
    """Yield the regions in the side file's order."""
    channels, presentation = {each.name: each for each in model.channels}, model.presentation
    own = {each.name: each for each in result.channels}
    without = {each.name: each for each in (background.channels if background else ())}
    for name in panels.select_names("channel", None, channels, presentation):
        style, each = presentation.channel(name), own[name]
        stages = {"prefit": _stage(each, True, ()), "postfit": _stage(each, False, ())}
        if name in without:
            stages["background"] = _stage(without[name], False, result.signals)
        spectrum = each.spectrum
        yield {
            "name": name,
            "label": style.label or name,
            "role": "validation" if channels[name].validation else style.role or "",
            "fitted": each.fitted,
            "gaussian": each.observed_uncertainties is not None,
            "unbinned": channels[name].events is not None,
            "edges": spectrum.edges if spectrum else style.edges,
            "axis": style.axis or "",
            "axisRuns": runs(style.axis or ""),
            "breaks": style.breaks,
            "dataName": data_name(result, [each]),
            "significance": each.significance,
            "mc": list(_mc_uncertainties(channels[name])),
            "stages": stages,
            **_data(each),
        }


def _data(channel: ChannelYields) -> dict[str, Any]:
    """Return the points of the bins and that of their sum. NaN stands for what is blinded."""
    observed, sigmas = curves.data_of(channel)
    of_sum = np.sqrt(np.nansum(sigmas**2)) if np.isfinite(sigmas).any() else np.nan
    if given := channel.observed_uncertainties:
        of_sum = given.sum
    return {
        "bins": _points(observed, sigmas),
        "sum": _points(observed.sum(keepdims=True), np.array([of_sum])),
    }


def _points(observed: Floats, sigmas: Floats) -> dict[str, Any]:
    low, high = panels.error_bars(observed, sigmas)
    columns = {"observed": observed, "low": low, "high": high, "sigmas": sigmas}
    return {key: rounded(values, _DATA_DIGITS) for key, values in columns.items()}


def _stage(channel: ChannelYields, prefit: bool, overlaid: Collection[str]) -> dict[str, Any]:
    binned = channel.spectrum or channel
    prediction: Prediction = binned.prefit if prefit else binned.postfit
    stage: dict[str, Any] = {
        "total": yield_data(prediction.total),
        "background": yield_data(prediction.background),
        "samples": [[name, yield_data(each)] for name, each in prediction.samples.items()],
    }
    if smooth := curves.curves_of(channel, prefit, overlaid):
        stage["curves"] = {
            "unit": smooth.unit,
            "x": rounded(smooth.x, _YIELD_DIGITS),
            "band": rounded(smooth.band, _DRAWN_DIGITS),
            "samples": [[name, rounded(y, _DRAWN_DIGITS)] for name, y in smooth.samples.items()],
        }
    return stage


def yield_data(events: Yield) -> dict[str, Any]:
    return {
        "values": rounded(events.values, _YIELD_DIGITS),
        "sigmas": rounded(events.uncertainties, _DRAWN_DIGITS),
        "sum": rounded([events.sum, events.sum_uncertainty], _YIELD_DIGITS),
    }


def _mc_uncertainties(channel: Channel) -> Iterator[tuple[str, Any]]:
    """Yield the MC uncertainty of each sample that has one, as a fraction of its yields."""
    for sample in channel.samples:
        if (errors := mc_uncertainty(sample, sample.nominal)).any():
            yield (
                sample.name,
                rounded(errors / np.where(sample.nominal, abs(sample.nominal), np.inf), 3),
            )
