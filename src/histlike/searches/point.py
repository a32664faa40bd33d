"""The test of one signal point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic
from histlike.infer.hypotest.cls import CLsResult, cls_at, exclusion_test
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.hypotest.limit import LimitResult, limit_of
from histlike.infer.phrases import TOYS_OPTION
from histlike.infer.problem import Options, Problem
from histlike.searches.quantities import Values
from histlike.searches.signals import Backgrounds, Point
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import is_label
from histlike.workspace.structure import HistosysCode, NormsysCode

NO_SIGNAL = "Its patches add no signal"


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
        # The limit comes second from the same fits, so it has heard all that CLs has.
        result = self.limit or self.cls
        empty = [
            f"The patch for {name} adds no signal, so that region is left out."
            for name in self.empty_regions
        ]
        # A grid takes no toys, so the remedy is another command.
        heard = result.warnings if result else ()
        remedy = "`histlike cls --toys N` on that point"
        return (*(each.replace(TOYS_OPTION, remedy) for each in heard), *empty)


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
        return {k: v for k, v in vars(self).items() if k != "options"} | dict(self.options)


@dataclass(frozen=True)
class PointTest:
    """A function of a point. It can be pickled, and holds what all points share."""

    backgrounds: Backgrounds
    settings: Settings

    def __call__(self, point: Point) -> GridPoint:
        settings = self.settings
        found = GridPoint(name=point.name, values=point.values)
        tests, results, blanks = {}, {}, {}
        for region in point.patches:
            try:
                workspace = point.workspace(self.backgrounds, region, settings.measurement)
                background = self.backgrounds[region]
                if blank := without_signal(
                    workspace, background, settings.measurement, settings.poi, settings.options
                ):
                    blanks[region] = blank
                    continue
                tests[region] = self._test(workspace)
                results[region] = cls_at(tests[region], 1.0, settings.test_stat)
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
            return replace(found, limit=limit_of(tests[best], settings.cl, settings.test_stat))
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
                warnings=(f"{NO_SIGNAL}, so CLs is 1.",),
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
        )

    def _test(self, workspace: Workspace) -> HypothesisTest:
        s = self.settings
        model = workspace.model(s.measurement, normsys=s.normsys, histosys=s.histosys)
        test = exclusion_test(Problem(model, s.options), s.poi, s.test_stat)
        test.check_range(1.0, "The tested value")
        return test


def _scales_a_yield(test: HypothesisTest) -> bool:
    """Tell whether the POI changes any fitted bin, which a signal of zeros does not."""
    problem = test.problem
    off, on = (problem.expected(problem.start_at(test.index, mu)).counts for mu in (0.0, 1.0))
    return not np.array_equal(off, on, equal_nan=True)


class NoSignal(NamedTuple):
    """What the answer for a patch without signal has to know."""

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
    # What is to be held may be a parameter that only a signal brings.
    problem = Problem(workspace.model(measurement), options | {"fixed": None})
    return NoSignal(pois[0], problem.blind)


def _yields(workspace: Workspace) -> set[tuple[str, str, bytes]]:
    samples = ((c.name, sample) for c in workspace.channels for sample in c.samples)
    return {(channel, s.name, s.nominal.tobytes()) for channel, s in samples if s.nominal.any()}
