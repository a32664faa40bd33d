"""ROOT's markup in labels, such as `m_{T}` and `#mu`, as formulas for mathtext and LaTeX."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

from histlike.workspace.presentation import MathLabel, Presentation

_GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
# The commands that mathtext and LaTeX both have without packages, and the character of each.
SYMBOLS = {
    **_GREEK,
    **{
        name.capitalize(): letter.upper()
        for name, letter in _GREEK.items()
        if letter in "γδθλξπσυφψω"
    },
    **{"varepsilon": "ϵ", "vartheta": "ϑ", "varphi": "ϕ", "varsigma": "ς", "ell": "ℓ"},
    **{"pm": "±", "mp": "∓", "times": "×", "cdot": "·", "div": "÷", "oplus": "⊕", "otimes": "⊗"},
    **{"leq": "≤", "geq": "≥", "neq": "≠", "approx": "≈", "sim": "∼", "equiv": "≡", "propto": "∝"},
    **{"rightarrow": "→", "leftarrow": "←", "leftrightarrow": "↔", "Rightarrow": "⇒"},
    **{"langle": "⟨", "rangle": "⟩", "infty": "∞", "partial": "∂", "sum": "∑", "int": "∫"},
    **{"perp": "⊥", "parallel": "∥", "circ": "∘", "prime": "′", "hbar": "ℏ", "surd": "√"},
}
ACCENTS = ("bar", "hat", "tilde", "vec", "dot", "sqrt")

_ROOTS_NAMES = {"LT": "langle", "GT": "rangle", "to": "rightarrow", "upoint": "cdot"}
_FACES = {"it": "mathit", "bf": "mathbf"}
_BY_CHARACTER = {character: name for name, character in SYMBOLS.items()}
_NAMES = "|".join(sorted({*SYMBOLS, *_ROOTS_NAMES}, key=len, reverse=True))
# As in ROOT, letters may follow a symbol. Two small ones make it a word, as in "#muons".
_TOKEN = re.compile(
    rf"(?P<open>[_^]\{{|#(?:{'|'.join([*ACCENTS, *_FACES])})\{{)"
    rf"|#(?P<symbol>(?:{_NAMES})(?![a-z]{{2}})|\w*?arrow)|(?P<word>[A-Za-z]+)|.",
    re.DOTALL,
)


class _NoMarkupError(Exception):
    """The text has something that a formula cannot hold, and is shown as written."""


def typeset(label: str) -> str:
    r"""Return a label with ROOT's markup as a `MathLabel`, and any other label as it is.

    >>> print(typeset("m_{T}(#mu) [GeV]").math)
    m$_{\mathrm{T}}$($\mu $) [GeV]
    >>> [type(typeset(text)).__name__ for text in ("t#bar{t}", "#jets", "a_b", "x_{", "$x_{1}$")]
    ['MathLabel', 'str', 'str', 'str', 'str']
    """
    if isinstance(label, MathLabel) or not label.isprintable() or {"$", "\\"} & set(label):
        return label
    tokens = _TOKEN.finditer(label)
    try:
        pieces = [
            f"${_formula(token, tokens, 'mathrm')}$"
            if token["open"] or token["symbol"]
            else token[0]
            for token in tokens
        ]
    except (_NoMarkupError, RecursionError):
        return label
    math = "".join(pieces).replace("$$", "")
    return MathLabel(label, math) if "$" in math and has_single_scripts(math) else label


def _formula(token: re.Match[str], rest: Iterator[re.Match[str]], face: str) -> str:
    """Translate a token, and if it opens a brace all that this holds. Letters are upright."""
    text = token[0]
    if token["open"]:
        name, inside = text.strip("#{"), ""
        for each in rest:
            if each[0] == "}" and inside:
                head = "" if name in _FACES else f"\\{name}" if name in ACCENTS else name
                return f"{head}{{{inside}}}"
            inside += _formula(each, rest, _FACES.get(name, face))
        raise _NoMarkupError
    symbol = _ROOTS_NAMES.get(token["symbol"], token["symbol"]) or _BY_CHARACTER.get(text)
    if symbol in SYMBOLS:
        return f"\\{symbol} "
    if token["word"]:
        return f"\\{face}{{{text}}}"
    if text in "0123456789+-=()[],./*<>|:;! ":
        return text.replace(" ", r"\ ")
    raise _NoMarkupError


def has_single_scripts(math: str) -> bool:
    """Tell whether the braces match, and each symbol has at most one subscript and superscript."""
    taken, is_argument = [""], False  # the scripts of the last symbol, at each depth of braces
    for token in re.findall(r"\\[A-Za-z]+|\\.|\S", math):
        if token in ("_", "^"):
            if is_argument or token in taken[-1]:
                return False
            taken[-1], is_argument = taken[-1] + token, True
            continue
        if token in ("}", "$") and (is_argument or (len(taken) == 1) == (token == "}")):
            return False
        if token == "}":
            taken.pop()
        elif not is_argument:
            taken[-1] = ""
        taken += [""] * (token == "{")
        is_argument = False
    return len(taken) == 1


def with_formulas(presentation: Presentation) -> Presentation:
    """Return the presentation with ROOT's markup typeset in every label."""

    def converted(value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{f.name: converted(getattr(value, f.name)) for f in fields(value)}
            )
        if isinstance(value, dict):
            return {key: converted(item) for key, item in value.items()}
        return typeset(value) if isinstance(value, str) else value

    result: Presentation = converted(presentation)
    return result
