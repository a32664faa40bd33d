"""The best fit that the verbs share: its minimum, its covariance and each uncertainty."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import FitError
from histlike._util.progress import track
from histlike.engine.covariance import Covariance, Curvature
from histlike.engine.shapes.fitted import compressed
from histlike.engine.tolerances import KINK_WIDTH, MIN_DAMPING
from histlike.infer.dependence import jacobian_at
from histlike.infer.derived import (
    at_turning_point,
)
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.model.corners import on_corners

Status = Literal["converged", "confirmed"]

_AT_CORNER = 1e-3  # of an uncertainty
_CORRELATED = 0.2  # A parameter with less correlation adds under 2% to another's uncertainty.
_HESSE_AGREEMENT = 0.05  # of an uncertainty
_MAX_SEARCHED = 8  # If more uncertainties need a profile, its fits do not seek other minima.
_MORE_DAMPING = 100.0  # the factor by which `BestFit.dampings` differ
_NO_EFFECT = 0.01  # a change of the yields, in σ, over a parameter's whole range
_OVERSTATED = 1.2  # times the longer side of the profile interval
_TURNING_POINT = 0.1  # There, a linear step of 1σ moves the yields by less than this many σ.


class BestFit(NamedTuple):
    """A fit that is good enough to report, and the curvature around it."""

    bounds: Bounds
    minimum: Minimum
    status: Status
    covariance: Covariance  # with the parameters on a bound held there
    uncertainties: Floats
    uncorrelated: Mask  # on a bound or along a flat direction, where the covariance says nothing
    unmeasured: Mask  # These change no fitted yield, or others can make up for their change.
    # If any are: the damped covariance, and one with far more damping of those parameters.
    dampings: tuple[Covariance, Covariance] | None
    # The inverse Hessian, by which the fit responds to a force. With weights it is no covariance.
    response: Covariance

    def propagated(self, uncertainties: Callable[[Covariance], Floats]) -> Floats:
        """Return uncertainties that follow from the covariance, or infinity for unmeasured ones.

        A singular Hessian is inverted with damping. What shrinks under more damping is unmeasured.
        """
        found = uncertainties(self.covariance)
        if self.dampings is None:
            return found
        damped, stiffer = map(uncertainties, self.dampings)
        return np.where(damped**2 > 2 * stiffer**2, math.inf, found)


def best_fit(problem: Problem, bounds: Bounds, start: Floats | None = None) -> BestFit:
    """Search thoroughly, find the uncertainties, and have Minuit check the result."""
    data, fitter = problem.data, problem.fitter
    minimum = problem.fit(data, bounds, problem.start if start is None else start, "thorough")
    curvature = exact = _curvature(problem, bounds, minimum)
    if problem.optimizer == "minuit":
        curvature = _by_hesse(problem, minimum, exact)
    on_bound = fitter.held(bounds, minimum.values).on_bound(minimum.values)
    response = curvature.covariance
    covariance = fitter.sandwich(data, minimum.values, response)
    sigmas = np.sqrt(curvature.variances if covariance is response else covariance.variances())
    is_flat = exact.flat & ~_at_edge_of_plateau(problem, minimum, exact)
    cornered = _at_corners(problem, minimum, exact)
    halved = exact.near_kink | cornered
    profiled = on_bound | exact.flat | halved
    for index in track(np.flatnonzero(profiled).tolist(), int(profiled.sum()), "Profiling"):
        profile = Profile(problem, data, bounds, index, minimum)
        profile = profile.local() if profiled.sum() > _MAX_SEARCHED else profile
        sigmas[index] = _profile_uncertainty(profile, halved[index], is_flat[index])
        if profile.best is not minimum:  # The profile has led to a deeper minimum.
            return best_fit(problem, bounds, profile.best.values)
    _mend_turning_points(problem, bounds, minimum, sigmas, profiled)
    undetermined = is_flat | np.isinf(sigmas)
    if (one_sided := exact.flat & ~undetermined).any():
        response = _with_prior(problem, bounds, minimum.values, one_sided, sigmas**2)
        covariance = fitter.sandwich(data, minimum.values, response)
    _warn(problem, on_bound, undetermined, exact.near_kink, cornered)
    checked = problem.optimizer == "auto" and not (minimum.on_kink or cornered.any())
    confirmed = checked and fitter.is_confirmed(data, minimum.values, exact)
    return BestFit(
        bounds,
        minimum,
        "confirmed" if confirmed else "converged",
        covariance,
        sigmas,
        on_bound | undetermined | one_sided,
        *_unmeasured(problem, bounds, minimum.values, exact._replace(flat=is_flat), sigmas),
        response,
    )


def _at_corners(problem: Problem, minimum: Minimum, exact: Curvature) -> Mask:
    """Return the parameters that are on a corner of a formula, and those correlated with them."""
    sigmas = np.sqrt(exact.variances) * exact.covariance.varied
    # Where the Hessian is flat on one side of a corner, its uncertainty is no scale.
    steps = _AT_CORNER * np.where(exact.flat, _AT_CORNER * (1 + np.abs(minimum.values)), sigmas)
    found = on_corners(problem.model.parameters, minimum.values, steps)
    if len(on := np.flatnonzero(found)):
        limits = _CORRELATED * np.outer(sigmas, sigmas[on])
        found |= (np.abs(exact.covariance.columns(on)) > limits).any(axis=1) & (sigmas > 0)
    return found


def _mend_turning_points(
    problem: Problem, bounds: Bounds, minimum: Minimum, sigmas: Floats, profiled: Mask
) -> None:
    """Take from the profile each uncertainty that the Hessian overstates, as that of k² near 0."""
    turning = at_turning_point(
        problem.fitter, compressed(problem.data), bounds, minimum.values, sigmas
    )
    mended = []
    for index in np.flatnonzero(turning & ~profiled).tolist():
        profile = Profile(problem, problem.data, bounds, index, minimum).local()
        if _OVERSTATED * (sigma := _profile_uncertainty(profile, False, False)) < sigmas[index]:
            sigmas[index] = sigma
            mended.append(problem.model.labels[index])
    problem.warn_of(
        mended,
        "turning-point",
        "The fit ends near a turning point of the yields in {}. The Hessian misleads there, so the "
        "uncertainty is the longer side of the profile interval.",
    )


def _at_edge_of_plateau(problem: Problem, minimum: Minimum, exact: Curvature) -> Mask:
    """Return the parameters that can raise an empty bin's rate from 0, where the fit has left it.

    The likelihood is level on one side of those, and yet measures them on the other.
    """
    at_zero = problem.model.likelihood.empty(problem.data) & (np.abs(minimum.rates) < KINK_WIDTH)
    if not (exact.flat.any() and at_zero.any()):
        return np.zeros_like(exact.flat)
    return jacobian_at(problem.model, minimum.values).acts_on(at_zero)


def _curvature(problem: Problem, bounds: Bounds, minimum: Minimum) -> Curvature:
    """Invert the Hessian. A parameter that does nothing within its bounds counts as flat.

    The Hessian knows no bounds, so a factor on a placeholder yield could make up for any other.
    """
    data, fitter, values = problem.data, problem.fitter, minimum.values
    found = fitter.curvature(data, bounds, values, minimum.on_kink)
    ranges = bounds.upper - bounds.lower
    if not (idle := _NO_EFFECT * np.sqrt(found.variances) > ranges).any():
        return found
    idle[idle] = np.sqrt(fitter.scales(data, values).information[idle]) * ranges[idle] < _NO_EFFECT
    others = fitter.curvature(data, bounds.fix_all(idle, values), values, minimum.on_kink)
    covariance = _with_prior(problem, bounds, values, idle, np.where(idle, ranges, 0) ** 2)
    return Curvature(covariance, covariance.variances(), others.flat | idle, others.near_kink)


def _with_prior(
    problem: Problem, bounds: Bounds, values: Floats, chosen: Mask, variances: Floats
) -> Covariance:
    """Return the covariance if the `chosen` parameters had constraints of these variances."""
    held = bounds.fix_all(bounds.on_bound(values), values)
    extra = MIN_DAMPING * problem.fitter.scales(problem.data, values).natural_precision
    extra[chosen & held.free] += 1 / variances[chosen & held.free]
    return problem.fitter.stiffened_covariance(problem.data, held, values, extra)


def _unmeasured(
    problem: Problem, bounds: Bounds, values: Floats, exact: Curvature, sigmas: Floats
) -> tuple[Mask, tuple[Covariance, Covariance] | None]:
    """Return `BestFit.unmeasured` and `BestFit.dampings`."""
    unmeasured = np.isinf(sigmas)
    if not exact.flat.any():
        return unmeasured, None
    # At a turning point, as k is in k² at 0, the Hessian is flat and yet k is measured.
    slopes = np.sqrt(problem.fitter.scales(problem.data, values).information)
    unmeasured |= exact.flat & (slopes * np.where(unmeasured, 0, sigmas) > _TURNING_POINT)
    stiffer = _with_prior(problem, bounds, values, unmeasured, exact.variances / _MORE_DAMPING)
    return unmeasured, (exact.covariance, stiffer) if unmeasured.any() else None


def _by_hesse(problem: Problem, minimum: Minimum, exact: Curvature) -> Curvature:
    """Return the curvature with Minuit's covariance, and warn where that is not the exact one."""
    if exact.flat.any():  # HESSE would fail, or force a matrix that means nothing.
        problem.warn(
            "The Hessian is singular, so HESSE is not run and the exact one is used.", "no-hesse"
        )
        return exact
    covariance = problem.fitter.hesse(problem.data, minimum.values, exact.covariance)
    if covariance is None:
        raise FitError("HESSE found no covariance at MIGRAD's minimum. Use the default optimizer.")
    variances = covariance.variances()
    differs = np.abs(variances - exact.variances) > 2 * _HESSE_AGREEMENT * exact.variances
    problem.warn_of(
        problem.model.parameters.labelled(differs & ~exact.near_kink),
        "hesse-differs",
        f"HESSE's uncertainties of {{}} differ by over {_HESSE_AGREEMENT:.0%} from those of the "
        "exact Hessian, which the default optimizer reports.",
    )
    return exact._replace(covariance=covariance, variances=variances)


