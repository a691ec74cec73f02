"""Node's own test runner, Jest, Vitest and Mocha, with package.json and package-lock.json."""

import json
import re
from collections.abc import Sequence
from typing import Any

from passgate.checks import Unverifiable
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.toolchains import Needs, table

PROGRAMS = frozenset({"node", "npm", "npx", "jest", "vitest", "mocha"})

_TESTS = re.compile(r"[.-]test\.[cm]?js$|^test/.*\.[cm]?js$")
_REPORTING = {
    "vitest": "--reporter=default --reporter=junit --outputFile.junit=$PASSGATE_REPORT",
    "jest": "--reporters=default --reporters=jest-junit",
    "mocha": "--reporter xunit --reporter-option output=$PASSGATE_REPORT",
}
_LISTS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
# A dependency from git is built by its own scripts, whatever --ignore-scripts says.
_SAFELY = "--ignore-scripts --git=false --no-audit --no-fund --cache /tmp/npm && rm -rf /tmp/npm"


def manifest(snapshot: Snapshot, path: str = "package.json") -> dict[str, Any]:
    try:
        return table(json.loads(snapshot.text(path) or "{}"))
    except (ValueError, RecursionError) as error:
        raise Unverifiable(f"{path} is not JSON: {error}") from None


def command(snapshot: Snapshot) -> str | None:
    script = str(table(manifest(snapshot), "scripts").get("test", ""))
    if not script or "no test specified" in script:
        return "node --test" if any(_TESTS.search(path) for path in snapshot.paths) else None
    runner = next((word for word in re.findall(r"[\w-]+", script) if word in _REPORTING), None)
    return f"npm test -- {_REPORTING[runner]}" if runner else "npm test"


def needs(snapshot: Snapshot, command: str, chosen: Sequence[str] | None) -> Needs:
    files: dict[str, bytes] = {}
    scripts = []
    top = manifest(snapshot)
    wanted = chosen is None or not {"package.json", *_LOCKS}.isdisjoint(chosen)
    if wanted and any(top.get(key) for key in (*_LISTS, "workspaces")):
        members = [path for path in snapshot.paths if path.endswith("/package.json") and top.get("workspaces")]
        for path in ["package.json", *members]:
            whole = manifest(snapshot, path)
            keys = (
                *_LISTS,
                "overrides",
                "workspaces",
                "peerDependenciesMeta",
                *(("name", "version") if members else ()),
            )
            files[path] = json.dumps({key: whole[key] for key in keys if key in whole}, sort_keys=True).encode()
        locks = {name: data for name in _LOCKS if (data := snapshot.read(name))}
        files |= locks
        scripts.append(f"npm {'ci' if locks else 'install'} {_SAFELY}")
    if "jest-junit" in command:
        files["reporters/package.json"] = b'{"dependencies": {"jest-junit": "16.0.0"}}'
        scripts.append(f"cd reporters && npm install {_SAFELY}")
    needs_npm = scripts or not re.match(r"node\s(?!.*\bnp[mx]\b)", command)
    return Needs(
        apt=("nodejs", "npm", "ca-certificates") if needs_npm else ("nodejs",),
        files=files,
        scripts=tuple(scripts),
        at_hand=((snapshot.root / "node_modules", "node_modules"),),
    )
