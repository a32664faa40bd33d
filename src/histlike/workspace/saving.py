"""Writing a workspace and its side file as a pair."""

import json
import os
from pathlib import Path

from histlike._util.errors import HistlikeError
from histlike._util.files import (
    FilePath,
    encoded_for,
    expanded,
    read_json,
    stem,
    write_together,
)
from histlike._util.values import Json
from histlike.workspace.marks import marks_of
from histlike.workspace.presentation import Presentation
from histlike.workspace.side_file import is_side_file_name, side_file_name, side_marks
from histlike.workspace.validate.schema import schema_faults

_OPENED = {"channels", "samples", "modifiers", "distributions"}


def readable(value: Json, indent: str = "") -> str:
    """Return a workspace as JSON text with one line for each modifier and observation."""
    inner = indent + "  "
    if isinstance(value, dict) and value.keys() & _OPENED:
        lines = [f'{inner}"{key}": {readable(item, inner)}' for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        lines = [inner + readable(item, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value)


def save(document: Json, presentation: Presentation, path: FilePath, overwrite: bool) -> None:
    files = files_of(document, presentation, path)
    for file, new in files.items():
        if not overwrite and os.path.lexists(file) and not _holds(file, new):
            raise HistlikeError(f"{file} exists and differs. Give overwrite=True to replace it.")
    write_together(files)


def files_of(document: Json, presentation: Presentation, path: FilePath) -> dict[Path, bytes]:
    """Return the content of a workspace's file and of any side file, in the order to write them."""
    target, side = expanded(path), side_file_name(path)
    refuse_side_file_name(target)
    # The workspace goes first, because the side file that is replaced may blind the older one.
    files = {target: encoded_for(target, readable(document) + "\n")}
    # A side file that is left from another workspace is emptied, or it would be read with this one.
    if presentation != Presentation() or os.path.lexists(side):
        files[side] = (json.dumps(presentation.to_json(), indent=2) + "\n").encode()
        _protect_shared_marks(target, side, files[side])
    return files


def refuse_side_file_name(path: FilePath) -> None:
    """Refuse to write anything else under the name of a side file, or through a link to one."""
    if is_side_file_name(path) or is_side_file_name(os.path.realpath(expanded(path))):
        raise HistlikeError(f"{path} is the name of a side file. Choose another.")


def new_side_file(document: Json, presentation: Presentation, path: FilePath) -> Json:
    """Return the side file to write beside a command's output, or None if none needs writing.

    One that is there already must say the same, or nothing: it is neither replaced nor left stale.
    """
    side = side_file_name(path)
    if os.path.lexists(side):
        found = read_json(side)
        styles = (
            None if schema_faults(found, "side-file") else Presentation.from_checked_json(found)
        )
        blind, channels = side_marks(found).blind, marks_of(document).blind
        agrees = all(channels.get(name) is True for name in blind)
        if agrees and styles == presentation:
            return None
        if blind or styles != Presentation():
            raise HistlikeError(
                f"{side} exists and says something else, and would be read with {path}. "
                "Remove it, or write to another name."
            )
    return None if presentation == Presentation() else presentation.to_json()


def _protect_shared_marks(target: Path, side: Path, content: bytes) -> None:
    """NAME.json and NAME.json.gz share a side file, which may be all that blinds the other."""
    twins = (target.with_name(stem(target) + ending) for ending in (".json", ".json.gz"))
    twin = next((each for each in twins if each != target and each.exists()), None)
    if twin and side.exists() and not _holds(side, content) and any(side_marks(read_json(side))):
        raise HistlikeError(
            f"Writing {target} would replace {side}, which holds the blinding or validation "
            f"regions of {twin}. Write to another name."
        )


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and file.read_bytes() == content
