"""`histlike.table`: results as text, Markdown, CSV, LaTeX or HTML, with users' text escaped."""

import csv
import html
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

from histlike._util.arguments import checked
from histlike._util.errors import check_choice
from histlike._util.result import Result
from histlike.present.latex import latex
from histlike.present.names import labels_of
from histlike.present.registry import table_function
from histlike.present.table import Cell, Estimate, Table, printable
from histlike.workspace.presentation import Presentation

Format = Literal["text", "markdown", "csv", "latex", "html"]
_TERMINAL_WIDTH = 110  # beyond which groups of columns go below each other


def presentation_of(result: Result) -> Presentation:
    found: Presentation = getattr(result, "presentation", Presentation())
    return found


def tables_of(result: Result) -> Sequence[Table]:
    """Return a result's tables, with the side file's labels in place of names."""

    def labelled(table: Table) -> Table:
        columns: list[Sequence[Cell]] = list(zip(*table.rows, strict=True))
        for i, kind in enumerate(table.names if columns else ()):
            columns[i] = labels_of(presentation_of(result), kind, map(str, columns[i]))
        return replace(table, rows=list(zip(*columns, strict=True)), names=())

    return [labelled(each) if each.names else each for each in table_function(result)(result)]


@checked
def table(result: Result, form: Format = "text") -> str:
    """Return a result's tables. `form` is "text", "markdown", "csv", "latex" or "html"."""
    tables = list(tables_of(result))
    if tables and (pseudo_data := getattr(result, "pseudo_data", None)):
        caption = f"{tables[-1].caption} For {pseudo_data.description}."
        tables[-1] = replace(tables[-1], caption=caption.strip())
    return render(tables, form)


def text_with_warnings(result: Result) -> str:
    return "\n".join([table(result), *map(warning_line, result.warnings)]).rstrip()


def html_with_warnings(result: Result) -> str:
    notes = (f"<p><b>Warning:</b> {html.escape(warning)}</p>" for warning in result.warnings)
    return table(result, "html") + "\n".join(notes)


def warning_line(warning: str) -> str:
    return f"Warning: {printable(warning)}"


def render(tables: Sequence[Table], form: Format = "text") -> str:
    check_choice("The format", form, get_args(Format))
    return latex(tables) if form == "latex" else "\n".join(map(_RENDERERS[form], tables))


def _text(table: Table) -> str:
    """Groups of columns that do not fit side by side go below each other."""
    if not any(group for group, _ in table.groups):
        return _text_block(table)
    *parts, last = table.split(table.lengths(), _TERMINAL_WIDTH)
    return "\n".join(map(_text_block, [*(replace(each, caption="") for each in parts), last]))


def _text_block(table: Table) -> str:
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (table.own_titles, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    above = []
    for group, columns in table.groups:
        spare = sum(widths[i] + 2 for i in columns) - 2 - cell_len(printable(group))
        widths[columns[0]] += max(-spare, 0)
        above.append(" " * spare + printable(group))
    lines.insert(1, ["─" * width for width in widths])
    numeric = [table.is_numeric(i) for i in range(len(widths))]

    def aligned(text: str, width: int, right: bool) -> str:
        padding = " " * (width - cell_len(text))
        return padding + text if right else text + padding

    body = ["  " + "  ".join(map(aligned, line, widths, numeric)).rstrip() for line in lines]
    groups = ["  " + "  ".join(above)] * any(group for group, _ in table.groups)
    caption = [printable(table.caption)] if table.caption else []
    return "\n".join([printable(table.title), *groups, *body, *caption]) + "\n"


def _markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", printable(text))

    def line(cells: Sequence[Cell]) -> str:
        return "| " + " | ".join(escaped(str(cell)) for cell in cells) + " |"

    rule = "|" + "".join(
        "--:|" if table.is_numeric(i) else ":--|" for i in range(len(table.header))
    )
    caption = ["", escaped(table.caption)] if table.caption else []
    lines = [f"**{escaped(table.title)}**", "", line(table.header), rule, *map(line, table.rows)]
    return "\n".join(lines + caption) + "\n"


def _csv(table: Table) -> str:
    """An estimate takes two columns. A leading quote stops spreadsheets from evaluating text."""
    columns = range(len(table.header))
    doubled = [any(isinstance(row[i], Estimate) for row in table.rows) for i in columns]

    def fields(cell: Cell, double: bool) -> list[str]:
        if isinstance(cell, Estimate):
            return [str(number) for number in cell.rounded()]
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
        return ["'" * is_formula + printable(str(cell))] + [""] * double

    header = [
        field
        for name, double in zip(table.header, doubled, strict=True)
        for title in [name, f"{name} uncertainty"][: 1 + double]
        for field in fields(title, False)
    ]
    output = io.StringIO()
    rows = ([field for i in columns for field in fields(row[i], doubled[i])] for row in table.rows)
    csv.writer(output, lineterminator="\n").writerows([header, *rows])
    return output.getvalue()


def _html(table: Table) -> str:
    sides = ["right" if table.is_numeric(i) else "left" for i in range(len(table.header))]

    def line(tag: str, cells: Sequence[Cell]) -> str:
        def element(cell: Cell, side: str) -> str:
            return f'<{tag} style="text-align:{side}">{html.escape(str(cell))}</{tag}>'

        return f"<tr>{''.join(map(element, cells, sides))}</tr>"

    body = "\n".join(line("td", row) for row in table.rows)
    caption = f"<p><small>{html.escape(table.caption)}</small></p>\n" if table.caption else ""
    return (
        f"<table>\n<caption>{html.escape(table.title)}</caption>\n"
        f"<thead>{line('th', table.header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>\n{caption}"
    )


_RENDERERS: Mapping[Format, Callable[[Table], str]] = {
    "text": _text,
    "markdown": _markdown,
    "csv": _csv,
    "html": _html,
}
