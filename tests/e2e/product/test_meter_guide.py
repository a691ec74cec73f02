"""The worked meter of docs/guides/write-a-meter.md, run from the page's own files."""

import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.support.paths import ROOT
from tests.support.proxy import CHAT, Proxy, run, until

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guides/write-a-meter.md").read_text()
PLUGIN, FAKE_MODEL = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
[CONFIG] = re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)
PORT_IN_GUIDE = "8099"
WATTS_ABOVE_IDLE = 100


@pytest.fixture
def folder(tmp_path):
    """The reader's folder, with the fake model running on a free port."""
    (tmp_path / "power_file.py").write_text(PLUGIN)
    (tmp_path / "fake_model.py").write_text(FAKE_MODEL.replace(PORT_IN_GUIDE, "0"))
    with subprocess.Popen([sys.executable, "fake_model.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as model:
        try:
            port = model.stdout.readline().split()[-1]
            (tmp_path / "passgate.yaml").write_text(CONFIG.replace(PORT_IN_GUIDE, port))
            yield tmp_path
        finally:
            model.terminate()


def test_the_meter_puts_joules_in_the_ledger_and_null_without_a_reading(folder):
    with Proxy(folder, YAML(typ="safe").load(folder / "passgate.yaml")) as proxy:
        request_id = proxy.post("local", CHAT).headers["x-passgate-id"]
        until(lambda: proxy.rows() and proxy.story(request_id)[1][0]["energy_method"] == "measured")
        _, [attempt] = proxy.story(request_id)
        assert attempt["energy_source"] == "power_file:watts.txt"
        # Against the call's own length, so that a busy machine changes nothing.
        assert attempt["joules"] == pytest.approx(WATTS_ABOVE_IDLE * attempt["seconds"], rel=0.4)
        assert attempt["usd"] == pytest.approx(attempt["gross_joules"] / 3.6e6 * 0.15)

        (folder / "watts.txt").unlink()
        (folder / "watts.txt").symlink_to("/dev/null")  # the fake model still writes, and nothing can be read back
        proxy.wait_for("watts.txt holds no reading")
        reply = proxy.post("local", CHAT)
        assert reply.status_code == 200
        until(lambda: len(proxy.rows()) == 2)
        assert proxy.story(reply.headers["x-passgate-id"])[0]["joules"] is None


def test_doctor_shows_the_line_that_the_guide_quotes(folder):
    assert re.search(r"ok +meter plug: .*", GUIDE)[0] in run("doctor", cwd=folder).stdout
