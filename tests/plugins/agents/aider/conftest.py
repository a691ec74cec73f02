import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.sandboxes import missing

PYTHON = ROOT / ".agents" / "aider" / "bin" / "python"


@pytest.fixture(scope="session")
def real_aider(tmp_path_factory):
    """Gives cases to drive_aider.py, and returns what aider sent and wrote for each."""
    if not PYTHON.exists():
        missing("aider: run `scripts/agents install aider`")

    def run(cases):
        home = tmp_path_factory.mktemp("home")
        done = subprocess.run(
            [PYTHON, "-P", Path(__file__).with_name("drive_aider.py")],
            input=json.dumps(cases),
            cwd=tmp_path_factory.mktemp("repository"),
            env={"PATH": os.environ["PATH"], "HOME": str(home), "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout)

    return run
