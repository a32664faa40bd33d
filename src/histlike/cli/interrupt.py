"""Ctrl-C, which ends a command at once and in silence, whatever it is doing."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_GRACE_SECONDS = 0.5  # in which to remove unfinished files and take down a progress bar
_SHOW_CURSOR = b"\x1b[?25h\n"


@contextmanager
def interruptible() -> Iterator[None]:
    """End the process with status 130 soon after Ctrl-C.

    `KeyboardInterrupt` alone would not: it waits for a running kernel or compiler pass, and
    callbacks swallow it or turn it into other errors. So a thread listens too.
    """
    pressed = threading.Event()

    def interrupt(*_: object) -> None:
        pressed.set()
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job
        yield
        return
    listener, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.detach())
    threading.Thread(target=_watch, args=[listener], daemon=True).start()
    try:
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        if pressed.is_set():
            _leave()


def _watch(listener: socket.socket) -> None:
    while listener.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE_SECONDS)
    with suppress(OSError):
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    _leave()


def _leave() -> NoReturn:
    os._exit(128 + signal.SIGINT)  # An orderly exit would wait for every thread.
