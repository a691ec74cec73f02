"""A mock model on loopback. It begins each reply with its prompt's first word.

    python -m benchmarks.load.upstream PORT

It answers at once, or after the request's `thinking_seconds`.
A request with tools gets a call that names that word. A stream is paced if its prompt begins with `slow`.
With `hold`, it stops halfway until `POST /release`.
"""

import asyncio
import json
import sys
from functools import cache

from aiohttp import web

CHUNKS = 200
MODEL = "mock"
USAGE = {"prompt_tokens": 500, "completion_tokens": CHUNKS, "total_tokens": 500 + CHUNKS}
CODE = "\n```python\ndef add(a, b):\n    return a + b\n```\n"
PIECES = [*(f" word{number}" for number in range(CHUNKS - 2)), CODE]
HALFWAY = CHUNKS // 2
SLOW_SECONDS, RELEASED_SECONDS = 0.005, 0.05

_COMMON = {"id": "chatcmpl-mock", "created": 1_700_000_000, "model": MODEL}
_RELEASED = web.AppKey("released", asyncio.Event)


def text_for(word: str) -> str:
    return word + "".join(PIECES)


def command_for(word: str) -> dict[str, str]:
    return {"command": f"cat {word}.py"}


def _choice(word: str, has_tools: bool) -> dict[str, object]:
    if not has_tools:
        return {"message": {"role": "assistant", "content": text_for(word)}, "finish_reason": "stop"}
    function = {"name": "bash", "arguments": json.dumps(command_for(word))}
    calls = [{"id": f"call_{word}", "type": "function", "function": function}]
    return {"message": {"role": "assistant", "content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}


def _event(**fields: object) -> bytes:
    return b"data: %s\n\n" % json.dumps(_COMMON | {"object": "chat.completion.chunk"} | fields).encode()


def _chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


@cache
def _later_events(with_usage: bool) -> list[bytes]:
    usage = [_event(choices=[], usage=USAGE)] if with_usage else []
    return [*(_chunk({"content": piece}) for piece in PIECES), _chunk({}, "stop"), *usage, b"data: [DONE]\n\n"]


async def _complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    word = body["messages"][-1]["content"].partition(" ")[0]
    if seconds := body.get("thinking_seconds"):
        await asyncio.sleep(seconds)
    if not body.get("stream"):
        choice = {"index": 0, **_choice(word, "tools" in body)}
        return web.json_response(_COMMON | {"object": "chat.completion", "choices": [choice], "usage": USAGE})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(_chunk({"role": "assistant", "content": word}))
    pause = SLOW_SECONDS if word.startswith("slow") else 0
    for number, event in enumerate(_later_events(bool(body.get("stream_options", {}).get("include_usage")))):
        if number == HALFWAY and word.startswith("hold"):
            await request.app[_RELEASED].wait()
            pause = RELEASED_SECONDS
        await asyncio.sleep(pause)  # streams take turns, as in a model's batch
        await response.write(event)
    return response


async def _release(request: web.Request) -> web.Response:
    request.app[_RELEASED].set()
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**25)
    app[_RELEASED] = asyncio.Event()
    app.add_routes([web.post("/v1/chat/completions", _complete), web.post("/release", _release)])
    # On asyncio's own loop each write is a `send`; uvloop would gather them.
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, access_log=None, print=None)
