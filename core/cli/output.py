"""Output that never holds the proxy up, as a paused terminal or an unread pipe would."""

import atexit
import contextlib
import os
import queue
import threading

MOST_WAITING_LINES = 10_000
LAST_SECONDS = 2


class Unblocking:
    """A text stream over a descriptor. A thread does the writing, and lines are dropped while too many wait."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: queue.Queue[str | None] = queue.Queue(MOST_WAITING_LINES)
        self._thread = threading.Thread(target=self._keep_writing, name="output", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def write(self, text: str | None) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(text)

    def close(self) -> None:
        self.write(None)
        self._thread.join(LAST_SECONDS)

    def _keep_writing(self) -> None:
        with contextlib.suppress(OSError):  # nobody is reading any more
            while (text := self._waiting.get()) is not None:
                data = text.encode(errors="replace")
                while data:
                    data = data[os.write(self._descriptor, data) :]
