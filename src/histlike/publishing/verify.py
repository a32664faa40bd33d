"""A release's record of results, and `verify`, which checks its files and recomputes the record."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from histlike import __version__
from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError, WorkspaceError, listing
from histlike._util.files import FilePath, expanded, parse_json
from histlike._util.parallel import Workers
from histlike._util.result import Result
from histlike._util.values import Json, member
from histlike.infer.dependence import is_signal_strength
from histlike.infer.hypotest.significance import significance
from histlike.infer.measure.crossings import smooth_intervals
from histlike.infer.measure.fit import fit
from histlike.infer.measure.interval import interval
from histlike.infer.problem import Problem
from histlike.model.model import Model
from histlike.publishing import package
from histlike.publishing.package import FileCheck, Files
from histlike.searches.corrections import UNCORRECTED, clipping_corrections, validation_correction
from histlike.searches.grid import grid
from histlike.searches.point import GridPoint
from histlike.searches.signals import Point, Release
from histlike.workspace.document import Workspace, shared_document
from histlike.workspace.files import RawWorkspace, with_side_files
from histlike.workspace.marks import without_marks
from histlike.workspace.patchset import Patchset
from histlike.workspace.side_file import SideFile
from histlike.workspace.validate.faults import validation_error
from histlike.workspace.validate.schema import schema_faults

VERSION = "histlike-record-1"
BAND = ("exp-2", "exp-1", "exp", "exp+1", "exp+2")

Question = Literal["exclusion", "significance", "fit"]

_SMALLEST_CLS = 1e-9  # Below this only the smallness counts, as the tail magnifies any rounding.
_GUARD_DIGITS = 3


class Answer(NamedTuple):
    value: float
    scale: float  # what the relative tolerance is a fraction of


Answers = dict[str, dict[str, Answer]]  # by point and quantity


def as_release(background: Workspace, patchset: Patchset) -> Release:
    """Return a `Release` without checking the digest, so a changed background can be fitted."""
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
    """Return a value and its tolerance, rounded so that the file rarely depends on the machine."""
    tolerance = float(f"{relative * answer.scale:.2g}")
    if not (math.isfinite(answer.value) and 0 < tolerance < math.inf):
        return {"value": answer.value if math.isfinite(answer.value) else None, "tolerance": 0}
    # A CLs far below its tolerance still keeps its leading digits, for the tables.
    digits = _GUARD_DIGITS - math.floor(math.log10(min(tolerance, abs(answer.value) or tolerance)))
    return {"value": round(answer.value, digits) + 0.0, "tolerance": tolerance}


def compute(
    release: Release, questions: Sequence[Question], measurement: str, cl: float, workers: Workers
) -> tuple[Answers, list[str]]:
    """Return the results by point and quantity, and warnings, also for each that failed."""
    answers: Answers = {point.name: {} for point in release}
    warnings: list[str] = []
    if "exclusion" in questions:
        found = grid(release, limits=True, cl=cl, measurement=measurement, workers=workers)
        warnings += found.warnings
        for tested in found:
            answers[tested.name] |= _exclusion(tested)
    verbs = {"significance": _significance, "fit": _fit}
    for question in (each for each in verbs if each in questions):
        for point in release:
            try:
                model = release.workspace(point, measurement=measurement).model(measurement)
                answers[point.name] |= verbs[question](model, warnings)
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
    pois = [poi for poi in model.pois if poi not in best.fixed]
    for poi, (lower, upper) in _intervals(model, pois, best.values, warnings):
        on_its_scale = partial(Answer, scale=best.uncertainty(poi))
        answers[f"fit:{poi}"] = on_its_scale(best[poi])
        answers[f"lower:{poi}"] = on_its_scale(lower)
        answers[f"upper:{poi}"] = on_its_scale(upper)
    return answers


def _intervals(
    model: Model, pois: Sequence[str], start: Floats, warnings: list[str]
) -> Iterator[tuple[str, tuple[float, float]]]:
    """Yield the outer ends of each POI's `interval`. Those of several are first tried together."""
    problem, indices, known = Problem(model, {}), list(map(model.parameters.index, pois)), {}
    if len(pois) > 1:
        with serial_blas:
            best = problem.minimize(problem.data, problem.bounds, np.nan_to_num(start), "thorough")
            known = smooth_intervals(problem, problem.bounds, best, indices, 1.0)
    for poi, index in zip(pois, indices, strict=True):
        if index in known and known[index][0] > problem.bounds.lower[index]:
            yield poi, known[index]
        else:
            found = interval(model, poi)
            warnings += found.warnings
            yield poi, (found.lower, found.upper)


