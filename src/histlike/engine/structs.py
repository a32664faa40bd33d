"""Frozen dataclasses that kernels receive as one pointer.

numba passes a tuple of arrays member by member, and counts references to each on every call.
That takes longer than a small fit. A `Struct` instead keeps a table of the addresses and shapes
of its arrays, from which a kernel reads only the fields that it uses. Python keeps the arrays
alive, so the kernel counts no references.
"""

import operator
import struct
from array import array
from dataclasses import dataclass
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
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate
from numpy.typing import ArrayLike, NDArray

from histlike._util.arrays import Floats, Mask

Matrix = Annotated[Floats, "two-dimensional"]
# Unsigned indices spare the kernels a test for negative ones at every look-up.
Index = NDArray[np.uint32]

_WORD = ir.IntType(64)
_PLAIN_TYPES = {
    Floats: types.float64[::1],
    Matrix: types.float64[:, ::1],
    Index: types.uint32[::1],
    Mask: types.boolean[::1],
    float: types.float64,
    int: types.int64,
    bool: types.boolean,
}
_DTYPES = {Floats: float, Matrix: float, Index: np.uint32, Mask: bool}


def index(numbers: ArrayLike) -> Index:
    return np.array(numbers, dtype=np.uint32)


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """A subclass declares arrays, numbers, other structs and tuples of structs as its fields."""

    _numba: ClassVar["_StructType"]
    _fields: ClassVar[list[tuple[str, Any]]]  # with the dtype of each that is an array
    _address: ClassVar[int]  # of the table; each instance has its own

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False)
        cls._numba = _StructType(cls)
        cls._numba_type_ = cls._numba  # type: ignore[attr-defined]  # A call then skips `typeof`.
        cls._fields = [
            (name, np.dtype(_DTYPES[kind]) if kind in _DTYPES else kind)
            for name, kind in cls.__annotations__.items()
        ]

    def __post_init__(self) -> None:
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
                tuples.append(array("q", [len(value), *(each._address for each in value)]))
                words.append(tuples[-1].buffer_info()[0])
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(value._address if isinstance(value, Struct) else int(value))
        table = array("q", words)
        own.update(_address=table.buffer_info()[0], _tables=(table, tuples))
        own.update(_buffers=(memory, offsets, shapes))

    if not TYPE_CHECKING:  # A type checker would then accept any attribute.

        def __getattr__(self, name):
            memory, offsets, shapes = vars(self).get("_buffers", (None, (), ()))
            if name not in shapes:
                raise AttributeError(name)
            vars(self)[name] = view = np.ndarray(shapes[name], float, memory, 8 * offsets[name])
            return view

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name, _ in self._fields)


class _StructType(types.Type):  # type: ignore[misc]
    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        super().__init__(cls.__name__)

    def field(self, wanted: str) -> tuple[Any, int]:
        """Return the numba type of a field and its position in the table."""
        position = 0
        for name, annotation in self.cls.__annotations__.items():
            kind = numba_type(annotation)
            if name == wanted:
                return kind, position
            position += 1 + getattr(kind, "ndim", 0)
        return None, position


class _TupleType(types.Type):  # type: ignore[misc]
    """A tuple of structs. Its table holds their number, and then their addresses."""

    def __init__(self, item: _StructType) -> None:
        self.item = item
        super().__init__(f"tuple of {item}")


def numba_type(annotation: Any) -> Any:
    """Return the numba type of a field or of a kernel's argument."""
    if get_origin(annotation) is tuple:
        return _TupleType(numba_type(get_args(annotation)[0]))
    return _PLAIN_TYPES.get(annotation) or annotation._numba


@extending.register_model(_StructType)
@extending.register_model(_TupleType)
class _TableModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


extending.typeof_impl.register(Struct)(lambda value, _: value._numba)


@extending.unbox(_StructType)  # type: ignore[untyped-decorator]
def _unbox(_: Any, value: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(value, "_address")
    table = c.builder.inttoptr(c.pyapi.long_as_longlong(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(table)


@extending.infer_getattr
class _FieldTyping(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        return kind.field(name)[0]


def _load(builder: Any, table: Any, position: Any) -> Any:
    """Read a word of a table. Tables never change, so LLVM may move this out of any loop."""
    word = builder.load(builder.gep(table, [position]))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


@extending.lower_getattr_generic(_StructType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, owner: _StructType, table: Any, name: str) -> Any:
    kind, position = owner.field(name)
    count = 1 + getattr(kind, "ndim", 0)
    word, *shape = (_load(builder, table, _WORD(position + k)) for k in range(count))
    if isinstance(kind, _StructType | _TupleType):
        return builder.inttoptr(word, _WORD.as_pointer())
    if not shape:
        convert = builder.bitcast if kind == types.float64 else builder.trunc
        return convert(word, context.get_value_type(kind))
    item = context.get_data_type(kind.dtype)
    size = _WORD(context.get_abi_sizeof(item))
    strides = [*(builder.mul(size, length) for length in shape[1:]), size]
    result = context.make_array(kind)(context, builder)
    data = builder.inttoptr(word, item.as_pointer())
    context.populate_array(
        result, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return result._getvalue()


@extending.intrinsic  # type: ignore[untyped-decorator]
def _word(_: Any, table: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, *arguments)

    return types.int64(table, types.int64), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def _item(_: Any, table: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(_load(builder, *arguments), _WORD.as_pointer())

    return table.item(table, types.int64), generate


@extending.overload(len)
def _length(items):  # type: ignore[no-untyped-def]
    return (lambda items: _word(items, 0)) if isinstance(items, _TupleType) else None


@extending.overload(operator.getitem)
def _get_item(items, index):  # type: ignore[no-untyped-def]
    return (lambda items, index: _item(items, index + 1)) if isinstance(items, _TupleType) else None
