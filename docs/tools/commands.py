"""The reference of the commands as MyST Markdown, from their own help."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import typer

from histlike.cli.app import app

# A set of options that at least this many commands have in common is described only once.
MIN_SHARING = 5

Panel = tuple[str, tuple[str, ...]]  # its title, and a row of a table for each option


def reference() -> str:
    """Return an index, the shared options, and a section for each command, grouped by job."""
    groups = defaultdict(dict)
    for name, command in typer.main.get_command(app).commands.items():
        groups[command.rich_help_panel].update(_with_subcommands(name, command))
    commands = {name: each for group in groups.values() for name, each in group.items()}
    shared = _shared_rows(commands)

    parts = []
    for title, group in groups.items():
        parts.append(f"## {title}")
        for name, command in group.items():
            parts += _section(name, command, shared)
    parts.append("(shared-options)=\n## Shared options")
    for title in dict.fromkeys(title for title, _ in shared):
        parts += [f"### {title}", _table([row for each, row in shared if each == title])]
    return "\n\n".join(parts)


def _with_subcommands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield f"{name} {word}", each


def _shown(command: Any) -> list[Any]:
    return [each for each in command.params if not each.hidden]


def _key(parameter: Any) -> tuple[str, str]:
    return parameter.rich_help_panel or "Options", _row(parameter)


def _shared_rows(commands: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the panel and the row of each option that many commands have."""
    counts = Counter(
        _key(each)
        for command in commands.values()
        for each in _shown(command)
        if each.param_type_name == "option"
    )
    return [key for key, count in counts.items() if count >= MIN_SHARING]


def _section(name: str, command: Any, shared: list[tuple[str, str]]) -> Iterator[str]:
    yield f"(command-{name.replace(' ', '-')})=\n### {name}"
    arguments = [_value(each) for each in _shown(command) if each.param_type_name == "argument"]
    if hasattr(command, "commands"):
        arguments = ["COMMAND"]
    yield f"```text\n{' '.join(['histlike', name, '[OPTIONS]', *arguments])}\n```"
    yield _as_text(command.help)
    if rows := [_row(each) for each in _shown(command) if _key(each) not in shared]:
        yield _table(rows)
    if flags := [f"`{each.opts[0]}`" for each in _shown(command) if _key(each) in shared]:
        yield f"[Shared options](#shared-options): {', '.join(flags)}."


def _table(rows: list[str]) -> str:
    return "\n".join(["{.options}", "| Give | Meaning |", "|---|---|", *rows])


def _row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        spelling = f"`{_value(parameter)}`"
    else:
        spelling = ", ".join(f"`{flag}`" for flag in parameter.opts + parameter.secondary_opts)
        spelling += "" if parameter.is_flag else f" `{_value(parameter)}`"
    meaning = _as_text(parameter.help or "")
    if parameter.default not in (None, False, True, (), []) or type(parameter.default) in (int, float):
        meaning += f" The default is `{parameter.default}`."
    cells = (" ".join(cell.split()).replace("|", r"\|") for cell in (spelling, meaning))
    return f"| {' | '.join(cells)} |"


def _value(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper()


def _as_text(words: str) -> str:
    """Keep the patterns and placeholders of a help text from being read as Markdown."""
    return re.sub(r"([*_\[\]<>\\])", r"\\\1", words)
