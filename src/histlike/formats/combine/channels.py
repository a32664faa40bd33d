"""From the columns of a card to the channels, samples and observations of a workspace."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from histlike._util.values import Json
from histlike.formats.combine.card import DATA, FROM_HISTOGRAM, CardChannel, Column, Entry, Row
from histlike.formats.combine.faults import CardError, Findings
from histlike.formats.combine.mc_statistics import Simulated, add_mc_statistics
from histlike.formats.combine.morphing import (
    FLOOR,
    Morphing,
    check_sums,
    check_total,
    in_events,
    normalised,
)
from histlike.formats.combine.parameters import Parameters, significant
from histlike.formats.combine.root_files import Histogram
from histlike.formats.combine.rows import GAMMA, LINEAR
from histlike.formats.combine.signals import REMOVED, UNSCALED
from histlike.formats.combine.templates import (
    Effect,
    Shelf,
    Templates,
    check_rate,
    check_sizes,
    read_data,
    read_nominal,
    read_templates,
)

LOG_SMOOTH_WITHIN = 0.5  # Beyond |θ| = ½ an lnN is a pure power.
_SYMMETRIC = 1e-5  # A pair whose product is this near to 1 is one factor.
_GAMMA_TOLERANCE = 0.05


class ReadColumn(NamedTuple):
    """A column that has a yield, with its histograms and the rows that act on it."""

    process: str
    is_signal: bool
    rate: float
    factors: Sequence[str]  # of the signal model, and its rateParams
    norms: Sequence[Effect]  # the rows that only scale it
    templates: Templates | None  # None in a counting channel


class ReadChannel(NamedTuple):
    name: str
    source: CardChannel
    columns: list[ReadColumn]
    data: Histogram | None
    binning: Histogram | None  # any of its histograms, for the edges and the axis title

    @property
    def n_bins(self) -> int:
        return len(self.binning.contents) if self.binning else 1


def read_channel(
    name: str,
    source: CardChannel,
    effects: Mapping[tuple[str, str], Sequence[Effect]],
    scales: Mapping[tuple[str, str], str],
    shelf: Shelf,
) -> ReadChannel:
    """Read and check the histograms of a channel. A column with a fault is left out."""
    findings, before = shelf.findings, len(shelf.findings.faults)
    data = read_data(name, source, shelf)
    histograms, columns = {DATA: data} if data else {}, []
    for process, column in source.columns.items():
        key, label = (name, process), f"{process!r} in {name!r}"
        acting, scale = effects.get(key, ()), scales.get(key, UNSCALED)
        if scale == REMOVED or not (column.rate or any(row.type == "gmN" for row, _ in acting)):
            continue
        rate, templates = column.rate, None
        if column.shapes:
            nominal = None
            with findings.at(column.shapes.place):
                nominal = histograms[process] = read_nominal(label, column.shapes, shelf)
            if not (
                nominal and (read := _read_column(label, source, column, nominal, acting, shelf))
            ):
                continue
            rate, templates = read
        elif not source.is_sound:
            continue
        shaping = {id(row) for row, _ in templates.effects} if templates else ()
        norms = list(_norms(label, rate, [e for e in acting if id(e[0]) not in shaping], findings))
        factors = [*[scale] * (scale != UNSCALED), *column.factors]
        columns.append(ReadColumn(process, column.is_signal, rate, factors, norms, templates))
    with findings.at(source.data.place if source.data else source.rate_place):
        check_sizes(name, {process: len(each.contents) for process, each in histograms.items()})
    if source.is_sound and len(findings.faults) == before:
        with findings.at(source.rate_place):
            _check_yield(name, columns, findings)
    by_title = sorted(histograms.values(), key=lambda each: not each.title)
    return ReadChannel(name, source, columns, data, next(iter(by_title), None))


def _read_column(
    label: str,
    source: CardChannel,
    column: Column,
    nominal: Histogram,
    effects: Sequence[Effect],
    shelf: Shelf,
) -> tuple[float, Templates] | None:
    """Return a column's rate and histograms. None means a fault, or an empty histogram."""
    assert column.shapes is not None
    findings, total, rate = shelf.findings, float(nominal.contents.sum()), column.rate
    if column.rate == FROM_HISTOGRAM and not nominal.contents.any():
        findings.warn("empty-column", "The histogram of {} is empty, so it is left out.", label)
        return None
    before, mode = len(findings.faults), source.mc_statistics and source.mc_statistics.mode
    with findings.at(source.rate_place):
        rate = check_rate(label, column, total)
    templates = read_templates(label, column.shapes, nominal, effects, shelf)
    with findings.at(column.shapes.place):
        check_total(label, templates, mode)
        if rate < 0 and templates.effects and mode is None:
            raise CardError(f"{label} has a negative rate and shape rows. Give a positive rate.")
    check_sums(label, templates, mode, findings)
    return (rate, templates) if len(findings.faults) == before else None


def _norms(
    label: str, rate: float, effects: Sequence[Effect], findings: Findings
) -> Iterator[Effect]:
    """Yield the rows that scale a column, of those that have no histograms for it."""
    counts = [(row, entry) for row, entry in effects if row.type == "gmN"]
    for row, entry in counts:
        expected = row.arguments[0] * entry.value
        if row is not counts[0][0]:
            findings.fault(row.place, f"{label} has a second gmN, {row.name!r}. Keep one.")
        elif abs(expected - rate) > max(_GAMMA_TOLERANCE * max(rate, 1), entry.value):
            findings.fault(
                row.place,
                f"the gmN {row.name!r} gives {label} {row.arguments[0]:g} × {entry.value:g} = "
                f"{expected:g} events, but its rate is {rate:g}. Make the two agree.",
            )
    for row, entry in effects:
        if not row.is_shape or (row.type.endswith("?") and entry.pair != (1, 1)):
            yield row, entry
        else:
            template = "The shape rows {} do nothing to columns without their histograms."
            findings.warn("idle-line", template, row.name)


