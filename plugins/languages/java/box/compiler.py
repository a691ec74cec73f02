"""The compile server: a helper that keeps javac warm. It never loads or runs what it compiles."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from passgate.plugins.languages.java.box import jdk, wire

FOLDER = Path("/tmp/java")
STACK_BYTES = 8 * 2**20
RELEASES = range(17, 24)
"""The harness is written in Java 17, and Java 24 has no security manager."""


@dataclass(frozen=True)
class CompileError:
    file: str
    line: int
    position: int
    code: str
    message: str


@dataclass
class CompileResult:
    errors: list[CompileError] = field(default_factory=list)
    classes: list[bytes] = field(default_factory=list)
    """As messages for the harness."""
    findings: dict[str, str] = field(default_factory=dict)
    """By kind: `tampered`, `flag`, `crash`, or the code of a reason not to trust a pass."""


class Compiler:
    def __init__(self, sources: Mapping[str, str]) -> None:
        jdk.home()
        (FOLDER / "classes").mkdir(parents=True)
        for name, text in sources.items():
            (FOLDER / name).write_text(text, "utf-8")
        server_stdin, requests = os.pipe()
        responses, server_stdout = os.pipe()
        if os.fork() == 0:
            _become_server(server_stdin, server_stdout, [str(FOLDER / name) for name in sources])
        os.close(server_stdin)
        os.close(server_stdout)
        self._requests, self._responses = os.fdopen(requests, "wb"), os.fdopen(responses, "rb")
        if not (ready := wire.read(self._responses)):
            log = " ".join((FOLDER / "log").read_text(errors="replace").split())[:300]
            raise OSError(f"javac did not start. It needs JDK 17 to 23. {log}")
        self.release = int(ready[1])
        if self.release not in RELEASES:
            raise OSError(f"Java needs JDK 17 to 23, and this is {self.release}")
        self.harness = {path.name: path.read_bytes() for path in (FOLDER / "classes" / "passgate").iterdir()}

    def compile(
        self, tests: Mapping[str, str], code: Mapping[str, str], runs: Iterable[str] = (), asked_for: Iterable[str] = ()
    ) -> CompileResult:
        files = [(name, "tests", text) for name, text in tests.items()]
        files += [(name, "code", text) for name, text in code.items()]
        self._requests.write(wire.pack(" ".join(runs), " ".join(asked_for), *(part for file in files for part in file)))
        self._requests.flush()
        result = CompileResult()
        while (message := wire.read(self._responses)) != [b"end"]:
            if not message:
                result.findings["crash"] = "it ran out of memory, or was stopped"
                break
            if message[0] == b"class":
                result.classes.append(wire.pack(*message))
            elif message[0] == b"error":
                _, file, line, position, code_name, text = wire.texts(message)
                result.errors.append(CompileError(file, int(line), int(position), code_name, text))
            else:
                kind, detail = wire.texts(message)
                result.findings[kind] = detail
        return result


def _become_server(requests: int, responses: int, sources: list[str]) -> NoReturn:
    """The fork is undumpable, as the supervisor is."""

    def serve() -> None:
        classes, jars = str(FOLDER / "classes"), ":".join(jdk.JARS)
        jvm = jdk.EmbeddedJvm("-Xmx128m", "-XX:TieredStopAtLevel=1", f"-Djava.class.path={classes}:{jars}")
        options = ["-d", classes, "-cp", jars, "-proc:none", "-nowarn", "-XDstringConcat=inline"]
        jvm.call("com/sun/tools/javac/Main", "compile", "I", [*options, *sources])
        jvm.call("passgate/CompileServer", "main", "V", [classes, *jdk.JARS])

    try:
        os.dup2(requests, 0)
        os.dup2(responses, 1)
        os.dup2(os.open(FOLDER / "log", os.O_WRONLY | os.O_CREAT), 2)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        # JNI advises against making a JVM on a process's first thread.
        threading.stack_size(STACK_BYTES)
        thread = threading.Thread(target=serve)
        thread.start()
        thread.join()
    finally:
        os._exit(1)
