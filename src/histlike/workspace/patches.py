"""JSON patches (RFC 6902), applied without copying or changing what they leave alone."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import FilePath, origin_of, read_json
from histlike._util.values import Json, counted, describe, member, named, plain, pointer
from histlike.workspace.marks import blinded_bins
from histlike.workspace.patch_guard import (
    UNBLIND,
    Steps,
    observation_at,
    reaches_blinded_counts,
    shifts_blinded_counts,
)

MAX_COPIED_VALUES = 2_000_000  # in one patch: forty copies into themselves would fill any memory

_OPERANDS = {
    "add": ("path", "value"),
    "remove": ("path",),
    "replace": ("path", "value"),
    "move": ("path", "from"),
    "copy": ("path", "from"),
    "test": ("path", "value"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Patch:
    """Operations as parsed from JSON. Workspaces share their values, so nothing may alter them."""

    origin: str  # how messages refer to it
    operations: list[Json]


PatchSource = FilePath | Sequence[Mapping[str, Any]] | Patch


class _OperationError(Exception):
    """Why an operation cannot be applied."""


def read_patch(source: PatchSource, number: int = 1) -> Patch:
    """Return the patch in a file, or a private copy of a list of operations."""
    if isinstance(source, Patch):
        return source
    if isinstance(source, str | os.PathLike):
        origin, operations = origin_of(source), read_json(source)
    else:
        given = source.patch if isinstance(source, jsonpatch.JsonPatch) else source
        origin, operations = f"patch number {number}", plain(given)
    if type(operations) is list:
        return Patch(origin, operations)
    if member(operations, "patches") is not None:
        found = (
            "a patchset, which holds many. Take one with `histlike patchset extract --name NAME`, "
            "or test them all with `histlike grid`"
        )
    elif member(operations, "channels") is not None:
        found = "a workspace. Give the workspace first, and then its patches"
    elif member(operations, "patch") is not None:
        found = "an entry of a patchset. Give only the list under its 'patch'"
    else:
        found = f"{describe(operations)}. Give a list of operations, each with an 'op' and a 'path'"
    raise WorkspaceError(f"Expected a JSON patch in {origin}, but found {found}.")


def apply_patch(document: Json, patch: Patch, measurement: str | None) -> Json:
    """Return the patched document, which shares all untouched parts with the original.

    A path that starts with /parameters leads to the settings of `measurement`, as in pyhf.
    """
    draft = _Draft(document, measurement)
    for index, operation in enumerate(patch.operations):
        try:
            draft.apply(operation)
        except _OperationError as error:
            words = (member(operation, key) for key in ("op", "path"))
            summary = " ".join(word for word in words if type(word) is str)
            title = f"operation {index} ({summary})" if summary else f"operation {index}"
            raise WorkspaceError(f"Cannot apply {patch.origin}: {title} {error}") from None
    return draft.document


class _Draft:
    """A document that copies a list or an object the first time that it changes inside it."""

    def __init__(self, document: Json, measurement: str | None) -> None:
        self.document = document
        self._measurement = measurement
        self._copies: dict[int, Json] = {}  # held, so that their identities stay unique
        self._n_copied = 0

    def apply(self, operation: Json) -> None:
        verb = _verb(operation)
        path = self._steps(operation["path"])
        if verb == "test":
            _test(self._read(path), operation["value"])
        elif verb in ("copy", "move"):
            source = self._steps(operation["from"])
            # An observation that moves within its list takes its mark along.
            reorders = verb == "move" and path[:-1] == source[:-1] == ("observations",)
            value = self._find(source) if reorders else self._read(source)
            if verb == "copy":
                self._edit("add", path, self._duplicate(value))
            elif path != source:
                if path[: len(source)] == source:
                    raise _OperationError("moves a value into itself.")
                self._edit("remove", source, None)
                self._edit("add", path, value)
        else:
            self._edit(verb, path, operation.get("value"))

    def _steps(self, path: Json) -> Steps:
        if type(path) is not str:
            raise _OperationError(f"has {describe(path)} where a JSON pointer belongs.")
        try:
            steps = tuple(jsonpatch.JsonPointer(path).parts)
        except jsonpatch.JsonPointerException:
            raise _OperationError(
                f"has the malformed pointer {path!r}. Write it like '/channels/0/samples/-'."
            ) from None
        if steps[:1] != ("parameters",) or member(self.document, "parameters") is not None:
            return steps
        indices = {name: index for index, name, _ in named(self.document, "measurements")}
        if self._measurement is not None and self._measurement not in indices:
            raise _OperationError(
                f"is for the measurement {self._measurement!r}, "
                f"but the workspace has only {listing(indices)}."
            )
        index = 0 if self._measurement is None else indices[self._measurement]
        return ("measurements", str(index), "config", *steps)

    def _find(self, steps: Steps) -> Json:
        value = self.document
        for depth in range(len(steps)):
            value = value[_key(value, steps[: depth + 1])]
        return value

    def _read(self, steps: Steps) -> Json:
        """Return the value at a pointer, unless that would reveal a blinded count."""
        if reaches_blinded_counts(self.document, steps):
            raise _OperationError(f"reads blinded counts. Remove it from the patch. {UNBLIND}")
        return self._find(steps)

    def _edit(self, verb: str, steps: Steps, value: Json) -> None:
        """Add, remove or replace a value, unless that would uncover a blinded count."""
        hidden = blinded_bins(observation_at(self.document, steps)) if len(steps) > 2 else ()
        if hidden and len(steps) > 4:
            self._read(steps)  # The error for a pointer into a count would quote the count.
        if hidden and verb != "replace" and shifts_blinded_counts(self.document, steps):
            raise _OperationError(
                f"would shift counts out of the blinded bins. Replace all the data. {UNBLIND}"
            )
        self._write(verb, steps, value)
        if hidden and steps[2] == "blind":
            left = blinded_bins(observation_at(self.document, steps))
            if not set(left).issuperset(hidden):
                raise _OperationError(f"would unblind counts. Remove it from the patch. {UNBLIND}")

    def _write(self, verb: str, steps: Steps, value: Json) -> None:
        if not steps:
            if verb == "remove":
                raise _OperationError("removes the whole workspace.")
            self.document = value
            return
        parent = self.document = self._own(self.document)
        for depth in range(1, len(steps)):
            key = _key(parent, steps[:depth])
            parent[key] = self._own(parent[key])
            parent = parent[key]
        key = _key(parent, steps, adding=verb == "add")
        # jsonpatch would copy the value deeply, which costs more than all the checks together.
        # So it makes the slot, and the value goes in afterwards.
        edit = {"op": verb, "path": pointer(("parent", key)), "value": None}
        jsonpatch.JsonPatch([edit]).apply({"parent": parent}, in_place=True)
        if verb != "remove":
            parent[key] = value

    def _duplicate(self, value: Json) -> Json:
        self._n_copied += _size(value)
        if self._n_copied > MAX_COPIED_VALUES:
            raise _OperationError(
                f"takes the patch past the limit of {MAX_COPIED_VALUES:,} copied values."
            )
        return plain(value)

    def _own(self, value: Json) -> Json:
        if type(value) in (dict, list) and id(value) not in self._copies:
            value = value.copy()
            self._copies[id(value)] = value
        return value


def _size(value: Json) -> int:
    if type(value) not in (dict, list):
        return 1
    return 1 + sum(map(_size, value.values() if type(value) is dict else value))


def _verb(operation: Json) -> str:
    if type(operation) is not dict:
        raise _OperationError(f"is {describe(operation)}. Give an object with 'op' and 'path'.")
    verb = operation.get("op")
    if type(verb) is not str or verb not in _OPERANDS:
        raise _OperationError(f"has {describe(verb)} as 'op'. Give one of {listing(_OPERANDS)}.")
    for operand in _OPERANDS[verb]:
        if operand not in operation:
            raise _OperationError(f"has no {operand!r}, which {verb!r} needs.")
    return verb


def _test(found: Json, expected: Json) -> None:
    try:
        test = {"op": "test", "path": "/found", "value": expected}
        jsonpatch.JsonPatch([test]).apply({"found": found}, in_place=True)
    except jsonpatch.JsonPatchTestFailed:
        raise _OperationError(
            f"fails: the workspace has {describe(found)} there, which differs from its value. "
            "Is the patch for this workspace?"
        ) from None


def _key(parent: Json, steps: Steps, *, adding: bool = False) -> str | int:
    """Return the key or index in `parent` that the last of `steps` stands for."""
    step = steps[-1]
    if type(parent) is dict:
        if adding or step in parent:
            return step
        problem = f"has no {step!r}.{suggestion(step, map(str, parent))}"
    elif type(parent) is list:
        if adding and step == "-":
            return len(parent)
        if not re.fullmatch("0|[1-9][0-9]{0,17}", step):
            problem = f"is a list, which takes an index from 0, not {step!r}."
        elif int(step) < len(parent) + adding:
            return int(step)
        else:
            problem = f"has only {counted(len(parent), 'item')}. Is the patch for this workspace?"
    else:
        problem = f"is {describe(parent)}, which has no parts."
    raise _OperationError(
        f"cannot reach {pointer(steps)}: {pointer(steps[:-1]) or 'the workspace'} {problem}"
    )
