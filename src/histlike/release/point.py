"""The test of one signal point."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from histlike.errors import HistlikeError
from histlike.infer.asymptotics import TestStatistic
from histlike.infer.cls import CLsResult, cls_at, exclusion_test
from histlike.infer.hypothesis import HypothesisTest
from histlike.infer.limit import LimitResult, limit_of
from histlike.infer.phrases import TOYS_OPTION
from histlike.infer.problem import Options, Problem
from histlike.release.quantities import Values
from histlike.release.signals import Backgrounds, Point
from histlike.workspace.document import Workspace
from histlike.workspace.structure import HistosysCode, NormsysCode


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
        tests, results = {}, {}
        for region in point.patches:
            try:
                workspace = point.workspace(self.backgrounds, region, settings.measurement)
                if len(point.patches) > 1 and lacks_signal(
                    workspace, self.backgrounds[region], settings.measurement, settings.poi
                ):
                    continue
                tests[region] = self._test(workspace)
                results[region] = cls_at(tests[region], 1.0, settings.test_stat)
            except HistlikeError as error:
                # This region might have been the best, so the others cannot stand in for it.
                where = f"In {region}: " if len(self.backgrounds) > 1 else ""
                return replace(found, error=f"{where}{error}")
        if not results:
            return replace(found, error="Its patches add no signal in any region.")
        best = min(results, key=lambda region: results[region].log10_expected[2])
        empty = tuple(region for region in point.patches if region not in results)
        found = replace(found, region=best, by_region=results, empty_regions=empty)
        if not settings.limits:
            return found
        try:
            return replace(found, limit=limit_of(tests[best], settings.cl, settings.test_stat))
        except HistlikeError as error:
            return replace(found, error=str(error))

    def _test(self, workspace: Workspace) -> HypothesisTest:
        s = self.settings
        model = workspace.model(s.measurement, normsys=s.normsys, histosys=s.histosys)
        test = exclusion_test(Problem(model, s.options), s.poi, s.test_stat)
        test.check_range(1.0, "The tested value")
        return test


def lacks_signal(
    workspace: Workspace, background: Workspace, measurement: str | None, poi: str | None
) -> bool:
    """Tell whether a patch adds neither the POI nor a sample, as when no event passed."""
    if _samples(workspace) - _samples(background):
        return False
    found = workspace.measurement(measurement)
    pois = [poi] if poi else found.pois
    return not set(pois) & {*found.parameters.labels, *found.parameters.by_name}


def _samples(workspace: Workspace) -> set[tuple[str, str]]:
    return {(c.name, sample.name) for c in workspace.channels for sample in c.samples}
