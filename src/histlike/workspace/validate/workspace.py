"""Validating a whole document in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, length, member
from histlike.workspace.marks import without_blinded_counts, without_events
from histlike.workspace.parameters import Parameter
from histlike.workspace.structure import Channel
from histlike.workspace.validate.channels import (
    CheckedChannel,
    SampleCache,
    check_channels,
    plain_samples,
)
from histlike.workspace.validate.faults import MAX_FAULTS, indices_by_name, validation_error, within
from histlike.workspace.validate.measurements import (
    CheckedMeasurement,
    absent_faults,
    check_measurement,
)
from histlike.workspace.validate.parameters import (
    Defaults,
    find_defaults,
    lay_out_parameters,
    resolve,
)
from histlike.workspace.validate.schema import EXTENDED, sanitized, schema_faults, version_faults
from histlike.workspace.validate.shape_values import value_faults, with_nominal_yields
from histlike.workspace.validate.shapes import shape_formulas


@dataclass(frozen=True, slots=True, eq=False)
class CheckedWorkspace:
    channels: tuple[Channel, ...]
    defaults: Defaults
    measurements: Mapping[str, CheckedMeasurement]  # at least one has no faults
    warnings: tuple[str, ...]
    samples: SampleCache
    fitted_layout: Mapping[str, Parameter] | None  # as in `Parameters`
    # If there are shapes, the channels of each valid measurement, whose starts set their yields.
    channels_of: Mapping[str, tuple[Channel, ...]]


def check_workspace(
    document: Json, origin: str, cache: SampleCache, thorough: bool, strict: bool
) -> CheckedWorkspace:
    """Return a document's typed records, or raise the `WorkspaceError` that lists its faults.

    As in pyhf, one valid measurement is enough, unless `thorough` is set. With `strict`, settings
    for absent parameters are faults. Samples that are in `cache` are not checked again.
    """
    _refuse_other_formats(document, origin)
    try:
        return _read(document, origin, cache, thorough, strict)
    except OverflowError:  # The schema misses an integer that is too large for a double.
        return _read(sanitized(document), origin, {}, thorough, strict)


def _read(
    document: Json, origin: str, cache: SampleCache, thorough: bool, strict: bool
) -> CheckedWorkspace:
    faults = schema_faults(without_events(document), "outline")
    extended = member(document, "version") == EXTENDED
    warnings: list[str] = []
    channels = check_channels(document, cache, faults, warnings)
    if len(faults) > MAX_FAULTS:  # Some samples are unread, so further checks would mislead.
        raise validation_error(document, origin, without_blinded_counts(document, faults))
    samples = {id(each.source): each for channel in channels for each in channel.samples.values()}
    faults += version_faults(document, plain_samples(samples))
    parameters = lay_out_parameters(channels, faults, warnings)
    indices_by_name(document, "measurements", (), "Rename one.", faults)
    shapes = shape_formulas(document)
    measurements = [
        check_measurement(document["measurements"][index], index, parameters, extended, shapes)
        for index in range(length(member(document, "measurements")))
    ]
    if strict:
        faults += [fault for each in measurements for fault in absent_faults(each, parameters)]
    records = () if faults else tuple([channel.record() for channel in channels])
    channels_of = _check_shapes(channels, records, measurements) if shapes.observables else {}
    if faults or (any if thorough else all)(each.faults for each in measurements):
        faults += [fault for each in measurements for fault in each.faults]
        raise validation_error(document, origin, without_blinded_counts(document, faults))

    records = next(iter(channels_of.values()), records)
    defaults = find_defaults(records, parameters)
    fitted = [each for each in channels if not each.observation.get("validation")]
    return CheckedWorkspace(
        records,
        defaults,
        {measurement.name: measurement for measurement in measurements},
        (*warnings, *_vanishing_warnings(channels), *defaults.warnings),
        samples,
        lay_out_parameters(fitted, [], []) if len(fitted) < len(channels) else None,
        channels_of,
    )


def _check_shapes(
    channels: Sequence[CheckedChannel],
    records: Sequence[Channel],
    measurements: Sequence[CheckedMeasurement],
) -> dict[str, tuple[Channel, ...]]:
    """Add the faults of the shapes' values to each measurement. Return the sound ones' channels."""
    found = {}
    for measurement in (each for each in measurements if records and not each.faults):
        parameters = resolve(find_defaults(records, measurement.parameters), measurement, None)
        for channel, record in zip(channels, records, strict=True):
            for position, sample in zip(channel.samples, record.samples, strict=True):
                if sample.shape and record.observable:
                    own = value_faults(sample.shape, record.observable, parameters)
                    path = ("channels", channel.index, "samples", position, "shape")
                    measurement.faults.extend(within(path, own))
        if not measurement.faults:
            found[measurement.name] = tuple(with_nominal_yields(c, parameters) for c in records)
    return found


def _refuse_other_formats(document: Json, origin: str) -> None:
    """Raise a specific error for a side file, patch, patchset or HS3 given as a workspace."""
    if str(member(document, "version")).startswith("histlike-meta"):
        found = "a side file. Name its workspace, NAME.json, which reads NAME.meta.json by itself"
    elif type(document) is dict and "channels" in document:
        return
    elif length(document) and member(document[0], "op"):
        found = "a JSON patch. Load the workspace that it is for, and give this as a patch"
    elif member(document, "patches") is not None:
        found = (
            "a patchset. Give it and its background workspace to `histlike patchset apply` "
            "for one signal, or to `histlike grid` for all"
        )
    elif member(document, "distributions") is not None:
        found = "an HS3 document. Convert it to pyhf's JSON format"
    else:
        return
    raise WorkspaceError(f"Expected a workspace in {origin}, but found {found}.")


def _vanishing_warnings(channels: Sequence[CheckedChannel]) -> Iterator[str]:
    samples = (sample for channel in channels for sample in channel.samples.values())
    if names := sorted({name for sample in samples for name in sample.vanishing}):
        yield (
            f"A normsys factor is 0 in {listing(names)}. The interpolation takes its limit as "
            "the factor tends to 0; pyhf gives NaN."
        )
