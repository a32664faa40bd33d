"""The test of one signal point, and the summary of many points' warnings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike._util.values import counted, one_or_many
from histlike._util.warnings import CodedWarning, coded
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic
from histlike.infer.hypotest.cls import CLsResult, cls_at, exclusion_test
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.hypotest.limit import LimitResult, limit_of
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.infer.result import PseudoData
from histlike.model.model import Model
from histlike.model.signal import with_signal
from histlike.searches.signals import Backgrounds, Point, Values
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import is_label
from histlike.workspace.signal import Signal
from histlike.workspace.structure import HistosysCode, NormsysCode

NO_SIGNAL = "Its patches add no signal"
_TOYS = "`histlike cls --toys N` on that point"  # A grid itself takes no toys.


@dataclass(frozen=True, kw_only=True, eq=False)
class GridPoint:
    """What was found for one signal."""

    name: str
    values: Values
    region: str | None = None  # the one with the lowest median expected CLs
    by_region: Mapping[str, CLsResult] = field(default_factory=dict, repr=False)
    empty_regions: tuple[str, ...] = field(default=(), repr=False)  # where it has no signal
    limit: LimitResult | None = field(default=None, repr=False)  # in `region`
    error: str | None = None  # why `cls` is missing, or a `limit` that was asked for

    @property
    def cls(self) -> CLsResult | None:
        return None if self.region is None else self.by_region[self.region]

    @property
    def warnings(self) -> tuple[str, ...]:
        # The limit is found after CLs with the same problem, so it has the warnings of both.
        result = self.limit or self.cls
        template = "The patch for {} adds no signal, so that region is left out."
        empty = (CodedWarning(template.format(n), "empty-region", [n]) for n in self.empty_regions)
        return (*(result.warnings if result else ()), *empty)

    def to_record(self) -> dict[str, Any]:
        """Return the point as a resume file holds it."""
        by_region = {region: _to_record(result) for region, result in self.by_region.items()}
        return vars(self) | {"by_region": by_region, "limit": self.limit and _to_record(self.limit)}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "GridPoint":
        """Return the point that a resume file holds."""
        by_region = {r: CLsResult(**_from_record(each)) for r, each in record["by_region"].items()}
        limit = record["limit"] and LimitResult(**_from_record(record["limit"]))
        return replace(GridPoint(**_from_record(record)), by_region=by_region, limit=limit)


_RANGES = "excluded", "expected_excluded"  # of a limit; written only if there are any


def _to_record(result: CLsResult | LimitResult) -> dict[str, Any]:
    kept = {name: value for name, value in vars(result).items() if name != "presentation"}
    kept = {name: value for name, value in kept.items() if name not in _RANGES or value}
    kept["pseudo_data"] = result.pseudo_data and asdict(result.pseudo_data)
    return kept | {"warnings": [coded(warning).to_record() for warning in result.warnings]}


def _from_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's fields with tuples for lists. Version 1 has warnings without codes."""
    restored: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in record.items()}
    restored |= {name: tuple(map(tuple, record[name])) for name in _RANGES if name in record}
    if pseudo_data := record.get("pseudo_data"):
        restored["pseudo_data"] = PseudoData(**pseudo_data)
    if warnings := record.get("warnings"):
        restored["warnings"] = tuple(CodedWarning(*one_or_many(each)) for each in warnings)
    return restored


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that the answer for a point depends on, besides its workspaces."""

    limits: bool
    cl: float
    test_stat: TestStatistic
    poi: str | None
    measurement: str | None
    normsys: NormsysCode | None
    histosys: HistosysCode | None
    options: Options

    def flat(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "options"} | dict(
            self.options.fit_keywords()
        )


@dataclass(frozen=True)
class PointTest:
    """Tests a signal point when it is called. It can be pickled for other processes."""

    backgrounds: Backgrounds
    settings: Settings
    _compiled_backgrounds: dict[str, Model] = field(default_factory=dict)  # for rows of a table

    def __call__(self, point: Point) -> GridPoint:
        settings = self.settings
        found = GridPoint(name=point.name, values=point.values)
        tests, results, blanks = {}, {}, {}
        for region in point.patches:
            try:
                if isinstance(model := self._model(point, region), NoSignal):
                    blanks[region] = model
                    continue
                tests[region] = self._test(model)
                result = cls_at(tests[region], 1.0, settings.test_stat)
                results[region] = tests[region].problem.completed(result)
            except HistlikeError as error:
                # This region might have been the best, so the others cannot stand in for it.
                where = f"In {region}: " if len(self.backgrounds) > 1 else ""
                return replace(found, error=f"{where}{error}")
        if not results:
            return self._not_excluded(found, blanks)
        best = min(results, key=lambda region: results[region].log10_expected[2])
        empty = tuple(region for region in point.patches if region not in results)
        found = replace(found, region=best, by_region=results, empty_regions=empty)
        if not settings.limits:
            return found
        if results[best].expected[2] == 1 and not _scales_a_yield(tests[best]):
            return replace(found, limit=self._no_limit(results[best]))
        try:
            limit = limit_of(tests[best], settings.cl, settings.test_stat)
            return replace(found, limit=tests[best].problem.completed(limit))
        except HistlikeError as error:
            return replace(found, error=str(error))

    def _not_excluded(self, found: GridPoint, blanks: Mapping[str, "NoSignal"]) -> GridPoint:
        """Return the answer for a point that has no signal in any region: CLs is 1."""
        results = {
            region: CLsResult(
                poi=poi,
                mu=1.0,
                test_stat=self.settings.test_stat,
                observed=None if blind else 1.0,
                expected=(1.0,) * len(BAND),
                clsb=None if blind else 0.5,
                clb=None if blind else 0.5,
                log10_observed=None if blind else 0.0,
                log10_expected=(0.0,) * len(BAND),
                warnings=(CodedWarning(f"{NO_SIGNAL}, so CLs is 1.", "no-signal"),),
            )
            for region, (poi, blind) in blanks.items()
        }
        region = next(iter(results))
        limit = self._no_limit(results[region]) if self.settings.limits else None
        return replace(found, region=region, by_region=results, limit=limit)

    def _no_limit(self, cls: CLsResult) -> LimitResult:
        return LimitResult(
            poi=cls.poi,
            cl=self.settings.cl,
            test_stat=cls.test_stat,
            observed=None if cls.observed is None else math.inf,
            expected=(math.inf,) * len(BAND),
            warnings=cls.warnings,
            minimizer=cls.minimizer,
        )

    def _model(self, point: Point, region: str) -> "Model | NoSignal":
        s, background = self.settings, self.backgrounds[region]
        if isinstance(signal := point.patches[region], Signal):
            if region not in self._compiled_backgrounds:
                self._compiled_backgrounds[region] = self._compiled(background)
            signal = replace(signal, poi=s.poi) if s.poi else signal
            return with_signal(self._compiled_backgrounds[region], signal)
        workspace = point.workspace(self.backgrounds, region, s.measurement)
        blank = without_signal(workspace, background, s.measurement, s.poi, s.options)
        return blank or self._compiled(workspace)

    def _compiled(self, workspace: Workspace) -> Model:
        s = self.settings
        return workspace.model(s.measurement, normsys=s.normsys, histosys=s.histosys)

    def _test(self, model: Model) -> HypothesisTest:
        s = self.settings
        test = exclusion_test(Problem(model, s.options), s.poi, s.test_stat, toys_option=_TOYS)
        test.check_range(1.0, "tested value")
        return test


def _scales_a_yield(test: HypothesisTest) -> bool:
    """Tell whether the POI changes any fitted bin, which a signal of zeros does not."""
    problem = test.problem
    off, on = (problem.expected(problem.start_at(test.index, mu)).counts for mu in (0.0, 1.0))
    return not np.array_equal(off, on, equal_nan=True)


class NoSignal(NamedTuple):
    """The POI of a patch without signal, and whether its test would be blind."""

    poi: str
    blind: bool


def without_signal(
    workspace: Workspace,
    background: Workspace,
    measurement: str | None,
    poi: str | None,
    options: Options,
) -> NoSignal | None:
    """Recognise a patch that adds neither the POI nor any events, as when none passed the cuts."""
    found = workspace.measurement(measurement)
    pois = [poi] if poi else found.pois
    if len(pois) != 1 or is_label(pois[0], found.parameters.by_name):
        return None
    if not _yields(workspace) <= _yields(background):
        return None
    if options.generates_data:  # These fill the blinded bins, and there is no signal to inject.
        return NoSignal(pois[0], False)
    # The option `fixed` may name a parameter that only a signal has.
    problem = Problem(workspace.model(measurement), replace(options, fixed=None))
    return NoSignal(pois[0], problem.blind)


def _yields(workspace: Workspace) -> set[tuple[str, str, bytes]]:
    samples = ((c.name, sample) for c in workspace.channels for sample in c.samples)
    return {(channel, s.name, s.nominal.tobytes()) for channel, s in samples if s.nominal.any()}


class _Tested(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def error(self) -> str | None: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...


def by_kind(points: Sequence[_Tested]) -> dict[str, dict[str, str]]:
    """Return the wording of each point's warnings, by their kind and then by the point's name."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for point in points:
        for warning in point.warnings:
            kinds[coded(warning).kind].setdefault(point.name, warning)
    return kinds


def point_warnings(points: Sequence[_Tested], noun: str = "point") -> list[str]:
    """Return one sentence for each kind of warning, and then one for each cause of failure."""
    sentences: list[str] = []
    for wordings in by_kind(points).values():
        name, warning = next(iter(wordings.items()))
        many = f"{counted(len(wordings), noun)}, such as " if len(wordings) > 1 else ""
        everywhere = len(wordings) == len(points) and len(set(wordings.values())) == 1
        located = CodedWarning(f"At {many}{name!r}: {warning}", coded(warning).code, wordings)
        sentences.append(warning if everywhere else located)
    causes = defaultdict(list)
    for point in points:
        if point.error:
            causes[point.error.replace(point.name, "")].append(point)
    for failed in causes.values():
        names = [point.name for point in failed]
        sentences.append(
            CodedWarning(f"{listing(names)} failed. {failed[0].error}", "failed", names)
        )
    return sentences
