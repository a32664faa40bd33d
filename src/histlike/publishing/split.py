"""Splitting full workspaces into one background and a patch each, checked by applying it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.progress import track
from histlike._util.values import Json, counted
from histlike.publishing.background import background_of
from histlike.workspace.difference import Difference, diff
from histlike.workspace.document import (
    Source,
    Workspace,
    as_raw,
    shared_document,
    without_validation_regions,
)
from histlike.workspace.edit.common import (
    by_name,
    parameters_in,
    samples_of,
    settings_of,
)
from histlike.workspace.files import RawWorkspace, read_raw
from histlike.workspace.marks import MARKS, blinded_like, mask_counts, without_marks
from histlike.workspace.parameters import is_label, matching
from histlike.workspace.patches import Patch, apply_patch
from histlike.workspace.presentation import ChannelStyle, Presentation
from histlike.workspace.shapes import shape_inputs
from histlike.workspace.side_file import SideSource
from histlike.workspace.terms import term_inputs
from histlike.workspace.validate.schema import PLAIN, with_version

_MAX_DIFFERENCES = 8


class Split(NamedTuple):
    background: Json  # blinded wherever any input is, and with 0 for each of those counts
    patches: dict[str, list[Json]]  # operations, by the name of the point
    presentation: Presentation
    measurement: str
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Input:
    origin: str
    document: Json  # without the observations that match no channel
    signals: frozenset[tuple[str, str]]  # channel and sample
    background: Json
    validation: tuple[str, ...]  # the regions that are left out of both documents

    def blinded_as(self, other: Json) -> "_Input":
        """Return the input with the other's blinding too, and without any blinded count."""
        document, background = (
            mask_counts(blinded_like(each, other), 0) for each in (self.document, self.background)
        )
        return replace(self, document=document, background=background)

    @property
    def own_parameters(self) -> set[str]:
        """The parameters whose settings may depend on the signal: its own, and its staterrors."""
        shared = parameters_in(self.background)
        in_formulas = term_inputs(self.document) | shape_inputs(self.document)
        return in_formulas.keys() - shared | {
            modifier["name"]
            for channel, sample in samples_of(self.document)
            if (channel, sample["name"]) in self.signals
            for modifier in sample["modifiers"]
            if modifier["name"] not in shared or modifier["type"] == "staterror"
        }


def split(
    sources: Mapping[str, Source],
    signal: Sequence[str],
    measurement: str | None,
    side_file: SideSource | None,
) -> Split:
    """Return the background and the patches. Workspaces are read one at a time, to save memory."""
    first: _Input | None = None
    warnings: list[str] = []
    patches, presentation, unmatched = {}, Presentation(), set(signal)
    for name, source in track(sources.items(), len(sources), "Workspaces"):
        raw = read_raw(as_raw(source), (), measurement, side_file)
        workspace = Workspace(raw._replace(thorough=True, strict=True))
        given = _split_workspace(workspace, signal, measurement)
        if first is None:
            first, measurement = given, workspace.measurement(measurement).name
            stored = _reread(given.background)
        first, given = first.blinded_as(given.document), given.blinded_as(first.document)
        stored = mask_counts(blinded_like(stored, given.document), 0)
        _require_same_background(first, given)
        patches[name] = _reread(list(_operations(stored, given)))
        _check_patch(stored, Patch(f"the patch {name!r}", patches[name]), given)
        presentation = _union(presentation, workspace.presentation, warnings)
        warnings += _left_out(workspace)
        names = {sample for _, sample in given.signals}
        unmatched = {pattern for pattern in unmatched if not matching([pattern], names)}
    assert first is not None
    assert measurement is not None
    if unmatched:
        samples = by_name(sample for _, sample in samples_of(first.document))
        hint = suggestion(min(unmatched), samples)
        raise WorkspaceError(f"No sample matches the signal {listing(sorted(unmatched))}.{hint}")
    warnings += _reach_warnings(patches) if first.document["version"] == PLAIN else ()
    return Split(stored, patches, presentation, measurement, tuple(dict.fromkeys(warnings)))


