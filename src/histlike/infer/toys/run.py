"""The toys of one result: thrown now, resumed from a file, or merged from other runs."""

import base64
import hashlib
import math
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.backend import SharedFunction
from histlike._util.checkpoint import Checkpoint, Kind
from histlike._util.errors import HistlikeError
from histlike._util.parallel import run_tasks
from histlike._util.values import Json, counted
from histlike.infer.confidence import Belt
from histlike.infer.options import Options, Sampling
from histlike.infer.problem import Problem
from histlike.infer.toys.mixture import Mixture
from histlike.infer.toys.tails import WeightedToys
from histlike.infer.toys.throw import Batch, Ensemble, Outcome, Statistic, ToyGenerator
from histlike.minimize.bounds import Bounds

MAX_TOYS = 100_000_000
_EVENTS_PER_BATCH = 2_000_000
_SAME_VALUE = 1e-5  # the relative difference of two searches for one asymptotic limit

# A file of version 1 holds toys thrown at one hypothesis each. Version 2 holds weighted toys.
_UNWEIGHTED, _WEIGHTED = 1, 2
_OTHER_MODEL = "its toys are of a different model, or other data, bounds or fixed parameters"
_TOY_FILE = Kind("histlike-toys", _WEIGHTED, "a file of toys", {"model": _OTHER_MODEL})


class Distribution(NamedTuple):
    """The distribution of a test statistic under one hypothesis."""

    hypothesis: str
    toys: Floats
    asymptotic_tail: Callable[[float], SupportsFloat] | None  # P(statistic ≥ value)
    weights: Floats | None = None  # They sum to 1. None means equal weights.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ToySummary:
    """The toys behind a result, and its Monte Carlo uncertainties."""

    seed: int
    sampling: Sampling
    thrown: int
    retried: int  # fits that needed another start
    failed: int  # toys whose fit failed; each counts on the side that weakens the result
    uncertainties: Mapping[str, Any]  # standard deviations, by the result's JSON keys
    bounds: tuple[str, ...] = ()  # the keys whose values are only bounds, for want of toys
    statistic: str = ""  # This and the fields below are for plots.
    observed: float | None = None
    distributions: tuple[Distribution, ...] = ()
    cls_curves: Floats | None = None  # rows of μ, five expected CLs, and the observed
    belt: Belt | None = None


def method(summary: ToySummary | None) -> str:
    """Return "Asymptotic", or a description of the toys, for a table or a plot."""
    if summary is None:
        return "Asymptotic"
    return f"From {summary.thrown:,} {summary.sampling} toys of seed {summary.seed}"


def toy_fields(summary: ToySummary | None) -> dict[str, Any]:
    """Return what toys add to a result's JSON."""
    names = ("seed", "sampling", "thrown", "retried", "failed", "uncertainties", "bounds")
    return {"toys": {name: getattr(summary, name) for name in names}} if summary else {}


