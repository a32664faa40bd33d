"""The files of a release: names, checksums, README and archive. They are written all or none."""

import gzip
import hashlib
import io
import json
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from histlike._util.errors import HistlikeError, WorkspaceError, listing
from histlike._util.files import read_bytes, write_atomically
from histlike._util.values import Json, counted
from histlike.searches.archive import all_files, holds_files

BACKGROUND = "BkgOnly.json"
SIDE_FILE = "BkgOnly.meta.json"
PATCHSET = "patchset.json"
RECORD = "results.json"
README = "README.md"
CHECKSUMS = "SHA256SUMS"
SUBMISSION = "hepdata"  # a folder
ARCHIVE = "likelihoods.tar.gz"  # in the submission
UNLABELLED = ("signal",)  # the labels of points that only their names tell apart

Files = Mapping[str, bytes]  # by path within the release
_TEXT = """\
# {title}

{paper}

The full HistFactory likelihood in {format}: {size}.
{blinding}
| File | What it holds |
|---|---|
| `BkgOnly.json` | The workspace without its signal, with the observed counts. |
| `patchset.json` | A JSON patch for each signal, and the digest of the background that they fit. |
| `BkgOnly.meta.json` | Labels, bin edges and groups of uncertainties, for plots and tables. |
| `results.json` | The results that these files give, each with its tolerance. |
| `SHA256SUMS` | The checksum of every other file. |

## Check the release

In this folder, the first command checks every file and recomputes every recorded result. The
second checks the files alone.

    histlike verify .
    sha256sum --check SHA256SUMS

"""
_OF_A_SEARCH = """\
## Test a signal

    {tool} patchset apply BkgOnly.json patchset.json --name {name} | \
{tool} cls --measurement {chosen}
    histlike grid . --limits --measurement {chosen}

The recorded results are asymptotic, with the test statistic q̃ and the interpolation codes 4
(normsys) and 4p (histosys){unless}. Limits are at {cl:g}% CL. histlike {version} computed them.
"""
_OF_A_MEASUREMENT = """\
## Repeat the measurement

    histlike patchset apply BkgOnly.json patchset.json --name {name} | \
histlike summary --measurement {chosen}

The recorded intervals are where the profiled −2Δln L is below 1, with the interpolation codes 4
(normsys) and 4p (histosys){unless}. histlike {version} computed them.
"""


class FileCheck(NamedTuple):
    name: str
    status: Literal["unchanged", "changed", "missing", "added"]


def json_bytes(document: Json, indent: int | None = None) -> bytes:
    """Return JSON as bytes: in its own order if it has an `indent`, and else with sorted keys."""
    text = json.dumps(document, indent=indent, sort_keys=indent is None, allow_nan=False)
    return f"{text}\n".encode()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def with_checksums(files: Files) -> dict[str, bytes]:
    """Add the list that `sha256sum --check` reads."""
    lines = (f"{checksum(files[name])}  {name}\n" for name in sorted(files))
    return {**files, CHECKSUMS: "".join(lines).encode()}


def archive_bytes(files: Files) -> bytes:
    """Return a reproducible tar.gz, with sorted members and no times or owners."""
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive,
    ):
        for name in sorted(files):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))
    return buffer.getvalue()


def read_package(path: Path) -> dict[str, bytes]:
    """Return the files of a release: a folder or an archive, which may wrap them in one folder."""
    if not holds_files(path):
        read_bytes(path)  # which explains a path that is absent or closed
        raise WorkspaceError(
            f"{path} is not a folder, nor a whole tar or zip archive. Give the release's folder, "
            f"or a fresh copy of its {ARCHIVE}."
        )
    files = all_files(path)
    while files and all("/" in name for name in files):
        if len({name.partition("/")[0] for name in files}) > 1:
            break
        files = {name.partition("/")[2]: content for name, content in files.items()}
    if not {CHECKSUMS, RECORD} & files.keys():
        inner = [name for name in files if name.endswith(ARCHIVE)]
        remedy = f"Give the {inner[0]} in it." if inner else "`histlike grid` reads any release."
        raise WorkspaceError(
            f"There is no {RECORD} or {CHECKSUMS} in {path}, so it is not a release that "
            f"`histlike publish` wrote. {remedy}"
        )
    return files


