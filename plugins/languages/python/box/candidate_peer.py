"""The candidate's process: it loads the code, and then does as the judge asks."""

import builtins
import ctypes
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any, NoReturn

from passgate.plugins.languages.python.box import leetcode
from passgate.plugins.languages.python.box.bridge import Peer
from passgate.plugins.languages.python.box.candidate_loader import Loader
from passgate.plugins.languages.python.box.errors import Halt, format_frames
from passgate.plugins.languages.python.box.import_guard import SealedFinder
from passgate.plugins.languages.python.box.objects import Objects

MAX_OUTPUT_BYTES = 2**20
RUNNER_FRAMES = 100
PR_SET_DUMPABLE = 4
STEP_SECONDS = 0.001


def spawn(main: Callable[[int, int], None]) -> tuple[int, int, int]:
    """Fork a process that holds only two pipes. Returns its id, and our ends to read and to write."""
    (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
    if pid := os.fork():
        os.close(their_input)
        os.close(their_output)
        return pid, our_input, our_output
    try:
        low, high = sorted((their_input, their_output))
        for first, last in ((3, low), (low + 1, high), (high + 1, 2**31 - 1)):
            if first < last:
                os.closerange(first, last)
        sys.setrecursionlimit(sys.getrecursionlimit() + RUNNER_FRAMES)
        main(their_input, their_output)
    finally:
        os._exit(1)


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


class Output(io.RawIOBase):
    """What was printed since the last message, up to a limit."""

    def __init__(self) -> None:
        self.data = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if len(self.data) < MAX_OUTPUT_BYTES:
            self.data += data[:MAX_OUTPUT_BYTES]
        return len(data)

    def fileno(self) -> int:
        return 1

    def take(self) -> str:
        data, self.data = self.data, bytearray()
        return data.decode(errors="replace")


class TrustingObjects(Objects):
    def resolve(self, module: str, name: str) -> Any:
        return getattr(importlib.import_module(module), name)


class CandidatePeer(Peer):
    def __init__(self, incoming: int, outgoing: int) -> None:
        super().__init__(incoming, outgoing)
        self.objects = TrustingObjects(self)
        self.loader = Loader()
        self.pid = os.getpid()
        self.loop: Any = None
        self.tasks: dict[int, Any] = {}
        self.real_input = builtins.input
        self.outputs = {"stdout": Output(), "stderr": Output()}
        self.streams = [
            io.TextIOWrapper(output, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
            for output in self.outputs.values()
        ]
        sys.stdout, sys.stderr = self.streams
        self.operations |= {
            "load": self.load,
            "import": importlib.import_module,
            "supply": leetcode.supply_implicit_names,
            "perform": leetcode.perform,
            "step": self.step,
            "cancel": lambda number: self.tasks[number].cancel(),
        }

    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {name: output.take() for name, output in self.outputs.items() if output.data}
        if self.shared:
            metadata["shared"] = True
        if self.objects.reordered:
            metadata["reordered"] = True
        return metadata

    def apply_metadata(self, metadata: dict[str, Any]) -> None:
        """Follow what the tests have done to their environment."""
        if "cwd" in metadata:
            os.chdir(metadata["cwd"])
        if "environ" in metadata:
            os.environ.clear()
            os.environ.update(metadata["environ"])
        if "input" in metadata:
            builtins.input = self.ask_input if metadata["input"] else self.real_input

    def load(self, code: str, files: Any, classes: Any, folder: str) -> tuple[Any, ...]:
        os.chdir(folder)
        return self.loader.load(code, dict(files), list(classes))

    def ask_input(self, *prompt: object) -> Any:
        return self.ask("input", *map(str, prompt))

    def on_disconnect(self) -> NoReturn:
        os._exit(1)

    def trace(self, error: BaseException) -> str:
        return format_frames(error, self.loader.sources).replace(f"{os.getcwd()}/", "")  # noqa: PTH109

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        # The judge is waiting, so any of the candidate's threads may call it back meanwhile.
        self.lock.release()
        try:
            return super().perform(operation, arguments)
        finally:
            if os.getpid() != self.pid:  # a fork of the candidate's must not answer too
                os._exit(0)
            self.lock.acquire()

    def step(self, number: int) -> tuple[Any, ...]:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        if number not in self.tasks:
            self.tasks[number] = self.loop.create_task(self.objects.lent[number])
        task = self.tasks[number]
        self.loop.run_until_complete(asyncio.wait([task], timeout=STEP_SECONDS))
        return (task.result(),) if task.done() else ()


def detach_process() -> None:
    """Become an ordinary process, and the first that the kernel kills when memory runs out."""
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the supervisor blocks SIGTERM
    ctypes.pythonapi.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    with suppress(OSError):
        score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)  # pathlib would touch a hundred more pages
        os.write(score, b"1000")
        os.close(score)


def main(incoming: int, outgoing: int) -> None:
    detach_process()
    sys.meta_path[:] = [PathFinder if finder is SealedFinder else finder for finder in sys.meta_path]
    child = CandidatePeer(incoming, outgoing)
    with child.lock:
        try:
            while True:
                child.serve(child.receive()[1])
        except MemoryError:
            kill(child.pid)  # as the kernel would
        except (Halt, Exception) as error:
            child.send("halt", [str(error)])
