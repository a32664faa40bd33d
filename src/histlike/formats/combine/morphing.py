"""Combine's rules for templates, as the yields, keys and histosys data of a sample."""

from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.formats.combine.faults import CardError, Findings
from histlike.formats.combine.histograms import single
from histlike.formats.combine.parameters import DECIMALS
from histlike.formats.combine.templates import Templates

FLOOR = 1e-9
MIN_NORM_CHANGE = 1e-3  # A shape row that changes the sum by less has no normalisation factor.
_AS_THEY_ARE = 2  # the histogram mode that neither scales the templates nor has those factors


class Morphing(NamedTuple):
    data: Floats
    keys: Json  # those that the sample needs besides "data"
    histosys: list[Json]  # the data of a modifier for each shape row
    kappas: list[tuple[float, float] | None]  # each row's factor at −1σ and at +1σ, if it has one
    start: Floats  # the yields at the starting values


def check_sums(label: str, templates: Templates, mode: int | None, findings: Findings) -> bool:
    """Tell whether a column's templates can be used. `mode` is that of any autoMCStats."""
    before, effects = len(findings.faults), templates.effects
    kinds = {row.type.startswith("shapeN"): row for row, _ in reversed(effects)}
    if len(kinds) > 1:
        findings.fault(
            kinds[True].place,
            f"{label} has the shapeN row {kinds[True].name!r} and the shape row "
            f"{kinds[False].name!r}. Give all the shape rows of a column one type.",
        )
    for side, varied in (("Up", templates.up), ("Down", templates.down)):
        sums = np.minimum(varied.sum(axis=1), single(varied).sum(axis=1))
        for index in np.flatnonzero(sums <= 0).tolist() if mode != _AS_THEY_ARE else ():
            row, entry = effects[index]
            findings.fault(
                row.place,
                f"{entry.stem}{side} for {label} sums to {sums[index]:g}, and Combine needs a "
                "positive sum. Fill it, or put - in that column.",
            )
    return len(findings.faults) == before


def check_total(label: str, templates: Templates, mode: int | None) -> None:
    """Raise a `CardError` if a nominal histogram has to be normalised, and cannot be."""
    is_logarithmic = _is_logarithmic(templates)
    is_scaled = mode is None or is_logarithmic or (templates.effects and mode != _AS_THEY_ARE)
    total = min(templates.nominal.sum(), single(templates.nominal).sum())
    if is_scaled and total <= 0:
        raise CardError(
            f"the histogram of {label} sums to {total:g}, so it cannot be normalised. Give it a "
            "positive sum, or remove that column by a rate of 0."
        )


def normalised(templates: Templates, rate: float, is_short: bool) -> Morphing:
    """Return a column of a channel without autoMCStats, whose yields always add up to `rate`.

    `is_short` says that the card has a channel with more bins. Combine then crops the nominal
    template before it adds the shifts, too.
    """
    nominal, up, down = map(_unit, _in_single_precision(templates))
    cropped = np.maximum(nominal, FLOOR)
    if not templates.effects:
        return Morphing(data := rate * _unit(cropped), {}, [], [], data)
    base = cropped if is_short else nominal
    scale = rate / base.sum()
    keys = {"log_shifts": True} if _is_logarithmic(templates) else {"floor": float(scale * FLOOR)}
    histosys = _histosys(templates, nominal, (up, down), base, scale)
    start = rate * _unit(cropped)
    return Morphing(scale * base, keys | {"keep_total": True}, histosys, _kappas(templates), start)


def in_events(templates: Templates, scale: float, mode: int) -> Morphing:
    """Return a column of a channel with autoMCStats, which keeps its histogram's own sum."""
    nominal, up, down = _in_single_precision(templates)
    start = np.maximum(nominal, FLOOR)
    if not templates.effects:
        return Morphing(scale * start, {}, [], [], scale * start)
    kappas: list[tuple[float, float] | None] = [None] * len(up)
    keys: Json = {"floor": scale * FLOOR}
    if mode != _AS_THEY_ARE:
        kappas = _kappas(templates)
        up, down = (single(v * (nominal.sum() / v.sum(axis=1, keepdims=True))) for v in (up, down))
    if _is_logarithmic(templates):
        keys |= {"log_shifts": True, "keep_total": True}
        start = np.maximum(nominal.sum() * _unit(np.maximum(nominal, 0)), FLOOR)
    histosys = _histosys(templates, nominal, (up, down), nominal, scale)
    return Morphing(scale * nominal, keys, histosys, kappas, scale * start)


def _in_single_precision(templates: Templates) -> tuple[Floats, Floats, Floats]:
    return single(templates.nominal), single(templates.up), single(templates.down)


def _is_logarithmic(templates: Templates) -> bool:
    return any(row.type.startswith("shapeN") for row, _ in templates.effects[:1])


def _unit(values: Floats) -> Floats:
    """Return a histogram, or rows of them, with unit sum."""
    normal: Floats = values / values.sum(axis=-1, keepdims=True)
    return normal


def _scales(templates: Templates) -> Floats:
    return np.array([entry.value for _, entry in templates.effects])


def _histosys(
    templates: Templates, nominal: Floats, varied: tuple[Floats, Floats], base: Floats, unit: float
) -> list[Json]:
    """Return the templates at θ = ±1: `base`, shifted as `varied` are from `nominal`, in `unit`s.

    A row with the entry s is at x = sθ between its histograms. Its kink is rounded off within
    |x| < q, where q is the smallest of 1 and the column's entries.
    """
    scales, sides = _scales(templates), []
    for side in varied:
        if _is_logarithmic(templates):
            ratio = np.divide(side, nominal, np.ones_like(side), where=(side > 0) & (nominal > 0))
            with np.errstate(over="ignore", invalid="ignore"):
                sides.append(unit * base * ratio ** scales[:, None])
        else:
            sides.append(unit * (base + scales[:, None] * (side - nominal)))
    widths = min(1.0, scales.min()) / scales
    return [
        {"hi_data": hi, "lo_data": lo, "smooth_within": width}
        for hi, lo, width in zip(sides[0].tolist(), sides[1].tolist(), widths.tolist(), strict=True)
    ]


def _kappas(templates: Templates) -> list[tuple[float, float] | None]:
    sums = np.column_stack([templates.down.sum(axis=1), templates.up.sum(axis=1)])
    ratios = sums / templates.nominal.sum()
    matters = (np.abs(ratios - 1) >= MIN_NORM_CHANGE).any(axis=1)
    with np.errstate(over="ignore"):
        scaled = ratios ** _scales(templates)[:, None]
    return [
        (round(down, DECIMALS) or down, round(up, DECIMALS) or up) if has_factor else None
        for (down, up), has_factor in zip(scaled.tolist(), matters.tolist(), strict=True)
    ]
