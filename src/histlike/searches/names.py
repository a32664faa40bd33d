"""What the name of a loose patch file says about its signal."""

import re
from pathlib import PurePath

from histlike._util.files import stem

_BETWEEN_WORDS = re.compile(r"[_\s]|(?<=[^\W_])-|(?<!\d)\.|\.(?!\d)")
_NUMBER = re.compile(r"(?P<prefix>[A-Za-z]*)(?P<number>-?\d{1,15}([.p]\d{1,15})?)([MGT]eV)?")


def signal_name(path: PurePath) -> str:
    """Return a file's name without the word "patch" and the suffix.

    >>> signal_name(PurePath("RegionA/patch.sbottom_1300_205_60.json"))
    'sbottom_1300_205_60'
    """
    return re.sub(r"(?i)^patch[._-]|[._-]patch$", "", stem(path)) or stem(path)


def values_in(name: str) -> tuple[float, ...]:
    """Return the numbers that stand as words in a name, or failing any, those led by letters.

    >>> values_in("C1N2_Wh_152p5_22.5"), values_in("stop-m800-n100GeV")
    ((152.5, 22.5), (800, 100))
    """
    words = [match for word in _BETWEEN_WORDS.split(name) if (match := _NUMBER.fullmatch(word))]
    bare = [word for word in words if not word["prefix"]]
    return tuple(_number(word) for word in bare or words)


def as_number(value: float | str) -> float | str:
    """Return the number that a patchset has spelt as a string, and any other value as it is.

    >>> as_number("300p5"), as_number("wino"), as_number("v2")
    (300.5, 'wino', 'v2')
    """
    word = _NUMBER.fullmatch(value) if isinstance(value, str) else None
    return _number(word) if word and word["number"] == value else value


def _number(word: re.Match[str]) -> float:
    number = float(word["number"].replace("p", "."))
    return int(number) if number.is_integer() else number


def without_numbers(text: str) -> str:
    return re.sub(r"\d+([.p]\d+)?(e[-+]?\d+)?", "#", text)