def _reread(value: Json) -> Json:
    """Return a value as a reader of the written JSON will get it."""
    return json.loads(json.dumps(value))


def _split_workspace(
    workspace: Workspace, patterns: Sequence[str], measurement: str | None
) -> _Input:
    validation, workspace = workspace.validation_regions, without_validation_regions(workspace)
    document = dict(shared_document(workspace))
    channels = by_name(document["channels"])
    # Counts of channels that were dropped from the model are not meant for the public.
    document["observations"] = [
        _without_idle_marks(each) for each in document["observations"] if each["name"] in channels
    ]
    document = with_version(document)
    signals = _signals(workspace, document, patterns, measurement)
    if patterns and len(signals) == sum(len(each["samples"]) for each in channels.values()):
        raise WorkspaceError(
            f"Every sample of {workspace.origin} counts as signal, which leaves no background. "
            "Name fewer samples with --signal."
        )
    background = background_of(workspace, document, signals, measurement)
    return _Input(workspace.origin, document, signals, background, validation)


def _without_idle_marks(observation: Json) -> Json:
    """Drop a mark that is false or empty, which would only keep pyhf from reading the release."""
    return {key: value for key, value in observation.items() if value or key not in MARKS}


def _left_out(workspace: Workspace) -> Iterator[str]:
    counted_in = by_name(shared_document(workspace)["observations"]).keys()
    if names := sorted(counted_in - {channel.name for channel in workspace.channels}):
        yield f"The observations {listing(names)} match no channel, and are not published."
    if regions := workspace.validation_regions:
        yield f"The validation regions {listing(regions)} are not fitted, and are not published."


def _signals(
    workspace: Workspace, document: Json, patterns: Sequence[str], measurement: str | None
) -> frozenset[tuple[str, str]]:
    chosen = workspace.measurement(measurement)
    pois, factors = chosen.pois, chosen.signal_factors
    named = set(matching(patterns, by_name(sample for _, sample in samples_of(document))))
    scaled = {
        (channel.name, sample.name)
        for channel in workspace.channels
        for sample in channel.samples
        if any(factor.name in factors for factor in sample.factors)
        or (sample.shape and factors.intersection(sample.shape.names))
    }
    found = scaled | {(c, s["name"]) for c, s in samples_of(document) if s["name"] in named}
    # A POI may also act through terms or a systematic, on a sample that is no signal.
    if not found and not any(is_label(poi, chosen.parameters.by_name) for poi in pois):
        raise WorkspaceError(
            f"There is no signal in {workspace.origin}: no sample is scaled by a POI "
            f"({listing(pois) or 'none is named'}). Give full workspaces only, without the "
            "background-only one, or name the signal's samples with --signal."
        )
    return frozenset(found)


def _require_same_background(first: _Input, other: _Input) -> None:
    if regions := sorted({*first.validation} ^ {*other.validation}):
        fitted = {*by_name(first.document["channels"]), *by_name(other.document["channels"])}
        if clashing := [name for name in regions if name in fitted]:
            raise WorkspaceError(
                f"Only one of {first.origin} and {other.origin} has {listing(clashing)} as a "
                "validation region. Mark it in every workspace, or in none."
            )
    if first.background == other.background:
        return
    own = first.own_parameters | other.own_parameters
    pair = (Workspace(RawWorkspace(each.background, each.origin)) for each in (first, other))
    differences = [
        each
        for each in diff(*pair).differences
        if each.what != "poi" and not (each.measurement is not None and each.name in own)
    ]
    # A channel with signal alone is in neither background, but its counts are.
    counts = [by_name(without_marks(each.background)["observations"]) for each in (first, other)]
    seen = {each.channel for each in differences}
    differences += [
        Difference("changed", "observed", channel=name)
        for name in sorted((counts[0].keys() | counts[1]) - seen)
        if counts[0].get(name) != counts[1].get(name)
    ]
    if differences:
        raise WorkspaceError(
            f"The background of {other.origin} differs from that of {first.origin}:"
            f"{_listed(differences)}\nA release has one background. Correct the workspace, "
            "or name with --signal a sample that is meant to change from point to point."
        )


