"""Frozen dataclasses that kernels receive as one pointer.

Passing a model's arrays one by one would take longer than a small fit. A `Struct` instead keeps a
table of the addresses and shapes of its arrays, from which a kernel reads only the fields that it
uses. Python keeps the arrays alive. A tuple of structs is an array of their addresses.
"""

import struct
from array import array
from dataclasses import FrozenInstanceError, dataclass
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, dataclass_transform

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


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """A subclass declares arrays, numbers, other structs and tuples of structs as its fields."""

    _fields: ClassVar[list[tuple[str, Any]]]  # with the dtype of each that is an array
    _address: ClassVar[int]  # of the table; each instance has its own

    def __init_subclass__(cls) -> None:
        # Generating the methods for each class would add 15 ms to every start.
        dataclass(cls, init=False, repr=False, eq=False)
        cls._fields = [
            (name, ARRAYS[kind][0] if kind in ARRAYS else kind)
            for name, kind in cls.__annotations__.items()
        ]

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
        own, words, tuples, offsets, size = vars(self), list[int](), [], {}, 0
        for name, shape in shapes.items():
            offsets[name], size = size, size + prod(shape)
        memory = np.zeros(size) if shapes else None
        base = 0 if memory is None else memory.ctypes.data
        for name, kind in self._fields:
            if name in shapes:
                words += (base + 8 * offsets[name], *shapes[name])
            elif type(value := own[name]) is np.ndarray:
                if value.dtype is not kind or not value.flags.c_contiguous:
                    own[name] = value = np.ascontiguousarray(value, kind)
                words += (value.ctypes.data, *value.shape)
            elif type(value) is tuple:
                tuples.append(array("q", [each._address for each in value]))
                words += tuples[-1].buffer_info()
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(value._address if isinstance(value, Struct) else int(value))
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
        return type(self), tuple(getattr(self, name) for name, _ in self._fields)
