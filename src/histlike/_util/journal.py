"""A file that keeps work as it is done: a header, then one line of JSON per record."""

import json
import zlib
from contextlib import suppress
from functools import partial

from histlike._util.errors import HistlikeError
from histlike._util.files import MAX_BYTES, FilePath, expanded, write_atomically
from histlike._util.values import Json


class Journal:
    """A record that is cut short or damaged fails its checksum, and so is done again."""

    def __init__(self, path: FilePath) -> None:
        self.path = expanded(path)
        self.header: Json = None
        self.records: list[Json] = []
        self.is_new, self._cut_short = True, False
        try:
            if self.path.is_file():
                self._read()
        except OSError as error:
            raise HistlikeError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _read(self) -> None:
        """Go line by line, as a long run may write more than a document is allowed to hold."""
        with self.path.open("rb") as stream:
            for line in iter(partial(stream.readline, MAX_BYTES), b""):
                found, self._cut_short = _parsed(line), not line.endswith(b"\n")
                if self.is_new:
                    self.header, self.is_new = found, False
                    if type(found) is not dict:
                        return
                elif type(found) is dict and found.pop("crc32", None) == self._checksum(found):
                    self.records.append(found)

    def _checksum(self, record: Json) -> int:
        return zlib.crc32(json.dumps([self.header, record]).encode())

    def begin(self, header: Json) -> None:
        write_atomically(self.path, json.dumps(header) + "\n")
        self.header, self._cut_short = header, False

    def add(self, record: Json) -> None:
        checked = record | {"crc32": self._checksum(record)}
        line = "\n" * self._cut_short + json.dumps(checked) + "\n"
        try:
            with self.path.open("ab") as stream:
                stream.write(line.encode())
        except OSError as error:
            raise HistlikeError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._cut_short = False


def _parsed(line: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None
