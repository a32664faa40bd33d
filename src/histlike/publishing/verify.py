"""Whether a release is as it was published, and still gives its recorded results."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from histlike._util.errors import HistlikeError, WorkspaceError, listing
from histlike._util.files import FilePath, expanded, parse_json
from histlike._util.parallel import Workers
from histlike._util.result import Result
from histlike._util.values import Json, member
from histlike.publishing import package
from histlike.publishing.package import FileCheck, Files
from histlike.publishing.record import VERSION, compute, paired
from histlike.searches.corrections import UNCORRECTED, clipping_corrections, validation_correction
from histlike.searches.signals import Release
from histlike.workspace.document import Workspace, shared_document
from histlike.workspace.loading import RawWorkspace, with_side_files
from histlike.workspace.marks import without_marks
from histlike.workspace.patchset import Patchset
from histlike.workspace.side_file import SideFile
from histlike.workspace.validate.faults import validation_error
from histlike.workspace.validate.schema import schema_faults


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


def verify(source: FilePath, *, workers: Workers = None) -> VerifyResult:
    """Check the files of a folder or archive from `publish`, and recompute its record.

    Where a number of an untouched release differs because a default has been corrected since,
    its `cause` says which. `workers` is the number of processes, or an executor.
    """
    path = expanded(source)
    files = package.read_package(path)
    checks = tuple(package.check_files(files))
    try:
        stored = read_stored(files, path)
    except HistlikeError as error:
        failure = f"No result can be recomputed. {error}"
        return VerifyResult(files=checks, numbers=(), errors=(failure,), warnings=())
    release, errors = paired(stored.background, stored.patchset), tuple(_mismatches(stored))
    numbers, warnings = _recomputed(release, stored.record, workers)
    untouched = not errors and all(check.status == "unchanged" for check in checks)
    if untouched and stored.record["histlike"] == UNCORRECTED:
        numbers = _with_causes(numbers, release, stored.record, workers)
    # The authors have heard the fits' warnings. Here they matter if they explain a difference.
    heard = () if all(number.agrees for number in numbers) else tuple(warnings)
    return VerifyResult(files=checks, numbers=numbers, errors=errors, warnings=heard)


def _recomputed(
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
        refitted, _ = _recomputed(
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
