"""What `passgate run` decides before it starts anything."""

import json

import pytest
from typer.testing import CliRunner

from passgate.cli import app
from passgate.cli.run import run_config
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
    options = run_config.RunOptions(config=None, upstream=None, test=test, database=None, session="s")
    return run_config.load(options, root)


def test_a_missing_agent_and_a_missing_config_are_named(root):
    missing = CliRunner().invoke(app, ["run", "--", "no-such-agent"])
    assert (missing.exit_code, 'no command "no-such-agent"' in missing.output) == (127, True)
    assert "passgate init" in str(CliRunner().invoke(app, ["run", "true", "--an-agents-flag"]).exception)


def test_the_route_is_the_only_one_that_fits_this_repository(root):
    elsewhere = SINGLE | {"workspace": {"root": str(root.parent / "other")}}
    config = configure(root, routes={"theirs": elsewhere, "mine": SINGLE})
    assert run_config.choose_model(config, root, None, None, required=True) == "mine"
    assert config.routes["mine"].settings.workspace.roots == (root,)


@pytest.mark.parametrize(
    ("from_option", "from_agent", "error"),
    [
        (None, None, "Several routes fit. Choose with --model: one, two"),
        ("one", "two", '--model says "one", but the agent\'s own arguments say "two"'),
        (None, "gpt-5", 'no route or model "gpt-5"'),
        ("far", None, "is another folder"),
    ],
)
def test_a_route_that_is_unclear_or_wrong_is_refused(root, from_option, from_agent, error):
    far = SINGLE | {"workspace": {"root": str(root.parent / "other")}}
    config = configure(root, routes={"one": SINGLE, "two": SINGLE, "far": far})
    with pytest.raises(ConfigError, match=error):
        run_config.choose_model(config, root, from_option, from_agent, required=True)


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
    monkeypatch.setattr("passgate.cli.init._try_tests", lambda *_: None)
    (root / ".git").rmdir()
    commit(root, {"test_cart.py": "def test_total(): pass"})
    assert CliRunner().invoke(app, ["init"]).exit_code == 0
    options = run_config.RunOptions(config=None, upstream=None, test=test, database=None, session="s")
    config = run_config.load(options, root)
    assert config.database == f"sqlite:///{root.parent}/state/passgate/passgate.db"
    assert run_config.choose_model(config, root, None, None, required=True) == "repo"


def test_hooks_need_no_config_and_take_no_upstream(root):
    options = run_config.RunOptions(
        config=None, upstream=None, test=None, database=None, session="s", hooked_program="claude"
    )
    config = run_config.load(options, root)
    assert run_config.choose_model(config, root, None, None, required=True) == "hook"
    assert config.database == f"sqlite:///{root.parent}/state/passgate/passgate.db"
    refused = CliRunner().invoke(app, ["run", "--hook", "--upstream", URL, "--", "sh"])
    assert (refused.exit_code, "calls its own model" in refused.output) == (2, True)
