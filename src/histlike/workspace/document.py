"""The `Workspace`, a validated document, and `load`, which makes one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from histlike._util.arguments import checked
from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import FilePath
from histlike._util.progress import shown
from histlike._util.values import Json, counted, fewer_collections, plain
from histlike.workspace.datacards import as_cards
from histlike.workspace.digest import workspace_digest
from histlike.workspace.edit.common import Edit, by_name
from histlike.workspace.edit.expand import expand_terms
from histlike.workspace.edit.prune import prune
from histlike.workspace.edit.shapes import replace_shape
from histlike.workspace.edit.subject import Subject
from histlike.workspace.editing import Editable
from histlike.workspace.files import RawWorkspace, read_raw, refuse_repeated_input, save
from histlike.workspace.parameters import Measurement
from histlike.workspace.patches import PatchSource
from histlike.workspace.presentation import Presentation, Role, with_observables
from histlike.workspace.shapes import Ranges
from histlike.workspace.side_file import SideSource, read_presentation, read_side_file
from histlike.workspace.structure import Channel, HistosysCode, NormsysCode, channel_sizes
from histlike.workspace.validate.faults import validation_error
from histlike.workspace.validate.measurements import CheckedMeasurement, measurement_warnings
from histlike.workspace.validate.parameters import find_defaults, resolve
from histlike.workspace.validate.schema import with_version
from histlike.workspace.validate.workspace import check_workspace

if TYPE_CHECKING:
    from histlike.model.model import Model

Source: TypeAlias = "FilePath | Sequence[FilePath] | Mapping[str, Any] | Workspace"


class Workspace(Editable):
    """A valid, immutable workspace. The arguments are those of `load`."""

    __slots__ = ("_checked", "_notes", "_presentation", "_raw", "_side_warnings")

    @fewer_collections()
    def __init__(
        self,
        source: "Source | RawWorkspace",
        *,
        patches: Iterable[PatchSource] = (),
        measurement: str | None = None,
        side_file: SideSource | None = None,
    ) -> None:
        raw = read_raw(as_raw(source), patches, measurement, side_file)
        checked = check_workspace(raw.document, raw.origin, raw.cache, raw.thorough, raw.strict)
        self._presentation, self._side_warnings = read_presentation(raw.side, checked)
        for side in raw.overridden:
            read_presentation(side, checked)  # This raises an error if the file has faults.
        self._checked, self._raw = checked, raw._replace(cache=checked.samples)
        self._notes: tuple[str, ...] = ()
        if raw.measurement is not None:
            self._checked_measurement(raw.measurement)

    @property
    def _document(self) -> Json:
        return self._raw.document  # It is never changed, because patched copies share its parts.

    def _checked_measurement(self, name: str) -> CheckedMeasurement:
        if name not in (found := self._checked.measurements):
            raise WorkspaceError(
                f"There is no measurement {name!r} in {self.origin}, "
                f"only {listing(found)}.{suggestion(str(name), found)}"
            )
        return found[name]

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels, sorted by name."""
        return self.channels_of(self.measurement_names[0])

    def channels_of(self, measurement: str) -> tuple[Channel, ...]:
        """Return the channels with the nominal yields that a measurement's starts give shapes."""
        return self._checked.channels_of.get(measurement, self._checked.channels)

    @property
    def presentation(self) -> Presentation:
        """The labels, bin edges and groups that the side file gives."""
        return self._presentation

    @property
    def origin(self) -> str:
        """The name by which messages refer to the workspace, usually its file."""
        return self._raw.origin

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that it was read from, with side files, patches, and XML and ROOT files."""
        return tuple(dict.fromkeys(self._raw.files))

    @property
    def measurement_names(self) -> tuple[str, ...]:
        """The names of the measurements, the default first."""
        return tuple(sorted(self._checked.measurements, key=lambda n: n != self._raw.measurement))

    @property
    def blinded(self) -> dict[str, tuple[int, ...]]:
        """The blinded bins of each channel that has any, counted from 0.

        The bins of an unbinned channel are the stretches between the ends of its `blinded_ranges`.
        """
        return {channel.name: channel.blind for channel in self.channels if channel.blind}

    @property
    def blinded_ranges(self) -> dict[str, Ranges]:
        """The blinded ranges of the observable, in each unbinned channel that has any."""
        return {c.name: c.events.blind for c in self.channels if c.events and c.events.blind}

    @property
    def validation_regions(self) -> tuple[str, ...]:
        """The channels that are predicted and shown, but fitted only if `channels=` asks."""
        return tuple(channel.name for channel in self.channels if channel.validation)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings about the channels and the side file. Each measurement repeats them."""
        return self._checked.warnings + self._side_warnings + self._raw.warnings

    def measurement(self, name: str | None = None) -> Measurement:
        """Return the POI and the parameters of a measurement, or of the default one."""
        checked = self._checked_measurement(self.measurement_names[0] if name is None else name)
        defaults = self._checked.defaults
        if checked.faults:
            raise validation_error(self._document, self.origin, checked.faults)
        if checked.formulas or self._checked.channels_of:
            defaults = find_defaults(self.channels_of(checked.name), checked.parameters)
        return Measurement(
            name=checked.name,
            pois=checked.pois,
            parameters=resolve(defaults, checked, self._checked.fitted_layout),
            warnings=(*self.warnings, *measurement_warnings(checked)),
            settings=checked.entries,
            **checked.interpolation,
        )

    @shown
    def model(
        self,
        measurement: str | None = None,
        *,
        normsys: NormsysCode | None = None,
        histosys: HistosysCode | None = None,
    ) -> "Model":
        """Compile the likelihood of a measurement, or of the default one.

        - `normsys`: the interpolation, "code1" or "code4". By default the measurement's own.
        - `histosys`: likewise, "code0" or "code4p".
        """
        from histlike.model.model import new_model  # which imports numba

        chosen = self.measurement(measurement)
        channels = self.channels_of(chosen.name)
        presentation = with_observables(self.presentation, channels)
        return new_model(channels, chosen, presentation, normsys, histosys)

    def _roles(self) -> dict[str, Role | None]:
        """Return each channel's role: "validation" if it has that mark, or else the side file's."""
        return {
            each.name: "validation"
            if each.validation
            else self.presentation.channel(each.name).role
            for each in self.channels
        }

    @shown
    def patched(self, *patches: PatchSource, measurement: str | None = None) -> "Workspace":
        """Return the workspace with JSON patches applied in order. See `load`."""
        return Workspace(self, patches=patches, measurement=measurement)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on the side effects of edits, such as parameters dropped or correlated."""
        return self._notes

    def _subject(self) -> Subject:
        return Subject(
            self._document,
            self.origin,
            self.presentation,
            {each.name: each for each in self.channels},
            self._roles(),
            default=self.measurement_names[0],
            sound=[name for name, each in self._checked.measurements.items() if not each.faults],
            resolve=self.measurement,
        )

    @staticmethod
    def _loaded(source: Source) -> "Workspace":
        return as_workspace(source)

    def _edited(
        self, edit: Edit, origin: str, *others: "Workspace", measurement: str | None = None
    ) -> "Workspace":
        """Validate an edited document. `measurement` is any new name of the default one."""
        default = self._raw.measurement and (measurement or self._raw.measurement)
        default = default if default in by_name(edit.document["measurements"]) else None
        sources = (self, *others)
        raw = RawWorkspace(
            with_version(edit.document),
            origin,
            read_side_file(edit.presentation or self.presentation, self._document),
            measurement=default,
            files=tuple(file for source in sources for file in source.files),
            cache={key: each for source in sources for key, each in source._raw.cache.items()},
        )
        result = Workspace(raw)
        unusable = [
            f"Measurement {name!r} has faults and cannot be used. `histlike validate` lists them."
            for name, checked in result._checked.measurements.items()
            if checked.faults
        ]
        earlier = (note for source in sources for note in source.notes)
        result._notes = tuple(dict.fromkeys([*earlier, *edit.notes, *unusable]))
        return result

    @shown
    def digest(self, algorithm: str = "sha256") -> str:
        """Return the hash of the document, the same as `pyhf digest` gives.

        The marks `blind` and `validation` do not enter it, and nor do blinded counts.
        """
        return workspace_digest(self._document, algorithm)

    def to_json(self) -> dict[str, Any]:
        """Return a fresh copy of the document, with its order and its integers as they were.

        It holds the blinded counts, together with the marks that keep them blind.
        """
        document: dict[str, Any] = plain(self._document)
        return document

    @shown
    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the document, gzipped if the name ends in .gz, and its side file beside it.

        A failure to write either changes neither. Files that differ are replaced only on request.
        """
        save(self._document, self._presentation, path, overwrite)

    def __repr__(self) -> str:
        shaped = next(iter(self._checked.channels_of), None)
        labels = (
            self.measurement(shaped).parameters.labels if shaped else self._checked.defaults.labels
        )
        sizes = (*channel_sizes(self.channels), counted(len(labels), "parameter"))
        return f"<Workspace: {', '.join(sizes)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The cache and the arrays' read-only flags do not survive pickling, so validate again.
        return Workspace, (as_raw(self)._replace(cache={}),)