def _listed(differences: Sequence[Difference]) -> str:
    lines = [_sentence(each) for each in differences[:_MAX_DIFFERENCES]]
    if more := len(differences) - len(lines):
        lines.append(f"and {counted(more, 'other difference')}")
    return "".join(f"\n  {line}" for line in lines)


def _sentence(difference: Difference) -> str:
    places = ("channel", "sample", "measurement")
    where = [f"{p} {name!r}" for p in places if (name := getattr(difference, p)) is not None]
    what = [] if difference.what in places else [difference.what]
    what += [] if difference.name is None else [repr(difference.name)]
    text = f"{', '.join(where)}: {' '.join([*what, difference.change])}"
    # Another of the workspaces may blind the counts.
    if difference.what == "observed" or not difference.changes:
        return text
    key, old, new = difference.changes[0]
    return f"{text} from {old!r} to {new!r}{f' at {key}' if key else ''}"


def _operations(background: Json, given: _Input) -> Iterator[Json]:
    def operation(verb: str, path: str, value: Json) -> Json:
        return {"op": verb, "path": path, "value": value}

    positions = {name: index for index, name in enumerate(by_name(background["channels"]))}
    for channel in given.document["channels"]:
        if (position := positions.get(channel["name"])) is None:
            yield operation("add", "/channels/-", channel)
            continue
        present = by_name(background["channels"][position]["samples"])
        for index, sample in enumerate(channel["samples"]):
            path = f"/channels/{position}/samples/{index}"
            if (channel["name"], sample["name"]) in given.signals:
                yield operation("replace" if sample["name"] in present else "add", path, sample)
            elif "terms" in sample and "terms" not in present[sample["name"]]:
                yield operation("add", f"{path}/terms", sample["terms"])
    measurements = by_name(given.document["measurements"])
    for index, common in enumerate(background["measurements"]):
        own = measurements[common["name"]]
        new, old = (each["config"] | {"parameters": settings_of(each)} for each in (own, common))
        if new != old:
            yield operation("replace", f"/measurements/{index}/config", own["config"])


def _check_patch(background: Json, patch: Patch, given: _Input) -> None:
    rebuilt = apply_patch(background, patch, None)
    if rebuilt == given.document:
        return
    pair = (
        Workspace(RawWorkspace(given.document, given.origin)),
        Workspace(RawWorkspace(rebuilt, patch.origin)),
    )
    if differences := diff(*pair).differences:
        raise WorkspaceError(
            f"The background with {patch.origin} does not give back {given.origin}:"
            f"{_listed(differences)}\nPublish that workspace on its own."
        )


def _union(old: Presentation, new: Presentation, warnings: list[str]) -> Presentation:
    channels: dict[str, ChannelStyle] = dict(old.channels)
    for name, style in new.channels.items():
        if channels.setdefault(name, style) != style:
            warnings.append(f"The side files differ on channel {name!r}. The first is published.")
    return Presentation(
        title=old.title or new.title,
        channels=channels,
        samples={**old.samples, **new.samples, **old.samples},
        parameters={**old.parameters, **new.parameters, **old.parameters},
        groups={**old.groups, **new.groups, **old.groups},
        spectrum=old.spectrum or new.spectrum,
        scaled_data=old.scaled_data or new.scaled_data,
        style=new.style if old.style == Presentation().style else old.style,
    )


def _reach_warnings(patches: Mapping[str, list[Json]]) -> Iterator[str]:
    last_paths = {name: patch[-1]["path"] for name, patch in patches.items() if patch}
    if names := [name for name, path in last_paths.items() if path.startswith("/measurements")]:
        yield (
            f"The patches {listing(names)} also change a measurement, which `pyhf cls --patch` "
            "cannot do. In pyhf they need `pyhf patchset apply`."
        )
