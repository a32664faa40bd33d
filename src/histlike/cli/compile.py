"""The command that compiles the kernels ahead of their use."""

import histlike as hl
from histlike.cli.output import say


def compile() -> None:
    """Compile all kernels now, so that no later command pauses to.

    Run it once for a shared or read-only installation, or before batch jobs. The code serves every
    processor of this architecture. It is kept in the first of these that you can write to:
    NUMBA_CACHE_DIR if it is set, the installation, and your own cache.
    """
    say("Compiling all kernels, which takes up to half a minute.")
    say(f"The kernels are ready, in {hl.compile()}.")
