"""The processors for which code is compiled.

These are a few levels and not each model, so that the mixed nodes of a cluster can share a cache.
"""

import sys
from functools import cache
from typing import Any

from llvmlite import binding

from histlike._util.errors import HistlikeError

# What each level of the x86-64 psABI adds to the one before, in LLVM's words.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v3": "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2"
    " avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
TRIPLE: str = binding.get_process_triple()
LEVELS = tuple(_X86_LEVELS) if TRIPLE.startswith("x86_64") else ("generic",)


@cache
def own_level() -> str:
    """Return the highest level that this processor can run."""
    if sys.byteorder != "little":  # LAPACK would read the wrong half of each 64-bit integer.
        raise HistlikeError(f"histlike needs a little-endian processor, and this is {TRIPLE}.")
    best, *higher = LEVELS
    features = binding.get_host_cpu_features() if higher else {}
    for level in higher:
        if not all(map(features.get, _X86_LEVELS[level].split())):
            break
        best = level
    return best


def target_machine(level: str) -> Any:
    """Return LLVM's code generator, with the settings that its JIT linker needs."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    relocation = {"x86": "static", "pow": "pic"}.get(TRIPLE[:3], "default")
    # LLVM would otherwise vectorise with half the width of AVX-512, which is a fifth slower.
    features = "-prefer-256-bit" if level == "x86-64-v4" else ""
    return binding.Target.from_triple(TRIPLE).create_target_machine(
        cpu=level, features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )
