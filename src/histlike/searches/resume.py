"""The file from which an interrupted grid continues: a header, then one line of JSON a point."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from histlike import __version__
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath
from histlike._util.journal import Journal
from histlike._util.values import Json, member, plain
from histlike.infer.hypotest.cls import CLsResult
from histlike.infer.hypotest.limit import LimitResult
from histlike.searches.corrections import UNCORRECTED, clipping_corrections
from histlike.searches.point import GridPoint, Settings
from histlike.searches.signals import Release
from histlike.workspace.digest import digest
from histlike.workspace.document import Workspace
from histlike.workspace.patches import Patch

_FORMAT, _VERSION = "histlike-grid-resume", 1


class ResumeFile:
    """The points that are done. Failures are not kept, so each run tries them again."""

    def __init__(self, path: FilePath, release: Release, settings: Settings) -> None:
        self._file, header = Journal(path), _header(release, settings)
        self.done: dict[str, GridPoint] = {}
        if self._file.is_new:
            self._file.begin(header)
            return
        self._check(self._file.header, header)
        for record in self._file.records:
            with suppress(ValueError, LookupError, TypeError, AttributeError, HistlikeError):
                writer = record.pop("histlike", self._file.header["histlike"])
                point = _restored(record)
                if writer == __version__ or _still_holds(point, writer, release, settings):
                    self.done[point.name] = point

    def add(self, point: GridPoint) -> None:
        if point.error is None:
            self._file.add(asdict(point) | {"histlike": __version__})

    def _check(self, found: Json, header: Json) -> None:
        options = member(found, "options")
        if member(found, "format") != _FORMAT or type(options) is not dict:
            problem = "it is not a resume file"
        elif found.get("version") != _VERSION or found.get("histlike") not in (
            __version__,
            UNCORRECTED,
        ):
            problem = f"histlike {member(found, 'histlike')} wrote it, and this is {__version__}"
        elif member(found, "inputs") != header["inputs"]:
            problem = "it belongs to other inputs: the backgrounds, patches or points differ"
        elif changed := [
            key for key, value in header["options"].items() if options.get(key) != value
        ]:
            changes = (f"{k} was {options.get(k)!r}, not {header['options'][k]!r}" for k in changed)
            problem = f"it belongs to other options: {'; '.join(changes)}"
        else:
            return
        raise HistlikeError(f"Cannot resume from {self._file.path}: {problem}. Name another file.")


def _header(release: Release, settings: Settings) -> Json:
    inputs: list[Any] = [
        [region, background.digest(), background.presentation.to_json(), *_marks(background)]
        for region, background in release.backgrounds.items()
    ]
    for point in release:
        patches = (point.patches.get(region) for region in release.regions)
        digests = [digest(p.operations) if isinstance(p, Patch) else None for p in patches]
        inputs.append([point.name, point.values, digests])
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "histlike": __version__,
        "inputs": digest(inputs),
        "options": plain(settings.flat()),
    }


def _marks(background: Workspace) -> list[Json]:
    """Return the marks, which the digest leaves out, if there are any."""
    marks = [background.blinded, background.validation_regions]
    return marks if any(marks) else []


def _still_holds(point: GridPoint, writer: str, release: Release, settings: Settings) -> bool:
    """Tell whether a point from an earlier histlike is beyond the reach of corrected defaults."""
    return writer == UNCORRECTED and not any(
        clipping_corrections(
            release.workspace(point.name, region, measurement=settings.measurement), None
        )
        for region in point.by_region
    )


def _restored(record: Json) -> GridPoint:
    def tupled(fields: Json) -> Json:
        return {key: tuple(v) if type(v) is list else v for key, v in fields.items()}

    by_region = {region: CLsResult(**tupled(each)) for region, each in record["by_region"].items()}
    limit = record["limit"] and LimitResult(**tupled(record["limit"]))
    return GridPoint(**tupled(record) | {"by_region": by_region, "limit": limit})
