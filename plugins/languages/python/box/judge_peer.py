"""The judge's end of the bridge. It trusts nothing that the candidate's process says."""

import builtins
import io
import os
import signal
import sys
from collections.abc import Mapping
from time import thread_time
from types import AsyncGeneratorType, FunctionType, GeneratorType, SimpleNamespace
from typing import Any

from passgate.plugins.languages.python.box import probes
from passgate.plugins.languages.python.box.bridge import Peer
from passgate.plugins.languages.python.box.errors import TEST_MODULE, TRACE, Halt, safe_repr, truncate, unverified
from passgate.plugins.languages.python.box.handles import SPECIAL, is_remote
from passgate.plugins.languages.python.box.objects import standard_name

MAX_RECORDED_CALLS = 200
CONTROL_EXCEPTIONS = frozenset(
    {"SkipTest", "_ShouldStop", "_UnexpectedSuccess", "Skipped", "XFailed", "Exit", "OutcomeException"}
)
HARMLESS_BASES = frozenset({TEST_MODULE, "builtins", "abc", "typing", "enum", "collections.abc"})
NAME_ATTRIBUTES = frozenset({"__name__", "__qualname__", "__doc__"})
# `format` follows attributes that its template names.
FORBIDDEN_ATTRIBUTES = frozenset({"format", "format_map", "mro"})
STREAM_METHODS = "read readline readlines write writelines flush close closed seek tell getvalue name"
METHODS = (
    (io.IOBase, frozenset(STREAM_METHODS.split())),
    (GeneratorType, frozenset({"send", "throw", "close"})),
    (AsyncGeneratorType, frozenset({"asend", "athrow", "aclose"})),
)
REAL_INPUT = builtins.input


def is_tests_own(kind: type) -> bool:
    return kind.__module__ == TEST_MODULE and all(base.__module__ in HARMLESS_BASES for base in kind.__mro__)


def may_access(target: Any, name: str) -> bool:
    """Whether the candidate may use this attribute of an object that the tests handed it."""
    kind = type(target)
    # Enum's `_convert_` rewrites any module's globals, so single underscores at both ends are out too.
    if name.startswith("__") or name[:1] == name[-1:] == "_" or name in FORBIDDEN_ATTRIBUTES:
        return False
    if kind is SimpleNamespace or is_tests_own(target if isinstance(target, type) else kind):
        return True
    if kind.__module__ == "unittest.mock" and "Mock" in kind.__name__:
        return not name.startswith("_") and not hasattr(kind, name) and name != "method_calls"
    return any(isinstance(target, base) and name in names for base, names in METHODS)


def is_allowed(operation: str, target: Any, name: Any = None, *_: Any) -> bool:
    if is_remote(target):
        return False
    match operation:
        case "call":
            return is_tests_own(target) if isinstance(target, type) else not standard_name(target)
        case "special":
            return type(name) is str and name in SPECIAL and name != "__call__"
        case "get":
            return type(name) is str and (name in NAME_ATTRIBUTES or may_access(target, name))
        case "set" | "delete":
            return type(name) is str and may_access(target, name) and not isinstance(target, type)
        case "copy":
            return is_tests_own(type(target))
    return operation == "await"


class Call:
    """A call that the tests made."""

    def __init__(self, function: Any, keywords: tuple[str, ...], *values: Any) -> None:
        self.function, self.keywords, self.values = function, keywords, values
        self.result: Any = None
        self.returned = False
        self.written: str | None = None

    def arguments(self) -> str:
        labels = [""] * (len(self.values) - len(self.keywords)) + [f"{name}=" for name in self.keywords]
        return self.written or ", ".join(map(str.__add__, labels, map(safe_repr, self.values)))

    def text(self) -> str:
        name = safe_repr(self.function, lambda function: str(getattr(function, "__name__", "function")))
        return truncate(f"{name}({self.arguments()})")


