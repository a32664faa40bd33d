"""A file that keeps work as it is done: a header, then one line of JSON per record."""

import json
from contextlib import suppress

from histlike.errors import HistlikeError
from histlike.workspace.files import FilePath, expanded, read_bytes, write_atomically
from histlike.workspace.values import Json


class Journal:
    """A kill can cut only the last line short. That line is passed over, and done again."""

    def __init__(self, path: FilePath) -> None:
        self.path = expanded(path)
        content = read_bytes(self.path) if self.path.is_file() else b""
        self.is_new = not content
        self._cut_short = not content.endswith(b"\n")
        first, *rest = map(_parsed, content.splitlines() or [b""])
        self.header: Json = first
        self.records: list[Json] = [record for record in rest if record is not None]

    def begin(self, header: Json) -> None:
        write_atomically(self.path, json.dumps(header) + "\n")
        self._cut_short = False

    def add(self, record: Json) -> None:
        line = "\n" * self._cut_short + json.dumps(record) + "\n"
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
