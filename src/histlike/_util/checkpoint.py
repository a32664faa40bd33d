"""A file that keeps work as it is done: a header, and then one line of JSON for each record."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from histlike._util.errors import HistlikeError
from histlike._util.files import MAX_BYTES, FilePath, expanded, write_atomically
from histlike._util.values import Json, member


class Kind(NamedTuple):
    """A file format. Every version from 1 to `version` can be read."""

    format: str
    version: int
    noun: str  # what a message calls such a file
    digests: Mapping[str, str]  # for each digest in the header, what a mismatch means


class Checkpoint:
    """Reads a file, if it exists, and checks that it belongs to this computation.

    The file's header must have every entry of `header`, and may have more. A record that is cut
    short or damaged fails its checksum and is left out, so that its work is done again.
    """

    def __init__(
        self, path: FilePath, kind: Kind, header: Json, action: str = "resume from"
    ) -> None:
        self.path, self._kind, self._action = expanded(path), kind, action
        self.header: Json = {"format": kind.format, "version": kind.version} | header
        self.records: list[Json] = []
        self.n_damaged = 0  # the lines that are left out
        self.exists = self._cut_short = False
        for line in self._lines():
            found, self._cut_short = _parsed(line), not line.endswith(b"\n")
            if not self.exists:
                self._check(found, header)
                self.header, self.exists = found, True
            elif type(found) is dict and found.pop("crc32", None) == self._checksum(found):
                self.records.append(found)
            else:
                self.n_damaged += bool(line.strip())

    def create(self, **more: Json) -> None:
        """Write the header with these further entries, unless the file exists."""
        if not self.exists:
            self.header, self.exists = self.header | more, True
            write_atomically(self.path, json.dumps(self.header) + "\n")

    def add(self, record: Json) -> None:
        line = json.dumps(record | {"crc32": self._checksum(record)})
        try:
            with self.path.open("ab") as stream:
                stream.write(("\n" * self._cut_short + line + "\n").encode())
        except OSError as error:
            raise HistlikeError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._cut_short = False

    def error(self, problem: str) -> HistlikeError:
        return HistlikeError(f"Cannot {self._action} {self.path}: {problem}. Name another file.")

    def _lines(self) -> Iterator[bytes]:
        """Read line by line, because a long run may write more than `MAX_BYTES` in all."""
        try:
            if self.path.is_file():
                with self.path.open("rb") as stream:
                    yield from iter(partial(stream.readline, MAX_BYTES), b"")
        except OSError as error:
            raise HistlikeError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _check(self, found: Json, wanted: Json) -> None:
        kind = self._kind
        if member(found, "format") != kind.format or type(found.get("version")) is not int:
            raise self.error(f"it is not {kind.noun}")
        if not 1 <= found["version"] <= kind.version:
            raise self.error(f"it has version {found['version']}. A later histlike wrote it")
        for key, value in wanted.items():
            theirs = found.get(key)
            if type(value) is dict:
                pairs = ((name, member(theirs, name), new) for name, new in value.items())
                changes = [f"{k} was {old!r}, not {new!r}" for k, old, new in pairs if old != new]
                if changes:
                    raise self.error(f"it belongs to other {key}: {'; '.join(changes)}")
            elif theirs != value:
                raise self.error(kind.digests.get(key, f"its {key} is {theirs!r}, not {value!r}"))

    def _checksum(self, record: Json) -> int:
        return zlib.crc32(json.dumps([self.header, record]).encode())


def _parsed(line: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None
