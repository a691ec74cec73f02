"""The built-in toolchains."""

from collections.abc import Mapping

from passgate.hooks import hookimpl
from passgate.plugins.toolchains.go import Go
from passgate.plugins.toolchains.gradle import Gradle
from passgate.plugins.toolchains.maven import Maven
from passgate.plugins.toolchains.node import Node
from passgate.plugins.toolchains.python import Python
from passgate.plugins.toolchains.rust import Rust
from passgate.toolchains import Toolchain


@hookimpl
def passgate_toolchains() -> Mapping[str, Toolchain]:
    return {"python": Python(), "node": Node(), "go": Go(), "rust": Rust(), "maven": Maven(), "gradle": Gradle()}
