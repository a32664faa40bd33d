"""Writing one measurement of a workspace as a datacard, with a ROOT file for its histograms."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike.formats.combine.card import DATA, MC_STATISTICS
from histlike.formats.combine.histfactory import Approximation, Changes
from histlike.formats.combine.layout import MINUS_ONE, Names, OutChannel, OutColumn, lay_out
from histlike.formats.combine.parameters import REACH, SHAPE_REACH
from histlike.formats.combine.signals import POI
from histlike.formats.hs3.tformula import to_tformula
from histlike.formats.root_writer import RootHistogram, root_file
from histlike.workspace.document import Workspace
from histlike.workspace.formula import inputs_of

_RULE = "-" * 80
_PATTERNS = "$CHANNEL/$PROCESS/nominal $CHANNEL/$PROCESS/$SYSTEMATIC"
_FAR = 1e6  # times the start, for the open end of a range that has one end
_SIDEBANDS = "Each of {} has its Poisson constraint as a channel, which is exact."
_OFF_CENTRE = "A card cannot fix the systematics {} away from their centres."
_WIDE = "A card confines the unconstrained systematics {} to ±1."


class WrittenCard(NamedTuple):
    text: str
    histograms: bytes | None  # None for a counting experiment
    names: dict[str, str]  # the card's name for each label of the workspace
    approximation: Approximation
    warnings: list[str]


def write_card(workspace: Workspace, measurement: str, shapes_file: str) -> WrittenCard:
    """Return the datacard that is nearest to a measurement. It names `shapes_file`."""
    _refuse_unwritable(workspace, measurement)
    writer = _Writer(workspace, measurement)
    rows = list(writer.rows())
    body: list[str | list[str]] = [
        *writer.systematic_params(rows),
        *rows,
        *writer.factor_lines(),
        *writer.closing(),
    ]
    lines = _aligned([*writer.header(shapes_file), _RULE, *body])
    histograms = writer.histograms()
    approximation = Approximation(writer.changes.sentences, writer.losses.sentences)
    names = {str(label): name for label, name in writer.names.given.items()}
    content = root_file(histograms) if histograms else None
    return WrittenCard("\n".join(lines) + "\n", content, names, approximation, writer.warnings())


def _refuse_unwritable(workspace: Workspace, measurement: str) -> None:
    found, channels = workspace.measurement(measurement), workspace.channels
    samples, formulas = [s for c in channels for s in c.samples], found.parameters.formulas
    varied = (name for s in samples for name in (*s.normsys.names, *s.histosys.names))
    obstacles = {
        "Gaussian channels": [c.name for c in channels if c.uncertainties is not None],
        "parametric shapes without a RooWorkspace": [s.name for s in samples if s.shape],
        "a systematic that follows a formula": [name for name in varied if name in formulas],
    }
    for what, names in obstacles.items():
        if names:
            raise HistlikeError(
                f"A datacard cannot hold {what}: {listing(dict.fromkeys(names))}. Remove that, "
                "or keep the workspace as JSON."
            )


def _number(value: float) -> str:
    return f"{value:.12g}"


def _aligned(lines: Sequence[str | list[str]]) -> list[str]:
    """Return the lines, with those that are lists of cells set in columns."""
    table = [line for line in lines if isinstance(line, list)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        line if isinstance(line, str) else "  ".join(map(str.ljust, line, widths)).rstrip()
        for line in lines
    ]


class _Writer:
    """Holds the channels of the card, and names them, their processes and the parameters."""

    def __init__(self, workspace: Workspace, measurement: str) -> None:
        found = workspace.measurement(measurement)
        self.presentation, self.p, self.pois = workspace.presentation, found.parameters, found.pois
        self.changes, self.losses = Changes(), Changes()
        self.channels = [
            c for each in workspace.channels for c in lay_out(each, found, self.changes)
        ]
        self.names, self.channel_names = Names("theta", [POI.name, "MH"]), Names("ch")
        self.processes = Names("p", [DATA])
        free = (poi for poi in self.pois if poi in self.p.labels and poi not in self.p.formulas)
        self.poi = next((poi for poi in free if not self.is_systematic(poi)), None)
        if self.poi:
            self.names.given[self.poi] = POI.name
        factors = {name: None for c in self.channels for each in c.columns for name in each.factors}
        inputs = inputs_of(self.p.formulas, factors).difference(self.p.formulas, factors)
        self.factors, self.inputs = list(factors), sorted(inputs)
        self.gammas = self.add_counts()
        self.columns = [
            (channel, column) for channel in self.channels for column in channel.columns
        ]

    def is_systematic(self, label: str) -> bool:
        parameter = self.p.by_name.get(label)
        return parameter is not None and parameter.types[0] in ("normsys", "histosys")

    def add_counts(self) -> list[str]:
        """Return the factors that can be a gmN. Each other Poisson constraint becomes a channel."""
        p, gammas = self.p, list[str]()
        columns = [column for channel in self.channels for column in channel.columns]
        in_formulas = {name for formula in p.formulas.values() for name in formula.names}
        for label in (each for each in (*self.factors, *self.inputs) if each != MINUS_ONE):
            tau, count = (float(each[p.index(label)]) for each in (p.tau, p.auxdata))
            if not tau or p.fixed[p.index(label)]:
                continue
            users = [column for column in columns if label in column.factors]
            is_plain = all(c.nominal.sum() > 0 and not {*gammas} & {*c.factors} for c in users)
            if (
                tau == 1
                and count.is_integer()
                and is_plain
                and label not in {self.poi, *in_formulas}
            ):
                gammas.append(label)
            else:
                column = OutColumn("sideband", np.array([tau]), np.zeros(1), [label])
                self.channels.append(
                    OutChannel(f"{self.names(label)}_sideband", np.array([count]), [column])
                )
                self.changes.add(_SIDEBANDS, label)
        return gammas

    def process(self, column: OutColumn) -> str:
        """Return a column's process. A sample that is a signal in only some channels has two."""
        return self.processes(column.sample, (column.sample, self.poi in column.factors))

    def events(self, column: OutColumn) -> float:
        """Return the factor from a column's yields to its histograms: the count of any gmN."""
        counts = (
            self.p.auxdata[self.p.index(name)] for name in self.gammas if name in column.factors
        )
        return float(max(next(counts, 1.0), 1.0))

    def header(self, shapes_file: str) -> Iterator[str | list[str]]:
        names = [self.channel_names(channel.name) for channel in self.channels]
        roles = {self.process(column): self.poi in column.factors for _, column in self.columns}
        signals = [process for process in roles if roles[process]]
        backgrounds = [process for process in roles if not roles[process]]
        numbers = {p: n for n, p in enumerate(signals + backgrounds, start=1 - len(signals))}
        yield from (f"imax {len(names)}", f"jmax {len(roles) - 1}", "kmax *", _RULE)
        if not all(channel.is_counting for channel in self.channels):
            for name, channel in zip(names, self.channels, strict=True):
                source = "FAKE" if channel.is_counting else f"{shapes_file} {_PATTERNS}"
                yield f"shapes * {name} {source}"
            yield _RULE
        yield f"bin {' '.join(names)}"
        yield f"observation {' '.join(_number(c.observed.sum()) for c in self.channels)}"
        yield _RULE
        yield ["bin", "", *(self.channel_names(channel.name) for channel, _ in self.columns)]
        yield ["process", "", *(self.process(column) for _, column in self.columns)]
        yield ["process", "", *(str(numbers[self.process(column)]) for _, column in self.columns)]
        yield ["rate", "", *(_number(c.nominal.sum() * self.events(c)) for _, c in self.columns)]

    def rows(self) -> Iterator[list[str]]:
        by_name: dict[str, dict[str, dict[int, str]]] = {}
        for index, (_, column) in enumerate(self.columns):
            for name, each in column.variations.items():
                kind = "shapeN" if each.is_logarithmic else "shape"
                by_name.setdefault(name, {}).setdefault(kind, {})[index] = _number(each.scale)
            for name, (down, up) in column.kappas.items():
                entry = _number(up) if math.isclose(down * up, 1) else f"{down:.12g}/{up:.12g}"
                by_name.setdefault(name, {}).setdefault("lnN", {})[index] = entry
        for name, by_type in sorted(by_name.items()):
            for kind, entries in self.typed(name, by_type):
                yield [
                    self.names(name),
                    kind,
                    *(entries.get(i, "-") for i in range(len(self.columns))),
                ]
        for name in self.gammas:
            alphas = (
                _number(c.nominal.sum()) if name in c.factors else "-" for _, c in self.columns
            )
            yield [self.names(name), f"gmN {self.p.auxdata[self.p.index(name)]:.0f}", *alphas]

    def typed(
        self, name: str, by_type: dict[str, dict[int, str]]
    ) -> Iterator[tuple[str, dict[int, str]]]:
        """Yield the type and the entries of each row of a systematic. One row is tried first."""
        index, kinds = self.p.index(name), sorted(by_type, reverse=True)
        if not self.p.constrained[index]:
            if max(-self.p.lower[index], self.p.upper[index]) > 1:
                self.losses.add(_WIDE, name)
            yield from (("lnU" if kind == "lnN" else "shapeU", by_type[kind]) for kind in kinds)
        elif kinds[1:] == ["lnN"] and not by_type[kinds[0]].keys() & by_type["lnN"]:
            yield f"{kinds[0]}?", by_type[kinds[0]] | by_type["lnN"]
        else:
            yield from ((kind, by_type[kind]) for kind in kinds)

    def systematic_params(self, rows: Sequence[list[str]]) -> Iterator[str]:
        """Yield a `param` for each systematic whose Gaussian or range is not that of its first row.

        Combine gives a parameter what it meets first, so these lines must precede the rows.
        """
        p, kinds = self.p, {name: kind for name, kind, *_ in reversed(rows)}
        for label in filter(self.is_systematic, p.labels):
            index = p.index(label)
            if label in p.formulas:
                continue
            if p.fixed[index] and p.init[index]:
                self.losses.add(_OFF_CENTRE, label)
            kind = kinds.get(self.names.given.get(label, ""))
            reach = SHAPE_REACH if kind == "shape" else REACH
            is_unit = (p.sigma[index], p.asymmetry[index], p.auxdata[index]) == (1, 0, 0)
            has_own_range = kind and (p.lower[index], p.upper[index]) != (-reach, reach)
            if p.sigma[index] and (has_own_range or not is_unit):
                yield self.param(label)

    def param(self, label: str) -> str:
        index = self.p.index(label)
        sigma, asymmetry = self.p.sigma[index], self.p.asymmetry[index]
        widths = (
            f"-{sigma - asymmetry:.12g}/+{sigma + asymmetry:.12g}" if asymmetry else _number(sigma)
        )
        centre = self.p.auxdata[index]
        return f"{self.names(label)} param {_number(centre)} {widths}{self.range(index, centre)}"

    def range(self, index: int, start: float) -> str:
        lower, upper = min(self.p.lower[index], start), max(self.p.upper[index], start)
        if math.isinf(lower) and math.isinf(upper) and not self.p.sigma[index]:
            return ""
        far = _FAR * max(abs(start), 1)
        return f" [{_number(max(lower, -far))},{_number(min(upper, far))}]"

    def definition(self, label: str) -> str:
        """Return the end of a rateParam or extArg line: a value and its range, or a formula."""
        if label == MINUS_ONE:
            return "-1"
        index = self.p.index(label)
        if label not in self.p.formulas:
            return _number(self.p.init[index]) + self.range(index, self.p.init[index])
        arguments = sorted(inputs_of(self.p.formulas, [label]).difference(self.p.formulas))
        if not arguments:
            return _number(self.p.with_derived(self.p.init)[index])

        def written(name: str) -> str:
            # A card has no formula that scales no column, so those are written out in their users.
            formula = self.p.formulas.get(name)
            return f"({to_tformula(formula, written)})" if formula else f"@{arguments.index(name)}"

        return f"{written(label)} {','.join(map(self.names, arguments))}"

    def factor_lines(self) -> Iterator[str]:
        p = self.p
        for label in (*self.factors, *self.inputs):
            if label == MINUS_ONE or label in p.formulas or self.is_systematic(label):
                continue
            if p.sigma[p.index(label)] and not p.fixed[p.index(label)]:
                yield self.param(label)
            elif label in self.inputs and label != self.poi:
                yield f"{self.names(label)} extArg {self.definition(label)}"
        definitions = {label: self.definition(label) for label in {*self.factors, *self.inputs}}
        for channel, column in self.columns:
            where = f"{self.channel_names(channel.name)} {self.process(column)}"
            for label in (n for n in column.factors if n != self.poi and n not in self.gammas):
                yield f"{self.names(label)} rateParam {where} {definitions[label]}"

    def closing(self) -> Iterator[str]:
        """Yield the lines of MC statistics, groups and fixed parameters."""
        p, written = self.p, self.names.given
        for channel in self.channels:
            if settings := channel.mc_statistics:
                values = f"{settings.threshold:.0f} {settings.include_signal:d} {settings.mode}"
                yield f"{self.channel_names(channel.name)} {MC_STATISTICS} {values}"
        groups = Names("g", [MC_STATISTICS])
        for group, patterns in self.presentation.groups.items():
            members = p.labelled(p.matching(patterns) & ~p.derived)
            if names := [
                written[label] for label in members if label in written and label != self.poi
            ]:
                yield f"{groups(group)} group = {' '.join(names)}"
        for label, name in written.items():
            if label == MINUS_ONE or (label != self.poi and self.is_constant(str(label))):
                yield f"nuisance edit freeze {name}"

    def is_constant(self, label: str) -> bool:
        if label in self.p.formulas:
            return inputs_of(self.p.formulas, [label]) <= self.p.formulas.keys()
        return bool(self.p.fixed[self.p.index(label)])

    def histograms(self) -> dict[str, RootHistogram]:
        found = {}
        for channel in (each for each in self.channels if not each.is_counting):
            style = self.presentation.channel(channel.source or "")
            blank = RootHistogram(
                [], None, list(style.edges) if style.edges else None, title=style.axis or ""
            )
            folder, counts = self.channel_names(channel.name), channel.observed
            data = blank._replace(values=counts.tolist(), errors=np.sqrt(counts).tolist())
            found[f"{folder}/{DATA}/nominal"] = data
            for column in channel.columns:
                stem, events = f"{folder}/{self.process(column)}", self.events(column)
                values, errors = (
                    (events * column.nominal).tolist(),
                    (events * column.errors).tolist(),
                )
                found[f"{stem}/nominal"] = blank._replace(values=values, errors=errors)
                for name, each in column.variations.items():
                    for side, varied in (("Up", each.up), ("Down", each.down)):
                        histogram = blank._replace(values=(events * varied).tolist())
                        found[f"{stem}/{self.names(name)}{side}"] = histogram
        return found

    def warnings(self) -> list[str]:
        """Return what a user has to tell Combine, because a card does not record it."""
        found = []
        if self.poi:
            index = self.p.index(self.poi)
            if self.poi != POI.name:
                found.append(f"The POI {self.poi!r} is {POI.name!r} in the card.")
            lower, upper = self.p.lower[index], min(self.p.upper[index], _FAR)
            if lower != POI.bounds[0] or POI.bounds[1] < upper < _FAR:
                option = f"--setParameterRanges r={max(lower, -_FAR):g},{upper:g}"
                found.append(f"A card does not record the range of the POI. Give Combine {option}.")
        if others := [self.names(poi) for poi in self.pois if poi != self.poi]:
            found.append(
                f"A card has one POI. Give Combine --redefineSignalPOIs for {listing(others)}."
            )
        if not any(self.poi in column.factors for _, column in self.columns):
            found.append("No column is a signal, so text2workspace.py needs --X-allow-no-signal.")
        return found
