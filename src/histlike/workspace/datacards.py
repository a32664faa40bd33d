"""Datacards as a source of a workspace: how to name them, and how to tell one from JSON."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from histlike._util.errors import HistlikeError, WorkspaceError
from histlike._util.files import FilePath, decompressed, expanded, is_file, origin_of, read_bytes
from histlike._util.values import one_or_many

_KEYWORD = re.compile(r"(?:^|[\r\n])[ \t]*(?:[ijk]max|bin|observation|process|rate|shapes)[ \t]")
_HEAD_BYTES = 2**18
_LABEL = re.compile(r"([^\s=/\\]+)=(.+)")
CARD_NAME = re.compile(r"(?i)\.(txt|dc|dat|card|datacard)(\.gz)?$")


class CardKeywords(TypedDict, total=False):
    """The options for reading datacards that `load` and `load_release` share."""

    keywords: Mapping[str, str | int] | None
    signal_maps: Iterable[str]


@dataclass(frozen=True, slots=True)
class Datacards:
    """Cards with the options for reading them. It is accepted wherever a workspace's file is."""

    paths: tuple[FilePath, ...]  # each of which may be written as LABEL=PATH
    mass: float | None = None
    keywords: Mapping[str, str] = field(default_factory=dict)
    signal_maps: tuple[str, ...] = ()
    beside_first: bool = False  # whether the card's folder is searched before the working one


def card_options(
    mass: float | None, keywords: Mapping[str, str | int] | None, signal_maps: Iterable[str]
) -> Datacards:
    """Return the options of `load` as `Datacards` that have no paths yet."""
    words = {word: str(value) for word, value in (keywords or {}).items()}
    return Datacards((), mass, words, tuple(one_or_many(signal_maps)))


def as_cards(
    source: Any,
    mass: float | None = None,
    keywords: Mapping[str, str | int] | None = None,
    signal_maps: Iterable[str] = (),
) -> Any:
    """Return `Datacards` if the source or the options can only mean cards, and else the source."""
    options = card_options(mass, keywords, signal_maps)
    is_list = isinstance(source, list | tuple) and len(source) > 0 and all(map(_is_path, source))
    has_options = options != Datacards(())
    if is_list or (_is_path(source) and (has_options or split_label(source)[0])):
        return replace(options, paths=tuple(source) if is_list else (source,))
    if has_options:
        raise HistlikeError(
            "Only the files of datacards take a mass, keywords or signal maps. Leave them out."
        )
    return source


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def split_label(source: FilePath) -> tuple[str | None, FilePath]:
    """Return the label and the path in LABEL=PATH. The name of a file that exists has no label.

    >>> split_label("ee=cards/ee.txt"), split_label("m=125/card.txt")[0], split_label("a/m=1.txt")
    (('ee', 'cards/ee.txt'), 'm', (None, 'a/m=1.txt'))
    """
    found = _LABEL.fullmatch(source) if isinstance(source, str) and not is_file(source) else None
    return (found[1], found[2]) if found else (None, source)


def content_of(source: FilePath) -> bytes:
    """Return what the file of a card holds, gzipped or not. Its path may have a label."""
    path = split_label(source)[1]
    return decompressed(read_bytes(path), origin_of(path))


def text_of(content: bytes) -> str:
    """Return the text of a card or a table. Bytes that are not UTF-8 spoil only free text."""
    return content.decode("utf-8-sig", errors="replace")


def checked_text(content: bytes, origin: str) -> str:
    """Return `text_of` a file, unless it is UTF-16, in which every other byte of ASCII is 0."""
    if content.count(0) > len(content) / 4:
        raise WorkspaceError(f"{origin} is not UTF-8 text. Save it as UTF-8.")
    return text_of(content)


def is_card_file(source: FilePath) -> bool:
    """Tell whether a path, which may have a label, names a file that is meant as a datacard."""
    path = split_label(source)[1]
    return is_card(head_of(path), path) if is_file(path) else False


def head_of(path: FilePath) -> bytes:
    """Return the beginning of a file, gzipped or not, or nothing if it cannot be read."""
    with suppress(OSError, EOFError, zlib.error), expanded(path).open("rb") as file:
        return (gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(_HEAD_BYTES)
    return b""


def is_card(content: bytes, path: FilePath = "") -> bool:
    """Tell whether the content of a file is meant as a datacard, and not as JSON."""
    if re.match(rb"\s*\{", content):
        return False
    text = text_of(content)
    is_named = CARD_NAME.search(os.fspath(path)) and not text.lstrip().startswith(("{", "["))
    is_text = "\0" not in text[:_HEAD_BYTES]  # unlike an archive of cards
    return bool(is_named or (is_text and _KEYWORD.search(text)))
