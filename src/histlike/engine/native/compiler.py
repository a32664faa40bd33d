"""From the kernels of one module to an object file.

numba translates each linked function on its own, as the annotations of its callees are all that
it needs of them. So modules compile side by side, and LLVM optimises each function once.
"""

import importlib
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import overload

from histlike.engine.native import lowering
from histlike.engine.native.definitions import DEFINITIONS, LINKED, Definition, symbol_of
from histlike.engine.native.lowering import numba_type, teach
from histlike.engine.native.targets import TRIPLE, target_machine

# There is no fastmath. It gains little here, and lets the last digits of a result depend on how
# LLVM happens to arrange a sum.
_OPTIONS = {"error_model": "numpy"}
_TAUGHT: set[Definition] = set()
# Besides each other and LAPACK, kernels can link to these functions of C.
_LIBM = {*dir(math), "fmod", "fmax", "fmin"} - {"gamma"}
# A C function of numba's begins to report an exception by taking the GIL. Kernels raise none, but
# LLVM cannot always prove that. This replaces the report, which needs numba's library, by a trap.
_TRAP = """
declare void @llvm.trap()
define void @numba_gil_ensure(i32* %state) {
  call void @llvm.trap()
  unreachable
}
"""


def compile_module(module: str, levels: Sequence[str]) -> list[bytes]:
    """Return the machine code of a module, for each level of processor."""
    importlib.import_module(module)  # This waits if another thread is still importing it.
    if "histlike.engine.shapes.lanes" in sys.modules:
        importlib.import_module("histlike.engine.native.vectors")
    for definition in DEFINITIONS:
        if definition not in _TAUGHT:
            _teach(definition)
            _TAUGHT.add(definition)
    functions = list(LINKED[module].values())
    code = binding.parse_assembly(_from_tables(functions))
    with _jit_enabled():
        for function in functions:
            code.link_in(_translate(function))
    code.link_in(binding.parse_assembly(_TRAP))
    for value in _values(code):
        if not (value.is_declaration or value.name.startswith(f"{module}.")):
            value.linkage = "internal"
    return [_machine_code(code.clone(), level, module) for level in levels]


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, which is meant for the user's own functions."""
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled


def _values(code: Any) -> list[Any]:
    return [*code.functions, *code.global_variables]


def _signature(function: Any) -> Any:
    kinds = {name: numba_type(annotation) for name, annotation in function.__annotations__.items()}
    return kinds.pop("return")(*kinds.values())


def _teach(definition: Definition) -> None:
    """Tell numba what a call of a function means."""
    kind, name, function = definition
    if kind in ("copied", "inlined"):
        options = _OPTIONS | {"forceinline": kind == "inlined", "no_cfunc_wrapper": True}
        overload(name, jit_options=options, strict=False)(lambda *_: function)
        return
    symbol, (*wanted, returned) = definition.symbol, function.__annotations__.values()

    def typed(*given: Any) -> Any:
        """Convert the arguments to their annotated types, where those are not `Any`."""
        pairs = zip(wanted, given, strict=True)
        kinds = (found if declared is Any else numba_type(declared) for declared, found in pairs)
        return numba_type(returned)(*kinds)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = symbol
        if kind == "reinterpret":
            return builder.inttoptr(arguments[0], lowering.WORD.as_pointer())
        if kind == "by_address":
            target, *arguments = arguments
        if kind == "lapack":
            pairs = zip(signature.args, arguments, strict=True)
            arguments = [lowering.first_entry(context, builder, *pair) for pair in pairs]
        return lowering.call(builder, target, signature.return_type, arguments)

    teach(name, typed, call)
    if not binding.address_of_symbol(symbol):
        binding.add_symbol(symbol, 1)  # numba links its own copy of the code, which never runs.


def _translate(function: Any) -> Any:
    """Return the LLVM module of a C function that has the symbol of a linked function."""
    compiled = numba.cfunc(_signature(function), **_OPTIONS)(function)
    symbol = symbol_of(function)
    # numba keeps a function apart from its C wrapper, and takes lgamma from its own library.
    text = compiled.inspect_llvm().replace("noinline", "alwaysinline")
    code = binding.parse_assembly(text.replace("@numba_lgamma", "@lgamma"))
    code.get_function(compiled.native_name).name = symbol
    return code


def _from_tables(functions: list[Any]) -> str:
    """Return for each function one that takes a table of the arguments, and returns a double."""
    module = ir.Module()
    module.triple = TRIPLE
    for function in functions:
        signature, symbol, double = _signature(function), symbol_of(function), ir.DoubleType()
        kind = ir.FunctionType(double, [lowering.WORD.as_pointer()])
        outer = ir.Function(module, kind, f"{symbol}.from_table")
        builder, arguments, position = ir.IRBuilder(outer.append_basic_block()), [], 0
        for each in signature.args:
            arguments.append(lowering.read_table(builder, outer.args[0], position, each))
            position += lowering.n_words(each)
        result = lowering.call(builder, symbol, signature.return_type, arguments)
        builder.block.instructions[-1].attributes.add("noinline")
        if signature.return_type == types.int64:
            result = builder.sitofp(result, double)
        elif signature.return_type == types.boolean:
            result = builder.uitofp(result, double)
        builder.ret(double(0) if result is None else result)
    return str(module)


def _machine_code(code: Any, level: str, module: str) -> bytes:
    machine = target_machine(level)
    code.data_layout = str(machine.target_data)
    _optimise(code, machine)
    # LLVM would end the process that loads code with a symbol that it cannot find.
    known = _LIBM | {definition.symbol for definition in _TAUGHT}
    needed = (each.name for each in _values(code) if each.is_declaration)
    if unknown := [name for name in needed if name not in known and not name.startswith("llvm.")]:
        raise TypeError(
            f"A kernel in {module} needs numba's library, which is not loaded: {unknown}."
        )
    return bytes(machine.emit_object(code))


def _optimise(code: Any, machine: Any) -> None:
    if hasattr(binding, "create_pass_builder"):
        options = binding.create_pipeline_tuning_options()
        options.speed_level, options.loop_vectorization, options.slp_vectorization = 2, True, False
        builder = binding.create_pass_builder(machine, options)
        builder.getModulePassManager().run(code, builder)
    else:  # llvmlite 0.43
        builder = binding.create_pass_manager_builder()
        builder.opt_level, builder.inlining_threshold, builder.loop_vectorize = 2, 225, True
        passes = binding.create_module_pass_manager()
        machine.add_analysis_passes(passes)
        builder.populate(passes)
        passes.run(code)