class Stored(NamedTuple):
    """The documents of a release."""

    background: Workspace
    patchset: Patchset
    record: Json
    files: Files  # the background and its side file, as they are published


class NumberCheck(NamedTuple):
    point: str
    quantity: str
    recorded: float
    found: float  # NaN if it could not be computed
    tolerance: float
    cause: str | None = None  # the corrected default behind a difference from an earlier histlike

    @property
    def agrees(self) -> bool:
        # The record has one way to write an infinity of either sign.
        unbounded = abs(self.found) == self.recorded == math.inf
        return unbounded or abs(self.found - self.recorded) <= self.tolerance


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VerifyResult(Result):
    """Every comparison made. The result is true if all of them agree."""

    files: tuple[FileCheck, ...]
    numbers: tuple[NumberCheck, ...]
    errors: tuple[str, ...]  # documents that cannot be read, or do not belong together

    @property
    def problems(self) -> tuple[str, ...]:
        """One sentence for each file or number that does not agree."""
        words = {"changed": "has changed", "missing": "is missing", "added": "was added"}
        return (
            *(f"{name} {words[status]}." for name, status in self.files if status in words),
            *self.errors,
            *(_sentence(number) for number in self.numbers if not number.agrees),
        )

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def _fields(self) -> dict[str, Any]:
        return {
            "version": 1,
            **self._named("ok", "problems"),
            "files": dict(self.files),
            "numbers": [each._asdict() | {"agrees": each.agrees} for each in self.numbers],
        }


def _sentence(number: NumberCheck) -> str:
    found = "cannot be computed" if math.isnan(number.found) else f"is {number.found:.7g}"
    return (
        f"{number.quantity} of {number.point!r} {found}, "
        f"but was recorded as {number.recorded:.7g} ± {number.tolerance:g}."
        + (f" {number.cause}" if number.cause else "")
    )


@checked
def verify(source: FilePath, *, workers: Workers = None) -> VerifyResult:
    """Check the files of a folder or archive from `publish`, and recompute its record.

    Where a number of an untouched release differs because a default has been corrected since,
    its `cause` says which. `workers` is as for `grid`.
    """
    path = expanded(source)
    files = package.read_package(path)
    checks = tuple(package.check_files(files))
    try:
        stored = read_stored(files, path)
    except HistlikeError as error:
        failure = f"No result can be recomputed. {error}"
        return VerifyResult(files=checks, numbers=(), errors=(failure,), warnings=())
    release, errors = as_release(stored.background, stored.patchset), tuple(_mismatches(stored))
    numbers, warnings = _recompute(release, stored.record, workers)
    untouched = not errors and all(check.status == "unchanged" for check in checks)
    if untouched and stored.record["histlike"] == UNCORRECTED:
        numbers = _with_causes(numbers, release, stored.record, workers)
    # The fits' warnings are shown only where they may explain a difference.
    shown = () if all(number.agrees for number in numbers) else tuple(warnings)
    return VerifyResult(files=checks, numbers=numbers, errors=errors, warnings=shown)


