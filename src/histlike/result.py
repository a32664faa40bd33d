"""What every result can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """An answer. It prints as a table, at a terminal and in a notebook."""

    warnings: tuple[str, ...]

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """Return what `to_json` holds besides the warnings."""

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


def strict_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return strict_json(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value
