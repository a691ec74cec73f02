"""Where the JDK and JUnit are, and how a JVM is started."""

import ctypes
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

# Debian's manifests name the jars that these depend on.
JARS = tuple(
    f"/usr/share/java/{name}.jar"
    for name in (
        "junit-jupiter-api",
        "junit-jupiter-params",
        "junit-jupiter-engine",
        "junit-platform-launcher",
        "junit-vintage-engine",
        "junit4",
        "hamcrest",
    )
)
OUT_OF_MEMORY = 3
"""The exit status that ExitOnOutOfMemoryError gives."""

# The JVM would otherwise size its threads and its young generation by the host, and not by the box.
_OPTIONS = (
    *("-XX:+UseSerialGC", "-XX:ActiveProcessorCount=2", "-Xms40m", "-Xmn24m", "-XX:+ExitOnOutOfMemoryError"),
    *("-XX:-UsePerfData", "-XX:+DisableAttachMechanism", "-Xrs", "-Xlog:disable", "-XX:+DisplayVMOutputToStderr"),
)
_JNI_VERSION = 0x000A0000
# Indexes in JNI's table of functions: see "JNI Functions" in its specification.
_FIND_CLASS, _DESCRIBE_EXCEPTION, _STATIC_METHOD = 6, 16, 113
_CALL_STATIC = {"I": 131, "V": 143}
_NEW_STRING, _NEW_ARRAY, _SET_ELEMENT = 167, 172, 174


@cache
def home() -> Path:
    javac = shutil.which("javac")
    if not javac or not all(Path(jar).exists() for jar in JARS):
        raise FileNotFoundError("Java needs the packages default-jdk-headless and junit5")
    return Path(javac).resolve().parents[1]


def start_harness(classes: Path, work: Path, events: int, junit: bool) -> "subprocess.Popen[bytes]":
    """A JVM for one job. It inherits no descriptor but `events`."""
    options = [
        *_OPTIONS,
        *("-XX:MaxRAMPercentage=50", "-XX:-OmitStackTraceInFastThrow", "-Djava.security.manager=allow"),
        *(f"-Djava.io.tmpdir={work}", f"-Duser.home={work}", "-Djava.awt.headless=true"),
        *("-cp", ":".join([str(classes), *JARS])),
    ]
    return subprocess.Popen(
        [home() / "bin" / "java", *options, "passgate.Harness", f"/proc/self/fd/{events}", str(junit)],
        stdin=subprocess.PIPE,
        pass_fds=[events],
        cwd=work,
    )


class _Option(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("extra", ctypes.c_void_p))


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_int),
        ("count", ctypes.c_int),
        ("options", ctypes.POINTER(_Option)),
        ("lenient", ctypes.c_ubyte),
    )


class EmbeddedJvm:
    """A JVM inside this process. Running `java` would not do for a helper: exec makes a process dumpable."""

    def __init__(self, *options: str) -> None:
        listed = [_Option(option.encode()) for option in (*_OPTIONS, *options)]
        arguments = _Arguments(_JNI_VERSION, len(listed), (_Option * len(listed))(*listed))
        library = ctypes.CDLL(str(home() / "lib" / "server" / "libjvm.so"), ctypes.RTLD_GLOBAL)
        self._env = ctypes.pointer(ctypes.pointer(ctypes.c_void_p()))
        if library.JNI_CreateJavaVM(*map(ctypes.byref, (ctypes.c_void_p(), self._env, arguments))):
            raise OSError("the JVM did not start")

    def call(self, owner: str, method: str, returns: str, arguments: Sequence[str]) -> None:
        """Call a static method that takes a String[]."""
        array = self._jni(_NEW_ARRAY, len(arguments), self._jni(_FIND_CLASS, b"java/lang/String"), None)
        for index, argument in enumerate(arguments):
            self._jni(_SET_ELEMENT, array, index, self._jni(_NEW_STRING, argument.encode()))
        if found := self._jni(_FIND_CLASS, owner.encode()):
            target = self._jni(_STATIC_METHOD, found, method.encode(), f"([Ljava/lang/String;){returns}".encode())
            self._jni(_CALL_STATIC[returns], found, target, ctypes.byref(array))
        self._jni(_DESCRIBE_EXCEPTION)

    def _jni(self, function_index: int, *arguments: Any) -> ctypes.c_void_p:
        function = ctypes.CFUNCTYPE(ctypes.c_void_p)(self._env[0][function_index])
        return ctypes.c_void_p(function(self._env, *arguments))