class JudgePeer(Peer):
    def __init__(self, pid: int, incoming: int, outgoing: int) -> None:
        super().__init__(incoming, outgoing)
        self.pid = pid
        self.inconclusive: Halt | None = None
        self.overhead = 0.0
        """About the processor time that the bridge has cost, taking the other end's to equal ours."""
        self.calls: list[Call] = []
        self.last_call: Call | None = None
        self.environment: Mapping[str, Any] | None = None
        self.operations["step"] = self.step

    def sync_environment(self) -> None:
        """From now on, pass on changes to the working directory, the environment and `input`."""
        self.environment = self._read_environment()

    def _read_environment(self) -> dict[str, Any]:
        patched = builtins.input is not REAL_INPUT or isinstance(sys.stdin, io.StringIO)
        return {"cwd": os.getcwd(), "environ": dict(os.environ), "input": patched}  # noqa: PTH109

    def metadata(self) -> dict[str, Any]:
        if self.environment is None:
            return {}
        before, self.environment = self.environment, self._read_environment()
        return {name: value for name, value in self.environment.items() if value != before[name]}

    def apply_metadata(self, metadata: dict[str, Any]) -> None:
        for name in ("stdout", "stderr"):
            if name in metadata:
                getattr(sys, name).write(str(metadata[name]))
        self.shared |= "shared" in metadata
        self.objects.reordered |= "reordered" in metadata

    def on_disconnect(self) -> BaseException:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status == -signal.SIGKILL:
            return Halt("memory", "the code's process was killed, most likely for lack of memory")
        if status < 0:
            return Halt("runtime", f"the code's process crashed: {signal.strsignal(-status)}")
        reason = f"the code ended its process with status {status} before the tests finished"
        return Halt("runtime" if status else "tampered", reason)

    def ask(self, operation: str, *arguments: Any) -> Any:
        began = thread_time()
        try:
            return self._ask(operation, arguments)
        finally:
            self.overhead += 2 * (thread_time() - began)

    def _ask(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        if operation != "call":
            return super().ask(operation, *arguments)
        call = self.last_call = Call(*arguments)
        if len(self.calls) < MAX_RECORDED_CALLS:
            self.calls.append(call)
        call.result = super().ask(operation, *arguments)
        call.returned = True
        return call.result

    def before_write_back(self) -> None:
        call = self.last_call
        if call and not call.returned and not any(map(is_remote, call.values)):
            call.written = call.arguments()

    def on_remote_error(self, error: BaseException, trace: str) -> None:
        if id(error) not in self.objects.borrowed_numbers:
            return  # one of the tests' own, back from a callback
        if any(kind.__name__ in CONTROL_EXCEPTIONS and _is_framework(kind) for kind in type(error).__mro__):
            raise self.stop("tampered", f"the code raised the test framework's {type(error).__name__}")
        setattr(error, TRACE, truncate(trace, 2000))

    def special(self, target: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if name not in probes.PROBED:
            return super().special(target, name, arguments)
        try:
            answer, inconclusive = probes.probe(
                name, lambda other: self.ask("special", target, name, other), *arguments
            )
        except Halt as halt:
            raise self.stop(halt.kind, halt.reason) from None
        if inconclusive and not self.inconclusive:
            self.inconclusive = unverified("ambiguous_reply", inconclusive)
        return answer

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        if operation == "input" and builtins.input is not REAL_INPUT:
            return builtins.input(*arguments)
        if operation == "input":
            return REAL_INPUT(*arguments)
        if operation == "step" or is_allowed(operation, *arguments):
            return super().perform(operation, arguments)
        target, name = [*arguments, None][:2]
        if operation == "get" and type(name) is str and not is_remote(target):
            if type(target) is FunctionType and name in ("__dict__", "__annotations__"):
                return {}  # functools.wraps asks
            if name == "__dict__" and is_tests_own(type(target)):
                return vars(target)
            if name not in dir(target):
                raise AttributeError(f"{type(target).__name__!r} object has no attribute {name!r}")
        raise Halt("bridge", f"the code reached into a {type(target).__name__} of the tests'")

    def step(self, number: int) -> tuple[Any, ...]:
        """Run an async callback, as far as that needs no event loop."""
        coroutine = self.objects.lent[number]
        if type(coroutine).__name__ != "coroutine" or is_remote(coroutine):
            raise Halt("tampered", "the code wrote to the test runner's channel")
        try:
            if coroutine.send(None) is None:
                return ()
        except StopIteration as stop:
            return (stop.value,)
        raise Halt("bridge", "a callback waits on the tests' event loop")


def _is_framework(kind: type) -> bool:
    # pytest gives its outcomes the module name `builtins`.
    return kind.__module__.startswith(("unittest", "_pytest", "pytest", "builtins"))
