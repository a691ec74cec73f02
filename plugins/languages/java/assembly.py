"""Makes one program of a reply's blocks, with what it leans on from the prompt."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import dropwhile, takewhile

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.plugins.languages.java.required_symbols import Needs, is_junit, methods, named, types_in
from passgate.plugins.languages.java.syntax import TAGS, Item, items_of, one, split, words_of
from passgate.plugins.languages.java.units import Class, classes_of, render

MAX_PARTS = 64
EXCERPT = "the reply changes part of the code, and does not give the whole of what is tested"

_ELISION = re.compile(
    r"^[ \t]*+(?:\.\.\.[ \t]*+$|(?://|/\*)[ \t(]*+\.\.\."
    r"|(?://|/\*).{0,80}?\b(?:rest of (?:the |your )?(?:code|class|methods?|file|implementation)"
    r"|(?:methods?|code|fields?) (?:\w++ )?unchanged|existing (?:code|methods?)|same as (?:before|above)))",
    re.M | re.I,
)


def assemble(blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
    needs = Needs.of(tests)
    prompt = _Prompt(tests.context, needs)
    reply = _Reply(prompt, needs)
    parsed = [items for items in map(items_of, blocks) if items]
    if len(parsed) + sum(item.kind == "package" for items in parsed for item in items) > MAX_PARTS:
        raise Unverifiable(f"the reply has more than {MAX_PARTS} blocks and packages of Java")
    for items in parsed:
        reply.read(items)
    if not reply.answers():
        for items in parsed:
            reply.read_body(items)
    if not reply.answers():
        _doubt(blocks, tests, prompt)
        # Code under other names goes to javac all the same, whose message says what the tests miss.
        return render(_without_clashes(reply.strangers(), needs), reply.imports, prompt.imports)

    classes = {**prompt.lendable(), **{name: reply.made_whole(name) for name in reply.classes}}
    program = _without_clashes(_reachable(classes, needs), needs)
    if prompt.written and any(_ELISION.search(block.text) for block in blocks if block.fenced):
        raise Unverifiable(EXCERPT)
    return render(program or _without_clashes(reply.strangers(), needs), reply.imports, prompt.imports)


class _Prompt:
    """The code that the user gave."""

    def __init__(self, context: str, needs: Needs) -> None:
        items = list(split(context))
        self.imports = [item for item in items if item.kind == "import"]
        self.classes = {each.item.name: each.keeping(needs) for each in classes_of(items)}
        if loose := [item for item in items if item.kind == "method"]:
            home = self.home_of(loose, needs)
            self.classes.setdefault(home, Class(_new_class(home, loose, needs)))
        tested = [
            method for method in methods(each.item for each in self.classes.values()) if method.name in needs.calls
        ]
        self.stubs = [method for method in tested if method.is_stub]
        self.written = bool(tested) and not self.stubs
        """The user has a whole version of the tested code, and wants it changed."""

    def home_of(self, members: Sequence[Item], needs: Needs) -> str:
        """The class in which bare members belong."""
        names = dict.fromkeys(member.name for member in members if member.kind == "method")
        for name, each in self.classes.items():
            if each.item.words[each.item.core] != "interface" and any(m.name in names for m in each.item.members):
                return name
        return next(filter(None, map(needs.class_of, names)), "Solution")

    def lendable(self) -> dict[str, Class]:
        stubs = set(self.stubs)
        return {name: each for name, each in self.classes.items() if stubs.isdisjoint(each.item.members)}


class _Reply:
    def __init__(self, prompt: _Prompt, needs: Needs) -> None:
        self.classes: dict[str, Class] = {}
        self.imports: list[Item] = []
        self._prompt, self._needs = prompt, needs
        self._written: list[Item] = []
        """What the model itself wrote, apart from its tests."""
        self._loose: list[Item] = []
        self._serves = cache(self._defines_a_call)

    def read(self, items: Sequence[Item]) -> None:
        imports = [item for item in items if item.kind == "import"]
        self.imports += [item for item in imports if len(imports) == len(items) or item.name.startswith("java.")]
        is_body = _is_body(items) and any(item.kind == "closer" for item in items)
        # A class inside a bare body is local to it.
        for each in classes_of(dropwhile(lambda item: is_body and item.kind != "closer", items)):
            self._add(each.keeping(self._needs), was_test=is_junit(each.item))
        loose = [item for item in items if _is_member(item) and not is_junit(item) and not item.is_main]
        if any(item.kind == "method" for item in loose) and not _is_body(items):
            self._loose += loose
            if any(item.name in self._needs.calls for item in self._loose):
                self.imports += imports
                self._place(self._loose)

    def _add(self, new: Class, was_test: bool) -> None:
        """The later of two versions is used, unless it only quotes or shows the earlier."""
        earlier = self.classes.get(new.item.name)
        if (was_test and not self._serves(new.item)) or (
            earlier and self._serves(earlier.item) > self._serves(new.item)
        ):
            return
        self.classes[new.item.name] = new
        self._written.append(new.item)

    def _defines_a_call(self, item: Item) -> bool:
        return any(method.name in self._needs.calls and not method.is_quote for method in methods([item]))

    def _place(self, members: list[Item]) -> None:
        """Bare members go into their class, in place of any that they repeat."""
        names = {member.name for member in members}
        homes = (name for name, each in self.classes.items() if any(m.name in names for m in methods([each.item])))
        home = next(homes, None) or self._prompt.home_of(members, self._needs)
        base = self.classes.get(home) or self._prompt.classes.get(home)
        self._written += members
        if base is None:
            self.classes[home] = Class(_new_class(home, members, self._needs))
        else:
            new = {member.signature: member for member in members}
            kept = [member for member in base.item.members if member.signature not in new]
            self.classes[home] = base.holding([*kept, *new.values()])
        self._loose = []

    def read_body(self, items: Sequence[Item]) -> None:
        """Statements that go on from the prompt's signature, and then any helpers."""
        if not self._prompt.stubs:
            return
        stub = self._prompt.stubs[-1]
        code = [item for item in items if item.kind not in ("package", "import")]
        body = list(takewhile(lambda item: item.kind not in ("closer", "method"), code))
        is_void = "void" in stub.words[: stub.turn]
        if _is_body(code) or (is_void and body and stub.name not in words_of(body)):
            self.imports += [item for item in items if item.kind == "import"]
            method = one(f"{stub.head}\n{''.join(item.text for item in body).strip(chr(10))}\n    }}")
            self._place([method, *(item for item in code[len(body) :] if _is_member(item) and not item.is_main)])

    def answers(self) -> bool:
        """Whether the model wrote any of what the tests use. The prompt's own version never stands in."""
        new_types = types_in(self._written) - self._prompt.classes.keys() - self._needs.own_types
        cut_off = [item for item in self._written if not item.closed and item.name in self._needs.words]
        if self._prompt.stubs:
            wanted = {stub.name for stub in self._prompt.stubs}
            return bool(cut_off) or any(method.name in wanted for method in methods(self._written))
        is_new = bool(new_types & self._needs.words) and not self._prompt.written
        return is_new or bool(cut_off) or any(method.name in self._needs.calls for method in methods(self._written))

    def strangers(self) -> list[Class]:
        loose = [Class(_new_class("Solution", self._loose, self._needs))] if self._loose else []
        return [each for each in self.classes.values() if methods([each.item])] or loose

    def made_whole(self, name: str) -> Class:
        """The reply's class, with the prompt's helpers that it, or the tests, still use."""
        mine, theirs = self.classes[name], self._prompt.classes.get(name)
        if theirs is None or not mine.item.closed:
            return mine
        have = {member.name for member in mine.item.members} | {""}
        spare = [member for member in theirs.item.members if member.name not in have and not member.is_stub]
        if self._prompt.written and any(member.name in self._needs.calls for member in spare):
            raise Unverifiable(EXCERPT)
        borrowed = named(spare, {*mine.item.words, *self._needs.calls})
        return mine.holding([*mine.item.members, *borrowed]) if borrowed else mine


