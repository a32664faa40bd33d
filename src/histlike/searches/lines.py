"""The lines of a text table, and their comments."""

import re

from histlike._util.errors import WorkspaceError
from histlike._util.files import FilePath, decompressed, origin_of, read_bytes

# A # starts a comment, except in a spreadsheet's error, and in ROOT's LaTeX, as in #tilde{g}.
_COMMENT = re.compile(r"#(?!N/A\b|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!|[a-z]+\{).*")


def read_text(path: FilePath) -> str:
    """Return the text of a file, which may be gzipped."""
    origin = origin_of(path)
    try:
        return decompressed(read_bytes(path), origin).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise WorkspaceError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None


def is_comment(line: str) -> bool:
    """Tell whether a line has nothing but a comment.

    >>> is_comment(" # 200,3"), is_comment("#REF!,3")
    (True, False)
    """
    return bool(_COMMENT.match(line.lstrip()))


def without_comment(line: str) -> str:
    """Return what precedes a line's comment."""
    return "" if is_comment(line) else _COMMENT.sub("", line)
