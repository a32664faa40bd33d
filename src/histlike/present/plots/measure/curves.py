"""The panel of a channel with shapes: data, curves, the band, and pulls or residuals."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import xlogy

from histlike._util.arrays import Floats
from histlike.infer.measure.yields import ChannelYields, Prediction
from histlike.present.layout import Entry
from histlike.present.plots.measure import panels
from histlike.present.plots.measure.panels import Layer
from histlike.present.plotting import GREY
from histlike.present.rc import PALETTE
from histlike.present.text import labels

Lower = Literal["pulls", "residuals"]

NOTES: Mapping[Lower, str] = {
    "pulls": "A pull is the signed root of its bin's deviance, or of χ² if it has errors.",
    "residuals": "Residuals are the data less the background.",
}
_TOTAL: dict[str, Any] = {"color": "black", "lw": 1.3}
_BAND: dict[str, Any] = {"color": "#c9c9c9", "lw": 0}
_DASHES = ("--", "-.", (0, (5, 1.2)), ":")
_MAX_PULL = 6.0  # Larger ones are marked at the edge.
_VISIBLE = 0.05  # the share by which a bin may differ from the curve, beyond its noise
_UNMEASURED = 1e30  # drawn in place of an infinite uncertainty


class Curves(NamedTuple):
    """The contents of a panel, as events per `unit` of the observable."""

    edges: Floats
    unit: float
    x: Floats
    samples: Mapping[str, Floats]  # at each x
    band: Floats  # the uncertainty of their sum
    overlay: Floats | None  # a signal that is not in that sum
    # The rest are events in each bin.
    expected: Prediction
    observed: Floats  # NaN where blinded
    sigmas: Floats  # of weighted or Gaussian data, and NaN for counts

    @property
    def per_unit(self) -> Floats:
        """What turns the events in each bin into the height at which they are drawn."""
        return np.asarray(self.unit / np.diff(self.edges))


def curves_of(channel: ChannelYields, prefit: bool, overlaid: Collection[str]) -> Curves | None:
    """Return a channel's curves, or None if only a stack can show it, as with a template."""
    spectrum = channel.spectrum
    if spectrum is None or spectrum.prefit_curves.samples.keys() != spectrum.prefit.samples.keys():
        return None
    smooth = spectrum.prefit_curves if prefit else spectrum.postfit_curves
    expected = spectrum.prefit if prefit else spectrum.postfit
    if not _describes(spectrum.x, smooth.total.values, spectrum.edges, expected.total.values):
        return None
    widths, (observed, sigmas) = np.diff(spectrum.edges), data_of(channel)
    is_even = np.allclose(widths, widths[0], rtol=1e-6)
    unit = float(widths[0]) if is_even else 10.0 ** round(np.log10(np.median(widths)))
    signals = [s.values for name, s in spectrum.prefit_curves.samples.items() if name in overlaid]
    return Curves(
        edges=spectrum.edges,
        unit=unit,
        x=spectrum.x,
        samples={name: unit * each.values for name, each in smooth.samples.items()},
        band=np.minimum(unit * smooth.total.uncertainties, _UNMEASURED),
        overlay=unit * np.sum(signals, axis=0) if signals else None,
        expected=expected,
        observed=observed,
        sigmas=sigmas,
    )


def data_of(channel: ChannelYields) -> tuple[Floats, Floats]:
    """Return the data in the bins that are drawn, and their errors, as `Curves` has them."""
    binned = channel.spectrum or channel
    unseen = np.full(len(binned.prefit.total.values), np.nan)
    observed = unseen if binned.observed is None else binned.observed
    if given := channel.observed_uncertainties:
        return observed, given.bins
    variances = channel.spectrum.observed_variances if channel.spectrum else None
    if variances is not None and not np.allclose(variances, observed, equal_nan=True):
        return observed, np.sqrt(variances)  # The events have weights.
    return observed, unseen


def _describes(x: Floats, density: Floats, edges: Floats, counts: Floats) -> bool:
    """Tell whether a curve has about these integrals. Per-bin modifiers may take the bins away."""
    cuts = np.concatenate([edges[:1], (x[1:] + x[:-1]) / 2, edges[-1:]])
    integrals = np.diff(np.interp(edges, cuts, np.append(0, np.cumsum(density * np.diff(cuts)))))
    allowed = np.sqrt(np.abs(counts)) + _VISIBLE * np.abs(counts) + 1
    return bool(np.all(np.abs(integrals - counts) <= allowed))


def _styles(order: Sequence[Layer], signals: Collection[str]) -> list[dict[str, Any]]:
    """Return a line for each layer. Backgrounds are dashed, so that the total shows through."""
    return [
        {"color": each.color, "lw": 1.6}
        | ({} if set(each.samples) & set(signals) else {"ls": _DASHES[number % len(_DASHES)]})
        for number, each in enumerate(order, start=-len(signals))
    ]


