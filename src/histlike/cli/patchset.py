"""pyhf's commands on patchsets, with the same output."""

from typing import Annotated

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.errors import WorkspaceError
from histlike.cli.command import Access
from histlike.cli.output import OutputFile, as_json, say, write, write_workspace

_FILE = "a .json or .json.gz file, or - for standard input."

Background = Annotated[
    str, Argument(metavar="BACKGROUND", help=f"The workspace: {_FILE}"), Access.READ
]
PatchsetPath = Annotated[
    str, Argument(metavar="PATCHSET", help=f"The patchset: {_FILE}"), Access.READ
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="The name of the patch.")]
Values = Annotated[
    str | None, Option(metavar="A,B", help="The values of the patch, instead of its name.")
]
IgnoreDigest = Annotated[
    bool, Option("--ignore-digest", help="Use a background that lacks the patchset's digest.")
]


def extract(
    patchset: PatchsetPath = "-",
    name: Name = None,
    values: Values = None,
    output_file: OutputFile = None,
    with_metadata: Annotated[
        bool, Option("--with-metadata/--without-metadata", help="Add the metadata.")
    ] = False,
) -> None:
    """Print one patch."""
    key = _key(name, values)
    patch = hl.Patchset(patchset).extract(key, with_metadata=with_metadata)
    try:
        text = as_json(patch)
    except ValueError:
        raise WorkspaceError(f"The patch {key!r} holds a NaN or an infinity. Correct it.") from None
    write(text, output_file)


def apply(
    background: Background = "-",
    patchset: PatchsetPath = "-",
    name: Name = None,
    values: Values = None,
    output_file: OutputFile = None,
    ignore_digest: IgnoreDigest = False,
) -> None:
    """Check the digests, and print the background with one patch applied."""
    key = _key(name, values)
    workspace, patches = _read(background, patchset)
    patch, warnings = patches[key].patch, patches.admit(workspace, ignore_digest)
    write_workspace(workspace.patched(patch), output_file)
    for warning in warnings:
        say(f"Warning: {warning}")


def verify(background: Background = "-", patchset: PatchsetPath = "-") -> None:
    """Check that a patchset was made for this background."""
    workspace, patches = _read(background, patchset)
    patches.verify(workspace)
    print("All good.")


def inspect(patchset: PatchsetPath = "-") -> None:
    """List the names of the patches."""
    names = [entry.name for entry in hl.Patchset(patchset)]
    print(f"\n    {len(names)} patches found in Patchset", "-" * 33 + "\n", *names, sep="\n")


def _read(background: str, patchset: str) -> "tuple[hl.Workspace, hl.Patchset]":
    if background == patchset == "-":
        raise BadParameter("Name the background and the patchset. Only one can be piped in.")
    return hl.load(background), hl.Patchset(patchset)


def _key(name: str | None, values: str | None) -> str | list[float | str]:
    if name is not None and values is None:
        return name
    if values is not None and name is None:
        return [_number_or_word(text.strip()) for text in values.split(",")]
    raise BadParameter("Choose the patch with either --name or --values.")


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
