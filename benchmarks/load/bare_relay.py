"""The least that a proxy on passgate's libraries can do: it passes the bytes on, and reads and records nothing.

python -m benchmarks.load.bare_relay PORT UPSTREAM
"""

import sys
from functools import cache

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response

_session = cache(aiohttp.ClientSession)


async def _relay(request: Request) -> Response:
    url, headers = sys.argv[2] + request.scope["path"], {"content-type": "application/json"}
    async with _session().post(url, data=await request.body(), headers=headers) as response:
        return Response(await response.read(), response.status, headers)


if __name__ == "__main__":
    app = FastAPI(openapi_url=None)
    app.add_route("/v1/chat/completions", _relay, ["POST"])
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False, proxy_headers=False, ws="none")
