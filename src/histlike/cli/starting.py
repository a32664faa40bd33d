"""Commands that help to write a workspace by hand."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from histlike._util.errors import HistlikeError
from histlike.cli.output import OutputFile, say, write


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")] = Path(
        "workspace.json"
    ),
) -> None:
    """Write a small workspace and its side file, to edit into your own. Replaces no file."""
    from histlike.workspace.build.simple import starter
    from histlike.workspace.saving import readable
    from histlike.workspace.side_file import side_file_name

    if str(file) == "-":
        write(readable(starter().to_json()) + "\n", None)
        return
    file = file / "workspace.json" if file.is_dir() else file
    side = side_file_name(file)
    if taken := next(filter(os.path.lexists, (file, side)), None):
        raise HistlikeError(f"{taken} exists. Give another name, as in: histlike init new.json")
    starter().save(file)
    say(
        f"Wrote the model to {file}, and its labels and binning to {side}.\n"
        "Edit them, review the model with `histlike check`, then try `histlike limit`.\n"
        "For completion in an editor, see `histlike schema --help`."
    )


def schema(
    kind: Annotated[
        Literal["workspace", "side-file"], Argument(help="The kind of file that it describes.")
    ] = "workspace",
    output_file: OutputFile = None,
) -> None:
    """Print a JSON Schema, with which an editor completes and checks a file as you type.

    Save it with -o, and name it in the editor's settings: json.schemas in VS Code.
    """
    from histlike.workspace.validate.schema import schema_path

    write(schema_path(kind).read_text(encoding="utf-8"), output_file)
