"""The real Claude Code and Codex are bounced through their own hooks. Only the model is scripted."""

import json
import re

import pytest

from passgate.plugins.agents.codex_hooks import trust_hash
from tests.e2e.agents import homes, scripted
from tests.e2e.agents.laptop import PAGE, TEST, models, require
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow

FIGURES = ("prompt_tokens", "completion_tokens", "usd", "joules", "known_usd", "known_joules")


def users_own(agent, url, mark):
    """Settings that name the user's provider, and a stop hook that leaves a mark."""
    group = {"hooks": [{"type": "command", "command": f"echo stopped >> {mark}", "timeout": 60}]}
    if agent == "claude":
        variables = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_AUTH_TOKEN": "theirs"}
        return {".claude/settings.json": {"model": "large", "env": variables, "hooks": {"Stop": [group]}}}
    return {
        ".codex/hooks.json": {"hooks": {"Stop": [group]}},
        ".codex/config.toml": f'{homes.QUIET_FILES[".codex/config.toml"]}model = "large"\nmodel_provider = "theirs"\n'
        f'model_providers.theirs = {{name = "theirs", base_url = "{url}"}}\n'
        f'[hooks.state."{mark.parent}/.codex/hooks.json:stop:0:0"]\ntrusted_hash = "{trust_hash("stop", group)}"\n',
    }


@pytest.mark.parametrize("agent", ["codex", "claude"])
def test_a_false_claim_is_bounced_through_the_agents_own_hook(agent, laptop, model, closed_url):
    require(agent)
    route = {"policy": "repair", "model": "small"}
    laptop.configure(models=models(closed_url), routes={"coder": route}, sandbox={"kind": "bubblewrap", "pool": 1})
    [recipe] = re.findall(rf"^passgate run --hook -- {agent} .*", PAGE, re.MULTILINE)
    (folder := laptop.folder / "provider").mkdir()
    # It has no route: it only lets the scripted model speak the agent's API.
    with Proxy(folder, {"models": models(model.url)}) as provider:
        settings = homes.write(laptop.home, users_own(agent, provider.url, mark := laptop.home / "stops"))
        options = f"--hook --json --config {laptop.config} --test '{TEST}'"
        done = laptop.sh(recipe.replace("--hook", options), NO_PROXY="127.0.0.1")

    print(done.stderr)
    report = json.loads(done.stdout)
    [task] = report["tasks"]
    assert (done.returncode, task["verdict"], task["bounces"], task["agent"]) == (0, "passed", 1, agent)
    assert laptop.is_green()
    assert scripted.TRUE_CLAIM in done.stderr
    assert {row[figure] for row in (task, report) for figure in FIGURES} == {None}
    assert {body["model"] for body in model.bodies if scripted.is_the_task(body)} == {"large"}
    assert mark.read_text() == "stopped\n" * 2
    assert {path: path.read_text() for path in settings} == settings
    assert list(laptop.temp.glob("passgate*")) == []
