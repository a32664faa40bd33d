"""Commands that read, blind and compare workspaces and patchsets.

Those that pyhf also has take its options and print its output. None imports numba.
"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option, Typer

import histlike as hl
from histlike._util.errors import HistlikeError, WorkspaceError
from histlike.cli.command import Access, command
from histlike.cli.datacards import CardOptions
from histlike.cli.edit import bin_numbers
from histlike.cli.help import Command
from histlike.cli.options import IgnoreDigest, Input, SideFilePath, Source
from histlike.cli.output import Output, OutputFile, as_json, say, write, write_workspace

_channel = partial(Option, "--channel", "-c", metavar="NAME")
_Names = list[str] | None
_EXAMPLE = Path("workspace.json")
_FILE = "A workspace or a datacard, or - for standard input."
_Bins = Annotated[
    str | None, Option(metavar="LIST", help="Only these bins, counted from 0, such as 3,15-18.")
]
_Between = Annotated[
    tuple[float, float] | None,
    Option("--between", "--range", metavar="LOW HIGH", help="Only this range of the observable."),
]
_JSON = "a .json or .json.gz file, or - for standard input."
_Background = Annotated[
    str, Argument(metavar="BACKGROUND", help=f"The workspace: {_JSON}"), Access.READ
]
_Patchset = Annotated[str, Argument(metavar="PATCHSET", help=f"The patchset: {_JSON}"), Access.READ]
_PatchName = Annotated[str | None, Option("--name", metavar="NAME", help="The name of the patch.")]
_PatchValues = Annotated[
    str | None, Option(metavar="A,B", help="The values of the patch, instead of its name.")
]


def validate(
    source: Source,
    output: Output,
    strict: Annotated[
        bool, Option("--strict", help="Refuse settings for parameters that do not exist.")
    ] = False,
) -> None:
    """Check a workspace, and list every error with its location and remedy."""
    output.show(hl.validate(source.workspace, strict=strict, **source.load_options))


def inspect(source: Source, output: Output) -> None:
    """List the channels, samples, parameters and measurements."""
    output.show(hl.inspect(source.load(), source.measurement))


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")] = _EXAMPLE,
) -> None:
    """Write a small example workspace and its side file to edit. Overwrites nothing."""
    from histlike.workspace.build.simple import starter
    from histlike.workspace.files import readable
    from histlike.workspace.side_file import side_file_name

    if str(file) == "-":
        write(readable(starter().to_json()) + "\n", None)
        return
    file = file / _EXAMPLE if file.is_dir() else file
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
        Literal["workspace", "side-file"], Argument(metavar="KIND", help="workspace or side-file.")
    ] = "workspace",
    output_file: OutputFile = None,
) -> None:
    """Print a JSON Schema, with which an editor completes and checks a file as you type.

    Save it with -o, and name it in the editor's settings: json.schemas in VS Code.
    """
    from histlike.workspace.validate.schema import schema_path

    write(schema_path(kind).read_text(encoding="utf-8"), output_file)


def sort(source: Input, output_file: OutputFile = None) -> None:
    """Sort every list by name. Apply patches first, as they address entries by index."""
    write_workspace(hl.load(source.workspace).sort(), output_file)


def blind(
    channel: Annotated[list[str], _channel(help="A name, pattern or role. Repeatable.")],
    source: Input,
    bins: _Bins = None,
    between: _Between = None,
    side_file: SideFilePath = None,
    output_file: OutputFile = None,
) -> None:
    """Mark counts as blinded. They stay in the workspace, and no other output depends on them."""
    chosen, loaded = bin_numbers(bins, "--bins"), hl.load(source.workspace, side_file=side_file)
    write_workspace(loaded.blind(channel, bins=chosen, between=between), output_file)


def unblind(
    source: Input,
    channel: Annotated[
        _Names, _channel(help="A name, pattern or role, if not every blinded channel. Repeatable.")
    ] = None,
    bins: _Bins = None,
    between: _Between = None,
    side_file: SideFilePath = None,
    output_file: OutputFile = None,
) -> None:
    """Unblind counts, so that fits, tables and plots use them."""
    chosen, loaded = bin_numbers(bins, "--bins"), hl.load(source.workspace, side_file=side_file)
    write_workspace(loaded.unblind(channel or None, bins=chosen, between=between), output_file)


def digest(
    source: Input,
    algorithm: Annotated[
        _Names,
        Option("--algorithm", "-a", metavar="NAME", help="The hash, if not sha256. Repeatable."),
    ] = None,
    json: Annotated[
        bool, Option("--json/--plaintext", "-j/-p", help="Print JSON, or one line per algorithm.")
    ] = False,
) -> None:
    """Print a workspace's digest, which a patchset records for its background."""
    loaded = hl.load(source.workspace)
    digests = {name: loaded.digest(name) for name in algorithm or ["sha256"]}
    lines = "".join(f"{name}:{value}\n" for name, value in digests.items())
    write(as_json(digests) if json else lines, None)
    if loaded.blinded:
        say("Note: The blinded counts do not enter the digest, so unblinding will change it.")


