from importlib.resources import files

import pytest

from passgate import config
from passgate.config import ConfigError

GOOD = """\
models:
  local:
    base_url: http://127.0.0.1:8080/v1/
    meter: gpu0
  big:
    model: anthropic/claude-sonnet-4-5
    api_key: ${TEST_KEY}
routes:
  coder:
    policy: ladder
    steps:
      - {model: local, attempts: 3, retry: {compile: repair}, temperature: 0.8}
      - {model: big, attempts: 1}
    limits: {seconds: 240, usd: 1e-1, tokens: 50000, joules: 20000}
  repo:
    policy: repair
    model: local
    workspace: {root: ~/src/shop, test: python3 -m pytest -q}
meters:
  gpu0:
    kind: amdgpu
    pci: 0000:03:00.0
sandbox:
  memory: 512m
electricity: 0.15
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "secret")
    monkeypatch.chdir(tmp_path)

    def load(text):
        file = tmp_path / "passgate.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(file.relative_to(tmp_path))

    return load


@pytest.mark.parametrize(
    "text",
    [GOOD, GOOD.encode("utf-8-sig"), GOOD.encode("utf-16"), GOOD.replace("\n", "\r\n"), GOOD.replace(" ", "\xa0")],
    ids=range(5),
)
def test_a_config_loads_however_it_was_saved(load, tmp_path, text):
    loaded = load(text)
    assert (loaded.models["local"].model, loaded.models["local"].base_url) == ("local", "http://127.0.0.1:8080/v1")
    assert loaded.models["big"].api_key.get_secret_value() == "secret"
    assert loaded.routes["coder"].settings.limits.usd == 0.1
    assert loaded.meters["gpu0"].settings.pci == "0000:03:00.0"  # YAML 1.1 would read a number in base 60
    assert loaded.sandbox.memory == 512 * 2**20
    assert loaded.database == f"sqlite:///{tmp_path}/passgate.db"


def test_the_starter_loads_as_written_and_with_everything_turned_on(load, monkeypatch):
    starter = files("passgate.cli").joinpath("starter.yaml").read_text()
    assert list(load(starter).routes) == ["coder", "feedback", "baseline"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "x")
    settings = [line for line in starter.splitlines() if not line.startswith(("# `", "# A "))]
    uncommented = [line.replace("# ", "", 1) if line.lstrip().startswith("#") else line for line in settings]
    assert load("\n".join(uncommented)).routes["coder"].models == ["local", "big"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("routes:", "route:", '8: route: unknown key; did you mean "routes"?'),
        ("base_url", "baseurl", '3: models.local.baseurl: unknown key; did you mean "base_url"?'),
        ("attempts: 1", "atempts: 1", '13: routes.coder.steps[1].atempts: unknown key; did you mean "attempts"?'),
        ("seconds:", "second:", '14: routes.coder.limits.second: unknown key; did you mean "seconds"?'),
        ("  memory", "  memmory", '24: sandbox.memmory: unknown key; did you mean "memory"?'),
        ("    pci", "    pcie", '22: meters.gpu0.pcie: unknown key; did you mean "pci"?'),
        ("ladder", "lader", '10: routes.coder.policy: there is no "lader"; did you mean "ladder"?'),
        ("model: big", "model: bigg", '13: routes.coder.steps[1].model: there is no model "bigg"; did you mean "big"?'),
        ("meter: gpu0", "meter: gpu", '4: models.local.meter: there is no "gpu"; did you mean "gpu0"?'),
        (
            "{compile: repair}",
            "repiar",
            '12: routes.coder.steps[0].retry: "repiar" is not allowed; did you mean "repair"',
        ),
        (
            "compile:",
            "compiel:",
            '12: routes.coder.steps[0].retry.compiel: "compiel" is not allowed; did you mean "comp',
        ),
        ("attempts: 3", "attempts: 0", "12: routes.coder.steps[0].attempts: should be greater than or equal to 1"),
        ("    model: local\n", "", "15: routes.repo.model: this key is required"),
        ("http://", "", "3: models.local.base_url: should be a URL"),
        ("TEST_KEY", "UNSET_KEY", "7: models.big.api_key: the environment variable UNSET_KEY is not set"),
        ("electricity: 0.15", "", '14: routes.coder.limits.usd: model "local" has no price'),
        ("    meter: gpu0", "    price: {input: 0, output: 0}", "14: routes.coder.limits.joules: no model under"),
        ("electricity: 0.15", "electricity: 0,15", "25: electricity: should be a valid number"),
        ("  big:", "  local:", '5: found duplicate key "local"'),
        ("    meter", "\tmeter", "4: YAML is indented with spaces, not tabs"),
        ("electricity", "plugins: [nope.py]\nelectricity", "25: plugins[0]: there is no Python file nope.py"),
    ],
)
def test_an_error_names_the_file_line_and_key(load, old, new, message):
    with pytest.raises(ConfigError) as raised:
        load(GOOD.replace(old, new))
    assert str(raised.value).startswith(f"passgate.yaml:{message}")


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [1,1,1,1,1,1,1,1,1]\n"
        + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi")),  # noqa: B905
        "a: &a [*a]",
        "a: " + "[" * 1000,
        "#" * 2**21,
        "",
        b"models: caf\xe9",
    ],
    ids=["aliases", "cycle", "deep", "large", "empty", "latin-1"],
)
def test_an_unreasonable_file_is_refused(load, text):
    with pytest.raises(ConfigError, match=r"^passgate\.yaml"):
        load(text)


def test_an_analyst_needs_no_provider_keys(tmp_path):
    (file := tmp_path / "passgate.yaml").write_text(GOOD.replace("TEST_KEY", "UNSET") + "database: sqlite:///a/b.db")
    assert config.load_for_analysis(file).database == f"sqlite:///{tmp_path}/a/b.db"


def test_a_policy_keeps_a_parameter_whose_name_routes_have_since_taken(load, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from passgate import ModelName, hookimpl\n"
        "def mine(task, model: ModelName, mode: str = 'careful', external: int = 0):\n"
        "    yield mode, external\n"
        "@hookimpl\n"
        "def passgate_policies():\n"
        "    return {'mine': mine}\n"
    )
    route = load(
        "plugins: [mine.py]\nmodels: {m: {base_url: 'http://127.0.0.1:8080/v1'}}\n"
        "routes: {r: {policy: mine, model: m, mode: fast}}"
    ).routes["r"]
    assert next(route.start(None)) == ("fast", 0)
    assert (route.settings.mode, route.settings.external) == ("enforce", True)


@pytest.mark.parametrize(
    ("url", "is_hidden"),
    [
        ("me:hunter2@db.example/passgate", True),
        ("me@db.example/passgate?password=hunter2", True),
        ("me:${TEST_KEY}@db.example/passgate", False),
        ("me@db.example:5432/passgate", False),
    ],
)
def test_a_config_with_the_databases_password_is_kept_from_sandboxes(load, url, is_hidden):
    assert bool(load(f"{GOOD}database: 'postgresql://{url}'").secret_files) == is_hidden
