"""q₀ at each signal point: of the data, and of background toys that all points share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers, run_tasks
from histlike._util.warnings import CodedWarning
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.hypotest.significance import SignificanceResult, asymptotic_significance
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.infer.toys.tails import Probability
from histlike.infer.toys.throw import Ensemble, Outcome, ToyGenerator
from histlike.model.sampling import draw
from histlike.searches.point import NO_SIGNAL, NoSignal, without_signal
from histlike.searches.signals import Release, Values
from histlike.workspace.document import Workspace
from histlike.workspace.structure import HistosysCode, NormsysCode

NULL = Ensemble("q0", 0.0, "background")
_MAX_BACKGROUND_SHIFT = 0.5  # between two points, in standard deviations of a bin's count


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalPoint:
    """The local significance of one signal point."""

    name: str
    values: Values
    region: str | None = None  # the one with the highest expected significance
    significance: SignificanceResult | None = field(default=None, repr=False)  # asymptotic
    p0_toys: Probability | None = None  # the fraction of the toys with at least its q₀
    error: str | None = None  # why `significance` is missing

    @property
    def z(self) -> float | None:
        return self.significance.observed if self.significance else None

    @property
    def p0(self) -> float | None:
        return self.significance.p0 if self.significance else None

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.significance.warnings if self.significance else ()


class NullFit(NamedTuple):
    """The background-only fit of one point's model, at which its toys are thrown."""

    position: int  # of the point in the release
    region: str
    truth: Floats
    rates: Mapping[str, Floats]  # by channel
    observed: Mapping[str, Floats]  # by channel
    keys: tuple[tuple[str, float], ...]  # each parameter's label, and the centre of its constraint


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """A release, and the options to test it with. It can be pickled, and threads may share it."""

    release: Release
    poi: str | None
    measurement: str | None
    normsys: NormsysCode | None
    histosys: HistosysCode | None
    options: Options

    def local(self, index: int) -> tuple[LocalPoint, NullFit | None]:
        """Test one point in each of its regions, and keep the most sensitive one."""
        point, tests, results = self.release.points[index], {}, {}
        found, where, blanks = LocalPoint(name=point.name, values=point.values), "", {}
        try:
            for region in point.patches:
                where = f"In {region}: " if len(self.release.regions) > 1 else ""
                workspace, plain = self.workspace(index, region), self.release.backgrounds[region]
                if blank := without_signal(
                    workspace, plain, self.measurement, self.poi, self.options
                ):
                    blanks[region] = blank
                    continue
                tests[region] = test = self.test(workspace)
                if not test.problem.blind:
                    test.observed.at(0.0)  # This raises if the background cannot give the data.
                results[region] = asymptotic_significance(test)
            if results:
                best = max(results, key=lambda region: results[region].expected)
                fit = _null_fit(tests[best], index, best)
                return replace(found, region=best, significance=results[best]), fit
        except HistlikeError as cause:
            return replace(found, error=f"{where}{cause}"), None
        region, blank = next(iter(blanks.items()))
        return replace(found, region=region, significance=_no_excess(blank)), None

    def workspace(self, index: int, region: str) -> Workspace:
        release = self.release
        return release.points[index].workspace(release.backgrounds, region, self.measurement)

    def test(self, workspace: Workspace) -> HypothesisTest:
        model = workspace.model(self.measurement, normsys=self.normsys, histosys=self.histosys)
        return HypothesisTest(
            Problem(model, self.options), self.poi, generated_at=1.0, toys_option="--toys"
        )


def _no_excess(blank: NoSignal) -> SignificanceResult:
    return SignificanceResult(
        poi=blank.poi,
        observed=None if blank.blind else 0.0,
        expected=0.0,
        p0=None if blank.blind else 0.5,
        p0_expected=0.5,
        log10_p0=None if blank.blind else math.log10(0.5),
        warnings=(CodedWarning(f"{NO_SIGNAL}, so z is 0 and it adds no trial.", "no-signal"),),
    )


def null_values(test: HypothesisTest) -> Floats:
    """Return the parameters of the background-only fit, at which toys are thrown."""
    problem, bounds = test.problem, test.bounds.fix(test.index, 0.0)
    if problem.asimov:
        return problem.start_at(test.index, 0.0)
    if problem.blind:
        return problem.fit(problem.data, bounds, problem.start).values
    return test.observed.at(0.0).values


