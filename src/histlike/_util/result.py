"""The base classes of results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from histlike._util.errors import HistlikeError, suggestion
from histlike._util.warnings import coded

_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """An answer. It prints as a table, at a terminal and in a notebook."""

    warnings: tuple[str, ...]  # Each is a `CodedWarning`.

    def __post_init__(self) -> None:
        object.__setattr__(self, "warnings", tuple(map(coded, self.warnings)))

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """Return what `to_json` holds besides the warnings."""

    def _named(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def to_json(self) -> dict[str, Any]:
        """Return what the command prints. A number that is not finite becomes None."""
        document: dict[str, Any] = strict_json({**self._fields(), "warnings": self.warnings})
        return document

    def __repr__(self) -> str:
        from histlike.present.tabulate import text_with_warnings

        return text_with_warnings(self)

    def _repr_html_(self) -> str:
        from histlike.present.tabulate import html_with_warnings

        return html_with_warnings(self)


class Indexed(ABC):
    """Adds `in` and `len` to a result that can be indexed and iterated over."""

    @abstractmethod
    def __getitem__(self, key: Any) -> Any: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def __contains__(self, key: object) -> bool:
        try:
            self[key]
        except (HistlikeError, TypeError):
            return any(key is each for each in self)
        return True

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Entry = TypeVar("_Entry", bound=_Named)


class ByName(Indexed, Generic[_Entry]):
    """A result whose entries are looked up by name. Like a dict, it iterates over the names."""

    @abstractmethod
    def _entries(self) -> Sequence[_Entry]: ...

    def __getitem__(self, name: str) -> _Entry:
        return look_up({entry.name: entry for entry in self._entries()}, name)

    def __iter__(self) -> Iterator[str]:
        return (entry.name for entry in self._entries())


def look_up(entries: Mapping[str, _Value], name: str) -> _Value:
    """Return the entry of a result that has this name, or raise an error that suggests one."""
    if name not in entries:
        raise HistlikeError(f"The result has no entry {name!r}.{suggestion(name, entries)}")
    return entries[name]


def strict_json(value: Any) -> Any:
    """Return a value as dicts, lists and built-in scalars, with None for what is not finite."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        is_strict = value.dtype.kind == "f" and np.isfinite(value).all()
        return value.tolist() if is_strict else strict_json(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {field.name: strict_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value