@checked
def load(
    source: Source,
    *,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
    mass: float | None = None,
    keywords: Mapping[str, str | int] | None = None,
    signal_maps: Iterable[str] = (),
) -> Workspace:
    """Read a workspace, apply any patches, and validate the result.

    - `source`: a path to JSON (gzipped or not), HS3, XML or a datacard, "-" for standard input, a
      mapping, a `pyhf.Workspace` or a `Workspace`. A list of datacards, each a path or
      "LABEL=PATH", is joined as by combineCards.py.
    - `patches`: paths, "-" or lists of RFC 6902 operations. They cannot unblind counts.
    - `measurement`: the default measurement, which is otherwise the first. `Workspace.model`
      compiles it, and a patch's paths that start with /parameters lead to its settings.
    - `side_file`: a path or a mapping; {} for none. By default a `Workspace` keeps its own, and
      `NAME.json` takes any `NAME.meta.json` beside it. `blind` and the role "validation" move into
      the workspace, from the file beside it even if another is named.
    - `mass`, `keywords`: for datacards, the values of $MASS and of other $WORDS in `shapes` lines.
    - `signal_maps`: for datacards, maps as in `multiSignalModel`, such as ".*/ggH:r_ggH[1,0,10]".

    Raises `WorkspaceError`, which lists every fault found.
    """
    source = as_cards(source, mass, keywords, signal_maps)
    return Workspace(source, patches=patches, measurement=measurement, side_file=side_file)


