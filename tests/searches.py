"""Small searches for the tests of releases, and a way to run the command."""

import io
import json
import sys
import tarfile
from typing import NamedTuple
from unittest import mock

from helpers import EXAMPLES, channel, normfactor, read, sample, workspace

import histlike as hl
from histlike.cli.app import app

SEARCH = EXAMPLES / "search"


def background(expected=50.0, observed=50):
    """One bin with a known background, so that CLs has a closed form."""
    return workspace(channel("SR", [observed], sample("bkg", [expected])))


def signal(events):
    value = sample("signal", [events], normfactor())
    return [{"op": "add", "path": "/channels/0/samples/1", "value": value}]


def patchset(of, patches, labels=("m1", "m2")):
    """`patches` holds the operations by the values of their point."""
    return {
        "metadata": {
            "description": "test",
            "digests": {"sha256": hl.load(of).digest()},
            "labels": list(labels),
            "references": {"hepdata": "ins0000000"},
        },
        "patches": [
            {"metadata": {"name": "_".join(map(str, ["s", *v])), "values": list(v)}, "patch": p}
            for v, p in patches.items()
        ],
        "version": "1.0.0",
    }


def small_patchset():
    """The first two patches of the example search."""
    whole = read(SEARCH / "patchset.json")
    return whole | {"patches": whole["patches"][:2]}


def as_bytes(content):
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def tar_bytes(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data := as_bytes(content))
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class Run(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    """Run the command in this process. A `HistlikeError` is status 1, as in `main`."""
    out, err = io.StringIO(), io.StringIO()
    with mock.patch.multiple(sys, stdout=out, stderr=err):
        try:
            app([str(argument) for argument in arguments])
        except SystemExit as exit:
            return Run(exit.code, out.getvalue(), err.getvalue())
        except hl.HistlikeError as error:
            return Run(1, out.getvalue(), f"{err.getvalue()}{error}")
