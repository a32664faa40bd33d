"""Writing a workspace and its side file as a pair."""

import json
import os
from pathlib import Path

from histlike.errors import HistlikeError
from histlike.workspace.files import FilePath, encoded_for, expanded, write_together
from histlike.workspace.presentation import Presentation
from histlike.workspace.side_file import side_file_name
from histlike.workspace.values import Json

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
    if target.name.lower().endswith(".meta.json"):
        raise HistlikeError(f"{target} is the name of a side file. Choose another.")
    content = encoded_for(target, readable(document) + "\n")
    # The side file goes first, so that blinded data are never there without it. One that is left
    # from another workspace is emptied, or it would be read with this one.
    files = {target: content}
    if presentation != Presentation() or os.path.lexists(side):
        files = {side: (json.dumps(presentation.to_json(), indent=2) + "\n").encode(), **files}
    return files


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and file.read_bytes() == content
