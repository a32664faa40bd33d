"""Validating the keys and modifiers of a sample that come from CMS datacards."""

from collections.abc import Iterator, Mapping

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.values import Json, counted, is_finite, length, member
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.structure import BinModifiers
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.schema import TEMPLATE_KEYS

_MAX_LOG_FLOOR = 1e-8  # Newton's method does not know of the kink that a higher one would leave.


def bin_faults(
    sample: Json, modifiers: Mapping[str, Mapping[str, int]], n_bins: int
) -> Iterator[Fault]:
    """Yield a fault for each modifier that acts on a bin which the channel does not have."""
    for kind in ONE_BIN_TYPES:
        for index in modifiers.get(kind, {}).values():
            number = member(sample["modifiers"][index].get("data"), "bin")
            if is_finite(number) and number >= n_bins > 0:
                message = (
                    f"acts on bin {number:g}, but the channel has {counted(n_bins, 'bin')}. "
                    "Count the bins from 0."
                )
                yield Fault(("modifiers", index, "data", "bin"), message)


def template_faults(sample: Json) -> Iterator[Fault]:
    """Yield the faults of a sample's "floor", "keep_total" and "log_shifts"."""
    if type(sample) is not dict:
        return
    for key in TEMPLATE_KEYS if "shape" in sample else ():
        if sample.get(key, False) is not False:
            yield Fault(
                (key,), f"has both a 'shape' and {key!r}, which is for templates. Remove it."
            )
    floor = member(sample, "floor")
    if sample.get("log_shifts") is True and is_finite(floor) and floor > _MAX_LOG_FLOOR:
        message = (
            f"has the floor {floor:g}, but with 'log_shifts' no yield turns negative, and a floor "
            f"only lifts the empty bins. Give one of at most {_MAX_LOG_FLOOR:g}, or none."
        )
        yield Fault(("floor",), message)
    if sample.get("keep_total") is not True:
        return
    if "floor" not in sample and sample.get("log_shifts") is not True:
        message = (
            "keeps its total, but its shifted yields could add up to 0. "
            "Give it a 'floor', such as 1e-9, or 'log_shifts'."
        )
        yield Fault(("keep_total",), message)
    yields = member(sample, "data")
    if length(yields) and all(map(is_finite, yields)) and not (total := sum(yields)) > 0:
        message = (
            f"keeps its total, but its yields add up to {total:g}. "
            "Give yields with a positive sum, or remove 'keep_total'."
        )
        yield Fault(("keep_total",), message)


def bin_modifiers(names: Mapping[str, int], data: list[Json], size: str) -> BinModifiers:
    """Return the record of valid modifiers of one type. `size` is the key of their numbers."""
    bins = np.array([row["bin"] for row in data], dtype=np.intp)
    sizes = np.array([row[size] for row in data], dtype=np.float64)
    return BinModifiers(tuple(names), read_only(bins), read_only(sizes))
