"""Finding a Docker engine, losing it, and doing without. The engine is reached through a relay."""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import uuid

import pytest

from passgate.jobs import BuildSettings, SandboxSettings, SandboxUnavailable
from passgate.sandbox import containers as backend
from passgate.sandbox import images
from passgate.sandbox.backends import docker_sandbox
from tests.sandbox.jobs import Bench, containers, environment, until
from tests.support.sandboxes import make_sandbox, missing

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def no_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def sandbox(**settings):
    """As `make_sandbox`, but without calling the engine from the loop that relays to it."""
    return docker_sandbox(SandboxSettings(pool=1, build=BuildSettings(network="host"), **settings))


async def test_the_engine_stops_and_comes_back(relay):
    async with Bench(sandbox()) as bench:
        job = await bench.begin()
        relay.stop()
        assert (await job).verdict == "unverified"
        check = await bench.run("pass")
        assert check.cause == "sandbox_unavailable"
        assert "no Docker engine answers" in check.reason

        await relay.start()
        assert await bench.answer("answer = 1") == 1
        await until(lambda: len(containers(bench.environment.name)) == 1)


async def test_auto_prefers_docker_and_falls_back_when_it_is_lost(relay):
    await make_sandbox("bubblewrap").close()
    async with Bench(make_sandbox("auto", pool=1)) as bench:
        assert (await bench.prepare()).startswith("Docker")
        relay.stop()
        assert await bench.answer("answer = os.path.exists('/.dockerenv')") is False
        assert (await bench.prepare()).startswith("bubblewrap")


async def test_the_engine_is_found_through_a_context_and_its_proxies_stay_out(relay, tmp_path, monkeypatch):
    meta = tmp_path / "contexts" / "meta" / hashlib.sha256(b"mine").hexdigest()
    meta.mkdir(parents=True)
    endpoint = {"Host": f"unix://{relay.path}", "SkipTLSVerify": False}
    (meta / "meta.json").write_text(json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    config = {"currentContext": "mine", "proxies": {"default": {"ftpProxy": "ftp://me:secret@proxy.invalid"}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.delenv("DOCKER_HOST")
    async with Bench(sandbox()) as bench:
        assert "secret" not in await bench.answer("answer = str(os.environ)")
    assert relay.writers


async def test_an_engine_behind_tls(relay, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl")
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=engine"
    command = ["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, check=True, capture_output=True)
    shutil.copy(tmp_path / "cert.pem", tmp_path / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    listener = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # these would outrank ca.pem
        monkeypatch.delenv(name, raising=False)
    with contextlib.closing(await asyncio.start_server(relay.serve, sock=listener, ssl=tls)):
        async with Bench(sandbox()) as bench:
            assert await bench.answer(f"answer = len('{'x' * 500_000}')") == 500_000


async def test_auto_uses_bubblewrap_without_an_engine(no_engine):
    await make_sandbox("bubblewrap").close()
    async with Bench(make_sandbox("auto", pool=1)) as bench:
        assert (await bench.prepare()).endswith("as no Docker engine answers")
        assert await bench.answer("answer = os.getuid()") == 65534


async def test_with_no_back_end_nothing_runs(no_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Bench(make_sandbox("auto")) as bench:
        check = await bench.run(f"open('{tmp_path}/ran', 'w')")
    assert check.verdict == "unverified"
    assert "DOCKER_HOST" in check.reason
    assert "apt install bubblewrap" in check.reason
    assert not (tmp_path / "ran").exists()


async def test_a_runtime_is_never_traded_for_bubblewrap(no_engine):
    async with Bench(make_sandbox("auto", runtime="runsc")) as bench:
        assert "sandbox.runtime needs Docker" in (await bench.run("pass")).reason


async def test_the_runtime_is_checked_and_passed_to_the_engine(api):
    async with Bench(sandbox(runtime="absent")) as bench:
        with pytest.raises(SandboxUnavailable, match=r"no runtime 'absent', only .*runc"):
            await bench.prepare()
    async with Bench(sandbox(runtime="io.containerd.runc.v2")) as bench:
        await bench.prepare()
        details = api.inspect_container(containers(bench.environment.name)[0])
    assert details["HostConfig"]["Runtime"] == "io.containerd.runc.v2"
    assert details["HostConfig"]["LogConfig"]["Type"] == "none"
    assert details["Mounts"] == []


async def test_a_container_that_was_never_started_is_reaped(api, monkeypatch):
    async with Bench(sandbox()) as bench:
        await bench.prepare()
    # Under a label of its own, so that the sweep cannot reach anyone else's containers.
    label = f"passgate.test.{uuid.uuid4().hex}"
    monkeypatch.setattr(backend, "LABEL", label)
    monkeypatch.setattr(backend, "ABANDONED_SECONDS", -60)
    api.create_container(images.tag(bench.environment, BuildSettings()), "true", labels=[label])
    async with Bench(sandbox()) as bench:
        await bench.prepare()
    assert api.containers(all=True, filters={"label": label}) == []


async def test_an_image_is_built_once_with_progress_and_again_after_a_failure(api):
    async with Bench(sandbox()) as bench:
        await bench.prepare()
    # A base whose apt-get is a stand-in keeps this build quick and off the network.
    base = f"passgate-test:{uuid.uuid4().hex}"
    build = BuildSettings(base=base, network="none")
    env = environment()

    def make_base(script):
        write = f"printf '#!/bin/sh\\n{script}\\n' >/usr/bin/apt-get"
        container = api.create_container(images.tag(env, BuildSettings()), ["sh", "-c", write], network_disabled=True)
        api.start(container)
        api.wait(container)
        api.commit(container, *base.split(":"), conf={"Labels": {"test": base}})
        api.remove_container(container)

    lines = []
    make_base("echo E: no such package; exit 100")
    try:
        async with Bench(docker_sandbox(SandboxSettings(pool=1, build=build)), env) as bench:
            with pytest.raises(SandboxUnavailable, match=r"E: no such package\.$") as raised:
                await bench.prepare()
            assert (raised.value.code, (await bench.run("pass")).cause) == ("build_failed", "build_failed")
            make_base('echo stand-in "$@"')
            await asyncio.gather(bench.sandbox.prepare(env, lines.append), bench.prepare(), bench.prepare())
            assert await bench.answer("answer = 1") == 1
    finally:
        api.prune_images({"label": f"test={base}", "dangling": False})
    assert lines.count("  stand-in install -y --no-install-recommends -- python3") == 1


def test_making_a_sandbox_does_not_import_the_sdk():
    code = (
        "import sys; from passgate.jobs import SandboxSettings; from passgate.sandbox.backends import *;"
        "auto_sandbox(SandboxSettings()); print('docker' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ) == b"False\n"
