"""The file from which an interrupted grid continues. It has one record for each point."""

from contextlib import suppress
from typing import Any

from histlike import __version__
from histlike._util.checkpoint import Checkpoint, Kind
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath
from histlike._util.values import Json, plain
from histlike.searches.corrections import UNCORRECTED, clipping_corrections
from histlike.searches.point import GridPoint, Settings
from histlike.searches.signals import Release
from histlike.workspace.digest import digest
from histlike.workspace.document import Workspace
from histlike.workspace.patches import Patch
from histlike.workspace.signal import Signal

_OTHER_INPUTS = "it belongs to other inputs: the backgrounds, patches or points differ"
_RESUME_FILE = Kind("histlike-grid-resume", 2, "a resume file", {"inputs": _OTHER_INPUTS})


class ResumeFile:
    """The points that are done. Failed points are not saved, so each run tries them again."""

    def __init__(self, path: FilePath, release: Release, settings: Settings) -> None:
        header = {"inputs": _digest(release), "options": plain(settings.flat())}
        self._file = Checkpoint(path, _RESUME_FILE, header)
        self._file.create(histlike=__version__)
        self.done: dict[str, GridPoint] = {}
        for record in self._file.records:
            with suppress(ValueError, LookupError, TypeError, AttributeError, HistlikeError):
                writer = record.pop("histlike", self._file.header["histlike"])
                point = GridPoint.from_record(record)
                if writer == __version__ or _still_holds(point, writer, release, settings):
                    self.done[point.name] = point

    def add(self, point: GridPoint) -> None:
        if point.error is None:
            self._file.add(point.to_record() | {"histlike": __version__})


def _digest(release: Release) -> str:
    inputs: list[Any] = [
        [region, background.digest(), background.presentation.to_json(), *_marks(background)]
        for region, background in release.backgrounds.items()
    ]
    for point in release:
        patches = (point.patches.get(region) for region in release.regions)
        inputs.append([point.name, point.values, list(map(_signal_digest, patches))])
    return digest(inputs)


def _signal_digest(signal: object) -> str | None:
    if isinstance(signal, Signal):
        return digest(plain([signal.yields, signal.uncertainties, signal.normsys]))
    return digest(signal.operations) if isinstance(signal, Patch) else None


def _marks(background: Workspace) -> list[Json]:
    """Return the blinding and validation marks, if any. The workspace's digest leaves them out."""
    marks = [background.blinded, background.validation_regions]
    return marks if any(marks) else []


def _still_holds(point: GridPoint, writer: str, release: Release, settings: Settings) -> bool:
    """Tell whether a point that another version of histlike computed would be the same now."""
    return writer == UNCORRECTED and not any(
        clipping_corrections(
            release.workspace(point.name, region, measurement=settings.measurement), None
        )
        for region in point.by_region
    )
