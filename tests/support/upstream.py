"""A scripted model behind a real OpenAI-compatible HTTP server. It notes all that it receives."""

import asyncio
import json
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


@dataclass
class Say:
    """A reply, streamed if the request asks for that."""

    content: str | None = None
    finish_reason: str = "stop"
    usage: dict | None = field(default_factory=lambda: dict(USAGE))
    message: dict = field(default_factory=dict)
    beside: dict = field(default_factory=dict)
    delay: float = 0
    hold: threading.Event | None = None
    """Keeps the reply back, or in a stream all but its first piece, until this is set."""
    breaks: bool = False

    async def __call__(self, request, body):
        base = {"id": "chatcmpl-scripted", "created": 1, "model": body["model"], **self.beside}
        if not body.get("stream"):
            if self.breaks:  # once it has begun to answer, so that the call was plainly heard
                await web.StreamResponse(headers={"content-type": "application/json"}).prepare(request)
            await self._wait(request)
            message = {"role": "assistant", "content": self.content, **self.message}
            choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
            whole = {**base, "object": "chat.completion", "choices": [choice]}
            return web.json_response(whole | ({"usage": self.usage} if self.usage else {}))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def emit(**fields):
            event = json.dumps({**base, "object": "chat.completion.chunk", **fields})
            await response.write(f"data: {event}\n\n".encode())

        text = self.content or ""
        deltas = [{"role": "assistant", "content": text[:8], **self.message}]
        deltas += [{"content": text[start : start + 8]} for start in range(8, len(text), 8)]
        for index, delta in enumerate(deltas):
            await emit(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
            if index == 0:
                await self._wait(request)
        await emit(choices=[{"index": 0, "delta": {}, "finish_reason": self.finish_reason}])
        if self.usage and (body.get("stream_options") or {}).get("include_usage"):
            await emit(choices=[], usage=self.usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _wait(self, request):
        await asyncio.sleep(self.delay)
        while self.hold and not self.hold.is_set():  # noqa: ASYNC110 (set from another thread)
            await asyncio.sleep(0.01)
        if self.breaks:
            request.transport.close()
            await asyncio.sleep(60)


@dataclass
class Raw:
    """An answer given byte for byte."""

    body: bytes | dict
    status: int = 200
    headers: dict = field(default_factory=dict)

    async def __call__(self, request, body):
        data = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        return web.Response(body=data, status=self.status, headers={"content-type": "application/json", **self.headers})


def refuse(status, message="no", headers=None, **fields):
    return Raw({"error": {"message": message, "type": "scripted", **fields}}, status, headers or {})


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    at: float
    dropped: threading.Event = field(default_factory=threading.Event)


class Upstream:
    def __init__(self, answer=None):
        """`answer(body)` chooses each reply; without it, they come from `script`."""
        self.received = []
        self._script = deque()
        self._answer = answer or (lambda body: self._script.popleft())
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def script(self, *replies):
        self.received.clear()
        self._script = deque(Say(reply) if isinstance(reply, str) else reply for reply in replies)

    @property
    def bodies(self):
        return [received.body for received in self.received]

    async def _handle(self, request):
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": [{"id": "small"}, {"id": "large"}]})
        body = json.loads(await request.read() or "{}")
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.append(received := Received(request.raw_path, headers, body, time.monotonic()))
        try:
            return await self._answer(body)(request, body)
        except (asyncio.CancelledError, ConnectionError):
            received.dropped.set()
            raise

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
