"""Reading JSON from files and standard input, and writing files safely."""

import gzip
import io
import json
import os
import re
import stat
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import BinaryIO

from histlike._util.errors import (
    MAX_FAULTS_SHOWN,
    HistlikeError,
    WorkspaceError,
    listing,
    suggestion,
)
from histlike._util.progress import hidden
from histlike._util.values import Json, JsonPath, fewer_collections, pointer

FilePath = str | os.PathLike[str]

MAX_BYTES = 256 * 2**20  # of JSON text, after any decompression
_CHUNK_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"

# What a syntax error most likely means, from the text that starts where the parser stopped.
_CAUSES = (
    (r"\s*\Z", "the text ends early. The file may be cut short, or a bracket left open"),
    (r"//|/\*|#", "JSON has no comments. Remove it"),
    (
        r"'|(True|False|None|nan|-?inf)\b|array\(|np\.",
        "this is Python's notation, not JSON. Write the file with json.dump, not print or str",
    ),
    (r"[“”‘’]", 'this is a typographic quote. Use the plain "'),
    (r"<<<<<<<|=======|>>>>>>>", "this is a merge conflict. Resolve it"),
    (r"```", "this is a Markdown fence. Remove it"),
    (r"<", "this is XML or HTML, not JSON"),
    (r"version https://git-lfs", "this is a Git LFS pointer. Fetch the file with git lfs pull"),
    (r"\.\.\.|…", "values are left out here, as when NumPy prints an array. Use json.dump"),
    (r"\(", "JSON has no tuples or formulas. Write a list in [ ], or a number"),
    (r"\\", "a backslash in a string must be doubled"),
    (r"[\r\n]", "a string is not closed by the end of its line. Add the quote"),
    (r"\+?\.|\+\d|-\.|[−–]", "JSON writes numbers as 0.5, 1.0 or -2, with no plus sign"),
    (r"\w+\s*=", "this is an assignment. Keep only the JSON that follows the ="),
)
# What the parser's own words mean, where the text gives no better clue.
_PARSERS_CAUSES = {
    "Expecting ',' delimiter": "expecting ',' or the bracket that closes the last one opened",
    "Expecting ':' delimiter": "expecting ':' between the key and its value",
    "Expecting value": "expecting a number, a list, an object, null or a string in double quotes",
}


def expanded(path: FilePath) -> Path:
    """Return a path with ~ as the home folder. Unlike pathlib, take "~draft.json" for a name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file(path: FilePath) -> bool:
    """Tell whether a path names a regular file. Unlike pathlib, never raise an error."""
    return os.path.isfile(expanded(path))  # noqa: PTH113


def stem(path: PurePath) -> str:
    """Return a file's name without .json and .gz."""
    return re.sub(r"(?i)(\.json)?(\.gz)?$", "", path.name)


def origin_of(path: FilePath) -> str:
    """Return how a message refers to a file."""
    return "standard input" if path == "-" else os.fspath(path)


def read_json(path: FilePath) -> Json:
    """Return the JSON in a file, or on standard input for "-". Either may be gzipped."""
    return parse_json(read_bytes(path), origin_of(path))


def read_bytes(path: FilePath) -> bytes:
    """Return the content of a file, or of standard input for "-"."""
    origin = origin_of(path)
    try:
        if path == "-":
            with hidden():  # The command before this one may be showing its own progress.
                return _read_limited(_standard_input(), origin)
        with expanded(path).open("rb") as stream:
            return _read_limited(stream, origin)
    except WorkspaceError:
        raise
    except FileNotFoundError:
        raise WorkspaceError(f"There is no file {origin}.{_similar_file(Path(path))}") from None
    except IsADirectoryError:
        raise WorkspaceError(f"{origin} is a directory. Name a JSON file in it.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise WorkspaceError(f"Cannot read {origin}: {cause}.") from None


def parse_json(content: bytes, origin: str) -> Json:
    """Return the JSON in some bytes, which may be gzipped. Messages call them `origin`."""
    content = decompressed(content, origin)
    if content.startswith(b"PK\x03\x04") or content[257:263] in (b"ustar\0", b"ustar "):
        raise WorkspaceError(f"{origin} is an archive. Unpack it, and name a JSON file in it.")
    if not content or content.isspace():
        raise WorkspaceError(f"Expected JSON, but {origin} is empty.")
    try:
        return _loads(content, origin)
    except WorkspaceError:
        raise
    except json.JSONDecodeError as error:
        problem = _syntax_problem(error)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not {error.encoding.upper()} text. Save the file as UTF-8."
    except RecursionError:
        problem = "its lists or objects are nested hundreds deep, and a workspace needs ten levels."
    except ValueError:
        problem = "it has an integer with thousands of digits, which no double can hold."
    raise WorkspaceError(f"Cannot read {origin} as JSON: {problem}")


def _standard_input() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise WorkspaceError("Nothing is piped to standard input. Name a file, or pipe one in.")
    return getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())


def _read_limited(stream: BinaryIO | gzip.GzipFile, origin: str) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK_BYTES):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BYTES:
            raise WorkspaceError(
                f"There is more than the limit of {MAX_BYTES / 2**20:g} MiB of text in {origin}. "
                "If it is a workspace, parse it yourself and pass the mapping to histlike.load."
            )
    return b"".join(chunks)


