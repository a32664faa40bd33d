"""How many threads to use."""

import os


def usable_cores() -> int:
    """Return the number of cores on which this process may run."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return len(usable) if usable else os.cpu_count() or 1
