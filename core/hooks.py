"""The plugin interface. The built-ins use these same hooks, and a plugin's name replaces a built-in's."""

from collections.abc import Callable, Mapping, Sequence

import pluggy

from passgate.jobs import Extractor, Language, Sandbox
from passgate.policy import Policy
from passgate.providers import Provider
from passgate.sensors import Sensor
from passgate.toolchains import Toolchain
from passgate.verify.turns.agent import Agent

hookspec = pluggy.HookspecMarker("passgate")
hookimpl = pluggy.HookimplMarker("passgate")


@hookspec
def passgate_policies() -> Mapping[str, Policy]:
    """Policies, by the name that a route's `policy` gives."""
    raise NotImplementedError


@hookspec
def passgate_providers() -> Mapping[str, Callable[[], Provider]]:
    """Providers, by the name that a model's `provider` gives."""
    raise NotImplementedError


@hookspec
def passgate_extractors() -> Mapping[str, Extractor]:
    """Ways to find code in text. Plugins' are tried before the built-in one."""
    raise NotImplementedError


@hookspec
def passgate_languages() -> Mapping[str, Language]:
    """Languages, by the name that a request's `passgate.language` gives."""
    raise NotImplementedError


@hookspec
def passgate_toolchains() -> Mapping[str, Toolchain]:
    """Ecosystems, by name. Each finds its projects in a repository, and says how to install and test them."""
    raise NotImplementedError


@hookspec
def passgate_meters() -> Mapping[str, Callable[..., Sequence[Sensor]]]:
    """Ways to find devices, by a meter's `kind`. Parameters are the meter's keys. They raise SensorError."""
    raise NotImplementedError


@hookspec
def passgate_agents() -> Mapping[str, Agent]:
    """Coding agents, by the name that the ledger shows. Plugins' are asked first whether a request is theirs."""
    raise NotImplementedError


@hookspec
def passgate_sandboxes() -> Mapping[str, Callable[..., Sandbox]]:
    """Sandboxes, by `sandbox.kind`. The first parameter gets the SandboxSettings. The others are more keys there."""
    raise NotImplementedError
