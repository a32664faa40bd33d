"""The record of results: the numbers that a release must give, each with its tolerance."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from histlike import __version__
from histlike._util.errors import HistlikeError, listing
from histlike._util.parallel import Workers
from histlike._util.values import Json
from histlike.infer.hypotest.significance import significance
from histlike.infer.measure.fit import fit
from histlike.infer.measure.interval import interval
from histlike.infer.signal_strength import is_signal_strength
from histlike.model.model import Model
from histlike.searches.grid import grid
from histlike.searches.point import GridPoint
from histlike.searches.signals import Point, Release
from histlike.workspace.document import Workspace
from histlike.workspace.patchset import Patchset

VERSION = "histlike-record-1"
BAND = ("exp-2", "exp-1", "exp", "exp+1", "exp+2")

Question = Literal["exclusion", "significance", "fit"]

_SMALLEST_CLS = 1e-9  # Below this only the smallness counts, as the tail magnifies any rounding.
_GUARD_DIGITS = 3


class Answer(NamedTuple):
    value: float
    scale: float  # what the relative tolerance is a fraction of


Answers = dict[str, dict[str, Answer]]  # by point and quantity


def paired(background: Workspace, patchset: Patchset) -> Release:
    """Pair the two without a look at the digest, so that a changed background can be refitted."""
    points = tuple(Point(entry.name, entry.values, {"main": entry.patch}) for entry in patchset)
    return Release(labels=patchset.labels, backgrounds={"main": background}, points=points)


def make_record(
    release: Release, measurement: str, cl: float, tolerance: float, workers: Workers
) -> tuple[Json, list[str]]:
    """Return the record, and the warnings of the fits behind it."""
    questions = _questions(release, measurement)
    answers, warnings = compute(release, questions, measurement, cl, workers)
    if not any(answers.values()):
        raise HistlikeError(" ".join(["There is no result to publish.", *warnings]))
    points = [
        {
            "name": point.name,
            "values": list(point.values),
            "results": {key: _entry(each, tolerance) for key, each in answers[point.name].items()},
        }
        for point in release
    ]
    record = {
        "version": VERSION,
        "histlike": __version__,
        "measurement": measurement,
        "cl": cl,
        "questions": questions,
        "labels": list(release.labels),
        "points": points,
    }
    return record, warnings


def _questions(release: Release, measurement: str) -> list[Question]:
    workspace = release.workspace(release.points[0], measurement=measurement)
    if len(workspace.measurement(measurement).pois) != 1 or not _scales_a_signal(
        release, measurement
    ):
        return ["fit"]
    if len(release) > 1:
        return ["exclusion"]
    blind = workspace.blinded
    return ["exclusion", "significance"] if blind else ["exclusion", "significance", "fit"]


def _scales_a_signal(release: Release, measurement: str) -> bool:
    """Tell whether the POI is a signal strength, at the first point that has the POI at all."""
    models = (release.workspace(p, measurement=measurement).model(measurement) for p in release)
    return next((is_signal_strength(model) for model in models if model.pois), True)


def _entry(answer: Answer, relative: float) -> Json:
    """Drop the digits that carry only rounding, so that the file rarely depends on the machine."""
    tolerance = float(f"{relative * answer.scale:.2g}")
    if not (math.isfinite(answer.value) and 0 < tolerance < math.inf):
        return {"value": answer.value if math.isfinite(answer.value) else None, "tolerance": 0}
    # A CLs far below its tolerance still keeps its leading digits, for the tables.
    digits = _GUARD_DIGITS - math.floor(math.log10(min(tolerance, abs(answer.value) or tolerance)))
    return {"value": round(answer.value, digits) + 0.0, "tolerance": tolerance}


def compute(
    release: Release, questions: Sequence[Question], measurement: str, cl: float, workers: Workers
) -> tuple[Answers, list[str]]:
    """Return every answer that can be had, and warnings that tell of those that cannot."""
    answers: Answers = {point.name: {} for point in release}
    warnings: list[str] = []
    if "exclusion" in questions:
        found = grid(release, limits=True, cl=cl, measurement=measurement, workers=workers)
        warnings += found.warnings
        for tested in found:
            answers[tested.name] |= _exclusion(tested)
    for question in (each for each in _OF_A_MODEL if each in questions):
        for point in release:
            try:
                model = release.workspace(point, measurement=measurement).model(measurement)
                answers[point.name] |= _OF_A_MODEL[question](model, warnings)
            except HistlikeError as error:
                warnings.append(f"The {question} of {listing([point.name])} failed. {error}")
    return answers, list(dict.fromkeys(warnings))


def _exclusion(point: GridPoint) -> Iterator[tuple[str, Answer]]:
    for name, result, least in (("CLs", point.cls, _SMALLEST_CLS), ("limit", point.limit, 0)):
        values = (
            zip(("obs", *BAND), (result.observed, *result.expected), strict=True) if result else ()
        )
        for curve, value in values:
            if value is not None:
                yield f"{name}_{curve}", Answer(value, max(value, least))


def _significance(model: Model, warnings: list[str]) -> dict[str, Answer]:
    result = significance(model)
    warnings += result.warnings
    values = {"z_obs": result.observed, "z_exp": result.expected}
    return {name: Answer(z, max(z, 1)) for name, z in values.items() if z is not None}


def _fit(model: Model, warnings: list[str]) -> dict[str, Answer]:
    best = fit(model)
    warnings += best.warnings
    answers = {"twice_nll": Answer(best.twice_nll, 1)}
    for poi in (poi for poi in model.pois if poi not in best.fixed):
        ends = interval(model, poi)
        warnings += ends.warnings
        on_its_scale = partial(Answer, scale=best.uncertainty(poi))
        answers[f"fit:{poi}"] = on_its_scale(best[poi])
        answers[f"lower:{poi}"] = on_its_scale(ends.lower)
        answers[f"upper:{poi}"] = on_its_scale(ends.upper)
    return answers


_OF_A_MODEL: dict[Question, Callable[[Model, list[str]], dict[str, Answer]]] = {
    "significance": _significance,
    "fit": _fit,
}