def decompressed(content: bytes, origin: str) -> bytes:
    """Return what gzipped bytes hold, and other bytes as they are."""
    if not content.startswith(_GZIP_MAGIC):
        return content
    try:
        return _read_limited(gzip.GzipFile(fileobj=io.BytesIO(content)), origin)
    except (OSError, EOFError, zlib.error) as error:
        raise WorkspaceError(
            f"The gzip data in {origin} is damaged or cut short ({error}). Get a fresh copy."
        ) from None


def _similar_file(path: Path) -> str:
    try:
        return suggestion(path.name, [entry.name for entry in path.parent.iterdir()])
    except OSError:
        return ""


@fewer_collections()
def _loads(content: bytes, origin: str) -> Json:
    """Parse JSON, refusing repeated keys, of which the parser alone would keep the last."""
    repeats: dict[int, tuple[Json, list[str]]] = {}

    def make_object(pairs: list[tuple[str, Json]]) -> Json:
        made = dict(pairs)
        if len(made) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            repeats[id(made)] = made, [key for key in made if counts[key] > 1]
        return made

    document = json.loads(content, object_pairs_hook=make_object)
    if repeats:
        lines = [
            f"{pointer(place) or '/'}: the object has {listing(repeats[id(value)][1])} more than "
            "once. Keep one."
            for place, value in _objects(document)
            if id(value) in repeats
        ]
        raise WorkspaceError(
            "\n  ".join([f"Found repeated keys in {origin}:", *lines[:MAX_FAULTS_SHOWN]])
        )
    return document


def _objects(value: Json, place: JsonPath = ()) -> Iterator[tuple[JsonPath, Json]]:
    if type(value) is dict:
        yield place, value
    if type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _objects(item, (*place, key))


def _syntax_problem(error: json.JSONDecodeError) -> str:
    text, position = error.doc, error.pos
    before, after = text[:position].rstrip(), text[position:]
    if before.endswith(",") and after.startswith(("]", "}")):
        position = len(before) - 1  # where Python 3.13 and later point
    if re.match(r",\s*[]}]", text[position:]):
        cause = "JSON allows no trailing comma. Remove it"
    elif error.msg == "Extra data" and not after.startswith(("/", "#")):
        cause = "more text follows the end of the document. Keep one document in the file"
    else:
        known = (cause for pattern, cause in _CAUSES if re.match(pattern, after))
        own_words = error.msg[0].lower() + re.sub(" (starting )?at$", "", error.msg[1:])
        cause = next(known, _PARSERS_CAUSES.get(error.msg, own_words))
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    excerpt = text[max(position - column + 1, position - 30) : position + 30].partition("\n")[0]
    if re.search(r"blind\W{0,2}:", text):  # The numbers near the error may be blinded counts.
        excerpt = re.sub(r"(?<!histlike-)\d+", "#", excerpt)
    return f"line {line}, column {column}, near {excerpt.strip()!r}: {cause}."


def encoded_for(path: Path, text: str) -> bytes:
    """Return text as the content of a file: gzipped, reproducibly, if its name ends in .gz."""
    content = text.encode()
    return gzip.compress(content, 6, mtime=0) if path.suffix.lower() == ".gz" else content


def refuse_overwriting(inputs: Iterable[FilePath], outputs: Iterable[FilePath]) -> None:
    """Raise an error if an output is one of the input files, under any name or link.

    The input "-" stands for the file that is redirected to standard input.
    """
    read = [os.fstat(0) if path == "-" else _status(path) for path in inputs]
    for path in outputs:
        if (output := _status(path)) and any(os.path.samestat(s, output) for s in read if s):
            raise HistlikeError(f"{path} is an input of this command. Write to another file.")


def _status(path: FilePath) -> os.stat_result | None:
    return expanded(path).stat() if is_file(path) else None


def write_atomically(path: FilePath, content: str | bytes) -> None:
    """Write a file so that a reader, or a failure, finds either the old content or the new.

    A symbolic link is followed, and an existing file keeps its permissions. Pipes, devices and
    open descriptors such as /dev/stdout cannot be replaced, and are written in place.
    """
    write_together({Path(path): content.encode() if isinstance(content, str) else content})


def write_together(files: Mapping[Path, bytes]) -> None:
    """Do as `write_atomically` for several files, in order. None changes until all are on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for target, data in files.items():
            if is_stream(target):
                with hidden(), target.open("ab") as stream:
                    stream.write(data)
            else:
                real = Path(os.path.realpath(target))
                drafts[target] = real.with_name(f".histlike-{os.urandom(8).hex()}.tmp")
                _write_draft(drafts[target], real, data)
        for target, draft in drafts.items():
            draft.replace(os.path.realpath(target))
    except OSError as error:
        raise HistlikeError(f"Cannot write {target}: {error.strerror or error}.") from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def is_stream(path: Path) -> bool:
    """Tell whether a path names a pipe, a device or an open descriptor."""
    if path.exists() and not path.is_file():
        return True
    # Redirected to a file, a descriptor looks like a link to a regular file.
    return bool(re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+", str(path.absolute())))


def _write_draft(draft: Path, target: Path, data: bytes) -> None:
    with draft.open("xb") as stream:
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
