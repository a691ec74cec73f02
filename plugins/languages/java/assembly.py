"""Makes one program of a reply's blocks, with what it uses from the prompt."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import dropwhile, takewhile

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.plugins.languages.java.required_symbols import (
    RequiredSymbols,
    is_junit,
    methods_in,
    reachable_from,
    types_in,
)
from passgate.plugins.languages.java.source_files import SourceClass, classes_of, to_candidate
from passgate.plugins.languages.java.syntax import FENCE_TAGS, Item, identifiers_of, new_class, parse, parse_block

MAX_PARTS = 64
EXCERPT = "the reply changes part of the code, and does not give the whole of what is tested"

_ELISION = re.compile(
    r"^[ \t]*+(?:\.\.\.[ \t]*+$|(?://|/\*)[ \t(]*+\.\.\."
    r"|(?://|/\*).{0,80}?\b(?:rest of (?:the |your )?(?:code|class|methods?|file|implementation)"
    r"|(?:methods?|code|fields?) (?:\w++ )?unchanged|existing (?:code|methods?)|same as (?:before|above)))",
    re.M | re.I,
)


def assemble(blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
    required = RequiredSymbols.of(tests)
    prompt = _Prompt(tests.context, required)
    reply = _Reply(prompt, required)
    parsed = [items for items in map(parse_block, blocks) if items]
    if len(parsed) + sum(item.kind == "package" for items in parsed for item in items) > MAX_PARTS:
        raise Unverifiable(f"the reply has more than {MAX_PARTS} blocks and packages of Java", code="too_large")
    for items in parsed:
        reply.read(items)
    if not reply.defines_tested_code():
        for items in parsed:
            reply.read_body(items)
    if not reply.defines_tested_code():
        _raise_if_unverifiable(blocks, tests, prompt)
        # Code under other names goes to javac all the same, whose message says what the tests miss.
        return to_candidate(_rename_clashes(reply.all_classes(), required), reply.imports, prompt.imports)

    classes = {**prompt.complete_classes(), **{name: reply.with_prompt_helpers(name) for name in reply.classes}}
    program = _rename_clashes(_reachable_classes(classes, required), required)
    if prompt.has_implementation and any(_ELISION.search(block.text) for block in blocks if block.fenced):
        raise Unverifiable(EXCERPT, code="partial_code")
    return to_candidate(program or _rename_clashes(reply.all_classes(), required), reply.imports, prompt.imports)


class _Prompt:
    """The code that the user gave."""

    def __init__(self, context: str, required: RequiredSymbols) -> None:
        items = parse(context)
        self.imports = [item for item in items if item.kind == "import"]
        self.classes = {each.item.name: each.without_tests(required) for each in classes_of(items)}
        if bare := [item for item in items if item.kind == "method"]:
            owner = self.class_for(bare, required)
            self.classes.setdefault(owner, SourceClass(_class_around(owner, bare, required)))
        tested = required.tested_methods(each.item for each in self.classes.values())
        self.stubs = [method for method in tested if method.is_stub]
        self.has_implementation = bool(tested) and not self.stubs
        """The user has a whole version of the tested code, and wants it changed."""

    def class_for(self, members: Sequence[Item], required: RequiredSymbols) -> str:
        """The class in which bare members belong."""
        names = dict.fromkeys(member.name for member in members if member.kind == "method")
        for name, each in self.classes.items():
            if each.item.node.type != "interface_declaration" and any(m.name in names for m in each.item.members):
                return name
        return next(filter(None, map(required.class_of, names)), "Solution")

    def complete_classes(self) -> dict[str, SourceClass]:
        stubs = set(self.stubs)
        return {name: each for name, each in self.classes.items() if stubs.isdisjoint(each.item.members)}


class _Reply:
    def __init__(self, prompt: _Prompt, required: RequiredSymbols) -> None:
        self.classes: dict[str, SourceClass] = {}
        self.imports: list[Item] = []
        self._prompt, self._required = prompt, required
        self._own_items: list[Item] = []
        """What the model itself wrote, apart from its tests."""
        self._bare_members: list[Item] = []
        self._is_implementation = cache(self._implements_tested_method)

    def read(self, items: Sequence[Item]) -> None:
        imports = [item for item in items if item.kind == "import"]
        self.imports += [item for item in imports if len(imports) == len(items) or item.name.startswith("java.")]
        is_body = _is_body(items) and any(item.kind == "closing_brace" for item in items)
        # A class inside a bare body is local to it.
        for each in classes_of(dropwhile(lambda item: is_body and item.kind != "closing_brace", items)):
            self._add_class(each.without_tests(self._required), was_test=is_junit(each.item))
        bare = [item for item in items if _is_member(item) and not is_junit(item) and not item.is_main]
        if any(item.kind == "method" for item in bare) and not _is_body(items):
            self._bare_members += bare
            if any(item.name in self._required.calls for item in self._bare_members):
                self.imports += imports
                self._add_members(self._bare_members)

    def _add_class(self, new: SourceClass, was_test: bool) -> None:
        """The later of two versions is used, unless it only quotes or shows the earlier."""
        earlier = self.classes.get(new.item.name)
        if (was_test and not self._is_implementation(new.item)) or (
            earlier and self._is_implementation(earlier.item) > self._is_implementation(new.item)
        ):
            return
        self.classes[new.item.name] = new
        self._own_items.append(new.item)

    def _implements_tested_method(self, item: Item) -> bool:
        return any(not method.is_signature_only for method in self._required.tested_methods([item]))

    def _add_members(self, members: list[Item]) -> None:
        """Bare members go into their class, in place of any that they repeat."""
        names = {member.name for member in members}
        owners = (name for name, each in self.classes.items() if any(m.name in names for m in methods_in([each.item])))
        owner = next(owners, None) or self._prompt.class_for(members, self._required)
        base = self.classes.get(owner) or self._prompt.classes.get(owner)
        self._own_items += members
        if base is None:
            self.classes[owner] = SourceClass(_class_around(owner, members, self._required))
        else:
            new = {member.signature: member for member in members}
            kept = [member for member in base.item.members if member.signature not in new]
            self.classes[owner] = base.with_members([*kept, *new.values()])
        self._bare_members = []

    def read_body(self, items: Sequence[Item]) -> None:
        """Statements that go on from the prompt's signature, and then any helpers."""
        if not self._prompt.stubs:
            return
        stub = self._prompt.stubs[-1]
        code = [item for item in items if item.kind not in ("package", "import")]
        body = list(takewhile(lambda item: item.kind not in ("closing_brace", "method"), code))
        if _is_body(code) or (stub.is_void and body and stub.name not in identifiers_of(body)):
            self.imports += [item for item in items if item.kind == "import"]
            method = parse(f"{stub.header}\n{''.join(item.text for item in body).strip(chr(10))}\n    }}")[0]
            self._add_members([method, *(item for item in code[len(body) :] if _is_member(item) and not item.is_main)])

    def defines_tested_code(self) -> bool:
        """Whether the model wrote any of what the tests use. The prompt's own version never stands in."""
        new_types = types_in(self._own_items) - self._prompt.classes.keys() - self._required.own_types
        garbled = [item for item in self._own_items if _is_garbled(item) and item.name in self._required.identifiers]
        if self._prompt.stubs:
            wanted = {stub.name for stub in self._prompt.stubs}
            return bool(garbled) or any(method.name in wanted for method in methods_in(self._own_items))
        is_new = bool(new_types & self._required.identifiers) and not self._prompt.has_implementation
        return is_new or bool(garbled or self._required.tested_methods(self._own_items))

    def all_classes(self) -> list[SourceClass]:
        classes = [each for each in self.classes.values() if methods_in([each.item]) or _is_garbled(each.item)]
        if classes or not self._bare_members:
            return classes
        return [SourceClass(_class_around("Solution", self._bare_members, self._required))]

    def with_prompt_helpers(self, name: str) -> SourceClass:
        """The reply's class, with the prompt's helpers that it, or the tests, still use."""
        from_reply, from_prompt = self.classes[name], self._prompt.classes.get(name)
        if from_prompt is None or not from_reply.item.is_closed:
            return from_reply
        defined = {member.name for member in from_reply.item.members} | {""}
        omitted = [member for member in from_prompt.item.members if member.name not in defined and not member.is_stub]
        if self._prompt.has_implementation and any(member.name in self._required.calls for member in omitted):
            raise Unverifiable(EXCERPT, code="partial_code")
        borrowed = reachable_from({*from_reply.item.identifiers, *self._required.calls}, omitted)
        return from_reply.with_members([*from_reply.item.members, *borrowed]) if borrowed else from_reply


