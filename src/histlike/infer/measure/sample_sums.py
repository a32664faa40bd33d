"""Which samples each sum of yields holds, and the parts of the background's uncertainty."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.values import one_or_many
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import SampleSums, sum_gradients
from histlike.infer.measure.best_fit import BestFit
from histlike.infer.measure.breakdown import OTHER, group_members
from histlike.infer.measure.prefit import prefit_shifts
from histlike.infer.problem import Problem
from histlike.model.model import Model
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import Presentation

OF_SOURCES = (
    "The uncertainty of the background in all bins together. Post-fit, a source has the covariance "
    "of its own parameters. The fit correlates the sources, so those do not add up in quadrature."
)
Groups = Mapping[str, Iterable[str]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """What one parameter, or a group of them, adds to the uncertainty of a channel's background."""

    name: str
    prefit: float  # in events; 0 for a free factor
    postfit: float


def summed_samples(model: Model, sums: Groups | None) -> dict[str, set[str]]:
    """Return the names of the samples that each sum selects, or that share a label."""
    known = dict.fromkeys(sample.name for channel in model.channels for sample in channel.samples)
    patterns = {name: one_or_many(given) for name, given in (sums or {}).items()}
    for name, given in patterns.items():
        for pattern in given or [""]:
            if not matching([pattern], known):
                hint = suggestion(pattern, known) or f" The samples are {listing(known)}."
                raise HistlikeError(f"The sum {name!r} has no sample {pattern!r}.{hint}")
    found = {name: set(matching(given, known)) for name, given in patterns.items()}
    for label, names in shared_labels(model.presentation).items():
        if len(present := names & known.keys()) > 1 and found.setdefault(label, present) != present:
            raise HistlikeError(f"The sum {label!r} has the label of other samples. Rename it.")
    return found


def shared_labels(presentation: Presentation) -> dict[str, set[str]]:
    """Return the samples of each label that several have. Tables show their sum."""
    samples: dict[str, set[str]] = {}
    for name, style in presentation.samples.items():
        samples.setdefault(str(style.label or ""), set()).add(name)
    return {label: names for label, names in samples.items() if label and len(names) > 1}


def backgrounds(model: Model) -> list[Mask]:
    """Return for each channel which of its samples no POI scales, as a factor or in a term."""
    scaled = model.measurement.signal_factors
    return [
        np.array(
            [scaled.isdisjoint([*(f.name for f in s.factors), *s.terms.names]) for s in c.samples],
            dtype=bool,
        )
        for c in model.channels
    ]


def all_sums(model: Model, sums: Mapping[str, set[str]]) -> list[SampleSums]:
    """Return for each channel its samples one by one, the total, the background and the `sums`."""
    found = []
    for channel, background in zip(model.channels, backgrounds(model), strict=True):
        named = ([sample.name in names for sample in channel.samples] for names in sums.values())
        singles = np.eye(len(background), dtype=bool)
        members = np.vstack([singles, np.ones_like(background), background, *named])
        found.append(SampleSums(members, channel.n_bins))
    return found


def sources(
    before: Problem, after: Problem, best: BestFit, groups: Groups | None
) -> list[tuple[Source, ...]]:
    """Return the sources that act on each channel's background, the largest after the fit first."""
    model, members = before.model, _members(before, groups)
    pairs = zip(model.channels, backgrounds(model), strict=True)
    sums = [SampleSums(background[None], channel.n_bins) for channel, background in pairs]
    by_parameter = np.array(
        [shifts.sum_variances(model.parameters) for (shifts,) in prefit_shifts(model, before, sums)]
    )
    gradients = sum_gradients(Evaluator(after.model.likelihood.compiled), best.minimum.values, sums)

    def uncertainties(covariance: Covariance) -> Floats:
        variances, rows = covariance.variances(), []
        for mask in members.values():
            if mask.sum() == 1:
                rows.append(gradients[:, mask] ** 2 @ variances[mask])
            else:
                own = (gradients * mask).T
                rows.append(np.sum(own * covariance.times(own), axis=0))
        return np.sqrt(np.maximum(np.reshape(rows, (-1, len(sums))), 0))

    found = []
    for variances, postfit in zip(by_parameter, best.propagated(uncertainties).T, strict=True):
        parts = (
            Source(name=name, prefit=float(variances[mask].sum()) ** 0.5, postfit=sigma)
            for (name, mask), sigma in zip(members.items(), postfit.tolist(), strict=True)
        )
        acting = (each for each in parts if each.prefit or each.postfit)
        found.append(tuple(sorted(acting, key=lambda each: -each.postfit)))
    return found


def _members(problem: Problem, groups: Groups | None) -> dict[str, Mask]:
    """Return the groups as `breakdown` has them, and then each parameter that is in none."""
    parameters, members = problem.model.parameters, group_members(problem, [], groups)
    if OTHER not in (groups or problem.model.presentation.groups):
        members.pop(OTHER, None)
    left = problem.bounds.free & ~np.any([*members.values()], axis=0)
    for name in parameters.by_name:
        if (own := parameters.mask([name]) & left).any():
            members[name] = own | members.get(name, own)
    return members
