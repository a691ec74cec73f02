"""How an image is named."""

import pytest

from passgate.jobs import BuildSettings, SandboxUnavailable
from passgate.sandbox import images
from tests.sandbox.jobs import environment


def test_the_tag_follows_the_recipe():
    default = BuildSettings()
    tag = images.tag(environment(apt=("a", "b")), default)
    assert tag == images.tag(environment(apt=("b", "a")), BuildSettings(network="host"))
    assert tag != images.tag(environment(apt=("a",)), default)
    assert tag != images.tag(environment(apt=("a", "b")), BuildSettings(base="debian:trixie"))
    with pytest.raises(SandboxUnavailable, match="not the name of an image"):
        images.tag(environment(), BuildSettings(base="debian\nRUN true"))
