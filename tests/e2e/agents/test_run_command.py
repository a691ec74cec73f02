"""`passgate run` as a process, around small stand-in agents."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import docker
import pytest

from tests.e2e.agents import scripted
from tests.e2e.agents.laptop import TEST, ladder, models
from tests.support.proxy import COMMAND, until
from tests.support.upstream import Upstream, refuse

pytestmark = pytest.mark.slow

ASKS = """
import json, os, sys, urllib.request
def ask(*messages, **fields):
    body = json.dumps({"model": os.environ["OPENAI_MODEL"], "messages": messages, **fields}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})) as answer:
        return json.load(answer)["choices"][0]["message"]
"""
USES_A_SHELL = f"""{ASKS}
import subprocess
tools = [{{"type": "function", "function": {{"name": name}}}} for name in ("bash", "think")]
messages = [{{"role": "user", "content": "{scripted.TASK}"}}]
while (reply := ask(*messages, tools=tools)).get("tool_calls"):
    [call] = reply["tool_calls"]
    subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True, check=True)
    messages += [reply, {{"role": "tool", "tool_call_id": call["id"], "content": ""}}]
print(reply["content"], end="")
sys.exit(7)
"""
WAITS = "import os, time; print(os.getpid(), os.environ['OPENAI_BASE_URL'], flush=True); time.sleep(120)"
COUNTS_CTRL_C = f"""{ASKS}
import signal
count = []
signal.signal(signal.SIGINT, lambda *_: (count.append(1), os.write(1, b"interrupted\\n")))
print("terminal:", all(map(os.isatty, (0, 1, 2))), flush=True)
print("reply:", ask({{"role": "user", "content": input()}})["content"], len(count), flush=True)
os._exit(0)
"""
NOISY_PLUGIN = """
import logging, sys
from passgate import Attempt, hookimpl
def noisy(task):
    logging.getLogger("passgate").warning("a warning from the proxy")
    yield Attempt("small", task.messages)
@hookimpl
def passgate_policies():
    return {"noisy": noisy}
"""
LAUNCHER_PLUGIN = """
from passgate import Agent, hookimpl
from passgate.verify.turns.launcher import Launcher
def prepare(context, arguments):
    return [*arguments, "--server", context.url], {"TINKER_MODEL": context.model}
class Tinker(Agent):
    def launcher(self, program):
        return Launcher(prepare, model_flags=["--llm"]) if program == "tinker" else None
@hookimpl
def passgate_agents():
    return {"tinker": Tinker()}
