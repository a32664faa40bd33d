"""JSON patches (RFC 6902). The result shares every untouched part with the original document.

No patch may read a blinded count or lift its mark.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import FilePath, origin_of, read_json
from histlike._util.values import Json, counted, describe, length, member, named, plain, pointer
from histlike.workspace.events import PER_EVENT
from histlike.workspace.marks import blinded_bins, is_blinded, marks_of, observation_blinding

MAX_COPIED_VALUES = 2_000_000  # in one patch: forty copies into themselves would fill any memory

Steps = tuple[str, ...]  # the parts of a JSON pointer
_OPERANDS = {
    "add": ("path", "value"),
    "remove": ("path",),
    "replace": ("path", "value"),
    "move": ("path", "from"),
    "copy": ("path", "from"),
    "test": ("path", "value"),
}
UNBLIND = "Only `histlike unblind` lifts the mark."


@dataclass(frozen=True, slots=True, eq=False)
class Patch:
    """A parsed JSON patch. Patched workspaces share its values, so they must never be changed."""

    origin: str  # how messages refer to it
    operations: list[Json]


PatchSource = FilePath | Sequence[Mapping[str, Any]] | Patch


class _OperationError(Exception):
    """An operation that cannot be applied. The message continues "operation 3 ..."."""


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
    editor = _CopyOnWrite(document, measurement)
    for index, operation in enumerate(patch.operations):
        try:
            editor.apply(operation)
        except _OperationError as error:
            words = (member(operation, key) for key in ("op", "path"))
            summary = " ".join(word for word in words if type(word) is str)
            title = f"operation {index} ({summary})" if summary else f"operation {index}"
            raise WorkspaceError(f"Cannot apply {patch.origin}: {title} {error}") from None
    return editor.document


class _CopyOnWrite:
    """Applies operations to a document, copying each list or object before its first change."""

    def __init__(self, document: Json, measurement: str | None) -> None:
        self.document = document
        self._measurement = measurement
        self._copies: dict[int, Json] = {}  # held, so that their identities stay unique
        self._n_copied = 0

    def apply(self, operation: Json) -> None:
        op = _checked_op(operation)
        path = self._steps(operation["path"])
        if op == "test":
            if (found := self._read(path)) != operation["value"]:
                raise _OperationError(
                    f"fails: the workspace has {describe(found)} there, which differs from its "
                    "value. Is the patch for this workspace?"
                )
        elif op in ("copy", "move"):
            source = self._steps(operation["from"])
            # An observation that moves within its list takes its mark along.
            reorders = op == "move" and path[:-1] == source[:-1] == ("observations",)
            value = self._find(source) if reorders else self._read(source)
            if op == "copy":
                self._edit("add", path, self._duplicate(value))
            elif path != source:
                if path[: len(source)] == source:
                    raise _OperationError("moves a value into itself.")
                self._edit("remove", source, None)
                self._edit("add", path, value)
        else:
            self._edit(op, path, operation.get("value"))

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

    def _edit(self, op: str, steps: Steps, value: Json) -> None:
        """Add, remove or replace a value, unless that would uncover a blinded count."""
        hidden = blinded_bins(observation_at(self.document, steps)) if len(steps) > 2 else ()
        if hidden and len(steps) > (3 if steps[2] in PER_EVENT else 4):
            self._read(steps)  # The error for a pointer into a count would quote the count.
        if hidden and op != "replace" and shifts_blinded_counts(self.document, steps):
            raise _OperationError(
                f"would shift counts out of the blinded bins. Replace all the data. {UNBLIND}"
            )
        before = observation_blinding(observation_at(self.document, steps)) if hidden else ()
        self._write(op, steps, value)
        if hidden and steps[2] == "blind":
            after = observation_at(self.document, steps)
            if not is_blinded(after, before):
                raise _OperationError(f"would unblind counts. Remove it from the patch. {UNBLIND}")

    def _write(self, op: str, steps: Steps, value: Json) -> None:
        if not steps:
            if op == "remove":
                raise _OperationError("removes the whole workspace.")
            self.document = value
            return
        parent = self.document = self._own(self.document)
        for depth in range(1, len(steps)):
            key = _key(parent, steps[:depth])
            parent[key] = self._own(parent[key])
            parent = parent[key]
        key = _key(parent, steps, adding=op == "add")
        if op == "remove":
            del parent[key]
        elif op == "add" and type(parent) is list:
            parent.insert(int(key), value)
        else:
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


def _checked_op(operation: Json) -> str:
    if type(operation) is not dict:
        raise _OperationError(f"is {describe(operation)}. Give an object with 'op' and 'path'.")
    op = operation.get("op")
    if type(op) is not str or op not in _OPERANDS:
        raise _OperationError(f"has {describe(op)} as 'op'. Give one of {listing(_OPERANDS)}.")
    for operand in _OPERANDS[op]:
        if operand not in operation:
            raise _OperationError(f"has no {operand!r}, which {op!r} needs.")
    return op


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


def observation_at(document: Json, steps: Steps) -> Json:
    """Return the observation that a pointer leads to or into, or None."""
    observations = member(document, "observations")
    if len(steps) < 2 or steps[0] != "observations" or type(observations) is not list:
        return None
    return next((each for i, each in enumerate(observations) if str(i) == steps[1]), None)


def reaches_blinded_counts(document: Json, steps: Steps) -> bool:
    """Tell whether a pointer leads to a blinded count, into one, or to a value that holds one."""
    if steps in ((), ("observations",)):
        observations = member(document, "observations")
        return bool(length(observations)) and any(map(blinded_bins, observations))
    bins = blinded_bins(observation_at(document, steps))
    if bins and steps[2:3] and steps[2] in PER_EVENT:
        return True
    if not bins or steps[2:3] not in ((), ("data",)):
        return False
    return len(steps) < 4 or steps[3] in map(str, bins)


def shifts_blinded_counts(document: Json, steps: Steps) -> bool:
    """Tell whether adding or removing a value here would move counts out of the blinded bins."""
    observation = observation_at(document, steps)
    if len(steps) != 4 or steps[2] != "data" or member(observation, "blind") is True:
        return False
    return steps[3] in map(str, range(max(blinded_bins(observation), default=-1) + 1))


def refuse_lifted_marks(before: Json, after: Json, origin: str) -> None:
    """Raise an error if patching has replaced a blinded observation with an unblinded one.

    The new one might hold the same counts, under the old name or another.
    """
    if not (blinded := marks_of(before).blind):
        return
    old = {name for _, name, _ in named(before, "observations")}
    new = {name: each for _, name, each in named(after, "observations")}
    added = [name for name, each in new.items() if name not in old and not blinded_bins(each)]
    for name, bins in blinded.items():
        if name not in new and added:
            raise WorkspaceError(
                f"The blinded channel {name!r} is replaced with {listing(added)} in {origin}, "
                f"which may hold the same counts. Blind that in the patch too. {UNBLIND}"
            )
        if not is_blinded(new.get(name), bins):
            raise WorkspaceError(
                f"Channel {name!r} has lost its blinding in {origin}. "
                f"Keep its 'blind' in the patch. {UNBLIND}"
            )
