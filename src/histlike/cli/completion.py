"""Completion of commands and options in the shell."""

from typing import Annotated, Literal

from typer import Argument, completion

from histlike.cli.output import write

# typer's own --install-completion would edit the user's start-up files. With that turned off,
# nothing else registers the classes that answer the shell.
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
