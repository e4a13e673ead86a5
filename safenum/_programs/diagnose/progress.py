"""One line, on a terminal or in a notebook, that says what a long diagnosis is doing."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

_QUIET_SECONDS = 3.0
_NOTEBOOKS = ("ipykernel", "marimo")  # whose streams are no terminals


@dataclass
class Progress:
    stage: str = "tracing"
    headline: str = ""  # which is shown once, above the line


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    """A thread writes, since compiling blocks."""
    now, is_done, start, stream = Progress(), threading.Event(), time.monotonic(), sys.stderr

    def write(line: str, end: str = "") -> None:
        print(f"\r{line:79}", end=end, file=stream, flush=True)

    def show() -> None:
        is_watched = stream.isatty() or type(stream).__module__.startswith(_NOTEBOOKS)
        if is_done.wait(_QUIET_SECONDS) or not is_watched:
            return
        has_headline = False
        while True:
            if now.headline and not has_headline:
                write(now.headline, "\n")
                has_headline = True
            write(f"safenum.diagnose: {now.stage} ({time.monotonic() - start:.0f} s)")
            if is_done.wait(_QUIET_SECONDS / 3):
                return write("", "\r")

    (thread := threading.Thread(target=show)).start()
    try:
        yield now
    finally:
        is_done.set()
        thread.join()