def fit_unbounded_poi(problem: Problem, *pois: int) -> BestFit:
    """Return the best fit with no bounds on the POIs, which on a bound could not respond."""
    bounds = problem.bounds
    start = problem.minimize(problem.data, bounds, problem.start).values
    for poi in pois:
        bounds = bounds.with_limits(poi, *_released(problem, poi, start))
    best = best_fit(problem, bounds, start)
    for poi in pois:
        problem.check_released(poi, float(best.minimum.values[poi]))
    return best


def _released(problem: Problem, poi: int, values: Floats) -> list[float]:
    """Return no bounds, except those that choose a formula's solution or end its domain."""
    likelihood, ends = problem.model.likelihood, [each[poi] for each in problem.bounds]
    if poi in likelihood.compiled.formulas.ambiguous:
        return ends
    if poi not in likelihood.formula_inputs:
        return [-math.inf, math.inf]
    points = np.tile(values, (3, 1))
    points[1:, poi] = np.nextafter(ends, [-math.inf, math.inf])
    undefined = np.isnan(likelihood.parameters.with_derived(points))
    return [*np.where((undefined[1:] > undefined[0]).any(axis=1), ends, [-math.inf, math.inf])]


def _profile_uncertainty(profile: Profile, two_sided: bool, flat: bool) -> float:
    """Return the distance at which −2 ln L rises by 1, or infinity if the data set no such limit.

    That is the mean of the two sides if `two_sided`, and otherwise the larger. A side that ends
    at a bound does not count, unless the Hessian is `flat` and that side is the longer one.
    """
    guess = profile.width()
    distances = {side: profile.crossing(1.0, side, guess) for side in (+1, -1)}
    finite = [distance for distance in distances.values() if distance < math.inf]
    rooms = [
        abs(profile.bound(s) - profile.estimate) for s, d in distances.items() if d == math.inf
    ]
    if not finite or (flat and max(rooms, default=0) > max(finite)):
        return math.inf
    return sum(finite) / len(finite) if two_sided else max(finite)


def _warn(
    problem: Problem, on_bound: Mask, undetermined: Mask, near_kink: Mask, cornered: Mask
) -> None:
    labelled = problem.model.parameters.labelled
    problem.warn_of(
        labelled(cornered),
        "on-corner",
        "The fit ends on a corner of a formula, where the Hessian describes only one side. The "
        "uncertainties of {} are half of their profile intervals.",
    )
    problem.warn_of(
        labelled(near_kink),
        "on-kink",
        "The fit ends where a rate, a sample or a density just reaches 0. The Hessian misleads "
        "there, so the uncertainties of {} are half of their profile intervals.",
    )
    problem.warn_of(
        labelled(on_bound),
        "on-bound",
        "The fit ends on a bound of {}. An uncertainty there is one-sided and comes from the "
        "profile; the others are for that parameter held.",
    )
    remedy = "Fix one of them, or add a region that measures it."
    if problem.blind and not problem.asimov:
        remedy = (
            "For expected results with the blinded channels, use --asimov or --asimov-in blinded, "
            "or in Python asimov=True or asimov_in='blinded'."
        )
    problem.warn_of(
        labelled(undetermined),
        "undetermined",
        "The data do not determine {}: the likelihood is flat along some change of these. "
        + remedy,
    )
