"""The chains of one posterior: all together, or mode by mode."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.parallel import Workers, run_tasks
from histlike.infer.bayes.chains import Chain, Diagnostics, Sampling, check_visited, diagnose
from histlike.infer.bayes.modes import Mode, Modes, weigh
from histlike.infer.bayes.target import LogPosterior
from histlike.infer.problem import Problem

SEVERAL_MODES = "several-modes"  # the code of a warning
Draws = tuple[dict[str, Floats], Diagnostics]  # by parameter: [chain, draw]

_NOTICEABLE_WEIGHT = 1e-3
_MAX_MODES_SHOWN = 4


def _chain(
    sampling: Sampling, target: LogPosterior, task: tuple[Floats, np.random.SeedSequence]
) -> Chain:
    return sampling.run(target.copy(), *task)


class Sampler:
    """Runs the chains of one posterior."""

    def __init__(
        self, problem: Problem, modes: Modes, chains: int, seed: int, workers: Workers
    ) -> None:
        self._problem, self._modes, self._workers = problem, modes, workers
        self._chains, self._seed = chains, seed
        self._targets: list[LogPosterior] = []
        self._free = modes.found[0].chart.free
        self._labels = [problem.model.labels[i] for i in self._free]

    def _target(self, number: int) -> LogPosterior:
        model, data = self._problem.model, self._problem.data
        for values, chart, _ in self._modes.found[len(self._targets) : number + 1]:
            target = LogPosterior(chart, model, data, values).compressed()
            self._targets.append(target.flattened())
        return self._targets[number]

    def _run(self, sampling: Sampling, number: int, origins: Iterable[Floats]) -> list[Chain]:
        """Run the chains in the coordinates of one mode, from each of the origins in turn."""
        seeds = np.random.SeedSequence(self._seed).spawn((number + 1) * self._chains)
        tasks = list(zip(cycle(origins), seeds[-self._chains :]))
        work = partial(_chain, sampling, self._target(number))
        return list(run_tasks(work, tasks, self._workers, "Sampling"))

    def together(self, sampling: Sampling) -> Draws:
        """Sample with chains that must pass between the modes by themselves."""
        best, *others = self._modes.found
        runs = self._run(sampling, 0, (mode.values for mode in self._modes.found))
        for other in others:
            k = self._parting(other)
            draws, index = np.array([run.values[:, k] for run in runs]), self._free[k]
            check_visited(self._labels[k], draws, best.values[index], other.values[index])
        return self._checked(runs)

    def by_mode(self, sampling: Sampling) -> Draws:
        """Sample each mode on its own, and weigh them against each other."""
        modes, sampling = self._modes, replace(sampling, in_z=True)
        modes.add_combinations()
        runs = [self._run(sampling, k, [mode.values]) for k, mode in enumerate(modes.found)]
        chains, weights = weigh(modes, self._targets, runs, np.random.default_rng(self._seed))
        self._warn_of_modes(weights)
        return self._checked(chains)

    def _parting(self, other: Mode) -> int:
        """Return the free parameter in which a mode differs most from the best fit."""
        best = self._modes.found[0]
        shifts = np.abs(other.values - best.values)[self._free]
        return int(np.argmax(shifts / (best.chart.softness + other.chart.softness)))

    def _warn_of_modes(self, weights: Mapping[int, float]) -> None:
        found, problem = self._modes.found, self._problem
        heaviest = sorted(weights, key=weights.__getitem__, reverse=True)
        if len(heaviest := [k for k in heaviest if weights[k] >= _NOTICEABLE_WEIGHT]) < 2:
            return
        parting = sorted({self._parting(found[k]) for k in heaviest if k})
        names = [self._labels[k] for k in parting]
        shown = [
            f"{100 * weights[k]:.3g}% at "
            + ", ".join(map("{} = {:.3g}".format, names, found[k].values[self._free[parting]]))
            for k in heaviest[:_MAX_MODES_SHOWN]
        ]
        problem.warn(
            f"The posterior has {len(heaviest)} separate modes, and an interval may span the gaps "
            f"between them. It has {'; '.join(shown)}.",
            SEVERAL_MODES,
            names,
        )

    def _checked(self, runs: list[Chain]) -> Draws:
        values = read_only(np.stack([chain.values.T for chain in runs], axis=1))
        by_label = dict(zip(self._labels, values, strict=True))
        samples = {name: by_label[name] for name in self._problem.model.labels if name in by_label}
        return samples, diagnose(self._labels, values, sum(chain.divergences for chain in runs))