def legend_entries(
    every: Sequence[Curves], order: Sequence[Layer], signals: Collection[str]
) -> list[Entry]:
    present = {name for each in every for name, curve in each.samples.items() if curve.any()}
    lines = zip(order, _styles(order, signals), labels([e.label for e in order], 32), strict=True)
    return [
        ((Patch(**_BAND), Line2D([], [], **_TOTAL)), "Total ± 1σ"),
        *((Line2D([], [], **style), name) for e, style, name in lines if present & {*e.samples}),
    ]


def draw_curves(
    main: Axes,
    below: Axes,
    curves: Curves,
    order: Sequence[Layer],
    signals: Collection[str],
    *,
    lower: Lower,
    log: bool | None,
    room: float,
    data: str,
    axis: str | None,
) -> None:
    """Draw both panels, and keep the fraction `room` at the top of the main one clear."""
    x, band, scale = curves.x, curves.band, curves.per_unit
    total = np.sum(list(curves.samples.values()), axis=0)
    main.fill_between(x, total - band, total + band, **_BAND)
    main.plot(x, total, **_TOTAL)
    for layer, style in zip(order, _styles(order, signals), strict=True):
        own = [curves.samples[name] for name in layer.samples if name in curves.samples]
        if np.any(own):
            main.plot(x, np.sum(own, axis=0), **style)
    tops = [total.max() + min(band[total.argmax()], total.max())]
    if curves.overlay is not None:
        main.plot(x, curves.overlay, **panels.OVERLAY)
        tops.append(curves.overlay.max())
    low, high = panels.error_bars(curves.observed, curves.sigmas)
    panels.draw_data(main, curves.edges, scale * curves.observed, scale * low, scale * high)
    # A peak's tails fall without end, so the bins and not the curves set the axis.
    heights = np.append(scale * curves.expected.total.values, scale * curves.observed)
    panels.scale_y_axis(main, np.nanmax([*tops, *scale * high]) or 1.0, heights, log, room)
    panels.label_y_axis(main, panels.events_per(curves.unit, axis))
    if lower == "pulls":
        _pulls(below, curves)
    else:
        _residuals(below, curves, signals, low, high)
        below.set_ylabel(f"{data} − bkg.", size=10.5)
    panels.mark_blinded(below, curves.edges, np.isnan(curves.observed))


def _pulls(axes: Axes, curves: Curves) -> None:
    n, rate = curves.observed, np.maximum(curves.expected.total.values, 0)
    with np.errstate(all="ignore"):
        deviance = 2 * np.maximum(rate - n + xlogy(n, n) - xlogy(n, rate), 0)
        # Σw² understates the variance of a bin that is empty by chance.
        typical = np.nansum(curves.sigmas**2) / np.nansum(np.abs(n))
        sigmas = np.where(curves.sigmas > 0, curves.sigmas, np.sqrt(typical * rate))
        pulls = np.where(
            np.isnan(curves.sigmas), np.sign(n - rate) * np.sqrt(deviance), (n - rate) / sigmas
        )
    reach = float(np.clip(1.1 * np.abs(np.nan_to_num(pulls)).max(), 3.2, _MAX_PULL))
    shown = np.clip(np.nan_to_num(pulls), -reach, reach)
    axes.stairs(shown, curves.edges, baseline=0, fill=True, color="#8a8a8a", lw=0)
    centres = (curves.edges[1:] + curves.edges[:-1]) / 2
    for sign, marker in (1, "^"), (-1, "v"):
        beyond = centres[sign * pulls > reach]
        axes.plot(beyond, np.full(len(beyond), 0.85 * sign * reach), marker, color=PALETTE[2])
    axes.axhline(0, color=GREY, lw=0.8)
    panels.centre_ratio(axes, 0, reach, "Pull")


def _residuals(
    axes: Axes, curves: Curves, signals: Collection[str], low: Floats, high: Floats
) -> None:
    expected, zero = curves.expected.samples, np.zeros_like(curves.x)
    background = sum(each.values for name, each in expected.items() if name not in signals)
    signal = sum((curve for name, curve in curves.samples.items() if name in signals), zero)
    axes.fill_between(curves.x, signal - curves.band, signal + curves.band, **_BAND)
    axes.axhline(0, color=GREY, lw=0.8, ls="--")
    axes.plot(curves.x, signal, **_TOTAL)
    points = [curves.per_unit * (each - background) for each in (curves.observed, low, high)]
    panels.draw_data(axes, curves.edges, *points)
    band = np.where(curves.band < _UNMEASURED, curves.band, 0)
    drawn = np.concatenate([*points, signal - band, signal + band])
    bottom, top = min(np.nanmin(drawn), 0), max(np.nanmax(drawn), 0)
    margin = 0.08 * (top - bottom) or 1
    axes.set_ylim(bottom - margin, top + margin)
    axes.locator_params(axis="y", nbins=3, prune="upper")
