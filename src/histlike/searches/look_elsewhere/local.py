"""The local significance of one signal point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.engine.evaluator import Evaluator
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.hypotest.significance import SignificanceResult, asymptotic_significance
from histlike.infer.phrases import TOYS_OPTION
from histlike.infer.problem import Options, Problem
from histlike.infer.toys.shared import Background
from histlike.infer.toys.tails import Probability
from histlike.searches.point import NO_SIGNAL, NoSignal, without_signal
from histlike.searches.quantities import Values
from histlike.searches.signals import Release
from histlike.workspace.document import Workspace
from histlike.workspace.structure import HistosysCode, NormsysCode


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalPoint:
    """The test of the background against one signal."""

    name: str
    values: Values
    region: str | None = None  # the one with the highest expected significance
    significance: SignificanceResult | None = field(default=None, repr=False)  # asymptotic
    p0_toys: Probability | None = None  # the share of the toys that reach its q₀
    error: str | None = None  # why `significance` is missing

    @property
    def z(self) -> float | None:
        return self.significance.observed if self.significance else None

    @property
    def p0(self) -> float | None:
        return self.significance.p0 if self.significance else None

    @property
    def warnings(self) -> tuple[str, ...]:
        heard = self.significance.warnings if self.significance else ()
        return tuple(each.replace(TOYS_OPTION, "--toys") for each in heard)


class NullFit(NamedTuple):
    """A point's model without its signal."""

    background: Background
    # Each parameter's label, and the centre of its constraint.
    identities: tuple[tuple[str, float], ...]
    observed: Mapping[str, Floats]  # by channel


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """A release, and how to test it. It can be pickled, and threads may share it."""

    release: Release
    poi: str | None
    measurement: str | None
    normsys: NormsysCode | None
    histosys: HistosysCode | None
    options: Options

    def test(self, index: int, region: str) -> HypothesisTest:
        return self._test(self._workspace(index, region))

    def local(self, index: int) -> tuple[LocalPoint, NullFit | None]:
        point, tests, results = self.release.points[index], {}, {}
        where, blanks = "", {}
        try:
            for region in point.patches:
                where = f"In {region}: " if len(self.release.regions) > 1 else ""
                workspace, plain = self._workspace(index, region), self.release.backgrounds[region]
                if blank := without_signal(
                    workspace, plain, self.measurement, self.poi, self.options
                ):
                    blanks[region] = blank
                    continue
                tests[region] = test = self._test(workspace)
                if not test.problem.blind:
                    test.observed.at(0.0)  # raises if the background cannot give these data
                results[region] = asymptotic_significance(test)
            if results:
                best = max(results, key=lambda region: results[region].expected)
                found = LocalPoint(
                    name=point.name, values=point.values, region=best, significance=results[best]
                )
                return found, _null_fit(tests[best])
        except HistlikeError as cause:
            return LocalPoint(name=point.name, values=point.values, error=f"{where}{cause}"), None
        region, blank = next(iter(blanks.items()))
        found = LocalPoint(
            name=point.name, values=point.values, region=region, significance=_no_excess(blank)
        )
        return found, None

    def _workspace(self, index: int, region: str) -> Workspace:
        release = self.release
        return release.points[index].workspace(release.backgrounds, region, self.measurement)

    def _test(self, workspace: Workspace) -> HypothesisTest:
        model = workspace.model(self.measurement, normsys=self.normsys, histosys=self.histosys)
        return HypothesisTest(Problem(model, self.options), self.poi, generated_at=1.0)


def _no_excess(blank: NoSignal) -> SignificanceResult:
    return SignificanceResult(
        poi=blank.poi,
        observed=None if blank.blind else 0.0,
        expected=0.0,
        p0=None if blank.blind else 0.5,
        p0_expected=0.5,
        log10_p0=None if blank.blind else math.log10(0.5),
        warnings=(f"{NO_SIGNAL}, so z is 0 and it adds no trial.",),
    )


def _null_fit(test: HypothesisTest) -> NullFit:
    problem, model, bounds = test.problem, test.problem.model, test.bounds.fix(test.index, 0.0)
    if problem.asimov:
        truth = problem.start_at(test.index, 0.0)
    elif problem.blind:
        truth = problem.fit(problem.data, bounds, problem.start).values
    else:
        truth = test.observed.at(0.0).values
    rates = Evaluator(model.likelihood.compiled).expected(truth).counts
    # Asimov data hold the signal, so they differ from point to point.
    data = model.likelihood.observed if problem.asimov else problem.data
    centres = model.parameters.centres(data.auxdata).round(9).tolist()
    return NullFit(
        Background(truth, {channel: rates[bins] for channel, bins in model.bins.items()}),
        tuple(zip(model.labels, centres, strict=True)),
        {channel: data.counts[bins] for channel, bins in model.bins.items()},
    )
