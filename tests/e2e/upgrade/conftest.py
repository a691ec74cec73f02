"""The released version's real code and docs, taken from the repository's history."""

import subprocess

import pytest

from tests.support.paths import ROOT

RELEASE = "f686f42"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the release's docs, and its package `passgate` laid out as it is installed."""
    folder = tmp_path_factory.mktemp("release")
    packages = ("analysis", "ledger", "plugins", "policies", "proxy", "sandbox")
    command = ["git", "archive", RELEASE, "README.md", "docs", "core", *packages]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.fail(f"commit {RELEASE} is needed, so clone with the whole history: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    (folder / "core").rename(folder / "passgate")
    for name in packages:
        (folder / name).rename(folder / "passgate" / name)
    return folder
