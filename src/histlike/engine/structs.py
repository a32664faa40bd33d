"""Frozen dataclasses that kernels receive as one pointer.

Passing a model's arrays one by one would take longer than a small fit. A `Struct` instead keeps a
table of the addresses and shapes of its arrays, from which a kernel reads only the fields that it
uses. Python keeps the arrays alive. A tuple of structs is an array of their addresses.
"""

import struct
from array import array
from dataclasses import FrozenInstanceError, dataclass
from math import prod
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Self,
    dataclass_transform,
    get_args,
    get_origin,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray

from histlike._util.arrays import Floats, Mask

Matrix = Annotated[Floats, "two-dimensional"]
# Unsigned indices spare the kernels a test for negative ones at every look-up.
Index = NDArray[np.uint32]
Words = NDArray[np.int64]

# The dtype and the number of dimensions of each array that a kernel can take.
ARRAYS: dict[Any, tuple[np.dtype[Any], int]] = {
    Floats: (np.dtype(float), 1),
    Matrix: (np.dtype(float), 2),
    Index: (np.dtype(np.uint32), 1),
    Mask: (np.dtype(bool), 1),
    Words: (np.dtype(np.int64), 1),
}


def index(numbers: ArrayLike) -> Index:
    return np.array(numbers, dtype=np.uint32)


def _layout(annotation: Any) -> tuple[Any, int]:
    if get_origin(annotation) is tuple:
        return get_args(annotation)[0], 1
    return ARRAYS.get(annotation, (annotation, 0))


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """A subclass declares arrays, numbers, other structs and tuples of structs as its fields."""

    # The name, type and dimensions of each. For an array or a tuple, the type is that of its items.
    _fields: ClassVar[list[tuple[str, Any, int]]]
    _address: ClassVar[int]  # of the table; each instance has its own

    def __init_subclass__(cls) -> None:
        # Generating the methods for each class would add 15 ms to every start.
        dataclass(cls, init=False, repr=False, eq=False)
        cls._fields = [(name, *_layout(kind)) for name, kind in cls.__annotations__.items()]

    def __init__(self, *values: Any, **named: Any) -> None:
        names = self.__match_args__  # type: ignore[attr-defined]
        vars(self).update(zip(names, values, strict=False), **named)
        if len(values) + len(named) != len(names):
            raise TypeError(f"{type(self).__name__} takes {', '.join(names)}.")
        self._tabulate({})

    @classmethod
    def with_buffers(cls, shapes: dict[str, tuple[int, ...]], **others: Any) -> Self:
        """Return a struct with arrays of zeros in these shapes, and with these other fields.

        One allocation holds the arrays, and Python's view of each is made when it is first used.
        """
        self = cls.__new__(cls)
        vars(self).update(others)
        self._tabulate(shapes)
        return self

    def _tabulate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Write the table. Kernels read it by the annotations, so the values must match those."""
        own, words, tuples, offsets, size = vars(self), list[int](), [], {}, 0
        for name, shape in shapes.items():
            offsets[name], size = size, size + prod(shape)
        memory = np.zeros(size) if shapes else None
        base = 0 if memory is None else memory.ctypes.data
        for name, kind, ndim in self._fields:
            if name in shapes:
                words += (base + 8 * offsets[name], *shapes[name])
                fits = len(shapes[name]) == ndim
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", own[name]))
                fits = True
            elif kind is int or kind is bool:
                words.append(int(own[name]))
                fits = True
            elif not ndim:
                words.append(own[name]._address)
                fits = isinstance(own[name], kind)
            elif isinstance(kind, type):
                own[name] = items = tuple(own[name])
                tuples.append(array("q", [each._address for each in items]))
                words += tuples[-1].buffer_info()
                fits = all(isinstance(each, kind) for each in items)
            else:
                own[name] = value = np.ascontiguousarray(own[name], kind)
                words += (value.ctypes.data, *value.shape)
                fits = value.ndim == ndim
            if not fits:
                raise TypeError(f"{type(self).__name__}.{name} does not have its annotated type.")
        table = array("q", words)
        own.update(_address=table.buffer_info()[0], _tables=(table, tuples))
        own.update(_buffers=(memory, offsets, shapes))

    if not TYPE_CHECKING:  # A type checker would then accept any attribute.

        def __setattr__(self, name, value):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")

        def __getattr__(self, name):
            memory, offsets, shapes = vars(self).get("_buffers", (None, (), ()))
            if name not in shapes:
                raise AttributeError(name)
            vars(self)[name] = view = np.ndarray(shapes[name], float, memory, 8 * offsets[name])
            return view

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name, *_ in self._fields)
