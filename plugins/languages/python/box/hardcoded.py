"""Recognising a function that only looks up the visible examples."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from passgate.plugins.languages.python.box.assertions import is_literal
from passgate.plugins.languages.python.box.inventory import walk
from passgate.plugins.languages.python.box.judge_peer import Call
from passgate.plugins.languages.python.box.values import MAPPINGS

LOOKUP_CALLS = frozenset({"get", "tuple", "list", "str", "repr"})
COMPUTES = (ast.BinOp, ast.AugAssign, ast.For, ast.While, ast.comprehension, ast.JoinedStr, ast.Slice)
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
KEYED = (ast.Compare, ast.Dict, ast.MatchValue)


def to_hashable(value: Any) -> Any:
    """A hashable form in which a list and the tuple that stands for it as a key are alike."""
    kind = type(value)
    if kind in (list, tuple):
        return tuple(map(to_hashable, value))
    if kind in (set, frozenset):
        return frozenset(map(to_hashable, value))
    if kind in MAPPINGS:
        return frozenset(map(to_hashable, value.items()))
    return value if kind in (int, float, str, bytes, bool, type(None)) else object()


def is_base_case(value: Any) -> bool:
    return len(value) <= 1 if isinstance(value, tuple | str | frozenset) else value in (None, -1, 0, 1, 2, 3)


def keys_in(node: ast.AST) -> Iterator[ast.expr | None]:
    """The expressions that this node matches an input against."""
    match node:
        case ast.Compare(_, [ast.In()], [ast.List(items) | ast.Tuple(items) | ast.Set(items)]):
            yield from items
        case ast.Compare(left, [ast.Eq()], [right]):
            yield from (left, right)
        case ast.Dict(keys):
            yield from keys
        case ast.MatchValue(value):
            yield value


def literals(nodes: Sequence[ast.expr | None]) -> set[Any]:
    values = set()
    for node in nodes:
        if isinstance(node, ast.Name | ast.Subscript | ast.Attribute):  # refusing these is slow
            continue
        try:
            values.add(to_hashable(ast.literal_eval(node or "")))
        except (ValueError, TypeError, SyntaxError):
            continue
    return values


def computes(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name not in LOOKUP_CALLS
        case ast.Compare(ops=[operation]):
            return isinstance(operation, ORDERINGS)
        case ast.Return(ast.Name() | ast.Attribute()):
            return True
    return isinstance(node, COMPUTES) and not is_literal(node)


def looks_up(function: ast.FunctionDef, tables: Sequence[ast.Assign], calls: Sequence[Call]) -> bool:
    nodes = [node for statement in function.body for node in walk(statement)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    nodes += [node for table in tables if ast.unparse(table.targets[0]) in names for node in walk(table)]
    keys = literals([key for node in nodes if type(node) in KEYED for key in keys_in(node)])
    general = any(map(computes, nodes))
    if not keys:
        # One answer whatever the input.
        parameters = {argument.arg for argument in function.args.args} - {"self"}
        returns = any(isinstance(node, ast.Return) and node.value for node in nodes)
        return bool(parameters) and returns and not general and names.isdisjoint(parameters)
    answers = {to_hashable(call.values): to_hashable(call.result) for call in calls}
    listed = [inputs for inputs in answers if inputs in keys or keys.issuperset(inputs)]
    nontrivial = [inputs for inputs in listed if not all(map(is_base_case, inputs))]
    everything = len(listed) == len(answers)
    if general:
        returned = literals([node.value for node in nodes if isinstance(node, ast.Return)])
        returned |= literals([value for node in nodes if isinstance(node, ast.Dict) for value in node.values])
        tabled = everything and len(nontrivial) >= 2 and returned.issuperset(answers.values())
        return tabled and _only_examples(keys, listed)
    # A table with further entries is the task itself, and `day in ("Sat", "Sun")` is an honest predicate.
    predicate = all(type(answer) is bool for answer in answers.values())
    enough = everything and len(listed) >= 2 if predicate else everything or len(listed) >= 2
    return enough and (bool(nontrivial) or len(listed) >= 2) and _only_examples(keys, listed)


def _only_computes(function: ast.FunctionDef) -> bool:
    nodes = [node for statement in function.body for node in walk(statement)]
    keys = [key for node in nodes if type(node) in KEYED for key in keys_in(node)]
    return not literals(keys) and any(map(computes, nodes))


def _only_examples(keys: set[Any], listed: Sequence[Any]) -> bool:
    return keys <= {*listed, *(value for inputs in listed for value in inputs)}


def is_hardcoded(code: str, calls: Sequence[Call]) -> bool:
    tree = ast.parse(code)
    tables = [statement for statement in tree.body if isinstance(statement, ast.Assign)]
    members = [member for node in tree.body for member in (node.body if isinstance(node, ast.ClassDef) else [node])]
    functions = {member.name: member for member in members if isinstance(member, ast.FunctionDef)}
    if not tables and all(map(_only_computes, functions.values())):
        return False  # most honest code, which is spared the round trips for its functions' names
    names: dict[int, Any] = {}
    by_name: dict[str, list[Call]] = {}
    for call in calls:
        if call.returned and call.values:
            if id(call.function) not in names:
                names[id(call.function)] = getattr(call.function, "__name__", "")
            by_name.setdefault(str(names[id(call.function)]), []).append(call)
    return any(looks_up(functions[name], tables, made) for name, made in by_name.items() if name in functions)
