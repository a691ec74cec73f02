"""A user's machine: a home, a repository, and a shell in which the recipes of docs/reference/agents.md run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.e2e.agents import homes, scripted
from tests.support.paths import ROOT
from tests.support.proxy import SANDBOX
from tests.support.sandboxes import missing

PAGE = (ROOT / "docs/reference/agents.md").read_text()
HEADINGS = {
    "aider": "aider",
    "codex": "Codex",
    "opencode": "opencode",
    "mini": "mini-swe-agent",
    "claude": "Claude Code",
    "qwen": "Qwen Code",
}
TEST = "python3 -m pytest -q"
PRICES = {"small": {"input": 1, "output": 2}, "large": {"input": 10, "output": 20}}


def recipes(agent):
    """By `passgate run`, and by hand."""
    section = PAGE.partition(f"\n### {HEADINGS[agent]}\n")[2].partition("\n##")[0]
    by_run, by_hand = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return by_run, by_hand


def require(agent):
    if not (ROOT / ".agents" / "bin" / agent).exists():
        missing(f"{agent}: `scripts/agents install {agent}`")


def models(url):
    return {name: {"base_url": url, "api_key": "the-models-key", "price": price} for name, price in PRICES.items()}


def ladder(**workspace):
    steps = [{"model": "small", "attempts": 1}, {"model": "large", "attempts": 2, "start": "repair"}]
    return {"policy": "ladder", "steps": steps} | ({"workspace": workspace} if workspace else {})


class Laptop:
    def __init__(self, folder, closed_url):
        self.folder, self.home, self.repo, self.temp = folder, folder / "home", folder / "shop", folder / "tmp"
        self.config = folder / "passgate.yaml"
        self.temp.mkdir()
        homes.write(self.home, homes.QUIET_FILES | {".gitconfig": "[user]\nname = User\nemail = user@example.com\n"})
        homes.write(self.repo, scripted.FILES)
        path = [ROOT / ".agents" / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = {
            **{name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "LANG", "LC_"))},
            **homes.QUIET,
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker")),
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "PATH": os.pathsep.join(map(str, path)),
            "HTTPS_PROXY": closed_url.removesuffix("/v1"),  # whatever an agent would still fetch goes nowhere
        }
        self.sh("git init -q . && git add . && git commit -qm 'Open the shop'").check_returncode()

    def configure(self, **config):
        self.config.write_text(json.dumps({"sandbox": SANDBOX | {"timeout": 30, "pool": 1}} | config))

    def sh(self, script, cwd=None, **environment):
        return subprocess.run(
            ["bash", "-ec", script],
            cwd=cwd or self.repo,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )

    def run(self, agent, options=None):
        """The page's recipe, with options added for passgate. Returns the JSON, and stderr."""
        options = options or f"--config {self.config} --test '{TEST}'"
        recipe = recipes(agent)[0].replace("passgate run ", f"passgate run --json {options} ", 1)
        done = self.sh(recipe)
        assert done.returncode == 0, done.stderr
        print(done.stderr)
        return json.loads(done.stdout), done.stderr

    def run_by_hand(self, agent, url):
        done = self.sh(
            recipes(agent)[1].replace("http://127.0.0.1:4100", url.removesuffix("/v1")), NO_PROXY="127.0.0.1"
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def test_output(self):
        return self.sh(
            f"{TEST} -p no:cacheprovider", PYTHONDONTWRITEBYTECODE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
        ).stdout

    def is_green(self):
        return self.test_output().splitlines()[-1].startswith("2 passed")

    def changed(self):
        """Since the first commit, tracked or not."""
        listing = "git diff --name-only $(git rev-list --max-parents=0 HEAD); git ls-files --others --exclude-standard"
        return sorted(self.sh(listing).stdout.split())
