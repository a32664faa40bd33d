"""Reading a model in any of the formats."""

import os
from collections.abc import Iterable
from pathlib import Path

from histlike._util.errors import WorkspaceError
from histlike._util.files import FilePath, expanded, is_file, origin_of, read_bytes
from histlike._util.values import Json
from histlike.formats.hs3.reader import Imported
from histlike.formats.xml.reader import read_xml
from histlike.formats.xml.tags import parse_xml
from histlike.workspace.document import Workspace
from histlike.workspace.loading import RawWorkspace, with_side_files
from histlike.workspace.presentation import Presentation
from histlike.workspace.saving import files_of, new_side_file
from histlike.workspace.side_file import side_file_name

# Pairs of a folder here, and the path by which the XML knows it.
Mounts = Iterable[tuple[FilePath, FilePath]]

NOT_FOR_PYHF = (
    'The model needs the version "histlike-1", which pyhf refuses. '
    "`histlike convert IN OUT --to pyhf` writes the nearest model for pyhf, and says what changes."
)


def load_xml(path: FilePath, *, basedir: FilePath | None = None, mounts: Mounts = ()) -> Workspace:
    """Read HistFactory XML and its ROOT files. The workspace's `warnings` say what was left out.

    Paths in the XML start at `basedir`: by default the nearest folder, from the XML's own upwards
    or else the current one, in which its first channel is found. `mounts` are pairs of a folder
    here and the path by which the XML knows it. `load` reads XML too, without these options.
    """
    return Workspace(with_side_files(raw_from_xml(path, basedir, mounts), path, None))


def raw_from_xml(
    path: FilePath, basedir: FilePath | None = None, mounts: Mounts = (), progress: bool = False
) -> RawWorkspace:
    """Read XML without validating the result. The options are those of `load_xml`."""
    files: list[Path] = []
    raw = import_xml(path, basedir, mounts, files, progress).raw(
        f"{origin_of(path)}, read from XML"
    )
    return raw._replace(files=tuple(file.absolute() for file in files))


def output_files(
    document: Json, styles: Presentation, path: Path, warnings: list[str] | None = None
) -> dict[Path, bytes]:
    """Return a document's files. A side file that is there already is never replaced.

    It must say the same, unless there are `warnings` to take the news that it is kept. That is
    for XML, whose labels the user has to write beside the output.
    """
    files, side = files_of(document, styles, path), side_file_name(path)
    if warnings is not None and os.path.lexists(side):
        if files.pop(side) != read_bytes(side):
            warnings.append(f"{side} was there already, and is kept. Check that it still applies.")
    elif new_side_file(document, styles, path) is None:
        files.pop(side, None)
    return files


def import_xml(
    path: FilePath,
    basedir: FilePath | None = None,
    mounts: Mounts = (),
    inputs: list[Path] | None = None,
    progress: bool = False,
) -> Imported:
    """Read the XML, unchecked, and add the files that it names to `inputs`."""
    inputs = [] if inputs is None else inputs
    content, origin = read_bytes(path), origin_of(path)
    pairs = [(_local(here), Path(there)) for here, there in mounts]

    def mounted(name: str) -> Path:
        moved = (
            here / Path(name).relative_to(at) for here, at in pairs if Path(name).is_relative_to(at)
        )
        return next(moved, Path(name))

    if basedir is None:
        first = mounted(parse_xml(content, origin, "Combination").findtext("Input", "").strip())
        folders = [*expanded(path).absolute().parents, Path()]
        basedir = next((each for each in folders if is_file(each / first)), Path())

    def locate(name: str) -> Path:
        inputs.append(found := Path(basedir) / mounted(name))
        if not is_file(found):
            raise WorkspaceError(
                f"There is no file {found}. `histlike convert` takes --basedir for the folder at "
                "which the paths in the XML start, and --mount for one that has moved."
            )
        return found

    return read_xml(content, origin, locate, progress)


def _local(folder: FilePath) -> Path:
    """Return a mount's own side: from the current folder if it is there, else from the basedir."""
    return expanded(folder).absolute() if os.path.lexists(expanded(folder)) else Path(folder)
