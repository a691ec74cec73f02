"""Calls the code as LeetCode would. It runs in the code's process, and is never told the answer."""

import ast
import builtins
import importlib
import json
import re
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from passgate.plugins.languages.python.box.errors import CANDIDATE_MODULE
from passgate.plugins.languages.python.box.values import is_numpy

# As if each were imported with `*` in this order, and then by name.
MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator sys typing"
)
VALUE_FIELDS = ("val", "value", "data", "key")
MAX_NODES = 200_000


class ListNode:
    def __init__(self, val: Any = 0, next: Any = None) -> None:
        self.val, self.next = val, next


class TreeNode:
    def __init__(self, val: Any = 0, left: Any = None, right: Any = None) -> None:
        self.val, self.left, self.right = val, left, right


def _implicit_names() -> dict[str, Any]:
    modules = {name: importlib.import_module(name) for name in MODULES.split()}
    names = {
        name: getattr(module, name)
        for module in modules.values()
        for name in getattr(module, "__all__", vars(module))
        if not name.startswith("_")
    }
    # typing's aliases of these cannot all be called.
    names |= {name: getattr(modules["collections"], name) for name in modules["collections"].__all__}
    return names | modules | {"json": json, "ListNode": ListNode, "TreeNode": TreeNode}


IMPLICIT_NAMES = _implicit_names()


def supply_implicit_names(code: str) -> None:
    for name in IMPLICIT_NAMES.keys() & set(re.findall(r"\w+", code)):
        vars(builtins).setdefault(name, IMPLICIT_NAMES[name])


def perform(text: str) -> Any:
    """Make a plan's calls, and give the answer as plain values."""
    plan = json.loads(text)
    namespace = vars(sys.modules[CANDIDATE_MODULE])
    (name, values, shapes), *later = plan["steps"]
    if (plan["owner"] or name) not in namespace:
        raise NameError(f"the code does not define {plan['owner'] or name}")
    target = namespace[plan["owner"] or name]
    arguments = _arguments(values, shapes, namespace)
    if plan["answer"] == "each":
        instance = target(*arguments)
        results = (getattr(instance, step[0])(*_arguments(step[1], step[2], namespace)) for step in later)
        return [None, *map(_to_plain_data, results)]
    result = (getattr(target(), name) if plan["owner"] else target)(*arguments)
    if plan["answer"] == "argument":
        return _to_plain_data(arguments[0]) or []
    # A node that was looked for is written as its value.
    return _to_plain_data(_value(result) if plan["answer"] == "value" and _is_node(result) else result)


def _arguments(values: str, shapes: list[str], namespace: Mapping[str, Any]) -> list[Any]:
    """Nodes are of the code's own class if it has one."""
    tree, linked_list = namespace.get("TreeNode", TreeNode), namespace.get("ListNode", ListNode)
    nodes: list[Any] = []
    arguments = []
    for value, shape in zip(ast.literal_eval(values), shapes, strict=True):
        if shape and not isinstance(value, list):  # `p = 5` is the node of that value
            value = next((node for node in nodes if _value(node) == value), value)
        elif shape == "tree":
            value = _tree(value, tree, nodes)
        elif shape == "linked_list":
            value = _linked_list(value, linked_list, nodes)
        elif shape:
            value = [
                _tree(each, tree, nodes) if shape == "trees" else _linked_list(each, linked_list, nodes)
                for each in value
            ]
        arguments.append(value)
    return arguments


def _tree(values: list[Any], kind: Any, made: list[Any]) -> Any:
    nodes = [None if value is None else kind(value) for value in values]
    children = iter(nodes[1:])
    for node in nodes:
        if node is not None:
            node.left, node.right = next(children, None), next(children, None)
            made.append(node)
    return nodes[0] if nodes else None


def _linked_list(values: list[Any], kind: Any, made: list[Any]) -> Any:
    nodes = list(map(kind, values))
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        node.next = following
    made += nodes
    return nodes[0] if nodes else None


def _is_node(value: Any) -> bool:
    return hasattr(value, "left") or hasattr(value, "next")


def _value(node: Any) -> Any:
    return next((getattr(node, field) for field in VALUE_FIELDS if hasattr(node, field)), None)


def _to_plain_data(value: Any) -> Any:
    if is_numpy(value):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, Mapping):
        return {key: _to_plain_data(member) for key, member in value.items()}
    if _is_node(value):
        return _flatten(value)
    if isinstance(value, Collection | Iterator) and not isinstance(value, str):
        return list(map(_to_plain_data, value))
    return repr(value)


def _flatten(first: Any) -> list[Any]:
    """A linked list in order, or a tree by levels."""
    links = ("left", "right") if hasattr(first, "left") else ("next",)
    values, pending = [], deque([first])
    while pending:
        node = pending.popleft()
        values.append(None if node is None else _to_plain_data(_value(node)))
        if node is not None:
            pending += [getattr(node, link) for link in links]
        if len(values) > MAX_NODES:
            raise ValueError("the nodes of the answer form a cycle")
    while values and values[-1] is None:
        values.pop()
    return values