class ToyRun:
    """Throws toys on demand, and keeps only their statistics and weights.

    `weighted` asks for importance sampling. The attribute of that name is false in any case if
    the run reads files of version 1. Toys lack the bins that the data lack. `with_blinded` puts
    the blinded bins back, for results that are expected of the whole experiment.
    """

    def __init__(
        self,
        problem: Problem,
        bounds: Bounds,
        poi: int,
        options: Options,
        *,
        weighted: bool = False,
        with_blinded: bool = False,
    ) -> None:
        problem.require_unweighted(
            "toys need", "Leave the toys out: the asymptotic formulae allow for weights."
        )
        self.problem, self.weighted = problem, weighted
        self.toys = options.toys or 0
        sampling = options.sampling
        model, data = problem.model, problem.data
        left_out = problem.unchosen if with_blinded else np.isnan(data.counts)
        self.generator = ToyGenerator(
            model, problem.optimizer, sampling, bounds, poi, data.auxdata, left_out
        )
        self._shared = SharedFunction(self.generator)
        self._workers = options.workers
        self._batch_size = _batch_size(problem)
        self._done: dict[Ensemble, dict[tuple[int, int], Outcome]] = defaultdict(dict)
        self._resumable: dict[tuple[Ensemble, int, int], Outcome] = {}
        self._file: Checkpoint | None = None
        self.seed = self._open_files(options)
        self._merged = tuple(self._done)

    def throw(self, truths: Mapping[Ensemble, Floats | Mixture], size: int) -> None:
        """Throw each ensemble at its true parameters, until it has `size` toys of this seed."""
        batches = _batches(truths, size, self._batch_size, self.seed)
        wanted = [batch for batch in batches if not self._has(batch)]
        outcomes = run_tasks(self._shared, wanted, self._workers, "Throwing toys")
        for outcome, batch in zip(outcomes, wanted, strict=True):
            self._done[batch.ensemble][self.seed, batch.number] = outcome
            if self._file:
                self._file.add(_record(batch, outcome))

    def pilot(self, ensemble: Ensemble, mixture: Mixture, size: int) -> WeightedToys:
        """Return toys of a fixed seed. They are neither saved nor counted as thrown."""
        batches = _batches({ensemble: mixture}, size, min(self._batch_size, size // 2), seed=0)
        outcomes = run_tasks(self._shared, batches, self._workers, "Throwing pilot toys")
        rows = np.concatenate([outcome.statistics for outcome in outcomes])
        return WeightedToys.from_rows(rows, len(ensemble.nodes))

    def _has(self, batch: Batch) -> bool:
        """Tell whether a batch is done, and take it from the resume file if it is there."""
        key, done = (batch.seed, batch.number), self._done[batch.ensemble]
        if resumed := self._resumable.get((batch.ensemble, batch.number, batch.size)):
            done[key] = resumed
        return key in done and len(done[key].statistics) >= batch.size

    def resumed_value(self, mu: float) -> float:
        """Return the μ of the resume file that equals this one but for rounding, or else this."""
        saved = (ensemble.mu for ensemble, _, _ in self._resumable)
        return next((each for each in saved if math.isclose(each, mu, rel_tol=_SAME_VALUE)), mu)

    def statistics(self, ensemble: Ensemble) -> Floats:
        """Return a row for each toy of an ensemble, from this run and the merged ones."""
        if not (done := self._done[ensemble]):
            raise no_merged_toys()
        return np.concatenate([done[key].statistics for key in sorted(done)])

    def weighted_toys(self, ensemble: Ensemble) -> WeightedToys:
        return WeightedToys.from_rows(self.statistics(ensemble), len(ensemble.nodes))

    def merged_nodes(self, statistic: Statistic, hypothesis: str) -> list[tuple[float, ...]]:
        """Return each set of nodes at which the merged files have toys of this kind."""
        return [
            e.nodes for e in self._merged if (e.statistic, e.hypothesis) == (statistic, hypothesis)
        ]

    def tested_values(self, statistic: Statistic, *hypotheses: str) -> list[float]:
        """Return each μ at which there are toys for all these hypotheses, in rising order."""
        values = {ensemble.mu for ensemble in self._done if ensemble.statistic == statistic}
        return sorted(
            mu for mu in values if all(self._done[Ensemble(statistic, mu, h)] for h in hypotheses)
        )

    def summary(self, uncertainties: Mapping[str, Any], **more: Any) -> ToySummary:
        outcomes = [outcome for done in self._done.values() for outcome in done.values()]
        thrown = sum(len(outcome.statistics) for outcome in outcomes)
        failed = sum(int(np.isnan(each.statistics).any(axis=1).sum()) for each in outcomes)
        for warning in failed_toys(failed, thrown):
            self.problem.warn(warning)
        return ToySummary(
            seed=self.seed,
            sampling=self.generator.sampling,
            thrown=thrown,
            retried=sum(outcome.retried for outcome in outcomes),
            failed=failed,
            uncertainties=uncertainties,
            **more,
        )

    def _open_files(self, options: Options) -> int:
        """Read the files to resume from and to merge, and return the seed of this run."""
        asked = options.seed
        seed = chosen_seed(asked)
        resume, merge = options.resume, options.merge or ()
        if resume is None and not merge:
            return seed
        header = {"model": self._digest(), "sampling": self.generator.sampling}
        paths = {}  # a file of each version
        if resume is not None:
            own = header if asked is None else header | {"seed": seed}
            self._file = file = Checkpoint(resume, _TOY_FILE, own)
            if file.exists:
                seed, paths[file.header["version"]] = _seed_of(file), file.path
            for ensemble, number, outcome in _saved_batches(file):
                self._resumable[ensemble, number, len(outcome.statistics)] = outcome
        owners = {seed: "this run"} if self.toys else {}
        for path in [merge] if isinstance(merge, str | os.PathLike) else merge:
            file = Checkpoint(path, _TOY_FILE, header, "merge")
            if (theirs := _seed_of(file)) in owners:
                raise HistlikeError(
                    f"Cannot merge {file.path}: it has the seed {theirs}, as {owners[theirs]} "
                    "does, so the same toys would count twice. Give each run its own seed."
                )
            owners[theirs], paths[file.header["version"]] = str(file.path), file.path
            if file.n_damaged:
                self.problem.warn(
                    f"The toys in {counted(file.n_damaged, 'line')} of {file.path} are cut short "
                    "or damaged, and are left out. If its job was stopped, resume that.",
                    "damaged-toys",
                )
            for ensemble, number, outcome in _saved_batches(file):
                self._done[ensemble][theirs, number] = outcome
        if self.weighted and len(paths) > 1:
            raise HistlikeError(
                f"Cannot pool {paths[_UNWEIGHTED]} with {paths[_WEIGHTED]}: the first is of "
                "version 1, whose toys have no weights. Merge each version's files on their own."
            )
        self.weighted = self.weighted and _UNWEIGHTED not in paths
        if self._file:
            self._file.create(version=_WEIGHTED if self.weighted else _UNWEIGHTED, seed=seed)
        return seed if self.toys else min(owners)

    def _digest(self) -> str:
        """Return a digest of all that two runs must share for their toys to be pooled."""
        generator, problem = self.generator, self.problem
        bounds, poi = generator.bounds, generator.poi
        if self.weighted:  # The files of a test are written as if its POI had no upper bound.
            bounds = bounds.with_limits(poi, bounds.lower[poi], np.inf)
        inputs = (problem.data.counts, problem.data.auxdata, *bounds, generator.left_out)
        digest = hashlib.sha256(generator.model.likelihood.fingerprint.encode())
        for events, count in zip(chain(*problem.data.events), _event_counts(problem), strict=True):
            digest.update(b"" if math.isnan(count) else events.values.astype("<f4").tobytes())
        for numbers in (*inputs, [generator.poi, problem.blind], generator.model.nominal):
            # Asimov data differ in their last digits between machines, hence single precision.
            digest.update(np.nan_to_num(np.array(numbers, dtype="<f4"), nan=-1).tobytes())
        return digest.hexdigest()


def _event_counts(problem: Problem) -> list[float]:
    """Return the count of each bin of the unbinned channels, or NaN if it is not fitted."""
    likelihood = problem.model.likelihood
    counts: list[float] = problem.data.counts[~likelihood.poisson & ~likelihood.gaussian].tolist()
    return counts


def _batch_size(problem: Problem) -> int:
    """Return a size that lasts well under a second. It must not depend on the workers."""
    n_parameters = len(problem.model.labels) + len(problem.data.counts) // 4
    size = 2000 if n_parameters <= 12 else 125 if n_parameters <= 120 else 25
    if not problem.model.likelihood.has_shapes:
        return size
    n_events = float(np.nansum(np.abs(_event_counts(problem))))
    return min(size, 125, 1 + int(_EVENTS_PER_BATCH / (1 + n_events)))


def _seed_of(file: Checkpoint) -> int:
    if not file.exists:
        raise file.error("there is no such file, or it is empty")
    if type(seed := file.header.get("seed")) is not int or seed < 0:
        raise file.error("its header has no seed")
    return seed


def _record(batch: Batch, outcome: Outcome) -> Json:
    return {
        "ensemble": [*batch.ensemble[:3], *batch.ensemble.nodes],
        "batch": batch.number,
        "toys": len(outcome.statistics),
        "retried": outcome.retried,
        "statistics": base64.b64encode(outcome.statistics.astype("<f8").tobytes()).decode(),
    }


def _saved_batches(file: Checkpoint) -> Iterator[tuple[Ensemble, int, Outcome]]:
    for each in file.records:
        with suppress(ValueError, LookupError, TypeError):
            statistics = np.frombuffer(base64.b64decode(each["statistics"]), "<f8")
            outcome = Outcome(statistics.reshape(each["toys"], -1), int(each["retried"]))
            statistic, mu, hypothesis, *nodes = each["ensemble"]
            yield Ensemble(statistic, mu, hypothesis, tuple(nodes)), int(each["batch"]), outcome


def _batches(
    truths: Mapping[Ensemble, Floats | Mixture], size: int, batch_size: int, seed: int
) -> list[Batch]:
    return [
        Batch(ensemble, seed, number, min(batch_size, size - first), truth, first)
        for ensemble, truth in truths.items()
        for number, first in enumerate(range(0, size, batch_size))
    ]


def no_merged_toys() -> HistlikeError:
    return HistlikeError(
        "The merged files have no toys for this question. Ask it as the runs that wrote "
        "them did, or give a number of toys to throw."
    )


def chosen_seed(asked: int | None) -> int:
    return secrets.randbits(32) if asked is None else asked


def failed_toys(failed: int, thrown: int) -> list[str]:
    """Return the warning that failed toys call for, if there are any."""
    warning = (
        f"The fits of {failed} of {thrown} toys failed from every start. Each is counted "
        "on the side that weakens the result."
    )
    return [warning] if failed else []
