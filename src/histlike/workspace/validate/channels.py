"""Validating channels, their samples and their observations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import listing
from histlike._util.values import Json, JsonPath, counted, is_finite, length, member, named
from histlike.workspace.events import check_events, is_unbinned
from histlike.workspace.marks import blinded_bins, range_faults
from histlike.workspace.modifiers import TYPES
from histlike.workspace.shapes import Events, Observable, choice_name, shape_of
from histlike.workspace.structure import (
    NO_BIN_MODIFIERS,
    Channel,
    Factor,
    FactorType,
    Sample,
    Variations,
)
from histlike.workspace.validate.datacard_forms import bin_faults, bin_modifiers, template_faults
from histlike.workspace.validate.faults import (
    LARGEST,
    MAX_FAULTS,
    TOO_LARGE,
    Fault,
    indices_by_name,
    within,
)
from histlike.workspace.validate.schema import OWN_INTERPOLATION, schema_faults
from histlike.workspace.validate.shapes import (
    check_observable,
    observation_faults,
    sample_faults,
    shape_faults,
)
from histlike.workspace.validate.terms import term_faults, terms_record

Positions = dict[str, int]  # modifier name → index in the sample's list, sorted by name

_NO_NORMSYS = Variations((), read_only(np.empty(0)), read_only(np.empty(0)))
_ROUNDING = 1e-9  # of a correlation


@dataclass(frozen=True, slots=True, eq=False)
class CheckedSample:
    """The result of validating one sample. It is cached, so a patch checks only what it changes."""

    source: Json
    n_bins: int
    modifiers: dict[str, Positions]  # by type
    faults: list[Fault]  # placed relative to the sample
    record: Sample | None  # None if there are faults
    vanishing: tuple[str, ...] = ()  # the normsys that have a factor of 0
    is_plain: bool = False  # whether it is known to have only keys that pyhf knows


# Checked samples by the `id` of their JSON, which each keeps alive in its `source`.
SampleCache = Mapping[int, CheckedSample]


def check_sample(source: Json, n_bins: int) -> CheckedSample:
    """Check a sample of a channel that has `n_bins` bins, and build its record if it is sound."""
    faults = schema_faults(source, "sample")
    modifiers = _index_modifiers(source, faults)
    _check_lengths(source, modifiers, n_bins, faults)
    faults += bin_faults(source, modifiers, n_bins)
    faults += template_faults(source)
    faults += term_faults(source, n_bins)
    if _has_shape(source):
        faults += shape_faults(source)
    if faults:
        return CheckedSample(source, n_bins, modifiers, faults, None)
    record = _record(source, modifiers, n_bins)
    if _sum_of_squares(record) > LARGEST**2 and (faults := list(_huge_numbers(source))[:1]):
        return CheckedSample(source, n_bins, modifiers, faults, None)
    vanishing, is_plain = (
        _vanishing(record.normsys),
        len(source) == 3 and not record.has_datacard_forms,
    )
    return CheckedSample(source, n_bins, modifiers, faults, record, vanishing, is_plain)


def _sum_of_squares(sample: Sample) -> float:
    """Return a bound on the square of each of a sample's numbers, quicker than their maximum."""
    arrays = [sample.nominal, *(f.uncertainties for f in sample.factors)]
    for each in sample.normsys, sample.histosys:
        arrays += (each.hi, each.lo) if each.names else ()
    arrays += (each.sizes for each in (sample.additive, sample.counted) if each.names)
    return sum([float(np.vdot(each, each)) for each in arrays if each is not None])


def _huge_numbers(value: Json, path: JsonPath = ()) -> Iterator[Fault]:
    if type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _huge_numbers(item, (*path, key))
    elif is_finite(value) and abs(value) > LARGEST:
        yield Fault(path, f"has {value:g}, {TOO_LARGE}. Give numbers up to {LARGEST:g}.")


def plain_samples(cache: SampleCache) -> set[int]:
    """Return the `id` of each sample that need not be searched for keys that pyhf does not know."""
    return {key for key, sample in cache.items() if sample.is_plain}


