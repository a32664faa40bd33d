"""`diff`: the differences between two workspaces, apart from order and formatting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, listing
from histlike._util.result import Result
from histlike._util.values import Json
from histlike.workspace.document import Source, Workspace, load_pair
from histlike.workspace.edit.common import by_name, component_bins, names_in_formulas, settings_of
from histlike.workspace.modifiers import TYPES
from histlike.workspace.parameters import Measurement
from histlike.workspace.shape_differences import (
    differing_arguments,
    differing_events,
    observable_json,
)
from histlike.workspace.shapes import choices_in, shape_inputs
from histlike.workspace.terms import term_inputs, terms_of
from histlike.workspace.validate.schema import OWN_INTERPOLATION, TEMPLATE_KEYS


class Difference(NamedTuple):
    """One thing that B adds to A, lacks or changes. Fields that do not apply are None."""

    change: Literal["added", "removed", "changed"]
    # "channel", "bins", "observed", "sample", "yields", "term", a modifier type, "measurement",
    # "poi", "sigmas", "covariance", "blind", "validation", "clip_samples", "rate_floor",
    # "floor", "keep_total", "log_shifts", "observable", "shape", "events", "formula",
    # "interpolation", or the key of a setting
    what: str
    name: str | None = None  # of the modifier or parameter
    channel: str | None = None
    sample: str | None = None
    measurement: str | None = None
    a: Json = None
    b: Json = None

    @property
    def changes(self) -> list[tuple[str, Json, Json]]:
        """Each single value that changed: where it is, such as "hi_data[2]", in A and in B."""
        return list(_changes(self.a, self.b)) if self.change == "changed" else []

    @property
    def size(self) -> float:
        """The largest change of a number, relative to its larger value; NaN if there is none."""
        return _distance(self.a, self.b) if self.change == "changed" else math.nan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diff(Result):
    """All the differences of meaning, by channel and then by measurement."""

    differences: tuple[Difference, ...]

    @property
    def same(self) -> bool:
        return not self.differences

    def _fields(self) -> dict[str, Any]:
        return {"same": self.same, "differences": [each._asdict() for each in self.differences]}


@checked
def diff(a: Source, b: Source, *, tolerance: float = 0.0) -> Diff:
    """Compare two workspaces. Numbers within a relative `tolerance` count as equal.

    Order, 1 against 1.0, settings that restate a default and null variations make no difference.
    A count that either workspace blinds is not compared, and is None in the result.
    """
    if not 0 <= tolerance < 1:
        raise HistlikeError(f"The tolerance is {tolerance:g}. Give a fraction, such as 1e-6.")
    first, second = load_pair(a, b)
    comparison = _Comparison(_Side(first), _Side(second), tolerance)
    differences = (*comparison.channels(), *comparison.measurements())
    common = comparison.a.channels.keys() & comparison.b.channels
    if blinded := sorted(common & {*first.blinded, *second.blinded}):
        comparison.warnings.append(f"The blinded counts in {listing(blinded)} are not compared.")
    return Diff(differences=differences, warnings=tuple(comparison.warnings))


def _changes(a: Json, b: Json, key: str = "") -> Iterator[tuple[str, Json, Json]]:
    if type(a) is type(b) is dict:
        for each in sorted(a.keys() | b):
            yield from _changes(a.get(each), b.get(each), key + each)
    elif type(a) is type(b) is list and len(a) == len(b):
        for index, pair in enumerate(zip(a, b, strict=True)):
            yield from _changes(*pair, key + f"[{index}]" * (len(a) > 1))
    elif a != b:
        yield key, a, b


def _distance(a: Json, b: Json) -> float:
    """Return the largest relative change between two values of one shape, or NaN if not numbers."""
    pairs = [(x, y) for _, x, y in _changes(a, b)]
    if not all(type(x) in (int, float) for pair in pairs for x in pair):
        return math.nan
    return max((abs(x - y) / max(abs(x), abs(y)) for x, y in pairs), default=0.0)


class _Side:
    """One of the two workspaces, with its parts indexed by name."""

    def __init__(self, workspace: Workspace) -> None:
        document = workspace.to_json()
        self.channels = {each["name"]: by_name(each["samples"]) for each in document["channels"]}
        self.observed = {each["name"]: each.get("data", ()) for each in document["observations"]}
        self.records = {channel.name: channel for channel in workspace.channels}
        self.shapes = {(c.name, s.name): s.shape for c in workspace.channels for s in c.samples}
        self.uncertainties = {
            each["name"]: {key: each[key] for key in ("sigmas", "covariance") if key in each}
            for each in document["observations"]
        }
        self.settings = {each["name"]: settings_of(each) for each in document["measurements"]}
        self.measurements = {
            name: workspace.measurement(name) for name in workspace.measurement_names
        }
        self.bins = component_bins(document)
        # The parameters that have some effect.
        self.effective = set(names_in_formulas(*document["measurements"]) | term_inputs(document))
        self.effective.update(shape_inputs(document), choices_in(document))
        self.modifiers = {
            (channel, name): self._effective_modifiers(channel, sample)
            for channel, samples in self.channels.items()
            for name, sample in samples.items()
        }

    def _effective_modifiers(self, channel: str, sample: Json) -> dict[tuple[str, str], Json]:
        """Return the data of a sample's modifiers by type and name, without the null ones."""
        nulls = _nulls(sample)
        effective = {
            (each["type"], each["name"]): each["data"]
            for each in sample["modifiers"]
            if _variation(each["data"]) != nulls.get(each["type"], ())
            and not self._is_null_mc_stat(channel, each)
        }
        self.effective.update(name for _, name in effective)
        return effective

    def _is_null_mc_stat(self, channel: str, modifier: Json) -> bool:
        """Tell whether a staterror or shapesys has no uncertainty, and is always fixed at 1."""
        if not TYPES[modifier["type"]].strength or any(modifier["data"]):
            return False
        for measurement in self.measurements.values():
            parameters = measurement.parameters
            first = parameters.by_name[modifier["name"]].first_in_channel[channel]
            span = slice(first, first + len(modifier["data"]))
            if not (parameters.fixed[span] & (parameters.init[span] == 1)).all():
                return False
        return True


