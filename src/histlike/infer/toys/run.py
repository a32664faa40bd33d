"""The toys behind one answer: thrown now, resumed, or pooled from other runs."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, SupportsFloat, get_args

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, check_choice
from histlike._util.journal import Journal
from histlike._util.parallel import run_tasks
from histlike._util.remote.parcel import Parcel
from histlike.infer.belt import Belt
from histlike.infer.problem import Problem
from histlike.infer.toys import store
from histlike.infer.toys.mixture import Mixture
from histlike.infer.toys.options import Sampling, ToyOptions
from histlike.infer.toys.throw import Batch, Ensemble, Outcome, Statistic, ToyGenerator
from histlike.infer.toys.weighted import WeightedToys
from histlike.minimize.bounds import Bounds

MAX_TOYS = 100_000_000


class Distribution(NamedTuple):
    """A test statistic under one hypothesis."""

    hypothesis: str
    toys: Floats
    asymptotic_tail: Callable[[float], SupportsFloat] | None  # the chance of at least that value
    weights: Floats | None = None  # which sum to 1; None if all toys count the same


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ToySummary:
    """How an answer was reached by toys, and how precisely."""

    seed: int
    sampling: Sampling
    thrown: int
    retried: int  # fits that needed another start
    failed: int  # toys that have no statistic; each counts against the claim
    uncertainties: Mapping[str, Any]  # from the number of toys, by the answer's JSON keys
    bounds: tuple[str, ...] = ()  # the keys that toys could not measure, which are bounds
    # For plots:
    statistic: str = ""
    observed: float | None = None
    distributions: tuple[Distribution, ...] = ()
    cls_curves: Floats | None = None  # rows of μ, five expected CLs, and the observed
    belt: Belt | None = None


def method(summary: ToySummary | None) -> str:
    """Return the words with which a table or a plot says where its numbers come from."""
    if summary is None:
        return "Asymptotic"
    return f"From {summary.thrown:,} {summary.sampling} toys of seed {summary.seed}"


def toy_fields(summary: ToySummary | None) -> dict[str, Any]:
    """Return what toys add to a result's JSON."""
    names = ("seed", "sampling", "thrown", "retried", "failed", "uncertainties", "bounds")
    return {"toys": {name: getattr(summary, name) for name in names}} if summary else {}