def _has_shape(source: Json) -> bool:
    return type(source) is dict and "shape" in source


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
            message = (
                f"repeats modifier number {indices[name]} of that sample. "
                "Merge the two, or rename one if they are independent."
            )
            faults.append(Fault(("modifiers", index), message))
    return {
        kind: {name: indices[name] for name in sorted(indices)}
        for kind, indices in by_type.items()
        if kind in TYPES
    }


def _check_lengths(
    source: Json, modifiers: dict[str, Positions], n_bins: int, faults: list[Fault]
) -> None:
    def check(values: Json, path: JsonPath, noun: str) -> None:
        if length(values) not in (0, n_bins):
            message = (
                f"has {counted(len(values), 'value')} in {path[-1]}, but the channel has "
                f"{counted(n_bins, 'bin')}. Give one {noun} per bin."
            )
            faults.append(Fault(path, message))

    if not n_bins:
        return
    if not _has_shape(source):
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
    additive = counts = NO_BIN_MODIFIERS
    for kind, indices in modifiers.items():
        data = [entries[index]["data"] for index in indices.values()]
        if kind == "normsys":
            normsys = _variations(indices, data, "hi", "lo", OWN_INTERPOLATION[kind])
        elif kind == "histosys":
            histosys = _variations(indices, data, "hi_data", "lo_data", OWN_INTERPOLATION[kind])
        elif kind == "additive_staterror":
            additive = bin_modifiers(indices, data, "error")
        elif kind == "poisson_staterror":
            counts = bin_modifiers(indices, data, "count")
        else:
            factors += [
                Factor(name, cast(FactorType, kind), None if values is None else floats(values))
                for name, values in zip(indices, data, strict=True)
            ]
    if histosys is None:
        no_rows = read_only(np.empty((0, n_bins)))
        histosys = Variations((), no_rows, no_rows)
    factors.sort(key=lambda factor: factor.name)
    return Sample(
        source["name"],
        floats(source["data"]),
        normsys,
        histosys,
        tuple(factors),
        terms=terms_record(source),
        additive=additive,
        counted=counts,
        floor=float(source["floor"]) if "floor" in source else None,
        keep_total=source.get("keep_total", False),
        log_shifts=source.get("log_shifts", False),
    )


def _variations(indices: Positions, data: list[Json], hi: str, lo: str, width: str) -> Variations:
    any_width = sum(map(len, data)) > 2 * len(data)
    return Variations(
        tuple(indices),
        floats([row[hi] for row in data]),
        floats([row[lo] for row in data]),
        floats([row.get(width, np.nan) for row in data]) if any_width else None,
    )


def _vanishing(normsys: Variations) -> tuple[str, ...]:
    if np.count_nonzero(normsys.hi) == np.count_nonzero(normsys.lo) == len(normsys.names):
        return ()
    return tuple(
        normsys.names[row] for row in np.flatnonzero(np.minimum(normsys.hi, normsys.lo) == 0)
    )


@dataclass(frozen=True, slots=True, eq=False)
class CheckedChannel:
    name: str
    index: int  # in the document
    n_bins: int  # 0 if the channel is too damaged to tell
    samples: dict[int, CheckedSample]  # by index in the document, sorted by name
    observation: Json
    clip_samples: bool
    rate_floor: float | None
    observable: Observable | None
    events: Events | None

    def record(self) -> Channel:
        samples = tuple([sample.record for sample in self.samples.values() if sample.record])
        given = self.observation
        if self.observable:
            samples = tuple(
                _with_shape(each, self.name, self.observable) for each in self.samples.values()
            )
        counts = floats(self.events.totals if self.events else given["data"])
        blind = self.events.blinded_stretches if self.events else blinded_bins(given)
        if blind:
            counts = read_only(np.where(np.isin(range(self.n_bins), blind), np.nan, counts))
        return Channel(
            self.name,
            samples,
            counts,
            sigmas=floats(given["sigmas"]) if "sigmas" in given else None,
            covariance=floats(given["covariance"]) if "covariance" in given else None,
            blind=blind,
            validation=given.get("validation", False),
            clip_samples=self.clip_samples,
            rate_floor=self.rate_floor,
            observable=self.observable,
            events=self.events,
        )


