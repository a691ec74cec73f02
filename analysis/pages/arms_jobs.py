"""Has a comparison's figures worked out in a child process, one at a time, and keeps the latest few.

On a thread they would compete with the proxy's streams for the interpreter, and leave scipy in its memory.
"""

import json
import logging
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from passgate.analysis.pages.page_types import Problem
from passgate.analysis.reports.columns import Row

log = logging.getLogger("passgate")

WAIT_SECONDS = 15.0
KEPT, KEPT_SECONDS, LATE_SECONDS = 16, 300, 60
# -P, since the proxy may run in a repository whose files must not be imported.
COMMAND = (sys.executable, "-P", "-m", "passgate.analysis.pages.arms_figures")


class Question(NamedTuple):
    database: str
    experiment: str
    pair: tuple[str, ...]


@dataclass
class _Job:
    stamp: object
    done: threading.Event = field(default_factory=threading.Event)
    ended: float = 0
    is_late: bool = False
    """Somebody was told to come back for it. On live traffic it is out of date by then, and must still be shown."""
    answer: Row = field(default_factory=dict)

    def serves(self, stamp: object) -> bool:
        if not self.done.is_set():
            return True
        age = time.monotonic() - self.ended
        return (stamp == self.stamp and age < KEPT_SECONDS) or (self.is_late and age < LATE_SECONDS)

    def run(self, question: Question) -> None:
        began, pipe = datetime.now(UTC), subprocess.PIPE
        try:
            with subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as child:
                assert child.stdin and child.stdout
                print(json.dumps(question._asdict()), file=child.stdin, flush=True)
                line = child.stdout.readline()
            self.answer = json.loads(line) if line else {"error": f"its process ended with status {child.returncode}"}
        except (OSError, ValueError) as error:
            self.answer = {"error": str(error)}
        self.answer["as_of"], self.ended = began, time.monotonic()
        self.done.set()


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[Question, _Job] = {}
        self._changing, self._waiting = threading.Lock(), threading.Lock()

    def answer(self, question: Question, stamp: object) -> Row | None:
        """None if it is not ready yet. `stamp` changes when the experiment's rows do."""
        if not (job := self._find_or_start(question, stamp)):
            return None
        if self._waiting.acquire(blocking=False):  # the other pages keep a thread
            job.done.wait(WAIT_SECONDS)
            self._waiting.release()
        if not job.done.is_set():
            job.is_late = True
            return None
        if "error" in job.answer:
            with self._changing:
                self._jobs.pop(question, None)
            log.warning("a comparison cannot be worked out: %s", job.answer["error"])
            raise Problem("The comparison could not be worked out. The proxy's log says why.", 503)
        return job.answer

    def _find_or_start(self, question: Question, stamp: object) -> _Job | None:
        with self._changing:
            if (job := self._jobs.get(question)) and job.serves(stamp):
                return job
            if not all(other.done.is_set() for other in self._jobs.values()):
                return None
            others = [each for each in self._jobs.items() if each[0] != question]
            self._jobs = dict([*others[1 - KEPT :], (question, job := _Job(stamp))])
            threading.Thread(target=job.run, args=[question], name="comparison", daemon=True).start()
            return job
