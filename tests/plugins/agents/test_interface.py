"""The built-in agents use the interface that any plugin has."""

import ast
import inspect

import pytest

from passgate import Agent
from passgate.plugins.agents import passgate_agents


@pytest.mark.parametrize("agent", passgate_agents().values(), ids=passgate_agents())
def test_a_built_in_agent_neither_overrides_nor_calls_anything_private(agent):
    own = vars(type(agent))
    tree = ast.parse(inspect.getsource(type(agent)))
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    private = {name for name in {*used, *own} if name.startswith("_") and not name.startswith("__")}
    assert {name for name in private if hasattr(Agent, name) or name not in own} == set()


def test_every_method_of_agent_is_documented():
    assert [name for name, method in inspect.getmembers(Agent, inspect.isfunction) if not method.__doc__] == []
