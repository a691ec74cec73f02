"""The first verdict on a repository, against installing it and running its tests by hand.

    python -m benchmarks.first_verdict FOLDER... [--rounds 3] [--json]

Each FOLDER is a git checkout. Both sides start from the image that has the common tools and the runtime, with no
package at hand. The peer is a container of that image, in which the project's own tools install it and run its tests
once. passgate is `passgate check` after a comment is added to one file: it builds the environment, and runs the tests
on the commit and on the change. The two take turns. The exit status is 1 if passgate takes over twice as long.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import docker

from passgate.jobs import HOME, WORK_FOLDER, BuildSettings
from passgate.plugins.toolchains import jvm
from passgate.sandbox import image_builds, images
from passgate.verify.workspace import projects
from passgate.verify.workspace.scanner import Scanner
from passgate.verify.workspace.settings import Suite, WorkspaceSettings
from tests.support.workspaces import ECOSYSTEMS

TARGET = 2
BY_HAND = {
    "uv.lock": "uv run --python python3 pytest -q",
    "package-lock.json": "npm ci && npm test",
    "package.json": "npm install && npm test",
    "go.mod": "go test ./...",
    "Cargo.toml": "cargo test --workspace",
    "pom.xml": f"{jvm.online()}\nmvn --batch-mode test",
}


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def measure(api, source, rounds, scratch):
    root = scratch / source.name
    subprocess.run(["git", "clone", "--quiet", source, root], check=True)
    snapshot = Scanner(root, ECOSYSTEMS).snapshot()
    layout = projects.describe(snapshot, Suite(settings=WorkspaceSettings(root=root)), ECOSYSTEMS)
    [group] = layout.groups
    target, plan = layout.target(group), group[0].plan
    stages = images.stages(target.environment, BuildSettings())
    own = stages[len(stages) - len(plan.layers) :]
    image_builds.ensure(api, stages[: -len(own)], lambda line: None)

    # The peer runs as a stage, which gives it the same network and certificates, and is then thrown away.
    search = ":".join([*plan.path, *(f"{runtime.folder}/bin" for runtime in plan.runtimes)])
    variables = {name: value for name, value in plan.variables.items() if name in ("JAVA_HOME", "CC", "CGO_ENABLED")}
    script = "".join(f"export {name}={value}\n" for name, value in variables.items())
    script += f"export PATH={search}:$PATH HOME={HOME}; cd {WORK_FOLDER}\n"
    script += (
        next(command for name, command in BY_HAND.items() if name in snapshot.paths) + "\necho PEER PASSED; exit 1"
    )
    peer = replace(own[0], script=script, online=True, files=tuple((p, e.data) for p, e in snapshot.entries.items()))

    def by_hand():
        lines = []
        try:
            image_builds.ensure(api, [peer], lines.append)
        except Exception:
            assert "  PEER PASSED" in lines, "\n".join(lines[-30:])

    def gated():
        done = subprocess.run([sys.executable, "-m", "passgate", "check"], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    code = [path for path in snapshot.paths if path.endswith(group[0].toolchain.suffixes)]
    edited = max((path for path in code if not ECOSYSTEMS.is_test(path)), key=lambda path: len(snapshot.read(path)))
    with (root / edited).open("a") as file:
        file.write("# Reviewed.\n" if edited.endswith(".py") else "// Reviewed.\n")
    pairs = []
    for _ in range(rounds):
        for stage in reversed(own):
            if api.images(stage.tag):
                api.remove_image(stage.tag, force=True)
        pairs.append((timed(by_hand), timed(gated)))
    alone, through = (statistics.median(times) for times in zip(*pairs, strict=True))
    return {"repository": source.name, "by_hand": alone, "passgate": through, "ratio": through / alone}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    line = "{repository}: by hand {by_hand:.1f} s, passgate {passgate:.1f} s, {ratio:.2f} times. Load {load:.1f}."
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in options.folders:
            found = measure(docker.from_env().api, folder.resolve(), options.rounds, Path(scratch).resolve())
            found["load"] = os.getloadavg()[0]
            print(json.dumps(found) if options.json else line.format(**found), flush=True)
            ratios.append(found["ratio"])
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
