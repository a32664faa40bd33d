"""The posterior of a model with envelopes: a mixture of the posteriors of its discrete choices.

A choice weighs as its penalised maximum likelihood, as it does in a fit (Buckland, Burnham and
Augustin, Biometrics 53 (1997) 603). Its integral over flat priors would only measure their bounds.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from histlike._util.arrays import read_only
from histlike._util.errors import HistlikeError, ZeroLikelihoodError, listing
from histlike.infer.bayes.sampler import Draws
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.minimize.choices import allowed_choices
from histlike.minimize.minimum import Minimum

_MAX_COMBINATIONS = 64
_LEAST_WEIGHT = 1e-3  # relative to the best choice's


def weighty_choices(
    problem: Problem, bounds: Bounds, best: Minimum
) -> list[tuple[float, Bounds, Minimum]]:
    """Return the weight, the bounds and the fit of each combination of choices that matters."""
    likelihood = problem.model.likelihood
    if not (positions := [envelope.position for envelope in likelihood.envelopes]):
        return [(1.0, bounds, best)]
    allowed = allowed_choices(likelihood, bounds)
    if (count := math.prod(map(len, allowed))) > _MAX_COMBINATIONS:
        raise HistlikeError(
            f"The envelopes allow {count:,} combinations of shapes, too many to sample. Hold some "
            f"of {listing(likelihood.labels[j] for j in positions)} with --fix, or fixed=."
        )
    found = []
    for choices in product(*allowed):
        start = best.values.copy()
        start[positions] = choices
        with suppress(ZeroLikelihoodError):
            held = problem.fitter.held(bounds, start)
            fit = problem.minimize(problem.data, held, start, "thorough")
            if (weight := math.exp(best.delta_nll - fit.delta_nll)) > _LEAST_WEIGHT:
                found.append((weight, held, fit))
    return sorted(found, key=lambda each: -each[0])


def mixed(of_choices: Sequence[Draws], weights: Sequence[float], seed: int) -> Draws:
    """Take each draw from a random choice. Only the parameters that all of them have are kept."""
    (first, diagnostics), *others = of_choices
    if not others:
        return first, diagnostics
    shape, shares = next(iter(first.values())).shape, np.array(weights) / sum(weights)
    picked = np.random.default_rng(seed).choice(len(shares), (1, *shape), p=shares)
    common = (name for name in first if all(name in samples for samples, _ in others))
    stacks = {name: np.array([samples[name] for samples, _ in of_choices]) for name in common}
    worst = max((each for _, each in of_choices), key=lambda each: each.divergences)
    return {n: read_only(np.take_along_axis(x, picked, 0)[0]) for n, x in stacks.items()}, worst
