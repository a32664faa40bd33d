"""autoMCStats: the parameters for the limited number of simulated events in each bin."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.formats.combine.card import McStatistics
from histlike.formats.combine.faults import Findings
from histlike.formats.combine.parameters import REACH

PREFIX = "prop_bin"
_MIN_YIELD_PER_ERROR = 0.999  # With less than one effective event, there is no Poisson count.


class Simulated(NamedTuple):
    """A sample of a channel with autoMCStats."""

    sample: Json  # which gains the modifiers
    is_signal: bool
    factor: float  # the product of its factors at the starting values
    yields: Floats  # at the starting values, without that factor
    errors: Floats


def add_mc_statistics(
    channel: str, settings: McStatistics, samples: Sequence[Simulated], findings: Findings
) -> Iterator[Json]:
    """Add the modifiers to a channel's samples, and yield the settings that they need.

    A bin with many effective events has one parameter for all its samples (Barlow and Beeston's
    "lite" method). Any other has one for each sample.
    """
    counted = [each for each in samples if settings.include_signal or not each.is_signal]
    if settings.threshold < 0 or not counted:
        return
    totals = np.sum([each.factor * each.yields for each in counted], axis=0)
    variances = np.sum([(each.factor * each.errors) ** 2 for each in counted], axis=0)
    is_known = np.isfinite([each.errors for each in samples]).all(axis=0)
    for index in np.flatnonzero(~is_known).tolist():
        template = "A bin error is not finite in {}, so that bin has no MC statistics."
        findings.warn("unknown-error", template, f"{channel}[{index}]")
    for index in np.flatnonzero(is_known & (variances > 0)).tolist():
        name = f"{PREFIX}{channel}_bin{index}"
        uncertain = [each for each in samples if each.errors[index] > 0]
        if _effective_count(totals[index], math.sqrt(variances[index])) > settings.threshold:
            # A second sample makes the width |factor|·error, as it is for any number of them.
            others = [each for each in samples if each is not uncertain[0]][:1]
            for each in uncertain if len(uncertain) > 1 else uncertain + others:
                _add(each, name, "additive_staterror", bin=index, error=float(each.errors[index]))
        else:
            for each in uncertain:
                yield from _add_own(each, f"{name}_{each.sample['name']}", index, settings)


def _add_own(simulated: Simulated, name: str, index: int, settings: McStatistics) -> Iterator[Json]:
    value, error = float(simulated.yields[index]), float(simulated.errors[index])
    count = _effective_count(value, error)
    if value >= _MIN_YIELD_PER_ERROR * error and count <= settings.threshold:
        _add(simulated, name, "poisson_staterror", bin=index, count=count)
        yield {"name": name, "bounds": [_poisson_range(count)]}
    else:
        _add(simulated, name, "additive_staterror", bin=index, error=error)


def _add(simulated: Simulated, name: str, kind: str, **data: float) -> None:
    simulated.sample["modifiers"].append({"name": name, "type": kind, "data": data})


def _effective_count(value: float, error: float) -> float:
    ratio = float(value) / error
    return float(np.floor(ratio * ratio + 0.5))


def _poisson_range(count: float) -> list[float]:
    """Return Garwood's interval for the mean of a count, out to the reach of the Gaussian ones."""
    from scipy.special import gammaincinv

    tail = math.erfc(REACH / math.sqrt(2)) / 2
    return [float(gammaincinv(count, tail)), float(gammaincinv(count + 1, 1 - tail))]
