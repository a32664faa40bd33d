"""The simplified likelihood: Poisson bins over one background with a Gaussian covariance."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json, plain
from histlike.infer.dependence import jacobian_at
from histlike.infer.measure.best_fit import best_fit
from histlike.infer.measure.comparison import Comparison, compare
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.model.model import Model
from histlike.workspace.document import Source, Workspace, as_workspace, shared_document
from histlike.workspace.edit.common import (
    by_name,
    component_bins,
    modifiers_of,
    realign,
    samples_of,
    settings_of,
    with_settings,
)
from histlike.workspace.marks import Marks, marks_of, with_marks
from histlike.workspace.structure import refuse_shapes
from histlike.workspace.validate.schema import with_version

MAX_BINS = 1000  # The covariance is dense, and so is the workspace that holds it.

# A free normalisation has no constraint at all. Leaving it this share of its post-fit precision
# keeps its variation to ten post-fit σ, which any minimiser can handle.
_MIN_PRECISION = 0.01
_POOR = 0.2  # a relative change of the limit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SimplifyResult(FittedResult):
    """The simplified workspace, and the post-fit background that it stands for."""

    workspace: Workspace
    bins: tuple[str, ...]
    background: Floats
    covariance: Floats
    effect: Comparison | None  # of the full likelihood with this one; None if there is no signal

    @property
    def uncertainties(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    def _fields(self) -> dict[str, Any]:
        names = ("bins", "background", "uncertainties", "covariance")
        effect = self.effect and self.effect._fields()
        return {"version": 1, **self._named(*names), "effect": effect}


@checked
def simplify(
    source: Source,
    *,
    control: Iterable[str] | None = None,
    as_fitted: bool = False,
    measurement: str | None = None,
) -> SimplifyResult:
    """Replace the backgrounds by one post-fit sample a channel, and compare the limits.

    The covariance of the bins becomes one histosys for each of its independent directions.
    Validation regions are left out. Channels keep their blinding and their "clip_samples".

    - `control`: names, patterns or roles of the channels to fit and then leave out. By default all
      are fitted and kept. The constraints are then loosened so that the data do not count twice:
      a fit of the result with no signal returns the post-fit yields and covariance.
    - `as_fitted`: do not loosen the constraints.
    - `measurement`: the one to fit, if not the default.
    """
    full = as_workspace(source)
    model = full.model(measurement)
    has_terms = any(sample.terms.names for each in model.channels for sample in each.samples)
    refuse_shapes(model.channels, "A simplified likelihood")
    if has_terms or model.parameters.formulas or model.likelihood.gaussian.any():
        raise HistlikeError(
            "A simplified likelihood has Poisson bins and plain factors, so it cannot stand for a "
            "model with formulas, terms or Gaussian channels. Simplify the workspace without them."
        )
    problem = Problem(model, {"channels": control})
    channels = _kept_channels(problem, control is not None)
    kept = np.concatenate([np.arange(model.bins[n].start, model.bins[n].stop) for n in channels])
    if len(kept) > MAX_BINS:
        raise HistlikeError(
            f"The simplified likelihood would have {len(kept)} bins, and the limit is {MAX_BINS}. "
            "Leave out channels with --control, or merge bins."
        )
    with serial_blas:
        values, background, covariance = _post_fit(problem, kept)
        counts = problem.data.counts[kept]
        unused = np.full_like(counts, np.nan)
        modes, centres = _modes(background, covariance, unused if as_fitted else counts)
    if as_fitted and not np.isnan(counts).all():
        problem.warn(
            "The post-fit uncertainty already holds these bins' data, so a fit counts them twice "
            "and the limit comes out too tight."
        )
    document = _without_background(full.to_json(), model, channels, values)
    shown = np.where(np.isnan(problem.shown.counts[kept]), background, problem.shown.counts[kept])
    signals = by_name(sample for _, sample in samples_of(document))
    _add_background(document, background, modes, centres, shown)
    presentation = full.presentation
    presentation = replace(
        presentation,
        channels={n: style for n, style in presentation.channels.items() if n in channels},
        samples={n: style for n, style in presentation.samples.items() if n in signals},
    )
    document = with_marks(plain(document), Marks(marks_of(shared_document(full)).blind))
    simple = Workspace(with_version(document), side_file=presentation)
    effect = _effect(problem, simple.model())
    result = SimplifyResult(
        workspace=simple,
        bins=tuple(model.likelihood.bin_labels[b] for b in kept),
        background=read_only(background),
        covariance=read_only(covariance),
        effect=effect,
        warnings=tuple(dict.fromkeys([*problem.warnings, *(effect.warnings if effect else ())])),
    )
    return problem.completed(result)


def _kept_channels(problem: Problem, drop_fitted: bool) -> list[str]:
    bins, counts = problem.model.bins, problem.data.counts
    names = [channel.name for channel in problem.model.channels if not channel.validation]
    kept = [name for name in names if not drop_fitted or np.isnan(counts[bins[name]]).all()]
    if not kept:
        raise HistlikeError("Every channel is a control channel, so none is left. Name fewer.")
    return kept


def _post_fit(problem: Problem, kept: NDArray[np.intp]) -> tuple[Floats, Floats, Floats]:
    """Return the parameters of a fit with no signal, and the yields and covariance of some bins."""
    model, bounds = problem.model, problem.bounds
    for poi in model.likelihood.poi_positions:
        bounds = bounds.fix(poi, 0.0)
    best = best_fit(problem, bounds)
    values = best.minimum.values
    slopes = jacobian_at(model, values).rows(kept)
    covariance = slopes @ best.covariance.times(slopes.T)
    sigmas = best.propagated(lambda v: np.sum(slopes.T * v.times(slopes.T), axis=0).clip(0) ** 0.5)
    if np.isinf(sigmas).any():
        names = listing(model.parameters.labelled(best.unmeasured))
        raise HistlikeError(
            f"The fitted channels do not measure {names}, so the background has no finite "
            "uncertainty. Fix that, or fit a region that measures it."
        )
    return values, problem.fitter.expected(values).counts[kept], (covariance + covariance.T) / 2


def _modes(background: Floats, covariance: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return each bin's shift for 1σ of each independent constraint, and the constraints' centres.

    The Poisson terms of `counts` (NaN where not fitted) are divided out of the post-fit Gaussian.
    In units of the post-fit σ they have a precision w, so the constraint gets 1 − w. Its centre
    cancels their slope.
    """
    sigma = np.sqrt(np.diag(covariance))
    unit = np.where(sigma > 0, sigma, 1)
    variances, directions = np.linalg.eigh(covariance / np.outer(unit, unit))
    real = variances > 1e-10
    root = unit[:, None] * directions[:, real] * np.sqrt(variances[real])
    used = ~np.isnan(counts) & (background > 0)
    n, nu = np.where(used, counts, 0), np.where(used, background, 1)
    precision, rotation = np.linalg.eigh(root.T @ ((n / nu**2)[:, None] * root))
    modes = root @ rotation / np.sqrt(np.maximum(1 - precision, _MIN_PRECISION))
    modes = modes[:, np.argsort(-np.linalg.norm(modes / unit[:, None], axis=0))]
    return modes, modes.T @ np.where(used, 1 - n / nu, 0)