def _check_yield(name: str, columns: Sequence[ReadColumn], findings: Findings) -> None:
    if not columns:
        raise CardError(
            f"no process has a yield in the channel {name!r}. Give one a rate, or remove the "
            "channel."
        )
    if unset := [each.process for each in columns if not each.templates and each.rate == -1]:
        if sum(each.rate for each in columns) <= 0:
            raise CardError(
                f"the rate of {unset[0]!r} in {name!r} is -1, but no 'shapes' line gives it a "
                "histogram to sum. Add that line, or give the rate."
            )
        template = "The rate of {} is -1 in a counting channel, which means minus one event."
        findings.warn("negative-rate", template, unset[0])


def write_channel(
    channel: ReadChannel, is_short: bool, parameters: Parameters, findings: Findings
) -> tuple[Json, list[Json]]:
    """Return a channel of the workspace, and the settings of its MC statistics."""
    settings = channel.source.mc_statistics if channel.binning else None
    samples, simulated = [], []
    for column in channel.columns:
        gamma = next(((row, entry) for row, entry in column.norms if row.type == "gmN"), None)
        rate = gamma[1].value if gamma else column.rate
        rate = rate if column.factors or column.norms else significant(rate)
        if column.templates is None:
            morphing = Morphing(np.array([rate]), {}, [], [], np.array([rate]))
        elif settings is None:
            morphing = normalised(column.templates, rate, is_short)
        else:
            rate = 1 / max(gamma[0].arguments[0], 1) if gamma else 1.0
            morphing = in_events(column.templates, rate, settings.mode)
        modifiers, factor = _modifiers(column, morphing, parameters)
        sample = {"name": column.process, "data": morphing.data.tolist(), **morphing.keys}
        samples.append(sample := sample | {"modifiers": modifiers})
        if settings and column.templates:
            errors = rate * column.templates.errors
            simulated.append(Simulated(sample, column.is_signal, factor, morphing.start, errors))
    if settings is None:
        return {"name": channel.name, "samples": samples}, []
    more = list(add_mc_statistics(channel.name, settings, simulated, findings))
    return {"name": channel.name, "rate_floor": FLOOR, "samples": samples}, more


def _modifiers(
    column: ReadColumn, morphing: Morphing, parameters: Parameters
) -> tuple[list[Json], float]:
    """Return a column's modifiers, and the product of its factors at the starting values."""
    factors, kappas = list(column.factors), dict[str, tuple[float, float]]()

    def multiply(name: str, down: float, up: float) -> None:
        """Two factors of one parameter are one, because ln K is linear in both ln κ."""
        before = kappas.get(name, (1.0, 1.0))
        kappas[name] = before[0] * down, before[1] * up

    for row, entry in column.norms:
        if row.type in GAMMA:
            factors.append(row.name)
        elif row.type in LINEAR:
            factors.append(parameters.linear_factor(row.name, entry.value))
        else:
            multiply(row.name, *_log_normal(entry))
    shaping: Sequence[tuple[Row, Entry]] = column.templates.effects if column.templates else ()
    for (row, _), pair in zip(shaping, morphing.kappas, strict=True):
        if pair:
            multiply(row.name, *pair)
    normsys = (
        (name, {"hi": up, "lo": down, "log_smooth_within": LOG_SMOOTH_WITHIN})
        for name, (down, up) in kappas.items()
    )
    histosys = zip((row.name for row, _ in shaping), morphing.histosys, strict=True)
    modifiers: list[Json] = []
    for kind, found in (
        ("normfactor", [(name, None) for name in factors]),
        ("normsys", normsys),
        ("histosys", histosys),
    ):
        taken: set[str] = set()
        for name, data in found:
            name = parameters.modifier_name(name, "systematic" if data else "factor", taken)
            taken.add(name)
            modifiers.append({"name": name, "type": kind, "data": data})
    return modifiers, math.prod(parameters.starts[name] for name in factors)


def idle_modifiers(parameters: Parameters, findings: Findings) -> Iterator[Json]:
    """Yield a normsys without effect for each Gaussian parameter on which no yield depends.

    Its constraint is part of Combine's likelihood all the same.
    """
    used = parameters.used
    for name, variable in parameters.variables.items():
        if variable.gaussian and name not in used:
            findings.warn("idle-parameters", "No yield depends on {}.", name)
            data = {"hi": 1.0, "lo": 1.0, "log_smooth_within": LOG_SMOOTH_WITHIN}
            name = parameters.modifier_name(name, "systematic")
            yield {"name": name, "type": "normsys", "data": data}


def _log_normal(entry: Entry) -> tuple[float, float]:
    down, up = entry.pair
    return (1 / up if abs(down * up - 1) < _SYMMETRIC else down), up


def write_observation(channel: ReadChannel, findings: Findings) -> Json:
    """Return a channel's observation. One that the card lacks is blinded, and has zeros."""
    observed = channel.source.observed
    if channel.data:
        return {"name": channel.name, "data": channel.data.contents.tolist()}
    if observed is not None and observed != FROM_HISTOGRAM:
        return {"name": channel.name, "data": [observed]}
    template = "The card has no data for {}, so zeros stand in for them, and are blinded."
    findings.warn("no-data", template, channel.name)
    return {"name": channel.name, "data": [0.0] * channel.n_bins, "blind": True}