"""
TINKER = f"""#!{sys.executable}{ASKS}
os.environ.update(OPENAI_BASE_URL=sys.argv[-1], OPENAI_MODEL=os.environ["TINKER_MODEL"])
print(sys.argv[1:-1], ask({{"role": "user", "content": "Hello"}})["content"])
"""


def start(laptop, agent, *options, cwd=None, before=(), **streams):
    command = [*before, *COMMAND, "run", *map(str, options), "--", sys.executable, "-P", "-c", agent]
    streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    return subprocess.Popen(command, cwd=cwd or laptop.repo, env=laptop.environment, text=True, **streams)


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.split(":")[2].removesuffix("/v1")))) == 0


def test_from_a_subfolder_an_unknown_agent_is_gated_and_nothing_is_left(laptop, model):
    laptop.config = laptop.repo / "passgate.yaml"
    laptop.configure(models=models(model.url), routes={"coder": ladder()})
    output, errors = (run := start(laptop, USES_A_SHELL, "--test", TEST, cwd=laptop.repo / "shop")).communicate()
    assert (run.returncode, output) == (7, scripted.TRUE_CLAIM), errors
    assert laptop.is_green()
    assert f"passgate: PASSED     {scripted.TASK}" in errors.splitlines()
    assert errors.splitlines()[-2] == "passgate: in all: 4 requests, 500+100 tokens, $0.004480, energy unknown"
    assert laptop.changed() == ["passgate.yaml", "shop/cart.py", "shop/prices.py"]
    assert list(laptop.temp.iterdir()) == []
    listed = laptop.sh(errors.splitlines()[-1].partition("for each request: ")[2] + " --json")
    assert len(listed.stdout.splitlines()) == 4


def test_the_terminal_and_ctrl_c_are_the_agents(laptop, model):
    (laptop.folder / "noisy.py").write_text(NOISY_PLUGIN)
    laptop.configure(models=models(model.url), routes={"coder": {"policy": "noisy"}}, plugins=["noisy.py"])
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    run = start(laptop, COUNTS_CTRL_C, "--config", laptop.config, before=["setsid", "--ctty"], **streams)
    screen = bytearray()

    def shows(text):
        if select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return text in screen

    until(lambda: shows(b"terminal: True"), 250)
    os.write(keyboard, b"\x03")
    until(lambda: shows(b"interrupted"))
    os.write(keyboard, b"hello\n")
    until(lambda: shows(b"reply:"))
    until(lambda: shows(b"in all: 1 request,") or not os.write(keyboard, b"\x03"))  # and some too many
    run.wait()
    assert screen.index(b"reply: Cart total 1\r\n") < screen.index(b"a warning from the proxy")
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_reaches_the_agent_and_the_summary_still_comes(laptop, closed_url, number):
    laptop.configure(models=models(closed_url))
    run = start(laptop, WAITS, "--config", laptop.config, "--json")
    url = until(lambda: (line := run.stderr.readline())[0].isdigit() and line.split()[1])
    run.send_signal(number)
    output, errors = run.communicate()
    report = json.loads(output)
    assert run.returncode == report["exit_status"] == 128 + number
    assert (report["requests"], report["usd"], report["tasks"]) == (0, None, [])
    assert "no request reached" in errors
    assert not is_listening(url)


def test_a_plugin_launches_its_own_agent_and_a_run_with_no_task_says_so(laptop, model):
    (laptop.folder / "plugin.py").write_text(LAUNCHER_PLUGIN)
    (tinker := laptop.folder / "tinker").write_text(TINKER)
    tinker.chmod(0o755)
    laptop.configure(models=models(model.url), plugins=["plugin.py"])
    run = laptop.sh(f"passgate run --config {laptop.config} -- {tinker} --llm large --quiet")
    assert run.stdout == "['--quiet', '--server'] Cart total\n", run.stderr
    assert [body["model"] for body in model.bodies] == ["large"]
    assert "the repository was not tested" in run.stderr
    assert "in all: 1 request" in run.stderr


def test_when_killed_it_leaves_no_proxy_and_no_container(laptop, closed_url):
    memory = 251  # tells its boxes from those of other tests
    laptop.configure(
        models=models(closed_url), routes={"coder": ladder()}, sandbox={"kind": "docker", "memory": f"{memory}m"}
    )
    engine = docker.from_env()

    def boxes():
        found = engine.containers.list(all=True, filters={"label": "passgate.sandbox"}, ignore_removed=True)
        return [box for box in found if box.attrs["HostConfig"]["Memory"] == memory * 2**20]

    run = start(laptop, WAITS, "--config", laptop.config, "--test", TEST)
    agent, url = run.stdout.readline().split()
    assert until(boxes)
    run.kill()
    os.kill(int(agent), signal.SIGKILL)
    run.communicate()
    until(lambda: not boxes() and not is_listening(url))
    engine.close()


def test_a_ledger_that_cannot_be_opened_stops_it_before_the_agent(laptop):
    ledger = Path(laptop.repo / ".gitignore" / "passgate.db")
    with Upstream(lambda body: refuse(500)) as unused:
        run = start(laptop, "print('started')", "--upstream", unused.url, "--database", f"sqlite:///{ledger}")
        output, errors = run.communicate()
    assert (run.returncode, output) == (2, "")
    assert f"cannot open the ledger at {ledger}" in errors
    assert "Traceback" not in errors