def _variation(data: Json) -> Json:
    """Return a modifier's data without any interpolation of its own."""
    if type(data) is not dict or len(data) == 2:
        return data
    return {key: value for key, value in data.items() if key not in OWN_INTERPOLATION.values()}


def _nulls(sample: Json) -> dict[str, Json]:
    """Return the data of a normsys and of a histosys that have no effect on a sample."""
    nominal = sample["data"]
    return {"normsys": {"hi": 1, "lo": 1}, "histosys": {"hi_data": nominal, "lo_data": nominal}}


def _terms(sample: Json) -> dict[object, tuple[str, Json]]:
    """Return the key and the template of each term that is not 0, by the meaning of its formula."""
    terms: dict[object, tuple[str, Json]] = {}
    for key, formula in terms_of(sample):
        _, earlier = terms.get(formula.meaning, (key, [0] * len(sample["data"])))
        terms[formula.meaning] = key, [*map(sum, zip(earlier, sample["terms"][key], strict=True))]
    return {meaning: term for meaning, term in terms.items() if any(term[1])}


def _one_sided(a: Json, b: Json, what: str, **place: Any) -> Iterator[Difference]:
    """Yield the channels, samples or measurements that only one side has."""
    for name in sorted(a.keys() ^ b.keys()):
        yield Difference("removed" if name in a else "added", what, **place, **{what: name})


