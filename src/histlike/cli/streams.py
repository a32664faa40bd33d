"""The standard streams of the command, which may be closed or lead to a full disk."""

import io
import os
import sys

from histlike._util.errors import HistlikeError


class _StandardOutput(io.TextIOWrapper):
    """A stream that writes at once, so that a failure is an error of the command that caused it."""

    def write(self, text: str) -> int:
        try:
            written = super().write(text)
            self.flush()
        except OSError as error:
            # Python flushes once more at exit, and would report the same failure as a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has had enough.
                sys.exit(1)
            raise HistlikeError(
                f"Cannot write to standard output: {error.strerror}. The output is incomplete. "
                "Send it elsewhere."
            ) from None
        return written


def guard_standard_streams() -> None:
    """Make every failure to write standard output end the command with status 1."""
    if sys.stderr is None:  # `print` would send messages to standard output instead.
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if sys.stdout is None:  # `print` would do nothing. Writing to this descriptor fails.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding, stream = sys.stdout.encoding, sys.stdout.detach()
        # Under `python -u` the stream is raw, and text would lose the rest of a partial write.
        buffer = io.BufferedWriter(stream) if isinstance(stream, io.RawIOBase) else stream
        # A terminal may have no σ.
        sys.stdout = _StandardOutput(buffer, encoding, errors="replace")
