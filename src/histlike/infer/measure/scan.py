"""The profile likelihood of one parameter, as a curve."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.progress import track
from histlike.infer.measure.interval import best_profile, search_bounds
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile, asimov_profile
from histlike.infer.region import region
from histlike.infer.result import FittedResult
from histlike.infer.roots import Piece
from histlike.infer.verb import verb
from histlike.minimize.choices import allowed_choices

_REACH = 2.5  # how far a scan goes by default, in σ
_OPEN = 10.0  # how far it goes where the profile never rises that much, in conditional σ


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Curves:
    """t = −2Δln L on one dataset, at each of a scan's values; infinite where L is 0."""

    best: float
    total: Floats
    statistical: Floats  # with every other constrained parameter held at its best fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanResult(FittedResult):
    """The observed and the expected profile of one parameter, at each of `values`."""

    parameter: str
    values: Floats
    observed: Curves | None  # None with `asimov`
    expected: Curves  # on the pre-fit Asimov data
    # By each shape of an envelope: t with that choice held, on the observed data if there are any.
    # With several envelopes the key is "parameter=shape".
    choices: Mapping[str, Floats] = field(default_factory=dict)

    def _fields(self) -> dict[str, Any]:
        return {key: x for key, x in super()._fields().items() if key != "choices" or self.choices}


@verb
def scan(
    problem: Problem,
    parameter: str | None = None,
    *,
    between: tuple[float, float] | None = None,
    points: int = 41,
    **_: Unpack[FitKeywords],
) -> ScanResult:
    """Return t = −2Δln L along one parameter, minimised over the others.

    - `parameter` (or `poi`): any parameter or formula; by default the POI.
    - `between`: the range to scan; by default ±2.5σ around every solution.
    - `points`: the number of evenly spaced values. By default each of several solutions
      gets as many again, across its own range.
    """
    problem, index = problem.with_poi(parameter)
    bounds = search_bounds(problem, index)
    expected = asimov_profile(problem, bounds, index, bounds.clip(problem.prefit))
    observed = None if problem.asimov else best_profile(problem, bounds, index)
    profiles = [expected] if observed is None else [observed, expected]
    values = _values(profiles, points) if between is None else np.linspace(*between, points)
    curves = [_curves(problem, profile, values) for profile in profiles]
    return ScanResult(
        parameter=problem.model.labels[index],
        values=read_only(values),
        observed=None if observed is None else curves[0],
        expected=curves[-1],
        choices=dict(_of_choices(problem, profiles[0], values)),
    )


def _of_choices(problem: Problem, profile: Profile, values: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the curve of each discrete choice, counted from the deepest minimum of them all."""
    likelihood, bounds = problem.model.likelihood, profile.bounds
    for envelope, allowed in zip(
        likelihood.envelopes, allowed_choices(likelihood, bounds), strict=True
    ):
        prefix = f"{likelihood.labels[envelope.position]}=" * (len(likelihood.envelopes) > 1)
        for choice in allowed:
            held = bounds.fix(envelope.position, choice)
            best = problem.minimize(profile.data, held, profile.best.values)
            own = Profile(problem.without_warnings(), profile.data, held, profile.index, best)
            curve = _curve(own, values) / own.scale + 2 * (
                own.best.delta_nll - profile.best.delta_nll
            )
            yield prefix + envelope.names[choice], read_only(profile.scale * curve.clip(0))


def _values(profiles: list[Profile], points: int) -> Floats:
    """Return even steps across all solutions, and finer ones across each of several."""
    by_profile = [_pieces(profile) for profile in profiles]
    values = np.linspace(
        min(x[0][0] for x in by_profile), max(x[-1][1] for x in by_profile), points
    )
    if any(len(pieces) > 1 for pieces in by_profile):
        for low, high in (piece for pieces in by_profile for piece in pieces):
            if np.count_nonzero((low <= values) & (values <= high)) < points / 2:
                kept = values[(values < low) | (values > high)]
                values = np.union1d(kept, np.linspace(low, high, points))
    return values


def _pieces(profile: Profile) -> list[Piece]:
    """Return the ranges in which √t is below `_REACH`. One that is open is cut short."""
    width = profile.width()
    if profile.has_solutions or profile.other_minima():
        pieces = region(profile, _REACH)
    else:
        down, up = (profile.crossing(_REACH, side, _REACH * width) for side in (-1, +1))
        lower, upper = np.clip([profile.estimate - down, profile.estimate + up], *profile.span)
        pieces = [(lower, upper)]
    ends = np.ravel(pieces)
    is_open = np.isinf(ends) | (np.isin(ends, profile.span) & profile.is_formula)
    closed = [*ends[~is_open], profile.estimate]
    ends[is_open] = np.clip(ends, min(closed) - _OPEN * width, max(closed) + _OPEN * width)[is_open]
    return list(zip(ends[::2].tolist(), ends[1::2].tolist(), strict=True))


def _curves(problem: Problem, profile: Profile, values: Floats) -> Curves:
    total = _curve(profile, values)
    constrained = problem.model.parameters.constrained
    statistical = _curve(profile.fix(constrained), values)
    return Curves(best=profile.estimate, total=total, statistical=statistical)


def _curve(profile: Profile, values: Floats) -> Floats:
    outwards = sorted(values.tolist(), key=lambda value: abs(value - profile.estimate))
    for value in track(outwards, len(outwards), "Scanning"):
        profile.t(value)
    # Only now is the deepest minimum known, from which t is counted.
    return read_only(np.array([profile.t(value)[0] for value in values.tolist()]))