def _recompute(
    release: Release, record: Json, workers: Workers
) -> tuple[tuple[NumberCheck, ...], list[str]]:
    """Return each recorded number beside its value now, and the warnings of the fits."""
    answers, warnings = compute(
        release, record["questions"], record["measurement"], record["cl"], workers
    )
    numbers = tuple(
        NumberCheck(
            point=point["name"],
            quantity=quantity,
            recorded=math.inf if entry["value"] is None else entry["value"],
            found=answers.get(point["name"], {}).get(quantity, (math.nan,))[0],
            tolerance=entry["tolerance"],
        )
        for point in record["points"]
        for quantity, entry in point["results"].items()
    )
    return numbers, warnings


def _with_causes(
    numbers: Sequence[NumberCheck], release: Release, record: Json, workers: Workers
) -> tuple[NumberCheck, ...]:
    """Say which corrected default moved each number that differs from an uncorrected record."""
    moved = {number.point for number in numbers if not number.agrees}
    release = replace(release, points=tuple(point for point in release if point.name in moved))
    background, measurement = release.backgrounds["main"], record["measurement"]
    validation, refitted = validation_correction(background), numbers
    if validation and moved:
        everything = Workspace(without_marks(shared_document(background), ["validation"]))
        refitted, _ = _recompute(
            replace(release, backgrounds={"main": everything}), record, workers
        )
    clipping = {}
    for point in release:
        with suppress(HistlikeError):  # The warnings tell of a patch that cannot be applied.
            clipping[point.name] = clipping_corrections(release.workspace(point), measurement)

    def cause(number: NumberCheck, with_validation: NumberCheck) -> str | None:
        if validation and with_validation.agrees:
            return (
                f"A default was corrected after {UNCORRECTED}: {validation}. "
                "With them in the fit, the recorded value comes back."
            )
        acts = not with_validation._replace(recorded=number.found).agrees
        causes = [*[validation] * bool(validation and acts), *clipping.get(number.point, ())]
        if not causes:
            return None
        return f"Corrected after {UNCORRECTED}, and able to move it: {'; '.join(map(str, causes))}."

    return tuple(
        number if number.agrees else number._replace(cause=cause(number, other))
        for number, other in zip(numbers, refitted, strict=True)
    )


def read_stored(files: Files, path: Path) -> Stored:
    def parsed(name: str) -> Json:
        if name not in files:
            raise WorkspaceError(f"There is no {name} in {path}.")
        return parse_json(files[name], str(path / name))

    record, background = parsed(package.RECORD), parsed(package.BACKGROUND)
    if (version := member(record, "version")) != VERSION:
        raise WorkspaceError(
            f"{path / package.RECORD} has the version {version!r:.40}, and this histlike reads "
            f"{VERSION!r}. If the release is newer, upgrade histlike."
        )
    if faults := schema_faults(record, "record"):
        raise validation_error(record, str(path / package.RECORD), faults, "the record")
    raw = RawWorkspace(background, str(path / package.BACKGROUND))
    if package.SIDE_FILE in files:
        raw = raw._replace(side=SideFile(parsed(package.SIDE_FILE), str(path / package.SIDE_FILE)))
    return Stored(
        Workspace(with_side_files(raw, None, None)),
        Patchset.adopt(parsed(package.PATCHSET), str(path / package.PATCHSET)),
        record,
        {name: files[name] for name in (package.BACKGROUND, package.SIDE_FILE) if name in files},
    )


def _mismatches(stored: Stored) -> Iterator[str]:
    try:
        stored.patchset.verify(stored.background)
    except WorkspaceError as error:
        yield str(error)
    recorded = {(point["name"], tuple(point["values"])) for point in stored.record["points"]}
    patched = {(entry.name, entry.values) for entry in stored.patchset}
    if names := sorted({name for name, _ in recorded ^ patched}):
        yield f"{package.PATCHSET} and {package.RECORD} differ in the points {listing(names)}."
    if list(stored.patchset.labels) != stored.record["labels"]:
        yield f"{package.PATCHSET} and {package.RECORD} differ in their labels."
