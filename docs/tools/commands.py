"""The reference of the commands as MyST Markdown, from their own help."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import typer

from histlike.cli.app import app
from histlike.cli.catalog import JOBS

# An option that at least this many commands have is described only once.
MIN_SHARING = 7

Row = tuple[str, str]  # an option as it is spelt, and its meaning


class _Help:
    """A command's help in parts. It stands in for the formatter that lays out `--help`."""

    def __init__(self, name: str, command: Any, parent: Any) -> None:
        self.description: str = command.help
        self.examples: list[str] = []
        self.rows: list[tuple[str, Row]] = []  # each with the title of its section
        self.context = command.context_class(command, parent, name)
        self.usage = " ".join(command.collect_usage_pieces(self.context))
        command.format_options(self.context, self)

    @contextlib.contextmanager
    def section(self, title: str) -> Iterator[None]:
        self._title = re.sub(r"\x1b\[\d+m", "", title)
        yield

    def write(self, example: str) -> None:
        self.examples.append(example.strip())

    def write_dl(self, rows: list[Row], col_max: int) -> None:
        self.rows += [(self._title, row) for row in rows if "--help" not in row[0]]


def reference() -> str:
    """Return a section for each command, grouped by job, and then the options that they share."""
    root = typer.main.get_command(app)
    context = root.context_class(root, info_name="histlike")
    jobs = {
        job: [each for name in names for each in _helps(name, root.commands[name], context)]
        for job, names in JOBS.items()
    }
    counts = Counter(row for helps in jobs.values() for each in helps for row in each.rows)
    shared = defaultdict(list)
    for (title, row), count in counts.items():
        if count >= MIN_SHARING and title != "Arguments":
            shared[title].append(row)

    parts = []
    for job, helps in jobs.items():
        parts += [f"## {job}", *(part for each in helps for part in _section(each, shared))]
    parts.append("## Shared options")
    for title, rows in shared.items():
        parts += [f"### {'General' if title == 'Options' else title}", _list(rows)]
    return "\n\n".join(parts)


def _helps(name: str, command: Any, parent: Any) -> Iterator[_Help]:
    """Yield the help of a command, and of its subcommands."""
    yield (own := _Help(name, command, parent))
    for word, each in getattr(command, "commands", {}).items():
        yield _Help(word, each, own.context)


def _section(command: _Help, shared: dict[str, list[Row]]) -> Iterator[str]:
    path = command.context.command_path
    name = path.removeprefix("histlike ").replace("[OPTIONS] ", "")
    yield f"(command-{name.replace(' ', '-')})=\n### {name}"
    yield _as_text(command.description)
    yield "\n".join(["```sh", f"# {path} {command.usage}", *command.examples, "```"])
    common = [row for title, row in command.rows if row in shared.get(title, ())]
    if own := [row for _, row in command.rows if row not in common]:
        yield _list(own)
    if common:
        flags = (re.search(r"--[a-z-]+", spelling)[0] for spelling, _ in common)
        yield f"[Shared options](#shared-options): `{'`, `'.join(flags)}`."


def _list(rows: list[Row]) -> str:
    lines = (f"`{spelling}`\n: {' '.join(_as_text(meaning).split())}" for spelling, meaning in rows)
    return "{.options}\n" + "\n\n".join(lines)


def _as_text(words: str) -> str:
    """Keep the patterns and placeholders of a help text from being read as Markdown."""
    return re.sub(r"([*_\[\]<>\\])", r"\\\1", words)
