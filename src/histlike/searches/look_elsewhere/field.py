"""q₀ at every point, for background toys that all points share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers, run_tasks
from histlike.infer.toys.shared import Background, throw_shared
from histlike.infer.toys.throw import Ensemble, Outcome, ToyGenerator
from histlike.searches.look_elsewhere.local import NullFit, Search

_NULL = Ensemble("q0", 0.0, "background")
_TOLERATED = 0.5  # how far the points' backgrounds may differ, in a bin's standard deviations


class Site(NamedTuple):
    """A point to fit the toys at."""

    position: int  # in the release
    region: str
    background: Background


def common_backgrounds(
    search: Search, fits: Mapping[tuple[int, str], NullFit]
) -> tuple[list[Site], list[str]]:
    """Give each channel and parameter of a region the fit of the first point that has it."""
    channels: dict[tuple[str, str], tuple[str, Floats, Floats]] = {}
    truths: dict[tuple[str, tuple[str, float]], float] = {}
    sites, apart = [], []
    for (index, region), (own, identities, observed) in fits.items():
        name, rates = search.release.points[index].name, {}
        for channel, counts in observed.items():
            mine = (name, counts, own.rates[channel])
            first, theirs, rates[channel] = channels.setdefault((region, channel), mine)
            if not np.array_equal(counts, theirs, equal_nan=True):
                raise HistlikeError(
                    f"{name!r} and {first!r} have different data in {channel!r}, so they cannot "
                    "share toys. Give different selections different channel names."
                )
            gap = np.abs(own.rates[channel] - rates[channel])
            if (gap > _TOLERATED * np.sqrt(np.abs(rates[channel]) + 1)).any():
                apart.append(name)
        values = zip(identities, own.truth.tolist(), strict=True)
        truth = np.array([truths.setdefault((region, key), value) for key, value in values])
        sites.append(Site(index, region, Background(truth, rates)))
    warning = (
        f"Without signal, {listing(dict.fromkeys(apart))} fit another background than the first "
        "point does. The toys are thrown at the first point's, so the global significance may be "
        "off."
    )
    return sites, [warning] * bool(apart)


@dataclass(frozen=True, eq=False)
class Field:
    """Fits a block of toys at a site. It can be pickled, and threads may share it."""

    search: Search
    sites: Sequence[Site]
    seed: int
    toys: int

    @property
    def _block(self) -> int:
        """Enough toys to repay the building of a model. It must not depend on the workers."""
        truth, rates = self.sites[0].background
        size = len(truth) + sum(map(len, rates.values())) // 4
        return 4000 if size <= 30 else 500 if size <= 300 else 100

    def __call__(self, task: int) -> Outcome:
        number, site = divmod(task, len(self.sites))
        position, region, background = self.sites[site]
        test = self.search.test(position, region)
        problem, model = test.problem, test.problem.model
        size = min(self._block, self.toys - number * self._block)
        data = throw_shared(model, background, size, self.seed, region, number)
        data.counts[:, problem.unchosen] = np.nan
        auxdata, left_out = problem.data.auxdata, problem.unchosen
        generator = ToyGenerator(
            model, problem.optimizer, "frequentist", test.bounds, test.index, auxdata, left_out
        )
        return generator.statistics(data, _NULL, background.truth)

    def blocks(self, workers: Workers) -> Iterator[Outcome]:
        """Yield q₀ by toy and site, a block of toys at a time."""
        tasks = range(-(-self.toys // self._block) * len(self.sites))
        outcomes = run_tasks(self, tasks, workers, "Throwing toys")
        while block := list(islice(outcomes, len(self.sites))):
            q0 = np.hstack([each.statistics for each in block])
            yield Outcome(q0, sum(each.retried for each in block))
