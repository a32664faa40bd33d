"""Handling of Ctrl-C: a command exits promptly and without a traceback."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from histlike._util.progress import hide_from_now_on

_GRACE_SECONDS = 0.5  # for the main thread to remove unfinished files


@contextmanager
def interruptible() -> Iterator[None]:
    """End the process with status 130 soon after Ctrl-C.

    `KeyboardInterrupt` is not enough: it waits for a running kernel or compiler pass, and callbacks
    can swallow it or turn it into another error. So a thread also watches for the signal.
    """
    pressed = threading.Event()

    def interrupt(*_: object) -> None:
        pressed.set()
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job
        yield
        return
    listener, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_watch, args=[listener], daemon=True).start()
    try:
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        if pressed.is_set():
            _exit_now()


def _watch(listener: socket.socket) -> None:
    while listener.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE_SECONDS)
    hide_from_now_on()
    _exit_now()


def _exit_now() -> NoReturn:
    os._exit(128 + signal.SIGINT)  # An orderly exit would wait for every thread.
