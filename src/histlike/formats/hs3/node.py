"""A value in an HS3 document together with its JSON path, for error messages."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from histlike._util.errors import WorkspaceError
from histlike._util.values import Json, JsonPath, describe, is_finite, pointer

MAX_BINS = 10**6


class Node(NamedTuple):
    value: Json
    origin: str
    place: JsonPath | None = ()  # None where the document was made from another, such as XML

    def error(self, message: str) -> WorkspaceError:
        where = f"{pointer(self.place)}: " if self.place else ""
        return WorkspaceError(f"Cannot use {self.origin}. {where}{message}")

    def has(self, key: str) -> bool:
        return self._typed(dict, "an object").get(key) is not None

    def get(self, key: str, default: Json = None) -> "Node":
        """Return a member, which is required unless there is a default."""
        if (value := self._typed(dict, "an object").get(key)) is None and default is None:
            raise self.error(f"{key!r} is missing. Add it, or export the file again.")
        return self._child(key, default if value is None else value)

    def each(self, key: str) -> Iterator["Node"]:
        """Yield the items of a list that may be absent."""
        items = self.get(key, [])
        return (items._child(*each) for each in enumerate(items._typed(list, "a list")))

    def members(self) -> Iterator[tuple[str, "Node"]]:
        return ((k, self._child(k, v)) for k, v in self._typed(dict, "an object").items())

    def by_name(self, key: str) -> dict[str, "Node"]:
        found: dict[str, Node] = {}
        for item in self.each(key):
            if found.setdefault(item.name, item) is not item:
                raise item.error(f"The name {item.name!r} is used twice. Keep one.")
        return found

    @property
    def name(self) -> str:
        return self.get("name").text

    @property
    def kind(self) -> str:
        return self.get("type").text

    @property
    def text(self) -> str:
        return str(self._typed(str, "a string"))

    @property
    def number(self) -> float:
        if not is_finite(self.value):
            raise self.error(f"Expected a finite number, but found {describe(self.value)}.")
        return float(self.value)

    def numbers(self, size: int | None = None) -> list[float]:
        values: list[float] = self._typed(list, "a list of numbers")
        if not all(map(is_finite, values)):
            return [self._child(*each).number for each in enumerate(values)]
        if size is not None and len(values) != size:
            raise self.error(f"There are {len(values)} values for {size} bins. Give one a bin.")
        return values

    def column(self, names: list[str], name: str) -> list[float]:
        """Return the values of one variable in a list of entries, each of which has them all."""
        entries, index = self._typed(list, "a list"), names.index(name)
        if set(map(type, entries)) - {list} or set(map(len, entries)) - {len(names)}:
            return [self._child(*each).numbers(len(names))[index] for each in enumerate(entries)]
        return [entry[index] for entry in entries]

    def edges(self, n_bins: float) -> list[float]:
        """Return the edges of an axis, which has `n_bins` equal bins if it lists none."""
        edges = self.get("edges", []).numbers()
        if not edges and 1 <= n_bins <= MAX_BINS:
            ends = self.get("min").number, self.get("max").number
            edges = np.linspace(*ends, int(n_bins) + 1).tolist()
        if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
            raise self.error("An axis needs 'edges' that rise, or 'min', 'max' and 'nbins'.")
        return edges

    def _child(self, key: str | int, value: Json) -> "Node":
        return Node(value, self.origin, None if self.place is None else (*self.place, key))

    def _typed(self, kind: type, words: str) -> Any:
        if type(self.value) is not kind:
            raise self.error(f"Expected {words}, but found {describe(self.value)}.")
        return self.value
