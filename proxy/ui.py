"""Serves the pages under /ui, on threads of their own, so that no query or template runs on the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

if TYPE_CHECKING:
    from passgate.analysis.pages.site import PageResponse, Site

THREADS, MAX_WAITING = 2, 64
_POLICY = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
_HEADERS = {
    "content-security-policy": f"{_POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Pages:
    def __init__(self, database: str) -> None:
        self._database = database
        self._site: Site | None = None
        self._opening = threading.Lock()
        self._threads = ThreadPoolExecutor(THREADS, "pages")
        self._waiting = 0

    def add_routes(self, app: Starlette, methods: list[str]) -> None:
        """For every method, so that nothing under /ui goes upstream."""
        for path in ("/ui", "/ui/{path:path}"):
            app.add_route(path, self._handle, methods)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._site:
            self._site.close()

    async def _handle(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("These pages can only be read.", 405, _HEADERS | {"allow": "GET, HEAD"})
        if self._waiting >= MAX_WAITING:
            return PlainTextResponse("Too many pages are being made. Try again in a moment.", 503, _HEADERS)
        path = request.path_params.get("path", "").removesuffix("/")
        self._waiting += 1
        try:
            answer = await asyncio.wrap_future(self._threads.submit(self._answer, path, request.query_params))
        finally:
            self._waiting -= 1
        headers = {**_HEADERS, **answer.headers}
        if answer.rest is None or request.method == "HEAD":
            return Response(answer.body, answer.status, headers, answer.media_type)
        return StreamingResponse(self._parts(answer.body, answer.rest), answer.status, headers, answer.media_type)

    def _answer(self, path: str, parameters: Mapping[str, str]) -> "PageResponse":
        with self._opening:
            from passgate.analysis.pages.site import Site  # a proxy that shows no page does not pay for jinja2

            self._site = self._site or Site(self._database)
        return self._site.answer(path, parameters)

    async def _parts(self, first: str, rest: Iterator[str]) -> AsyncIterator[str]:
        yield first
        while part := await asyncio.wrap_future(self._threads.submit(lambda: next(rest, ""))):
            yield part
