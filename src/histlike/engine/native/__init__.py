"""From kernels to machine code and back. Nothing here knows of likelihoods.

    definitions  what the decorators of `jit` and `pointers` have marked, and its source's digest
    loader       links the machine code of each module into this process, with llvmlite alone
    calls        lets Python call it
    cache        keeps it on disk, for each level of processor in `targets`
    ahead        is `histlike compile`, which fills the cache
    workers      run the compiler in other processes, for what the cache lacks
    compiler     has numba translate each kernel, and LLVM optimise each module
    lowering     teaches numba our structs and arrays, and `vectors` teaches it the lanes

Only `compiler`, `lowering` and `vectors` import numba, so a user's process does not.
"""
