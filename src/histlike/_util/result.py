"""What every result can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from histlike._util.errors import HistlikeError, suggestion


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """An answer. It prints as a table, at a terminal and in a notebook."""

    warnings: tuple[str, ...]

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


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Entry = TypeVar("_Entry", bound=_Named)


def named(entries: Sequence[_Entry], name: str) -> _Entry:
    """Return the entry of a result that has this name."""
    by_name = {entry.name: entry for entry in entries}
    if name not in by_name:
        raise HistlikeError(f"The result has no entry {name!r}.{suggestion(name, by_name)}")
    return by_name[name]


def strict_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return strict_json(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {field.name: strict_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value