def _without_background(full: Json, model: Model, channels: list[str], values: Floats) -> Json:
    """Return the document of the signal alone, with the settings that it needs."""
    given = by_name(full["channels"])

    scaled = model.measurement.signal_factors

    def is_signal(sample: Json) -> bool:
        return any(m["name"] in scaled and m["data"] is None for m in sample["modifiers"])

    signal = [given[n] | {"samples": [*filter(is_signal, given[n]["samples"])]} for n in channels]
    document = full | {"channels": signal}
    measurement = by_name(full["measurements"])[model.measurement.name]
    needed = by_name(modifiers_of(document))
    settings = {n: entry for n, entry in settings_of(measurement).items() if n in needed}
    shared = {m["name"] for _, s in samples_of(full) if not is_signal(s) for m in s["modifiers"]}
    for name in sorted(shared & needed.keys()):
        if needed[name]["type"] in ("normfactor", "shapefactor"):
            # Only the background measured it. Left free on the signal, it would hide the POI.
            fitted = values[model.parameters.components(name)].tolist()
            settings[name] = settings.get(name, {"name": name}) | {"inits": fitted, "fixed": True}
    measurement = with_settings(measurement, settings.values())
    return document | {
        "measurements": [realign(measurement, component_bins(full), component_bins(document), [])]
    }


def _add_background(
    document: Json, background: Floats, modes: Floats, centres: Floats, counts: Floats
) -> None:
    """Add the background, its constraints and the counts to the document."""
    taken = [each["name"] for _, s in samples_of(document) for each in (s, *s["modifiers"])]
    name, start = _unused("background", taken), 0
    names = [f"{name}_{number}" for number in range(len(centres))]
    sizes = by_name(document["observations"])
    document["observations"] = []
    for channel in document["channels"]:
        bins = slice(start, start := start + len(sizes[channel["name"]]["data"]))
        nominal = background[bins]
        modifiers = [
            {
                "name": n,
                "type": "histosys",
                "data": {"hi_data": nominal + s, "lo_data": nominal - s},
            }
            for n, s in zip(names, modes[bins].T, strict=True)
            if s.any()
        ]
        channel["samples"].insert(0, {"name": name, "data": nominal, "modifiers": modifiers})
        document["observations"].append({"name": channel["name"], "data": counts[bins]})
    document["measurements"][0]["config"]["parameters"] += [
        {"name": n, "auxdata": [centre]} for n, centre in zip(names, centres, strict=True) if centre
    ]


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"all_{name}", taken) if any(t.startswith(name) for t in taken) else name


def _effect(problem: Problem, simple: Model) -> Comparison | None:
    if not simple.pois:
        problem.warn("No signal is left to test, so the effect on the limit is unknown.")
        return None
    effect = compare(problem.model, simple)
    pairs = [(each.observed or 1, each.expected[2]) for each in effect.limits or ()]
    if any(abs(new / old - 1) > _POOR for old, new in zip(*pairs, strict=True)):
        problem.warn(
            f"A limit moves by more than {_POOR:.0%}, so the simplified likelihood is a poor "
            "stand-in for this signal. Prefer the full one."
        )
    return effect
