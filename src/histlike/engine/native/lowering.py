"""Structs, arrays and pointers for numba: the type of each operation, and its LLVM instructions.

An array here is just an address and a shape. numba's own has strides and a count of references,
which make several times as many instructions for LLVM to remove again.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, get_args, get_origin

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from histlike.engine.native import pointers
from histlike.engine.structs import ARRAYS, Struct, Words

WORD = ir.IntType(64)
_NUMBERS = {None: types.void, bool: types.boolean, int: types.int64, float: types.float64}


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, cls: type[Struct]) -> None:
        super().__init__(f"{cls.__module__}.{cls.__name__}")
        self.fields, position = {}, 0
        for name, annotation in cls.__annotations__.items():
            kind = numba_type(annotation)
            self.fields[name], position = (kind, position), position + n_words(kind)


class ArrayType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"{dtype}[{ndim}]")


@cache
def numba_type(annotation: Any) -> Any:
    """Return the numba type of a field or of a kernel's argument."""
    if annotation in _NUMBERS:
        return _NUMBERS[annotation]
    if annotation in ARRAYS:
        dtype, ndim = ARRAYS[annotation]
        return ArrayType(numba.from_dtype(dtype), ndim)
    if get_origin(annotation) is tuple and get_args(annotation)[-1] is ...:
        return ArrayType(numba_type(get_args(annotation)[0]), 1)
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return StructType(annotation)
    raise TypeError(f"A kernel cannot take or return {annotation!r}.")


def n_words(kind: Any) -> int:
    return 1 + int(getattr(kind, "ndim", 0))


def llvm_type(kind: Any) -> Any:
    if isinstance(kind, ArrayType):
        return ir.LiteralStructType([WORD.as_pointer(), *[WORD] * kind.ndim])
    if isinstance(kind, StructType):
        return WORD.as_pointer()
    if kind == types.void:
        return cgutils.voidptr_t  # numba's C functions return a null pointer for None.
    return {types.float64: ir.DoubleType(), types.int64: WORD, types.boolean: ir.IntType(1)}[kind]


@extending.register_model(StructType)
@extending.register_model(ArrayType)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, llvm_type(kind))


def teach(
    name: Any, returns: Callable[..., Any], generate: Callable[..., Any], *cases: Any
) -> None:
    """Let kernels call `name`.

    `returns` maps the types of the arguments to that of the result, to a whole signature, or to
    None if they do not suit. `generate` emits the instructions, for any types or for these `cases`.
    """

    def typer(*arguments: Any) -> Any:
        return returns(*arguments)

    typer.__signature__ = inspect.signature(name)  # type: ignore[attr-defined]
    extending.type_callable(name)(lambda _: typer)
    for case in cases or [[types.VarArg(types.Any)]]:
        extending.lower_builtin(name, *case)(generate)


def read_table(builder: Any, table: Any, position: int, kind: Any, constant: bool = False) -> Any:
    """Read a value from a table of words. LLVM may move that out of any loop if it is constant."""
    words = [builder.load(builder.gep(table, [WORD(position + k)])) for k in range(n_words(kind))]
    for word in words if constant else ():
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(kind, ArrayType):
        return _array(builder, builder.inttoptr(words[0], WORD.as_pointer()), *words[1:])
    if isinstance(kind, StructType):
        return builder.inttoptr(words[0], WORD.as_pointer())
    return (builder.bitcast if kind == types.float64 else builder.trunc)(words[0], llvm_type(kind))


