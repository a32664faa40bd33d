"""The libraries that only some features need."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from histlike._util.errors import HistlikeError


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into advice on which of histlike's extras to install."""
    try:
        yield
    except ImportError as error:
        raise HistlikeError(
            f"This needs {error.name or 'another library'}. "
            f"Install it with: pip install 'histlike[{extra}]'"
        ) from None


def require(module: str, extra: str) -> Any:
    with from_extra(extra):
        return importlib.import_module(module)