class ToyRun:
    """Throws toys on demand, and keeps only their statistics and weights.

    A question that can use toys from a mixture asks for `weighted`. The attribute of that name is
    then true, unless the run resumes or merges files of version 1, whose toys have no weights.
    """

    def __init__(
        self,
        problem: Problem,
        bounds: Bounds,
        poi: int,
        options: ToyOptions,
        *,
        weighted: bool = False,
    ) -> None:
        self.problem, self.weighted = problem, weighted
        self.toys = whole("toys", options.get("toys"), 1, MAX_TOYS) or 0
        sampling = options.get("sampling", "frequentist")
        check_choice("sampling", sampling, get_args(Sampling))
        model, data = problem.model, problem.data
        self.generator = ToyGenerator(
            model, problem.optimizer, sampling, bounds, poi, data.auxdata, problem.unchosen
        )
        self._parcel = Parcel(self.generator)
        self._workers = options.get("workers")
        # A batch lasts well under a second, and its size must not depend on the workers.
        n_parameters = len(model.labels) + len(data.counts) // 4
        self._batch_size = 2000 if n_parameters <= 12 else 125 if n_parameters <= 120 else 25
        self._done: dict[Ensemble, dict[tuple[int, int], Outcome]] = defaultdict(dict)
        self._journal: Journal | None = None
        self.seed = self._open_files(options)
        self._merged = tuple(self._done)

    def throw(self, truths: Mapping[Ensemble, Floats | Mixture], size: int) -> None:
        """Bring each ensemble, thrown at its truth, to `size` toys of this run's seed."""
        batches = _batches(truths, size, self._batch_size, self.seed)
        wanted = [batch for batch in batches if not self._has(batch)]
        outcomes = run_tasks(self._parcel, wanted, self._workers, "Throwing toys")
        for outcome, batch in zip(outcomes, wanted, strict=True):
            self._done[batch.ensemble][self.seed, batch.number] = outcome
            if self._journal:
                self._journal.add(store.record(batch.ensemble, batch.number, outcome))

    def pilot(self, ensemble: Ensemble, mixture: Mixture, size: int) -> WeightedToys:
        """Return toys that are the same in every run. They are neither kept nor counted."""
        batches = _batches({ensemble: mixture}, size, min(self._batch_size, size // 2), seed=0)
        outcomes = run_tasks(self._parcel, batches, self._workers, "Throwing pilot toys")
        rows = np.concatenate([outcome.statistics for outcome in outcomes])
        return WeightedToys.from_rows(rows, len(ensemble.nodes))

    def _has(self, batch: Batch) -> bool:
        """Tell whether a batch is done, and take it from the resume file if it is there."""
        key, done = (batch.seed, batch.number), self._done[batch.ensemble]
        if resumed := self._resumable.get((batch.ensemble, batch.number, batch.size)):
            done[key] = resumed
        return key in done and len(done[key].statistics) >= batch.size

    def statistics(self, ensemble: Ensemble) -> Floats:
        """Return a row for each toy of an ensemble, from every run."""
        if not (done := self._done[ensemble]):
            raise HistlikeError(
                "The merged files have no toys for this question. Ask it as the runs that wrote "
                "them did, or give a number of toys to throw."
            )
        return np.concatenate([done[key].statistics for key in sorted(done)])

    def weighted_toys(self, ensemble: Ensemble) -> WeightedToys:
        return WeightedToys.from_rows(self.statistics(ensemble), len(ensemble.nodes))

    def merged_nodes(self, statistic: Statistic, hypothesis: str) -> list[tuple[float, ...]]:
        """Return each set of nodes at which the merged files have toys of this kind."""
        return [
            e.nodes for e in self._merged if (e.statistic, e.hypothesis) == (statistic, hypothesis)
        ]

    def tested_values(self, statistic: Statistic, *hypotheses: str) -> list[float]:
        """Return each μ at which there are toys for all these hypotheses, rising."""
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

    def _open_files(self, options: ToyOptions) -> int:
        """Read the files to resume from and to merge, and return this run's seed."""
        asked = options.get("seed")
        seed = chosen_seed(asked)
        self._resumable: dict[tuple[Ensemble, int, int], Outcome] = {}
        resume, merge = options.get("resume"), options.get("merge") or ()
        if resume is None and not merge:
            return seed
        header = store.header(self.generator, self.problem.data, self.problem.blind)
        read = []
        if resume is not None:
            self._journal = journal = Journal(resume)
            if not journal.is_new:
                seed = store.seed_of(journal, header, "resume from")
                read.append(journal)
            if asked not in (None, seed):
                raise HistlikeError(
                    f"Cannot resume from {resume}: its seed is {seed}, not {asked}."
                )
            for ensemble, number, outcome in store.batches(journal):
                self._resumable[ensemble, number, len(outcome.statistics)] = outcome
        owners = {seed: "this run"} if self.toys else {}
        for journal in map(Journal, [merge] if isinstance(merge, str | os.PathLike) else merge):
            theirs = store.seed_of(journal, header, "merge")
            if theirs in owners:
                raise HistlikeError(
                    f"Cannot merge {journal.path}: it has the seed {theirs}, as {owners[theirs]} "
                    "does, so the same toys would count twice. Give each run its own seed."
                )
            owners[theirs] = str(journal.path)
            read.append(journal)
            for ensemble, number, outcome in store.batches(journal):
                self._done[ensemble][theirs, number] = outcome
        self.weighted = self.weighted and store.are_weighted(read)
        if self._journal and self._journal.is_new:
            version = store.WEIGHTED if self.weighted else store.UNWEIGHTED
            self._journal.begin(header | {"version": version, "seed": seed})
        return seed if self.toys else min(owners)


def _batches(
    truths: Mapping[Ensemble, Floats | Mixture], size: int, batch_size: int, seed: int
) -> list[Batch]:
    return [
        Batch(ensemble, seed, number, min(batch_size, size - first), truth, first)
        for ensemble, truth in truths.items()
        for number, first in enumerate(range(0, size, batch_size))
    ]


def chosen_seed(asked: int | None) -> int:
    seed = whole("seed", asked, 0, 2**63)
    return secrets.randbits(32) if seed is None else seed


def failed_toys(failed: int, thrown: int) -> list[str]:
    """Return the warning that failed toys call for, if there are any."""
    warning = (
        f"The fits of {failed} of {thrown} toys failed from every start. Each is counted "
        "on the side that weakens the result."
    )
    return [warning] * bool(failed)


def whole(name: str, value: int | None, least: int, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        raise HistlikeError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return None if value is None else int(value)
