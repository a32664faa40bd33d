"""From kernels to machine code and back. Nothing here knows of likelihoods.

    definitions  what the decorators of `jit` have marked, and a digest of its source
    loader       links the machine code of each module into this process, with llvmlite alone
    calls        lets Python call it
    cache        keeps it on disk, for each level of processor in `targets`
    workers      run the compiler in other processes, when the cache has nothing
    ahead        is `histlike compile`, which fills the cache
    compiler     has numba translate each kernel, and LLVM optimise each module
    lowering     teaches numba our structs, arrays and `pointers`; `vectors` adds the lanes

Only the last two lines import numba, so a process that finds its code in the cache never does.
"""
