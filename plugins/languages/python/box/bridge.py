"""One end of the conversation between the judge and the candidate's process.

Either end may ask the other to act on an object, and serves the other's requests while it waits.
A message is a length and then JSON: [kind, body, shapes of new classes, metadata].
"""

import copy
from collections.abc import Callable
from json import JSONDecoder, JSONEncoder
from os import read, write
from sys import getrefcount
from threading import RLock
from typing import Any

from passgate.plugins.languages.python.box.errors import Halt
from passgate.plugins.languages.python.box.objects import Objects
from passgate.plugins.languages.python.box.values import Codec, changed, contents, fill

MAX_MESSAGE_BYTES = 48 * 2**20
HEADER_BYTES = 4
# References to a result's container that say nothing: its holder, the codec, a slice, getrefcount.
OWN_REFERENCES = 4

# Bound now, since the tests or the candidate may patch json.
to_json = JSONEncoder(separators=(",", ":"), check_circular=False).encode
from_json = JSONDecoder().decode


def call(function: Any, keywords: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def special(target: Any, name: str, *arguments: Any) -> Any:
    if isinstance(target, type):
        if not hasattr(type(target), name):
            raise TypeError(f"class {target.__name__} does not support {name}")
        return getattr(type(target), name)(target, *arguments)
    return getattr(target, name)(*arguments)


async def finish(awaitable: Any) -> Any:
    return await awaitable


class Peer:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self.objects = Objects(self)
        self.lock = RLock()
        self.halt: Halt | None = None
        """Kept, so that a test's own `except` cannot hide it."""
        self.shared = False
        """Whether both ends hold a copy of a mutable value that would have been one object."""
        self.operations: dict[str, Callable[..., Any]] = {
            "call": call,
            "special": special,
            "get": getattr,
            "set": setattr,
            "delete": delattr,
            "copy": lambda target, deep: copy.deepcopy(target) if deep else copy.copy(target),
            "await": finish,
        }

    def metadata(self) -> dict[str, Any]:
        """What is sent along with the next message."""
        raise NotImplementedError

    def apply_metadata(self, metadata: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_disconnect(self) -> BaseException:
        """The other end has gone."""
        raise NotImplementedError

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        return self.operations[operation](*arguments)

    def trace(self, error: BaseException) -> str:
        return ""

    def on_remote_error(self, error: BaseException, trace: str) -> None:
        """The other end raised this, and it is about to be raised here."""

    def before_write_back(self) -> None:
        """The arguments of the call in progress are about to change."""

    def stop(self, kind: str, reason: str) -> BaseException:
        self.halt = self.halt or Halt(kind, reason)
        return self.halt

    def special(self, target: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == "__await__":
            return self.ask("await", target).__await__()
        if name in ("__exit__", "__aexit__"):
            arguments = (*arguments[:2], None)  # a traceback leads to frames
        return self.ask("special", target, name, *arguments)

    def ask(self, operation: str, *arguments: Any) -> Any:
        with self.lock:
            if self.halt:
                raise self.halt
            codec = Codec(self.objects)
            try:
                self.send("ask", [operation, *codec.encode_all(arguments)])
                kind, body = self.receive()
                while kind == "ask":
                    self.serve(body)
                    kind, body = self.receive()
                value, trace = self._read_reply(kind, body, codec)
            except Halt as halt:
                raise self.stop(halt.kind, halt.reason) from None
            except Exception as error:
                raise self.stop("bridge", f"a value could not be carried: {error!r}") from None
        if kind == "return":
            return value
        self.on_remote_error(value, trace)
        raise value

    def _read_reply(self, kind: str, body: list[Any], codec: Codec) -> tuple[Any, str]:
        if kind == "halt":
            raise Halt("bridge", str(body[0]))
        changes, result, trace = body
        if changes:
            self.before_write_back()
        for number, *members in changes:
            fill(codec.seen[number], codec.decode_all(members))
        value = codec.decode(result)
        if kind != "return" and not issubclass(type(value), BaseException):
            raise ValueError("what was raised is not an exception")
        return value, str(trace)

    def serve(self, request: list[Any]) -> None:
        codec = Codec(self.objects)
        arguments = codec.decode_all(request[1:])
        before = list(map(contents, codec.seen))
        references = sum(map(getrefcount, codec.seen))
        kind, trace = "return", ""
        try:
            result = self.perform(request[0], arguments)
        except Halt:
            raise
        except BaseException as error:
            kind, result, trace = "raise", error, self.trace(error)
        count = len(before)
        kept = sum(map(getrefcount, codec.seen)) - references - (id(result) in codec.numbers)
        changes = [
            [number, *codec.encode_all(contents(codec.seen[number]))]
            for number in range(count)
            if changed(codec.seen[number], before[number])
        ]
        encoded = codec.encode(result)
        is_referenced = max(map(getrefcount, codec.seen[count:]), default=0) > OWN_REFERENCES
        self.shared |= kind == "return" and (kept > 0 or is_referenced)
        self.send(kind, [changes, encoded, trace])

    def send(self, kind: str, body: list[Any]) -> None:
        shapes, self.objects.unsent_shapes = self.objects.unsent_shapes, []
        data = to_json([kind, body, shapes, self.metadata()]).encode()
        if len(data) > MAX_MESSAGE_BYTES:
            raise Halt("bridge", f"a value takes more than {MAX_MESSAGE_BYTES // 2**20} MiB")
        rest = memoryview(len(data).to_bytes(HEADER_BYTES) + data)
        try:
            while rest:
                rest = rest[write(self.outgoing, rest) :]
        except BrokenPipeError:
            raise self.on_disconnect() from None

    def receive(self) -> tuple[str, list[Any]]:
        size = int.from_bytes(self._read(HEADER_BYTES))
        try:
            if size > MAX_MESSAGE_BYTES:
                raise ValueError("too long")
            kind, body, shapes, metadata = from_json(self._read(size).decode())
        except (ValueError, TypeError):
            raise Halt("tampered", "the code wrote to the test runner's channel") from None
        for shape in shapes:
            self.objects.learn(*shape)
        self.apply_metadata(metadata)
        return kind, body

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            chunks.append(read(self.incoming, min(size, 2**16)))
            if not chunks[-1]:
                raise self.on_disconnect()
            size -= len(chunks[-1])
        return b"".join(chunks)