@extending.infer_getattr
class _FieldTyping(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.fields[name][0] if name in kind.fields else None


@extending.lower_getattr_generic(StructType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, owner: StructType, table: Any, name: str) -> Any:
    kind, position = owner.fields[name]
    return read_table(builder, table, position, kind, constant=True)


@extending.infer_getattr
class _ShapeTyping(AttributeTemplate):  # type: ignore[misc]
    key = ArrayType

    def resolve_shape(self, kind: ArrayType) -> Any:
        return types.UniTuple(types.int64, kind.ndim)


@extending.lower_getattr(ArrayType, "shape")  # type: ignore[untyped-decorator]
def _shape(context: Any, builder: Any, kind: ArrayType, array: Any) -> Any:
    lengths = [builder.extract_value(array, 1 + axis) for axis in range(kind.ndim)]
    return cgutils.pack_array(builder, lengths)


def first_entry(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Return the pointer to the data of an array of ours, or of a constant one of NumPy's."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, array).data
    entry = context.get_data_type(kind.dtype)
    return builder.bitcast(builder.extract_value(array, 0), entry.as_pointer())


def _array(builder: Any, data: Any, *shape: Any) -> Any:
    return cgutils.pack_struct(builder, [builder.bitcast(data, WORD.as_pointer()), *shape])


def _item_type(array: Any, index: Any) -> Any:
    if not isinstance(array, ArrayType):
        return None
    if isinstance(index, types.SliceType):
        return None if index.has_step else array
    indices = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if len(indices) > array.ndim or not all(isinstance(each, types.Integer) for each in indices):
        return None
    return array.dtype if len(indices) == array.ndim else ArrayType(array.dtype, 1)


def _from_start(context: Any, builder: Any, kind: Any, index: Any, length: Any) -> Any:
    """Return an index as a word. A negative one counts from the end, as in Python."""
    index = context.cast(builder, index, kind, types.int64)
    if not kind.signed:
        return index
    return builder.select(
        builder.icmp_signed("<", index, WORD(0)), builder.add(index, length), index
    )


def _locate(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> list[Any]:
    """Return the pointer to what an index selects, and then the shape of that."""
    kind, index_kind = kinds[:2]
    rows, *rest = (builder.extract_value(array, 1 + axis) for axis in range(kind.ndim))
    shape, column = rest, None
    if isinstance(index_kind, types.SliceType):
        ends: list[Any] = []
        for end in range(2):
            at = _from_start(context, builder, types.int64, builder.extract_value(index, end), rows)
            least = ends[0] if ends else WORD(0)
            at = builder.select(builder.icmp_signed("<", at, least), least, at)
            ends.append(builder.select(builder.icmp_signed(">", at, rows), rows, at))
        row, shape = ends[0], [builder.sub(ends[1], ends[0]), *rest]
    elif isinstance(index_kind, types.BaseTuple):
        row, column = (
            _from_start(context, builder, index_kind[axis], builder.extract_value(index, axis), n)
            for axis, n in enumerate((rows, *rest))
        )
        shape = []
    else:
        row = _from_start(context, builder, index_kind, index, rows)
    offset = builder.mul(row, rest[0]) if rest else row
    offset = offset if column is None else builder.add(offset, column)
    return [builder.gep(first_entry(context, builder, kind, array), [offset], True), *shape]


def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, *shape = _locate(context, builder, signature.args, *arguments)
    if shape:
        return _array(builder, pointer, *shape)
    if isinstance(signature.return_type, StructType):  # from a tuple, which never changes
        table = builder.bitcast(pointer, WORD.as_pointer())
        return read_table(builder, table, 0, signature.return_type, constant=True)
    value = _of_dtype(builder, builder.load(pointer), signature.return_type)
    return builder.trunc(value, ir.IntType(1)) if signature.return_type == types.boolean else value


def _of_dtype(builder: Any, access: Any, dtype: Any) -> Any:
    """Tell LLVM that, as in C, arrays of two dtypes never overlap."""
    node = builder.module.add_metadata
    kind = node([str(dtype), node(["dtypes"]), WORD(0)])
    access.set_metadata("tbaa", node([kind, kind, WORD(0)]))
    return access


def _set_item_type(array: Any, index: Any, value: Any) -> Any:
    kinds = _item_type(array, index), value
    return types.void if all(isinstance(k, types.Number | types.Boolean) for k in kinds) else None


def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    (pointer,), dtype = (
        _locate(context, builder, signature.args, *arguments[:2]),
        signature.args[0].dtype,
    )
    value = context.cast(builder, arguments[2], signature.args[2], dtype)
    value = builder.zext(value, ir.IntType(8)) if dtype == types.boolean else value
    _of_dtype(builder, builder.store(value, pointer), dtype)


teach(operator.getitem, _item_type, _get_item, (ArrayType, types.Any))
teach(operator.setitem, _set_item_type, _set_item, (ArrayType, types.Any, types.Any))
teach(
    len,
    lambda array: types.int64 if isinstance(array, ArrayType) else None,
    lambda context, builder, signature, arguments: builder.extract_value(arguments[0], 1),
    (ArrayType,),
)


def call(builder: Any, function: Any, returns: Any, arguments: Sequence[Any]) -> Any:
    """Call a function, which is given by its symbol or by its address."""
    kind = ir.FunctionType(llvm_type(returns), [each.type for each in arguments])
    if isinstance(function, str):
        function = cgutils.get_or_insert_function(builder.module, kind, function)
    else:
        function = builder.inttoptr(function, kind.as_pointer())
    result = builder.call(function, arguments)
    return None if returns == types.void else result


def _stack_words(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    words = cgutils.alloca_once(builder, WORD, pointers.N_STACK_WORDS)
    return _array(builder, words, WORD(pointers.N_STACK_WORDS))


teach(pointers.stack_words, lambda: numba_type(Words), _stack_words)
