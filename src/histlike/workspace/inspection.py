"""`validate` and `inspect`, which describe a workspace without compiling it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from histlike._util.arguments import checked
from histlike._util.errors import listing
from histlike._util.files import read_json
from histlike._util.result import Result
from histlike.workspace.document import Source, Workspace, as_raw, load, shared_document
from histlike.workspace.files import read_raw
from histlike.workspace.modifiers import CONSTRAINTS
from histlike.workspace.patches import PatchSource
from histlike.workspace.shapes import Ranges, Shape
from histlike.workspace.side_file import SideSource, find_side_files, side_marks
from histlike.workspace.structure import Channel


@dataclass(frozen=True, kw_only=True, repr=False)
class Validation(Result):
    """The size of a workspace that has no faults, and the warnings of all its measurements."""

    n_channels: int
    n_bins: int
    n_samples: int  # distinct names
    n_parameters: int  # components, so a per-bin modifier counts once per bin
    measurements: tuple[str, ...]

    def _fields(self) -> dict[str, Any]:
        return {"valid": True, **asdict(self)}


class ChannelSummary(NamedTuple):
    name: str
    n_bins: int  # 0 if it is unbinned


class ObservableSummary(NamedTuple):
    name: str
    range: tuple[float, float]
    n_events: int | None  # outside the blinded ranges; None in a binned channel
    weighted: bool
    blinded: Ranges


class ParameterSummary(NamedTuple):
    name: str
    constraint: str  # "unconstrained", "constrained_by_normal" or "constrained_by_poisson"
    types: tuple[str, ...]  # none for a parameter that only formulas use


class MeasurementSummary(NamedTuple):
    name: str
    poi: str
    configured: tuple[str, ...]  # the names that it has settings for


@dataclass(frozen=True, kw_only=True, repr=False)
class Inspection(Result):
    """What a workspace holds. All but the measurements are sorted by name."""

    channels: tuple[ChannelSummary, ...]
    samples: tuple[str, ...]
    parameters: tuple[ParameterSummary, ...]
    measurements: tuple[MeasurementSummary, ...]
    measurement: str  # the chosen one, to which the warnings belong
    formulas: Mapping[str, str]  # of that measurement
    gaussian: tuple[str, ...]  # the channels that are not Poisson
    blinded: Mapping[str, tuple[int, ...]]  # the blinded bins of each channel that has any
    validation: tuple[str, ...]  # the validation regions
    clipped: tuple[str, ...]  # the channels that set `clip_samples`
    observables: Mapping[str, ObservableSummary]  # by channel
    shapes: Mapping[str, Mapping[str, str]]  # in words, by channel and sample

    def _fields(self) -> dict[str, Any]:
        """Return what `pyhf inspect` writes, and what pyhf cannot hold if there is any."""
        extended = {
            "formulas": self.formulas,
            "gaussian_channels": self.gaussian,
            "blinded_bins": self.blinded,
            "validation_regions": self.validation,
            "clipped_channels": self.clipped,
            "observables": {name: each._asdict() for name, each in self.observables.items()},
            "shapes": self.shapes,
        }
        return {key: value for key, value in extended.items() if value} | {
            "channels": self.channels,
            "samples": self.samples,
            "modifiers": {name: types[-1] for name, _, types in self.parameters if types},
            "parameters": [[name, constraint] for name, constraint, _ in self.parameters],
            "systematics": self.parameters,
            "measurements": self.measurements,
        }


@checked
def validate(
    source: Source,
    *,
    strict: bool = False,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    side_file: SideSource | None = None,
) -> Validation:
    """Check a workspace and all its measurements, or raise the `WorkspaceError` that lists faults.

    With `strict`, settings for a parameter that does not exist are a fault and not a warning.
    The other arguments are those of `load`.
    """
    raw = read_raw(as_raw(source), patches, measurement, side_file)
    workspace = Workspace(raw._replace(thorough=True, strict=strict))
    chosen = workspace.measurement(measurement)
    warnings = (
        warning
        for name in workspace.measurement_names
        for warning in workspace.measurement(name).warnings
    )
    channels = workspace.channels
    return Validation(
        n_channels=len(channels),
        n_bins=sum(channel.n_bins for channel in channels if not channel.events),
        n_samples=len({sample.name for channel in channels for sample in channel.samples}),
        n_parameters=len(chosen.parameters.labels),
        measurements=workspace.measurement_names,
        warnings=(*dict.fromkeys(warnings), *_side_file_warnings(source)),
    )


def _side_file_warnings(source: Source) -> Iterator[str]:
    if blinded := [
        n for side in find_side_files(source) for n in side_marks(read_json(side)).blind
    ]:
        yield (
            f"The side file blinds {listing(blinded)}, and a copy of the workspace alone would "
            "lose that. `histlike blind` writes the mark into the workspace."
        )


@checked
def inspect(
    source: Source, measurement: str | None = None, *, patches: Iterable[PatchSource] = ()
) -> Inspection:
    """List the channels, samples, parameters and measurements of a workspace."""
    workspace = load(source, patches=patches, measurement=measurement)
    chosen = workspace.measurement(measurement)
    channels, parameters = workspace.channels, chosen.parameters
    return Inspection(
        channels=tuple(ChannelSummary(c.name, 0 if c.events else c.n_bins) for c in channels),
        samples=tuple(sorted({sample.name for channel in channels for sample in channel.samples})),
        parameters=tuple(
            ParameterSummary(
                name,
                CONSTRAINTS[parameters.constraint_of(name)].value,
                each.types * each.is_modifier,
            )
            for name, each in sorted(parameters.by_name.items())
            if (each.is_modifier and not each.is_formula) or name not in parameters.formulas
        ),
        measurements=tuple(
            MeasurementSummary(
                each["name"],
                each["config"]["poi"],
                tuple(entry["name"] for entry in each["config"]["parameters"]),
            )
            for each in shared_document(workspace)["measurements"]
        ),
        measurement=chosen.name,
        formulas={name: formula.text for name, formula in sorted(parameters.expressions.items())},
        gaussian=tuple(channel.name for channel in channels if channel.uncertainties is not None),
        blinded={c.name: c.blind for c in channels if c.blind and not c.events},
        validation=workspace.validation_regions,
        clipped=tuple(channel.name for channel in channels if channel.clip_samples),
        observables={c.name: found for c in channels if (found := _observable(c))},
        shapes={
            channel.name: shapes
            for channel in channels
            if (shapes := {s.name: _in_words(s.shape) for s in channel.samples if s.shape})
        },
        warnings=chosen.warnings,
    )


def _observable(channel: Channel) -> ObservableSummary | None:
    if not (observable := channel.observable):
        return None
    ends, events = (observable.low, observable.high), channel.events
    if not events:
        return ObservableSummary(observable.name, ends, None, False, ())
    weighted = events.weights is not None
    return ObservableSummary(observable.name, ends, len(events.values), weighted, events.blind)


def _in_words(shape: Shape) -> str:
    """Return a shape's type, with its parts or else with the parameters that it reads."""
    inside = [f"{name}: {_in_words(part)}" for name, part in shape.parts.items()] or shape.names
    return f"{shape.type}({', '.join(inside)})" if inside else shape.type
