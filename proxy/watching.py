"""The routes by which the proxy is watched."""

from fastapi import FastAPI

from passgate.proxy.completions import Front


def add_routes(app: FastAPI, front: Front) -> None:
    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}
