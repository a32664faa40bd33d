"""Tables as LaTeX that needs no package, fits the page, and runs no command of a user's text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from histlike.present.markup import ACCENTS, SYMBOLS, has_single_scripts
from histlike.present.table import Cell, Estimate, Number, Table, printable
from histlike.workspace.presentation import MathLabel

_ESCAPES = (
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"`": "{`}", '"': "''", "‘": "{`}", "’": "'", "“": "``", "”": "''", "–": "--", "—": "---"}
    | {"−": "$-$", "°": r"$^\circ$", "…": r"\dots{}", "⋅": r"$\cdot$", "∆": r"$\Delta$"}
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
    | {character: f"$\\{name}$" for name, character in SYMBOLS.items()}
    | {"ε": r"$\varepsilon$", "ϵ": r"$\epsilon$"}
)
# For each combining mark, its command in text and in a formula.
_MARKS = {
    **{"\u0300": ("`", "grave"), "\u0301": ("'", "acute"), "\u0302": ("^", "hat")},
    **{"\u0303": ("~", "tilde"), "\u0304": ("=", "bar"), "\u0305": ("=", "bar")},
    **{"\u0306": ("u", "breve"), "\u0307": (".", "dot"), "\u0308": ('"', "ddot")},
    **{"\u030a": ("r", "mathring"), "\u030c": ("v", "check"), "\u0327": ("c", "")},
}
_WITH_ARGUMENT = {*ACCENTS, "overline", "widetilde", "mathrm", "mathit", "mathbf", "mathcal"}
_COMMANDS = {*SYMBOLS, "to", "le", "ge", "ne", "ast", "dagger", "ln", "log", "exp", "sin", "cos"}
_COMMANDS |= {"tan", "min", "max", "rm", " ", ",", ";", "!", "%", "_"}
_SCRIPTS = {"<super>": "^", "<sub>": "_"}

_MAX_ROWS = 38  # on a page, below a caption
_MAX_WIDTH = 75  # in characters of \small, in the narrow text of the class `article`
_WRAPPED_FROM = 36  # characters, beyond which a column of text is a paragraph
_MAX_FLOATS = 10  # LaTeX fails if too many wait for a page.


def latex(tables: Sequence[Table]) -> str:
    """Return a float for each table, or several if it is too long or too wide for a page."""
    floats = [each for table in tables for each in _floats(table)]
    return "\n".join(
        "\\clearpage\n" * (number > 0 and number % _MAX_FLOATS == 0) + each
        for number, each in enumerate(floats)
    )


def _floats(table: Table) -> Iterator[str]:
    caption = f"{table.title}. {table.caption}".strip()
    lengths = [min(length, _WRAPPED_FROM) for length in table.lengths()]
    for part in table.split(lengths, _MAX_WIDTH):
        for start in range(0, len(part.rows) or 1, _MAX_ROWS):
            yield _float(part, part.rows[start : start + _MAX_ROWS], caption)
            caption = f"{table.title}, continued."


def _float(table: Table, rows: Sequence[Sequence[Cell]], caption: str) -> str:
    wrapped = [n > _WRAPPED_FROM and not table.is_numeric(i) for i, n in enumerate(table.lengths())]

    def line(cells: Sequence[Cell]) -> str:
        texts = (_ragged(c) if own else _cell(c) for c, own in zip(cells, wrapped, strict=True))
        return "    " + " & ".join(texts) + r" \\"

    alignment = "".join(
        "r" if table.is_numeric(i) else r"p{0.45\linewidth}" if own else "l"
        for i, own in enumerate(wrapped)
    )
    spans = (rf"\multicolumn{{{len(own)}}}{{c}}{{{_cell(group)}}}" for group, own in table.groups)
    lines = [
        r"\begin{table}[!htbp]",
        r"  \centering\small\setlength\tabcolsep{4pt}",
        # These stand in for the rules of booktabs, if that is not loaded.
        "  " + "".join(rf"\providecommand\{n}rule{{\hline}}" for n in ("top", "mid", "bottom")),
        rf"  \caption{{{escaped(caption)}}}\smallskip",
        rf"  \begin{{tabular}}{{{alignment}}}",
        r"    \toprule",
        *["    " + " & ".join(spans) + r" \\"] * any(group for group, _ in table.groups),
        line(table.own_titles),
        r"    \midrule",
        *map(line, rows),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _ragged(cell: Cell) -> str:
    """Return a paragraph with a ragged right edge, in which a long name may break."""
    return r"\rightskip0pt plus1fil\relax " + re.sub(
        r"(\\_|[/=])", r"\1\\allowbreak{}", _cell(cell)
    )


def _cell(cell: Cell) -> str:
    def number(value: Number) -> str:
        text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", str(value))
        return text.replace("inf", r"\infty")

    if isinstance(cell, str):
        if pieces := formula_pieces(cell):
            return "".join(f"${p}$" if odd % 2 else escaped(p) for odd, p in enumerate(pieces))
        return escaped(cell)
    numbers = cell.rounded() if isinstance(cell, Estimate) else [cell]
    return "$" + r" \pm ".join(map(number, numbers)) + "$" if str(cell) else ""


def formula_pieces(label: str) -> list[str] | None:
    """Return a label's text and formulas in turn, or None unless it has formulas that LaTeX knows.

    Only listed commands pass, so a side file cannot make LaTeX read or write a file.
    """
    if not isinstance(label, MathLabel) or len(pieces := label.math.split("$")) % 2 == 0:
        return None
    return pieces if all(map(_is_known, pieces[1::2])) else None


def _is_known(formula: str) -> bool:
    def known(command: re.Match[str]) -> str:
        name, braced = command[1], command[2]
        return "x" + braced if name in _COMMANDS or (braced and name in _WITH_ARGUMENT) else "\\"

    rest = re.sub(r"\\([A-Za-z]+|.)(\{?)", known, formula)
    is_plain = re.fullmatch(r"[A-Za-z0-9 +\-=()\[\],./*<>|:;!_^{}]+", rest)
    return bool(is_plain) and has_single_scripts(f"${formula}$")


def escaped(text: str) -> str:
    r"""Return text as ASCII that LaTeX prints as the same text.

    >>> print(escaped("Δφ(ℓ) ≥ 5%, fb⁻¹, né"))
    $\Delta$$\phi$($\ell$) $\geq$ 5\%, fb$^{-}$$^{1}$, n\'{e}
    """
    pieces: list[str] = []
    spaced = re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)
    for character in unicodedata.normalize("NFD", printable(spaced)):
        if character in _MARKS and pieces:
            (in_text, in_formula), base = _MARKS[character], pieces.pop()
            is_formula = base.startswith("$") and base.endswith("$")
            marked = f"$\\{in_formula or 'dot'}{{{base[1:-1]}}}$"
            pieces.append(marked if is_formula else f"\\{in_text}{{{base}}}")
        else:
            is_ligature = character == "-" and pieces[-1:] in (["-"], ["{}-"])
            pieces.append("{}" * is_ligature + _character(character))
    return "".join(pieces)


def _character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    plain = unicodedata.normalize("NFKD", character)
    if plain == character:  # LaTeX's own fonts lack it.
        return f"{{[}}U+{ord(character):04X}]"
    text = "".join(map(_character, plain))
    if script := _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0]):
        body = text.strip("$") if text.startswith("$") or text.isdigit() else rf"\mathrm{{{text}}}"
        return f"${script}{{{body}}}$"
    return text
