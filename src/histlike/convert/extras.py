"""The libraries that only conversions need."""

import importlib
from typing import Any

from histlike.errors import HistlikeError


def require(module: str, extra: str) -> Any:
    """Import a module, or say which of histlike's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise HistlikeError(
            f"This needs {error.name}. Install it with: pip install 'histlike[{extra}]'"
        ) from None
