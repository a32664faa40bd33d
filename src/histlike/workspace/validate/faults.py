"""Faults in a document, and the error message that lists them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, faults_found
from histlike._util.values import Json, JsonPath, member, named, pointer
from histlike.workspace.modifiers import TYPES

MAX_FAULTS = 1000  # Validation ends beyond so many, since each takes time to explain.
LARGEST = 1e50  # of a yield, a factor or a setting. Products of larger numbers overflow.
TOO_LARGE = "which is too large to compute with"
ENTRY_NOUNS = {
    "channels": "channel",
    "samples": "sample",
    "modifiers": "modifier",
    "observations": "the observation of",
    "measurements": "measurement",
    "parameters": "the entry for",
    "patches": "patch",
}


class Fault(NamedTuple):
    path: JsonPath
    message: str  # what is wrong and the remedy, to follow a subject such as "sample 'top'"


def within(path: JsonPath, faults: Iterable[Fault]) -> list[Fault]:
    """Return the faults with `path` put in front of their own paths."""
    return [Fault(path + fault.path, fault.message) for fault in faults]


def indices_by_name(
    parent: Json, key: str, path: JsonPath, remedy: str, faults: list[Fault]
) -> dict[str, int]:
    """Return the index of each name in the list `parent[key]`. Repeated names are faults."""
    indices: dict[str, int] = {}
    for index, name, _ in named(parent, key):
        if indices.setdefault(name, index) != index:
            first = pointer((*path, key, indices[name]))
            faults.append(Fault((*path, key, index), f"has the same name as {first}. {remedy}"))
    return indices


def subject(document: Json, path: JsonPath, whole: str = "the workspace") -> str:
    """Name the thing at a path, as in "normsys 'JES' on sample 'top' in channel 'SR'"."""
    words, value, parent_key = "", document, None
    for key in path:
        value = value[key] if isinstance(key, int) else member(value, key)
        noun = ENTRY_NOUNS.get(str(parent_key))
        if noun and isinstance(key, int):
            link = " on " if noun == "modifier" else " in "
            words = _title(noun, key, value) + (link + words if words else "")
        parent_key = key
    return words or whole


def _title(noun: str, index: int, entry: Json) -> str:
    name, kind = member(entry, "name"), member(entry, "type")
    if noun == "modifier" and isinstance(kind, str) and kind in TYPES:
        noun = kind
    if isinstance(name, str):
        return f"{noun} {name!r}"
    return f"{noun if ' ' not in noun else 'entry'} number {index}"


def validation_error(
    document: Json, origin: str, faults: Sequence[Fault], whole: str = "the workspace"
) -> WorkspaceError:
    """Return the error that lists the faults of a document, grouped by path."""
    ordered = sorted(faults, key=lambda fault: [(type(key) is str, key) for key in fault.path])
    lines = (
        f"{pointer(path) or '/'}: {subject(document, path, whole)} {message}"
        for path, message in ordered
    )
    error = faults_found(origin, len(faults), lines, at_least=len(faults) > MAX_FAULTS)
    error.faults = ordered
    return error