def check_files(files: Files) -> list[FileCheck]:
    """Compare every file with the list of checksums."""
    if CHECKSUMS not in files:
        return [FileCheck(CHECKSUMS, "missing")]
    listed = _listed(files[CHECKSUMS])
    # The list cannot hold its own checksum, but any stray byte in it shows.
    rewritten = "".join(f"{listed[name]}  {name}\n" for name in sorted(listed)).encode()
    checks = [FileCheck(CHECKSUMS, "unchanged" if rewritten == files[CHECKSUMS] else "changed")]
    for name in sorted({BACKGROUND, PATCHSET, RECORD, *listed, *files} - {CHECKSUMS}):
        if name not in files or name not in listed:
            checks.append(FileCheck(name, "added" if name in files else "missing"))
        else:
            same = checksum(files[name]) == listed[name]
            checks.append(FileCheck(name, "unchanged" if same else "changed"))
    return checks


def _listed(checksums: bytes) -> dict[str, str]:
    lines = re.findall(r"(?m)^([0-9a-f]{64}) [ *]([^\r\n]+)", checksums.decode(errors="replace"))
    return {name: value for value, name in lines}


def check_destination(folder: Path, overwrite: bool) -> None:
    """Raise an error unless the folder is new or empty, or holds a release to `overwrite`."""
    if not folder.exists():
        if not folder.parent.is_dir():
            raise HistlikeError(f"There is no folder {folder.parent} for the release. Make it.")
        return
    if not folder.is_dir():
        raise HistlikeError(f"{folder} is a file. Name a new folder for the release.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise HistlikeError(f"{folder} holds the current folder. Name a new one for the release.")
    held = {p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir()}
    own = (
        {CHECKSUMS, *_listed(read_bytes(folder / CHECKSUMS))} if {CHECKSUMS, RECORD} <= held else ()
    )
    if foreign := sorted(held.difference(own)):
        raise HistlikeError(
            f"{folder} holds {listing(foreign)}, which no release has. Name a new folder."
        )
    if held and not overwrite:
        raise HistlikeError(f"{folder} holds a release. Name a new folder, or give --overwrite.")


def write_package(folder: Path, files: Files, overwrite: bool) -> None:
    """Write the files to a hidden folder, and rename that once it is complete."""
    target, tag = folder.resolve(), os.urandom(8).hex()
    draft, old = (target.with_name(f".histlike-{tag}.{end}") for end in ("tmp", "old"))
    try:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(draft / name, content)
        check_destination(folder, overwrite)  # again, as the fits may have taken long
        try:
            if target.exists():
                shutil.copymode(target, draft)
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
        if old.exists():
            shutil.rmtree(old)
    except OSError as error:
        raise HistlikeError(f"Cannot write {folder}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def readme(
    record: Json, title: str, inspire: str | None, blinded: Sequence[str], extended: bool
) -> bytes:
    size = counted(len(record["points"]), "signal")
    if tuple(record["labels"]) != UNLABELLED:
        size += f", labelled by {', '.join(f'`{label}`' for label in record['labels'])}"
    paper = (
        f"The paper: <https://inspirehep.net/literature/{inspire.removeprefix('ins')}>"
        if inspire
        else "The paper has no INSPIRE number yet. The patchset's `ins0000000` is a blank that "
        "its format requires, and refers to nothing."
    )
    blinding = (
        f"\n**This release is blind.** The blinded counts in {_text(', '.join(blinded))} are not "
        "data but the background expected before any fit, and blinded events are left out. Only "
        "expected results have meaning.\n"
    )
    use = _OF_A_SEARCH if "exclusion" in record["questions"] else _OF_A_MEASUREMENT
    return (
        (_TEXT + use)
        .format(
            format="histlike's extension of " * extended + "pyhf's JSON format",
            tool="histlike" if extended else "pyhf",
            unless=", or those that the measurement sets" * extended,
            title=_text(title),
            paper=paper,
            size=size,
            blinding=blinding * bool(blinded),
            name=record["points"][0]["name"],
            chosen=shlex.quote(" ".join(record["measurement"].splitlines())),
            cl=100 * record["cl"],
            version=_text(record["histlike"]),
        )
        .encode(errors="replace")
    )


def _text(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|~$])", r"\\\1", " ".join(words.split()))
