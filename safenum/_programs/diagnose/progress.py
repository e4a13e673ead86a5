"""One line on a terminal that says what a long diagnosis is doing."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 3.0


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """It gives a function that names the next stage. A thread writes, since compiling blocks."""
    stages, is_done, start, terminal = ["starting"], threading.Event(), time.monotonic(), sys.stderr

    def show() -> None:
        if is_done.wait(_QUIET_SECONDS) or not terminal.isatty():
            return
        while True:
            line = f"safenum.diagnose: {stages[-1]} ({time.monotonic() - start:.0f} s)"
            print(f"\r{line:79}", end="", file=terminal, flush=True)
            if is_done.wait(1):
                print(f"\r{'':79}\r", end="", file=terminal, flush=True)
                return

    (thread := threading.Thread(target=show)).start()
    try:
        yield stages.append
    finally:
        is_done.set()
        thread.join()
