"""A route's own image, packages and test command."""

import io

import docker
import pytest

from tests.support.proxy import CHAT, RIGHT, WRONG, Proxy, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream

pytestmark = pytest.mark.slow

OWN_IMAGE = b"""FROM debian:bookworm-slim
RUN mkdir /opt/lib && echo 'RATE = 7' > /opt/lib/house_rules.py
ENV PYTHONPATH=/opt/lib
"""
# Perl has no plugin. This command turns the test's own output into JUnit XML, as a real runner would.
PERL = """perl -I. checks.pl > out || exit 1
{ echo '<testsuite>'; sed -E 's|^ok (.*)|<testcase name="\\1"/>|; s|^not ok (.*)|<testcase name="\\1"><failure message="not ok"/></testcase>|' out
  echo '</testsuite>'; } > $PASSGATE_REPORT"""  # noqa: E501
PERL_TESTS = {"language": "perl", "tests": 'require "sum.pl"; print add(2, 3) == 5 ? "ok" : "not ok", " adds\\n";'}
PERL_FILES = {"code_file": "sum.pl", "tests_file": "checks.pl"}
SANDBOXES = {
    "packages": {"apt": ["python3-six"], "pip": ["sortedcontainers==2.4.0"]},
    "image": {"image": "passgate-test-own-image"},
    "pytest": {"test": "! grep -n 'print(' solution.py && python3 -m pytest -q"},
    "missing": {"test": "no-such-program"},
    "perl": {"test": PERL, **PERL_FILES},
    "perl-silent": {"test": "perl -I. checks.pl", **PERL_FILES},
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    require_engine()
    docker.from_env().images.build(fileobj=io.BytesIO(OWN_IMAGE), tag="passgate-test-own-image", network_mode="none")
    with Upstream() as upstream:
        routes = {name: {"policy": "single", "model": "m", "sandbox": own} for name, own in SANDBOXES.items()}
        routes["plain"] = {"policy": "single", "model": "m"}
        config = {"models": {"m": {"base_url": upstream.url}}, "routes": routes, "sandbox": {"kind": "docker"}}
        with Proxy(tmp_path_factory.mktemp("routes"), config) as proxy:
            until(lambda: sum("sandbox: " in line for line in proxy.output) >= len(routes), 280)

            def check(route, reply, **passgate):
                upstream.script(reply)
                return proxy.ask(route, CHAT, passgate={"tests": "assert add(2, 3) == 5"} | passgate)[1]

            yield check


def test_packages_are_there_only_for_the_route_that_names_them(check):
    reply = RIGHT.replace("def ", "import six, sortedcontainers\ndef ")
    assert [check(route, reply)["verdict"] for route in ("packages", "plain")] == ["passed", "unverified"]


def test_an_own_image_keeps_its_files_and_variables(check):
    reply = "```python\nfrom house_rules import RATE\ndef add(a, b):\n    return a + b + RATE - 7\n```"
    assert check("image", reply)["verdict"] == "passed"


@pytest.mark.parametrize(
    "tests",
    [
        "assert add(2, 3) == 5",
        ">>> add(2, 3)\n5",
        "from __future__ import annotations\nfrom calc import add\ndef test_add():\n    assert add(2, 3) == 5",
    ],
)
def test_a_command_runs_after_the_judge(check, tests):
    assert check("pytest", RIGHT, tests=tests)["verdict"] == "passed"
    assert check("pytest", WRONG, tests=tests)["verdict"] == "failed"
    noisy = check("pytest", RIGHT.replace("return", "print(a); return"), tests=tests)
    assert (noisy["verdict"], "print(a)" in noisy["reason"]) == ("failed", True)


def test_a_command_does_not_weaken_the_judge(check):
    cheat = "```python\nclass Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()\n```"
    assert check("pytest", cheat)["attempts"][0]["failure"] == "tampered"


def test_a_command_that_cannot_start_is_not_the_codes_failure(check):
    result = check("missing", RIGHT)
    assert (result["verdict"], "no-such-program" in result["reason"]) == ("unverified", True)


@pytest.mark.parametrize(
    ("route", "body", "verdict", "flags"),
    [
        ("perl", "$_[0] + $_[1]", "passed", ["unsealed"]),
        ("perl", "$_[0] * $_[1]", "failed", None),
        ("perl", "$_[0] +", "failed", None),
        ("perl", "exit 0", "unverified", None),
        ("perl", "open my $f, '>>', 'checks.pl'; print $f '#'; close $f; 5", "failed", None),
        ("perl-silent", "$_[0] + $_[1]", "unverified", None),
    ],
)
def test_a_command_alone_judges_a_language_with_no_plugin(check, route, body, verdict, flags):
    reply = f"```perl\nsub add {{ {body} }}\n1;\n```\nRun it:\n```sh\nperl -I. checks.pl # and read its output\n```"
    result = check(route, reply, **PERL_TESTS)
    assert (result["verdict"], result.get("flags")) == (verdict, flags)
