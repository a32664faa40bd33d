import gzip
import io
import os
import subprocess
import sys

import helpers as h
import pytest

from histlike._util import files
from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import parse_json, read_json, write_atomically
from histlike.workspace.document import load

COUNTING = h.EXAMPLES / "counting.json"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encodings_and_gzip(encoding, pack):
    assert parse_json(pack('{"μ": [1, 2.0]}\r\n'.encode(encoding)), "x") == {"μ": [1, 2.0]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n  "a": [1, 2,\n]}', r"line 2, column 13.*trailing comma"),
        (b'{"a": 1,}', r"line 1, column 8.*trailing comma"),
        (b'{\n// why\n"a": 1}', r"line 2, column 1.*no comments"),
        (b"{'a': None}", "Python's notation"),
        (b'{"a": None}', "Python's notation"),
        (b'{"a": [1, 2', "ends early"),
        (b'{"a": 1 "b": 2}', "column 9.*expecting ','"),
        (b'{"a": [.5]}', "column 8.*writes numbers as 0.5"),
        (b'{"a": [1. 2.]}', "column 9.*writes numbers as 0.5"),
        (b'{"a": [1, ...]}', "left out"),
        (b'{"a": (0, 1)}', "no tuples"),
        (b'{"a": "$\\mu$"}', "column 9.*must be doubled"),
        (b'{"a": "x\n}', "line 1, column 9.*not closed"),
        (b'spec = {"a": 1}', "an assignment"),
        (b'{"a": normsys}', "string in double quotes"),
        (b"{} {}", "more text follows"),
        (b"<?xml", "XML"),
        (b" \n", "is empty"),
        (b'{"a": "caf\xe9"}', "Save the file as UTF-8"),
        (b'{"a": [{"hi": 1, "hi": 2}]}', "/a/0: the object has 'hi' more than once"),
        (b"[" * 200_000, "nested"),
        (b"9" * 5000, "thousands of digits"),
        (gzip.compress(b"[1, 2, 3]", mtime=0)[:-6], "cut short"),
        (b"PK\x03\x04", "an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_text_is_explained(content, words):
    with pytest.raises(WorkspaceError, match=words):
        parse_json(content, "x")


def test_size_is_limited_after_decompression(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(WorkspaceError, match="limit of 1 MiB"):
        parse_json(gzip.compress(b" " * 2**21), "x")


def test_paths_that_name_no_file():
    with pytest.raises(WorkspaceError, match=r"Did you mean 'counting\.json'"):
        read_json(h.EXAMPLES / "countnig.json")
    with pytest.raises(WorkspaceError, match="is a directory"):
        read_json(h.EXAMPLES)
    with pytest.raises(WorkspaceError, match="found JSON text"):
        load(COUNTING.read_text())


def test_standard_input(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(gzip.compress(COUNTING.read_bytes())))
    monkeypatch.setattr(sys, "stdin", stream)
    with pytest.raises(WorkspaceError, match="only once"):
        load("-", patches=["-"])
    assert load("-").to_json() == h.read(COUNTING)
    monkeypatch.setattr(stream, "isatty", lambda: True)
    with pytest.raises(WorkspaceError, match="Nothing is piped"):
        load("-")


@posix_only
def test_writing_keeps_links_and_permissions(tmp_path):
    target, link, usual = tmp_path / "target", tmp_path / "link", tmp_path / "usual"
    usual.touch()
    write_atomically(target, "old")
    assert target.stat().st_mode == usual.stat().st_mode
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    target = tmp_path / "result.json"
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(HistlikeError, match=r"result\.json: No space left"):
        write_atomically(target, "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_writing_to_standard_output(tmp_path):
    code = "import histlike._util.files as f; f.write_atomically('/dev/stdout', 'new')"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"new"
    log = tmp_path / "log"
    log.write_text("old ")
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-c", code], stdout=stream, check=True)
    assert log.read_text() == "old new"
