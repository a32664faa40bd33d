"""Reading a model in any of the formats."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from histlike.convert.xml_reader import parse_xml, read_xml
from histlike.errors import WorkspaceError
from histlike.progress import Progress
from histlike.workspace.document import Source, Workspace, load
from histlike.workspace.files import FilePath, origin_of, read_bytes
from histlike.workspace.patches import PatchSource
from histlike.workspace.side_file import fetch_side_file, find_side_file

# Pairs of a folder here, and the path by which the XML knows it.
Mounts = Iterable[tuple[FilePath, FilePath]]


class Read(NamedTuple):
    workspace: Workspace
    inputs: list[Path]  # every file that was read
    warnings: tuple[str, ...]


def is_xml(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".xml")


def load_xml(path: FilePath, *, basedir: FilePath | None = None, mounts: Mounts = ()) -> Workspace:
    """Read HistFactory XML and its ROOT files. The workspace's `warnings` say what was left out.

    Paths in the XML start at `basedir`: by default the nearest folder, from the XML's own upwards
    or else the current one, in which its first channel is found.
    """
    return read_xml_source(path, basedir, mounts).workspace


def read_source(
    source: Source,
    *,
    patches: Iterable[PatchSource] = (),
    measurement: str | None = None,
    basedir: FilePath | None = None,
    mounts: Mounts = (),
) -> Read:
    patches, inputs = list(patches), []
    if isinstance(source, str | os.PathLike) and is_xml(source):
        source, inputs, _ = read_xml_source(source, basedir, mounts)
    elif isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".root"):
        raise WorkspaceError(
            f"{source} is a ROOT file. Name the top-level XML that goes with it, or export its "
            "RooWorkspace as HS3 with RooJSONFactoryWSTool(workspace).exportJSON(path)."
        )
    workspace = load(source, patches=patches, measurement=measurement)
    given = (source, find_side_file(source), *patches)
    inputs += [Path(os.path.expanduser(p)) for p in given if isinstance(p, str | os.PathLike)]  # noqa: PTH111
    return Read(workspace, inputs, workspace.warnings)


def read_xml_source(
    path: FilePath, basedir: FilePath | None, mounts: Mounts, progress: Progress | None = None
) -> Read:
    content, origin, inputs = read_bytes(path), origin_of(path), [Path(path)]
    pairs = [(Path(here), Path(there)) for here, there in mounts]

    def mounted(name: str) -> Path:
        moved = (here / Path(name).relative_to(at) for here, at in pairs if Path(name).is_relative_to(at))
        return next(moved, Path(name))

    if basedir is None:
        first = mounted(parse_xml(content, origin, "Combination").findtext("Input", "").strip())
        folders = [*Path(path).absolute().parents, Path()]
        basedir = next((each for each in folders if os.path.isfile(each / first)), Path())  # noqa: PTH113

    def locate(name: str) -> Path:
        inputs.append(found := Path(basedir) / mounted(name))
        if not os.path.isfile(found):  # noqa: PTH113, which never raises
            raise WorkspaceError(
                f"There is no file {found}. Give --basedir for the folder at which the paths in "
                "the XML start, or --mount for one that has moved."
            )
        return found

    document, edges, _, warnings = read_xml(content, origin, locate, progress)
    workspace = Workspace.adopt(document, origin, fetch_side_file(edges, document), warnings)
    return Read(workspace, inputs, workspace.warnings)