def _is_garbled(item: Item) -> bool:
    """It is cut off, or so broken that it may hold methods that cannot be made out."""
    members = item.members if item.error else ()
    return not item.is_closed or any(member.error == "header" or not member.is_closed for member in members)


def _is_member(item: Item) -> bool:
    """A method, or a field: a bare declaration with no modifier is likelier a line of a usage example."""
    return (item.kind == "method" and not item.is_signature_only) or (
        item.kind == "statement" and bool({"private", "static", "public"} & {*item.modifiers, item.first_word})
    )


def _is_body(items: Sequence[Item]) -> bool:
    statements = list(takewhile(lambda item: item.kind not in ("closing_brace", "method"), items))
    statements = [item for item in statements if item.kind == "statement" and not _is_member(item)]
    returns = any(
        item.first_word in ("return", "throw") or (not item.name and item.find("return")) for item in statements
    )
    return bool(statements) and (
        returns or any(item.kind == "closing_brace" for item in items) or not statements[-1].is_closed
    )


def _class_around(name: str, members: Sequence[Item], required: RequiredSymbols) -> Item:
    latest = {member.signature: member for member in members}.values()
    is_static = any(required.calls_statically(member.name) for member in latest)
    return new_class(name, (member.as_static() if is_static else member for member in latest))