def _with_shape(sample: CheckedSample, channel: str, observable: Observable) -> Sample:
    """Add any shape to a sample's record. Its yield is spread evenly until the starts are known."""
    record = cast(Sample, sample.record)
    if "shape" not in sample.source:
        return record
    total, shape = float(record.nominal[0]), shape_of(sample.source["shape"], observable.name)
    even = read_only(np.full(sample.n_bins, total / sample.n_bins))
    choice = choice_name(channel, record.name) if shape.type == "envelope" else None
    return replace(record, nominal=even, shape=shape, total=total, choice=choice)


def check_channels(
    document: Json, cache: SampleCache, faults: list[Fault], warnings: list[str]
) -> list[CheckedChannel]:
    """Return the channels sorted by name, and append to `faults` and `warnings`."""
    names = indices_by_name(document, "channels", (), "Rename one, or merge their samples.", faults)
    observations = indices_by_name(document, "observations", (), "Keep one per channel.", faults)
    unmatched = [name for name in observations if name not in names]
    no_observation = "has no observation. Add its counts to 'observations' under its name."
    if unmatched:
        warnings.append(f"Observations that match no channel are ignored: {listing(unmatched)}.")
        no_observation += f" These observations match no channel: {listing(unmatched)}."

    channels = []
    for index in range(length(member(document, "channels"))):
        name = member(document["channels"][index], "name")
        observation = observations.get(name) if type(name) is str else None
        if observation is None and type(name) is str:
            faults.append(Fault(("channels", index), no_observation))
        channels.append(_check_channel(document, index, observation, cache, faults))
    return sorted(channels, key=lambda channel: channel.name)


def _check_channel(
    document: Json, index: int, observation: int | None, cache: SampleCache, faults: list[Fault]
) -> CheckedChannel:
    source = document["channels"][index]
    path = ("channels", index)
    indices_by_name(source, "samples", path, "Rename one, or add the two together.", faults)
    sources = source["samples"] if length(member(source, "samples")) else []
    observed = {} if observation is None else document["observations"][observation]
    counts = observed.get("data")
    # The majority sets the number of bins, so that the odd list out is the one blamed.
    lengths = [*(length(member(s, "data")) for s in sources if not _has_shape(s)), length(counts)]
    n_bins = lengths[0] if len(set(lengths)) == 1 else max(filter(None, lengths), key=lengths.count)
    observable, events = _check_observable(document, index, observation, faults)
    if observable:
        n_bins = len(observable.edges) - 1 if observable.binned or events else 0
    if observation is not None and not events and n_bins and length(counts) not in (0, n_bins):
        owner = (
            "the observable of that channel has"
            if observable
            else "the samples of that channel have"
        )
        message = (
            f"has {counted(length(counts), 'count')}, but {owner} "
            f"{counted(n_bins, 'bin')}. Give one count per bin."
        )
        faults.append(Fault(("observations", observation, "data"), message))
    if observation is not None and len(observed) > 2 and not is_unbinned(observed):
        own = [*range_faults(observed, n_bins), *uncertainty_faults(observed, n_bins)]
        faults += within(("observations", observation), own)

    samples = {}
    names = [_name(each) for each in sources]
    for position in sorted(range(len(sources)), key=names.__getitem__):
        if len(faults) > MAX_FAULTS:
            break
        sample = cache.get(id(sources[position]))
        if sample is None or sample.n_bins != n_bins:
            sample = check_sample(sources[position], n_bins)
        if sample.faults:
            faults += within((*path, "samples", position), sample.faults)
        samples[position] = sample
    clip_samples = member(source, "clip_samples") is True
    floor = member(source, "rate_floor")
    if floor is not None and observed.keys() & ("sigmas", "covariance"):
        message = "is Gaussian, and so its rates may be negative. Remove 'rate_floor'."
        faults.append(Fault((*path, "rate_floor"), message))
    return CheckedChannel(
        _name(source), index, n_bins, samples, observed, clip_samples, floor, observable, events
    )


