"""The `Workspace`: a document that has passed its checks."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from histlike.errors import WorkspaceError, listing, suggestion
from histlike.workspace.contents import read_contents
from histlike.workspace.digest import digest
from histlike.workspace.edit.combine import Join, combine
from histlike.workspace.edit.parts import Edit
from histlike.workspace.edit.prune import prune
from histlike.workspace.edit.rename import Names, rename
from histlike.workspace.edit.sort import sort
from histlike.workspace.edit.styles import renamed_styles, united_styles
from histlike.workspace.faults import refusal
from histlike.workspace.files import FilePath
from histlike.workspace.loading import Unchecked, gather, refuse_repeated_input
from histlike.workspace.parameters import Measurement
from histlike.workspace.patches import PatchSource
from histlike.workspace.presentation import Presentation
from histlike.workspace.resolve import find_defaults, resolve
from histlike.workspace.saving import save
from histlike.workspace.settings import measurement_warnings
from histlike.workspace.side_file import (
    SideFile,
    SideSource,
    fetch_side_file,
    read_presentation,
)
from histlike.workspace.structure import Channel, HistosysCode, NormsysCode
from histlike.workspace.values import Json, counted, plain
from histlike.workspace.version import with_version

if TYPE_CHECKING:
    from histlike.model.model import Model

Source: TypeAlias = "FilePath | Mapping[str, Any] | Workspace"


class Workspace:
    """A valid, immutable workspace. The arguments are those of `load`."""

    __slots__ = ("_contents", "_document", "_notes", "_origin", "_presentation", "_side_warnings")

    def __init__(
        self,
        source: Source,
        *,
        patches: Iterable[PatchSource] = (),
        measurement: str | None = None,
        side_file: SideSource | None = None,
    ) -> None:
        self._check(_gather(source, patches, measurement, side_file))

    @classmethod
    def adopt(
        cls,
        document: Json,
        origin: str,
        side: SideFile | None = None,
        warnings: tuple[str, ...] = (),
    ) -> "Workspace":
        """Take over freshly parsed JSON, which nothing may alter afterwards."""
        workspace = cls.__new__(cls)
        workspace._check(Unchecked(document, origin, {}, side, warnings))
        return workspace

    def _check(self, given: Unchecked, *, thorough: bool = False, strict: bool = False) -> None:
        self._contents = read_contents(*given[:3], thorough=thorough, strict=strict)
        self._presentation, self._side_warnings = read_presentation(given.side, self._contents)
        self._side_warnings += given.warnings
        self._document = given.document  # never changed or handed out: patched copies share it
        self._origin = given.origin
        self._notes: tuple[str, ...] = ()

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels, sorted by name."""
        return self._contents.channels

    @property
    def presentation(self) -> Presentation:
        """What the side file says: labels, binning, groups and blinding."""
        return self._presentation

    @property
    def origin(self) -> str:
        """Where the workspace came from, as messages put it."""
        return self._origin

    @property
    def measurement_names(self) -> tuple[str, ...]:
        """The names of the measurements, the default first."""
        return tuple(self._contents.measurements)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is unusual about the channels. A measurement's warnings start with these."""
        return self._contents.warnings + self._side_warnings

    def measurement(self, name: str | None = None) -> Measurement:
        """Return the POI and the parameters of a measurement, by default the first."""
        measurements, defaults = self._contents.measurements, self._contents.defaults
        checked = measurements.get(next(iter(measurements)) if name is None else name)
        if checked is None:
            raise WorkspaceError(
                f"There is no measurement {name!r} in {self._origin}, "
                f"only {listing(measurements)}.{suggestion(str(name), measurements)}"
            )
        if checked.faults:
            raise refusal(self._document, self._origin, checked.faults)
        if checked.formulas:
            defaults = find_defaults(self.channels, checked.parameters)
        return Measurement(
            name=checked.name,
            pois=checked.pois,
            parameters=resolve(defaults, checked),
            warnings=(*self.warnings, *measurement_warnings(checked)),
            **checked.interpolation,
        )

    def model(
        self,
        measurement: str | None = None,
        *,
        normsys: NormsysCode | None = None,
        histosys: HistosysCode | None = None,
    ) -> "Model":
        """Compile the likelihood of a measurement. The interpolation codes default to its own."""
        from histlike.model.model import Model  # which imports numba

        return Model(
            self.channels,
            self.measurement(measurement),
            normsys=normsys,
            histosys=histosys,
            presentation=self.presentation,
        )

    def patched(self, *patches: PatchSource, measurement: str | None = None) -> "Workspace":
        """Return the workspace with JSON patches applied in order. See `load`."""
        return Workspace(self, patches=patches, measurement=measurement)

    @property
    def notes(self) -> tuple[str, ...]:
        """What `prune`, `rename`, `combine` and `sort` dropped, correlated or left dangling."""
        return self._notes

    def prune(
        self,
        *,
        channels: Iterable[str] = (),
        samples: Iterable[str] = (),
        modifiers: Iterable[str] = (),
        modifier_types: Iterable[str] = (),
        measurements: Iterable[str] = (),
        below: float | None = None,
    ) -> "Workspace":
        """Return the workspace without the named parts. Its `notes` say what else went.

        `below` drops each normsys and histosys that changes its sample by less than this
        fraction in every bin. `histlike.compare` shows what that does to the results.
        """
        asked = {"channel": channels, "sample": samples, "measurement": measurements}
        asked |= {"modifier": modifiers, "modifier type": modifier_types}
        edit = prune(self._document, self._origin, asked, below)
        return self._edited(edit, f"{self._origin} after pruning", self.presentation)

    def rename(
        self,
        *,
        channels: Names | None = None,
        samples: Names | None = None,
        modifiers: Names | None = None,
        measurements: Names | None = None,
    ) -> "Workspace":
        """Return the workspace with names changed, old to new, all at once. None may collide."""
        asked = {"channel": channels or {}, "sample": samples or {}}
        asked |= {"modifier": modifiers or {}, "measurement": measurements or {}}
        edit = rename(self._document, self._origin, asked)
        defaults = self._contents.defaults
        styles = renamed_styles(self.presentation, asked, [*defaults.parameters, *defaults.labels])
        return self._edited(edit, f"{self._origin} after renaming", styles)

    def combine(
        self, other: Source, *, join: Join = "none", merge_channels: bool = False
    ) -> "Workspace":
        """Return this workspace, the left, joined with another. `notes` lists what is correlated.

        For a channel or measurement that both have, the join "none" refuses, "outer" needs the
        two to agree, and "left outer" or "right outer" lets that side win. `merge_channels`
        unites the samples of channels that have one name.
        """
        right = as_workspace(other)
        edit = combine(self._document, right._document, join, merge_channels)
        first, second = (right, self) if join == "right outer" else (self, right)
        channels = {channel.name for channel in first.channels}
        styles = united_styles(first.presentation, second.presentation, channels)
        origin = f"the combination of {self._origin} and {right._origin}"
        return self._edited(edit, origin, styles, right)

    def sort(self) -> "Workspace":
        """Return the workspace with every list ordered by name, and modifiers then by type."""
        return self._edited(sort(self._document), self._origin, self.presentation)

    def _edited(
        self, edit: Edit, origin: str, styles: Presentation, *others: "Workspace"
    ) -> "Workspace":
        sources = (self, *others)
        known = {key: each for source in sources for key, each in source._contents.samples.items()}
        result = Workspace.__new__(Workspace)
        side = fetch_side_file(styles, self._document)
        result._check(Unchecked(with_version(edit.document), origin, known, side))
        unusable = [
            f"Measurement {name!r} has faults and cannot be used. `histlike validate` lists them."
            for name, measurement in result._contents.measurements.items()
            if measurement.faults
        ]
        earlier = (note for source in sources for note in source.notes)
        result._notes = tuple(dict.fromkeys([*earlier, *edit.notes, *unusable]))
        return result

    def digest(self, algorithm: str = "sha256") -> str:
        """Return the hash of the document, the same as `pyhf digest` gives."""
        return digest(self._document, algorithm)

    def to_json(self) -> dict[str, Any]:
        """Return a fresh copy of the document, with its order and its integers as they were."""
        document: dict[str, Any] = plain(self._document)
        return document

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the document, gzipped if the name ends in .gz, and its side file beside it.

        A failure to write either changes neither. Files that differ are replaced only on request.
        """
        save(self._document, self._presentation, path, overwrite)

    def __repr__(self) -> str:
        sizes = (
            counted(len(self.channels), "channel"),
            counted(sum(channel.n_bins for channel in self.channels), "bin"),
            counted(len(self._contents.defaults.labels), "parameter"),
        )
        return f"<Workspace: {', '.join(sizes)}>"

    def __getstate__(self) -> tuple[Json, str, Presentation]:
        return self._document, self._origin, self._presentation

    def __setstate__(self, state: tuple[Json, str, Presentation]) -> None:
        # Identities and read-only flags do not survive pickling, so the copy is read afresh.
        document, origin, presentation = state
        self._check(Unchecked(document, origin, {}, fetch_side_file(presentation, document)))


def load(
    source: Source,
    *,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
) -> Workspace:
    """Read a workspace, apply any patches, and check the result.

    `source` is a path (gzipped or not), "-" for standard input, a mapping, a `pyhf.Workspace` or
    a `Workspace`. HS3 is converted first. Each patch is a path, "-" or a list of RFC 6902
    operations. A patch's paths that start with /parameters lead to the settings of `measurement`,
    by default the first.

    `side_file` is a path or a mapping. By default it is the `NAME.meta.json` beside `NAME.json`,
    if there is one, and a `Workspace` keeps its own. An empty mapping stands for none.

    Raises `WorkspaceError`, which lists every fault found.
    """
    return Workspace(source, patches=patches, measurement=measurement, side_file=side_file)


def as_workspace(source: Source) -> Workspace:
    """Do as `load`, but spare a `Workspace` the checks that it has passed."""
    return source if isinstance(source, Workspace) else Workspace(source)


def load_thoroughly(
    source: Source,
    *,
    patches: Iterable[PatchSource],
    measurement: str | None,
    strict: bool,
    side_file: SideSource | None = None,
) -> Workspace:
    """Do as `load`, but refuse a workspace if any one of its measurements has a fault."""
    workspace = Workspace.__new__(Workspace)
    workspace._check(_gather(source, patches, measurement, side_file), thorough=True, strict=strict)
    return workspace


def adopt(document: Json, presentation: Presentation) -> Workspace:
    """Do as a strict `load_thoroughly`, but keep the document itself, which no one else may."""
    workspace, side = Workspace.__new__(Workspace), fetch_side_file(presentation, document)
    workspace._check(Unchecked(document, "the workspace", {}, side), thorough=True, strict=True)
    return workspace


def shared_document(workspace: Workspace) -> Json:
    """Return the document itself, for callers that change nothing in it and can spare a copy."""
    return workspace._document


def load_pair(first: Source, second: Source) -> tuple[Workspace, Workspace]:
    refuse_repeated_input(first, second)
    return load(first), load(second)


def _gather(
    source: Source,
    patches: Iterable[PatchSource],
    measurement: str | None,
    side_file: SideSource | None,
) -> Unchecked:
    """Do as `gather`. A `Workspace` brings its side file, and the samples that it has checked."""
    if not isinstance(source, Workspace):
        return gather(source, patches, measurement, side_file)
    own = Unchecked(source._document, source._origin, source._contents.samples)
    return gather(
        own, patches, measurement, source.presentation if side_file is None else side_file
    )
