"""A message is a count, and then that many fields, each with its length. See Wire.java."""

import struct
from typing import IO

_NUMBER = struct.Struct(">I")


def pack(*fields: str | bytes) -> bytes:
    data = [field if isinstance(field, bytes) else field.encode(errors="replace") for field in fields]
    return _NUMBER.pack(len(data)) + b"".join(_NUMBER.pack(len(field)) + field for field in data)


def read(stream: IO[bytes]) -> list[bytes]:
    """The next message, which is empty if the stream has ended."""

    def number() -> int:
        return int(_NUMBER.unpack(stream.read(_NUMBER.size))[0])

    try:
        return [stream.read(number()) for _ in range(number())]
    except struct.error:
        return []


def texts(fields: list[bytes]) -> list[str]:
    return [field.decode(errors="replace") for field in fields]
