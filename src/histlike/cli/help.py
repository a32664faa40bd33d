"""The layout of the help: plain text in two columns, under a heading for each group."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from histlike.cli.catalog import COMMANDS, JOBS

IGNORED = "Accepted for compatibility with pyhf, and ignored"
_ORDER = ("Arguments", "Options", "Points", "Toys", "Sampling", "Plot", "Output", "Fitting")
_LAST = ("Input", "Datacards", IGNORED)
_MAX_NAMES_WIDTH = 26
_Row = tuple[str, str]


class Command(TyperCommand):
    """A command whose help has its examples first, and its options by `rich_help_panel`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_examples(ctx, formatter)
        _write_options(self.get_params(ctx), formatter)


class Group(TyperGroup):
    """A command that has subcommands. That of `histlike` itself lists them by job."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_examples(ctx, formatter)
        if ctx.parent:
            rows = [(name, inspect.cleandoc(c.help or "")) for name, c in self.commands.items()]
            _write_section(formatter, "Commands", rows)
        else:
            width = max(map(len, COMMANDS))
            for job, entries in JOBS.items():
                rows = [(name.ljust(width), entry.summary) for name, entry in entries.items()]
                _write_section(formatter, job, rows)
        _write_options(self.get_params(ctx), formatter)


def _write_examples(ctx: Any, formatter: Any) -> None:
    if ctx.parent and not ctx.parent.parent:
        examples = COMMANDS[ctx.info_name].examples
        with formatter.section(_bold("Examples" if len(examples) > 1 else "Example")):
            for example in examples:  # `write_text` would break a long one into lines.
                formatter.write(f"  histlike {ctx.info_name} {example}\n")


def _write_options(parameters: Iterable[Any], formatter: Any) -> None:
    sections: dict[str, list[_Row]] = {title: [] for title in (*_ORDER, *_LAST)}
    for each in parameters:
        if each.hidden:
            continue
        if isinstance(each, TyperArgument):
            sections["Arguments"].append((each.metavar or str(each.name), _description(each)))
        else:
            row = _spelling(each), _description(each)
            sections[each.rich_help_panel or "Options"].append(row)
    for title, rows in sections.items():
        _write_section(formatter, title, rows)


def _write_section(formatter: Any, title: str, rows: Sequence[_Row]) -> None:
    if rows:
        with formatter.section(_bold(title)):
            formatter.write_dl(rows, col_max=_MAX_NAMES_WIDTH)


def _bold(text: str) -> str:
    return typer.style(text, bold=True)  # typer removes the style unless it prints to a terminal.


def _spelling(option: TyperOption) -> str:
    """Return an option's names and its value, such as "-o, --output-file FILE"."""
    names = (", ".join(sorted(each, key=len)) for each in (option.opts, option.secondary_opts))
    value = "" if option.is_flag else option.metavar or "|".join(_choices(option))
    return f"{' / '.join(filter(None, names))} {value}".strip()


def _choices(option: TyperOption) -> Iterable[str]:
    return map(str, option.type_descriptor.choices or ())


def _description(parameter: TyperOption | TyperArgument) -> str:
    """Return the help of an option or an argument, with its default."""
    text, default, shown = parameter.help or "", parameter.default, parameter.show_default
    if isinstance(parameter, TyperOption) and parameter.is_flag:
        has_default = default is True and parameter.secondary_opts
        default = max(parameter.opts, key=len) if has_default else None
    if isinstance(parameter, TyperOption) and parameter.required:
        return f"{text} Required."
    if default is None or not shown:
        return text
    return f"{text} Default: {shown if isinstance(shown, str) else default}."
