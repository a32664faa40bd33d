"""One sample: its checks, and its typed record."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.values import Json, JsonPath, counted, length, member, named
from histlike.workspace.modifiers import TYPES
from histlike.workspace.structure import Factor, FactorType, Sample, Variations
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.schema import schema_faults

Positions = dict[str, int]  # modifier name → index in the sample's list, sorted by name

_NO_NORMSYS = Variations((), read_only(np.empty(0)), read_only(np.empty(0)))


@dataclass(frozen=True, slots=True, eq=False)
class CheckedSample:
    """All that is learnt from one sample, kept so that a patch need not look at it again."""

    source: Json
    n_bins: int
    modifiers: dict[str, Positions]  # by type
    faults: list[Fault]  # placed relative to the sample
    record: Sample | None  # None if there are faults
    vanishing: tuple[str, ...] = ()  # the normsys that have a factor of 0


def check_sample(source: Json, n_bins: int) -> CheckedSample:
    """Check a sample of a channel that has `n_bins` bins, and build its record if it is sound."""
    faults = schema_faults(source, "sample")
    modifiers = _index_modifiers(source, faults)
    _check_lengths(source, modifiers, n_bins, faults)
    if faults:
        return CheckedSample(source, n_bins, modifiers, faults, None)
    record = _record(source, modifiers, n_bins)
    return CheckedSample(source, n_bins, modifiers, faults, record, _vanishing(record.normsys))


def floats(values: Json) -> Floats:
    return read_only(np.array(values, dtype=np.float64))


def _index_modifiers(source: Json, faults: list[Fault]) -> dict[str, Positions]:
    by_type: dict[str, Positions] = {}
    for index, name, modifier in named(source, "modifiers"):
        kind = modifier.get("type")
        if type(kind) is not str:
            continue
        indices = by_type.get(kind) or by_type.setdefault(kind, {})
        if indices.setdefault(name, index) != index:
            complaint = (
                f"repeats modifier number {indices[name]} of that sample. "
                "Merge the two, or rename one if they are independent."
            )
            faults.append(Fault(("modifiers", index), complaint))
    return {
        kind: {name: indices[name] for name in sorted(indices)}
        for kind, indices in by_type.items()
        if kind in TYPES
    }


def _check_lengths(
    source: Json, modifiers: dict[str, Positions], n_bins: int, faults: list[Fault]
) -> None:
    def check(values: Json, place: JsonPath, noun: str) -> None:
        if length(values) not in (0, n_bins):
            complaint = (
                f"has {counted(len(values), 'value')} in {place[-1]}, but the channel has "
                f"{counted(n_bins, 'bin')}. Give one {noun} per bin."
            )
            faults.append(Fault(place, complaint))

    if not n_bins:
        return
    check(member(source, "data"), ("data",), "yield")
    for index in modifiers.get("histosys", {}).values():
        data = source["modifiers"][index].get("data")
        for key in ("hi_data", "lo_data"):
            values = data.get(key) if type(data) is dict else None
            if type(values) is list and len(values) != n_bins:
                check(values, ("modifiers", index, "data", key), "absolute yield")
    for kind, indices in modifiers.items():
        if TYPES[kind].strength:
            for index in indices.values():
                data = source["modifiers"][index].get("data")
                check(data, ("modifiers", index, "data"), "absolute uncertainty")


def _record(source: Json, modifiers: dict[str, Positions], n_bins: int) -> Sample:
    entries = source["modifiers"]
    normsys, histosys, factors = _NO_NORMSYS, None, []
    for kind, indices in modifiers.items():
        data = [entries[index]["data"] for index in indices.values()]
        if kind == "normsys":
            normsys = _variations(indices, data, "hi", "lo")
        elif kind == "histosys":
            histosys = _variations(indices, data, "hi_data", "lo_data")
        else:
            factors += [
                Factor(name, cast(FactorType, kind), None if values is None else floats(values))
                for name, values in zip(indices, data, strict=True)
            ]
    if histosys is None:
        no_rows = read_only(np.empty((0, n_bins)))
        histosys = Variations((), no_rows, no_rows)
    factors.sort(key=lambda factor: factor.name)
    return Sample(source["name"], floats(source["data"]), normsys, histosys, tuple(factors))


def _variations(indices: Positions, data: list[Json], hi: str, lo: str) -> Variations:
    return Variations(
        tuple(indices), floats([row[hi] for row in data]), floats([row[lo] for row in data])
    )


def _vanishing(normsys: Variations) -> tuple[str, ...]:
    if np.count_nonzero(normsys.hi) == np.count_nonzero(normsys.lo) == len(normsys.names):
        return ()
    return tuple(
        normsys.names[row] for row in np.flatnonzero(np.minimum(normsys.hi, normsys.lo) == 0)
    )
