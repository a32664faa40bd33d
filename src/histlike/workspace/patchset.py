"""Patchsets: the signal hypotheses of one background workspace, in one document."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from histlike._util.errors import WorkspaceError, listing, suggestion
from histlike._util.files import FilePath, origin_of, read_json
from histlike._util.values import Json, counted, member, plain
from histlike.workspace.digest import has_digest
from histlike.workspace.document import Source, Workspace, as_raw, as_workspace, shared_document
from histlike.workspace.patches import Patch
from histlike.workspace.validate.faults import Fault, validation_error
from histlike.workspace.validate.schema import schema_faults

_USE_THE_ORIGINAL = (
    "Use the background that was published with it, unedited: patches address samples by position."
)
_IGNORE_DIGEST = "To use it all the same, give --ignore-digest, or ignore_digest=True."

Key = str | Sequence[float | str]  # a patch's name, or its values


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    name: str
    values: tuple[float | str, ...]  # one per label
    patch: Patch


class Patchset:
    """A valid, immutable patchset, from a path (gzipped or not), "-" or a mapping.

    Iterating gives its entries in order. `patchset[key]` finds one by its name or its values.
    """

    def __init__(self, source: FilePath | Mapping[str, Any]) -> None:
        if isinstance(source, str | os.PathLike):
            self._check(read_json(source), origin_of(source))
        else:
            self._check(plain(source), "the patchset")

    @classmethod
    def adopt(cls, document: Json, origin: str) -> Self:
        """Return the patchset of a parsed document without copying it. It must not change later."""
        patchset = cls.__new__(cls)
        patchset._check(document, origin)
        return patchset

    def _check(self, document: Json, origin: str) -> None:
        if member(document, "patches") is None:
            is_workspace = member(document, "channels") is not None
            found = "a workspace. Give that first" if is_workspace else "no 'patches' in it"
            raise WorkspaceError(f"Expected a patchset in {origin}, but found {found}.")
        if faults := schema_faults(document, "patchset") or list(_clashes(document)):
            raise validation_error(document, origin, faults, "the patchset")
        self.origin = origin  # how messages refer to it
        self.labels: tuple[str, ...] = tuple(document["metadata"]["labels"])
        self._document = document
        self._entries = tuple(_entry(each, origin) for each in document["patches"])
        self._indices = {
            key: index
            for index, entry in enumerate(self._entries)
            for key in (entry.name, entry.values)
        }

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the description, digests, labels and references."""
        return dict(plain(self._document["metadata"]))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __getitem__(self, key: Key) -> Entry:
        return self._entries[self._index(key)]

    def __repr__(self) -> str:
        return f"<Patchset: {counted(len(self), 'signal')} in {', '.join(self.labels)}>"

    def _index(self, key: Key) -> int:
        index = self._indices.get(key if isinstance(key, str) else tuple(key))
        if index is None:
            names = [entry.name for entry in self]
            hint = suggestion(key, names) if isinstance(key, str) else ""
            example = f" The first is {names[0]!r}, with the values {self._entries[0].values}."
            raise WorkspaceError(f"There is no patch {key!r} in {self.origin}.{hint or example}")
        return index

    def extract(self, key: Key, *, with_metadata: bool = False) -> Json:
        """Return a copy of one patch's operations, alone or with its metadata and the set's."""
        entry = plain(self._document["patches"][self._index(key)])
        entry["metadata"] |= self.metadata
        return entry if with_metadata else entry["patch"]

    def mismatch(self, background: Workspace) -> str | None:
        """Return a sentence on the first digest that the background does not have, or None."""
        for algorithm, declared in self.metadata["digests"].items():
            if has_digest(shared_document(background), algorithm, declared):
                continue
            if background.blinded:  # The declared digest may be a hash of the blinded counts.
                return (
                    f"The {algorithm} digest of {background.origin} is not the one that "
                    f"{self.origin} was made for."
                )
            return (
                f"The {algorithm} digest of {background.origin} is {background.digest(algorithm)}, "
                f"but {self.origin} was made for {declared}."
            )
        return None

    def verify(self, background: Source) -> None:
        """Raise `WorkspaceError` unless this is the workspace that the patches were made for.

        The background may have been given the marks `blind` and `validation` since.
        """
        if mismatch := self.mismatch(as_workspace(background)):
            raise WorkspaceError(f"{mismatch} {_USE_THE_ORIGINAL}")

    def admit(self, background: Workspace, ignore_digest: bool) -> tuple[str, ...]:
        """Check the digest. A mismatch is an error or, with `ignore_digest`, a returned warning."""
        if not (mismatch := self.mismatch(background)):
            return ()
        if not ignore_digest:
            raise WorkspaceError(f"{mismatch} {_USE_THE_ORIGINAL} {_IGNORE_DIGEST}")
        return (
            f"{mismatch} That is ignored, as asked. Patches address samples by position, "
            "so check that each signal is in the right channel.",
        )

    def apply(
        self,
        background: Source,
        key: Key,
        *,
        measurement: str | None = None,
        ignore_digest: bool = False,
    ) -> Workspace:
        """Verify the background, and return it with one patch applied.

        - `key`: the name of the patch, or its values.
        - `measurement`: the default measurement of the result, as in `load`.
        - `ignore_digest`: accept a background that has another digest, with a warning.
        """
        patch = self[key].patch
        workspace = as_workspace(background)
        warnings = self.admit(workspace, ignore_digest)
        raw = as_raw(workspace)._replace(warnings=warnings)
        return Workspace(raw, patches=[patch], measurement=measurement)

    def to_json(self) -> dict[str, Any]:
        """Return a fresh copy of the document."""
        return dict(plain(self._document))


def _entry(source: Json, origin: str) -> Entry:
    name, values = source["metadata"]["name"], tuple(source["metadata"]["values"])
    return Entry(name, values, Patch(f"patch {name!r} of {origin}", source["patch"]))


def _clashes(document: Json) -> Iterator[Fault]:
    labels = document["metadata"]["labels"]
    if len(set(labels)) < len(labels):
        yield Fault(("metadata", "labels"), "repeats a label. Give each value its own.")
    first: dict[Any, int] = {}
    for index, entry in enumerate(document["patches"]):
        name, values = entry["metadata"]["name"], entry["metadata"]["values"]
        path = ("patches", index, "metadata")
        if len(values) != len(labels):
            message = f"has {counted(len(values), 'value')}. Give one each for {listing(labels)}."
            yield Fault((*path, "values"), f"({name!r}) {message}")
        for field, key in (("name", name), ("values", tuple(values))):
            if first.setdefault(key, index) != index:
                message = f"has the same {field} as patch number {first[key]}. Give each its own."
                yield Fault((*path, field), f"({name!r}) {message}")