def _is_member(item: Item) -> bool:
    """A method, or a field: a bare declaration with no modifier is likelier a line of a usage example."""
    return (item.kind == "method" and not item.is_quote) or (
        item.kind == "statement" and bool({"private", "static", "public"} & {*item.modifiers})
    )


def _is_body(items: Sequence[Item]) -> bool:
    statements = list(takewhile(lambda item: item.kind not in ("closer", "method"), items))
    statements = [item for item in statements if item.kind == "statement" and not _is_member(item)]
    returns = any(
        item.words[0] in ("return", "throw") or (not item.name and "return" in item.words) for item in statements
    )
    return bool(statements) and (returns or any(item.kind == "closer" for item in items) or not statements[-1].closed)


def _new_class(name: str, members: Sequence[Item], needs: Needs) -> Item:
    latest = {member.signature: member for member in members}.values()
    is_static = any(needs.calls_statically(member.name) for member in latest)
    return one(f"class {name} {{}}").holding(member.made_static() if is_static else member for member in latest)


def _reachable(classes: dict[str, Class], needs: Needs) -> list[Class]:
    """The classes that the tests lead to. That leaves out the model's demos, and its tests."""
    helpers = {item.name for item in needs.items if item.kind == "type" and not _holds_tests(item)}
    start = needs.words - needs.own_types
    elsewhere = start - classes.keys()
    start.update(needs.providers(each.item for each in classes.values()).values())
    for name, each in classes.items():
        inner = {member.name for member in each.item.members if member.kind == "type"}
        called = {member.name for member in each.item.members if member.kind == "method"}
        is_called = name in needs.own_types and any(needs.class_of(method) == name for method in called)
        if is_called or inner & elsewhere:
            start.add(name)
    items = [each.item for name, each in classes.items() if name not in helpers]
    return [classes[item.name] for item in named(items, start)]


def _holds_tests(item: Item) -> bool:
    return is_junit(item) or any(member.is_main for member in item.members)


def _without_clashes(program: list[Class], needs: Needs) -> list[Class]:
    """The model's `Main` may hold the code, and must not take the place of the tests' `Main`."""
    taken = {item.name for item in needs.items if item.kind == "type"}
    names = {each.item.name: f"{each.item.name}Code" for each in program if each.item.name in taken}
    return [Class(each.item.renamed(names), each.package, each.imports) for each in program]


def _doubt(blocks: Sequence[Block], tests: VisibleTests, prompt: _Prompt) -> None:
    """For a reply with none of the tested code: the cases in which it may be sound all the same."""
    fenced = [block for block in blocks if block.fenced]
    if any(
        block.tag not in TAGS and re.search(r"\bclass \w++[^{\n]{0,80}\{", block.text) and "public " in block.text
        for block in fenced
    ):
        raise Unverifiable("the reply's code is inside something else, such as JSON or a shell command")
    if prompt.written and (fenced or tests.source == "prompt"):
        raise Unverifiable(EXCERPT if fenced else "the reply leaves the code as it was, or changes it in words")
    if tests.source == "prompt" and fenced:
        raise Unverifiable("the reply's code is not the Java that the tests call")
