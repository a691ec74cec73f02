"""What `passgate run` decides before it starts anything."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from passgate.cli import app
from passgate.cli.run import launchers, run_config, summary
from passgate.config import ConfigError
from tests.support.repositories import commit

URL = "http://127.0.0.1:9/v1"
SINGLE = {"policy": "single", "model": "local"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "shop"


def configure(root, test=None, **keys):
    (root / "passgate.yaml").write_text(json.dumps({"models": {"local": {"base_url": URL}}, **keys}))
    choices = run_config.RunConfig(config=None, upstream=None, test=test, database=None, session="s")
    return run_config.configure(choices, root)


def launch(agent, *arguments, scratch, needs_key=False, **environment):
    launcher = launchers.for_program(agent)
    arguments, models = launcher.without_models(list(arguments))
    target = launchers.Target(
        url=URL,
        model=models.main or "coder",
        other_models=models.others,
        needs_key=needs_key,
        environment=environment,
        scratch=scratch,
    )
    return launcher.launch(target, arguments)


def test_a_missing_agent_and_a_missing_config_are_named(root):
    missing = CliRunner().invoke(app, ["run", "--", "no-such-agent"])
    assert (missing.exit_code, 'no command "no-such-agent"' in missing.output) == (127, True)
    assert "passgate init" in str(CliRunner().invoke(app, ["run", "true", "--an-agents-flag"]).exception)


def test_the_route_is_the_only_one_that_fits_this_repository(root):
    elsewhere = SINGLE | {"workspace": {"root": str(root.parent / "other")}}
    config = configure(root, routes={"theirs": elsewhere, "mine": SINGLE})
    assert run_config.model(config, root, None, None, required=True) == "mine"
    assert config.routes["mine"].settings.workspace.roots == (root,)


@pytest.mark.parametrize(
    ("ours", "agents", "error"),
    [
        (None, None, "Several routes fit. Choose with --model: one, two"),
        ("one", "two", '--model says "one", but the agent\'s own arguments say "two"'),
        (None, "gpt-5", 'no route or model "gpt-5"'),
        ("far", None, "is another folder"),
    ],
)
def test_a_route_that_is_unclear_or_wrong_is_refused(root, ours, agents, error):
    far = SINGLE | {"workspace": {"root": str(root.parent / "other")}}
    config = configure(root, routes={"one": SINGLE, "two": SINGLE, "far": far})
    with pytest.raises(ConfigError, match=error):
        run_config.model(config, root, ours, agents, required=True)


def test_the_test_flag_replaces_only_the_command(root):
    route = SINGLE | {"workspace": {"root": str(root), "test": "make check", "bounces": 2}}
    workspace = configure(root, test="make quick", routes={"one": route}).routes["one"].settings.workspace
    assert (workspace.test, workspace.bounces) == ("make quick", 2)


def test_the_ledger_is_in_the_repository_only_if_the_user_put_it_there(root):
    assert configure(root).database == f"sqlite:///{root.parent}/state/passgate/passgate.db"
    assert configure(root, database="sqlite:///passgate.db").database == f"sqlite:///{root}/passgate.db"
    (root / "passgate.db").touch()
    assert configure(root).database == f"sqlite:///{root}/passgate.db"


@pytest.mark.parametrize("test", [None, "make check"])
def test_what_init_writes_needs_no_flag_and_keeps_the_ledger_out_of_the_repository(root, monkeypatch, test):
    monkeypatch.setattr("passgate.cli.init._try", lambda *_: None)
    (root / ".git").rmdir()
    commit(root, {"test_cart.py": "def test_total(): pass"})
    assert CliRunner().invoke(app, ["init"]).exit_code == 0
    choices = run_config.RunConfig(config=None, upstream=None, test=test, database=None, session="s")
    config = run_config.configure(choices, root)
    assert config.database == f"sqlite:///{root.parent}/state/passgate/passgate.db"
    assert run_config.model(config, root, None, None, required=True) == "repo"


@pytest.mark.parametrize("command", ["codex exec --oss", "opencode run --attach=x", "aider --openai-api-base x"])
def test_flags_that_lead_past_the_proxy_are_refused(command, tmp_path):
    with pytest.raises(ConfigError, match="would not go through the proxy"):
        launch(*command.split(), scratch=tmp_path)


def test_the_users_own_flags_and_inline_settings_are_kept(tmp_path):
    arguments, _ = launch("/opt/codex", "-c", "a=1", "exec", "--model=big", "--", "--oss", "-m", scratch=tmp_path)
    assert (arguments[:3], arguments[-3:]) == (["-c", "a=1", "exec"], ["--", "--oss", "-m"])
    assert 'model="big"' in arguments

    arguments, _ = launch("aider", "-m", "a message", "--weak-model", "openai/cheap", scratch=tmp_path)
    assert arguments[:2] == ["-m", "a message"]
    assert arguments[arguments.index("--weak-model") + 1] == "openai/cheap"

    theirs = '{"theme": "dark", "env": {"A": "1", "ANTHROPIC_BASE_URL": "theirs"}}'
    arguments, _ = launch("claude", "--settings", theirs, scratch=tmp_path)
    settings = json.loads(Path(arguments[1]).read_text())
    assert (settings["theme"], settings["env"]["A"], settings["env"]["ANTHROPIC_BASE_URL"]) == ("dark", "1", URL[:-3])

    _, environment = launch("opencode", scratch=tmp_path, OPENCODE_CONFIG_CONTENT='{"share": "disabled"}', NO_PROXY="a")
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"])["share"] == "disabled"
    assert environment["NO_PROXY"] == environment["no_proxy"] == "a,127.0.0.1"


@pytest.mark.parametrize("agent", [*launchers.KNOWN, "another"])
def test_an_upstream_gets_the_users_key_and_no_command_line_shows_it(agent, tmp_path):
    keys = {"OPENAI_API_KEY": "secret", "ANTHROPIC_API_KEY": "secret", "MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path)}
    arguments, environment = launch(agent, scratch=tmp_path, needs_key=True, **keys)
    read = {"codex": "PASSGATE_API_KEY", "opencode": "PASSGATE_API_KEY", "claude": "ANTHROPIC_API_KEY"}
    assert environment[read.get(agent, "OPENAI_API_KEY")] == "secret"
    assert "secret" not in " ".join(arguments)


def test_a_total_with_an_unknown_part_is_a_floor():
    row = {"requests": 1, "prompt_tokens": 9, "completion_tokens": 1, "joules": None, "known_joules": None}
    rows = [row | {"usd": 0.5, "known_usd": None}, row | {"usd": None, "known_usd": 0.25}]
    total = summary.total_of(rows)
    assert (total["usd"], total["known_usd"], total["known_joules"]) == (None, 0.75, None)
    said = "in all: 2 requests, about 18+2 tokens, at least $0.750000, energy unknown"
    assert summary.total_line(total, {"tokens_source"}) == said
    assert "$0.000000" in summary.total_line(summary.total_of([row | {"usd": 0.0, "known_usd": None}]))
