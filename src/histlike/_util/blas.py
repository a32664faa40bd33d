"""BLAS on one thread."""

import threading
from typing import Any

from threadpoolctl import ThreadpoolController

from histlike._util.cython_blas import address_of


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside, and then gives the setting back.

    On matrices of this size its threads only get in each other's way, and in that of ours.
    """

    def __init__(self) -> None:
        address_of("dsyrk")  # SciPy's BLAS must be loaded before it can be controlled.
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.Lock()
        self._inside = 0
        self._lowered: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                threads = ((library, library.get_num_threads()) for library in self._libraries)
                self._lowered = [(library, count) for library, count in threads if count > 1]
                for library, _ in self._lowered:
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                for library, threads in self._lowered:
                    library.set_num_threads(threads)


serial_blas = _SerialBlas()
