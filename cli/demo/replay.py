"""Sends recorded tasks through the real proxy and sandbox, to a server that replays recorded replies."""

import asyncio
import json
import tempfile
import textwrap
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from passgate import config
from passgate.cli import row_format
from passgate.cli.demo import experiment, open_pages
from passgate.ledger import queries
from passgate.proxy import server
from passgate.services import Services

INTRODUCTION = """\
No model runs in this demo: it replays replies recorded from SmolLM2 360M and 1.7B.
The proxy, the sandbox, the tests and the ledger are real.
The route tries the small model twice, and then the larger one.
"""
ENDING = """
Each client got only the reply that passed. To gate a model of your own:

  passgate serve --upstream http://127.0.0.1:8080/v1"""


async def show(serve: bool | None = None) -> int:
    tasks = json.loads(files(__package__).joinpath("recorded.json").read_bytes())["tasks"]
    print(INTRODUCTION, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        async with _replaying(tasks) as upstream, _proxy(Path(folder), upstream) as (url, loaded):
            for task in tasks:
                request_id = await _ask(url, task["prompt"])
                if not _tell(*queries.request_with_attempts(queries.open_ledger(loaded.database), request_id)):
                    print("\nThe demo needs a sandbox. `passgate doctor` says how to get one.")
                    return 1
            print(ENDING)
            if not (open_pages.is_at_terminal() if serve is None else serve):
                print(open_pages.later())
                return 0
            print(open_pages.FILLING, flush=True)
            await experiment.run(loaded, tasks)
            await open_pages.until_stopped(url.removesuffix("/v1"), request_id)
    return 0


@asynccontextmanager
async def _replaying(tasks: Sequence[Any]) -> AsyncIterator[str]:
    recorded = {task["prompt"]: task["replies"] for task in tasks}

    async def complete(request: web.Request) -> web.Response:
        body = await request.json()
        prompt, model = body["messages"][0]["content"], body["model"]
        if not isinstance(prompt, str) or prompt not in recorded:
            return web.json_response({"error": {"message": "the demo has no recorded reply to this"}}, status=400)
        reply = recorded[prompt][model][-1 if body.get("temperature") else 0]  # the first was recorded at temperature 0
        message = {"role": "assistant", "content": reply["content"]}
        choice = {"index": 0, "message": message, "finish_reason": reply["finish_reason"]}
        return web.json_response({"model": model, "choices": [choice], "usage": reply["usage"]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner, listener = web.AppRunner(app), server.listen("127.0.0.1", 0)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        yield server.base_url(listener)
    finally:
        await runner.cleanup()


@asynccontextmanager
async def _proxy(folder: Path, upstream: str) -> AsyncIterator[tuple[str, config.Config]]:
    file = folder / "passgate.yaml"
    file.write_text(files(__package__).joinpath("route.yaml").read_text().replace("REPLAY_URL", upstream))
    services, listener = Services(config.load(file)), server.listen("127.0.0.1", 0)
    uvicorn = server.server_for(services)
    serving = asyncio.create_task(uvicorn.serve([listener]))
    try:
        await services.warm.wait()
        yield server.base_url(listener), services.config
    finally:
        uvicorn.should_exit = True
        await serving


async def _ask(url: str, prompt: str) -> str:
    body = {"model": "coder", "temperature": 0, "messages": [{"role": "user", "content": prompt}]}
    async with aiohttp.request("POST", f"{url}/chat/completions", json=body) as response:
        await response.read()
        return response.headers["x-passgate-id"]


def _tell(request: row_format.Record, attempts: Sequence[row_format.Record]) -> bool:
    print(f"\n{textwrap.fill(request['prompt'].partition(' Reply with')[0], 100)}")
    for row in attempts:
        print(f"  {row_format.attempt_line(row)}")
        print(textwrap.indent(row_format.sanitize(row["code"] or "").rstrip(), "     | ", lambda _: True))
        if row["reason"]:
            print(f"     {row_format.one_line(row['reason'], 600)}")
    return bool(request["verdict"] == "passed")
