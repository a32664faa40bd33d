"""Which version of the format a document needs."""

from collections.abc import Iterator

from histlike._util.values import Json, JsonPath, length, member, named
from histlike.workspace.parameters import split_label
from histlike.workspace.validate.faults import Fault

PLAIN, EXTENDED = "1.0.0", "histlike-1"


def extensions(document: Json) -> Iterator[JsonPath]:
    """Yield the place of each key that pyhf does not know."""
    for index, _, channel in named(document, "channels"):
        if "clip_samples" in channel:
            yield "channels", index, "clip_samples"
    for index, _, observation in named(document, "observations"):
        for key in sorted(observation.keys() & ("blind", "validation", "sigmas", "covariance")):
            yield "observations", index, key
    for index, _, measurement in named(document, "measurements"):
        config, place = measurement.get("config"), ("measurements", index, "config")
        for key in "expressions", "interpolation":
            if member(config, key) is not None:
                yield *place, key
        for position, _, entry in named(config, "parameters"):
            if "constraint" in entry:
                yield *place, "parameters", position, "constraint"


def version_faults(document: Json) -> Iterator[Fault]:
    if member(document, "version") == PLAIN:
        for place in extensions(document):
            complaint = (
                f"has {place[-1]!r}, which version {PLAIN} of the format does not. "
                f'Set the workspace\'s "version" to "{EXTENDED}".'
            )
            yield Fault(place, complaint)


def with_version(document: Json) -> Json:
    """Return the document in the version that it needs: pyhf's, wherever that will do."""
    version = member(document, "version")
    if version not in (PLAIN, EXTENDED):
        return document
    extended = any(extensions(document)) or (version == EXTENDED and _has_per_bin_poi(document))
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