class _Comparison:
    def __init__(self, a: _Side, b: _Side, tolerance: float) -> None:
        self.a, self.b, self.tolerance = a, b, tolerance
        self.warnings: list[str] = []

    def _close(self, a: Json, b: Json) -> bool:
        return bool(a == b or (self.tolerance and _distance(a, b) <= self.tolerance))

    def _changed(self, what: str, a: Json, b: Json, **place: Any) -> Iterator[Difference]:
        if not self._close(a, b):
            yield Difference("changed", what, a=a, b=b, **place)

    def _optional(self, what: str, a: Json, b: Json, **place: Any) -> Iterator[Difference]:
        if a is None or b is None:
            yield Difference("added" if a is None else "removed", what, a=a, b=b, **place)
        else:
            yield from self._changed(what, a, b, **place)

    def channels(self) -> Iterator[Difference]:
        yield from _one_sided(self.a.channels, self.b.channels, "channel")
        for channel in sorted(self.a.channels.keys() & self.b.channels):
            a, b = self.a.channels[channel], self.b.channels[channel]
            counts = self.a.observed[channel], self.b.observed[channel]
            yield from _one_sided(a, b, "sample", channel=channel)
            ours, theirs = (
                observable_json(s.records[channel].observable) for s in (self.a, self.b)
            )
            if ours != theirs:
                yield from self._optional("observable", ours, theirs, channel=channel)
            if len(counts[0]) != len(counts[1]):
                yield Difference(
                    "changed", "bins", None, channel, a=len(counts[0]), b=len(counts[1])
                )
                continue
            yield from self._observation(channel)
            old, new = self.a.uncertainties[channel], self.b.uncertainties[channel]
            for key in sorted(old.keys() | new):
                yield from self._optional(key, old.get(key), new.get(key), channel=channel)
            for name in sorted(a.keys() & b):
                yield from self._sample(channel, a[name], b[name])

    def _observation(self, channel: str) -> Iterator[Difference]:
        old, new = self.a.records[channel], self.b.records[channel]
        hidden = {*old.blind, *new.blind}
        a, b = (
            [None if i in hidden else n for i, n in enumerate(side.observed[channel])]
            for side in (self.a, self.b)
        )
        yield from self._changed("observed", a, b, channel=channel)
        if old.events and new.events:
            yield from self._changed(
                "events", *differing_events(old.events, new.events), channel=channel
            )
            ranges = (list(map(list, each.blind)) for each in (old.events, new.events))
            yield from self._changed("blind", *ranges, channel=channel)
        elif old.blind != new.blind:
            was, now = ([i in each.blind for i in range(each.n_bins)] for each in (old, new))
            yield Difference("changed", "blind", channel=channel, a=was, b=now)
        for key in "validation", "clip_samples", "rate_floor":
            yield from self._changed(key, getattr(old, key), getattr(new, key), channel=channel)

    def _sample(self, channel: str, old: Json, new: Json) -> Iterator[Difference]:
        place = {"channel": channel, "sample": old["name"]}
        yield from self._changed("yields", old["data"], new["data"], **place)
        if "shape" in old or "shape" in new:
            shapes = (side.shapes[channel, old["name"]] for side in (self.a, self.b))
            yield from self._optional("shape", *differing_arguments(*shapes), **place)
        for word in TEMPLATE_KEYS:
            unset = None if word == "floor" else False
            yield from self._changed(word, old.get(word, unset), new.get(word, unset), **place)
        before, after = _terms(old), _terms(new)
        for meaning, (name, _) in sorted((after | before).items(), key=lambda item: item[1][0]):
            templates = (each.get(meaning, (name, None))[1] for each in (before, after))
            yield from self._optional("term", *templates, name=name, **place)
        a, b = self.a.modifiers[channel, old["name"]], self.b.modifiers[channel, old["name"]]
        for key in sorted(a.keys() | b) if a != b else ():
            kind, name = key
            if key in a and key in b:
                yield from self._changed(kind, a[key], b[key], name=name, **place)
                continue
            data, null = (a[key], _nulls(old)) if key in a else (b[key], _nulls(new))
            if kind not in null or not self._close(_variation(data), null[kind]):
                change: Any = "removed" if key in a else "added"
                yield Difference(change, kind, name, a=a.get(key), b=b.get(key), **place)

    def measurements(self) -> Iterator[Difference]:
        a, b = self.a.measurements, self.b.measurements
        pairs = {name: name for name in sorted(a.keys() & b)}
        only_a, only_b = list(a.keys() - b), list(b.keys() - a)
        if len(only_a) == len(only_b) == 1:  # Taken as renamed, so that its settings are compared.
            pairs[only_a[0]] = only_b[0]
            yield from self._changed("measurement", *only_a, *only_b, measurement=only_a[0])
        else:
            yield from _one_sided(a, b, "measurement")
        first_a, first_b = next(iter(a)), next(iter(b))
        if pairs.get(first_a) != first_b:
            self.warnings.append(f"The default measurement is {first_a!r} in A, {first_b!r} in B.")
        for old, new in pairs.items():
            if set(a[old].pois) != set(b[new].pois):
                pois = " ".join(a[old].pois), " ".join(b[new].pois)
                yield from self._changed("poi", *pois, measurement=old)
            yield from self._extensions(a[old], b[new])
            yield from self._settings(a[old], b[new])

    def _extensions(self, old: Measurement, new: Measurement) -> Iterator[Difference]:
        for kind in "normsys", "histosys":
            codes = getattr(old, kind), getattr(new, kind)
            yield from self._changed("interpolation", *codes, name=kind, measurement=old.name)
        given = old.parameters.expressions, new.parameters.expressions
        for name in sorted(given[0].keys() | given[1]):
            a, b = (each.get(name) for each in given)
            if not (a and b and a.meaning == b.meaning):
                texts = a and a.text, b and b.text
                yield from self._optional("formula", *texts, name=name, measurement=old.name)

    def _settings(self, old: Measurement, new: Measurement) -> Iterator[Difference]:
        """Compare the settings that either side states. The rest follow from the modifiers."""
        stated = self.a.settings[old.name], self.b.settings[new.name]
        unused = []
        for name in sorted(stated[0].keys() | stated[1]):
            entries = [each.get(name, {"name": name}) for each in stated]
            if name not in self.a.effective or name not in self.b.effective:
                absent = all(name not in each.parameters.by_name for each in (old, new))
                unused += [name] * (absent and entries[0] != entries[1])
                continue
            if any(
                name in m.parameters.formulas or name not in m.parameters.by_name
                for m in (old, new)
            ):
                continue
            # Per-bin values are matched by channel and bin, as their positions may differ.
            bins = [side.bins.get(name, [("", 0)]) for side in (self.a, self.b)]
            common = sorted(set(bins[0]) & set(bins[1]))
            a, b = (
                _resolved_settings(old, name, bins[0], common, entries[0]),
                _resolved_settings(new, name, bins[1], common, entries[1]),
            )
            for key in sorted((entries[0].keys() | entries[1]) - {"name"}):
                yield from self._changed(key, a[key], b[key], name=name, measurement=old.name)
            declared = ["bounds" in entry for entry in entries]
            if name in old.pois and declared[0] != declared[1] and a["bounds"] == b["bounds"]:
                self.warnings.append(
                    f"Only {'AB'[declared[1]]} declares pyhf's default bounds for the POI "
                    f"{name!r}. Where none are declared, histlike fits with no upper bound."
                )
        if unused:
            self.warnings.append(
                f"Measurement {old.name!r} has different settings for {listing(unused)}, which no "
                "sample has. They would matter after a patch that adds those modifiers."
            )


def _resolved_settings(
    measurement: Measurement, name: str, bins: Sequence[Any], wanted: Sequence[Any], entry: Json
) -> dict[str, Json]:
    """Return the value of each setting in the `wanted` bins, with defaults filled in."""
    parameters = measurement.parameters
    parameter = parameters.by_name[name]
    position = dict(zip(bins, parameter.components, strict=True))
    settings = parameters.settings([position[each] for each in wanted])
    default = math.inf if "bounds" in entry else TYPES[parameter.types[0]].bounds[1]
    pairs = ((low, default if high == math.inf else high) for low, high in settings["bounds"])
    bounds = [[end if math.isfinite(end) else None for end in pair] for pair in pairs]
    return settings | {"bounds": bounds, "constraint": parameters.constraint_of(name)}
