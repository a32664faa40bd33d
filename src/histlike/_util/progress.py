"""A progress bar for work that turns out to be long."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_PATIENCE_SECONDS = 0.5


def track(items: Iterable[_Item], total: int, description: str) -> Iterator[_Item]:
    """Yield the items. If they are slow to come and standard error is a terminal, show a bar."""
    remaining, deadline = iter(items), time.monotonic() + _PATIENCE_SECONDS
    for done, item in enumerate(remaining, start=1):
        yield item
        if done < total and time.monotonic() > deadline and sys.stderr and sys.stderr.isatty():
            yield from _with_bar(remaining, done, total, description)


def _with_bar(items: Iterator[_Item], done: int, total: int, description: str) -> Iterator[_Item]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        yield from progress.track(items, total=total, completed=done, description=description)
