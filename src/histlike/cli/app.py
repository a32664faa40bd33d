"""The `histlike` command. A subcommand's module is imported only when it is needed."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import typer
from typer import Argument, completion

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike._util.progress import step
from histlike.cli.catalog import COMMANDS
from histlike.cli.command import command
from histlike.cli.help import Command, Group
from histlike.cli.interrupt import interruptible
from histlike.cli.output import say, write
from histlike.cli.streams import guard_standard_streams


class _LazyCommands(Mapping[str, Any]):
    """The subcommands by name. Looking one up imports its module and builds its parser."""

    def __getitem__(self, name: str) -> Any:
        module = importlib.import_module(f"histlike.cli.{COMMANDS[name].module}")
        target, parent = getattr(module, name.replace("-", "_")), typer.Typer(rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            parent.add_typer(target, name=name, cls=Group)
        else:
            parent.command(name, cls=Command)(command(target))
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _LazyGroup(Group):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


# typer's --install-completion would edit the user's start-up files, so `add_completion` is off.
# The classes that answer the shell's requests must then be registered here.
completion.completion_init()  # type: ignore[attr-defined]


def completions(
    shell: Annotated[
        Literal["bash", "zsh", "fish", "powershell"],
        Argument(metavar="SHELL", help="bash, zsh, fish or powershell."),
    ],
) -> None:
    """Print the completion script for a shell.

    To use it in bash or zsh, add to your start-up file: eval "$(histlike completions bash)"
    """
    script = completion.get_completion_script(  # type: ignore[attr-defined]
        prog_name="histlike", complete_var="_HISTLIKE_COMPLETE", shell=shell
    )
    write(script + "\n", None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"histlike {hl.__version__}")
        raise typer.Exit


def _print_citation(asked: bool) -> None:
    if asked:
        write(hl.cite("histfactory").bibtex, None)
        raise typer.Exit


@app.callback()
def _histlike(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    cite: Annotated[
        bool,
        typer.Option(
            "--cite",
            callback=_print_citation,
            help="Print BibTeX for histlike. After a command, it lists the papers for that run.",
        ),
    ] = False,
) -> None:
    """Fits, limits and more for HistFactory workspaces in pyhf's JSON format.

    Results print as a table at a terminal, and as JSON into a pipe or a file.
    `histlike COMMAND --help` has the options and an example.
    """


def run(arguments: list[str]) -> None:
    """Run one command, and exit with its status."""
    try:
        with step(arguments[0] if arguments else ""):
            app(arguments, prog_name="histlike")
    except HistlikeError as error:
        say(f"Error: {error}")
        sys.exit(1)


def main() -> None:
    # Most of a short run is start-up. Starting BLAS threads adds to it, and so do the garbage
    # collections that importing numba triggers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)
    guard_standard_streams()
    try:
        with interruptible():
            run(sys.argv[1:])
    finally:
        gc.freeze()  # skips the garbage collection at exit
