"""Run the examples of a page, for the tests and for the gallery.

A `pycon` block is a doctest. In a `console` block each `$ histlike` line must succeed, and any
lines below it must be what it prints at a terminal. In both, `...` stands for any text.
"""

import contextlib
import doctest
import io
import re
import shlex
from typing import Any

from histlike.cli.app import run

BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class ExampleError(Exception):
    """An example that fails, or that prints something else than its page shows."""


class _Terminal(io.TextIOWrapper):
    def isatty(self) -> bool:
        return True


def run_page(text: str, name: str) -> None:
    """Run a page's examples in order, in the current folder."""
    names: dict[str, Any] = {}
    for block in BLOCK.finditer(text):
        if block["language"] == "pycon":
            line = text.count("\n", 0, block.start("code"))
            names = _run_doctest(block["code"], names, name, line)
        elif block["language"] == "console":
            for command, shown in _COMMAND.findall(block["code"].replace("\\\n", " ")):
                _run_command(command, shown)
        elif re.search(r"^(>>>|\$) ", block["code"], re.MULTILINE):
            raise ExampleError(f"Mark this block as pycon or console:\n{block['code']}")


def _run_doctest(code: str, names: dict[str, Any], name: str, line: int) -> dict[str, Any]:
    test = doctest.DocTestParser().get_doctest(code, names, name, name, line)
    report = io.StringIO()
    runner = doctest.DocTestRunner(verbose=False, optionflags=_FLAGS)
    if runner.run(test, out=report.write, clear_globs=False).failed:
        raise ExampleError(report.getvalue())
    return test.globs


def _run_command(command: str, shown: str) -> None:
    program, *arguments = shlex.split(command, comments=True)
    if program != "histlike":
        raise ExampleError(f"Only histlike is run, so put this in an sh block: {command}")
    output, errors = _Terminal(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            run(arguments)
        except SystemExit as stop:
            if stop.code:
                raise ExampleError(f"{command} failed:\n{errors.getvalue()}") from None
    output.seek(0)
    printed = output.read()
    if shown and not doctest.OutputChecker().check_output(shown, printed, _FLAGS):
        raise ExampleError(f"{command} printed:\n{printed}\nBut the page shows:\n{shown}")