def _reachable_classes(classes: dict[str, SourceClass], required: RequiredSymbols) -> list[SourceClass]:
    """The classes that the tests lead to. That leaves out the model's demos, and its tests."""
    helpers = {item.name for item in required.items if item.kind == "type" and not _holds_tests(item)}
    start = required.identifiers - required.own_types
    elsewhere = start - classes.keys()
    start.update(required.providers(each.item for each in classes.values()).values())
    for name, each in classes.items():
        inner = {member.name for member in each.item.members if member.kind == "type"}
        called = {member.name for member in each.item.members if member.kind == "method"}
        is_called = name in required.own_types and any(required.class_of(method) == name for method in called)
        if is_called or inner & elsewhere:
            start.add(name)
    items = [each.item for name, each in classes.items() if name not in helpers]
    return [classes[item.name] for item in reachable_from(start, items)]


def _holds_tests(item: Item) -> bool:
    return is_junit(item) or any(member.is_main for member in item.members)


def _rename_clashes(program: list[SourceClass], required: RequiredSymbols) -> list[SourceClass]:
    """The model's `Main` may hold the code, and must not take the place of the tests' `Main`."""
    taken = {item.name for item in required.items if item.kind == "type"}
    names = {each.item.name: f"{each.item.name}Code" for each in program if each.item.name in taken}
    return [SourceClass(each.item.renamed(names), each.package, each.imports) for each in program]


def _raise_if_unverifiable(blocks: Sequence[Block], tests: VisibleTests, prompt: _Prompt) -> None:
    """For a reply with none of the tested code: the cases in which it may be sound all the same."""
    fenced = [block for block in blocks if block.fenced]
    if any(
        block.tag not in FENCE_TAGS and re.search(r"\bclass \w++[^{\n]{0,80}\{", block.text) and "public " in block.text
        for block in fenced
    ):
        raise Unverifiable(
            "the reply's code is inside something else, such as JSON or a shell command", code="ambiguous_reply"
        )
    if prompt.has_implementation and fenced:
        raise Unverifiable(EXCERPT, code="partial_code")
    if prompt.has_implementation and tests.source == "prompt":
        raise Unverifiable("the reply leaves the code as it was, or changes it in words", code="no_change")
    if tests.source == "prompt" and fenced:
        raise Unverifiable("the reply's code is not the Java that the tests call", code="other_language")
