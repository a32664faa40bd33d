"""Smoothing histosys templates by locally weighted linear regression (LOWESS).

The method is Cleveland's, J. Am. Stat. Assoc. 74 (1979) 829, without the robustness iterations. As
in CMS's search for heavy Higgs bosons, arXiv:1908.01115, it acts on the relative deviation from the
nominal yields as a function of the bin's index, and cross-validation chooses the bandwidth.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted
from histlike.workspace.edit.common import Edit
from histlike.workspace.edit.mc_errors import mc_variances
from histlike.workspace.edit.subject import Patterns, Subject, with_samples
from histlike.workspace.edit.variations import of_type, templates_of, with_templates

_MIN_BINS = 3
_MIN_BANDWIDTH = 2.0  # in bins. It reaches the two neighbours.
_BANDWIDTH_STEP = 1.4
_EMPTY = 1.5e-6  # Tools fill empty bins with up to 10⁻⁶ events.
_MAX_SIGMAS = 3  # of the χ² between a variation and its smoothed form
_MEDIAN_OF_NORMAL = 0.6745  # the median of |z|
_ROUNDING = 1e-9
_LEAST_REACH_FOR_FFT, _LEAST_WEIGHT_FOR_FFT = 16, 1e-5  # in bins, and as a share of the largest


def smooth(
    subject: Subject,
    modifiers: Patterns,
    channels: Patterns,
    samples: Patterns,
    bandwidth: float | None,
) -> Edit:
    if bandwidth is not None and not bandwidth >= _MIN_BANDWIDTH:
        raise WorkspaceError(
            f"The bandwidth is {bandwidth:g}. Give a number of bins from {_MIN_BANDWIDTH:g} up."
        )
    names, places = set(subject.chosen_modifiers(modifiers)), subject.places(channels, samples)
    variances = {name: mc_variances(subject, name) for name in dict(places)}
    changed, kept = list[str](), list[str]()

    def smoothed(channel: str, sample: Json) -> Json:
        chosen = {n: m for n, m in of_type(sample, "histosys").items() if n in names}
        if not chosen or (channel, sample["name"]) not in places:
            return sample
        nominal, variance = subject.nominal(channel, sample["name"]), variances[channel]
        before = np.array([templates_of(each) for each in chosen.values()])
        after = before.copy()
        for low, high in pairwise([0, *subject.presentation.channel(channel).breaks, len(nominal)]):
            part = slice(low, high)
            after[..., part] = smoothed_templates(
                before[..., part], nominal[part], variance[sample["name"]][part], bandwidth
            )
        new = {}
        for (name, modifier), old, templates in zip(chosen.items(), before, after, strict=True):
            if np.allclose(templates, old, rtol=_ROUNDING, atol=0):
                kept.append(name)
            else:
                changed.append(name)
                new[id(modifier)] = with_templates(modifier, templates)
        return sample | {"modifiers": [new.get(id(m), m) for m in sample["modifiers"]]}

    document = with_samples(subject.document, smoothed)
    if not changed + kept:
        raise WorkspaceError(
            f"None of the chosen samples of {subject.origin} has a histosys of the chosen names, "
            "and only a histosys can be smoothed. `histlike inspect` lists the types."
        )
    return Edit(document, list(_notes(changed, kept)))


def _notes(changed: list[str], kept: list[str]) -> Iterator[str]:
    if changed:
        names = listing(sorted(set(changed)))
        yield f"Smoothed {counted(len(changed), 'variation')} of {names}. Each keeps its totals."
    if kept:
        yield (
            f"Left {counted(len(kept), 'variation')} of {listing(sorted(set(kept)))} unchanged, "
            f"for being smooth already, having fewer than {_MIN_BINS} filled bins, or having "
            "structure that the MC errors do not explain."
        )


def smoothed_templates(
    templates: Floats, nominal: Floats, variance: Floats, bandwidth: float | None
) -> Floats:
    """Smooth the templates of one sample, whose axes are the systematic, its side and the bin."""
    filled = nominal > _EMPTY * min(1, np.abs(nominal).sum())
    if filled.sum() < _MIN_BINS:
        return templates
    yields, has_errors = np.where(filled, nominal, 1), filled & (variance > 0)
    # A bin without an MC error is taken to have events of the sample's mean weight.
    mean_weight = variance[has_errors].sum() / nominal[has_errors].sum() if has_errors.any() else 1
    variance = np.where(has_errors, variance, mean_weight * yields)
    # The variation is at worst an independent sample, which doubles the variance of the ratio.
    weights = filled * yields**2 / (2 * variance)
    ratios = filled * (templates / yields - 1)

    def with_totals(fit: Floats) -> Floats:
        missing = (ratios - fit)[..., filled] @ nominal[filled] / nominal[filled].sum()
        shifted: Floats = fit + missing[..., None]
        return shifted

    if bandwidth is not None:
        fit = with_totals(local_fits(ratios, weights, bandwidth)[0])
        return _as_yields(fit, templates, nominal, filled)
    limit = _max_chi2(ratios, weights, filled) if has_errors.any() else np.inf
    best, least = templates.copy(), np.full(len(ratios), np.inf)
    for fit, left_out in _candidates(ratios, weights):
        fit, score = with_totals(fit), ((ratios - left_out) ** 2 @ weights).sum(axis=1)
        better = (score < least) & (((ratios - fit) ** 2 @ weights).max(axis=1) <= limit)
        best[better] = _as_yields(fit[better], templates[better], nominal, filled)
        least[better] = score[better]
    return best


def _as_yields(ratios: Floats, before: Floats, nominal: Floats, filled: Mask) -> Floats:
    """Return templates that have these relative shifts, but are not negative where filled."""
    smooth = filled * nominal * (1 + ratios)
    totals, positive = smooth.sum(axis=-1, keepdims=True), np.maximum(smooth, 0)
    scale = totals / np.where(totals > 0, positive.sum(axis=-1, keepdims=True), 1)
    return np.where(filled, np.where(totals > 0, positive * scale, smooth), before)


def _candidates(ratios: Floats, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield fits as `local_fits` returns them: a constant, a line, then ever more local ones."""
    yield _weighted_means(ratios, weights)
    yield local_fits(ratios, weights, math.inf)
    steps = math.floor(math.log(len(weights) / _MIN_BANDWIDTH, _BANDWIDTH_STEP))
    for step in range(steps, -1, -1):
        yield local_fits(ratios, weights, _MIN_BANDWIDTH * _BANDWIDTH_STEP**step)


