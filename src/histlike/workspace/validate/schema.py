"""The format of a document: its JSON Schema, and the version that its keys need.

jsonschema-rs accepts a valid document quickly. `explanation.py` says what is wrong with any other.
"""

import json
import math
from collections.abc import Container, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jsonschema_rs

from histlike._util.values import Json, JsonPath, is_finite, length, member, named
from histlike.workspace.modifiers import ONE_BIN_TYPES
from histlike.workspace.parameters import split_label
from histlike.workspace.validate.faults import MAX_FAULTS, Fault

if TYPE_CHECKING:
    from histlike.workspace.validate.explanation import Explainer

# Samples are checked one at a time, so that a patch pays only for those that it touches.
Part = Literal["outline", "sample", "side-file", "patchset", "record"]

_DEEPER_THAN_THE_SCHEMA = 12
PLAIN, EXTENDED = "1.0.0", "histlike-1"
# The key in the data of each type that overrides the measurement's interpolation code.
OWN_INTERPOLATION = {"normsys": "log_smooth_within", "histosys": "smooth_within"}
TEMPLATE_KEYS = ("floor", "keep_total", "log_shifts")  # of a sample
_CHANNEL_KEYS = ("observable", "clip_samples", "rate_floor")
NOT_FOR_PYHF = (
    'The model needs the version "histlike-1", which pyhf refuses. '
    "`histlike convert IN OUT --to pyhf` writes the nearest model for pyhf, and says what changes."
)


def schema_path(name: str = "workspace") -> Path:
    """Return the file of the "workspace", "side-file" or "patchset" schema, for an editor."""
    package = Path(__file__).resolve().parents[2]
    # A wheel holds the folder inside the package, and a checkout holds it beside src/.
    root = package if (package / "schemas").is_dir() else package.parents[1]
    return root / "schemas" / f"{name}.schema.json"


@cache
def _schema(part: Part) -> Json:
    if part in ("side-file", "patchset", "record"):
        return json.loads(schema_path(part).read_bytes())
    whole = json.loads(schema_path().read_bytes())
    definitions = whole["$defs"]
    if part == "sample":
        return {"$schema": whole["$schema"], "$defs": definitions, **definitions["sample"]}
    return {**whole, "$defs": {**definitions, "sample": True}}


@cache
def _validator(part: Part) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_schema(part))


@cache
def _explainer(part: Part) -> "Explainer":
    from histlike.workspace.validate.explanation import Explainer

    return Explainer(_schema(part))


def schema_faults(value: Json, part: Part) -> list[Fault]:
    """Return the ways in which a sample, the rest of a workspace, or another file is malformed.

    The search ends when it has found more than `MAX_FAULTS`.
    """
    try:
        if _validator(part).is_valid(value):
            return []
    except ValueError:  # It holds something that the validator cannot take.
        pass
    return list(islice(_explainer(part).faults(value, sanitized(value)), MAX_FAULTS + 1))


def sanitized(value: Json, depth: int = 0) -> Json:
    """Return a copy that the validator accepts, with infinity for each value that is not JSON."""
    if type(value) is dict and depth < _DEEPER_THAN_THE_SCHEMA:
        return {sanitized(str(key)): sanitized(item, depth + 1) for key, item in value.items()}
    if type(value) is list and depth < _DEEPER_THAN_THE_SCHEMA:
        return [sanitized(item, depth + 1) for item in value]
    if type(value) is str:
        return value.encode(errors="backslashreplace").decode()
    if value is None or type(value) in (bool, float) or is_finite(value):
        return value
    return math.inf  # which is of no JSON type


def extensions(document: Json, plain: Container[int] = ()) -> Iterator[JsonPath]:
    """Yield the path of each key, modifier or open bound that pyhf does not know.

    Samples whose `id` is in `plain` are known to have none.
    """
    for index, _, channel in named(document, "channels"):
        yield from (("channels", index, key) for key in _CHANNEL_KEYS if key in channel)
        for position, _, sample in named(channel, "samples"):
            for path in () if id(sample) in plain else _sample_extensions(sample):
                yield "channels", index, "samples", position, *path
    for index, _, observation in named(document, "observations"):
        for key in sorted(observation.keys() & ("blind", "validation", "sigmas", "covariance")):
            yield "observations", index, key
    for index, _, measurement in named(document, "measurements"):
        config, path = measurement.get("config"), ("measurements", index, "config")
        for key in "expressions", "interpolation":
            if member(config, key) is not None:
                yield *path, key
        for position, _, entry in named(config, "parameters"):
            for key in "constraint", "sigmas_below":
                if key in entry:
                    yield *path, "parameters", position, key
            pairs = entry["bounds"] if length(entry.get("bounds")) else ()
            if any(length(pair) and None in pair for pair in pairs):
                yield *path, "parameters", position, "bounds"


def _sample_extensions(sample: Json) -> Iterator[JsonPath]:
    yield from ((key,) for key in ("terms", *TEMPLATE_KEYS) if key in sample)
    for index, _, modifier in named(sample, "modifiers"):
        data = modifier.get("data")
        if modifier.get("type") in ONE_BIN_TYPES:
            yield "modifiers", index
        elif type(data) is dict and len(data) > 2:
            keys = (key for key in OWN_INTERPOLATION.values() if key in data)
            yield from (("modifiers", index, "data", key) for key in keys)


def version_faults(document: Json, plain: Container[int]) -> Iterator[Fault]:
    if member(document, "version") == PLAIN:
        for path in extensions(document, plain):
            found = "an open bound" if path[-1] == "bounds" else repr(path[-1])
            message = (
                f"has {'a type' if type(path[-1]) is int else found}, which version {PLAIN} of the "
                "format does not. "
                f'Set the workspace\'s "version" to "{EXTENDED}".'
            )
            yield Fault(path, message)


def with_version(document: Json, plain: Container[int] = ()) -> Json:
    """Return the document with the version "histlike-1" if it needs that, and else pyhf's."""
    version = member(document, "version")
    if version not in (PLAIN, EXTENDED):
        return document
    extended = any(extensions(document, plain))
    extended = extended or (version == EXTENDED and _has_per_bin_poi(document))
    needed = EXTENDED if extended else PLAIN
    return document if needed == version else document | {"version": needed}


def _has_per_bin_poi(document: Json) -> bool:
    """Tell whether a POI is a per-bin parameter of several components, or one of those."""
    pois = [member(each.get("config"), "poi") for _, _, each in named(document, "measurements")]
    words = {word for poi in pois for word in (str(poi), *str(poi).replace(",", " ").split())}
    stems = {split_label(word)[0] for word in words} - words
    return any(
        (name in stems or (name in words and length(sample.get("data")) > 1))
        and modifier.get("type") in ("shapefactor", "shapesys", "staterror")
        for _, _, channel in named(document, "channels")
        for _, _, sample in named(channel, "samples")
        for _, name, modifier in named(sample, "modifiers")
    )
