"""The `histlike` command. A subcommand's module is imported only when it is needed."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import typer
from typer import Argument, completion
from typer.core import TyperGroup

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli.command import command
from histlike.cli.interrupt import interruptible
from histlike.cli.output import say, write

# Each row is a panel of the help, a module of this package, and commands that it defines.
_ROWS = (
    ("Fits and tests", "measure", "fit"),
    ("Fits and tests", "infer", "cls limit significance"),
    ("Measurements", "measure", "interval scan contour pulls impacts breakdown correlations"),
    ("Measurements", "measure", "summary compatibility gof yields templates"),
    ("Measurements", "infer", "coverage"),
    ("EFT and unfolding", "recipes", "eft fisher linearize unfold"),
    ("Measurements", "present", "report"),
    ("Cross-checks", "variations", "compare compare-fits leave-one-out"),
    ("Cross-checks", "variations", "poi-by-channel gof-by-channel"),
    ("Parametric shapes", "spectra", "bump-hunt f-test bias"),
    ("Publishing", "publishing", "publish verify simplify"),
    ("Beyond asymptotics", "infer", "posterior poisson-interval binomial-interval"),
    ("Published searches", "searches", "grid look-elsewhere fetch"),
    ("Published searches", "reinterpret", "model-independent"),
    ("Writing a model", "workspace", "init schema"),
    ("Writing a model", "infer", "check"),
    ("Workspaces", "workspace", "validate inspect"),
    ("Blinding", "workspace", "blind unblind"),
    ("Editing and comparing", "edit", "rebin smooth symmetrize decorrelate merge-samples scale"),
    ("Editing and comparing", "edit", "prune rename combine"),
    ("Editing and comparing", "workspace", "sort digest diff"),
    ("Other formats", "formats", "convert xml2json json2xml"),
    ("Shell", "app", "completions"),
    ("Published searches", "workspace", "patchset"),
)
_COMMANDS = {name: (panel, module) for panel, module, names in _ROWS for name in names.split()}


class _LazyCommands(Mapping[str, Any]):
    """The subcommands by name. Looking one up imports its module and builds its parser."""

    def __getitem__(self, name: str) -> Any:
        panel, module_name = _COMMANDS[name]
        module = importlib.import_module(f"histlike.cli.{module_name}")
        target, parent = getattr(module, name.replace("-", "_")), typer.Typer()
        if isinstance(target, typer.Typer):
            parent.add_typer(target, name=name, rich_help_panel=panel)
        else:
            parent.command(name, rich_help_panel=panel)(command(target))
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


# typer's --install-completion would edit the user's start-up files, so `add_completion` is off.
# The classes that answer the shell's requests must then be registered here.
completion.completion_init()  # type: ignore[attr-defined]


def completions(
    shell: Annotated[Literal["bash", "zsh", "fish", "powershell"], Argument(metavar="SHELL")],
) -> None:
    """Print the completion script for bash, zsh, fish or powershell.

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


@app.callback()
def _histlike(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fits, limits and more for HistFactory workspaces in pyhf's JSON format.

    Results print as a table at a terminal, and as JSON into a pipe or a file.
    """


def run(arguments: list[str]) -> None:
    """Run one command, and exit with its status."""
    try:
        app(arguments, prog_name="histlike")
    except HistlikeError as error:
        say(f"Error: {error}")
        sys.exit(1)


def main() -> None:
    # Most of a short run is start-up. Starting BLAS threads adds to it, and so do the garbage
    # collections that importing numba triggers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for terminals that have no σ
    try:
        with interruptible():
            run(sys.argv[1:])
    finally:
        gc.freeze()  # skips the garbage collection at exit