def _weighted_means(ratios: Floats, weights: Floats) -> tuple[Floats, Floats]:
    total = (ratios @ weights)[..., None]
    others = np.maximum(weights.sum() - weights, np.finfo(float).eps * weights.sum())
    return total / weights.sum() + np.zeros_like(ratios), (total - ratios * weights) / others


def local_fits(ratios: Floats, weights: Floats, bandwidth: float) -> tuple[Floats, Floats]:
    """Return the weighted line through each bin's neighbourhood, at that bin: with and without it.

    >>> local_fits(np.array([0.0, 1.0, 5.0, 3.0]), np.array([1.0, 1, 0, 1]), 3)[0].round(9)
    array([0., 1., 2., 3.])
    """
    reach = math.ceil(min(bandwidth, len(weights))) - 1
    offsets = np.arange(-reach, reach + 1.0)
    tricube = np.where(offsets == 0, 0, (1 - np.abs(offsets / bandwidth) ** 3) ** 3)

    kernels = tricube * offsets ** np.arange(3)[:, None]
    s0, s1, s2 = (np.convolve(weights, each[::-1])[reach:][: len(weights)] for each in kernels)
    # The FFT's rounding errors scale with the largest weights, and would swamp far smaller ones.
    is_even = (s0 * s2 - s1**2 > _LEAST_WEIGHT_FOR_FFT * s0.max() * s2)[weights > 0].all()
    sums = _sums_by_fft if reach > _LEAST_REACH_FOR_FFT and is_even else _sums
    t0, t1 = sums(ratios * weights, kernels[:2])

    def intercept(s0: Floats, t0: Floats, alone: Floats) -> Floats:
        determinant = s0 * s2 - s1**2
        is_line = determinant > _ROUNDING * s0 * s2  # Otherwise only one bin is within reach.
        mean = np.where(s0 > 0, t0 / np.where(s0 > 0, s0, 1), alone)
        return np.where(is_line, (s2 * t0 - s1 * t1) / np.where(is_line, determinant, 1), mean)

    far = _weighted_means(ratios, weights)[1]
    return intercept(s0 + weights, t0 + weights * ratios, far), intercept(s0, t0, far)


def _sums(values: Floats, kernels: Floats) -> list[Floats]:
    """Return for each kernel the sum of its products with the values around each bin."""
    width, n = kernels.shape[1], values.shape[-1]
    padded = np.zeros((*values.shape[:-1], n + width - 1))
    padded[..., width // 2 : width // 2 + n] = values
    windows = sliding_window_view(padded, width, axis=-1)
    return [np.einsum("...j,j->...", windows, each) for each in kernels]


def _sums_by_fft(values: Floats, kernels: Floats) -> list[Floats]:
    """Do as `_sums`, in a time that does not grow with the kernels' width."""
    reach, n = kernels.shape[1] // 2, values.shape[-1]
    step = 2 ** max((n + reach).bit_length() - 3, 0)
    size = step * math.ceil((n + reach) / step)  # It has small prime factors.
    spectrum = np.fft.rfft(values, size)
    products = (spectrum * np.fft.rfft(each[::-1], size) for each in kernels)
    return [np.fft.irfft(each, size)[..., reach : reach + n] for each in products]


def _max_chi2(ratios: Floats, weights: Floats, filled: Mask) -> Floats:
    """Return the largest change of each variation that its errors explain.

    One that zigzags may come from a smaller MC sample, so its own scatter counts if that is larger.
    """
    ratios, variances, n = ratios[..., filled], 1 / weights[filled], filled.sum()
    steps = np.abs(np.diff(ratios)) / np.sqrt(variances[1:] + variances[:-1])
    scatter = np.median(steps, axis=-1).max(axis=1) / _MEDIAN_OF_NORMAL
    is_noise = zigzags(ratios[:, 0]) | zigzags(ratios[:, 1]) | zigzags(ratios[:, 0] - ratios[:, 1])
    limit: Floats = np.maximum(scatter * is_noise, 1) ** 2 * (n + _MAX_SIGMAS * np.sqrt(2 * n))
    return limit


def zigzags(ratios: Floats) -> Mask:
    """Tell for each row of relative shifts whether it turns back from bin to bin as noise does."""
    steps = np.diff(ratios)
    steps[np.abs(steps) < _ROUNDING] = 0
    turns = steps[:, 1:] * steps[:, :-1]
    # In white noise two steps in three turn back, and successive ones have a correlation of −½.
    often = (turns < 0).sum(axis=1) >= max(3, turns.shape[1] / 2)
    found: Mask = often & (turns.sum(axis=1) < -0.3 * np.sum(steps**2, axis=1))
    return found