def as_workspace(source: Source) -> Workspace:
    """Return a `Workspace` as it is, and load any other source."""
    return source if isinstance(source, Workspace) else Workspace(source)


def shared_document(workspace: Workspace) -> Json:
    """Return a workspace's document without copying it. The caller must not change it."""
    return workspace._document


def without_validation_regions(workspace: Workspace) -> Workspace:
    """Prune the validation regions, and the settings of the parameters that only they have."""
    if not (regions := workspace.validation_regions):
        return workspace
    if len(regions) == len(workspace.channels):
        raise WorkspaceError(
            f"Every channel of {workspace.origin} is a validation region, which leaves no "
            "likelihood. Remove 'validation' from those that are to be fitted."
        )
    own = workspace._checked.defaults.parameters.keys() - (workspace._checked.fitted_layout or ())
    asked = {"channel": regions, "modifier": sorted(own)}
    edit = prune(workspace._document, workspace.origin, asked, None)
    return workspace._edited(edit, workspace.origin)


def without_terms(workspace: Workspace, by_sign: bool) -> Workspace:
    """Return the workspace with each term as a sample of its own; see `expand_terms`."""
    edit = expand_terms(workspace._document, workspace._checked.defaults.parameters, by_sign)
    return workspace._edited(edit, workspace.origin)


def with_shape(
    workspace: Workspace, channel: str, sample: str, shape: Json, settings: list[Json]
) -> Workspace:
    """Return the default measurement with another shape for a sample, and settings for that."""
    chosen = by_name(workspace._document["measurements"])[workspace.measurement_names[0]]
    edit = replace_shape(workspace._document, chosen, (channel, sample), shape, settings)
    return workspace._edited(edit, workspace.origin)


def load_pair(first: Source, second: Source) -> tuple[Workspace, Workspace]:
    refuse_repeated_input(first, second)
    return load(first), load(second)


def as_raw(source: "Source | RawWorkspace") -> Any:
    """Return a `Workspace` in the form that `read_raw` takes, and any other source as it is."""
    if not isinstance(source, Workspace):
        return source
    side = read_side_file(source.presentation, source._document)
    return source._raw._replace(side=side, overridden=(), warnings=(), thorough=False, strict=False)