def _check_observable(
    document: Json, index: int, observation: int | None, faults: list[Fault]
) -> tuple[Observable | None, Events | None]:
    """Check what concerns the observable of a channel, or the lack of one."""
    source, own, events = document["channels"][index], list[Fault](), None
    observable = check_observable(source, own)
    faults += within(("channels", index), [*own, *sample_faults(source, observable)])
    if observation is not None:
        observed = document["observations"][observation]
        own = list(observation_faults(observed, source))
        if observable and not observable.binned and is_unbinned(observed):
            events = check_events(observed, observable, own)
            observable = replace(observable, edges=events.edges)
        faults += within(("observations", observation), own)
    return observable, events


def _name(entry: Json) -> str:
    name = member(entry, "name")
    return name if type(name) is str else ""


def uncertainty_faults(observation: Json, n_bins: int) -> Iterator[Fault]:
    """Yield the faults of a Gaussian channel's `sigmas` or `covariance` that the schema misses."""
    if "sigmas" in observation and "covariance" in observation:
        yield Fault((), "has both 'sigmas' and 'covariance'. Add the squares to the diagonal.")
    lists = {(key,): observation.get(key) for key in ("sigmas", "covariance")}
    rows = observation["covariance"] if length(observation.get("covariance")) == n_bins > 0 else []
    lists |= {("covariance", index): row for index, row in enumerate(rows)}  # type: ignore[misc]
    for path, values in lists.items():
        if length(values) not in (0, n_bins):
            yield Fault(
                path,
                f"has a list of {len(values)} in {path[0]!r}, but the channel has "
                f"{counted(n_bins, 'bin')}. Give one entry per bin.",
            )
            return
    if rows and all(length(row) == n_bins and all(map(is_finite, row)) for row in rows):
        yield from _matrix_faults(rows)
        yield from _blinding_faults(rows, blinded_bins(observation))


def _blinding_faults(rows: list[list[float]], blinded: Sequence[int]) -> Iterator[Fault]:
    """Yield a fault if the covariance correlates a blinded bin with one that is not blinded."""
    visible = sorted(set(range(len(rows))).difference(blinded))
    pairs = ((i, j) for i in blinded if i < len(rows) for j in visible if rows[i][j] or rows[j][i])
    if pair := next(pairs, None):
        yield Fault(
            ("blind",),
            f"blinds bin {pair[0]} but not bin {pair[1]}, which its covariance correlates with "
            "it, so the fit would depend on blinded data. Blind both, or the whole channel.",
        )


def _matrix_faults(rows: list[list[float]]) -> Iterator[Fault]:
    matrix = np.array(rows, dtype=np.float64)
    for i in np.flatnonzero(matrix.diagonal() <= 0).tolist():
        message = f"has {rows[i][i]:g} as the variance of bin {i}. Give a positive one."
        yield Fault(("covariance", i, i), message)
        return
    sigmas = np.sqrt(matrix.diagonal())
    with np.errstate(all="ignore"):
        correlation = np.clip(matrix / sigmas / sigmas[:, None], -1e9, 1e9)
    for i, j in np.argwhere(np.abs(correlation - correlation.T) > _ROUNDING)[:1].tolist():
        yield Fault(
            ("covariance", i, j),
            f"has a covariance that is not symmetric: [{i}][{j}] is {rows[i][j]!r}, but "
            f"[{j}][{i}] is {rows[j][i]!r}. Give the whole matrix, with both the same.",
        )
        return
    if (least := np.linalg.eigvalsh(correlation)[0]) < 1e-12:
        yield Fault(
            ("covariance",),
            "has a covariance that is not positive definite: its correlation matrix has the "
            f"eigenvalue {least:.2g}. Give it with more digits or, if the bins are normalised "
            "to their sum, leave one bin out.",
        )
