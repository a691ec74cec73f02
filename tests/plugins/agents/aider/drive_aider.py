"""Runs in aider's own venv. The real aider works on each case read from stdin, with scripted replies for a model."""

import contextlib
import copy
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

from aider import models
from aider.coders import Coder
from aider.coders.base_coder import FinishReasonLength
from aider.io import InputOutput
from aider.repo import GitRepo

# These would go to the network, or take most of the time.
models.Model.get_model_info = lambda self, name: {"supports_assistant_prefill": True, "max_input_tokens": 10**6}
models.Model.validate_environment = lambda self: {"keys_in_environment": True, "missing_keys": []}
models.Model.token_count = lambda self, messages: 1
ROOT = Path.cwd()


def lay_out(files):
    for old in ROOT.iterdir():
        if old.name != ".git":
            shutil.rmtree(old) if old.is_dir() else old.unlink()
    for name, content in files.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_bytes(content.encode())
    subprocess.run(["git", "add", "-A"], check=True)


def tree():
    paths = [path for top in ROOT.iterdir() if top.name != ".git" for path in (top, *top.rglob("*"))]
    return {str(path.relative_to(ROOT)): path.read_bytes().decode() for path in paths if path.is_file()}


def run(case):
    lay_out(case["files"])
    requests, side_requests, replies = [], [], list(case["replies"])

    def send(self, messages, **_):
        requests.append(copy.deepcopy(messages))
        self.partial_response_function_call = {}
        self.partial_response_content = replies.pop(0)
        if case.get("cut_off") and replies:
            raise FinishReasonLength
        return []

    Coder.send = send
    model = models.Model("scripted")
    vars(model).update(case.get("model", {}))
    model.simple_send_with_retries = lambda messages: side_requests.append(messages) or "Some words"
    terminal = InputOutput(yes=True, pretty=False, fancy_input=False)
    errors = []
    terminal.tool_error = lambda message="", **_: errors.append(message)
    coder = Coder.create(
        main_model=model,
        edit_format=case["format"],
        io=terminal,
        repo=GitRepo(terminal, [], str(ROOT), models=[model], commit_prompt=case.get("commit_prompt")),
        fnames=case["chat"],
        read_only_fnames=case.get("read_only"),
        **{"map_tokens": 0, "auto_commits": False, "dirty_commits": False, "auto_lint": False} | case.get("coder", {}),
    )
    coder.add_cache_headers = case.get("adds_cache_marks")
    coder.max_reflections = len(replies) - len(case["prompts"])
    for prompt in case["prompts"]:
        coder.run(with_message=prompt, preproc=False)
    if case.get("summarise"):
        coder.summarizer.summarize_all(coder.done_messages)
    follow_up = coder.reflected_message
    return {"requests": requests, "side": side_requests, "tree": tree(), "errors": errors, "follow_up": follow_up}


for command in (["init", "-q"], ["config", "user.name", "test"], ["config", "user.email", "test@example.com"]):
    subprocess.run(["git", *command], check=True)
with contextlib.redirect_stdout(io.StringIO()):
    results = [run(case) for case in json.load(sys.stdin)]
json.dump(results, sys.stdout)
