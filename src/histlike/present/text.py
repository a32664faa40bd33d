"""Users' text in figures: escaped, shortened and measured."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from matplotlib.cbook import is_math_text
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser
from matplotlib.textpath import text_to_path

from histlike._util.errors import HistlikeError
from histlike.present.markup import typeset
from histlike.present.rc import FONT_SIZE, house_style
from histlike.present.table import printable
from histlike.workspace.presentation import MathLabel


def literal(text: str) -> str:
    r"""Escape a user's text, so that matplotlib does not read it as mathtext.

    >>> print(literal("$x_1$ at 5%"))
    \$x_1\$ at 5%
    """
    return printable(re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)).replace("$", r"\$")


def label(text: str, max_length: int = 64) -> str:
    """Escape and shorten a user's label. A `MathLabel` is returned as mathtext instead.

    >>> label("a_rather_long_name_for_$1", max_length=12)
    'a_rat…for_\\\\$1'
    """
    if isinstance(text, MathLabel):
        widest([text.math])  # to report invalid mathtext now, rather than when it is drawn
        return text.math
    if len(text) > max_length:
        text = f"{text[: (max_length - 1) // 2]}…{text[-(max_length // 2) :]}"
    return literal(text)


def labels(texts: Sequence[str], max_length: int = 64) -> list[str]:
    """Return `label` of each text. Texts that would become identical are shortened less."""
    short = [label(text, max_length) for text in texts]
    counts = Counter(short)
    return [
        each if counts[each] == 1 else label(text, 3 * max_length)
        for text, each in zip(texts, short, strict=True)
    ]


def widest(texts: Iterable[str], size: float = FONT_SIZE) -> float:
    """Return the width in inches of the widest of some labels."""
    # Measuring is slow, so only the likely ones are measured. Capitals are wider.
    likely = sorted(
        set(texts), key=lambda text: (len(text) + sum(map(str.isupper, text)) / 3, text)
    )
    return size * max(map(_width, likely[-8:]), default=0) / FONT_SIZE


@lru_cache(1024)
def _width(text: str) -> float:
    try:
        with house_style():
            font = FontProperties(size=FONT_SIZE)
            return (
                text_to_path.get_text_width_height_descent(text, font, is_math_text(text))[0] / 72
            )
    except ValueError as error:
        cause = str(error).strip().splitlines()[-1]
        raise HistlikeError(
            f"Cannot draw the formula {text!r} of the side file: {cause}. "
            "Write it in matplotlib's mathtext, with each backslash doubled in JSON."
        ) from None


def with_math(text: str) -> str:
    """Return the text of an option, which may hold mathtext or ROOT's markup."""
    if not is_math_text(text):
        return label(typeset(text), max_length=200)
    try:
        MathTextParser("path").parse(text)
    except ValueError:
        raise HistlikeError(
            f"Cannot draw the formula in {text!r}. Write it in matplotlib's mathtext."
        ) from None
    return text