def _null_fit(test: HypothesisTest, position: int, region: str) -> NullFit:
    problem, model, truth = test.problem, test.problem.model, null_values(test)
    rates = problem.fitter.expected(truth).counts
    # Asimov data hold the signal, so they differ from point to point.
    data = model.likelihood.observed if problem.asimov else problem.data
    centres = model.parameters.centres(data.auxdata).round(9).tolist()
    return NullFit(
        position,
        region,
        truth,
        rates={channel: rates[bins] for channel, bins in model.bins.items()},
        observed={channel: data.counts[bins] for channel, bins in model.bins.items()},
        keys=tuple(zip(model.labels, centres, strict=True)),
    )


def common_backgrounds(search: Search, fits: Sequence[NullFit]) -> tuple[list[NullFit], list[str]]:
    """Give each channel and parameter of a region the fit of the first point that has it.

    Return the changed fits, and a warning if some have moved far.
    """
    channels: dict[tuple[str, str], tuple[str, Floats, Floats]] = {}
    truths: dict[tuple[str, tuple[str, float]], float] = {}
    common, apart = [], []
    for fit in fits:
        name, rates = search.release.points[fit.position].name, {}
        for channel, counts in fit.observed.items():
            own = (name, counts, fit.rates[channel])
            first, theirs, rates[channel] = channels.setdefault((fit.region, channel), own)
            if not np.array_equal(counts, theirs, equal_nan=True):
                raise HistlikeError(
                    f"{name!r} and {first!r} have different data in {channel!r}, so they cannot "
                    "share toys. Give different selections different channel names."
                )
            gap = np.abs(fit.rates[channel] - rates[channel])
            if (gap > _MAX_BACKGROUND_SHIFT * np.sqrt(np.abs(rates[channel]) + 1)).any():
                apart.append(name)
        values = zip(fit.keys, fit.truth.tolist(), strict=True)
        truth = np.array([truths.setdefault((fit.region, key), value) for key, value in values])
        common.append(fit._replace(truth=truth, rates=rates))
    warning = (
        f"Without signal, {listing(dict.fromkeys(apart))} fit another background than the first "
        "point does. The toys are thrown at the first point's, so the global significance may be "
        "off."
    )
    return common, [warning] if apart else []


@dataclass(frozen=True, eq=False)
class SharedToys:
    """Background toys that are fitted at every point. It can be pickled, and shared by threads."""

    search: Search
    fits: Sequence[NullFit]
    seed: int
    toys: int

    @property
    def _batch_size(self) -> int:
        """Enough toys to outweigh the building of a model. It must not depend on the workers."""
        size = len(self.fits[0].truth) + sum(map(len, self.fits[0].rates.values())) // 4
        return 4000 if size <= 30 else 500 if size <= 300 else 100

    def __call__(self, task: int) -> Outcome:
        """Return q₀ of one batch of toys at one point."""
        number, fit = task // len(self.fits), self.fits[task % len(self.fits)]
        test = self.search.test(self.search.workspace(fit.position, fit.region))
        problem, model = test.problem, test.problem.model
        size = min(self._batch_size, self.toys - number * self._batch_size)
        rates = np.concatenate(list(fit.rates.values()))[None]
        data = draw(model.likelihood, fit.truth[None], size, (self.seed, fit.region, number), rates)
        auxdata, left_out = problem.data.auxdata, problem.unchosen
        data.counts[:, left_out] = np.nan
        generator = ToyGenerator(
            model, problem.optimizer, "frequentist", test.bounds, test.index, auxdata, left_out
        )
        return generator.statistics(data, NULL, fit.truth)

    def batches(self, workers: Workers) -> Iterator[Outcome]:
        """Yield q₀ as [toy, point], for one batch of toys at a time."""
        tasks = range(math.ceil(self.toys / self._batch_size) * len(self.fits))
        outcomes = run_tasks(self, tasks, workers, "Throwing toys")
        while batch := list(islice(outcomes, len(self.fits))):
            q0 = np.hstack([each.statistics for each in batch])
            yield Outcome(q0, sum(each.retried for each in batch))
