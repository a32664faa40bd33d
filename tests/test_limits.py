"""Input past a limit is refused in words, by a process that has little memory to spare."""

import gzip
import json
import subprocess
import sys
import tarfile
import zipfile

import helpers as h
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

CAPPED = """
import contextlib, io, json, resource, sys, time
import histlike as hl
from histlike.cli.app import run

hl.fit(hl.load(sys.argv[1]).model()), hl.posterior, hl.grid  # the libraries do not count
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 700 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for arguments in json.load(sys.stdin):
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            run(arguments)
        except SystemExit as stop:
            print(json.dumps([stop.code, said.getvalue()]))
"""
MODEL, ABSURD = h.EXAMPLES / "counting.json", 10**12
SPACES = gzip.compress(b" " * 2**24)  # Joined gzip files are one gzip file.


def tar_bomb(name, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = 2**32, kind
    return gzip.compress(member.tobuf()) + SPACES * 256


def with_formula(text):
    document = h.read(h.EXAMPLES / "couplings.json")
    document["measurements"][0]["config"]["expressions"]["width"] = text
    return json.dumps(document).encode()


def cases(folder):
    def file(name, content):
        (folder / name).write_bytes(content)
        return folder / name

    with zipfile.ZipFile(folder / "bomb.zip", "w") as archive:
        archive.writestr("a.json.gz", SPACES * 256)
    copies = json.dumps([{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60)
    deep = file("deep.json", b"[" * 10**6 + b"]" * 10**6)
    return [
        (["fit", file("bomb.json.gz", SPACES * 256)], "256 MiB"),
        (["grid", folder / "bomb.json.gz"], "256 MiB"),
        (["grid", folder / "bomb.zip"], "256 MiB"),
        (["grid", file("bomb.tar.gz", tar_bomb("a.json"))], "limit"),
        (["verify", file("passed-over.tar.gz", tar_bomb(".hidden"))], "limit"),
        (["grid", file("long-name.tar.gz", tar_bomb("a", tarfile.GNUTYPE_LONGNAME))], "limit"),
        (["fit", deep], "nested"),
        (["fit", MODEL, "-p", deep], "nested"),
        (["fit", MODEL, "-p", file("copies.json", copies.encode())], "2,000,000"),
        (["fit", file("long.json", with_formula("kF+" * 10**6 + "1"))], "20,000"),
        (["fit", file("signs.json", with_formula("-" * 19_000 + "kF"))], "nested"),
        (["cls", MODEL, "--toys", ABSURD], "100,000,000"),
        (["coverage", MODEL, "--inner-toys", ABSURD], "1,000,000"),
        (["scan", MODEL, "--points", ABSURD], "100,000"),
        (["posterior", MODEL, "--draws", ABSURD], "10,000,000 draws"),
        (["posterior", MODEL, "--chains", ABSURD], "1,000 chains"),
    ]


def test_input_past_each_limit_is_refused(tmp_path):
    commands, words = zip(*cases(tmp_path), strict=True)
    child = subprocess.run(
        [sys.executable, "-c", CAPPED, MODEL],
        input=json.dumps([list(map(str, command)) for command in commands]),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert child.returncode == 0, child.stderr[-2000:]
    for line, wanted in zip(child.stdout.splitlines(), words, strict=True):
        status, message = json.loads(line)
        assert status == 1, message
        assert wanted in message
        assert len(message) < 1000