def diff(
    a: Annotated[str, Argument(metavar="A", help=_FILE), Access.READ],
    b: Annotated[str, Argument(metavar="B", help=_FILE), Access.READ],
    output: Output,
    cards: CardOptions,
    tolerance: Annotated[
        float, Option(metavar="FRACTION", help="Ignore relative changes up to this size.")
    ] = 0.0,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with status 1 if the two differ.")
    ] = False,
) -> None:
    """Show the differences between two workspaces, ignoring the order of entries."""
    result = hl.diff(*cards.sources_of(a, b), tolerance=tolerance)
    output.show(result)
    if exit_code and not result.same:
        raise Exit(1)


patchset = Typer(no_args_is_help=True, help="List, verify, extract or apply signal patches.")


@patchset.command("extract", cls=Command)
@command
def patchset_extract(
    patchset: _Patchset = "-",
    name: _PatchName = None,
    values: _PatchValues = None,
    output_file: OutputFile = None,
    with_metadata: Annotated[
        bool, Option("--with-metadata/--without-metadata", help="Add the metadata.")
    ] = False,
) -> None:
    """Print one patch."""
    key = _patch_key(name, values)
    patch = hl.Patchset(patchset).extract(key, with_metadata=with_metadata)
    try:
        text = as_json(patch)
    except ValueError:
        raise WorkspaceError(f"The patch {key!r} holds a NaN or an infinity. Correct it.") from None
    write(text, output_file)


@patchset.command("apply", cls=Command)
@command
def patchset_apply(
    background: _Background = "-",
    patchset: _Patchset = "-",
    name: _PatchName = None,
    values: _PatchValues = None,
    output_file: OutputFile = None,
    ignore_digest: IgnoreDigest = False,
) -> None:
    """Check the digests, and print the background with one patch applied."""
    key = _patch_key(name, values)
    workspace, patches = _load_with_patchset(background, patchset)
    patch, warnings = patches[key].patch, patches.admit(workspace, ignore_digest)
    write_workspace(workspace.patched(patch), output_file)
    for warning in warnings:
        say(f"Warning: {warning}")


@patchset.command("verify", cls=Command)
@command
def patchset_verify(background: _Background = "-", patchset: _Patchset = "-") -> None:
    """Check that a patchset was made for this background."""
    workspace, patches = _load_with_patchset(background, patchset)
    patches.verify(workspace)
    print("All good.")


@patchset.command("inspect", cls=Command)
@command
def patchset_inspect(patchset: _Patchset = "-") -> None:
    """List the names of the patches."""
    names = [entry.name for entry in hl.Patchset(patchset)]
    print(f"\n    {len(names)} patches found in Patchset", "-" * 33 + "\n", *names, sep="\n")


def _load_with_patchset(background: str, patchset: str) -> "tuple[hl.Workspace, hl.Patchset]":
    if background == patchset == "-":
        raise BadParameter("Name the background and the patchset. Only one can be piped in.")
    return hl.load(background), hl.Patchset(patchset)


def _patch_key(name: str | None, values: str | None) -> str | list[float | str]:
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
