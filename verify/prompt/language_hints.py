"""How people name languages, and the signs by which code shows its language.

A plugin for a language that is not listed here is still chosen by its own name, and by reading the tests.
"""

import re
from collections import Counter

DEFAULT = "python"

_ALIASES = {
    "python": "py py3 python3 pytest pycon",
    "javascript": "js node nodejs node.js mjs cjs ecmascript",
    "java": "junit",
    "typescript": "ts tsx",
    "rust": "rs",
    "go": "golang",
    "c++": "cpp cxx",
    "c#": "cs csharp",
    "ruby": "rb",
    "kotlin": "kt",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}

# Each sign, and the languages in which it is usual, the likeliest first. Lines come without their indentation.
_SYNTAX_HINTS = {
    r"^(?:async )?def \w++\(|^from [\w.]++ import |^>>> |^(?:for|with|class|if) [^\n]*:$": "python",
    r"^assert (?!\()[^\n;]*+$": "python",
    r"^assert (?!\()[^\n;]*+;$": "java python",
    r"^assert ?\([^\n]*;$": "javascript java python typescript c c++ dart php",
    r"^import (?:static )?(?:java|org)\.|^@Test\b|\bvoid main\(String|\bSystem\.out\.|\bArrays\.asList\(": "java",
    r"^assert(?:Equals|True|False|Throws|ArrayEquals)\([^\n]*;$": "java",
    r"[=!]==|\) ?=> |\b(?:assert|console)\.[a-z]\w*+\(|\brequire\(\""
    r"|^const [\w{\[]|\bfrom \"": "javascript typescript",
    r"^(?:const|let) \w++: (?:number|string|boolean|any|Array<|Record<)|\w: (?:number|string)(?:\[\])?\) ?(?:=>|[:{])"
    r"|^interface \w++ \{|^import type ": "typescript",
    r"\bassert(?:_eq|_ne)?!\(|^fn \w++\(": "rust",
    r"^func \w++\(\w++ \*testing\.|^package \w++$|\w := [^\n]{0,200}\{$": "go",
    r"\bstd::\w|^(?:EXPECT|ASSERT)_[A-Z]++\(|^using namespace ": "c++",
    r"^#include\b|^int main\(": "c c++",
    r"\b(?:Debug\.Assert|Assert\.(?:AreEqual|Equal|IsTrue))\(|^using \w[\w.]*+;": "c#",
    r"^assert_equal [^\n=]|^(?:RSpec\.)?(?:describe|it) [^\n]* do$|^require(?:_relative)? \"\"$": "ruby",
    r"^(?:@Test )?fun \w++\(": "kotlin",
    r"\bXCTAssert\w*+\(": "swift",
    r"^<\?php|\$this->": "php",
}
_PATTERNS = [(re.compile(sign, re.M), names.split()) for sign, names in _SYNTAX_HINTS.items()]
_NOT_CODE = re.compile(
    r"""(?P<text>("{3}|'{3}).*?(?:\2|\Z)|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)"""
    r"|(?:#(?!include)|(?:^|(?<=;) *+)//)[^\n]*+",
    re.S | re.M,
)
_MAX_SAMPLE_CHARS = 20_000
# As in `f(1) => 2`, which is no arrow function.
_ARROW_EXAMPLE = re.compile(r"\s*+(?!async\b)\w++\((?:[^()]|\([^()]*+\))*\) *=> ")


def canonical_name(name: str) -> str:
    return _NAMES.get(name.lower(), name.lower())


def is_language(name: str) -> bool:
    return name in _ALIASES or any(name in names for _, names in _PATTERNS)


def languages_shown_by(code: str) -> list[str]:
    """Those that share the most signs with the code, the likeliest first. Empty if it has none."""
    bare = _NOT_CODE.sub(lambda match: '""' if match["text"] else "", code[:_MAX_SAMPLE_CHARS])
    lines = "\n".join(line.strip() for line in bare.splitlines() if not _ARROW_EXAMPLE.match(line))
    votes = Counter(name for pattern, names in _PATTERNS if pattern.search(lines) for name in names)
    return [name for name, count in votes.items() if count == max(votes.values())]
