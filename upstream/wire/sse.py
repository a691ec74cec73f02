"""Server-sent events."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from passgate.upstream.wire.values import Json, json_object


def encode_event(part: Mapping[str, Any]) -> bytes:
    return b"data: %s\n\n" % json.dumps(part, separators=(",", ":")).encode()


def encode_named(part: Mapping[str, Any]) -> bytes:
    name = "".join(str(part.get("type")).split())
    return b"event: %s\n%s" % (name.encode(errors="replace"), encode_event(part))


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:")).strip()


def parse_events(batches: Iterable[bytes]) -> Iterator[Json]:
    for events in batches:
        for event in events.split(b"\n\n"):
            if (part := json_object(data_of(event))) is not None:
                yield part
